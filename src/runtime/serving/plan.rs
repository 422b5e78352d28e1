//! Which nodes can be scored, what each needs of those before it, and which waiting rows must be indexed.
//!
//! A row that waits for one step has not reached the next, whose key may be another. So each step's key is traced
//! back through the steps before it, and their waiting rows are indexed by as much of it as they have yet.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::utils::collect_columns;
use itertools::Itertools;
use samestream_connectors::source::Ending;
use samestream_operators::score::{Reading, Role};

use crate::graph::{Job, Node, Step};

type Expression = Arc<dyn PhysicalExpr>;

/// A set of [`Role::Extends`] stages, a bit for each.
pub type Stages = u128;

pub struct Stage {
    pub action: Action,
    pub schema: SchemaRef,
    /// The input that events come by, or the table for a scan.
    pub input: usize,
    /// Empty unless it extends rows.
    pub sides: Vec<Side>,
    pub bit: Stages,
    /// For each column, how it follows from the input's, if it does without state.
    passed: Vec<Option<Expression>>,
    /// For each column, the stage whose result it is, if any.
    makers: Vec<Stages>,
}

pub enum Action {
    /// Of a table's row.
    Scans(Vec<usize>),
    /// With the stages whose results could make it drop a row or change one.
    Plays(Role, Stages),
}

pub struct Side {
    pub node: usize,
    pub keys: Vec<usize>,
    pub needs: Needs,
    /// Where rows wait on their way here: for this side, and then for each earlier stage.
    pub route: Vec<Link>,
}

/// What must be right in the rows that a stage is given. Other stages' results may be NULL.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub stages: Stages,
    /// All results of the rows that are equal in everything else, since those results then order them.
    pub ties: bool,
}

impl Needs {
    pub fn and(self, more: Self) -> Self {
        Self { stages: self.stages | more.stages, ties: self.ties || more.ties }
    }
}

pub struct Link {
    pub index: usize,
    /// The parts of the key that it goes by.
    pub parts: Vec<usize>,
}

#[derive(PartialEq)]
pub struct IndexPlan {
    pub node: usize,
    pub side: usize,
    pub schema: SchemaRef,
    pub time: usize,
    pub key: Vec<Expression>,
}

#[derive(Default)]
pub struct Plan {
    /// For each node, or else why events cannot be scored through it.
    stages: Vec<Result<Stage, String>>,
    /// The nodes that a score may ask.
    pub used: Vec<usize>,
    pub indexes: Vec<IndexPlan>,
}

/// Named as in a planned expression, so that equal keys share an index.
fn column(place: usize) -> Expression {
    Arc::new(Column::new(&format!("#{place}"), place))
}

fn place_of(expression: &Expression) -> Option<usize> {
    expression.downcast_ref::<Column>().map(Column::index)
}

fn columns_in(expression: &Expression) -> impl Iterator<Item = usize> {
    collect_columns(expression).into_iter().map(|column| column.index())
}

impl Stage {
    fn makers_of(&self, columns: impl IntoIterator<Item = usize>) -> Stages {
        columns.into_iter().fold(0, |stages, column| stages | self.makers[column])
    }

    /// The same value, over its input's columns.
    fn trace(&self, expression: &Expression) -> Option<Expression> {
        columns_in(expression).all(|column| self.passed[column].is_some()).then_some(())?;
        let substitute = |node: Expression| {
            let passed = place_of(&node).and_then(|place| self.passed[place].clone());
            Ok(passed.map_or(Transformed::no(node), Transformed::yes))
        };
        expression.clone().transform_up(substitute).data().ok()
    }

    pub fn is_join(&self) -> bool {
        matches!(self.action, Action::Plays(Role::Joins { .. }, _))
    }

    pub fn readings(&self) -> &[Reading] {
        if let Action::Plays(Role::Extends(readings), _) = &self.action { readings } else { &[] }
    }
}

impl Plan {
    pub fn of(job: &Job) -> Self {
        let mut plan = Self::default();
        for (place, node) in job.nodes.iter().enumerate() {
            plan.stages.push(plan.stage_of(job, place, node));
        }
        let mut is_used = vec![false; job.nodes.len()];
        job.sinks.iter().for_each(|sink| is_used[sink.node] = plan.stages[sink.node].is_ok());
        for node in (0..job.nodes.len()).rev() {
            if !is_used[node] || matches!(plan.stage(node).action, Action::Scans(_)) {
                continue;
            }
            let stage = plan.stage(node);
            stage.sides.iter().map(|side| side.node).chain([stage.input]).for_each(|input| is_used[input] = true);
            let routes = (0..stage.sides.len()).map(|side| plan.route(node, side)).collect_vec();
            let sides = plan.stages[node].iter_mut().flat_map(|stage| &mut stage.sides);
            sides.zip(routes).for_each(|(side, route)| side.route = route);
            plan.used.push(node);
        }
        plan
    }

