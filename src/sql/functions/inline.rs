//! Functions that are expressions of their parameters. Each call is replaced by the body, so a step's id follows the
//! body, and a function costs what its expression costs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result, internal_err};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawScalarExpr};
use datafusion_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
};
use itertools::Itertools;

use crate::sql::error::Problem;
use crate::sql::is_assignable;
use crate::sql::scalar::{DEEPEST_EXPRESSION, place_of};
use crate::sql::syntax::types::type_name;

/// In terms: each column, constant, operator and call is one.
const LARGEST_CALL: usize = 10_000;
const LARGEST_JOB: usize = 1_000_000;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Inlined {
    name: String,
    /// `Null` takes any type as it is.
    parameters: Vec<DataType>,
    /// Bound to the parameters.
    body: Expr,
    /// The earlier function of this name, which still takes other numbers of arguments.
    shadowed: Option<Arc<ScalarUDF>>,
    signature: Signature,
}

impl Inlined {
    pub fn new(name: &str, parameters: Vec<DataType>, body: Expr, shadowed: Option<Arc<ScalarUDF>>) -> Self {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self { name: name.to_owned(), parameters, body, shadowed, signature }
    }

    fn wrong(&self, message: impl std::fmt::Display) -> Problem {
        Problem::near(&self.name, format!("{} {message}", self.name.to_uppercase()))
    }

    fn argument(&self, place: usize, argument: Expr, schema: &DFSchema) -> Result<Expr> {
        let (given, wanted) = (argument.get_type(schema)?, &self.parameters[place]);
        let is_time = matches!(wanted, DataType::Timestamp(..) | DataType::Date32);
        if wanted.is_null() {
            Ok(argument)
        } else if is_assignable(&given, wanted) || (is_time && (given.is_string() || given == DataType::Date32)) {
            // Even between equal types, since the argument's own is not settled until it is coerced.
            Ok(cast(argument, wanted.clone()))
        } else {
            let (wanted, given) = (type_name(wanted), type_name(&given));
            Err(self.wrong(format!("takes {wanted} as argument {}, not {given}", place + 1)).into())
        }
    }
}

impl ScalarUDFImpl for Inlined {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} was not inlined", self.name)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} was not inlined", self.name)
    }
}

/// The terms and the depth of an expression, with each parameter counted as its argument.
fn measure(expression: &Expr, arguments: &[(usize, usize)]) -> Result<(usize, usize)> {
    if let Some(&argument) = place_of(expression).and_then(|place| arguments.get(place)) {
        return Ok(argument);
    }
    let (mut terms, mut depth) = (0, 0);
    expression.apply_children(|child| {
        let inner = measure(child, arguments)?;
        (terms, depth) = (terms + inner.0, depth.max(inner.1));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok((terms + 1, depth + 1))
}

fn check_size(name: &str, (terms, depth): (usize, usize)) -> Result<()> {
    if terms > LARGEST_CALL || depth > DEEPEST_EXPRESSION {
        let limits = format!("{LARGEST_CALL} terms or {DEEPEST_EXPRESSION} levels");
        let message = format!("{} expands to over {limits}: compute its arguments in a view", name.to_uppercase());
        return Err(Problem::near(name, message).into());
    }
    Ok(())
}

/// For what a call of `name` became by other means.
pub fn within_limits(name: &str, expansion: Expr) -> Result<Expr> {
    check_size(name, measure(&expansion, &[])?).map(|()| expansion)
}

#[derive(Debug, Default)]
pub struct Inliner {
    terms_so_far: AtomicUsize,
}

impl Inliner {
    fn expand(&self, function: &Inlined, arguments: Vec<Expr>, schema: &DFSchema) -> Result<Expr> {
        let arguments = arguments.into_iter().enumerate().map(|(place, given)| function.argument(place, given, schema));
        let arguments: Vec<_> = arguments.try_collect()?;
        let sizes: Vec<_> = arguments.iter().map(|argument| measure(argument, &[])).try_collect()?;
        let (terms, depth) = measure(&function.body, &sizes)?;
        check_size(&function.name, (terms, depth))?;
        if self.terms_so_far.fetch_add(terms, Ordering::Relaxed) > LARGEST_JOB {
            return Err(function.wrong(format!("takes the job's function calls past {LARGEST_JOB} terms")).into());
        }
        let fill = |node| {
            Ok(match place_of(&node) {
                Some(place) => Transformed::yes(arguments[place].clone()),
                None => Transformed::no(node),
            })
        };
        function.body.clone().transform_up(fill).data()
    }
}

impl ExprPlanner for Inliner {
    fn plan_scalar(&self, call: RawScalarExpr, schema: &DFSchema) -> Result<PlannerResult<RawScalarExpr>> {
        let (mut function, mut counts) = (&call.func, Vec::new());
        while let Some(inlined) = function.inner().downcast_ref::<Inlined>() {
            if inlined.parameters.len() == call.args.len() {
                return self.expand(inlined, call.args, schema).map(PlannerResult::Planned);
            }
            counts.push(inlined.parameters.len());
            let counts = counts.iter().sorted().dedup().join(" or ");
            let wrong = || inlined.wrong(format!("takes {counts} argument(s), not {}", call.args.len()));
            function = inlined.shadowed.as_ref().ok_or_else(wrong)?;
        }
        Ok(PlannerResult::Original(RawScalarExpr { func: function.clone(), args: call.args }))
    }
}
