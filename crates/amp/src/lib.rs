//! The AMP: a process that owns one directory of rows, and works on them for the PE.

mod errands;
mod service;

use std::path::PathBuf;

use amphora_core::{Error, Result};
use amphora_exec::bynet::{SECRET_KEY, tuning};
use amphora_exec::{Node, NodeOptions};
use amphora_proto::bynet::amp_server::AmpServer;
use amphora_storage::{Options, Store};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Status};

use crate::service::AmpService;

pub struct AmpOptions {
    pub data_dir: PathBuf,
    /// What every caller must know, if anything.
    pub secret: Option<String>,
    pub query_memory_bytes: usize,
    pub cache_bytes: usize,
}

/// Serves until `shutdown`, or until the store fails and only a restart can say what reached the disk.
pub async fn serve(options: AmpOptions, listener: TcpListener, shutdown: CancellationToken) -> Result<()> {
    let AmpOptions { data_dir, secret, query_memory_bytes, cache_bytes } = options;
    let store = Store::open(&data_dir, Options { cache_bytes, ..Options::default() })?;
    let scratch_dir = store.scratch_dir();
    let node = Node::new(NodeOptions { secret: secret.clone(), query_memory_bytes, scratch_dir }, Some(store.clone()))?;
    let service =
        AmpServer::new(AmpService { node, store: store.clone() }).max_decoding_message_size(tuning::MESSAGE_BYTES);
    let server = Server::builder()
        .initial_connection_window_size(tuning::CONNECTION_WINDOW_BYTES)
        .initial_stream_window_size(tuning::STREAM_WINDOW_BYTES)
        .max_frame_size(tuning::FRAME_BYTES)
        .max_concurrent_streams(None)
        // Every query that ends early resets its streams, which is no attack.
        .http2_max_pending_accept_reset_streams(Some(usize::MAX))
        .http2_keepalive_interval(Some(tuning::KEEP_ALIVE))
        .http2_keepalive_timeout(Some(tuning::KEEP_ALIVE))
        .serve_with_incoming(
            InterceptedService::new(service, move |request| admit(request, secret.as_deref())),
            TcpIncoming::from(listener).with_nodelay(Some(true)),
        );
    let closing = store.clone();
    let close = move || {
        closing.close();
        Ok(())
    };
    tokio::select! {
        outcome = server => outcome.map_err(Error::internal),
        failure = store.failed() => Err(failure),
        () = shutdown.cancelled() => amphora_exec::blocking(close).await,
    }
}

fn admit(request: Request<()>, secret: Option<&str>) -> Result<Request<()>, Status> {
    let Some(secret) = secret else { return Ok(request) };
    let offered = request.metadata().get_bin(SECRET_KEY).and_then(|value| value.to_bytes().ok());
    match offered {
        Some(offered) if bool::from(offered.ct_eq(secret.as_bytes())) => Ok(request),
        _ => Err(Status::unauthenticated("the cluster secret is missing or wrong")),
    }
}
