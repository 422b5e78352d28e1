//! The metrics of scores and lookups: how many there were, how they ended, and how long they took.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use axum::RequestExt;
use axum::extract::{RawPathParams, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use metrics::{Label, counter, describe_counter, describe_histogram, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

const COUNT: &str = "samestream_requests_total";
const DURATION: &str = "samestream_request_duration_seconds";
const BUCKET_SECONDS: [f64; 11] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];
/// The recorder keeps every sample until it is tidied, and nobody may be scraping it.
const MOST_SAMPLES: u64 = 1024;

pub struct Requests {
    /// No other name becomes a label, or a caller could make series without end.
    sinks: Vec<String>,
    recorder: PrometheusRecorder,
    recorded: AtomicU64,
}

impl Requests {
    pub fn new(sinks: Vec<String>) -> Arc<Self> {
        let recorder = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS).expect("there are some").build_recorder();
        metrics::with_local_recorder(&recorder, || {
            describe_counter!(COUNT, "Scores and lookups, by the status of their answer.");
            describe_histogram!(DURATION, "From a score's or lookup's headers to its answer.");
        });
        Arc::new(Self { sinks, recorder, recorded: AtomicU64::new(0) })
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> String {
        self.recorder.handle().render()
    }

    fn record(&self, labels: [Label; 2], status: u16, seconds: f64) {
        let record = || {
            histogram!(DURATION, labels.to_vec()).record(seconds);
            counter!(COUNT, [&labels[..], &[Label::new("status", status.to_string())]].concat()).increment(1);
        };
        metrics::with_local_recorder(&self.recorder, record);
        // For an embedding program's recorder.
        record();
        if self.recorded.fetch_add(1, Relaxed).is_multiple_of(MOST_SAMPLES) {
            self.recorder.handle().run_upkeep();
        }
    }
}

/// Measures a request whose route names a sink.
pub async fn measure(State(requests): State<Arc<Requests>>, mut request: Request, next: Next) -> Response {
    let (began, parameters) = (Instant::now(), request.extract_parts::<RawPathParams>().await);
    let Some((_, named)) = parameters.iter().flatten().next() else { return next.run(request).await };
    let sink = requests.sinks.iter().find(|sink| *sink == named).cloned().unwrap_or_default();
    let kind = if request.uri().path().starts_with("/v1/score/") { "score" } else { "lookup" };
    let response = next.run(request).await;
    let labels = [Label::new("kind", kind), Label::new("sink", sink)];
    requests.record(labels, response.status().as_u16(), began.elapsed().as_secs_f64());
    response
}
