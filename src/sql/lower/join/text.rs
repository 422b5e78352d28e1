//! What `explain` says of a join.

use itertools::Itertools;
use samestream_operators::join::{Kind, Span, UNBOUNDED};

use super::choice::{Choice, Method};
use crate::sql::scalar::interval_text;

fn span_text(Span { least, most }: Span) -> String {
    // Only a strict comparison leaves an odd microsecond in a usual job.
    let end = |bound: i64, inward: i64, strict: &str, loose: &str| match (bound - inward) % 1000 {
        0 => format!("{strict} {}", interval_text(bound - inward)),
        _ => format!("{loose} {}", interval_text(bound)),
    };
    let ends = [
        (least > -UNBOUNDED).then(|| end(least, 1, "over", "at least")),
        (most < UNBOUNDED).then(|| end(most, -1, "under", "at most")),
    ];
    format!("the right time less the left is {}", ends.into_iter().flatten().join(" and "))
}

pub fn describe(choice: &Choice) -> Vec<String> {
    const IN_SPAN: &str = "each row, until no later one can match it";
    let (name, span, state) = match choice.method {
        Method::Interval(span) if span.is_bounded() => ("interval ", Some(span), IN_SPAN),
        Method::Interval(span) => ("interval ", Some(span), "with no bound, the right side's rows"),
        Method::Window(_) => ("window ", None, "the rows of open windows"),
        Method::Reference => ("reference ", None, "the right side's rows, which are read first"),
        Method::Refreshed => ("refreshed reference ", None, "the right side's rows, of the version in force"),
        Method::AsOf { span, last: true, .. } if span.is_bounded() => {
            ("as-of ", Some(span), "each key's latest right row, until it is too old")
        }
        Method::AsOf { span, last: true, .. } => {
            ("as-of ", Some(span), "with no bound, the latest right row, for every key ever seen")
        }
        Method::AsOf { span, .. } if span.is_bounded() => ("as-of ", Some(span), IN_SPAN),
        Method::AsOf { span, .. } => ("as-of ", Some(span), "with no bound, each left row until it has a match"),
        Method::Open { span: Some(span), .. } => ("", Some(span), IN_SPAN),
        Method::Open { span: None, .. } => ("", None, "with no bound, the rows of both sides"),
    };
    let kind = match choice.kind {
        Kind::Inner => "inner",
        Kind::Left | Kind::Next => "left",
        Kind::Full => "full",
        Kind::Semi => "semi",
        Kind::Anti => "anti",
        Kind::Mark => "exists",
    };
    let keys =
        choice.keys.iter().map(|key| key.values.iter().map(|value| value.human_display()).join(" = ")).join(", ");
    let headline =
        format!("{kind} {name}join {}", if keys.is_empty() { "with no key".into() } else { format!("on {keys}") });
    let condition = choice.condition.as_ref().map(|condition| format!("where {}", condition.human_display()));
    [Some(headline), span.map(span_text), condition, Some(format!("state: {state}"))].into_iter().flatten().collect()
}
