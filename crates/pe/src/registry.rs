//! The open sessions, as others see and stop them.

use std::collections::BTreeMap;
use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug)]
pub struct ClientInfo {
    pub user: String,
    pub address: String,
    pub application: String,
    pub protocol: String,
}

pub(crate) struct Entry {
    pub id: u32,
    pub client: ClientInfo,
    pub logon: DateTime<Utc>,
    pub activity: Mutex<Activity>,
    ended: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Activity {
    /// Statements that have not finished. There are several if a client reads several results by turns.
    pub running: usize,
    pub is_queued: bool,
    pub in_transaction: bool,
    pub application: String,
    /// Of the latest statement.
    pub text: Arc<str>,
    /// Shared by the running statements.
    pub cancel: CancellationToken,
}

#[derive(Default)]
pub(crate) struct Registry(Mutex<(u32, BTreeMap<u32, Arc<Entry>>)>);

impl Registry {
    pub fn add(&self, client: ClientInfo) -> Arc<Entry> {
        let (latest, entries) = &mut *self.0.lock();
        loop {
            // Drivers hold the number in a signed integer.
            *latest = *latest % i32::MAX as u32 + 1;
            if !entries.contains_key(latest) {
                break;
            }
        }
        let activity = Mutex::new(Activity { application: client.application.clone(), ..Activity::default() });
        let entry = Arc::new(Entry { id: *latest, client, logon: Utc::now(), activity, ended: <_>::default() });
        entries.insert(entry.id, entry.clone());
        entry
    }

    pub fn remove(&self, id: u32) {
        self.0.lock().1.remove(&id);
    }

    pub fn list(&self) -> Vec<Arc<Entry>> {
        self.0.lock().1.values().cloned().collect()
    }

    pub fn control(&self, id: u32) -> Result<SessionControl> {
        let entry = self.0.lock().1.get(&id).cloned();
        entry
            .map(SessionControl)
            .ok_or_else(|| Error::new(Code::UndefinedObject, format!("session {id} does not exist")))
    }
}

/// Stops a session's work from another task.
#[derive(Clone)]
pub struct SessionControl(pub(crate) Arc<Entry>);

impl SessionControl {
    /// Stops the statements that are running now, and no later one.
    pub fn cancel(&self) {
        std::mem::take(&mut self.0.activity.lock().cancel).cancel();
    }

    /// Resolves when an operator has asked for the session to be closed.
    pub async fn ended(&self) {
        self.0.ended.cancelled().await;
    }

    pub(crate) fn end(&self) {
        self.0.ended.cancel();
    }
}
