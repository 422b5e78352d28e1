//! Results that update: as final tables, and as the changes that a job on a stream prints.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::naive::time;
use super::trial::line;
use super::*;
use crate::support::Folder;

/// A query over a table with the events' columns, whose result has those columns again.
#[derive(Clone, Debug)]
enum Layer {
    Group { keys: Vec<usize>, total: Aggregate },
    Distinct(Vec<usize>),
    Top { keys: Vec<usize>, order: SortKey, function: &'static str, most: i64 },
    Limit { order: SortKey, skip: usize, fetch: usize },
    Twice,
}

const SHOWN: [usize; 5] = [K, G, V, N, S];

fn layer() -> impl Strategy<Value = Layer> {
    let order =
        || {
            (select(&[V, N, S][..]), any::<bool>(), any::<bool>())
                .prop_map(|(column, descending, nulls_first)| SortKey { column, descending, nulls_first })
        };
    let total = (select(&[Function::CountRows, Function::Distinct(S), Function::Max(G)][..]), option::of(0..2i64));
    prop_oneof![
        3 => (keys(), total)
            .prop_map(|(keys, (function, above))| Layer::Group { keys, total: Aggregate { function, above } }),
        1 => subsequence(vec![K, G, N], 1..=3).prop_map(Layer::Distinct),
        3 => (keys(), order(), select(&["ROW_NUMBER", "RANK", "DENSE_RANK"][..]), 0..5i64)
            .prop_map(|(keys, order, function, most)| Layer::Top { keys, order, function, most }),
        1 => (order(), 0..3usize, 0..9usize).prop_map(|(order, skip, fetch)| Layer::Limit { order, skip, fetch }),
        1 => Just(Layer::Twice),
    ]
}

fn names(columns: &[usize]) -> String {
    columns.iter().map(|&column| COLUMNS[column]).join(", ")
}

fn shown_or_null(column: usize, shown: &[usize]) -> String {
    let data_type = ["STRING", "BIGINT", "DOUBLE", "BIGINT", "STRING"][column];
    let name = COLUMNS[column];
    if shown.contains(&column) { name.into() } else { format!("CAST(NULL AS {data_type}) AS {name}") }
}

/// Every further column too, since what settles ties after a grouping is not what this checks.
fn order_sql(key: &SortKey, settled: bool) -> String {
    let (direction, nulls) =
        (if key.descending { "DESC" } else { "ASC" }, if key.nulls_first { "FIRST" } else { "LAST" });
    let further = SHOWN.iter().filter(|&&column| settled && column != key.column);
    let further = further.map(|&column| format!(", {} NULLS FIRST", COLUMNS[column])).join("");
    format!("ORDER BY {} {direction} NULLS {nulls}{further}", COLUMNS[key.column])
}

impl Layer {
    fn sql(&self, from: &str) -> String {
        let (all, by) = (names(&SHOWN), |clause, keys: &[usize]| match keys {
            [] => String::new(),
            keys => format!("{clause} BY {}", names(keys)),
        });
        match self {
            Self::Group { keys, total } => format!(
                "SELECT {}, {}, SUM(v) AS v, {} AS n, MIN(s) AS s FROM {from} {}",
                shown_or_null(K, keys),
                shown_or_null(G, keys),
                total.sql(),
                by("GROUP", keys)
            ),
            Self::Distinct(kept) => {
                format!("SELECT DISTINCT {} FROM {from}", SHOWN.map(|column| shown_or_null(column, kept)).join(", "))
            }
            Self::Top { keys, order, function, most } => format!(
                "SELECT k, place AS g, v, n, s FROM (SELECT *, {function}() OVER ({} {}) AS place FROM {from})
                 WHERE place <= {most}",
                by("PARTITION", keys),
                order_sql(order, *function == "ROW_NUMBER")
            ),
            Self::Limit { order, skip, fetch } => {
                format!("SELECT {all} FROM {from} {} LIMIT {fetch} OFFSET {skip}", order_sql(order, true))
            }
            Self::Twice => format!("SELECT {all} FROM {from} UNION ALL SELECT {all} FROM {from} WHERE n > 0"),
        }
    }

