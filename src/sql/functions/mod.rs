//! The functions that a job may call.

pub mod aggregates;
pub mod clauses;
pub mod group_windows;
pub mod pattern;
pub mod unnest;
pub mod windows;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion_common::config::ConfigOptions;
use datafusion_expr::{ScalarUDF, Volatility};

/// Flink's names for what DataFusion marks as volatile.
const HIDDEN_INPUTS: [&str; 7] =
    ["proctime", "localtime", "localtimestamp", "current_row_timestamp", "current_watermark", "rand", "rand_integer"];

pub struct Scalars(HashMap<String, Arc<ScalarUDF>>);

impl Scalars {
    pub fn new(config: &ConfigOptions) -> Self {
        let mut by_name = HashMap::new();
        for function in datafusion_functions::all_default_functions() {
            let function = function.inner().with_updated_config(config).map_or(function, Arc::new);
            for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
                by_name.insert(name.to_owned(), function.clone());
            }
        }
        Self(by_name)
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
