//! `--from` and `--to`: which results a replay keeps, and which rows it needs for them.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use arrow::array::timezone::Tz;
use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use samestream_operators::join::{Span, UNBOUNDED};
use samestream_operators::time::{END, START, Time};

use super::UsageError;
use super::inputs::Scope;
use super::intake::Limit;
use crate::graph::{Job, ResultTime, SinkPlan, Step};

pub const ALWAYS: Range<Time> = START..END;

/// Which results a replay gives. The default is all of them.
#[derive(Clone, Default)]
pub struct Period {
    /// The first result time to keep, such as `2025-03-01`.
    pub from: Option<String>,
    /// The first result time to leave out.
    pub to: Option<String>,
    /// Leaves out the results that later rows could still change.
    pub until_caught_up: bool,
    /// Reads an archive as if no row had been late.
    pub include_late: bool,
}

impl Period {
    /// What to read of each table, and to keep of each sink.
    pub(super) fn plan(&self, job: &Job) -> Result<(Vec<Scope>, Vec<Option<Selection>>)> {
        self.until_caught_up.then(|| check_caught_up(job)).transpose()?;
        let period = parse(job, self.from.as_deref(), self.to.as_deref())?;
        let scope = |times: Range<Time>| match self.until_caught_up {
            // Only the newest rows tell which results are final.
            true => Scope { include_late: self.include_late, times: times.start..END, limit: Limit::CaughtUp },
            false => Scope { include_late: self.include_late, times, limit: Limit::None },
        };
        let selections = job.sinks.iter().map(|sink| Selection::of(sink, &period)).collect::<Result<_>>()?;
        Ok((needed(job, &period).into_iter().map(scope).collect(), selections))
    }
}

fn check_caught_up(job: &Job) -> Result<()> {
    let updating = job.sinks.iter().filter(|sink| sink.weight.is_some());
    let mut open = updating.map(|sink| format!("the updating result `{}`", sink.name));
    match open.next().or_else(|| job.waits.first().map(|(_, what)| what.clone())) {
        Some(what) => bail!(UsageError(format!(
            "--until caught-up keeps only results that are final, but {what} is not until the input ends"
        ))),
        None => Ok(()),
    }
}

fn zone(job: &Job) -> Result<Tz> {
    Ok(job.zone.as_deref().unwrap_or("+00:00").parse()?)
}

/// An option's time. Without an offset it is in the job's zone.
pub fn parse_time(job: &Job, option: &str, text: &str) -> Result<Time> {
    match string_to_datetime(&zone(job)?, text) {
        Ok(time) => Ok(time.timestamp_micros()),
        Err(_) => bail!(UsageError(format!("{option} is '{text}': write 2025-03-01, or '2025-03-01 09:30:00'"))),
    }
}

/// As an option would have it.
pub fn time_text(job: &Job, time: Time) -> String {
    let format = if job.zone.is_some() { "%F %T%.f%:z" } else { "%F %T%.f" };
    let local = chrono::DateTime::from_timestamp_micros(time).zip(zone(job).ok());
    local.map_or_else(|| time.to_string(), |(time, zone)| time.with_timezone(&zone).format(format).to_string())
}

pub fn parse(job: &Job, from: Option<&str>, to: Option<&str>) -> Result<Range<Time>> {
    let time = |option, text| parse_time(job, option, text);
    let period = from.map_or(Ok(START), |from| time("--from", from))?..to.map_or(Ok(END), |to| time("--to", to))?;
    ensure!(!period.is_empty(), UsageError("--from must be before --to, which is not itself included".into()));
    Ok(period)
}

/// For each table, the event times of the rows that the period's results may be computed from.
pub fn needed(job: &Job, period: &Range<Time>) -> Vec<Range<Time>> {
    needed_by(job, &job.sinks, period).into_iter().map(|times| times.unwrap_or(ALWAYS)).collect()
}

/// The same for some sinks, which may need nothing of a table.
pub fn needed_by<'a>(
    job: &Job,
    sinks: impl IntoIterator<Item = &'a SinkPlan>,
    period: &Range<Time>,
) -> Vec<Option<Range<Time>>> {
    fn add(known: &mut Option<Range<Time>>, more: Range<Time>) {
        *known = Some(known.take().map_or(more.clone(), |known| known.start.min(more.start)..known.end.max(more.end)));
    }
    let (mut nodes, mut tables) = (vec![None; job.nodes.len()], vec![None; job.sources.len()]);
    sinks.into_iter().for_each(|sink| add(&mut nodes[sink.node], period.clone()));
    for (index, node) in job.nodes.iter().enumerate().rev() {
        let Some(Range { start, end }) = nodes[index].take() else { continue };
        if let Step::Scan { source, .. } = node.step {
            add(&mut tables[source], start..end);
        }
        for (place, &input) in node.inputs.iter().enumerate() {
            let Span { least, most } = node.reach.get(place).copied().unwrap_or(Span::ALL);
            let start = if start == START || least <= -UNBOUNDED { START } else { start.saturating_add(least) };
            let end = if end == END || most >= UNBOUNDED { END } else { end.saturating_add(most) };
            add(&mut nodes[input], start..end);
        }
    }
    tables
}

/// Keeps one sink's results of the period.
pub struct Selection {
    time: ResultTime,
    period: Range<Time>,
}

impl Selection {
    pub fn of(sink: &SinkPlan, period: &Range<Time>) -> Result<Option<Self>> {
        match sink.time {
            _ if *period == ALWAYS => Ok(None),
            Some(time) => Ok(Some(Self { time, period: period.clone() })),
            None => bail!(UsageError(format!(
                "--from and --to choose results by their time, but `{}` shows none: select its event time, \
                 or its window_end",
                sink.name
            ))),
        }
    }

    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let is_within = |time: Option<Time>| time.is_some_and(|time| self.period.contains(&time));
        let kept: Vec<_> = self.time.of(batch).into_iter().map(is_within).collect();
        Ok(filter_record_batch(batch, &BooleanArray::from(kept))?)
    }
}
