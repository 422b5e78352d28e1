"""Random queries on one relation: projections, groups, rankings and arrays."""

from dataclasses import replace

from aggregates import aggregates
from expressions import FORMS, Scope
from relation import SCALARS, Kind, Relation, Value, either


def select(values: list[Value], rest: str, *inputs: Relation, distinct: bool = False) -> Relation:
    """`SELECT values rest`. The columns are named by kind and place, so those of two views often share names."""
    columns = [replace(value, sql=f"{value.kind.name.lower()}_{place}") for place, value in enumerate(values)]
    items = ", ".join(f"{value.sql} AS {column.sql}" for value, column in zip(values, columns, strict=True))
    return Relation(columns, f"SELECT {'DISTINCT ' * distinct}{items}\n  {rest}", list(inputs))


def untimed(values: list[Value]) -> list[Value]:
    return [replace(value, is_event_time=False) for value in values]


def listed(words: str, values: list[Value]) -> str:
    return f" {words} {', '.join(value.sql for value in values)}" if values else ""


def total_order(scope: Scope, order: list[str]) -> tuple[str, bool]:
    """`ORDER BY`, mostly with further keys that leave no ties, and whether none are left."""
    unique = scope.relation.unique if scope.dice.random() < 0.9 else None
    named = [key.split()[0] for key in order]
    further = [column for column in unique or [] if column not in named]
    return f" ORDER BY {', '.join(order + further)}", unique is not None


def project(scope: Scope) -> Relation:
    computed = [scope.computed(scope.column(*FORMS).kind) for _ in range(scope.dice.randint(1, 4))]
    return select(scope.some_columns() + computed, f"FROM {scope.source}{scope.where()}", scope.relation)


def keep(scope: Scope) -> Relation:
    return select(scope.some_columns(), f"FROM {scope.source} WHERE {scope.condition()}", scope.relation)


def set_aside(scope: Scope) -> Relation:
    """Divides by zero in some rows."""
    share = Value(f"(60 {either('/', '//')} ({scope.column(Kind.INT).sql} % 5))", Kind.INT)
    view = select([*scope.some_columns(), share], f"FROM {scope.source}", scope.relation)
    return replace(view, comparable=False)


def having(scope: Scope, results: list[Value]) -> str:
    if scope.dice.random() < 0.8:
        return ""
    return f" HAVING {Scope(scope.dice, Relation(results)).condition()}"


def group(scope: Scope) -> Relation:
    keys, results = scope.keys(), aggregates(scope)
    if scope.dice.random() < 0.2:
        keys.append(Value(f"({scope.column(Kind.INT).sql} % 3)", Kind.INT, is_key=True))
    rest = f"FROM {scope.source}{scope.where()}{listed('GROUP BY', keys)}{having(scope, results)}"
    if not keys or results[0].kind not in SCALARS or scope.dice.random() < 0.75:
        return select(keys + results, rest, scope.relation)
    order = f"ORDER BY {results[0].sql} DESC{listed(',', keys)}"
    best = [f"{order} LIMIT 5", f"QUALIFY ROW_NUMBER() OVER ({listed('PARTITION BY', keys[1:])} {order}) <= 2"]
    return select(untimed(keys) + results, f"{rest} {scope.dice.choice(best)}", scope.relation)


def distinct(scope: Scope) -> Relation:
    values = list(dict.fromkeys([*scope.keys(), scope.column(*SCALARS, Kind.ARRAY, Kind.ROW)]))
    return select(values, f"FROM {scope.source}{scope.where()}", scope.relation, distinct=True)


def top(scope: Scope) -> Relation:
    """Top-N, or deduplication."""
    function, time = scope.dice.choice(["ROW_NUMBER", "ROW_NUMBER", "RANK", "DENSE_RANK"]), scope.relation.time
    direction = scope.dice.choice(["", " DESC", None, None])
    keys = [time.sql + direction] if time and direction is not None else scope.order()
    order, settled = total_order(scope, keys) if function == "ROW_NUMBER" else (f" ORDER BY {', '.join(keys)}", True)
    place = Value(f"{function}() OVER ({listed('PARTITION BY', scope.keys())}{order})", Kind.INT, is_key=True)
    values = scope.some_columns() if direction == "" and time else untimed(scope.some_columns())
    values += [place] * scope.dice.randint(0, 1)
    cut = scope.dice.choice(["= 1", "= 1", "= 2", "<= 3", "< 10", "BETWEEN 2 AND 4", "> 1"])
    view = select(values, f"FROM {scope.source}{scope.where()} QUALIFY {place.sql} {cut}", scope.relation)
    return replace(view, comparable=view.comparable and settled)


def limit(scope: Scope) -> Relation:
    order, settled = total_order(scope, scope.order())
    cut = f"LIMIT {scope.dice.choice([1, 5, 40])}{scope.dice.choice(['', '', ' OFFSET 2'])}"
    view = select(untimed(scope.some_columns()), f"FROM {scope.source}{order} {cut}", scope.relation)
    return replace(view, comparable=view.comparable and settled)


def unnest(scope: Scope) -> Relation:
    items = f"UNNEST({scope.column(Kind.ARRAY).sql}) AS u(item)"
    join = scope.dice.choice([f"CROSS JOIN {items}", f"LEFT JOIN {items} ON TRUE"])
    values = [*scope.some_columns(), Value("u.item", Kind.INT, is_key=True)]
    return select(values, f"FROM {scope.source} {join}", scope.relation)
