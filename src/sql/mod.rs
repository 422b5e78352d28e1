//! From a job file to its graph: parse each statement, let DataFusion plan its query, and lower
//! that plan to our steps.

mod archive;
mod catalog;
mod changes;
mod checks;
mod declare;
mod define;
mod error;
mod functions;
mod include;
mod joins;
mod lower;
mod refresh;
mod scalar;
mod sink;
mod syntax;
mod table;

use std::any::Any;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::DataType;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource};
use datafusion_sql::sqlparser::ast::Ident;
use datafusion_sql::sqlparser::tokenizer::TokenWithSpan;
use itertools::Itertools;
use samestream_connectors::options::Variables;
use samestream_connectors::sink::SinkKind;
use samestream_operators::time::LONGEST;

use crate::graph::{Job, RejectPolicy, SinkPlan, SourcePlan};
use catalog::{Catalog, View};
pub(crate) use error::Script;
pub use error::SqlError;
use error::{Problem, Result, did_you_mean};
pub use functions::Function;
use lower::Graph;
pub(crate) use scalar::interval_text;
use sink::Arrangement;
pub(crate) use syntax::types::type_name;
use syntax::{Statement, Tokens};
use table::Table;

const TTL_SETTING: &str = "table.exec.state.ttl";
const ZONE_SETTING: &str = "table.local-time-zone";
const RETENTION_SETTING: &str = "rejected.retention";
const PAYLOAD_SETTING: &str = "rejected.payload";
/// DataFusion's planner recurses deeply, with large frames.
const PLANNER_STACK_BYTES: usize = 256 << 20;

impl Job {
    /// Plans a job. `name` is what errors call the text, and the path beside which `INCLUDE` looks.
    pub fn plan(name: &str, text: &str, variables: Variables) -> Result<Self, SqlError> {
        Self::plan_with(name, text, variables, &[])
    }

