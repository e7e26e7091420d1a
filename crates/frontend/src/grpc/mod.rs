//! The gRPC API, as `proto/amphora/v1/amphora.proto` describes it.
//!
//! Credentials are checked before a call's messages are read. Each call then becomes a task that
//! owns a session; `Execute` is simply a session whose stream of requests holds one query.

mod call;

use std::convert::Infallible;
use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use amphora_pe::ClientInfo;
use amphora_proto::v1::amphora_server::{Amphora, AmphoraServer};
use amphora_proto::v1::{self, request};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::{Request, Response, Status, Streaming};

use crate::Frontend;
use crate::login::{self, Password};

const STREAM_WINDOW_BYTES: u32 = 8 << 20;
/// Much larger than a stream's, so that stalled loads hold up neither other sessions nor a cancel.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 1 << 20;

/// Lets all of a small result leave in one write.
const QUEUED_RESPONSES: usize = 4;

type Requests = BoxStream<'static, Result<v1::Request, Status>>;
type Responses = ReceiverStream<Result<v1::Response, Status>>;

pub async fn serve(frontend: &Arc<Frontend>, connections: impl Stream<Item = TcpStream>) -> Result<()> {
    let service = AmphoraServer::new(Service(frontend.clone())).max_decoding_message_size(v1::MAX_REQUEST_BYTES);
    let gate = frontend.clone();
    let service = InterceptedService::new(service, move |request: Request<()>| {
        match authenticate(request.metadata(), gate.password.as_ref()) {
            Ok(()) => Ok(request),
            Err(error) => Err(Status::unauthenticated(&error.message)),
        }
    });
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .add_service(service)
        .serve_with_incoming_shutdown(connections.map(Ok::<_, Infallible>), frontend.shutdown.cancelled())
        .await
        .map_err(|cause| Error::new(Code::Io, format!("could not serve the gRPC API: {cause}")))
}

fn authenticate(metadata: &MetadataMap, password: Option<&Password>) -> Result<()> {
    let Some(header) = metadata.get("authorization") else {
        return password.map_or(Ok(()), |_| Err(Error::new(Code::Authentication, "a password is required")));
    };
    let credentials = (header.as_bytes().split_at_checked("basic ".len()))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "))
        .and_then(|(_, encoded)| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
    let (user, attempt) = credentials.as_deref().and_then(|text| text.split_once(':')).ok_or_else(|| {
        Error::new(Code::Authentication, "authorization must be \"Basic \" and the base64 of \"user:password\"")
    })?;
    login::check_user(user)?;
    password.map_or(Ok(()), |password| password.check(attempt))
}

struct Service(Arc<Frontend>);

impl Service {
    /// `greet` says whether the responses begin with `Opened`.
    fn start(&self, call: Request<Requests>, greet: bool) -> Response<Responses> {
        let application = call.metadata().get(v1::APPLICATION_KEY).and_then(|name| name.to_str().ok());
        let client = ClientInfo {
            user: login::USER.to_owned(),
            address: call.remote_addr().map(|address| address.to_string()).unwrap_or_default(),
            application: application.unwrap_or_default().to_owned(),
            protocol: "grpc".into(),
        };
        let (responses, outbound) = mpsc::channel(QUEUED_RESPONSES);
        self.0.tasks.spawn(call::run(self.0.clone(), client, call.into_inner(), responses, greet));
        Response::new(ReceiverStream::new(outbound))
    }
}

#[tonic::async_trait]
impl Amphora for Service {
    type ExecuteStream = Responses;
    type SessionStream = Responses;

    async fn execute(&self, call: Request<v1::Query>) -> Result<Response<Responses>, Status> {
        let only = |query| stream::iter([Ok(v1::Request { kind: Some(request::Kind::Query(query)) })]).boxed();
        Ok(self.start(call.map(only), false))
    }

    async fn session(&self, call: Request<Streaming<v1::Request>>) -> Result<Response<Responses>, Status> {
        Ok(self.start(call.map(StreamExt::boxed), true))
    }

    async fn cancel(&self, call: Request<v1::CancelRequest>) -> Result<Response<v1::CancelResponse>, Status> {
        let v1::CancelRequest { session_id, cancel_key, request } = call.into_inner();
        self.0.lifelines.cancel(session_id, &cancel_key, Some(request).filter(|&request| request != 0));
        Ok(Response::new(v1::CancelResponse {}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(credentials: Option<&str>, password: Option<&Password>) -> Result<(), Code> {
        let mut metadata = MetadataMap::new();
        if let Some(credentials) = credentials {
            metadata.insert("authorization", format!("Basic {}", BASE64_STANDARD.encode(credentials)).parse().unwrap());
        }
        authenticate(&metadata, password).map_err(|error| error.code)
    }

    #[test]
    fn only_the_right_user_and_password_get_in() {
        let password = Password::new("é:secret");
        assert_eq!(attempt(Some("dbc:é:secret"), Some(&password)), Ok(()));
        for wrong in [None, Some("dbc:"), Some("dbc"), Some("dbc:é:secre"), Some("dbc:é:secrets")] {
            assert_eq!(attempt(wrong, Some(&password)), Err(Code::Authentication), "{wrong:?}");
        }
        assert_eq!(attempt(Some("eve:é:secret"), Some(&password)), Err(Code::UndefinedUser));
    }

    #[test]
    fn without_a_password_only_the_user_is_checked() {
        assert_eq!(attempt(None, None), Ok(()));
        assert_eq!(attempt(Some("dbc:anything"), None), Ok(()));
        assert_eq!(attempt(Some("eve:"), None), Err(Code::UndefinedUser));
    }
}
