//! One fjall database, with two of its habits made safe.
//!
//! A snapshot taken during a write can see half of it, so views are taken only by the writer, between
//! writes. And damage in its journal looks like a torn last write, so it can open cleanly without
//! acknowledged batches. To notice that, write n inserts marker n and deletes marker n-1: a sound
//! store has exactly one marker, and it is not below the last that was synced.

use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use amphora_core::{Error, Result};
use bytes::Bytes;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable};

use crate::files::{damaged, failure};
use crate::fjall_verify::verify;
use crate::kv::{KeyRange, Operation, View};
use crate::{Disk, Durability, Entries};

const MARKER_PREFIX: u8 = 0;
const DATA_PREFIX: u8 = 1;
/// Enough that a store is usually replaced before it has to write any table file.
const MEMTABLE_BYTES: u64 = 16 << 20;
const CACHE_BYTES: u64 = 16 << 20;
/// The least that fjall allows.
const JOURNAL_BYTES: u64 = 64 << 20;
/// About what the journal adds to each operation, and to each batch with its markers.
const OPERATION_BYTES: usize = 22;
const BATCH_BYTES: usize = 86;

pub(crate) struct FjallStore {
    handles: Arc<Handles>,
    marker: u64,
    written_bytes: usize,
}

/// Shared with every view. The folder comes last, so that it outlives fjall's use of it.
struct Handles {
    keyspace: Keyspace,
    database: Database,
    folder: Folder,
}

struct Folder {
    path: PathBuf,
    is_kept: AtomicBool,
    /// Keeps the data directory locked.
    _disk: Disk,
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !*self.is_kept.get_mut()
            && self.path.exists()
            && let Err(cause) = std::fs::remove_dir_all(&self.path)
        {
            tracing::warn!("{}; it will be removed at the next start", failure("remove directory", &self.path, &cause));
        }
    }
}

impl FjallStore {
    /// An empty store, which is not [kept](Self::set_kept) yet. Its first write follows `marker`.
    pub fn create(disk: &Disk, folder: &str, marker: u64) -> Result<Self> {
        Ok(Self { handles: Handles::open(disk, folder, false)?, marker, written_bytes: 0 })
    }

    /// Fails unless it holds every write up to the marker `synced`. Needs no free space.
    pub fn recover(disk: &Disk, folder: &str, synced: u64) -> Result<Self> {
        let path = disk.path_of(folder);
        let missing = || damaged(&path, "Writes that were acknowledged are missing from it.");
        if !path.exists() {
            return Err(missing());
        }
        verify(&path)?;
        let handles = Handles::open(disk, folder, true)?;
        let markers = guarded("open", &path, || {
            // A killed process may have left writes that can be read but would not survive power loss.
            handles.database.persist(PersistMode::SyncData)?;
            let markers = handles.database.snapshot().prefix(&handles.keyspace, [MARKER_PREFIX]);
            markers.take(2).map(|entry| entry.key()).collect::<Result<Vec<_>, _>>()
        })?;
        let [key] = markers.as_slice() else { return Err(missing()) };
        let marker = key[1..].try_into().ok().map(u64::from_be_bytes).filter(|marker| *marker >= synced);
        Ok(Self { handles, marker: marker.ok_or_else(missing)?, written_bytes: 0 })
    }

    /// That of the last write.
    pub fn marker(&self) -> u64 {
        self.marker
    }

    /// About how much this process has added to the journal.
    pub fn written_bytes(&self) -> usize {
        self.written_bytes
    }

    /// Says whether a restart might need the folder. If not, it goes with the last view.
    pub fn set_kept(&self, is_kept: bool) {
        self.handles.folder.is_kept.store(is_kept, Ordering::Relaxed);
    }

    pub fn write(&mut self, operations: Vec<Operation>, durability: Durability) -> Result<()> {
        let Handles { keyspace, database, folder } = &*self.handles;
        let mode = match durability {
            Durability::Lazy => PersistMode::Buffer,
            Durability::Synced => PersistMode::SyncData,
        };
        let mut batch = database.batch().durability(Some(mode));
        self.written_bytes += BATCH_BYTES;
        for (key, value) in operations {
            self.written_bytes += journal_bytes(&key, value.as_deref().unwrap_or_default());
            match value {
                Some(value) => batch.insert(keyspace, data_key(&key), &*value),
                None => batch.remove(keyspace, data_key(&key)),
            }
        }
        batch.remove(keyspace, marker_key(self.marker));
        self.marker += 1;
        batch.insert(keyspace, marker_key(self.marker), []);
        guarded("write to", &folder.path, || batch.commit())
    }

