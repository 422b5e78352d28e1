"""Random calls of aggregate functions, for a `GROUP BY` or an `OVER` window."""

from dataclasses import dataclass

from expressions import Scope
from relation import SCALARS, Kind, Value, either

# Beyond this, DuckDB takes too long over functions that look at every value of every frame.
MOST_ROWS_FOR_LISTS = 2000
NUMBERS = (Kind.INT, Kind.DECIMAL, Kind.FLOAT)


@dataclass
class Call:
    """Each public method draws one family of functions."""

    scope: Scope
    over: str
    condition: str | None

    def _of(self, function: str, *conditions: str) -> str:
        tests = " AND ".join(filter(None, [self.condition, *conditions]))
        return function + (f" FILTER (WHERE {tests})" if tests else "") + self.over

    def _distinct(self) -> str:
        return "DISTINCT " if self.scope.dice.random() < 0.25 else ""

    def count(self) -> Value:
        argument = self.scope.dice.choice(["*", self._distinct() + self.scope.value(*SCALARS).sql])
        return Value(self._of(f"COUNT({argument})"), Kind.INT, is_key=True)

    def count_if(self) -> Value:
        test = self.scope.condition()
        return Value(either(self._of(f"COUNT_IF({test})"), self._of("COUNT(*)", test)), Kind.INT)

    def total(self) -> Value:
        value = self.scope.value(*NUMBERS, Kind.WILD, Kind.ROUGH)
        call = self._of(f"SUM({'' if value.kind == Kind.ROUGH else self._distinct()}{value.sql})")
        if value.kind == Kind.INT:
            return Value(either(call, f"CAST({call} AS BIGINT)"), Kind.INT)
        return Value(call, {Kind.DECIMAL: Kind.DECIMAL, Kind.WILD: Kind.UNCHECKED}.get(value.kind, Kind.ROUGH))

    def mean(self) -> Value:
        call = self._of(f"AVG({self._distinct()}{self.scope.value(*NUMBERS).sql})")
        return Value(f"CAST({call} AS DOUBLE)", Kind.ROUGH)

    def extreme(self) -> Value:
        value = self.scope.value(*SCALARS, Kind.ROUGH)
        return Value(self._of(f"{self.scope.dice.choice(['MIN', 'MAX'])}({value.sql})"), value.kind)

    def at_extreme(self) -> Value:
        value, key = self.scope.value(*SCALARS), self.scope.value(*NUMBERS).sql
        name, sign = self.scope.dice.choice([("ARG_MIN", ""), ("ARG_MAX", "- ")])
        pair = f"MIN({{'key': {sign}{key}, 'value': {value.sql}}})"
        best = self._of(pair, f"{key} IS NOT NULL", f"{value.sql} IS NOT NULL")
        return Value(either(self._of(f"{name}({value.sql}, {key})"), f"({best}).value"), value.kind)

    def logic(self) -> Value:
        return Value(self._of(f"BOOL_{self.scope.dice.choice(['AND', 'OR'])}({self.scope.condition()})"), Kind.BOOL)

    def spread(self) -> Value:
        name = self.scope.dice.choice(["VAR_POP", "VAR_SAMP", "STDDEV_POP", "STDDEV_SAMP"])
        return Value(self._of(f"{name}({self.scope.value(*NUMBERS).sql})"), Kind.ROUGH)

    def covariance(self) -> Value:
        name = self.scope.dice.choice(["COVAR_POP", "COVAR_SAMP", "CORR"])
        call = self._of(f"{name}({self.scope.value(Kind.INT).sql}, {self.scope.value(Kind.INT).sql})")
        return Value(either(call, f"NULLIF({call}, 'NaN')"), Kind.ROUGH)

    def approximation(self) -> Value:
        distinct = f"APPROX_COUNT_DISTINCT({self.scope.value(*SCALARS).sql})"
        percentile = f"APPROX_PERCENTILE({self.scope.value(*NUMBERS).sql}, 0.9)"
        call = self._of(self.scope.dice.choice([distinct, percentile]))
        return Value(either(call, self._of("COUNT(*)")), Kind.UNCHECKED)

    def percentile(self) -> Value:
        share = self.scope.dice.choice([0, 0.25, 0.5, 0.75, 1])
        if self.scope.dice.random() < 0.5:
            value = self.scope.value(*NUMBERS, Kind.TEXT, Kind.TIME)
            calls = (self._of(f"{name}({value.sql}, {share})") for name in ("PERCENTILE_DISC", "QUANTILE_DISC"))
            return Value(either(*calls), value.kind)
        number = self.scope.value(*NUMBERS).sql
        call = f"CAST({self._of(f'PERCENTILE({number}, {share})')} AS DOUBLE)"
        return Value(either(call, self._of(f"QUANTILE_CONT(CAST({number} AS DOUBLE), {share})")), Kind.ROUGH)

    def mode(self) -> Value:
        value = self.scope.value(Kind.INT, Kind.TEXT, Kind.BOOL, Kind.DATE)
        # DuckDB takes the first among ties.
        least = f"LIST_MODE(LIST_SORT({self._of(f'LIST({value.sql})')}))"
        return Value(either(self._of(f"MODE({value.sql})"), least), value.kind)

    def in_order(self) -> Value:
        value, most = self.scope.column(Kind.INT, Kind.TEXT), self.scope.dice.choice([1, 3, 10])
        direction = self.scope.dice.choice(["ASC", "DESC"])
        order = f"ORDER BY {value.sql} {direction} LIMIT {most}"
        items = f"LIST_SORT({self._of(f'LIST({value.sql})', f'{value.sql} IS NOT NULL')}, '{direction}')[1:{most}]"
        if value.kind == Kind.INT:
            return Value(either(self._of(f"ARRAY_AGG({value.sql} IGNORE NULLS {order})"), items), Kind.ARRAY)
        return Value(
            either(self._of(f"LISTAGG({value.sql}, '|' {order})"), f"ARRAY_TO_STRING({items}, '|')"), Kind.TEXT
        )


def aggregate(scope: Scope, over: str = "") -> Value:
    call = Call(scope, over, scope.condition() if scope.dice.random() < 0.2 else None)
    families = [call.count, call.total, call.extreme] * 3
    families += [call.count_if, call.mean, call.at_extreme, call.logic, call.spread, call.covariance]
    families += [call.approximation, call.percentile]
    if scope.relation.rows <= MOST_ROWS_FOR_LISTS:
        families += [call.mode, call.in_order]
    return scope.dice.choice(families)()


def aggregates(scope: Scope) -> list[Value]:
    return [aggregate(scope) for _ in range(scope.dice.randint(1, 4))]
