"""The workloads as Polars lazy queries, each in the fastest form found so far."""

from collections.abc import Callable

import polars as pl
from polars import col

from workloads import WIDE_CALLS, WIDE_MINUTES

Tables = dict[str, pl.LazyFrame]
Query = Callable[[Tables], pl.LazyFrame]


def risk(tables: Tables) -> pl.LazyFrame:
    events = (
        tables["payments"]
        .select(
            "payment_id",
            "card_id",
            "ts",
            "amount",
            "merchant_id",
            one=pl.lit(1, pl.Int32),
            declined=(col("status") == "declined").cast(pl.Int32),
        )
        .sort("card_id", "ts")
    )
    return events.select(
        "payment_id",
        "card_id",
        "ts",
        payments_5m=col("one").rolling_sum_by("ts", "5m", closed="both").over("card_id"),
        declined_5m=col("declined").rolling_sum_by("ts", "5m", closed="both").over("card_id"),
        payments_1h=col("one").rolling_sum_by("ts", "1h", closed="both").over("card_id"),
        spend_1h=col("amount").rolling_sum_by("ts", "1h", closed="both").over("card_id"),
        mean_amount_24h=col("amount").rolling_mean_by("ts", "24h", closed="both").over("card_id"),
        max_amount_24h=col("amount").rolling_max_by("ts", "24h", closed="both").over("card_id"),
        merchants_24h=col("merchant_id").n_unique().rolling("ts", period="24h", closed="both").over("card_id"),
        previous_ts=pl.when(col("card_id") == col("card_id").shift()).then(col("ts").shift()),
    )


def ads(tables: Tables) -> pl.LazyFrame:
    return (
        tables["clicks"]
        .select("ad_id", col("user_id").cast(pl.Categorical).to_physical(), "cost_micros", "ts")
        .sort("ts")
        .group_by_dynamic("ts", every="5m", period="1h", offset="-1h", label="right", group_by="ad_id")
        .agg(
            clicks=pl.len(),
            cost_micros=col("cost_micros").sum(),
            max_cost_micros=col("cost_micros").max(),
            users=col("user_id").n_unique(),
        )
        .rename({"ts": "window_end"})
    )


def sessions(tables: Tables) -> pl.LazyFrame:
    gap = pl.duration(minutes=30)
    opens = (col("user_id") != col("user_id").shift()) | (col("ts").diff() > gap)
    return (
        tables["clicks"]
        .select("user_id", "ts", "cost_micros")
        .sort("user_id", "ts")
        .group_by(visit=opens.fill_null(True).cum_sum())
        .agg(
            col("user_id").first(),
            window_start=col("ts").min(),
            window_end=col("ts").max() + gap,
            clicks=pl.len(),
            cost_micros=col("cost_micros").sum(),
        )
        .drop("visit")
    )


def drivers(tables: Tables) -> pl.LazyFrame:
    hour = col("ts").dt.hour()
    return (
        tables["rides"]
        .filter(col("status") == "completed", col("amount") > 0, col("finish_time") > col("ts"))
        .select("driver_id", "ts", "finish_time", "amount", lat=col("start_location").struct.field("lat"))
        .sort("driver_id", "ts")
        .with_columns(
            duration_s=(col("finish_time") - col("ts")).dt.total_seconds(),
            gap_s=pl.when(col("driver_id") == col("driver_id").shift()).then(col("ts").diff().dt.total_seconds()),
            is_peak=(hour.is_between(7, 9) | hour.is_between(17, 20)).cast(pl.Float64),
        )
        .group_by_dynamic("ts", every="1d", period="7d", offset="-7d", label="right", group_by="driver_id")
        .agg(
            trips_7d=pl.len(),
            amount_7d=col("amount").sum(),
            peak_ratio=col("is_peak").mean(),
            mean_duration_s=col("duration_s").mean(),
            mean_gap_s=col("gap_s").mean(),
            median_gap_s=col("gap_s").median(),
            northmost=col("lat").max(),
        )
        .rename({"ts": "window_end"})
    )


def attribution(tables: Tables) -> pl.LazyFrame:
    clicks = tables["clicks"].select("user_id", "ad_id", click_ts="ts").sort("click_ts")
    return (
        tables["orders"]
        .select("order_id", "user_id", "ts", "amount")
        .sort("ts")
        .join_asof(clicks, left_on="ts", right_on="click_ts", by="user_id", check_sortedness=False)
    )


def totals(tables: Tables) -> pl.LazyFrame:
    return (
        tables["orders"]
        .filter(col("status") == "paid")
        .group_by("user_id")
        .agg(total_paid=col("amount").sum(), items=col("item_id").count())
    )


def wide(tables: Tables) -> pl.LazyFrame:
    def feature(function: str, column: str, minutes: int) -> pl.Expr:
        values = col(column).is_not_null().cast(pl.Int32) if function == "COUNT" else col(column)
        rolling = getattr(values, f"rolling_{ {'COUNT': 'sum', 'AVG': 'mean'}.get(function, function.lower()) }_by")
        rolled: pl.Expr = rolling("ts", f"{minutes}m", closed="both")
        return rolled.over("card_id").alias(f"{function.lower()}_{column}_{minutes}")

    events = tables["payments"].select("payment_id", "card_id", "ts", "amount", "merchant_id").sort("card_id", "ts")
    return events.select("payment_id", *(feature(*call, minutes) for minutes in WIDE_MINUTES for call in WIDE_CALLS))


QUERIES: dict[str, Query] = {
    query.__name__: query for query in (risk, ads, sessions, drivers, attribution, totals, wide)
}
