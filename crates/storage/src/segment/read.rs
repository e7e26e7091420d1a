//! Reads columns of a segment. Bytes are verified before the Parquet decoder sees them.

use std::ops::Range;
use std::sync::Arc;

use amphora_core::{ColumnId, Error, ROW_ID_COLUMNS, Result, RowId, Timestamp, Value};
use amphora_disk::FileReader;
use arrow::array::{ArrayRef, Int64Array};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelectionPolicy, RowSelector,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use parquet::file::reader::{ChunkReader, Length};

use super::files::{Cached, Item};
use super::footer::{CHECKSUM_BYTES, parquet_metadata};
use super::{Footer, Segment};
use crate::columns::{self, Chunk, Wanted};
use crate::statistics::ColumnStatistics;
use crate::{Block, Column, Selection};

/// With no more ids than this to find in a page, its hashes alone usually rule it out.
const FEW_IDS: usize = 8;
const VERIFY_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Span {
    Block(usize),
    Page(usize),
    /// Of one block.
    Pages {
        first: usize,
        last: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    Use,
    /// For work that passes over much data once, and would only push out what queries need.
    Bypass,
}

impl Segment {
    pub fn footer(&self) -> Result<Arc<Footer>> {
        let key = (self.id(), Item::Footer);
        if let Some(Cached::Footer(footer)) = self.files.cache.get(&key) {
            return Ok(footer);
        }
        let footer = Arc::new(self.load_footer().map_err(|error| self.files.here(error))?);
        self.files.cache.insert(key, Cached::Footer(footer.clone()));
        Ok(footer)
    }

    /// Reads the whole file afresh, and checks every byte.
    pub fn verify(&self) -> Result<Footer> {
        let verify = || {
            let (footer, file) = (self.load_footer()?, self.files.reader(self.id())?);
            self.with_pages(&footer, &file)?;
            for start in (0..self.entry.tail_offset).step_by(VERIFY_BYTES as usize) {
                self.fetch(&footer, &file, start..start + VERIFY_BYTES)?;
            }
            Ok(footer)
        };
        verify().map_err(|error| self.files.here(error))
    }

    pub fn damaged(&self, detail: impl Into<String>) -> Error {
        self.files.here(self.files.damaged(self.id(), detail))
    }

    /// Where a column of the table is in the file, unless it was added since.
    pub fn position_of(&self, column: ColumnId) -> Option<usize> {
        Some(ROW_ID_COLUMNS + self.entry.columns.iter().position(|stored| stored.id == column)?)
    }

    /// Over all of the segment's rows, deleted or not. None for a column that it lacks.
    pub fn summary(&self, column: ColumnId) -> Result<Option<&ColumnStatistics>> {
        let summary = match self.summary.get() {
            Some(summary) => summary,
            None => {
                let footer = self.footer()?;
                self.summary.get_or_init(|| ColumnStatistics::of_segment(&footer, &self.entry.columns))
            }
        };
        Ok(self.position_of(column).map(|position| &summary[position - ROW_ID_COLUMNS]))
    }

    /// `committed` is the timestamp of every row, unless the segment is dated.
    pub fn read(
        &self,
        footer: &Footer,
        span: Span,
        wanted: &[Wanted],
        committed: Timestamp,
        caching: Caching,
    ) -> Result<Chunk> {
        self.read_packed(footer, span, wanted, committed, caching)?.unpack()
    }

    pub fn read_packed(
        &self,
        footer: &Footer,
        span: Span,
        wanted: &[Wanted],
        committed: Timestamp,
        caching: Caching,
    ) -> Result<Block> {
        let rows = footer.rows_of(span).len();
        let mut columns = Vec::with_capacity(wanted.len());
        let mut missed = Vec::new();
        for (slot, column) in wanted.iter().enumerate() {
            let position = match column {
                Wanted::Partition => Some(0),
                Wanted::Hash => Some(1),
                Wanted::Uniqueness => Some(2),
                Wanted::Committed => self.entry.latest.map(|_| ROW_ID_COLUMNS + self.entry.columns.len()),
                Wanted::Data(column) => self.position_of(column.id),
            };
            columns.push(match (position, column) {
                (Some(position), _) => {
                    let cached = (caching == Caching::Use).then(|| self.cached(footer, span, position)).flatten();
                    missed.extend(cached.is_none().then_some((position, slot)));
                    cached
                }
                (None, Wanted::Data(column)) if column.id == ColumnId::SEGMENT => {
                    Some(Column::Plain(Value::Text(self.files.location(self.id())).to_array(column.sql_type, rows)?))
                }
                (None, Wanted::Data(column)) if column.id == ColumnId::POSITION => {
                    Some(Column::Plain(Arc::new(Int64Array::from_iter_values(footer.rows_of(span).map(i64::from)))))
                }
                (None, Wanted::Data(column)) => Some(Column::Plain(columns::fill_column(column, rows)?)),
                (None, _) => Some(Column::Plain(columns::long_column(std::iter::repeat_n(committed.0, rows)))),
            });
        }
        if !missed.is_empty() {
            missed.sort_unstable();
            let by_position = || missed.chunk_by(|a, b| a.0 == b.0);
            let positions: Vec<_> = by_position().map(|slots| slots[0].0).collect();
            let decoded = self.decode(footer, span, &positions).map_err(|error| self.files.here(error))?;
            for (slots, column) in by_position().zip(decoded) {
                let column = if caching == Caching::Use { Column::pack(column) } else { Column::Plain(column) };
                slots.iter().for_each(|(_, slot)| columns[*slot] = Some(column.clone()));
                if caching == Caching::Use {
                    self.files.cache.insert((self.id(), Item::Column(slots[0].0, span)), Cached::Column(column));
                }
            }
        }
        Ok(Block { columns: columns.into_iter().flatten().collect(), selection: Selection::All(rows) })
    }

    /// Calls `found` with (index in `ids`, position here, timestamp) for each row that has one of
    /// these ascending ids. `committed` is as for [`read`](Self::read).
    pub fn find(
        &self,
        ids: &[RowId],
        committed: Timestamp,
        caching: Caching,
        mut found: impl FnMut(usize, u32, Timestamp),
    ) -> Result<()> {
        let footer = self.footer()?;
        let pages = &footer.directory.pages;
        let mut wanted = Wanted::ROW_ID.to_vec();
        wanted.extend(self.entry.latest.map(|_| Wanted::Committed));
        let (mut page, mut next) = (0, 0);
        while let Some(id) = ids.get(next) {
            page += pages[page..].partition_point(|page| page.last < *id);
            let Some(fence) = pages.get(page) else { break };
            let span = Span::Page(page);
            page += 1;
            next += ids[next..].partition_point(|id| *id < fence.first);
            let sought = &ids[next..][..ids[next..].partition_point(|id| *id <= fence.last)];
            if sought.is_empty() {
                continue;
            }
            if sought.len() <= FEW_IDS && caching == Caching::Use {
                let hashes =
                    columns::hashes(&self.read(&footer, span, &[Wanted::Hash], committed, caching)?.columns[0]);
                if !sought.iter().any(|id| hashes.contains(&id.hash.0)) {
                    continue;
                }
            }
            let chunk = self.read(&footer, span, &wanted, committed, caching)?;
            let (stored, dates) = (chunk.ids(), chunk.columns.get(ROW_ID_COLUMNS).map(columns::longs));
            let mut start = 0;
            for (index, id) in (next..).zip(sought) {
                start = stored.seek(start, *id);
                for row in (start..stored.len()).take_while(|row| stored.get(*row) == *id) {
                    let timestamp = dates.as_ref().map_or(committed, |dates| Timestamp(dates[row]));
                    found(index, fence.rows.start + row as u32, timestamp);
                }
            }
        }
        Ok(())
    }

    /// A page is also served from its block, if a scan has left that in the cache.
    fn cached(&self, footer: &Footer, span: Span, position: usize) -> Option<Column> {
        let get = |span| match self.files.cache.get(&(self.id(), Item::Column(position, span)))? {
            Cached::Column(column) => Some(column),
            Cached::Footer(_) => None,
        };
        get(span).or_else(|| {
            let (Span::Page(page) | Span::Pages { first: page, .. }) = span else { return None };
            let page = &footer.directory.pages[page];
            let offset = (page.rows.start - footer.directory.blocks[page.block].start) as usize;
            Some(get(Span::Block(page.block))?.slice(offset..offset + footer.rows_of(span).len()))
        })
    }

    fn load_footer(&self) -> Result<Footer> {
        let damaged = |detail: String| self.files.damaged(self.id(), detail);
        let (entry, file) = (&self.entry, self.files.reader(self.id())?);
        if file.size() != entry.file_bytes {
            return Err(damaged(format!("It has {} bytes instead of {}.", file.size(), entry.file_bytes)));
        }
        let read = |range: Range<u64>| file.read_at(range.start, (range.end - range.start) as usize);
        let (directory, footer) = (entry.tail_offset..entry.page_index.start, entry.page_index.end..entry.file_bytes);
        let outline = Bytes::from([read(directory)?, read(footer)?].concat());
        if crc32fast::hash(&outline) != entry.outline_checksum {
            return Err(damaged("The checksum of its footer does not match.".into()));
        }
        Footer::decode(entry, &outline).map_err(|cause| damaged(format!("Its footer cannot be decoded: {cause}.")))
    }

    fn with_pages<'f>(&self, footer: &'f Footer, file: &FileReader) -> Result<&'f ArrowReaderMetadata> {
        if let Some(known) = footer.with_pages.get() {
            return Ok(known);
        }
        let (entry, damaged) = (&self.entry, |detail: String| self.files.damaged(self.id(), detail));
        let tail = file.read_at(entry.tail_offset, (entry.file_bytes - entry.tail_offset) as usize)?;
        if crc32fast::hash(&tail) != entry.tail_checksum {
            return Err(damaged("The checksum of its page index does not match.".into()));
        }
        let parquet = parquet_metadata(entry, &tail, PageIndexPolicy::Required)
            .map_err(|cause| damaged(format!("Its page index cannot be decoded: {cause}.")))?;
        Ok(footer.with_pages.get_or_init(|| parquet))
    }

    /// Reads and verifies the checksummed pieces that cover a range, and says where they begin.
    fn fetch(&self, footer: &Footer, file: &FileReader, range: Range<u64>) -> Result<(u64, Bytes)> {
        let piece = CHECKSUM_BYTES as u64;
        let (start, end) = (range.start / piece * piece, range.end.next_multiple_of(piece).min(self.entry.tail_offset));
        let bytes = file.read_at(start, (end - start) as usize)?;
        for (number, piece) in (start as usize / CHECKSUM_BYTES..).zip(bytes.chunks(CHECKSUM_BYTES)) {
            if footer.directory.checksums.get(number) != Some(&crc32fast::hash(piece)) {
                let detail = format!("The checksum at byte {} does not match.", number * CHECKSUM_BYTES);
                return Err(self.files.damaged(self.id(), detail));
            }
        }
        Ok((start, bytes))
    }

    /// `positions` ascend.
    fn decode(&self, footer: &Footer, span: Span, positions: &[usize]) -> Result<Vec<ArrayRef>> {
        let block = match span {
            Span::Block(block) => block,
            Span::Page(page) | Span::Pages { first: page, .. } => footer.directory.pages[page].block,
        };
        let rows = footer.rows_of(span);
        let skipped = (rows.start - footer.directory.blocks[block].start) as usize;

        let file = self.files.reader(self.id())?;
        let parquet = if matches!(span, Span::Block(_)) { &footer.parquet } else { self.with_pages(footer, &file)? };
        let ranges = byte_ranges(parquet.metadata(), block, positions, skipped..skipped + rows.len());
        let pieces = ranges.into_iter().map(|range| self.fetch(footer, &file, range)).collect::<Result<_>>()?;

        let verified = Verified { pieces, file_bytes: self.entry.file_bytes };
        let undecodable =
            |cause: &dyn std::fmt::Display| self.files.damaged(self.id(), format!("It cannot be decoded: {cause}."));
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(verified, parquet.clone())
            .with_projection(ProjectionMask::leaves(parquet.parquet_schema(), positions.iter().copied()))
            .with_row_groups(vec![block])
            .with_batch_size(rows.len());
        if !matches!(span, Span::Block(_)) {
            let selection = vec![RowSelector::skip(skipped), RowSelector::select(rows.len())];
            builder =
                builder.with_row_selection(selection.into()).with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        match builder.build().map_err(|cause| undecodable(&cause))?.next() {
            Some(Ok(batch)) if batch.num_rows() == rows.len() => Ok(batch.into_parts().1),
            Some(Err(cause)) => Err(undecodable(&cause)),
            _ => Err(undecodable(&"rows are missing")),
        }
    }
}

