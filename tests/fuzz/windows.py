"""Random `OVER` windows, and windows of event time."""

from dataclasses import replace

from aggregates import aggregate, aggregates
from expressions import LITERALS, Scope
from relation import SCALARS, Kind, Relation, Unfit, Value, either
from steps import having, listed, select, total_order, untimed

SECONDS = (1, 2, 5, 7, 10, 30, 60, 200)


def interval(seconds: int) -> str:
    return f"INTERVAL '{seconds}' SECOND"


def frame(scope: Scope, unit: str, distances: list[str], forward: bool) -> str:
    """`distances` ascend."""
    bounds = ["UNBOUNDED PRECEDING", *(f"{each} PRECEDING" for each in reversed(distances)), "CURRENT ROW"]
    current = len(bounds) - 1
    if forward:
        bounds += [*(f"{each} FOLLOWING" for each in distances), "UNBOUNDED FOLLOWING"]
    start = scope.dice.randrange(len(bounds) - forward)
    end = (
        current if start <= current and scope.dice.random() < 0.5 else scope.dice.randrange(max(start, 1), len(bounds))
    )
    return f" {unit} BETWEEN {bounds[start]} AND {bounds[end]}"


def feature(scope: Scope, keys: list[Value], order: list[str], in_time: bool, forward: bool) -> tuple[Value, bool]:
    """A window function, and whether its result is free of ties."""
    dice, partition = scope.dice, listed("PARTITION BY", keys)
    by_peers, (by_rows, settled) = f"{partition} ORDER BY {', '.join(order)}", total_order(scope, order)
    by_rows, value = partition + by_rows, scope.value(*SCALARS, Kind.ARRAY, Kind.ROW, Kind.ROUGH)
    rows = frame(scope, "ROWS", ["1", "3", "20"], forward)
    nulls, exclude = dice.choice(["", "", " IGNORE NULLS"]), dice.choice(["", "", "", " EXCLUDE CURRENT ROW"])

    def pick(function: str, arguments: str, window: str) -> tuple[Value, bool]:
        call = either(f"{function}({arguments}){nulls}", f"{function}({arguments}{nulls})")
        return Value(f"{call} OVER ({window})", value.kind), settled

    match dice.choice(["range", "range", "range", "rows", "rows", "offset", "pick", "rank"]):
        case "range" if in_time:
            span = frame(scope, "RANGE", [interval(each) for each in sorted(dice.sample(SECONDS, 3))], forward)
            return aggregate(scope, f" OVER ({by_peers}{span}{exclude})"), True
        case "range":
            span = frame(scope, "RANGE", ["0", "2", "50"], forward)
            by_number = f"{partition} ORDER BY {scope.column(Kind.INT).sql}{dice.choice(['', ' DESC'])}{span}{exclude}"
            return aggregate(scope, f" OVER ({dice.choice([partition, by_peers, by_number])})"), True
        case "rows":
            return aggregate(scope, f" OVER ({by_rows}{rows}{exclude})"), settled
        case "offset":
            default = f", {dice.choice(LITERALS[value.kind])}" if value.kind in LITERALS and dice.random() < 0.3 else ""
            function = dice.choice(["LAG", "LEAD"]) if forward else "LAG"
            return pick(function, f"{value.sql}, {dice.randint(1, 3)}{default}", by_rows)
        case "pick":
            function, more = dice.choice([("FIRST_VALUE", ""), ("LAST_VALUE", ""), ("NTH_VALUE", ", 2")])
            return pick(function, value.sql + more, by_rows + rows)
        case _:
            function = dice.choice(["ROW_NUMBER()", "RANK()", "DENSE_RANK()", *["NTILE(3)", "CUME_DIST()"] * forward])
            counts_rows = function in ("ROW_NUMBER()", "NTILE(3)")
            kind = Kind.ROUGH if function == "CUME_DIST()" else Kind.INT
            return Value(f"{function} OVER ({by_rows if counts_rows else by_peers})", kind), settled or not counts_rows


