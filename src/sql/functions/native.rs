//! Scalar functions written in Rust, by this crate or by a program that embeds it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anyhow::{Context, ensure};
use arrow::array::{ArrayRef, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue, exec_datafusion_err};
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::sql::error::Problem;

pub(super) const TEXT: DataType = DataType::Utf8View;
pub(super) const BIGINT: DataType = DataType::Int64;
pub(super) const DOUBLE: DataType = DataType::Float64;
const NOT_CONSTANT: &str = "its pattern, path or unit must be constant text";

type Kernel = Arc<dyn Fn(&[ArrayRef]) -> anyhow::Result<ArrayRef> + Send + Sync>;
type Prepare = Arc<dyn Fn(&str) -> anyhow::Result<Kernel> + Send + Sync>;

#[derive(Clone)]
enum Body {
    Ready(Kernel),
    /// Waits for the last argument, a constant.
    Unprepared(Prepare),
}

/// A scalar function over Arrow columns, for [`Job::plan_with`](crate::Job::plan_with).
#[derive(Clone)]
pub struct Function {
    /// The name in SQL, then `@` and whatever else tells it from its namesakes. It is part of a step's id.
    label: String,
    pub(super) parameters: Vec<DataType>,
    returns: DataType,
    signature: Signature,
    body: Body,
}

impl Function {
    /// `body` gets a column of each parameter's type, and returns a column as long. Each row's result must depend on
    /// that row's arguments alone. A row for which it fails is set aside.
    pub fn new(
        name: &str,
        parameters: &[DataType],
        returns: DataType,
        body: impl Fn(&[ArrayRef]) -> anyhow::Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::with_body(name, parameters, returns, Body::Ready(Arc::new(body)))
    }

    /// Raise this whenever the function's results change, so that state computed by the old code is not kept.
    pub fn version(self, version: u32) -> Self {
        Self { label: format!("{}@{version}", self.label), ..self }
    }

    /// Takes one more argument than `parameters`: constant text, such as a pattern, which is compiled once.
    pub(super) fn prepared<T: Send + Sync + 'static>(
        name: &str,
        parameters: &[DataType],
        returns: DataType,
        prepare: impl Fn(&str) -> anyhow::Result<T> + Send + Sync + 'static,
        body: impl Fn(&[ArrayRef], &T) -> anyhow::Result<ArrayRef> + Clone + Send + Sync + 'static,
    ) -> Self {
        let prepare = move |constant: &str| {
            let (prepared, body) = (prepare(constant)?, body.clone());
            Ok(Arc::new(move |columns: &[ArrayRef]| body(columns, &prepared)) as Kernel)
        };
        Self::with_body(name, &[parameters, &[TEXT]].concat(), returns, Body::Unprepared(Arc::new(prepare)))
    }

    fn with_body(name: &str, parameters: &[DataType], returns: DataType, body: Body) -> Self {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self { label: name.to_lowercase(), parameters: parameters.to_vec(), returns, signature, body }
    }

    pub(super) fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(arguments)
    }

    pub(super) fn sql_name(&self) -> &str {
        self.label.split('@').next().unwrap_or_default()
    }

    fn shown_name(&self) -> String {
        self.sql_name().trim_start_matches('_').to_uppercase()
    }

    fn apply(&self, kernel: &Kernel, arguments: &[ColumnarValue], rows: usize) -> anyhow::Result<ArrayRef> {
        let column = |(value, wanted): (&ColumnarValue, &DataType)| {
            let column = value.to_array(rows)?;
            Ok(if wanted.is_null() { column } else { cast(&column, wanted)? })
        };
        let result = kernel(&arguments.iter().zip(&self.parameters).map(column).collect::<Result<Vec<_>>>()?)?;
        ensure!(result.len() == rows, "it returned {} values for {rows} rows", result.len());
        ensure!(*result.data_type() == self.returns, "it returned {}, not {}", result.data_type(), self.returns);
        Ok(result)
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.label
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    /// Compiles the constant, and turns a failure that every row would meet into an error of planning.
    fn simplify(&self, mut arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let name = self.shown_name();
        let wrong = |why: &dyn fmt::Display| Problem::near(&name, format!("{name}: {why}"));
        let (kernel, constant) = match &self.body {
            Body::Ready(kernel) => (kernel.clone(), None),
            Body::Unprepared(prepare) => {
                let last = arguments.pop().unwrap_or_default();
                let constant = last.as_literal().and_then(|value| value.try_as_str().flatten());
                let constant = constant.ok_or_else(|| wrong(&NOT_CONSTANT))?;
                (prepare(constant).map_err(|why| wrong(&why))?, Some(constant.to_owned()))
            }
        };
        let constants = arguments.iter().map(|argument| Some(argument.as_literal()?.clone().into()));
        if let Some(constants) = constants.collect::<Option<Vec<_>>>() {
            let result = self.apply(&kernel, &constants, 1).map_err(|why| wrong(&why))?;
            return Ok(ExprSimplifyResult::Simplified(Expr::Literal(ScalarValue::try_from_array(&result, 0)?, None)));
        }
        let Some(constant) = constant else { return Ok(ExprSimplifyResult::Original(arguments)) };
        let ready = Self { label: format!("{}@{constant}", self.label), body: Body::Ready(kernel), ..self.clone() };
        Ok(ExprSimplifyResult::Simplified(ready.call(arguments)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match (&self.body, call.args.last()) {
            (Body::Ready(kernel), _) => Ok(kernel.clone()),
            // DataFusion folds constants before it simplifies.
            (Body::Unprepared(prepare), Some(ColumnarValue::Scalar(last))) => {
                last.try_as_str().flatten().context(NOT_CONSTANT).and_then(|constant| prepare(constant))
            }
            (Body::Unprepared(_), _) => Err(anyhow::anyhow!(NOT_CONSTANT)),
        };
        let result = kernel.and_then(|kernel| self.apply(&kernel, &call.args, call.number_rows));
        result.map(Into::into).map_err(|why| exec_datafusion_err!("{}: {why:#}", self.shown_name()))
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.label)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        (&self.label, &self.parameters, &self.returns) == (&other.label, &other.parameters, &other.returns)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.label.hash(state);
    }
}

/// A column of text that `write` composes for each value that is not NULL, in one reused buffer.
pub(super) fn texts<T>(
    values: impl Iterator<Item = Option<T>>,
    mut write: impl FnMut(T, &mut String) -> anyhow::Result<()>,
) -> anyhow::Result<ArrayRef> {
    let (mut column, mut text) = (StringViewBuilder::with_capacity(values.size_hint().0), String::new());
    for value in values {
        text.clear();
        column.append_option(value.map(|value| write(value, &mut text)).transpose()?.map(|()| &text));
    }
    Ok(Arc::new(column.finish()))
}
