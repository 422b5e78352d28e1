//! Repeats the journalled steps after a restore, so that the state catches up with what the sinks show.

use anyhow::{Context, Result, ensure};
use samestream_connectors::sink::Messages;
use samestream_connectors::source::Interrupted;

use super::driver::{Driver, IDLE_WAIT};
use super::intake::Delivery;
use super::journal::{self, Commit, Journal, Step};
use super::outlet::Outlet;

/// Repeats the commits after `checkpointed`, up to `last`, and sends that one to the sinks that lack it.
pub fn catch_up(
    driver: &mut Driver,
    outlets: &mut [Outlet],
    journal: &Journal,
    checkpointed: u64,
    last: u64,
) -> Result<()> {
    let remedy = || {
        format!(
            "cannot go on exactly once. To go on and send the results since the checkpoint again, \
             remove {}/ from the state and give each Kafka sink a new 'sink.transactional-id-prefix'",
            journal::FOLDER
        )
    };
    let doubtful = if last > checkpointed { journal.read(last).with_context(remedy)? } else { Commit::default() };
    if last > checkpointed {
        journal.affirm(last, &doubtful)?;
    }
    let (mut lacking, mut restating) = (Vec::new(), Vec::new());
    for outlet in outlets {
        let lacks = outlet.lacks(last, &doubtful).with_context(remedy)?;
        if outlet.restatement.is_some() {
            restating.push(outlet);
        } else if lacks {
            lacking.push(outlet);
        }
    }
    for number in checkpointed + 1..=last {
        let lacking = if number == last { &mut lacking[..] } else { &mut [] };
        let mut send = |mut messages: Vec<_>| {
            lacking.iter_mut().chain(&mut restating).try_for_each(|outlet| outlet.send(last, &mut messages))
        };
        for mut step in journal.read(number).with_context(remedy)?.steps {
            // The job may have been edited since.
            step.tables.retain(|table, _| driver.intakes.iter().any(|intake| intake.plan.name == *table));
            for intake in &mut driver.intakes {
                step.versions.get(&intake.plan.name).into_iter().for_each(|&version| intake.repeat_version(version));
            }
            while !repeat_part(driver, &mut step, &mut send, remedy)? {}
        }
    }
    lacking.into_iter().try_for_each(Outlet::commit)
}

/// Takes as much of a step as this run's memory allows. Returns whether that was all of it.
fn repeat_part(
    driver: &mut Driver,
    step: &mut Step,
    send: &mut impl FnMut(Vec<Vec<Messages>>) -> Result<()>,
    remedy: impl Fn() -> String,
) -> Result<bool> {
    let (mut delivery, rows) = (Delivery::default(), driver.step_rows.div_ceil(driver.intakes.len().max(1)));
    for intake in &mut driver.intakes {
        let repeated = intake.repeat(step, rows, driver.settings.clock.now_ms(), &mut delivery);
        repeated.with_context(|| format!("table `{}`", intake.plan.name)).with_context(&remedy)?;
    }
    let is_whole = step.tables.values().all(|table| table.takes.is_empty());
    if !is_whole && delivery.provenance.is_empty() {
        ensure!(!driver.signals.stopping(), Interrupted);
        driver.signals.wait(IDLE_WAIT);
        return Ok(false);
    }
    loop {
        let results = driver.executor.step(std::mem::take(&mut delivery))?;
        send(driver.outputs.pack(results)?)?;
        if !driver.executor.has_backlog() {
            return Ok(is_whole);
        }
    }
}
