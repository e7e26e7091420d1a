//! Damaged, missing, stale and newer files give an error or the same answer.
//!
//! `AMPHORA_FLIP_STRIDE=1` flips every byte instead of a sample.

use std::fs;
use std::path::{Path, PathBuf};

use amphora_core::{Code, Error, Layout, Result, Uniqueness};
use amphora_disk::FORMAT_VERSION;

use super::amp::{Amp, Log};
use super::rows::{Row, collect, rows, sorted, table};
use crate::{Options, Store};

fn stride(usual: usize) -> usize {
    std::env::var("AMPHORA_FLIP_STRIDE").map_or(usual, |stride| stride.parse().unwrap())
}

/// Leaves segments, a file of deletes and small writes, and gives the live rows.
fn fill(amp: &Amp, layout: &Layout) -> Vec<Row> {
    let (large, small) = (rows(0..40), rows(40..43));
    amp.write(layout, &large, &[]).unwrap();
    amp.write(layout, &small[..2], &large[..6]).unwrap();
    amp.write(layout, &small[2..], &large[6..7]).unwrap();
    amp.flush(amp.now()).unwrap();
    sorted([&large[7..], &small].concat())
}

fn assert_names_damage(error: &Error, path: &str) {
    assert!(error.code == Code::Corrupt && error.message.contains(path), "{path}: {error:?}");
}

#[test]
fn a_flipped_byte_in_a_segment_is_an_error_or_harmless_and_a_check_finds_it() {
    let ((sim, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::PrimaryIndex));
    let live = fill(&amp, &layout);
    let mut log = amp.log();
    for (path, size) in sim.files().into_iter().filter(|(path, _)| path.starts_with("segments")) {
        for offset in (0..size).step_by(stride(11)) {
            assert!(sim.flip_byte(&path, offset));
            let amp = Amp::start(sim.mount(), Options::tiny(), &mut log).unwrap();
            let (view, row) = (amp.view(amp.now()), &live[offset % live.len()]);
            let lookup =
                amp.store.lookup(view, layout.storage, &[row.id.hash], &layout.columns, true).and_then(collect);
            for (answer, expected) in [(lookup, std::slice::from_ref(row)), (amp.read(&layout), &live)] {
                match answer {
                    Ok(found) => assert_eq!(found, expected),
                    Err(error) => assert_names_damage(&error, &format!("AMP 0: \"simulated/{path}\"")),
                }
            }
            assert!(amp.write(&layout, &rows([41]), &[]).is_err());
            assert_names_damage(&amp.check(&layout)[0], &path);
            sim.flip_byte(&path, offset);
        }
    }
}

#[test]
fn upkeep_neither_copies_damage_nor_stops_for_it() {
    let ((sim, amp), damaged, sound) = (Amp::simulated(0), table(1, Uniqueness::None), table(2, Uniqueness::None));
    let all = rows(0..40);
    all.chunks(10).for_each(|rows| amp.write(&damaged, rows, &[]).unwrap());
    let paths = amp.segment_paths();
    all.chunks(10).for_each(|rows| amp.write(&sound, rows, &[]).unwrap());
    sim.flip_byte(&paths[0], 100);
    amp.heartbeat(amp.now(), Vec::new()).unwrap();
    assert_names_damage(&amp.store.upkeep().unwrap_err(), &paths[0]);
    assert!(amp.segment_paths().starts_with(&paths) && amp.segment_paths().len() == paths.len() + 1);

    sim.flip_byte(&paths[0], 100);
    amp.tidy(amp.now());
    assert_eq!((amp.segment_paths().len(), amp.read(&damaged).unwrap()), (2, all));
}

/// Relative to `root`, without the unwritten end of the journal.
fn files_under(root: &Path, folder: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let mut files = vec![(folder.to_owned(), None)];
    for entry in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
        let path = folder.join(entry.file_name());
        if entry.path().is_dir() {
            files.extend(files_under(root, &path));
            continue;
        }
        let mut bytes = fs::read(entry.path()).unwrap();
        if path.extension().is_some_and(|extension| extension == "jnl") {
            bytes.truncate(1 << 16);
            bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).unwrap() + 16);
        }
        files.push((path, Some(bytes)));
    }
    files
}

fn restore(root: &Path, files: &[(PathBuf, Option<Vec<u8>>)]) {
    fs::remove_dir_all(root.join(&files[0].0)).unwrap();
    for (path, bytes) in files {
        match bytes {
            Some(bytes) => fs::write(root.join(path), bytes).unwrap(),
            None => fs::create_dir(root.join(path)).unwrap(),
        }
    }
}

