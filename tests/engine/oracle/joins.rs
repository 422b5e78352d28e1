//! Every kind of join and subquery, against nested loops.

use super::naive::time;
use super::updating::folded_changes;
use super::*;

/// The events again, as a table of their own and as one with no event time.
const TABLES: &str = "
    CREATE TABLE others (k STRING, g BIGINT, v DOUBLE, n BIGINT, s STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'filesystem', 'path' = '${HERE}/live', 'format' = 'json');
    CREATE TABLE reference (k STRING, g BIGINT, v DOUBLE, n BIGINT, s STRING, ts TIMESTAMP(3))
    WITH ('connector' = 'filesystem', 'path' = '${HERE}/live', 'format' = 'json');";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Inner,
    Left,
    Right,
    Full,
    Exists,
    NotExists,
    /// `EXISTS` as a value.
    Mark,
}

const KINDS: [Kind; 7] = [Kind::Inner, Kind::Left, Kind::Right, Kind::Full, Kind::Exists, Kind::NotExists, Kind::Mark];

type Test = fn(&Row, &Row) -> bool;

fn equal(left: &Cell, right: &Cell) -> bool {
    *left != Cell::Null && left == right
}

fn less(left: &Cell, right: &Cell) -> bool {
    *left != Cell::Null && *right != Cell::Null && left < right
}

const KEYS: [(&str, Test); 3] = [
    ("l.k = r.k", |l, r| equal(&l[K], &r[K])),
    ("r.k = l.k AND l.g = r.g", |l, r| equal(&l[K], &r[K]) && equal(&l[G], &r[G])),
    ("(l.k IS NOT DISTINCT FROM r.k)", |l, r| l[K] == r[K]),
];

/// The last relates both sides.
const EXTRAS: [(&str, Test); 4] = [
    ("", |_, _| true),
    ("AND l.n > 0", |l, _| less(&Cell::Int(0), &l[N])),
    ("AND r.n < 3", |_, r| less(&r[N], &Cell::Int(3))),
    ("AND l.n < r.n", |l, r| less(&l[N], &r[N])),
];

/// Of two views `l` and `r`, which have the events' columns and some rows in common.
#[derive(Clone, Debug)]
struct Join {
    kind: Kind,
    key: usize,
    extra: usize,
}

fn join(kinds: &[Kind]) -> impl Strategy<Value = Join> + use<> {
    (select(kinds.to_vec()), 0..KEYS.len(), 0..EXTRAS.len()).prop_map(|(kind, key, extra)| Join { kind, key, extra })
}

fn views(left: &str, right: &str) -> String {
    format!(
        "CREATE VIEW l AS SELECT * FROM {left} WHERE g IS DISTINCT FROM 0;
         CREATE VIEW r AS SELECT * FROM {right} WHERE g IS DISTINCT FROM 1;"
    )
}

fn sides(events: &[Row]) -> [Vec<Row>; 2] {
    [0, 1].map(|absent| events.iter().filter(|row| row[G] != Cell::Int(absent)).cloned().collect())
}

/// The left's `k`, `v` and time, and the right's `g`, `n` and `s`.
const PAIR: &str = "l.k, r.g, l.v, r.n, r.s, l.ts";

fn pair(left: Option<&Row>, right: Option<&Row>) -> Row {
    let cell = |(column, row): (usize, Option<&Row>)| row.map_or(Cell::Null, |row| row[column].clone());
    [left, right, left, right, right, left].into_iter().enumerate().map(cell).collect()
}

impl Join {
    fn on(&self) -> String {
        format!("{} {}", KEYS[self.key].0, EXTRAS[self.extra].0)
    }

    fn holds(&self, left: &Row, right: &Row) -> bool {
        KEYS[self.key].1(left, right) && EXTRAS[self.extra].1(left, right)
    }

    /// The result has the events' columns.
    fn sql(&self, more: &str) -> String {
        let on = format!("{} {more}", self.on());
        let exists = format!("EXISTS (SELECT 1 FROM r WHERE {on})");
        match self.kind {
            Kind::Exists => format!("SELECT k, g, v, n, s, ts FROM l WHERE {exists}"),
            Kind::NotExists => format!("SELECT k, g, v, n, s, ts FROM l WHERE NOT {exists}"),
            Kind::Mark => format!("SELECT k, CAST({exists} AS BIGINT) AS g, v, n, s, ts FROM l"),
            kind => format!("SELECT {PAIR} FROM l {kind:?} JOIN r ON {on}"),
        }
    }

