//! A folder of Parquet, JSON Lines or CSV files that shows only committed ones.
//!
//! A file that is still growing is a list of hidden pieces, each closed and stored before the
//! checkpoint that names it. Once the file is large or old enough, and that checkpoint is stored,
//! its pieces are joined under a visible name. So the size of files does not follow the checkpoints.

mod csv;
mod draft;
mod extent;
mod folder;
mod layout;
mod parquet;
mod partition;
mod seal;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use rayon::prelude::*;

use super::{Occasion, Packed, Sink};
use crate::storage::Location;
use draft::Draft;
pub use extent::{Committed, Extent};
use folder::Folder;
pub use folder::{Writer, is_result_file};
pub use layout::FileLayout;
pub(super) use layout::OPTIONS;
use partition::Partitioning;
pub(super) use partition::check as check_partitioning;
pub use seal::{Seal, Sealed};

/// Pieces kept open between steps. Each holds a descriptor, or a part of an upload.
const MOST_OPEN: usize = 16;

pub struct FileSink {
    target: Target,
    partitioning: Partitioning,
    /// By their folders below the sink's, each with its closing `/`.
    drafts: BTreeMap<String, Draft>,
    refused: Vec<(RecordBatch, String)>,
    /// When a checkpoint last had rows. Those of the next came later.
    last_rows_ms: Option<i64>,
    /// Whether the folder should get an empty file at the end, to show the result's columns.
    lacks_files: bool,
}

/// What a sink's drafts share.
struct Target {
    folder: Folder,
    layout: FileLayout,
    /// The columns within the files.
    schema: SchemaRef,
    buffer_bytes: usize,
}

impl FileSink {
    /// Removes the pieces that the job's earlier runs left, so those that a checkpoint names must
    /// have been shown first.
    pub fn open(
        location: Location,
        layout: FileLayout,
        schema: &SchemaRef,
        writer: Writer,
        buffer_bytes: usize,
    ) -> Result<Self> {
        let (folder, partitioning) = (Folder::new(location, writer), Partitioning::new(schema, &layout.partition_by)?);
        let lacks_files = !folder.take_over()?;
        Ok(Self {
            target: Target { folder, layout, schema: partitioning.within.clone(), buffer_bytes },
            partitioning,
            drafts: BTreeMap::new(),
            refused: Vec::new(),
            last_rows_ms: None,
            lacks_files,
        })
    }

    /// Stores and removes a piece, so that a folder that cannot be written fails before any work.
    pub fn probed(self) -> Result<Self> {
        self.target.folder.probe().with_context(|| self.target.folder.unwritable())?;
        Ok(self)
    }

    fn append(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        let split = batches.into_par_iter().map(|batch| self.partitioning.split(batch)).collect::<Result<Vec<_>>>()?;
        for split in split {
            self.refused.extend(split.refused);
            for (folder, rows) in split.parts {
                self.drafts.entry(folder).or_default().push(rows, &self.target)?;
                self.lacks_files = false;
            }
        }
        let mut writing = self.drafts.values_mut().filter(|draft| draft.has_full_group()).collect_vec();
        if writing.len() > MOST_OPEN {
            writing.par_iter_mut().try_for_each(|draft| draft.close_piece(&self.target))?;
        } else {
            writing.par_iter_mut().try_for_each(|draft| draft.write_full_groups(&self.target))?;
        }
        self.keep_within_limits()
    }

    /// The partitions with the most rows waiting make room for the others.
    fn keep_within_limits(&mut self) -> Result<()> {
        let mut waiting: usize = self.drafts.values().map(Draft::waiting_bytes).sum();
        let too_many = self.drafts.values().filter(|draft| draft.is_open()).count() > MOST_OPEN;
        if waiting <= self.target.buffer_bytes && !too_many {
            return Ok(());
        }
        let mut closing = self.drafts.values_mut().sorted_by_key(|draft| !draft.waiting_bytes()).collect_vec();
        closing.retain(|draft| {
            let closes = waiting > self.target.buffer_bytes / 2 || (too_many && draft.is_open());
            waiting -= if closes { draft.waiting_bytes() } else { 0 };
            closes
        });
        closing.into_par_iter().try_for_each(|draft| draft.close_piece(&self.target))
    }

    fn close_pieces(&mut self, occasion: Occasion) -> Result<Option<Seal>> {
        if occasion.finished && std::mem::take(&mut self.lacks_files) {
            self.drafts.entry(self.target.layout.folder_if_empty.clone()).or_default().open_piece(&self.target)?;
        }
        let has_rows = self.drafts.values().any(Draft::has_new_rows);
        self.drafts.par_iter_mut().try_for_each(|(_, draft)| draft.close_piece(&self.target))?;
        // A run's first rows have no such time, and are shown at once.
        self.drafts.values_mut().for_each(|draft| draft.began_by(self.last_rows_ms));
        let is_old = |draft: &Draft| draft.is_old(occasion.now_ms, &self.target);
        let any_ends = self.drafts.values().any(|draft| is_old(draft) || draft.has_ended_file());
        let (all_end, mut files) = (occasion.stopping || (self.target.layout.ends_together && any_ends), Vec::new());
        for (folder, draft) in &mut self.drafts {
            let ends = all_end || is_old(draft);
            files.extend(draft.seal(folder, ends));
        }
        self.drafts.retain(|_, draft| !draft.is_empty());
        self.last_rows_ms = if has_rows { Some(occasion.now_ms) } else { self.last_rows_ms };
        (!files.is_empty()).then(|| Seal::new(&self.target.folder, self.target.layout.format, files)).transpose()
    }
}

impl Sink for FileSink {
    fn write(&mut self, mut batches: Vec<RecordBatch>) -> Result<()> {
        batches.retain(|batch| batch.num_rows() > 0);
        if batches.is_empty() {
            return Ok(());
        }
        self.append(batches).with_context(|| self.target.folder.unwritable())
    }

    fn take_packed(&mut self) -> Packed {
        Packed { refused: std::mem::take(&mut self.refused), ..Packed::default() }
    }

    fn wants_checkpoint(&self, now_ms: i64) -> bool {
        self.drafts.values().any(|draft| draft.is_old(now_ms, &self.target))
    }

    fn seal(&mut self, occasion: Occasion) -> Result<Option<Seal>> {
        self.close_pieces(occasion).with_context(|| self.target.folder.unwritable())
    }

    fn extent(&self) -> Result<Option<Extent>> {
        Extent::of(&self.target.folder).map(Some)
    }
}