#[test]
fn a_flipped_byte_in_any_real_file_is_an_error_or_harmless() {
    let (dir, layout) = (tempfile::tempdir().unwrap(), table(1, Uniqueness::PrimaryIndex));
    let amp = Amp::real(dir.path(), Options::tiny(), &mut Log::default()).unwrap();
    let (live, log) = (fill(&amp, &layout), amp.log());
    drop(amp);
    let files = files_under(dir.path(), Path::new(""));
    assert!(files.iter().any(|(path, _)| path.ends_with("0.jnl")));
    let mut errors = 0;
    for (path, bytes) in &files {
        let Some(bytes) = bytes else { continue };
        for offset in (0..bytes.len()).step_by(stride(bytes.len() / 24 + 1)) {
            restore(dir.path(), &files);
            let mut flipped = bytes.clone();
            flipped[offset] ^= 0xff;
            fs::write(dir.path().join(path), flipped).unwrap();
            match Amp::real(dir.path(), Options::tiny(), &mut log.clone()).and_then(|amp| amp.read(&layout)) {
                Ok(found) => assert_eq!(found, live, "byte {offset} of {path:?}"),
                Err(error) => {
                    assert_eq!(error.code, Code::Corrupt, "byte {offset} of {path:?}: {error:?}");
                    assert_names_damage(&error, path.iter().next().unwrap().to_str().unwrap());
                    errors += 1;
                }
            }
        }
    }
    assert!(errors > 50);
}

#[test]
fn a_cut_or_missing_segment_is_an_error_that_names_it() {
    let (dir, layout) = (tempfile::tempdir().unwrap(), table(1, Uniqueness::None));
    let amp = Amp::real(dir.path(), Options::tiny(), &mut Log::default()).unwrap();
    amp.write(&layout, &rows(0..20), &[]).unwrap();
    let name = amp.segment_paths().remove(0);
    let path = dir.path().join(&name);
    fs::write(&path, &fs::read(&path).unwrap()[..100]).unwrap();
    assert_names_damage(&amp.read(&layout).unwrap_err(), &name);
    fs::remove_file(&path).unwrap();
    assert!(amp.read(&layout).unwrap_err().message.contains(&name));
}

#[test]
fn a_stale_or_lost_key_value_store_costs_no_segment() {
    let (dir, layout) = (tempfile::tempdir().unwrap(), table(1, Uniqueness::None));
    let open = |log: &Log| Amp::real(dir.path(), Options::tiny(), &mut log.clone());
    let log = open(&Log::default()).unwrap().log();
    let stale = files_under(dir.path(), Path::new("kv"));
    let amp = open(&log).unwrap();
    let (live, log) = (fill(&amp, &layout), amp.log());
    drop(amp);
    let current = files_under(dir.path(), Path::new("kv"));

    restore(dir.path(), &stale);
    assert!(open(&log).err().unwrap().message.contains("is stale"));
    fs::remove_dir_all(dir.path().join("kv")).unwrap();
    assert_names_damage(&open(&log).err().unwrap(), "kv");
    restore(dir.path(), &current);
    assert_eq!(open(&log).unwrap().read(&layout).unwrap(), live);
}

#[test]
fn a_list_from_before_a_merge_does_not_cost_the_merged_segment() {
    let (dir, layout) = (tempfile::tempdir().unwrap(), table(1, Uniqueness::None));
    let open = |log: &Log| Amp::real(dir.path(), Options::tiny(), &mut log.clone()).unwrap();
    let amp = open(&Log::default());
    fill(&amp, &layout);
    let before_merge = files_under(dir.path(), Path::new("kv"));
    amp.tidy(amp.now());
    let (merged, log) = (amp.segment_paths(), amp.log());
    drop(amp);

    restore(dir.path(), &before_merge);
    let amp = open(&log);
    assert!(amp.read(&layout).is_err());
    assert_eq!(amp.segment_paths(), merged);
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let (dir, layout) = (tempfile::tempdir().unwrap(), table(1, Uniqueness::None));
    let amp = Amp::real(dir.path(), Options::tiny(), &mut Log::default()).unwrap();
    fill(&amp, &layout);
    fs::write(amp.store.scratch_dir().join("spill"), "rows").unwrap();
    drop(amp);
    let line = format!(r#"{{"format":{},"role":"something new"}}"#, FORMAT_VERSION + 1);
    fs::write(dir.path().join("IDENTITY"), format!("{line}\n{:08x}\n", crc32fast::hash(line.as_bytes()))).unwrap();
    let before = files_under(dir.path(), Path::new(""));

    let error = Store::open(dir.path(), Options::tiny()).err().unwrap();
    assert_eq!(error.code, Code::BadDirectory);
    assert!(error.message.contains(&format!("has format version {}", FORMAT_VERSION + 1)));
    assert!(files_under(dir.path(), Path::new("")) == before);
}
