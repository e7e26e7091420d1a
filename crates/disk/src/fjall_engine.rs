//! The key-value store on a real disk: a series of fjall stores, of which one is current.
//!
//! fjall keeps 64 MB of journal, and replays it at open, however little of it is still live. So once a
//! store is mostly history, its live entries are copied into the next *generation*. That also happens
//! at each open: after a failed sync, the kernel may serve bytes that it will never write.
//!
//! The file `kv/current` names the generation, and the marker of its last synced write. A new
//! generation is durable before it is named there, and the old one is removed only after.

use std::fs::File;
use std::io;
use std::ops::Bound::Unbounded;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use amphora_core::{Code, Result};

use crate::files::{damaged, failure};
use crate::fjall_store::{FjallStore, journal_bytes};
use crate::kv::{Engine, Operation, View};
use crate::{Disk, Durability};

const FOLDER: &str = "kv";
const CURRENT_FILE: &str = "kv/current";
const STORE_PREFIX: &str = "store-";

/// How much is written before a new generation is considered: while writes go on, and when they pause.
const BUSY_HISTORY_BYTES: usize = 4 << 20;
const IDLE_HISTORY_BYTES: usize = 64 << 10;
/// Writes wait for the copy, so a store with more live data than this is left to fjall until it shrinks.
const MAX_COPY_BYTES: usize = 16 << 20;
const COPY_BATCH_BYTES: usize = 1 << 20;

pub(crate) struct FjallEngine {
    store: FjallStore,
    generation: u64,
    /// The store's written bytes when a new generation was last considered.
    considered_at: usize,
    current: CurrentFile,
    disk: Disk,
}

impl FjallEngine {
    pub(crate) fn open(disk: Disk) -> Result<Self> {
        disk.create_dir(FOLDER)?;
        if !disk.path_of(CURRENT_FILE).exists() && store_folders(&disk)?.is_empty() {
            disk.replace(CURRENT_FILE, &encode(0, 0))?;
        }
        let (current, generation, synced) = CurrentFile::open(&disk)?;
        if generation == 0 {
            remove_other_stores(&disk, 0)?;
            let store = build(&disk, 1, None)?;
            current.switch_to(1, &store)?;
            return Ok(Self { store, generation: 1, considered_at: 0, current, disk });
        }

        let store = FjallStore::recover(&disk, &folder_of(generation), synced)?;
        // A killed process may have named this generation without syncing the name.
        current.switch_to(generation, &store)?;
        remove_other_stores(&disk, generation)?;
        let mut engine = Self { store, generation, considered_at: 0, current, disk };
        match engine.build_next() {
            Ok(next) => engine.replace_store(next)?,
            // The node has to start before it can give any space back.
            Err(error) if error.code == Code::DiskFull => tracing::warn!("{error}"),
            Err(error) => return Err(error),
        }
        Ok(engine)
    }

    /// A failure leaves the current store as it was.
    fn build_next(&self) -> Result<FjallStore> {
        build(&self.disk, self.generation + 1, Some(&self.store))
    }

    /// After a failure either store may be the one that is named, so neither may be written.
    fn replace_store(&mut self, next: FjallStore) -> Result<()> {
        self.current.switch_to(self.generation + 1, &next)?;
        self.generation += 1;
        self.considered_at = next.written_bytes();
        std::mem::replace(&mut self.store, next).set_kept(false);
        Ok(())
    }

