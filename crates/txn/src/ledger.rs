//! The log's state in memory, and the rules for adding to it.
//!
//! Each step changes the state and queues its entries under one lock, so the log holds the steps in
//! the order in which they were taken. That lock also settles the race between a commit and a
//! handshake. The old epoch is fenced before [`Ledger::plan_handshake`] is called, and
//! [`Ledger::decide`] refuses a fenced vote. So a transaction is either among the handshake's
//! decisions or can never be decided, and the AMP is right to abort it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use amphora_catalog::{Catalog, Change};
use amphora_core::commit::{Decision, Expectation, Membership, OpenTxns, Progress, Vote};
use amphora_core::{AmpId, ClusterId, Epoch, Result, Timestamp, TxnId};
use amphora_disk::Pending;
use parking_lot::Mutex;

use crate::Route;
use crate::log::{AmpRecord, Entry, KeptDecision, Log, Recovered};

/// The next block is logged when half of this is left, so `begin` never waits.
const TXN_BLOCK: u64 = 1 << 32;

pub(crate) struct Ledger {
    log: Log,
    cluster: ClusterId,
    state: Mutex<State>,
}

struct State {
    amps: Vec<AmpRecord>,
    /// For each AMP, the commits that it has applied but may not have synced.
    unflushed: Vec<Vec<Timestamp>>,
    newest_epoch: Epoch,
    newest_timestamp: Timestamp,
    /// As of `newest_timestamp`, which may not be visible yet.
    catalog: Arc<Catalog>,
    /// Here each lists only the AMPs that are not known to hold it durably.
    decisions: BTreeMap<Timestamp, KeptDecision>,
    next_txn: TxnId,
    txn_limit: TxnId,
    open_txns: BTreeSet<TxnId>,
}

/// A commit on its way to the disk.
pub(crate) struct Decided {
    pub timestamp: Timestamp,
    pub catalog: Arc<Catalog>,
    pub logged: Pending,
}

pub(crate) struct HandshakePlan {
    pub epoch: Epoch,
    pub expected: Expectation,
    pub decisions: Vec<Decision>,
}

impl Ledger {
    /// Also reserves an epoch for the PE's own row ids.
    pub async fn open(log: Log, cluster: ClusterId, amp_count: u16, recovered: Recovered) -> Result<(Self, Epoch)> {
        let epoch = Epoch(recovered.newest_epoch.0 + 1);
        let txn_limit = TxnId(recovered.txn_limit.0 + TXN_BLOCK);
        log.append([Entry::NewestEpoch(epoch), Entry::TxnLimit(txn_limit)]).await?;
        let state = State {
            amps: (0..amp_count).map(|amp| recovered.amps.get(&AmpId(amp)).copied().unwrap_or_default()).collect(),
            unflushed: vec![Vec::new(); amp_count.into()],
            newest_epoch: epoch,
            newest_timestamp: recovered.newest_timestamp,
            catalog: Arc::new(recovered.catalog),
            decisions: recovered.decisions,
            next_txn: TxnId(recovered.txn_limit.0 + 1),
            txn_limit,
            open_txns: BTreeSet::new(),
        };
        Ok((Self { log, cluster, state: Mutex::new(state) }, epoch))
    }

    pub fn newest(&self) -> (Timestamp, Arc<Catalog>) {
        let state = self.state.lock();
        (state.newest_timestamp, state.catalog.clone())
    }

    pub fn begin(&self) -> TxnId {
        let mut state = self.state.lock();
        let txn = state.next_txn;
        state.next_txn.0 += 1;
        state.open_txns.insert(txn);
        if state.txn_limit.0 - txn.0 < TXN_BLOCK / 2 {
            state.txn_limit.0 += TXN_BLOCK;
            drop(self.log.append([Entry::TxnLimit(state.txn_limit)]));
        }
        txn
    }

    pub fn finish(&self, txn: TxnId) {
        self.state.lock().open_txns.remove(&txn);
    }

    pub fn open_txns(&self) -> OpenTxns {
        let state = self.state.lock();
        OpenTxns { next: state.next_txn, open: state.open_txns.iter().copied().collect() }
    }

