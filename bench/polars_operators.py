"""Those queries of queries/operators.toml that Polars can express."""

import polars as pl
from polars import col

from polars_queries import Query, Tables


def near_in_time(left: pl.LazyFrame, right: pl.LazyFrame, before: str) -> pl.LazyFrame:
    pairs = left.join(right, on="user_id")
    return pairs.filter(col("ts_right").is_between(col("ts").dt.offset_by(f"-{before}"), col("ts")))


def never_ordered(tables: Tables) -> pl.LazyFrame:
    clicks = tables["clicks"].select("click_id", "user_id", "ts").sort("ts")
    orders = tables["orders"].select("user_id", "ts", "order_id").sort("ts")
    joined = clicks.join_asof(orders, on="ts", by="user_id", strategy="forward", tolerance="1d", check_sortedness=False)
    return joined.filter(col("order_id").is_null()).select("click_id")


def by_key(tables: Tables, table: str, key: str, *columns: str) -> pl.LazyFrame:
    return tables[table].select(key, "ts", *columns).sort(key, "ts")


def buckets(tables: Tables, table: str, key: str, every: str) -> pl.lazyframe.group_by.LazyGroupBy:
    return tables[table].group_by(key, window_start=col("ts").dt.truncate(every))


AMOUNT, COST = col("amount"), col("cost_micros")
SAME_CARD = col("card_id") == col("card_id").shift()

OPERATORS: dict[str, Query] = {
    "filter": lambda t: (
        t["clicks"]
        .filter(COST > 1_500_000, col("url").str.contains("7", literal=True))
        .select(
            "click_id",
            device=col("device_type").str.to_uppercase(),
            item=col("url").str.extract("item/([0-9]+)"),
            cost=COST / 1e6,
        )
    ),
    "union": lambda t: pl.concat(
        [t["clicks"].select("user_id", "ts", n=COST), t["orders"].select("user_id", "ts", n="item_id")]
    ),
    "unnest": lambda t: (
        t["clicks"]
        .filter(col("ad_id") < 200)
        .select("click_id", part=col("url").str.split("/"))
        .explode("part")
        .filter(col("part") != "")
    ),
    "tumble": lambda t: buckets(t, "payments", "merchant_id", "1h").agg(
        n=pl.len(), spend=AMOUNT.sum(), least=AMOUNT.min()
    ),
    "window_top": lambda t: (
        buckets(t, "clicks", "ad_id", "10m")
        .agg(cost=COST.sum())
        .sort("cost", "ad_id", descending=[True, False])
        .group_by("window_start")
        .head(10)
    ),
    "rows_frame": lambda t: by_key(t, "payments", "card_id", "payment_id", "amount").select(
        "payment_id",
        mean=AMOUNT.rolling_mean(20, min_samples=1).over("card_id"),
        least=AMOUNT.rolling_min(20, min_samples=1).over("card_id"),
        deviation=AMOUNT.rolling_std(20, min_samples=1).over("card_id"),
    ),
    "sliding_median": lambda t: by_key(t, "payments", "card_id", "payment_id", "amount").select(
        "payment_id", usual=AMOUNT.rolling_median_by("ts", "7d", closed="both").over("card_id")
    ),
    "lead": lambda t: by_key(t, "clicks", "user_id", "click_id", "ad_id").select(
        "click_id",
        next_ad=col("ad_id").shift(-1).over("user_id"),
        first_ad=col("ad_id").first().over("user_id"),
        place=col("ts").cum_count().over("user_id"),
    ),
    "whole_partition": lambda t: t["payments"].select("payment_id", share=AMOUNT / AMOUNT.sum().over("card_id")),
    "interval_join": lambda t: near_in_time(t["orders"], t["clicks"], "1h").select("order_id", "click_id"),
    "anti_join": never_ordered,
    "join": lambda t: (
        t["orders"]
        .select("order_id", "item_id")
        .join(t["payments"].select("card_id", "amount", order_id="payment_id"), on="order_id")
    ),
    "group": lambda t: (
        t["payments"]
        .group_by("country", "status")
        .agg(n=pl.len(), mean=AMOUNT.mean(), least=AMOUNT.min(), newest=col("ts").max())
    ),
    "statistics": lambda t: (
        t["payments"].group_by("card_id").agg(variance=AMOUNT.var(), covariance=pl.cov("amount", "merchant_id", ddof=0))
    ),
    "percentiles": lambda t: (
        t["payments"].group_by("country").agg(usual=AMOUNT.median(), p99=AMOUNT.quantile(0.99, "linear"))
    ),
    "count_distinct": lambda t: t["clicks"].group_by("ad_id").agg(users=col("user_id").n_unique()),
    "picks": lambda t: (
        t["payments"]
        .group_by("card_id")
        .agg(last_merchant=col("merchant_id").max_by("ts"), was_declined=(col("status") == "declined").any())
    ),
    "mode": lambda t: t["payments"].group_by("card_id").agg(usual=col("country").mode().min()),
    "last_items": lambda t: (
        t["clicks"].group_by("user_id").agg(ads=col("ad_id").sort_by("ts", descending=True).head(5))
    ),
    "decimal": lambda t: t["payments"].group_by("merchant_id").agg(spend=AMOUNT.cast(pl.Decimal(12, 2)).sum()),
    "distinct": lambda t: t["clicks"].select("user_id", "ad_id").unique(),
    "deduplicate": lambda t: (
        t["clicks"].group_by("user_id").agg(col("click_id", "ad_id").max_by("ts"), col("ts").max())
    ),
    "top": lambda t: (
        t["payments"]
        .select("merchant_id", "payment_id", "amount")
        .sort("amount", "payment_id", descending=[True, False])
        .group_by("merchant_id")
        .head(3)
    ),
    "limit": lambda t: (
        t["payments"]
        .select("payment_id", "card_id", "amount")
        .top_k(100, by=["amount", "payment_id"], reverse=[False, True])
    ),
    "pattern": lambda t: (
        by_key(t, "payments", "card_id", "payment_id", "status")
        .filter(
            SAME_CARD
            & (col("status") == "approved")
            & (col("status").shift() == "declined")
            & (col("ts").diff() < pl.duration(hours=1))
        )
        .select("card_id", "payment_id")
    ),
}
