//! What `explain` says of an `OVER` step.

use std::cmp::Ordering;

use arrow::datatypes::Schema;
use samestream_operators::over::{Frame, LAST_ROW, Unit};

use super::{Pass, Timing, calls};
use crate::sql::scalar::interval_text;

pub fn description(pass: &Pass, input: &Schema) -> Vec<String> {
    let measures_time = pass.order.iter().flatten().take(1).any(|(key, _)| input.field(*key).data_type().is_temporal());
    let mut lines = vec![format!("over {}", calls::keys_text(&pass.keys, input))];
    lines.extend(pass.calls.iter().map(|(call, frame)| format!("{} {}", call.label, frame_text(frame, measures_time))));
    lines.extend(match pass.longest_wait() {
        Some(0) => None,
        Some(wait) => Some(format!("a row waits for up to {}", interval_text(wait))),
        None => (pass.timing == Timing::InTime).then(|| "a row waits for later ones, with no bound".into()),
    });
    lines.push(format!("state: {}", state_text(pass)));
    lines
}

fn state_text(pass: &Pass) -> String {
    let reaches = || pass.calls.iter().map(|(_, frame)| frame.reach());
    let reach = reaches().flatten().max().map(|reach| interval_text(reach.max(pass.longest_wait().unwrap_or(0))));
    match (pass.timing, pass.ttl, reach) {
        (Timing::AtEnd, ..) => "with no bound, every row, until the input ends".into(),
        (Timing::Instant, ..) => "the rows that wait for the watermark".into(),
        (_, Some(ttl), _) => format!("until the key is idle for {}", interval_text(ttl)),
        (.., Some(reach)) if reaches().all(|reach| reach.is_some()) => format!("each key's rows, for {reach}"),
        (.., Some(reach)) => format!("each key's rows, for {reach}; with no bound, a little for every key ever seen"),
        (.., None) => "with no bound, for every key ever seen".into(),
    }
}

fn frame_text(frame: &Frame, measures_time: bool) -> String {
    let length = |length: i64| match frame.unit {
        Unit::Range => interval_text(length),
        Unit::Values if measures_time => interval_text(length),
        Unit::Values => length.to_string(),
        Unit::Rows => format!("{length} row{}", if length == 1 { "" } else { "s" }),
        Unit::Peers | Unit::OneOfPeers => format!("{length} rank"),
    };
    let bound = |distance: i64| match distance.cmp(&0) {
        _ if distance == LAST_ROW => "the last row".into(),
        Ordering::Less => format!("{} ahead", length(-distance)),
        Ordering::Equal => "the current row".into(),
        Ordering::Greater => format!("{} back", length(distance)),
    };
    let end = if frame.end == 0 { String::new() } else { format!(" to {}", bound(frame.end)) };
    let without = if frame.excludes_current { ", without the current row" } else { "" };
    format!("from {}{end}{without}", frame.start.map_or("the first row".into(), bound))
}
