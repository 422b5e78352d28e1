//! Joins: prepares both sides, and adds the step that [`choice`] picks.

mod choice;
mod text;
mod times;

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, Schema, SchemaRef, TimeUnit};
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, ExprSchemable, Join, cast, lit};
use itertools::Itertools;
use samestream_operators::join::{self, AsOfJoin, JoinInput, Kind, RefreshedJoin, Span, UNBOUNDED};
use samestream_operators::time::{MILLISECOND, tick_of};
use samestream_operators::{KeyedInput, WEIGHT};

use super::facts::Facts;
use super::{Lowering, Needs, Outputs, Stream, calls, reach};
use crate::graph::Step;
use crate::sql::error::{Problem, Result};
use crate::sql::scalar::{bind_with, column};
use choice::{Choice, Method};
use times::Windows;

/// One input of the step.
struct Side {
    stream: Stream,
    input: JoinInput,
    /// Where the results have its first column.
    first: usize,
}

impl Side {
    /// Where the results have a column of its stream.
    fn place(&self, column: usize) -> Option<usize> {
        self.input.columns.iter().position(|&each| each == column).map(|place| self.first + place)
    }

    fn fields(&self) -> impl Iterator<Item = Field> {
        self.input.columns.iter().map(|&column| {
            let field = self.input.input.schema.field(column).clone();
            if field.name() == WEIGHT { field.with_name("$spent") } else { field }
        })
    }

    fn meaning(&self) -> String {
        let KeyedInput { time, keys, ties, .. } = &self.input.input;
        format!("{time:?} {keys:?} {:?} {:?}", ties.iter().map(|(tie, _)| tie).collect_vec(), self.input.columns)
    }
}

fn later(time: Expr, micros: i64) -> Expr {
    time + lit(ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(0, 0, 1000 * micros))))
}

/// Whether a row of a window may be later than the window's own time, its last millisecond.
fn has_fine_windows(choice: &Choice) -> bool {
    let Method::Window(Windows::Ends(ends)) = &choice.method else { return false };
    ends[0].get_type(choice.sides[0].schema()).is_ok_and(|end| tick_of(&end) != Some(MILLISECOND))
}

