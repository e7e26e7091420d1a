//! A Hive user's index workflow, on Amphora and on PostgreSQL: load, copy, look up, build an index, look up again.
//!
//! Amphora loads with LOAD DATA LOCAL in its shell, and PostgreSQL with COPY FROM STDIN. Each load's time includes its
//! commit. All else goes over the PostgreSQL wire, as plain text.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use tokio_postgres::Client;

use crate::cluster::{Cluster, amphora};
use crate::postgres::Postgres;
use crate::wire::{self, Rows};
use crate::{Setup, report};

const TEXT_BYTES: usize = 344;
const SENTENCE: &str = "A warehouse keeps each row on the one machine that its primary index names. ";
const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
/// A prime, so that multiplying by it visits every id once.
const SHUFFLE: u64 = 2_654_435_761;
const LOOKUPS: u64 = 1000;
const STEPS: [&str; 5] = ["Load", "CREATE TABLE AS", "Lookup, no index", "Build the index", "Lookup by index, median"];

#[derive(Args)]
pub struct Options {
    /// How many rows, of about 350 bytes each
    #[arg(long, default_value_t = 5_000_000, value_parser = clap::value_parser!(u32).range(10..2_000_000_000))]
    rows: u32,
    /// Shuffle the ids, and give each row text that does not compress
    #[arg(long)]
    shuffled: bool,
    /// The folder of PostgreSQL's programs [default: what pg_config says]
    #[arg(long, value_name = "DIR")]
    postgres_bin: Option<PathBuf>,
}

pub async fn run(setup: &Setup, options: Options) -> Result<()> {
    let (folder, rows) = (tempfile::tempdir_in(&setup.folder)?, u64::from(options.rows));
    let path = folder.path().join("rows.txt");
    write_rows(&path, rows, options.shuffled)?;

    let cluster = Cluster::start(setup, &folder.path().join("cluster"))?;
    let client = cluster.connect().await?;
    client
        .batch_execute(r"CREATE TABLE t1 (id INT, name STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t'")
        .await?;
    let (mut shell, start) = (amphora(setup), Instant::now());
    shell.args(["sql", "--server", &cluster.grpc_address, "-c", "LOAD DATA LOCAL INPATH 'rows.txt' INTO TABLE t1"]);
    ensure!(shell.current_dir(&folder).stdout(Stdio::null()).status()?.success(), "the load failed");
    let build = "CREATE INDEX i ON TABLE t2 (id) AS 'COMPACT' WITH DEFERRED REBUILD; ALTER INDEX i ON t2 REBUILD";
    let (ours, our_answers) = after_load(&client, start.elapsed(), build, rows).await?;
    drop(cluster);

    let mut postgres = Postgres::start(options.postgres_bin, &setup.folder)?;
    let peer = postgres.connect().await?;
    peer.batch_execute("CREATE TABLE t1 (id INT, name TEXT)").await?;
    let start = Instant::now();
    wire::copy_in(&peer, "COPY t1 FROM STDIN", &path).await?;
    let (theirs, their_answers) = after_load(&peer, start.elapsed(), "CREATE INDEX i ON t2 (id)", rows).await?;
    ensure!(our_answers == their_answers, "Amphora and PostgreSQL gave different answers");

    let kind =
        if options.shuffled { "shuffled ids and text that does not compress" } else { "rising ids and one sentence" };
    let caption =
        format!("{rows} rows ({:.2} GB) with {kind}; {}.", path.metadata()?.len() as f64 / 1e9, setup.describe());
    report::heading(&caption, &["Step", "Amphora", "PostgreSQL", "Ratio"]);
    (0..STEPS.len()).for_each(|step| report::times(STEPS[step], ours[step], theirs[step]));
    Ok(())
}

/// The time of each step, and every answer.
async fn after_load(client: &Client, load: Duration, build: &str, rows: u64) -> Result<([Duration; 5], Rows)> {
    let lookup = |id| format!("SELECT * FROM t2 WHERE id = {id}");
    let (_, copy) = wire::query(client, "CREATE TABLE t2 AS SELECT id, name AS text FROM t1").await?;
    let (mut answers, scan) = wire::query(client, &lookup(rows / 10)).await?;
    let (_, build) = wire::query(client, build).await?;
    let mut times = Vec::new();
    for number in 0..LOOKUPS {
        let (found, time) = wire::query(client, &lookup(number * SHUFFLE % rows + 1)).await?;
        ensure!(found.len() == 1, "a lookup found {} rows", found.len());
        answers.extend(found);
        times.push(time);
    }
    Ok(([load, copy, scan, build, report::median(times)], answers))
}

fn write_rows(path: &Path, rows: u64, shuffled: bool) -> Result<()> {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    let mut text: Vec<_> = SENTENCE.bytes().cycle().take(TEXT_BYTES).collect();
    for row in 0..rows {
        for (position, piece) in text.chunks_mut(size_of::<u64>()).enumerate().filter(|_| shuffled) {
            let random = BuildHasherDefault::<DefaultHasher>::default().hash_one((row, position)).to_le_bytes();
            piece
                .iter_mut()
                .zip(random)
                .for_each(|(letter, byte)| *letter = ALPHABET[usize::from(byte) % ALPHABET.len()]);
        }
        write!(file, "{}\t", if shuffled { row * SHUFFLE % rows } else { row } + 1)?;
        file.write_all(&text)?;
        file.write_all(b"\n")?;
    }
    // Or the kernel would write it out during a measurement.
    Ok(file.into_inner()?.sync_all()?)
}
