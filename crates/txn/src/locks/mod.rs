//! The lock table. Readers use snapshots and never come here, unless they ask to.
//!
//! Each target has a queue. A request waits for the holders that it conflicts with, and for conflicting
//! requests ahead of it, so a stream of row writers cannot starve a table lock. The exception is a
//! holder that asks for more: it goes ahead of whoever is waiting for it, as behind them it would
//! wait for ever.
//!
//! Only a new wait can close a cycle, so each is checked as it begins, and is the one refused.

mod mode;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use amphora_core::{Code, Error, Result, TxnId};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use mode::Modes;
pub use mode::{LockMode, LockTarget};

/// One row of the view of locks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockInfo {
    pub target: LockTarget,
    pub txn: TxnId,
    pub session: u32,
    pub mode: LockMode,
    pub granted: bool,
    /// The sessions that a request is waiting for.
    pub blocked_by: Vec<u32>,
}

struct Waiter {
    txn: TxnId,
    mode: LockMode,
    granted: oneshot::Sender<()>,
}

#[derive(Default)]
struct Queue {
    holders: BTreeMap<TxnId, Modes>,
    waiters: Vec<Waiter>,
}

impl Queue {
    /// Whom a request must wait for if it stands at `position`.
    fn blockers(&self, txn: TxnId, mode: LockMode, position: usize) -> impl Iterator<Item = TxnId> {
        let holders = self.holders.iter().map(|(holder, modes)| (*holder, *modes));
        let ahead = self.waiters[..position].iter().map(|waiter| (waiter.txn, Modes::of(waiter.mode)));
        holders
            .chain(ahead)
            .filter(move |(other, modes)| *other != txn && modes.conflict_with(mode))
            .map(|(other, _)| other)
    }
}

#[derive(Default)]
struct Owner {
    session: u32,
    held: Vec<LockTarget>,
    waiting_on: Option<LockTarget>,
}

#[derive(Default)]
struct State {
    queues: HashMap<LockTarget, Queue>,
    owners: HashMap<TxnId, Owner>,
}

#[derive(Default)]
pub(crate) struct LockTable(Mutex<State>);

impl LockTable {
    /// A transaction makes one request at a time.
    pub async fn acquire(
        &self,
        txn: TxnId,
        session: u32,
        target: LockTarget,
        mode: LockMode,
        timeout: Option<Duration>,
    ) -> Result<()> {
        if self.holds(txn, &target, mode) {
            return Ok(());
        }
        let may_wait = timeout != Some(Duration::ZERO);
        let steps = target.parent().map(|parent| (parent, mode.intention())).into_iter().chain([(target, mode)]);
        let acquire_each = async {
            for (target, mode) in steps {
                let granted = self.0.lock().request(txn, session, target, mode, may_wait)?;
                if let Some(granted) = granted {
                    let _leave_queue = Waiting { table: self, txn };
                    granted.await.map_err(Error::internal)?;
                }
            }
            Ok(())
        };
        let Some(timeout) = timeout else { return acquire_each.await };
        let timed_out = |_| Err(Error::new(Code::LockTimeout, "canceling statement due to lock timeout"));
        tokio::time::timeout(timeout, acquire_each).await.unwrap_or_else(timed_out)
    }

    pub fn holds(&self, txn: TxnId, target: &LockTarget, mode: LockMode) -> bool {
        let state = self.0.lock();
        state.held(txn, target).cover(mode)
            || target.parent().is_some_and(|parent| state.held(txn, &parent).cover(mode))
    }

    pub fn release_all(&self, txn: TxnId) {
        let mut state = self.0.lock();
        state.stop_waiting(txn);
        for target in state.owners.remove(&txn).into_iter().flat_map(|owner| owner.held) {
            if let Some(queue) = state.queues.get_mut(&target) {
                queue.holders.remove(&txn);
            }
            state.grant_waiters(&target);
        }
    }

    pub fn list(&self) -> Vec<LockInfo> {
        let state = self.0.lock();
        let mut locks = Vec::new();
        for (target, queue) in &state.queues {
            let held = queue.holders.iter().flat_map(|(txn, modes)| modes.iter().map(|mode| (*txn, mode, true)));
            for (txn, mode, granted) in held.chain(queue.waiters.iter().map(|waiter| (waiter.txn, waiter.mode, false)))
            {
                let blockers = if granted { BTreeSet::new() } else { state.waits_for(txn) };
                let blocked_by = blockers.into_iter().map(|other| state.session_of(other)).collect();
                locks.push(LockInfo {
                    target: target.clone(),
                    txn,
                    session: state.session_of(txn),
                    mode,
                    granted,
                    blocked_by,
                });
            }
        }
        locks.sort();
        locks
    }
}

