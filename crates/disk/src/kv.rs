//! An ordered key-value store with atomic batches and group commit.
//!
//! - Batches take effect in the order of their [`Kv::submit`] calls, and a crash keeps a prefix of
//!   them. So a synced batch makes all earlier ones durable.
//! - Whatever is waiting when the writer comes round shares one write and one sync.
//! - A snapshot holds whole batches only, among them all whose [`Pending`] has resolved.
//! - After one failure every write fails. A batch that failed may still be there after reopening.

use std::ops::{Bound, RangeBounds};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread::JoinHandle;
use std::time::Duration;

use amphora_core::{Code, Error, Result};
use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex};
use tokio::sync::SetOnce;

const MAX_KEY_BYTES: usize = 65_000;
const MAX_VALUE_BYTES: usize = 1 << 30;
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// How long a lazy batch may wait to share the write of a synced one.
const LINGER: Duration = Duration::from_millis(2);

/// A key with its new value, or with None to delete it.
pub(crate) type Operation = (Vec<u8>, Option<Bytes>);
pub(crate) type KeyRange = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// Keys with their values, in key order.
pub type Entries = Box<dyn Iterator<Item = Result<(Bytes, Bytes)>> + Send>;

pub(crate) trait Engine: Send {
    fn write(&mut self, operations: Vec<Operation>, durability: Durability) -> Result<()>;
    /// Called only between writes.
    fn view(&self) -> Arc<dyn View>;
    /// A chance to give back the space of dead entries. True if earlier views now keep that space alive.
    fn shed_history(&mut self, _is_idle: bool) -> Result<bool> {
        Ok(false)
    }
}

pub(crate) trait View: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;
    fn range(&self, range: KeyRange) -> Entries;
}

/// Changes that happen together or not at all. Of two to one key, the later wins.
#[derive(Debug, Default)]
pub struct Batch(Vec<Operation>);

impl Batch {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Bytes>) {
        self.0.push((key.into(), Some(value.into())));
    }

    pub fn delete(&mut self, key: impl Into<Vec<u8>>) {
        self.0.push((key.into(), None));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn fits(&self) -> bool {
        self.0.iter().all(|(key, value)| key.len() <= MAX_KEY_BYTES && value.iter().all(|v| v.len() <= MAX_VALUE_BYTES))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// Power loss may take it back, until a later batch is synced.
    Lazy,
    /// Survives power loss. An empty batch will do to sync the earlier ones.
    Synced,
}

/// The store as it was at one moment. Cheap to clone.
#[derive(Clone)]
pub struct KvSnapshot(Arc<dyn View>);

impl KvSnapshot {
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        if key.len() > MAX_KEY_BYTES { Ok(None) } else { self.0.get(key) }
    }

    pub fn range(&self, range: impl RangeBounds<Vec<u8>>) -> Entries {
        self.0.range((range.start_bound().cloned(), range.end_bound().cloned()))
    }

    pub fn prefix(&self, prefix: &[u8]) -> Entries {
        let end = prefix
            .iter()
            .rposition(|byte| *byte < u8::MAX)
            .map_or(Bound::Unbounded, |last| Bound::Excluded([&prefix[..last], &[prefix[last] + 1]].concat()));
        self.range((Bound::Included(prefix.to_vec()), end))
    }
}

struct Queued {
    batch: Batch,
    durability: Durability,
    done: oneshot::Sender<Result<()>>,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<Queued>,
    /// The writer will look again within [`LINGER`], so a lazy batch need not wake it.
    is_watched: bool,
    closed: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    wake_writer: Condvar,
    /// None once closed, as is `published`: either would keep the store's files locked.
    engine: Mutex<Option<Box<dyn Engine>>>,
    published: Mutex<Option<KvSnapshot>>,
    failure: Arc<SetOnce<Error>>,
}

impl Shared {
    fn new(engine: Box<dyn Engine>) -> Arc<Self> {
        Arc::new(Self {
            queue: Mutex::default(),
            wake_writer: Condvar::new(),
            published: Mutex::new(Some(KvSnapshot(engine.view()))),
            engine: Mutex::new(Some(engine)),
            failure: Arc::default(),
        })
    }

    fn write_group(&self) {
        let mut engine = self.engine.lock();
        let mut group = std::mem::take(&mut self.queue.lock().waiting);
        let (Some(engine), Some(durability)) = (&mut *engine, group.iter().map(|queued| queued.durability).max())
        else {
            return;
        };
        let result = match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None if !group.iter().all(|queued| queued.batch.fits()) => {
                Err(Error::internal("a key or value is too large for the key-value store"))
            }
            None => engine.write(group.iter_mut().flat_map(|queued| queued.batch.0.drain(..)).collect(), durability),
        };
        match &result {
            Ok(()) => self.publish(&**engine),
            Err(failure) => drop(self.failure.set(failure.clone())),
        }
        for queued in group {
            queued.done.send(result.clone()).ok();
        }
    }

    fn write_until_closed(&self) {
        loop {
            let mut queue = self.queue.lock();
            let is_due = |queue: &Queue| queue.waiting.iter().any(|queued| queued.durability == Durability::Synced);
            self.wake_writer.wait_while_for(&mut queue, |queue| !is_due(queue) && !queue.closed, LINGER);
            queue.is_watched = false;
            self.wake_writer.wait_while_for(&mut queue, |queue| queue.waiting.is_empty() && !queue.closed, IDLE_AFTER);
            let is_idle = queue.waiting.is_empty();
            if is_idle && queue.closed {
                return;
            }
            queue.is_watched = true;
            drop(queue);
            self.write_group();
            self.shed_history(is_idle);
        }
    }

    fn shed_history(&self, is_idle: bool) {
        let mut engine = self.engine.lock();
        let (Some(engine), None) = (&mut *engine, self.failure.get()) else { return };
        match engine.shed_history(is_idle) {
            Ok(false) => {}
            Ok(true) => self.publish(&**engine),
            Err(failure) => drop(self.failure.set(failure)),
        }
    }

    fn publish(&self, engine: &dyn Engine) {
        // Dropped outside the lock, since the last view of a store may remove its files.
        let previous = self.published.lock().replace(KvSnapshot(engine.view()));
        drop(previous);
    }
}

