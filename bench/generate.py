"""Seeded synthetic event archives for the benchmark workloads.

Each table covers two weeks and is written as a two-partition topic would be
archived: two files, each in time order but for up to five seconds of jitter,
once as JSON Lines and once as Parquet. Event times are unique within a table.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

START_MS = 1_746_057_600_000  # 2025-05-01 00:00:00 UTC
SPAN_MS = 14 * 86_400_000
JITTER_MS = 5_000
PARTITIONS = 2
TIME_TEXT = pl.col(pl.Datetime).dt.strftime("%Y-%m-%d %H:%M:%S%.3f")
COUNTRIES = np.array(["US", "GB", "DE", "FR", "BR", "IN", "JP", "CN", "MX", "NG"])

Rng = np.random.Generator


def event_times(rng: Rng, rows: int) -> np.ndarray:
    gaps = rng.geometric(rows / SPAN_MS, rows)
    return START_MS + np.cumsum(gaps)


def timestamps(millis: np.ndarray) -> pl.Series:
    return pl.Series(millis).cast(pl.Datetime("ms"))


def uneven_keys(rng: Rng, rows: int, keys: int) -> np.ndarray:
    """Log-normal activity: most keys are quiet, a few are a hundred times busier."""
    weights = rng.lognormal(0.0, 1.2, max(keys, 1))
    return rng.choice(len(weights), rows, p=weights / weights.sum())


def hot_keys(rng: Rng, rows: int, keys: int) -> np.ndarray:
    """Zipf activity: the top hundred keys hold over a third of the rows."""
    weights = 1.0 / np.arange(1, max(keys, 1) + 1)
    ranks = rng.choice(len(weights), rows, p=weights / weights.sum())
    return rng.permutation(len(weights))[ranks]


def named(prefix: str, ids: np.ndarray) -> pl.Series:
    return prefix + pl.Series(ids).cast(pl.String)


def money(rng: Rng, rows: int) -> np.ndarray:
    return np.round(rng.lognormal(3.3, 1.0, rows) + 0.01, 2)


def payments(rng: Rng, rows: int) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "payment_id": np.arange(rows),
            "card_id": named("c_", uneven_keys(rng, rows, rows // 50)),
            "merchant_id": hot_keys(rng, rows, 20_000),
            "amount": money(rng, rows),
            "country": COUNTRIES[hot_keys(rng, rows, len(COUNTRIES))],
            "status": np.where(rng.random(rows) < 0.08, "declined", "approved"),
            "device_id": named("dev_", rng.integers(0, 10**9, rows)),
            "ts": timestamps(event_times(rng, rows)),
        }
    )


def clicks(rng: Rng, rows: int) -> pl.DataFrame:
    visitors = uneven_keys(rng, rows // 8 + 200, rows // 50)
    visit = np.arange(rows) // 8 + rng.integers(0, 200, rows)
    return pl.DataFrame(
        {
            "click_id": np.arange(rows),
            "user_id": named("u_", visitors[visit]),
            "ad_id": hot_keys(rng, rows, 1_000),
            "device_type": np.array(["ios", "android", "web"])[rng.integers(0, 3, rows)],
            "url": named("https://shop.example/item/", rng.integers(0, 10**6, rows)),
            "cost_micros": rng.integers(1_000, 2_000_000, rows),
            "ts": timestamps(event_times(rng, rows)),
        }
    )


def orders(rng: Rng, rows: int) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "order_id": np.arange(rows),
            "user_id": named("u_", hot_keys(rng, rows, rows // 50)),
            "item_id": rng.integers(0, 10**6, rows),
            "amount": money(rng, rows),
            "status": np.where(rng.random(rows) < 0.85, "paid", "cancelled"),
            "ts": timestamps(event_times(rng, rows)),
        }
    )


def rides(rng: Rng, rows: int) -> pl.DataFrame:
    starts = event_times(rng, rows)
    drivers = uneven_keys(rng, rows, rows // 100)
    location = pl.DataFrame(
        {
            "lat": np.round(rng.normal(31.23, 0.1, rows), 4),
            "lng": np.round(rng.normal(121.47, 0.1, rows), 4),
        }
    )
    return pl.DataFrame(
        {
            "order_id": named("", np.arange(rows)),
            "driver_id": named("d_", drivers),
            "passenger_id": named("p_", rng.integers(0, rows // 5 + 1, rows)),
            "status": np.where(rng.random(rows) < 0.9, "completed", "cancelled"),
            "ts": timestamps(starts),
            "finish_time": timestamps(starts + rng.integers(-60_000, 3_600_000, rows)),
            "amount": money(rng, rows),
            "city_id": 100 + drivers % 300,
            "start_location": location.to_struct(),
        }
    )


TABLES: dict[str, Callable[[Rng, int], pl.DataFrame]] = {
    table.__name__: table for table in (payments, clicks, orders, rides)
}


def generate(table: str, rows: int, seed: int, root: Path) -> None:
    """Writes root/json/TABLE/ and root/parquet/TABLE/, unless they are there."""
    finished = root / f".{table}.finished"
    if finished.exists():
        return
    rng = np.random.default_rng([seed, list(TABLES).index(table)])
    events = TABLES[table](rng, rows)
    arrival = events["ts"].cast(pl.Int64).to_numpy() + rng.integers(0, JITTER_MS, rows)
    events = events[np.argsort(arrival, kind="stable")]
    partition_of = rng.integers(0, PARTITIONS, rows)
    for kind in ("json", "parquet"):
        (root / kind / table).mkdir(parents=True, exist_ok=True)
    for partition in range(PARTITIONS):
        part = events.filter(partition_of == partition)
        name = f"part-{partition}"
        part.write_parquet(root / "parquet" / table / f"{name}.parquet", compression="snappy")
        part.with_columns(TIME_TEXT).write_ndjson(root / "json" / table / f"{name}.jsonl")
    finished.touch()
