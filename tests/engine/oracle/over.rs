//! Random window functions against their naive meaning.

use itertools::Itertools;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::features::{Call, Feature, Frame, Unit};
use super::naive::{Aggregate, COLUMNS, Function, G, K, N, S, SortKey, TS, V, pick};
use super::trial::{Trial, trial};
use super::{aggregate, events, keys, named, result, same, tumble};
use crate::support::{Row, seeded};

/// `reach` is the longest, in seconds or rows, and `forward` the share of frames that end after the current row.
fn frame(reach: i64, forward: f64) -> impl Strategy<Value = Frame> {
    let length = move || prop_oneof![0..4i64, 0..reach];
    let end = (prop_oneof![Just(0), length()], option::weighted(forward, option::weighted(0.8, length())));
    let end = end.prop_map(|(back, ahead)| ahead.map_or(Some(back), |ahead| ahead.map(|ahead| -1 - ahead)));
    (select(&[Unit::Rows, Unit::Range][..]), option::weighted(0.8, length()), end, prop::bool::weighted(0.2)).prop_map(
        |(unit, length, end, excludes_current)| Frame {
            unit,
            start: length.map(|length| end.unwrap_or(-2) + length),
            end,
            excludes_current,
        },
    )
}

/// `in_time` is the share of features that are in the order of event time.
fn feature(reach: i64, forward: f64, in_time: f64) -> impl Strategy<Value = Feature> {
    let column = || select(&[V, N, S][..]);
    let shift = (column(), prop_oneof![0..4i64, 0..reach], prop::bool::weighted(forward), any::<(bool, bool)>());
    let call = prop_oneof![
        16 => aggregate().prop_map(Call::Aggregate),
        6 => shift.prop_map(|(column, rows, leads, (default, skips_nulls))| {
            Call::Shift { column, back: if leads { -rows } else { rows }, default, skips_nulls }
        }),
        6 => (column(), 0..4usize, any::<bool>())
            .prop_map(|(column, place, skips_nulls)| Call::Nth { column, place, skips_nulls }),
        4 => select(&["ROW_NUMBER", "RANK", "DENSE_RANK"][..]).prop_map(Call::Ranking),
        1 => prop_oneof![select(&["PERCENT_RANK", "CUME_DIST"][..]).prop_map(Call::Ranking), (1..9usize).prop_map(Call::Ntile)],
    ];
    let order = (subsequence(vec![V, N, S], 0..=2).prop_shuffle(), any::<[(bool, bool); 3]>());
    let first = option::weighted(1.0 - in_time, select(&[None, None, Some(TS), Some(G)][..]));
    (call, keys(), first, order, option::weighted(0.85, frame(reach, forward))).prop_map(
        |(call, keys, first, (further, options), frame)| {
            let key = |(column, (descending, nulls_first))| SortKey { column, descending, nulls_first };
            let mut order = first.unwrap_or(Some(TS)).into_iter().chain(further).zip(options).map(key).collect_vec();
            order.iter_mut().take(1).for_each(|key| key.descending &= first.is_some());
            let mut frame = frame.filter(|_| matches!(call, Call::Aggregate(_) | Call::Nth { .. }));
            if let Some(frame) = &mut frame {
                // A distance is measured in one integer or time, and only aggregates skip a row in mid-frame.
                if frame.measures() && order.first().is_some_and(|first| [TS, G, N].contains(&first.column)) {
                    order.truncate(1);
                } else if frame.measures() {
                    (frame.start, frame.end) = (frame.start.map(|_| 0), frame.end.map(|_| 0));
                }
                let is_at_edge = (frame.start == Some(0)) != (frame.end == Some(0));
                frame.excludes_current &=
                    matches!(call, Call::Aggregate(_)) || (frame.unit == Unit::Rows && is_at_edge);
            }
            Feature { call, keys, order, frame }
        },
    )
}

fn query(features: &[Feature]) -> String {
    format!("SELECT {}, {} FROM events", COLUMNS.join(", "), named(features.iter().map(Feature::sql)))
}

fn ttl_setting(ttl_ms: Option<i64>) -> String {
    ttl_ms.map(|ttl| format!("SET 'table.exec.state.ttl' = '{ttl} ms';")).unwrap_or_default()
}

fn check(trial: &Trial, events: &[Row], features: &[Feature], ttl_ms: Option<i64>) -> Result<(), TestCaseError> {
    let rows = result(trial, events, &ttl_setting(ttl_ms), &query(features))?;
    // One feature at a time, since nothing says which of two equal rows is first in each ordering.
    features.iter().enumerate().try_for_each(|(index, feature)| {
        let found =
            rows.iter().map(|row| pick(row, &[K, G, V, N, S, TS, COLUMNS.len() + index])).sorted().collect_vec();
        same(&feature.sql(), &found, &feature.of(events, ttl_ms))
    })
}

fn ttl_ms() -> impl Strategy<Value = i64> {
    select(&[1, 999, 1000, 3000, 20_000][..])
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn trailing_features_match_the_oracle(
        events in events(1..120, 0.4), features in vec(feature(30, 0.001, 0.999), 1..7), trial in trial(25),
    ) {
        check(&trial, &events, &features, None)?;
    }

    #[test]
    fn forward_and_forgetting_features_match_the_oracle(
        events in events(1..120, 0.4), features in vec(feature(30, 0.5, 0.999), 1..5), ttl_ms in option::of(ttl_ms()),
        trial in trial(25),
    ) {
        check(&trial, &events, &features, ttl_ms)?;
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn features_in_any_order_match_the_oracle(
        events in events(1..100, 0.4), features in vec(feature(10, 0.5, 0.2), 1..6), trial in trial(25),
    ) {
        check(&trial, &events, &features, None)?;
    }

    /// A row that left after the watermark had passed its time would split its window.
    #[test]
    fn windows_after_forward_features_have_all_their_rows(
        events in events(1..120, 0.4), ttl_ms in option::of(ttl_ms()), window in tumble(), trial in trial(25),
        feature in feature(6, 0.9, 0.999).prop_filter("in time", Feature::is_in_time),
    ) {
        let views = format!("{} CREATE VIEW ahead AS {};", ttl_setting(ttl_ms), query(std::slice::from_ref(&feature)));
        // Ties are settled by the columns in use, which for the oracle are all of them.
        let counts = (0..=COLUMNS.len()).map(|column| Aggregate { function: Function::Count(column), above: None });
        let query = format!(
            "SELECT window_start, window_end, {} FROM {} GROUP BY window_start, window_end",
            COLUMNS.iter().chain(&["f0"]).map(|name| format!("COUNT({name})")).join(", "),
            window.sql("ahead", "ts"),
        );
        let expected = window.of(&feature.of(&events, ttl_ms), &[], &counts.collect_vec());
        same(&views, &result(&trial, &events, &views, &query)?, &expected)?;
    }
}

proptest! {
    #![proptest_config(seeded(10))]

    #[test]
    fn long_frames_of_a_hot_key_match_the_oracle(
        events in events(700..900, 0.95), features in vec(feature(600, 0.3, 0.9), 3..6), trial in trial(120),
    ) {
        check(&trial, &events, &features, None)?;
    }
}
