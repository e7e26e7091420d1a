//! Reads the rows that a snapshot sees: all of them block by block, or those of some hashes page by page.

use std::ops::Range;
use std::sync::Arc;

use amphora_core::{ColumnId, Result, RowId, SqlType, StoredColumn, Timestamp, Value};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::columns::{Chunk, Wanted, hashes, longs};
use crate::partitions::Partitions;
use crate::segment::{Caching, Footer, Segment, Span};
use crate::small::{self, SmallRow};
use crate::table::Part;
use crate::{Block, Options, Selection, Survey};

pub(crate) type Chunks = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

/// Says that rows are wanted only where a column lies between two values, inclusive, and so is not
/// NULL. Text compares by its bytes. It lets a scan skip blocks; other rows may still come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnRange {
    pub column: ColumnId,
    pub min: Option<Value>,
    pub max: Option<Value>,
}

impl ColumnRange {
    pub(crate) fn excludes(&self, segment: &Segment, footer: &Footer, block: usize) -> bool {
        let (Some(position), Some(column)) =
            (segment.position_of(self.column), segment.entry.columns.iter().find(|column| column.id == self.column))
        else {
            return false;
        };
        let bounds = footer.bounds(block, position, column.sql_type);
        if bounds.nulls == footer.directory.blocks[block].len() as u64 {
            return self.min.is_some() || self.max.is_some();
        }
        let below = |a: &Option<Value>, b: &Option<Value>| match (a, b) {
            (Some(a), Some(b)) => std::mem::discriminant(a) == std::mem::discriminant(b) && a < b,
            _ => false,
        };
        // The bounds of floats say nothing of NaN, which is above every number.
        column.sql_type != SqlType::Float && (below(&bounds.max, &self.min) || below(&self.max, &bounds.min))
    }
}

/// Batches of rows, in no promised order. Its files stay readable for as long as it lives. `next` blocks.
pub struct Scan {
    schema: SchemaRef,
    chunks: Chunks,
}

impl Scan {
    pub(crate) fn new(chunks: Chunks, columns: &[StoredColumn], with_row_ids: bool) -> Self {
        Self { schema: StoredColumn::schema(columns, with_row_ids), chunks }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.chunks.next()?.and_then(|chunk| chunk.into_batch(&self.schema)))
    }
}

/// A table's rows, less the deleted ones.
#[derive(Clone, Default)]
pub(crate) struct Live {
    pub parts: Vec<LivePart>,
    pub rows: Vec<SmallRow>,
    /// The segments need only be read in these.
    pub partitions: Partitions,
}

impl Live {
    pub fn scan(self, wanted: Arc<[Wanted]>, ranges: Arc<[ColumnRange]>, block_rows: usize) -> Chunks {
        Box::new(Survey { live: self, wanted, ranges, block_rows }.blocks(None).map(|block| block?.unpack()))
    }

    /// The rows that have one of these ascending ids.
    pub fn with_ids(mut self, ids: Vec<RowId>, wanted: Arc<[Wanted]>, page_rows: usize) -> Result<Chunks> {
        self.rows.retain(|row| ids.binary_search(&row.id).is_ok());
        let mut found = Vec::new();
        for part in self.parts {
            let mut positions = Vec::new();
            part.part
                .segment
                .find(&ids, part.part.earliest(), Caching::Use, |_, position, _| positions.push(position))?;
            positions.sort_unstable();
            found.push(part.at(positions, wanted.clone()));
        }
        Ok(Box::new(found.into_iter().flatten().chain(small_chunks(self.rows, wanted, page_rows))))
    }

    /// The rows that have one of these ascending hashes, at most a page at a time.
    pub fn matching(mut self, hashes: Arc<[u32]>, wanted: Arc<[Wanted]>, caching: Caching, page_rows: usize) -> Chunks {
        self.rows.retain(|row| hashes.binary_search(&row.id.hash.0).is_ok());
        let small = small_chunks(self.rows, wanted.clone(), page_rows);
        let segments = self
            .parts
            .into_iter()
            .flat_map(move |part| part.matching(hashes.clone(), &self.partitions, wanted.clone(), caching));
        Box::new(segments.chain(small))
    }
}

