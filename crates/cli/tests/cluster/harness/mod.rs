//! Clusters of real processes, each on free loopback ports and in a directory of its own.
//!
//! Dropping a cluster kills its processes and removes its files. If the test is failing, the end of
//! each node's log is printed first.

mod client;
mod process;

use std::path::PathBuf;
use std::process::{Command, Output};
use std::str::FromStr;
use std::time::{Duration, Instant};

pub use client::{Client, Rows, SqlError, cell};
pub use process::{Process, amphora};
use tempfile::TempDir;

const ANY_PORT: &str = "127.0.0.1:0";

/// How long to wait for what must happen. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The value of an environment variable that tunes a test.
pub fn setting<T: FromStr>(variable: &str) -> Option<T> {
    let value = std::env::var(variable).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{variable} cannot be {value:?}")))
}

/// Tries until `attempt` succeeds.
pub async fn eventually<T, E: std::fmt::Debug>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Ok(result) => return result,
            Err(error) => assert!(Instant::now() < deadline, "gave up waiting until {what}: {error:?}"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Where a PE listens.
#[derive(Clone, Debug)]
pub struct Server {
    pub pg: String,
    pub grpc: String,
}

impl Server {
    fn announced_by(process: &mut Process) -> Self {
        Self { pg: process.address_after("postgresql://dbc@"), grpc: process.address_after("amphora sql --server ") }
    }

    /// A new session, once the PE accepts one.
    pub async fn connect(&self) -> Client {
        eventually("the PE accepts clients", async || Client::connect(&self.pg).await).await
    }

    pub async fn wait_until_online(&self) {
        let client = self.connect().await;
        eventually("every AMP is online", async || {
            match client.try_query("SELECT Vproc, State FROM DBC.AMPsV WHERE State <> 'online'").await {
                Ok(offline) if offline.is_empty() => Ok(()),
                other => Err(other),
            }
        })
        .await;
    }

    /// Runs a client command, such as `sql` or `load`, against this PE.
    pub fn run(&self, command: &str, arguments: &[&str]) -> Output {
        amphora().args([command, "--server", &self.grpc]).args(arguments).output().expect("amphora runs")
    }
}

/// A PE and its AMPs, each of which can be killed, frozen and restarted on its own.
pub struct Cluster {
    pub pe: Process,
    pub amps: Vec<Process>,
    pub server: Server,
    amp_addresses: Vec<String>,
    flags: Vec<String>,
    // Last, so that it outlives the processes.
    root: TempDir,
}

impl Cluster {
    pub async fn new(amps: usize) -> Self {
        Self::with_flags(amps, &[]).await
    }

    /// Gives `flags` to every node.
    pub async fn with_flags(amps: usize, flags: &[&str]) -> Self {
        let root = TempDir::new().expect("a temporary directory");
        let flags: Vec<String> = flags.iter().map(|flag| flag.to_string()).collect();
        let mut amps: Vec<_> = (0..amps).map(|amp| spawn_amp(&root, amp, ANY_PORT, &flags)).collect();
        let amp_addresses: Vec<_> = amps.iter_mut().map(|amp| amp.address_after("listening on ")).collect();
        let mut pe = spawn_pe(&root, &amp_addresses, &flags);
        let server = Server::announced_by(&mut pe);
        let cluster = Self { pe, amps, server, amp_addresses, flags, root };
        cluster.server.wait_until_online().await;
        cluster
    }

    pub async fn connect(&self) -> Client {
        self.server.connect().await
    }

    pub fn amp_dir(&self, amp: usize) -> PathBuf {
        self.root.path().join(format!("amp-{amp}"))
    }

    /// Kills the AMP if it lives, and starts it again at its address. It may not be online yet.
    pub async fn restart_amp(&mut self, amp: usize) {
        self.amps[amp].kill();
        let address = &self.amp_addresses[amp];
        // Some connection may have been given the port meanwhile.
        eventually("the AMP's port is free", async || std::net::TcpListener::bind(address).map(drop)).await;
        self.amps[amp] = spawn_amp(&self.root, amp, address, &self.flags);
        self.amps[amp].address_after("listening on ");
    }

    /// Kills the PE if it lives, and starts it again on new ports.
    pub fn restart_pe(&mut self) {
        self.pe.kill();
        self.pe = spawn_pe(&self.root, &self.amp_addresses, &self.flags);
        self.server = Server::announced_by(&mut self.pe);
    }
}

/// `amphora start`: a PE that supervises its AMPs, which die with it.
pub struct LocalCluster {
    pub process: Process,
    pub server: Server,
    root: TempDir,
}

impl LocalCluster {
    pub fn start(amps: usize) -> Self {
        Self::start_in(TempDir::new().expect("a temporary directory"), &["--amps", &amps.to_string()])
    }

    /// Kills the cluster if it lives, and starts it again from its directory alone.
    pub fn restart(self) -> Self {
        let Self { process, root, .. } = self;
        drop(process);
        Self::start_in(root, &[])
    }

    fn start_in(root: TempDir, flags: &[&str]) -> Self {
        let mut command = node(&root, "start", "cluster");
        command.args(["--pg-listen", ANY_PORT, "--grpc-listen", ANY_PORT]).args(flags);
        let mut process = Process::spawn(command, root.path().join("cluster.log"));
        Self { server: Server::announced_by(&mut process), process, root }
    }
}

fn node(root: &TempDir, role: &str, name: &str) -> Command {
    let mut command = amphora();
    command.args([role, "--data-dir"]).arg(root.path().join(name));
    command
}

fn spawn_amp(root: &TempDir, amp: usize, address: &str, flags: &[String]) -> Process {
    let mut command = node(root, "amp", &format!("amp-{amp}"));
    command.args(["--listen", address]).args(flags);
    Process::spawn(command, root.path().join(format!("amp-{amp}.log")))
}

fn spawn_pe(root: &TempDir, amps: &[String], flags: &[String]) -> Process {
    let mut command = node(root, "pe", "pe");
    command.args(["--amp", &amps.join(","), "--pg-listen", ANY_PORT, "--grpc-listen", ANY_PORT]).args(flags);
    Process::spawn(command, root.path().join("pe.log"))
}
