use std::pin::Pin;

use amphora_core::{RowHash, TableId};
use futures::FutureExt;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::LockMode::*;
use super::*;

const TABLE: LockTarget = LockTarget::Table(TableId(1));

type Request<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

fn row(hash: u32) -> LockTarget {
    LockTarget::RowHash(TableId(1), RowHash(hash))
}

fn request(locks: &LockTable, txn: u32, target: LockTarget, mode: LockMode) -> Request<'_> {
    Box::pin(locks.acquire(TxnId(txn.into()), txn, target, mode, None))
}

fn take(locks: &LockTable, txn: u32, target: LockTarget, mode: LockMode) {
    assert_eq!(request(locks, txn, target, mode).now_or_never(), Some(Ok(())));
}

fn queue(locks: &LockTable, txn: u32, target: LockTarget, mode: LockMode) -> Request<'_> {
    let mut waiting = request(locks, txn, target, mode);
    assert!(!is_granted(&mut waiting));
    waiting
}

fn is_granted(request: &mut Request) -> bool {
    request.now_or_never().map(Result::unwrap).is_some()
}

#[test]
fn only_compatible_modes_are_held_together() {
    let modes = [IntentRead, IntentWrite, Append, Read, Write, Exclusive];
    let expected = ["yy-y--", "yy----", "--y---", "y--y--", "------", "------"];
    for (held, expected) in modes.into_iter().zip(expected) {
        let locks = LockTable::default();
        take(&locks, 1, TABLE, held);
        let granted = modes.map(|mode| {
            let granted = is_granted(&mut request(&locks, 2, TABLE, mode));
            locks.release_all(TxnId(2));
            if granted { 'y' } else { '-' }
        });
        assert_eq!(String::from_iter(granted), expected, "beside {held}");
    }
}

#[test]
fn a_table_lock_waits_for_row_writers_and_is_not_overtaken() {
    let locks = LockTable::default();
    take(&locks, 1, row(1), Write);
    take(&locks, 2, row(2), Write);
    let mut whole_table = queue(&locks, 3, TABLE, Write);
    let mut latecomer = queue(&locks, 4, row(4), Write);
    let waits: Vec<_> = locks.list().into_iter().filter(|lock| !lock.granted).map(|lock| lock.blocked_by).collect();
    assert_eq!(waits, [vec![1, 2], vec![3]]);

    take(&locks, 1, row(5), Write);
    locks.release_all(TxnId(1));
    assert!(!is_granted(&mut whole_table));
    locks.release_all(TxnId(2));
    assert!(is_granted(&mut whole_table) && !is_granted(&mut latecomer));
    assert!(locks.holds(TxnId(3), &row(9), Write));
    locks.release_all(TxnId(3));
    assert!(is_granted(&mut latecomer));
}

#[test]
fn an_upgrade_goes_ahead_of_those_who_wait_for_it() {
    let locks = LockTable::default();
    take(&locks, 1, TABLE, Read);
    take(&locks, 2, TABLE, Read);
    let mut writer = queue(&locks, 3, TABLE, Write);
    let mut upgrade = queue(&locks, 1, TABLE, Write);
    locks.release_all(TxnId(2));
    assert!(is_granted(&mut upgrade) && !is_granted(&mut writer));
}

#[test]
fn the_wait_that_closes_a_cycle_is_refused() {
    let locks = LockTable::default();
    (1..=3).for_each(|txn| take(&locks, txn, row(txn), Write));
    let (_first, mut second) = (queue(&locks, 1, row(2), Write), queue(&locks, 2, row(3), Write));
    let error = request(&locks, 3, row(1), Write).now_or_never().unwrap().unwrap_err();
    assert_eq!(error.code, Code::Deadlock);
    assert_eq!(
        error.detail.as_deref().unwrap(),
        "Session 3 would wait for session 1, which waits for session 2, which waits for session 3."
    );
    locks.release_all(TxnId(3));
    assert!(is_granted(&mut second));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_gives_up_frees_those_behind_it() {
    let locks = LockTable::default();
    take(&locks, 1, TABLE, Read);
    let (writer, mut reader) = (queue(&locks, 2, TABLE, Write), queue(&locks, 3, TABLE, Read));
    drop(writer);
    assert!(is_granted(&mut reader));
    for timeout in [Duration::ZERO, Duration::from_secs(1)] {
        let error = locks.acquire(TxnId(2), 2, row(1), Write, Some(timeout)).await.unwrap_err();
        assert_eq!(error.code, Code::LockTimeout);
        assert!(locks.list().iter().all(|lock| lock.granted));
    }
}

#[test]
fn random_requests_never_conflict_and_never_hang() {
    for seed in 0..200 {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let locks = LockTable::default();
        let mut requests: [Option<Request>; 5] = Default::default();
        for step in 0..120 {
            let txn = if step < 90 { rng.random_range(0..5) } else { step % 5 };
            let slot = &mut requests[txn as usize];
            if slot.is_none() && (step >= 90 || rng.random_ratio(1, 5)) {
                locks.release_all(TxnId(txn.into()));
            } else if slot.is_none() {
                let target = if rng.random_ratio(1, 3) { TABLE } else { row(rng.random_range(0..3)) };
                *slot = Some(request(&locks, txn, target, if rng.random() { Read } else { Write }));
            } else if step < 90 && rng.random_ratio(1, 10) {
                *slot = None;
            }
            for (txn, slot) in (0..).zip(&mut requests) {
                let Some(result) = slot.as_mut().and_then(FutureExt::now_or_never) else { continue };
                *slot = None;
                if result.is_err() {
                    locks.release_all(TxnId(txn));
                }
            }
            for hash in 0..3 {
                let holders = |mode| (0..5).filter(|txn| locks.holds(TxnId(*txn), &row(hash), mode)).count();
                assert!(holders(Write) == 0 || holders(Read) == 1, "seed {seed}");
            }
        }
        assert!(requests.iter().all(Option::is_none), "seed {seed} left a request waiting");
        (0..5).for_each(|txn| locks.release_all(TxnId(txn)));
        let state = locks.0.lock();
        assert!(state.queues.is_empty() && state.owners.is_empty());
    }
}
