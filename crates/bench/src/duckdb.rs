//! DuckDB, in a Python process that times each statement itself.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use amphora_bench::Table;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

const SCRIPT: &str = include_str!("../duckdb_peer.py");

#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum Cell {
    Null,
    Approximate(f64),
    Exact(String),
}

#[derive(Deserialize)]
pub struct Answer {
    pub seconds: f64,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reply {
    Answer(Answer),
    Error(String),
}

pub struct DuckDb {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl DuckDb {
    pub fn open(python: &Path, database: &Path) -> Result<Self> {
        let mut command = Command::new(python);
        command.args(["-c", SCRIPT]).arg(database).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().with_context(|| format!("could not run {}", python.display()))?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).context("Python has no pipes")?;
        Ok(Self { process, input, output: BufReader::new(output) })
    }

    pub fn run(&mut self, sql: &str) -> Result<Answer> {
        let mut line = String::new();
        let sent = writeln!(self.input, "{}", serde_json::to_string(sql)?);
        ensure!(sent.is_ok() && self.output.read_line(&mut line)? > 0, "Python stopped; it needs the duckdb package");
        match serde_json::from_str(&line)? {
            Reply::Answer(answer) => Ok(answer),
            Reply::Error(error) => bail!("DuckDB failed: {error}"),
        }
    }

    /// Makes a table of a file, and gives the time until that is on the disk.
    pub fn load(&mut self, table: Table, path: &Path) -> Result<Duration> {
        self.run(&format!("CREATE TABLE {} ({})", table.name, table.columns))?;
        let path = path.display().to_string().replace('\'', "''");
        let copy = self.run(&format!("COPY {} FROM '{path}' (DELIMITER '|', HEADER false)", table.name))?;
        Ok(Duration::from_secs_f64(copy.seconds))
    }

    pub fn version(&mut self) -> Result<String> {
        match self.run("SELECT version()")?.rows.into_iter().flatten().next() {
            Some(Cell::Exact(version)) => Ok(version),
            other => bail!("DuckDB gave {other:?} as its version"),
        }
    }
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Cell {
    /// DuckDB does not pad CHAR, and its quotients are floats where Amphora's have ten decimal places.
    pub fn agrees_with(&self, ours: Option<&str>) -> bool {
        match (self, ours) {
            (Self::Null, None) => true,
            (Self::Exact(theirs), Some(ours)) => theirs.trim_end() == ours.trim_end(),
            (Self::Approximate(theirs), Some(ours)) => {
                ours.parse().is_ok_and(|ours: f64| (ours - theirs).abs() <= 1e-10 + 1e-12 * theirs.abs())
            }
            _ => false,
        }
    }
}
