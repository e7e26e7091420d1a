//! Which AMPs can be used right now, and why not the others.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use amphora_core::{AmpId, Epoch, Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::Route;
use crate::link::unavailable;

/// How long a statement waits for a handshake that is under way, or has not been tried yet.
const CONNECTING_PATIENCE: Duration = Duration::from_secs(4);
/// How long it waits for an AMP that was not there at the last try: long enough for another try.
const OFFLINE_PATIENCE: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    Online,
    Offline,
    /// It answers, but is not the AMP that the cluster needs. An operator must act.
    Refused,
}

impl fmt::Display for MemberState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Online => "online",
            Self::Offline => "offline",
            Self::Refused => "refused",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub amp: AmpId,
    pub address: Arc<str>,
    pub state: MemberState,
    /// While it is online.
    pub epoch: Option<Epoch>,
    /// While it is not.
    pub reason: Option<String>,
}

#[derive(Clone)]
pub(crate) enum Status {
    Connecting,
    Online(Route),
    Offline(Error),
    Refused(Error),
}

pub(crate) struct Members {
    addresses: Vec<Arc<str>>,
    statuses: Mutex<Vec<Status>>,
    /// The AMPs that have never been online, in this run or an earlier one.
    awaited: Mutex<BTreeSet<AmpId>>,
    pub changed: Notify,
}

impl Members {
    pub fn new(addresses: &[String], awaited: BTreeSet<AmpId>) -> Self {
        Self {
            addresses: addresses.iter().map(|address| address.as_str().into()).collect(),
            statuses: Mutex::new(vec![Status::Connecting; addresses.len()]),
            awaited: Mutex::new(awaited),
            changed: Notify::new(),
        }
    }

    pub fn is_founded(&self) -> bool {
        self.awaited.lock().is_empty()
    }

    pub fn address(&self, amp: AmpId) -> &Arc<str> {
        &self.addresses[amp.index()]
    }

    pub fn set(&self, amp: AmpId, status: Status) {
        let before = std::mem::replace(&mut self.statuses.lock()[amp.index()], status.clone());
        if matches!(status, Status::Online(_)) {
            self.awaited.lock().remove(&amp);
        }
        let address = self.address(amp);
        match (before, status) {
            (_, Status::Connecting) => {}
            (Status::Offline(old), Status::Offline(new)) | (Status::Refused(old), Status::Refused(new))
                if old == new => {}
            (_, Status::Online(route)) => tracing::info!("AMP {amp} at {address} is online in epoch {}", route.epoch),
            (Status::Online(_), Status::Offline(cause)) => tracing::warn!("AMP {amp} at {address} is offline: {cause}"),
            (_, Status::Offline(cause)) => tracing::info!("waiting for AMP {amp} at {address}: {cause}"),
            (_, Status::Refused(cause)) => {
                tracing::error!(hint = cause.hint, "AMP {amp} at {address} is refused: {cause}")
            }
        }
        self.changed.notify_waiters();
    }

    pub fn list(&self) -> Vec<Member> {
        let statuses = self.statuses.lock();
        let describe = |(amp, status): (AmpId, &Status)| {
            let (state, epoch, reason) = match status {
                Status::Online(route) if !route.fenced.is_cancelled() => (MemberState::Online, Some(route.epoch), None),
                Status::Refused(_) => (MemberState::Refused, None, Some(status.reason().to_owned())),
                _ => (MemberState::Offline, None, Some(status.reason().to_owned())),
            };
            Member { amp, address: self.address(amp).clone(), state, epoch, reason }
        };
        (0..).map(AmpId).zip(statuses.iter()).map(describe).collect()
    }

    pub fn try_route(&self, amp: AmpId) -> Result<Route> {
        let statuses = self.statuses.lock();
        let status = statuses.get(amp.index()).ok_or_else(|| Error::internal(format_args!("there is no AMP {amp}")))?;
        let error = || unavailable(amp, self.address(amp), status.reason());
        match status {
            Status::Online(route) => route.check().map(|()| route.clone()),
            Status::Refused(cause) => Err(cause.hint.iter().fold(error(), Error::with_hint)),
            Status::Connecting | Status::Offline(_) => Err(error()),
        }
    }

    pub async fn route(&self, amp: AmpId) -> Result<Route> {
        if let Ok(route) = self.try_route(amp) {
            return Ok(route);
        }
        let start = Instant::now();
        loop {
            let changed = self.changed.notified();
            let connecting = matches!(self.statuses.lock().get(amp.index()), Some(Status::Connecting));
            let deadline = start + if connecting { CONNECTING_PATIENCE } else { OFFLINE_PATIENCE };
            let route = self.try_route(amp);
            if route.is_ok() || Instant::now() >= deadline {
                return route;
            }
            timeout_at(deadline, changed).await.ok();
        }
    }
}

impl Status {
    fn reason(&self) -> &str {
        match self {
            Self::Connecting => "the PE is still connecting to it",
            Self::Online(route) => route.reason(),
            Self::Offline(cause) | Self::Refused(cause) => &cause.message,
        }
    }
}
