//! The tables, views and settings declared so far, and DataFusion's planning of SQL against them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DFSchema, TableReference, plan_datafusion_err};
use datafusion_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion_expr::{AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF};
use datafusion_optimizer::Analyzer;
use datafusion_sql::planner::{NullOrdering, ParserOptions, PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast::{self, SelectItem, SetExpr, Spanned, Visit, VisitMut, Visitor};
use datafusion_sql::sqlparser::parser::Parser;
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use samestream_connectors::options::Variables;

use super::error::{Problem, Result, did_you_mean};
use super::functions::aggregates::{self, AGGREGATES, WINDOW_FUNCTIONS};
use super::functions::clauses::Variants;
use super::functions::group_windows::{GroupBound, GroupWindows};
use super::functions::pattern::{self, Patterns};
use super::functions::unnest::Unnests;
use super::functions::windows::{WINDOW_COLUMNS, WindowTables};
use super::functions::{self, Scalars};
use super::joins::{WrittenJoins, check_key_types};
use super::scalar::{Compiler, DEEPEST_EXPRESSION};
use super::syntax::fetch::FetchAsLimit;
use super::syntax::qualify::PlainQualify;
use super::syntax::shadowed::ShadowedKeys;
use super::syntax::spelling::Spellings;
use super::syntax::types::{TypeParser, Zone};
use super::syntax::{self, Tokens, tokens};

pub struct View(pub LogicalPlan);

impl TableSource for View {
    fn schema(&self) -> SchemaRef {
        self.0.schema().inner().clone()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        Some(Cow::Borrowed(&self.0))
    }
}

pub struct Catalog {
    pub relations: BTreeMap<String, Arc<dyn TableSource>>,
    pub compiler: Compiler,
    pub zone: Zone,
    pub variables: Variables,
    pub scalars: Scalars,
    aggregates: Variants,
    expression_planners: Vec<Arc<dyn ExprPlanner>>,
    relation_planners: Vec<Arc<dyn RelationPlanner>>,
}

impl Catalog {
    pub fn new(variables: Variables, zone: Zone, registered: &[ScalarUDF]) -> Result<Self> {
        let mut config = ConfigOptions::default();
        config.sql_parser.enable_ident_normalization = false;
        config.execution.time_zone = zone.as_deref().and_then(|zone| zone.parse().ok());
        let mut catalog = Self {
            relations: BTreeMap::new(),
            aggregates: Variants::default(),
            scalars: Scalars::new(&config, &zone),
            expression_planners: functions::planners(&zone),
            compiler: Compiler { config: Arc::new(config) },
            zone,
            variables,
            relation_planners: vec![
                Arc::new(Unnests),
                Arc::new(WrittenJoins),
                Arc::new(WindowTables),
                Arc::new(Patterns),
            ],
        };
        catalog.define_builtins()?;
        for function in registered {
            functions::names_of(function)
                .try_for_each(|name| catalog.check_new_function(name))
                .map_err(Problem::new)?;
            catalog.scalars.add(Arc::new(function.clone()));
            if let Some(message) = catalog.scalars.hidden_input(&function.name().to_lowercase()) {
                return Err(Problem::new(message));
            }
        }
        Ok(catalog)
    }

    fn function_names(&self) -> impl Iterator<Item = &str> {
        let ours = AGGREGATES.map(|(name, _)| name).into_iter().chain(WINDOW_FUNCTIONS.map(|(name, _)| name));
        self.scalars.names().chain(ours).chain(pattern::FUNCTIONS).chain([
            "tumble",
            "hop",
            "cumulate",
            "session",
            "descriptor",
            "unnest",
            "make_map",
        ])
    }

    pub fn check_new_function(&self, name: &str) -> Result<(), String> {
        if self.function_names().any(|known| known.eq_ignore_ascii_case(name)) {
            return Err(format!("there is already a function `{name}`: choose another name"));
        }
        Ok(())
    }

    fn planner(&self) -> SqlToRel<'_, Self> {
        SqlToRel::new_with_options(
            self,
            ParserOptions::new()
                .with_enable_ident_normalization(false)
                .with_collect_spans(true)
                .with_default_null_ordering(NullOrdering::NullsMin),
        )
    }

    fn parse<T: Visit + VisitMut>(
        &self,
        tokens: Vec<TokenWithSpan>,
        parse: impl Fn(&mut Parser) -> Result<T>,
    ) -> Result<T> {
        let mut parser = syntax::parser(tokens);
        let mut parsed = parse(&mut parser)?;
        syntax::expect_end(&parser)?;
        if let ControlFlow::Break(problem) = Visit::visit(&parsed, &mut Checks { catalog: self, depth: 0 }) {
            return Err(problem);
        }
        let _ = ast::visit_expressions_mut(&mut parsed, syntax::operators::respell);
        Ok(parsed)
    }

    /// The plan, with its types coerced, and the names of its columns as the user wrote them.
    pub fn query(&self, written: Tokens) -> Result<(LogicalPlan, Vec<String>)> {
        let written = tokens::prepare(written, &self.variables)?;
        let mut spellings = Spellings::default();
        WINDOW_COLUMNS.into_iter().for_each(|name| spellings.declare(name));
        for (name, relation) in &self.relations {
            if written
                .iter()
                .any(|token| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(name)))
            {
                spellings.declare(name);
                spellings.declare_fields(relation.schema().fields());
            }
        }
        let mut query = self.parse(spellings.apply(&written), |parser| Ok(parser.parse_query()?))?;
        let _ = VisitMut::visit(&mut query, &mut GroupWindows);
        let _ = VisitMut::visit(&mut query, &mut PlainQualify);
        let _ = VisitMut::visit(&mut query, &mut FetchAsLimit);
        let _ = VisitMut::visit(&mut query, &mut Unnests);
        VisitMut::visit(&mut query, &mut WrittenJoins).break_value().map_or(Ok(()), Err)?;
        let mut aliases = BTreeMap::new();
        if let SetExpr::Select(select) = &mut *query.body {
            for item in &mut select.projection {
                match item {
                    SelectItem::ExprWithAlias { alias, .. } => {
                        let token = written.iter().find(|token| token.span == alias.span).map(|token| &token.token);
                        aliases.extend(if let Some(Token::Word(word)) = token {
                            Some((alias.value.clone(), word.value.clone()))
                        } else {
                            None
                        });
                    }
                    SelectItem::UnnamedExpr(ast::Expr::Identifier(_)) => {}
                    SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(path))
                        if self
                            .relations
                            .values()
                            .all(|relation| relation.schema().index_of(&path[path.len() - 2].value).is_err()) => {}
                    SelectItem::UnnamedExpr(value) => {
                        let name = if let ast::Expr::CompoundIdentifier(path) = value {
                            path[path.len() - 1].value.clone()
                        } else {
                            value.to_string()
                        };
                        *item = SelectItem::ExprWithAlias { expr: value.clone(), alias: ast::Ident::new(name) };
                    }
                    _ => {}
                }
            }
        }
        let _ = VisitMut::visit(&mut query, &mut ShadowedKeys);
        self.aggregates.rewrite(&mut query)?;
        let plan = self.planner().sql_statement_to_plan(ast::Statement::Query(query))?;
        check_key_types(&plan)?;
        let plan = Analyzer::new().execute_and_check(plan, &self.compiler.config, |_, _| {})?;
        let names = plan
            .schema()
            .fields()
            .iter()
            .map(|field| aliases.get(field.name()).unwrap_or(field.name()).clone())
            .collect();
        Ok((plan, names))
    }

    /// An expression of a table's own columns.
    pub fn expression(&self, written: Tokens, fields: &Fields) -> Result<(Expr, DFSchema)> {
        let mut spellings = Spellings::default();
        spellings.declare_fields(fields);
        let parsed = self
            .parse(spellings.apply(&tokens::prepare(written, &self.variables)?), |parser| Ok(parser.parse_expr()?))?;
        let schema = DFSchema::try_from(arrow::datatypes::Schema::new(fields.clone()))?;
        Ok((self.planner().sql_to_expr(parsed, &schema, &mut PlannerContext::new())?, schema))
    }
}

