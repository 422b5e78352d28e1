"""A week of payments and their settlements. Every fault that is put in is also listed in faults.csv."""

from decimal import Decimal
from random import Random

from common import DAY, HOUR, SECOND, START, Files, Row, money, within

CENT = Decimal("0.01")
FAULTS = ["lost", "slow", "short", "stray", "repeated"]


def generate(random: Random) -> Files:
    payments: list[Row] = []
    settlements: list[Row] = []
    faults: list[Row] = []
    for number in range(5000):
        reference, amount, ts = f"PAY-{number}", Decimal(str(money(random, 80))), START + within(random, 7 * DAY)
        fault = random.choice(FAULTS) if random.random() < 0.03 else None
        fee = (amount * 2 / 100).quantize(CENT)
        settlement: Row = dict(
            settlement_id=number,
            memo=random.choice([f"CARD {reference} EUR", f"ref:{reference.lower()}"]),
            net=amount - fee - (CENT if fault == "short" else 0),
            fee=fee,
            ts=ts + (2 * DAY + SECOND if fault == "slow" else min(2 * DAY, within(random, 50 * HOUR))),
        )
        if fault != "stray":
            payments.append(dict(reference=reference, amount=amount, ts=ts))
        if fault != "lost":
            settlements.append(settlement)
        if fault == "repeated":
            settlements.append(settlement | {"ts": settlement["ts"] + within(random, DAY)})
        if fault:
            faults.append(dict(reference=reference, fault=fault))
    return {"payments.jsonl": payments, "settlements.jsonl": settlements, "faults.csv": faults}
