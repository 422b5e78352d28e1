//! Generated rows. Each value is a function of the seed, the column's name and the row's number, so
//! a job resumes and replays them like any other log.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, StringViewArray, UInt64Array};
use arrow::compute::{CastOptions, cast_with_options, nullif, take};
use arrow::datatypes::{DataType, Field, SchemaRef};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::options::Options;
use crate::source::{Backlog, Chunk, Demand, Opening, Partition, Records, Request, Source, Status};
use crate::{json, timestamp};

pub const OPTIONS: &[&str] = &["rows-per-second", "number-of-rows", "seed", "fields."];
const FIELD_OPTIONS: [&str; 9] = ["kind", "start", "min", "max", "length", "values", "null-rate", "step", "max-past"];
const CHUNK_ROWS: u64 = 8192;
/// 2025-01-01, since a start taken from the clock could not be replayed.
const DEFAULT_START: timestamp::Instant = (1_735_689_600, 0);

enum Pattern {
    Sequence {
        start: i64,
    },
    Integers {
        min: i64,
        max: i64,
    },
    Floats {
        min: f64,
        max: f64,
    },
    Booleans,
    Hex {
        length: usize,
    },
    OneOf(ArrayRef),
    /// In nanoseconds, but for `start`.
    Times {
        start: i64,
        step: i128,
        max_past: i128,
        tick: i128,
    },
}

struct Generator {
    pattern: Pattern,
    data_type: DataType,
    seed: u64,
    null_rate: f64,
}

impl Generator {
    fn new(field: &Field, options: &Options, seed: u64, rate: u64) -> Result<Self> {
        let key = |option: &str| format!("fields.{}.{option}", field.name());
        let data_type = field.data_type().clone();
        let sequence = options.choice(&key("kind"), &[("random", false), ("sequence", true)])?.unwrap_or(false);
        let pattern = match (options.text(&key("values"))?, &data_type) {
            (Some(values), _) => {
                let (values, failures) =
                    json::from_text(values.split(',').map(|value| Some(value.trim())), &data_type, None)?;
                failures.first().map_or(Ok(()), |(_, reason)| Err(options.error(&key("values"), reason)))?;
                Pattern::OneOf(values)
            }
            (_, DataType::Timestamp(unit, zone)) => {
                let zone = zone.as_deref().map(str::parse).transpose()?;
                let parse = |text: &str| timestamp::in_unit(timestamp::parse(text.as_bytes(), zone.as_ref())?, *unit);
                let nanos =
                    |option| anyhow::Ok(options.duration(&key(option))?.map(|duration| duration.as_nanos() as i128));
                Pattern::Times {
                    start: options
                        .read(&key("start"), "a timestamp", parse)?
                        .or(timestamp::in_unit(DEFAULT_START, *unit))
                        .unwrap_or(0),
                    step: nanos("step")?.unwrap_or(1_000_000_000 / i128::from(rate)),
                    max_past: nanos("max-past")?.unwrap_or(0),
                    tick: timestamp::nanos_in(*unit).into(),
                }
            }
            _ if sequence => Pattern::Sequence { start: options.number(&key("start"))?.unwrap_or(0) },
            (_, DataType::Boolean) => Pattern::Booleans,
            (_, DataType::Utf8View) if options.text(&key("max"))?.is_none() => {
                Pattern::Hex { length: options.number::<u16>(&key("length"))?.unwrap_or(16).into() }
            }
            (_, whole) if whole.is_integer() || *whole == DataType::Utf8View => {
                let most = whole.primitive_width().map_or(i64::MAX, |bytes| i64::MAX >> (64 - 8 * bytes));
                let (min, max) =
                    (options.number(&key("min"))?.unwrap_or(0), options.number(&key("max"))?.unwrap_or(most));
                ensure!(min <= max, options.error(&key("min"), "'min' is above 'max'"));
                Pattern::Integers { min, max }
            }
            (_, number) if number.is_numeric() => Pattern::Floats {
                min: options.number(&key("min"))?.unwrap_or(0.0),
                max: options.number(&key("max"))?.unwrap_or(1.0),
            },
            _ => {
                return Err(options
                    .error("connector", format!("datagen cannot make `{}` without '{}'", field.name(), key("values")))
                    .into());
            }
        };
        let seed = xxh3_64_with_seed(field.name().as_bytes(), seed);
        Ok(Self { pattern, data_type, seed, null_rate: options.number(&key("null-rate"))?.unwrap_or(0.0) })
    }

