//! The most recent statements, kept in memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use amphora_core::{Error, Result};
use chrono::{DateTime, Utc};
use parking_lot::Mutex;

use crate::Engine;
use crate::registry::Entry;
use crate::watch::{Watch, cancelled};

const KEPT_STATEMENTS: usize = 10_000;
const KEPT_TEXT_BYTES: usize = 4096;

#[derive(Clone)]
pub(crate) struct Logged {
    pub id: u64,
    pub session: u32,
    pub user: String,
    pub start: DateTime<Utc>,
    pub elapsed: Duration,
    pub rows: u64,
    /// The SQLSTATE and the message.
    pub failure: Option<(&'static str, String)>,
    pub text: Arc<str>,
}

#[derive(Default)]
pub(crate) struct QueryLog {
    started: AtomicU64,
    finished: Mutex<VecDeque<Logged>>,
}

impl QueryLog {
    pub fn list(&self) -> Vec<Logged> {
        self.finished.lock().iter().cloned().collect()
    }

    fn add(&self, statement: Logged) {
        let mut finished = self.finished.lock();
        if finished.len() == KEPT_STATEMENTS {
            finished.pop_front();
        }
        finished.push_back(statement);
    }
}

/// A statement that has begun. Its session is active until this is dropped, and then it is logged.
pub(crate) struct Running {
    pub watch: Watch,
    /// Returned or changed.
    pub rows: u64,
    pub failure: Option<Error>,
    engine: Arc<Engine>,
    session: Arc<Entry>,
    id: u64,
    start: (DateTime<Utc>, Instant),
    text: Arc<str>,
}

impl Running {
    pub fn begin(engine: &Arc<Engine>, session: &Arc<Entry>, text: &str, timeout: Option<Duration>) -> Self {
        let text: Arc<str> = shortened(text).into();
        let watch = Watch::new(session.clone(), timeout);
        let mut activity = session.activity.lock();
        activity.running += 1;
        activity.text = text.clone();
        Self {
            watch,
            rows: 0,
            failure: None,
            engine: engine.clone(),
            session: session.clone(),
            id: engine.log.started.fetch_add(1, Ordering::Relaxed) + 1,
            start: (Utc::now(), Instant::now()),
            text,
        }
    }

    /// Runs a part of the statement that its caller may abandon.
    pub async fn step<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.failure = Some(cancelled());
        let result = self.watch.guard(work).await;
        self.note(result)
    }

    pub fn note<T>(&mut self, result: Result<T>) -> Result<T> {
        self.failure = result.as_ref().err().cloned();
        result
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.session.activity.lock().running -= 1;
        self.engine.log.add(Logged {
            id: self.id,
            session: self.session.id,
            user: self.session.client.user.clone(),
            start: self.start.0,
            elapsed: self.start.1.elapsed(),
            rows: self.rows,
            failure: self.failure.take().map(|error| (error.code.sqlstate(), shortened(&error.to_string()).to_owned())),
            text: self.text.clone(),
        });
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(KEPT_TEXT_BYTES)]
}
