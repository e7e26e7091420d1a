//! What all sessions share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use amphora_core::commit::{Reply, Request};
use amphora_core::{Code, Error, Result};
use amphora_disk::Disk;
use amphora_exec::bynet::{Bynet, Peer};
use amphora_exec::{Node, NodeOptions, QueryId};
use amphora_functions::{hash_functions, to_error};
use amphora_txn::{AmpLink, Coordinator, Options, Route};
use async_trait::async_trait;
use datafusion::execution::{FunctionRegistry, SessionState};
use tokio::sync::Semaphore;

use crate::file_area::FileArea;
use crate::query_log::QueryLog;
use crate::registry::Registry;
use crate::statistics::Statistics;
use crate::{ClientInfo, Session};

const SCRATCH_FOLDER: &str = "scratch";
const FILE_AREA_FOLDER: &str = "files";

pub struct EngineOptions {
    pub data_dir: PathBuf,
    /// Each AMP's address, or none to use the remembered ones.
    pub amps: Vec<String>,
    pub secret: Option<String>,
    pub query_memory_bytes: usize,
    /// How many heavy statements run at once. As many loads may run beside them.
    pub heavy_statements: usize,
}

pub struct Engine {
    pub(crate) coordinator: Coordinator,
    pub(crate) node: Arc<Node>,
    pub(crate) state: SessionState,
    pub(crate) files: Arc<FileArea>,
    pub(crate) sessions: Registry,
    pub(crate) log: QueryLog,
    pub(crate) statistics: Statistics,
    pub(crate) heavy_statements: Arc<Semaphore>,
    /// A load goes at its client's pace, so it must not keep a query waiting.
    pub(crate) loads: Arc<Semaphore>,
    /// Starts at random, because an AMP may still hold rows from a query of the last PE's.
    next_query: AtomicU64,
}

impl Engine {
    /// Recovers the directory and starts connecting to the AMPs, without waiting for any.
    pub async fn open(options: EngineOptions) -> Result<Arc<Self>> {
        let EngineOptions { data_dir, amps, secret, query_memory_bytes, heavy_statements } = options;
        let link = Arc::new(Link(Bynet::new(secret.as_deref())));
        let disk = Disk::real(&data_dir)?;
        let (scratch_dir, files_dir) = (disk.path_of(SCRATCH_FOLDER), disk.path_of(FILE_AREA_FOLDER));
        let coordinator = Coordinator::open(disk, &amps, link, Options::default()).await?;
        empty_folder(&scratch_dir)?;
        let files = Arc::new(FileArea::open(files_dir, scratch_dir.clone())?);
        let node = Node::new(NodeOptions { secret, query_memory_bytes, scratch_dir }, None)?;
        let mut state = node.session_state().clone();
        for function in hash_functions(coordinator.map().clone()) {
            state.register_udf(function).map_err(to_error)?;
        }
        let places = || Arc::new(Semaphore::new(heavy_statements.min(Semaphore::MAX_PERMITS)));
        Ok(Arc::new(Self {
            coordinator,
            node,
            state,
            files,
            sessions: Registry::default(),
            log: QueryLog::default(),
            statistics: Statistics::default(),
            heavy_statements: places(),
            loads: places(),
            next_query: AtomicU64::new(rand::random()),
        }))
    }

    /// Waits until every AMP has been online once, in this run or an earlier one.
    pub async fn founded(&self) -> Result<()> {
        self.coordinator.founded().await
    }

    /// Resolves with the reason when the engine cannot go on. The process should then exit.
    pub async fn stopped(&self) -> Error {
        self.coordinator.stopped().await
    }

    pub async fn shutdown(&self) {
        self.coordinator.shutdown().await;
    }

    pub fn session(self: &Arc<Self>, client: ClientInfo) -> Result<Session> {
        if self.coordinator.is_founded() {
            return Ok(Session::new(self.clone(), self.sessions.add(client)));
        }
        let awaited = self.coordinator.members().into_iter().filter_map(|member| {
            Some(format!("AMP {} at {} is {}: {}.", member.amp, member.address, member.state, member.reason?))
        });
        Err(Error::new(Code::Starting, "the cluster is waiting for its AMPs")
            .with_detail(awaited.collect::<Vec<_>>().join(" ")))
    }

    pub(crate) fn fresh_query_id(&self) -> QueryId {
        QueryId(self.next_query.fetch_add(1, Ordering::Relaxed))
    }
}

pub(crate) fn peer(route: &Route) -> Peer {
    Peer { amp: route.amp, address: route.address.to_string(), epoch: route.epoch }
}

/// The commit protocol has connections of its own, so that a heartbeat waits behind no rows.
struct Link(Bynet);

#[async_trait]
impl AmpLink for Link {
    async fn call(&self, address: &str, request: Request) -> Result<Reply> {
        self.0.control(address, &request).await
    }
}

fn empty_folder(path: &Path) -> Result<()> {
    let emptied = std::fs::create_dir_all(path)
        .and_then(|()| std::fs::remove_dir_all(path))
        .and_then(|()| std::fs::create_dir(path));
    emptied.map_err(|cause| Error::io(format_args!("empty \"{}\"", path.display()), &cause))
}
