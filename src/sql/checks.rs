//! A source's `NOT NULL` and `CHECK`: named conditions whose failing rows are set aside.

use arrow::datatypes::{DataType, Fields, Schema};
use datafusion_common::Column;
use datafusion_common::tree_node::TreeNode;
use datafusion_expr::{Expr, ExprSchemable};
use itertools::Itertools;

use super::catalog::Catalog;
use super::error::{Problem, Result};
use super::scalar::{Compiler, bind_with, column};
use super::syntax::{CheckDefinition, TableDefinition};
use crate::graph::{CheckPlan, ORIGIN};

#[derive(Clone)]
pub struct Check {
    pub name: String,
    /// As SQL, for `explain`.
    text: String,
    reason: String,
    /// True for a row that fails. It reads the table's columns by name.
    fails: Expr,
    /// Whether it is a `CHECK`, which is part of the id of the steps that read the table.
    is_condition: bool,
}

impl Check {
    pub fn not_null(name: &str) -> Self {
        Self {
            name: format!("{name}_not_null"),
            text: format!("{name} IS NOT NULL"),
            reason: format!("`{name}` is NOT NULL, but is missing or null"),
            fails: Expr::Column(Column::new_unqualified(name)).is_null(),
            is_condition: false,
        }
    }

    /// The same, for the rows that do not meet `exempt`.
    pub fn unless(self, exempt: Expr) -> Self {
        Self { fails: exempt.is_not_true().and(self.fails), ..self }
    }

    pub fn reads(&self, name: &str) -> bool {
        self.fails.column_refs().iter().any(|used| used.name == name)
    }

    /// `rows` has the columns that it reads, and the origin last.
    pub fn plan(&self, rows: &Schema, compiler: &Compiler) -> Result<CheckPlan> {
        let fails = bind_with(self.fails.clone(), |used| Ok(rows.index_of(&used.name)?))?;
        let origin = rows.fields().len() - 1;
        Ok(CheckPlan {
            name: self.name.clone(),
            text: self.text.clone(),
            reason: self.reason.clone(),
            failing: compiler.calc(rows, Some(fails), vec![(ORIGIN.to_owned(), column(origin))], Some(origin))?,
        })
    }
}

/// What the checks add to the meaning of a scan: nothing if there is no `CHECK`. Names and order do not count.
pub fn meaning(checks: &[Check], definition: impl Fn(&str) -> String) -> String {
    let one = |check: &Check| {
        let columns = check.fails.column_refs().into_iter().map(|used| definition(&used.name)).sorted().collect_vec();
        format!(" unless {} of {columns:?}", check.fails)
    };
    checks.iter().filter(|check| check.is_condition).map(one).sorted().join("")
}

/// The table's `CHECK`s. One without a name is called after its column, or else its table.
pub fn declared(table: &TableDefinition, fields: &Fields, catalog: &Catalog) -> Result<Vec<Check>> {
    let not_null = fields.iter().map(|field| Check::not_null(field.name()).name);
    let mut taken = not_null.collect_vec();
    for name in table.checks.iter().filter_map(|check| check.name.as_ref()) {
        if taken.contains(&name.value) {
            return Err(Problem::at(name.span.start, format!("another check has the name `{}`", name.value)));
        }
        taken.push(name.value.clone());
    }
    let declare = |check: &CheckDefinition| {
        let name = check.name.as_ref().map(|name| name.value.clone()).unwrap_or_else(|| {
            let stem = format!("{}_check", check.column.as_ref().unwrap_or(&table.name).value);
            let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
            let name = names.find(|name| !taken.contains(name)).unwrap_or(stem);
            taken.push(name.clone());
            name
        });
        condition(name, check, fields, catalog).map_err(|problem| problem.within(check.condition))
    };
    table.checks.iter().map(declare).collect()
}

fn condition(name: String, check: &CheckDefinition, fields: &Fields, catalog: &Catalog) -> Result<Check> {
    let (written, schema) = catalog.expression(check.condition, fields)?;
    let looks_further = |part: &Expr| {
        use Expr::{AggregateFunction, Exists, InSubquery, ScalarSubquery, SetComparison, WindowFunction};
        Ok(matches!(
            part,
            AggregateFunction(_) | WindowFunction(_) | Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_)
        ))
    };
    if written.exists(looks_further)? {
        return Err(Problem::new("a CHECK sees one row, so it can hold no aggregate, window or subquery"));
    }
    let text = written.human_display().to_string();
    let holds = catalog.compiler.coerce(written, &schema)?;
    if holds.get_type(&schema)? != DataType::Boolean {
        return Err(Problem::new("a CHECK needs a condition, such as amount > 0"));
    }
    // Compiled once here, where a fault still has its place in the file.
    let bound = bind_with(holds.clone(), |used| schema.index_of_column(used))?;
    catalog.compiler.calc(schema.as_arrow(), Some(bound), Vec::new(), None)?;
    let reason = format!("it fails the check `{name}`: {text}");
    Ok(Check { name, text, reason, fails: holds.is_false(), is_condition: true })
}