    pub fn view(&self) -> Arc<dyn View> {
        Arc::new(FjallView { snapshot: self.handles.database.snapshot(), handles: self.handles.clone() })
    }
}

impl Handles {
    fn open(disk: &Disk, folder: &str, is_kept: bool) -> Result<Arc<Self>> {
        let folder = Folder { path: disk.path_of(folder), is_kept: is_kept.into(), _disk: disk.clone() };
        let (keyspace, database) = guarded("open", &folder.path, || {
            let builder = Database::builder(&folder.path).cache_size(CACHE_BYTES).max_journaling_size(JOURNAL_BYTES);
            let database = builder.worker_threads(2).open()?;
            let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
            Ok((database.keyspace("data", options)?, database))
        })?;
        Ok(Arc::new(Self { keyspace, database, folder }))
    }
}

struct FjallView {
    snapshot: fjall::Snapshot,
    handles: Arc<Handles>,
}

impl View for FjallView {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let value = self.snapshot.get(&self.handles.keyspace, data_key(key));
        Ok(value.map_err(|cause| explain("read", &self.handles.folder.path, cause))?.map(Bytes::from_owner))
    }

    fn range(&self, (start, end): KeyRange) -> Entries {
        let start = match start {
            Bound::Unbounded => Bound::Included(data_key(&[])),
            bounded => bounded.map(|key| data_key(&key)),
        };
        let handles = self.handles.clone();
        Box::new(self.snapshot.range(&handles.keyspace, (start, end.map(|key| data_key(&key)))).map(move |entry| {
            let (key, value) = entry.into_inner().map_err(|cause| explain("read", &handles.folder.path, cause))?;
            Ok((Bytes::copy_from_slice(&key[1..]), Bytes::from_owner(value)))
        }))
    }
}

pub(crate) fn journal_bytes(key: &[u8], value: &[u8]) -> usize {
    OPERATION_BYTES + key.len() + value.len()
}

fn data_key(key: &[u8]) -> Vec<u8> {
    [&[DATA_PREFIX], key].concat()
}

fn marker_key(marker: u64) -> Vec<u8> {
    [&[MARKER_PREFIX][..], &marker.to_be_bytes()].concat()
}

/// fjall asserts on some fields that it has read from its files without a checksum.
fn guarded<T>(action: &str, path: &Path, work: impl FnOnce() -> fjall::Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    let outcome = outcome.map_err(|_| damaged(path, "The key-value store failed a check of its own."))?;
    outcome.map_err(|cause| explain(action, path, cause))
}

/// Not by the system's error number: some errors are wrapped and lose it, and a damaged offset earns one.
fn is_from_decoding(cause: &std::io::Error) -> bool {
    use std::io::ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof};
    matches!(cause.kind(), InvalidData | InvalidInput | Other | UnexpectedEof)
}

fn explain(action: &str, path: &Path, cause: fjall::Error) -> Error {
    match cause {
        fjall::Error::Io(cause) | fjall::Error::Storage(fjall::LsmError::Io(cause)) if !is_from_decoding(&cause) => {
            failure(action, path, &cause)
        }
        fjall::Error::Poisoned => failure(action, path, &std::io::Error::other("an earlier write failed")),
        fjall::Error::Locked => failure(action, path, &std::io::Error::other("it is still open")),
        other => damaged(path, format!("The key-value store reports {other:?}.")),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind};

    use amphora_core::Code;

    use super::*;

    #[test]
    fn a_full_disk_is_not_taken_for_damage_nor_a_wild_offset_for_a_faulty_disk() {
        const EIO: i32 = 5;
        const EINVAL: i32 = 22;
        let code = |cause| explain("open", Path::new("kv"), fjall::Error::Storage(fjall::LsmError::Io(cause))).code;
        assert_eq!(code(io::Error::new(ErrorKind::StorageFull, "wrapped")), Code::DiskFull);
        assert_eq!(code(io::Error::from_raw_os_error(EIO)), Code::Io);
        assert_eq!(code(io::Error::from_raw_os_error(EINVAL)), Code::Corrupt);
    }
}
