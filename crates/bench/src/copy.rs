//! COPY into a table with a unique key, on Amphora and on PostgreSQL.
//!
//! One client sends the same file to one and the other in turn, each time into a new table. The time runs until the
//! commit is acknowledged.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use amphora_bench::ORDERS;
use anyhow::{Result, ensure};
use clap::Args;
use tokio_postgres::Client;

use crate::cluster::Cluster;
use crate::files::table_file;
use crate::postgres::Postgres;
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
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// The folder of PostgreSQL's programs [default: what pg_config says]
    #[arg(long, value_name = "DIR")]
    postgres_bin: Option<PathBuf>,
}

struct Load {
    rows: u64,
    time: Duration,
    summary: Rows,
}

pub async fn run(setup: &Setup, options: Options) -> Result<()> {
    let path = table_file(&setup.folder, ORDERS, options.scale)?;
    let mut postgres = Postgres::start(options.postgres_bin, &setup.folder)?;
    let peer = postgres.connect().await?;
    let version: String = peer.query_one("SHOW server_version", &[]).await?.get(0);
    let directory = tempfile::tempdir_in(&setup.folder)?;
    let cluster = Cluster::start(setup, directory.path())?;
    let client = cluster.connect().await?;

    let with_primary_key = format!("CREATE TABLE orders ({}, PRIMARY KEY (o_orderkey))", ORDERS.columns);
    let (mut rows, mut our_best, mut their_best) = (0, Duration::MAX, Duration::MAX);
    for _ in 0..options.runs.get() {
        let theirs = load(&peer, &with_primary_key, &path).await?;
        // Leaves PostgreSQL nothing to write during Amphora's turn.
        peer.batch_execute("CHECKPOINT").await?;
        let ours = load(&client, &ORDERS.create(), &path).await?;
        eprintln!("Amphora took {:.2?}, and PostgreSQL {:.2?}", ours.time, theirs.time);
        ensure!(ours.summary == theirs.summary, "Amphora has {:?}, and PostgreSQL {:?}", ours.summary, theirs.summary);
        (rows, our_best, their_best) = (ours.rows, our_best.min(ours.time), their_best.min(theirs.time));
    }

    let size = report::mebibytes(path.metadata()?.len());
    let caption = format!("COPY of {rows} orders ({size}); {}; best of {}.", setup.describe(), options.runs);
    report::heading(&caption, &["Into", "Time", "Rows a second", "Speed against PostgreSQL"]);
    let peer_label = format!("PostgreSQL {}, primary key", version.split(' ').next().unwrap_or_default());
    for (label, time) in [("Amphora, unique primary index", our_best), (&peer_label, their_best)] {
        let rate = format!("{:.0}", rows as f64 / time.as_secs_f64());
        report::row(&[label, &report::milliseconds(time), &rate, &report::ratio(their_best.div_duration_f64(time))]);
    }
    Ok(())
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
