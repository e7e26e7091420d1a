//! The entries of a unique secondary index, to and from the rows that they point to.

use std::sync::Arc;

use amphora_core::{ROW_ID_COLUMNS, Result, RowHash, RowId, StoredColumn, row_hashes};
use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{Int64Type, UInt32Type, UInt64Type};
use arrow::row::{RowConverter, SortField};

/// `rows` begin with their ids, and `key` holds their values for the index. The result has the entries' layout.
pub(crate) fn of_rows(rows: &RecordBatch, key: &[ArrayRef], layout: &[StoredColumn]) -> Result<RecordBatch> {
    let count = rows.num_rows();
    let id: [ArrayRef; ROW_ID_COLUMNS] = [
        Arc::new(UInt64Array::from_value(0, count)),
        Arc::new(UInt32Array::from(row_hashes(key, count)?)),
        rows.column(2).clone(),
    ];
    let pointer: [ArrayRef; 2] = [
        Arc::new(rows.column(0).as_primitive::<UInt64Type>().unary::<_, Int64Type>(u64::cast_signed)),
        Arc::new(rows.column(1).as_primitive::<UInt32Type>().unary::<_, Int64Type>(i64::from)),
    ];
    let columns = id.into_iter().chain(key.iter().cloned()).chain(pointer).collect();
    Ok(RecordBatch::try_new(StoredColumn::schema(layout, true), columns)?)
}

/// The ids of the rows that entries point to. They were read with their own ids, and end with their last two columns.
pub fn pointed_to(entries: &RecordBatch) -> impl Iterator<Item = RowId> {
    let [partitions, hashes] =
        [2, 1].map(|back| entries.column(entries.num_columns() - back).as_primitive::<Int64Type>());
    let uniqueness = entries.column(2).as_primitive::<UInt64Type>();
    (0..entries.num_rows()).map(move |row| RowId {
        partition: partitions.value(row).cast_unsigned(),
        hash: RowHash(hashes.value(row) as u32),
        uniqueness: uniqueness.value(row),
    })
}

/// A sum over the entries that rows call for. Each row is its id and its key.
pub fn digest_of_rows(rows: &RecordBatch, layout: &[StoredColumn]) -> Result<u64> {
    digest(&of_rows(rows, &rows.columns()[ROW_ID_COLUMNS..], layout)?)
}

/// A sum over entries that depends neither on their order nor on how they are divided.
pub fn digest(entries: &RecordBatch) -> Result<u64> {
    let fields = entries.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(entries.columns())?;
    Ok(rows.iter().map(|row| u64::from(crc32fast::hash(row.data())) + 1).sum())
}
