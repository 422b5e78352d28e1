"""Random queries on two relations: joins, subqueries and set operations."""

from dataclasses import replace
from random import Random

from aggregates import aggregate
from expressions import Scope
from relation import SCALARS, Relation, Unfit, Value, either
from steps import select, untimed
from windows import BOUNDS, SECONDS, interval, window_table


def pair(left: Scope, right: Scope) -> tuple[Value, Value]:
    """A column of each side, of one kind, and if possible both with few values."""
    pairs = [(one, other) for one in left.relation.of(*SCALARS) for other in right.relation.of(one.kind)]
    if not pairs:
        raise Unfit
    return left.dice.choices(pairs, [1 + 10 * (one.is_key and other.is_key) for one, other in pairs])[0]


def both(left: Scope, right: Scope) -> Scope:
    return Scope(left.dice, Relation(untimed(left.relation.columns + right.relation.columns)))


def matching(left: Scope, right: Scope) -> str:
    """Equal keys, and at times a further test."""
    pairs = [pair(left, right) for _ in range(left.dice.choice([1, 1, 2]))]
    tests = [
        f"({one.sql} {left.dice.choice(['='] * 5 + ['IS NOT DISTINCT FROM'])} {other.sql})" for one, other in pairs
    ]
    if left.dice.random() < 0.3:
        tests.append(left.dice.choice([left, right, both(left, right)]).condition())
    return " AND ".join(tests)


def times(left: Scope, right: Scope) -> tuple[str, str]:
    if not (left.relation.time and right.relation.time):
        raise Unfit
    return left.relation.time.sql, right.relation.time.sql


def near(left: Scope, right: Scope) -> str:
    (one, other), dice = times(left, right), left.dice
    low, high = sorted(dice.choice([-1, 0, 1]) * dice.choice(SECONDS) for _ in range(2))
    low_end, high_end = (f"{one} {'-' if each < 0 else '+'} {interval(abs(each))}" for each in (low, high))
    return dice.choice([f"{other} BETWEEN {low_end} AND {high_end}", f"{other} > {low_end} AND {high_end} > {other}"])


def joined(left: Scope, right: Scope, clause: str, keeps_time: bool) -> Relation:
    values = (left.some_columns() if keeps_time else untimed(left.some_columns())) + untimed(right.some_columns())
    return select(values, f"FROM {left.source} {clause}{both(left, right).where()}", left.relation, right.relation)


def join(left: Scope, right: Scope) -> Relation:
    kind = left.dice.choice(["INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL"])
    enriches = right.relation.name == "reference" and kind in ("INNER", "LEFT")
    return joined(left, right, f"{kind} JOIN {right.source} ON {matching(left, right)}", keeps_time=enriches)


def window_join(left: Scope, right: Scope) -> Relation:
    """The same dice lay the same windows over both sides."""
    seed, kind = left.dice.random(), left.dice.choice(["INNER", "LEFT", "RIGHT", "FULL"])
    one, other = (window_table(replace(side, dice=Random(seed)), [])[1] for side in (left, right))
    windows = "t.window_start = o.window_start AND t.window_end = o.window_end"
    rest = f"FROM {one} {kind} JOIN {other} ON {windows} AND {matching(left, right)}"
    return select(untimed(left.some_columns() + right.some_columns()) + BOUNDS, rest, left.relation, right.relation)


def interval_join(left: Scope, right: Scope) -> Relation:
    kind = left.dice.choice(["INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL"])
    clause = f"{kind} JOIN {right.source} ON {matching(left, right)} AND {near(left, right)}"
    return joined(left, right, clause, keeps_time=kind in ("INNER", "LEFT"))


def as_of_join(left: Scope, right: Scope) -> Relation:
    (one, other), (key, other_key) = times(left, right), pair(left, right)
    if not right.relation.unique or other_key.is_event_time or key.is_event_time:
        raise Unfit
    first = f"ROW_NUMBER() OVER (PARTITION BY {other_key.sql}, {other} ORDER BY {', '.join(right.relation.unique)}) = 1"
    versions = f"(SELECT * FROM {right.source} QUALIFY {first}) {right.alias}"
    operator, keys = left.dice.choice([">=", ">=", ">", "<=", "<"]), f"{key.sql} = {other_key.sql}"
    test = f"{one} {operator} {other}"
    clause = either(
        f"ASOF JOIN {versions} MATCH_CONDITION ({test}) ON {keys}", f"ASOF LEFT JOIN {versions} ON {keys} AND {test}"
    )
    return joined(left, right, clause, keeps_time=operator.startswith(">"))


def subquery(left: Scope, right: Scope) -> Relation:
    dice, (one, other) = left.dice, pair(left, right)
    negation, values = dice.choice(["", "NOT "]), untimed(left.some_columns())
    match dice.choice(["in", "any", "exists", "exists nearby", "scalar"]):
        case "any":
            test = (
                f"{one.sql} {dice.choice(['> ANY', '<= ALL'])} (SELECT {other.sql} FROM {right.source}{right.where()})"
            )
        case "in":
            test = f"{one.sql} {negation}IN (SELECT {other.sql} FROM {right.source}{right.where()})"
        case "exists":
            test = f"{negation}EXISTS (SELECT 1 FROM {right.source} WHERE {matching(left, right)})"
        case "exists nearby":
            test = (
                f"{negation}EXISTS (SELECT 1 FROM {right.source} WHERE {matching(left, right)} AND {near(left, right)})"
            )
            values = left.some_columns()
        case _:
            result, correlation = aggregate(right), dice.choice(["", f" WHERE {one.sql} = {other.sql}"])
            scalar = f"(SELECT {result.sql} FROM {right.source}{correlation})"
            if result.kind not in SCALARS or dice.random() < 0.5:
                values.append(Value(scalar, result.kind))
                return select(values, f"FROM {left.source}", left.relation, right.relation)
            test = f"{left.column(result.kind).sql} {dice.choice(['=', '<', '>='])} {scalar}"
    test = f"{test} OR {left.condition()}" if dice.random() < 0.15 else test
    return select(values, f"FROM {left.source} WHERE {test}", left.relation, right.relation)


def set_operation(left: Scope, right: Scope) -> Relation:
    operator = left.dice.choice(["UNION ALL"] * 4 + ["UNION", "INTERSECT", "EXCEPT"])
    pairs = [pair(left, right) for _ in range(left.dice.randint(1, 5 if operator == "UNION ALL" else 2))]
    firsts, seconds = (untimed(list(side)) for side in zip(*pairs, strict=True))
    if operator == "UNION ALL" and left.relation.time and right.relation.time:
        firsts, seconds = [*firsts, left.relation.time], [*seconds, right.relation.time]
    first = select(firsts, f"FROM {left.source}{left.where()}", left.relation, right.relation)
    second = select(seconds, f"FROM {right.source}{right.where()}")
    return replace(first, query=f"{first.query}\n{operator}\n{second.query}")
