//! COPY into a table with a unique key, on Amphora and on PostgreSQL, and into one without on Amphora and on DuckDB.
//!
//! One client sends the same file to each in turn, always into a new table; DuckDB reads it itself. The time runs until the
//! commit is acknowledged.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use amphora_bench::{ORDERS, Table};
use anyhow::{Result, ensure};
use clap::Args;
use tokio_postgres::Client;

use crate::cluster::Cluster;
use crate::duckdb::DuckDb;
use crate::files::table_file;
use crate::postgres::Postgres;
use crate::tpch::RUNS;
use crate::wire::{self, Rows};
use crate::{Setup, report};

const SUMMARY: &str = "SELECT count(*), sum(o_orderkey), sum(o_totalprice), max(o_orderdate), sum(length(o_comment))
                       FROM orders";

#[derive(Args)]
pub struct Options {
    /// TPC-H's scale factor
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// How many times each side loads the file
    #[arg(long, default_value_t = RUNS)]
    runs: NonZeroUsize,
    /// The folder of PostgreSQL's programs [default: what pg_config says]
    #[arg(long, value_name = "DIR")]
    postgres_bin: Option<PathBuf>,
    /// A Python that has the duckdb package
    #[arg(long, default_value = "python3")]
    python: PathBuf,
}

impl Options {
    pub fn with(postgres_bin: Option<PathBuf>, python: PathBuf) -> Self {
        Self { scale: 1.0, runs: RUNS, postgres_bin, python }
    }
}

pub struct Times {
    pub keyed: Duration,
    pub unkeyed: Duration,
    pub postgres: Duration,
    pub duckdb: Duration,
}

struct Load {
    rows: u64,
    time: Duration,
    summary: Rows,
}

pub async fn run(setup: &Setup, options: Options) -> Result<Times> {
    let path = table_file(&setup.folder, ORDERS, options.scale)?;
    let mut postgres = Postgres::start(options.postgres_bin, &setup.folder)?;
    let peer = postgres.connect().await?;
    let version: String = peer.query_one("SHOW server_version", &[]).await?.get(0);
    let directory = tempfile::tempdir_in(&setup.folder)?;
    let cluster = Cluster::start(setup, &directory.path().join("cluster"))?;
    let client = cluster.connect().await?;

    let mut duckdb = DuckDb::open(&options.python, &directory.path().join("copy.duckdb"))?;

    let with_primary_key = format!("CREATE TABLE orders ({}, PRIMARY KEY (o_orderkey))", ORDERS.columns);
    let unkeyed = Table { primary_index: "NO PRIMARY INDEX", ..ORDERS };
    let (mut rows, mut best) = (0, [Duration::MAX; 4]);
    for _ in 0..options.runs.get() {
        let theirs = load(&peer, &with_primary_key, &path).await?;
        // Leaves PostgreSQL nothing to write during the others' turns.
        peer.batch_execute("CHECKPOINT").await?;
        let ours = [load(&client, &ORDERS.create(), &path).await?, load(&client, &unkeyed.create(), &path).await?];
        for Load { summary, .. } in &ours {
            ensure!(*summary == theirs.summary, "Amphora has {summary:?}, and PostgreSQL {:?}", theirs.summary);
        }
        let times = [ours[0].time, ours[1].time, theirs.time, duckdb.load(ORDERS, &path)?];
        duckdb.run("DROP TABLE orders")?;
        (rows, best) = (theirs.rows, std::array::from_fn(|at| best[at].min(times[at])));
    }

    let size = report::mebibytes(path.metadata()?.len());
    let caption = format!("COPY of {rows} orders ({size}); {}; best of {}.", setup.describe(), options.runs);
    report::heading(&caption, &["Into", "Time", "Rows a second", "Speed against PostgreSQL"]);
    let peer_label = format!("PostgreSQL {}, primary key", version.split(' ').next().unwrap_or_default());
    let labels = ["Amphora, unique primary index", "Amphora, no primary index", &peer_label, "DuckDB, no key"];
    let [keyed, unkeyed, postgres, duckdb] = best;
    for (label, time) in labels.into_iter().zip(best) {
        let rate = format!("{:.0}", rows as f64 / time.as_secs_f64());
        report::row(&[label, &report::milliseconds(time), &rate, &report::ratio(postgres.div_duration_f64(time))]);
    }
    Ok(Times { keyed, unkeyed, postgres, duckdb })
}

async fn load(client: &Client, create: &str, path: &Path) -> Result<Load> {
    client.batch_execute(create).await?;
    let start = Instant::now();
    let rows = wire::copy_in(client, &ORDERS.copy_in(), path).await?;
    let time = start.elapsed();
    let (summary, _) = wire::query(client, SUMMARY).await?;
    client.batch_execute("DROP TABLE orders").await?;
    Ok(Load { rows, time, summary })
}
