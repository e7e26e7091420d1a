//! How a session's work is stopped from outside: by a cancel, an operator, shutdown, or a client
//! that has gone.
//!
//! A cancel names a request, and only the session's own task acts on it. So a cancel that comes early
//! is kept, and one that comes late cannot hit the next request.
//!
//! A statement is asked to stop and then awaited, never dropped, because it may be committing. If it
//! succeeds after all, the client is told so: no commit is reported as a failure.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use amphora_core::{Code, Error, Result};
use amphora_pe::{Session, SessionControl};
use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// How long a closing session waits for its client to take the last message.
pub const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// A statement that had not quite started misses the first cancel.
const CANCEL_RETRY: Duration = Duration::from_millis(50);

/// The requests of one session, counted from 1.
#[derive(Default)]
struct Requests {
    current: u64,
    cancelled: Option<u64>,
}

/// The sessions that a cancel can reach, each with its secret key.
#[derive(Default)]
pub struct Lifelines(Mutex<HashMap<u32, (Bytes, watch::Sender<Requests>)>>);

impl Lifelines {
    pub fn attach(self: &Arc<Self>, session: &Session, key: Bytes, shutdown: &CancellationToken) -> Lifeline {
        let requests = watch::Sender::new(Requests::default());
        self.0.lock().insert(session.id(), (key, requests.clone()));
        let shutdown = shutdown.child_token();
        Lifeline { session_id: session.id(), control: session.control(), requests, shutdown, all: self.clone() }
    }

    /// Cancels the given request, or else the current one. A wrong key is ignored.
    pub fn cancel(&self, session_id: u32, key: &[u8], request: Option<u64>) {
        if let Some((expected, requests)) = self.0.lock().get(&session_id)
            && expected.ct_eq(key).into()
        {
            requests.send_modify(|requests| {
                let request = request.unwrap_or(requests.current);
                if request >= requests.current {
                    requests.cancelled = Some(request);
                }
            });
        }
    }
}

/// A session's own end of the line.
pub struct Lifeline {
    session_id: u32,
    control: SessionControl,
    requests: watch::Sender<Requests>,
    shutdown: CancellationToken,
    all: Arc<Lifelines>,
}

impl Lifeline {
    pub fn begin_request(&self) {
        self.requests.send_modify(|requests| requests.current += 1);
    }

    /// Waits for the client between requests, where a cancel means nothing.
    pub async fn idle<T>(&self, wait: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = wait => result,
            reason = self.ended() => Err(reason),
        }
    }

    /// Runs a part of a request that is stopped by dropping it. `gone` resolves if the client leaves.
    pub async fn step<T>(&self, work: impl Future<Output = Result<T>>, gone: impl Future<Output = ()>) -> Result<T> {
        tokio::select! {
            biased;
            reason = self.interrupted(gone) => Err(reason),
            result = work => result,
        }
    }

    /// Runs a part of a request that may commit.
    pub async fn statement<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        gone: impl Future<Output = ()>,
    ) -> Result<T> {
        let mut work = pin!(work);
        let mut interrupted = pin!(self.interrupted(gone));
        if let Some(reason) = interrupted.as_mut().now_or_never() {
            return Err(reason);
        }
        let reason = tokio::select! {
            biased;
            result = &mut work => return result,
            reason = interrupted => reason,
        };
        loop {
            self.control.cancel();
            if let Ok(result) = tokio::time::timeout(CANCEL_RETRY, &mut work).await {
                return result.map_err(|error| if error.code == Code::Cancelled { reason } else { error });
            }
        }
    }

    async fn interrupted(&self, gone: impl Future<Output = ()>) -> Error {
        let mut requests = self.requests.subscribe();
        tokio::select! {
            biased;
            reason = self.ended() => reason,
            _ = requests.wait_for(|requests| requests.cancelled == Some(requests.current)) => {
                Error::new(Code::Cancelled, "canceling statement due to user request")
            }
            () = gone => client_gone(),
        }
    }

    async fn ended(&self) -> Error {
        let cause = tokio::select! {
            biased;
            () = self.shutdown.cancelled() => "because the server is shutting down",
            _ = self.control.ended() => "due to administrator command",
        };
        Error::new(Code::SessionEnded, format!("terminating connection {cause}"))
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.session_id);
    }
}

pub fn client_gone() -> Error {
    Error::new(Code::BrokenConnection, "connection to client lost")
}

/// The client gave up on a COPY or a load.
pub fn input_failed(what: &str, reason: &str) -> Error {
    Error::new(Code::Cancelled, format!("{what} failed: {reason}"))
}

/// Whether an error ends the session, and not just the request.
pub fn is_fatal(error: &Error) -> bool {
    matches!(error.code, Code::SessionEnded | Code::BrokenConnection)
}

/// Turns a panic into an error for the client whose request caused it.
pub async fn contain<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        Err(Error::internal(text.unwrap_or("panic")))
    })
}
