//! The end of a segment, decoded: it says where rows are without reading any.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use amphora_core::{Result, RowId, SqlType, Value};
use arrow::datatypes::{DataType, i256};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};

use super::{Entry, Span};
use crate::DistinctSketch;
use crate::partitions::Partitions;

pub(super) const CHECKSUM_BYTES: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Directory {
    /// One for each [`CHECKSUM_BYTES`] of the file before the directory.
    pub(super) checksums: Vec<u32>,
    pub blocks: Vec<Range<u32>>,
    pub pages: Vec<Page>,
    /// Each partition's number and rows, ascending.
    pub partitions: Vec<(u64, Range<u32>)>,
    /// One for each of the table's columns that the segment has.
    pub sketches: Vec<DistinctSketch>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Page {
    pub block: usize,
    pub rows: Range<u32>,
    pub first: RowId,
    pub last: RowId,
}

pub(crate) struct Footer {
    pub directory: Directory,
    pub(super) parquet: ArrowReaderMetadata,
    /// The same with the page index, once some page has been read by itself.
    pub(super) with_pages: OnceLock<ArrowReaderMetadata>,
    pub(super) weight: usize,
}

type Undecodable = Box<dyn std::error::Error>;

/// The rows of one page and one partition, among which some row hashes would be.
pub(crate) struct Probe {
    pub page: usize,
    pub rows: Range<u32>,
    /// Which of the hashes asked for.
    pub hashes: Range<usize>,
}

/// What Parquet's statistics say about one column of one block. Long strings are cut, but stay bounds.
#[derive(Default)]
pub(crate) struct Bounds {
    pub min: Option<Value>,
    pub max: Option<Value>,
    pub nulls: u64,
}

impl Footer {
    /// `outline` is the tail without its page index, and has been verified.
    pub(super) fn decode(entry: &Entry, outline: &Bytes) -> Result<Self, Undecodable> {
        let (directory, _): (Directory, _) = postcard::take_from_bytes(outline)?;
        let parquet = parquet_metadata(entry, outline, PageIndexPolicy::Skip)?;
        // With room for the copy that has the page index.
        let weight = 2 * (parquet.metadata().memory_size() + (entry.file_bytes - entry.tail_offset) as usize);
        Ok(Self { directory, parquet, with_pages: OnceLock::new(), weight })
    }

    pub fn rows_of(&self, span: Span) -> Range<u32> {
        match span {
            Span::Block(block) => self.directory.blocks[block].clone(),
            Span::Page(page) => self.directory.pages[page].rows.clone(),
            Span::Pages { first, last } => self.directory.pages[first].rows.start..self.directory.pages[last].rows.end,
        }
    }

    pub fn blocks(&self) -> Range<usize> {
        0..self.directory.blocks.len()
    }

    /// Where rows with these ascending hashes could be, in some partitions.
    pub fn probes(&self, hashes: &[u32], partitions: &Partitions) -> Vec<Probe> {
        let pages = &self.directory.pages;
        let place = |id: RowId| (id.partition, id.hash.0);
        let mut probes = Vec::new();
        for (partition, rows) in self.partitions(partitions) {
            let (mut page, mut next) = (pages.partition_point(|page| page.rows.end <= rows.start), 0);
            while let Some(hash) = hashes.get(next) {
                page += pages[page..].partition_point(|page| place(page.last) < (*partition, *hash));
                let Some(found) = pages.get(page).filter(|page| page.rows.start < rows.end) else { break };
                next += hashes[next..].partition_point(|hash| (*partition, *hash) < place(found.first));
                let count = hashes[next..].partition_point(|hash| (*partition, *hash) <= place(found.last));
                if count > 0 {
                    let rows = found.rows.start.max(rows.start)..found.rows.end.min(rows.end);
                    probes.push(Probe { page, rows, hashes: next..next + count });
                }
                // The last of those hashes may go on in the next page, so `next` stays.
                page += 1;
            }
        }
        probes
    }

    /// `position` is the column's in the file. A float's bounds leave out NaN.
    pub fn bounds(&self, block: usize, position: usize, sql_type: SqlType) -> Bounds {
        let Some(statistics) = self.parquet.metadata().row_group(block).column(position).statistics() else {
            return Bounds::default();
        };
        macro_rules! both {
            ($typed:expr, $convert:expr) => {
                ($typed.min_opt().and_then($convert), $typed.max_opt().and_then($convert))
            };
        }
        let (min, max) = match statistics {
            Statistics::Boolean(s) => both!(s, |v| Some(Value::Boolean(*v))),
            Statistics::Int32(s) => both!(s, |v| Some(Value::Exact((*v).into()))),
            Statistics::Int64(s) => both!(s, |v| Some(Value::Exact((*v).into()))),
            Statistics::Double(s) => both!(s, |v| Some(Value::Float(*v))),
            Statistics::FixedLenByteArray(s) => both!(s, |v| wide_decimal(v.data())),
            Statistics::ByteArray(s) if sql_type.arrow_type() == DataType::Utf8View => {
                both!(s, |v| v.as_utf8().ok().map(|text| Value::Text(text.to_owned())))
            }
            Statistics::ByteArray(s) => both!(s, |v| Some(Value::Bytes(v.data().to_vec()))),
            Statistics::Int96(_) | Statistics::Float(_) => (None, None),
        };
        Bounds { min, max, nulls: statistics.null_count_opt().unwrap_or(0) }
    }
}

pub(super) fn parquet_metadata(
    entry: &Entry,
    tail: &Bytes,
    page_index: PageIndexPolicy,
) -> Result<ArrowReaderMetadata, Undecodable> {
    let mut reader = ParquetMetaDataReader::new()
        .with_offset_index_policy(page_index)
        .with_column_index_policy(PageIndexPolicy::Skip);
    reader.try_parse_sized(tail, entry.file_bytes)?;
    Ok(ArrowReaderMetadata::try_new(Arc::new(reader.finish()?), ArrowReaderOptions::new())?)
}

/// Parquet keeps a decimal of over 18 digits in as few big-endian bytes as its precision needs.
fn wide_decimal(bytes: &[u8]) -> Option<Value> {
    let mut extended = [if bytes.first()?.cast_signed() < 0 { u8::MAX } else { 0 }; 32];
    extended[32usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    i256::from_be_bytes(extended).to_i128().map(Value::Exact)
}
