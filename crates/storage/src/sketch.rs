//! Estimates how many distinct values a column has: HyperLogLog, with a standard error of about 3%.
//!
//! Sketches are stored in segments and merged across them, so the hashing here must not change.

use arrow::array::{Array, ArrayAccessor, ArrayRef, AsArray};
use arrow::datatypes::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const INDEX_BITS: u32 = 10;
const REGISTERS: usize = 1 << INDEX_BITS;

/// Merging the sketches of several AMPs gives the sketch of the whole column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DistinctSketch(Vec<u8>);

impl Default for DistinctSketch {
    fn default() -> Self {
        Self(vec![0; REGISTERS])
    }
}

impl DistinctSketch {
    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
    }

    /// NULL is not counted.
    pub fn estimate(&self) -> u64 {
        let registers = REGISTERS as f64;
        let sum: f64 = self.0.iter().map(|rank| 0.5f64.powi(i32::from(*rank))).sum();
        let raw = 0.7213 / (1.0 + 1.079 / registers) * registers * registers / sum;
        let empty = self.0.iter().filter(|rank| **rank == 0).count();
        let sparse = raw <= 2.5 * registers && empty > 0;
        (if sparse { registers * (registers / empty as f64).ln() } else { raw }).round() as u64
    }

    pub(crate) fn add(&mut self, column: &ArrayRef) {
        match column.data_type() {
            DataType::Boolean => self.add_all(column.as_boolean(), |v| mix(v.into())),
            DataType::Int8 => self.add_exact::<Int8Type>(column),
            DataType::Int16 => self.add_exact::<Int16Type>(column),
            DataType::Int32 => self.add_exact::<Int32Type>(column),
            DataType::Int64 => self.add_exact::<Int64Type>(column),
            DataType::Decimal128(..) => self.add_exact::<Decimal128Type>(column),
            DataType::Date32 => self.add_exact::<Date32Type>(column),
            DataType::Time64(_) => self.add_exact::<Time64MicrosecondType>(column),
            DataType::Timestamp(..) => self.add_exact::<TimestampMicrosecondType>(column),
            DataType::Float64 => self.add_all(column.as_primitive::<Float64Type>(), |v| mix(v.to_bits())),
            DataType::Utf8View => self.add_all(column.as_string_view(), |v| xxh3_64(v.as_bytes())),
            DataType::Binary => self.add_all(column.as_binary::<i32>(), xxh3_64),
            _ => {}
        }
    }

    fn add_exact<T: ArrowPrimitiveType<Native: Into<i128>>>(&mut self, column: &ArrayRef) {
        self.add_all(column.as_primitive::<T>(), |value| {
            let value: i128 = value.into();
            mix((value as u64).wrapping_add(((value >> 64) as u64).rotate_left(32)))
        });
    }

    fn add_all<A: ArrayAccessor>(&mut self, column: A, hash: impl Fn(A::Item) -> u64) {
        let add = |row: usize| {
            let hash = hash(column.value(row));
            let register = &mut self.0[hash as usize % REGISTERS];
            *register = (*register).max(hash.leading_zeros() as u8 + 1);
        };
        match column.nulls() {
            Some(nulls) => nulls.valid_indices().for_each(add),
            None => (0..column.len()).for_each(add),
        }
    }
}

/// SplitMix64's output function.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;

    fn sketch(values: std::ops::Range<i64>) -> DistinctSketch {
        let mut sketch = DistinctSketch::default();
        sketch.add(&(Arc::new(values.map(Some).chain([None]).collect::<Int64Array>()) as ArrayRef));
        sketch
    }

    #[test]
    fn estimates_are_close_at_every_size() {
        for count in [0, 1, 25, 1000, 100_000] {
            assert!(sketch(0..count).estimate().abs_diff(count as u64) <= count as u64 / 10, "{count}");
        }
    }

    #[test]
    fn merging_counts_shared_values_once() {
        let mut merged = sketch(0..6000);
        merged.merge(&sketch(3000..9000));
        assert_eq!(merged, sketch(0..9000));
    }
}
