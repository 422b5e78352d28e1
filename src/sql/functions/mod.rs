//! The functions that a job may call.

pub mod aggregates;
pub mod clauses;
pub mod comparisons;
pub mod conversions;
mod dialect;
mod geo;
pub mod group_windows;
mod inline;
mod json;
mod json_output;
mod native;
pub mod pattern;
mod text;
mod time;
pub mod unnest;
pub mod windows;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::config::ConfigOptions;
use datafusion_expr::planner::ExprPlanner;
use datafusion_expr::{Expr, ScalarUDF, Volatility};
use datafusion_functions::core::planner::CoreFunctionPlanner;
use datafusion_functions::datetime::planner::DatetimeFunctionPlanner;
use datafusion_functions::unicode::planner::UnicodeFunctionPlanner;
use datafusion_functions_nested::planner::{FieldAccessPlanner, NestedFunctionPlanner};

use super::scalar::column;
use super::syntax::types::Zone;
use dialect::Dialect;
use inline::{Inlined, Inliner};
pub use native::Function;

/// DataFusion's functions that tell of the build or of Arrow, or make a row of any size.
const LEFT_OUT: [&str; 10] = [
    "version",
    "arrow_cast",
    "arrow_try_cast",
    "arrow_field",
    "arrow_metadata",
    "with_metadata",
    "union_extract",
    "union_tag",
    "range",
    "array_resize",
];
/// Names that keep none of DataFusion's forms.
const REPLACED: [&str; 5] = ["date_format", "from_unixtime", "to_date", "to_timestamp", "list_repeat"];

/// Flink's names for what DataFusion marks as volatile.
const HIDDEN_INPUTS: [&str; 7] =
    ["proctime", "localtime", "localtimestamp", "current_row_timestamp", "current_watermark", "rand", "rand_integer"];

pub struct Scalars(HashMap<String, Arc<ScalarUDF>>);

impl Scalars {
    /// All but those of `builtin.sql`.
    pub fn new(config: &ConfigOptions, zone: &Zone) -> Self {
        let mut scalars = Self(HashMap::new());
        let library = datafusion_functions::all_default_functions()
            .into_iter()
            .chain(datafusion_functions_nested::all_default_nested_functions());
        for function in library.filter(|function| !LEFT_OUT.contains(&function.name())) {
            scalars.add(function.inner().with_updated_config(config).map_or(function, Arc::new));
        }
        scalars.0.retain(|name, _| !REPLACED.contains(&name.as_str()));
        for function in
            [time::functions(zone), text::functions(), json::functions(), json_output::functions(), geo::functions()]
                .concat()
        {
            scalars.add(Arc::new(function.into()));
        }
        for (name, count) in dialect::NAMES {
            scalars.define(name, vec![DataType::Null; count], Expr::default());
        }
        let truncate = scalars.0["trunc"].clone();
        scalars.0.insert("truncate".into(), truncate);
        scalars
    }

    pub fn add(&mut self, function: Arc<ScalarUDF>) {
        if let Some(native) = function.inner().downcast_ref::<Function>() {
            let body = function.call((0..native.parameters.len()).map(column).collect());
            return self.define(native.sql_name(), native.parameters.clone(), body);
        }
        self.0.extend(names_of(&function).map(|name| (name.to_lowercase(), function.clone())));
    }

    /// `body` is bound to the parameters.
    pub fn define(&mut self, name: &str, parameters: Vec<DataType>, body: Expr) {
        let name = name.to_lowercase();
        let function = Inlined::new(&name, parameters, body, self.get(&name));
        self.0.insert(name, Arc::new(function.into()));
    }

    pub fn hide_internals(&mut self) {
        self.0.retain(|name, _| !name.starts_with('_'));
    }

    pub fn get(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.0.get(name).cloned()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Why a function cannot be used, if its result depends on more than its arguments.
    pub fn hidden_input(&self, name: &str) -> Option<String> {
        let volatile =
            self.0.get(name).is_some_and(|function| function.signature().volatility != Volatility::Immutable);
        let instead = if name.contains("rand") || name == "uuid" {
            "derive it from the row's own columns"
        } else {
            "use the row's event time, or Kafka's timestamp as a METADATA column"
        };
        (volatile || HIDDEN_INPUTS.contains(&name)).then(|| {
            format!("{}() would give other values in a replay than it gave live: {instead}", name.to_uppercase())
        })
    }
}

/// What SQL calls a function.
pub fn names_of(function: &ScalarUDF) -> impl Iterator<Item = &str> {
    let name = function.inner().downcast_ref::<Function>().map_or(function.name(), Function::sql_name);
    function.aliases().iter().map(String::as_str).chain([name])
}

/// In the order in which they get their turn.
pub fn planners(zone: &Zone) -> Vec<Arc<dyn ExprPlanner>> {
    vec![
        Arc::new(Dialect(zone.clone())),
        Arc::new(Inliner::default()),
        Arc::new(CoreFunctionPlanner::default()),
        Arc::new(DatetimeFunctionPlanner),
        Arc::new(UnicodeFunctionPlanner),
        Arc::new(NestedFunctionPlanner),
        Arc::new(FieldAccessPlanner),
        Arc::new(aggregates::CountRows),
    ]
}
