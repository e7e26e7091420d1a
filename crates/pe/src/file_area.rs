//! The folder that stands in for HDFS. No path that a statement gives can lead out of it.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use parking_lot::Mutex;

/// Where relative paths start, as they do for HDFS's user.
const HOME: [&str; 2] = ["user", "dbc"];

pub(crate) struct FileArea {
    root: PathBuf,
    /// On the same file system, and emptied at each start.
    pub scratch_dir: PathBuf,
    claimed: Mutex<HashSet<PathBuf>>,
}

/// A file that a transaction has loaded, and moves once it commits. No other load may take it meanwhile.
pub(crate) struct Claim {
    area: Arc<FileArea>,
    file: AreaPath,
    destination: AreaPath,
}

impl Claim {
    /// The rows are committed by now, so a failure is only logged.
    pub fn move_file(self) {
        if let Err(cause) = self.file.move_into(&self.destination) {
            tracing::warn!("{}", self.file.failure("move loaded file", &cause));
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.area.claimed.lock().remove(&self.file.real);
    }
}

/// A place in the area. It is shown as the user would write it.
#[derive(Clone)]
pub(crate) struct AreaPath {
    pub real: PathBuf,
    pub shown: String,
}

impl FileArea {
    pub fn open(root: PathBuf, scratch_dir: PathBuf) -> Result<Self> {
        fs::create_dir_all(&root).map_err(|cause| Error::io(format_args!("create \"{}\"", root.display()), &cause))?;
        Ok(Self { root, scratch_dir, claimed: Mutex::default() })
    }

    pub fn claim(self: &Arc<Self>, file: &AreaPath, destination: &AreaPath) -> Result<Claim> {
        if !self.claimed.lock().insert(file.real.clone()) {
            return Err(Error::new(
                Code::Conflict,
                format!("\"{}\" has been loaded by a transaction that is still open", file.shown),
            ));
        }
        Ok(Claim { area: self.clone(), file: file.clone(), destination: destination.clone() })
    }

    /// Fails while a file at or under `path` awaits its move.
    pub fn check_unclaimed(&self, path: &AreaPath) -> Result<()> {
        if self.claimed.lock().iter().any(|file| file.starts_with(&path.real)) {
            let message = format!("\"{}\" holds a file that a transaction has loaded, and is still open", path.shown);
            return Err(Error::new(Code::Conflict, message));
        }
        Ok(())
    }

    pub fn resolve(&self, written: &str) -> Result<AreaPath> {
        let refuse = |reason: &str| Error::new(Code::NotPermitted, format!("cannot use path \"{written}\": {reason}"));
        let path = match written.split_once(":/") {
            Some(("hdfs", rest)) => match rest.strip_prefix('/') {
                Some(with_host) => &with_host[with_host.find('/').ok_or_else(|| refuse("it names only a host"))?..],
                None => &written["hdfs:".len()..],
            },
            Some(_) => return Err(refuse("only hdfs: paths are in the file area")),
            None => written,
        };
        let mut parts = if path.starts_with('/') { Vec::new() } else { HOME.to_vec() };
        for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
            match part {
                ".." => drop(parts.pop().ok_or_else(|| refuse("it leads out of the file area"))?),
                _ => parts.push(part),
            }
        }
        if parts.is_empty() || path.is_empty() {
            return Err(refuse("it names no file or folder within the file area"));
        }
        let real: PathBuf = std::iter::once(self.root.as_path()).chain(parts.iter().map(Path::new)).collect();
        if real.ancestors().take(parts.len()).any(Path::is_symlink) {
            return Err(refuse("it passes through a symbolic link"));
        }
        Ok(AreaPath { real, shown: format!("/{}", parts.join("/")) })
    }
}

impl AreaPath {
    /// The file itself, or those in a flat folder. As in Hadoop, names that start with `.` or `_` are passed over.
    pub fn files(&self) -> Result<Vec<Self>> {
        if !fs::metadata(&self.real).map_err(|cause| self.failure("open", &cause))?.is_dir() {
            return self.clone().regular().map(|file| vec![file]);
        }
        let names = fs::read_dir(&self.real).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<std::ffi::OsString> = names.map_err(|cause| self.failure("list", &cause))?;
        names.retain(|name| !matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]));
        names.sort();
        if names.is_empty() {
            return Err(Error::new(Code::UndefinedFile, format!("folder \"{}\" has no files", self.shown)));
        }
        let within = |name: &std::ffi::OsString| Self {
            real: self.real.join(name),
            shown: format!("{}/{}", self.shown, name.display()),
        };
        names.iter().map(|name| within(name).regular()).collect()
    }

    fn regular(self) -> Result<Self> {
        match fs::symlink_metadata(&self.real).map_err(|cause| self.failure("open", &cause))?.is_file() {
            true => Ok(self),
            false => Err(Error::new(Code::WrongObjectType, format!("\"{}\" is not a plain file", self.shown))),
        }
    }

    /// Moves this file into a folder, under a name that is free there.
    fn move_into(&self, folder: &Self) -> io::Result<()> {
        fs::create_dir_all(&folder.real)?;
        let mut target = folder.real.join(self.real.file_name().unwrap_or_default());
        let first = target.clone().into_os_string();
        for copy in (1..).take_while(|_| self.real != first) {
            if !target.try_exists()? {
                return fs::rename(&self.real, target);
            }
            target = first.clone().into();
            target.as_mut_os_string().push(format!("_copy_{copy}"));
        }
        Ok(())
    }

    /// Puts a folder in the place of whatever is here, which goes to `trash`.
    pub fn replace_with(&self, folder: &Path, trash: &Path) -> io::Result<()> {
        let parent = self.real.parent().unwrap_or(&self.real);
        fs::create_dir_all(parent)?;
        if self.real.try_exists()? {
            fs::rename(&self.real, trash)?;
        }
        fs::rename(folder, &self.real)?;
        fs::File::open(parent)?.sync_all()
    }

    pub fn failure(&self, action: &str, cause: &io::Error) -> Error {
        match cause.kind() {
            ErrorKind::NotFound => {
                Error::new(Code::UndefinedFile, format!("\"{}\" is not in the file area", self.shown))
                    .with_hint("For a file on your own machine, use LOAD DATA LOCAL.")
            }
            _ => Error::io(format_args!("{action} \"{}\"", self.shown), cause),
        }
    }
}
