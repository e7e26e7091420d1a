//! A full disk, a failed sync and a power loss, at every step of a workload.

use amphora_core::{Code, Layout, Result, Uniqueness};
use amphora_disk::Fault;

use super::amp::Amp;
use super::rows::{Row, rows, sorted, table};
use crate::Options;

/// Small and large inserts and deletes, with upkeep between. `committed` follows the PE's decisions.
fn workload(amp: &Amp, layout: &Layout, committed: &mut Vec<Row>, mut before_call: impl FnMut()) -> Result<()> {
    for (keys, delete_count) in [(0..2, 0), (2..60, 1), (60..62, 20), (62..70, 2)] {
        let (mut txn, inserts) = (amp.begin(), rows(keys));
        before_call();
        amp.statement(&mut txn, layout, &inserts, &committed[..delete_count])?;
        before_call();
        amp.prepare(&txn)?;
        let decision = amp.decide(&txn);
        *committed = sorted([&committed[delete_count..], &inserts].concat());
        before_call();
        amp.apply(decision)?;
        amp.heartbeat(amp.now(), Vec::new())?;
        for _ in 0..3 {
            before_call();
            amp.store.upkeep()?;
        }
        before_call();
        amp.flush(amp.now())?;
    }
    Ok(())
}

fn assert_holds_only(amp: &Amp, layout: &Layout, committed: &[Row]) {
    assert_eq!(amp.read(layout).unwrap(), committed);
    amp.tidy(amp.now());
    assert_eq!((amp.stored_rows(), amp.check(layout)), (committed.len(), Vec::new()));
}

#[test]
fn a_power_loss_at_any_step_keeps_exactly_what_was_decided() {
    let layout = table(1, Uniqueness::PrimaryIndex);
    for step in 0.. {
        let ((sim, amp), mut committed) = (Amp::simulated(step.into()), Vec::new());
        sim.set_fault(Some(Fault::PowerLossAfter(step)));
        let outcome = workload(&amp, &layout, &mut committed, || ());
        sim.set_fault(None);
        assert_holds_only(&amp.restart(&sim), &layout, &committed);
        if outcome.is_ok() {
            assert!(step > 50);
            break;
        }
    }
}

#[test]
fn a_full_disk_or_a_failed_sync_at_any_call_keeps_exactly_what_was_decided() {
    let layout = table(1, Uniqueness::PrimaryIndex);
    for (fault, code) in [(Fault::Full, Code::DiskFull), (Fault::SyncFails, Code::Io)] {
        for failing_call in 0..28 {
            let ((sim, amp), mut committed, mut calls) = (Amp::simulated(failing_call), Vec::new(), 0..);
            let break_disk = || sim.set_fault(calls.next().filter(|call| *call >= failing_call).map(|_| fault));
            let error = workload(&amp, &layout, &mut committed, break_disk).unwrap_err();
            assert!(error.code == code && error.message.starts_with("AMP 0: "), "{error:?}");
            sim.set_fault(None);
            assert_holds_only(&amp.restart(&sim), &layout, &committed);
        }
    }
}

#[test]
fn a_load_that_fills_the_disk_fails_alone_and_gives_its_space_back() {
    let ((sim, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::PrimaryIndex));
    let (small, large, mut txn) = (rows(0..3), rows(3..200), amp.begin());
    amp.write(&layout, &small, &[]).unwrap();
    amp.flush(amp.now()).unwrap();
    amp.statement(&mut txn, &layout, &large[..100], &[]).unwrap();

    sim.set_fault(Some(Fault::Full));
    assert_eq!(amp.statement(&mut txn, &layout, &large[100..], &[]).unwrap_err().code, Code::DiskFull);
    amp.abort(&txn).unwrap();
    assert_eq!((0..3).find_map(|_| amp.store.upkeep().err()).unwrap().code, Code::DiskFull);
    assert!(amp.segment_paths().is_empty());
    assert_eq!(amp.read(&layout).unwrap(), small);

    sim.set_fault(None);
    assert_holds_only(&amp, &layout, &small);
    amp.write(&layout, &large, &[]).unwrap();
}

#[test]
fn after_a_failed_prepare_the_store_serves_nothing_until_it_restarts() {
    let ((sim, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::None));
    sim.set_fault(Some(Fault::SyncFails));
    assert_eq!(amp.write(&layout, &rows(0..1), &[]).unwrap_err().code, Code::Io);
    sim.set_fault(None);
    assert_eq!(amp.read(&layout).unwrap_err().code, Code::Io);
    assert_eq!(amp.write(&layout, &rows(0..1), &[]).unwrap_err().code, Code::Io);
    assert_holds_only(&amp.restart(&sim), &layout, &[]);
}

#[test]
fn what_a_crash_left_is_removed_even_from_a_full_disk() {
    let ((sim, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::None));
    amp.statement(&mut amp.begin(), &layout, &rows(0..200), &[]).unwrap();
    assert!(!amp.segment_paths().is_empty());
    sim.set_fault(Some(Fault::Full));
    assert!(Amp::start(sim.mount(), Options::tiny(), &mut amp.log()).is_err());
    assert!(sim.files().iter().all(|(path, _)| !path.starts_with("segments")));
}
