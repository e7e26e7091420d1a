//! Decides which commits a reader sees.
//!
//! Commits finish applying in any order, but become visible in the order of their timestamps. Were
//! 8 shown while 7 was still on its way to one AMP, a reader at 8 would see half of 7.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use amphora_catalog::Catalog;
use amphora_core::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// One moment of the whole cluster. The AMPs keep what it needs until its last clone is dropped.
#[derive(Clone)]
pub struct Snapshot {
    pub timestamp: Timestamp,
    pub catalog: Arc<Catalog>,
    _pin: Arc<Pin>,
}

struct Pin(Timeline, Timestamp);

impl Drop for Pin {
    fn drop(&mut self) {
        if let Entry::Occupied(mut pins) = self.0.0.lock().pins.entry(self.1) {
            *pins.get_mut() -= 1;
            if *pins.get() == 0 {
                pins.remove();
            }
        }
    }
}

struct Applied {
    catalog: Arc<Catalog>,
    shown: oneshot::Sender<()>,
}

struct State {
    visible: Timestamp,
    catalog: Arc<Catalog>,
    /// The commits after `visible`, one slot for each timestamp.
    hidden: VecDeque<Option<Applied>>,
    pins: BTreeMap<Timestamp, usize>,
}

#[derive(Clone)]
pub(crate) struct Timeline(Arc<Mutex<State>>);

impl Timeline {
    pub fn new(visible: Timestamp, catalog: Arc<Catalog>) -> Self {
        Self(Arc::new(Mutex::new(State { visible, catalog, hidden: VecDeque::new(), pins: BTreeMap::new() })))
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut state = self.0.lock();
        let timestamp = state.visible;
        *state.pins.entry(timestamp).or_default() += 1;
        Snapshot { timestamp, catalog: state.catalog.clone(), _pin: Arc::new(Pin(self.clone(), timestamp)) }
    }

    pub fn oldest_snapshot(&self) -> Timestamp {
        let state = self.0.lock();
        state.pins.keys().next().copied().unwrap_or(state.visible)
    }

    /// Says that each of a commit's AMPs has applied it or is fenced, and waits until it is visible.
    pub async fn publish(&self, timestamp: Timestamp, catalog: Arc<Catalog>) {
        let (shown, is_shown) = oneshot::channel();
        {
            let mut state = self.0.lock();
            let slot = (timestamp.0 - state.visible.0 - 1) as usize;
            if state.hidden.len() <= slot {
                state.hidden.resize_with(slot + 1, || None);
            }
            state.hidden[slot] = Some(Applied { catalog, shown });
            while let Some(Some(next)) = state.hidden.pop_front_if(|slot| slot.is_some()) {
                state.visible.0 += 1;
                state.catalog = next.catalog;
                next.shown.send(()).ok();
            }
        }
        is_shown.await.ok();
    }
}
