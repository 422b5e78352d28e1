//! A declared table, and what it takes to read the columns that a job uses of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_expr::{Expr, TableSource};
use samestream_connectors::options::Options;
use samestream_connectors::source::{Condition, Request, SourceKind};
use samestream_operators::time::{END, SECOND, START};

use super::changes::Changes;
use super::checks::Check;
use super::error::{Problem, Result};
use super::scalar::{Compiler, bind_with, column};
use crate::graph::{ArchivePlan, BadRowLimit, ORIGIN, Refresh, SourcePlan, Timing};

/// The options of every source, whatever its connector.
const SOURCE_OPTIONS: [&str; 7] = [
    "late-rows",
    "idle-timeout",
    "follow-clock",
    "max-bad-rows",
    ArchivePlan::PATH,
    ArchivePlan::ROLLOVER,
    Refresh::OPTION,
];

#[derive(Clone)]
pub enum Origin {
    Payload,
    Metadata(String),
    /// From the other kinds of column.
    Computed(Expr),
}

pub struct Table {
    pub schema: SchemaRef,
    pub origins: Vec<Origin>,
    pub not_null: Vec<usize>,
    /// Those for `not_null` too.
    pub checks: Vec<Check>,
    /// The event time column, and the delay in microseconds.
    pub watermark: Option<(usize, i64)>,
    pub primary_key: Vec<usize>,
    pub options: Options,
    /// For a table whose records are changes.
    pub changes: Option<Changes>,
    /// For when it is a sink.
    pub arrangement: super::sink::Arrangement,
}

impl TableSource for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

/// What a job asks of a table, over all its statements.
#[derive(Default)]
pub struct Usage {
    pub columns: BTreeSet<usize>,
    pub timed: bool,
    /// For each scan, conditions that all its rows must meet.
    pub filters: Vec<Vec<Expr>>,
}

impl Table {
    pub fn name(&self) -> &str {
        &self.options.table
    }

    pub fn source_kind(&self) -> Result<SourceKind> {
        // With no options, it is whatever a replay is given.
        if self.options.values.is_empty() {
            return Ok(SourceKind::Files);
        }
        Ok(SourceKind::of(&self.options, &SOURCE_OPTIONS)?)
    }

    /// As `watermark`. A refreshed table's is its first hidden column.
    pub fn event_time(&self) -> Option<(usize, i64)> {
        self.watermark.or(self.is_refreshed().then_some((self.origins.len(), 0)))
    }

