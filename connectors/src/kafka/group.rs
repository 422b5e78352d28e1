//! Shows a job's progress to lag monitors. The job itself resumes from its checkpoint alone.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{CommitMode, Consumer};

use super::client::Client;
use crate::options::{OptionError, Options};

/// The longest that a commit holds up the next checkpoint, or a stop.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Group {
    client: Arc<Client>,
    table: String,
    committing: Mutex<()>,
    is_failing: AtomicBool,
}

impl Group {
    /// `None` unless the table names a group.
    pub fn of(options: &Options, client: &Arc<Client>) -> Result<Option<Arc<Self>>, OptionError> {
        let wanted = options.values.contains_key("properties.group.id")
            && options.flag("properties.commit.offsets.on.checkpoint")? != Some(false);
        let (client, table) = (client.clone(), options.table.clone());
        Ok(wanted.then(|| Arc::new(Self { client, table, committing: Mutex::new(()), is_failing: false.into() })))
    }

    /// A failure never stops the job.
    pub fn commit(self: Arc<Self>, offsets: TopicPartitionList) {
        let (finished, wait) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            let (_finished, Some(_alone)) = (finished, self.committing.try_lock()) else { return };
            let outcome = self.client.commit(&offsets, CommitMode::Sync);
            if let (false, Err(error)) = (self.is_failing.swap(outcome.is_err(), Relaxed), outcome) {
                tracing::warn!(
                    "table `{}`: cannot commit offsets, so lag monitors will be behind: {error}",
                    self.table
                );
            }
        });
        wait.recv_timeout(PATIENCE).ok();
    }
}
