//! Brings an edited job's new steps up to its checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use indicatif::HumanCount;
use itertools::Itertools;
use parking_lot::Mutex;
use samestream_connectors::sink::{Blackhole, LastOfEach, Sink};
use samestream_connectors::source::Interrupted;
use samestream_operators::Resources;
use samestream_operators::time::Time;
use samestream_state::Store;

use super::history::History;
use super::{Edit, KeyedTable, Outline, SMALL_STORE_BYTES, Warmed};
use crate::graph::SinkPlan;
use crate::runtime::backfill::Backfill;
use crate::runtime::committer::JobRecord;
use crate::runtime::driver::{Driver, Until};
use crate::runtime::executor::Executor;
use crate::runtime::intake::{Intake, TableRecord};
use crate::runtime::outlet::Outlet;
use crate::runtime::outputs::{Output, Outputs};
use crate::runtime::setup::Setup;
use crate::runtime::tally::Tally;
use crate::runtime::{Settings, rejects};

/// An edit for which there is history.
pub struct Warming<'a> {
    edit: Edit<'a>,
    /// For each table that is read again.
    histories: Vec<Option<History>>,
}

/// Packs a keyed sink's results, to keep the last of each key.
struct Restating {
    packer: Box<dyn Sink>,
    table: Arc<Mutex<Option<LastOfEach>>>,
}

impl Sink for Restating {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        self.packer.write(batches)?;
        let (messages, mut table) = (self.packer.take_packed().messages, self.table.lock());
        table.as_mut().map_or(Ok(()), |table| messages.into_iter().try_for_each(|messages| table.push(messages)))
    }
}

/// Keeps what is set aside of the new tables. The rest was reported when the job first read it.
struct NewRejects {
    tables: Vec<String>,
    rows: Arc<Mutex<Vec<RecordBatch>>>,
}

impl Sink for NewRejects {
    fn write(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        for batch in batches {
            self.rows.lock().extend(Some(rejects::of_tables(&batch, &self.tables)?).filter(|kept| kept.num_rows() > 0));
        }
        Ok(())
    }
}

impl<'a> Warming<'a> {
    /// The tables are to be opened from `stored` as this leaves it.
    pub fn prepare(mut edit: Edit<'a>, stored: &mut JobRecord, backfill: &Backfill, setup: &Setup) -> Result<Self> {
        let histories = edit.histories(stored, backfill, setup)?;
        tracing::info!("the job has been edited:\n{}", edit.to_string().trim_end());
        Ok(Self { edit, histories })
    }

