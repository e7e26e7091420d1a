//! Writes a segment, one block at a time.

use std::collections::HashMap;
use std::sync::Arc;

use amphora_core::{Error, ROW_ID_COLUMNS, Result, StoredColumn, Timestamp, row_id_fields};
use amphora_disk::FileWriter;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, Encoding};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::footer::{CHECKSUM_BYTES, Directory, Page};
use super::{Entry, FileId, Files, Kind, Segment};
use crate::DistinctSketch;
use crate::columns::Chunk;
use crate::partitions::block_ends;

/// Small, because reading any page reads its block's dictionary too.
const DICTIONARY_BYTES: usize = 16 << 10;
/// A column gets a dictionary if its values repeat this often in the first block.
const DICTIONARY_REPEATS: u64 = 8;

/// The columns of a new segment: the row id, then `columns`, then the timestamp if it is dated.
pub(crate) struct Shape {
    pub kind: Kind,
    pub columns: Vec<StoredColumn>,
    /// A column known to have no NULL is quicker to write and to read.
    pub nullable: Vec<bool>,
    pub latest: Option<Timestamp>,
}

impl Shape {
    /// A table's columns have their own ids as field ids, and ours count down from the highest.
    fn schema(&self) -> SchemaRef {
        let ours = |n: u32| i32::MAX.cast_unsigned() - n;
        let data = self.columns.iter().zip(&self.nullable);
        let committed = self.latest.map(|_| Field::new("$committed", DataType::UInt64, false));
        let fields = (row_id_fields().into_iter().zip((0..).map(ours)))
            .chain(data.map(|(column, nullable)| (column.field().with_nullable(*nullable), column.id.0)))
            .chain(committed.map(|field| (field, ours(ROW_ID_COLUMNS as u32))))
            .map(|(field, id)| {
                field.with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())]))
            });
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}

/// Dropping one unfinished removes its file.
pub(crate) struct SegmentWriter {
    files: Arc<Files>,
    shape: Shape,
    schema: SchemaRef,
    directory: Directory,
    rows: u32,
    weight: usize,
    /// Made with the first block, which decides the encodings.
    output: Option<Output>,
    unfinished: Option<FileId>,
}

struct Output {
    /// Encodes into memory, from where each block is taken to be checksummed and written.
    parquet: ArrowWriter<Vec<u8>>,
    file: FileWriter,
    written: u64,
}

impl SegmentWriter {
    pub fn new(files: &Arc<Files>, shape: Shape) -> Self {
        let sketches = vec![DistinctSketch::default(); shape.columns.len()];
        let directory = Directory { sketches, ..Directory::default() };
        let schema = shape.schema();
        Self { files: files.clone(), shape, schema, directory, rows: 0, weight: 0, output: None, unfinished: None }
    }

    /// Adds a block, whose rows are sorted and follow those before. It is cut at the edges of partitions that fill a
    /// page, so that those can be read by themselves.
    pub fn push(&mut self, block: Chunk) -> Result<()> {
        if block.rows == 0 {
            return Ok(());
        }
        self.weight += block.weight();
        let sketches = self.directory.sketches.iter_mut();
        sketches.zip(&block.columns[ROW_ID_COLUMNS..]).for_each(|(sketch, column)| sketch.add(column));
        let mut start = 0;
        for end in block_ends(&block.ids().partitions, self.files.options.page_rows) {
            let piece = block.slice(start, end - start);
            self.index(&piece)?;
            self.encode(piece, block.rows).map_err(|error| self.files.here(error))?;
            start = end;
        }
        Ok(())
    }

    /// The file's contents are durable, but not its name. None if no row was pushed.
    pub fn finish(mut self) -> Result<Option<Arc<Segment>>> {
        let (Some(mut output), Some(id)) = (self.output.take(), self.unfinished) else { return Ok(None) };
        let directory = postcard::to_stdvec(&self.directory).map_err(Error::internal)?;
        output.parquet.write_all(&directory).map_err(Error::internal)?;
        let tail = output.parquet.into_inner().map_err(Error::internal)?;
        output.file.append(&tail).and_then(|()| output.file.sync()).map_err(|error| self.files.here(error))?;
        let footer_bytes = tail.last_chunk().map(FooterTail::try_new).transpose().map_err(Error::internal)?;
        let index_end = tail.len() - footer_bytes.map_or(0, |footer| footer.metadata_length() + FOOTER_SIZE);
        let entry = Entry {
            page_index: output.written + directory.len() as u64..output.written + index_end as u64,
            outline_checksum: crc32fast::hash(&[&directory, &tail[index_end..]].concat()),
            id,
            kind: self.shape.kind,
            columns: std::mem::take(&mut self.shape.columns),
            latest: self.shape.latest,
            rows: self.rows,
            weight: self.weight,
            file_bytes: output.written + tail.len() as u64,
            tail_offset: output.written,
            tail_checksum: crc32fast::hash(&tail),
        };
        self.unfinished = None;
        Ok(Some(Segment::new(&self.files, entry)))
    }

