//! `MATCH_RECOGNIZE` in a logical plan.

use std::cmp::Ordering;
use std::fmt::{self, Formatter};
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion_common::{Column, DFSchema, DFSchemaRef, Result};
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, SortExpr, UserDefinedLogicalNodeCore};
use itertools::Itertools;
use samestream_operators::pattern::{Place, Quantifier, Skip};

use crate::sql::scalar::usual_type;

/// A value read from the rows of a variable, or of the whole match.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub variable: Option<usize>,
    /// Absent for an aggregate.
    pub place: Option<Place>,
    /// Over the input's columns.
    pub value: Expr,
}

impl Term {
    pub fn column_name(index: usize) -> String {
        format!("$term{index}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    pub name: String,
    pub quantifier: Quantifier,
    /// Over the terms' columns.
    pub definition: Option<Expr>,
}

/// Its columns are the keys and then the terms, of which a projection above it computes the measures.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recognize {
    pub input: Arc<LogicalPlan>,
    pub keys: Vec<Column>,
    pub order: Vec<SortExpr>,
    pub variables: Vec<Variable>,
    /// The first is the time of the match's last row.
    pub terms: Vec<Term>,
    pub skip: Skip,
    pub within: Option<i64>,
    pub schema: DFSchemaRef,
}

impl Recognize {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
    }

    /// The term that one of its own columns holds.
    pub fn term(&self, column: &Column) -> Result<&Term> {
        Ok(&self.terms[self.schema.index_of_column(column)? - self.keys.len()])
    }

    /// Call it whenever the terms or the input have changed.
    pub fn update_schema(&mut self) -> Result<()> {
        let keys = self.keys.iter().map(|key| (key.name.clone(), Expr::Column(key.clone())));
        let terms = self.terms.iter().enumerate().map(|(index, term)| (Term::column_name(index), term.value.clone()));
        let field = |(name, value): (String, Expr)| {
            value.get_type(self.input.schema()).map(|found| Field::new(name, usual_type(&found).unwrap_or(found), true))
        };
        let fields: Vec<_> = keys.chain(terms).map(field).try_collect()?;
        self.schema = Arc::new(DFSchema::try_from(Schema::new(fields))?);
        Ok(())
    }
}

/// DataFusion asks for an order, and takes a partial one.
impl PartialOrd for Recognize {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Recognize {
    fn name(&self) -> &str {
        "MATCH_RECOGNIZE"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    /// Those whose types must be settled before the schema is.
    fn expressions(&self) -> Vec<Expr> {
        self.terms.iter().map(|term| term.value.clone()).collect()
    }

    fn fmt_for_explain(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(UserDefinedLogicalNodeCore::name(self))
    }

    fn with_exprs_and_inputs(&self, values: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let mut changed = Self { input: Arc::new(inputs.remove(0)), ..self.clone() };
        changed.terms.iter_mut().zip(values).for_each(|(term, value)| term.value = value.unalias());
        changed.update_schema()?;
        Ok(changed)
    }
}
