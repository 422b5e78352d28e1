//! The statistical and ordered aggregates, against their definitions in exact fractions.

use num_bigint::{BigInt, Sign};

use super::naive::time;
use super::*;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Variance {
        column: usize,
        sample: bool,
        root: bool,
    },
    Covariance {
        sample: bool,
    },
    Correlation,
    Continuous {
        column: usize,
        percent: usize,
    },
    Discrete {
        column: usize,
        percent: usize,
        descending: bool,
    },
    Mode(usize),
    ArgBest {
        value: usize,
        key: usize,
        greatest: bool,
    },
    DistinctPairs,
    CountIf,
    Every,
    Array {
        key: SortKey,
        limit: usize,
    },
    /// In the order that the rows have.
    List,
}

#[derive(Clone, Copy, Debug)]
struct Measure {
    kind: Kind,
    distinct: bool,
    filtered: bool,
}

fn measure() -> impl Strategy<Value = Measure> {
    let (number, value, flag) = (|| select(&[V, V, N][..]), || select(&[V, N, S][..]), any::<bool>);
    let percent = || prop_oneof![0..=100usize, select(&[0, 50, 100][..])];
    let key = (value(), flag(), flag());
    let key = key.prop_map(|(column, descending, nulls_first)| SortKey { column, descending, nulls_first });
    let kind = prop_oneof![
        3 => (number(), flag(), flag()).prop_map(|(column, sample, root)| Kind::Variance { column, sample, root }),
        1 => flag().prop_map(|sample| Kind::Covariance { sample }),
        2 => (number(), percent()).prop_map(|(column, percent)| Kind::Continuous { column, percent }),
        1 => (value(), percent(), flag())
            .prop_map(|(column, percent, descending)| Kind::Discrete { column, percent, descending }),
        1 => value().prop_map(Kind::Mode),
        2 => (value(), value(), flag()).prop_map(|(value, key, greatest)| Kind::ArgBest { value, key, greatest }),
        2 => (key, 1..9usize).prop_map(|(key, limit)| Kind::Array { key, limit }),
        5 => select(&[Kind::Correlation, Kind::DistinctPairs, Kind::CountIf, Kind::Every, Kind::List][..]),
    ];
    (kind, prop::bool::weighted(0.3), prop::bool::weighted(0.3)).prop_map(|(kind, distinct, filtered)| {
        let distinct = distinct && !matches!(kind, Kind::CountIf | Kind::Array { .. } | Kind::List);
        Measure { kind, distinct: distinct || matches!(kind, Kind::DistinctPairs), filtered }
    })
}

/// The numbers as integers over one denominator.
fn fractions<'a>(cells: impl Iterator<Item = &'a Cell>) -> (Vec<BigInt>, BigInt) {
    let halved = |cell: &Cell| {
        let Some(mut value) = cell.as_float() else { return (BigInt::from(cell.as_int().unwrap()), 0) };
        let mut halvings = 0;
        while value.fract() != 0.0 {
            (value, halvings) = (value * 2.0, halvings + 1);
        }
        (format!("{value:.0}").parse().unwrap(), halvings)
    };
    let all = cells.map(halved).collect_vec();
    let most: u32 = all.iter().map(|(_, halvings)| *halvings).max().unwrap_or(0);
    (all.into_iter().map(|(value, halvings)| value << (most - halvings)).collect(), BigInt::from(1) << most)
}

/// The fraction or its root, with enough decimal digits for the parser to round it rightly.
fn nearest(top: &BigInt, bottom: &BigInt, root: bool) -> f64 {
    let (places, power) = (bottom.bits() as u32 / (1 + u32::from(root)) + 60, 1 + u32::from(root));
    let scaled = top.magnitude() * BigInt::from(10).magnitude().pow(places * power);
    let digits = (&scaled / bottom.magnitude()).nth_root(power);
    let more = u8::from(digits.pow(power) * bottom.magnitude() != scaled);
    format!("{}{digits}.{more}e-{places}", if top.sign() == Sign::Minus { "-" } else { "" }).parse().unwrap()
}

