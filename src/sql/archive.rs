//! What it takes to read a table for its archive or a backfill: every declared column, and the event time.

use std::sync::Arc;

use arrow::datatypes::Schema;
use itertools::Itertools;
use samestream_connectors::format::spare;
use samestream_connectors::source::Request;
use xxhash_rust::xxh3::xxh3_64;

use super::error::Result;
use super::scalar::Compiler;
use super::table::{Origin, Table, Usage};
use crate::graph::{ArchivePlan, Dating};

impl Table {
    /// Names the event time's definition, by which a later job knows whether an archive's times are its own.
    pub fn event_time_id(&self) -> Option<String> {
        let (column, _) = self.watermark?;
        let definition = format!("{} {}", self.definition(column), self.schema.field(column).data_type());
        Some(format!("{:016x}", xxh3_64(definition.as_bytes())))
    }

    pub fn plan_dating(&self, usage: &Usage, compiler: &Compiler) -> Result<Option<Arc<Dating>>> {
        let Some((time, _)) = self.watermark else { return Ok(None) };
        let timed = |columns| self.plan_reading(&Usage { columns, timed: true, filters: Vec::new() }, compiler);
        let with_used = timed(usage.columns.iter().copied().chain([time]).collect())?;
        let alone = timed([time].into())?;
        Ok(with_used.timing.map(|timing| Arc::new(Dating { alone, with_used, timing })))
    }

    /// `read` is what the job itself asks of the table.
    pub fn plan_archive(&self, read: &Request, compiler: &Compiler) -> Result<Option<ArchivePlan>> {
        let options = &self.options;
        if !options.values.contains_key(ArchivePlan::PATH) {
            let is_stray = options.values.contains_key(ArchivePlan::ROLLOVER);
            return if is_stray { Ok(options.require(ArchivePlan::PATH).map(|()| None)?) } else { Ok(None) };
        }
        let stored = (0..self.origins.len()).filter(|&column| !matches!(self.origins[column], Origin::Computed(_)));
        let all = Usage { columns: stored.collect(), timed: true, filters: Vec::new() };
        let mut request = self.plan_reading(&all, compiler)?.request;
        let is_reserved = |name: &&String| name.to_lowercase().starts_with(ArchivePlan::PREFIX);
        if let Some(name) = request.schema.fields().iter().map(|field| field.name()).find(is_reserved) {
            let message = format!("an archive keeps the names `{}…` for itself: rename `{name}`", ArchivePlan::PREFIX);
            return Err(options.error(ArchivePlan::PATH, message).into());
        }
        let fields = request.schema.fields().iter().map(|field| match read.schema.index_of(field.name()) {
            Err(_) if request.declared.index_of(field.name()).is_ok() => Arc::new(spare::mark(field)),
            _ => field.clone(),
        });
        request.schema = Arc::new(Schema::new(fields.collect_vec()));
        Ok(Some(ArchivePlan { request }))
    }
}
