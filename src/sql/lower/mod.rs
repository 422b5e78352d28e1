//! From DataFusion's logical plan to our steps.
//!
//! Lowering goes top-down with what each parent [`Needs`], so a column that nothing uses is never
//! computed or decoded. A step's id is a hash of what it computes, so statements share equal steps.

mod calls;
mod facts;
mod group;
mod join;
mod keyed_sink;
mod over;
mod pattern;
mod prune;
mod rank;
mod reach;
mod served;
mod union;
mod unnest;
mod updating;
mod window;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::DFSchema;
use datafusion_common::float_semantics::has_float_leaf;
use datafusion_expr::{Distinct, Expr, LogicalPlan, TableScan};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::as_table;
use super::error::{Problem, Result};
use super::functions::pattern::Recognize;
use super::scalar::{Compiler, bind_with, column, place_of};
use super::table::{Table, Usage};
use crate::graph::{Node, ORIGIN, Refresh, ResultTime, Step};
use group::Grouping;

/// Views are lowered at each use, so a few of them could otherwise ask for millions.
const MOST_VISITS: usize = 10_000;

const REFRESHED_USE: &str = "a table with a 'refresh-interval' can only be joined to rows that have an event time and \
    do not update, as it is or through a SELECT and WHERE, and never so that its own unmatched rows are kept";

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub tables: Vec<(Arc<Table>, Usage)>,
    /// For how long in event time an idle key keeps state that has no other bound.
    pub ttl: Option<i64>,
    /// The nodes that give nothing until their input ends, and what each is.
    pub waits: Vec<(usize, String)>,
}

/// Where a query's result is.
pub struct Query {
    pub node: usize,
    /// The node's column for each of the query's.
    pub columns: Vec<usize>,
    pub weight: Option<usize>,
    pub time: Option<ResultTime>,
}

impl Graph {
    /// `is_served` says that the job itself keeps the row of each `key`.
    pub fn add_query(
        &mut self,
        plan: &LogicalPlan,
        key: &[usize],
        is_served: bool,
        compiler: &Compiler,
    ) -> Result<Query> {
        let plan = &super::joins::normalize(plan, compiler)?;
        let needs = Needs { columns: (0..plan.schema().fields().len()).collect(), time: false, ties: false };
        let (known_facts, cuts, fused, takes_versions) = Default::default();
        let mut lowering =
            Lowering { graph: self, compiler, visits: 0, pushed: None, known_facts, cuts, fused, takes_versions };
        let lower = if is_served { Lowering::lower_served } else { Lowering::lower_for_key };
        let Stream { node, columns, weight, .. } = lower(&mut lowering, plan, &needs, key)?;
        Ok(Query { node, columns: columns.into_iter().flatten().collect(), weight, time: lowering.result_time(plan)? })
    }

    /// If the node's input has weights, the job then runs so that they are all 1.
    fn needs_end(&mut self, node: usize, what: &str) {
        self.waits.push((node, what.to_owned()));
    }
}

#[derive(Clone, Default)]
struct Needs {
    /// Of the logical plan.
    columns: BTreeSet<usize>,
    time: bool,
    ties: bool,
}

impl Needs {
    fn read<'a>(&mut self, expressions: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema) -> Result<()> {
        for used in expressions.into_iter().flat_map(Expr::column_refs) {
            self.columns.insert(schema.index_of_column(used)?);
        }
        Ok(())
    }
}

/// A logical plan's rows, as columns of a node.
#[derive(Clone)]
struct Stream {
    node: usize,
    /// For each logical column that was needed.
    columns: Vec<Option<usize>>,
    time: Option<usize>,
    /// Rows that are equal in these columns are interchangeable, so they settle every order.
    ties: Vec<usize>,
    origin: Option<usize>,
    /// For updating rows: 1 adds the row, and -1 takes an equal one back.
    weight: Option<usize>,
}

impl Stream {
    /// The ties in which rows of one key and instant can differ. A float key can, in the sign of a zero.
    fn ties_within(&self, keys: &[usize], rows: &Schema) -> Vec<(usize, SortOptions)> {
        let is_fixed =
            |tie| Some(tie) == self.time || (keys.contains(&tie) && !has_float_leaf(rows.field(tie).data_type()));
        self.ties.iter().filter(|&&tie| !is_fixed(tie)).map(|&tie| (tie, SortOptions::default())).collect()
    }

    fn bind(&self, expression: &Expr, schema: &DFSchema) -> Result<Expr> {
        bind_with(expression.clone(), |used| {
            Ok(self.columns[schema.index_of_column(used)?].expect("the column was asked for"))
        })
    }
}

/// The columns of a projection in the making, with no expression twice.
#[derive(Default)]
struct Outputs(Vec<(String, Expr)>);

impl Outputs {
    fn add(&mut self, name: &str, bound: Expr) -> usize {
        self.0.iter().position(|(_, known)| *known == bound).unwrap_or_else(|| self.add_apart(name, bound))
    }

