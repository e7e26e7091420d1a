mod generations;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use amphora_core::{AmpId, ClusterId, Code, Result};

use super::*;

/// For one test at a time: a process that is being spawned briefly shares every other test's directory lock.
fn real_dir() -> (tempfile::TempDir, parking_lot::MutexGuard<'static, ()>) {
    static ALONE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    (tempfile::tempdir().unwrap(), ALONE.lock())
}

fn open(disk: Disk) -> Result<Kv> {
    DataDir::open(disk, Role::Amp)?.open_kv()
}

fn put(kv: &Kv, key: &[u8], durability: Durability) -> Pending {
    let mut batch = Batch::new();
    batch.put(key, key.to_vec());
    kv.submit(batch, durability)
}

fn keys(entries: Entries) -> Vec<Vec<u8>> {
    entries.map(|entry| entry.unwrap().0.to_vec()).collect()
}

fn refusal<T>(result: Result<T>) -> String {
    result.err().expect("should be refused").message.clone()
}

#[test]
fn real_and_simulated_stores_agree() {
    let (dir, _alone) = real_dir();
    let sim = SimDisk::new(0);
    let mounts: [&dyn Fn() -> Disk; 2] = [&|| Disk::real(dir.path()).unwrap(), &|| sim.mount()];
    for mount in mounts {
        let kv = open(mount()).unwrap();
        let before = kv.snapshot().unwrap();
        for key in [&[][..], &[1], &[1, 255], &[1, 255, 0], &[2], &[255]] {
            drop(put(&kv, key, Durability::Lazy));
        }
        let mut batch = Batch::new();
        batch.put([3], vec![3]);
        batch.delete([3]);
        batch.delete([2]);
        batch.put([2], vec![9]);
        kv.submit(batch, Durability::Synced).wait().unwrap();
        assert!(keys(before.range(..)).is_empty());
        drop(before);
        kv.close();
        assert_eq!(refusal(put(&kv, &[7], Durability::Synced).wait()), "the key-value store is closed");

        let kv = open(mount()).unwrap();
        let after = kv.snapshot().unwrap();
        assert_eq!(keys(after.range(..)).len(), 6);
        assert_eq!(keys(after.prefix(&[1, 255])), [vec![1, 255], vec![1, 255, 0]]);
        assert_eq!(keys(after.prefix(&[255])), [vec![255]]);
        assert!(keys(after.range(vec![2]..vec![1])).is_empty());
        assert_eq!(after.get(&[2]).unwrap().unwrap(), vec![9]);
        assert_eq!(after.get(&[3]).unwrap(), None);
    }
}

#[test]
fn a_directory_is_refused_when_locked_foreign_newer_or_of_another_role() {
    let (dir, _alone) = real_dir();
    let reopen = |role| DataDir::open(Disk::real(dir.path())?, role);
    let first = reopen(Role::Amp).unwrap();
    assert!(refusal(reopen(Role::Amp)).contains("in use by another process"));
    first.adopt(ClusterId::default(), Some(AmpId(3))).unwrap();
    assert!(refusal(first.adopt(ClusterId::default(), Some(AmpId(4)))).contains("belongs to another node"));
    drop(first);
    assert_eq!(reopen(Role::Amp).unwrap().membership().unwrap().amp, AmpId(3));
    assert!(refusal(reopen(Role::Pe)).contains("belongs to an AMP, not a PE"));

    std::fs::write(dir.path().join("IDENTITY"), directory::seal(br#"{"format":2}"#)).unwrap();
    assert!(refusal(reopen(Role::Amp)).contains("has format version 2"));
    std::fs::rename(dir.path().join("IDENTITY"), dir.path().join("thesis.txt")).unwrap();
    assert!(refusal(reopen(Role::Amp)).contains("is not empty"));
}

#[test]
fn every_flipped_byte_of_the_identity_is_noticed() {
    let sim = SimDisk::new(0);
    DataDir::open(sim.mount(), Role::Pe).unwrap().adopt(ClusterId::default(), None).unwrap();
    for offset in 0..sim.files()[0].1 {
        assert!(sim.flip_byte("IDENTITY", offset));
        assert_eq!(DataDir::open(sim.mount(), Role::Pe).err().unwrap().code, Code::Corrupt);
        sim.flip_byte("IDENTITY", offset);
    }
}

#[test]
fn power_loss_during_adoption_leaves_a_blank_or_an_adopted_directory() {
    for seed in 0..200 {
        let sim = SimDisk::new(seed);
        sim.set_fault(Some(Fault::PowerLossAfter(seed as u32 % 12)));
        let adopted = DataDir::open(sim.mount(), Role::Pe).and_then(|dir| dir.adopt(ClusterId::default(), None));
        sim.set_fault(None);
        sim.crash();
        let cluster = DataDir::open(sim.mount(), Role::Pe).unwrap().cluster();
        assert!(adopted.is_err() || cluster.is_some());
    }
}

fn copy_tree(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target: PathBuf = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &target);
        } else {
            std::fs::copy(entry.path(), target).unwrap();
        }
    }
}

