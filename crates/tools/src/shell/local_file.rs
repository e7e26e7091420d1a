//! Streams the files of LOAD DATA LOCAL. The path comes from the user's own statement: a server cannot ask for a file.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use amphora_client::Reply;
use amphora_formats::decode_text;
use amphora_sql::Statement;
use anyhow::{Context, Result, ensure};

use super::command::expand_home;

const CHUNK_BYTES: u64 = 1 << 20;

/// For each statement of a request, the path that it loads from, if any.
pub fn paths(sql: &str) -> Vec<Option<PathBuf>> {
    let path = |statement| match statement {
        Statement::LoadData(load) if load.is_local => {
            Some(expand_home(load.path.strip_prefix("file://").unwrap_or(&load.path)))
        }
        _ => None,
    };
    amphora_sql::parse(sql).into_iter().flatten().map(|parsed| path(parsed.statement)).collect()
}

pub async fn feed(reply: &mut Reply<'_>, path: &Path) -> Result<()> {
    match send(reply, path).await {
        Ok(()) => Ok(reply.copy_finish().await?),
        Err(error) if error.is::<amphora_client::Error>() => Err(error),
        // The server answers with an error that quotes the reason.
        Err(error) => Ok(reply.copy_abort(&format!("{error:#}")).await?),
    }
}

async fn send(reply: &mut Reply<'_>, path: &Path) -> Result<()> {
    let reading = |path: &Path| format!("could not read \"{}\"", path.display());
    for path in files(path).with_context(|| reading(path))? {
        let open = || Ok::<_, anyhow::Error>(decode_text(File::open(&path)?, None)?);
        let (mut text, mut is_mid_line) = (open().with_context(|| reading(&path))?, false);
        for is_first in std::iter::once(true).chain(std::iter::repeat(false)) {
            let mut chunk = Vec::new();
            if text.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk).with_context(|| reading(&path))? == 0 {
                break;
            }
            if is_first && chunk.starts_with("\u{feff}".as_bytes()) {
                chunk.drain(..'\u{feff}'.len_utf8());
            }
            is_mid_line = chunk.last().is_some_and(|last| *last != b'\n');
            reply.copy_data(chunk.into()).await?;
        }
        if is_mid_line {
            reply.copy_data("\n".into()).await?;
        }
    }
    Ok(())
}

/// The file itself, or those in a folder. As in Hadoop, names that start with `.` or `_` are passed over.
fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
    entries.retain(|entry| !matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..]));
    entries.sort_by_key(fs::DirEntry::file_name);
    ensure!(!entries.is_empty(), "the folder has no files");
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}