impl Lowering<'_> {
    pub(super) fn join_facts(&self, join: &Join) -> Result<Facts> {
        Ok(self.choose(join)?.result_facts())
    }

    pub(super) fn join(&mut self, join: &Join, needs: &Needs) -> Result<Stream> {
        let choice = self.choose(join)?;
        let needs = Needs { time: needs.time && choice.is_timed(), ..needs.clone() };
        let left = self.side(&choice, 0, &needs, 0)?;
        let right = self.side(&choice, 1, &needs, left.input.columns.len())?;
        let sides = [left, right];
        check_keys(&choice, &sides)?;
        let mut fields = sides.iter().flat_map(Side::fields).collect_vec();
        let mut add = |name, data_type| {
            fields.push(Field::new(name, data_type, true));
            fields.len() - 1
        };
        let mark = (choice.kind == Kind::Mark).then(|| add("exists", DataType::Boolean));
        let weight = choice.is_updating().then(|| add(WEIGHT, DataType::Int64));
        let schema = Arc::new(Schema::new(fields));

        let place = |side: usize, index: usize| sides[side].place(sides[side].stream.columns[index]?);
        let bind = |condition: &Expr| {
            let bound = bind_with(condition.clone(), |used| {
                let side = usize::from(!choice.sides[0].schema().has_column(used));
                Ok(place(side, choice.sides[side].schema().index_of_column(used)?).expect("the column was asked for"))
            });
            bound.map(|bound| (bound, condition.human_display().to_string()))
        };
        // An inner join's condition is tested on whole batches of its results, which is faster.
        let mut after = choice.condition.as_ref().map(bind).transpose()?;
        let within = after.take_if(|_| choice.kind != Kind::Inner).map(|(bound, _)| bound);
        if let (Method::AsOf { .. }, Kind::Inner) = (&choice.method, choice.kind) {
            let matched = sides[1].stream.time.and_then(|time| sides[1].place(time));
            after = matched.map(|time| (column(time).is_not_null(), "there is a match".into()));
        }
        let (step, how) = self.join_step(&choice, &sides, within, &schema)?;
        let null_safe = choice.keys.iter().map(|key| key.null_safe).collect_vec();
        let meaning = format!("join {how} {null_safe:?} {} {}", sides[0].meaning(), sides[1].meaning());
        let mut inputs = sides.iter().map(|side| side.stream.node).collect_vec();
        let mut reach = match choice.method {
            Method::Interval(span) | Method::AsOf { span, .. } if choice.is_timed() => vec![reach::SAME_TIME, span],
            Method::Reference if choice.is_timed() => vec![reach::SAME_TIME, Span::ALL],
            Method::Refreshed => vec![reach::SAME_TIME; 2],
            _ => Vec::new(),
        };
        if matches!(choice.method, Method::AsOf { last: true, .. } | Method::Refreshed) {
            inputs.reverse();
            reach.reverse();
        }
        let shown = |(index, column): (usize, &Option<(usize, usize)>)| {
            column.map_or(mark, |(side, index)| place(side, index)).filter(|_| needs.columns.contains(&index))
        };
        let ties = sides.iter().flat_map(|side| side.stream.ties.iter().filter_map(|&tie| side.place(tie)));
        let stream = Stream {
            columns: choice.columns.iter().enumerate().map(shown).collect(),
            time: sides[0].stream.time.filter(|_| needs.time).and_then(|time| sides[0].place(time)),
            ties: ties.chain(mark).filter(|_| needs.ties).collect(),
            origin: None,
            weight,
            node: self.add_reaching(reach, inputs, meaning, schema, step, text::describe(&choice)),
        };
        self.project(&stream, after, self.kept(&stream, &needs))
    }

    fn side(&mut self, choice: &Choice, side: usize, needs: &Needs, first: usize) -> Result<Side> {
        let (plan, schema) = (choice.sides[side], choice.sides[side].schema());
        let shown = needs.columns.iter().filter_map(|&index| choice.columns[index]);
        let tested = choice.condition.iter().flat_map(Expr::column_refs);
        let tested = tested.filter_map(|used| schema.maybe_index_of_column(used));
        let columns = shown.filter(|column| column.0 == side).map(|(_, index)| index).chain(tested).collect();
        let is_as_of = matches!(choice.method, Method::AsOf { .. });
        let gives_rows = side == 0 || (!is_as_of && matches!(choice.kind, Kind::Inner | Kind::Left | Kind::Full));
        let carried = Needs { columns, time: needs.time && side == 0, ties: needs.ties && gives_rows };

        let (order, end) = match &choice.method {
            Method::AsOf { order, .. } if side == 1 => (Some(order), None),
            Method::Window(Windows::Ends(ends)) => (None, Some(&ends[side])),
            _ => (None, None),
        };
        let waits = !matches!(choice.method, Method::Reference | Method::Open { span: None, .. });
        let mut below = Needs { time: waits || carried.time, ties: carried.ties || order.is_some(), ..carried.clone() };
        let keys = choice.keys.iter().map(|key| &key.values[side]);
        below.read(keys.clone().chain(order.into_iter().flatten()).chain(end), schema)?;
        self.takes_versions = side == 1 && matches!(choice.method, Method::Refreshed);
        let input = self.lower(plan, &below)?;
        self.takes_versions = false;

        let mut outputs = Outputs::default();
        let keys = calls::bind_all(keys, &input, schema, &mut outputs)?;
        let order = order.map(|order| calls::bind_all(order, &input, schema, &mut outputs)).transpose()?;
        let end = end.map(|end| input.bind(end, schema)).transpose()?;
        let window_time = end.clone().map(|end| outputs.add("window_time", later(end, -MILLISECOND)));
        let joined_at = match choice.method {
            Method::AsOf { span, last: true, .. } => self.delayed(&input, [span.most, -span.most][side]),
            _ => end.filter(|_| has_fine_windows(choice)),
        };
        let joined_at = joined_at.map(|time| outputs.add("joined at", time));
        let mut stream = self.calc(&input, None, self.kept(&input, &carried), outputs, false)?;
        stream.time = window_time.or(stream.time);

        let rows = self.schema(&stream);
        let columns = if side == 0 && matches!(choice.method, Method::AsOf { last: true, .. }) {
            (0..rows.fields().len()).collect_vec()
        } else {
            let shows_time = carried.time || (is_as_of && side == 1 && choice.kind == Kind::Inner);
            let columns = stream.columns.iter().flatten().chain(stream.ties.iter().filter(|_| carried.ties)).copied();
            columns.chain(stream.time.filter(|_| shows_time)).chain(stream.weight).unique().collect()
        };
        let ties = order.into_iter().flat_map(|order| order.into_iter().chain(stream.ties.iter().copied()));
        let ties = ties.map(|tie| (tie, SortOptions::new(false, true))).collect();
        let input = KeyedInput { schema: rows, time: joined_at.or(stream.time).filter(|_| waits), keys, ties };
        let weight = columns.iter().position(|&column| Some(column) == stream.weight);
        Ok(Side { stream, input: JoinInput { input, columns, weight }, first })
    }

    /// A stream's time, if it must be later for an as-of join to meet its rows in the right order.
    fn delayed(&self, stream: &Stream, micros: i64) -> Option<Expr> {
        let time = stream.time.filter(|_| micros > 0)?;
        let DataType::Timestamp(_, zone) = self.schema(stream).field(time).data_type().clone() else { return None };
        Some(later(cast(column(time), DataType::Timestamp(TimeUnit::Microsecond, zone)), micros))
    }

    /// Also returns what the step computes, for its id.
    fn join_step(
        &self,
        choice: &Choice,
        sides: &[Side; 2],
        condition: Option<Expr>,
        schema: &SchemaRef,
    ) -> Result<(Step, String)> {
        let (null_safe, schema) = (choice.keys.iter().map(|key| key.null_safe).collect(), schema.clone());
        let lag_of = |span: Span| if choice.is_timed() { span.most.max(0) } else { 0 };
        let [left, right] = sides.each_ref().map(|side| side.input.clone());
        let (kind, span, lag) = match choice.method {
            Method::AsOf { span, last: true, .. } => {
                let horizon = (span.least > -UNBOUNDED).then_some(span.most - span.least);
                let step = AsOfJoin { left: left.input, right, null_safe, horizon, lag: lag_of(span), schema };
                return Ok((Step::operator(step), format!("last {span:?}")));
            }
            Method::AsOf { span, .. } => (Kind::Next, Some(span), lag_of(span)),
            Method::Interval(span) => (choice.kind, Some(span), lag_of(span)),
            Method::Window(_) => {
                (choice.kind, Some(Span { least: 0, most: 0 }), if has_fine_windows(choice) { MILLISECOND } else { 0 })
            }
            Method::Reference | Method::Refreshed => (choice.kind, None, 0),
            Method::Open { span, .. } => (choice.kind, span, 0),
        };
        let updating = choice.is_updating();
        let how = format!("{kind:?} {span:?} {lag} {updating} {}", condition.iter().join(""));
        let condition = self.compiler.calc(&schema, condition, Vec::new(), None)?.filter;
        let step = join::Join { sides: [left, right], kind, null_safe, span, lag, condition, updating, schema };
        Ok(match choice.method {
            Method::Refreshed => (Step::operator(RefreshedJoin(step)), format!("refreshed {how}")),
            _ => (Step::operator(step), how),
        })
    }
}

/// Keys are compared as they are packed, so their types must agree.
fn check_keys(choice: &Choice, sides: &[Side; 2]) -> Result<()> {
    for (index, key) in choice.keys.iter().enumerate() {
        let [left, right] = sides.each_ref().map(|side| side.input.input.schema.field(side.input.input.keys[index]));
        if !left.data_type().equals_datatype(right.data_type()) {
            let [first, second] = key.values.each_ref().map(Expr::human_display);
            let message = format!("the keys `{first}` and `{second}` have different types: write a CAST");
            return Err(Problem::near("JOIN", message));
        }
    }
    Ok(())
}
