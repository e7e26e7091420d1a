//! A copy of a stopped node's directory, such as a backup would make.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

/// By path within the directory. A folder has None.
#[derive(Clone, Default)]
pub struct Image(pub BTreeMap<PathBuf, Option<Contents>>);

#[derive(Clone)]
pub struct Contents {
    /// Up to the last that is not zero: a journal is mostly room for later writes.
    pub bytes: Vec<u8>,
    length: u64,
}

impl Image {
    pub fn of(directory: &Path) -> Self {
        let (mut image, mut folders) = (Self::default(), vec![directory.to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                let contents = path.is_file().then(|| Contents::of(&path));
                folders.extend(contents.is_none().then(|| path.clone()));
                image.0.insert(path.strip_prefix(directory).unwrap().to_owned(), contents);
            }
        }
        image
    }

    /// Replaces whatever the directory holds.
    pub fn restore(&self, directory: &Path) {
        fs::remove_dir_all(directory).and_then(|()| fs::create_dir(directory)).unwrap();
        for (path, contents) in &self.0 {
            let Some(Contents { bytes, length }) = contents else {
                fs::create_dir(directory.join(path)).unwrap();
                continue;
            };
            let mut file = File::create(directory.join(path)).unwrap();
            file.write_all(bytes).and_then(|()| file.set_len(*length)).unwrap();
        }
    }
}

impl Contents {
    fn of(path: &Path) -> Self {
        static ZEROS: [u8; 4096] = [0; 4096];
        let mut bytes = fs::read(path).unwrap();
        let length = bytes.len() as u64;
        while bytes.ends_with(&ZEROS) {
            bytes.truncate(bytes.len() - ZEROS.len());
        }
        let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        Self { bytes: bytes[..used].to_vec(), length }
    }
}
