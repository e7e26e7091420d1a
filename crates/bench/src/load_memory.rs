//! The peak resident memory of the loader, the PE and each AMP while `amphora load` loads one large file.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use amphora_bench::{LINEITEM, Table};
use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::cluster::{Cluster, amphora};
use crate::files::table_file;
use crate::processes::peak_bytes;
use crate::{Setup, report, wire};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Args)]
pub struct Options {
    /// The scale factor of TPC-H's lineitem; the default makes 1.7 GB
    #[arg(long, default_value_t = 2.25)]
    scale: f64,
    /// Give the table a unique primary index, so that the load ends by checking every key
    #[arg(long)]
    unique: bool,
}

pub async fn run(setup: &Setup, options: Options) -> Result<()> {
    let path = table_file(&setup.folder, LINEITEM, options.scale)?;
    let lines = BufReader::new(File::open(&path)?).split(b'\n').try_fold(0, |count, line| line.map(|_| count + 1))?;
    let directory = tempfile::tempdir_in(&setup.folder)?;
    let cluster = Cluster::start(setup, directory.path())?;
    let nodes = cluster.processes();
    let client = cluster.connect().await?;
    let unique = Table { primary_index: "UNIQUE PRIMARY INDEX (l_orderkey, l_linenumber)", ..LINEITEM };
    let table = if options.unique { unique } else { LINEITEM };
    client.batch_execute(&table.create()).await?;

    let mut command = tokio::process::Command::from(amphora(setup));
    command.args(["load", "--server", &cluster.grpc_address, "--format", "csv", "--delimiter", "|", table.name]);
    let start = Instant::now();
    let mut loader = command.arg(&path).stdout(Stdio::null()).kill_on_drop(true).spawn()?;
    let mut loader_peak = None;
    // The kernel's mark goes with the process, so it is read again and again until then.
    while loader.try_wait()?.is_none() {
        loader_peak = loader.id().and_then(peak_bytes).or(loader_peak);
        tokio::time::sleep(SAMPLE_INTERVAL).await;
    }
    let time = start.elapsed();
    ensure!(loader.wait().await?.success(), "the load failed");
    // Any merging that the load causes is part of its cost.
    cluster.settle().await;
    let mut peaks = vec![("Loader".to_owned(), loader_peak)];
    peaks.extend(nodes.into_iter().map(|(name, id)| (name, peak_bytes(id))));
    let rows = wire::number(&client, "SELECT count(*) FROM lineitem").await?;
    ensure!(rows == lines, "the file has {lines} lines, but the table has {rows} rows");

    let file_bytes = path.metadata()?.len() as f64;
    let (gigabytes, index, shape) = (file_bytes / 1e9, table.primary_index, setup.describe());
    let caption = format!("Loading {gigabytes:.2} GB ({rows} rows) with {index} took {time:.1?}; {shape}.");
    report::heading(&caption, &["Process", "Peak resident memory", "Against the file"]);
    for (name, peak) in peaks {
        let peak = peak.with_context(|| format!("{name} ended before its memory was read"))?;
        report::row(&[&name, &report::mebibytes(peak), &report::ratio(peak as f64 / file_bytes)]);
    }
    Ok(())
}
