//! Window tables, and the aggregates that take their place.
//!
//! A `GROUP BY` that only groups by a window's columns never needs them on each row, so it runs as one
//! step on the table's input. Any other query gets a row for each window of each row.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion_expr::{Aggregate, Expr, LogicalPlan, Projection};
use itertools::Itertools;
use samestream_operators::KeyedInput;
use samestream_operators::window::{WindowAggregate, WindowTable, Windows};

use super::calls::{self, NO_EVENT_TIME, Written};
use super::facts::{Facts, Role, Stage, index_in};
use super::{Lowering, Needs, Outputs, Stream, reach};
use crate::graph::Step;
use crate::sql::error::{Problem, Result};
use crate::sql::functions::group_windows::GroupBound;
use crate::sql::functions::windows::{Kind, WINDOW_COLUMNS, WindowBound, Windowing};

/// Where rows are repeated, a few hundred of them must still fit in a step.
const MOST_COPIES: i64 = 10_000;

/// How a `GROUP BY` is a window aggregate.
pub(super) struct Fusion<'a> {
    windowing: Windowing,
    /// For each key, which window column it is.
    bounds: Vec<Option<usize>>,
    /// Absent for `GROUP BY TUMBLE(…)`.
    table: Option<&'a Projection>,
}

/// The windows of a projection that is a window table, and its time and keys.
fn windows_of(projection: &Projection) -> Option<(Windowing, &[Expr])> {
    WindowBound::called_by(projection.expr.last()?).map(|(call, arguments)| (call.windowing, arguments))
}

fn off_event_time(word: &str) -> Problem {
    Problem::near(word, format!("a window must be on the event time: {NO_EVENT_TIME}"))
}

fn bound_fields(time: &Field) -> [Field; 3] {
    WINDOW_COLUMNS.map(|name| time.clone().with_name(name))
}