/// The sum of the products of two columns' distances from their means, as a fraction.
fn scatter(rows: &[Row], columns: [usize; 2]) -> (BigInt, BigInt) {
    let [(left, left_unit), (right, right_unit)] = columns.map(|column| {
        let (values, unit) = fractions(rows.iter().map(|row| &row[column]));
        let sum: BigInt = values.iter().sum();
        (values.iter().map(|value| value * rows.len() - &sum).collect_vec(), unit * rows.len())
    });
    (left.iter().zip(right).map(|(left, right)| left * right).sum(), left_unit * right_unit)
}

impl Measure {
    fn columns(&self) -> Vec<usize> {
        match self.kind {
            Kind::Variance { column, .. }
            | Kind::Continuous { column, .. }
            | Kind::Discrete { column, .. }
            | Kind::Mode(column) => vec![column],
            Kind::Covariance { .. } | Kind::Correlation => vec![V, N],
            Kind::ArgBest { value, key, .. } => vec![value, key],
            Kind::DistinctPairs => vec![S, N],
            Kind::CountIf | Kind::Every | Kind::Array { .. } => vec![N],
            Kind::List => vec![S],
        }
    }

    fn sql(&self) -> String {
        let distinct = if self.distinct { "DISTINCT " } else { "" };
        let columns = self.columns().iter().map(|&column| COLUMNS[column]).join(", ");
        let of = |sample| if sample { "SAMP" } else { "POP" };
        let way = |descending| if descending { "DESC" } else { "ASC" };
        let fraction = |percent| percent as f64 / 100.0;
        let call = match self.kind {
            Kind::Variance { sample, root, .. } => {
                format!("{}_{}({distinct}{columns})", if root { "STDDEV" } else { "VAR" }, of(sample))
            }
            Kind::Covariance { sample } => format!("COVAR_{}({distinct}{columns})", of(sample)),
            Kind::Correlation => format!("CORR({distinct}{columns})"),
            Kind::Continuous { percent, .. } => format!("PERCENTILE({distinct}{columns}, {})", fraction(percent)),
            Kind::Discrete { percent, descending, .. } => {
                format!(
                    "PERCENTILE_DISC({distinct}{}) WITHIN GROUP (ORDER BY {columns} {})",
                    fraction(percent),
                    way(descending)
                )
            }
            Kind::Mode(_) => format!("MODE({distinct}{columns})"),
            Kind::ArgBest { greatest, .. } => {
                format!("ARG_{}({distinct}{columns})", if greatest { "MAX" } else { "MIN" })
            }
            Kind::DistinctPairs => format!("COUNT({distinct}{columns})"),
            Kind::CountIf => "COUNT_IF(n > 1)".into(),
            Kind::Every => format!("EVERY({distinct}n > -3)"),
            Kind::Array { key, limit } => {
                let nulls = if key.nulls_first { "FIRST" } else { "LAST" };
                let order = format!("{} {} NULLS {nulls}", COLUMNS[key.column], way(key.descending));
                format!("ARRAY_AGG(n ORDER BY {order} LIMIT {limit})")
            }
            Kind::List => "LISTAGG(s, ' | ')".into(),
        };
        if self.filtered { call + " FILTER (WHERE g > 0)" } else { call }
    }

