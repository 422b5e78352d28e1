//! Passes one step's rows through the graph.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use samestream_connectors::sink;
use samestream_operators::time::{END, START, Time};
use samestream_operators::{Flow, Measures, Operator, Resources, SetAside, WEIGHT, pick};

use super::intake::Delivery;
use super::meter::Meter;
use super::rejects::{self, Reject};
use super::serving::Service;
use crate::graph::{Job, Node, ORIGIN, SinkPlan, Step};

enum Running {
    Scan { source: usize, columns: Vec<usize> },
    Operator(Box<dyn Operator>),
    LeftOut,
}

pub struct Measured {
    pub meter: Meter,
    pub waiting_rows: usize,
    pub state: Option<Measures>,
}

pub struct Executor<'a> {
    pub job: &'a Job,
    nodes: Vec<Running>,
    meters: Vec<Meter>,
    /// The last node that reads each node, after which its rows can go. Absent if a sink reads it.
    last_readers: Vec<Option<usize>>,
    /// The last node that needs the delivered rows or their records, whose memory can then serve the rest.
    last_source_reader: usize,
    pub source_watermarks: Vec<Time>,
    /// For each sink, the columns of its node that it gets.
    results: Vec<(Vec<usize>, SchemaRef)>,
    /// Whether it has been given the tables' watermarks, without which it cannot know of a backlog.
    pub has_begun: bool,
    pub finished: bool,
    /// Present in a job that listens.
    pub service: Option<Arc<Service>>,
}

impl<'a> Executor<'a> {
    pub fn start(job: &'a Job, resources: &Resources) -> Result<Self> {
        Self::start_some(job, resources.changes, |_| Some(resources))
    }

