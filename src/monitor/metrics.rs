//! The figures as metrics, through the `metrics` crate. No label holds a key or any other data.

use metrics::{Label, counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;
use samestream_connectors::source::Backlog;

use super::{Figures, Phase, Sink, Step, Table};

/// In Prometheus's text format. Each call has a recorder of its own, so no series outlives its subject.
pub fn render(figures: &Figures) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || record(figures));
    recorder.handle().render()
}

/// Gives them to the current recorder.
pub fn record(figures: &Figures) {
    job(figures);
    checkpoints(figures);
    figures.snapshot.tables.iter().for_each(|each| table(figures, each));
    figures.snapshot.steps.iter().for_each(step);
    figures.snapshot.sinks.iter().for_each(|each| sink(figures, each));
}

/// The labels of some series.
#[derive(Default)]
struct Series(Vec<Label>);

impl Series {
    fn with(&self, key: &'static str, value: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([Label::new(key, value.to_string())]).collect())
    }

    fn counter(&self, name: &'static str, help: &'static str, value: u64) {
        describe_counter!(name, help);
        counter!(name, self.0.clone()).absolute(value);
    }

    fn gauge(&self, name: &'static str, help: &'static str, value: impl Into<f64>) {
        describe_gauge!(name, help);
        gauge!(name, self.0.clone()).set(value.into());
    }

    fn seconds(&self, name: &'static str, help: &'static str, ms: i64) {
        self.gauge(name, help, ms as f64 / 1000.0);
    }
}

fn job(figures: &Figures) {
    let (job, snapshot) = (Series::default(), &figures.snapshot);
    let info = job.with("file", &figures.job).with("version", env!("CARGO_PKG_VERSION"));
    info.gauge("samestream_info", "The job's file and the engine's version.", 1);
    job.seconds("samestream_start_time_seconds", "When this run began, since 1970.", figures.started_ms);
    job.gauge("samestream_ready", "1 once the job has recovered and caught up.", figures.unreadiness().is_none());
    job.counter("samestream_rows_set_aside_total", "Rows and results sent to _rejected/.", snapshot.set_aside);
    if figures.phase == Phase::Running {
        let still_ms = figures.since(snapshot.gathered_ms);
        job.seconds("samestream_still_seconds", "Time since the job was last seen between two steps.", still_ms);
    }
}

fn checkpoints(figures: &Figures) {
    let (job, checkpoints) = (Series::default(), &figures.checkpoints);
    let age_ms = figures.since(checkpoints.recent.back().map_or(figures.started_ms, |last| last.at_ms));
    let unsaved = figures.snapshot.rows_in().saturating_sub(checkpoints.rows) as f64;
    job.counter("samestream_checkpoints_total", "Checkpoints completed.", checkpoints.count);
    job.counter("samestream_checkpoint_bytes_total", "State uploaded by checkpoints.", checkpoints.uploaded_bytes);
    job.seconds("samestream_checkpoint_interval_seconds", "The --checkpoint-interval.", checkpoints.interval_ms);
    job.seconds("samestream_checkpoint_age_seconds", "Time since the last checkpoint, or the start.", age_ms);
    job.gauge("samestream_checkpoint_unsaved_rows", "Rows read since the last checkpoint.", unsaved);
    if let Some(last) = checkpoints.recent.back() {
        job.gauge("samestream_checkpoint_size_bytes", "All state, as of the last checkpoint.", last.bytes as f64);
        job.seconds("samestream_checkpoint_duration_seconds", "How long the last checkpoint took.", last.took_ms);
    }
}

fn table(figures: &Figures, table: &Table) {
    let series = Series::default().with("table", &table.name);
    series.counter("samestream_rows_in_total", "Rows read.", table.rows);
    series.counter("samestream_bad_rows_total", "Rows that were unreadable or failed a check.", table.bad);
    series.counter("samestream_late_rows_total", "Late rows that were set aside.", table.late);
    series.counter("samestream_admitted_rows_total", "Late rows that were admitted.", table.admitted);
    for check in &table.checks {
        let series = series.with("check", &check.name);
        series.counter("samestream_check_failures_total", "Rows that failed a NOT NULL or a CHECK.", check.failed);
    }
    if let Some(watermark) = table.watermark_ms {
        let delay_ms = figures.since(watermark);
        series.seconds("samestream_watermark_delay_seconds", "How far the watermark is behind the clock.", delay_ms);
    }
    let help = "How long the watermark has stood still while rows wait for it.";
    series.seconds("samestream_watermark_stalled_seconds", help, figures.snapshot.stalled_ms(table));
    for partition in table.partitions.iter().filter(|_| !table.ended) {
        let series = series.with("partition", &partition.name);
        let (is_reachable, holds) = (partition.backlog != Backlog::Unknown, partition.holds_watermark);
        series.gauge("samestream_partition_reachable", "0 while it is unknown whether it has records.", is_reachable);
        series.gauge("samestream_partition_holds_watermark", "1 if its table's watermark waits for it.", holds);
        if let Some(lag) = partition.lag {
            series.gauge("samestream_partition_lag_records", "Records still to read.", lag as f64);
        }
    }
}

fn step(step: &Step) {
    let series = Series::default().with("step", step.number);
    let info = series.with("description", &step.description[0]);
    info.gauge("samestream_step_info", "What the step does, as explain says it.", 1);
    series.counter("samestream_step_rows_in_total", "Rows that the step took.", step.rows_in);
    series.counter("samestream_step_rows_out_total", "Rows that the step gave.", step.rows_out);
    series.counter("samestream_step_out_bytes_total", "The estimated size of those rows in memory.", step.bytes_out);
    series.counter("samestream_step_busy_seconds_total", "Whole seconds spent in the step.", step.seconds as u64);
    let Some(state) = &step.state else { return };
    series.gauge("samestream_step_waiting_rows", "Rows that wait for the watermark.", step.waiting_rows as f64);
    series.gauge("samestream_state_keys", "Keys in memory.", state.keys as f64);
    series.gauge("samestream_state_memory_bytes", "Keys and waiting rows in memory.", state.bytes as f64);
    series.counter("samestream_state_cache_hits_total", "Keys with new rows that were in memory.", state.hits);
    series.counter("samestream_state_cache_misses_total", "Keys with new rows that were sought on disk.", state.misses);
    series.gauge("samestream_key_skew_ratio", "The share of recent rows in the busiest key group.", state.skew);
}

fn sink(figures: &Figures, sink: &Sink) {
    let series = Series::default().with("sink", &sink.name);
    series.counter("samestream_rows_out_total", "Rows given to the sink.", sink.rows);
    let Some(commits) = sink.commits else { return };
    series.counter("samestream_sink_commits_total", "Commits between checkpoints.", commits.count);
    series.gauge("samestream_sink_commit_duration_seconds", "How long the last of them took.", commits.last_seconds);
    let waited_ms = figures.waited_ms(sink);
    series.seconds("samestream_sink_wait_seconds", "How long its server has left a request unanswered.", waited_ms);
}