    pub fn payload_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.origins.len()).filter(|&column| matches!(self.origins[column], Origin::Payload))
    }

    /// What a column holds, for the id of the steps that read it.
    pub fn definition(&self, column: usize) -> String {
        let field = self.schema.field(column);
        match &self.origins[column] {
            Origin::Payload => format!("{} {}", field.name(), field.data_type()),
            Origin::Metadata(key) => format!("metadata {key} {}", field.data_type()),
            Origin::Computed(expression) => format!("{expression}"),
        }
    }

    /// What its checks mean for the id of the steps that read it.
    pub fn checks_meaning(&self) -> String {
        let definition = |name: &str| self.schema.index_of(name).map(|column| self.definition(column));
        super::checks::meaning(&self.checks, |name| definition(name).unwrap_or_default())
    }

    pub fn plan_source(&self, usage: &Usage, compiler: &Compiler) -> Result<SourcePlan> {
        let reading = self.plan_reading(usage, compiler)?;
        let (archive, dating) = (self.plan_archive(&reading.request, compiler)?, self.plan_dating(usage, compiler)?);
        Ok(SourcePlan { archive, dating, ..reading })
    }

    /// Without the archive and the dating.
    pub fn plan_reading(&self, usage: &Usage, compiler: &Compiler) -> Result<SourcePlan> {
        let kind = self.source_kind()?;
        let is_checked = |index: usize| self.checks.iter().any(|check| check.reads(self.schema.field(index).name()));
        let is_needed =
            |index: &usize| usage.columns.contains(index) || self.not_null.contains(index) || is_checked(*index);
        let mut columns: Vec<_> = (0..self.origins.len()).filter(is_needed).collect();
        let expression = |index: usize| match &self.origins[index] {
            Origin::Computed(expression) => expression.clone(),
            _ => Expr::Column(datafusion_common::Column::new_unqualified(self.schema.field(index).name())),
        };
        let expressions: Vec<_> = columns.iter().map(|&index| expression(index)).collect();
        let is_read = |index: &usize| {
            expressions
                .iter()
                .any(|each| each.column_refs().iter().any(|used| used.name == *self.schema.field(*index).name()))
        };
        let (mut read, mut metadata): (Vec<_>, _) = (self.payload_columns().filter(is_read).collect(), Vec::new());
        for (index, origin) in self.origins.iter().enumerate() {
            if let Origin::Metadata(key) = origin {
                let field = self.schema.field(index);
                let content = kind
                    .metadata(&self.options, key, field.data_type())
                    .map_err(|message| self.options.error("", format!("column `{}`: {message}", field.name())))?;
                if is_read(&index) {
                    read.push(index);
                    metadata.push(content);
                }
            }
        }
        let project = |columns: &[usize]| {
            self.schema.project(columns).map(Arc::new).map_err(|error| Problem::new(error.to_string()))
        };
        let schema = project(&read)?;
        let hidden = self.hidden_fields();
        let with_origin = Schema::new(
            schema
                .fields()
                .iter()
                .cloned()
                .chain(hidden.iter().cloned().map(Arc::new))
                .chain([Field::new(ORIGIN, DataType::UInt64, true).into()])
                .collect::<Vec<_>>(),
        );
        let mut outputs = Vec::new();
        for (&index, expression) in columns.iter().zip(expressions) {
            outputs.push((
                self.schema.field(index).name().clone(),
                bind_with(expression, |used| Ok(schema.index_of(&used.name)?))?,
            ));
        }
        let origin = read.len() + hidden.len();
        outputs.extend((read.len()..=origin).map(|place| (with_origin.field(place).name().clone(), column(place))));
        columns.extend((self.origins.len()..).take(hidden.len()));
        let place = |index: &usize| columns.binary_search(index).unwrap_or_default();
        let timing = self.timing(self.event_time().map_or((0, 0), |(index, delay)| (place(&index), delay)))?;
        let time =
            self.watermark.filter(|_| usage.timed).and_then(|(time, _)| read.iter().position(|&index| index == time));
        let is_required = |column: &usize| self.not_null.contains(column) || self.primary_key.contains(column);
        let declared =
            self.payload_columns().map(|column| self.schema.field(column).clone().with_nullable(!is_required(&column)));
        let compute = compiler.calc(&with_origin, None, outputs, Some(origin))?;
        Ok(SourcePlan {
            name: self.name().to_owned(),
            kind,
            request: Request {
                filters: self.file_filters(usage, &schema, compiler),
                options: self.options.clone(),
                schema,
                metadata,
                time,
                times: START..END,
                declared: Arc::new(Schema::new(declared.collect::<Vec<_>>())),
                primary_key: self.primary_key.iter().map(|&key| self.schema.field(key).name().clone()).collect(),
            },
            checks: self.checks.iter().map(|check| check.plan(&compute.schema, compiler)).collect::<Result<_>>()?,
            compute,
            shows_payloads: true,
            columns,
            timing: usage.timed.then_some(timing),
            event_time: self.event_time_id(),
            archive: None,
            refresh: self.plan_refresh()?,
            dating: None,
            max_bad_rows: self.options.read("max-bad-rows", "a number of rows, or a share such as '5%'", |text| {
                match text.strip_suffix('%') {
                    Some(percent) => percent
                        .trim()
                        .parse()
                        .ok()
                        .filter(|percent| (0.0..=100.0).contains(percent))
                        .map(BadRowLimit::Percent),
                    None => text.parse().ok().map(BadRowLimit::Rows),
                }
            })?,
        })
    }

    /// A condition that cannot be tested on the columns as they are read excludes nothing.
    fn file_filters(&self, usage: &Usage, read: &Schema, compiler: &Compiler) -> Vec<Vec<Condition>> {
        let condition = |expression: &Expr| {
            let columns =
                expression.column_refs().iter().map(|used| read.index_of(&used.name).ok()).collect::<Option<_>>()?;
            let bound = bind_with(expression.clone(), |used| Ok(read.index_of(&used.name)?)).ok()?;
            let filter = compiler.calc(read, Some(bound), Vec::new(), None).ok()?;
            let may_hold = Arc::new(move |row: &RecordBatch| {
                let mut failed = Vec::new();
                !filter.apply(row, &mut failed).is_ok_and(|kept| kept.num_rows() == 0 && failed.is_empty())
            });
            Some(Condition { columns, may_hold })
        };
        // A change that fails a filter still replaces the row before it.
        let is_plain = |format: &String| ["json", "csv", "parquet"].contains(&format.as_str());
        let filters = usage.filters.iter().filter(|_| self.options.values.get("format").is_none_or(is_plain));
        filters.map(|conditions| conditions.iter().filter_map(condition).collect()).collect()
    }

    fn timing(&self, (column, delay): (usize, i64)) -> Result<Timing> {
        Ok(Timing {
            column,
            delay,
            idle_timeout: self
                .options
                .duration("idle-timeout")?
                .map_or(delay.max(10 * SECOND), |timeout| timeout.as_micros() as i64),
            admit_late: self.options.choice("late-rows", &[("reject", false), ("admit", true)])?.unwrap_or(false),
            follow_clock: self.options.flag("follow-clock")?.unwrap_or(false),
        })
    }
}
