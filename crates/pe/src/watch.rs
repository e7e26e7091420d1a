//! What may stop a statement, or make it wait its turn.

use std::sync::Arc;
use std::time::Duration;

use amphora_core::{Code, Error, Result};
use amphora_txn::Route;
use futures::future::{pending, select_all};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::registry::Entry;

#[derive(Clone)]
pub(crate) struct Watch {
    session: Arc<Entry>,
    cancel: CancellationToken,
    deadline: Option<Instant>,
}

impl Watch {
    pub fn new(session: Arc<Entry>, timeout: Option<Duration>) -> Self {
        let cancel = session.activity.lock().cancel.clone();
        Self { session, cancel, deadline: timeout.map(|timeout| Instant::now() + timeout) }
    }

    /// Drops `work` if the statement is cancelled or runs out of time.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let timed_out = async {
            match self.deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(cancelled()),
            () = timed_out => Err(Error::new(Code::Timeout, "canceling statement due to statement timeout")),
            result = work => result,
        }
    }

    pub async fn take_turn(&self, places: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
        struct Queued<'a>(&'a Entry);
        impl Drop for Queued<'_> {
            fn drop(&mut self) {
                self.0.activity.lock().is_queued = false;
            }
        }
        if let Ok(place) = places.clone().try_acquire_owned() {
            return Ok(place);
        }
        self.session.activity.lock().is_queued = true;
        let _queued = Queued(&self.session);
        places.clone().acquire_owned().await.map_err(Error::internal)
    }
}

pub(crate) fn cancelled() -> Error {
    Error::new(Code::Cancelled, "canceling statement due to user request")
}

/// Drops `work` if the PE gives up on one of the AMPs that it uses.
pub(crate) async fn while_online<T>(routes: &[Route], work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        error = first_fenced(routes) => Err(error),
        result = work => result,
    }
}

async fn first_fenced(routes: &[Route]) -> Error {
    if routes.is_empty() {
        return pending().await;
    }
    let ((), position, _) = select_all(routes.iter().map(|route| Box::pin(route.fenced.cancelled()))).await;
    routes[position].unavailable()
}
