//! Keeps the AMPs of a local cluster running, each on the port that it was first given.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::child::{AmpProcess, ChildSettings};
use crate::network::{FREE_LOOPBACK_PORT, Guard, listen};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A run of this length was not a failure to start, so the pauses begin again from the shortest.
const STEADY_RUN: Duration = Duration::from_secs(1);
/// More than one, because the AMP of a cluster that was just killed may hold its directory a moment longer.
const START_ATTEMPTS: u32 = 5;

/// One AMP's place: its directory and its port, which outlast its processes.
pub struct Slot {
    amp: u16,
    data_dir: PathBuf,
    listener: std::net::TcpListener,
}

impl Slot {
    pub fn reserve(amp: u16, data_dir: PathBuf) -> Result<Self> {
        Ok(Self { amp, data_dir, listener: listen(FREE_LOOPBACK_PORT, Guard::ClusterSecret(true))?.into_std()? })
    }

    pub fn address(&self) -> Result<String> {
        Ok(self.listener.local_addr()?.to_string())
    }

    /// Hangs up on callers for a while, so that they learn at once that the AMP is down.
    async fn turn_callers_away(&self, pause: Duration) {
        let hang_up = async {
            if let Ok(listener) = self.listener.try_clone().and_then(TcpListener::from_std) {
                while listener.accept().await.is_ok() {}
            }
            std::future::pending().await
        };
        tokio::select! {
            () = sleep(pause) => {}
            () = hang_up => {}
        }
    }
}

pub struct Supervisor {
    shared: Arc<Shared>,
    tasks: JoinSet<Result<()>>,
}

struct Shared {
    settings: ChildSettings,
    started: AtomicBool,
    stop: CancellationToken,
}

impl Supervisor {
    pub fn start(slots: Vec<Slot>, settings: ChildSettings) -> Self {
        let shared = Arc::new(Shared { settings, started: AtomicBool::new(false), stop: CancellationToken::new() });
        let tasks = slots.into_iter().map(|slot| supervise(slot, Arc::clone(&shared))).collect();
        Self { shared, tasks }
    }

    /// Every AMP has been online. From now on, one that ends is restarted however often it takes.
    pub fn mark_started(&self) {
        self.shared.started.store(true, Ordering::Relaxed);
    }

    /// Resolves if an AMP cannot start at all.
    pub async fn failed(&mut self) -> Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            Some(Ok(Ok(()))) | None => anyhow!("the supervisor has stopped"),
        }
    }

    pub async fn stop(mut self) {
        self.shared.stop.cancel();
        while self.tasks.join_next().await.is_some() {}
    }
}

async fn supervise(slot: Slot, shared: Arc<Shared>) -> Result<()> {
    let amp = slot.amp;
    let mut pause = FIRST_PAUSE;
    for attempt in 1_u64.. {
        let began = Instant::now();
        let reason = match AmpProcess::spawn(amp, &slot.data_dir, &slot.listener, &shared.settings) {
            Ok(mut process) => match shared.stop.run_until_cancelled(process.ended()).await {
                Some(reason) => reason,
                None => {
                    process.stop().await;
                    break;
                }
            },
            Err(cause) => format!("{cause:#}"),
        };
        if shared.started.load(Ordering::Relaxed) {
            if began.elapsed() >= STEADY_RUN {
                pause = FIRST_PAUSE;
            }
            tracing::warn!("AMP {amp} ended, restarting it in {pause:?}: {reason}");
        } else if attempt >= START_ATTEMPTS.into() {
            bail!("AMP {amp} could not start: {reason}");
        }
        if shared.stop.run_until_cancelled(slot.turn_callers_away(pause)).await.is_none() {
            break;
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    Ok(())
}
