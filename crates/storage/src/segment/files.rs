//! The folder of segments, and the cache of what has been decoded from them.
//!
//! A file is opened for each read that misses the cache, so no descriptors are held between reads.

use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use amphora_core::{AmpId, Code, Error, Result};
use amphora_disk::{Disk, FileReader, FileWriter};
use arrow::array::ArrayRef;
use quick_cache::sync::{Cache, DefaultLifecycle};
use serde::{Deserialize, Serialize};

use super::{Footer, Span};
use crate::Options;

const FOLDER: &str = "segments";
const SUFFIX: &str = ".parquet";
/// Few, because nothing heavier than one shard's share is cached.
const CACHE_SHARDS: usize = 4;
const TYPICAL_ITEM_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FileId(u64);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Item {
    Footer,
    /// By its position in the file.
    Column(usize, Span),
}

#[derive(Clone)]
pub(super) enum Cached {
    Footer(Arc<Footer>),
    Column(ArrayRef),
}

type Key = (FileId, Item);

#[derive(Clone)]
pub(super) struct Weigher;

impl quick_cache::Weighter<Key, Cached> for Weigher {
    fn weight(&self, _: &Key, cached: &Cached) -> u64 {
        match cached {
            Cached::Footer(footer) => footer.weight as u64,
            Cached::Column(column) => column.get_array_memory_size() as u64,
        }
    }
}

pub(crate) struct Files {
    pub options: Options,
    /// Unknown while the directory is blank.
    pub amp: OnceLock<AmpId>,
    disk: Disk,
    next_id: AtomicU64,
    /// With an unseeded hasher, so that a simulation evicts alike every time.
    pub(super) cache: Cache<Key, Cached, Weigher, BuildHasherDefault<DefaultHasher>>,
}

impl Files {
    pub fn exist(disk: &Disk) -> Result<bool> {
        disk.create_dir(FOLDER)?;
        Ok(disk.list(FOLDER)?.iter().any(|name| name.ends_with(SUFFIX)))
    }

    /// Removes every segment that is not `listed`: what a crash left half written or half removed.
    pub fn open(disk: Disk, options: Options, listed: &[FileId]) -> Result<Arc<Self>> {
        disk.create_dir(FOLDER)?;
        let listed: std::collections::BTreeSet<_> = listed.iter().map(|id| id.0).collect();
        let mut highest = listed.last().copied().unwrap_or(0);
        for name in disk.list(FOLDER)? {
            let Some(id) = name.strip_suffix(SUFFIX).and_then(|id| id.parse().ok()) else { continue };
            highest = highest.max(id);
            if !listed.contains(&id) {
                disk.remove(&path(FileId(id)))?;
            }
        }
        let sizing = quick_cache::OptionsBuilder::new()
            .shards(CACHE_SHARDS)
            .weight_capacity(options.cache_bytes as u64)
            .estimated_items_capacity((options.cache_bytes / TYPICAL_ITEM_BYTES).max(256))
            .build()
            .map_err(Error::internal)?;
        let cache = Cache::with_options(sizing, Weigher, Default::default(), DefaultLifecycle::default());
        Ok(Arc::new(Self { options, amp: OnceLock::new(), disk, next_id: AtomicU64::new(highest + 1), cache }))
    }

    /// Makes the names of finished segments durable.
    pub fn sync_names(&self) -> Result<()> {
        self.disk.sync_dir(FOLDER).map_err(|error| self.here(error))
    }

    /// Names this AMP in an error.
    pub fn here(&self, error: Error) -> Error {
        match self.amp.get() {
            Some(amp) => error.within(format_args!("AMP {amp}")),
            None => error,
        }
    }

    pub(super) fn damaged(&self, id: FileId, detail: impl Into<String>) -> Error {
        let message = format!("\"{}\" is damaged", self.disk.path_of(&path(id)).display());
        Error::new(Code::Corrupt, message).with_detail(detail)
    }

    pub(super) fn new_id(&self) -> FileId {
        FileId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn create(&self, id: FileId) -> Result<FileWriter> {
        self.disk.create(&path(id))
    }

    pub(super) fn reader(&self, id: FileId) -> Result<FileReader> {
        self.disk.open(&path(id))
    }

    pub(super) fn remove(&self, id: FileId) {
        self.cache.retain(|(file, _), _| *file != id);
        if let Err(error) = self.disk.remove(&path(id)) {
            tracing::warn!("{error}; it will be removed at the next start");
        }
    }
}

fn path(id: FileId) -> String {
    format!("{FOLDER}/{:010}{SUFFIX}", id.0)
}
