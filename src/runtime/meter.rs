//! What is noted of each step's output as it passes, at a cost that does not follow its rows.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};

use crate::monitor::wall_ms;

const SAMPLED_ROWS: usize = 16;
pub const RECENT_ROWS: usize = 10;

#[derive(Clone, Copy, Default)]
pub struct Meter {
    pub rows: u64,
    pub bytes: u64,
    pub busy: Duration,
}

impl Meter {
    pub fn add(&mut self, batches: &[RecordBatch], began: Instant) {
        self.busy += began.elapsed();
        for batch in batches {
            self.rows += batch.num_rows() as u64;
            self.bytes += batch.columns().iter().map(|column| estimated_bytes(column) as u64).sum::<u64>();
        }
    }
}

fn estimated_bytes(column: &ArrayRef) -> usize {
    if let Some(width) = column.data_type().primitive_width() {
        return width * column.len();
    }
    // Texts share buffers with rows that are gone, so they are judged by the first few.
    let Some(text) = column.as_string_view_opt() else { return column.to_data().get_slice_memory_size().unwrap_or(0) };
    let sampled: usize = text.lengths().take(SAMPLED_ROWS).map(|length| length as usize).sum();
    size_of::<u32>() * text.len() + sampled * text.len() / text.len().clamp(1, SAMPLED_ROWS)
}

/// The last few rows of a sink, each batch with when it came.
#[derive(Default)]
pub struct Recent(VecDeque<(i64, RecordBatch)>);

impl Recent {
    pub fn add(&mut self, batches: &[RecordBatch]) {
        let (now_ms, last) = (wall_ms(), &batches[batches.len().saturating_sub(RECENT_ROWS)..]);
        self.0.extend(last.iter().filter(|batch| batch.num_rows() > 0).map(|batch| (now_ms, batch.clone())));
        let mut excess = self.0.iter().map(|(_, batch)| batch.num_rows()).sum::<usize>().saturating_sub(RECENT_ROWS);
        while let Some((_, oldest)) = self.0.front_mut().filter(|_| excess > 0) {
            let dropped = excess.min(oldest.num_rows());
            excess -= dropped;
            match oldest.num_rows() - dropped {
                0 => drop(self.0.pop_front()),
                kept => *oldest = oldest.slice(dropped, kept),
            }
        }
    }

    /// The newest last.
    pub fn batches(&self) -> impl DoubleEndedIterator<Item = &(i64, RecordBatch)> {
        self.0.iter()
    }
}
