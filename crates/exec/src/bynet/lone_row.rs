//! A batch of one row as bytes. Most short statements move just that, and Arrow's framing costs more than finding it.

use std::sync::Arc;

use amphora_core::{Error, Result, SqlType, Value};
use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, UInt32Type, UInt64Type};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// No Arrow stream starts with this.
const MARK: u8 = 1;

#[derive(Serialize, Deserialize)]
enum Cell {
    Stored(SqlType, Value),
    Hash(u32),
    Count(u64),
}

/// Its name, and whether it may be NULL.
type Column<'a> = (&'a str, bool, Cell);

/// None unless there is one row, of values that tables and row ids hold.
pub fn encode(batch: &RecordBatch) -> Option<Bytes> {
    if batch.num_rows() != 1 || batch.num_columns() == 0 {
        return None;
    }
    let mut columns: Vec<Column> = Vec::with_capacity(batch.num_columns());
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let cell = match field.data_type() {
            DataType::UInt32 => Cell::Hash(values.as_primitive::<UInt32Type>().iter().next()??),
            DataType::UInt64 => Cell::Count(values.as_primitive::<UInt64Type>().iter().next()??),
            held_as => Cell::Stored(
                SqlType::of_field(field).filter(|sql_type| sql_type.arrow_type() == *held_as)?,
                Value::from_array(values, 0).ok()?,
            ),
        };
        columns.push((field.name(), field.is_nullable(), cell));
    }
    let mut bytes = Vec::with_capacity(256);
    bytes.push(MARK);
    postcard::to_extend(&columns, bytes).ok().map(Bytes::from)
}

/// None if the bytes are of another kind.
pub fn decode(bytes: &[u8]) -> Option<Result<RecordBatch>> {
    bytes.strip_prefix(&[MARK]).map(|bytes| {
        let columns: Vec<Column> = postcard::from_bytes(bytes).map_err(Error::internal)?;
        let (mut fields, mut arrays) = (Vec::with_capacity(columns.len()), Vec::with_capacity(columns.len()));
        for (name, nullable, cell) in columns {
            let (field, array): (_, ArrayRef) = match cell {
                Cell::Stored(sql_type, value) => (sql_type.field(name, nullable), value.to_array(sql_type, 1)?),
                Cell::Hash(hash) => {
                    (Field::new(name, DataType::UInt32, nullable), Arc::new(UInt32Array::from_value(hash, 1)))
                }
                Cell::Count(count) => {
                    (Field::new(name, DataType::UInt64, nullable), Arc::new(UInt64Array::from_value(count, 1)))
                }
            };
            fields.push(field);
            arrays.push(array);
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    })
}
