//! `CREATE FUNCTION`, functions in Rust, and `INCLUDE`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;
use samestream::datafusion_expr::{ScalarUDF, Volatility, create_udf};
use samestream::{Function, Job, RunOptions, Settings, Until, Variables};
use serde_json::json;

use super::{TABLE, folder, refusal};
use crate::support::Folder;

#[test]
fn a_defined_function_serves_in_columns_filters_and_aggregates() {
    let sql = "
        CREATE FUNCTION half(x DOUBLE) RETURN x / 2;
        CREATE FUNCTION Label(p ROW<name STRING>, X INT) RETURNS STRING RETURN p.NAME || ':' || half(x);
        CREATE FUNCTION twice(v ANY) RETURN ARRAY[v, v];
        CREATE FUNCTION day_of(t TIMESTAMP, pattern STRING) RETURN DATE_FORMAT(t, pattern);
        CREATE TABLE t (n BIGINT, x DOUBLE, ts TIMESTAMP(3), person ROW<name STRING>, h AS half(n))
        WITH ('connector' = 'filesystem', 'path' = 'in.jsonl', 'format' = 'json');
        SELECT label(person, n) AS l, half(SUM(h)) AS q, twice(MAX(x)) AS xs, MIN(day_of(ts, 'dd')) AS d
        FROM t WHERE half(n) > 3 GROUP BY label(person, n)";
    let rows = folder(sql).succeeds("replay job.sql").printed();
    assert_eq!(rows, [json!({"l": "Ann:3.5", "q": 1.75, "xs": [2.5, 2.5], "d": "29"})]);
}

#[test]
fn a_wrong_definition_is_refused() {
    let doubling = (1..40).map(|n| format!("CREATE FUNCTION f{n}(a INT) RETURN f{0}(a) + f{0}(a);", n - 1)).join("");
    let nested = format!("SELECT {}n{} FROM t", "GREATEST(1, ".repeat(20), ")".repeat(20));
    for (sql, words) in [
        ("CREATE FUNCTION f(a INT) RETURN f(a - 1)", "5:33: there is no function `f`"),
        ("CREATE FUNCTION f(a INT) RETURN a + n", "5:37: there is no column `n`"),
        ("CREATE FUNCTION f(a INT, A INT) RETURN 1", "declared twice"),
        ("CREATE FUNCTION sum(a INT) RETURN 1", "there is already a function `sum`"),
        ("CREATE FUNCTION f(a INT) RETURN SUM(a)", "sees one row"),
        ("CREATE FUNCTION f() RETURN RANDOM()", "other values in a replay"),
        ("CREATE FUNCTION f(a DOUBLE) RETURNS INT RETURN a", "returns INT, but this is DOUBLE"),
        ("CREATE FUNCTION f AS 'com.example.F'", "RETURN expression"),
        ("CREATE FUNCTION f(a INT) RETURN a; SELECT f(x) FROM t", "5:43: F takes INT as argument 1, not DOUBLE"),
        ("CREATE FUNCTION f(a INT) RETURN a; SELECT f() FROM t", "takes 1 argument(s), not 0"),
        (&format!("CREATE FUNCTION f0(a INT) RETURN a; {doubling}"), "expands to over 10000 terms"),
        (&nested, "expands to over 10000 terms"),
    ] {
        let error = refusal(&format!("{TABLE}\n{sql}"));
        assert!(error.contains(words), "{sql}: {error}");
    }
}

fn double(columns: &[ArrayRef]) -> anyhow::Result<ArrayRef> {
    let doubled: Int64Array = columns[0].as_primitive::<Int64Type>().unary(|n| n * 2);
    anyhow::ensure!(!doubled.values().contains(&4), "two is unlucky");
    Ok(Arc::new(doubled))
}

fn registered(version: u32) -> ScalarUDF {
    Function::new("f", &[DataType::Int64], DataType::Int64, double).version(version).into()
}

