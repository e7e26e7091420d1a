//! Requests that are late, repeated or wrong.

use amphora_core::commit::{Request, RowCounts};
use amphora_core::{BucketMap, Code, Epoch, SqlType, StatementNo, Timestamp, Uniqueness, Value};

use super::amp::{Amp, Txn};
use super::rows::{column, rows, sorted, table, to_batch};
use crate::{ReadView, WriteContext};

#[test]
fn nothing_of_another_epoch_is_served() {
    let ((sim, old), layout) = (Amp::simulated(0), table(1, Uniqueness::None));
    let amp = old.restart(&sim);
    let txn = amp.begin();
    for epoch in [old.epoch(), Epoch(amp.epoch().0 + 1)] {
        let refusals = [
            amp.store.scan(ReadView { epoch, ..amp.view(amp.now()) }, layout.storage, &[], false, &[]).err(),
            amp.store.writer(WriteContext { epoch, ..amp.context(&txn) }, layout.clone()).err(),
            amp.send(Request::Prepare { epoch, txn: txn.id, statements: Vec::new() }).err(),
            amp.send(Request::Abort { epoch, txn: txn.id }).err(),
            amp.send(Request::Flush { epoch }).err(),
        ];
        assert_eq!(refusals.map(|error| error.map(|error| error.code)), [Some(Code::AmpUnavailable); 5]);
    }
}

#[test]
fn late_rows_are_refused_and_leave_no_file() {
    let ((_, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::None));
    let endings: [&dyn Fn(&mut Txn); 3] = [
        &|txn| amp.end_statement(txn, RowCounts::default(), Vec::new()).unwrap(),
        &|txn| amp.abort(txn).unwrap(),
        &|_| amp.heartbeat(amp.now(), Vec::new()).unwrap(),
    ];
    for end in endings {
        let mut txn = amp.begin();
        let mut writer = amp.store.writer(amp.context(&txn), layout.clone()).unwrap();
        writer.insert(to_batch(&layout.columns, &rows(0..100))).unwrap();
        assert!(!amp.segment_paths().is_empty());
        end(&mut txn);
        assert_eq!(writer.finish().unwrap_err().code, Code::TransactionFailed);
        assert!(amp.segment_paths().is_empty());
    }
}

#[test]
fn missing_rows_or_statements_are_a_vote_against() {
    let ((_, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::None));
    let mut short = amp.begin();
    amp.stage(&short, &layout, &rows(0..2), &[]).unwrap();
    assert!(amp.end_statement(&mut short, RowCounts { inserted: 3, deleted: 0 }, Vec::new()).is_err());
    assert!(amp.prepare(&short).is_err());

    let mut unended = amp.begin();
    let staged = amp.stage(&unended, &layout, &rows(0..2), &[]).unwrap();
    unended.statements.push((StatementNo(1), staged));
    assert!(amp.prepare(&unended).is_err());

    let mut lost = amp.begin();
    amp.statement(&mut lost, &layout, &rows(0..2), &[]).unwrap();
    lost.statements.push((StatementNo(2), staged));
    assert!(amp.prepare(&lost).is_err());
}

#[test]
fn a_repeated_write_or_commit_changes_nothing() {
    for count in [1, 30] {
        let ((_, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::PrimaryIndex));
        let (txn, inserts) = (amp.begin(), rows(0..count));
        (0..2).for_each(|_| amp.write_and_prepare(&txn, &layout, &inserts, &[]).unwrap());
        let decision = amp.decide(&txn);
        (0..2).for_each(|_| amp.apply(decision).unwrap());
        assert_eq!(amp.write_and_prepare(&txn, &layout, &inserts, &[]).unwrap_err().code, Code::TransactionFailed);
        assert_eq!(amp.read(&layout).unwrap(), inserts);
    }
}