impl Lowering<'_> {
    pub(super) fn projection_facts(&self, projection: &Projection) -> Result<Facts> {
        let input = self.facts(&projection.input)?;
        let mut roles = projection.expr.iter().map(|each| input.role(&projection.input, each)).collect_vec();
        if let Some((windowing, arguments)) = windows_of(projection) {
            let stage = match (input.is_event_time(&projection.input, &arguments[0]), windowing.kind) {
                (false, Kind::Tumble) => Stage::Untimed,
                (false, _) => return Err(off_event_time("DESCRIPTOR")),
                (true, Kind::Session) => Stage::Closed,
                (true, _) => Stage::Assigned,
            };
            // A session's rows leave when it ends, so their own times are in no order.
            if stage == Stage::Closed {
                roles.fill(Role::Plain);
            }
            roles.truncate(roles.len() - WINDOW_COLUMNS.len());
            roles.extend((0..WINDOW_COLUMNS.len()).map(|bound| Role::Window { bound, windowing, stage }));
        }
        Ok(Facts { roles, ..Facts::clone(&input) })
    }

    /// Whether a projection is a window table that needs a step of its own.
    pub(super) fn repeats_rows(&mut self, projection: &Projection) -> bool {
        self.fused.take_if(|fused| std::ptr::eq(*fused, projection)).is_none()
            && windows_of(projection).is_some_and(|(windowing, _)| windowing.kind != Kind::Tumble)
    }

    pub(super) fn window_table(&mut self, projection: &Projection, needs: &Needs) -> Result<Stream> {
        self.projection_facts(projection)?;
        let (windowing, arguments) = windows_of(projection).expect("it is a window table");
        let (schema, width) = (projection.input.schema(), projection.expr.len() - WINDOW_COLUMNS.len());
        let mut below = Needs { time: true, ties: needs.ties, ..Needs::default() };
        below
            .read(needs.columns.range(..width).map(|&index| &projection.expr[index]).chain(&arguments[1..]), schema)?;
        let input = self.lower(&projection.input, &below)?;
        let input = self.calc(&input, None, self.kept(&input, &below), Outputs::default(), false)?;
        let place = |column: &Expr| input.columns[index_in(&projection.input, column)?];

        let (rows, time) = (self.schema(&input), input.time.expect("the time was asked for"));
        let (keys, first_bound) = (arguments[1..].iter().filter_map(place).collect_vec(), rows.fields().len());
        let windows = windowing.windows(rows.field(time).data_type());
        let (description, result_time) = match windows {
            Windows::Fixed(grid) if grid.windows_per_row() > MOST_COPIES => {
                return Err(Problem::near(
                    "DESCRIPTOR",
                    format!(
                        "this would repeat each row {} times, and the limit is {MOST_COPIES}: GROUP BY window_start \
                         and window_end before any other use of them",
                        grid.windows_per_row()
                    ),
                ));
            }
            Windows::Fixed(grid) => {
                (vec![format!("{windowing}: up to {} copies of each row", grid.windows_per_row())], time)
            }
            Windows::Sessions { .. } => {
                let headline = format!("{windowing} {}", calls::keys_text(&keys, &rows));
                (
                    vec![
                        headline,
                        "state: the rows of each key's open session, until the watermark passes its end".into(),
                    ],
                    first_bound + 2,
                )
            }
        };
        let fields = rows.fields().iter().cloned().chain(bound_fields(rows.field(time)).map(Arc::new));
        let (schema, meaning) =
            (Arc::new(Schema::new(fields.collect_vec())), format!("table {windowing} {keys:?} {time}"));
        let keyed = KeyedInput { schema: rows, time: Some(time), keys, ties: Vec::new() };
        let step = Step::operator(WindowTable { input: keyed, windows, schema: schema.clone() });
        let bounds = (first_bound..).take(WINDOW_COLUMNS.len()).map(Some);
        Ok(Stream {
            node: self.add_reaching(
                vec![reach::of_window_table(windows)],
                vec![input.node],
                meaning,
                schema,
                step,
                description,
            ),
            columns: projection.expr[..width].iter().map(place).chain(bounds).collect(),
            time: needs.time.then_some(result_time),
            ties: input.ties.iter().copied().chain([first_bound + 1]).filter(|_| needs.ties).collect(),
            origin: None,
            weight: None,
        })
    }

    pub(super) fn fusion<'p>(&self, aggregate: &'p Aggregate) -> Result<Option<Fusion<'p>>> {
        let facts = self.facts(&aggregate.input)?;
        let is_untimed = |key| matches!(facts.role(&aggregate.input, key), Role::Window { stage: Stage::Untimed, .. });
        if aggregate.group_expr.iter().any(is_untimed) {
            return Err(off_event_time("DESCRIPTOR"));
        }
        let calls = aggregate.group_expr.iter().map(GroupBound::called_by).collect_vec();
        let Some(&(call, arguments)) = calls.iter().flatten().next() else { return table_fusion(aggregate) };
        if !calls.iter().flatten().map(|(call, arguments)| (call.kind, arguments)).all_equal() {
            return Err(Problem::near("GROUP", "group by one window"));
        }
        if !facts.is_event_time(&aggregate.input, &arguments[0]) {
            return Err(off_event_time("GROUP"));
        }
        let windowing = Windowing::new(call.kind, arguments[1..].iter().map(Expr::as_literal));
        let bounds = calls.iter().map(|call| call.map(|(call, _)| call.bound)).collect();
        Ok(Some(Fusion { windowing: windowing.map_err(|why| Problem::near("GROUP", why))?, bounds, table: None }))
    }

    /// For aggregates that take rows in the order of event time, which in a session is each row's own.
    pub(super) fn order_facts(&self, plan: &LogicalPlan) -> Result<Rc<Facts>> {
        let Some(time) = time_in_session(plan) else { return self.facts(plan) };
        let mut facts = Facts::plain(plan);
        time.into_iter().for_each(|time| facts.roles[time] = Role::EventTime);
        Ok(Rc::new(facts))
    }

    pub(super) fn window_facts(&self, aggregate: &Aggregate) -> Result<Facts> {
        let Fusion { windowing, bounds, .. } = self.fusion(aggregate)?.expect("it is a window aggregate");
        let role = |bound: Option<_>| {
            bound.map_or(Role::Plain, |bound| Role::Window { bound, windowing, stage: Stage::Closed })
        };
        let roles = bounds.into_iter().map(role).pad_using(aggregate.schema.fields().len(), |_| Role::Plain);
        Ok(Facts { roles: roles.collect(), timed: true, ..Facts::default() })
    }

    pub(super) fn window_aggregate(&mut self, aggregate: &Aggregate, needs: &Needs) -> Result<Stream> {
        let (schema, grouped) = (aggregate.input.schema(), &aggregate.group_expr);
        let Fusion { windowing, bounds, table } = self.fusion(aggregate)?.expect("it is a window aggregate");
        let keys = grouped.iter().zip(&bounds).filter(|(_, bound)| bound.is_none()).map(|(key, _)| key).collect_vec();
        let facts = self.order_facts(&aggregate.input)?;
        let needed = needs.columns.range(grouped.len()..).copied().collect_vec();
        let written: Vec<_> = needed
            .iter()
            .map(|&index| Written::grouped(&aggregate.aggr_expr[index - grouped.len()], &aggregate.input, &facts))
            .try_collect()?;
        let mut below = Needs { time: true, ..Needs::default() };
        below.read(keys.iter().copied().chain(written.iter().flat_map(|call| &call.arguments)), schema)?;
        self.fused = table.map(std::ptr::from_ref);
        let input = self.lower(&aggregate.input, &below)?;

        let mut outputs = Outputs::default();
        let keys = calls::bind_all(keys, &input, schema, &mut outputs)?;
        let calls: Vec<_> = written.iter().map(|call| call.bind(&input, schema, &mut outputs)).try_collect()?;
        let input = self.calc(&input, None, Vec::new(), outputs, false)?;
        let (rows, time) = (self.schema(&input), input.time.expect("the time was asked for"));
        let mut fields = keys.iter().map(|&key| rows.field(key).clone()).collect_vec();
        fields.extend(bound_fields(rows.field(time)));
        for call in &calls {
            fields.push(calls::result_field(call, &rows)?);
        }

        let (first_bound, mut next_key) = (keys.len(), 0..);
        let mut columns = bounds
            .iter()
            .map(|bound| bound.map_or_else(|| next_key.next(), |bound| Some(first_bound + bound)))
            .collect_vec();
        columns.resize(aggregate.schema.fields().len(), None);
        needed
            .iter()
            .zip(first_bound + WINDOW_COLUMNS.len()..)
            .for_each(|(&index, place)| columns[index] = Some(place));
        let meaning = format!("window {windowing} {keys:?} {time} {}", calls.iter().map(calls::meaning).join("; "));
        let state = if windowing.kind == Kind::Hop {
            "the slices of each open window of each key"
        } else {
            "each key's open window"
        };
        let mut description = vec![format!("{windowing} {}", calls::keys_text(&keys, &rows))];
        description.extend(
            calls
                .iter()
                .map(|call| call.label.clone())
                .chain([format!("state: {state}, until the watermark passes its end")]),
        );
        let (windows, schema) = (windowing.windows(rows.field(time).data_type()), Arc::new(Schema::new(fields)));
        let step = WindowAggregate {
            input: KeyedInput { schema: rows, time: Some(time), keys, ties: Vec::new() },
            windows,
            calls,
            schema: schema.clone(),
        };
        Ok(Stream {
            node: self.add_reaching(
                vec![reach::of_window_aggregate(windows)],
                vec![input.node],
                meaning,
                schema,
                Step::operator(step),
                description,
            ),
            columns,
            time: needs.time.then_some(first_bound + 2),
            ties: (0..first_bound + 2).filter(|_| needs.ties).collect(),
            origin: None,
            weight: None,
        })
    }
}

