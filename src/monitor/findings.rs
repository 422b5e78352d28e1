//! From figures to the answer to "why is there no output?", and what to do about it.

use itertools::Itertools;
use samestream_connectors::source::Backlog;
use serde::Serialize;

use super::human::{self, counted, duration, percent};
use super::{Figures, Phase, Sink, Step, Table};

/// A wait shorter than this is ordinary.
pub const STALL_MS: i64 = 10_000;
const SLOW_MS: i64 = 60_000;
const MUCH_LAG: u64 = 10_000;
const MUCH_SKEW: f64 = 0.5;
const MANY_SET_ASIDE: f64 = 0.01;

/// A job's figures, and what they mean. It prints as `samestream status` does.
#[derive(Serialize)]
pub struct Status {
    #[serde(flatten)]
    pub(crate) figures: Figures,
    /// Warnings first.
    pub(crate) findings: Vec<Finding>,
    /// From the figures' instant to that of the question.
    #[serde(skip)]
    pub(crate) age_ms: i64,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    /// Otherwise it is only worth knowing.
    pub warning: bool,
    pub what: String,
    pub remedy: String,
}

fn finding(warning: bool, what: String, remedy: &str) -> Finding {
    Finding { warning, what, remedy: remedy.to_owned() }
}

/// Why a live table's watermark stands still, and the remedy. `holder` is absent if the whole table is quiet.
pub fn holdup(holder: Option<(&str, Backlog)>) -> (String, &'static str) {
    match holder {
        None => (
            "it is quiet, and they wait for newer rows".to_owned(),
            "with 'follow-clock' = 'true' the clock would release them",
        ),
        Some((name, Backlog::Unknown)) => (format!("{name} cannot be reached"), "check the broker"),
        Some((name, Backlog::Some)) => (
            format!("{name} has records that bring no newer time, or do not arrive"),
            "check its leader, open transactions and event times",
        ),
        Some((name, Backlog::Empty)) => (
            format!("{name} brings no newer time"),
            "check its producers' clocks, or shorten 'idle-timeout' if it is silent",
        ),
    }
}

impl Status {
    pub(crate) fn new(figures: Figures, age_ms: i64) -> Self {
        let snapshot = &figures.snapshot;
        let mut findings = Vec::from_iter(of_phase(&figures));
        if figures.phase == Phase::Running {
            findings.extend(snapshot.sinks.iter().filter_map(|sink| of_sink(&figures, sink)));
            findings.extend(snapshot.tables.iter().flat_map(|table| of_reading(&figures, table)));
        }
        findings.extend(snapshot.tables.iter().filter_map(|table| of_watermark(&figures, table)));
        findings.extend(snapshot.tables.iter().flat_map(of_rows));
        findings.extend(snapshot.steps.iter().filter_map(of_step));
        findings.sort_by_key(|finding| !finding.warning);
        Self { figures, findings, age_ms }
    }
}

fn of_phase(figures: &Figures) -> Option<Finding> {
    let (is_slow, still_ms) =
        (figures.since(figures.started_ms) >= STALL_MS, figures.since(figures.snapshot.gathered_ms));
    let saving_ms = figures.checkpoints.began_ms.map_or(0, |began| figures.since(began));
    Some(match &figures.phase {
        Phase::Starting { doing } => {
            finding(is_slow, format!("the job is still {doing}"), "if this lasts, its log says what it waits for")
        }
        Phase::Running if saving_ms >= SLOW_MS => finding(
            true,
            format!("a checkpoint has been under way for {}", duration(saving_ms)),
            "check the store of the state and of the file sinks, and the sinks that commit",
        ),
        Phase::Running if still_ms >= SLOW_MS && !figures.is_held_up() => finding(
            true,
            format!("the job has made no step for {}", duration(still_ms)),
            "its log says if it waits for a schema registry or an object store; otherwise restart it",
        ),
        Phase::Running => return None,
        Phase::Stopped => finding(true, "the job is stopped".into(), "`samestream run` resumes it from its checkpoint"),
        Phase::Finished => finding(
            false,
            "the job has read its input to the end, and every result is out".into(),
            "to compute them again, run it with another --state",
        ),
        Phase::Failed { error } => {
            finding(true, format!("the job failed: {error}"), "mend that, and `samestream run` resumes it")
        }
        Phase::Lost => finding(
            true,
            "the job went silent without stopping: it was killed or suspended, or its machine was lost".into(),
            "`samestream run` resumes it; if the system killed it for memory, lower --memory",
        ),
    })
}

fn of_sink(figures: &Figures, sink: &Sink) -> Option<Finding> {
    let (name, waited_ms) = (&sink.name, figures.waited_ms(sink));
    if waited_ms >= STALL_MS {
        let what = format!("sink `{name}` has waited {} for its server, which holds the job back", duration(waited_ms));
        return Some(finding(true, what, "check that server; the job goes on by itself, and loses nothing"));
    }
    (sink.connector == "filesystem" && sink.rows > 0).then(|| {
        finding(
            false,
            format!("sink `{name}` shows a file at the first checkpoint after it is large or old enough"),
            "to see rows sooner, lower its 'sink.rolling-policy.rollover-interval'",
        )
    })
}

