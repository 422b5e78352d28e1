//! On random plans, a score is the row that the event later gets, and scoring changes no result.
//!
//! Each round delivers some rows, scores an event, and delivers that too. Later rounds have only later times, so
//! nothing earlier is ever in flight, while many rows, earlier and later, wait for the watermark.

mod feed;
mod plans;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use proptest::prelude::*;
use rand::prelude::{IndexedRandom, RngExt, SeedableRng, StdRng};
use samestream::{Job, Listener, Progress, ReplayOptions, RunOptions, Settings, Variables};
use serde_json::{Value, json};

use super::Client;
use crate::support::{Folder, seeded};
use feed::{Feed, TABLES};

const ROUNDS: usize = 24;
const FIRST_MS: i64 = 1_700_000_000_000;
/// Less than either table's watermark allows.
const DISORDER_SECONDS: i64 = 4;

enum Action {
    Deliver(usize, Value),
    /// With whether the event is then delivered.
    Score(Value, bool),
    /// Scores an event over and over, beside the job's steps, up to the next `Score`.
    Race(Value),
    Settle,
    Restart,
}

fn row(dice: &mut StdRng, id: usize, second: i64) -> Value {
    json!({
        "id": id,
        "k": ([Some("a"), Some("A"), Some("b"), Some("a longer name than a view holds"), None].choose(dice)),
        "g": ([Some(0), Some(1), Some(2), Some(3), None].choose(dice)),
        "x": ([Some(0.1), Some(-0.0), Some(1e17), Some(-1e17), Some(dice.random::<f64>()), None].choose(dice)),
        "ts": FIRST_MS + 1000 * second,
    })
}

fn script(dice: &mut StdRng) -> Vec<Action> {
    let (mut actions, mut scored_at) = (Vec::new(), 0);
    for _ in 0..ROUNDS {
        let second = scored_at + dice.random_range(1..=2);
        // Now and then enough to fill a key's pages.
        for _ in 0..if dice.random_ratio(1, 25) { 600 } else { dice.random_range(0..10) } {
            let (table, at) = (dice.random_ratio(1, 4).into(), scored_at + dice.random_range(1..=DISORDER_SECONDS));
            let other = row(dice, actions.len(), at);
            actions.extend((0..dice.random_range(4..=9) / 4).map(|_| Action::Deliver(table, other.clone())));
        }
        let event = row(dice, actions.len(), second);
        actions.extend(dice.random_ratio(1, 4).then(|| Action::Deliver(0, event.clone())));
        actions.extend(dice.random_ratio(1, 12).then_some(Action::Restart));
        if dice.random_ratio(1, 3) {
            actions.push(Action::Race(event.clone()));
            for ahead in 1..=DISORDER_SECONDS {
                let tick = json!({ "id": -1, "ts": FIRST_MS + 1000 * (second + ahead) });
                actions.extend([Action::Deliver(0, tick.clone()), Action::Deliver(1, tick), Action::Settle]);
            }
        }
        let never_sent = row(dice, 1 << 20, second + 9);
        actions.extend([
            Action::Score(never_sent, false),
            Action::Score(event.clone(), true),
            Action::Deliver(0, event),
        ]);
        scored_at = second;
    }
    actions
}

/// Null if the event gets no row, and `None` if the job is not ready.
fn score(client: &Client, event: &Value) -> Option<Value> {
    let (status, body) = client.post("/v1/score/result", event);
    let says = |words| body.to_string().contains(words);
    let is_early = says("catching up") || says("reference table") || says("still computing");
    assert!(status == 200 || is_early || says("set the event aside"), "{event}: {body}");
    (!is_early).then(|| body["row"].clone())
}

struct Race(Arc<AtomicBool>, JoinHandle<Vec<(Value, Value)>>);

impl Race {
    fn start(client: &Client, event: &Value) -> Self {
        let (client, event, is_over) = (client.clone(), event.clone(), Arc::new(AtomicBool::new(false)));
        let flag = is_over.clone();
        let scores =
            std::iter::from_fn(move || (!flag.load(Relaxed)).then(|| Some((event.clone(), score(&client, &event)?))));
        Self(is_over, std::thread::spawn(|| scores.flatten().collect()))
    }

    fn end(self) -> Vec<(Value, Value)> {
        self.0.store(true, Relaxed);
        self.1.join().unwrap()
    }
}