pub(crate) fn small_chunks(
    rows: Vec<SmallRow>,
    wanted: Arc<[Wanted]>,
    size: usize,
) -> impl Iterator<Item = Result<Chunk>> {
    let size = size.max(1);
    (0..rows.len()).step_by(size).map(move |start| small::to_chunk(&rows[start..rows.len().min(start + size)], &wanted))
}

/// Joins small chunks into blocks that keep no other rows' strings alive.
pub(crate) fn coalesce(mut chunks: Chunks, block_rows: usize) -> Chunks {
    Box::new(std::iter::from_fn(move || {
        let (mut gathered, mut rows, mut bytes) = (Vec::new(), 0, 0);
        for chunk in chunks.by_ref() {
            let chunk = match chunk {
                Ok(chunk) => chunk.compact(),
                Err(error) => return Some(Err(error)),
            };
            (rows, bytes) = (rows + chunk.rows, bytes + chunk.pinned_weight());
            gathered.push(chunk);
            if rows >= block_rows || bytes >= Options::BLOCK_BYTES {
                break;
            }
        }
        (!gathered.is_empty()).then(|| Chunk::concat(gathered))
    }))
}

/// A segment, less some of its rows.
#[derive(Clone)]
pub(crate) struct LivePart {
    pub part: Part,
    /// Rows of a dated segment that are newer than this are left out too.
    pub snapshot: Timestamp,
    pub hidden: Vec<Arc<RoaringBitmap>>,
}

impl LivePart {
    pub fn hides(&self, position: u32) -> bool {
        self.hidden.iter().any(|hidden| hidden.contains(position))
    }

    pub fn hidden_count(&self) -> u64 {
        match self.hidden.as_slice() {
            [only] => only.len(),
            several => several.iter().fold(RoaringBitmap::new(), |all, hidden| all | &**hidden).len(),
        }
    }

    pub fn count(&self) -> Result<u64> {
        if self.has_newer_rows() {
            let blocks = self.clone().blocks(Arc::new([]), Caching::Use, |_, _| true);
            return blocks.map(|chunk| Ok(chunk?.rows as u64)).sum();
        }
        Ok(u64::from(self.part.segment.entry.rows) - self.hidden_count())
    }

    /// The blocks that `keep` accepts, in order. None is empty.
    pub fn blocks(
        self,
        wanted: Arc<[Wanted]>,
        caching: Caching,
        keep: impl Fn(&Footer, usize) -> bool + Send + 'static,
    ) -> Chunks {
        self.blocks_in(&None, wanted, caching, keep)
    }

