//! Accepts connections on a thread of its own. `axum::serve` would bound neither their number nor
//! how long one may stay silent.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};

use super::{Listener, Routes, guard};
use crate::runtime::WORKER_STACK_BYTES;

/// Of the usual 1,024 descriptors, this leaves enough for the state and the sinks.
const MOST_CONNECTIONS: usize = 256;
const MOST_HEADER_BYTES: usize = 64 << 10;
/// For a request's headers. It is longer than most proxies keep an idle connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// Serves until it is dropped.
pub(crate) struct Server {
    stop: Arc<Notify>,
    accepting: JoinHandle<()>,
    runtime: Runtime,
}

impl Drop for Server {
    /// A request that blocks in place must be through before the runtime's timers go.
    fn drop(&mut self) {
        self.stop.notify_one();
        let _ = self.runtime.block_on(&mut self.accepting);
    }
}

pub(crate) fn start(listener: &Listener, routes: Routes) -> Result<Server> {
    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads(1).thread_name("http").thread_stack_size(WORKER_STACK_BYTES).enable_all();
    let runtime = runtime.build()?;
    let socket = {
        let _within = runtime.enter();
        TcpListener::from_std(listener.socket.try_clone()?)?
    };
    let (router, stop) = (guard::around(routes, listener.token), Arc::new(Notify::new()));
    let stopped = stop.clone().notified_owned();
    let accepting = runtime.spawn(async move {
        let mut connections = JoinSet::new();
        tokio::select! {
            () = accept(socket, router, &mut connections) => {}
            () = stopped => {}
        }
        connections.shutdown().await;
    });
    tracing::info!("listening on http://{}", listener.address());
    Ok(Server { stop, accepting, runtime })
}

async fn accept(socket: TcpListener, router: Router, connections: &mut JoinSet<hyper::Result<()>>) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(LONGEST_SILENCE).max_buf_size(MOST_HEADER_BYTES);
    loop {
        // Those that have ended count until here. How one ended is its client's concern.
        if connections.len() >= MOST_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok(stream) = socket.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) else {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        connections.spawn(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone())));
    }
}