    /// Commits a transaction. On an error nothing was logged.
    pub fn decide(&self, txn: TxnId, votes: &[(Route, Vote)], changes: &[Change]) -> Result<Decided> {
        let mut entries = changes.iter().map(|change| Ok(change.record()?.into())).collect::<Result<Vec<Entry>>>()?;
        let mut state = self.state.lock();
        votes.iter().try_for_each(|(route, _)| route.check())?;
        if !changes.is_empty() {
            state.catalog = Arc::new(state.catalog.apply_all(changes)?);
        }
        state.newest_timestamp.0 += 1;
        let timestamp = state.newest_timestamp;
        entries.push(Entry::NewestTimestamp(timestamp));
        for (route, vote) in votes {
            let record = &mut state.amps[route.amp.index()];
            record.progress = record.progress.max(Some(vote.progress));
            record.newest_decision = timestamp;
            entries.push(Entry::Amp(route.amp, *record));
        }
        if !votes.is_empty() {
            let kept = KeptDecision { txn, amps: votes.iter().map(|(route, _)| route.amp).collect() };
            entries.push(Entry::Decision(timestamp, Some(kept.clone())));
            state.decisions.insert(timestamp, kept);
        }
        Ok(Decided { timestamp, catalog: state.catalog.clone(), logged: self.log.append(entries) })
    }

    pub fn note_applied(&self, amp: AmpId, timestamp: Timestamp) {
        self.state.lock().unflushed[amp.index()].push(timestamp);
    }

    pub fn take_unflushed(&self, amp: AmpId) -> Vec<Timestamp> {
        std::mem::take(&mut self.state.lock().unflushed[amp.index()])
    }

    /// Notes that `commits` are durable on an AMP, and forgets those that now are everywhere. The
    /// progress goes in the same write: a copy of the directory that lacks them is refused from then on.
    pub fn note_durable(&self, amp: AmpId, progress: Progress, commits: impl IntoIterator<Item = Timestamp>) {
        let mut state = self.state.lock();
        let record = &mut state.amps[amp.index()];
        record.progress = record.progress.max(Some(progress));
        let mut entries = vec![Entry::Amp(amp, *record)];
        for timestamp in commits {
            let Some(kept) = state.decisions.get_mut(&timestamp) else { continue };
            kept.amps.retain(|other| *other != amp);
            if kept.amps.is_empty() {
                state.decisions.remove(&timestamp);
                entries.push(Entry::Decision(timestamp, None));
            }
        }
        self.log.append_lazily(entries);
    }

    pub fn expectation(&self, amp: AmpId) -> Expectation {
        self.expectation_in(&self.state.lock(), amp)
    }

    fn expectation_in(&self, state: &State, amp: AmpId) -> Expectation {
        let AmpRecord { progress, newest_epoch, newest_decision } = state.amps[amp.index()];
        let member = Membership { cluster: self.cluster, amp };
        Expectation { member, progress, newest_epoch, newest_decision, newest_timestamp: state.newest_timestamp }
    }

    /// Reserves an epoch. Waiting for that also waits for every decision that is being written.
    pub async fn plan_handshake(&self, amp: AmpId) -> Result<HandshakePlan> {
        let (plan, logged) = {
            let mut state = self.state.lock();
            state.newest_epoch.0 += 1;
            let epoch = state.newest_epoch;
            state.amps[amp.index()].newest_epoch = epoch;
            let owed = state.decisions.iter().filter(|(_, kept)| kept.amps.contains(&amp));
            let decisions = owed.map(|(timestamp, kept)| Decision { txn: kept.txn, timestamp: *timestamp }).collect();
            let logged = self.log.append([Entry::NewestEpoch(epoch), Entry::Amp(amp, state.amps[amp.index()])]);
            (HandshakePlan { epoch, expected: self.expectation_in(&state, amp), decisions }, logged)
        };
        logged.await.map(|()| plan)
    }

    #[cfg(test)]
    pub fn kept_decisions(&self) -> usize {
        self.state.lock().decisions.len()
    }
}
