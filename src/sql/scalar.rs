//! Compiles scalar expressions with DataFusion.
//!
//! A *bound* expression names its columns by place, so its text says what it computes whatever the
//! user called things.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{Column, DFSchema, DFSchemaRef, ScalarValue};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable, cast, lit};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::expressions::BinaryExpr;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use samestream_operators::calc::{Calc, Expression};
use samestream_operators::time::{DAY, HOUR, LONGEST, MILLISECOND, SECOND};

use super::error::{Problem, Result};
use super::functions::{comparisons, conversions};
use super::syntax::types::map_of;

/// Planning and evaluation recurse once for each level.
pub const DEEPEST_EXPRESSION: usize = 256;

pub fn column(place: usize) -> Expr {
    Expr::Column(Column::new_unqualified(format!("#{place}")))
}

/// The place of a bound expression that is a plain column.
pub fn place_of(bound: &Expr) -> Option<usize> {
    bound.try_as_col()?.name.strip_prefix('#')?.parse().ok()
}

pub fn bind_with(expression: Expr, place: impl Fn(&Column) -> datafusion_common::Result<usize>) -> Result<Expr> {
    let bind = |node| {
        Ok(match node {
            Expr::Column(named) => Transformed::yes(column(place(&named)?)),
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            other => Transformed::no(other),
        })
    };
    Ok(expression.transform_up(bind).data()?)
}

/// An interval of fixed length, in microseconds.
pub fn interval_length(value: &ScalarValue) -> Result<i64, &'static str> {
    let ScalarValue::IntervalMonthDayNano(Some(interval)) = value else {
        return Err("expected an interval, such as INTERVAL '5' MINUTE");
    };
    let length = i128::from(interval.days) * i128::from(DAY) + i128::from(interval.nanoseconds / 1000);
    match i64::try_from(length) {
        _ if interval.months != 0 => Err("months and years have no fixed length: use DAY"),
        Ok(length) if length.abs() <= LONGEST && interval.nanoseconds % 1000 == 0 => Ok(length),
        _ => Err("an interval must be a whole number of microseconds, and at most 1,000 years"),
    }
}

pub fn interval_text(length: i64) -> String {
    let units = [(DAY, "d"), (HOUR, "h"), (60 * SECOND, "min"), (SECOND, "s"), (MILLISECOND, "ms")];
    let (unit, name) =
        units.into_iter().find(|(unit, _)| length % unit == 0 && (length != 0 || *unit == SECOND)).unwrap_or((1, "µs"));
    format!("{} {name}", length / unit)
}

pub struct Compiler {
    pub config: Arc<ConfigOptions>,
}

impl Compiler {
    fn simplifier(&self, schema: DFSchemaRef) -> ExprSimplifier {
        ExprSimplifier::new(
            SimplifyContext::builder().with_schema(schema).with_config_options(self.config.clone()).build(),
        )
    }

    pub fn coerce(&self, expression: Expr, schema: &DFSchema) -> Result<Expr> {
        Ok(self.simplifier(Arc::new(schema.clone())).coerce(expression, schema)?)
    }

    /// The value of an expression that reads no column.
    pub fn constant(&self, expression: &Expr) -> Option<ScalarValue> {
        self.simplified(expression.clone(), &Arc::new(DFSchema::empty())).ok()?.unalias().as_literal().cloned()
    }

    fn simplified(&self, expression: Expr, schema: &DFSchemaRef) -> Result<Expr> {
        let simplifier = self.simplifier(schema.clone());
        // `CAST_TO_TYPE` becomes a cast only when it is simplified.
        let converted = |expression| conversions::rewrite(expression, schema);
        let coerced = comparisons::rewrite(simplifier.coerce(expression, schema)?, schema)?;
        let once = simplifier.simplify(converted(conversions::round_quotients(coerced, schema)?)?)?;
        Ok(simplifier.simplify(converted(once)?)?)
    }

    /// Takes bound expressions, each with its name.
    pub fn calc(
        &self,
        input: &Schema,
        filter: Option<Expr>,
        outputs: Vec<(String, Expr)>,
        origin: Option<usize>,
    ) -> Result<Calc> {
        let fields = input
            .fields()
            .iter()
            .enumerate()
            .map(|(place, field)| Field::new(format!("#{place}"), field.data_type().clone(), true));
        let schema = Arc::new(DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?);
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for (name, bound) in outputs {
            let physical = self.compile(bound, &schema)?;
            fields.push(Field::new(&name, physical.data_type(schema.as_arrow())?, true));
            columns.push(Expression { label: format!("`{name}`"), physical });
        }
        let filter = filter.map(|bound| self.compile(cast(bound, DataType::Boolean), &schema)).transpose()?;
        let filter = filter.map(|physical| Expression { label: "the condition".into(), physical });
        Ok(Calc { filter, columns, schema: Arc::new(Schema::new(fields)), origin })
    }

    fn compile(&self, bound: Expr, schema: &DFSchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
        if bound.exists(|node| {
            Ok(matches!(node, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::SetComparison(_)))
        })? {
            return Err(Problem::new(
                "this subquery cannot be run as a join: it must stand in SELECT, WHERE or HAVING, outside any \
                 aggregate, and if it aggregates or limits its rows, only equalities may relate it to the outer query",
            ));
        }
        let mut expression = self.simplified(bound, schema)?;
        // DataFusion's integers wrap, unless each operation is told not to.
        let checked_negation = |node| match node {
            Expr::Negative(value) if value.get_type(schema)?.is_integer() => {
                Ok(Transformed::yes(lit(ScalarValue::new_zero(&value.get_type(schema)?)?) - *value))
            }
            other => Ok(Transformed::no(other)),
        };
        expression = expression.transform_up(checked_negation).data()?;
        if let Some(usual) = usual_type(&expression.get_type(schema)?).filter(|_| place_of(&expression).is_none()) {
            expression = cast(expression, usual);
        }
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(self.config.clone());
        let checked = |node: Arc<dyn PhysicalExpr>| {
            Ok(match node.downcast_ref::<BinaryExpr>().filter(|binary| binary.op().is_numerical_operators()) {
                Some(binary) => Transformed::yes(Arc::new(binary.clone().with_fail_on_overflow(true)) as _),
                None => Transformed::no(node),
            })
        };
        Ok(create_physical_expr(&expression, schema, &properties, &Default::default())?.transform_up(checked).data()?)
    }
}

/// Between steps there is one type of text, and integers are signed, as Flink and Spark have them.
pub fn usual_type(data_type: &DataType) -> Option<DataType> {
    let usual = |field: &Field| usual_type(field.data_type()).unwrap_or_else(|| field.data_type().clone());
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 => Some(DataType::Utf8View),
        unsigned if unsigned.is_unsigned_integer() => Some(DataType::Int64),
        DataType::List(item) => Some(DataType::new_list(usual(item), true)),
        DataType::Struct(fields) => {
            Some(DataType::Struct(fields.iter().map(|field| Field::new(field.name(), usual(field), true)).collect()))
        }
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(pair) => Some(map_of(usual(&pair[0]), usual(&pair[1]))),
            _ => None,
        },
        _ => None,
    }
    .filter(|usual| usual != data_type)
}
