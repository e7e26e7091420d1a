//! Carries many short calls over one lasting stream.
//!
//! Opening a stream for each would cost more than most of them do, and calls that are ready together share a packet.

use std::collections::HashMap;
use std::sync::Arc;

use amphora_proto::bynet::{Errand, Frame, Parcel};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tonic::{Response, Status, Streaming};

type Opening = BoxFuture<'static, Result<Response<Streaming<Parcel>>, Status>>;

/// The queue is as long as its callers are many, since each waits for its reply.
pub struct Conversation {
    requests: mpsc::UnboundedSender<Parcel>,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    count: u64,
    waiting: HashMap<u64, oneshot::Sender<Parcel>>,
    /// Why it is over, once it is.
    end: Option<Status>,
}

impl Conversation {
    /// Also gives the work of keeping it up, which lasts until the stream fails or the conversation is dropped.
    pub fn new(open: impl FnOnce(BoxStream<'static, Parcel>) -> Opening) -> (Arc<Self>, BoxFuture<'static, ()>) {
        let (requests, queue) = mpsc::unbounded_channel();
        let conversation = Arc::new(Self { requests, calls: Mutex::default() });
        let (own, opening) = (Arc::downgrade(&conversation), open(in_bursts(queue)));
        let listening = async move {
            let outcome = async {
                let mut replies = opening.await?.into_inner();
                while let Some((reply, own)) = replies.message().await?.zip(own.upgrade()) {
                    let caller = own.calls.lock().waiting.remove(&reply.call);
                    caller.map(|caller| caller.send(reply));
                }
                Ok(())
            };
            let end = outcome.await.err().unwrap_or_else(hung_up);
            if let Some(own) = own.upgrade() {
                *own.calls.lock() = Calls { end: Some(end), ..Calls::default() };
            }
        };
        (conversation, Box::pin(listening))
    }

    pub fn is_over(&self) -> bool {
        self.calls.lock().end.is_some()
    }

    /// Dropping the future does not take the request back.
    pub async fn call(&self, errand: Errand, frames: Vec<Frame>) -> Result<Parcel, Status> {
        struct Waiting<'a>(&'a Conversation, u64);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.calls.lock().waiting.remove(&self.1);
            }
        }
        let (sender, reply) = oneshot::channel();
        let call = {
            let mut calls = self.calls.lock();
            calls.end.clone().map_or(Ok(()), Err)?;
            calls.count += 1;
            let call = calls.count;
            calls.waiting.insert(call, sender);
            call
        };
        let _waiting = Waiting(self, call);
        // If the stream is gone, so will the reply's sender be.
        self.requests.send(Parcel { call, errand: errand.into(), frames, is_declined: false }).ok();
        reply.await.map_err(|_| self.calls.lock().end.clone().unwrap_or_else(hung_up))
    }
}

/// Before a request leaves, the thread's other tasks get a turn to add theirs.
fn in_bursts(queue: mpsc::UnboundedReceiver<Parcel>) -> BoxStream<'static, Parcel> {
    let bursts = stream::unfold(queue, |mut queue| async move {
        let mut burst = vec![queue.recv().await?];
        tokio::task::yield_now().await;
        burst.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        Some((stream::iter(burst), queue))
    });
    bursts.flatten().boxed()
}

fn hung_up() -> Status {
    Status::unavailable("it closed the connection")
}
