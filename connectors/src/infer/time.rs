//! Finds the columns that hold times, the likeliest event time among them, and its disorder.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use itertools::Itertools;

use super::Table;
use super::shape::{Shape, TEXT, field};
use crate::files::file::Listed;
use crate::source::{Demand, Opening, Request, Signals};
use crate::time_pattern::TimePattern;
use crate::timestamp::{self, Instant};

const ROWS_A_FILE: usize = 50_000;
/// The years 2000 to 2100, in which a number may be a time.
const RECENT: std::ops::Range<f64> = 946_684_800.0..4_102_444_800.0;
/// Words in a time's name, those of an event's own time first.
const WORDS: [&str; 10] = ["event", "ts", "timestamp", "created", "time", "datetime", "at", "date", "epoch", "dt"];

/// One way to read a column as times.
struct Clock {
    column: String,
    /// The option that it needs.
    option: Option<(&'static str, String)>,
    is_date: bool,
    has_gaps: bool,
    /// The most by which a row was older than one before it in its file.
    disorder_ms: i64,
}

pub struct EventTime {
    pub column: String,
    pub disorder_ms: i64,
}

/// A column's values in each file.
type Values<'a> = [Vec<Option<&'a str>>];

fn rank(name: &str) -> Option<usize> {
    let spaced: String = name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain([c])).collect();
    let (spaced, lower) = (spaced.to_lowercase(), name.to_lowercase());
    let has =
        |word: &&str| [&spaced, &lower].iter().any(|name| name.split(|c: char| !c.is_alphabetic()).contains(word));
    WORDS.iter().position(has).filter(|_| !has(&"id"))
}

impl Clock {
    /// `None` unless every value reads.
    fn of(column: &str, values: &Values, read: impl Fn(&str) -> Option<Instant>) -> Option<Self> {
        let mut disorder_ms = 0;
        for file in values {
            let mut newest = i64::MIN;
            for text in file.iter().flatten() {
                let time = timestamp::in_unit(read(text)?, TimeUnit::Millisecond)?;
                newest = newest.max(time);
                disorder_ms = disorder_ms.max(newest - time);
            }
        }
        let has_gaps = values.iter().flatten().any(Option::is_none);
        Some(Self { column: column.to_owned(), option: None, is_date: false, has_gaps, disorder_ms })
    }

    fn all_of(column: &str, shape: &Shape, values: &Values) -> Vec<Self> {
        let Some(first) = values.iter().flatten().flatten().next() else { return Vec::new() };
        let plain = || Self::of(column, values, |text| timestamp::parse(text.as_bytes(), None));
        let needing = |key, value: &str, clock: Self| Self { option: Some((key, value.to_owned())), ..clock };
        if let Shape::Scalar(own @ (DataType::Timestamp(..) | DataType::Date32)) = shape {
            return plain().map(|clock| Self { is_date: *own == DataType::Date32, ..clock }).into_iter().collect();
        }
        if first.parse::<f64>().is_ok() {
            let counted =
                [("s", 1.0), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)].into_iter().find_map(|(unit, per_second)| {
                    let read = |text: &str| {
                        let seconds =
                            Some(text.parse::<f64>().ok()? / per_second).filter(|seconds| RECENT.contains(seconds))?;
                        Some((seconds as i64, (seconds.fract() * 1e3).round() as u32 * 1_000_000))
                    };
                    Self::of(column, values, read).map(|clock| needing("timestamp-unit", unit, clock))
                });
            let spelt = || plain().filter(|_| *shape == TEXT && first.len() == "yyyyMMddHHmmss".len());
            return counted.or_else(spelt).filter(|_| rank(column).is_some()).into_iter().collect();
        }
        let Some(separator) = first.chars().take(3).find(|c| "/.-".contains(*c)) else { return Vec::new() };
        let clocks = ["", " H:mm", " H:mm:ss", " H:mm:ss.SSS", " h:mm a", " h:mm:ss a"];
        let patterned = ["d/M/yyyy", "M/d/yyyy"].iter().cartesian_product(clocks).filter_map(|(date, clock)| {
            let java = date.replace('/', &separator.to_string()) + clock;
            let pattern = TimePattern::new(&java).ok()?;
            let read = |text: &str| pattern.parse(text, None).filter(|(seconds, _)| *seconds > -(1 << 32));
            let found = Self { is_date: clock.is_empty(), ..Self::of(column, values, read)? };
            Some((date, needing("timestamp-format", &java, found)))
        });
        patterned.unique_by(|(date, _)| *date).map(|(_, clock)| clock).collect()
    }
}

