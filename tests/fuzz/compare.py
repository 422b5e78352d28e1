"""Compares results: the engine's with each other to the bit, and with DuckDB's to a tolerance."""

import json
import math
from collections import Counter, defaultdict
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from relation import Kind, Relation

# How often each row is there. A row is its JSON text, whose floats keep every bit.
Rows = Counter[str]
Row = tuple[Any, ...]


class Failure(Exception):
    pass


def report(what: str, missing: list[Any], extra: list[Any]) -> None:
    if missing or extra:
        shown = [f"  {sign} {row}" for sign, rows in (("-", missing), ("+", extra)) for row in rows[:4]]
        raise Failure("\n".join([f"{what}: {len(missing)} rows missing, {len(extra)} extra", *shown]))


def check_identical(want: Rows, got: Rows) -> None:
    report("it differs from the first replay", sorted((want - got).elements()), sorted((got - want).elements()))


def comparable(kind: Kind, value: Any) -> Any:
    """From JSON or from DuckDB."""
    match kind:
        case _ if value is None or kind == Kind.UNCHECKED:
            return None
        case Kind.FLOAT | Kind.WILD | Kind.ROUGH:
            return "NaN" if math.isnan(float(value)) else float(value) + 0.0
        case Kind.DECIMAL:
            return Decimal(value)
        case Kind.TIME:
            return datetime.fromisoformat(str(value)).replace(tzinfo=None)
        case Kind.DATE:
            return date.fromisoformat(str(value))
        case Kind.ARRAY:
            return tuple(value)
        case Kind.ROW:
            return value["a"], value["b"]
    return value


def are_close(want: Row, got: Row) -> bool:
    return all(
        one == other or (type(one) is type(other) is float and math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-4))
        for one, other in zip(want, got, strict=True)
    )


def check_close(view: Relation, want: list[Row], got: Rows) -> None:
    parsed = (json.loads(line, parse_float=Decimal) for line in got.elements())
    sides = (want, [tuple(row.get(column.sql) for column in view.columns) for row in parsed])
    # Only rows that agree in every exact column can be each other's match.
    groups: dict[Row, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate(sides):
        for row in rows:
            cells = [(each.kind, comparable(each.kind, value)) for each, value in zip(view.columns, row, strict=True)]
            exact = tuple(value for kind, value in cells if kind != Kind.ROUGH)
            groups[exact][side].append(tuple(value for kind, value in cells if kind == Kind.ROUGH))
    missing, extra = [], []
    for exact, (wanted, given) in groups.items():
        given.sort(key=str)
        for rough in sorted(wanted, key=str):
            match = next((place for place, other in enumerate(given) if are_close(rough, other)), None)
            if match is None:
                missing.append(exact + rough)
            else:
                del given[match]
        extra += [exact + rough for rough in given]
    shown = ([", ".join(map(str, row)) for row in rows] for rows in (missing, extra))
    report(f"{view.name} differs from DuckDB (rounded columns come last)", *map(sorted, shown))
