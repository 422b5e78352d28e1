"""A week of signups and the visits that follow, and a small cohort whose numbers can be counted by hand."""

from datetime import datetime, timedelta
from random import Random

from common import DAY, HOUR, MINUTE, START, Files, Row, within

STEPS = ["click", "cart", "order"]


def generate(random: Random) -> Files:
    events: list[Row] = []

    def visit(user: str, channel: str, ts: datetime, steps: list[str], pause: timedelta) -> None:
        for place, kind in enumerate(steps):
            events.append(dict(user_id=user, kind=kind, channel=channel, ts=ts + place * pause))

    for user in map("user{}".format, range(1000)):
        joined, channel = START + within(random, 7 * DAY), random.choice(["search", "social", "email"])
        visit(user, channel, joined, ["signup"], MINUTE)
        for _ in range(random.randrange(8)):
            steps = STEPS[: random.choice([1, 1, 1, 2, 2, 3])]
            visit(user, channel, joined + within(random, 10 * DAY), steps, within(random, 40 * MINUTE))

    first_day = START - 20 * DAY
    for user, steps, pause, back in [
        ("buyer", STEPS, 30 * MINUTE, 7 * DAY),
        ("too_slow", STEPS, 31 * MINUTE, 8 * DAY - MINUTE),
        ("out_of_order", ["click", "order", "cart"], MINUTE, 7 * DAY - MINUTE),
        ("browser", ["click"], MINUTE, 8 * DAY),
    ]:
        visit(user, "poster", first_day + 23 * HOUR, ["signup"], MINUTE)
        visit(user, "poster", first_day + 23 * HOUR + 50 * MINUTE, steps, pause)
        visit(user, "poster", first_day + back, ["cart"], MINUTE)
    return {"events.jsonl": events}