impl Table {
    /// Gives the columns that hold times their type, and sets the options that they need.
    pub fn find_times(&mut self, files: &[&Listed]) -> Result<Option<EventTime>> {
        let may_be_time = |(name, shape): &(String, Shape)| match shape {
            Shape::Scalar(own) if own.is_temporal() || *own == DataType::Utf8View || rank(name).is_some() => {
                Some(Field::new(name, own.clone(), true))
            }
            _ => None,
        };
        let schema = Arc::new(Schema::new(self.columns.iter().filter_map(may_be_time).collect_vec()));
        let samples: Vec<_> = files.iter().map(|file| self.read_as_text(file, &schema)).try_collect()?;
        let mut clocks = Vec::new();
        for (place, name) in schema.fields().iter().map(|field| field.name()).enumerate() {
            let values = samples
                .iter()
                .map(|batches| batches.iter().flat_map(|columns| columns[place].as_string_view()).collect());
            match &mut Clock::all_of(name, field(&mut self.columns, name), &values.collect_vec()) {
                two if two.len() > 1 => {
                    let patterns =
                        two.iter().flat_map(|clock| &clock.option).map(|(_, java)| format!("'{java}'")).join(" or ");
                    self.notes.push(format!("{name:?} may have its day or its month first: make it a TIMESTAMP(3), and set 'timestamp-format' to {patterns}"));
                }
                one => clocks.append(one),
            }
        }
        // A pattern holds for every TIMESTAMP of the table.
        let any_plain = clocks.iter().any(|clock| clock.option.is_none() && !clock.is_date);
        let is_patterned = |clock: &Clock| matches!(clock.option, Some(("timestamp-format", _)));
        let is_stated = self.options.values.contains_key("timestamp-format");
        clocks.retain(|clock| !((any_plain && is_patterned(clock)) || (is_stated && clock.option.is_some())));
        clocks.sort_by_key(|clock| {
            (clock.has_gaps, clock.is_date, rank(&clock.column).unwrap_or(WORDS.len()), clock.disorder_ms)
        });
        let option = clocks.iter().find_map(|clock| clock.option.clone());
        clocks.retain(|clock| {
            clock.option == option || (clock.option.is_none() && !matches!(option, Some(("timestamp-format", _))))
        });
        option.iter().for_each(|(key, value)| self.set(key, value));
        for (order, clock) in clocks.iter().enumerate() {
            let (shape, is_fine) = (
                field(&mut self.columns, &clock.column),
                matches!(&clock.option, Some((_, unit)) if unit == "us" || unit == "ns"),
            );
            let unit = match shape {
                // An event time has at most six places.
                Shape::Scalar(DataType::Timestamp(unit, _)) if order == 0 => TimeUnit::Microsecond.min(*unit),
                Shape::Scalar(own) if own.is_temporal() && order > 0 => continue,
                _ if is_fine => TimeUnit::Microsecond,
                _ => TimeUnit::Millisecond,
            };
            *shape = Shape::Scalar(DataType::Timestamp(unit, None));
        }
        Ok(clocks.into_iter().next().map(|Clock { column, disorder_ms, .. }| EventTime { column, disorder_ms }))
    }

    /// The file's first rows, as a job would read them, less those that it would set aside.
    fn read_as_text(&self, file: &Listed, schema: &Arc<Schema>) -> Result<Vec<Vec<ArrayRef>>> {
        let declared = self.columns.iter().map(|(name, _)| Field::new(name, DataType::Null, true));
        let request = Request {
            primary_key: Vec::new(),
            options: self.options.clone(),
            schema: schema.clone(),
            metadata: Vec::new(),
            time: None,
            times: i64::MIN..i64::MAX,
            declared: Arc::new(Schema::new(declared.collect_vec())),
            filters: Vec::new(),
        };
        let signals = Arc::new(Signals::stopped_by(Arc::default()));
        let opening = Opening { position: None, signals: &signals, memory_bytes: 0, replay: false };
        let mut source = crate::files::open_one(file, &request, &opening)?;
        let (mut batches, mut rows) = (Vec::new(), 0);
        while rows < ROWS_A_FILE && !source.status().ended {
            for chunk in source.poll(&Demand { rows: ROWS_A_FILE / 4, held: &[], now_ms: 0 })? {
                let mut is_good = vec![true; chunk.rows.num_rows()];
                chunk.faults.iter().for_each(|(row, _)| is_good[*row] = false);
                rows += is_good.len();
                let good = arrow::compute::filter_record_batch(&chunk.rows, &is_good.into())?;
                batches.push(good.columns().iter().map(|column| cast(column, &DataType::Utf8View)).try_collect()?);
            }
        }
        Ok(batches)
    }
}
