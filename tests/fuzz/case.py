"""One random job: tables, views stacked on them, and what DuckDB makes of each view."""

from dataclasses import dataclass, replace
from random import Random

import duckdb

import joins
import patterns
import steps
import windows
from expressions import Scope
from relation import SCALARS, Relation, Unfit, ours, theirs
from tables import Table, draw_tables

VIEWS = 7
SETTINGS = [f"'table.exec.state.ttl' = '{seconds} s'" for seconds in (20, 100)]
SETTINGS += ["'table.local-time-zone' = 'Asia/Kathmandu'"]
# How likely each step is.
ON_ONE = {
    steps.project: 3,
    steps.keep: 1,
    steps.set_aside: 0.3,
    steps.group: 4,
    steps.distinct: 1,
    steps.top: 3,
    steps.limit: 1,
    steps.unnest: 1,
    windows.over: 6,
    windows.window_aggregate: 6,
    windows.window_rows: 1,
    patterns.pattern: 2,
}
ON_TWO = {
    joins.join: 3,
    joins.interval_join: 4,
    joins.window_join: 1,
    joins.as_of_join: 2,
    joins.subquery: 3,
    joins.set_operation: 2,
}


@dataclass
class Case:
    tables: list[Table]
    drawn: list[Relation]
    results: list[Relation]
    setting: str | None  # DuckDB has none of them
    oracle: duckdb.DuckDBPyConnection  # has a table for each view

    @property
    def relations(self) -> dict[str, Relation]:
        """Those that the results need, inputs first."""
        needed = {name for result in self.results for name in result.lineage()}
        return {each.name: each for each in self.drawn if each.name in needed}

    @property
    def comparable(self) -> list[Relation]:
        """The results that DuckDB can compute."""
        return [view for view in self.results if view.comparable and not self.setting]

    def job(self, watched: bool = False, printed: bool = False) -> str:
        """A result is named after its view, and its rows say so too, since printed results mingle."""
        statements = [f"SET {self.setting};"] if self.setting else []
        statements += [table.declaration(watched) for table in self.tables if table.name in self.relations]
        statements += [f"CREATE VIEW {name} AS\n{ours(v.query)};" for name, v in self.relations.items() if v.query]
        for name in (result.name for result in self.results):
            sink = "'print'" if printed else f"'filesystem', 'path' = 'out/{name}_out', 'format' = 'json'"
            query = f"SELECT '{name}' AS result, * FROM {name}"
            statements.append(f"CREATE TABLE {name}_out WITH ('connector' = {sink}) AS {query};")
        return "\n\n".join(statements) + "\n"


def count(oracle: duckdb.DuckDBPyConnection, query: str) -> int:
    return int(oracle.sql(f"SELECT COUNT(*) FROM ({query})").fetchall()[0][0])


def measure(oracle: duckdb.DuckDBPyConnection, relation: Relation) -> None:
    names = [column.sql for column in relation.of(*SCALARS)]
    relation.rows = count(oracle, f"FROM {relation.name}")
    for key in filter(None, [names[:1], names[:3], names]):
        if count(oracle, f"SELECT DISTINCT {', '.join(key)} FROM {relation.name}") == relation.rows:
            relation.unique = key
            return


def draw_view(dice: Random, relations: list[Relation]) -> Relation:
    """Later relations are likelier inputs, so that steps stack."""
    weights = [4, 2, 1, *range(3, len(relations))]
    left, right = (Scope.on(dice, *each) for each in zip(dice.choices(relations, weights, k=2), "to", strict=True))
    if dice.uniform(0, sum(ON_ONE.values()) + sum(ON_TWO.values())) < sum(ON_ONE.values()):
        return dice.choices(list(ON_ONE), list(ON_ONE.values()))[0](left)
    return dice.choices(list(ON_TWO), list(ON_TWO.values()))[0](left, right)


def draw_case(seed: int, rows: int | None) -> Case:
    dice, oracle = Random(seed), duckdb.connect(config={"threads": 1})
    oracle.execute("SET default_null_order = 'NULLS_FIRST_ON_ASC_LAST_ON_DESC'")
    oracle.execute("SET error_on_division_by_zero = false")
    rows = rows or dice.choice([3, 40, 40, 200, 200, 600])
    tables, most_rows, may_wait = draw_tables(dice, rows), 4 * rows + 1000, dice.random() < 0.35
    relations = [table.relation() for table in tables]
    for table, relation in zip(tables, relations, strict=True):
        oracle.from_arrow(table.rows).project("* REPLACE (CAST(ts AS TIMESTAMP) AS ts)").create(table.name)
        measure(oracle, relation)
    while len(relations) < len(tables) + VIEWS:
        try:
            view = replace(draw_view(dice, relations), name=f"v{len(relations) - len(tables) + 1}")
            if view.may_wait and not may_wait:
                continue
            oracle.execute(f"CREATE OR REPLACE TABLE {view.name} AS FROM ({theirs(view.query)}) LIMIT {most_rows}")
        except (Unfit, duckdb.DataError, duckdb.NotImplementedException):
            continue
        measure(oracle, view)
        # Few views may be empty, since all that is built on them is empty too.
        if view.rows < most_rows and (view.rows > 1 or dice.random() < 0.3):
            relations.append(view)
    views = relations[len(tables) :]
    read = {below.name for view in views for below in view.inputs}
    results = [view for view in views if view.name not in read or dice.random() < 0.3]
    return Case(tables, relations, results, dice.choice(SETTINGS) if dice.random() < 0.15 else None, oracle)
