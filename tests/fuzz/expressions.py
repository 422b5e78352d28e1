"""Random scalar expressions, conditions, keys and orders on a relation's columns."""

import re
from dataclasses import dataclass, replace
from random import Random

from relation import SCALARS, Kind, Relation, Unfit, Value, either

LITERALS = {
    Kind.INT: ["0", "1", "2", "-1", "7", "100"],
    Kind.DECIMAL: [f"CAST('{number}' AS DECIMAL(5, 2))" for number in ("0", "1.5", "-20.25")],
    Kind.FLOAT: ["0e0", "0.5e0", "1e0", "-2.25e0", "30e0"],
    Kind.WILD: ["0e0", "1e0", "CAST('NaN' AS DOUBLE)", "CAST('-Infinity' AS DOUBLE)"],
    Kind.TEXT: ["''", "'a'", "'key 1'", "'é'", "'longer than twelve bytes'"],
    Kind.BOOL: ["TRUE", "FALSE"],
    Kind.TIME: ["TIMESTAMP '2024-03-01 00:00:00'", "TIMESTAMP '1970-01-01 00:00:00'"],
    Kind.DATE: ["DATE '1970-01-01'", "DATE '1969-12-30'"],
    Kind.ROUGH: ["0e0", "1.5e0"],
}