enum Writer {
    Thread(Mutex<Option<JoinHandle<()>>>),
    /// A task writes each group after the delay that this gives.
    Simulated(Box<dyn Fn() -> Duration + Send + Sync>),
}

struct Handle {
    shared: Arc<Shared>,
    writer: Writer,
}

impl Handle {
    fn close(&self) {
        self.shared.queue.lock().closed = true;
        self.shared.wake_writer.notify_one();
        match &self.writer {
            Writer::Thread(thread) => drop(thread.lock().take().map(JoinHandle::join)),
            Writer::Simulated(_) => self.shared.write_group(),
        }
        self.shared.published.lock().take();
        self.shared.engine.lock().take();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close();
    }
}

/// The store. Cheap to clone; dropping the last clone closes it.
#[derive(Clone)]
pub struct Kv(Arc<Handle>);

impl Kv {
    pub(crate) fn with_writer_thread(engine: Box<dyn Engine>) -> Result<Self> {
        let shared = Shared::new(engine);
        let for_thread = shared.clone();
        let thread = std::thread::Builder::new()
            .name("kv-writer".into())
            .spawn(move || for_thread.write_until_closed())
            .map_err(|cause| Error::io("start the writer thread", &cause))?;
        Ok(Self(Arc::new(Handle { shared, writer: Writer::Thread(Mutex::new(Some(thread))) })))
    }

    pub(crate) fn simulated(engine: Box<dyn Engine>, delay: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self(Arc::new(Handle { shared: Shared::new(engine), writer: Writer::Simulated(Box::new(delay)) }))
    }

    /// Queues a batch and returns at once, so it can be called under the lock that decides the order.
    /// The batch is written even if the result is dropped. Callers bound the queue by waiting for theirs.
    /// A key may have up to 65,000 bytes and a value 1 GiB; more is a bug, and fails the store.
    pub fn submit(&self, batch: Batch, durability: Durability) -> Pending {
        let Handle { shared, writer } = &*self.0;
        let (done, result) = oneshot::channel();
        let mut queue = shared.queue.lock();
        let (starts_group, can_wait) = (queue.waiting.is_empty(), queue.is_watched && durability == Durability::Lazy);
        if !queue.closed {
            queue.waiting.push(Queued { batch, durability, done });
        }
        drop(queue);
        let Writer::Simulated(delay) = writer else {
            if !can_wait {
                shared.wake_writer.notify_one();
            }
            return Pending { result, unattended: None };
        };
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if starts_group => {
                let (shared, delay) = (shared.clone(), delay());
                runtime.spawn(async move {
                    tokio::time::sleep(delay).await;
                    shared.write_group();
                });
            }
            Ok(_) => {}
            Err(_) => shared.write_group(),
        }
        Pending { result, unattended: Some(shared.clone()) }
    }

    /// Fails only once the store is closed.
    pub fn snapshot(&self) -> Result<KvSnapshot> {
        self.0.shared.published.lock().clone().ok_or_else(closed)
    }

    /// The error that ended all writing, if there was one.
    pub fn failure(&self) -> Option<Error> {
        self.0.shared.failure.get().cloned()
    }

    /// Resolves when a write fails. It does not keep the store open, and never resolves after a clean close.
    pub fn failed(&self) -> impl Future<Output = Error> + Send + use<> {
        let failure = self.0.shared.failure.clone();
        async move { failure.wait().await.clone() }
    }

    /// Writes what is queued and refuses any more. The files are released with the last snapshot. Blocks.
    pub fn close(&self) {
        self.0.close();
    }
}

fn closed() -> Error {
    Error::new(Code::Io, "the key-value store is closed")
}

/// The outcome of a queued batch: await it, or [`wait`](Self::wait) in blocking code.
pub struct Pending {
    result: oneshot::Receiver<Result<()>>,
    /// A simulated store has no thread, so whoever blocks on it must do the writing.
    unattended: Option<Arc<Shared>>,
}

impl Pending {
    pub fn wait(self) -> Result<()> {
        if let Some(shared) = &self.unattended {
            shared.write_group();
        }
        futures::executor::block_on(self)
    }
}

impl Future for Pending {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.result.poll_unpin(context).map(|result| result.unwrap_or_else(|_| Err(closed())))
    }
}
