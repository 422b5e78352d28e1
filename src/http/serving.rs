//! The routes for scores and lookups.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arrow::datatypes::FieldRef;
use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use axum::routing::{get, post};
use chrono::{DateTime, SecondsFormat};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use samestream_connectors::encode_rows;
use samestream_operators::time::Time;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Problem, json};
use crate::runtime::serving::{Latest, Offer, Refusal, Service};
use crate::sql::type_name;

const MOST_KEYS: usize = 1000;

type Sink = Result<Path<String>, PathRejection>;
type Body = Result<Bytes, BytesRejection>;

pub fn routes(service: Arc<Service>) -> Router {
    Router::new()
        .route("/v1/sinks", get(sinks))
        .route("/v1/score/{sink}", post(score))
        .route("/v1/features/{sink}", post(look_up_many))
        .route("/v1/features/{sink}/{*key}", get(look_up))
        .with_state(service)
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl From<BytesRejection> for Problem {
    fn from(rejection: BytesRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

/// The work may wait for a lock or for the disk, so another thread takes over the other connections. Handing that
/// one the work instead would put two more wake-ups between a request and its answer.
fn answer(work: impl FnOnce() -> Result<String>) -> Result<Response, Problem> {
    tokio::task::block_in_place(work).map(json).map_err(|error| {
        let status = match error.downcast_ref() {
            Some(Refusal::Unknown(_)) => StatusCode::NOT_FOUND,
            Some(Refusal::Malformed(_)) => StatusCode::BAD_REQUEST,
            Some(Refusal::Late(_)) => StatusCode::CONFLICT,
            Some(Refusal::Impossible(_)) => StatusCode::UNPROCESSABLE_ENTITY,
            Some(Refusal::NotNow(_) | Refusal::Overtaken) => StatusCode::SERVICE_UNAVAILABLE,
            None => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Problem::new(status, format!("{error:#}"))
    })
}

fn time_json(time: Option<Time>) -> Value {
    time.and_then(DateTime::from_timestamp_micros).map(|time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true)).into()
}

async fn sinks(State(service): State<Arc<Service>>) -> Response {
    let columns = |fields: &[FieldRef]| {
        fields.iter().map(|field| json!({ "name": field.name(), "type": type_name(field.data_type()) })).collect_vec()
    };
    let describe = |offer: &Offer| {
        let table = offer.scoring.as_ref().ok().map(|scoring| &scoring.events.table);
        let key = offer.lookup.as_ref().map(|lookup| lookup.key.iter().map(|field| field.name()).collect_vec());
        json!({
            "name": offer.name,
            "columns": columns(offer.schema.fields()),
            "lookup": key.map(|key| json!({ "key": key })),
            "score": table.map(|table| json!({ "table": table.name, "fields": columns(table.request.schema.fields()) })),
            "not_scored": offer.scoring.as_ref().err(),
        })
    };
    json(json!({ "sinks": service.offers.iter().map(describe).collect_vec() }).to_string())
}

/// Rows are written as a JSON sink writes them, and never parsed again, so their digits stay as they are.
async fn score(State(service): State<Arc<Service>>, sink: Sink, event: Body) -> Result<Response, Problem> {
    let (Path(sink), event) = (sink?, event?);
    answer(|| {
        let score = service.score(&sink, &event)?;
        let row = score.row.as_ref().map_or(Ok("null".into()), encode_rows)?;
        Ok(format!(r#"{{"row":{},"watermark":{}}}"#, str::from_utf8(&row)?.trim_end(), time_json(score.watermark)))
    })
}

/// One for each key.
fn entries(latest: &Latest) -> Result<Vec<Option<String>>> {
    let rows = String::from_utf8(encode_rows(&latest.rows)?)?;
    let entry = |(row, &time)| format!(r#"{{"row":{row},"time":{}}}"#, time_json(time));
    let mut found = rows.lines().zip(&latest.times).map(entry);
    Ok(latest.present.iter().map(|&present| if present { found.next() } else { None }).collect())
}

async fn look_up(
    State(service): State<Arc<Service>>,
    path: Result<Path<(String, String)>, PathRejection>,
    uri: Uri,
) -> Result<Response, Problem> {
    let Path((sink, _)) = path?;
    answer(|| {
        // Divided before it is decoded, so that a value can hold a slash.
        let parts = uri.path().split('/').skip("/v1/features/SINK".split('/').count());
        let key = parts.map(|part| Some(percent_decode_str(part).decode_utf8_lossy().into_owned())).collect();
        match entries(&service.lookup(&sink)?.latest(&[key])?)?.pop().flatten() {
            Some(entry) => Ok(entry),
            None => bail!(Refusal::Unknown(format!("`{sink}` has no row for this key"))),
        }
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    keys: Vec<Value>,
}

/// A key of one column may stand without its brackets.
fn parts_of(key: Value) -> Vec<Option<String>> {
    let text = |value| match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    };
    match key {
        Value::Array(parts) => parts.into_iter().map(text).collect(),
        single => vec![text(single)],
    }
}

async fn look_up_many(State(service): State<Arc<Service>>, sink: Sink, body: Body) -> Result<Response, Problem> {
    let (Path(sink), body) = (sink?, body?);
    answer(|| {
        let lookup = service.lookup(&sink)?;
        let malformed = |error| Refusal::Malformed(format!(r#"expected {{"keys": […]}}: {error}"#));
        let Keys { keys } = serde_json::from_slice(&body).map_err(malformed)?;
        ensure!(keys.len() <= MOST_KEYS, Refusal::Malformed(format!("a request takes up to {MOST_KEYS} keys")));
        let entries = entries(&lookup.latest(&keys.into_iter().map(parts_of).collect_vec())?)?;
        Ok(format!(r#"{{"rows":[{}]}}"#, entries.iter().map(|entry| entry.as_deref().unwrap_or("null")).join(",")))
    })
}
