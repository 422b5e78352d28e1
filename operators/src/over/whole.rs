//! Frames over all of a key's rows at once, in any order. No key has state between steps.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{RecordBatch, TimestampMicrosecondArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use rayon::prelude::*;
use samestream_state::hash_key;

use super::frames::{Frames, History, Place};
use super::{LAST_ROW, Over, Unit};
use crate::keyed::{Arrival, Keyed, KeyedInput, Output, PerKey, Shape, Turn, Wanted};
use crate::packed::{Layout, Packer, Slot, int_of};
use crate::time::{DAY, END, START, Time, tick_of};
use crate::{Flow, Measures, Operator, Resources, SetAside};

pub fn start(over: &Over, id: u64, resources: &Resources) -> Result<Box<dyn Operator>> {
    let width = over.input.schema.fields().len();
    if over.input.time.is_none() {
        let time = Arc::new(Field::new("$turn", DataType::Timestamp(TimeUnit::Microsecond, None), true));
        let with_time = |schema: &Schema| {
            let (before, after) = schema.fields().split_at(width);
            Arc::new(Schema::new([before, std::slice::from_ref(&time), after].concat()))
        };
        let input = KeyedInput { schema: with_time(&over.input.schema), time: Some(width), ..over.input.clone() };
        let (schema, keys, key_layout) = (input.schema.clone(), input.keys.clone(), input.key_layout());
        let timed = start(&Over { input, schema: with_time(&over.schema), ..over.clone() }, id, resources)?;
        return Ok(Box::new(AtEnd { timed, schema, keys, key_layout }));
    }
    let (shape, mut wanted) = (Shape::answers(over.schema.clone(), 0, width), Wanted::default());
    let frames = Frames::bind(over, &mut wanted, &shape);
    let scale = frames.peers.iter().flatten().zip(&over.input.ties).next().map(|(&slot, &(column, options))| {
        let data_type = over.input.data_type(column);
        Scale {
            slot,
            options,
            tick: tick_of(data_type).unwrap_or(if *data_type == DataType::Date32 { DAY } else { 1 }),
        }
    });
    Keyed::start(id, resources, vec![(over.input.clone(), wanted)], shape, Whole { frames, scale })
}

/// The column that [`Unit::Values`] measures.
struct Scale {
    slot: Slot,
    options: SortOptions,
    tick: i64,
}

impl Scale {
    /// It grows along the order.
    fn value(&self, arrival: &Arrival) -> Option<i128> {
        let value = i128::from(int_of(self.slot.word(arrival.row))) * i128::from(self.tick);
        self.slot.is_valid(arrival.row).then_some(if self.options.descending { -value } else { value })
    }
}

struct Whole {
    frames: Frames,
    scale: Option<Scale>,
}

impl Whole {
    /// The last row that is at least `distance` back from one with a value. NULL is at no distance from any.
    fn back_in_values(&self, rows: &[Arrival], place: &Place, distance: i64) -> Option<i64> {
        let scale = self.scale.as_ref()?;
        let last = scale.value(&rows[place.row as usize])? - i128::from(distance);
        let is_before = |row: &Arrival| scale.value(row).map_or(scale.options.nulls_first, |value| value <= last);
        Some(rows.partition_point(is_before) as i64 - 1)
    }
}

impl PerKey for Whole {
    type State = History;

    fn update(&self, _: &mut Option<History>, turn: Turn, out: &mut Output) -> Result<Option<Time>> {
        let back = |place: &Place, unit, distance, beyond| match unit {
            Unit::Values if distance != LAST_ROW => self
                .back_in_values(turn.rows, place, distance + i64::from(beyond))
                .unwrap_or_else(|| place.back(Unit::Peers, 0, beyond)),
            _ => place.back(unit, distance, beyond),
        };
        self.frames.answer(&mut self.frames.empty(), turn.rows, back, turn.pages, out)?;
        Ok(None)
    }
}

/// Holds all rows until the input ends. Each key gets a time of its own from its hash, so the rows
/// spill as any that wait do, and come back a few keys at a time.
struct AtEnd {
    timed: Box<dyn Operator>,
    /// The input's columns and that time.
    schema: SchemaRef,
    keys: Vec<usize>,
    key_layout: Layout,
}

fn with_times(batch: &RecordBatch, schema: &SchemaRef, keys: &[usize], layout: &Layout) -> Result<RecordBatch> {
    let keys = Packer::of_keys(layout, keys.iter().map(|&key| batch.column(key)))?.pack(batch.num_rows());
    let times = (0..batch.num_rows()).map(|row| Time::from(hash_key(keys.row(row)) as u32));
    let times = TimestampMicrosecondArray::from_iter_values(times);
    Ok(RecordBatch::try_new(schema.clone(), [batch.columns(), &[Arc::new(times)]].concat())?)
}

impl Operator for AtEnd {
    fn step(&mut self, inputs: Vec<Flow>, set_aside: &mut Vec<SetAside>) -> Result<Flow> {
        let only_end = |watermark| if watermark == END { END } else { START };
        let (schema, keys, layout) = (&self.schema, &self.keys, &self.key_layout);
        let batches = inputs[0].batches.par_iter().map(|batch| with_times(batch, schema, keys, layout));
        let input = Flow { batches: batches.collect::<Result<_>>()?, watermark: only_end(inputs[0].watermark) };
        let earlier = set_aside.len();
        let mut output = self.timed.step(vec![input], set_aside)?;
        for batch in output.batches.iter_mut().chain(set_aside[earlier..].iter_mut().map(|failed| &mut failed.row)) {
            batch.remove_column(self.schema.fields().len() - 1);
        }
        Ok(Flow { watermark: only_end(output.watermark), ..output })
    }

    fn has_backlog(&self) -> bool {
        self.timed.has_backlog()
    }

    fn waiting_rows(&self) -> usize {
        self.timed.waiting_rows()
    }

    fn measure(&mut self, fade: bool) -> Result<Option<Measures>> {
        self.timed.measure(fade)
    }

    fn save(&mut self) -> Result<()> {
        self.timed.save()
    }
}
