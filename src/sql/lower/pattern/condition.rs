//! Splits the definitions of a pattern's variables into what is computed by columns, before the search,
//! and what the search must test for itself.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion_common::ExprSchema;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, when};
use itertools::Itertools;
use samestream_operators::pattern::{self, Condition, Place, Reading, Test};

use crate::sql::error::Result;
use crate::sql::functions::pattern::{Recognize, Term};
use crate::sql::lower::calls::Written;
use crate::sql::lower::facts::Facts;
use crate::sql::lower::{Outputs, Stream};
use crate::sql::scalar::{Compiler, bind_with, usual_type};

pub struct Binder<'a> {
    node: &'a Recognize,
    compiler: &'a Compiler,
    input: &'a Stream,
    facts: &'a Facts,
    /// For each variable, the part of its definition that reads only the row being tried, and the rest.
    parts: Vec<[Option<Expr>; 2]>,
    /// The columns that the search needs.
    pub outputs: Outputs,
}

/// The terms of one condition so far, each with its type.
type Operands = Vec<(Term, Field)>;

impl<'a> Binder<'a> {
    pub fn new(node: &'a Recognize, compiler: &'a Compiler, input: &'a Stream, facts: &'a Facts) -> Result<Self> {
        let mut binder = Self { node, compiler, input, facts, parts: Vec::new(), outputs: Outputs::default() };
        for (index, variable) in node.variables.iter().enumerate() {
            let whole = variable.definition.clone().map(|whole| compiler.coerce(whole, &node.schema)).transpose()?;
            let parts = whole.into_iter().flat_map(split_conjunction_owned);
            let (own, rest): (Vec<_>, Vec<_>) = parts.partition(|part| binder.reads_own_row(part, index));
            let own = conjunction(own).map(|own| binder.on_input(own)).transpose()?;
            binder.parts.push([own, conjunction(rest)]);
        }
        Ok(binder)
    }

    /// The rows that an expression's terms read. An aggregate has no place.
    fn rows(&self, expression: &Expr) -> Vec<(Option<usize>, Option<Place>)> {
        let terms = expression.column_refs().into_iter().flat_map(|column| self.node.term(column));
        terms.map(|term| (term.variable, term.place)).unique().collect()
    }

    fn reads_own_row(&self, expression: &Expr, variable: usize) -> bool {
        self.rows(expression).iter().all(|&row| row == (Some(variable), Some(Place::LAST)))
    }

    /// An expression of terms that all read one row, as one of that row's columns.
    fn on_input(&self, expression: Expr) -> Result<Expr> {
        let replace = |part| match &part {
            Expr::Column(column) => Ok(Transformed::yes(self.node.term(column)?.value.clone())),
            _ => Ok(Transformed::no(part)),
        };
        Ok(expression.transform_up(replace).data()?)
    }

    pub fn column(&mut self, name: &str, value: &Expr) -> Result<usize> {
        Ok(self.outputs.add(name, self.input.bind(value, self.node.input.schema())?))
    }

    pub fn term(&mut self, term: &Term) -> Result<pattern::Term> {
        // A value must not fail on the rows that its variable can never take.
        let is_own = term.place.is_none_or(|place| place.back == 0);
        let fits = term.variable.filter(|_| is_own).and_then(|variable| self.parts[variable][0].clone());
        let guarded = |value: &Expr| match &fits {
            Some(fits) if value.try_as_col().is_none() && value.any_column_refs() => {
                when(fits.clone(), value.clone()).end()
            }
            _ => Ok(value.clone()),
        };
        let reading = match term.place {
            Some(place) => {
                Reading::Row(place, self.column(&term.value.human_display().to_string(), &guarded(&term.value)?)?)
            }
            None => {
                let mut call = Written::grouped(&term.value, &self.node.input, self.facts)?;
                call.arguments = call.arguments.iter().map(guarded).try_collect()?;
                Reading::Aggregate(call.bind(self.input, self.node.input.schema(), &mut self.outputs)?)
            }
        };
        Ok(pattern::Term { variable: term.variable, reading })
    }

