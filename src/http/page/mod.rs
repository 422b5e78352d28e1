//! The job's page. Its files are in the binary and hold none of the job's data, which they fetch.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;

/// Nothing from outside, no inline script, and no way to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Path, type and contents.
const FILES: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/page/main.js", SCRIPT, include_str!("main.js")),
    ("/page/ask.js", SCRIPT, include_str!("ask.js")),
    ("/page/dom.js", SCRIPT, include_str!("dom.js")),
    ("/page/graph.js", SCRIPT, include_str!("graph.js")),
    ("/page/panels.js", SCRIPT, include_str!("panels.js")),
    ("/page/plots.js", SCRIPT, include_str!("plots.js")),
    ("/page/server.js", SCRIPT, include_str!("server.js")),
];

pub fn routes() -> Router {
    FILES.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY)], text)))
    })
}
