//! Finds the rows that a job has read of a table, and whether they are all that an edit needs.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::HumanCount;
use itertools::Itertools;
use samestream_connectors::source::{Ending, Interrupted};
use samestream_operators::time::{MILLISECOND, START, Time, Times};
use serde_json::Value;

use super::{Edit, watermark};
use crate::graph::{BadRowLimit, Job, SourcePlan};
use crate::runtime::backfill::{Backfill, Backfilled, Splice, Standing};
use crate::runtime::census::Census;
use crate::runtime::committer::JobRecord;
use crate::runtime::driver::IDLE_WAIT;
use crate::runtime::inputs::{Input, Place, Scope};
use crate::runtime::intake::{Delivery, Intake, Limit, TableRecord};
use crate::runtime::reference::{self, Shelf};
use crate::runtime::setup::Setup;
use crate::runtime::{TableCounts, period};

/// The job itself judges whether there are too many.
const ANY_BAD_ROWS: Option<BadRowLimit> = Some(BadRowLimit::Percent(100.0));

pub enum Origin<'a> {
    /// The job has read no row.
    Nothing,
    /// Its archive, or the files of a table that has ended.
    Kept(Place),
    Backfill(&'a Path),
}

/// Where a table's history may be had, the best first.
pub fn origins<'a>(plan: &SourcePlan, record: &TableRecord, backfill: &'a Backfill) -> Vec<Origin<'a>> {
    if record.counts.rows == 0 {
        return vec![Origin::Nothing];
    }
    let has_ended = record.position.is_none() && plan.kind.ending(&plan.request.options) == Ending::Surely;
    let has_ended = has_ended || record.is_refreshed;
    let is_kept = |place: &Place| if matches!(place, Place::Archive(_)) { record.archive.is_some() } else { has_ended };
    let kept = Place::of(plan, &[]).ok().filter(is_kept).map(Origin::Kept);
    let given = backfill.path(plan).map(Origin::Backfill);
    // The archive of a job that began with a backfill has those rows too. Any other may go less far back.
    let both = if matches!(record.backfilled, Some(Backfilled::Before(_))) { [kept, given] } else { [given, kept] };
    both.into_iter().flatten().collect()
}

pub fn remedy(plan: &SourcePlan) -> String {
    format!("Pass --backfill {}=PATH, undo the edit, or start afresh with another --state", plan.name)
}

/// Counts a table's rows up to its present end. `visit` gets their event times, if the job uses those, and the clock's.
pub fn read_through<'a>(
    mut intake: Intake<'a>,
    setup: &Setup,
    mut visit: impl FnMut(Times, Time),
) -> Result<Intake<'a>> {
    (intake.census, intake.max_bad_rows) = (Some(Census::default()), ANY_BAD_ROWS);
    while !intake.status.caught_up {
        ensure!(!setup.signals.stopping(), Interrupted);
        let (mut delivery, now_ms) = (Delivery::default(), setup.clock.now_ms());
        intake.read(setup.budget.step_rows, now_ms, false, &mut delivery)?;
        let batches = delivery.flows.iter().flat_map(|flow| &flow.batches).filter(|batch| batch.num_rows() > 0);
        for (batch, timing) in batches.cartesian_product(intake.plan.timing) {
            visit(Times::of(batch.column(timing.column)), now_ms * MILLISECOND);
        }
        if delivery.provenance.is_empty() && !intake.status.partitions.is_empty() {
            setup.signals.wait(IDLE_WAIT);
        }
    }
    Ok(intake)
}

enum Rows {
    None,
    Files(Input),
    /// With the position of the live source at which they end.
    Spliced(Splice, Value),
}

/// A table's rows up to the checkpoint, as the new SQL reads them.
pub struct History {
    rows: Rows,
    limit: Limit,
    counts: TableCounts,
    census: Census,
    /// The greatest event time that the clock has reached.
    newest: Time,
    /// They are the very records that the job has read.
    pub is_exact: bool,
}

impl History {
    fn absent(record: &TableRecord) -> Self {
        let limit = record.position.as_ref().map_or(Limit::None, |_| Limit::At(record.watermark.unwrap_or(START)));
        let (counts, census) = Default::default();
        Self { rows: Rows::None, limit, counts, census, newest: START, is_exact: record.counts.rows == 0 }
    }

