"""A day of logins by 500 people who sometimes mistype, and attacks on either side of the limit."""

from datetime import timedelta
from random import Random

from common import DAY, HOUR, MINUTE, SECOND, START, Files, Row, within


def generate(random: Random) -> Files:
    logins: list[Row] = []
    for person in range(500):
        for hour in random.sample(range(0, 24, 2), 6):
            ts, typos = START + hour * HOUR + within(random, HOUR), random.choice([0, 0, 0, 1, 2, 4])
            for attempt in range(typos + 1):
                ts += within(random, 20 * SECOND)
                logins.append(dict(account=f"user{person}", ip="192.0.2.1", succeeded=attempt == typos, ts=ts))

    def attack(account: str, start: timedelta, attempts: int, pause: timedelta) -> None:
        for attempt in range(attempts):
            spelt, ip = random.choice([account, account.upper()]), f"203.0.113.{random.randrange(3)}"
            logins.append(dict(account=spelt, ip=ip, succeeded=False, ts=START + start + attempt * pause))

    attack("hammered", HOUR, 300, 4 * SECOND)
    attack("hammered", DAY / 2, 20, 0 * SECOND)
    attack("across_noon", DAY / 2 - 25 * SECOND, 6, 10 * SECOND)
    attack("just_fast_enough", HOUR, 6, MINUTE)
    attack("too_slow", HOUR, 100, 61 * SECOND)
    attack("too_few", HOUR, 5, SECOND)
    return {"logins.jsonl": logins}
