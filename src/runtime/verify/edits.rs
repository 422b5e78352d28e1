//! A sink that an edit warmed from other rows than the job had read, or from none.
//!
//! Its tally starts from what that warming gave, which a replay need not. So it is judged by what it
//! has been given since, against what a replay gives past the edit's watermarks.

use anyhow::Result;
use itertools::Itertools;

use super::{SinkVerdict, Verifier};
use crate::graph::SourcePlan;
use crate::runtime::inputs::Input;
use crate::runtime::intake::Limit;
use crate::runtime::tally::Tally;

impl Verifier<'_> {
    /// Its verdict, if it is such a sink and has been identical since. `replayed` is its tally in a whole replay.
    pub(super) fn since_edit(&self, sink: usize, inputs: &[&Input], replayed: &Tally) -> Result<Option<SinkVerdict>> {
        let (name, record) = (&self.job.sinks[sink].name, &self.standing.record);
        let Some((warmed, given)) = record.outline.warmed_apart.get(name).zip(record.given.get(name)) else {
            return Ok(None);
        };
        let limit = |plan: &SourcePlan| warmed.watermarks.get(&plan.name).copied().map_or(Limit::None, Limit::At);
        let limits = self.job.sources.iter().map(limit).collect_vec();
        let before = self.replay_to(&format!("edit-{sink}"), inputs, &limits, &[])?.tallies;
        let (live, replayed) = (given.tally.since(&warmed.tally), replayed.since(&before[sink]));
        Ok(live.matches(&replayed).then(|| SinkVerdict::new(name, [live.rows; 2], true)))
    }
}