    pub fn stage(&self, node: usize) -> &Stage {
        self.stages[node].as_ref().unwrap_or_else(|_| unreachable!("only stages that can be scored are asked"))
    }

    /// The table whose events reach a node, and the nodes that they pass.
    pub fn path_to(&self, node: usize) -> Result<(usize, Vec<usize>), String> {
        let (mut stage, mut path) = (self.stages[node].as_ref()?, vec![node]);
        while matches!(stage.action, Action::Plays(..)) {
            path.push(stage.input);
            stage = self.stage(stage.input);
        }
        path.reverse();
        Ok((stage.input, path))
    }

    fn stage_of(&self, job: &Job, place: usize, node: &Node) -> Result<Stage, String> {
        let (schema, width) = (node.schema.clone(), node.schema.fields().len());
        let refuse = |reason| format!("step #{} ({}) {reason}", place + 1, node.description[0]);
        let role = match &node.step {
            Step::Operator(blueprint) => blueprint.role().map_err(refuse)?,
            Step::Scan { source, columns } => {
                let action = Action::Scans(job.sources[*source].places_of(columns));
                let (passed, makers) = (vec![None; width], vec![0; width]);
                return Ok(Stage { action, schema, input: *source, sides: Vec::new(), bit: 0, passed, makers });
            }
        };
        let input = node.inputs[if let Role::Extends(readings) = &role { readings.len() - 1 } else { 0 }];
        let (before, mut sides, mut bit) = (self.stages[input].as_ref()?, Vec::new(), 0);
        let plain = |columns: &[usize]| columns.iter().copied().map(column).collect_vec();
        let (passed, reads) = match &role {
            Role::Picks(columns) => (plain(columns), 0),
            Role::Computes(calc) => {
                let computed = calc.columns.iter().filter(|each| place_of(&each.physical).is_none());
                let read = computed.chain(&calc.filter).flat_map(|each| columns_in(&each.physical));
                (calc.columns.iter().map(|each| each.physical.clone()).collect(), before.makers_of(read))
            }
            Role::Joins { columns, reads } => {
                let mut tables = job.sources_of(node.inputs[1]).into_iter().map(|source| &job.sources[source]);
                if tables.any(|table| table.kind.ending(&table.request.options) != Ending::Surely) {
                    return Err(refuse("joins two streams, so later rows could add to an event's results"));
                }
                (plain(columns), before.makers_of(reads.iter().copied()))
            }
            Role::Extends(readings) => {
                let earlier = self.stages.iter().flatten().filter(|stage| stage.bit != 0).count();
                bit = Stages::checked_shl(1, earlier as u32)
                    .ok_or_else(|| refuse("comes after the 128 OVER and as-of steps that a job can score"))?;
                sides =
                    readings.iter().zip(&node.inputs).map(|(reading, &node)| self.side(reading, node)).try_collect()?;
                ((0..before.makers.len()).map(column).collect(), 0)
            }
        };
        let mut makers = passed.iter().map(|each| before.makers_of(place_of(each))).collect_vec();
        makers.resize(width, bit);
        let passed = passed.into_iter().map(Some).pad_using(width, |_| None).collect();
        Ok(Stage { action: Action::Plays(role, reads), schema, input, sides, bit, passed, makers })
    }

    fn side(&self, Reading { input, reads }: &Reading, node: usize) -> Result<Side, String> {
        let before = self.stages[node].as_ref()?;
        let needs = Needs {
            stages: before.makers_of(reads.iter().chain(&input.keys).chain(&input.time).copied()),
            ties: before.makers_of(input.ties.iter().map(|(column, _)| *column)) != 0,
        };
        Ok(Side { node, keys: input.keys.clone(), needs, route: Vec::new() })
    }

    fn route(&mut self, mut node: usize, mut side: usize) -> Vec<Link> {
        let (mut route, start) = (Vec::new(), &self.stage(node).sides[side]);
        let mut key = start.keys.iter().copied().map(column).enumerate().collect_vec();
        loop {
            let input = &self.stage(node).readings()[side].input;
            let (parts, by) = key.iter().cloned().unzip();
            let time = input.time.expect("the rows of such a step wait for the watermark");
            let wanted = IndexPlan { node, side, schema: input.schema.clone(), time, key: by };
            let index = self.indexes.iter().position(|known| *known == wanted).unwrap_or(self.indexes.len());
            self.indexes.extend((index == self.indexes.len()).then_some(wanted));
            route.push(Link { index, parts });

            node = self.stage(node).sides[side].node;
            loop {
                let stage = self.stage(node);
                key = key.into_iter().filter_map(|(part, value)| Some((part, stage.trace(&value)?))).collect();
                match stage.action {
                    Action::Scans(_) => return route,
                    Action::Plays(Role::Extends(_), _) => break,
                    Action::Plays(..) => node = stage.input,
                }
            }
            side = self.stage(node).sides.len() - 1;
        }
    }
}
