//! Writers, readers and upkeep at the same time, on a real disk.

use std::time::Duration;

use amphora_core::{Uniqueness, Value};
use parking_lot::RwLock;

use super::amp::{Amp, Log};
use super::rows::{Row, collect, rows, sorted, table};
use crate::Options;

const WRITERS: i64 = 3;
const KEYS_PER_WRITER: i64 = 40;

#[test]
fn every_read_sees_each_key_once_while_all_are_being_replaced() {
    let (dir, layout) = (tempfile::tempdir().unwrap(), table(1, Uniqueness::PrimaryIndex));
    let options = Options { upkeep_interval: Some(Duration::from_millis(1)), ..Options::tiny() };
    let amp = Amp::real(dir.path(), options.clone(), &mut Log::default()).unwrap();
    let shares: Vec<_> = (0..WRITERS).map(|n| rows(n * KEYS_PER_WRITER..(n + 1) * KEYS_PER_WRITER)).collect();
    amp.write(&layout, &shares.concat(), &[]).unwrap();
    let key_of = |row: &Row| if let Value::Exact(key) = row.values[0] { key as i64 } else { unreachable!() };
    // Keeps a snapshot from being taken between a decision and its commit.
    let timeline = RwLock::new(());

    let replace = |mut share: Vec<Row>| {
        for count in [1, 12, 2, 1, 30, 3].into_iter().cycle().take(90) {
            let old: Vec<_> = share.drain(..count).collect();
            let (txn, new) = (amp.begin(), rows(old.iter().map(key_of)));
            amp.write_and_prepare(&txn, &layout, &new, &old).unwrap();
            share.extend(new);
            let _committing = timeline.read();
            amp.apply(amp.decide(&txn)).unwrap();
        }
        share
    };
    let last: Vec<_> = std::thread::scope(|scope| {
        let writers: Vec<_> = shares.into_iter().map(|share| scope.spawn(|| replace(share))).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            let snapshot = (timeline.write(), amp.now()).1;
            amp.release_snapshots(snapshot);
            let scan = amp.store.scan(amp.view(snapshot), layout.storage, &layout.columns, true, &[]).unwrap();
            // Beside the store's own threads, so that merges compete for their inputs.
            amp.store.upkeep().unwrap();
            let mut keys: Vec<_> = collect(scan).unwrap().iter().map(key_of).collect();
            keys.sort_unstable();
            assert_eq!(keys, Vec::from_iter(0..WRITERS * KEYS_PER_WRITER));
        }
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });

    let (mut log, spilled) = (amp.log(), amp.store.scratch_dir().join("spill"));
    std::fs::write(&spilled, "rows").unwrap();
    drop(amp);
    let amp = Amp::real(dir.path(), options, &mut log).unwrap();
    assert_eq!((amp.read(&layout).unwrap(), amp.check(&layout)), (sorted(last), Vec::new()));
    assert!(!spilled.exists());
}