/// Refuses what must not reach DataFusion, while the syntax tree still has its positions.
struct Checks<'a> {
    catalog: &'a Catalog,
    depth: usize,
}

impl Visitor for Checks<'_> {
    type Break = Problem;

    fn pre_visit_expr(&mut self, expression: &ast::Expr) -> ControlFlow<Problem> {
        self.depth += 1;
        if self.depth > DEEPEST_EXPRESSION {
            return ControlFlow::Break(Problem::new(format!(
                "expressions may be nested at most {DEEPEST_EXPRESSION} deep"
            )));
        }
        let ast::Expr::Function(call) = expression else { return ControlFlow::Continue(()) };
        let (name, scalars) = (call.name.to_string().to_lowercase(), &self.catalog.scalars);
        let unknown =
            || format!("there is no function `{}`{}", call.name, did_you_mean(&name, self.catalog.function_names()));
        let is_known =
            || GroupBound::named(&name).is_some() || self.catalog.function_names().any(|known| known == name);
        let reads_clock = name == "unix_timestamp" && call.args.to_string() == "()";
        let hidden = if reads_clock { scalars.hidden_input("now") } else { scalars.hidden_input(&name) };
        match hidden.or_else(|| (!is_known()).then(unknown)) {
            Some(message) => ControlFlow::Break(Problem::at(call.name.span().start, message)),
            None => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<Problem> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

/// Gives the names of types the meanings in queries that they have in tables.
#[derive(Debug)]
struct Types(Zone);

impl TypePlanner for Types {
    fn plan_type_field(&self, written: &ast::DataType) -> datafusion_common::Result<Option<FieldRef>> {
        let mut parser = syntax::parser(Vec::new()).try_with_sql(&written.to_string())?;
        let ours = TypeParser::parse(&mut parser, &self.0).ok().filter(|_| syntax::expect_end(&parser).is_ok());
        Ok(ours.map(|data_type| arrow::datatypes::Field::new("", data_type, true).into()))
    }
}

impl ContextProvider for Catalog {
    fn get_table_source(&self, name: TableReference) -> datafusion_common::Result<Arc<dyn TableSource>> {
        let unknown = || {
            plan_datafusion_err!(
                "there is no table `{name}`{}",
                did_you_mean(name.table(), self.relations.keys().map(String::as_str))
            )
        };
        self.relations.get(&name.to_string()).cloned().ok_or_else(unknown)
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expression_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types(self.zone.clone())))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.scalars.get(name).or_else(|| GroupBound::named(name))
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.aggregates.get(name)
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        aggregates::window_function(name)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.compiler.config
    }

    fn udf_names(&self) -> Vec<String> {
        self.scalars.names().map(str::to_owned).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        AGGREGATES.map(|(name, _)| name.to_owned()).into()
    }

    fn udwf_names(&self) -> Vec<String> {
        WINDOW_FUNCTIONS.map(|(name, _)| name.to_owned()).into()
    }
}
