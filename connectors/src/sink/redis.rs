//! Each key's row as a Redis hash.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryBuilder, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use redis::{Client, Cmd, Connection, ConnectionLike, IntoConnectionInfo, RedisResult, Value};

use super::KeyValueStore;
use super::publish::{Message, Messages, Pack, Patience, Publishing};
use super::text::as_text;

pub const OPTIONS: &[&str] = &["url", "username", "password", "key-prefix", "ttl"];
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Refusals that end by themselves, or when a failover does.
const PASSING: [&str; 5] = ["LOADING", "BUSY", "READONLY", "MASTERDOWN", "NOREPLICAS"];

pub fn pack(publishing: &Publishing) -> Result<Box<dyn Pack>> {
    let options = publishing.options;
    let prefix = options.text("key-prefix")?.unwrap_or_else(|| format!("{}:", options.table));
    Ok(Box::new(Hashes { prefix, key: publishing.key.to_vec() }))
}

/// A message's value is its whole `HSET` command.
struct Hashes {
    prefix: String,
    key: Vec<usize>,
}

fn as_bytes(column: &ArrayRef) -> Result<ArrayRef> {
    let column = if column.data_type().is_binary() { Arc::clone(column) } else { as_text(column)? };
    Ok(cast(&column, &DataType::BinaryView)?)
}

impl Pack for Hashes {
    fn pack(&self, rows: &RecordBatch) -> Result<Messages> {
        let columns = rows.columns().iter().map(as_bytes).collect::<Result<Vec<_>>>()?;
        let columns: Vec<_> = columns.iter().map(|column| column.as_binary_view()).collect();
        let (mut keys, mut values) = (LargeBinaryBuilder::new(), LargeBinaryBuilder::new());
        let (mut key, mut command, mut packed) = (Vec::new(), Cmd::new(), Vec::new());
        for row in 0..rows.num_rows() {
            key.clear();
            key.extend(self.prefix.bytes());
            for (place, &column) in self.key.iter().enumerate() {
                key.extend((place > 0).then_some(b':'));
                for &byte in columns[column].value(row) {
                    // Or `a:b`, `c` and `a`, `b:c` would be one key.
                    key.extend((self.key.len() > 1 && b":\\".contains(&byte)).then_some(b'\\'));
                    key.push(byte);
                }
            }
            command.clear();
            command.arg("HSET").arg(&key[..]);
            for (field, column) in rows.schema_ref().fields().iter().zip(&columns) {
                if column.is_valid(row) {
                    command.arg(field.name()).arg(column.value(row));
                }
            }
            packed.clear();
            command.write_packed_command(&mut packed);
            keys.append_option(self.key.iter().all(|&column| columns[column].is_valid(row)).then_some(&key));
            values.append_value(&packed);
        }
        Ok(Messages { keys: Some(keys.finish()), values: values.finish() })
    }

    fn flaw(&self, key: Option<&[u8]>, _: Option<&[u8]>) -> Option<String> {
        key.is_none().then(|| "a column of its primary key is NULL".into())
    }
}

pub struct Redis {
    client: Client,
    connection: Option<Connection>,
    patience: Patience,
    ttl_ms: Option<u64>,
    fence: Option<Fence>,
}

/// A key that holds the epoch of the job's latest run, so that an earlier one cannot write over it.
struct Fence {
    key: String,
    epoch: u64,
}

fn connect(client: &Client) -> RedisResult<Connection> {
    let connection = client.get_connection_with_timeout(TIMEOUT)?;
    connection.set_read_timeout(Some(TIMEOUT))?;
    connection.set_write_timeout(Some(TIMEOUT))?;
    Ok(connection)
}

/// A server that will not say gets the benefit of the doubt.
fn may_forget(connection: &mut Connection) -> bool {
    redis::cmd("INFO").arg("persistence").query::<String>(connection).is_ok_and(|info| info.contains("aof_enabled:0"))
}

