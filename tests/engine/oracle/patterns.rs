//! Random patterns against a search that lists every way to match, and takes the preferred one.

use super::naive::time;
use super::*;

const NAMES: [&str; 4] = ["pa", "pb", "pc", "pd"];
/// As written, and the least and most rows.
const QUANTIFIERS: [(&str, usize, usize); 9] = [
    ("", 1, 1),
    ("", 1, 1),
    ("{2}", 2, 2),
    ("?", 0, 1),
    ("*", 0, usize::MAX),
    ("+", 1, usize::MAX),
    ("{2,}", 2, usize::MAX),
    ("{,2}", 0, 2),
    ("{1,3}", 1, 3),
];

#[derive(Clone, Copy, Debug)]
enum Condition {
    Any,
    Above(i64),
    NotBelowPrevious(usize),
    DiffersFromFirst,
    RisesWithinVariable,
    SumBelow(i64),
    FewerThan(usize),
    /// Has no fast path.
    NearFirstVariable,
    SoonAfterFirstVariable,
}

/// A key's rows, and for each variable so far, the ones it has taken.
struct Partial<'a> {
    rows: &'a [&'a Row],
    runs: Vec<Range<usize>>,
}

impl Partial<'_> {
    fn of(&self, variable: usize) -> &[&Row] {
        &self.rows[self.runs[variable].clone()]
    }

    fn all(&self) -> Range<usize> {
        self.runs[0].start..self.runs.last().unwrap().end
    }
}

impl Condition {
    fn sql(self, own: &str) -> String {
        match self {
            Self::Any => "TRUE".into(),
            Self::Above(bound) => format!("{own}.n > {bound}"),
            Self::NotBelowPrevious(back) => format!("n >= PREV({own}.n, {back})"),
            Self::DiffersFromFirst => format!("({own}.s <> FIRST(s) OR g = 1)"),
            Self::RisesWithinVariable => format!("(LAST({own}.v, 1) IS NULL OR {own}.v > LAST({own}.v, 1) * 0.5)"),
            Self::SumBelow(bound) => format!("SUM({own}.n) < {bound}"),
            Self::FewerThan(rows) => format!("COUNT(*) < {rows}"),
            Self::NearFirstVariable => format!("COALESCE({own}.n - MAX(pa.n), 0) < 3"),
            Self::SoonAfterFirstVariable => format!("{own}.ts <= pa.ts + INTERVAL '2' SECOND"),
        }
    }

    fn holds(self, partial: &Partial) -> bool {
        let (all, own) = (partial.all(), partial.of(partial.runs.len() - 1));
        let (row, first) = (partial.rows[all.end - 1], partial.rows[all.start]);
        let n = row[N].as_int();
        match self {
            Self::Any => true,
            Self::Above(bound) => n > Some(bound),
            Self::NotBelowPrevious(back) => {
                let previous = all.end.checked_sub(back + 1).and_then(|at| partial.rows[at][N].as_int());
                previous.is_some() && n >= previous
            }
            Self::DiffersFromFirst => {
                row[S].as_text().zip(first[S].as_text()).is_some_and(|(own, first)| own != first)
                    || row[G] == Cell::Int(1)
            }
            Self::RisesWithinVariable => {
                let before = own.iter().nth_back(1).and_then(|before| before[V].as_float());
                before.is_none_or(|before| row[V].as_float().is_some_and(|v| v > before * 0.5))
            }
            Self::SumBelow(bound) => {
                own.iter().filter_map(|row| row[N].as_int()).sum1().is_some_and(|sum: i64| sum < bound)
            }
            Self::FewerThan(rows) => all.len() < rows,
            Self::NearFirstVariable => {
                let most = partial.of(0).iter().filter_map(|row| row[N].as_int()).max();
                n.zip(most).is_none_or(|(n, most)| n - most < 3)
            }
            Self::SoonAfterFirstVariable => partial.of(0).last().is_some_and(|last| time(row) <= time(last) + 2000),
        }
    }
}

#[derive(Clone, Debug)]
struct Variable {
    quantifier: (&'static str, usize, usize),
    reluctant: bool,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug)]
struct Pattern {
    keys: Vec<usize>,
    variables: Vec<Variable>,
    /// The form, and the variable of those that name one.
    skip: (&'static str, usize),
    within: Option<i64>,
    ttl: Option<i64>,
    aggregate: Aggregate,
}

fn pattern() -> impl Strategy<Value = Pattern> {
    use Condition::*;
    let condition = prop_oneof![
        3 => (-3..3i64).prop_map(Above),
        1 => (1..3usize).prop_map(NotBelowPrevious),
        1 => (0..12i64).prop_map(SumBelow),
        1 => (3..8usize).prop_map(FewerThan),
        5 => select(&[Any, DiffersFromFirst, RisesWithinVariable, NearFirstVariable, SoonAfterFirstVariable][..]),
    ];
    let variable = (select(&QUANTIFIERS[..]), any::<bool>(), vec(condition, 1..3)).prop_map(
        |(quantifier, reluctant, conditions)| Variable {
            quantifier,
            reluctant: reluctant && !quantifier.0.is_empty(),
            conditions,
        },
    );
    let skip = (select(&["PAST LAST ROW", "TO NEXT ROW", "TO FIRST", "TO LAST", "TO"][..]), 0..3usize);
    let (within, ttl) = (option::weighted(0.6, 1..9i64), option::weighted(0.3, 1..6i64));
    (keys(), vec(variable, 2..5), skip, within, ttl, aggregate())
        .prop_filter("a match has a row", |drawn| drawn.1.iter().any(|variable| variable.quantifier.1 > 0))
        .prop_map(|(keys, variables, (form, target), within, ttl, aggregate)| Pattern {
            skip: (form, 1 + target % (variables.len() - 1)),
            keys,
            variables,
            within,
            ttl,
            aggregate,
        })
}

impl Pattern {
    fn settings(&self) -> String {
        self.ttl.map(|ttl| format!("SET 'table.exec.state.ttl' = '{ttl} s';")).unwrap_or_default()
    }

