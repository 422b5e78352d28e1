//! The accumulators that are kept in a box, so that the common ones stay small.

use std::collections::VecDeque;
use std::iter::repeat_n;

use serde::{Deserialize, Serialize};

use super::Removal;
use super::accumulator::Rule;
use super::function::{Function, Order, Percentile, Pick};
use super::mode::Mode;
use super::moments::Moments;
use super::percentile;
use super::sketch::Sketch;
use super::sorted::Sorted;
use super::tuple::{Buffer, Tuple, bytes_of};
use crate::packed::{Cell, RowWriter, Slot, Value, float_word, int_word};

/// Of one array or text.
const MOST_RESULT_BYTES: usize = 64 << 20;

/// Checkpoints hold the variants by number: add new ones at the end.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Large {
    Moments(Moments),
    Mode(Mode),
    Sketch(Sketch),
    /// With how many of the first can matter, if no row leaves.
    Sorted(Sorted, Option<u32>),
    /// Likewise, in the order they came, and with their size on the heap.
    Queue(VecDeque<Value>, Option<u32>, usize),
}

impl Large {
    pub(super) fn new(function: Function, removal: Removal) -> Self {
        let kept = |order: Order| order.limit.filter(|_| removal == Removal::Never);
        match function {
            Function::Statistic(statistic) => Self::Moments(Moments::new(statistic)),
            Function::Mode => Self::Mode(Mode::default()),
            Function::ApproxCountDistinct => Self::Sketch(Sketch::new(removal != Removal::Never)),
            Function::InOrder(_, order) if order.of_frame => Self::Queue(VecDeque::new(), kept(order), 0),
            Function::InOrder(_, order) => Self::Sorted(Sorted::default(), kept(order)),
            _ => Self::Sorted(Sorted::default(), None),
        }
    }

    #[inline(never)]
    pub(super) fn add(&mut self, rule: &Rule, cell: Cell, times: i64) {
        match (&mut *self, rule.function, rule.numbers) {
            (Self::Moments(moments), _, [Some(first), second]) => match rule.tuple.as_ref().zip(second) {
                Some((tuple, second)) => {
                    moments.add(first.exact(tuple.value(cell)), second.exact(Tuple::number(cell)), times)
                }
                None => moments.add(first.exact(cell), first.exact(cell), times),
            },
            (Self::Mode(mode), ..) => mode.add(rule.distinct_value(cell), times),
            (Self::Sketch(sketch), ..) => sketch.add(rule.distinct_value(cell), times),
            (_, Function::Percentile(Percentile::Approximate, _), [Some(number), _]) => {
                self.keep(percentile::coarse(number.float(cell)), times)
            }
            _ => self.keep(cell, times),
        }
    }

    #[inline]
    fn keep(&mut self, cell: Cell, times: i64) {
        match self {
            Self::Sorted(sorted, None) => sorted.add(cell, times),
            Self::Sorted(sorted, Some(limit)) => sorted.add_among_least(cell, times, (*limit).into()),
            Self::Queue(queue, limit, bytes) => {
                let room = limit.map_or(i64::MAX, |limit| i64::from(limit) - queue.len() as i64);
                for _ in 0..times.min(room) {
                    *bytes += queue.push_back_mut(cell.into()).heap_bytes();
                }
                for _ in times..0 {
                    let place = queue.iter().position(|value| value.cell() == cell);
                    *bytes -= place.and_then(|place| queue.remove(place)).map_or(0, |gone| gone.heap_bytes());
                }
            }
            _ => unreachable!("it keeps no values"),
        }
    }

    pub(super) fn merge(&mut self, part: &Self, sign: i64) {
        match (self, part) {
            (Self::Moments(moments), Self::Moments(part)) => moments.merge(part, sign),
            (Self::Sketch(sketch), Self::Sketch(part)) => sketch.merge(part, sign),
            (Self::Mode(mode), Self::Mode(part)) => {
                part.values.iter().for_each(|(cell, times)| mode.add(cell, sign * times))
            }
            (Self::Sorted(all, None), Self::Sorted(part, _)) => all.merge(part, sign),
            (all, Self::Sorted(part, _)) => part.iter().for_each(|(cell, times)| all.keep(cell, sign * times)),
            (all, Self::Queue(part, ..)) => part.iter().for_each(|value| all.keep(value.cell(), sign)),
            _ => unreachable!("a part is of the same function"),
        }
    }

    /// `None` if the result does not fit its type.
    #[inline(never)]
    pub(super) fn write(&mut self, rule: &Rule, slot: Slot, out: &mut RowWriter) -> Option<()> {
        let result = match (self, rule.function) {
            (Self::Moments(moments), Function::Statistic(statistic)) => {
                let [first, second] = rule.numbers;
                let places = i32::from(first?.scale()) + i32::from(second.or(first)?.scale());
                moments.result(statistic, places).map(|result| Value::Word(float_word(result)))
            }
            (Self::Mode(mode), _) => mode.best().map(Value::from),
            (Self::Sketch(sketch), _) => Some(Value::Word(int_word(sketch.estimate()))),
            (Self::Sorted(sorted, _), _) if sorted.rows() <= 0 => None,
            (Self::Sorted(sorted, _), Function::Percentile(Percentile::Continuous, rank)) => {
                Some(percentile::continuous(sorted, rank, rule.numbers[0]?)?)
            }
            (Self::Sorted(sorted, _), Function::Percentile(_, rank)) => percentile::discrete(sorted, rank),
            (Self::Sorted(sorted, _), _) => {
                let items = sorted.iter().flat_map(|(cell, times)| repeat_n(cell, times.max(0) as usize));
                return join(rule, items, slot, out);
            }
            (Self::Queue(queue, ..), _) => return join(rule, queue.iter().map(Value::cell), slot, out),
            (Self::Moments(_), _) => unreachable!("moments are for statistics"),
        };
        if let Some(value) = result {
            out.set(slot, value.cell());
        }
        Some(())
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Moments(moments) => moments.heap_bytes(),
                Self::Mode(mode) => mode.heap_bytes(),
                Self::Sketch(sketch) => sketch.heap_bytes(),
                Self::Sorted(sorted, _) => sorted.heap_bytes(),
                Self::Queue(queue, _, bytes) => size_of::<Value>() * queue.capacity() + bytes,
            }
    }
}

/// Writes an array or a text, or NULL if there are no items.
fn join<'a>(rule: &Rule, items: impl Iterator<Item = Cell<'a>>, slot: Slot, out: &mut RowWriter) -> Option<()> {
    let Function::InOrder(pick, order) = &rule.function else { unreachable!("only these join their items") };
    let items = items.take(order.limit.map_or(usize::MAX, |limit| limit as usize));
    let mut items = items.map(|item| bytes_of(rule.value(item)));
    let Some(first) = items.next() else { return Some(()) };
    let mut joined = Buffer::from_slice(first);
    for item in items {
        match pick {
            Pick::Text(separator) => joined.extend_from_slice(separator.bytes()),
            // In Arrow's row format, an array is its items and then a byte that ends it.
            _ => drop(joined.pop()),
        }
        joined.extend_from_slice(item);
        if joined.len() > MOST_RESULT_BYTES {
            return None;
        }
    }
    out.set_bytes(slot, &joined);
    Some(())
}
