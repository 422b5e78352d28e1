//! `docs/connectors.md` against the options that the planner takes.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use samestream::{Job, Variables};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");
/// Like no name, so that its refusal lists them all.
const UNKNOWN: &str = "zzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzz";

fn source(options: &str) -> String {
    format!("CREATE TABLE t (id BIGINT, PRIMARY KEY (id) NOT ENFORCED) WITH ({options}); SELECT id FROM t")
}

fn sink(options: &str) -> String {
    format!(
        "CREATE TABLE t (id BIGINT) WITH ('connector' = 'datagen'); CREATE TABLE s WITH ({options}) AS SELECT id FROM t"
    )
}

/// The quoted names after `words` in the job's refusal.
fn listed(sql: &str, words: &str) -> Vec<String> {
    let refusal = Job::plan("job.sql", sql, Variables::default()).err().map(|error| error.to_string());
    let list = refusal.iter().flat_map(|refusal| refusal.lines().next()?.split_once(words));
    list.flat_map(|(_, list)| list.split('\'').skip(1).step_by(2)).map(str::to_owned).collect()
}

fn accepted() -> BTreeSet<String> {
    let formats =
        listed(&source(&format!("'connector' = 'filesystem', 'path' = 'p', 'format' = '{UNKNOWN}'")), "one of");
    assert!(formats.contains(&"csv".into()), "{formats:?}");
    let mut accepted = BTreeSet::new();
    for table in [source, sink] {
        let connectors = listed(&table(&format!("'connector' = '{UNKNOWN}'")), "one of");
        assert!(connectors.contains(&"filesystem".into()), "{connectors:?}");
        for connector in connectors {
            let taken = |format| format!("'connector' = '{connector}', 'format' = '{format}', '{UNKNOWN}' = ''");
            let options = formats.iter().flat_map(|format| listed(&table(&taken(format)), "it takes")).collect_vec();
            assert!(!options.is_empty(), "{connector}");
            accepted.extend(options);
        }
    }
    accepted
}

/// A `*` stands for any text, and an option that ends in `.` for all that start so.
fn fits(documented: &str, option: &str) -> bool {
    match documented.split_once('*') {
        Some((start, _)) if option.ends_with('.') => start == option,
        Some((start, end)) => end.len() > 1 && option.starts_with(start) && option.ends_with(end),
        None => documented == option,
    }
}

#[test]
fn the_manual_lists_every_option_and_no_other() {
    let manual = std::fs::read_to_string(Path::new(DOCS).join("connectors.md")).unwrap();
    let rows = manual.split_once("## Options").unwrap().1.lines().filter_map(|line| line.strip_prefix("| [`"));
    let rows = rows.map(|row| row.split_once("`](").unwrap()).collect_vec();
    let accepted = accepted();
    let missing = accepted.iter().filter(|option| !rows.iter().any(|(name, _)| fits(name, option))).collect_vec();
    assert!(missing.is_empty(), "docs/connectors.md lacks {missing:?}");
    for (name, link) in rows {
        assert!(accepted.iter().any(|option| fits(name, option)), "no connector takes '{name}'");
        let page = link.split([')', '#']).next().unwrap();
        assert!(page.is_empty() || Path::new(DOCS).join(page).exists(), "'{name}' links to {page}");
    }
}
