//! `amphora start`: a PE in this process, and its AMPs in child processes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use amphora_client::{Options, Session};
use amphora_frontend::Listeners;
use amphora_pe::EngineOptions;
use anyhow::{Context, Error, Result};
use tokio::time::{Instant, sleep};

use crate::args::{LocalClusterArgs, StartArgs};
use crate::child::ChildSettings;
use crate::cluster_dir::ClusterDir;
use crate::pe::{Endpoints, Pe, listen_for_clients};
use crate::supervisor::{Slot, Supervisor};
use crate::{logging, memory, signals};

/// When to say that something is holding the start up.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn run(args: StartArgs) -> Result<()> {
    let log_filter = args.cluster.node.log.as_deref().unwrap_or(logging::DEFAULT_FILTER);
    logging::init("pe", log_filter)?;
    let stop = signals::stop_requested()?;
    let listeners = listen_for_clients(&args.cluster.engine)?;
    let mut cluster = LocalCluster::start(&args.data_dir, args.amps, &args.cluster, listeners, log_filter).await?;
    let serve = async {
        cluster.online().await?;
        cluster.endpoints().announce();
        Err(cluster.failed().await)
    };
    let outcome = stop.run_until_cancelled(serve).await.unwrap_or(Ok(()));
    cluster.stop().await;
    outcome
}

pub struct LocalCluster {
    pe: Pe,
    supervisor: Supervisor,
    password: Option<String>,
}

impl LocalCluster {
    pub async fn start(
        data_dir: &Path,
        amps: Option<u16>,
        args: &LocalClusterArgs,
        listeners: Listeners,
        log_filter: &str,
    ) -> Result<Self> {
        let dir = ClusterDir::inspect(data_dir, amps)?;
        let slots = (0..dir.amps()).map(|amp| Slot::reserve(amp, dir.amp(amp))).collect::<Result<Vec<_>>>()?;
        let settings = ChildSettings {
            program: std::env::current_exe().context("could not find this program's file")?,
            // Loopback is open to every user of the machine, who could otherwise go round the password.
            secret: args.node.cluster_secret().unwrap_or_else(|| format!("{:032x}", rand::random::<u128>())),
            query_memory_bytes: args.node.query_memory.unwrap_or_else(|| memory::default_query_bytes(slots.len())),
            cache_bytes: args.cache.cache_memory.unwrap_or_else(|| memory::default_cache_bytes(slots.len())),
            log_filter: log_filter.to_owned(),
        };
        let options = EngineOptions {
            data_dir: dir.pe(),
            amps: slots.iter().map(Slot::address).collect::<Result<_>>()?,
            secret: Some(settings.secret.clone()),
            query_memory_bytes: settings.query_memory_bytes,
            heavy_statements: args.engine.heavy_statements.get(),
        };
        // The PE comes first: its lock turns away a second `start` on this directory before that has any children.
        let password = args.engine.password();
        let pe = Pe::open(options, listeners, password.clone()).await?;
        dir.record()?;
        Ok(Self { pe, supervisor: Supervisor::start(slots, settings), password })
    }

    pub fn endpoints(&self) -> Endpoints {
        self.pe.endpoints
    }

    /// Waits until a client can connect and finds every AMP online. Fails if an AMP cannot start.
    pub async fn online(&mut self) -> Result<()> {
        let engine = Arc::clone(&self.pe.engine);
        let options = Options {
            password: self.password.clone(),
            application: "amphora start".to_owned(),
            ..Options::new(self.endpoints().grpc.to_string())
        };
        let online = async {
            engine.founded().await?;
            await_amps(&mut Session::connect(&options).await?).await
        };
        tokio::select! {
            error = self.failed() => return Err(error),
            outcome = online => outcome?,
        }
        self.supervisor.mark_started();
        Ok(())
    }

    /// Resolves if the cluster cannot go on.
    pub async fn failed(&mut self) -> Error {
        tokio::select! {
            error = self.pe.failed() => error,
            error = self.supervisor.failed() => error,
        }
    }

    /// The AMPs outlast the PE, which may have commits to tell them of.
    pub async fn stop(self) {
        self.pe.stop().await;
        self.supervisor.stop().await;
    }
}

async fn await_amps(session: &mut Session) -> Result<()> {
    let began = Instant::now();
    let mut warned = false;
    loop {
        let offline = session.execute("SELECT Vproc FROM DBC.AMPsV WHERE State <> 'online'", &[]).await?;
        if offline.batches.iter().all(|batch| batch.num_rows() == 0) {
            return Ok(());
        }
        if !warned && began.elapsed() > PATIENCE {
            warned = true;
            tracing::warn!("not every AMP is online; DBC.AMPsV shows which, and statements that avoid them work");
        }
        sleep((began.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_secs(1))).await;
    }
}