    fn of(&self, [lefts, rights]: &[Vec<Row>; 2], more: impl Fn(&Row, &Row) -> bool) -> Vec<Row> {
        let (holds, mut rows) = (|left: &Row, right: &Row| self.holds(left, right) && more(left, right), Vec::new());
        for left in lefts {
            let matches = rights.iter().filter(|right| holds(left, right)).collect_vec();
            let (whole, matched) = (left[..=TS].to_vec(), !matches.is_empty());
            match self.kind {
                Kind::Exists | Kind::NotExists => {
                    rows.extend((matched == (self.kind == Kind::Exists)).then_some(whole))
                }
                Kind::Mark => rows.push([&whole[..G], &[Cell::Int(matched.into())], &whole[V..]].concat()),
                Kind::Left | Kind::Full if !matched => rows.push(pair(Some(left), None)),
                _ => rows.extend(matches.into_iter().map(|right| pair(Some(left), Some(right)))),
            }
        }
        if matches!(self.kind, Kind::Right | Kind::Full) {
            let unmatched = rights.iter().filter(|right| !lefts.iter().any(|left| holds(left, right)));
            rows.extend(unmatched.map(|right| pair(None, Some(right))));
        }
        rows.into_iter().sorted().collect()
    }

    fn keeps_left_time(&self) -> bool {
        !matches!(self.kind, Kind::Right | Kind::Full)
    }
}

/// With `timed`, the rows pass a step that counts each instant's, which a watermark that ran ahead would split.
fn check(
    trial: &Trial,
    events: &[Row],
    views: &str,
    query: &str,
    timed: bool,
    expected: &[Row],
) -> Result<(), TestCaseError> {
    let views = format!("{TABLES} {views}");
    if !timed {
        return same(query, &result(trial, events, &views, query)?, expected);
    }
    let query = format!("SELECT *, COUNT(*) OVER (ORDER BY ts) AS so_far FROM ({query})");
    let so_far = |row: &Row| Cell::Int(expected.iter().filter(|other| time(other) <= time(row)).count() as i64);
    let counted = expected.iter().map(|row| [&row[..], &[so_far(row)]].concat()).collect_vec();
    same(&query, &result(trial, events, &views, &query)?, &counted)
}

fn check_changes(events: &[Row], views: &str, query: &str, expected: &[Row]) -> Result<(), TestCaseError> {
    let shown = expected.iter().map(|row| row[..TS].to_vec()).sorted().collect_vec();
    same(query, &folded_changes(events, views, &format!("SELECT k, g, v, n, s FROM ({query})")), &shown)
}

/// The right time less the left is above or below this many seconds.
#[derive(Clone, Copy, Debug)]
struct Bound {
    seconds: i64,
    above: bool,
    strict: bool,
}

fn bound(seconds: Range<i64>, above: bool) -> impl Strategy<Value = Bound> {
    (seconds, any::<bool>()).prop_map(move |(seconds, strict)| Bound { seconds, above, strict })
}

impl Bound {
    fn sql(&self) -> String {
        let (sign, size) = (if self.seconds < 0 { '-' } else { '+' }, self.seconds.abs());
        let operator = format!("{}{}", if self.above { ">" } else { "<" }, if self.strict { "" } else { "=" });
        format!("r.ts {operator} l.ts {sign} INTERVAL '{size}' SECOND")
    }

    fn holds(&self, left: &Row, right: &Row) -> bool {
        let beyond = (time(right) - time(left) - 1000 * self.seconds) * if self.above { 1 } else { -1 };
        beyond >= i64::from(self.strict)
    }
}

