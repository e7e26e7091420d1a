//! How the cost of each access path follows the size of a table. The peer is the same work at another size.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use tokio_postgres::Client;

use crate::cluster::Cluster;
use crate::{Setup, processes, report, wire};

const LOOKUPS: u64 = 1000;
const STRIDE: u64 = 2_654_435_761;
const PARTITIONS: u64 = 10_000;

#[derive(Args)]
pub struct Options {
    /// How many rows the larger tables have; the smaller have a tenth
    #[arg(long, default_value_t = 5_000_000, value_parser = clap::value_parser!(u32).range(100_000..2_000_000_000))]
    rows: u32,
}

pub async fn run(setup: &Setup, options: Options) -> Result<()> {
    let (directory, rows) = (tempfile::tempdir_in(&setup.folder)?, u64::from(options.rows));
    let cluster = Cluster::start(setup, directory.path())?;
    let client = cluster.connect().await?;
    for (suffix, rows) in [("small", rows / 10), ("large", rows)] {
        client.batch_execute(&tables(suffix, rows)).await?;
    }
    cluster.settle().await;

    let caption = format!("Lookups are the median of {LOOKUPS} prepared ones; {}.", setup.describe());
    report::heading(&caption, &["", &format!("{rows} rows"), &format!("{} rows", rows / 10), "Ratio"]);
    for (label, column) in
        [("Lookup by primary index", "id"), ("By unique index", "code"), ("By non-unique index", "tag")]
    {
        let large = lookups(&client, "member_large", column, rows).await?;
        report::times(label, large, lookups(&client, "member_small", column, rows / 10).await?);
    }
    let drop_year = "MODIFY PRIMARY INDEX DROP RANGE BETWEEN DATE '2018-01-01' AND DATE '2018-12-31' WITH DELETE";
    let dropping =
        async |table| wire::query(&client, &format!("BEGIN; ALTER TABLE {table} {drop_year}; ROLLBACK")).await;
    dropping("sale_small").await?;
    report::times(
        "Dropping a year's ranges, rolled back",
        dropping("sale_large").await?.1,
        dropping("sale_small").await?.1,
    );

    many_partitions(&cluster, &client, rows / 10).await?;
    drop(cluster);
    one_month(setup, directory.path()).await
}

fn tables(suffix: &str, rows: u64) -> String {
    let numbers = format!("FROM generate_series(1, {rows}) AS g (n)");
    format!(
        "CREATE TABLE member_{suffix} (id BIGINT, code BIGINT, tag BIGINT, note TEXT)
             UNIQUE PRIMARY INDEX (id) UNIQUE INDEX (code) INDEX (tag);
         INSERT INTO member_{suffix} SELECT n, {rows} + 1 - n, n * {STRIDE} % {rows} + 1, 'member ' || n {numbers};
         CREATE TABLE sale_{suffix} (id BIGINT, sold_on DATE, amount DECIMAL(9,2), note TEXT) PRIMARY INDEX (id)
             PARTITION BY RANGE_N(sold_on BETWEEN DATE '2018-01-01' AND DATE '2024-12-31' EACH INTERVAL '1' MONTH);
         INSERT INTO sale_{suffix} SELECT n, DATE '2018-01-01' + n % 2557, n % 9973 / 10.0, 'sale ' || n {numbers}"
    )
}

async fn lookups(client: &Client, table: &str, column: &str, rows: u64) -> Result<Duration> {
    let statement = client.prepare(&format!("SELECT * FROM {table} WHERE {column} = $1")).await?;
    let mut times = Vec::new();
    for number in 0..LOOKUPS {
        let start = std::time::Instant::now();
        let found = client.query(&statement, &[&(number * STRIDE % rows + 1).cast_signed()]).await?;
        times.push(start.elapsed());
        ensure!(found.len() == 1, "a lookup by {column} found {} rows", found.len());
    }
    Ok(report::median(times))
}

async fn many_partitions(cluster: &Cluster, client: &Client, rows: u64) -> Result<()> {
    let caption = format!("{rows} rows, in {PARTITIONS} partitions and in none.");
    report::heading(&caption, &["", "Partitioned", "Plain", "Ratio"]);
    let partitioning = format!("PARTITION BY RANGE_N(part BETWEEN 1 AND {PARTITIONS} EACH 1)");
    let mut figures = Vec::new();
    for (table, clause) in [("fine", partitioning.as_str()), ("whole", "")] {
        client
            .batch_execute(&format!("CREATE TABLE {table} (id BIGINT, part INT) PRIMARY INDEX (id) {clause}"))
            .await?;
        let before = cluster.segments().len();
        let insert =
            format!("INSERT INTO {table} SELECT n, n % {PARTITIONS} + 1 FROM generate_series(1, {rows}) AS g (n)");
        let (_, load) = wire::query(client, &insert).await?;
        figures.push((
            load,
            cluster.segments().len().saturating_sub(before),
            lookups(client, table, "id", rows).await?,
        ));
    }
    let (fine, whole) = (figures[0], figures[1]);
    report::times("Load", fine.0, whole.0);
    report::row(&["Files", &fine.1.to_string(), &whole.1.to_string(), &report::ratio(fine.1 as f64 / whole.1 as f64)]);
    report::times("Lookup by primary index alone", fine.2, whole.2);
    Ok(())
}

/// On a cluster that has just started, so that nothing is cached.
async fn one_month(setup: &Setup, directory: &Path) -> Result<()> {
    let cluster = Cluster::start(setup, directory)?;
    let client = cluster.connect().await?;
    let bytes_read = || cluster.processes().iter().filter_map(|(_, id)| processes::bytes_read(*id)).sum::<u64>();
    let (before, month) = (bytes_read(), "sold_on BETWEEN DATE '2021-03-01' AND DATE '2021-03-31'");
    wire::query(
        &client,
        &format!("SELECT sum(id), max(sold_on), sum(amount), max(note) FROM sale_large WHERE {month}"),
    )
    .await?;
    let read = bytes_read() - before;
    let stored =
        wire::number(&client, "SELECT sum(CurrentPerm) FROM DBC.TableSizeV WHERE TableName = 'sale_large'").await?;
    report::heading(
        "Every column of one month in seven years, with nothing cached.",
        &["", "Read", "The table", "Share"],
    );
    let share = format!("{:.2}%", 100.0 * read as f64 / stored as f64);
    report::row(&["From files", &report::mebibytes(read), &report::mebibytes(stored), &share]);
    Ok(())
}