/// The dictionaries and Parquet pages that hold some rows of a block, with neighbours joined. Without a page index, that
/// is all of the block.
fn byte_ranges(metadata: &ParquetMetaData, block: usize, positions: &[usize], rows: Range<usize>) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for position in positions {
        let (start, length) = metadata.row_group(block).column(*position).byte_range();
        let pages = metadata.offset_index().map_or(&[][..], |index| index[block][*position].page_locations());
        let offset = |page: usize| pages.get(page).map_or(start + length, |page| page.offset as u64);
        let first = pages.partition_point(|page| page.first_row_index as usize <= rows.start).saturating_sub(1);
        let end = pages.partition_point(|page| (page.first_row_index as usize) < rows.end);
        for range in [start..offset(0), offset(first)..offset(end)].into_iter().filter(|range| !range.is_empty()) {
            match ranges.last_mut() {
                Some(last) if range.start <= last.end + CHECKSUM_BYTES as u64 => last.end = range.end,
                _ => ranges.push(range),
            }
        }
    }
    ranges
}

/// All that the Parquet decoder can see of a file.
struct Verified {
    /// By where they begin, ascending.
    pieces: Vec<(u64, Bytes)>,
    file_bytes: u64,
}

impl Verified {
    fn rest_from(&self, start: u64) -> Bytes {
        let piece = self.pieces[..self.pieces.partition_point(|(offset, _)| *offset <= start)].last();
        piece.map_or_else(Bytes::new, |(offset, bytes)| bytes.slice(bytes.len().min((start - offset) as usize)..))
    }
}

impl Length for Verified {
    fn len(&self) -> u64 {
        self.file_bytes
    }
}

impl ChunkReader for Verified {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(bytes::Buf::reader(self.rest_from(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.rest_from(start).get_bytes(0, length)
    }
}
