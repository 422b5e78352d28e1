"""Seeded people, auctions and bids, in Nexmark's proportions and with its hot keys.

No two events have the same time, so every ranking has one answer. They come in four spells, seven hours apart,
so that even a few cover two days. Each is logged up to four seconds after its time, and tables are in that order.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from generate import PARTITIONS, START_MS, Rng, named, timestamps

# Of every round of events, the first is a person, the next three are auctions, and the rest are bids.
ROUND, AUCTIONS_PER_ROUND = 50, 3
OPEN_AUCTIONS, ACTIVE_PEOPLE = 100, 1000
HOT_FOR = 100  # one id in so many is hot, until the next is
SPELLS, PAUSE_MS, LEAST_SPAN_MS, JITTER_MS = 4, 7 * 3_600_000, 600_000, 4000
SIDE_INPUT_ROWS = 10_000
STATES = ["AZ", "CA", "ID", "OR", "WA", "WY"]
CITIES = ["Tucson", "Fresno", "Boise", "Salem", "Tacoma", "Casper"]
HOT_CHANNELS = ["Web", "Phone", "Tablet", "Kiosk"]


def letters(rng: Rng, rows: int, length: int) -> pl.Series:
    codes = rng.integers(ord("a"), ord("z") + 1, (rows, length), dtype=np.uint8)
    return pl.Series(codes.view(f"S{length}").ravel()).cast(pl.String)


def prices(rng: Rng, rows: int) -> np.ndarray:
    """In cents, from a dollar to a million."""
    return np.asarray(100 * 10 ** rng.uniform(0, 6, rows), dtype=np.int64)


def recent(rng: Rng, newest: np.ndarray, among: int, hot_share: float) -> np.ndarray:
    """The hot id, or any of the last `among`, or one of the next ten, whose own event is still to come."""
    any_id = rng.integers(np.maximum(newest - among, 0), newest + 10, endpoint=True)
    return np.asarray(np.where(rng.random(len(newest)) < hot_share, newest // HOT_FOR * HOT_FOR, any_id))


@dataclass(frozen=True)
class Timeline:
    events: int

    def time_ms(self, places: np.ndarray) -> np.ndarray:
        gap_ms = max(LEAST_SPAN_MS // self.events, 1)
        return np.asarray(START_MS + PAUSE_MS * (1 + places * SPELLS // self.events) + places * gap_ms)

    def places(self, first: int, last: int) -> np.ndarray:
        """Of the events that are `first` to `last` in their rounds."""
        within = np.arange(self.events) % ROUND
        return np.flatnonzero((first <= within) & (within <= last))


def people(rng: Rng, timeline: Timeline) -> pl.DataFrame:
    places = timeline.places(0, 0)
    rows, homes = len(places), rng.integers(len(STATES), size=len(places))
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "name": letters(rng, rows, 5) + " " + letters(rng, rows, 7),
            "email": letters(rng, rows, 7) + "@example.com",
            "credit_card": named("", rng.integers(10**15, 10**16, rows)),
            "city": np.array(CITIES)[homes],
            "state": np.array(STATES)[homes],
            "ts": timestamps(timeline.time_ms(places)),
            "extra": letters(rng, rows, 130),
        }
    )


def auctions(rng: Rng, timeline: Timeline) -> pl.DataFrame:
    places = timeline.places(1, AUCTIONS_PER_ROUND)
    rows, initial = len(places), prices(rng, len(places))
    events_while_open = rng.integers(1, 2 * OPEN_AUCTIONS * ROUND // AUCTIONS_PER_ROUND, rows)
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "item_name": letters(rng, rows, 12),
            "description": letters(rng, rows, 50),
            "initial_bid": initial,
            "reserve": initial + prices(rng, rows),
            "ts": timestamps(timeline.time_ms(places)),
            "expires": timestamps(timeline.time_ms(places + events_while_open)),
            "seller": recent(rng, places // ROUND, ACTIVE_PEOPLE, hot_share=0.75),
            "category": rng.integers(10, 15, rows),
            "extra": letters(rng, rows, 380),
        }
    )


def bids(rng: Rng, timeline: Timeline) -> pl.DataFrame:
    places = timeline.places(AUCTIONS_PER_ROUND + 1, ROUND)
    rows, channels = len(places), rng.integers(10_000, size=len(places))
    is_hot, hot_channel = pl.Series(rng.random(rows) < 0.5), pl.Series(rng.choice(HOT_CHANNELS, rows))
    folders = letters(rng, rows, 4) + "/" + letters(rng, rows, 4) + "/" + letters(rng, rows, 4)
    url = "https://auctions.example.com/" + folders + "/item?page=1"
    return pl.DataFrame(
        {
            "auction": recent(rng, (places // ROUND + 1) * AUCTIONS_PER_ROUND - 1, OPEN_AUCTIONS, hot_share=0.5),
            "bidder": recent(rng, places // ROUND, ACTIVE_PEOPLE, hot_share=0.75),
            "price": prices(rng, rows),
            "channel": hot_channel.zip_with(is_hot, named("channel-", channels)),
            "url": url.zip_with(is_hot | pl.Series(channels % 10 == 0), url + named("&channel_id=", channels)),
            "ts": timestamps(timeline.time_ms(places)),
            "extra": letters(rng, rows, 68),
        }
    )


def generate(events: int, seed: int, folder: Path) -> None:
    """Writes `folder/TABLE/`, with a Parquet file for each partition of a topic. `logged_at` is Kafka's timestamp."""
    rng, timeline = np.random.default_rng(seed), Timeline(events)
    for name, make in {"person": people, "auction": auctions, "bid": bids}.items():
        table = make(rng, timeline)
        delays = pl.Series(rng.integers(JITTER_MS, size=table.height)).cast(pl.Duration("ms"))
        logged = table.with_columns(logged_at=pl.col("ts") + delays).sort("logged_at", maintain_order=True)
        for partition in range(PARTITIONS):
            logged[partition::PARTITIONS].write_parquet(folder / name / f"{partition}.parquet", mkdir=True)
    ids = np.arange(SIDE_INPUT_ROWS)
    labels = pl.DataFrame({"id": ids, "label": named("label ", ids)})
    labels.write_parquet(folder / "side_input" / "0.parquet", mkdir=True)
