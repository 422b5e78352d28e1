//! Why a replay may have given a sink other rows than the live job did.

use indicatif::HumanCount;

use super::standing::{Standing, Table};
use crate::graph::{Job, SinkPlan, SourcePlan};
use crate::runtime::inputs::{Input, Place};
use crate::runtime::{Progress, TableCounts, Until, changes, edit};

/// Those that the checkpoint proves, or else those that it leaves open.
pub fn likely(job: &Job, sink: &SinkPlan, standing: &Standing, replayed: &Progress) -> Vec<String> {
    let planned = edit::sink_ids(job, changes::are_emitted(job, Some(Until::Drained)).unwrap_or_default());
    match standing.record.outline.sinks.get(&sink.name) {
        None => return vec![format!("other SQL: the job that ran has no sink `{}`", sink.name)],
        stored if stored != planned.get(&sink.name) => {
            return vec![format!("other SQL: the job that ran computes `{}` differently", sink.name)];
        }
        _ => {}
    }
    let (mut proven, mut possible) = (Vec::new(), Vec::new());
    if standing.record.outline.warmed_apart.contains_key(&sink.name) {
        possible.push(format!(
            "an edit: `{}` was not warmed from just the rows that the job had read. It needs an --input that has \
             those that it was warmed from, and a time-based step to tell its results since",
            sink.name
        ));
    }
    for source in job.sources_of(sink.node) {
        let (plan, table) = (&job.sources[source], &standing.tables[source]);
        let live = standing.record.tables.get(&plan.name).map(|table| table.counts).unwrap_or_default();
        let is_kept = standing.record.tables.get(&plan.name).is_some_and(|table| !table.versions.is_empty());
        if let (Place::Given(path), true) = (&table.place, is_kept) {
            possible.insert(0, format!("another reference table: {path} is not what the job read of `{}`", plan.name));
        }
        if is_kept {
            continue;
        }
        proven.extend(from_counts(plan, table, live, replayed.tables[source].1));
        possible.extend(match &table.place {
            Place::Given(path) => Some(format!("{path} lacks rows of `{}`, or holds other values", plan.name)),
            Place::Own(path) => Some(format!("another reference table: {path} has changed since the job read it")),
            Place::Archive(_) | Place::Kept(..) | Place::Generated => None,
        });
    }
    let unknown = "the options that decode a table, or a function's code, have changed; or the engine is at fault";
    [proven, possible].into_iter().find(|causes| !causes.is_empty()).unwrap_or_else(|| vec![unknown.to_owned()])
}

fn from_counts(plan: &SourcePlan, table: &Table, live: TableCounts, replayed: TableCounts) -> Vec<String> {
    let (name, path) = (&plan.name, table.place.path().unwrap_or("the generator"));
    let counted = |counts: TableCounts| counts.rows.saturating_sub(counts.unreadable);
    let (read, found) = (counted(live), counted(replayed));
    let counts = format!("the job read {} rows of `{name}`, and {path} holds {}", HumanCount(read), HumanCount(found));
    let is_archive = matches!(table.input, Input::Archive(_));
    // A lake may be without the rows that were late, and then it counts none of them.
    let least = if is_archive { read } else { read.saturating_sub(live.late) };
    let mut causes = Vec::new();
    if matches!(table.place, Place::Own(_)) && table.is_exact && found != read {
        causes.push(format!("another reference table: {counts}"));
    } else if found < least {
        causes.push(format!("rows are missing from the {}: {counts}", if is_archive { "archive" } else { "lake" }));
    } else if found > read && (table.is_exact || plan.timing.is_none()) {
        causes.push(format!("rows that the job has not read: {counts}"));
    }
    if !is_archive && (live.admitted > 0 || (live.late > 0 && found > least)) {
        causes.push(format!(
            "rows that were late: the job set aside {} of `{name}` and admitted {} at a later time, but in {path} \
             every row counts at its own",
            HumanCount(live.late),
            HumanCount(live.admitted)
        ));
    }
    causes
}
