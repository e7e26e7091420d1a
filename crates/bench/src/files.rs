//! Generated data, and the size of what is stored.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use amphora_bench::Table;
use anyhow::{Context, Result};

/// The file of a table's rows, which is written unless an earlier run left it.
pub fn table_file(folder: &Path, table: Table, scale: f64) -> Result<PathBuf> {
    let path = folder.join(format!("{}-sf{scale}.tbl", table.name));
    if !path.exists() {
        eprintln!("generating {}", path.display());
        // An interrupted run must leave nothing under the real name.
        let draft = path.with_extension("draft");
        let write = || {
            let mut file = File::create(&draft)?;
            (table.generate)(scale).try_for_each(|chunk| file.write_all(chunk.as_bytes()))?;
            // Or the kernel would write it out during a measurement.
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        write().with_context(|| format!("could not write {}", path.display()))?;
    }
    Ok(path)
}

/// The bytes that each file under `folder` takes on the disk. Files may come and go meanwhile.
pub fn allocated_bytes(folder: &Path) -> BTreeMap<PathBuf, u64> {
    const BLOCK_BYTES: u64 = 512;
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => files.extend(allocated_bytes(&entry.path())),
            Ok(metadata) => files.extend([(entry.path(), metadata.blocks() * BLOCK_BYTES)]),
            Err(_) => {}
        }
    }
    files
}
