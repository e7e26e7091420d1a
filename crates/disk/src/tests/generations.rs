//! The store on a real disk: shedding history, damage, a full disk and `kill -9`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use amphora_core::Code;

use super::{keys, open, put, real_dir};
use crate::fjall_engine::FjallEngine;
use crate::kv::Engine;
use crate::{Batch, Disk, Durability, Kv};

const CHILD_DIRECTORY: &str = "AMPHORA_TEST_CHILD_DIRECTORY";

fn open_at(path: &Path) -> Kv {
    open(Disk::real(path).unwrap()).unwrap()
}

fn stores(path: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(path.join("kv")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_dir()).collect()
}

/// Does not compress, so it takes the space that it seems to.
fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    use rand::{Rng, SeedableRng};
    let mut noise = vec![0; bytes];
    rand::rngs::SmallRng::seed_from_u64(seed).fill_bytes(&mut noise);
    noise
}

/// Write n replaces a large value, and adds key n.
fn numbered_write(kv: &Kv, number: u64) -> amphora_core::Result<()> {
    let mut batch = Batch::new();
    batch.put([], noise(number, 300_000));
    batch.put(number.to_be_bytes(), Vec::new());
    kv.submit(batch, Durability::Synced).wait()
}

/// How many numbered writes the store holds, each of them whole.
fn numbered_writes(kv: &Kv) -> u64 {
    let snapshot = kv.snapshot().unwrap();
    let numbers = keys(snapshot.range(vec![0]..));
    let count = numbers.len() as u64;
    assert!(numbers.iter().zip(0u64..).all(|(key, number)| *key == number.to_be_bytes()));
    assert!(snapshot.get(&[]).unwrap() == count.checked_sub(1).map(|last| noise(last, 300_000).into()));
    count
}

#[test]
fn history_is_shed_while_old_snapshots_stay_readable() {
    let (dir, _alone) = real_dir();
    let kv = open_at(dir.path());
    numbered_write(&kv, 0).unwrap();
    let early = kv.snapshot().unwrap().range(..);
    (1..100).for_each(|number| numbered_write(&kv, number).unwrap());
    kv.close();
    assert_eq!(stores(dir.path()).len(), 2);
    assert_eq!(keys(early).len(), 2);

    let [store] = &stores(dir.path())[..] else { panic!("the first store should be gone") };
    let journal = std::fs::metadata(store.join("0.jnl")).unwrap();
    assert!(std::os::unix::fs::MetadataExt::blocks(&journal) * 512 < 6 << 20);
    assert_eq!(numbered_writes(&open_at(dir.path())), 100);
}

#[test]
fn a_pause_sheds_history_but_does_not_copy_what_is_live() {
    let (dir, _alone) = real_dir();
    let mut engine = FjallEngine::open(Disk::real(dir.path()).unwrap()).unwrap();
    engine.write(vec![(vec![1], Some(noise(0, 100_000).into()))], Durability::Lazy).unwrap();
    assert!(!engine.shed_history(true).unwrap());
    engine.write(vec![(vec![2], Some(noise(0, 100_000).into()))], Durability::Lazy).unwrap();
    engine.write(vec![(vec![1], None), (vec![2], None)], Durability::Lazy).unwrap();
    assert!(!engine.shed_history(false).unwrap());
    assert!(engine.shed_history(true).unwrap());
}

#[test]
fn a_lost_store_is_never_taken_for_an_empty_one() {
    let (dir, _alone) = real_dir();
    put(&open_at(dir.path()), &[1], Durability::Synced).wait().unwrap();
    let store = stores(dir.path()).remove(0);
    for lost in [dir.path().join("kv/current"), store.join("keyspaces/1/current"), store] {
        let aside = dir.path().join("aside");
        std::fs::rename(&lost, &aside).unwrap();
        assert!(open(Disk::real(dir.path()).unwrap()).is_err(), "{lost:?}");
        std::fs::rename(&aside, &lost).unwrap();
    }
    assert_eq!(keys(open_at(dir.path()).snapshot().unwrap().range(..)), [[1]]);
}

#[test]
fn a_store_too_large_to_copy_between_writes_keeps_everything() {
    let (dir, _alone) = real_dir();
    let kv = open_at(dir.path());
    for key in 0..40 {
        let mut batch = Batch::new();
        batch.put([key], noise(key.into(), 1 << 20));
        kv.submit(batch, Durability::Synced).wait().unwrap();
    }
    drop(kv);
    for _ in 0..2 {
        let kv = open_at(dir.path());
        let values = kv.snapshot().unwrap().range(..).map(|entry| entry.unwrap().1);
        assert!(values.eq((0..40).map(|key| noise(key, 1 << 20))));
    }
}

/// Runs the named test again in a process of its own, where it calls [`write_if_child`].
fn spawn_writer(test: &str, path: &Path, limits: &str) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"{limits} exec "$0" --nocapture "$1""#)]).arg(std::env::current_exe().unwrap());
    command.arg(test).env(CHILD_DIRECTORY, path).stdout(Stdio::piped()).spawn().unwrap()
}

/// Writes until the disk is full or the parent is gone, and prints the count after each write.
fn write_if_child() {
    let Some(path) = std::env::var_os(CHILD_DIRECTORY) else { return };
    let kv = open_at(path.as_ref());
    for count in numbered_writes(&kv).. {
        println!("\nacknowledged {count}");
        if let Err(error) = numbered_write(&kv, count) {
            std::process::exit(i32::from(error.code != Code::DiskFull));
        }
    }
}

fn acknowledged(child: &mut Child) -> impl Iterator<Item = u64> + use<> {
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.filter_map(|line| line.unwrap().strip_prefix("acknowledged ")?.parse().ok())
}

#[test]
fn a_kill_around_a_change_of_store_loses_nothing() {
    write_if_child();
    let (dir, _alone) = real_dir();
    for round in 0..16 {
        let mut child = spawn_writer("a_kill_around_a_change_of_store", dir.path(), "");
        let mut counts = acknowledged(&mut child);
        // The store is replaced at the start, and after every fourteenth write.
        let seen = if round % 2 == 0 { counts.nth(14) } else { None };
        std::thread::sleep(std::time::Duration::from_millis(round * 2));
        child.kill().and_then(|()| child.wait()).unwrap();
        let promised = counts.last().or(seen).unwrap_or(0);
        assert!(numbered_writes(&open_at(dir.path())) >= promised);
        assert_eq!(stores(dir.path()).len(), 1);
    }
}

#[test]
fn a_store_opens_without_room_for_a_copy_and_loses_nothing_when_it_fills() {
    write_if_child();
    let (dir, _alone) = real_dir();
    numbered_write(&open_at(dir.path()), 0).unwrap();
    let mut child = spawn_writer("a_store_opens_without_room", dir.path(), "trap '' XFSZ; ulimit -f 12000;");
    let promised = acknowledged(&mut child).last().unwrap();
    assert!(child.wait().unwrap().success() && promised > 14);
    assert!(numbered_writes(&open_at(dir.path())) >= promised);
}
