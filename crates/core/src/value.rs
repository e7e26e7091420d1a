//! One stored value, for the few places that keep one outside an Arrow array.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, PrimitiveArray,
    StringViewArray, new_null_array,
};
use arrow::datatypes::*;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, SqlType};

/// A value whose meaning comes from its column's type. Variants are stored by position.
#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Value {
    Null,
    Boolean(bool),
    /// An integer, a decimal without its point, a date in days or a time in microseconds.
    Exact(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    /// Reads one row of an array whose type is some column type's [`SqlType::arrow_type`].
    pub fn from_array(array: &dyn Array, row: usize) -> Result<Self> {
        fn exact<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array, row: usize) -> Value {
            Value::Exact(array.as_primitive::<T>().value(row).into())
        }
        Ok(match array.data_type() {
            _ if array.is_null(row) => Self::Null,
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            DataType::Int8 => exact::<Int8Type>(array, row),
            DataType::Int16 => exact::<Int16Type>(array, row),
            DataType::Int32 => exact::<Int32Type>(array, row),
            DataType::Int64 => exact::<Int64Type>(array, row),
            DataType::Decimal128(..) => exact::<Decimal128Type>(array, row),
            DataType::Date32 => exact::<Date32Type>(array, row),
            DataType::Time64(TimeUnit::Microsecond) => exact::<Time64MicrosecondType>(array, row),
            DataType::Timestamp(TimeUnit::Microsecond, _) => exact::<TimestampMicrosecondType>(array, row),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8View => Self::Text(array.as_string_view().value(row).to_owned()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).to_vec()),
            other => return Err(Error::internal(format!("no column holds {other}"))),
        })
    }

    /// A column of `rows` copies of this value.
    pub fn to_array(&self, sql_type: SqlType, rows: usize) -> Result<ArrayRef> {
        fn exact<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(
            value: i128,
            data_type: DataType,
            rows: usize,
        ) -> Result<ArrayRef> {
            let value = value.try_into().map_err(|_| Error::internal(format!("{value} is no {data_type}")))?;
            Ok(Arc::new(PrimitiveArray::<T>::from_value(value, rows).with_data_type(data_type)))
        }
        let data_type = sql_type.arrow_type();
        Ok(match (self, &data_type) {
            (Self::Null, _) => new_null_array(&data_type, rows),
            (Self::Boolean(v), DataType::Boolean) => Arc::new(BooleanArray::from(vec![*v; rows])),
            (Self::Exact(v), DataType::Int8) => exact::<Int8Type>(*v, data_type, rows)?,
            (Self::Exact(v), DataType::Int16) => exact::<Int16Type>(*v, data_type, rows)?,
            (Self::Exact(v), DataType::Int32) => exact::<Int32Type>(*v, data_type, rows)?,
            (Self::Exact(v), DataType::Int64) => exact::<Int64Type>(*v, data_type, rows)?,
            (Self::Exact(v), DataType::Date32) => exact::<Date32Type>(*v, data_type, rows)?,
            (Self::Exact(v), DataType::Time64(_)) => exact::<Time64MicrosecondType>(*v, data_type, rows)?,
            (Self::Exact(v), DataType::Timestamp(..)) => exact::<TimestampMicrosecondType>(*v, data_type, rows)?,
            (Self::Exact(v), DataType::Decimal128(..)) => {
                Arc::new(Decimal128Array::from_value(*v, rows).with_data_type(data_type))
            }
            (Self::Float(v), DataType::Float64) => Arc::new(Float64Array::from_value(*v, rows)),
            (Self::Text(v), DataType::Utf8View) => Arc::new(StringViewArray::from_iter_values(repeat_n(v, rows))),
            (Self::Bytes(v), DataType::Binary) => Arc::new(BinaryArray::from_iter_values(repeat_n(v, rows))),
            _ => return Err(Error::internal(format!("{self:?} is no {sql_type}"))),
        })
    }
}
