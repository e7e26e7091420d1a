//! A disk in memory that keeps only the promises that a real one makes, and fails on demand.
//!
//! Power loss keeps what was synced. Of the rest, each name may be there or not, each file is cut
//! anywhere and may end in rubbish, and the key-value store keeps some prefix of its writes. Every
//! choice comes from the seed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use amphora_core::{Error, Result};
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::files::{Backend, Sink, Source, parent_of};
use crate::kv::{Engine, KeyRange, Operation, View};
use crate::{Disk, Durability, Entries, Kv};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Writes fail, perhaps part way.
    Full,
    /// Syncs fail, and what they were to cover may or may not last.
    SyncFails,
    /// Syncs report success and do nothing. No program survives this; it shows that a test can fail.
    SyncIgnored,
    /// The power goes at the given write or sync, counted from 0, which may be in the middle of blocking code.
    PowerLossAfter(u32),
}

type Map = BTreeMap<Vec<u8>, Bytes>;
type Inode = Arc<Mutex<Contents>>;

#[derive(Clone, Default)]
struct Contents {
    bytes: Vec<u8>,
    synced: usize,
}

struct State {
    rng: SmallRng,
    /// Handles from an earlier life fail, as their process is gone.
    life: u64,
    fault: Option<Fault>,
    dirs: BTreeSet<String>,
    names: BTreeMap<String, Inode>,
    synced_names: BTreeMap<String, Inode>,
    kv: Arc<Map>,
    /// The store as it was after the last sync, and after each write since.
    kv_fallbacks: Vec<Arc<Map>>,
}

/// The hardware, which outlives the processes that [`mount`](Self::mount) it. Clones share it.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: SmallRng::seed_from_u64(seed),
            life: 0,
            fault: None,
            dirs: BTreeSet::new(),
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            kv: Arc::default(),
            kv_fallbacks: vec![Arc::default()],
        })))
    }

    /// Starts a process on this disk, killing the one before.
    pub fn mount(&self) -> Disk {
        self.kill();
        Disk(Arc::new(Mount { disk: self.clone(), life: self.0.lock().life }))
    }

    /// Like `kill -9`: every handle stops working. Unsynced writes stay, and stay unsynced.
    pub fn kill(&self) {
        self.0.lock().life += 1;
    }

    /// Power loss: every handle stops working, and unsynced writes are dropped or torn.
    pub fn crash(&self) {
        self.0.lock().lose_power();
    }

    /// Holds until it is replaced.
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.0.lock().fault = fault;
    }

    /// A separate disk with the same contents, like a backup.
    pub fn duplicate(&self) -> Self {
        let mut state = self.0.lock();
        let copy = Self::new(state.rng.random());
        let mut target = copy.0.lock();
        for (name, inode) in &state.names {
            let bytes = inode.lock().bytes.clone();
            target.names.insert(name.clone(), Arc::new(Mutex::new(Contents { synced: bytes.len(), bytes })));
        }
        target.synced_names = target.names.clone();
        (target.dirs, target.kv, target.kv_fallbacks) = (state.dirs.clone(), state.kv.clone(), vec![state.kv.clone()]);
        drop(target);
        copy
    }

    /// Every file's path and size.
    pub fn files(&self) -> Vec<(String, usize)> {
        self.0.lock().names.iter().map(|(name, inode)| (name.clone(), inode.lock().bytes.len())).collect()
    }

    /// Inverts one byte of a file, and says whether there was such a byte.
    pub fn flip_byte(&self, path: &str, offset: usize) -> bool {
        let inode = self.0.lock().names.get(path).cloned();
        inode.is_some_and(|inode| inode.lock().bytes.get_mut(offset).map(|byte| *byte = !*byte).is_some())
    }
}

impl State {
    fn lose_power(&mut self) {
        self.life += 1;
        let paths: BTreeSet<_> = self.names.keys().chain(self.synced_names.keys()).cloned().collect();
        let mut survivors = BTreeMap::new();
        for path in paths {
            let names = if self.rng.random() { &self.names } else { &self.synced_names };
            let Some(inode) = names.get(&path) else { continue };
            let Contents { mut bytes, synced } = inode.lock().clone();
            bytes.truncate(self.rng.random_range(synced..=bytes.len()));
            let sound = self.rng.random_range(synced..=bytes.len());
            bytes[sound..].fill(self.rng.random());
            survivors.insert(path, Arc::new(Mutex::new(Contents { synced: bytes.len(), bytes })));
        }
        (self.names, self.synced_names) = (survivors.clone(), survivors);
        self.kv = self.kv_fallbacks[self.rng.random_range(0..self.kv_fallbacks.len())].clone();
        self.kv_fallbacks = vec![self.kv.clone()];
    }

