//! `MATCH_RECOGNIZE`.

mod condition;

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion_expr::Expr;
use itertools::Itertools;
use samestream_operators::KeyedInput;
use samestream_operators::pattern::{self, Pattern, Place, Quantifier, Reading};

use super::calls::{self, NO_EVENT_TIME};
use super::facts::{Facts, Role};
use super::{Lowering, Needs, Stream};
use crate::graph::Step;
use crate::sql::error::{Problem, Result};
use crate::sql::functions::pattern::{Recognize, Term};
use crate::sql::scalar::interval_text;
use condition::Binder;

impl Lowering<'_> {
    pub(super) fn pattern_facts(&self, node: &Recognize) -> Result<Facts> {
        let (input, time) = (self.facts(&node.input)?, &node.order[0]);
        let refuse = |why: &str| Err(Problem::near("MATCH_RECOGNIZE", format!("MATCH_RECOGNIZE {why}")));
        if input.updating {
            return refuse("cannot take rows that update");
        }
        if !time.asc || !input.is_event_time(&node.input, &time.expr) {
            return refuse(&format!("must be ordered first by the event time, ascending: {NO_EVENT_TIME}"));
        }
        let last = node.variables.len() - 1;
        let role = |term: &Term| {
            let ends_match =
                term.variable.is_none_or(|variable| variable == last && node.variables[last].quantifier.least > 0);
            if ends_match && term.place == Some(Place::LAST) && term.value == time.expr {
                Role::EventTime
            } else {
                Role::Plain
            }
        };
        let roles = node.keys.iter().map(|_| Role::Plain).chain(node.terms.iter().map(role));
        Ok(Facts { roles: roles.collect(), timed: true, ..Facts::default() })
    }

    pub(super) fn pattern(&mut self, node: &Recognize, needs: &Needs) -> Result<Stream> {
        self.pattern_facts(node)?;
        let (first_term, facts) = (node.keys.len(), self.facts(&node.input)?);
        let keys = node.keys.iter().cloned().map(Expr::Column).collect_vec();
        // The first term is the match's time, which also gives a row that is set aside its place.
        let mut read = Needs {
            columns: needs.columns.range(first_term..).copied().chain([first_term]).collect(),
            ..Needs::default()
        };
        let measured = read.columns.iter().copied().collect_vec();
        read.read(node.variables.iter().flat_map(|variable| &variable.definition), &node.schema)?;
        let values = read.columns.iter().map(|index| &node.terms[index - first_term].value);
        let mut below = Needs { time: true, ties: true, ..Needs::default() };
        below.read(values.chain(&keys).chain(node.order.iter().map(|sort| &sort.expr)), node.input.schema())?;
        let input = self.lower(&node.input, &below)?;

        let mut binder = Binder::new(node, self.compiler, &input, &facts)?;
        let keys = calls::bind_all(&keys, &input, node.input.schema(), &mut binder.outputs)?;
        let further = &node.order[1..];
        let order = calls::bind_order(further, &input, node.input.schema(), &mut binder.outputs)?;
        let variables = (0..node.variables.len()).map(|index| binder.variable(index)).try_collect()?;
        let measures: Vec<_> =
            measured.iter().map(|index| binder.term(&node.terms[index - first_term])).try_collect()?;
        let outputs = binder.outputs;
        let input = self.calc(&input, None, Vec::new(), outputs, false)?;

        let rows = self.schema(&input);
        let mut fields = keys.iter().map(|&key| rows.field(key).clone()).collect_vec();
        for measure in &measures {
            fields.push(match &measure.reading {
                Reading::Row(_, column) => rows.field(*column).clone(),
                Reading::Aggregate(call) => calls::result_field(call, &rows)?,
            });
        }
        let order = order.into_iter().zip(further.iter().map(|sort| SortOptions::new(!sort.asc, sort.nulls_first)));
        let ties = order.chain(input.ties_within(&keys, &rows)).collect();
        let mut pattern = Pattern {
            input: KeyedInput { schema: rows, time: input.time, keys, ties },
            variables,
            skip: node.skip,
            within: node.within,
            idle: None,
            measures,
            schema: Arc::new(Schema::new(fields)),
        };
        // A match that time bounds is never cut short.
        let is_unbounded = first_term > 0 && (node.within.is_none() || pattern.lookback() > 0);
        pattern.idle = self.graph.ttl.filter(|_| is_unbounded).map(|ttl| ttl.max(node.within.unwrap_or(0)));

        let (meaning, description) = (meaning(node, &pattern), description(node, &pattern));
        let (schema, waits) = (pattern.schema.clone(), needs.time && pattern.longest_wait().is_none());
        let ties = (0..schema.fields().len()).filter(|_| needs.ties).collect();
        let step = self.add(vec![input.node], meaning, schema, Step::operator(pattern), description);
        if waits {
            self.graph.needs_end(step, "a time-based step after MATCH_RECOGNIZE, unless WITHIN bounds its wait,");
        }
        let place = |index: usize| {
            if index < first_term { Some(index) } else { Some(first_term + measured.binary_search(&index).ok()?) }
        };
        Ok(Stream {
            node: step,
            columns: (0..node.schema.fields().len()).map(place).collect(),
            time: needs.time.then_some(first_term),
            ties,
            origin: None,
            weight: None,
        })
    }
}

fn meaning(node: &Recognize, pattern: &Pattern) -> String {
    let term = |term: &pattern::Term| match &term.reading {
        Reading::Aggregate(call) => format!("{:?} {}", term.variable, calls::meaning(call)),
        row => format!("{:?} {row:?}", term.variable),
    };
    let variables = pattern.variables.iter().zip(&node.variables).map(|(variable, written)| {
        let terms = variable.condition.iter().flat_map(|condition| &condition.terms).map(term).join(", ");
        format!("{:?} {:?} {} of {terms}", variable.quantifier, variable.fits, written.definition.iter().join(""))
    });
    let Pattern { input: KeyedInput { keys, time, ties, .. }, skip, within, idle, .. } = pattern;
    let ties = ties.iter().map(|(place, options)| (place, options.descending, options.nulls_first)).collect_vec();
    let (variables, measures) = (variables.format("; "), pattern.measures.iter().map(term).join(", "));
    format!("pattern {keys:?} {time:?} {ties:?} {skip:?} {within:?} {idle:?} {variables} measures {measures}")
}

fn description(node: &Recognize, pattern: &Pattern) -> Vec<String> {
    let quantifier = |Quantifier { least, most, greedy }| match (least, most) {
        (1, 1) => String::new(),
        _ if least == most => format!("{{{least}}}"),
        (_, u32::MAX) => format!("{{{least},}}{}", if greedy { "" } else { "?" }),
        _ => format!("{{{least},{most}}}{}", if greedy { "" } else { "?" }),
    };
    let variables = node.variables.iter().map(|each| format!("{}{}", each.name, quantifier(each.quantifier))).join(" ");
    let within = node.within.map(|within| format!(" within {}", interval_text(within))).unwrap_or_default();
    let keys = &pattern.input.keys;
    let bound = match pattern.idle {
        Some(idle) => format!(", until it is idle for {}", interval_text(idle)),
        None if keys.is_empty() || (node.within.is_some() && pattern.lookback() == 0) => String::new(),
        None => ", with no bound on the keys".into(),
    };
    vec![
        format!("match ({variables}){within} {}", calls::keys_text(keys, &pattern.input.schema)),
        format!("state: the rows of each key's partial match{bound}"),
    ]
}
