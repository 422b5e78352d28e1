//! `explain --analyze`: a replay that keeps no results, and measures each step.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use samestream_connectors::sink::Blackhole;
use samestream_connectors::source::{Opening, Signals};

use super::budget::Budget;
use super::driver::{Driver, Until};
use super::executor::Executor;
use super::inputs::{self, Place, Scope};
use super::intake::{Delivery, Limit};
use super::outputs::{Output, Outputs};
use super::scratch::Scratch;
use super::{Settings, execute, gather};
use crate::explain::Explanation;
use crate::graph::Job;

/// Runs a job over what a replay would read, and returns its plan with what each step did. If it is
/// stopped, that is what they did so far. `inputs` are tables, and the file, folder or glob to read each from.
pub fn analyze(job: &Job, inputs: &[(String, PathBuf)], settings: &Settings) -> Result<String> {
    inputs::check_names(job, inputs)?;
    let scratch = Scratch::temporary()?;
    execute(job, settings, || {
        let (budget, signals) = (Budget::new(job, settings), Arc::new(Signals::stopped_by(settings.stop.clone())));
        let opening = Opening { position: None, signals: &signals, memory_bytes: budget.source_bytes, replay: true };
        let mut intakes = Vec::new();
        for plan in &job.sources {
            let open = || Place::of(plan, inputs)?.list(plan)?.open(plan, &Scope::up_to(Limit::None), &opening);
            intakes.push(open().with_context(|| format!("table `{}`", plan.name))?);
        }
        let sinks = job.sinks.iter().map(|plan| Output::new(&plan.name, Box::new(Blackhole))).collect();
        let outputs = Outputs::new(job, sinks, Box::new(Blackhole));
        let executor = Executor::start(job, &budget.resources(scratch.path().join("db"), false)?)?;
        let until = Some(Until::Drained);
        let mut driver = Driver { settings, signals, step_rows: budget.step_rows, until, intakes, executor, outputs };
        drive_in_turn(&mut driver)?;
        Ok(Explanation { job, measured: Some(&gather::snapshot(&mut driver, false)?) }.to_string())
    })
}

/// The driver overlaps reading with computing, which would count the time of one toward the other.
fn drive_in_turn(driver: &mut Driver) -> Result<()> {
    let rows = driver.step_rows.div_ceil(driver.intakes.len().max(1));
    while !driver.signals.stopping() {
        let (mut delivery, now_ms) = (Delivery::default(), driver.settings.clock.now_ms());
        if !driver.executor.has_backlog() {
            driver.intakes.iter_mut().try_for_each(|intake| intake.read(rows, now_ms, true, &mut delivery))?;
        }
        driver.outputs.pack(driver.executor.step(delivery)?)?;
        driver.settings.observer.iter().try_for_each(|observer| observer(&driver.progress()))?;
        if driver.is_through() {
            break;
        }
    }
    Ok(())
}