/// Acts between the job's turns.
struct Caller {
    actions: std::iter::Peekable<std::vec::IntoIter<Action>>,
    feed: Feed,
    client: Client,
    race: Option<Race>,
    /// Each event, and its row or null.
    scores: Vec<(Value, Value)>,
}

impl Caller {
    fn act(&mut self, stop: &AtomicBool) {
        while let Some(action) = self.actions.peek() {
            match action {
                Action::Deliver(table, row) => self.feed.add(*table, row),
                _ if stop.load(Relaxed) || !self.feed.is_computed() => return,
                Action::Restart => stop.store(true, Relaxed),
                Action::Settle => {}
                Action::Race(event) => self.race = Some(Race::start(&self.client, event)),
                Action::Score(event, is_sent) => {
                    self.scores.extend(self.race.take().into_iter().flat_map(Race::end));
                    let Some(row) = score(&self.client, event) else { return };
                    self.scores.extend(is_sent.then(|| (event.clone(), row)));
                }
            }
            self.actions.next();
        }
        self.feed.end();
    }
}

fn check(seed: u64) {
    let (dice, folder) = (&mut StdRng::seed_from_u64(seed), Folder::new());
    let sql = plans::random(dice);
    let variables = Variables([("HERE".into(), folder.path("").to_string_lossy().into_owned())].into());
    let job = Job::plan("job.sql", &sql, variables).unwrap_or_else(|error| panic!("{error}\n{sql}"));
    let (feed, listener) = (Feed::default(), Listener::bind("0", None).unwrap());
    let (actions, client) = (script(dice).into_iter().peekable(), Client::new(listener.address()));
    let caller = Arc::new(Mutex::new(Caller { actions, feed: feed.clone(), client, race: None, scores: Vec::new() }));
    let options =
        RunOptions { state: folder.path("state"), until: None, checkpoint_interval: Duration::from_millis(100) };
    loop {
        let (caller, stop) = (caller.clone(), Arc::new(AtomicBool::new(false)));
        let settings = Settings {
            threads: dice.random_range(1..=3),
            memory_bytes: *[0, 1 << 30, 1 << 30].choose(dice).unwrap(),
            step_rows: *[Some(16), None].choose(dice).unwrap(),
            host: Arc::new(feed.clone()),
            listener: Some(listener.clone()),
            stop: stop.clone(),
            observer: Some(Arc::new(move |_: &Progress| {
                caller.lock().act(&stop);
                Ok(())
            })),
            ..Settings::default()
        };
        if samestream::run(&job, &options, &settings).unwrap().finished {
            break;
        }
    }

    // As text, since the shortest digits of a float tell all its bits, and the zeros apart.
    let texts = |name: &str| folder.lines(name).iter().map(Value::to_string).collect_vec();
    let (emitted, rows) = (texts("result"), folder.lines("result"));
    let scores = std::mem::take(&mut caller.lock().scores);
    assert!(scores.len() >= ROUNDS);
    for (event, score) in scores {
        let own = rows.iter().filter(|row| row["id"] == event["id"]).collect_vec();
        let holds = if score.is_null() { own.len() < feed.count(&event) } else { emitted.contains(&score.to_string()) };
        assert!(holds, "{event} was scored\n{score}\nbut got\n{}\n{sql}", own.iter().join("\n"));
    }

    TABLES.iter().enumerate().for_each(|(table, name)| folder.write(&format!("{name}.jsonl"), feed.text(table)));
    let used = TABLES.into_iter().filter(|name| job.to_string().contains(&format!("source {name} ")));
    let inputs = used.map(|name| (name.into(), folder.path(&format!("{name}.jsonl")))).collect();
    let replay =
        ReplayOptions { inputs, format: samestream::Format::Json, ..ReplayOptions::into_folder(folder.path("replay")) };
    samestream::replay(&job, &replay, &Settings::default()).unwrap();
    assert!(emitted == texts("replay/result"), "scoring changed the results of\n{sql}");
}

#[test]
fn rows_that_a_reference_join_still_owes_are_not_overlooked() {
    check(12_436_146_706_548_176_623);
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(16) })]

    #[test]
    fn a_score_is_the_row_that_the_event_gets(seed: u64) {
        check(seed);
    }
}
