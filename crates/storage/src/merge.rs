//! Merges segments into one, holding about a block of each in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use amphora_core::{Result, StoredColumn, Timestamp, Value};

use crate::Options;
use crate::columns::{Chunk, Ids, Wanted};
use crate::scan::{Chunks, LivePart};
use crate::segment::{Caching, Files, Kind, SegmentWriter, Shape};
use crate::table::{Part, When};

/// How a segment records the commit timestamps of its rows: its [`When`], and its latest if it is dated.
///
/// Once every snapshot sees all the rows, they share the newest timestamp; every delete that old has
/// been applied by then. Deletes keep theirs, or one could come to hide a row that is newer than it.
pub(crate) fn dating(
    kind: Kind,
    timestamps: impl Iterator<Item = Timestamp> + Clone,
    horizon: Timestamp,
) -> (When, Option<Timestamp>) {
    let (earliest, latest) = (timestamps.clone().min().unwrap_or_default(), timestamps.max().unwrap_or_default());
    if earliest == latest || kind == Kind::Rows && latest <= horizon {
        (When::Committed(latest), None)
    } else {
        (When::Committed(earliest), Some(latest))
    }
}

/// Writes the live rows of committed `inputs`. None if there are none. `proceed` can stop it between blocks.
pub(crate) fn merge(
    files: &Arc<Files>,
    kind: Kind,
    inputs: &[LivePart],
    columns: Vec<StoredColumn>,
    horizon: Timestamp,
    proceed: impl Fn() -> Result<()>,
) -> Result<Option<Part>> {
    let timestamps = inputs.iter().flat_map(|input| [input.part.earliest(), input.part.latest()]);
    let (when, latest) = dating(kind, timestamps, horizon);
    let mut wanted = Wanted::list(&columns, true);
    wanted.extend(latest.map(|_| Wanted::Committed));
    let wanted: Arc<[Wanted]> = wanted.into();

    let mut nullable = vec![false; columns.len()];
    let (mut cursors, mut block_rows) = (Vec::new(), usize::MAX);
    for input in inputs.iter().filter(|input| input.hidden_count() < input.part.segment.entry.rows.into()) {
        let segment = &input.part.segment;
        for (column, nullable) in columns.iter().zip(&mut nullable) {
            *nullable |= segment.summary(column.id)?.map_or(column.fill == Value::Null, |summary| summary.nulls > 0);
        }
        // A few wide rows must not shrink every block; they are caught by the limit on what is held.
        if segment.entry.weight >= Options::BLOCK_BYTES {
            block_rows =
                block_rows.min(files.options.rows_per_block(segment.entry.rows as usize, segment.entry.weight));
        }
        cursors.extend(Cursor::open(input.clone().blocks(wanted.clone(), Caching::Bypass, |_, _| true))?);
    }
    let block_rows = block_rows.min(files.options.block_rows).max(1);
    let mut writer = SegmentWriter::new(files, Shape { kind, columns, nullable, latest });

    let mut heap: BinaryHeap<_> =
        cursors.iter().enumerate().map(|(n, cursor)| Reverse((cursor.ids.get(0), n))).collect();
    while !heap.is_empty() {
        proceed()?;
        let mut held: Vec<_> = cursors.iter().map(|cursor| cursor.block.clone()).collect();
        let mut slots: Vec<_> = (0..cursors.len()).collect();
        let (mut order, mut room) = (Vec::with_capacity(block_rows), (cursors.len() + 1) * Options::BLOCK_BYTES);
        while order.len() < block_rows
            && room > 0
            && let Some(Reverse((_, n))) = heap.pop()
        {
            // Take all that comes before any other input's next row.
            let cursor = &mut cursors[n];
            let end = heap.peek().map_or(cursor.ids.len(), |Reverse((next, _))| cursor.ids.seek(cursor.row + 1, *next));
            let end = end.min(cursor.row + block_rows - order.len());
            order.extend((cursor.row..end).map(|row| (slots[n], row)));
            cursor.row = end;
            if end == cursor.ids.len() {
                if !cursor.advance()? {
                    continue;
                }
                room = room.saturating_sub(cursor.block.pinned_weight());
                slots[n] = held.len();
                held.push(cursor.block.clone());
            }
            heap.push(Reverse((cursor.ids.get(cursor.row), n)));
        }
        writer.push(Chunk::interleave(&held, &order)?)?;
    }
    Ok(writer.finish()?.map(|segment| Part { segment, when }))
}

struct Cursor {
    blocks: Chunks,
    block: Chunk,
    ids: Ids,
    row: usize,
}

impl Cursor {
    fn open(mut blocks: Chunks) -> Result<Option<Self>> {
        let block = blocks.next().transpose()?.map(Chunk::compact);
        Ok(block.map(|block| Self { blocks, ids: block.ids(), block, row: 0 }))
    }

    fn advance(&mut self) -> Result<bool> {
        let Some(block) = self.blocks.next().transpose()? else { return Ok(false) };
        (self.ids, self.block, self.row) = (block.ids(), block.compact(), 0);
        Ok(true)
    }
}