#[test]
fn damage_in_the_journal_never_loses_a_write_silently() {
    const JOURNAL: &str = "kv/store-1/0.jnl";
    let (dir, _alone) = real_dir();
    let kv = open(Disk::real(dir.path()).unwrap()).unwrap();
    (0..10).for_each(|key| put(&kv, &[key], Durability::Synced).wait().unwrap());
    drop(kv);
    let mut journal = std::fs::read(dir.path().join(JOURNAL)).unwrap();
    // The rest was never written.
    journal.truncate(4096);
    std::fs::write(dir.path().join(JOURNAL), &journal).unwrap();
    let mut caught_by_marker = 0;
    for offset in 500..620 {
        let copy = tempfile::tempdir().unwrap();
        copy_tree(dir.path(), copy.path());
        let mut damaged = journal.clone();
        damaged[offset] ^= 0xff;
        std::fs::write(copy.path().join(JOURNAL), damaged).unwrap();
        match open(Disk::real(copy.path()).unwrap()) {
            Ok(kv) => assert_eq!(keys(kv.snapshot().unwrap().range(..)).len(), 10),
            Err(error) => {
                assert_eq!(error.code, Code::Corrupt, "{error:?}");
                caught_by_marker += usize::from(error.detail.as_ref().unwrap().contains("missing"));
            }
        }
    }
    assert!(caught_by_marker > 0);
}

#[test]
fn power_loss_keeps_what_was_synced_and_a_prefix_of_the_rest() {
    let (mut key_counts, mut file_fates) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..100 {
        let sim = SimDisk::new(seed);
        let disk = sim.mount();
        let kv = open(disk.clone()).unwrap();
        for (key, durability) in (0..).zip([Durability::Lazy, Durability::Synced, Durability::Lazy, Durability::Lazy]) {
            put(&kv, &[key], durability).wait().unwrap();
        }
        let mut file = disk.create("safe").unwrap();
        file.append(b"safe").and_then(|()| file.sync()).and_then(|()| disk.sync_dir("")).unwrap();
        disk.create("unsafe").unwrap().append(b"ab").unwrap();
        sim.crash();
        assert!(put(&kv, &[9], Durability::Synced).wait().is_err());

        let disk = sim.mount();
        let kept = keys(open(disk.clone()).unwrap().snapshot().unwrap().range(..)).concat();
        assert!([0, 1, 2, 3].starts_with(&kept));
        key_counts.insert(kept.len());
        assert_eq!(disk.open("safe").unwrap().read_all().unwrap(), &b"safe"[..]);
        file_fates.insert(disk.open("unsafe").ok().map(|file| file.read_all().unwrap() == b"ab"[..]));
    }
    assert_eq!(key_counts, BTreeSet::from([2, 3, 4]));
    assert_eq!(file_fates, BTreeSet::from([None, Some(false), Some(true)]));
}

#[tokio::test(start_paused = true)]
async fn one_failure_ends_all_writing() {
    for (fault, code) in [(Fault::Full, Code::DiskFull), (Fault::SyncFails, Code::Io)] {
        let sim = SimDisk::new(0);
        let kv = open(sim.mount()).unwrap();
        sim.set_fault(Some(fault));
        assert_eq!(put(&kv, &[1], Durability::Synced).await.unwrap_err().code, code);
        sim.set_fault(None);
        assert_eq!(put(&kv, &[2], Durability::Synced).await.unwrap_err().code, code);
        assert_eq!(kv.failed().await.code, code);
        assert!(keys(kv.snapshot().unwrap().range(..)).is_empty());
    }
}
