//! From a query and what is declared of its sink to a [`SinkPlan`].

use std::iter::zip;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion_expr::LogicalPlan;
use datafusion_sql::sqlparser::ast::Ident;
use datafusion_sql::sqlparser::tokenizer::Location;
use itertools::Itertools;
use samestream_connectors::options::Options;
use samestream_connectors::sink::{SinkKind, column_named};

use super::Planner;
use super::error::{Problem, Result};
use super::lower::Query;
use super::syntax::TableDefinition;
use crate::graph::SinkPlan;

/// The columns that a table's definition sets apart, as it names them.
#[derive(Clone, Default)]
pub struct Arrangement {
    key: Vec<Ident>,
    partition_by: Vec<Ident>,
    /// Where its first `CHECK` is.
    check: Option<Location>,
}

impl Arrangement {
    pub fn of(definition: &TableDefinition) -> Self {
        let check = definition.checks.first().and_then(|check| check.condition.first()).map(|token| token.span.start);
        Self { key: definition.primary_key.clone(), partition_by: definition.partition_by.clone(), check }
    }
}

fn places(names: &[Ident], schema: &Schema) -> Result<Vec<usize>> {
    let place =
        |name: &Ident| column_named(schema, &name.value).map_err(|message| Problem::at(name.span.start, message));
    Ok(names.iter().map(place).collect::<Result<Vec<_>>>()?.into_iter().unique().collect())
}

impl Planner {
    pub(super) fn add_sink(
        &mut self,
        name: &str,
        options: Option<Options>,
        arrangement: &Arrangement,
        plan: &LogicalPlan,
    ) -> Result<()> {
        // A replay names a folder after each sink.
        if name.is_empty() || name.starts_with(['.', '_']) || name.contains(['/', '\\']) {
            return Err(Problem::near(name, "a sink's name must not start with `.` or `_`, or hold a slash"));
        }
        if let Some(place) = arrangement.check {
            return Err(Problem::at(place, "only a source can have a CHECK: filter a sink's rows with WHERE"));
        }
        let target = options.map(|options| SinkKind::of(&options).map(|kind| (kind, options))).transpose()?;
        let (written, mut key) = (plan.schema().as_arrow(), Vec::new());
        if let Some((kind, options)) = &target {
            key = places(&arrangement.key, written)?;
            key.retain(|_| kind.is_keyed());
            kind.check_columns(options, written, &key)?;
        }
        let is_served = matches!(target, Some((SinkKind::Serve, _)));
        let Query { node, columns, weight, time } =
            self.graph.add_query(plan, &key, is_served, &self.catalog.compiler)?;
        if let Some((kind, options)) = target.as_ref().filter(|_| weight.is_some()) {
            kind.check_deletes(options)?;
        }
        let field = |(field, &column): (&Arc<Field>, &usize)| {
            self.graph.nodes[node].schema.field(column).clone().with_name(field.name())
        };
        let schema = Arc::new(Schema::new(written.fields().iter().zip(&columns).map(field).collect_vec()));
        let partition_by = places(&arrangement.partition_by, &schema)?;
        for ((kind, _), (name, &column)) in
            target.iter().cartesian_product(zip(&arrangement.partition_by, &partition_by))
        {
            kind.check_partitioning(&schema, &partition_by, column).map_err(|why| Problem::at(name.span.start, why))?;
        }
        self.sinks.push(SinkPlan {
            name: name.to_owned(),
            target,
            node,
            columns,
            schema,
            weight,
            key,
            partition_by,
            time,
        });
        Ok(())
    }
}