    fn of(&self, rows: &[&Row]) -> Cell {
        let mut rows = rows.iter().filter(|row| !self.filtered || row[G].as_int() > Some(0)).collect_vec();
        if let Kind::Array { key, .. } = self.kind {
            rows.sort_by(|left, right| key.compare(left, right).then(left[N].cmp(&right[N])));
        }
        let mut rows = rows.iter().map(|row| pick(row, &self.columns())).collect_vec();
        rows.retain(|row| matches!(self.kind, Kind::Array { .. }) || !row.contains(&Cell::Null));
        if self.distinct {
            rows = rows.into_iter().unique().collect();
        }
        let (count, values) = (rows.len(), || rows.iter().map(|row| &row[0]));
        let spread = |other, sample: bool, root| {
            let (top, bottom) = scatter(&rows, [0, other]);
            Cell::float(nearest(&top, &(bottom * (count - usize::from(sample))), root))
        };
        match self.kind {
            Kind::DistinctPairs => Cell::Int(count as i64),
            Kind::CountIf => Cell::Int(values().filter(|value| value.as_int() > Some(1)).count() as i64),
            _ if count == 0 => Cell::Null,
            Kind::Variance { sample: true, .. } | Kind::Covariance { sample: true } if count == 1 => Cell::Null,
            Kind::Variance { sample, root, .. } => spread(0, sample, root),
            Kind::Covariance { sample } => spread(1, sample, false),
            Kind::Correlation => {
                let [both, left, right] = [[0, 1], [0, 0], [1, 1]].map(|columns| scatter(&rows, columns).0);
                let (top, bottom) = (&both * BigInt::from(both.magnitude().clone()), left * right);
                if bottom == BigInt::ZERO { Cell::Null } else { Cell::float(nearest(&top, &bottom, true)) }
            }
            Kind::Continuous { percent, .. } => {
                let (place, beyond) = ((count - 1) * percent / 100, (count - 1) * percent % 100);
                let (pair, unit) = fractions(values().sorted().skip(place).take(2));
                let top = &pair[0] * 100 + (pair.last().unwrap() - &pair[0]) * beyond;
                Cell::float(nearest(&top, &(unit * 100), false))
            }
            Kind::Discrete { percent, descending, .. } => {
                let sorted =
                    values().sorted_by(|left, right| if descending { right.cmp(left) } else { left.cmp(right) });
                sorted.zip(1..).find(|(_, rows)| rows * 100 >= percent * count).unwrap().0.clone()
            }
            Kind::Mode(_) => {
                values().counts().into_iter().min_by_key(|&(value, times)| (count - times, value)).unwrap().0.clone()
            }
            Kind::ArgBest { greatest, .. } => {
                let keys = rows.iter().map(|row| &row[1]);
                let best = if greatest { keys.max() } else { keys.min() };
                rows.iter().filter(|row| Some(&row[1]) == best).map(|row| row[0].clone()).min().unwrap()
            }
            Kind::Every => Cell::text(&values().all(|value| value.as_int() > Some(-3)).to_string()),
            Kind::Array { limit, .. } => {
                Cell::text(&format!("[{}]", values().take(limit).map(|item| item.as_int().iter().join("")).join(", ")))
            }
            Kind::List => Cell::text(&values().filter_map(Cell::as_text).join(" | ")),
        }
    }
}

fn of_all(measures: &[Measure], rows: &[&Row]) -> Row {
    measures.iter().map(|measure| measure.of(rows)).collect()
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn sliding_frames_match_the_definitions(
        events in events(1..40, 0.8), measures in vec(measure(), 2..6), reach in 0..12usize, trial in trial(12),
    ) {
        let calls = named(measures.iter().map(|measure| measure.sql() + " OVER w"));
        let query = format!(
            "SELECT {}, {calls} FROM events WINDOW w AS (PARTITION BY k ORDER BY ts ROWS {reach} PRECEDING)",
            COLUMNS.join(", "),
        );
        let by_key = events.iter().sorted_by_key(|row| (time(row), *row)).into_group_map_by(|row| &row[K]);
        let expected = by_key.values().flat_map(|rows| {
            let frame = |place: usize| &rows[place.saturating_sub(reach)..=place];
            (0..rows.len()).map(|place| [rows[place].clone(), of_all(&measures, frame(place))].concat()).collect_vec()
        });
        same(&query, &result(&trial, &events, "", &query)?, &expected.sorted().collect_vec())?;
    }

    #[test]
    fn windows_and_groups_match_the_definitions(
        events in events(1..100, 0.6), measures in vec(measure(), 3..8), seconds in option::of(1..40i64),
        trial in trial(12),
    ) {
        let calls = named(measures.iter().map(Measure::sql));
        let rows = match seconds {
            Some(size) => Tumble { size, offset: 0 }.sql("events", "ts") + " GROUP BY k, window_start, window_end",
            None => "events GROUP BY k".into(),
        };
        let query = format!("SELECT k, {calls} FROM {rows}");
        let group = |row: &&Row| (row[K].clone(), seconds.map(|seconds| time(row).div_euclid(seconds * 1000)));
        let groups = events.iter().sorted_by_key(|row| (time(row), &row[S])).into_group_map_by(group);
        let expected = groups.into_iter().map(|((key, _), rows)| [vec![key], of_all(&measures, &rows)].concat());
        same(&query, &result(&trial, &events, "", &query)?, &expected.sorted().collect_vec())?;
    }
}
