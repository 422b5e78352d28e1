//! Who gets an answer, and whether the description says what there is.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use reqwest::Method;

use super::{Client, PAYMENTS, answer, assert_refused, pay, payment};
use crate::support::Folder;

const TOKEN: &str = "0123456789abcdef-secret";

fn job() -> Folder {
    let folder = Folder::with_job(&format!(
        "{PAYMENTS} CREATE TABLE sink (PRIMARY KEY (card) NOT ENFORCED) WITH ('connector' = 'serve') AS SELECT * FROM payments"
    ));
    pay(&folder, &[payment(1, "key", 1.0, 0), payment(2, "other", 1.0, 60)]);
    folder
}

#[test]
fn web_pages_cannot_reach_a_job_on_loopback() {
    let folder = job();
    let (_process, client) = Client::start(&folder, "");
    assert!(client.address.ip().is_loopback());
    let with = |name, value: &str| answer(client.request(Method::GET, "/v1/sinks").header(name, value));
    for host in ["localhost", "LOCALHOST:1", "[::1]:8080"] {
        assert_eq!(with("host", host).0, 200, "{host}");
    }
    for host in ["rebound.example", "localhost.rebound.example", "127.0.0.1.rebound.example:80"] {
        assert_refused(with("host", host), 403, "Host");
    }
    assert_eq!(with("origin", &format!("http://{}", client.address)).0, 200);
    for origin in ["http://page.example", "http://127.0.0.1:1", "null"] {
        assert_refused(with("origin", origin), 403, "other sites");
    }
}

#[test]
fn a_token_is_needed_beyond_loopback_and_never_shown() {
    let folder = job();
    folder.fails(2, "run job.sql --listen 0.0.0.0:0").says("needs a token");
    folder.write("token", "short");
    folder.fails(2, "run job.sql --listen 0 --token-file token").says("16 or more");
    assert!(!folder.fails(2, &format!("run job.sql --listen 0 --token-file {TOKEN}")).stderr.contains(TOKEN));

    folder.write("token", format!("{TOKEN}\n"));
    let (process, client) = Client::start(&folder, "--token-file token");
    let sinks = || client.request(Method::GET, "/v1/sinks");
    assert_refused(answer(sinks()), 401, "Bearer");
    assert_refused(answer(sinks().bearer_auth(&TOKEN[1..])), 401, "Bearer");
    assert_refused(client.get(&format!("/v1/features/sink/key?access_token={TOKEN}")), 401, "Bearer");
    assert_eq!(answer(sinks().bearer_auth(TOKEN).header("host", "features.example")).0, 200);
    assert!(!process.terminate().stderr.contains(TOKEN));
}

#[test]
fn bodies_and_requests_in_hand_are_limited() {
    let folder = job();
    let (mut process, client) = Client::start(&folder, "");
    let begin = |length: usize| {
        let mut stream = TcpStream::connect(client.address).unwrap();
        write!(stream, "POST /v1/score/sink HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n").unwrap();
        stream
    };
    let (mut stream, mut status) = (begin((1 << 20) + 1), [0; 12]);
    stream.write_all(&vec![b' '; (1 << 20) + 1]).unwrap();
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    let unfinished: Vec<_> = (0..160).map(|_| begin(10)).collect();
    process.runs_until("it is full", || client.get("/v1/sinks").0 == 503);
    drop(unfinished);
    process.runs_until("it has room", || client.get("/v1/sinks").0 == 200);
}

#[test]
fn the_description_has_every_route_and_no_other() {
    let folder = job();
    let (mut process, client) = Client::start(&folder, "");
    process.runs_until("it serves", || client.get("/v1/features/sink/key").0 == 200);
    process.runs_until("it is ready", || client.get("/readyz").0 == 200);
    let description = client.get("/v1/openapi.json").1;
    let paths = description["paths"].as_object().unwrap();

    let sources = rust_below(concat!(env!("CARGO_MANIFEST_DIR"), "/src").as_ref());
    let routes = regex::Regex::new(r#"\.route\(\s*"([^"]+)""#).unwrap();
    let routed: BTreeSet<_> = routes.captures_iter(&sources).map(|route| route[1].replace("{*", "{")).collect();
    assert_eq!(paths.keys().cloned().collect::<BTreeSet<_>>(), routed);

    for (path, item) in paths {
        for method in [Method::GET, Method::POST] {
            let request = client.request(method.clone(), &path.replace(['{', '}'], ""));
            let Some(operation) = item.get(method.as_str().to_lowercase()) else {
                assert_refused(answer(request), 405, "method");
                continue;
            };
            let example = operation.pointer("/requestBody/content/application~1json/example");
            let (status, body) = answer(example.into_iter().fold(request, |request, example| request.json(example)));
            assert_eq!(status, 200, "{method} {path}: {body}");
            let Some(schema) = operation.pointer("/responses/200/content/application~1json/schema") else { continue };
            let schema = schema["$ref"].as_str().map_or(schema, |target| description.pointer(&target[1..]).unwrap());
            if let Some(described) = schema["properties"].as_object() {
                let names = |object: &serde_json::Map<_, _>| object.keys().cloned().collect::<BTreeSet<String>>();
                assert_eq!(names(described), names(body.as_object().unwrap()), "{method} {path}");
            }
        }
    }
}

/// The text of all Rust files below a folder.
fn rust_below(path: &std::path::Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| rust_below(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => std::fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}
