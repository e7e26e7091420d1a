//! A bounded queue between one writer and one reader, which may arrive in either order.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Weak};

use amphora_core::{Error, Result};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Lane;
use crate::Node;
use crate::bynet::Packet;
use crate::pipeline::KeyTest;
use crate::spool::Spool;

const QUEUE_BYTES: usize = 1 << 20;
const QUEUE_PACKETS: usize = 32;

/// The outlets that someone still holds.
#[derive(Default)]
pub struct Outlets(Arc<Registry>);

type Registry = Mutex<HashMap<Lane, Weak<Outlet>>>;

impl Outlets {
    pub fn open(&self, lane: Lane) -> Arc<Outlet> {
        let mut registry = self.0.lock();
        registry.get(&lane).and_then(Weak::upgrade).unwrap_or_else(|| {
            let outlet = Arc::new(Outlet {
                lane,
                keys: Mutex::default(),
                registry: self.0.clone(),
                state: Mutex::default(),
                readable: Notify::new(),
                writable: Notify::new(),
            });
            registry.insert(lane, Arc::downgrade(&outlet));
            outlet
        })
    }
}

pub struct Outlet {
    pub lane: Lane,
    /// Rows that fail one of these are of no use to the reader.
    pub keys: Mutex<Vec<KeyTest>>,
    registry: Arc<Registry>,
    state: Mutex<State>,
    readable: Notify,
    writable: Notify,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(Packet, usize)>,
    queued_bytes: usize,
    /// Holds rows that are newer than all those in the queue.
    overflow: Option<Spool>,
    end: Option<Result<()>>,
    reader_waits: bool,
    reader_left: bool,
}

impl State {
    fn is_overflowing(&self) -> bool {
        self.overflow.as_ref().is_some_and(|spool| !spool.is_empty())
    }
}

impl Outlet {
    /// Queues the packet, or hands it back if there is no room.
    pub fn offer(&self, packet: Packet) -> Option<Packet> {
        let mut state = self.state.lock();
        if state.queued_bytes >= QUEUE_BYTES || state.queue.len() >= QUEUE_PACKETS || state.is_overflowing() {
            return Some(packet);
        }
        if !state.reader_left {
            let bytes = packet.size_bytes();
            state.queued_bytes += bytes;
            state.queue.push_back((packet, bytes));
            state.reader_waits = false;
            self.readable.notify_one();
        }
        None
    }

    /// Resolves once the reader has taken something, or left.
    pub async fn changed(&self) {
        self.writable.notified().await;
    }

    pub fn overflow(&self, packet: Packet, scratch_dir: &Path) -> Result<()> {
        let bytes = packet.encode()?;
        let mut state = self.state.lock();
        if state.reader_left {
            return Ok(());
        }
        match &mut state.overflow {
            Some(spool) => spool.push(&bytes)?,
            none => none.insert(Spool::create(scratch_dir)?).push(&bytes)?,
        }
        state.reader_waits = false;
        self.readable.notify_one();
        Ok(())
    }

    /// Only the first end counts.
    pub fn end(&self, outcome: Result<()>) {
        self.state.lock().end.get_or_insert(outcome);
        self.readable.notify_one();
    }

    pub fn is_overflowing(&self) -> bool {
        self.state.lock().is_overflowing()
    }

    pub fn reader_waits(&self) -> bool {
        self.state.lock().reader_waits
    }

    pub fn reader_left(&self) -> bool {
        self.state.lock().reader_left
    }

    /// The packets, then the writer's error if it failed. Dropping this tells the writer to stop.
    pub fn read(self: Arc<Self>) -> BoxStream<'static, Result<Packet>> {
        futures::stream::try_unfold(Reader(self), |reader| async move {
            Ok(reader.0.next().await?.map(|packet| (packet, reader)))
        })
        .boxed()
    }

    async fn next(&self) -> Result<Option<Packet>> {
        loop {
            {
                let mut state = self.state.lock();
                if let Some(Err(error)) = &state.end {
                    return Err(error.clone());
                }
                if let Some((packet, bytes)) = state.queue.pop_front() {
                    state.queued_bytes -= bytes;
                    self.writable.notify_one();
                    return Ok(Some(packet));
                }
                if let Some(bytes) = state.overflow.as_mut().map(Spool::pop).transpose()?.flatten() {
                    self.writable.notify_one();
                    return Ok(Some(Packet::Encoded(bytes)));
                }
                if state.end.is_some() {
                    return Ok(None);
                }
                state.reader_waits = true;
            }
            self.readable.notified().await;
        }
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        let mut registry = self.registry.lock();
        if registry.get(&self.lane).is_some_and(|outlet| outlet.strong_count() == 0) {
            registry.remove(&self.lane);
        }
    }
}

struct Reader(Arc<Outlet>);

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        *state = State { reader_left: true, end: state.end.take(), ..State::default() };
        self.0.writable.notify_one();
    }
}

impl Node {
    /// Serves a `Fetch`.
    pub fn read_lane(&self, lane: Lane, keys: Vec<KeyTest>) -> BoxStream<'static, Result<Packet>> {
        let outlet = self.outlets.open(lane);
        *outlet.keys.lock() = keys;
        outlet.read()
    }

    /// Serves a `Feed`. It lasts until the reader is done, as nothing else keeps the outlet alive.
    pub async fn feed_lane(&self, lane: Lane, packets: impl Stream<Item = Result<Packet>>) {
        let outlet = self.outlets.open(lane);
        let mut packets = std::pin::pin!(packets);
        let outcome = async {
            while !outlet.reader_left()
                && let Some(packet) = packets.next().await
            {
                let mut waiting = outlet.offer(packet?);
                while let Some(packet) = waiting {
                    outlet.changed().await;
                    waiting = outlet.offer(packet);
                }
            }
            Ok::<_, Error>(())
        };
        outlet.end(outcome.await);
        while !outlet.reader_left() {
            outlet.changed().await;
        }
    }
}
