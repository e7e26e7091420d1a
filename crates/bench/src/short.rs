//! Lookups and durable single-row inserts by primary key, driven by pgbench, on Amphora and on PostgreSQL.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use amphora_bench::statements;
use anyhow::{Context, Result, ensure};
use clap::Args;
use tokio::process::Command;
use tokio_postgres::Client;

use crate::postgres::Postgres;
use crate::{Setup, report, tpch, wire};

const ACCOUNTS: u64 = 1_000_000;
const COLUMNS: &str = "id BIGINT PRIMARY KEY, branch INT, balance INT, note TEXT";
const LOOKUP: &str = "\\set id random(1, :accounts)\nSELECT * FROM account WHERE id = :id;\n";
const INSERT: &str = "\\set id random(1, 4000000000000000000)\nINSERT INTO event VALUES (:id, 1, 100, 'a deposit');\n";

#[derive(Args)]
pub struct Options {
    /// How long each run of pgbench lasts
    #[arg(long, default_value_t = 10)]
    pub seconds: u32,
    /// The folder of PostgreSQL's programs [default: what pg_config says]
    #[arg(long, value_name = "DIR")]
    pub postgres_bin: Option<PathBuf>,
}

pub struct Figures {
    /// Amphora's rate over PostgreSQL's.
    pub lookups: f64,
    pub inserts: f64,
    /// The 99th percentile of lookups while TPC-H runs.
    pub tail: Duration,
}

struct Pgbench<'a> {
    program: PathBuf,
    folder: &'a Path,
    seconds: u32,
}

pub async fn run(setup: &Setup, options: Options) -> Result<Figures> {
    let folder = tempfile::tempdir_in(&setup.folder)?;
    let mut postgres = Postgres::start(options.postgres_bin, &setup.folder)?;
    let pgbench = Pgbench { program: postgres.program("pgbench"), folder: folder.path(), seconds: options.seconds };
    let theirs = pgbench.rates(&postgres.connect().await?, &postgres.url).await?;
    drop(postgres);

    let cluster = tpch::loaded_cluster(setup, 1.0).await?;
    let client = cluster.connect().await?;
    let ours = pgbench.rates(&client, &cluster.url).await?;
    let queries: Vec<_> = (1..=22).map(|number| statements(number).join(";")).collect();
    client.batch_execute("DROP VIEW IF EXISTS revenue0").await?;
    let analytics = async {
        for sql in queries.iter().cycle() {
            wire::query(&client, sql).await?;
        }
        anyhow::Ok(0)
    };
    tokio::select! {
        outcome = analytics => outcome?,
        outcome = pgbench.run(&cluster.url, LOOKUP, &["--log", "--log-prefix", "latencies"]) => outcome?,
    };
    let tail = tail_latency(folder.path())?;
    client.batch_execute("DROP TABLE account; DROP TABLE event").await?;

    let caption = format!("pgbench -M prepared -c 8, on {ACCOUNTS} rows; {}.", setup.describe());
    report::heading(&caption, &["A second", "Amphora", "PostgreSQL", "Ratio"]);
    for (label, ours, theirs) in [("Lookups", ours.0, theirs.0), ("Inserts", ours.1, theirs.1)] {
        report::row(&[label, &format!("{ours:.0}"), &format!("{theirs:.0}"), &report::ratio(ours / theirs)]);
    }
    println!("\nBeside TPC-H, 99% of lookups take at most {}.", report::milliseconds(tail));
    Ok(Figures { lookups: ours.0 / theirs.0, inserts: ours.1 / theirs.1, tail })
}

impl Pgbench<'_> {
    /// Lookups and inserts a second.
    async fn rates(&self, client: &Client, url: &str) -> Result<(f64, f64)> {
        let fill = format!(
            "DROP TABLE IF EXISTS account; DROP TABLE IF EXISTS event;
             CREATE TABLE account ({COLUMNS}); CREATE TABLE event ({COLUMNS});
             INSERT INTO account SELECT n, n % 10, n % 1000, 'account ' || n FROM generate_series(1, {ACCOUNTS}) AS g (n);
             ANALYZE account"
        );
        client.batch_execute(&fill).await?;
        ensure!(
            wire::number(client, "SELECT balance FROM account WHERE id = 123456").await? == 456,
            "a lookup is wrong"
        );
        // To warm the caches.
        Self { seconds: 2, program: self.program.clone(), ..*self }.run(url, LOOKUP, &[]).await?;
        let (lookups, inserts) = (self.run(url, LOOKUP, &[]).await?, self.run(url, INSERT, &[]).await?);
        let stored = wire::number(client, "SELECT count(*) FROM event").await?;
        ensure!(stored == inserts, "{inserts} inserts left {stored} rows");
        Ok((lookups as f64 / f64::from(self.seconds), inserts as f64 / f64::from(self.seconds)))
    }

    /// How many times the script ran.
    async fn run(&self, url: &str, script: &str, flags: &[&str]) -> Result<u64> {
        fs::write(self.folder.join("script"), script)?;
        let mut command = Command::new(&self.program);
        command.args(["-n", "-M", "prepared", "-c", "8", "-f", "script", "-D", &format!("accounts={ACCOUNTS}")]);
        command.args(["-T", &self.seconds.to_string()]).args(flags).arg(url).current_dir(self.folder);
        let output = command.kill_on_drop(true).output().await.context("could not run pgbench")?;
        ensure!(output.status.success(), "pgbench failed: {}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout);
        let count = text.lines().find_map(|line| line.strip_prefix("number of transactions actually processed: "));
        Ok(count.context("pgbench gave no count")?.parse()?)
    }
}

/// The third field of each line of pgbench's log is a transaction's microseconds.
fn tail_latency(folder: &Path) -> Result<Duration> {
    let mut micros = Vec::new();
    for entry in
        fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with("latencies"))
    {
        for line in fs::read_to_string(entry.path())?.lines() {
            micros.push(line.split(' ').nth(2).context("pgbench's log is cut short")?.parse()?);
        }
    }
    micros.sort_unstable();
    Ok(Duration::from_micros(*micros.get(micros.len() * 99 / 100).context("pgbench logged nothing")?))
}
