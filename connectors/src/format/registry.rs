//! A client of Confluent's schema registry and of those with the same REST interface.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::RecordFormat;
use crate::source::{Interrupted, Signals};

pub const OPTIONS: &[&str] = &[
    "url",
    "subject",
    "basic-auth.credentials-source",
    "basic-auth.user-info",
    "bearer-auth.credentials-source",
    "bearer-auth.token",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
];
const TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(250);
const ANSWER_BYTES: u64 = 16 << 20;
const MOST_REFERENCES: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Schema {
    #[serde(rename = "schemaType", default = "avro")]
    pub kind: String,
    #[serde(rename = "schema")]
    pub text: String,
    #[serde(default)]
    pub references: Vec<Reference>,
}

fn avro() -> String {
    "AVRO".into()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    pub version: i64,
}

/// A schema with all that it refers to, by the names that it uses.
pub struct Resolved {
    pub kind: String,
    pub text: String,
    pub references: BTreeMap<String, String>,
}

/// The registry's own word that it has no such thing. No other failure says anything of a record.
#[derive(Debug, thiserror::Error)]
#[error("the schema registry has no {0}")]
pub struct Unknown(String);

#[derive(Default, Deserialize)]
struct Refusal {
    error_code: u32,
    #[serde(default)]
    message: String,
}

pub struct Registry {
    client: Client,
    /// Any one of them will do.
    addresses: Vec<Url>,
    user_info: Option<String>,
    token: Option<String>,
    table: String,
    /// Without them, as in planning, the registry is not waited for.
    signals: Option<Arc<Signals>>,
}

impl Registry {
    pub fn new(format: &RecordFormat, signals: Option<&Arc<Signals>>) -> Result<Self> {
        let (options, key) = (&format.options, format.option("url"));
        let parse = |text: &str| Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let addresses = options.required(&key)?.split(',').map(parse).collect::<Option<_>>();
        let pem = |name| -> Result<_> {
            let read = |path: String| std::fs::read(&path).with_context(|| format!("cannot read {path}"));
            options.text(&format.option(name))?.map(read).transpose()
        };
        let mut client = Client::builder().timeout(TIMEOUT);
        if let Some(authorities) = pem("ssl.ca.location")? {
            client = client.tls_certs_merge(Certificate::from_pem_bundle(&authorities)?);
        }
        if let Some(certificate) = pem("ssl.certificate.location")? {
            options.require(&format.option("ssl.key.location"))?;
            let key = pem("ssl.key.location")?.unwrap_or_default();
            client = client.identity(Identity::from_pkcs8_pem(&certificate, &key)?);
        }
        Ok(Self {
            client: client.build()?,
            addresses: addresses.ok_or_else(|| options.error(&key, format!("'{key}' must be an http or https URL")))?,
            user_info: options.text(&format.option("basic-auth.user-info"))?,
            token: options.text(&format.option("bearer-auth.token"))?,
            table: options.table.clone(),
            signals: signals.cloned(),
        })
    }

    /// `path` is that of a schema by its id, its GUID, or its subject and version.
    pub fn schema(&self, path: &[&str]) -> Result<Resolved> {
        let Schema { kind, text, references: mut wanted } = self.ask(path, None)?;
        let mut references = BTreeMap::new();
        while let Some(Reference { name, subject, version }) = wanted.pop() {
            ensure!(references.len() < MOST_REFERENCES, "a schema may refer to at most {MOST_REFERENCES} others");
            if let std::collections::btree_map::Entry::Vacant(place) = references.entry(name) {
                let found: Schema = self.ask(&["subjects", &subject, "versions", &version.to_string()], None)?;
                place.insert(found.text);
                wanted.extend(found.references);
            }
        }
        Ok(Resolved { kind, text, references })
    }

    /// Returns the schema's id and its version. One that is already there needs no right to write.
    pub fn register(&self, subject: &str, schema: &Schema) -> Result<(u32, i64)> {
        #[derive(Deserialize)]
        struct Found {
            id: u32,
            version: i64,
        }
        let look_up = || self.ask::<Found>(&["subjects", subject], Some(schema));
        let found = match look_up() {
            Err(error) if error.is::<Unknown>() => {
                self.ask::<serde_json::Value>(&["subjects", subject, "versions"], Some(schema))?;
                look_up()
            }
            other => other,
        };
        found.map(|found| (found.id, found.version))
    }

    fn ask<T: DeserializeOwned>(&self, path: &[&str], body: Option<&Schema>) -> Result<T> {
        let mut attempt = 0;
        loop {
            let trouble = match self.send(&self.addresses[attempt % self.addresses.len()], path, body) {
                Ok((status, answer)) => {
                    let Refusal { error_code, message } = serde_json::from_slice(&answer).unwrap_or_default();
                    match (status.as_u16(), serde_json::from_slice(&answer)) {
                        (200, Ok(found)) => return Ok(found),
                        (200, Err(_)) => "its answer is not a registry's".to_owned(),
                        (404, _) if error_code / 100 == 404 => bail!(Unknown(path.join("/"))),
                        (401 | 403, _) => bail!("the schema registry refused the credentials: {status}"),
                        (409 | 422, _) => bail!("the schema registry refused {}: {message}", path.join("/")),
                        _ => format!("it answers {status}"),
                    }
                }
                Err(error) => format!("{error:#}"),
            };
            attempt += 1;
            match &self.signals {
                _ if attempt < self.addresses.len() => continue,
                None => bail!("cannot reach the schema registry: {trouble}"),
                Some(signals) if signals.stopping() => bail!(Interrupted),
                Some(_) if attempt == self.addresses.len() => {
                    tracing::warn!("table `{}`: waiting for the schema registry: {trouble}", self.table);
                }
                Some(_) => {}
            }
            std::thread::sleep(PAUSE);
        }
    }

    fn send(&self, address: &Url, path: &[&str], body: Option<&Schema>) -> Result<(StatusCode, Vec<u8>)> {
        let mut url = address.clone();
        url.path_segments_mut().ok().context("the URL has no path")?.pop_if_empty().extend(path);
        let mut request = match body {
            Some(schema) => self.client.post(url).json(schema),
            // A version that was deleted softly may still be referred to.
            None if path.last() == Some(&"latest") => self.client.get(url).query(&[("format", "serialized")]),
            None => self.client.get(url).query(&[("format", "serialized"), ("deleted", "true")]),
        };
        if let Some(user_info) = &self.user_info {
            let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
            request = request.basic_auth(user, Some(password));
        }
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        // The URL may hold a password.
        let response = request.send().map_err(reqwest::Error::without_url)?;
        let (status, mut answer) = (response.status(), Vec::new());
        response.take(ANSWER_BYTES).read_to_end(&mut answer)?;
        Ok((status, answer))
    }
}
