//! Flink's older `GROUP BY TUMBLE(time, size)`. It is read as grouping by `TUMBLE_START`, `TUMBLE_END`
//! and `TUMBLE_ROWTIME` of the same arguments, which the `SELECT` can then name like any other key.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{DataFusionError, Result, plan_datafusion_err};
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion_sql::sqlparser::ast::{self, GroupByExpr, Ident, Spanned, VisitorMut};

use super::windows::{Kind, called};

const SUFFIXES: [&str; 3] = ["start", "end", "rowtime"];

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct GroupBound {
    pub kind: Kind,
    /// Its place among the window columns.
    pub bound: usize,
    name: String,
    signature: Signature,
}

impl GroupBound {
    pub fn named(name: &str) -> Option<Arc<ScalarUDF>> {
        let (kind, suffix) = name.split_once('_')?;
        let (kind, bound) = (Kind::named(kind)?, SUFFIXES.iter().position(|known| *known == suffix)?);
        let signature = Signature::variadic_any(Volatility::Immutable);
        Some(Arc::new(Self { kind, bound, name: name.to_uppercase(), signature }.into()))
    }

    /// The function and its arguments, if this is a call of one.
    pub fn called_by(expression: &Expr) -> Option<(&Self, &[Expr])> {
        match expression {
            Expr::Alias(alias) => Self::called_by(&alias.expr),
            Expr::ScalarFunction(call) => Some((call.func.inner().downcast_ref()?, &call.args)),
            _ => None,
        }
    }

    fn misplaced(&self) -> DataFusionError {
        plan_datafusion_err!("{} can only be selected beside a GROUP BY of the same window", self.name)
    }
}

impl ScalarUDFImpl for GroupBound {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        types.first().cloned().ok_or_else(|| self.misplaced())
    }

    /// Reached, while planning, only by a call that is no key of a window aggregate.
    fn simplify(&self, _: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Err(self.misplaced())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Err(self.misplaced())
    }
}

/// Rewrites each such `GROUP BY`.
pub struct GroupWindows;

impl VisitorMut for GroupWindows {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<()> {
        let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return ControlFlow::Continue(()) };
        let is_window =
            |key: &mut ast::Expr| called(key).is_some_and(|(name, _)| Kind::named(&name.to_string()).is_some());
        for window in keys.extract_if(.., is_window).collect::<Vec<_>>() {
            let ast::Expr::Function(call) = window else { continue };
            keys.extend(SUFFIXES.map(|suffix| {
                let name = Ident::with_span(call.name.span(), format!("{}_{suffix}", call.name));
                ast::Expr::Function(ast::Function { name: vec![name].into(), ..call.clone() })
            }));
        }
        ControlFlow::Continue(())
    }
}
