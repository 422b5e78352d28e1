//! Reference tables with a 'refresh-interval': which tables may have one, and which others each follows.

use arrow::datatypes::Field;
use itertools::Itertools;
use samestream_connectors::source::{Ending, SourceKind};

use super::error::Result;
use super::lower::Graph;
use super::table::Table;
use crate::graph::{ArchivePlan, Job, Refresh, Step};

impl Table {
    pub fn is_refreshed(&self) -> bool {
        self.options.values.contains_key(Refresh::OPTION)
    }

    /// Those that follow the declared columns.
    pub fn hidden_fields(&self) -> Vec<Field> {
        if self.is_refreshed() { Refresh::fields().into() } else { Vec::new() }
    }

    /// Without its leaders.
    pub fn plan_refresh(&self) -> Result<Option<Refresh>> {
        let (options, kind) = (&self.options, self.source_kind()?);
        let Some(interval) = options.duration(Refresh::OPTION)? else { return Ok(None) };
        let is_files = kind == SourceKind::Files && kind.ending(options) == Ending::Surely;
        let refusal = if !is_files || self.watermark.is_some() || self.changes.is_some() {
            "is for a reference table: files that are not watched, hold no changes and have no WATERMARK"
        } else if options.values.contains_key(ArchivePlan::PATH) {
            "needs no 'archive': each version is kept beside the archive of the table that it is joined to"
        } else {
            return Ok(Some(Refresh { interval, leaders: Vec::new() }));
        };
        Err(options.error(Refresh::OPTION, format!("'{}' {refusal}", Refresh::OPTION)).into())
    }
}

impl Graph {
    /// So that in each step they can follow the watermarks that the others have just reached.
    pub fn put_refreshed_tables_last(&mut self) {
        let order = (0..self.tables.len()).sorted_by_key(|&table| self.tables[table].0.is_refreshed());
        let places = order.enumerate().sorted_by_key(|(_, old)| *old).map(|(new, _)| new).collect_vec();
        for node in &mut self.nodes {
            if let Step::Scan { source, .. } = &mut node.step {
                *source = places[*source];
            }
        }
        self.tables.sort_by_key(|(table, _)| table.is_refreshed());
    }
}

impl Job {
    pub(super) fn with_leaders(mut self) -> Self {
        let refreshed = self.sources.iter().positions(|plan| plan.refresh.is_some()).collect_vec();
        for table in refreshed {
            // The only step of two inputs that it can feed is its join, whose first input it is.
            let joins =
                self.nodes.iter().filter(|node| node.inputs.len() == 2 && self.sources_of(node.inputs[0]) == [table]);
            let lefts = joins.flat_map(|node| self.sources_of(node.inputs[1])).unique();
            let leads = |&other: &usize| self.sources[other].timing.is_some() && self.sources[other].refresh.is_none();
            let leaders = lefts.filter(leads).collect_vec();
            self.sources[table].refresh.iter_mut().for_each(|refresh| refresh.leaders.clone_from(&leaders));
        }
        self
    }
}
