//! A job's graph as text.

use std::fmt::{Display, Formatter, Result};

use itertools::Itertools;

use crate::graph::{Job, Step};
use crate::sql::interval_text;

impl Display for Job {
    fn fmt(&self, out: &mut Formatter) -> Result {
        for source in &self.sources {
            writeln!(out, "source {} ({})", source.name, source.request.options.values["connector"])?;
            writeln!(
                out,
                "    decodes {}",
                source.request.schema.fields().iter().map(|field| field.name()).join(", ")
            )?;
            if let Some(archive) = &source.archive {
                let columns = archive.request.schema.fields().iter().map(|field| field.name()).join(", ");
                writeln!(out, "    archives {columns}")?;
            }
            if let Some(timing) = source.timing {
                let column = source.compute.schema.field(timing.column).name();
                let late = if timing.admit_late { "admitted" } else { "set aside" };
                writeln!(
                    out,
                    "    event time {column}, watermark {} behind, late rows {late}",
                    interval_text(timing.delay)
                )?;
            }
        }
        for (index, node) in self.nodes.iter().enumerate() {
            let from = match node.step {
                Step::Scan { source, .. } => self.sources[source].name.clone(),
                _ => node.inputs.iter().map(|input| format!("#{}", input + 1)).join(", "),
            };
            writeln!(out, "#{} {}{}{from}", index + 1, node.description[0], if from.is_empty() { "" } else { " <- " })?;
            node.description[1..].iter().try_for_each(|line| writeln!(out, "    {line}"))?;
        }
        for sink in &self.sinks {
            let connector = sink.target.as_ref().map_or("print", |(_, options)| &options.values["connector"]);
            let updating = if sink.weight.is_some() { ", updating" } else { "" };
            writeln!(out, "sink {} ({connector}{updating}) <- #{}", sink.name, sink.node + 1)?;
            writeln!(out, "    {}", sink.schema.fields().iter().map(|field| field.name()).join(", "))?;
        }
        Ok(())
    }
}
