//! `amphora load`: files into a table, all in one transaction.
//!
//! Delimited files are only decoded here. The server parses them, in parallel, so the loader and COPY cannot disagree.

mod delimited;
mod parquet;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Connection;
use crate::connect::table_sql;
use crate::text::{counted, harmless};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Tsv,
    Parquet,
}

impl FromStr for FileFormat {
    type Err = String;

    /// Takes a format's name or a file's extension.
    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "tsv" | "tab" => Ok(Self::Tsv),
            "parquet" | "parq" | "pq" => Ok(Self::Parquet),
            _ => Err("expected csv, tsv or parquet".to_owned()),
        }
    }
}

/// How to read the files. None means the default; all but `format` are for delimited files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoadOptions {
    pub format: Option<FileFormat>,
    pub delimiter: Option<String>,
    pub quote: Option<String>,
    pub null: Option<String>,
    pub encoding: Option<String>,
    /// By default the first line is a header if it names the table's columns.
    pub header: Option<bool>,
}

/// A file to load, or standard input.
struct Source<'a> {
    path: Option<&'a Path>,
    format: FileFormat,
    /// Unknown for a pipe.
    bytes: Option<u64>,
}

impl<'a> Source<'a> {
    fn inspect(path: &'a Path, options: &LoadOptions) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { path: None, format: options.format.unwrap_or(FileFormat::Csv), bytes: None });
        }
        let metadata = fs::metadata(path)?;
        ensure!(!metadata.is_dir(), "it is a directory");
        let by_extension = path.extension().and_then(|extension| extension.to_str()?.parse().ok());
        // A pipe, such as `<(gzip -dc rows.csv.gz)`, is taken as standard input is.
        let implied = (options.delimiter.is_some() || !metadata.is_file()).then_some(FileFormat::Csv);
        let Some(format) = options.format.or(by_extension).or(implied) else {
            bail!("its extension names no format; give --format csv, tsv or parquet");
        };
        Ok(Self { path: Some(path), format, bytes: metadata.is_file().then_some(metadata.len()) })
    }

    fn name(&self) -> String {
        self.path.map_or("standard input".to_owned(), |path| path.display().to_string())
    }

    fn reader(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self.path {
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        })
    }
}

/// Loads every file or none, and prints the count.
pub async fn load(connection: &mut Connection, name: &str, files: &[PathBuf], options: &LoadOptions) -> Result<()> {
    let began = Instant::now();
    let table = table_sql(name)?;
    let sources = inspect(files, options)?;
    let columns = connection.columns(&table).await?;
    let progress = progress_bar(sources.iter().map(|source| source.bytes).sum())?;
    let session = &mut connection.session;

    session.execute("BEGIN", &[]).await?;
    let mut rows = 0;
    for source in &sources {
        progress.set_message(harmless(&source.name()).into_owned());
        let loaded = match source.format {
            FileFormat::Parquet => parquet::load(session, &table, &columns, source, &progress).await,
            FileFormat::Csv | FileFormat::Tsv => delimited::load(session, &table, source, options, &progress).await,
        };
        match loaded {
            Ok(count) => rows += count,
            Err(error) => {
                // Waiting frees the locks before we exit. If this fails, hanging up rolls back as well.
                let _ = session.execute("ROLLBACK", &[]).await;
                return Err(error.context(source.name()));
            }
        }
    }
    progress.set_message("committing");
    session.execute("COMMIT", &[]).await.map_err(|error| match error {
        amphora_client::Error::Connection(reason) => anyhow!("{reason}\nThe load may or may not have been committed."),
        other => other.into(),
    })?;
    progress.finish_and_clear();

    // The rows are in, so failing now would invite loading them twice.
    let seconds = began.elapsed().as_secs_f64();
    let _ = writeln!(io::stdout(), "Loaded {} into {} in {seconds:.2} s", counted(rows, "row"), harmless(name));
    Ok(())
}

/// Finds what is wrong with any of the names before the first file is sent.
fn inspect<'a>(files: &'a [PathBuf], options: &LoadOptions) -> Result<Vec<Source<'a>>> {
    let inspect =
        |path: &'a PathBuf| Source::inspect(path, options).with_context(|| format!("cannot load {}", path.display()));
    let sources = files.iter().map(inspect).collect::<Result<Vec<_>>>()?;
    ensure!(sources.iter().filter(|source| source.path.is_none()).count() <= 1, "cannot read standard input twice");
    ensure!(
        sources.iter().any(|source| source.format != FileFormat::Parquet)
            || *options == LoadOptions { format: options.format, ..LoadOptions::default() },
        "--delimiter, --quote, --null, --encoding and --header do not apply to Parquet files"
    );
    Ok(sources)
}

/// Drawn on standard error, if that is a terminal.
fn progress_bar(total_bytes: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match total_bytes {
        Some(total) => {
            (ProgressBar::new(total), "{bar:30} {bytes}/{total_bytes} {bytes_per_sec} {eta} left  {wide_msg}")
        }
        None => (ProgressBar::no_length(), "{spinner} {bytes} {bytes_per_sec}  {wide_msg}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_comes_from_the_flag_then_the_extension() {
        let directory = tempfile::tempdir().unwrap();
        let format = |name: &str, options: LoadOptions| {
            let path = directory.path().join(name);
            fs::write(&path, "").unwrap();
            inspect(&[path], &options).map(|sources| sources[0].format).map_err(|error| format!("{error:#}"))
        };
        let piped = LoadOptions { delimiter: Some("|".into()), ..<_>::default() };
        assert_eq!(format("a.TSV", <_>::default()), Ok(FileFormat::Tsv));
        assert_eq!(
            format("a.csv", LoadOptions { format: Some(FileFormat::Parquet), ..<_>::default() }),
            Ok(FileFormat::Parquet)
        );
        assert_eq!(format("a.tbl", piped.clone()), Ok(FileFormat::Csv));
        assert!(format("a.csv.gz", <_>::default()).unwrap_err().contains("a.csv.gz: its extension names no format"));
        assert!(format("a.parquet", piped).unwrap_err().contains("do not apply to Parquet"));
    }
}