    /// Leaves in the store the state of the new SQL, in `outputs` the tallies that it would have, and
    /// in `outlets` what they must be sent. New tables that it needs are read to their present end.
    pub fn run(
        self,
        (intakes, outputs, outlets): (&mut [Intake<'a>], &mut Outputs, &mut [Outlet]),
        (stored, outline): (&JobRecord, &mut Outline),
        resources: &Resources,
        (setup, settings): (&Setup, &'a Settings),
    ) -> Result<()> {
        let (job, warmed) = (self.edit.job, self.edit.warmed());
        let is_kept = |id: &u64| job.nodes.iter().zip(&self.edit.kept).any(|(node, kept)| *kept && node.id == *id);
        let dropped = resources.store.operators()?.into_iter().filter(|id| !is_kept(id)).collect_vec();
        dropped.into_iter().try_for_each(|id| resources.store.remove(id))?;
        if warmed.is_empty() {
            return Ok(());
        }

        let is_warmed = |sink: &SinkPlan| warmed.iter().any(|other| other.name == sink.name);
        let (mut sinks, tables) = (Vec::new(), job.sinks.iter().map(|_| Arc::default()).collect_vec());
        for (plan, table) in job.sinks.iter().zip(&tables) {
            let sink = if is_warmed(plan) { stand_in(plan, table, setup)? } else { Box::new(Blackhole) };
            let output = Output::new(&plan.name, sink);
            sinks.push(if is_warmed(plan) { output.tallied_from(Tally::default()) } else { output });
        }
        let new_tables = job.sources.iter().zip(&self.edit.new_tables).filter(|(_, is_new)| **is_new);
        let rejects =
            NewRejects { tables: new_tables.map(|(plan, _)| plan.name.clone()).collect(), rows: Arc::default() };
        let set_aside = rejects.rows.clone();
        let stand_ins = Outputs::new(job, sinks, Box::new(rejects));
        let (given, watermarks) = self.compute(intakes, stand_ins, resources, (setup, settings))?;

        outlets.iter_mut().for_each(|outlet| outlet.restatement = tables[outlet.place].lock().take());
        for ((plan, output), given) in job.sinks.iter().zip(&mut outputs.sinks).zip(given.sinks) {
            let Some(tally) = given.tally else { continue };
            check_keys(plan, &tally, stored)?;
            outline.warmed_apart.remove(&plan.name);
            if !job.sources_of(plan.node).into_iter().all(|table| self.has_own_history(table, stored)) {
                let warmed = Warmed { watermarks: watermarks.clone(), tally: tally.clone() };
                outline.warmed_apart.insert(plan.name.clone(), warmed);
            }
            output.tally = Some(tally);
        }
        let results = job.sinks.iter().map(|_| Vec::new()).chain([std::mem::take(&mut *set_aside.lock())]);
        outputs.pack(results.collect()).map(drop)
    }

    fn has_own_history(&self, table: usize, stored: &JobRecord) -> bool {
        let record = stored.tables.get(&self.edit.job.sources[table].name);
        self.histories[table].as_ref().zip(record).is_none_or(|(history, record)| history.is_like(record))
    }

    /// Also returns the watermark that each table has come to.
    fn compute(
        &self,
        live: &mut [Intake<'a>],
        outputs: Outputs,
        resources: &Resources,
        (setup, settings): (&Setup, &'a Settings),
    ) -> Result<(Outputs, BTreeMap<String, Time>)> {
        let (edit, job, tables) = (&self.edit, self.edit.job, self.edit.warmed_tables());
        let mut intakes = Vec::new();
        for (table, (plan, history)) in job.sources.iter().zip(&self.histories).enumerate() {
            intakes.push(match history.as_ref().filter(|_| tables.contains(&table)) {
                Some(history) => history.open(plan, setup).with_context(|| format!("table `{}`", plan.name))?,
                None => Intake::new(plan, None, TableRecord::default()),
            });
        }
        let new_tables = tables.iter().copied().filter(|&table| edit.new_tables[table]).collect_vec();
        let mut swap_new = |intakes: &mut [Intake<'a>]| {
            new_tables.iter().for_each(|&table| std::mem::swap(&mut intakes[table], &mut live[table]));
        };
        swap_new(&mut intakes);
        // A kept step's state is already at the checkpoint, so a double of it gives its earlier results.
        let folder = setup.scratch.join("doubles");
        let doubles = Resources { store: Store::open(folder.clone(), SMALL_STORE_BYTES)?, ..resources.clone() };
        let is_needed = job.feeding(edit.warmed().iter().map(|sink| sink.node));
        let resources_of = |node: usize| is_needed[node].then_some(if edit.kept[node] { &doubles } else { resources });
        let executor = Executor::start_some(job, resources.changes, resources_of)?;
        let (signals, step_rows, until) = (setup.signals.clone(), setup.budget.step_rows, Some(Until::CaughtUp));
        let mut driver = Driver { settings, signals, step_rows, until, intakes, executor, outputs };
        driver.drive(None)?;
        ensure!(!setup.signals.stopping(), Interrupted);
        driver.executor.save_some(|node| !edit.kept[node])?;
        let rows = driver.intakes.iter().map(|intake| intake.counts.rows).sum();
        tracing::info!("the edit has been warmed from {} rows", HumanCount(rows));
        let watermarks = driver.intakes.iter().map(|intake| (intake.plan.name.clone(), intake.watermark)).collect();
        swap_new(&mut driver.intakes);
        drop((driver.executor, doubles));
        if folder.exists() {
            std::fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {}", folder.display()))?;
        }
        Ok((driver.outputs, watermarks))
    }
}

/// Takes a sink's results from before the checkpoint, which only one that holds a table needs.
fn stand_in(plan: &SinkPlan, table: &Arc<Mutex<Option<LastOfEach>>>, setup: &Setup) -> Result<Box<dyn Sink>> {
    let Some((kind, options)) = plan.target.as_ref().filter(|_| KeyedTable::of(plan).is_some()) else {
        return Ok(Box::new(Blackhole));
    };
    let publishing = setup.publishing(plan, options);
    *table.lock() = Some(LastOfEach::new(&publishing));
    Ok(Box::new(Restating { packer: publishing.packer(*kind)?, table: table.clone() }))
}

/// The earlier SQL is gone, so the keys that only it gave could never be deleted.
fn check_keys(plan: &SinkPlan, new: &Tally, stored: &JobRecord) -> Result<()> {
    ensure!(
        stored.given.get(&plan.name).is_none_or(|old| stored.outline.has_same_keys(plan, &old.tally, new)),
        "the new table of `{}` has other keys than the sink holds, and those that it lacks would never be deleted: \
         give the sink a new name, and an empty topic or key prefix",
        plan.name
    );
    Ok(())
}