/// Runs a job with state over the rows 1, 2 and 3.
fn run(folder: &Folder, definition: &str, functions: &[ScalarUDF]) -> anyhow::Result<()> {
    let rows = (1..=3).map(|n| format!("{}\n", json!({"n": n, "ts": format!("2024-01-01 00:00:0{n}")})));
    folder.write("in.jsonl", rows.collect::<String>());
    let sql = format!(
        "{definition}
        CREATE TABLE t (n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'json');
        CREATE TABLE sums WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'json') AS
        SELECT SUM(f(n)) OVER (ORDER BY ts) AS total FROM t",
        folder.path("in.jsonl").display(),
        folder.path("sums").display()
    );
    let job = Job::plan_with("job.sql", &sql, Variables::default(), functions)?;
    let checkpoint_interval = std::time::Duration::from_secs(10);
    let options = RunOptions { state: folder.path("state"), until: Some(Until::CaughtUp), checkpoint_interval };
    samestream::run(&job, &options, &Settings::default()).map(drop)
}

#[test]
fn a_rust_function_runs_and_its_version_guards_the_state() {
    let folder = Folder::new();
    run(&folder, "", &[registered(1)]).unwrap();
    assert_eq!(folder.lines("sums"), [json!({"total": 2}), json!({"total": 8})]);
    assert!(folder.lines("state/_rejected")[0]["reason"].to_string().contains("F: two is unlucky"));
    run(&folder, "", &[registered(1)]).unwrap();
    run(&folder, "", &[registered(2)]).unwrap_err();
}

#[test]
fn a_changed_body_does_not_inherit_state() {
    let folder = Folder::new();
    run(&folder, "CREATE FUNCTION f(a INT) RETURN a * 2;", &[]).unwrap();
    run(&folder, "CREATE FUNCTION F(renamed INT) RETURN (renamed * 2);", &[]).unwrap();
    run(&folder, "CREATE FUNCTION f(a INT) RETURN a * 3;", &[]).unwrap_err();
}

#[test]
fn a_volatile_rust_function_is_refused() {
    let same = Arc::new(|arguments: &[_]| Ok(Clone::clone(&arguments[0])));
    let function = create_udf("f", vec![DataType::Int64], DataType::Int64, Volatility::Volatile, same);
    let error = run(&Folder::new(), "", &[function]).unwrap_err().to_string();
    assert!(error.contains("F() would give other values in a replay"), "{error}");
}

#[test]
fn a_file_is_included_once_from_beside_the_one_that_names_it() {
    let folder = folder("INCLUDE 'lib/view.sql'; INCLUDE 'lib/${TABLES}.sql'; SELECT * FROM v");
    folder.write("lib/view.sql", "INCLUDE 'tables.sql';\nCREATE VIEW v AS SELECT n FROM t");
    folder.write("lib/tables.sql", TABLE);
    assert_eq!(folder.succeeds("replay job.sql --var TABLES=tables").printed(), [json!({"n": 7})]);
}

#[test]
fn errors_point_into_the_included_file() {
    let folder = folder("\nINCLUDE 'a.sql';\nSELECT m FROM t");
    for (included, words) in [
        ("\n\nCREATE VIEW v AS SELECT nope", "a.sql:3:25: there is no column `nope` here\n  CREATE VIEW"),
        ("\nSELECT 'open", "a.sql:2:8: Unterminated"),
        (TABLE, "job.sql:3:8: there is no column `m`"),
        ("INCLUDE 'job.sql'", "a.sql:1:9: job.sql includes itself"),
        ("INCLUDE 'absent.sql'", "a.sql:1:9: cannot read absent.sql"),
        ("INCLUDE a", "a.sql:1:1: write INCLUDE"),
        ("INCLUDE '0.sql'", "at most 16 deep"),
        (&" ".repeat(1 << 20), "job.sql:2:9: a job and its included files may have at most 1 MiB"),
    ] {
        (0..20).for_each(|n| folder.write(&format!("{n}.sql"), format!("INCLUDE '{}.sql'", n + 1)));
        folder.write("a.sql", included);
        folder.fails(2, "explain job.sql").says(words);
    }
}
