//! Work that goes on beside the driver. Its threads start and wait only through a [`Scheduler`], so
//! that a simulation can choose the order in which they take turns.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

#[doc(hidden)]
pub trait Scheduler: Send + Sync {
    fn spawn(&self, work: Box<dyn FnOnce() + Send>);

    /// Returns once `holds` does. Whoever changes what it looks at then calls [`wake`](Self::wake).
    fn wait_until(&self, holds: &mut dyn FnMut() -> bool);

    fn wake(&self);
}

#[derive(Default)]
pub struct SystemThreads {
    looking: Mutex<()>,
    changed: Condvar,
}

impl Scheduler for SystemThreads {
    fn spawn(&self, work: Box<dyn FnOnce() + Send>) {
        std::thread::spawn(work);
    }

    fn wait_until(&self, holds: &mut dyn FnMut() -> bool) {
        self.changed.wait_while(&mut self.looking.lock(), |()| !holds());
    }

    fn wake(&self) {
        drop(self.looking.lock());
        self.changed.notify_all();
    }
}

pub struct Task<T> {
    outcome: Arc<Mutex<Option<std::thread::Result<T>>>>,
    scheduler: Arc<dyn Scheduler>,
}

impl<T: Send + 'static> Task<T> {
    pub fn start(scheduler: &Arc<dyn Scheduler>, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let task = Self { outcome: Arc::default(), scheduler: scheduler.clone() };
        let (outcome, waker) = (task.outcome.clone(), scheduler.clone());
        scheduler.spawn(Box::new(move || {
            let ended = catch_unwind(AssertUnwindSafe(work));
            *outcome.lock() = Some(ended);
            waker.wake();
        }));
        task
    }

    pub fn is_finished(&self) -> bool {
        self.outcome.lock().is_some()
    }

    pub fn join(self) -> T {
        self.scheduler.wait_until(&mut || self.is_finished());
        let outcome = self.outcome.lock().take().expect("it has finished");
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}
