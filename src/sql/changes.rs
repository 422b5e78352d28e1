//! A table whose records are changes, each of which replaces or deletes the row with its key.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::Column;
use datafusion_expr::expr::WindowFunction;
use datafusion_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion_sql::planner::ContextProvider;
use itertools::Itertools;
use samestream_connectors::source::{DELETED, LOG_ORDER};

use super::catalog::Catalog;
use super::checks::Check;
use super::error::Result;
use super::table::{Origin, Table};

pub struct Changes {
    /// Every change: the table's columns, then whether it is a delete, then its place in the log.
    pub log: LogicalPlan,
    /// The table itself: each key's last change, unless that is a delete.
    pub latest: LogicalPlan,
}

impl Changes {
    pub fn of(table: &Table, catalog: &Catalog) -> Result<Self> {
        let hidden = [(DELETED, DataType::Boolean), (LOG_ORDER, DataType::Int64)];
        let (mut fields, mut origins) = (table.schema.fields().to_vec(), table.origins.clone());
        for (name, data_type) in hidden {
            fields.push(Arc::new(Field::new(name, data_type, true)));
            origins.push(Origin::Metadata(name.to_owned()));
        }
        // A delete has nothing but its key.
        let of_key = table.primary_key.iter().map(|&key| Check::not_null(table.schema.field(key).name()));
        let others = table.checks.iter().map(|check| check.clone().unless(Column::new_unqualified(DELETED).into()));
        let log = Table {
            checks: of_key.chain(others).unique_by(|check| check.name.clone()).collect(),
            arrangement: Default::default(),
            not_null: table.primary_key.iter().copied().chain([fields.len() - 1]).collect(),
            schema: Arc::new(Schema::new(fields)),
            origins,
            watermark: table.watermark,
            primary_key: table.primary_key.clone(),
            options: table.options.clone(),
            changes: None,
        };
        let log = LogicalPlanBuilder::scan("changes", Arc::new(log), None)?.build()?;
        let columns: Vec<_> = log.schema().columns().into_iter().map(Expr::Column).collect();
        let (declared, [deleted, order]) = columns.split_last_chunk().expect("two were added");
        let row_number = catalog.get_window_meta("row_number").expect("it is built in");
        let age = Expr::from(WindowFunction::new(row_number, Vec::new()))
            .partition_by(table.primary_key.iter().map(|&column| declared[column].clone()).collect())
            .order_by(vec![order.clone().sort(false, false)])
            .build()?;
        let is_last = Expr::Column(Column::new_unqualified(age.schema_name().to_string())).eq(lit(1i64));
        let latest = LogicalPlanBuilder::from(log.clone())
            .window([age])?
            .filter(is_last.and(deleted.clone().is_not_true()))?
            .project(declared.to_vec())?
            .build()?;
        Ok(Self { log, latest })
    }
}
