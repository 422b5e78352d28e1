//! Whether a run gives its updating results as changes, or once, as their final tables.

use anyhow::{Result, bail};
use samestream_connectors::sink::SinkKind;
use samestream_connectors::source::Ending;
use samestream_operators::WEIGHT;

use super::{Until, UsageError};
use crate::graph::{Job, SinkPlan, SourcePlan};

/// The sources of a node whose ending is at least as uncertain as `ending`.
fn open_source(job: &Job, node: usize, ending: Ending) -> Option<&SourcePlan> {
    let mut sources = job.sources_of(node).into_iter().map(|source| &job.sources[source]);
    sources.find(|source| source.kind.ending(&source.request.options) >= ending)
}

/// It depends on the job alone, so a checkpoint never meets the other way. Refuses a run that would
/// wait for an end that never comes.
pub fn are_emitted(job: &Job, until: Option<Until>) -> Result<bool> {
    let refuse_endless = |node, what: &str, remedy: &str| match open_source(job, node, Ending::Never) {
        Some(source) if until != Some(Until::Drained) => bail!(UsageError(format!(
            "{what} needs the end of its input, but `{}` does not end: {remedy}pass --until drained, or use `replay`",
            source.name
        ))),
        _ => Ok(()),
    };
    job.waits.iter().try_for_each(|(node, what)| refuse_endless(*node, what, ""))?;
    let updating = || job.sinks.iter().filter(|sink| sink.weight.is_some());
    let takes_table = |sink: &&SinkPlan| matches!(sink.target, Some((SinkKind::Files(_) | SinkKind::Kafka, _)));
    let is_weighted = |&node: &usize| job.nodes[node].schema.column_with_name(WEIGHT).is_some();
    let waits_for_table = job.waits.iter().any(|(node, _)| job.nodes[*node].inputs.iter().any(is_weighted));
    if !waits_for_table && !updating().any(|sink| takes_table(&sink)) {
        return Ok(updating().any(|sink| open_source(job, sink.node, Ending::Perhaps).is_some()));
    }
    for sink in updating().filter(takes_table) {
        let what = format!("the sink `{}` takes an updating result as a final table, so it", sink.name);
        refuse_endless(sink.node, &what, "write to a keyed sink (upsert-kafka, redis or serve) or to print, ")?;
    }
    for sink in updating() {
        let what = format!("in a job that computes a final table, the updating result `{}`", sink.name);
        refuse_endless(sink.node, &what, "move it to a job of its own, ")?;
    }
    Ok(false)
}
