//! Small operations on Arrow columns that the rest of the crate shares.

use std::sync::Arc;

use amphora_core::{Error, ROW_ID_COLUMNS, Result, RowHash, RowId, SqlType, StoredColumn, Value};
use arrow::array::*;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::*;

/// A column that a reader can ask for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wanted {
    Partition,
    Hash,
    Uniqueness,
    /// Each row's commit timestamp. Only a dated segment has it.
    Committed,
    Data(StoredColumn),
}

impl Wanted {
    pub const ROW_ID: [Self; ROW_ID_COLUMNS] = [Self::Partition, Self::Hash, Self::Uniqueness];

    /// In the order of [`StoredColumn::schema`].
    pub fn list(columns: &[StoredColumn], with_row_ids: bool) -> Vec<Self> {
        let row_id = Self::ROW_ID.into_iter().filter(|_| with_row_ids);
        row_id.chain(columns.iter().cloned().map(Self::Data)).collect()
    }
}

/// Some columns of some rows. Unlike a `RecordBatch` it needs no schema.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl Chunk {
    pub fn of(batch: &RecordBatch) -> Self {
        Self { columns: batch.columns().to_vec(), rows: batch.num_rows() }
    }

    pub fn into_batch(self, schema: &SchemaRef) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        Ok(RecordBatch::try_new_with_options(schema.clone(), self.columns, &options)?)
    }

    pub fn ids(&self) -> Ids {
        Ids::of(&self.columns)
    }

    /// About how much memory the rows take, counting every string buffer that they keep alive.
    pub fn pinned_weight(&self) -> usize {
        self.columns.iter().map(|column| weigh(column, pinned_bytes)).sum()
    }

    /// About how much memory the rows would take by themselves.
    pub fn weight(&self) -> usize {
        self.columns.iter().map(weight).sum()
    }

    /// Copies strings out of buffers that are mostly other rows'.
    pub fn compact(mut self) -> Self {
        for column in &mut self.columns {
            if let Some(strings) = column.as_string_view_opt()
                && pinned_bytes(strings) > strings.total_buffer_bytes_used() * 3 / 2
            {
                *column = Arc::new(strings.gc());
            }
        }
        self
    }

    pub fn filter(self, keep: &BooleanArray) -> Result<Self> {
        let predicate = arrow::compute::FilterBuilder::new(keep);
        let predicate = if self.columns.len() > 1 { predicate.optimize() } else { predicate }.build();
        let columns = self.columns.iter().map(|column| predicate.filter(column)).collect::<Result<_, _>>()?;
        Ok(Self { columns, rows: predicate.count() })
    }

    pub fn slice(&self, first: usize, rows: usize) -> Self {
        Self { columns: self.columns.iter().map(|column| column.slice(first, rows)).collect(), rows }
    }

    /// The rows at these ascending positions.
    pub fn pick(self, positions: Vec<u32>) -> Result<Self> {
        let rows = positions.len();
        let first = positions.first().map_or(0, |first| *first as usize);
        if positions.last().is_none_or(|last| *last as usize + 1 - first == rows) {
            return Ok(self.slice(first, rows));
        }
        Ok(Self { columns: arrow::compute::take_arrays(&self.columns, &UInt32Array::from(positions), None)?, rows })
    }

    pub fn concat(mut chunks: Vec<Self>) -> Result<Self> {
        if chunks.len() == 1 {
            return Ok(chunks.remove(0));
        }
        let columns = Self::by_column(&chunks, arrow::compute::concat)?;
        Ok(Self { columns, rows: chunks.iter().map(|chunk| chunk.rows).sum() })
    }

    /// The rows named by (chunk, row) pairs, in that order.
    pub fn interleave(chunks: &[Self], order: &[(usize, usize)]) -> Result<Self> {
        let columns = Self::by_column(chunks, |parts| arrow::compute::interleave(parts, order))?;
        Ok(Self { columns, rows: order.len() })
    }

    fn by_column(
        chunks: &[Self],
        combine: impl Fn(&[&dyn Array]) -> Result<ArrayRef, arrow::error::ArrowError>,
    ) -> Result<Vec<ArrayRef>> {
        let width = chunks.first().map_or(0, |chunk| chunk.columns.len());
        let parts = |column: usize| chunks.iter().map(|chunk| chunk.columns[column].as_ref()).collect::<Vec<_>>();
        (0..width).map(|column| Ok(combine(&parts(column))?)).collect()
    }
}

pub(crate) fn weight(column: &ArrayRef) -> usize {
    weigh(column, StringViewArray::total_buffer_bytes_used)
}

fn weigh(column: &ArrayRef, long_strings: fn(&StringViewArray) -> usize) -> usize {
    match column.data_type() {
        DataType::Utf8View => column.len() * size_of::<u128>() + long_strings(column.as_string_view()),
        DataType::Binary => {
            let offsets = column.as_binary::<i32>().offsets();
            column.len() * size_of::<i32>() + (offsets[column.len()] - offsets[0]) as usize
        }
        other => column.len() * other.primitive_width().unwrap_or(1),
    }
}

