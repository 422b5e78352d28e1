"""Three weeks of clicks and orders by 1,000 users, and four users at the edges of the rule."""

from datetime import datetime
from random import Random

from common import DAY, HOUR, SECOND, START, Files, Row, money, numbered, within

CAMPAIGNS = ["spring_sale", "newsletter", "retargeting", "brand"]


def generate(random: Random) -> Files:
    def click(user: str, campaign: str, ts: datetime) -> Row:
        return dict(user_id=user, url=f"https://shop.example/?utm_source=ads&utm_campaign={campaign}", ts=ts)

    def order(user: str, ts: datetime) -> Row:
        return dict(user_id=user, amount=money(random, 50), ts=ts)

    clicks, orders = [], []
    for user in map("user{}".format, range(1000)):
        for second in random.sample(range(21 * DAY // SECOND), random.randrange(10)):
            clicks.append(click(user, random.choice(CAMPAIGNS), START + second * SECOND))
        orders += [order(user, START + within(random, 21 * DAY)) for _ in range(random.randrange(4))]

    bought = START + 10 * DAY
    orders += [order(user, bought) for user in ("two_clicks", "clicked_after", "a_week_ago", "over_a_week_ago")]
    clicks += [
        click("two_clicks", "brand", bought - DAY),
        click("two_clicks", "retargeting", bought - HOUR),
        click("clicked_after", "brand", bought + SECOND),
        click("a_week_ago", "brand", bought - 7 * DAY),
        click("over_a_week_ago", "brand", bought - 7 * DAY - SECOND),
    ]
    return {"clicks.jsonl": numbered("click_id", clicks), "orders.jsonl": numbered("order_id", orders)}
