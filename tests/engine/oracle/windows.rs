//! Every kind of window, in every spelling, against windows that are listed one by one.

use super::naive::time;
use super::*;

/// In seconds.
#[derive(Clone, Debug)]
enum Window {
    Hop { slide: i64, size: i64, offset: i64 },
    Cumulate { step: i64, steps: i64, offset: i64 },
    Session { gap: i64, keys: Vec<usize> },
}

fn window() -> impl Strategy<Value = Window> {
    let offset = || prop_oneof![Just(0), -20..20i64];
    prop_oneof![
        3 => (1..9i64, 1..25i64, offset()).prop_map(|(slide, size, offset)| Window::Hop { slide, size, offset }),
        1 => (1..6i64, 1..6i64, offset()).prop_map(|(step, steps, offset)| Window::Cumulate { step, steps, offset }),
        2 => (1..7i64, keys()).prop_map(|(gap, keys)| Window::Session { gap, keys }),
    ]
}

const START: usize = TS + 1;
const END: usize = TS + 2;

fn names(columns: &[usize]) -> String {
    columns.iter().map(|&column| COLUMNS.iter().chain(&["window_start", "window_end"]).nth(column).unwrap()).join(", ")
}

impl Window {
    fn parts(&self) -> (&'static str, Vec<(&'static str, i64)>) {
        match *self {
            Self::Hop { slide, size, offset } if slide == size => ("TUMBLE", vec![("SIZE", size), ("OFFSET", offset)]),
            Self::Hop { slide, size, offset } => ("HOP", vec![("SLIDE", slide), ("SIZE", size), ("OFFSET", offset)]),
            Self::Cumulate { step, steps, offset } => {
                ("CUMULATE", vec![("STEP", step), ("SIZE", step * steps), ("OFFSET", offset)])
            }
            Self::Session { gap, .. } => ("SESSION", vec![("GAP", gap)]),
        }
    }

    fn intervals(&self) -> String {
        self.parts().1.iter().map(|(_, seconds)| format!("INTERVAL '{seconds}' SECOND")).join(", ")
    }

    fn table(&self, named: bool) -> String {
        let data = match self {
            Self::Session { keys, .. } if !keys.is_empty() => format!("TABLE events PARTITION BY ({})", names(keys)),
            _ => "TABLE events".into(),
        };
        let (function, intervals) = self.parts();
        if !named {
            return format!("TABLE({function}({data}, DESCRIPTOR(ts), {}))", self.intervals());
        }
        let intervals = intervals.iter().rev().map(|(name, seconds)| format!("{name} => INTERVAL '{seconds}' SECOND"));
        format!("{function}(DATA => {data}, {}, TIMECOL => DESCRIPTOR(ts))", intervals.format(", "))
    }

    fn holding(&self, row: &Row, events: &[Row]) -> Vec<(i64, i64)> {
        let now = time(row);
        let starts = |every: i64, offset: i64| {
            (now / 1000 - 40..now / 1000 + 2).filter(move |start| (start - offset) % every == 0)
        };
        let seconds = match self {
            &Self::Hop { slide, size, offset } => {
                starts(slide, offset).map(|start| (start, start + size)).collect_vec()
            }
            &Self::Cumulate { step, steps, offset } => {
                let grown = starts(step * steps, offset).cartesian_product(1..=steps);
                grown.map(|(start, taken)| (start, start + taken * step)).collect()
            }
            Self::Session { gap, keys } => {
                let times = || events.iter().filter(|other| pick(other, keys) == pick(row, keys)).map(time);
                let reach = |edge: i64, other: i64| if (edge - other).abs() <= gap * 1000 { other } else { edge };
                let first = times().rev().filter(|&other| other < now).fold(now, reach);
                return vec![(first, times().filter(|&other| other > now).fold(now, reach) + gap * 1000)];
            }
        };
        let windows = seconds.into_iter().map(|(start, end)| (start * 1000, end * 1000));
        windows.filter(|&(start, end)| (start..end).contains(&now)).collect()
    }

    /// Each event with the start and end of each of its windows, sorted.
    fn rows(&self, events: &[Row]) -> Vec<Row> {
        let copies = events.iter().flat_map(|row| {
            let windows = self.holding(row, events).into_iter();
            windows.map(|(start, end)| [&row[..], &[Cell::Int(start), Cell::Int(end)]].concat())
        });
        copies.sorted().collect()
    }

    /// A session's own keys, so that the aggregate needs no window table.
    fn keys_or(&self, others: Vec<usize>) -> Vec<usize> {
        if let Self::Session { keys, .. } = self { keys.clone() } else { others }
    }
}