fn within(bounds: &[Bound], left: &Row, right: &Row) -> bool {
    bounds.iter().all(|bound| bound.holds(left, right))
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn interval_joins_match_the_oracle(
        events in events(1..90, 0.4), join in join(&KINDS), least in option::weighted(0.85, bound(-6..2, true)),
        most in option::weighted(0.85, bound(-2..6, false)), trial in trial(25),
    ) {
        let bounds = least.into_iter().chain(most).collect_vec();
        let query = join.sql(&bounds.iter().map(|bound| format!(" AND {}", bound.sql())).join(""));
        let expected = join.of(&sides(&events), |left, right| within(&bounds, left, right));
        let timed = join.keeps_left_time() && most.is_some();
        check(&trial, &events, &views("events", "others"), &query, timed, &expected)?;
    }

    #[test]
    fn as_of_joins_match_the_oracle(
        events in events(1..90, 0.4), join in join(&[Kind::Inner, Kind::Left]).prop_filter("", |join| join.extra < 3),
        nearest in prop_oneof![2 => bound(-2..3, false), 1 => bound(-2..3, true)],
        horizon in option::of((3..9i64, any::<bool>())), trial in trial(25),
    ) {
        let forward = nearest.above;
        let horizon =
            horizon.map(|(far, strict)| Bound { seconds: if forward { far } else { -far }, above: !forward, strict });
        let bounds = [nearest].into_iter().chain(horizon).collect_vec();
        let matching = bounds.iter().map(Bound::sql).join(" AND ");
        let query =
            format!("SELECT {PAIR} FROM l ASOF {:?} JOIN r MATCH_CONDITION ({matching}) ON {}", join.kind, join.on());
        let [lefts, rights] = sides(&events);
        let expected = lefts.iter().filter_map(|left| {
            let matches = rights.iter().filter(|right| join.holds(left, right) && within(&bounds, left, right));
            let mut matches = matches.sorted_by_key(|right| pick(right, &[TS, K, G, N, S]));
            let found = if forward { matches.next() } else { matches.next_back() };
            (found.is_some() || join.kind == Kind::Left).then(|| pair(Some(left), found))
        });
        let timed = !forward || horizon.is_some();
        check(&trial, &events, &views("events", "others"), &query, timed, &expected.sorted().collect_vec())?;
    }

    #[test]
    fn ordinary_and_reference_joins_match_the_oracle(
        events in events(1..70, 0.3), join in join(&KINDS), trial in trial(25),
        (left, right) in select(&[("events", "others"), ("events", "reference"), ("reference", "events")][..]),
    ) {
        let timed = (left, right) == ("events", "reference") && join.keeps_left_time();
        check(&trial, &events, &views(left, right), &join.sql(""), timed, &join.of(&sides(&events), |_, _| true))?;
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn a_lookup_tests_only_the_version_in_force(
        events in events(1..90, 0.4), join in join(&[Kind::Inner, Kind::Left]), trial in trial(25),
    ) {
        let views = "CREATE VIEW l AS SELECT * FROM events WHERE g IS DISTINCT FROM 0;
             CREATE VIEW r AS SELECT * FROM others
             QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) = 1 AND g IS DISTINCT FROM 1;";
        let query = format!("SELECT {PAIR} FROM l {:?} JOIN r FOR SYSTEM_TIME AS OF l.ts ON {}", join.kind, join.on());
        let [lefts, _] = sides(&events);
        let expected = lefts.iter().filter_map(|left| {
            let versions = events.iter().filter(|right| right[K] == left[K] && time(right) <= time(left));
            let in_force = versions.max_by_key(|right| pick(right, &[TS, G, N, S]));
            let found = in_force.filter(|right| right[G] != Cell::Int(1) && join.holds(left, right));
            (found.is_some() || join.kind == Kind::Left).then(|| pair(Some(left), found))
        });
        check(&trial, &events, views, &query, true, &expected.sorted().collect_vec())?;
    }

    #[test]
    fn window_joins_match_the_oracle(
        events in events(1..70, 0.4), join in join(&KINDS), slide in 1..5i64, slides in 1..4i64,
        grouped in any::<[bool; 2]>(), by in select(&["window_start", "window_end"][..]), trial in trial(25),
    ) {
        let size = slide * slides;
        let view = |side: usize| {
            format!(
                "CREATE VIEW {} AS SELECT k, g, v, n, s, window_time AS ts, window_start, window_end
                 FROM TABLE(HOP(TABLE {}, DESCRIPTOR(ts), INTERVAL '{slide}' SECOND, INTERVAL '{size}' SECOND))
                 WHERE g IS DISTINCT FROM {side} {};",
                ["l", "r"][side],
                ["events", "others"][side],
                if grouped[side] { "GROUP BY k, g, v, n, s, window_start, window_end, window_time" } else { "" },
            )
        };
        let mut sides = sides(&events);
        for (rows, grouped) in sides.iter_mut().zip(grouped) {
            let windowed = rows.iter().cartesian_product(1..=slides).map(|(row, later)| {
                let end = (time(row).div_euclid(1000 * slide) + later) * 1000 * slide;
                [&row[..TS], &[Cell::Int(end - 1)]].concat()
            });
            *rows = if grouped { windowed.unique().collect() } else { windowed.collect() };
        }
        let (query, views) = (join.sql(&format!("AND l.{by} = r.{by}")), view(0) + &view(1));
        let expected = join.of(&sides, |left, right| left[TS] == right[TS]);
        check(&trial, &events, &views, &query, join.keeps_left_time(), &expected)?;
    }

    #[test]
    fn joins_of_updating_inputs_match_the_oracle(
        events in events(1..70, 0.3), join in join(&KINDS), updating in any::<[bool; 2]>(), trial in trial(20),
    ) {
        let totals = "(SELECT k, COUNT(*) % 3 AS g, MAX(v) AS v, MAX(n) AS n, s, MAX(ts) AS ts FROM events GROUP BY k, s)";
        let [left, right] = updating.map(|updating| if updating { totals } else { "events" });
        let groups = events.iter().into_group_map_by(|row| pick(row, &[K, S]));
        let totals = groups.values().map(|rows| {
            let cell = |column: usize| rows.iter().map(|row| row[column].clone()).max().unwrap();
            vec![cell(K), Cell::Int(rows.len() as i64 % 3), cell(V), cell(N), cell(S), cell(TS)]
        });
        let (totals, plain) = (sides(&totals.collect_vec()), sides(&events));
        let sides = [0, 1].map(|side| if updating[side] { &totals[side] } else { &plain[side] }.clone());
        let (views, query, expected) = (views(left, right), join.sql(""), join.of(&sides, |_, _| true));
        check(&trial, &events, &views, &query, false, &expected)?;
        check_changes(&events, &views, &query, &expected)?;
    }

    #[test]
    fn rows_further_apart_than_the_time_to_live_never_match(
        events in events(1..70, 0.4), join in join(&KINDS), seconds in 1..6i64, trial in trial(20),
    ) {
        let views = format!("SET 'table.exec.state.ttl' = '{seconds} s'; {}", views("events", "events"));
        let expected = join.of(&sides(&events), |left, right| (time(left) - time(right)).abs() <= 1000 * seconds);
        check(&trial, &events, &views, &join.sql(""), false, &expected)?;
        check_changes(&events, &views, &join.sql(""), &expected)?;
    }

    #[test]
    fn subqueries_know_null_from_false(
        events in events(1..30, 0.4), correlated in any::<bool>(), shape in 0..4, trial in trial(15),
    ) {
        let scope = if correlated { "FROM r WHERE r.k = l.k" } else { "FROM r" };
        let (value, condition) = match shape {
            0 => ("g".into(), format!("n IN (SELECT n {scope})")),
            1 => ("g".into(), format!("n NOT IN (SELECT n {scope})")),
            2 => (format!("CAST(n IN (SELECT n {scope}) AS BIGINT)"), "TRUE".into()),
            _ => (format!("(SELECT COUNT(*) {scope})"), format!("n IS NULL OR n < (SELECT MAX(n) {scope})")),
        };
        let query = format!("SELECT k, {value} AS g, v, n, s, ts FROM l WHERE {condition}");
        let [lefts, rights] = sides(&events);
        let expected = lefts.iter().filter_map(|left| {
            let values = rights.iter().filter(|right| !correlated || equal(&left[K], &right[K]));
            let (n, values) = (&left[N], values.map(|right| &right[N]).collect_vec());
            let is_in = match values.iter().any(|value| equal(n, value)) {
                false if values.iter().any(|&value| [n, value].contains(&&Cell::Null)) => Cell::Null,
                found => Cell::Int(found.into()),
            };
            let (g, kept) = match shape {
                0 | 1 => (left[G].clone(), is_in == Cell::Int((shape == 0).into())),
                2 => (is_in, true),
                _ => (Cell::Int(values.len() as i64), *n == Cell::Null || values.iter().any(|value| less(n, value))),
            };
            kept.then(|| [&left[..G], &[g], &left[V..]].concat())
        });
        let (views, expected) = (views("events", "events"), expected.sorted().collect_vec());
        check(&trial, &events, &views, &query, false, &expected)?;
        check_changes(&events, &views, &query, &expected)?;
    }
}
