//! A cluster run by `amphora start`, on free loopback ports.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio_postgres::Client;

use crate::{Setup, files, processes, wire};

/// Upkeep is taken to be done when no segment has come or gone for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

/// Killed when dropped, as by `kill -9`.
pub struct Cluster {
    pub grpc_address: String,
    pub url: String,
    directory: PathBuf,
    process: Child,
}

/// The binary, deaf to any settings in the environment.
pub fn amphora(setup: &Setup) -> Command {
    let mut command = Command::new(&setup.binary);
    for (variable, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AMPHORA_")) {
        command.env_remove(variable);
    }
    command.stdin(Stdio::null());
    command
}

impl Cluster {
    /// Returns once every AMP is online.
    pub fn start(setup: &Setup, directory: &Path) -> Result<Self> {
        let mut command = amphora(setup);
        command.args(["start", "--pg-listen", "127.0.0.1:0", "--grpc-listen", "127.0.0.1:0", "--log", "warn"]);
        command.args(["--amps", &setup.shape.amps.to_string(), "--data-dir"]).arg(directory);
        command.args(setup.shape.query_memory.iter().flat_map(|size| ["--query-memory", size]));
        let mut process = command.stdout(Stdio::piped()).spawn().context("could not run amphora")?;
        let mut lines = BufReader::new(process.stdout.take().context("amphora has no output")?).lines();
        let mut after = |label: &str| {
            let found = lines.find_map(|line| Some(line.ok()?.split_once(label)?.1.to_owned()));
            found.context("the cluster stopped before it was ready")
        };
        let (url, grpc_address) = (after("psql "), after("amphora sql --server "));
        Ok(Self { url: url?, grpc_address: grpc_address?, directory: directory.to_owned(), process })
    }

    pub async fn connect(&self) -> Result<Client> {
        wire::connect(&self.url).await
    }

    /// The name and id of each process.
    pub fn processes(&self) -> Vec<(String, u32)> {
        let amp = |id| Some((format!("AMP {}", processes::argument(id, "--supervised")?), id));
        let amps = processes::children(self.process.id()).into_iter().filter_map(amp);
        [("PE".to_owned(), self.process.id())].into_iter().chain(amps).collect()
    }

    /// Everything that the PE and the AMPs have stored.
    pub fn disk_bytes(&self) -> u64 {
        files::allocated_bytes(&self.directory).values().sum()
    }

    /// With their sizes.
    pub fn segments(&self) -> BTreeSet<(PathBuf, u64)> {
        let files = files::allocated_bytes(&self.directory).into_iter();
        files.filter(|(path, _)| path.extension().is_some_and(|it| it == "parquet")).collect()
    }

    /// Waits until upkeep is done, and gives the time at which it last changed a segment.
    pub async fn settle(&self) -> Instant {
        let (mut segments, mut changed) = (BTreeSet::new(), Instant::now());
        while changed.elapsed() < QUIET_PERIOD {
            let found = self.segments();
            if segments != found {
                (segments, changed) = (found, Instant::now());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        changed
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let amps = processes::children(self.process.id());
        let _ = self.process.kill();
        let _ = self.process.wait();
        // They follow their parent, and hold their directories until they have.
        while amps.iter().any(|&amp| processes::is_running(amp)) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
