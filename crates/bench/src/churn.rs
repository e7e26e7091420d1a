//! What a long history of small writes costs afterwards.
//!
//! Sessions insert one row and update a random earlier one by turns, each statement a transaction of its own. Now and
//! then the cluster is killed and restarted. At the end its rows are copied out and bulk-loaded into a new cluster,
//! and the two are compared.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::Args;
use futures::TryStreamExt;
use futures::future::try_join_all;
use tpchgen::generators::{Order, OrderGenerator};

use crate::cluster::Cluster;
use crate::wire::{self, Rows};
use crate::{Setup, report};

const CREATE: &str = "CREATE TABLE orders (id BIGINT, customer BIGINT, cents BIGINT, clerk VARCHAR(15),
                      note VARCHAR(79)) UNIQUE PRIMARY INDEX (id)";
const INSERT: &str = "INSERT INTO orders VALUES ($1, $2, $3, $4, $5)";
const UPDATE: &str = "UPDATE orders SET cents = cents + 1 WHERE id = $1";
/// Reads every column.
const SCAN: &str = "SELECT count(*), sum(id), sum(customer), sum(cents), max(clerk), min(note) FROM orders";

const ORDERS_AT_SCALE_ONE: usize = 1_500_000;
const SCANS: usize = 20;
/// The cluster is restarted after each of these percentages of the history, and at its end.
const RESTARTS_AT: [usize; 4] = [1, 10, 25, 50];

#[derive(Args)]
pub struct Options {
    /// How many statements to run, half of them inserts and half updates
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(200..))]
    statements: u32,
    /// How many sessions share them
    #[arg(long, default_value = "64")]
    sessions: NonZeroUsize,
}

/// A cluster's table at one moment.
struct Condition {
    answer: Rows,
    scan: Duration,
    table_bytes: u64,
    disk_bytes: u64,
}

pub async fn run(setup: &Setup, options: Options) -> Result<()> {
    let count = options.statements as usize / 2;
    let scale = count.div_ceil(ORDERS_AT_SCALE_ONE) as f64;
    let orders: Vec<_> = OrderGenerator::new(scale, 1, 1).iter().take(count).collect();
    let folder = tempfile::tempdir_in(&setup.folder)?;
    let (directory, bulk_directory) = (folder.path().join("churned"), folder.path().join("bulk"));
    let mut cluster = Cluster::start(setup, &directory)?;
    cluster.connect().await?.batch_execute(CREATE).await?;

    let (mut done, mut writing, mut restarts) = (0, Duration::ZERO, Vec::new());
    for goal in RESTARTS_AT.map(|percent| count * percent / 100) {
        writing += write(&cluster, &orders, done..goal, options.sessions).await?;
        done = goal;
        let time;
        (cluster, time) = restart(setup, cluster, &directory, &orders[..done]).await?;
        restarts.push((done, time));
    }
    writing += write(&cluster, &orders, done..count, options.sessions).await?;
    let last_write = Instant::now();
    let at_once = examine(&cluster).await?;
    let upkeep = cluster.settle().await - last_write;
    let settled = examine(&cluster).await?;
    let (cluster, time) = restart(setup, cluster, &directory, &orders).await?;
    restarts.push((count, time));

    let bulk = bulk_load(setup, cluster, &bulk_directory).await?;
    ensure!(at_once.answer == bulk.answer && settled.answer == bulk.answer, "the scans gave different answers");

    let (rate, shape) = (2.0 * count as f64 / writing.as_secs_f64(), setup.describe());
    let caption = format!(
        "{count} single-row inserts and as many updates, from {} sessions at {rate:.0} commits a second; {shape}. \
         Upkeep was done {upkeep:.1?} after the last. Scans are the best of {SCANS}.",
        options.sessions
    );
    report::heading(&caption, &["", "Row by row", "Bulk-loaded", "Ratio"]);
    for (moment, condition) in [("at once", at_once), ("after upkeep", settled)] {
        report::times(&format!("Scan, {moment}"), condition.scan, bulk.scan);
        report::sizes(&format!("The table's size, {moment}"), condition.table_bytes, bulk.table_bytes);
        report::sizes(&format!("All data directories, {moment}"), condition.disk_bytes, bulk.disk_bytes);
    }
    let columns = ["Statements so far", "Restart", "Against the first"];
    report::heading("From starting a killed cluster until every AMP is online.", &columns);
    for (inserts, time) in &restarts {
        let ratio = report::ratio(time.div_duration_f64(restarts[0].1));
        report::row(&[&(2 * inserts).to_string(), &report::milliseconds(*time), &ratio]);
    }
    Ok(())
}

