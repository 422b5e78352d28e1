//! Tells DataFusion the names and types of our aggregate and window functions. It never runs them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, internal_err, plan_datafusion_err, plan_err};
use datafusion_expr::function::{AccumulatorArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr};
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, PartitionEvaluator, Signature, Volatility, WindowUDF,
    WindowUDFImpl, lit,
};
use itertools::Itertools;
use samestream_operators::aggregate::Function;

use crate::sql::scalar::usual_type;

pub const AGGREGATES: [(&str, Function); 5] = [
    ("count", Function::Count),
    ("sum", Function::Sum),
    ("avg", Function::Avg),
    ("min", Function::Min),
    ("max", Function::Max),
];
pub const WINDOW_FUNCTIONS: [(&str, WindowFunction); 2] =
    [("lag", WindowFunction::Lag), ("row_number", WindowFunction::RowNumber)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WindowFunction {
    Lag,
    RowNumber,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Declared<F> {
    name: &'static str,
    pub function: F,
    signature: Signature,
}

fn declared<F: Copy>(known: &[(&'static str, F)], name: &str) -> Option<Declared<F>> {
    let &(name, function) = known.iter().find(|(known, _)| *known == name)?;
    Some(Declared { name, function, signature: Signature::user_defined(Volatility::Immutable) })
}

pub fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    declared(&AGGREGATES, name).map(|function| Arc::new(function.into()))
}

pub fn window_function(name: &str) -> Option<Arc<WindowUDF>> {
    let mut declared = declared(&WINDOW_FUNCTIONS, name)?;
    if declared.function == WindowFunction::RowNumber {
        declared.signature = Signature::nullary(Volatility::Immutable);
    }
    Some(Arc::new(declared.into()))
}

fn usual(types: &[DataType]) -> Vec<DataType> {
    types
        .iter()
        .map(|each| usual_type(each).unwrap_or_else(|| if each.is_null() { DataType::Int64 } else { each.clone() }))
        .collect()
}

impl AggregateUDFImpl for Declared<Function> {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(usual(types))
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let wrong = || plan_datafusion_err!("{} cannot take ({})", self.name.to_uppercase(), types.iter().join(", "));
        self.function.result_type(&usual(types)).ok_or_else(wrong)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("{} runs in samestream's operators", self.name)
    }
}

impl WindowUDFImpl for Declared<WindowFunction> {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match &usual(types)[..] {
            [value] => Ok(vec![value.clone()]),
            [value, offset] | [value, offset, _] if offset.is_integer() => {
                Ok([value, &DataType::Int64, value][..types.len()].iter().copied().cloned().collect())
            }
            _ => plan_err!("write {}(value [, rows [, default]])", self.name.to_uppercase()),
        }
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        let data_type = arguments.get_input_field(0).map_or(DataType::Int64, |value| value.data_type().clone());
        Ok(Field::new(arguments.name(), data_type, true).into())
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        internal_err!("{} runs in samestream's operators", self.name)
    }
}

/// Plans `COUNT(*)` as the count of a constant.
#[derive(Debug)]
pub struct CountRows;

impl CountRows {
    #[expect(deprecated, reason = "DataFusion still plans `*` this way")]
    fn rewrite(name: &str, arguments: &mut [Expr]) -> Result<()> {
        for argument in arguments.iter_mut().filter(|argument| matches!(argument, Expr::Wildcard { .. })) {
            if name != "count" {
                return plan_err!("only COUNT takes `*`");
            }
            *argument = lit(1i64);
        }
        Ok(())
    }
}

impl ExprPlanner for CountRows {
    fn plan_aggregate(&self, mut call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        Self::rewrite(call.func.name(), &mut call.args)?;
        Ok(PlannerResult::Original(call))
    }

    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        Self::rewrite(call.func_def.name(), &mut call.args)?;
        Ok(PlannerResult::Original(call))
    }
}