# <KIND> stands for an expression of that kind, and <SAME> for one of the form's own. A tuple has our wording,
# DuckDB's, and then their arguments. None of them can fail.
FORMS: dict[Kind, list[str | tuple[str, ...]]] = {
    Kind.INT: [
        "(<INT> + <INT>)",
        "(<INT> - <INT>)",
        "(<INT> * 3)",
        "(- <INT>)",
        "ABS(<INT>)",
        "(<INT> % 3)",
        "MOD(<INT>, 4)",
        ("({0} / 4)", "({0} // 4)", "<INT>"),
        ("({0} / NULLIF({1}, 0))", "({0} // NULLIF({1}, 0))", "<INT>", "<INT>"),
        ("CAST({0} AS BIGINT)", "CAST(TRUNC({0}) AS BIGINT)", "<FLOAT>"),
        ("CAST({0} AS BIGINT)", "CAST(TRUNC({0}) AS BIGINT)", "<DECIMAL>"),
        ("CHAR_LENGTH({0})", "LENGTH({0})", "<TEXT>"),
        ("CARDINALITY({0})", "LEN({0})", "<ARRAY>"),
        "<ARRAY>[2]",
        "<ROW>.a",
        "EXTRACT(MINUTE FROM <TIME>)",
        "EXTRACT(SECOND FROM <TIME>)",
        "EXTRACT(YEAR FROM <DATE>)",
    ],
    Kind.DECIMAL: [
        "(<DECIMAL> + <DECIMAL>)",
        "(<DECIMAL> - <INT>)",
        "(<DECIMAL> * 2)",
        "ABS(<DECIMAL>)",
        "ROUND(<DECIMAL>, 1)",
        "FLOOR(<DECIMAL>)",
        "CAST(<INT> AS DECIMAL(18, 3))",
    ],
    Kind.FLOAT: [
        "(<FLOAT> + <FLOAT>)",
        "(<FLOAT> * <INT>)",
        "(<FLOAT> / 4)",
        "(- <FLOAT>)",
        "FLOOR(<FLOAT>)",
        "SQRT(ABS(<FLOAT>))",
        "CAST(<INT> AS DOUBLE)",
    ],
    Kind.WILD: ["(<WILD> * 0e0)", "(<WILD> + <FLOAT>)", "ABS(<WILD>)"],
    Kind.TEXT: [
        "(<TEXT> || <TEXT>)",
        "UPPER(<TEXT>)",
        "<ROW>.b",
        "TRIM(<TEXT>)",
        "SUBSTRING(<TEXT>, 2, 4)",
        "REPLACE(<TEXT>, 'e', '')",
        "CAST(<INT> AS STRING)",
        ("DATE_FORMAT({0}, 'HH:mm')", "STRFTIME({0}, '%H:%M')", "<TIME>"),
    ],
    Kind.BOOL: [
        "(<BOOL> AND <BOOL>)",
        "(<BOOL> OR <BOOL>)",
        "(NOT <BOOL>)",
        "(<BOOL> IS NOT TRUE)",
        "(<TEXT> LIKE '%e%')",
        "(<TEXT> NOT LIKE 'a_')",
        "(<INT> < <FLOAT>)",
        "(<DECIMAL> >= <INT>)",
    ],
    Kind.TIME: [
        "(<TIME> + INTERVAL '90' SECOND)",
        "DATE_TRUNC('minute', <TIME>)",
        ("FLOOR({0} TO MINUTE)", "DATE_TRUNC('minute', {0})", "<TIME>"),
    ],
    Kind.DATE: ["CAST(<TIME> AS DATE)"],
    Kind.ROUGH: ["(<ROUGH> + <FLOAT>)", "(<ROUGH> / 2)", "ABS(<ROUGH>)"],
}
CHOICES = [
    "COALESCE(<SAME>, <SAME>)",
    "CASE WHEN <BOOL> THEN <SAME> ELSE <SAME> END",
    "CASE WHEN <BOOL> THEN <SAME> END",
]
TESTS = [
    *(f"(<SAME> {operator} <SAME>)" for operator in ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM")),
    "(<SAME> IS NULL)",
    "(<SAME> IS NOT NULL)",
    "(<SAME> BETWEEN <SAME> AND <SAME>)",
    "(<SAME> IN (<LITERAL>, <LITERAL>, <LITERAL>, <LITERAL>))",
    "(<SAME> NOT IN (<LITERAL>, <SAME>))",
    "(NULLIF(<SAME>, <LITERAL>) IS NULL)",
    "CASE <SAME> WHEN <LITERAL> THEN TRUE ELSE FALSE END",
]
HOLE = re.compile(r"<([A-Z]+)>")


@dataclass
class Scope:
    """Draws from the columns of one relation."""

    dice: Random
    relation: Relation
    alias: str = ""

    @staticmethod
    def on(dice: Random, relation: Relation, alias: str) -> "Scope":
        """With every column named through an alias of the relation, unless that is empty."""

        def named(column: str) -> str:
            return f"{alias}.{column.rpartition('.')[2]}".removeprefix(".")

        columns = [replace(column, sql=named(column.sql)) for column in relation.columns]
        unique = relation.unique and list(map(named, relation.unique))
        return Scope(dice, replace(relation, columns=columns, unique=unique), alias)

    @property
    def source(self) -> str:
        return f"{self.relation.name} {self.alias}"

    def column(self, *kinds: Kind) -> Value:
        if not (columns := self.relation.of(*kinds)):
            raise Unfit
        return self.dice.choice(columns)

    def value(self, *kinds: Kind) -> Value:
        """Mostly a column, and otherwise an expression of the kind of one."""
        column = self.column(*kinds)
        if column.kind not in FORMS or self.dice.random() < 0.7:
            return column
        return self.computed(column.kind)

    def computed(self, kind: Kind) -> Value:
        return Value(self.expression(kind, self.dice.randint(1, 2)), kind)

    def condition(self) -> str:
        return self.computed(Kind.BOOL).sql

    def expression(self, kind: Kind, depth: int) -> str:
        if depth <= 0 or kind not in FORMS:
            if kind in LITERALS and (not self.relation.of(kind) or self.dice.random() < 0.2):
                return self.dice.choice(LITERALS[kind])
            return self.column(kind).sql
        form, same = self.dice.choice(FORMS[kind] + CHOICES), kind
        if kind == Kind.BOOL and self.dice.random() < 0.7:
            form, same = self.dice.choice(TESTS), self.column(*SCALARS).kind

        def fill(hole: re.Match[str]) -> str:
            if hole[1] == "LITERAL":
                return self.dice.choice(LITERALS[same])
            return self.expression(same if hole[1] == "SAME" else Kind[hole[1]], depth - self.dice.randint(1, 2))

        if isinstance(form, str):
            return HOLE.sub(fill, form)
        arguments = [HOLE.sub(fill, hole) for hole in form[2:]]
        return either(form[0].format(*arguments), form[1].format(*arguments))

    def keys(self) -> list[Value]:
        """Up to three different columns, mostly with few values."""
        columns = self.relation.of(*SCALARS)
        if not columns:
            return []
        weights = [8 if column.is_key else 2 if column.is_event_time else 1 for column in columns]
        return list(dict.fromkeys(self.dice.choices(columns, weights, k=self.dice.choice([0, 1, 1, 1, 1, 2, 2, 3]))))

    def order(self) -> list[str]:
        values = list(dict.fromkeys(self.column(*SCALARS).sql for _ in range(self.dice.randint(1, 2))))
        if self.dice.random() < 0.15:
            values.insert(0, f"({self.column(Kind.INT).sql} % 4)")
        directions = ["", " DESC", " ASC NULLS LAST", " DESC NULLS FIRST"]
        return [value + self.dice.choice(directions) for value in values]

    def some_columns(self) -> list[Value]:
        """Never none, and nearly always with the event time."""
        share = self.dice.choice([0.3, 0.7, 1])
        kept = [each for each in self.relation.columns if self.dice.random() < (0.95 if each.is_event_time else share)]
        return kept or self.relation.columns[:1]

    def where(self) -> str:
        return f" WHERE {self.condition()}" if self.dice.random() < 0.25 else ""
