//! A table as one snapshot sees it, for scans that test rows before they copy any.
//!
//! It can be read whole, or a range of row hashes at a time. Rows with equal primary indexes fall in the same range, in
//! this table and in any other, so joins and groupings on the primary index need hold only one range at once.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use amphora_core::Result;
use amphora_core::partition::Spans;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::columns::{Chunk, Wanted, hashes};
use crate::partitions::Partitions;
use crate::scan::{Live, LivePart, small_chunks};
use crate::segment::{Caching, Footer, Span};
use crate::{Column, ColumnRange, Selection};

pub type HashRange = RangeInclusive<u32>;
pub type Blocks = Box<dyn Iterator<Item = Result<Block>> + Send>;

/// Some columns, and which of their rows count.
#[derive(Clone, Debug)]
pub struct Block {
    pub columns: Vec<Column>,
    pub selection: Selection,
}

impl Block {
    pub fn of(batch: RecordBatch) -> Self {
        let (_, columns, rows) = batch.into_parts();
        Chunk { columns, rows }.into()
    }

    pub fn into_batch(self, schema: &SchemaRef) -> Result<RecordBatch> {
        self.unpack()?.into_batch(schema)
    }

    pub(crate) fn unpack(self) -> Result<Chunk> {
        let columns = self.columns.iter().map(|column| column.gather(&self.selection)).collect::<Result<_>>()?;
        Ok(Chunk { columns, rows: self.selection.len() })
    }
}

impl From<Chunk> for Block {
    fn from(Chunk { columns, rows }: Chunk) -> Self {
        Self { columns: columns.into_iter().map(Column::Plain).collect(), selection: Selection::All(rows) }
    }
}

/// Its files stay readable for as long as it lives.
pub struct Survey {
    pub(crate) live: Live,
    pub(crate) wanted: Arc<[Wanted]>,
    pub(crate) ranges: Arc<[ColumnRange]>,
    pub(crate) block_rows: usize,
}

/// How much there is to read, deleted rows included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub rows: usize,
    /// How many stretches of rows are each in the order of their hashes.
    pub runs: usize,
}

impl Survey {
    /// No block is empty.
    pub fn blocks(&self, hashes: Option<HashRange>) -> Blocks {
        let Self { live, wanted, ranges, block_rows } = self;
        let in_range =
            live.rows.iter().filter(|row| hashes.as_ref().is_none_or(|range| range.contains(&row.id.hash.0)));
        let small = small_chunks(in_range.cloned().collect(), wanted.clone(), *block_rows);
        let (partitions, wanted, ranges) = (live.partitions.clone(), wanted.clone(), ranges.clone());
        let segments = live.parts.clone().into_iter().flat_map(move |part| {
            let blocks = part.survey(&partitions, hashes.as_ref(), wanted.clone(), ranges.clone());
            blocks.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        });
        Box::new(segments.chain(small.map(|chunk| chunk.map(Block::from))))
    }

    pub fn extent(&self) -> Result<Extent> {
        let mut extent = Extent { rows: self.live.rows.len(), runs: 1 };
        for part in &self.live.parts {
            for (_, rows) in part.part.segment.footer()?.partitions(&self.live.partitions) {
                extent = Extent { rows: extent.rows + rows.len(), runs: extent.runs + 1 };
            }
        }
        Ok(extent)
    }

    /// Cuts all hashes into at most `count` ranges, with about as many of these rows in each.
    pub fn even_ranges(&self, count: usize) -> Result<Vec<HashRange>> {
        let mut fences = Vec::new();
        for part in &self.live.parts {
            fences.extend(part.part.segment.footer()?.directory.pages.iter().map(|page| page.first.hash.0));
        }
        fences.sort_unstable();
        let step = fences.len().div_ceil(count.max(1)).max(1);
        let mut starts: Vec<_> = [0].into_iter().chain(fences.into_iter().step_by(step).skip(1)).collect();
        starts.dedup();
        let ends = starts[1..].iter().map(|next| next - 1).chain([u32::MAX]);
        Ok(starts.iter().zip(ends).map(|(start, end)| *start..=end).collect())
    }
}

impl LivePart {
    fn survey(
        self,
        partitions: &Partitions,
        hashes: Option<&HashRange>,
        wanted: Arc<[Wanted]>,
        ranges: Arc<[ColumnRange]>,
    ) -> Result<Blocks> {
        let footer = self.part.segment.footer()?;
        let mut pieces = Vec::new();
        match hashes {
            None => {
                // A page at either end of a run also holds rows of other partitions.
                let runs: Spans<_> = footer.partitions(partitions).map(|(_, rows)| rows.clone()).collect();
                let runs: Vec<_> = runs.iter().collect();
                for (block, span) in footer.spans(partitions) {
                    let rows = footer.rows_of(span);
                    let touched = runs[runs.partition_point(|run| run.end <= rows.start)..].iter();
                    let touched = touched.take_while(|run| run.start < rows.end);
                    pieces.extend(touched.map(|run| (block, span, run.start.max(rows.start)..run.end.min(rows.end))));
                }
            }
            Some(hashes) => {
                let blocks = &footer.directory.blocks;
                for (_, run) in footer.partitions(partitions) {
                    let start = self.first_where(&footer, run, |hash| hash >= *hashes.start())?;
                    let end = self.first_where(&footer, run, |hash| hash > *hashes.end())?;
                    let first = blocks.partition_point(|rows| rows.end <= start);
                    let touched = (first..).zip(&blocks[first..]).take_while(|(_, rows)| rows.start.max(start) < end);
                    pieces.extend(
                        touched.map(|(at, rows)| (at, Span::Block(at), rows.start.max(start)..rows.end.min(end))),
                    );
                }
            }
        }
        Ok(Box::new(pieces.into_iter().filter_map(move |(block, span, rows)| {
            let is_excluded = ranges.iter().any(|range| range.excludes(&self.part.segment, &footer, block));
            (!is_excluded).then(|| self.block(&footer, span, rows, &wanted, Caching::Use).transpose())?
        })))
    }

    /// The first position in one partition's rows from which on `is_past` holds.
    fn first_where(&self, footer: &Footer, run: &Range<u32>, is_past: impl Fn(u32) -> bool) -> Result<u32> {
        let pages = &footer.directory.pages;
        // The last row of the run's last page may be another partition's.
        let page = pages.partition_point(|page| {
            page.rows.end <= run.start || page.rows.end < run.end && !is_past(page.last.hash.0)
        });
        let rows = &pages[page].rows;
        let stored = hashes(&self.read(footer, Span::Page(page), &[Wanted::Hash], Caching::Use)?.columns[0]);
        let (start, end) = (rows.start.max(run.start), rows.end.min(run.end));
        let within = &stored[(start - rows.start) as usize..(end - rows.start) as usize];
        Ok(start + within.partition_point(|hash| !is_past(*hash)) as u32)
    }
}