fn pinned_bytes(strings: &StringViewArray) -> usize {
    strings.data_buffers().iter().map(|buffer| buffer.len()).sum()
}

/// The leading row id columns of a chunk.
pub(crate) struct Ids {
    pub partitions: ScalarBuffer<u64>,
    pub hashes: ScalarBuffer<u32>,
    pub uniquenesses: ScalarBuffer<u64>,
}

impl Ids {
    pub fn of(columns: &[ArrayRef]) -> Self {
        Self { partitions: longs(&columns[0]), hashes: hashes(&columns[1]), uniquenesses: longs(&columns[2]) }
    }

    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    #[inline]
    pub fn get(&self, row: usize) -> RowId {
        RowId { partition: self.partitions[row], hash: RowHash(self.hashes[row]), uniqueness: self.uniquenesses[row] }
    }

    pub fn iter(&self) -> impl Iterator<Item = RowId> {
        (0..self.len()).map(|row| self.get(row))
    }

    /// The first row from `start` on that is not below `id`. Galloping makes a walk through many
    /// ascending ids cost no more than a merge, and a single search no more than a bisection.
    pub fn seek(&self, start: usize, id: RowId) -> usize {
        let (mut low, mut high, mut step) = (start, start, 1);
        while high < self.len() && self.get(high) < id {
            (low, high, step) = (high + 1, high + step, step * 2);
        }
        high = high.min(self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.get(middle) < id { low = middle + 1 } else { high = middle }
        }
        low
    }
}

pub(crate) fn longs(column: &ArrayRef) -> ScalarBuffer<u64> {
    column.as_primitive::<UInt64Type>().values().clone()
}

pub(crate) fn hashes(column: &ArrayRef) -> ScalarBuffer<u32> {
    column.as_primitive::<UInt32Type>().values().clone()
}

pub(crate) fn long_column(values: impl Iterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values))
}

pub(crate) fn hash_column(values: impl Iterator<Item = RowHash>) -> ArrayRef {
    Arc::new(UInt32Array::from_iter_values(values.map(|hash| hash.0)))
}

/// A column that was added after its rows were written. They share one copy of a text, however long.
pub(crate) fn fill_column(column: &StoredColumn, rows: usize) -> Result<ArrayRef> {
    if !matches!(column.fill, Value::Text(_)) {
        return column.fill.to_array(column.sql_type, rows);
    }
    Ok(arrow::compute::take(&column.fill.to_array(column.sql_type, 1)?, &UInt32Array::from_value(0, rows), None)?)
}

/// The inverse of [`Value::from_array`], for a whole column.
pub(crate) fn value_column<'a>(sql_type: SqlType, values: impl Iterator<Item = &'a Value>) -> Result<ArrayRef> {
    fn build<'a, T, A: FromIterator<Option<T>>>(
        values: impl Iterator<Item = &'a Value>,
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<A> {
        let misfit = |value| Error::internal(format!("stored value {value:?} does not fit its column"));
        let items = values.map(|value| match value {
            Value::Null => Ok(None),
            _ => convert(value).map(Some).ok_or_else(|| misfit(value)),
        });
        Ok(items.collect::<Result<Vec<_>>>()?.into_iter().collect())
    }
    fn exact<'a, T: ArrowPrimitiveType<Native: TryFrom<i128>>>(
        values: impl Iterator<Item = &'a Value>,
        data_type: DataType,
    ) -> Result<ArrayRef> {
        let convert = |value: &Value| if let Value::Exact(v) = value { T::Native::try_from(*v).ok() } else { None };
        Ok(Arc::new(build::<_, PrimitiveArray<T>>(values, convert)?.with_data_type(data_type)))
    }
    macro_rules! plain {
        ($array:ty, $pattern:pat => $item:expr) => {
            Ok(Arc::new(build::<_, $array>(values, |value| if let $pattern = value { Some($item) } else { None })?))
        };
    }
    let data_type = sql_type.arrow_type();
    match data_type {
        DataType::Boolean => plain!(BooleanArray, Value::Boolean(v) => *v),
        DataType::Float64 => plain!(Float64Array, Value::Float(v) => *v),
        DataType::Utf8View => plain!(StringViewArray, Value::Text(v) => v.as_str()),
        DataType::Binary => plain!(BinaryArray, Value::Bytes(v) => v.as_slice()),
        DataType::Int8 => exact::<Int8Type>(values, data_type),
        DataType::Int16 => exact::<Int16Type>(values, data_type),
        DataType::Int32 => exact::<Int32Type>(values, data_type),
        DataType::Int64 => exact::<Int64Type>(values, data_type),
        DataType::Date32 => exact::<Date32Type>(values, data_type),
        DataType::Time64(_) => exact::<Time64MicrosecondType>(values, data_type),
        DataType::Timestamp(..) => exact::<TimestampMicrosecondType>(values, data_type),
        DataType::Decimal128(..) => exact::<Decimal128Type>(values, data_type),
        other => Err(Error::internal(format!("no column holds {other}"))),
    }
}
