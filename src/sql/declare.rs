//! From a `CREATE TABLE` to a [`Table`].

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};
use datafusion_sql::sqlparser::ast::Ident;
use itertools::Itertools;
use samestream_connectors::format::RecordFormat;
use samestream_connectors::options::Options;
use samestream_connectors::source::holds_changes;
use samestream_operators::time::tick_of;

use super::catalog::Catalog;
use super::changes::Changes;
use super::checks::{self, Check};
use super::error::{Problem, Result, did_you_mean};
use super::scalar::{interval_length, usual_type};
use super::syntax::{ColumnDefinition, Content, TableDefinition};
use super::table::{Origin, Table};

pub fn options(definition: &TableDefinition, catalog: &Catalog) -> Result<Options> {
    let mut values = BTreeMap::new();
    for (key, value) in &definition.options {
        if values.insert(key.value.clone(), value.clone()).is_some() {
            return Err(Problem::at(key.span.start, format!("the option '{}' is given twice", key.value)));
        }
    }
    Ok(Options { table: definition.name.value.clone(), values, variables: catalog.variables.clone() })
}

/// For a table that declares no stored column, those of its formats' schemas.
fn columns_from_schema<'a>(
    definition: &TableDefinition,
    options: &Options,
    catalog: &Catalog,
) -> Result<Vec<ColumnDefinition<'a>>> {
    if definition.columns.iter().any(|column| matches!(column.content, Content::Payload(_))) {
        return Ok(Vec::new());
    }
    let (place, mut columns) = (definition.name.span, Vec::new());
    let prefix = options.text("key.fields-prefix")?.unwrap_or_default();
    for (format, prefix) in [(RecordFormat::value(options).ok(), ""), (RecordFormat::key(options)?, &prefix)] {
        let unknown =
            |error| Problem::at(place.start, format!("cannot take the table's columns from its schema: {error:#}"));
        let fields = format.map_or(Ok(None), |format| format.columns(&catalog.zone)).map_err(unknown)?;
        columns.extend(fields.iter().flatten().map(|field| ColumnDefinition {
            name: Ident::with_span(place, format!("{prefix}{}", field.name())),
            content: Content::Payload(field.data_type().clone()),
            not_null: false,
        }));
    }
    Ok(columns.into_iter().unique_by(|column| column.name.value.clone()).collect())
}

pub fn table(definition: &TableDefinition, catalog: &Catalog) -> Result<Table> {
    let options = options(definition, catalog)?;
    let taken = columns_from_schema(definition, &options, catalog)?;
    let columns = taken.iter().chain(&definition.columns).collect_vec();
    let stored = columns.iter().filter_map(|column| match &column.content {
        Content::Payload(data_type) | Content::Metadata(data_type, _) => {
            Some(Field::new(&column.name.value, data_type.clone(), true))
        }
        Content::Computed(_) => None,
    });
    let stored: Fields = stored.collect();
    let (mut fields, mut origins) = (Vec::<Field>::new(), Vec::new());
    for column in &columns {
        let name = &column.name.value;
        if fields.iter().any(|field| field.name() == name) {
            return Err(Problem::at(column.name.span.start, format!("the column `{name}` is declared twice")));
        }
        let (data_type, origin) = match &column.content {
            Content::Payload(data_type) => (data_type.clone(), Origin::Payload),
            Content::Metadata(data_type, key) => (data_type.clone(), Origin::Metadata(key.clone())),
            Content::Computed(tokens) => {
                let (expression, schema) =
                    catalog.expression(tokens, &stored).map_err(|problem| problem.within(tokens))?;
                let expression =
                    catalog.compiler.coerce(expression, &schema).map_err(|problem| problem.within(tokens))?;
                let found = expression.get_type(&schema)?;
                let data_type = match &found {
                    // So that it can be an event time, in the job's zone.
                    DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, _) => {
                        DataType::Timestamp(TimeUnit::Millisecond, catalog.zone.clone())
                    }
                    DataType::Timestamp(..) => DataType::Timestamp(TimeUnit::Microsecond, catalog.zone.clone()),
                    other => usual_type(other).unwrap_or_else(|| other.clone()),
                };
                (
                    data_type.clone(),
                    Origin::Computed(if data_type == found { expression } else { cast(expression, data_type) }),
                )
            }
        };
        fields.push(Field::new(name, data_type, true));
        origins.push(origin);
    }
    if fields.is_empty() {
        return Err(Problem::at(definition.name.span.start, "a table needs columns, or AS and a query"));
    }
    let schema = Arc::new(Schema::new(fields));
    let key_column = |name: &Ident| match find_column(name, schema.fields())? {
        column if matches!(origins[column], Origin::Payload) || !holds_changes(&options) => Ok(column),
        _ => Err(Problem::at(name.span.start, "the key of a changing table is made of its stored columns")),
    };
    let not_null = columns.iter().filter(|column| column.not_null).map(|column| Check::not_null(&column.name.value));
    let mut table = Table {
        checks: not_null.chain(checks::declared(definition, schema.fields(), catalog)?).collect(),
        watermark: watermark(definition, schema.fields(), catalog)?,
        not_null: (0..origins.len()).filter(|&column| columns[column].not_null).collect(),
        primary_key: definition.primary_key.iter().map(key_column).collect::<Result<_>>()?,
        options,
        arrangement: super::sink::Arrangement::of(definition),
        schema,
        origins,
        changes: None,
    };
    if holds_changes(&table.options) {
        if table.primary_key.is_empty() {
            return Err(Problem::at(definition.name.span.start, "a changing table needs PRIMARY KEY (…) NOT ENFORCED"));
        }
        table.changes = Some(Changes::of(&table, catalog)?);
    }
    Ok(table)
}

fn find_column(name: &Ident, fields: &Fields) -> Result<usize> {
    let loose = || fields.iter().position(|field| field.name().eq_ignore_ascii_case(&name.value));
    fields.find(&name.value).map(|(index, _)| index).or_else(loose).ok_or_else(|| {
        let help = did_you_mean(&name.value, fields.iter().map(|field| field.name().as_str()));
        Problem::at(name.span.start, format!("there is no column `{name}`{help}"))
    })
}

fn watermark(definition: &TableDefinition, fields: &Fields, catalog: &Catalog) -> Result<Option<(usize, i64)>> {
    let Some((name, tokens)) = &definition.watermark else { return Ok(None) };
    let wrong = |message: &str| Problem::at(name.span.start, message);
    let index = find_column(name, fields)?;
    tick_of(fields[index].data_type())
        .ok_or_else(|| wrong("an event time must be a TIMESTAMP with at most 6 places"))?;
    let is_time = |side: &Expr| side.try_as_col().is_some_and(|column| column.name == *fields[index].name());
    let usage = || wrong(&format!("write WATERMARK FOR {name} AS {name} - INTERVAL '5' SECOND, with any delay"));
    let delay = match catalog.expression(tokens, fields).map_err(|problem| problem.within(tokens))?.0 {
        time if is_time(&time) => 0,
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) if is_time(&left) => {
            interval_length(&catalog.compiler.constant(&right).ok_or_else(usage)?).map_err(wrong)?
        }
        _ => return Err(usage()),
    };
    if delay < 0 { Err(usage()) } else { Ok(Some((index, delay))) }
}
