"""Random `MATCH_RECOGNIZE`. For DuckDB each row is a digit, with a bit for each definition, and the pattern a regex."""

from dataclasses import replace

from aggregates import MOST_ROWS_FOR_LISTS
from expressions import Scope
from relation import SCALARS, Kind, Relation, Unfit, Value, either
from steps import listed, select, total_order, untimed
from windows import SECONDS, interval

VARIABLES = ("one", "two", "three")
REQUIRED = ["", "", "+", "+?", "{2}", "{1,3}"]
OPTIONAL = ["?", "*", "*?", "{0,2}"]


def pattern(aliased: Scope) -> Relation:
    # Inside the clause, only variables may stand before a column.
    scope = Scope.on(aliased.dice, aliased.relation, "")
    dice, time, keys = scope.dice, scope.relation.time, untimed(scope.keys())
    if not time or scope.relation.rows > MOST_ROWS_FOR_LISTS:
        raise Unfit
    quantifiers = [dice.choice(REQUIRED + OPTIONAL), dice.choice(REQUIRED + OPTIONAL), dice.choice(REQUIRED)]
    tests, first, within = [scope.condition() for _ in VARIABLES], scope.column(*SCALARS), dice.choice(SECONDS)
    (order, settled), partition = total_order(scope, [time.sql]), listed("PARTITION BY", keys)
    skip = dice.choice(["TO NEXT ROW", "TO NEXT ROW", "PAST LAST ROW"])
    recognized = f"""{scope.relation.name} MATCH_RECOGNIZE ({partition}{order}
    MEASURES COUNT(one.*) AS ones, COUNT(*) AS matched, FIRST({first.sql}) AS opening, MATCH_ROWTIME() AS ended
    AFTER MATCH SKIP {skip}
    PATTERN ({" ".join(map(str.__add__, VARIABLES, quantifiers))}) WITHIN {interval(within)}
    DEFINE {", ".join(f"{name} AS {test}" for name, test in zip(VARIABLES, tests, strict=True))})"""

    digit = " + ".join(f"IF({test}, {1 << bit}, 0)" for bit, test in enumerate(tests))
    classes = ("".join(str(each) for each in range(8) if each >> bit & 1) for bit in range(len(VARIABLES)))
    regex = "^" + "".join(f"([{digits}]{times})" for digits, times in zip(classes, quantifiers, strict=True))
    ahead = f"OVER ({partition}{order} ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)"
    searched = f"""(SELECT *, {first.sql} AS opening, LIST({time.sql}) {ahead} AS times,
        LIST({digit}) {ahead} AS digits FROM {scope.relation.name})"""
    measured = f"""(SELECT *, LEN([e FOR e IN times IF e < {time.sql} + {interval(within)}]) AS reach,
        ARRAY_TO_STRING(digits[1:reach], '') AS letters, LEN(REGEXP_EXTRACT(letters, '{regex}', 1)) AS ones,
        LEN(REGEXP_EXTRACT(letters, '{regex}')) AS matched, times[matched] AS ended
        FROM {searched} WHERE matched > 0)"""

    measures = [Value("ones", Kind.INT, is_key=True), Value("matched", Kind.INT), Value("opening", first.kind)]
    values = [*keys, *measures, Value("ended", Kind.TIME, is_event_time=True)]
    view = select(values, f"FROM {either(recognized, measured)}", scope.relation)
    return replace(view, comparable=view.comparable and settled and skip == "TO NEXT ROW")