def over(scope: Scope) -> Relation:
    time = scope.relation.time if scope.dice.random() < 0.85 else None
    forward, keys, features = scope.dice.random() < 0.3, scope.keys(), []
    for _ in range(scope.dice.randint(1, 4)):
        keys = scope.keys() if scope.dice.random() < 0.3 else keys
        features.append(feature(scope, keys, [time.sql] if time else scope.order(), time is not None, forward))
    values = (scope.some_columns() if time else untimed(scope.some_columns())) + [value for value, _ in features]
    tested = Scope(scope.dice, Relation([value for value, _ in features]))
    qualify = f" QUALIFY {tested.column(*SCALARS).sql} IS NOT NULL" if scope.dice.random() < 0.15 else ""
    view = select(values, f"FROM {scope.source}{scope.where()}{qualify}", scope.relation)
    comparable = view.comparable and all(settled for _, settled in features)
    return replace(view, comparable=comparable, may_wait=view.may_wait or forward or not time)


def window_table(scope: Scope, keys: list[Value]) -> tuple[str, str]:
    """The kind of window, and a table with its columns. DuckDB counts in microseconds since 1970."""
    if not scope.relation.time:
        raise Unfit
    dice, name, time = scope.dice, scope.relation.name, scope.relation.time.sql.partition(".")[2]
    kind, step = dice.choice(["TUMBLE", "TUMBLE", "HOP", "CUMULATE", "SESSION"]), dice.choice(SECONDS)
    size = {"HOP": dice.choice([step * 3, step * 2 + 1, max(step // 2, 1)]), "CUMULATE": step * 4}.get(kind, step)
    offset = 0 if kind == "SESSION" else dice.choice([0, 0, 3, -1])
    lengths = [step] * (kind in ("HOP", "CUMULATE")) + [size] + [offset] * (offset != 0)
    intervals = ", ".join(map(interval, lengths))
    step, size, offset, at = step * 10**6, size * 10**6, offset * 10**6, f"EPOCH_US({time})"
    partition = ""
    if kind == "SESSION":
        names = ", ".join(key.sql.partition(".")[2] for key in keys)
        partition, within = (f" PARTITION BY ({names})", f"PARTITION BY {names}") if keys else ("", "")
        opens = f"{at} - LAG({at}) OVER ({within} ORDER BY {time}) > {size}"
        numbered = f"""SELECT *, COUNT(*) FILTER (opens) OVER ({within} ORDER BY {time}) AS session
            FROM (SELECT *, {opens} AS opens FROM {name})"""
        same = f"OVER (PARTITION BY {names + ', ' if keys else ''}session)"
        spans = f"SELECT *, MIN({at}) {same} AS low, MAX({at}) {same} + {size} AS high FROM ({numbered})"
    else:
        grid = size if kind == "CUMULATE" else step
        last = f"({at} - (({at} - ({offset})) % {grid} + {grid}) % {grid})"
        low, high = (
            (last, f"low + (i + 1) * {step}") if kind == "CUMULATE" else (f"{last} - i * {step}", f"low + {size}")
        )
        spans = f"SELECT *, {low} AS low, {high} AS high FROM {name}, RANGE({-(-size // step)}) r(i) WHERE high > {at}"
    bounds = "MAKE_TIMESTAMP(low) AS window_start, MAKE_TIMESTAMP(high) AS window_end"
    return kind, either(
        f"TABLE({kind}(TABLE {name}{partition}, DESCRIPTOR({time}), {intervals})) {scope.alias}",
        f"(SELECT *, {bounds}, MAKE_TIMESTAMP(high - 1000) AS window_time FROM ({spans})) {scope.alias}",
    )


BOUNDS = [Value("t.window_start", Kind.TIME, is_key=True), Value("t.window_end", Kind.TIME, is_key=True)]
WINDOW_TIME = Value("t.window_time", Kind.TIME, is_event_time=True)


def window_aggregate(scope: Scope) -> Relation:
    keys, results = untimed(scope.keys()), aggregates(scope)
    _, table = window_table(scope, keys if scope.dice.random() < 0.8 else keys[:1])
    keys += BOUNDS + [WINDOW_TIME] * (scope.dice.random() < 0.8)
    rest = f"FROM {table}{scope.where()}{listed('GROUP BY', keys)}{having(scope, results)}"
    return select(keys + results, rest, scope.relation)


def window_rows(scope: Scope) -> Relation:
    """Each row with each of its windows."""
    kind, table = window_table(scope, scope.keys())
    values = [*untimed(scope.some_columns()), WINDOW_TIME] if kind == "SESSION" else scope.some_columns()
    return select(values + BOUNDS, f"FROM {table}{scope.where()}", scope.relation)
