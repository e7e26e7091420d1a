//! The sizes that shape a store. None is part of the stored format, so any may change between runs.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// Sizes of rows and segments are those of decoded columns in memory, not of files.
#[derive(Clone, Debug)]
pub struct Options {
    /// For decoded columns and segment footers.
    pub cache_bytes: usize,
    /// Shared by all the writers that are sorting rows. A unique check may use as much again.
    pub sort_memory_bytes: usize,
    /// What a lookup decodes.
    pub page_rows: usize,
    /// What a scan decodes and hands on.
    pub block_rows: usize,
    /// A write of more rows than this goes straight to a segment.
    pub small_write_rows: usize,
    /// A table's small writes become a segment once they have this many rows or bytes.
    pub flush_rows: usize,
    pub flush_bytes: usize,
    /// Segments of this size are merged only when there are dozens of them.
    pub large_segment_bytes: usize,
    /// No merge makes a segment larger than this.
    pub max_segment_bytes: usize,
    /// The time between rounds of upkeep. With None, and on a simulated disk, no threads are
    /// started and rounds happen only through [`Store::upkeep`](crate::Store::upkeep).
    pub upkeep_interval: Option<Duration>,
    /// A table is idle, and tidied thoroughly, after this many rounds without a commit.
    pub idle_rounds: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cache_bytes: 256 * MIB,
            sort_memory_bytes: 128 * MIB,
            page_rows: 1024,
            block_rows: 8192,
            small_write_rows: 1024,
            flush_rows: 8192,
            flush_bytes: 4 * MIB,
            large_segment_bytes: 16 * MIB,
            max_segment_bytes: 2048 * MIB,
            upkeep_interval: Some(Duration::from_millis(250)),
            idle_rounds: 4,
        }
    }
}

impl Options {
    /// Blocks of wide rows have fewer rows, because a merge holds one block of each input.
    pub(crate) const BLOCK_BYTES: usize = 4 * MIB;

    /// Sizes so small that a few dozen rows take every path. For tests and simulations.
    pub fn tiny() -> Self {
        Self {
            cache_bytes: MIB,
            sort_memory_bytes: 4096,
            page_rows: 4,
            block_rows: 16,
            small_write_rows: 4,
            flush_rows: 8,
            flush_bytes: 4096,
            large_segment_bytes: 8192,
            max_segment_bytes: MIB,
            upkeep_interval: None,
            idle_rounds: 2,
        }
    }

    pub(crate) fn is_small_write(&self, rows: usize, bytes: usize) -> bool {
        rows <= self.small_write_rows && bytes <= self.flush_bytes / 8
    }

    /// How many of `rows` rows, which weigh `bytes` together, go in one block.
    pub(crate) fn rows_per_block(&self, rows: usize, bytes: usize) -> usize {
        let fitting = Self::BLOCK_BYTES / (bytes / rows.max(1)).max(1);
        fitting.min(self.block_rows).max(1)
    }
}
