//! The form in which the cache holds a column, and in which scans test it.
//!
//! Arrow gives every decimal and every string 16 bytes. Most need one or two, and a scan goes as fast as memory
//! delivers them. So whole numbers are kept as narrow offsets from the block's least, and repetitive text as codes.

use std::ops::Range;
use std::sync::Arc;

use amphora_core::{Error, Result};
use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringViewArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::*;

use crate::Selection;

#[derive(Clone, Debug)]
pub enum Column {
    Plain(ArrayRef),
    Narrow(Narrow),
    /// Each row is the value that its code names. A value may be NULL, and may be listed twice.
    Coded {
        codes: ScalarBuffer<u8>,
        values: ArrayRef,
    },
}

#[derive(Clone, Debug)]
pub struct Narrow {
    data_type: DataType,
    least: i64,
    offsets: Offsets,
    nulls: Option<NullBuffer>,
}

#[derive(Clone, Debug)]
enum Offsets {
    U8(ScalarBuffer<u8>),
    U16(ScalarBuffer<u16>),
    U32(ScalarBuffer<u32>),
    I64(ScalarBuffer<i64>),
}

/// Evaluates `$body` for whichever width the offsets have.
macro_rules! any_width {
    ($offsets:expr, $each:ident => $body:expr) => {
        match $offsets {
            Offsets::U8($each) => $body,
            Offsets::U16($each) => $body,
            Offsets::U32($each) => $body,
            Offsets::I64($each) => $body,
        }
    };
}

/// Evaluates `$body` with `$T` as the Arrow type of a column whose values are whole numbers underneath.
macro_rules! any_whole {
    ($data_type:expr, $T:ident => $body:expr, else $otherwise:expr) => {
        any_whole!($data_type, $T, $body, $otherwise;
            DataType::Int8 => Int8Type, DataType::Int16 => Int16Type, DataType::Int32 => Int32Type,
            DataType::Int64 => Int64Type, DataType::Date32 => Date32Type, DataType::Decimal128(..) => Decimal128Type,
            DataType::Time64(TimeUnit::Microsecond) => Time64MicrosecondType,
            DataType::Timestamp(TimeUnit::Microsecond, _) => TimestampMicrosecondType)
    };
    ($data_type:expr, $T:ident, $body:expr, $otherwise:expr; $($pattern:pat => $arrow:ty),*) => {
        match $data_type {
            $($pattern => {
                type $T = $arrow;
                $body
            })*
            _ => $otherwise,
        }
    };
}

fn wide(value: impl Into<i128>) -> i128 {
    value.into()
}

