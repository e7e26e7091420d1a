//! `amphora pe`, and the PE that `start` and `demo` run inside their own process.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use amphora_frontend::Listeners;
use amphora_pe::{Engine, EngineOptions};
use anyhow::{Error, Result, anyhow};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::args::{EngineArgs, PeArgs};
use crate::network::{DEFAULT_GRPC_ADDRESS, DEFAULT_PG_ADDRESS, Guard, listen, local_address, names_loopback};
use crate::{logging, memory, signals};

/// Stopping without waiting loses nothing that was acknowledged, so a frozen AMP need not hold it up.
const STOP_DEADLINE: Duration = Duration::from_secs(5);

pub async fn run(args: PeArgs) -> Result<()> {
    logging::init("pe", args.node.log.as_deref().unwrap_or(logging::DEFAULT_FILTER))?;
    let stop = signals::stop_requested()?;
    let secret = args.node.cluster_secret();
    if let Some(address) = args.amps.iter().find(|address| !names_loopback(address)) {
        Guard::ClusterSecret(secret.is_some()).require(&format!("use the AMP at {address}"))?;
    }
    let listeners = listen_for_clients(&args.engine)?;
    let options = EngineOptions {
        data_dir: args.data_dir,
        amps: args.amps,
        secret,
        query_memory_bytes: args.node.query_memory.unwrap_or_else(|| memory::default_query_bytes(1)),
        heavy_statements: args.engine.heavy_statements.get(),
    };
    let mut pe = Pe::open(options, listeners, args.engine.password()).await?;
    let (engine, endpoints) = (Arc::clone(&pe.engine), pe.endpoints);
    let announce = async {
        engine.founded().await?;
        endpoints.announce();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        error = pe.failed() => Err(error),
        outcome = stop.run_until_cancelled(announce) => outcome.unwrap_or(Ok(())),
    };
    pe.stop().await;
    outcome
}

pub fn listen_for_clients(args: &EngineArgs) -> Result<Listeners> {
    let guard = Guard::Password(args.password().is_some());
    Ok(Listeners {
        pg: listen(args.pg_listen.as_deref().unwrap_or(DEFAULT_PG_ADDRESS), guard)?,
        grpc: listen(args.grpc_listen.as_deref().unwrap_or(DEFAULT_GRPC_ADDRESS), guard)?,
    })
}

/// Where clients on this machine reach a PE.
#[derive(Clone, Copy)]
pub struct Endpoints {
    pub pg: SocketAddr,
    pub grpc: SocketAddr,
}

impl Endpoints {
    pub fn announce(self) {
        let Self { pg, grpc } = self;
        let text = format!(
            "Amphora is ready. Connect with either of:
  psql postgresql://dbc@{pg}/amphora
  amphora sql --server {grpc}\n"
        );
        // A node does not need anyone to read its output.
        let _ = io::stdout().write_all(text.as_bytes());
    }
}

/// An engine, and the frontend that serves it.
pub struct Pe {
    pub engine: Arc<Engine>,
    pub endpoints: Endpoints,
    frontend: JoinSet<amphora_core::Result<()>>,
    stop: CancellationToken,
}

impl Pe {
    /// Serves at once. The engine refuses sessions until its cluster is founded.
    pub async fn open(options: EngineOptions, listeners: Listeners, password: Option<String>) -> Result<Self> {
        let endpoints = Endpoints { pg: local_address(&listeners.pg)?, grpc: local_address(&listeners.grpc)? };
        let engine = Engine::open(options).await?;
        tracing::info!(pg = %listeners.pg.local_addr()?, grpc = %listeners.grpc.local_addr()?, "listening for clients");
        let stop = CancellationToken::new();
        let mut frontend = JoinSet::new();
        frontend.spawn(amphora_frontend::serve(Arc::clone(&engine), listeners, password, stop.clone()));
        Ok(Self { engine, endpoints, frontend, stop })
    }

    /// Resolves if the PE cannot go on.
    pub async fn failed(&mut self) -> Error {
        let served = tokio::select! {
            cause = self.engine.stopped() => return cause.into(),
            served = self.frontend.join_next() => served,
        };
        match served {
            Some(Ok(Err(error))) => error.into(),
            Some(Err(panic)) => panic.into(),
            Some(Ok(Ok(()))) | None => anyhow!("the PE has stopped serving clients"),
        }
    }

    /// Ends the sessions first, so that their transactions roll back while the engine still runs.
    pub async fn stop(mut self) {
        tracing::info!("stopping");
        self.stop.cancel();
        let stopped = async {
            self.frontend.join_next().await;
            self.engine.shutdown().await;
        };
        if tokio::time::timeout(STOP_DEADLINE, stopped).await.is_err() {
            tracing::warn!("the PE did not stop within {STOP_DEADLINE:?}");
        }
    }
}