    /// Adds a column even if an equal one is there.
    fn add_apart(&mut self, name: &str, bound: Expr) -> usize {
        self.0.push((name.to_owned(), bound));
        self.0.len() - 1
    }
}

struct Lowering<'a> {
    graph: &'a mut Graph,
    compiler: &'a Compiler,
    visits: usize,
    /// For the scan that is lowered next.
    pushed: Option<prune::Pushed>,
    known_facts: RefCell<HashMap<*const LogicalPlan, Rc<facts::Facts>>>,
    /// What is wanted of the rankings below the plan in hand.
    cuts: HashMap<*const LogicalPlan, rank::Cut>,
    /// The window table below the plan in hand, if an aggregate takes its place.
    fused: Option<*const datafusion_expr::Projection>,
    /// Whether the plan in hand is the right side of a join with a refreshed table.
    takes_versions: bool,
}

impl Lowering<'_> {
    fn lower(&mut self, plan: &LogicalPlan, needs: &Needs) -> Result<Stream> {
        self.visits += 1;
        if self.visits > MOST_VISITS {
            return Err(Problem::new(format!("the query has over {MOST_VISITS} steps once its views are written out")));
        }
        let refuse = |word, what| Err(Problem::near(word, format!("{what} is not supported")));
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan, needs),
            LogicalPlan::SubqueryAlias(alias) => self.lower(&alias.input, needs),
            LogicalPlan::Projection(table) if self.repeats_rows(table) => {
                self.takes_versions = false;
                self.window_table(table, needs)
            }
            LogicalPlan::Projection(projection) => {
                let mut below = Needs { columns: BTreeSet::new(), ..needs.clone() };
                below.read(needs.columns.iter().map(|&index| &projection.expr[index]), projection.input.schema())?;
                let input = self.lower(&projection.input, &below)?;
                let mut columns = vec![None; projection.expr.len()];
                for &index in &needs.columns {
                    columns[index] = Some((
                        plan.schema().field(index).name().clone(),
                        input.bind(&projection.expr[index], projection.input.schema())?,
                    ));
                }
                self.project(&input, None, columns)
            }
            LogicalPlan::Filter(filter) => {
                let mut below = needs.clone();
                below.read([&filter.predicate], plan.schema())?;
                self.pushed = prune::Pushed::of(filter, self.pushed.take());
                let input = self.lower_filtered(filter, &below)?;
                let condition =
                    (input.bind(&filter.predicate, plan.schema())?, filter.predicate.human_display().to_string());
                self.project(&input, Some(condition), self.kept(&input, needs))
            }
            LogicalPlan::Window(window) => match self.ranking(window)? {
                Some(ranking) => self.rank(plan, &ranking, needs),
                None => self.over(window, needs),
            },
            LogicalPlan::Aggregate(aggregate) if self.groups_open_window(aggregate)? => {
                self.window_aggregate(aggregate, needs)
            }
            LogicalPlan::Aggregate(aggregate) => self.group(&Grouping::of(aggregate), needs),
            LogicalPlan::Join(join) => self.join(join, needs),
            LogicalPlan::Union(union) => self.union(union, needs),
            LogicalPlan::Distinct(Distinct::All(input)) => self.group(&Grouping::distinct(input), needs),
            LogicalPlan::Distinct(_) => {
                Err(Problem::near("DISTINCT", "DISTINCT ON is not supported: use QUALIFY ROW_NUMBER() OVER (…) = 1"))
            }
            LogicalPlan::Sort(sort) => self.sort(plan, sort, needs),
            LogicalPlan::Limit(limit) => self.limit(limit, needs),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest, needs),
            LogicalPlan::Extension(_) if let Some(node) = Recognize::of(plan) => self.pattern(node, needs),
            LogicalPlan::Values(values) => self.values(plan, &values.values, needs),
            LogicalPlan::EmptyRelation(empty) => {
                let row = vec![Expr::default(); empty.schema.fields().len()];
                self.values(plan, &vec![row; usize::from(empty.produce_one_row)], needs)
            }
            LogicalPlan::Subquery(_) => refuse("LATERAL", "a LATERAL subquery that cannot be run as a join"),
            _ => refuse("SELECT", "this kind of query"),
        }
    }

    fn schema(&self, stream: &Stream) -> SchemaRef {
        self.graph.nodes[stream.node].schema.clone()
    }

    /// `meaning` must say all that the step computes, apart from its inputs.
    fn add(
        &mut self,
        inputs: Vec<usize>,
        meaning: String,
        schema: SchemaRef,
        step: Step,
        description: Vec<String>,
    ) -> usize {
        let nodes = &mut self.graph.nodes;
        let id = xxh3_64(
            format!("{meaning} of {:x?}", inputs.iter().map(|&input| nodes[input].id).collect_vec()).as_bytes(),
        );
        nodes.iter().position(|node| node.id == id).unwrap_or_else(|| {
            nodes.push(Node { id, inputs, reach: Vec::new(), schema, step, description });
            nodes.len() - 1
        })
    }

    fn scan(&mut self, scan: &TableScan, needs: &Needs) -> Result<Stream> {
        let table = as_table(&scan.source).expect("views are inlined");
        if table.plan_refresh()?.is_some() && !self.takes_versions {
            return Err(table.options.error(Refresh::OPTION, REFRESHED_USE).into());
        }
        if let Some(changes) = &table.changes {
            return self.lower(&changes.latest, needs);
        }
        let time = table.watermark.filter(|_| needs.time).map(|(time, _)| time);
        let used: Vec<_> = needs.columns.iter().copied().chain(time).sorted().dedup().collect();
        let tables = &mut self.graph.tables;
        let source = tables.iter().position(|(known, _)| Arc::ptr_eq(known, &table)).unwrap_or_else(|| {
            tables.push((table.clone(), Usage::default()));
            tables.len() - 1
        });
        tables[source].1.columns.extend(&used);
        tables[source].1.timed |= needs.time;
        tables[source].1.filters.push(self.pushed.take().and_then(|pushed| pushed.on(scan)).unwrap_or_default());
        let hidden = table.hidden_fields();
        let columns = used.iter().copied().chain((table.origins.len()..).take(hidden.len())).collect_vec();
        let fields = used.iter().map(|&index| table.schema.field(index).clone()).chain(hidden).chain([Field::new(
            ORIGIN,
            DataType::UInt64,
            true,
        )]);
        let verb = if table.is_refreshed() { "versions of" } else { "scan" };
        let definitions = used.iter().map(|&index| table.definition(index)).collect_vec();
        let meaning = format!("{verb} {:?} {definitions:?}{}", table.name(), table.checks_meaning());
        let headline = format!("read {}", used.iter().map(|&index| table.schema.field(index).name()).join(", "));
        let node = self.add(
            Vec::new(),
            meaning,
            Arc::new(Schema::new(fields.collect_vec())),
            Step::Scan { source, columns: columns.clone() },
            vec![headline],
        );
        let place = |index: usize| used.binary_search(&index).ok();
        Ok(Stream {
            node,
            columns: (0..table.origins.len()).map(place).collect(),
            time: time.and_then(place).or(table.is_refreshed().then_some(used.len())),
            ties: (0..used.len()).filter(|_| needs.ties).collect(),
            origin: Some(columns.len()),
            weight: table.is_refreshed().then_some(used.len() + 1),
        })
    }

    /// The needed columns of a stream, unchanged.
    fn kept(&self, stream: &Stream, needs: &Needs) -> Vec<Option<(String, Expr)>> {
        let schema = self.schema(stream);
        let keep = |(index, place): (usize, &Option<usize>)| {
            place
                .filter(|_| needs.columns.contains(&index))
                .map(|place| (schema.field(place).name().clone(), column(place)))
        };
        stream.columns.iter().enumerate().map(keep).collect()
    }

    /// Computes bound expressions, each with its name. Picking among columns needs no step.
    fn project(
        &mut self,
        input: &Stream,
        filter: Option<(Expr, String)>,
        columns: Vec<Option<(String, Expr)>>,
    ) -> Result<Stream> {
        if filter.is_none() && columns.iter().flatten().all(|(_, bound)| place_of(bound).is_some()) {
            return Ok(Stream {
                columns: columns.iter().map(|each| place_of(&each.as_ref()?.1)).collect(),
                ..input.clone()
            });
        }
        self.calc(input, filter, columns, Outputs::default(), true)
    }

    /// A step with exactly `outputs`, `columns` and the stream's hidden columns.
    fn calc(
        &mut self,
        input: &Stream,
        filter: Option<(Expr, String)>,
        columns: Vec<Option<(String, Expr)>>,
        mut outputs: Outputs,
        keep_origin: bool,
    ) -> Result<Stream> {
        let schema = self.schema(input);
        let columns = columns.into_iter().map(|each| each.map(|(name, bound)| outputs.add(&name, bound))).collect();
        let mut carry = |place: usize| outputs.add(schema.field(place).name(), column(place));
        let (time, ties) = (input.time.map(&mut carry), input.ties.iter().copied().map(&mut carry).collect());
        let (weight, origin) = (input.weight.map(&mut carry), input.origin.filter(|_| keep_origin).map(carry));
        let (condition, shown) = filter.unzip();
        let meaning =
            format!("calc {} where {}", outputs.0.iter().map(|(_, bound)| bound).join("; "), condition.iter().join(""));
        let computed = outputs.0.iter().filter(|(_, bound)| place_of(bound).is_none()).map(|(name, _)| name).join(", ");
        let headline = match shown {
            Some(condition) => format!("filter {condition}"),
            None if computed.is_empty() => format!("keep {}", outputs.0.iter().map(|(name, _)| name).join(", ")),
            None => format!("compute {computed}"),
        };
        let calc = self.compiler.calc(&schema, condition, outputs.0, input.origin)?;
        let node = self.add_reaching(
            vec![reach::SAME_TIME],
            vec![input.node],
            meaning,
            calc.schema.clone(),
            Step::operator(calc),
            vec![headline],
        );
        Ok(Stream { node, columns, time, ties, origin, weight })
    }
}