    /// It ends with the checkpoint's watermark.
    pub fn open<'a>(&self, plan: &'a SourcePlan, setup: &Setup) -> Result<Intake<'a>> {
        let mut intake = match &self.rows {
            Rows::None => Intake::new(plan, None, TableRecord::default()),
            Rows::Files(input) => input.open(plan, &Scope::up_to(self.limit), &setup.replaying())?,
            Rows::Spliced(splice, end) => {
                let mut source = splice.clone().open(plan, &plan.request, setup)?;
                source.end_at(end)?;
                Intake::new(plan, Some(source), TableRecord::default())
            }
        };
        (intake.limit, intake.max_bad_rows) = (self.limit, ANY_BAD_ROWS);
        Ok(intake)
    }

    /// Reads the rows through, with no operators, so that a refusal comes before the work.
    fn counted(mut self, plan: &SourcePlan, setup: &Setup) -> Result<Self> {
        let intake = read_through(self.open(plan, setup)?, setup, |times, now| {
            self.newest = times.iter().filter(|&time| time <= now).fold(self.newest, Time::max);
        })?;
        (self.counts, self.census) = (intake.counts, intake.census.unwrap_or_default());
        Ok(self)
    }

    /// Whether it gives the operators as many rows as the job has.
    pub fn is_like(&self, record: &TableRecord) -> bool {
        self.counts.accepted() == record.counts.accepted()
    }

    /// Why it cannot stand for the job's rows from a time on, if it cannot.
    fn lack(&self, job: &Job, record: &TableRecord, from: Time) -> Option<String> {
        let (read, found) = (record.counts, self.counts);
        let is_dated = record.census.rows() == read.accepted() && self.census.rows() == found.accepted();
        let days = record.census.lacked_by(&self.census, from).collect_vec();
        let lacked = if is_dated {
            days.iter().map(|(_, rows)| rows).sum()
        } else {
            read.accepted().saturating_sub(found.accepted())
        };
        // The new SQL may find more rows bad, and in a lake an admitted row may lie on an earlier day.
        let moved = if is_dated && matches!(self.rows, Rows::Spliced(..)) { read.admitted } else { 0 };
        let day = |(start, _): &(Time, u64)| format!(", the last on the day from {}", period::time_text(job, *start));
        let last = days.last().filter(|_| is_dated).map(day).unwrap_or_default();
        (!self.is_exact && lacked > found.unreadable.saturating_sub(read.unreadable) + moved)
            .then(|| format!("its history lacks {} of those that the job has read{last}", HumanCount(lacked)))
    }
}

struct Finder<'a> {
    job: &'a Job,
    backfill: &'a Backfill,
    setup: &'a Setup<'a>,
}

impl Finder<'_> {
    fn read(&self, plan: &SourcePlan, record: &TableRecord, origin: &Origin) -> Result<History> {
        let rows = match (origin, &record.position) {
            (Origin::Nothing, _) => Rows::None,
            (Origin::Kept(Place::Archive(path)), _) => {
                let files = self.setup.host.archive(path, &self.job.variables);
                Rows::Files(Input::Archive(files.context("cannot read its archive")?))
            }
            (Origin::Kept(_), _) if !record.versions.is_empty() => {
                Rows::Files(reference::input(plan, &Shelf::beside(self.setup.state, plan)?, &record.versions)?)
            }
            (Origin::Kept(place), _) => Rows::Files(place.list(plan)?),
            (Origin::Backfill(path), None) => Rows::Files(Place::Given(path.to_string_lossy().into()).list(plan)?),
            (Origin::Backfill(path), Some(position)) => {
                let end = Splice::live_of(position)?;
                let standing = Standing { position: &end, watermark: record.watermark.filter(|&at| at > START) };
                Rows::Spliced(self.backfill.splice((self.job, plan), path, Some(&standing), self.setup)?, end)
            }
        };
        let mut history = History { rows, ..History::absent(record) }.counted(plan, self.setup)?;
        let (read, found) = (record.counts.rows, history.counts.rows);
        if let Origin::Kept(Place::Archive(_)) = origin {
            ensure!(found <= read, "its archive holds {found} rows, but the job has read only {read}");
        }
        history.is_exact = !matches!(origin, Origin::Backfill(_)) && found == read;
        Ok(history)
    }

    /// The first that is whole or goes back to `from`. Without that, one is wanted only for `verify`.
    fn find(&self, plan: &SourcePlan, record: &TableRecord, from: Option<Time>) -> Result<History> {
        let mut failure = None;
        for origin in origins(plan, record, self.backfill) {
            let judged = self.read(plan, record, &origin).and_then(|history| {
                let lack = from.and_then(|from| history.lack(self.job, record, from));
                lack.map_or(Ok(history), |lack| Err(anyhow!(lack)))
            });
            match judged {
                // A backfill that was asked for is not passed over in silence.
                Err(error) if !error.is::<Interrupted>() && !matches!(origin, Origin::Backfill(_)) => {
                    failure = Some(error)
                }
                other => return other,
            }
        }
        match from {
            None => Ok(History::absent(record)),
            Some(_) => Err(failure.unwrap_or_else(|| anyhow!("the job has no 'archive' of them"))),
        }
    }
}

