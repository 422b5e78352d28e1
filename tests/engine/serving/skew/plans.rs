//! Stacks of steps that can be scored, each of which may or may not depend on the results of those before it.

use itertools::Itertools;
use rand::prelude::{IndexedRandom, RngExt, StdRng};

const KEYS: &[&str] =
    &["PARTITION BY k", "PARTITION BY g", "PARTITION BY k, g", "PARTITION BY UPPER(k)", "PARTITION BY g % 2", ""];
const OVER: &[&str] = &[
    "SUM(x) OVER (KEY ORDER BY ts RANGE BETWEEN INTERVAL '9' SECOND PRECEDING AND CURRENT ROW)",
    "MAX(x) OVER (KEY ORDER BY ts RANGE BETWEEN INTERVAL '20' SECOND PRECEDING AND INTERVAL '2' SECOND PRECEDING)",
    "AVG(x) OVER (KEY ORDER BY ts ROWS BETWEEN 3 PRECEDING AND CURRENT ROW)",
    "COUNT(DISTINCT x) OVER (KEY ORDER BY ts RANGE BETWEEN INTERVAL '7' SECOND PRECEDING AND CURRENT ROW)",
    "MEDIAN(x) OVER (KEY ORDER BY ts RANGE BETWEEN INTERVAL '12' SECOND PRECEDING AND CURRENT ROW)",
    "COUNT(*) OVER (KEY ORDER BY ts)",
    "LAG(x) OVER (KEY ORDER BY ts)",
    "LAG(id) OVER (KEY ORDER BY ts, x DESC)",
    "ROW_NUMBER() OVER (KEY ORDER BY ts)",
    "RANK() OVER (KEY ORDER BY ts, x)",
];
/// Each with the value that it adds. `EARLIER` is any view so far.
const JOINS: &[(&str, &str)] = &[
    ("r.x", "LEFT JOIN rates FOR SYSTEM_TIME AS OF p.ts AS r ON r.g = p.g"),
    ("r.x", "JOIN rates FOR SYSTEM_TIME AS OF p.ts AS r ON r.g = p.g"),
    ("r.x", "ASOF JOIN EARLIER r MATCH_CONDITION (p.ts >= r.ts) ON r.k = p.k"),
    ("r.id", "ASOF JOIN EARLIER r MATCH_CONDITION (p.ts > r.ts) ON r.g = p.g AND r.ts > p.ts - INTERVAL '4' SECOND"),
    ("r.least", "LEFT JOIN bands r ON r.g = p.g AND p.x >= r.least AND p.x < r.most"),
    ("r.most", "JOIN bands r ON r.g = p.g AND p.x >= r.least AND p.x < r.most"),
    ("p.x", "WHERE NOT EXISTS (SELECT 1 FROM bands r WHERE r.g = p.g AND r.least > 1)"),
    ("p.x", "WHERE p.x IS NULL OR p.x < 1e16"),
    ("6 / (p.g - 3)", ""),
];

fn over(dice: &mut StdRng) -> String {
    OVER.choose(dice).unwrap().replace("KEY", KEYS.choose(dice).unwrap())
}

/// Every view has the columns of a table, and two more for each view so far.
fn view(dice: &mut StdRng, number: usize) -> String {
    let (value, second, rest) = if dice.random_ratio(3, 5) {
        (over(dice), over(dice), String::new())
    } else {
        let (value, rest) = JOINS.choose(dice).unwrap();
        (value.to_string(), "0".into(), rest.replace("EARLIER", &format!("v{}", dice.random_range(0..number))))
    };
    let (mut g, mut x) = ("p.g".to_owned(), "p.x".to_owned());
    match dice.random_range(0..5) {
        0 | 1 => x = format!("CAST({value} AS DOUBLE)"),
        2 => g = format!("CAST(SIGN({value} - 1) AS BIGINT) + 1"),
        _ => {}
    }
    let earlier = (1..number).map(|view| format!("p.f{view}, p.s{view}, ")).join("");
    format!(
        "CREATE VIEW v{number} AS SELECT p.id, p.k, {g} AS g, {x} AS x, p.ts, {earlier}{value} AS f{number}, {second} AS s{number}
         FROM v{} p {rest};",
        number - 1
    )
}

/// It drops the rows with a negative id, which only move the watermark.
pub fn random(dice: &mut StdRng) -> String {
    let table = |name: &str, delay: u32| {
        format!(
            "CREATE TABLE {name} (id BIGINT, k STRING, g BIGINT, x DOUBLE, ts TIMESTAMP(3),
               WATERMARK FOR ts AS ts - INTERVAL '{delay}' SECOND)
             WITH ('connector' = 'kafka', 'topic' = '{name}', 'properties.bootstrap.servers' = 'none',
               'format' = 'json', 'timestamp-unit' = 'ms');"
        )
    };
    let views = dice.random_range(1..=3);
    [
        if dice.random_ratio(1, 4) { "SET 'table.exec.state.ttl' = '3 s';" } else { "" }.into(),
        table("events", dice.random_range(4..8)),
        table("versions", dice.random_range(4..12)),
        "CREATE VIEW rates AS SELECT * FROM versions WHERE id >= 0
           QUALIFY ROW_NUMBER() OVER (PARTITION BY g ORDER BY ts DESC) = 1;
         CREATE VIEW bands AS SELECT * FROM (VALUES (0, -1e18, 0.5e0), (0, 0.5e0, 1e18), (1, 0e0, 1e18), (2, 2e0, 9e0))
           AS bands (g, least, most);
         CREATE VIEW v0 AS SELECT * FROM events WHERE id >= 0;"
            .into(),
        (1..=views).map(|number| view(dice, number)).join("\n"),
        format!(
            "CREATE TABLE result WITH ('connector' = 'filesystem', 'path' = '${{HERE}}/result', 'format' = 'json')
             AS SELECT *, {} AS last FROM v{views}",
            over(dice)
        ),
    ]
    .join("\n")
}