/// Follows the keys down, through projections and filters alone, to a window table.
fn table_fusion(aggregate: &Aggregate) -> Result<Option<Fusion<'_>>> {
    let mut plan = &*aggregate.input;
    // The column that each key is, while it is one, and the columns that are computed with.
    let (mut keys, mut used, mut filtered) = (Vec::new(), Needs::default(), false);
    let follow = |key: &Expr, plan: &LogicalPlan, used: &mut Needs| match index_in(plan, key) {
        None => used.read([key], plan.schema()).map(|()| None),
        column => Ok(column),
    };
    used.read(&aggregate.aggr_expr, plan.schema())?;
    for key in &aggregate.group_expr {
        keys.push(follow(key, plan, &mut used)?);
    }
    let (table, windowing, arguments) = loop {
        plan = match plan {
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Filter(filter) => {
                used.read([&filter.predicate], plan.schema())?;
                filtered = true;
                &filter.input
            }
            LogicalPlan::Projection(projection) => {
                if let Some((windowing, arguments)) = windows_of(projection) {
                    break (projection, windowing, arguments);
                }
                let above = std::mem::take(&mut used.columns);
                used.read(above.into_iter().map(|index| &projection.expr[index]), projection.input.schema())?;
                for key in &mut keys {
                    *key =
                        key.map_or(Ok(None), |index| follow(&projection.expr[index], &projection.input, &mut used))?;
                }
                &projection.input
            }
            _ => return Ok(None),
        };
    };
    let width = table.expr.len() - WINDOW_COLUMNS.len();
    let bounds = keys.iter().map(|key| (*key)?.checked_sub(width)).collect_vec();
    let only_grouped = used.columns.range(width..).next().is_none();
    let fits = match windowing.kind {
        Kind::Tumble => true,
        Kind::Hop => only_grouped,
        // Its windows share their start.
        Kind::Cumulate => only_grouped && bounds.iter().any(|&bound| bound > Some(0)),
        // Rows that are filtered out, or of other groups, still hold a session open.
        Kind::Session => {
            let others = keys.iter().zip(&bounds).filter(|(_, bound)| bound.is_none());
            let others: BTreeSet<_> = others.map(|(key, _)| index_in(&table.input, &table.expr[(*key)?])).collect();
            only_grouped
                && !filtered
                && others == arguments[1..].iter().map(|key| index_in(&table.input, key)).collect()
        }
    };
    Ok((fits && bounds.iter().any(Option::is_some)).then_some(Fusion { windowing, bounds, table: Some(table) }))
}

/// For rows of a session table, the column with their own time, if it is still there.
fn time_in_session(plan: &LogicalPlan) -> Option<Option<usize>> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => time_in_session(&alias.input),
        LogicalPlan::Filter(filter) => time_in_session(&filter.input),
        LogicalPlan::Projection(projection) => {
            let time = match windows_of(projection) {
                Some((windowing, _)) if windowing.kind != Kind::Session => return None,
                Some((_, arguments)) => index_in(&projection.input, &arguments[0]),
                None => time_in_session(&projection.input)?,
            };
            Some(projection.expr.iter().position(|each| time.is_some() && index_in(&projection.input, each) == time))
        }
        _ => None,
    }
}
