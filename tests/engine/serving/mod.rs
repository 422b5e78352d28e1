//! A job that listens: its guard, its scores and its lookups.

mod guard;
mod lookups;
mod scores;
mod skew;

use std::net::SocketAddr;

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::Value;

use crate::support::{Folder, Process};

const PAYMENTS: &str = "
    CREATE TABLE payments (id BIGINT, card STRING, shop BIGINT, amount DOUBLE, ts TIMESTAMP(3),
      WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
    WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'json', 'source.monitor-interval' = '10 ms');";

fn payment(id: i64, card: &str, amount: f64, second: u32) -> Value {
    let ts = format!("2025-01-01T00:{:02}:{:02}", second / 60, second % 60);
    serde_json::json!({ "id": id, "card": card, "shop": id % 2, "amount": amount, "ts": ts })
}

/// The file appears whole.
fn pay(folder: &Folder, payments: &[Value]) {
    folder.write("new", payments.iter().map(|payment| format!("{payment}\n")).collect::<String>());
    std::fs::create_dir_all(folder.path("in")).unwrap();
    std::fs::rename(folder.path("new"), folder.path(&format!("in/{}.jsonl", payments[0]["id"]))).unwrap();
}

#[derive(Clone)]
struct Client {
    address: SocketAddr,
    http: reqwest::blocking::Client,
}

/// A status, and the JSON that came with it.
type Answer = (u16, Value);

fn answer(request: RequestBuilder) -> Answer {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.json().unwrap_or_default())
}

#[track_caller]
fn assert_refused((status, body): Answer, expected: u16, words: &str) {
    assert!(status == expected && body["error"].as_str().is_some_and(|error| error.contains(words)), "{status} {body}");
}

impl Client {
    fn new(address: SocketAddr) -> Self {
        Self { address, http: reqwest::blocking::Client::builder().no_proxy().build().unwrap() }
    }

    /// Starts the folder's job on a free port.
    fn start(folder: &Folder, options: &str) -> (Process, Self) {
        let mut process = folder.start(format!("run job.sql --listen 0 {options}").trim_end());
        process.runs_until_it_says("listening on http://");
        let log = process.log();
        let address = log.split_once("listening on http://").unwrap().1.split_whitespace().next().unwrap();
        (process, Self::new(address.parse().unwrap()))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://{}{path}", self.address))
    }

    fn get(&self, path: &str) -> Answer {
        answer(self.request(Method::GET, path))
    }

    fn post(&self, path: &str, body: &Value) -> Answer {
        answer(self.request(Method::POST, path).json(body))
    }
}