fn nearest(value: impl Into<i128>) -> i64 {
    value.into().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn long(value: impl Into<i64>) -> i64 {
    value.into()
}

impl Column {
    /// Whether the values of a type are whole numbers underneath, which order as the values do.
    pub fn is_whole(data_type: &DataType) -> bool {
        any_whole!(data_type, _T => true, else false)
    }

    /// The whole numbers that [`retain_whole`](Self::retain_whole) would test, with anything in place of a NULL.
    pub fn wholes(array: &ArrayRef) -> Option<ScalarBuffer<i64>> {
        if let Some(longs) = array.as_primitive_opt::<Int64Type>() {
            return Some(longs.values().clone());
        }
        any_whole!(array.data_type(), T => Some(array.as_primitive::<T>().values().iter().map(|value| nearest(*value)).collect()), else None)
    }

    pub(crate) fn pack(array: ArrayRef) -> Self {
        let packed = match array.as_string_view_opt() {
            Some(text) => encode(text),
            None => any_whole!(array.data_type(), T => narrow(array.as_primitive::<T>()).map(Self::Narrow), else None),
        };
        packed.unwrap_or(Self::Plain(array))
    }

    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Plain(array) => array.get_array_memory_size(),
                Self::Narrow(narrow) => any_width!(&narrow.offsets, each => each.inner().len() + each.len() / 8),
                Self::Coded { codes, values } => codes.len() + values.get_array_memory_size(),
            }
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        let (start, count) = (rows.start, rows.len());
        match self {
            Self::Plain(array) => Self::Plain(array.slice(start, count)),
            Self::Coded { codes, values } => Self::Coded { codes: codes.slice(start, count), values: values.clone() },
            Self::Narrow(Narrow { data_type, least, offsets, nulls }) => Self::Narrow(Narrow {
                data_type: data_type.clone(),
                least: *least,
                nulls: nulls.as_ref().map(|nulls| nulls.slice(start, count)),
                offsets: match offsets {
                    Offsets::U8(each) => Offsets::U8(each.slice(start, count)),
                    Offsets::U16(each) => Offsets::U16(each.slice(start, count)),
                    Offsets::U32(each) => Offsets::U32(each.slice(start, count)),
                    Offsets::I64(each) => Offsets::I64(each.slice(start, count)),
                },
            }),
        }
    }

    /// The selected rows, in Arrow's form.
    pub fn gather(&self, selection: &Selection) -> Result<ArrayRef> {
        Ok(match (self, selection) {
            (Self::Plain(array), Selection::All(_)) => array.clone(),
            (Self::Plain(array), Selection::Rows(rows)) => take(array, &UInt32Array::from(rows.clone()), None)?,
            (Self::Coded { codes, values }, _) => {
                take(values, &UInt32Array::from(selection.map(codes, u32::from)), None)?
            }
            (Self::Narrow(Narrow { data_type, least, offsets, nulls }), _) => {
                let nulls = nulls.as_ref().map(|nulls| match selection {
                    Selection::All(_) => nulls.clone(),
                    Selection::Rows(rows) => {
                        BooleanBuffer::collect_bool(rows.len(), |at| nulls.is_valid(rows[at] as usize)).into()
                    }
                });
                any_whole!(data_type, T => {
                    let widen = |offset: i64| least.wrapping_add(offset) as <T as ArrowPrimitiveType>::Native;
                    let values = any_width!(offsets, each => selection.map(each, |offset| widen(long(offset))));
                    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type.clone()))
                }, else return Err(Error::internal(format!("a {data_type} was kept as a whole number"))))
            }
        })
    }

    /// Keeps the rows that are not NULL and whose whole number passes. A decimal past 64 bits counts as the nearest
    /// that is not. Other kinds of column keep every row.
    #[inline]
    pub fn retain_whole(&self, selection: &mut Selection, keep: impl Fn(i64) -> bool) {
        let nulls = match self {
            Self::Narrow(Narrow { least, offsets, nulls, .. }) => {
                let least = *least;
                any_width!(offsets, each => {
                    let each = &each[..];
                    selection.retain(|row| keep(least.wrapping_add(long(each[row]))));
                });
                nulls.as_ref()
            }
            Self::Plain(array) => any_whole!(array.data_type(), T => {
                let values = &array.as_primitive::<T>().values()[..];
                selection.retain(|row| keep(nearest(values[row])));
                array.nulls()
            }, else None),
            Self::Coded { .. } => None,
        };
        if let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) {
            selection.retain(|row| nulls.is_valid(row));
        }
    }

    /// If the column has few values: a byte for each row that tells them apart, and how many there can be.
    pub fn labels(&self) -> Option<(&[u8], usize)> {
        match self {
            Self::Coded { codes, values } => Some((codes, values.len())),
            Self::Narrow(Narrow { offsets: Offsets::U8(each), nulls: None, .. }) => {
                Some((each, usize::from(each.iter().copied().max()?) + 1))
            }
            _ => None,
        }
    }

    /// About what one row takes in Arrow's form.
    pub fn row_bytes(&self) -> usize {
        match self {
            Self::Narrow(narrow) => narrow.data_type.primitive_width().unwrap_or(0),
            Self::Plain(array) | Self::Coded { values: array, .. } => {
                crate::columns::weight(array) / array.len().max(1)
            }
        }
    }
}