#[test]
fn a_statement_sees_earlier_ones_but_not_itself() {
    let ((_, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::PrimaryIndex));
    let (mut txn, first, second) = (amp.begin(), rows(0..30), rows(0..2));
    let own = |txn: &Txn| ReadView { own: Some((txn.id, txn.next_statement())), ..amp.view(amp.now()) };
    amp.statement(&mut txn, &layout, &first, &[]).unwrap();
    let staged = amp.stage(&txn, &layout, &second, &first).unwrap();
    assert_eq!(amp.read_in(own(&txn), &layout).unwrap(), first);
    amp.end_statement(&mut txn, staged, Vec::new()).unwrap();
    assert_eq!(amp.read_in(own(&txn), &layout).unwrap(), second);
    assert_eq!(amp.read(&layout).unwrap(), []);
}

#[test]
fn a_long_transaction_turns_its_small_writes_into_segments() {
    let ((sim, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::PrimaryIndex));
    let (mut txn, mut all) = (amp.begin(), rows(0..50));
    all.chunks(1).for_each(|row| amp.statement(&mut txn, &layout, row, &[]).unwrap());
    assert_eq!(amp.stored_rows(), 48);
    all.drain(5..45).for_each(|row| amp.statement(&mut txn, &layout, &[], &[row]).unwrap());
    amp.commit(&txn).unwrap();
    assert_eq!(amp.restart(&sim).read(&layout).unwrap(), sorted(all));
}

#[test]
fn a_row_is_deleted_by_only_one_transaction() {
    for (stored, deleted) in [(3, 1), (30, 1), (30, 20)] {
        let ((_, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::None));
        let all = rows(0..stored);
        amp.write(&layout, &all, &[]).unwrap();
        let assert_conflict = || {
            for rival in [&all[..1], &all] {
                assert_eq!(amp.write(&layout, &[], rival).unwrap_err().code, Code::Conflict);
            }
        };
        let mut txn = amp.begin();
        amp.statement(&mut txn, &layout, &[], &all[..deleted]).unwrap();
        assert_conflict();
        amp.commit(&txn).unwrap();
        assert_conflict();
        amp.tidy(amp.now());
        assert_conflict();
        assert_eq!(amp.read(&layout).unwrap(), all[deleted..]);
    }
}

#[test]
fn a_read_below_the_oldest_snapshot_is_refused_even_after_a_restart() {
    let ((sim, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::None));
    let all = rows(0..30);
    amp.write(&layout, &all, &[]).unwrap();
    amp.write(&layout, &[], &all).unwrap();
    amp.tidy(amp.now());
    amp.heartbeat(Timestamp(0), Vec::new()).unwrap();
    let early = |amp: &Amp| amp.read_in(amp.view(Timestamp(1)), &layout).unwrap_err().code;
    assert_eq!([early(&amp), early(&amp.restart(&sim))], [Code::SnapshotTooOld; 2]);
}

#[test]
fn rows_that_could_not_be_read_back_are_refused() {
    let ((_, amp), mut layout) = (Amp::simulated(0), table(1, Uniqueness::None));
    let context = WriteContext { map: BucketMap::new(2).unwrap(), ..amp.context(&amp.begin()) };
    let mut writer = amp.store.writer(context, layout.clone()).unwrap();
    assert!(writer.insert(to_batch(&layout.columns, &rows(0..30))).unwrap_err().message.contains("was sent a row"));
    assert!(writer.finish().is_err());

    let mut writer = amp.store.writer(amp.context(&amp.begin()), layout.clone()).unwrap();
    assert!(writer.insert(to_batch(&layout.columns[..1], &rows(0..1))).is_err());

    layout.columns[1] = column(2, SqlType::Decimal { precision: 9, scale: 0 });
    let mut too_long = rows(0..1);
    too_long[0].values[1] = Value::Exact(5_000_000_000);
    assert_eq!(amp.write(&layout, &too_long, &[]).unwrap_err().code, Code::Overflow);
}
