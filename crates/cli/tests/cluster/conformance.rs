//! Runs SQLite's sqllogictest files, if `AMPHORA_CONFORMANCE_DIR` names a folder that has some.
//!
//! They keep the original format: one value a line, and a hash in place of a long result.

use std::path::{Path, PathBuf};

use sqllogictest::{Control, DefaultColumnType, Record, ResultMode, Runner};

use crate::harness::{Client, Cluster, setting};

const HASH_ABOVE_VALUES: usize = 8;
const MAX_FAILURES_SHOWN: usize = 10;

/// Describes every record that fails.
async fn run_file(path: &Path) -> Vec<String> {
    let cluster = Cluster::new(3).await;
    let mut runner = Runner::new(|| Client::connect(&cluster.server.pg));
    runner.with_hash_threshold(HASH_ABOVE_VALUES);
    let by_value = Record::Control(Control::ResultMode(ResultMode::ValueWise));
    let mut failures = Vec::new();
    for record in [by_value].into_iter().chain(sqllogictest::parse_file::<DefaultColumnType>(path).unwrap()) {
        if let Err(failure) = runner.run_async(record).await {
            failures.push(failure.display(false).to_string());
        }
    }
    failures
}

#[tokio::test]
async fn every_record_passes() {
    let Some(folder) = setting::<PathBuf>("AMPHORA_CONFORMANCE_DIR") else {
        return eprintln!("skipped, since AMPHORA_CONFORMANCE_DIR is not set");
    };
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|extension| extension == "test")).collect();
    assert!(!paths.is_empty(), "{} has no .test file", folder.display());
    let failures = futures::future::join_all(paths.iter().map(|path| run_file(path))).await.concat();
    let shown = failures[..failures.len().min(MAX_FAILURES_SHOWN)].join("\n");
    assert!(failures.is_empty(), "{shown}\n{} records failed", failures.len());
}
