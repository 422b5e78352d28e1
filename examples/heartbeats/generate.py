"""Two hours of heartbeats from 50 devices on a lossy network, and four devices with a story."""

from random import Random

from common import HOUR, SECOND, START, Files, Row, within


def generate(random: Random) -> Files:
    heartbeats: list[Row] = []

    def report(device: str, seconds: list[int], last_status: str = "stopping") -> None:
        heartbeats.extend(dict(device_id=device, status="ok", ts=START + second * SECOND) for second in seconds)
        heartbeats[-1]["status"] = last_status

    for device in range(50):
        beats = range(within(random, 30 * SECOND) // SECOND, 2 * HOUR // SECOND, 30)
        report(f"sensor{device}", [second for second in beats if random.random() > 0.15])

    report("dies", [0, 30, 60], last_status="ok")
    report("just_in_time", [0, 90, 180])
    report("a_second_late", [0, 91, 120])
    report("maintained", [0, 30])
    report("maintained", [3000, 3030])
    return {"heartbeats.jsonl": heartbeats}
