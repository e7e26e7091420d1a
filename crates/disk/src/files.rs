//! File operations, with every sync spelled out.
//!
//! A new file survives power loss only after both [`FileWriter::sync`] and [`Disk::sync_dir`] on its
//! folder. Removals and renames need the latter too. Paths are relative to the data directory, with
//! `/` between their parts; the directory itself is `""`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use bytes::Bytes;

use crate::Kv;
use crate::real::RealDisk;

pub(crate) trait Backend: Send + Sync {
    fn root(&self) -> &Path;
    fn is_simulated(&self) -> bool;
    fn create(&self, path: &str) -> io::Result<Box<dyn Sink>>;
    fn open(&self, path: &str) -> io::Result<(Arc<dyn Source>, u64)>;
    fn remove(&self, path: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn list(&self, dir: &str) -> io::Result<Vec<String>>;
    fn create_dir(&self, dir: &str) -> io::Result<()>;
    fn sync_dir(&self, dir: &str) -> io::Result<()>;
    fn open_kv(self: Arc<Self>) -> Result<Kv>;
}

pub(crate) trait Sink: Write + Send + Sync {
    fn sync(&mut self) -> io::Result<()>;
}

pub(crate) trait Source: Send + Sync {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

/// One process's hold on a data directory. Cheap to clone. Its calls block.
#[derive(Clone)]
pub struct Disk(pub(crate) Arc<dyn Backend>);

impl Disk {
    /// Creates the directory if need be, and locks it until the last clone and its [`Kv`] are gone.
    pub fn real(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(Arc::new(RealDisk::lock(path.as_ref())?)))
    }

    pub fn is_simulated(&self) -> bool {
        self.0.is_simulated()
    }

    /// Runs blocking work off the async threads or, on a simulated disk, in place. Once this has been
    /// polled, the work runs to its end even if the future is dropped.
    pub async fn unblock<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        if self.is_simulated() {
            return work();
        }
        tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
    }

    /// The full path, for messages and for scratch files that need not survive.
    pub fn path_of(&self, path: &str) -> PathBuf {
        if path.is_empty() { self.0.root().to_owned() } else { self.0.root().join(path) }
    }

    /// Starts an empty file, in place of any other of that name.
    pub fn create(&self, path: &str) -> Result<FileWriter> {
        let sink = self.0.create(path).map_err(|cause| self.failure("create file", path, &cause))?;
        Ok(FileWriter { sink, path: self.path_of(path) })
    }

    /// The reader goes on working after the file is removed.
    pub fn open(&self, path: &str) -> Result<FileReader> {
        let (source, size) = self.0.open(path).map_err(|cause| self.failure("open file", path, &cause))?;
        Ok(FileReader { source, size, path: self.path_of(path).into() })
    }

    /// Succeeds if there is no such file.
    pub fn remove(&self, path: &str) -> Result<()> {
        match self.0.remove(path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(self.failure("remove file", path, &cause)),
            _ => Ok(()),
        }
    }

    /// Within one folder.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.0.rename(from, to).map_err(|cause| self.failure("rename file", from, &cause))
    }

    /// The names in a folder, sorted.
    pub fn list(&self, dir: &str) -> Result<Vec<String>> {
        let mut names = self.0.list(dir).map_err(|cause| self.failure("list directory", dir, &cause))?;
        names.sort_unstable();
        Ok(names)
    }

    /// Durably creates a folder, unless it is there already. Its parent must exist.
    pub fn create_dir(&self, dir: &str) -> Result<()> {
        self.0.create_dir(dir).map_err(|cause| self.failure("create directory", dir, &cause))?;
        self.sync_dir(parent_of(dir))
    }

    pub fn sync_dir(&self, dir: &str) -> Result<()> {
        self.0.sync_dir(dir).map_err(|cause| self.failure("sync directory", dir, &cause))
    }

    /// Durably gives a small file new contents. A crash leaves the old or the new, whole.
    pub(crate) fn replace(&self, path: &str, contents: &[u8]) -> Result<()> {
        let draft = format!("{path}.new");
        let mut file = self.create(&draft)?;
        file.append(contents)?;
        file.sync()?;
        self.rename(&draft, path)?;
        self.sync_dir(parent_of(path))
    }

    fn failure(&self, action: &str, path: &str, cause: &io::Error) -> Error {
        failure(action, &self.path_of(path), cause)
    }
}

pub(crate) fn parent_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub(crate) fn failure(action: &str, path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("{action} \"{}\"", path.display()), cause)
}

pub(crate) fn damaged(path: &Path, detail: impl Into<String>) -> Error {
    Error::new(Code::Corrupt, format!("\"{}\" is damaged", path.display())).with_detail(detail)
}

/// Appends to a new file, without buffering. After any error the file is fit only for removal.
pub struct FileWriter {
    sink: Box<dyn Sink>,
    path: PathBuf,
}

impl FileWriter {
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.sink.write_all(bytes).map_err(|cause| failure("write file", &self.path, &cause))
    }

    /// Makes the contents durable, but not the name.
    pub fn sync(&mut self) -> Result<()> {
        self.sink.sync().map_err(|cause| failure("sync file", &self.path, &cause))
    }
}

impl Write for FileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sink.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads any part of a finished file. Cheap to clone.
#[derive(Clone)]
pub struct FileReader {
    source: Arc<dyn Source>,
    size: u64,
    path: Arc<Path>,
}

impl FileReader {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A range past the end means that the file was cut short, and is reported as damage.
    pub fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        if offset.saturating_add(length as u64) > self.size {
            return Err(damaged(&self.path, "The file is shorter than it should be."));
        }
        let mut buffer = vec![0; length];
        self.source.read_exact_at(&mut buffer, offset).map_err(|cause| failure("read file", &self.path, &cause))?;
        Ok(buffer.into())
    }

    pub fn read_all(&self) -> Result<Bytes> {
        self.read_at(0, self.size as usize)
    }
}
