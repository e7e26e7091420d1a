//! How TPC-H's work divides as AMPs are added. It counts, by EXPLAIN ANALYZE, so it needs no more cores than there are.

use std::num::NonZeroUsize;

use amphora_bench::statements;
use anyhow::{Context, Result};
use clap::Args;

use crate::{Setup, Shape, report, tpch, wire};

#[derive(Args)]
pub struct Options {
    /// TPC-H's scale factor
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The sizes of cluster to count
    #[arg(long, value_delimiter = ',', default_value = "2,4,8,16")]
    sizes: Vec<NonZeroUsize>,
}

#[derive(Clone, Copy, Default)]
struct Work {
    rows_scanned: u64,
    bytes_redistributed: u64,
    bytes_duplicated: u64,
    bytes_to_the_pe: u64,
}

pub async fn run(setup: &Setup, options: Options) -> Result<()> {
    let caption =
        format!("All 22 queries of TPC-H at scale factor {}, on the busiest AMP and on the PE.", options.scale);
    report::heading(
        &caption,
        &["AMPs", "Rows scanned", "Sent by redistribution", "Sent by duplication", "Through the PE"],
    );
    for amps in options.sizes {
        let shape = Shape { amps, query_memory: setup.shape.query_memory.clone() };
        let setup = Setup { binary: setup.binary.clone(), folder: setup.folder.clone(), shape };
        let cluster = tpch::loaded_cluster(&setup, options.scale).await?;
        let (client, mut work) = (cluster.connect().await?, vec![Work::default(); amps.get()]);
        client.batch_execute("DROP VIEW IF EXISTS revenue0").await?;
        for sql in (1..=22).flat_map(statements) {
            let prefix = if sql.starts_with("select") { "EXPLAIN ANALYZE " } else { "" };
            let (lines, _) = wire::query(&client, &format!("{prefix}{sql}")).await?;
            count(lines.iter().flatten().flatten().map(|line| line.trim()), &mut work)?;
        }
        let most = |part: fn(&Work) -> u64| work.iter().map(part).max().unwrap_or(0);
        report::row(&[
            &amps.to_string(),
            &most(|work| work.rows_scanned).to_string(),
            &report::mebibytes(most(|work| work.bytes_redistributed)),
            &report::mebibytes(most(|work| work.bytes_duplicated)),
            &report::mebibytes(work.iter().map(|work| work.bytes_to_the_pe).sum()),
        ]);
    }
    Ok(())
}

/// Each step's sentences are followed by a line such as `AMP 0: read 9 rows (72 bytes), gave 1 row (8 bytes), ...`.
fn count<'a>(lines: impl Iterator<Item = &'a str>, work: &mut [Work]) -> Result<()> {
    let (amps, mut step) = (work.len() as u64, String::new());
    for line in lines {
        let Some((amp, figures)) = line.strip_prefix("AMP ").and_then(|rest| rest.split_once(": ")) else {
            if line.split_once(") ").is_some_and(|(number, _)| number.parse::<u32>().is_ok()) {
                step.clear();
            }
            step = format!("{step} {line}");
            continue;
        };
        let work = work.get_mut(amp.parse::<usize>()?).context("EXPLAIN names an AMP that is not there")?;
        let numbers: Vec<u64> = figures.split([' ', '(']).filter_map(|word| word.parse().ok()).collect();
        let given = *numbers.last().context("EXPLAIN gave no figures")?;
        work.rows_scanned += if figures.starts_with("read") { numbers[0] } else { 0 };
        if step.contains("are redistributed") {
            work.bytes_redistributed += given * (amps - 1) / amps;
        } else if step.contains("are duplicated") {
            work.bytes_duplicated += given * (amps - 1);
        } else if step.contains("go to the PE") || step.contains("The PE merges") {
            work.bytes_to_the_pe += given;
        }
    }
    Ok(())
}