    /// Runs only the nodes that are given resources, which must include all that feed them.
    pub fn start_some<'r>(
        job: &'a Job,
        changes: bool,
        resources_of: impl Fn(usize) -> Option<&'r Resources>,
    ) -> Result<Self> {
        let start = |(index, node): (usize, &Node)| {
            let Some(resources) = resources_of(index) else { return Ok(Running::LeftOut) };
            Ok(Running::Operator(match &node.step {
                Step::Scan { source, columns } => {
                    return Ok(Running::Scan { source: *source, columns: job.sources[*source].places_of(columns) });
                }
                Step::Operator(blueprint) => blueprint.start(node.id, resources)?,
            }))
        };
        let last_reader = |index| {
            job.nodes
                .iter()
                .rposition(|node| node.inputs.contains(&index))
                .filter(|_| job.sinks.iter().all(|sink| sink.node != index))
        };
        let result = |sink: &SinkPlan| {
            let weight = sink.weight.filter(|_| changes);
            let field =
                weight.map(|weight| job.nodes[sink.node].schema.field(weight).clone().with_name(sink::WEIGHT).into());
            let fields: Vec<_> = sink.schema.fields().iter().cloned().chain(field).collect();
            (sink.columns.iter().copied().chain(weight).collect(), Arc::new(Schema::new(fields)))
        };
        let has_origin = |&node: &usize| job.nodes[node].schema.column_with_name(ORIGIN).is_some();
        let reads_source = |node: &Node| matches!(node.step, Step::Scan { .. }) || node.inputs.iter().any(has_origin);
        Ok(Self {
            job,
            last_source_reader: job.nodes.iter().rposition(reads_source).unwrap_or(0),
            results: job.sinks.iter().map(result).collect(),
            nodes: job.nodes.iter().enumerate().map(start).collect::<Result<_>>()?,
            meters: vec![Meter::default(); job.nodes.len()],
            last_readers: (0..job.nodes.len()).map(last_reader).collect(),
            source_watermarks: vec![START; job.sources.len()],
            has_begun: false,
            finished: false,
            service: None,
        })
    }

    /// `None` for a scan.
    pub fn operator(&self, node: usize) -> Option<&dyn Operator> {
        if let Running::Operator(operator) = &self.nodes[node] { Some(&**operator) } else { None }
    }

    fn operators(&self) -> impl Iterator<Item = &dyn Operator> {
        (0..self.nodes.len()).filter_map(|node| self.operator(node))
    }

    pub fn has_backlog(&self) -> bool {
        self.operators().any(Operator::has_backlog)
    }

    pub fn waiting_rows(&self) -> usize {
        self.operators().map(Operator::waiting_rows).sum()
    }

    /// For each node. See [`Operator::measure`].
    pub fn measure(&mut self, fade: bool) -> Result<Vec<Measured>> {
        let measure = |(node, &meter): (&mut Running, &Meter)| {
            let Running::Operator(operator) = node else { return Ok(Measured { meter, waiting_rows: 0, state: None }) };
            Ok(Measured { meter, waiting_rows: operator.waiting_rows(), state: operator.measure(fade)? })
        };
        self.nodes.iter_mut().zip(&self.meters).map(measure).collect()
    }

    pub fn save(&mut self) -> Result<()> {
        self.save_some(|_| true)
    }

    pub fn save_some(&mut self, is_saved: impl Fn(usize) -> bool) -> Result<()> {
        self.nodes.iter_mut().enumerate().try_for_each(|(index, node)| match node {
            Running::Operator(operator) if is_saved(index) => operator.save(),
            _ => Ok(()),
        })
    }

    /// Returns the rows for each sink, and then those set aside. An empty delivery works off backlog.
    pub fn step(&mut self, delivery: Delivery) -> Result<Vec<Vec<RecordBatch>>> {
        let Delivery { flows: mut delivered, mut provenance, mut rejects, .. } = delivery;
        let service = self.service.clone();
        let mut stepping = service.as_deref().map(Service::begin_step);
        self.source_watermarks.iter_mut().zip(&delivered).for_each(|(watermark, flow)| *watermark = flow.watermark);
        self.has_begun |= !delivered.is_empty();
        let (mut flows, mut rejected_origins) = (Vec::<Flow>::new(), HashSet::new());
        for (index, (running, node)) in self.nodes.iter_mut().zip(&self.job.nodes).enumerate() {
            let inputs: Vec<_> = node.inputs.iter().map(|&input| flows[input].clone()).collect();
            stepping.iter_mut().for_each(|stepping| stepping.note(index, &inputs));
            node.inputs
                .iter()
                .filter(|&&input| self.last_readers[input] == Some(index))
                .for_each(|&input| flows[input].batches.clear());
            let (mut set_aside, began) = (Vec::new(), Instant::now());
            flows.push(match running {
                Running::Scan { source, columns } => {
                    let batches =
                        pick(delivered.get(*source).map_or(&[], |flow| &flow.batches), columns, &node.schema)?;
                    Flow { batches, watermark: self.source_watermarks[*source] }
                }
                Running::Operator(operator) => operator.step(inputs, &mut set_aside)?,
                Running::LeftOut => Flow { batches: Vec::new(), watermark: START },
            });
            self.meters[index].add(&flows[index].batches, began);
            set_aside.retain(|failure| !is_taken_back(failure));
            for failure in set_aside
                .into_iter()
                .filter(|failure| failure.origin.is_none_or(|origin| rejected_origins.insert(origin)))
            {
                rejects.push(match failure.origin {
                    Some(origin) => {
                        provenance[(origin >> 32) as usize].reject(origin as u32 as usize, failure.reason)?
                    }
                    None => Reject::result(first_sink_of(self.job, index), &failure.row, failure.reason)?,
                });
            }
            if index == self.last_source_reader {
                delivered.clear();
                provenance.clear();
            }
        }
        stepping.map_or(Ok(()), |stepping| stepping.end(self))?;
        // A job that has finished keeps no state.
        let is_kept = self.service.as_ref().is_some_and(|service| service.outlasts_input);
        self.finished = !is_kept && flows.iter().all(|flow| flow.watermark == END);
        let results = self.job.sinks.iter().zip(&self.results);
        let results = results.map(|(sink, (columns, schema))| pick(&flows[sink.node].batches, columns, schema));
        results.chain([rejects::batches(&rejects)]).collect()
    }
}

/// Such a row failed, and was reported, when it was added.
fn is_taken_back(failure: &SetAside) -> bool {
    let weight = failure.row.column_by_name(WEIGHT).and_then(|weight| weight.as_primitive_opt::<Int64Type>());
    weight.is_some_and(|weight| weight.value(0) < 0)
}

/// Nodes are added query by query, so the first sink at or after a node is one that it feeds.
fn first_sink_of(job: &Job, node: usize) -> &str {
    job.sinks.iter().find(|sink| sink.node >= node).map_or("", |sink| &sink.name)
}