impl Edit<'_> {
    /// Finds a history for each table that is not new, and brings their records into line with the new SQL.
    pub(super) fn histories(
        &mut self,
        stored: &mut JobRecord,
        backfill: &Backfill,
        setup: &Setup,
    ) -> Result<Vec<Option<History>>> {
        let (job, finder) = (self.job, Finder { job: self.job, backfill, setup });
        // Each with the need that it has been judged by. A need grows when more must be rebuilt.
        let mut found: Vec<Option<(History, Option<Time>)>> = job.sources.iter().map(|_| None).collect();
        let has_lost_lateness =
            |plan: &SourcePlan, counts: TableCounts| plan.timing.is_none() && counts.late + counts.admitted > 0;
        loop {
            let (needs, warmed) = (self.needs(stored), self.warmed_tables());
            let is_open = |&(table, plan): &(usize, &SourcePlan)| {
                let is_wanted = |record: &TableRecord| {
                    warmed.contains(&table) || (record.archive.is_some() && has_lost_lateness(plan, record.counts))
                };
                let is_settled =
                    found[table].as_ref().is_some_and(|(history, need)| history.is_exact || *need == needs[table]);
                !is_settled && stored.tables.get(&plan.name).is_some_and(is_wanted)
            };
            let Some((table, plan)) = job.sources.iter().enumerate().find(is_open) else { break };
            let Some(record) = stored.tables.get_mut(&plan.name) else { break };
            let history = match (finder.find(plan, record, needs[table]), needs[table]) {
                (Err(error), Some(from)) if !error.is::<Interrupted>() => {
                    bail!("{}, but {error:#}. {}", self.need_text(table, from), remedy(plan))
                }
                (history, _) => history.with_context(|| format!("table `{}`", plan.name))?,
            };
            if history.is_exact {
                if history.counts.accepted() != record.counts.accepted() || has_lost_lateness(plan, record.counts) {
                    tracing::warn!(
                        "the new SQL accepts other rows of `{}`, so all that reads it is rebuilt",
                        plan.name
                    );
                    self.rebuild_from(table);
                }
                (record.counts, record.census) = (history.counts, history.census.clone());
            }
            if backfill.path(plan).is_some() {
                record.backfilled.get_or_insert(Backfilled::ForEdit);
            }
            found[table] = Some((history, needs[table]));
        }
        let ready = |(table, found): (usize, Option<(History, Option<Time>)>)| {
            let found = found.zip(stored.tables.get_mut(&job.sources[table].name));
            found.map(|((history, need), record)| self.make_ready(table, (history, need), record, setup)).transpose()
        };
        found.into_iter().enumerate().map(ready).collect()
    }

    fn make_ready(
        &self,
        table: usize,
        (mut history, need): (History, Option<Time>),
        record: &mut TableRecord,
        setup: &Setup,
    ) -> Result<History> {
        if let Some(from) = need.filter(|&from| from > START && history.census.first_day() > Some(from)) {
            tracing::warn!("{}, but the job began later, so it has only the rows since", self.need_text(table, from));
        }
        let plan = &self.job.sources[table];
        let first = watermark::first(plan, record, history.newest, setup);
        if let Some(first) = first.with_context(|| format!("table `{}`", plan.name))? {
            (record.watermark, history.limit) = (Some(first), Limit::At(first));
        }
        Ok(history)
    }
}
