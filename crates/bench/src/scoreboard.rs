//! Runs the headline benchmarks, and writes their table and chart into the manual.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use crate::report::{milliseconds, ratio};
use crate::tpch::Timing;
use crate::{Setup, chart, copy, cores, locality, short, tpch};

const OPENING: &str = "<!-- scoreboard -->\n";
const CLOSING: &str = "<!-- end of scoreboard -->";

#[derive(Args)]
pub struct Options {
    /// The folder of `performance.md`, whose table is replaced, and of the chart
    #[arg(long, default_value = "docs", value_name = "DIR")]
    docs: PathBuf,
    /// A Python that has the duckdb package
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    #[command(flatten)]
    short: short::Options,
}

pub async fn run(setup: &Setup, Options { docs, python, short }: Options) -> Result<()> {
    let page = docs.join("performance.md");
    let text = fs::read_to_string(&page).with_context(|| format!("could not read {}", page.display()))?;
    let parts = text.split_once(OPENING).zip(text.split_once(CLOSING));
    let ((before, _), (_, after)) = parts.context("the page has no place for the table")?;

    let small = tpch::run(setup, tpch::Options::at(1.0, python.clone())).await?;
    let large = tpch::run(setup, tpch::Options::at(10.0, python.clone())).await?;
    let loads = copy::run(setup, copy::Options::with(short.postgres_bin.clone(), python)).await?;
    let local_join = locality::run(setup).await?;
    let short = short::run(setup, short).await?;

    let worst = small.iter().max_by(|a, b| a.ratio().total_cmp(&b.ratio())).context("no query ran")?;
    let (small_total, large_total) = (Timing::total(&small), Timing::total(&large));
    let against_duckdb = |total: &Timing| {
        format!("{} its time ({} and {})", ratio(total.ratio()), milliseconds(total.ours), milliseconds(total.theirs))
    };
    let rate = |figure| format!("{} its rate", ratio(figure));
    let rows = [
        ("TPC-H at scale factor 1, all 22 queries", "DuckDB", against_duckdb(&small_total)),
        (
            "The query that is furthest behind",
            "DuckDB",
            format!("{} its time (query {})", ratio(worst.ratio()), worst.query),
        ),
        ("TPC-H at scale factor 10", "DuckDB", against_duckdb(&large_total)),
        (
            "TPC-H at scale factor 10",
            "scale factor 1",
            format!("{} the time", ratio(large_total.ours.div_duration_f64(small_total.ours))),
        ),
        (
            "COPY with a unique primary index",
            "PostgreSQL with a primary key",
            rate(loads.postgres.div_duration_f64(loads.keyed)),
        ),
        ("COPY with a unique primary index", "DuckDB with no key", rate(loads.duckdb.div_duration_f64(loads.keyed))),
        ("COPY with no primary index", "the same with a unique one", rate(loads.keyed.div_duration_f64(loads.unkeyed))),
        ("Lookups by primary index", "PostgreSQL", rate(short.lookups)),
        ("Durable single-row inserts", "PostgreSQL", rate(short.inserts)),
        ("A join on the primary index", "the same join, redistributed", format!("{} as fast", ratio(local_join))),
        ("Lookups while TPC-H runs", "", format!("99% within {}", milliseconds(short.tail))),
    ];
    let mut table = String::from("| Work | Against | Amphora |\n|---|---|---|\n");
    for (work, peer, figure) in rows {
        writeln!(table, "| {work} | {peer} | {figure} |")?;
    }
    writeln!(table, "\nMeasured with {} AMPs on {}.", setup.shape.amps, hardware()?)?;
    println!("\n{table}");
    fs::write(docs.join("tpch.svg"), chart::draw(&small)?)?;
    Ok(fs::write(page, format!("{before}{OPENING}{table}{CLOSING}{after}"))?)
}

fn hardware() -> Result<String> {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file)?;
        let value = text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()));
        anyhow::Ok(value.unwrap_or_default())
    };
    let kibibytes: f64 = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse()?;
    Ok(format!(
        "{} cores ({}) and {:.0} GiB",
        cores(),
        field("/proc/cpuinfo", "model name")?,
        kibibytes / f64::from(1 << 20)
    ))
}