    fn check_space(&self) -> io::Result<()> {
        if self.fault == Some(Fault::Full) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    /// Whether a sync takes effect.
    fn attempt_sync(&self) -> io::Result<bool> {
        match self.fault {
            Some(Fault::SyncFails) => Err(io::Error::other("input/output error")),
            fault => Ok(fault != Some(Fault::SyncIgnored)),
        }
    }

    fn sync_kv(&mut self) -> io::Result<()> {
        if self.attempt_sync()? {
            self.kv_fallbacks = vec![self.kv.clone()];
        }
        Ok(())
    }

    fn check_dir(&self, dir: &str) -> io::Result<()> {
        if dir.is_empty() || self.dirs.contains(dir) { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }
}

#[derive(Clone)]
struct Mount {
    disk: SimDisk,
    life: u64,
}

impl Mount {
    fn reading(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.disk.0.lock();
        if state.life == self.life { Ok(state) } else { Err(io::Error::other("the process has crashed")) }
    }

    fn writing(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.reading()?;
        if let Some(Fault::PowerLossAfter(steps)) = state.fault {
            state.fault = steps.checked_sub(1).map(Fault::PowerLossAfter);
            if steps == 0 {
                state.lose_power();
            }
        }
        drop(state);
        self.reading()
    }

    fn write_kv(&self, operations: Vec<Operation>, durability: Durability) -> io::Result<()> {
        let mut state = self.writing()?;
        let space = state.check_space();
        // A write that reports a full disk may have got there all the same.
        if space.is_ok() || state.rng.random() {
            let map = Arc::make_mut(&mut state.kv);
            for (key, value) in operations {
                match value {
                    Some(value) => map.insert(key, value),
                    None => map.remove(&key),
                };
            }
            let written = state.kv.clone();
            state.kv_fallbacks.push(written);
        }
        drop(state);
        space?;
        match durability {
            Durability::Lazy => Ok(()),
            Durability::Synced => self.writing()?.sync_kv(),
        }
    }
}

impl Backend for Mount {
    fn root(&self) -> &Path {
        Path::new("simulated")
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn Sink>> {
        let mut state = self.writing()?;
        state.check_dir(parent_of(path))?;
        state.check_space()?;
        let inode = Inode::default();
        state.names.insert(path.into(), inode.clone());
        Ok(Box::new(OpenFile { mount: self.clone(), inode }))
    }

    fn open(&self, path: &str) -> io::Result<(Arc<dyn Source>, u64)> {
        let inode = self.reading()?.names.get(path).cloned().ok_or(io::ErrorKind::NotFound)?;
        let size = inode.lock().bytes.len() as u64;
        Ok((Arc::new(OpenFile { mount: self.clone(), inode }), size))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        Ok(self.writing()?.names.remove(path).map(drop).ok_or(io::ErrorKind::NotFound)?)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.writing()?;
        let inode = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        state.names.insert(to.into(), inode);
        Ok(())
    }

    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let state = self.reading()?;
        state.check_dir(dir)?;
        let paths = state.names.keys().chain(&state.dirs).filter(|path| parent_of(path) == dir);
        Ok(paths.map(|path| path[dir.len()..].trim_start_matches('/').to_owned()).collect())
    }

    fn create_dir(&self, dir: &str) -> io::Result<()> {
        self.writing()?.dirs.insert(dir.into());
        Ok(())
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        let mut state = self.writing()?;
        state.check_dir(dir)?;
        if state.attempt_sync()? {
            let State { names, synced_names, .. } = &mut *state;
            synced_names.retain(|path, _| parent_of(path) != dir);
            let current = names.iter().filter(|(path, _)| parent_of(path) == dir);
            synced_names.extend(current.map(|(path, inode)| (path.clone(), inode.clone())));
        }
        Ok(())
    }

    fn open_kv(self: Arc<Self>) -> Result<Kv> {
        self.writing().and_then(|mut state| state.sync_kv()).map_err(|cause| Error::io("open the store", &cause))?;
        let disk = self.disk.clone();
        Ok(Kv::simulated(Box::new(Mount::clone(&self)), move || {
            let rng = &mut disk.0.lock().rng;
            let longest_ms = if rng.random_ratio(1, 30) { 200 } else { 4 };
            Duration::from_millis(rng.random_range(0..=longest_ms))
        }))
    }
}

impl Engine for Mount {
    fn write(&mut self, operations: Vec<Operation>, durability: Durability) -> Result<()> {
        self.write_kv(operations, durability).map_err(|cause| Error::io("write to the store", &cause))
    }

    fn view(&self) -> Arc<dyn View> {
        self.disk.0.lock().kv.clone()
    }
}

impl View for Map {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(BTreeMap::get(self, key).cloned())
    }

    fn range(&self, range: KeyRange) -> Entries {
        // Not given the end, which makes it panic if that is before the start.
        let from_start = BTreeMap::range(self, (range.0.clone(), std::ops::Bound::Unbounded));
        let entries = from_start.take_while(|(key, _)| range.contains(*key));
        Box::new(entries.map(|(key, value)| Ok((key.clone().into(), value.clone()))).collect::<Vec<_>>().into_iter())
    }
}

struct OpenFile {
    mount: Mount,
    inode: Inode,
}

impl Write for OpenFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.mount.writing()?;
        let space = state.check_space();
        let length = if space.is_ok() { bytes.len() } else { state.rng.random_range(0..=bytes.len()) };
        self.inode.lock().bytes.extend_from_slice(&bytes[..length]);
        space.map(|()| length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for OpenFile {
    fn sync(&mut self) -> io::Result<()> {
        if self.mount.writing()?.attempt_sync()? {
            let mut contents = self.inode.lock();
            contents.synced = contents.bytes.len();
        }
        Ok(())
    }
}

impl Source for OpenFile {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        drop(self.mount.reading()?);
        let contents = self.inode.lock();
        let part = contents.bytes.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(part.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}
