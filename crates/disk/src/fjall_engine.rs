//! The key-value store on a real disk.
//!
//! Two habits of fjall's are made safe here. A snapshot taken during a write can see half of it, so
//! snapshots are taken only by the writer, between writes. And damage in its journal looks like a
//! torn last write, so it can open cleanly without acknowledged batches. To notice that, write n
//! inserts marker n and deletes marker n-1, and after a sync n goes into a file beside the store.
//! A sound store has exactly one marker, not below the number in that file.

use std::fs::File;
use std::ops::Bound;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use amphora_core::{Error, Result};
use bytes::Bytes;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable};

use crate::files::{damaged, failure};
use crate::kv::{Engine, KeyRange, Operation, View};
use crate::{Disk, Durability, Entries};

const FOLDER: &str = "kv";
const STORE: &str = "kv/store";
const SYNCED_FILE: &str = "kv/synced";
/// In the file until the store is fully created, so that a half-made store is never taken for a damaged one.
const CREATING: u64 = u64::MAX;

const MARKER_PREFIX: u8 = 0;
const DATA_PREFIX: u8 = 1;
/// Small, because scans step over every dead key in the memtable.
const MEMTABLE_BYTES: u64 = 4 << 20;
const CACHE_BYTES: u64 = 16 << 20;
/// The least that fjall allows. It bounds what is replayed at open.
const JOURNAL_BYTES: u64 = 64 << 20;

pub(crate) struct FjallEngine {
    keyspace: Keyspace,
    database: Database,
    marker: u64,
    synced_file: File,
    path: Arc<Path>,
    /// Last, so that the directory stays locked until fjall has let go of it.
    _disk: Disk,
}

impl FjallEngine {
    pub(crate) fn open(disk: Disk) -> Result<Self> {
        let path: Arc<Path> = disk.path_of(STORE).into();
        let synced_path = disk.path_of(SYNCED_FILE);
        disk.create_dir(FOLDER)?;
        if !synced_path.exists() && !path.exists() {
            disk.replace(SYNCED_FILE, &encode_count(CREATING))?;
        }
        let synced = decode_count(&disk.open(SYNCED_FILE)?.read_all()?)
            .ok_or_else(|| damaged(&synced_path, "Its checksum does not match."))?;
        if synced == CREATING && path.exists() {
            std::fs::remove_dir_all(&path).map_err(|cause| failure("remove directory", &path, &cause))?;
        }

        let explain = |cause| explain("open", &path, cause);
        let recover = || {
            Database::builder(&path).cache_size(CACHE_BYTES).max_journaling_size(JOURNAL_BYTES).worker_threads(2).open()
        };
        // fjall asserts on some fields of its journal before it has verified their checksum.
        let recovered = std::panic::catch_unwind(recover).map_err(|_| damaged(&path, "It could not be recovered."))?;
        let database = recovered.map_err(explain)?;
        let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
        let keyspace = database.keyspace("data", options).map_err(explain)?;

        let markers = database.snapshot().prefix(&keyspace, [MARKER_PREFIX]).take(2).map(|entry| entry.key());
        let markers = markers.collect::<Result<Vec<_>, _>>().map_err(explain)?;
        let marker = match markers.as_slice() {
            [] if synced == CREATING => Some(0),
            [key] => key[1..].try_into().ok().map(u64::from_be_bytes).filter(|marker| *marker >= synced),
            _ => None,
        };
        let marker = marker.ok_or_else(|| damaged(&path, "Writes that were acknowledged are missing from it."))?;

        let synced_file = File::options().write(true).open(&synced_path);
        let synced_file = synced_file.map_err(|cause| failure("open file", &synced_path, &cause))?;
        let mut engine = Self { keyspace, database, marker, synced_file, path, _disk: disk.clone() };
        // A killed process may have left writes that can be read but would not survive power loss.
        engine.write(Vec::new(), Durability::Synced)?;
        if synced == CREATING {
            disk.sync_dir(FOLDER)?;
        }
        engine.synced_file.sync_data().map_err(|cause| failure("sync file", &synced_path, &cause))?;
        Ok(engine)
    }
}

impl Engine for FjallEngine {
    fn write(&mut self, operations: Vec<Operation>, durability: Durability) -> Result<()> {
        let mode = match durability {
            Durability::Lazy => PersistMode::Buffer,
            Durability::Synced => PersistMode::SyncData,
        };
        let mut batch = self.database.batch().durability(Some(mode));
        for (key, value) in operations {
            match value {
                Some(value) => batch.insert(&self.keyspace, data_key(&key), &*value),
                None => batch.remove(&self.keyspace, data_key(&key)),
            }
        }
        batch.remove(&self.keyspace, marker_key(self.marker));
        self.marker += 1;
        batch.insert(&self.keyspace, marker_key(self.marker), []);
        batch.commit().map_err(|cause| explain("write to", &self.path, cause))?;
        if durability == Durability::Synced {
            // Not synced itself: a number that lags only makes the check at open less strict.
            let noted = self.synced_file.write_all_at(&encode_count(self.marker), 0);
            noted.map_err(|cause| failure("write to", &self.path, &cause))?;
        }
        Ok(())
    }

    fn view(&self) -> Arc<dyn View> {
        Arc::new(FjallView {
            snapshot: self.database.snapshot(),
            keyspace: self.keyspace.clone(),
            path: self.path.clone(),
        })
    }
}

struct FjallView {
    snapshot: fjall::Snapshot,
    keyspace: Keyspace,
    path: Arc<Path>,
}

impl View for FjallView {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let value = self.snapshot.get(&self.keyspace, data_key(key));
        Ok(value.map_err(|cause| explain("read", &self.path, cause))?.map(Bytes::from_owner))
    }

    fn range(&self, (start, end): KeyRange) -> Entries {
        let start = match start {
            Bound::Unbounded => Bound::Included(data_key(&[])),
            bounded => bounded.map(|key| data_key(&key)),
        };
        let path = self.path.clone();
        Box::new(self.snapshot.range(&self.keyspace, (start, end.map(|key| data_key(&key)))).map(move |entry| {
            let (key, value) = entry.into_inner().map_err(|cause| explain("read", &path, cause))?;
            Ok((Bytes::copy_from_slice(&key[1..]), Bytes::from_owner(value)))
        }))
    }
}

fn data_key(key: &[u8]) -> Vec<u8> {
    [&[DATA_PREFIX], key].concat()
}

fn marker_key(marker: u64) -> Vec<u8> {
    [&[MARKER_PREFIX][..], &marker.to_be_bytes()].concat()
}

fn encode_count(count: u64) -> Vec<u8> {
    let count = count.to_le_bytes();
    [&count[..], &crc32fast::hash(&count).to_le_bytes()].concat()
}

fn decode_count(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.first_chunk()?)).filter(|count| encode_count(*count) == bytes)
}

fn explain(action: &str, path: &Path, cause: fjall::Error) -> Error {
    match cause {
        // An error that did not come from the operating system came from decoding.
        fjall::Error::Io(cause) | fjall::Error::Storage(fjall::LsmError::Io(cause))
            if cause.raw_os_error().is_some() =>
        {
            failure(action, path, &cause)
        }
        fjall::Error::Poisoned => failure(action, path, &std::io::Error::other("an earlier write failed")),
        fjall::Error::Locked => failure(action, path, &std::io::Error::other("it is still open")),
        other => damaged(path, format!("The key-value store reports {other:?}.")),
    }
}