    pub fn variable(&mut self, index: usize) -> Result<pattern::Variable> {
        let ([own, rest], variable) = (self.parts[index].clone(), &self.node.variables[index]);
        let fits = own.map(|own| self.column(&format!("DEFINE {}", variable.name), &own)).transpose()?;
        let mut condition = None;
        if let Some(rest) = rest {
            let mut operands = Operands::new();
            let test = self.test(&rest, index, &mut operands)?;
            let terms = operands.iter().map(|(term, _)| self.term(term)).try_collect()?;
            condition = Some(Condition { terms, schema: Arc::new(schema_of(&operands)), test });
        }
        Ok(pattern::Variable { quantifier: variable.quantifier, fits, condition })
    }

    /// An expression as one term, if it can be.
    fn operand(&self, expression: &Expr, variable: usize) -> Result<Option<(Term, Field)>> {
        let data_type = expression.get_type(&self.node.schema)?;
        let field = Field::new("", usual_type(&data_type).unwrap_or(data_type), true);
        let (variable, place) = match (expression, &self.rows(expression)[..]) {
            (Expr::Column(column), _) => return Ok(Some((self.node.term(column)?.clone(), field))),
            _ if self.reads_own_row(expression, variable) => (Some(variable), Some(Place::LAST)),
            (_, &[row @ (_, Some(_))]) if self.is_arithmetic(expression) => row,
            _ => return Ok(None),
        };
        Ok(Some((Term { variable, place, value: self.on_input(expression.clone())? }, field)))
    }

    /// Such an expression is NULL where its row is missing, so it can be computed before that is known.
    fn is_arithmetic(&self, expression: &Expr) -> bool {
        match expression {
            Expr::Column(_) => expression.get_type(&self.node.schema).is_ok_and(|found| found.is_primitive()),
            Expr::Literal(..) => true,
            Expr::Cast(cast) => self.is_arithmetic(&cast.expr),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus | Operator::Multiply, right }) => {
                self.is_arithmetic(left) && self.is_arithmetic(right)
            }
            _ => false,
        }
    }

    fn test(&self, condition: &Expr, variable: usize, operands: &mut Operands) -> Result<Test> {
        if let Some(whole) = self.operand(condition, variable)? {
            return Ok(Test::IsTrue(place_among(operands, whole)));
        }
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let both = Box::new([self.test(left, variable, operands)?, self.test(right, variable, operands)?]);
                return Ok(if *op == Operator::And { Test::And(both) } else { Test::Or(both) });
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                if let (Some(holds), Some(left), Some(right)) =
                    (outcomes(*op), self.operand(left, variable)?, self.operand(right, variable)?)
                    && left.1 == right.1
                    && !left.1.data_type().is_nested()
                {
                    return Ok(Test::Compare(place_among(operands, left), place_among(operands, right), holds));
                }
            }
            Expr::IsNull(value) | Expr::IsNotNull(value) => {
                if let Some(value) = self.operand(value, variable)? {
                    return Ok(Test::IsNull(place_among(operands, value), matches!(condition, Expr::IsNull(_))));
                }
            }
            _ => {}
        }
        let known = std::cell::RefCell::new(operands);
        let bound = bind_with(condition.clone(), |column| {
            let field = self.node.schema.field_from_column(column)?.as_ref().clone().with_name("");
            Ok(place_among(&mut known.borrow_mut(), (self.node.term(column)?.clone(), field)))
        })?;
        let name = format!("DEFINE {}", self.node.variables[variable].name);
        let mut compiled = self.compiler.calc(&schema_of(known.into_inner()), None, vec![(name, bound)], None)?;
        Ok(Test::Other(compiled.columns.remove(0)))
    }
}

fn place_among(operands: &mut Operands, operand: (Term, Field)) -> usize {
    operands.iter().position(|known| *known == operand).unwrap_or_else(|| {
        operands.push(operand);
        operands.len() - 1
    })
}

fn schema_of(operands: &Operands) -> Schema {
    Schema::new(operands.iter().map(|(_, field)| field.clone()).collect_vec())
}

/// Whether a comparison holds if its left side is less, equal or greater.
fn outcomes(operator: Operator) -> Option<[bool; 3]> {
    Some(match operator {
        Operator::Lt => [true, false, false],
        Operator::LtEq => [true, true, false],
        Operator::Eq => [false, true, false],
        Operator::NotEq => [true, false, true],
        Operator::GtEq => [false, true, true],
        Operator::Gt => [false, false, true],
        _ => return None,
    })
}