    fn index(&mut self, block: &Chunk) -> Result<()> {
        let Directory { blocks, pages, partitions, .. } = &mut self.directory;
        let (ids, start) = (block.ids(), self.rows);
        self.rows = u32::try_from(start as usize + block.rows).map_err(Error::internal)?;
        let page_rows = self.files.options.page_rows.max(1);
        for first in (0..block.rows).step_by(page_rows) {
            let end = block.rows.min(first + page_rows);
            let rows = start + first as u32..start + end as u32;
            pages.push(Page { block: blocks.len(), rows, first: ids.get(first), last: ids.get(end - 1) });
        }
        blocks.push(start..self.rows);
        let mut next = start;
        for run in ids.partitions.chunk_by(|a, b| a == b) {
            let rows = next..next + run.len() as u32;
            next = rows.end;
            match partitions.last_mut() {
                Some((partition, earlier)) if *partition == run[0] => earlier.end = rows.end,
                _ => partitions.push((run[0], rows)),
            }
        }
        Ok(())
    }

    fn encode(&mut self, block: Chunk, sketched_rows: usize) -> Result<()> {
        let output = match &mut self.output {
            Some(output) => output,
            None => {
                let properties = self.properties(sketched_rows);
                let parquet =
                    ArrowWriter::try_new(Vec::new(), self.schema.clone(), Some(properties)).map_err(Error::internal)?;
                let id = *self.unfinished.insert(self.files.new_id());
                self.output.insert(Output { parquet, file: self.files.create(id)?, written: 0 })
            }
        };
        output.parquet.write(&block.into_batch(&self.schema)?).map_err(Error::internal)?;
        output.parquet.flush().map_err(Error::internal)?;
        output.parquet.sync().map_err(Error::internal)?;

        let bytes = output.parquet.inner_mut();
        let checksums = &mut self.directory.checksums;
        let room = (output.written as usize).next_multiple_of(CHECKSUM_BYTES) - output.written as usize;
        let (completing, rest) = bytes.split_at(room.min(bytes.len()));
        if let Some(last) = checksums.last_mut() {
            let mut hasher = crc32fast::Hasher::new_with_initial(*last);
            hasher.update(completing);
            *last = hasher.finalize();
        }
        checksums.extend(rest.chunks(CHECKSUM_BYTES).map(crc32fast::hash));
        output.file.append(bytes)?;
        output.written += bytes.len() as u64;
        bytes.clear();
        Ok(())
    }

    /// Whole numbers are bit-packed as deltas, which is both smaller and cheaper than a dictionary, and leaves
    /// nothing to compress.
    fn properties(&self, first_block_rows: usize) -> WriterProperties {
        let page_rows = self.files.options.page_rows.max(1);
        let ascending = |column_idx| SortingColumn { column_idx, descending: false, nulls_first: false };
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::LZ4_RAW)
            .set_max_row_group_row_count(None)
            .set_data_page_row_count_limit(page_rows)
            .set_write_batch_size(page_rows)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_dictionary_enabled(false)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_sorting_columns(Some((0..ROW_ID_COLUMNS as i32).map(ascending).collect()));
        for (position, field) in self.schema.fields().iter().enumerate() {
            let path = ColumnPath::from(field.name().as_str());
            if position < ROW_ID_COLUMNS {
                // The directory has their bounds.
                properties = properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::None);
            }
            properties = match field.data_type() {
                DataType::Boolean | DataType::Decimal128(19.., _) => properties,
                DataType::Utf8View | DataType::Binary | DataType::Float64 => {
                    let distinct = self.directory.sketches[position - ROW_ID_COLUMNS].estimate();
                    let repeats = distinct * DICTIONARY_REPEATS <= first_block_rows as u64;
                    properties.set_column_dictionary_enabled(path, repeats)
                }
                _ => properties
                    .set_column_compression(path.clone(), Compression::UNCOMPRESSED)
                    .set_column_encoding(path, Encoding::DELTA_BINARY_PACKED),
            };
        }
        properties.build()
    }
}

impl Drop for SegmentWriter {
    fn drop(&mut self) {
        if let Some(id) = self.unfinished {
            self.files.remove(id);
        }
    }
}
