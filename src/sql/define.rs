//! `CREATE FUNCTION`, for a job's own functions and for the built-in ones.

use arrow::datatypes::{Field, Fields};
use datafusion_common::tree_node::TreeNode;
use datafusion_expr::{Expr, ExprSchemable, cast};
use itertools::Itertools;

use super::catalog::Catalog;
use super::error::{Problem, Result};
use super::is_assignable;
use super::scalar::bind_with;
use super::syntax::types::type_name;
use super::syntax::{self, FunctionDefinition, Statement, tokens};

const BUILTIN: &str = include_str!("functions/builtin.sql");

impl Catalog {
    pub(super) fn define_builtins(&mut self) -> Result<()> {
        for tokens in tokens::statements(BUILTIN, 0)? {
            if let Statement::CreateFunction(definition) = syntax::statement(&tokens, &self.zone)? {
                self.define(&definition, false)?;
            }
        }
        self.scalars.hide_internals();
        Ok(())
    }

    pub fn create_function(&mut self, definition: &FunctionDefinition) -> Result<()> {
        let FunctionDefinition { name, parameters, body, .. } = definition;
        self.check_new_function(&name.value).map_err(|message| Problem::at(name.span.start, message))?;
        if let Some((twice, _)) = parameters.iter().duplicates_by(|(name, _)| name.value.to_lowercase()).next() {
            return Err(Problem::at(twice.span.start, format!("the parameter `{}` is declared twice", twice.value)));
        }
        let is_typed = parameters.iter().all(|(_, data_type)| !data_type.is_null());
        self.define(definition, is_typed).map_err(|problem| problem.within(body))
    }

    /// A function is known only after its body is planned, so none can call itself.
    fn define(&mut self, definition: &FunctionDefinition, check_types: bool) -> Result<()> {
        let FunctionDefinition { name, parameters, returns, body } = definition;
        let fields: Fields = parameters.iter().map(|(name, of)| Field::new(&name.value, of.clone(), true)).collect();
        let (mut body, schema) = self.expression(body, &fields)?;
        let reads_other_rows = |node: &Expr| {
            let is_subquery = matches!(node, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_));
            Ok(is_subquery || matches!(node, Expr::AggregateFunction(_) | Expr::WindowFunction(_)))
        };
        if body.exists(reads_other_rows)? {
            return Err(Problem::new("a function sees one row: pass it the aggregate or subquery as an argument"));
        }
        if check_types {
            let found = self.compiler.coerce(body.clone(), &schema)?.get_type(&schema)?;
            if let Some(declared) = returns.as_ref().filter(|declared| !is_assignable(&found, declared)) {
                let (declared, found) = (type_name(declared), type_name(&found));
                return Err(Problem::new(format!("`{name}` returns {declared}, but this is {found}: write a CAST")));
            }
        }
        if let Some(declared) = returns {
            body = cast(body, declared.clone());
        }
        let body = bind_with(body, |parameter| schema.index_of_column(parameter))?;
        self.scalars.define(&name.value, parameters.iter().map(|(_, of)| of.clone()).collect(), body);
        Ok(())
    }
}
