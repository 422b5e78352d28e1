//! Finds the first rows in which two results differ, in bounded memory.
//!
//! Every row has a place on one line, by its time, its key and its values. A first pass sums the
//! hashes in each stretch of that line, one side against the other. A second takes the rows of the
//! first stretches that do not cancel out.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use samestream_operators::time::{START, Time};

use super::rows::Rows;
use crate::graph::SinkPlan;
use crate::runtime::tally::{Hashed, Tally, chain};

const MOST_STRETCHES: usize = 1 << 18;
const STRETCHES_READ: usize = 32;
const MOST_SHOWN: usize = 5;
/// Of the live rows with one time and key, so many are searched for a replayed one like them.
const MOST_PAIRED: usize = 50;

pub struct Found {
    /// Live and replayed, before the horizon.
    pub rows: [i64; 2],
    pub first: Vec<String>,
}

/// The time, then 32 bits of the key's hash, then 32 of the row's.
type Place = i128;

/// A row of one side.
struct Seen<'a> {
    place: Place,
    hash: u64,
    /// Positive where the live job has more of it.
    weight: i64,
    batch: &'a RecordBatch,
    row: usize,
}

/// A row that one side has more often.
struct Surplus {
    count: i64,
    cells: Vec<String>,
}

/// The sink's key, or else the first column that is no time, which mostly names a row.
fn key_of(plan: &SinkPlan) -> Vec<usize> {
    let first = plan.schema.fields().iter().position(|field| !matches!(field.data_type(), DataType::Timestamp(..)));
    if plan.key.is_empty() { first.into_iter().collect() } else { plan.key.clone() }
}

/// Returns how many rows each side has before the horizon.
fn visit(
    plan: &SinkPlan,
    sides: [&Rows; 2],
    horizon: Time,
    mut see: impl FnMut(Seen) -> Result<()>,
) -> Result<[i64; 2]> {
    let (key, mut counts) = (key_of(plan), [0; 2]);
    for ((rows, sign), count) in sides.into_iter().zip([1, -1]).zip(&mut counts) {
        rows.each(|batch| {
            let (Hashed { cells, rows, weights }, times) = (Hashed::of(&batch)?, plan.time.map(|time| time.of(&batch)));
            for (row, (hash, weight)) in rows.into_iter().zip(weights).enumerate() {
                let time = times.as_ref().and_then(|times| times[row]).unwrap_or(START);
                if time == START || time < horizon {
                    let key = key.iter().map(|&column| cells[column][row]).fold(0, chain);
                    let place = Place::from(time) << 64 | Place::from(key << 32 | hash >> 32);
                    *count += weight;
                    see(Seen { place, hash, weight: sign * weight, batch: &batch, row })?;
                }
            }
            Ok(())
        })?;
    }
    Ok(counts)
}

/// `sides` are the live rows and the replayed ones.
pub fn find(plan: &SinkPlan, sides: [&Rows; 2], horizon: Time) -> Result<Found> {
    fn add(sums: &mut HashMap<Place, u64>, stretch: Place, more: u64) {
        let sum = sums.entry(stretch).or_default();
        *sum = sum.wrapping_add(more);
    }
    // A stretch is the places that agree but for their last `shift` bits.
    let (mut sums, mut shift) = (HashMap::new(), 0);
    let rows = visit(plan, sides, horizon, |seen| {
        add(&mut sums, seen.place >> shift, seen.hash.wrapping_mul(seen.weight as u64));
        while sums.len() > MOST_STRETCHES {
            shift += 2;
            std::mem::take(&mut sums).into_iter().for_each(|(stretch, sum)| add(&mut sums, stretch >> 2, sum));
        }
        Ok(())
    })?;
    let uneven = sums.into_iter().filter(|(_, sum)| *sum != 0).map(|(stretch, _)| stretch);
    let uneven: HashSet<_> = uneven.k_smallest(STRETCHES_READ).collect();
    let mut surplus = BTreeMap::new();
    visit(plan, sides, horizon, |Seen { place, hash, weight, batch, row }| {
        if uneven.contains(&(place >> shift)) {
            let cells = texts(plan, batch, row)?;
            surplus.entry((place, hash)).or_insert(Surplus { count: 0, cells }).count += weight;
        }
        Ok(())
    })?;
    surplus.retain(|_, row| row.count != 0);
    let by_key = surplus.into_iter().chunk_by(|((place, _), _)| place >> 32);
    let lines = by_key.into_iter().flat_map(|(_, rows)| describe(plan, rows.map(|(_, row)| row).collect()));
    let first = lines.take(MOST_SHOWN).collect();
    Ok(Found { rows, first })
}

fn texts(plan: &SinkPlan, batch: &RecordBatch, row: usize) -> Result<Vec<String>> {
    let text = |column: &arrow::array::ArrayRef| {
        let text = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("NULL"))?.value(row).to_string();
        Ok(if column.data_type().is_string() && column.is_valid(row) { format!("{text:?}") } else { text })
    };
    batch.columns()[..plan.schema.fields().len()].iter().map(text).collect()
}

/// For rows with one time and key. A live and a replayed one that are most alike are taken for the same.
fn describe(plan: &SinkPlan, rows: Vec<Surplus>) -> Vec<String> {
    let (mut live, mut replayed): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.count > 0);
    let (name, columns) = (|column: usize| plan.schema.field(column).name(), 0..plan.schema.fields().len());
    let heading = plan.time.map(|time| time.column).into_iter().chain(key_of(plan)).unique().collect_vec();
    let shown = |row: &Surplus, columns: &[usize]| {
        columns.iter().map(|&column| format!("{} = {}", name(column), row.cells[column])).join(", ")
    };
    let alone = |row: &Surplus, side: &str| {
        let columns = heading.iter().copied().chain(columns.clone()).unique().collect_vec();
        let times = if row.count.abs() > 1 { format!(" ({} times)", row.count.abs()) } else { String::new() };
        format!("only {side}{times}: {}", shown(row, &columns))
    };
    let unequal = |row: &Surplus, other: &Surplus| {
        columns.clone().filter(|&column| row.cells[column] != other.cells[column]).collect_vec()
    };
    let mut lines = Vec::new();
    while lines.len() < MOST_SHOWN {
        let pairs = (0..live.len().min(MOST_PAIRED)).cartesian_product(0..replayed.len());
        let nearest = pairs.min_by_key(|&(row, other)| unequal(&live[row], &replayed[other]).len());
        let Some((row, other)) = nearest.map(|(row, other)| (live.remove(row), replayed.remove(other))) else { break };
        let change =
            |column| format!("{} is {} live, and {} replayed", name(column), row.cells[column], other.cells[column]);
        lines.push(format!("{}: {}", shown(&row, &heading), unequal(&row, &other).into_iter().map(change).join("; ")));
    }
    let unpaired = live.iter().map(|row| alone(row, "live")).chain(replayed.iter().map(|row| alone(row, "replayed")));
    lines.into_iter().chain(unpaired).take(MOST_SHOWN).collect()
}

/// What the tallies alone can tell.
pub fn outline(plan: &SinkPlan, live: &Tally, replayed: &Tally) -> Vec<String> {
    let columns = live.differing_columns(replayed).into_iter().filter_map(|column| plan.schema.fields().get(column));
    let columns = columns.map(|field| field.name()).join(", ");
    let columns =
        (live.rows == replayed.rows && !columns.is_empty()).then(|| format!("the values differ in {columns}"));
    let unnamed = "the rows cannot be named, since neither the sink's files nor an archive give back the live ones";
    columns.into_iter().chain([unnamed.to_owned()]).collect()
}