/// Inserts the orders at `positions`, with an update after each, and gives the time that it took.
async fn write(
    cluster: &Cluster,
    orders: &[Order<'_>],
    positions: Range<usize>,
    sessions: NonZeroUsize,
) -> Result<Duration> {
    let session = async |number: usize| {
        let client = cluster.connect().await?;
        let (insert, update) = (client.prepare(INSERT).await?, client.prepare(UPDATE).await?);
        for at in positions.clone().filter(|&at| at % sessions == number) {
            let Order { o_orderkey, o_custkey, o_totalprice, o_clerk, o_comment, .. } = &orders[at];
            client.execute(&insert, &[o_orderkey, o_custkey, &o_totalprice.0, &o_clerk.to_string(), o_comment]).await?;
            // One of this session's own, which is sure to be there.
            let random = BuildHasherDefault::<DefaultHasher>::default().hash_one(at) as usize;
            let id = orders[number + sessions.get() * (random % (at / sessions + 1))].o_orderkey;
            ensure!(client.execute(&update, &[&id]).await? == 1, "order {id} was not updated");
        }
        Ok(())
    };
    let start = Instant::now();
    try_join_all((0..sessions.get()).map(session)).await?;
    eprintln!("ran statements {} to {} in {:.1?}", 2 * positions.start, 2 * positions.end, start.elapsed());
    Ok(start.elapsed())
}

/// Kills the cluster, times its start, and checks that it has every insert and update.
async fn restart(setup: &Setup, old: Cluster, directory: &Path, written: &[Order<'_>]) -> Result<(Cluster, Duration)> {
    drop(old);
    let start = Instant::now();
    let cluster = Cluster::start(setup, directory)?;
    let time = start.elapsed();
    let expected: u64 = written.iter().map(|order| order.o_totalprice.0.unsigned_abs() + 1).sum();
    let cents = wire::number(&cluster.connect().await?, "SELECT sum(cents) FROM orders").await?;
    ensure!(cents == expected, "the orders add up to {cents} after a restart, not {expected}");
    Ok((cluster, time))
}

async fn bulk_load(setup: &Setup, source: Cluster, directory: &Path) -> Result<Condition> {
    let chunks: Vec<Bytes> = source.connect().await?.copy_out("COPY orders TO STDOUT").await?.try_collect().await?;
    drop(source);
    let path = directory.with_extension("tsv");
    std::fs::write(&path, chunks.concat())?;
    let cluster = Cluster::start(setup, directory)?;
    let client = cluster.connect().await?;
    client.batch_execute(CREATE).await?;
    wire::copy_in(&client, "COPY orders FROM STDIN", &path).await?;
    cluster.settle().await;
    examine(&cluster).await
}

async fn examine(cluster: &Cluster) -> Result<Condition> {
    let client = cluster.connect().await?;
    let disk_bytes = cluster.disk_bytes();
    let table_bytes =
        wire::number(&client, "SELECT sum(CurrentPerm) FROM DBC.TableSizeV WHERE TableName = 'orders'").await?;
    let (answer, mut scan) = wire::query(&client, SCAN).await?;
    for _ in 1..SCANS {
        scan = scan.min(wire::query(&client, SCAN).await?.1);
    }
    Ok(Condition { answer, scan, table_bytes, disk_bytes })
}