    fn column(&self, rows: std::ops::Range<u64>) -> Result<ArrayRef> {
        let random = |row: u64, salt: u64| xxh3_64_with_seed(&row.to_le_bytes(), self.seed.wrapping_add(salt));
        let below = |row, limit: u128| ((u128::from(random(row, 0)) * limit) >> 64) as i128;
        let share = |row, salt| (random(row, salt) >> 11) as f64 / (1u64 << 53) as f64;
        let integers = |value: &dyn Fn(u64) -> i128| {
            Arc::new(Int64Array::from_iter_values(rows.clone().map(|row| value(row) as i64)))
        };
        let values: ArrayRef = match &self.pattern {
            Pattern::Sequence { start } => integers(&|row| i128::from(*start) + i128::from(row)),
            Pattern::Integers { min, max } => {
                integers(&|row| i128::from(*min) + below(row, u128::from(max.abs_diff(*min)) + 1))
            }
            Pattern::Times { start, step, max_past, tick } => integers(&|row| {
                i128::from(*start) + i128::from(row) * step / tick - below(row, (max_past / tick) as u128 + 1)
            }),
            Pattern::Floats { min, max } => {
                Arc::new(Float64Array::from_iter_values(rows.clone().map(|row| min + share(row, 0) * (max - min))))
            }
            Pattern::Booleans => Arc::new(rows.clone().map(|row| Some(share(row, 0) < 0.5)).collect::<BooleanArray>()),
            Pattern::Hex { length } => Arc::new(StringViewArray::from_iter_values(rows.clone().map(|row| {
                (2..)
                    .flat_map(|salt| format!("{:016x}", random(row, salt)).into_bytes())
                    .take(*length)
                    .map(char::from)
                    .collect::<String>()
            }))),
            Pattern::OneOf(values) => take(
                values,
                &UInt64Array::from_iter_values(rows.clone().map(|row| below(row, values.len() as u128) as u64)),
                None,
            )?,
        };
        let values =
            cast_with_options(&values, &self.data_type, &CastOptions { safe: false, ..CastOptions::default() })?;
        Ok(if self.null_rate > 0.0 {
            nullif(&values, &rows.map(|row| Some(share(row, 1) < self.null_rate)).collect())?
        } else {
            values
        })
    }
}

struct Datagen {
    schema: SchemaRef,
    generators: Vec<Generator>,
    next: u64,
    /// Where its pace would have it be, as of the last poll.
    due: u64,
    total: Option<u64>,
    /// Rows a second, if they are paced.
    rate: Option<u64>,
    /// The clock and row at the first poll.
    began: Option<(i64, u64)>,
    identity: u64,
}

pub fn open(request: &Request, opening: &Opening) -> Result<Box<dyn Source>> {
    let options = &request.options;
    let field_keys = request
        .declared
        .fields()
        .iter()
        .flat_map(|field| FIELD_OPTIONS.map(|option| format!("fields.{}.{option}", field.name())));
    let field_keys: Vec<_> = field_keys.collect();
    let others = options.values.keys().filter(|key| !key.starts_with("fields."));
    options.allow(&field_keys.iter().chain(others).map(String::as_str).collect::<Vec<_>>(), "a datagen source")?;
    let rate = options.number::<std::num::NonZeroU64>("rows-per-second")?.map_or(10_000, u64::from);
    let (seed, total) = (options.number("seed")?.unwrap_or(0), options.number("number-of-rows")?);
    ensure!(
        total.is_some() || !opening.replay,
        options.error("connector", "datagen needs 'number-of-rows' to be replayed")
    );
    let mut identity = seed ^ rate.rotate_left(32);
    for key in options.values.keys().filter(|key| key.starts_with("fields.")) {
        identity = xxh3_64_with_seed(format!("{key}={}", options.required(key)?).as_bytes(), identity);
    }
    let (next, stored) =
        opening.position.map_or(Ok((0, identity)), |position| serde_json::from_value(position.clone()))?;
    ensure!(stored == identity, "the datagen options have changed, so these are other rows than the checkpoint's");
    Ok(Box::new(Datagen {
        schema: request.schema.clone(),
        generators: request
            .schema
            .fields()
            .iter()
            .map(|field| Generator::new(field, options, seed, rate))
            .collect::<Result<_>>()?,
        next,
        due: next,
        total,
        rate: (!opening.replay).then_some(rate),
        began: None,
        identity,
    }))
}

struct From(u64);

impl Records for From {
    fn position(&self, row: usize) -> String {
        format!("generated row {}", self.0 + row as u64)
    }
}

impl Source for Datagen {
    fn poll(&mut self, demand: &Demand) -> Result<Vec<Chunk>> {
        let (began_ms, first) = *self.began.get_or_insert((demand.now_ms, self.next));
        let paced =
            self.rate.map(|rate| first + ((demand.now_ms - began_ms).max(0) as u64).saturating_mul(rate) / 1000);
        let end =
            [paced, self.total].into_iter().flatten().fold(self.next + demand.rows as u64, u64::min).max(self.next);
        self.due = paced.map_or(end, |paced| paced.min(self.total.unwrap_or(paced)).max(end));
        let starts: Vec<_> = (std::mem::replace(&mut self.next, end)..end).step_by(CHUNK_ROWS as usize).collect();
        let chunk = |start: u64| {
            let end = end.min(start + CHUNK_ROWS);
            let columns =
                self.generators.iter().map(|generator| generator.column(start..end)).collect::<Result<_>>()?;
            let rows = json::batch(&self.schema, columns, (end - start) as usize)?;
            Ok(Chunk { partition: 0, rows, faults: Vec::new(), received_ms: None, records: Box::new(From(start)) })
        };
        starts.into_par_iter().map(chunk).collect()
    }

    fn status(&self) -> Status {
        let ended = self.total.is_some_and(|total| self.next >= total);
        Status {
            partitions: vec![Partition {
                name: "datagen".into(),
                backlog: Backlog::Some,
                lag: Some(self.due - self.next),
            }],
            caught_up: ended || self.total.is_none(),
            ended,
            progress: self.total.map(|total| (self.next, total)),
            ..Status::default()
        }
    }

    fn position(&self) -> Result<serde_json::Value> {
        Ok(serde_json::json!([self.next, self.identity]))
    }
}
