//! Reads a user's Parquet file a batch at a time, in the types that the file has.

use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;

const BATCH_ROWS: usize = 8192;

/// An iterator over a file's batches, which ends after its first error.
pub struct ParquetReader {
    batches: Option<ParquetRecordBatchReader>,
    schema: SchemaRef,
    row_count: u64,
    rows_read: u64,
}

impl ParquetReader {
    pub fn open(file: File) -> Result<Self> {
        guarded(|| {
            let metadata = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?;
            let metadata = with_int96_in_micros(metadata)?;
            let schema = metadata.schema().clone();
            let row_count = metadata.metadata().file_metadata().num_rows().try_into()?;
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
            let batches = Some(builder.with_batch_size(BATCH_ROWS).build()?);
            Ok::<_, parquet::errors::ParquetError>(Self { batches, schema, row_count, rows_read: 0 })
        })
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn row_count(&self) -> u64 {
        self.row_count
    }
}

impl Iterator for ParquetReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut batches = self.batches.take()?;
        match guarded(|| batches.next().transpose()).transpose() {
            Some(Ok(batch)) => {
                self.rows_read += batch.num_rows() as u64;
                self.batches = Some(batches);
                Some(Ok(batch))
            }
            None if self.rows_read != self.row_count => {
                Some(Err(unreadable(format!("it has {} rows, and its footer says {}", self.rows_read, self.row_count))))
            }
            end => end,
        }
    }
}

/// Hive and Spark write timestamps as INT96. Read as nanoseconds, the default, 9999-12-31 would wrap around.
fn with_int96_in_micros(metadata: ArrowReaderMetadata) -> parquet::errors::Result<ArrowReaderMetadata> {
    let stored = metadata.parquet_schema().root_schema().get_fields();
    let fields = metadata.schema().fields().iter().zip(stored).map(|(field, stored)| match field.data_type() {
        DataType::Timestamp(_, zone) if stored.is_primitive() && stored.get_physical_type() == PhysicalType::INT96 => {
            Arc::new(field.as_ref().clone().with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
        }
        _ => field.clone(),
    });
    let schema = Schema::new(fields.collect::<Vec<_>>());
    if schema.fields() == metadata.schema().fields() {
        return Ok(metadata);
    }
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), ArrowReaderOptions::new().with_schema(Arc::new(schema)))
}

/// The Parquet library panics on some kinds of damage.
fn guarded<T, E: Display>(read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).map_err(|_| unreadable("it is damaged"))?.map_err(unreadable)
}

fn unreadable(cause: impl Display) -> Error {
    Error::new(Code::BadFileFormat, format!("could not read the Parquet file: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use arrow::array::{ArrayRef, AsArray, Int32Array, StringArray};
    use arrow::datatypes::TimestampMicrosecondType;
    use parquet::arrow::ArrowWriter;
    use parquet::data_type::{Int96, Int96Type};
    use parquet::file::writer::SerializedFileWriter;
    use parquet::schema::parser::parse_message_type;

    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<RecordBatch>> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        ParquetReader::open(file)?.collect()
    }

    #[test]
    fn reads_a_whole_file_and_survives_any_damaged_byte() {
        let ids: ArrayRef = Arc::new(Int32Array::from(vec![Some(1), None, Some(3)]));
        let names: ArrayRef = Arc::new(StringArray::from(vec!["a", "b", "a"]));
        let batch = RecordBatch::try_from_iter([("id", ids), ("name", names)]).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        let bytes = writer.into_inner().unwrap();
        assert_eq!(read(&bytes).unwrap(), [batch]);

        assert_eq!(read(&bytes[..bytes.len() - 1]).unwrap_err().code, Code::BadFileFormat);
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x15;
            match read(&damaged) {
                Ok(batches) => assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 3, "byte {at}"),
                Err(error) => assert_eq!(error.code, Code::BadFileFormat),
            }
        }
    }

    #[test]
    fn reads_int96_beyond_the_range_of_nanoseconds() {
        let schema = Arc::new(parse_message_type("message m { required int96 at; }").unwrap());
        let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        let julian_day_of_9999_12_31 = 5_373_484;
        let value = Int96::from(vec![0, 0, julian_day_of_9999_12_31]);
        column.typed::<Int96Type>().write_batch(&[value], None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
        let batches = read(&writer.into_inner().unwrap()).unwrap();
        assert_eq!(batches[0].column(0).as_primitive::<TimestampMicrosecondType>().value(0), 253_402_214_400_000_000);
    }
}
