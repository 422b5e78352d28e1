//! From a `CREATE TABLE` to a [`Table`].

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};
use samestream_connectors::options::Options;
use samestream_operators::time::tick_of;

use super::catalog::Catalog;
use super::error::{Problem, Result, did_you_mean};
use super::scalar::{interval_length, usual_type};
use super::syntax::{Content, TableDefinition};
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

pub fn table(definition: &TableDefinition, catalog: &Catalog) -> Result<Table> {
    let stored = definition.columns.iter().filter_map(|column| match &column.content {
        Content::Payload(data_type) | Content::Metadata(data_type, _) => {
            Some(Field::new(&column.name.value, data_type.clone(), true))
        }
        Content::Computed(_) => None,
    });
    let stored: Fields = stored.collect();
    let (mut fields, mut origins) = (Vec::<Field>::new(), Vec::new());
    for column in &definition.columns {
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
    Ok(Table {
        watermark: watermark(definition, schema.fields(), catalog)?,
        not_null: (0..origins.len()).filter(|&column| definition.columns[column].not_null).collect(),
        options: options(definition, catalog)?,
        schema,
        origins,
    })
}

fn watermark(definition: &TableDefinition, fields: &Fields, catalog: &Catalog) -> Result<Option<(usize, i64)>> {
    let Some((name, tokens)) = &definition.watermark else { return Ok(None) };
    let wrong = |message: &str| Problem::at(name.span.start, message);
    let found = fields
        .find(&name.value)
        .map(|(index, _)| index)
        .or_else(|| fields.iter().position(|field| field.name().eq_ignore_ascii_case(&name.value)));
    let unknown = || {
        wrong(&format!(
            "there is no column `{name}`{}",
            did_you_mean(&name.value, fields.iter().map(|field| field.name().as_str()))
        ))
    };
    let index = found.ok_or_else(unknown)?;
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