    fn of(&self, rows: Vec<Row>) -> Vec<Row> {
        let only = |row: &Row, kept: &[usize]| {
            SHOWN.map(|column| if kept.contains(&column) { row[column].clone() } else { Cell::Null }).to_vec()
        };
        let sorted = |rows: Vec<&Row>, order: &SortKey| {
            rows.into_iter()
                .sorted_by(|left, right| order.compare(left, right).then(left.cmp(right)))
                .cloned()
                .collect_vec()
        };
        match self {
            Self::Group { keys, total } => {
                let mut groups = rows.iter().into_group_map_by(|row| only(row, keys));
                if keys.is_empty() {
                    groups.entry(vec![Cell::Null; SHOWN.len()]).or_default();
                }
                let plain = |function| Aggregate { function, above: None };
                let calls = [plain(Function::Sum(V)), *total, plain(Function::Min(S))];
                groups.into_iter().map(|(key, rows)| [&key[..V], &calls.map(|call| call.of(&rows))].concat()).collect()
            }
            Self::Distinct(kept) => rows.iter().map(|row| only(row, kept)).unique().collect(),
            Self::Top { keys, order, function, most } => {
                let rank = |rows: Vec<&Row>| {
                    let rows = sorted(rows, order);
                    let numbered = rows.iter().enumerate().filter_map(|(at, row)| {
                        let before = rows.iter().filter(|other| order.compare(other, row) == Ordering::Less);
                        let place = 1 + match *function {
                            "ROW_NUMBER" => at,
                            "RANK" => before.count(),
                            _ => before.unique_by(|other| &other[order.column]).count(),
                        } as i64;
                        (place <= *most).then(|| [&row[..G], &[Cell::Int(place)], &row[V..]].concat())
                    });
                    numbered.collect_vec()
                };
                rows.iter().into_group_map_by(|row| pick(row, keys)).into_values().flat_map(rank).collect()
            }
            Self::Limit { order, skip, fetch } => {
                sorted(rows.iter().collect(), order).into_iter().skip(*skip).take(*fetch).collect()
            }
            Self::Twice => rows.iter().chain(rows.iter().filter(|row| row[N].as_int() > Some(0))).cloned().collect(),
        }
    }
}

/// The views, the query on them, and its sorted rows.
fn stacked(layers: &[Layer], events: &[Row]) -> (String, String, Vec<Row>) {
    let mut views = format!("CREATE VIEW layer0 AS SELECT {} FROM events;", names(&SHOWN));
    let mut rows = events.iter().map(|row| pick(row, &SHOWN)).collect_vec();
    for (below, layer) in layers.iter().enumerate() {
        views += &format!("CREATE VIEW layer{} AS {};\n", below + 1, layer.sql(&format!("layer{below}")));
        rows = layer.of(rows);
    }
    (views, format!("SELECT * FROM layer{}", layers.len()), rows.into_iter().sorted().collect())
}

/// Feeds the events to `run` a few at a time, and folds the changes that it prints into a table.
pub fn folded_changes(events: &[Row], views: &str, query: &str) -> Vec<Row> {
    let folder = Folder::with_job(&format!(
        "CREATE TABLE events (k STRING, g BIGINT, v DOUBLE, n BIGINT, s STRING, ts TIMESTAMP(3),
           WATERMARK FOR ts AS ts) WITH ('connector' = 'stdin'); {views} {query}"
    ));
    let mut process = folder.start("run job.sql");
    std::thread::sleep(std::time::Duration::from_millis(150));
    for some in events.chunks(9) {
        process.feed(&some.iter().map(|row| format!("{}\n", line(row))).join(""));
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let mut table = HashMap::<Row, i64>::new();
    for change in process.exits(0).printed() {
        let cell = |column: usize| match &change[COLUMNS[column]] {
            serde_json::Value::Null => Cell::Null,
            serde_json::Value::String(text) => Cell::text(text),
            number if column == V => Cell::float(number.as_f64().unwrap()),
            number => Cell::Int(number.as_i64().unwrap()),
        };
        *table.entry(SHOWN.map(cell).to_vec()).or_default() += if change["_op"] == "-" { -1 } else { 1 };
    }
    let copies = |(row, count): (Row, i64)| vec![row; usize::try_from(count).expect("more taken back than added")];
    table.into_iter().flat_map(copies).sorted().collect()
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn final_tables_match_the_oracle(events in events(1..80, 0.3), layers in vec(layer(), 1..4), trial in trial(20)) {
        let (views, query, expected) = stacked(&layers, &events);
        same(&views, &result(&trial, &events, &views, &query)?, &expected)?;
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn changes_fold_into_the_oracles_table(events in events(1..80, 0.3), layers in vec(layer(), 2..4)) {
        let (views, query, expected) = stacked(&layers, &events);
        same(&views, &folded_changes(&events, &views, &query), &expected)?;
    }

    #[test]
    fn an_idle_key_starts_afresh(events in events(1..80, 0.3), seconds in 1..9i64, trial in trial(20)) {
        let query = "SELECT k, CAST(NULL AS BIGINT) AS g, SUM(v) AS v, COUNT(*) AS n, MIN(s) AS s FROM events GROUP BY k";
        let setting = format!("SET 'table.exec.state.ttl' = '{seconds} s';");
        let total = Layer::Group { keys: vec![K], total: Aggregate { function: Function::CountRows, above: None } };
        let lives = |rows: Vec<Row>| {
            let lives = rows.chunk_by(|earlier, later| time(later) - time(earlier) <= seconds * 1000);
            lives.flat_map(|life| total.of(life.to_vec())).collect_vec()
        };
        let by_key = events.iter().cloned().into_group_map_by(|row| row[K].clone());
        let expected = by_key.into_values().flat_map(lives).sorted().collect_vec();
        same("the final table", &result(&trial, &events, &setting, query)?, &expected)?;
        same("the changes", &folded_changes(&events, &setting, query), &expected)?;
    }

    #[test]
    fn each_windows_top_rows_feed_a_later_window(
        events in events(1..120, 0.3), window in tumble(), most in 1..4usize, trial in trial(20),
    ) {
        let views = format!(
            "CREATE VIEW best AS SELECT * FROM (
               SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY n DESC, k NULLS FIRST) AS place
               FROM (SELECT k, window_start, window_end, window_time, COUNT(*) AS n FROM {}
                     GROUP BY k, window_start, window_end, window_time))
             WHERE place <= {most};
             CREATE VIEW totals AS SELECT window_time, SUM(n) AS n FROM best GROUP BY window_end, window_time;",
            window.sql("events", "ts"),
        );
        let query = "SELECT window_time, SUM(n) OVER (ORDER BY window_time) AS so_far FROM totals";
        let counts = window.of(&events, &[K], &[Aggregate { function: Function::CountRows, above: None }]);
        let by_end = counts.iter().map(|row| (row[2].as_int().unwrap(), row[3].as_int().unwrap())).into_group_map();
        let mut so_far = 0;
        let expected = by_end.into_iter().sorted().map(|(end, counts)| {
            so_far += counts.into_iter().k_largest(most).sum::<i64>();
            vec![Cell::Int(end - 1), Cell::Int(so_far)]
        });
        same(&views, &result(&trial, &events, &views, query)?, &expected.collect_vec())?;
    }
}
