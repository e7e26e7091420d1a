//! The queries of TPC-H on Amphora and on DuckDB, each from its own storage.
//!
//! Each query runs once on either to warm it, and then on one and the other in turn. The best time counts, and every
//! answer of Amphora's is compared with DuckDB's.

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use amphora_bench::{TABLES, statements};
use anyhow::{Context, Result, ensure};
use clap::Args;
use tokio_postgres::Client;

use crate::cluster::Cluster;
use crate::duckdb::{Cell, DuckDb};
use crate::files::table_file;
use crate::wire::{self, Rows};
use crate::{Setup, report};

pub const RUNS: NonZeroUsize = NonZeroUsize::new(3).unwrap();

#[derive(Args)]
pub struct Options {
    /// TPC-H's scale factor
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The queries to run, such as 1,6,18 [default: all 22]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..=22))]
    queries: Vec<i32>,
    /// How many timed runs each query gets
    #[arg(long, default_value_t = RUNS)]
    runs: NonZeroUsize,
    /// A Python that has the duckdb package
    #[arg(long, default_value = "python3")]
    python: PathBuf,
}

impl Options {
    pub fn at(scale: f64, python: PathBuf) -> Self {
        Self { scale, queries: Vec::new(), runs: RUNS, python }
    }
}

pub struct Timing {
    pub query: i32,
    pub ours: Duration,
    pub theirs: Duration,
}

impl Timing {
    pub fn total(timings: &[Self]) -> Self {
        let sum = |part: fn(&Self) -> Duration| timings.iter().map(part).sum();
        Self { query: 0, ours: sum(|timing| timing.ours), theirs: sum(|timing| timing.theirs) }
    }

    pub fn ratio(&self) -> f64 {
        self.ours.div_duration_f64(self.theirs)
    }
}

pub async fn run(setup: &Setup, options: Options) -> Result<Vec<Timing>> {
    let mut duckdb = loaded_duckdb(setup, &options)?;
    let cluster = loaded_cluster(setup, options.scale).await?;
    eprintln!("measuring {:?}", cluster.processes());
    let client = cluster.connect().await?;

    let (scale, runs, version) = (options.scale, options.runs, duckdb.version()?);
    let caption = format!("TPC-H at scale factor {scale}; {}; warm, best of {runs}.", setup.describe());
    report::heading(&caption, &["Query", "Amphora", &format!("DuckDB {version}"), "Ratio"]);
    let numbers = if options.queries.is_empty() { (1..=22).collect() } else { options.queries };
    let (mut timings, mut failures) = (Vec::new(), Vec::new());
    for number in numbers {
        match measure(&client, &mut duckdb, number, runs).await {
            Ok((ours, theirs)) => {
                report::times(&number.to_string(), ours, theirs);
                timings.push(Timing { query: number, ours, theirs });
            }
            Err(error) => {
                report::row(&[&number.to_string(), "failed", "", ""]);
                failures.push(format!("query {number}: {error:#}"));
            }
        }
    }
    ensure!(failures.is_empty(), "there is no total, because of\n{}", failures.join("\n"));
    let total = Timing::total(&timings);
    report::times("Total", total.ours, total.theirs);
    Ok(timings)
}

/// Amphora's best time and DuckDB's.
async fn measure(
    client: &Client,
    duckdb: &mut DuckDb,
    number: i32,
    runs: NonZeroUsize,
) -> Result<(Duration, Duration)> {
    let statements = statements(number);
    // The view of query 15 is made outside the timing, and stays.
    for view in statements.iter().filter_map(|sql| sql.strip_prefix("create view")) {
        let sql = format!("create or replace view {view}");
        client.batch_execute(&sql).await?;
        duckdb.run(&sql)?;
    }
    let sql = statements.iter().find(|sql| sql.starts_with("select")).context("it has no SELECT")?;
    let mut best = (Duration::MAX, Duration::MAX);
    for run in 0..=runs.get() {
        let (rows, time) = wire::query(client, sql).await?;
        let expected = duckdb.run(sql)?;
        compare(&rows, &expected.rows)?;
        if run > 0 {
            best = (best.0.min(time), best.1.min(Duration::from_secs_f64(expected.seconds)));
        }
    }
    Ok(best)
}

fn compare(ours: &Rows, theirs: &[Vec<Cell>]) -> Result<()> {
    ensure!(ours.len() == theirs.len(), "Amphora gave {} rows, and DuckDB {}", ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(theirs) {
        let agree = ours.iter().zip(theirs).all(|(ours, theirs)| theirs.agrees_with(ours.as_deref()));
        ensure!(agree && ours.len() == theirs.len(), "Amphora gave {ours:?}, and DuckDB {theirs:?}");
    }
    Ok(())
}

fn loaded_duckdb(setup: &Setup, options: &Options) -> Result<DuckDb> {
    let database = setup.folder.join(format!("tpch-sf{}.duckdb", options.scale));
    if !database.exists() {
        let drafts = tempfile::tempdir_in(&setup.folder)?;
        let draft = drafts.path().join("tpch.duckdb");
        let mut duckdb = DuckDb::open(&options.python, &draft)?;
        let mut time = Duration::ZERO;
        for table in TABLES {
            time += duckdb.load(table, &table_file(&setup.folder, table, options.scale)?)?;
        }
        duckdb.run("CHECKPOINT")?;
        eprintln!("loaded DuckDB in {time:.1?}");
        drop(duckdb);
        fs::rename(draft, &database)?;
    }
    DuckDb::open(&options.python, &database)
}

pub async fn loaded_cluster(setup: &Setup, scale: f64) -> Result<Cluster> {
    let directory = setup.folder.join(format!("tpch-sf{scale}-on-{}-amps", setup.shape.amps));
    if !directory.exists() {
        let draft = tempfile::tempdir_in(&setup.folder)?;
        let cluster = Cluster::start(setup, draft.path())?;
        let client = cluster.connect().await?;
        let mut time = Duration::ZERO;
        for table in TABLES {
            let path = table_file(&setup.folder, table, scale)?;
            client.batch_execute(&table.create()).await?;
            let start = Instant::now();
            wire::copy_in(&client, &table.copy_in(), &path).await.with_context(|| format!("loading {}", table.name))?;
            time += start.elapsed();
        }
        eprintln!("loaded Amphora in {time:.1?}");
        cluster.settle().await;
        drop(cluster);
        fs::rename(draft.keep(), &directory)?;
    }
    Cluster::start(setup, &directory)
}
