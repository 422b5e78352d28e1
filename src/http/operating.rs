//! The routes for those who operate a job: probes, metrics, status and the page.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde::Serialize;

use super::{Problem, Requests, Routes, json, page};
use crate::monitor::{Monitor, Sample, Status, metrics};

type Shared = State<Arc<Monitor>>;

#[derive(Serialize)]
struct WithHistory {
    #[serde(flatten)]
    status: Status,
    history: VecDeque<Sample>,
}

impl Routes {
    pub fn operating(self, monitor: &Arc<Monitor>) -> Self {
        let open = Router::new()
            .route("/healthz", get(async |State(monitor): Shared| probe(monitor.figures().sickness())))
            .route("/readyz", get(async |State(monitor): Shared| probe(monitor.figures().unreadiness())));
        let requests = self.requests.clone();
        let guarded = Router::new()
            .route("/metrics", get(move |monitor| metrics(monitor, requests)))
            .route("/v1/status", get(status));
        Self {
            guarded: self.guarded.merge(guarded.with_state(monitor.clone())),
            open: self.open.merge(open.with_state(monitor.clone())).merge(page::routes()),
            requests: self.requests,
        }
    }
}

fn probe(trouble: Option<&str>) -> Result<&'static str, Problem> {
    trouble.map_or(Ok("ok\n"), |trouble| Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, trouble)))
}

/// A job with thousands of partitions has much to write out, and scores must not wait for that.
async fn aside(write: impl FnOnce() -> anyhow::Result<String> + Send + 'static) -> Result<String, Problem> {
    let written = tokio::task::spawn_blocking(write).await.unwrap_or_else(|error| Err(error.into()));
    written.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")))
}

async fn metrics(State(monitor): Shared, requests: Arc<Requests>) -> Result<Response, Problem> {
    let text = aside(move || Ok(metrics::render(&monitor.figures()) + &requests.render())).await?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

async fn status(State(monitor): Shared) -> Result<Response, Problem> {
    let whole = move || WithHistory { status: Status::new(monitor.figures(), 0), history: monitor.history() };
    aside(move || Ok(serde_json::to_string(&whole())?)).await.map(json)
}