    /// The same, less the pages that have no row in these partitions.
    pub fn blocks_in(
        self,
        partitions: &Partitions,
        wanted: Arc<[Wanted]>,
        caching: Caching,
        keep: impl Fn(&Footer, usize) -> bool + Send + 'static,
    ) -> Chunks {
        let footer = match self.part.segment.footer() {
            Ok(footer) => footer,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        Box::new(footer.spans(partitions).into_iter().filter_map(move |(block, span)| {
            let read = || self.block(&footer, span, footer.rows_of(span), &wanted, caching).transpose();
            Some(keep(&footer, block).then(read)??.and_then(Block::unpack))
        }))
    }

    /// The rows at these ascending positions. A block is read whole if most of its pages are needed.
    pub fn at(self, mut positions: Vec<u32>, wanted: Arc<[Wanted]>) -> Chunks {
        positions.retain(|position| !self.hides(*position));
        let footer = match self.part.segment.footer() {
            Ok(footer) => footer,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        let pages = &footer.directory.pages;
        let page_of = |position: &u32| pages.partition_point(|page| page.rows.end <= *position);
        let mut spans = Vec::new();
        for in_block in positions.chunk_by(|a, b| pages[page_of(a)].block == pages[page_of(b)].block) {
            let by_page: Vec<_> = in_block.chunk_by(|a, b| page_of(a) == page_of(b)).collect();
            let block = pages[page_of(&in_block[0])].block;
            let rows_needed: usize = by_page.iter().map(|rows| pages[page_of(&rows[0])].rows.len()).sum();
            if 2 * rows_needed > footer.directory.blocks[block].len() {
                spans.push((Span::Block(block), in_block.to_vec()));
            } else {
                spans.extend(by_page.into_iter().map(|rows| (Span::Page(page_of(&rows[0])), rows.to_vec())));
            }
        }
        Box::new(spans.into_iter().map(move |(span, mut rows)| {
            let start = footer.rows_of(span).start;
            rows.iter_mut().for_each(|row| *row -= start);
            if self.has_newer_rows() {
                let dates = longs(&self.read(&footer, span, &[Wanted::Committed], Caching::Use)?.columns[0]);
                rows.retain(|row| dates[*row as usize] <= self.snapshot.0);
            }
            self.pick(&footer, span, rows, &wanted, Caching::Use)
        }))
    }

    /// The live ones among some `rows` of a span, if there are any.
    pub fn block(
        &self,
        footer: &Footer,
        span: Span,
        rows: Range<u32>,
        wanted: &[Wanted],
        caching: Caching,
    ) -> Result<Option<Block>> {
        let whole = footer.rows_of(span);
        let within = (rows.start - whole.start) as usize..(rows.end - whole.start) as usize;
        let mut selection = Selection::All(rows.len());
        let mut hidden = self.hidden.iter().flat_map(|hidden| hidden.range(rows.clone())).peekable();
        if hidden.peek().is_some() {
            let mut is_live = vec![true; rows.len()];
            hidden.for_each(|position| is_live[(position - rows.start) as usize] = false);
            selection.retain(|row| is_live[row]);
        }
        if self.has_newer_rows() {
            let dates = longs(&self.read(footer, span, &[Wanted::Committed], caching)?.columns[0]);
            selection.retain(|row| dates[within.start + row] <= self.snapshot.0);
        }
        if selection.is_empty() {
            return Ok(None);
        }
        let mut columns = self.part.segment.read_packed(footer, span, wanted, self.part.earliest(), caching)?.columns;
        if rows != whole {
            columns.iter_mut().for_each(|column| *column = column.slice(within.clone()));
        }
        Ok(Some(Block { columns, selection }))
    }

    fn matching(self, sought: Arc<[u32]>, partitions: &Partitions, wanted: Arc<[Wanted]>, caching: Caching) -> Chunks {
        let footer = match self.part.segment.footer() {
            Ok(footer) => footer,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        Box::new(footer.probes(&sought, partitions).into_iter().filter_map(move |probe| {
            self.probe(&footer, probe.page, probe.rows, &sought[probe.hashes], &wanted, caching).transpose()
        }))
    }

    /// `rows` lie in one page and one partition, so their hashes ascend.
    fn probe(
        &self,
        footer: &Footer,
        page: usize,
        rows: Range<u32>,
        mut sought: &[u32],
        wanted: &[Wanted],
        caching: Caching,
    ) -> Result<Option<Chunk>> {
        let (span, start) = (Span::Page(page), footer.directory.pages[page].rows.start);
        let stored = hashes(&self.read(footer, span, &[Wanted::Hash], caching)?.columns[0]);
        let (mut next, end) = ((rows.start - start) as usize, (rows.end - start) as usize);
        let mut positions = Vec::new();
        // Either side may be much the longer: a small partition is searched for all the hashes of a load.
        while next < end {
            sought = &sought[sought.partition_point(|hash| *hash < stored[next])..];
            let Some(hash) = sought.first() else { break };
            next += stored[next..end].partition_point(|stored| stored < hash);
            while next < end && stored[next] == *hash {
                positions.extend((!self.hides(start + next as u32)).then_some(next as u32));
                next += 1;
            }
        }
        if self.has_newer_rows() && !positions.is_empty() {
            let dates = longs(&self.read(footer, span, &[Wanted::Committed], caching)?.columns[0]);
            positions.retain(|row| dates[*row as usize] <= self.snapshot.0);
        }
        if positions.is_empty() {
            return Ok(None);
        }
        self.pick(footer, span, positions, wanted, caching).map(Some)
    }

    fn pick(&self, footer: &Footer, span: Span, rows: Vec<u32>, wanted: &[Wanted], caching: Caching) -> Result<Chunk> {
        let block = self.part.segment.read_packed(footer, span, wanted, self.part.earliest(), caching)?;
        Block { selection: Selection::Rows(rows), ..block }.unpack()
    }

    fn has_newer_rows(&self) -> bool {
        self.part.segment.entry.latest.is_some_and(|latest| latest > self.snapshot)
    }

    pub fn read(&self, footer: &Footer, span: Span, wanted: &[Wanted], caching: Caching) -> Result<Chunk> {
        self.part.segment.read(footer, span, wanted, self.part.earliest(), caching)
    }
}