    fn is_mostly_history(&self) -> Result<bool> {
        let (limit, mut live) = (MAX_COPY_BYTES.min(self.store.written_bytes() / 2), 0);
        for entry in self.store.view().range((Unbounded, Unbounded)) {
            let (key, value) = entry?;
            live += journal_bytes(&key, &value);
            if live > limit {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Engine for FjallEngine {
    fn write(&mut self, operations: Vec<Operation>, durability: Durability) -> Result<()> {
        self.store.write(operations, durability)?;
        match durability {
            Durability::Lazy => Ok(()),
            // Not synced itself: a marker that lags only makes the check at open less strict.
            Durability::Synced => self.current.note(self.generation, &self.store),
        }
    }

    fn view(&self) -> Arc<dyn View> {
        self.store.view()
    }

    fn shed_history(&mut self, is_idle: bool) -> Result<bool> {
        let written = self.store.written_bytes();
        if written - self.considered_at < if is_idle { IDLE_HISTORY_BYTES } else { BUSY_HISTORY_BYTES } {
            return Ok(false);
        }
        // After a look while busy, the next pause still gets one.
        self.considered_at = if is_idle { written } else { written - IDLE_HISTORY_BYTES };
        match self.is_mostly_history().and_then(|is_due| is_due.then(|| self.build_next()).transpose()) {
            Ok(Some(next)) => self.replace_store(next).map(|()| true),
            Ok(None) => Ok(false),
            Err(error) => {
                tracing::warn!("the key-value store keeps its history for now: {error}");
                Ok(false)
            }
        }
    }
}

/// A durable store with the live entries of `source`.
fn build(disk: &Disk, generation: u64, source: Option<&FjallStore>) -> Result<FjallStore> {
    let folder = folder_of(generation);
    // What an earlier attempt failed to remove must not be taken up again.
    remove_folder(disk, &folder)?;
    let mut store = FjallStore::create(disk, &folder, source.map_or(0, FjallStore::marker))?;
    let (mut operations, mut bytes) = (Vec::new(), 0);
    for entry in source.into_iter().flat_map(|source| source.view().range((Unbounded, Unbounded))) {
        let (key, value) = entry?;
        bytes += journal_bytes(&key, &value);
        operations.push((key.into(), Some(value)));
        if bytes >= COPY_BATCH_BYTES {
            store.write(std::mem::take(&mut operations), Durability::Lazy)?;
            bytes = 0;
        }
    }
    store.write(operations, Durability::Synced)?;
    let path = disk.path_of(&folder);
    sync_folders(&path).map_err(|cause| failure("sync directory", &path, &cause))?;
    disk.sync_dir(FOLDER)?;
    Ok(store)
}

fn sync_folders(path: &Path) -> io::Result<()> {
    for entry in std::fs::read_dir(path)? {
        let path = entry?.path();
        if path.is_dir() {
            sync_folders(&path)?;
        }
    }
    File::open(path)?.sync_all()
}

fn folder_of(generation: u64) -> String {
    format!("{FOLDER}/{STORE_PREFIX}{generation}")
}

fn store_folders(disk: &Disk) -> Result<Vec<String>> {
    let names = disk.list(FOLDER)?.into_iter().filter(|name| name.starts_with(STORE_PREFIX));
    Ok(names.map(|name| format!("{FOLDER}/{name}")).collect())
}

fn remove_other_stores(disk: &Disk, generation: u64) -> Result<()> {
    let mut others = store_folders(disk)?.into_iter().filter(|folder| *folder != folder_of(generation));
    others.try_for_each(|folder| remove_folder(disk, &folder))
}

fn remove_folder(disk: &Disk, folder: &str) -> Result<()> {
    let path = disk.path_of(folder);
    match std::fs::remove_dir_all(&path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(failure("remove directory", &path, &cause)),
        _ => Ok(()),
    }
}

/// Overwritten in place, which is atomic as it lies within one sector. Generation 0 means no store yet.
struct CurrentFile {
    file: File,
    path: Box<Path>,
}

impl CurrentFile {
    /// With the generation and the marker that it holds.
    fn open(disk: &Disk) -> Result<(Self, u64, u64)> {
        let (path, bytes) = (disk.path_of(CURRENT_FILE), disk.open(CURRENT_FILE)?.read_all()?);
        let (generation, marker) = decode(&bytes).ok_or_else(|| damaged(&path, "Its checksum does not match."))?;
        let file = File::options().write(true).open(&path).map_err(|cause| failure("open file", &path, &cause))?;
        Ok((Self { file, path: path.into() }, generation, marker))
    }

    fn note(&self, generation: u64, store: &FjallStore) -> Result<()> {
        let written = self.file.write_all_at(&encode(generation, store.marker()), 0);
        written.map_err(|cause| failure("write file", &self.path, &cause))
    }

    fn switch_to(&self, generation: u64, store: &FjallStore) -> Result<()> {
        store.set_kept(true);
        self.note(generation, store)?;
        self.file.sync_data().map_err(|cause| failure("sync file", &self.path, &cause))
    }
}

fn encode(generation: u64, marker: u64) -> Vec<u8> {
    let fields = [generation.to_le_bytes(), marker.to_le_bytes()].concat();
    [&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat()
}

fn decode(bytes: &[u8]) -> Option<(u64, u64)> {
    let (generation, rest) = bytes.split_first_chunk()?;
    let (generation, marker) = (u64::from_le_bytes(*generation), u64::from_le_bytes(*rest.first_chunk()?));
    (encode(generation, marker) == bytes).then_some((generation, marker))
}
