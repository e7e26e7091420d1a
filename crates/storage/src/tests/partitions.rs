//! Reads of some partitions, and dropped partitions.

use amphora_core::commit::{RowCounts, StorageChange};
use amphora_core::partition::PartitionSet;
use amphora_core::{Code, Layout, Uniqueness, Value};

use super::amp::{Amp, Log};
use super::rows::{Row, collect, rows, sorted, table};
use crate::{Options, ReadView};

fn keeping(partitions: impl IntoIterator<Item = u64>) -> Layout {
    Layout { partitions: Some(PartitionSet::of(partitions)), ..table(1, Uniqueness::PrimaryIndex) }
}

fn placed(keys: impl IntoIterator<Item = i64>, partition_of: impl Fn(u64) -> u64) -> Vec<Row> {
    let place = |mut row: Row| {
        let Value::Exact(key) = row.values[0] else { unreachable!() };
        row.id.partition = partition_of(key as u64);
        row
    };
    sorted(rows(keys).into_iter().map(place).collect())
}

fn only(rows: &[Row], is_wanted: impl Fn(u64) -> bool) -> Vec<Row> {
    rows.iter().filter(|row| is_wanted(row.id.partition)).cloned().collect()
}

#[test]
fn a_read_of_any_partitions_has_all_their_rows_once() {
    let ((_, amp), layout) = (Amp::simulated(0), keeping(0..8));
    // Some partitions are smaller than a page, and some span blocks.
    let mut all = placed(0..200, |key| (key + 1).ilog2().into());
    amp.write(&layout, &all, &[]).unwrap();
    let deleted: Vec<_> = all.extract_if(.., |row| row.id.hash.0.is_multiple_of(5)).collect();
    let recent = placed(200..203, |key| key % 8);
    amp.write(&layout, &recent, &deleted).unwrap();
    let all = sorted([all, recent].concat());
    let hashes: Vec<_> = all.iter().map(|row| row.id.hash).collect();

    for subset in 0..256 {
        let is_wanted = |partition: u64| subset >> partition & 1 == 1;
        let (store, view) = (amp.store.within(PartitionSet::of((0..8).filter(|n| is_wanted(*n)))), amp.view(amp.now()));
        let scanned = collect(store.scan(view, layout.storage, &layout.columns, true, &[]).unwrap()).unwrap();
        assert_eq!(only(&scanned, is_wanted), only(&all, is_wanted));
        assert!(scanned.len() <= only(&all, is_wanted).len() + 4 * Options::tiny().page_rows);
        let found = collect(store.lookup(view, layout.storage, &hashes, &layout.columns, true).unwrap()).unwrap();
        assert_eq!(found, only(&all, is_wanted));
    }
}

#[test]
fn a_dropped_partition_stays_for_older_snapshots_and_then_gives_its_space_back() {
    let (sim, amp) = Amp::simulated(0);
    let (before, after) = (keeping(0..4), keeping(1..4));
    let (large, small) = (placed(0..200, |key| key % 4), placed(200..204, |key| key % 4));
    amp.write(&before, &large, &[]).unwrap();
    amp.write(&before, &small, &[]).unwrap();
    let all = sorted([large, small].concat());
    let (left, early, files) = (only(&all, |partition| partition > 0), amp.now(), amp.segment_paths());
    amp.change(StorageChange::SetLayout(after.clone()));
    assert_eq!((amp.read(&after).unwrap(), amp.segment_paths()), (left.clone(), files));

    let amp = amp.restart(&sim);
    amp.tidy(early);
    assert_eq!(amp.read_in(amp.view(early), &before).unwrap(), all);
    assert_eq!(amp.read(&after).unwrap(), left);
    assert_eq!(amp.store.statistics(amp.view(amp.now()), after.storage, &[]).unwrap().rows, left.len() as u64);

    amp.tidy(amp.now());
    assert_eq!((amp.stored_rows(), amp.read(&after).unwrap()), (left.len(), left));
    assert_eq!(amp.check(&after), []);
}

#[test]
fn a_drop_is_seen_only_by_its_own_later_statements_until_it_commits() {
    let ((_, amp), before, after) = (Amp::simulated(0), keeping(0..3), keeping(1..3));
    let all = placed(0..40, |key| key % 2);
    amp.write(&before, &all, &[]).unwrap();
    let mut txn = amp.begin();
    let view = |statement| ReadView { own: Some((txn.id, statement)), ..amp.view(amp.now()) };
    let earlier = view(txn.next_statement());
    amp.end_statement(&mut txn, RowCounts::default(), vec![StorageChange::SetLayout(after.clone())]).unwrap();
    let later = ReadView { own: Some((txn.id, txn.next_statement())), ..earlier };
    assert_eq!(amp.read_in(earlier, &before).unwrap(), all);
    assert_eq!(amp.read_in(later, &after).unwrap(), only(&all, |partition| partition == 1));
    assert_eq!(amp.read(&before).unwrap(), all);

    // The keys of the dropped rows are free again, and the others are not.
    amp.statement(&mut txn, &after, &placed([0], |_| 2), &[]).unwrap();
    assert_eq!(amp.statement(&mut txn, &after, &placed([1], |_| 1), &[]).unwrap_err().code, Code::DuplicateKey);
    amp.abort(&txn).unwrap();
    amp.tidy(amp.now());
    assert_eq!(amp.read(&before).unwrap(), all);
}

#[cfg(target_os = "linux")]
#[test]
fn one_month_of_seven_years_is_under_two_percent_of_the_bytes() {
    let bytes_read = || -> u64 {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
    };
    let (dir, layout) = (tempfile::tempdir().unwrap(), Layout { uniqueness: Uniqueness::None, ..keeping(0..84) });
    let amp =
        Amp::real(dir.path(), Options { upkeep_interval: None, ..Options::default() }, &mut Log::default()).unwrap();
    amp.write(&layout, &placed(0..84 * 3000, |key| key % 84), &[]).unwrap();
    // This reads the footer, which then stays in the cache.
    let size = amp.store.statistics(amp.view(amp.now()), layout.storage, &layout.columns).unwrap().bytes;
    for month in 0..84 {
        let (store, before) = (amp.store.within(PartitionSet::of([month])), bytes_read());
        let batches = store.scan(amp.view(amp.now()), layout.storage, &layout.columns, false, &[]).unwrap();
        assert!(batches.map(|batch| batch.unwrap().num_rows()).sum::<usize>() >= 3000);
        let read = bytes_read() - before;
        assert!(read > 0 && read * 50 < size, "month {month} read {read} of {size} bytes");
    }
}