impl Redis {
    pub fn open(publishing: &Publishing) -> Result<Self> {
        let options = publishing.options;
        // The error's own text could show a password.
        let Ok(address) = options.required("url")?.into_connection_info() else {
            bail!(options.error("url", "'url' must be like redis://host:6379/0, or rediss:// for TLS"))
        };
        let mut login = address.redis_settings().clone();
        if let Some(username) = options.text("username")? {
            login = login.set_username(username);
        }
        if let Some(password) = options.text("password")? {
            login = login.set_password(password);
        }
        let mut redis = Self {
            client: Client::open(address.set_redis_settings(login))?,
            connection: None,
            patience: publishing.patience("Redis"),
            ttl_ms: options.duration("ttl")?.map(|ttl| ttl.as_millis() as u64).filter(|&ttl| ttl > 0),
            fence: publishing
                .epoch
                .map(|epoch| Fence { key: format!("samestream:{}-{:016x}", options.table, publishing.writer), epoch }),
        };
        redis.write(&[])?;
        if redis.connection.as_mut().is_some_and(may_forget) {
            let risk = "after a restart it may serve old rows, until their keys next change";
            tracing::warn!("sink `{}`: Redis has `appendonly` off, so {risk}", options.table);
        }
        Ok(redis)
    }

    /// `None` if a later run has begun. One that does so meanwhile makes the server drop the transaction.
    fn attempt(&mut self, transaction: &[u8], count: usize) -> RedisResult<Option<Value>> {
        let mut connection = self.connection.take().map_or_else(|| connect(&self.client), Ok)?;
        if let Some(Fence { key, epoch }) = &self.fence {
            let (latest,): (Option<u64>,) =
                redis::pipe().cmd("WATCH").arg(key).ignore().get(key).query(&mut connection)?;
            if latest > Some(*epoch) {
                return Ok(None);
            }
        }
        let mut answers = connection.req_packed_commands(transaction, 0, count)?;
        let outcome = answers.pop().unwrap_or(Value::Nil);
        Value::Array(answers).extract_error()?;
        let outcome = outcome.extract_error()?;
        self.connection = Some(connection);
        Ok(Some(outcome))
    }

    /// The transaction does the same if repeated, so it is until the server has carried it out.
    fn transact(&mut self, transaction: &[u8], count: usize) -> Result<()> {
        self.patience.clone().until(|| match self.attempt(transaction, count) {
            Ok(None) => bail!("another process is running on this state"),
            Ok(Some(Value::Nil)) => Ok(Err("another process is writing".into())),
            Ok(Some(_)) => Ok(Ok(())),
            Err(error) if error.is_io_error() || error.code().is_some_and(|code| PASSING.contains(&code)) => {
                std::thread::sleep(RETRY_PAUSE);
                Ok(Err(error.to_string()))
            }
            Err(error) if error.is_cluster_error() => bail!("Redis Cluster is not supported: {error}"),
            Err(error) => bail!("Redis refused: {error}"),
        })
    }
}

impl KeyValueStore for Redis {
    /// In a transaction, so that no reader finds a hash gone or half written.
    fn write(&mut self, changes: &[Message]) -> Result<()> {
        let (mut commands, mut command) = (redis::cmd("MULTI").get_packed_command(), Cmd::new());
        let mut count = 2 + changes.len();
        for (key, fields) in changes {
            command.clear();
            command.arg("DEL").arg(key).write_packed_command(&mut commands);
            let Some(fields) = fields else { continue };
            commands.extend_from_slice(fields);
            if let Some(ttl_ms) = self.ttl_ms {
                command.clear();
                command.arg("PEXPIRE").arg(key).arg(ttl_ms).write_packed_command(&mut commands);
            }
            count += 1 + usize::from(self.ttl_ms.is_some());
        }
        if let Some(Fence { key, epoch }) = &self.fence {
            redis::cmd("SET").arg(key).arg(epoch).write_packed_command(&mut commands);
            count += 1;
        }
        redis::cmd("EXEC").write_packed_command(&mut commands);
        self.transact(&commands, count)
    }
}