struct Waiting<'a> {
    table: &'a LockTable,
    txn: TxnId,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.table.0.lock().stop_waiting(self.txn);
    }
}

impl State {
    fn held(&self, txn: TxnId, target: &LockTarget) -> Modes {
        self.queues.get(target).and_then(|queue| queue.holders.get(&txn)).copied().unwrap_or_default()
    }

    fn session_of(&self, txn: TxnId) -> u32 {
        self.owners.get(&txn).map_or(0, |owner| owner.session)
    }

    /// Grants the lock, or queues the request and gives what to wait on.
    fn request(
        &mut self,
        txn: TxnId,
        session: u32,
        target: LockTarget,
        mode: LockMode,
        may_wait: bool,
    ) -> Result<Option<oneshot::Receiver<()>>> {
        let held = self.held(txn, &target);
        if held.cover(mode) {
            return Ok(None);
        }
        let owner = self.owners.entry(txn).or_insert_with(|| Owner { session, ..Owner::default() });
        let queue = self.queues.entry(target.clone()).or_default();
        let position = queue.waiters.iter().take_while(|waiter| !held.conflict_with(waiter.mode)).count();
        if queue.blockers(txn, mode, position).next().is_none() {
            grant(queue, owner, txn, &target, mode);
            return Ok(None);
        }
        if !may_wait {
            return Err(Error::new(Code::LockTimeout, format!("could not obtain {mode} lock on {target}")));
        }
        let (granted, wait) = oneshot::channel();
        queue.waiters.insert(position, Waiter { txn, mode, granted });
        owner.waiting_on = Some(target);
        let Some(cycle) = self.cycle_through(txn) else { return Ok(Some(wait)) };
        self.stop_waiting(txn);
        let sessions: Vec<_> = cycle.iter().map(|member| format!("session {}", self.session_of(*member))).collect();
        Err(Error::new(Code::Deadlock, "deadlock detected")
            .with_detail(format!("Session {session} would wait for {}.", sessions.join(", which waits for ")))
            .with_hint("Run the transaction again."))
    }

    fn stop_waiting(&mut self, txn: TxnId) {
        let Some(target) = self.owners.get_mut(&txn).and_then(|owner| owner.waiting_on.take()) else { return };
        if let Some(queue) = self.queues.get_mut(&target) {
            queue.waiters.retain(|waiter| waiter.txn != txn);
        }
        self.grant_waiters(&target);
    }

    fn grant_waiters(&mut self, target: &LockTarget) {
        let Some(queue) = self.queues.get_mut(target) else { return };
        let mut position = 0;
        while let Some(&Waiter { txn, mode, .. }) = queue.waiters.get(position) {
            if queue.blockers(txn, mode, position).next().is_some() {
                position += 1;
                continue;
            }
            let owner = self.owners.entry(txn).or_default();
            owner.waiting_on = None;
            grant(queue, owner, txn, target, mode);
            queue.waiters.remove(position).granted.send(()).ok();
        }
        if queue.holders.is_empty() {
            self.queues.remove(target);
        }
    }

    fn waits_for(&self, txn: TxnId) -> BTreeSet<TxnId> {
        let blockers = || {
            let queue = self.queues.get(self.owners.get(&txn)?.waiting_on.as_ref()?)?;
            let position = queue.waiters.iter().position(|waiter| waiter.txn == txn)?;
            Some(queue.blockers(txn, queue.waiters[position].mode, position).collect())
        };
        blockers().unwrap_or_default()
    }

    /// The transactions by which `start` waits for itself, in order and ending with `start`.
    fn cycle_through(&self, start: TxnId) -> Option<Vec<TxnId>> {
        // With nobody waiting for it there is no cycle, which spares the search in a long queue for one row.
        let is_awaited = |target| self.queues.get(target).is_some_and(|queue| !queue.waiters.is_empty());
        if !self.owners.get(&start)?.held.iter().any(is_awaited) {
            return None;
        }
        let mut reached_from = HashMap::new();
        let mut frontier = vec![start];
        while let Some(txn) = frontier.pop() {
            for next in self.waits_for(txn) {
                if next == start {
                    let back = std::iter::successors(Some(txn), |member| reached_from.get(member).copied());
                    let mut cycle: Vec<_> = back.collect();
                    cycle.reverse();
                    cycle.rotate_left(1);
                    return Some(cycle);
                }
                reached_from.entry(next).or_insert_with(|| {
                    frontier.push(next);
                    txn
                });
            }
        }
        None
    }
}

fn grant(queue: &mut Queue, owner: &mut Owner, txn: TxnId, target: &LockTarget, mode: LockMode) {
    let modes = queue.holders.entry(txn).or_insert_with(|| {
        owner.held.push(target.clone());
        Modes::default()
    });
    modes.add(mode);
}