    fn sql(&self) -> String {
        let keys = self.keys.iter().map(|&key| COLUMNS[key]).join(", ");
        let partition = if keys.is_empty() { keys } else { format!("PARTITION BY {keys}") };
        let target = if self.skip.0.ends_with("ROW") { "" } else { NAMES[self.skip.1] };
        let named = || self.variables.iter().zip(NAMES);
        let sequence =
            named().map(|(each, name)| format!("{name}{}{}", each.quantifier.0, if each.reluctant { "?" } else { "" }));
        let definitions = named().map(|(each, name)| {
            format!("{name} AS {}", each.conditions.iter().map(|condition| condition.sql(name)).join(" AND "))
        });
        format!(
            "events MATCH_RECOGNIZE ({partition} ORDER BY ts, k, g, v, n, s
               MEASURES MATCH_ROWTIME() AS ended, FIRST(ts) AS began, COUNT(pa.*) AS first_rows, pb.s AS second_text,
                 FIRST(pb.v, 1) AS second_value, SUM(pb.n + 1) AS second_sum, {} AS whole
               AFTER MATCH SKIP {} {target} PATTERN ({}) {} DEFINE {})",
            self.aggregate.sql(),
            self.skip.0,
            sequence.format(" "),
            self.within.map(|within| format!("WITHIN INTERVAL '{within}' SECOND")).unwrap_or_default(),
            definitions.format(", "),
        )
    }

    /// Completes the match from row `next` on, in the most preferred way.
    fn complete(&self, partial: &mut Partial, next: usize) -> bool {
        let Some(variable) = self.variables.get(partial.runs.len()) else { return true };
        let (_, least, most) = variable.quantifier;
        let fits = |partial: &mut Partial, end: usize| {
            partial.runs.push(next..end);
            let lasts = time(partial.rows[end - 1]) - time(partial.rows[partial.all().start]);
            let fits = self.within.is_none_or(|within| lasts < within * 1000)
                && variable.conditions.iter().all(|condition| condition.holds(partial));
            partial.runs.pop();
            fits
        };
        let longest = (next + 1..=partial.rows.len()).take(most).take_while(|&end| fits(partial, end)).count();
        let mut lengths = (least..=longest).collect_vec();
        if !variable.reluctant {
            lengths.reverse();
        }
        lengths.into_iter().any(|length| {
            partial.runs.push(next..next + length);
            self.complete(partial, next + length) || partial.runs.pop().is_none()
        })
    }

    fn measures(&self, found: &Partial) -> Row {
        let (all, second) = (&found.rows[found.all()], found.of(1));
        let cell = |row: Option<&&Row>, column: usize| row.map_or(Cell::Null, |row| row[column].clone());
        let sum = second.iter().filter_map(|row| Some(row[N].as_int()? + 1)).sum1().map_or(Cell::Null, Cell::Int);
        let (ended, began, count) = (cell(all.last(), TS), cell(all.first(), TS), Cell::Int(found.of(0).len() as i64));
        let measures =
            vec![ended, began, count, cell(second.last(), S), cell(second.get(1), V), sum, self.aggregate.of(all)];
        [pick(all[0], &self.keys), measures].concat()
    }

    fn matches(&self, events: &[Row]) -> Vec<Row> {
        let order = |row: &&Row| (time(row), row.to_vec());
        let by_key = events.iter().sorted_by_key(order).into_group_map_by(|row| pick(row, &self.keys));
        let idle = self.ttl.filter(|_| !self.keys.is_empty()).map_or(i64::MAX, |ttl| 1000 * ttl);
        let mut matches = Vec::new();
        for rows in by_key.values().flat_map(|rows| rows.chunk_by(|earlier, later| time(later) - time(earlier) <= idle))
        {
            let mut start = 0;
            while start < rows.len() {
                let mut found = Partial { rows, runs: Vec::new() };
                start += 1;
                if self.complete(&mut found, start - 1) {
                    matches.push(self.measures(&found));
                    start = start.max(match self.skip {
                        ("PAST LAST ROW", _) => found.all().end,
                        ("TO NEXT ROW", _) => 0,
                        ("TO FIRST", variable) => found.runs[variable].start,
                        (_, variable) => found.runs[variable].end.saturating_sub(1),
                    });
                }
            }
        }
        matches.into_iter().sorted().collect()
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn patterns_match_the_oracle(events in events(1..80, 0.6), mut pattern in pattern(), trial in trial(25)) {
        pattern.ttl.take_if(|_| pattern.within.is_some());
        let query = format!("SELECT * FROM {}", pattern.sql());
        same(&query, &result(&trial, &events, &pattern.settings(), &query)?, &pattern.matches(&events))?;
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    /// A match behind the step's watermark would reach the next step out of order.
    #[test]
    fn matches_of_patterns_feed_over(events in events(1..80, 0.6), mut pattern in pattern(), trial in trial(25)) {
        pattern.ttl = None;
        let query = format!("SELECT ended, COUNT(*) OVER (ORDER BY ended) AS so_far FROM {}", pattern.sql());
        let ends = pattern.matches(&events).iter().map(|row| row[pattern.keys.len()].clone()).sorted().collect_vec();
        let numbered = |end: &Cell| vec![end.clone(), Cell::Int(ends.partition_point(|other| other <= end) as i64)];
        same(&query, &result(&trial, &events, "", &query)?, &ends.iter().map(numbered).collect_vec())?;
    }
}