    /// Plans a job that may also call `functions`: each a [`Function`], or any DataFusion function that is immutable.
    pub fn plan_with(name: &str, text: &str, variables: Variables, functions: &[ScalarUDF]) -> Result<Self, SqlError> {
        let plan = || {
            let mut script = Script::default();
            let begun = include::statements(&mut script, name, text, &variables)
                .and_then(|statements| Ok((statements, Catalog::new(variables, None, functions)?)));
            let (statements, catalog) = begun.map_err(|problem| script.locate(problem))?;
            let (graph, registered) = (Graph::default(), functions.to_vec());
            let mut planner = Planner {
                script,
                catalog,
                graph,
                sinks: Vec::new(),
                registered,
                has_functions: false,
                rejects: RejectPolicy::default(),
            };
            match planner.plan(&statements) {
                Ok(sources) => {
                    let Graph { nodes, waits, .. } = planner.graph;
                    let Catalog { variables, zone, .. } = planner.catalog;
                    Ok(Self {
                        script: planner.script,
                        variables,
                        zone,
                        has_foreign_functions: !functions.is_empty(),
                        sources,
                        nodes,
                        sinks: planner.sinks,
                        waits,
                        rejects: planner.rejects,
                    }
                    .with_leaders())
                }
                Err(problem) => Err(planner.script.locate(problem)),
            }
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PLANNER_STACK_BYTES).spawn_scoped(scope, plan);
            thread.expect("a thread can be started").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

struct Planner {
    script: Script,
    catalog: Catalog,
    graph: Graph,
    sinks: Vec<SinkPlan>,
    registered: Vec<ScalarUDF>,
    has_functions: bool,
    rejects: RejectPolicy,
}

fn as_table(relation: &Arc<dyn TableSource>) -> Option<Arc<Table>> {
    (relation.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
}

impl Planner {
    fn plan(&mut self, statements: &[Vec<TokenWithSpan>]) -> Result<Vec<SourcePlan>> {
        for (index, tokens) in statements.iter().enumerate() {
            self.statement(tokens, index + 1 == statements.len()).map_err(|problem| problem.within(tokens))?;
        }
        if self.sinks.is_empty() {
            return Err(Problem::new("the job has no result: add CREATE TABLE … AS, INSERT INTO or a closing SELECT"));
        }
        // A table that nothing uses must still make sense as a source or as a sink.
        for table in self.catalog.relations.values().filter_map(as_table) {
            let is_read = self.graph.tables.iter().any(|(read, _)| Arc::ptr_eq(read, &table));
            if is_read && self.sinks.iter().any(|sink| sink.name == table.name()) {
                return Err(table
                    .options
                    .error(
                        "",
                        format!("the job both reads and writes `{}`: read a view of its query instead", table.name()),
                    )
                    .into());
            }
            if SinkKind::of(&table.options).is_err() {
                table.source_kind()?;
            }
        }
        self.graph.put_refreshed_tables_last();
        let sources = self.graph.tables.iter().map(|(table, usage)| table.plan_source(usage, &self.catalog.compiler));
        let mut sources = sources.collect::<Result<Vec<_>>>()?;
        sources.iter_mut().for_each(|source| source.shows_payloads = !self.rejects.omits_payloads);
        match sources.iter().filter(|source| source.kind == samestream_connectors::source::SourceKind::Stdin).nth(1) {
            Some(second) => {
                Err(second.request.options.error("connector", "only one table can read standard input").into())
            }
            None => Ok(sources),
        }
    }

    fn statement(&mut self, tokens: Tokens, is_last: bool) -> Result<()> {
        match syntax::statement(tokens, &self.catalog.zone)? {
            Statement::Nothing => Ok(()),
            Statement::Set { key, value } => self.set(&key, &value),
            Statement::CreateTable(definition, query) => {
                let name = &definition.name;
                let places = definition
                    .options
                    .iter()
                    .map(|(key, _)| (key.value.clone(), key.span.start))
                    .chain([(String::new(), name.span.start)]);
                self.script.options.extend(places.map(|(key, place)| ((name.value.clone(), key), place)));
                let Some(query) = query else {
                    return self.declare(name, Arc::new(declare::table(&definition, &self.catalog)?));
                };
                if let Some(column) = definition.columns.first() {
                    return Err(Problem::at(
                        column.name.span.start,
                        "CREATE TABLE … AS takes its columns from the query",
                    ));
                }
                let plan = self.query(query, &[])?;
                self.add_sink(
                    &name.value,
                    Some(declare::options(&definition, &self.catalog)?),
                    &Arrangement::of(&definition),
                    &plan,
                )
                .map_err(|problem| problem.within(query))?;
                self.declare(name, Arc::new(View(plan)))
            }
            Statement::CreateView { name, columns, query } => {
                let plan = self.query(query, &columns)?;
                self.declare(&name, Arc::new(View(plan)))
            }
            Statement::CreateFunction(definition) => {
                self.has_functions = true;
                self.catalog.create_function(&definition)
            }
            Statement::Insert { table, columns, query } => self.insert(&table, &columns, query),
            Statement::Select(query) if is_last => {
                let plan = self.query(query, &[])?;
                self.add_sink("SELECT", None, &Arrangement::default(), &plan)
            }
            Statement::Select(_) => Err(Problem::new("only the last statement can be a bare SELECT")),
        }
    }

    fn set(&mut self, key: &Ident, value: &str) -> Result<()> {
        let wrong = |message: String| Problem::at(key.span.start, message);
        let value = || self.catalog.variables.expand(value).map_err(wrong);
        // Zero stands for no limit.
        let limit = || match humantime::parse_duration(&value()?) {
            Ok(limit) if limit.as_micros() <= LONGEST as u128 => Ok(Some(limit).filter(|limit| limit.as_micros() > 0)),
            _ => Err(wrong("expected a duration such as '7 d'".into())),
        };
        match key.value.as_str() {
            TTL_SETTING => self.graph.ttl = limit()?.map(|ttl| ttl.as_micros() as i64),
            RETENTION_SETTING => self.rejects.retention = limit()?,
            PAYLOAD_SETTING => {
                let kept = value()?.to_lowercase().parse::<bool>();
                self.rejects.omits_payloads = !kept.map_err(|_| wrong("expected 'true' or 'false'".into()))?;
            }
            ZONE_SETTING => return self.set_zone(key, value()?),
            other => {
                let help = did_you_mean(other, [ZONE_SETTING, TTL_SETTING, RETENTION_SETTING, PAYLOAD_SETTING]);
                return Err(wrong(format!("there is no setting '{other}'{help}")));
            }
        }
        Ok(())
    }

    fn set_zone(&mut self, key: &Ident, zone: String) -> Result<()> {
        let wrong = |message: String| Problem::at(key.span.start, message);
        if self.has_functions || !self.catalog.relations.is_empty() {
            return Err(wrong("set the time zone before the first table or function".into()));
        }
        zone.parse::<Tz>().map_err(|_| {
            wrong(format!("'{zone}' is no time zone: write a name such as 'Asia/Shanghai', or '+08:00'"))
        })?;
        self.catalog =
            Catalog::new(self.catalog.variables.clone(), (zone != "UTC").then(|| zone.into()), &self.registered)?;
        Ok(())
    }

    fn declare(&mut self, name: &Ident, relation: Arc<dyn TableSource>) -> Result<()> {
        if self.catalog.relations.keys().any(|known| known.eq_ignore_ascii_case(&name.value)) {
            return Err(Problem::at(name.span.start, format!("`{}` is declared twice", name.value)));
        }
        self.catalog.relations.insert(name.value.clone(), relation);
        Ok(())
    }

    /// Its columns get `names`, if there are any.
    fn query(&self, tokens: Tokens, names: &[Ident]) -> Result<LogicalPlan> {
        let (plan, mut written) = self.catalog.query(tokens).map_err(|problem| problem.within(tokens))?;
        if let Some(first) = names.first() {
            if names.len() != written.len() {
                return Err(Problem::at(
                    first.span.start,
                    format!("{} columns are named, but the query has {}", names.len(), written.len()),
                ));
            }
            written = names.iter().map(|name| name.value.clone()).collect();
        }
        if let Some(twice) = written.iter().duplicates().next() {
            return Err(Problem::near(
                twice,
                format!("two columns are named `{twice}`: give one another name with AS"),
            )
            .within(tokens));
        }
        let columns =
            plan.schema().columns().into_iter().zip(written).map(|(column, name)| Expr::Column(column).alias(name));
        Ok(LogicalPlanBuilder::from(plan.clone()).project(columns)?.build()?)
    }

    fn insert(&mut self, name: &Ident, named: &[Ident], query: Tokens) -> Result<()> {
        let wrong = |message: String| Problem::at(name.span.start, message);
        let tables: Vec<_> = self.catalog.relations.values().filter_map(as_table).collect();
        let unknown = || {
            wrong(format!(
                "there is no table `{name}` to insert into{}",
                did_you_mean(&name.value, tables.iter().map(|table| table.name()))
            ))
        };
        let table = tables.iter().find(|table| table.name().eq_ignore_ascii_case(&name.value)).ok_or_else(unknown)?;
        if self.sinks.iter().any(|sink| sink.name == table.name()) {
            return Err(wrong(format!("`{name}` already has a query")));
        }
        let fields: Vec<_> = table.payload_columns().map(|column| table.schema.field(column)).collect();
        let (plan, _) = self.catalog.query(query).map_err(|problem| problem.within(query))?;
        let targets = if named.is_empty() {
            fields.iter().map(|field| field.name()).collect_vec()
        } else {
            named.iter().map(|name| &name.value).collect()
        };
        if targets.len() != plan.schema().fields().len() {
            return Err(wrong(format!(
                "`{name}` takes {} columns, but the query has {}",
                targets.len(),
                plan.schema().fields().len()
            )));
        }
        if let Some(stray) =
            named.iter().find(|name| !fields.iter().any(|field| field.name().eq_ignore_ascii_case(&name.value)))
        {
            return Err(Problem::at(
                stray.span.start,
                format!(
                    "`{name}` has no column `{stray}`{}",
                    did_you_mean(&stray.value, fields.iter().map(|field| field.name().as_str()))
                ),
            ));
        }
        let mut columns = Vec::new();
        for field in &fields {
            let place = targets
                .iter()
                .position(|target| *target == field.name())
                .or_else(|| targets.iter().position(|target| target.eq_ignore_ascii_case(field.name())));
            let value =
                place.map_or(Expr::default(), |place| Expr::Column(plan.schema().qualified_field(place).into()));
            let (from, to) = (value.get_type(plan.schema())?, field.data_type());
            if !is_assignable(&from, to) {
                return Err(wrong(format!(
                    "the column `{}` is {to}, but the query gives {from}: write a CAST",
                    field.name()
                )));
            }
            columns.push(value.cast_to(to, plan.schema())?.alias(field.name()));
        }
        let plan = LogicalPlanBuilder::from(plan).project(columns)?.build()?;
        self.add_sink(table.name(), Some(table.options.clone()), &table.arrangement, &plan)
            .map_err(|problem| problem.within(query))
    }
}

/// Whether `INSERT` may convert without being told to: never so that a fraction is silently cut.
fn is_assignable(from: &DataType, to: &DataType) -> bool {
    let same_kind = |test: fn(&DataType) -> bool| test(from) && test(to);
    from.is_null()
        || from == to
        || (same_kind(DataType::is_numeric) && (from.is_integer() || !to.is_integer()))
        || same_kind(DataType::is_string)
        || same_kind(|any| matches!(any, DataType::Timestamp(..)))
        || (same_kind(DataType::is_nested) && arrow::compute::can_cast_types(from, to))
}
