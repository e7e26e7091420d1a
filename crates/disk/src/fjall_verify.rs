//! Checks the parts of a fjall store that fjall itself takes on trust.
//!
//! It never verifies a keyspace's list of tables, and it allocates for a table's sections before it
//! has verified their count. Damage to either would abort the process instead of naming the file.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use amphora_core::Result;
use xxhash_rust::xxh3::xxh3_128;

use crate::files::{damaged, failure};

/// The magic, two versions, a checksum, and the offset and length of the table of contents.
const TRAILER_BYTES: usize = 38;

pub(crate) fn verify(store: &Path) -> Result<()> {
    for keyspace in children(&store.join("keyspaces"))? {
        verify_list(&keyspace)?;
        for table in children(&keyspace.join("tables"))? {
            if has_too_many_sections(&table).map_err(|cause| failure("read file", &table, &cause))? {
                return Err(damaged(&table, "Its table of contents cannot be decoded."));
            }
        }
    }
    Ok(())
}

fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.map_err(|cause| failure("list directory", folder, &cause))
}

/// The file `current` holds the number of the list, and its checksum.
fn verify_list(keyspace: &Path) -> Result<()> {
    let read = |path: PathBuf| match std::fs::read(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        outcome => outcome.map_err(|cause| failure("read file", &path, &cause)),
    };
    let current = read(keyspace.join("current"))?;
    if let Some((number, checksum)) = current.split_first_chunk() {
        let list = read(keyspace.join(format!("v{}", u64::from_le_bytes(*number))))?;
        if checksum.starts_with(&xxh3_128(&list).to_le_bytes()) {
            return Ok(());
        }
    }
    Err(damaged(keyspace, "The checksum of its list of tables does not match."))
}

/// False for a file that a crash left unfinished, which fjall will remove unread.
fn has_too_many_sections(table: &Path) -> io::Result<bool> {
    let file = std::fs::File::open(table)?;
    let Some(end) = file.metadata()?.len().checked_sub(TRAILER_BYTES as u64) else { return Ok(false) };
    let read_at = |offset: u64| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    };
    let contents = u64::from_le_bytes(read_at(end + TRAILER_BYTES as u64 - 16)?);
    if !read_at(end)?.starts_with(b"SFA!") || contents >= end {
        return Ok(false);
    }
    let head = read_at(contents)?;
    Ok(head.starts_with(b"TOC!") && u64::from_le_bytes(head) >> u32::BITS > end - contents)
}
