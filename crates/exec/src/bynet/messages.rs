//! What each call of the `Amp` service carries.

use amphora_core::{BucketMap, Epoch, Layout, RowHash, StorageId, StoredColumn};
use amphora_storage::ReadView;
use serde::{Deserialize, Serialize};

use crate::{EncodedStage, Lane, QuerySpec};

#[derive(Debug, Serialize, Deserialize)]
pub enum Inspection {
    /// Answered with the statistics of each, in order.
    Statistics { view: ReadView, storages: Vec<(StorageId, Vec<StoredColumn>)> },
    /// Answered with a [`Findings`].
    Check { view: ReadView, layout: Layout, map: BucketMap },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Findings {
    /// None if damage keeps them from being counted.
    pub rows: Option<u64>,
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LookupRequest {
    pub view: ReadView,
    pub storage: StorageId,
    pub hashes: Vec<RowHash>,
    pub columns: Vec<StoredColumn>,
    pub with_row_ids: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunRequest {
    pub epoch: Epoch,
    pub query: QuerySpec,
    pub stages: Vec<EncodedStage>,
}

/// Opens a `Fetch` or a `Feed`.
#[derive(Debug, Serialize, Deserialize)]
pub struct LaneRequest {
    pub epoch: Epoch,
    pub lane: Lane,
}