fn grouped(rows: &[Row], keys: &[usize], aggregates: &[Aggregate]) -> Vec<Row> {
    let result = |(key, rows): (Row, Vec<_>)| [key, aggregates.iter().map(|each| each.of(&rows)).collect()].concat();
    rows.iter().into_group_map_by(|row| pick(row, keys)).into_iter().map(result).sorted().collect()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn window_aggregates_match_the_oracle(
        events in events(1..150, 0.4), window in window(), keys in keys(), aggregates in vec(aggregate(), 0..5),
        spelling in 0..3, trial in trial(25),
    ) {
        let keys = window.keys_or(keys);
        let calls = aggregates.iter().enumerate().map(|(index, call)| format!(", {} AS f{index}", call.sql())).join("");
        let groups = [&keys[..], &[START, END]].concat();
        let query = if spelling == 0 {
            let (function, arguments) = (window.parts().0, format!("ts, {}", window.intervals()));
            let keys = keys.iter().map(|&key| format!("{}, ", COLUMNS[key])).join("");
            format!(
                "SELECT {keys}{function}_START({arguments}) AS opens, {function}_END({arguments}) AS closes{calls}
                 FROM events GROUP BY {keys}{function}({arguments})"
            )
        } else {
            format!("SELECT {0}{calls} FROM {1} GROUP BY {0}", names(&groups), window.table(spelling == 1))
        };
        same(&query, &result(&trial, &events, "", &query)?, &grouped(&window.rows(&events), &groups, &aggregates))?;
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn window_tables_match_the_oracle(events in events(1..150, 0.6), window in window(), trial in trial(25)) {
        let query = format!("SELECT {} FROM {}", names(&(0..=END).collect_vec()), window.table(false));
        same(&query, &result(&trial, &events, "", &query)?, &window.rows(&events))?;
    }

    #[test]
    fn windows_that_are_filtered_before_grouping_match_the_oracle(
        events in events(1..100, 0.4), window in window(), keys in keys(), aggregate in aggregate(), trial in trial(25),
    ) {
        let groups = [&keys[..], &[START, END]].concat();
        let query = format!(
            "SELECT {0}, {1} AS f FROM {2} WHERE n > 0 AND ts + INTERVAL '1' SECOND < window_end GROUP BY {0}",
            names(&groups), aggregate.sql(), window.table(false),
        );
        let mut rows = window.rows(&events);
        rows.retain(|row| row[N].as_int() > Some(0) && Some(time(row) + 1000) < row[END].as_int());
        same(&query, &result(&trial, &events, "", &query)?, &grouped(&rows, &groups, &[aggregate]))?;
    }

    #[test]
    fn the_top_of_each_window_matches_the_oracle(
        events in events(1..100, 0.2), window in window(), top in 1..4usize, trial in trial(25),
    ) {
        let groups = [vec![START, END], window.keys_or(vec![K, G])].concat();
        let query = format!(
            "SELECT window_start, window_end, COUNT(*) AS n FROM {} GROUP BY {}
             QUALIFY ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY COUNT(*) DESC) <= {top}",
            window.table(false), names(&groups),
        );
        let counts = grouped(&window.rows(&events), &groups, &[Aggregate { function: Function::CountRows, above: None }]);
        let counts = counts.iter().map(|row| pick(row, &[0, 1, groups.len()])).sorted().collect_vec();
        let tops = counts.chunk_by(|left, right| left[..2] == right[..2]).flat_map(|all| all.iter().tail(top));
        same(&query, &result(&trial, &events, "", &query)?, &tops.cloned().collect_vec())?;
    }

    /// A result behind the step's watermark would reach the next step out of order.
    #[test]
    fn results_of_windows_feed_over(events in events(1..100, 0.4), window in window(), trial in trial(25)) {
        let groups = [window.keys_or(vec![K]), vec![START, END]].concat();
        let query = format!(
            "SELECT window_time, SUM(COUNT(*)) OVER (ORDER BY window_time) AS so_far FROM {} GROUP BY {}, window_time",
            window.table(false), names(&groups),
        );
        let counts = grouped(&window.rows(&events), &groups, &[Aggregate { function: Function::CountRows, above: None }]);
        let counts = counts.iter().map(|row| [1, 0].map(|back| row[groups.len() - back].as_int().unwrap())).collect_vec();
        let up_to = |end| counts.iter().filter(|[other, _]| *other <= end).map(|[_, rows]| rows).sum();
        let expected = counts.iter().map(|&[end, _]| vec![Cell::Int(end - 1), Cell::Int(up_to(end))]).sorted();
        same(&query, &result(&trial, &events, "", &query)?, &expected.collect_vec())?;
    }
}
