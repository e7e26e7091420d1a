//! Moves rows from one stage to the next.
//!
//! Each node that runs a stage has an outlet for each node that reads it. Readers pull: from the
//! outlet itself within a process, and by a `Fetch` call across the network. No one can call the PE,
//! so it pushes its rows into an outlet on the AMP with a `Feed` call instead.

mod outlet;
mod receive;
mod send;
mod split;

use amphora_core::AmpId;
use serde::{Deserialize, Serialize};

pub(crate) use outlet::{Outlet, Outlets};
pub(crate) use receive::receive;
pub(crate) use send::{Sender, send};
pub use split::evaluate;
pub(crate) use split::{Splitter, rows_by_group};

use crate::{QueryId, StageId};

/// The rows that one node's run of a stage makes for one reader. None stands for the PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lane {
    pub(crate) query: QueryId,
    pub(crate) stage: StageId,
    pub(crate) from: Option<AmpId>,
    pub(crate) to: Option<AmpId>,
}
