"""Ninety days of orders and plan changes by 400 customers, and labels at scattered moments, in no order."""

from random import Random

from common import DAY, SECOND, START, Files, Row, money, within


def generate(random: Random) -> Files:
    orders: list[Row] = []
    changes: list[Row] = []
    labels: list[Row] = []
    for customer in map("customer{}".format, range(400)):
        times = [START + within(random, 90 * DAY) for _ in range(random.randrange(40))]
        orders += [dict(customer_id=customer, amount=money(random, 40), ts=ts) for ts in times]
        for day in random.sample(range(90), random.randrange(4)):
            changes.append(dict(customer_id=customer, plan=random.choice(["free", "plus"]), ts=START + day * DAY))
        for day in random.sample(range(30, 60), 3):
            moment = START + day * DAY + within(random, DAY)
            churned = not any(moment <= ts < moment + 30 * DAY for ts in times)
            labels.append(dict(customer_id=customer, ts=moment, churned=churned))

    moment = START + 45 * DAY
    labels.append(dict(customer_id="edge", ts=moment, churned=False))
    for amount, offset in [(1, -30 * DAY - SECOND), (10, -10 * DAY), (100, 0 * SECOND), (1000, SECOND)]:
        orders.append(dict(customer_id="edge", amount=amount, ts=moment + offset))
    for plan, offset in [("free", -40 * DAY), ("plus", 0 * SECOND)]:
        changes.append(dict(customer_id="edge", plan=plan, ts=moment + offset))
    random.shuffle(labels)
    return {"orders.jsonl": orders, "plan_changes.jsonl": changes, "labels.csv": labels}
