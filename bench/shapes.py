"""The generated tables again, as they are when less tidy: in another order, layout or format, or with other keys."""

import gzip
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from generate import PARTITIONS, TIME_TEXT

KEYS = {"payments": ["card_id"], "clicks": ["user_id", "ad_id"], "orders": ["user_id"], "rides": ["driver_id"]}
SMALL_FILES = 2000


def rekeyed(table: str, events: pl.DataFrame, ids: Callable[[np.ndarray], np.ndarray]) -> pl.DataFrame:
    """`ids` gets a shuffle of the row numbers."""
    new = pl.Series(ids(np.random.default_rng(len(table)).permutation(events.height)))
    return events.with_columns(
        ("k_" + new.cast(pl.String) if events[key].dtype == pl.String else new).alias(key) for key in KEYS[table]
    )


def changed(shape: str, table: str, events: pl.DataFrame) -> pl.DataFrame:
    match shape:
        case "shuffled":
            return events.sample(fraction=1, shuffle=True, seed=1)
        case "100-keys":
            return rekeyed(table, events, lambda rows: rows % 100)
        case "all-distinct":
            return rekeyed(table, events, lambda rows: rows)
        case "hot-key":
            return rekeyed(table, events, lambda rows: np.where(rows % 2, rows % (len(rows) // 25), 0))
    return events


def reshape(table: str, shape: str, root: Path) -> None:
    """Writes root/SHAPE/TABLE/ from the generated table, unless it is there."""
    folder = root / shape / table
    if folder.exists():
        return
    draft = root / f".{shape}-{table}"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    events = changed(shape, table, pl.read_parquet(root / "parquet" / table / "*").sort("ts"))
    files = SMALL_FILES if shape == "small-files" else PARTITIONS
    for number, part in enumerate(events.iter_slices(-(-events.height // files))):
        name = draft / f"part-{number:04}"
        if shape == "csv":
            part.with_columns(TIME_TEXT).write_csv(name.with_suffix(".csv"))
        elif shape == "gzip":
            text = part.with_columns(TIME_TEXT).write_ndjson()
            name.with_suffix(".jsonl.gz").write_bytes(gzip.compress(text.encode(), compresslevel=1))
        else:
            part.write_parquet(name.with_suffix(".parquet"), compression="snappy")
    folder.parent.mkdir(exist_ok=True)
    draft.rename(folder)
