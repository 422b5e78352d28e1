//! What goes to standard error: a progress bar on a terminal, and the summary.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use itertools::Itertools;
use samestream::{Progress, Settings};

use super::log::{self, TERMINAL};
use crate::monitor::human::counted;

const STEPS: u64 = 10_000;

/// Shows the progress of `work`, then its summary. `folder` is where its `_rejected/` is.
pub fn on(settings: &Settings, folder: &Path, work: impl FnOnce(&Settings) -> Result<Progress>) -> Result<Progress> {
    let began = Instant::now();
    let (outcome, latest) = with_bar(settings, work);
    if let Some(progress) = outcome.as_ref().ok().or(latest.as_ref()) {
        let text = summary(progress, outcome.is_ok().then_some(folder), began);
        if log::is_json() {
            let (rows_in, rows_out, set_aside) = (rows_in(progress), rows_out(progress), progress.set_aside);
            tracing::info!(
                rows_in,
                rows_out,
                set_aside,
                seconds = began.elapsed().as_secs_f64(),
                "{}",
                text.trim_end()
            );
        } else {
            eprint!("{text}");
        }
    }
    outcome
}

/// Shows the progress of `work`, and also returns the last of it.
pub fn with_bar<T>(settings: &Settings, work: impl FnOnce(&Settings) -> T) -> (T, Option<Progress>) {
    let (bar, began) = (TERMINAL.add(ProgressBar::new(STEPS)), Instant::now());
    let styles = ["{bar:30} {percent:>3}%  {msg}, {eta} left", "{spinner} {msg}"]
        .map(|template| ProgressStyle::with_template(template).expect("the template is valid"));
    let latest = Arc::new(parking_lot::Mutex::new(None));
    let (shown, seen) = (bar.clone(), latest.clone());
    let observer = move |progress: &Progress| {
        let before = seen.lock().replace(progress.clone());
        if progress.finished && before.is_some_and(|before: Progress| !before.finished) {
            super::allocator::give_back();
        }
        if !shown.is_hidden() {
            let backlog = progress.done.filter(|&done| done < 0.99);
            shown.set_style(styles[usize::from(backlog.is_none())].clone());
            shown.set_position((backlog.unwrap_or(1.0) * STEPS as f64) as u64);
            shown.set_message(format!("{} rows in, {}", HumanCount(rows_in(progress)), rate(progress, began)));
            shown.tick();
        }
        Ok(())
    };
    let outcome = work(&Settings { observer: Some(Arc::new(observer)), ..settings.clone() });
    bar.finish_and_clear();
    (outcome, latest.lock().take())
}

fn rows_in(progress: &Progress) -> u64 {
    progress.tables.iter().map(|(_, counts)| counts.rows).sum()
}

fn rows_out(progress: &Progress) -> u64 {
    progress.sinks.iter().map(|(_, rows)| rows).sum()
}

fn rate(progress: &Progress, began: Instant) -> String {
    format!("{} rows/s", HumanCount((rows_in(progress) as f64 / began.elapsed().as_secs_f64()) as u64))
}

/// `folder` is absent if the run failed, so that what it set aside was not committed.
fn summary(progress: &Progress, folder: Option<&Path>, began: Instant) -> String {
    let mut lines = vec![format!(
        "{} after {:.2} s: {} in, {} out, {} set aside ({})",
        if folder.is_none() {
            "failed"
        } else if progress.finished {
            "finished"
        } else {
            "stopped"
        },
        began.elapsed().as_secs_f64(),
        counted(rows_in(progress), "row"),
        HumanCount(rows_out(progress)),
        HumanCount(progress.set_aside),
        rate(progress, began),
    )];
    for (table, counts) in &progress.tables {
        let kinds = [
            (counts.unreadable, "unreadable"),
            (counts.late, "late"),
            (counts.admitted, "late and admitted"),
            (counts.tombstones, "tombstones skipped"),
        ];
        let details = kinds
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, kind)| format!(", {} {kind}", HumanCount(*count)))
            .join("");
        lines.push(format!("  from {table}: {}{details}", counted(counts.rows, "row")));
    }
    lines.extend(progress.sinks.iter().map(|(sink, rows)| format!("  to {sink}: {}", counted(*rows, "row"))));
    lines.extend(
        folder
            .filter(|_| progress.set_aside > 0)
            .map(|folder| format!("  rows set aside are in {}", folder.join("_rejected").display())),
    );
    lines.extend(progress.notes.iter().map(|note| format!("  {note}")));
    lines.join("\n") + "\n"
}
