//! Tells DataFusion the names and types of our aggregate and window functions. It never runs them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::tree_node::TreeNode;
use datafusion_common::{Result, internal_err, plan_datafusion_err, plan_err};
use datafusion_expr::function::{AccumulatorArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr};
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, PartitionEvaluator, Signature, Volatility, WindowUDF,
    WindowUDFImpl, lit,
};
use itertools::Itertools;
use samestream_operators::aggregate::{Function, Of, Order, Percentile, Pick, Rank, Separator, Statistic};

use crate::sql::scalar::usual_type;

/// A call's own constants and clauses replace those here.
pub const AGGREGATES: [(&str, Function); 35] = [
    ("count", Function::Count),
    ("sum", Function::Sum),
    ("avg", Function::Avg),
    ("min", Function::Min),
    ("max", Function::Max),
    ("count_if", Function::CountIf),
    ("bool_and", Function::BoolAnd),
    ("every", Function::BoolAnd),
    ("bool_or", Function::BoolOr),
    ("var_pop", Function::Statistic(Statistic::Variance(Of::Population))),
    ("var_samp", Function::Statistic(Statistic::Variance(Of::Sample))),
    ("variance", Function::Statistic(Statistic::Variance(Of::Sample))),
    ("stddev_pop", Function::Statistic(Statistic::Deviation(Of::Population))),
    ("stddev_samp", Function::Statistic(Statistic::Deviation(Of::Sample))),
    ("stddev", Function::Statistic(Statistic::Deviation(Of::Sample))),
    ("covar_pop", Function::Statistic(Statistic::Covariance(Of::Population))),
    ("covar_samp", Function::Statistic(Statistic::Covariance(Of::Sample))),
    ("corr", Function::Statistic(Statistic::Correlation)),
    ("median", Function::Percentile(Percentile::Continuous, Rank::MIDDLE)),
    ("percentile", Function::Percentile(Percentile::Continuous, Rank::MIDDLE)),
    ("percentile_cont", Function::Percentile(Percentile::Continuous, Rank::MIDDLE)),
    ("percentile_disc", Function::Percentile(Percentile::Discrete, Rank::MIDDLE)),
    ("approx_percentile", Function::Percentile(Percentile::Approximate, Rank::MIDDLE)),
    ("percentile_approx", Function::Percentile(Percentile::Approximate, Rank::MIDDLE)),
    ("approx_count_distinct", Function::ApproxCountDistinct),
    ("mode", Function::Mode),
    ("arg_min", Function::ArgMin),
    ("min_by", Function::ArgMin),
    ("arg_max", Function::ArgMax),
    ("max_by", Function::ArgMax),
    ("first_value", Function::InOrder(Pick::First, Order::ASCENDING)),
    ("last_value", Function::InOrder(Pick::Last, Order::ASCENDING)),
    ("array_agg", Function::InOrder(Pick::Array { skips_nulls: false }, Order::ASCENDING)),
    ("listagg", Function::InOrder(Pick::Text(Separator::COMMA), Order::ASCENDING)),
    ("string_agg", Function::InOrder(Pick::Text(Separator::COMMA), Order::ASCENDING)),
];
pub const WINDOW_FUNCTIONS: [(&str, WindowFunction); 11] = [
    ("lag", WindowFunction::Lag),
    ("lead", WindowFunction::Lead),
    ("first_value", WindowFunction::FirstValue),
    ("last_value", WindowFunction::LastValue),
    ("nth_value", WindowFunction::NthValue),
    ("row_number", WindowFunction::RowNumber),
    ("rank", WindowFunction::Rank),
    ("dense_rank", WindowFunction::DenseRank),
    ("percent_rank", WindowFunction::PercentRank),
    ("cume_dist", WindowFunction::CumeDist),
    ("ntile", WindowFunction::Ntile),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WindowFunction {
    Lag,
    Lead,
    FirstValue,
    LastValue,
    NthValue,
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
}

impl WindowFunction {
    /// As a user writes them.
    fn parameters(self) -> &'static str {
        match self {
            Self::Lag | Self::Lead => "value [, rows [, default]]",
            Self::FirstValue | Self::LastValue => "value",
            Self::NthValue => "value, place",
            Self::Ntile => "tiles",
            Self::RowNumber | Self::Rank | Self::DenseRank | Self::PercentRank | Self::CumeDist => "",
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Declared<F> {
    name: String,
    pub function: F,
    signature: Signature,
}

impl<F> Declared<F> {
    pub fn new(name: &str, function: F) -> Self {
        Self { name: name.to_owned(), function, signature: Signature::user_defined(Volatility::Immutable) }
    }

    /// Without the number that tells variants apart.
    pub fn title(&self) -> String {
        self.name.split('#').next().unwrap_or_default().to_uppercase()
    }
}

fn declared<F: Copy>(known: &[(&'static str, F)], name: &str) -> Option<Declared<F>> {
    let &(name, function) = known.iter().find(|(known, _)| *known == name)?;
    Some(Declared::new(name, function))
}

pub fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    declared(&AGGREGATES, name).map(|function| Arc::new(function.into()))
}

pub fn window_function(name: &str) -> Option<Arc<WindowUDF>> {
    let mut declared = declared(&WINDOW_FUNCTIONS, name)?;
    if declared.function.parameters().is_empty() {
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
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let mut coerced = usual(types);
        match (self.function, types.first()) {
            (Function::InOrder(Pick::Text(_), _), Some(_)) => coerced[0] = DataType::Utf8View,
            (Function::BoolAnd | Function::BoolOr | Function::CountIf, Some(DataType::Null)) => {
                coerced[0] = DataType::Boolean
            }
            _ => {}
        }
        Ok(coerced)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let wrong = || plan_datafusion_err!("{} cannot take ({})", self.title(), types.iter().join(", "));
        let mut taken = AggregateUDFImpl::coerce_types(self, types)?;
        if let (Function::InOrder(Pick::Array { .. }, _), Some(item)) = (self.function, taken.first_mut()) {
            *item = DataType::new_list(item.clone(), true);
        }
        self.function.result_type(&taken).ok_or_else(wrong)
    }

    /// The result for no rows, which a correlated subquery has where it finds none.
    fn default_value(&self, result: &DataType) -> Result<datafusion_common::ScalarValue> {
        match self.function {
            Function::Count | Function::CountIf | Function::ApproxCountDistinct => Ok(0i64.into()),
            _ => result.try_into(),
        }
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("{} runs in samestream's operators", self.name)
    }
}

impl WindowUDFImpl for Declared<WindowFunction> {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        use WindowFunction::{FirstValue, Lag, LastValue, Lead, NthValue, Ntile};
        match (self.function, &usual(types)[..]) {
            (Lag | Lead | FirstValue | LastValue, [value]) => Ok(vec![value.clone()]),
            (Ntile, [tiles]) if tiles.is_integer() => Ok(vec![DataType::Int64]),
            (Lag | Lead | NthValue, [value, rows]) | (Lag | Lead, [value, rows, _]) if rows.is_integer() => {
                Ok([value, &DataType::Int64, value][..types.len()].iter().copied().cloned().collect())
            }
            _ => plan_err!("write {}({})", self.title(), self.function.parameters()),
        }
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        let data_type = match (self.function, arguments.get_input_field(0)) {
            (WindowFunction::PercentRank | WindowFunction::CumeDist, _) => DataType::Float64,
            (WindowFunction::Ntile, _) | (_, None) => DataType::Int64,
            (_, Some(value)) => value.data_type().clone(),
        };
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
        name_casts(&mut call.args)?;
        Ok(PlannerResult::Original(call))
    }

    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        Self::rewrite(call.func_def.name(), &mut call.args)?;
        name_casts(&mut call.args)?;
        Ok(PlannerResult::Original(call))
    }
}

/// DataFusion leaves casts out of a call's name, and would refuse `SUM(n)` beside `SUM(CAST(n AS DOUBLE))`.
fn name_casts(arguments: &mut [Expr]) -> Result<()> {
    for argument in arguments.iter_mut().filter(|argument| argument.any_column_refs()) {
        if argument.exists(|node| Ok(matches!(node, Expr::Cast(_) | Expr::TryCast(_))))? {
            *argument = argument.clone().alias(argument.to_string());
        }
    }
    Ok(())
}
