//! Names one stored row, and fixes its place in a segment.

use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::{Code, Epoch, Error, Result, RowHash};

/// Rows are stored in this order. An id is never reused: an updated row gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowId {
    /// The internal partition number; 0 in a table without partitions.
    pub partition: u64,
    pub hash: RowHash,
    /// Unique in the whole cluster by itself.
    pub uniqueness: u64,
}

/// A batch that carries row ids has them in this many leading columns.
pub const ROW_ID_COLUMNS: usize = 3;

pub fn row_id_fields() -> [Field; ROW_ID_COLUMNS] {
    [
        Field::new("$partition", DataType::UInt64, false),
        Field::new("$row_hash", DataType::UInt32, false),
        Field::new("$uniqueness", DataType::UInt64, false),
    ]
}

/// The uniqueness values that a node may give out. Reserving an epoch reserves the 2^38 values that
/// begin with its number, so a node routes rows without asking the PE for more.
#[derive(Debug)]
pub struct UniquenessRange {
    epoch: Epoch,
    used: AtomicU64,
}

impl UniquenessRange {
    const COUNTER_BITS: u32 = 38;

    pub fn new(epoch: Epoch) -> Self {
        Self { epoch, used: AtomicU64::new(0) }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn take(&self, rows: usize) -> Result<std::ops::Range<u64>> {
        let rows = rows as u64;
        let start = self.used.fetch_add(rows, Ordering::Relaxed);
        // Row ids pass through queries as BIGINTs, so the top bit stays clear.
        if start + rows >= 1 << Self::COUNTER_BITS || self.epoch.0 > i64::MAX as u64 >> Self::COUNTER_BITS {
            return Err(Error::new(Code::LimitExceeded, "this node has used all the row ids reserved for it")
                .with_hint("Restart the PE to reserve more."));
        }
        let first = self.epoch.0 << Self::COUNTER_BITS | start;
        Ok(first..first + rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_ends_before_the_next_epochs_begins() {
        let range = UniquenessRange::new(Epoch(1));
        let (first, rest) = (range.take(10).unwrap(), range.take((1 << 38) - 11).unwrap());
        assert_eq!(first.end, rest.start);
        assert!(rest.end <= UniquenessRange::new(Epoch(2)).take(1).unwrap().start);
        assert_eq!(range.take(1).unwrap_err().code, Code::LimitExceeded);
        assert_eq!(UniquenessRange::new(Epoch(1 << 26)).take(1).unwrap_err().code, Code::LimitExceeded);
    }
}
