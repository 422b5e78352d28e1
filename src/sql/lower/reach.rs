//! How far from a result's time the rows that it is computed from may lie. A replay of a period
//! reads that much around it. A step that says nothing here may use rows of any time.

use arrow::datatypes::SchemaRef;
use datafusion_expr::LogicalPlan;
use samestream_operators::join::{Span, UNBOUNDED};
use samestream_operators::over::{Frame, LAST_ROW, Over, Pace, Unit};
use samestream_operators::time::{DAY, MILLISECOND};
use samestream_operators::window::Windows;

use super::Lowering;
use super::facts::{Role, Stage};
use super::updating::WINDOW_END;
use crate::graph::{ResultTime, Step};
use crate::sql::error::Result;

const WINDOW_START: usize = 0;

/// Of a step whose results keep the time of their rows.
pub const SAME_TIME: Span = Span { least: 0, most: 0 };

pub fn of_over(over: &Over) -> Span {
    let of_frame = |frame: &Frame| Span {
        least: -frame.reach().unwrap_or(UNBOUNDED),
        most: match (frame.unit, frame.end) {
            (_, 0..) => 0,
            (Unit::Range, end) if end != LAST_ROW => -end,
            _ => UNBOUNDED,
        },
    };
    let widest = |left: Span, right: Span| Span { least: left.least.min(right.least), most: left.most.max(right.most) };
    match over.pace {
        Pace::InTime { .. } => over.calls.iter().map(|(_, frame)| of_frame(frame)).fold(SAME_TIME, widest),
        Pace::Whole => Span::ALL,
    }
}

pub fn of_window_aggregate(windows: Windows) -> Span {
    let Windows::Fixed(grid) = windows else { return Span::ALL };
    // A window is longer than its size where the clocks go back.
    Span { least: -grid.size - grid.zone.map_or(0, |_| DAY), most: MILLISECOND }
}

pub fn of_window_table(windows: Windows) -> Span {
    if matches!(windows, Windows::Fixed(_)) { SAME_TIME } else { Span::ALL }
}

impl Lowering<'_> {
    /// As [`Self::add`], for a step with a `reach` into each input.
    pub(super) fn add_reaching(
        &mut self,
        reach: Vec<Span>,
        inputs: Vec<usize>,
        meaning: String,
        schema: SchemaRef,
        step: Step,
        description: Vec<String>,
    ) -> usize {
        let node = self.add(inputs, meaning, schema, step, description);
        self.graph.nodes[node].reach = reach;
        node
    }

    /// The column of a query that shows its results' time, if it has one.
    pub(super) fn result_time(&self, plan: &LogicalPlan) -> Result<Option<ResultTime>> {
        let ahead = |column: usize, role: Role| match role {
            Role::Window { bound: WINDOW_END, stage: Stage::Closed, .. } => Some(MILLISECOND),
            Role::Window { bound: WINDOW_START, windowing, stage: Stage::Closed } if windowing.has_one_size() => {
                match windowing.windows(plan.schema().field(column).data_type()) {
                    Windows::Fixed(grid) if grid.zone.is_none() => Some(MILLISECOND - grid.size),
                    _ => None,
                }
            }
            other => other.is_event_time().then_some(0),
        };
        let shown = |(column, &role)| Some(ResultTime { column, ahead: ahead(column, role)? });
        Ok(self.facts(plan)?.roles.iter().enumerate().find_map(shown))
    }
}
