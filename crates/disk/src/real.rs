//! A directory of the operating system's.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use amphora_core::{Code, Error, Result};

use crate::files::{Backend, Sink, Source, failure};
use crate::fjall_engine::FjallEngine;
use crate::{Disk, Kv};

pub(crate) struct RealDisk {
    root: PathBuf,
    /// The directory itself is locked, so there is no lock file to delete by mistake or to leave behind.
    _lock: File,
}

impl RealDisk {
    pub(crate) fn lock(root: &Path) -> Result<Self> {
        let root = std::path::absolute(root).map_err(|cause| failure("find directory", root, &cause))?;
        create_durably(&root).map_err(|cause| failure("create directory", &root, &cause))?;
        let lock = File::open(&root).map_err(|cause| failure("open directory", &root, &cause))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { root, _lock: lock }),
            Err(TryLockError::Error(cause)) => Err(failure("lock directory", &root, &cause)),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                Code::BadDirectory,
                format!("data directory \"{}\" is locked: it is in use by another process", root.display()),
            )),
        }
    }
}

fn create_durably(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    if !parent.exists() {
        create_durably(parent)?;
    }
    // Recursive, so as not to mind a sibling node that creates the same parent at the same moment.
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    File::open(parent)?.sync_all()
}

impl Backend for RealDisk {
    fn root(&self) -> &Path {
        &self.root
    }

    fn is_simulated(&self) -> bool {
        false
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn Sink>> {
        Ok(Box::new(File::create(self.root.join(path))?))
    }

    fn open(&self, path: &str) -> io::Result<(Arc<dyn Source>, u64)> {
        let file = File::open(self.root.join(path))?;
        let size = file.metadata()?.len();
        Ok((Arc::new(file), size))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(path))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        fs::read_dir(self.root.join(dir))?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create_dir(&self, dir: &str) -> io::Result<()> {
        fs::create_dir_all(self.root.join(dir))
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        File::open(self.root.join(dir))?.sync_all()
    }

    fn open_kv(self: Arc<Self>) -> Result<Kv> {
        Kv::with_writer_thread(Box::new(FjallEngine::open(Disk(self))?))
    }
}

impl Sink for File {
    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}

impl Source for File {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }
}