fn of_reading(figures: &Figures, table: &Table) -> Vec<Finding> {
    let (name, mut findings) = (&table.name, Vec::new());
    let unreachable = table.partitions.iter().filter(|partition| partition.backlog == Backlog::Unknown).collect_vec();
    let is_settled = figures.since(figures.started_ms) >= STALL_MS;
    if let Some(first) = unreachable.first().filter(|_| !table.ended) {
        let others = (unreachable.len() > 1).then(|| format!(" and {} more", unreachable.len() - 1));
        let what = format!("table `{name}`: {}{} cannot be reached", first.name, others.unwrap_or_default());
        findings.push(finding(true, what, "check the broker; the job goes on by itself"));
    } else if table.rows == 0 && !table.ended {
        let remedy = match &*table.connector {
            "filesystem" => "check its 'path', and that new files appear there",
            "stdin" => "check what is piped to the job",
            _ => "check that rows are being sent; 'scan.startup.mode' decides whether a new job reads earlier ones",
        };
        findings.push(finding(is_settled, format!("table `{name}` has brought no rows in this run"), remedy));
    }
    if let Some(lag) = table.lag().filter(|&lag| lag >= MUCH_LAG) {
        let mut keyed = figures.snapshot.steps.iter().filter_map(|step| Some((step, step.state.as_ref()?)));
        let remedy = match keyed.rfind(|(_, state)| state.skew >= MUCH_SKEW) {
            Some((step, state)) => format!(
                "if that does not fall, use a finer key: one thread does {} of step #{}",
                percent(state.skew),
                step.number
            ),
            None => "if that does not fall, give the job more --threads or --memory".to_owned(),
        };
        findings.push(finding(true, format!("table `{name}` is {} behind", counted(lag, "record")), &remedy));
    }
    findings
}

fn of_watermark(figures: &Figures, table: &Table) -> Option<Finding> {
    let (waiting, stalled_ms) = (figures.snapshot.waiting_for(table), figures.snapshot.stalled_ms(table));
    let at = table.watermark_ms.map(|ms| format!(", at {}", human::instant(ms))).unwrap_or_default();
    let verb = if waiting == 1 { "waits" } else { "wait" };
    let what = format!("{} {verb} for the watermark of table `{}`{at}", counted(waiting, "row"), table.name);
    let holder = table.holder().map(|partition| (partition.name.as_str(), partition.backlog));
    let held = holder.map(|(name, _)| format!(", which {name} holds")).unwrap_or_default();
    Some(match figures.phase {
        _ if waiting == 0 => return None,
        Phase::Running if holder.is_none() && !table.quiet => {
            finding(false, format!("{what}, whose files are still being read"), "they leave as the reading goes on")
        }
        Phase::Running if table.quiet || stalled_ms >= STALL_MS => {
            let (cause, remedy) = holdup(holder);
            finding(true, format!("{what}, which has stood still for {}: {cause}", duration(stalled_ms)), remedy)
        }
        Phase::Running => finding(
            false,
            what + &held,
            "they leave once every partition has a row that is newer by the declared delay",
        ),
        _ => finding(
            false,
            what + &held,
            "they leave when newer rows come, or with `run --until drained`, which ends the job for good",
        ),
    })
}

fn of_rows(table: &Table) -> impl Iterator<Item = Finding> {
    let kinds = [
        (table.bad, "unreadable or failed a check", "see the reasons in _rejected/; mend the producer or the table"),
        (table.late, "late", "lengthen the WATERMARK's delay, or set 'late-rows' = 'admit'"),
    ];
    kinds.into_iter().filter(|(rows, ..)| *rows > 0).map(|(rows, kind, remedy)| {
        let (share, name) = (rows as f64 / table.rows.max(1) as f64, &table.name);
        let what = format!("table `{name}` set aside {} ({}): {kind}", counted(rows, "row"), percent(share));
        finding(share > MANY_SET_ASIDE, what, remedy)
    })
}

fn of_step(step: &Step) -> Option<Finding> {
    let taken = step.rows_in.saturating_sub(step.waiting_rows);
    (taken > 0 && step.rows_out == 0).then(|| {
        let what = format!(
            "step #{} ({}) has taken {} and given none",
            step.number,
            step.description[0],
            counted(taken, "row")
        );
        let remedy = match step.state {
            Some(_) => "it waits for a window to close, a match, or the end of its input: `explain` says which",
            None => "check its condition against the data, and _rejected/ for failures",
        };
        finding(step.state.is_none(), what, remedy)
    })
}