/// None unless it saves room.
fn narrow<T: ArrowPrimitiveType<Native: Into<i128> + Ord>>(array: &PrimitiveArray<T>) -> Option<Narrow> {
    let least = i64::try_from(wide(arrow::compute::min(array)?)).ok()?;
    let most = i64::try_from(wide(arrow::compute::max(array)?)).ok()?;
    // What is under a NULL may come out as anything.
    let offsets = array.values().iter().map(|value| (wide(*value) as i64).wrapping_sub(least));
    let offsets = match (most.abs_diff(least), size_of::<T::Native>()) {
        (..0x100, 2..) => Offsets::U8(offsets.map(|offset| offset as u8).collect()),
        (..0x1_0000, 4..) => Offsets::U16(offsets.map(|offset| offset as u16).collect()),
        (..0x1_0000_0000, 8..) => Offsets::U32(offsets.map(|offset| offset as u32).collect()),
        (_, 16..) => Offsets::I64(offsets.collect()),
        _ => return None,
    };
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
    Some(Narrow { data_type: array.data_type().clone(), least, offsets, nulls })
}

/// Only views are compared. Those of short values hold them, and those from one Parquet dictionary are alike.
fn encode(text: &StringViewArray) -> Option<Column> {
    const SLOT_BITS: u32 = 10;
    const NULL_VIEW: u128 = u128::MAX;
    let mut slots = [None::<u8>; 1 << SLOT_BITS];
    let (mut seen, mut first_rows) = (Vec::new(), Vec::new());
    let mut codes = Vec::with_capacity(text.len());
    for (row, view) in text.views().iter().enumerate() {
        let view = if text.is_null(row) { NULL_VIEW } else { *view };
        let folded = (view as u64 ^ ((view >> 64) as u64).rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut slot = (folded >> (64 - SLOT_BITS)) as usize;
        while slots[slot].is_some_and(|code| seen[usize::from(code)] != view) {
            slot = (slot + 1) % slots.len();
        }
        if slots[slot].is_none() {
            slots[slot] = Some(u8::try_from(seen.len()).ok()?);
            seen.push(view);
            first_rows.push(row as u32);
        }
        codes.push(slots[slot]?);
    }
    if 2 * seen.len() > text.len() {
        return None;
    }
    let values = take(text, &UInt32Array::from(first_rows), None).ok()?;
    Some(Column::Coded { codes: codes.into(), values: Arc::new(values.as_string_view().gc()) })
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int32Array, Int64Array};

    use super::*;

    fn samples() -> Vec<ArrayRef> {
        let decimals = |values: [i128; 3]| {
            Arc::new(Decimal128Array::from_iter(values.map(Some).into_iter().chain([None]))) as ArrayRef
        };
        let long_text = "more than twelve bytes";
        vec![
            Arc::new(Int32Array::from(vec![Some(-5), None, Some(250), Some(0)])),
            Arc::new(Int32Array::from(vec![i32::MIN, 0, 1, i32::MAX])),
            Arc::new(Int64Array::from(vec![i64::MAX, i64::MAX - 256, i64::MAX - 0xffff, i64::MAX])),
            Arc::new(Int64Array::from(vec![i64::MIN, i64::MIN + 0xffff_ffff, i64::MIN, i64::MIN + 1])),
            Arc::new(Int64Array::from(vec![None; 4])),
            decimals([i64::MIN.into(), 7, i64::MAX.into()]),
            decimals([-(1 << 100), 7, 1 << 64]),
            Arc::new(StringViewArray::from(vec![Some(""), None, Some(""), None])),
            Arc::new(StringViewArray::from(vec![long_text, "a", "a", long_text])),
        ]
    }

    #[test]
    fn packing_keeps_every_value() {
        for array in samples() {
            let column = Column::pack(array.clone());
            assert_eq!(&column.gather(&Selection::All(4)).unwrap(), &array);
            let picked = take(&array, &UInt32Array::from(vec![3, 1]), None).unwrap();
            assert_eq!(&column.slice(1..4).gather(&Selection::Rows(vec![2, 0])).unwrap(), &picked);
        }
    }

    #[test]
    fn a_test_finds_the_same_rows_packed_or_not() {
        for array in samples() {
            let kept = |column: Column| {
                let mut selection = Selection::All(4);
                column.retain_whole(&mut selection, |value| value > 0);
                selection.map(&[0, 1, 2, 3], |row| row)
            };
            assert_eq!(kept(Column::pack(array.clone())), kept(Column::Plain(array)));
        }
    }
}
