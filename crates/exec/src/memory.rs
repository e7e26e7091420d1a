//! Shares a node's query memory among the operators of all its statements.
//!
//! Nothing can take memory back from an operator. So that a statement never fails merely because others came first,
//! each operator is granted room for a few batches whatever the others hold. That is enough to spill and to merge.

use std::collections::HashMap;
use std::fmt;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

const MIB: usize = 1 << 20;

/// What each reservation may hold even when the node's memory is all taken.
pub fn assured_bytes(limit_bytes: usize) -> usize {
    limit_bytes.clamp(8 * MIB, 16 * MIB)
}

#[derive(Debug)]
pub struct QueryMemory {
    limit_bytes: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Debug, Default)]
struct Ledger {
    /// By consumer, of those that hold any. An operator may split what it holds among several reservations.
    held: HashMap<usize, usize>,
    total_bytes: usize,
    unspillable_bytes: usize,
    /// How many of the holders can spill.
    spillers: usize,
}

impl Ledger {
    fn held_by(&self, consumer: &MemoryConsumer) -> usize {
        self.held.get(&consumer.id()).copied().unwrap_or(0)
    }

    fn set(&mut self, consumer: &MemoryConsumer, bytes: usize) {
        let before = if bytes > 0 { self.held.insert(consumer.id(), bytes) } else { self.held.remove(&consumer.id()) };
        let before = before.unwrap_or(0);
        self.total_bytes = self.total_bytes - before + bytes;
        if consumer.can_spill() {
            self.spillers = self.spillers - usize::from(before > 0) + usize::from(bytes > 0);
        } else {
            self.unspillable_bytes = self.unspillable_bytes - before + bytes;
        }
    }
}

impl QueryMemory {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, ledger: Mutex::default() }
    }

    /// The most that the limit lets a consumer hold now.
    fn allowance(&self, ledger: &Ledger, consumer: &MemoryConsumer) -> usize {
        let held = ledger.held_by(consumer);
        let mut allowance = self.limit_bytes.saturating_sub(ledger.total_bytes - held);
        if consumer.can_spill() {
            // Those that can spill share equally, and leave a quarter for those that cannot.
            let shared = self.limit_bytes.saturating_sub(ledger.unspillable_bytes.max(self.limit_bytes / 4));
            allowance = allowance.min(shared / (ledger.spillers + usize::from(held == 0)));
        }
        allowance
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "query memory"
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        let (mut ledger, consumer) = (self.ledger.lock(), reservation.consumer());
        let wanted = ledger.held_by(consumer) + additional;
        ledger.set(consumer, wanted);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        let (mut ledger, consumer) = (self.ledger.lock(), reservation.consumer());
        let left = ledger.held_by(consumer) - shrink;
        ledger.set(consumer, left);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let (mut ledger, consumer) = (self.ledger.lock(), reservation.consumer());
        let (wanted, allowance) = (ledger.held_by(consumer) + additional, self.allowance(&ledger, consumer));
        // By reservation, since a grouping merges its spills under one, and then needs room for the groups under another.
        let is_assured = reservation.size() + additional <= assured_bytes(self.limit_bytes);
        if additional > 0 && wanted > allowance && !is_assured {
            return resources_err!(
                "A step ({}) needs {wanted} bytes, and can have {allowance} of the {self}.",
                consumer.name()
            );
        }
        ledger.set(consumer, wanted);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.ledger.lock().total_bytes
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit_bytes)
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of query memory on its node", self.limit_bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn operators_share_the_limit_and_a_latecomer_can_still_work() {
        let pool: Arc<dyn MemoryPool> = Arc::new(QueryMemory::new(400 * MIB));
        let take_all = |can_spill| {
            let reservation = MemoryConsumer::new("operator").with_can_spill(can_spill).register(&pool);
            while reservation.try_grow(MIB).is_ok() {}
            reservation
        };
        let operators = [true, false, true, false].map(take_all);
        assert_eq!(operators.each_ref().map(|operator| operator.size() / MIB), [300, 100, 16, 16]);

        let [first, _merge, second, _other_merge] = operators.map(|operator| operator.split(MIB));
        while first.try_grow(MIB).is_ok() {}
        assert_eq!((first.size(), second.size(), pool.reserved()), (150 * MIB, MIB, 153 * MIB));
    }
}
