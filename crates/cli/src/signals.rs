//! The signals that ask a node to stop.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::select_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// `timeout` and other wrappers signal both a process and its group, which is one request and not two.
const ECHO_WINDOW: Duration = Duration::from_millis(500);

/// A token that Ctrl-C or SIGTERM cancels.
pub fn stop_requested() -> Result<CancellationToken> {
    watch(&[SignalKind::interrupt(), SignalKind::terminate()])
}

/// Resolves at the first Ctrl-C after this call.
pub fn next_interrupt() -> Result<impl Future<Output = ()>> {
    let mut interrupts = signal(SignalKind::interrupt()).context("could not handle signals")?;
    Ok(async move {
        interrupts.recv().await;
    })
}

/// A token that any of these signals cancels. A second signal ends the process at once, which is safe: a node
/// recovers from that as it does from a crash.
pub fn watch(kinds: &[SignalKind]) -> Result<CancellationToken> {
    let signals: Result<Vec<_>, _> = kinds.iter().map(|&kind| signal(kind)).collect();
    let mut signals = signals.context("could not handle signals")?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        let mut first = None;
        loop {
            select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
            if first.get_or_insert_with(Instant::now).elapsed() > ECHO_WINDOW {
                tracing::warn!("stopping at once");
                std::process::exit(1);
            }
            stop.cancel();
        }
    });
    Ok(token)
}
