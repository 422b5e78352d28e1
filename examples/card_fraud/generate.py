"""Ten days of payments by 200 cards, a stolen card, and twin cards that differ only in their last outcomes."""

from datetime import datetime
from random import Random

from common import DAY, HOUR, SECOND, START, Files, Row, money, numbered, within

LONDON = {"lat": 51.507, "lon": -0.128}
SYDNEY = {"lat": -33.869, "lon": 151.209}


def generate(random: Random) -> Files:
    def payment(card: str, ts: datetime) -> Row:
        status = "declined" if random.random() < 0.05 else "approved"
        place = {axis: round(random.gauss(degrees, 0.05), 4) for axis, degrees in LONDON.items()}
        return dict(
            card_id=card, merchant_id=random.randrange(50), amount=money(random, 30), **place, status=status, ts=ts
        )

    def history(card: str) -> list[Row]:
        return [payment(card, START + within(random, 10 * DAY)) for _ in range(40)]

    payments = [row for card in range(200) for row in history(f"card-{card}")]
    end = START + 10 * DAY

    payments += [*history("stolen"), payment("stolen", end)]
    for attempt in range(8):
        probe = {**SYDNEY, "merchant_id": attempt, "amount": 1.0, "status": "declined"}
        payments.append(payment("stolen", end + HOUR + 10 * attempt * SECOND) | probe)

    shared, last = history("twin"), [payment("twin", end + seconds * SECOND) for seconds in (0, 0, 1)]
    for outcome in ("approved", "declined"):
        twin = {"card_id": f"twin-{outcome}"}
        payments += [row | twin for row in shared] + [row | twin | {"status": outcome} for row in last]
    return {"payments.jsonl": numbered("payment_id", payments)}
