//! Who may ask, and how much.
//!
//! With no token, whatever can reach loopback may. A web page can, by a form or by pointing a name
//! of its own at 127.0.0.1, and its `Origin` or `Host` then gives it away.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;

use super::listener::Token;
use super::{Problem, Routes};

const MOST_BODY_BYTES: usize = 1 << 20;
const MOST_REQUESTS: usize = 128;
/// From a request's headers to its answer, so that a body that trickles gives up its place.
const LONGEST_REQUEST: Duration = Duration::from_secs(10);

pub fn around(routes: Routes, token: Option<Token>) -> Router {
    let places = Arc::new(Semaphore::new(MOST_REQUESTS));
    let guarded = routes.guarded.layer(from_fn_with_state((token, places), admit));
    guarded
        .merge(routes.open)
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such path; /v1/openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method")
        })
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .layer(from_fn_with_state(token.is_some(), screen))
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// No stranger can point such a name at this machine.
fn is_own_name(host: &Authority) -> bool {
    let name = host.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
}

/// A page has no way to the token, so with one the server may go by any name.
fn check_site(headers: &HeaderMap, has_token: bool) -> Result<(), Problem> {
    let host = header(headers, HOST).and_then(|host| host.parse::<Authority>().ok());
    let host = host.ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, "the Host header is missing or malformed"))?;
    if !has_token && !is_own_name(&host) {
        let message = "the Host header must be localhost or an IP address, unless the job has a token";
        return Err(Problem::new(StatusCode::FORBIDDEN, message));
    }
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| host == *site);
    if !header(headers, ORIGIN).is_none_or(is_own) {
        return Err(Problem::new(StatusCode::FORBIDDEN, "pages of other sites may not call this server"));
    }
    Ok(())
}

async fn screen(State(has_token): State<bool>, request: Request, next: Next) -> Response {
    let mut response = match check_site(request.headers(), has_token) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

async fn admit(
    State((token, places)): State<(Option<Token>, Arc<Semaphore>)>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if token.is_some_and(|token| !bearer(request.headers()).is_some_and(|offered| token.is(offered))) {
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "send the job's token, as `Authorization: Bearer TOKEN`"));
    }
    let _place = places.try_acquire().map_err(|_| {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("{MOST_REQUESTS} requests are already in hand"))
    })?;
    tokio::time::timeout(LONGEST_REQUEST, next.run(request)).await.map_err(|_| {
        Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the request took over {} s", LONGEST_REQUEST.as_secs()))
    })
}
