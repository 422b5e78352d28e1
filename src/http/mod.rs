//! The HTTP server of `run --listen`.

mod guard;
mod listener;
mod operating;
mod page;
mod problem;
mod requests;
mod server;
mod serving;

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::runtime::serving::Service;
pub use listener::Listener;
pub(crate) use problem::Problem;
use requests::Requests;
pub(crate) use server::start;

const DESCRIPTION: &str = include_str!("openapi.json");

/// One thread serves them all, so a handler that may block must say so to the runtime.
pub(crate) struct Routes {
    /// These need the token, if there is one.
    pub guarded: Router,
    /// These do not, so they must show nothing of the job's data.
    pub open: Router,
    requests: Arc<Requests>,
}

impl Routes {
    pub fn new(service: Arc<Service>) -> Self {
        let requests = Requests::new(service.offers.iter().map(|offer| offer.name.clone()).collect());
        let measured = serving::routes(service).route_layer(from_fn_with_state(requests.clone(), requests::measure));
        Self {
            guarded: measured.route("/v1/openapi.json", get(async || json(DESCRIPTION))),
            open: Router::new(),
            requests,
        }
    }
}

/// For text that is JSON already.
fn json(body: impl IntoResponse) -> Response {
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}
