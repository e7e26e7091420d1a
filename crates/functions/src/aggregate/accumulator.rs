//! Connects any kind of running total to DataFusion's accumulators.

use std::collections::HashMap;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, FixedSizeBinaryArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::Statistic;
use crate::from_error;
use crate::types::Type;

/// So many rows of one group are added up in registers.
const STRETCH_ROWS: usize = 64;

/// What is to be made of a total.
#[derive(Clone, Copy, Debug)]
pub struct Goal {
    pub statistic: Statistic,
    pub input_scale: u8,
    pub result: Type,
}

/// A running total. Merging is associative and commutative.
pub trait Total: Copy + Debug + Default + Send + Sync + 'static {
    /// The size of the form in which a total travels between AMPs.
    const BYTES: usize;

    fn write(&self, bytes: &mut Vec<u8>);
    fn read(bytes: &[u8]) -> Self;
    fn merge(&mut self, other: Self);
    /// The answers, with NULL for a total of no rows.
    fn finish(totals: &[Self], goal: Goal) -> amphora_core::Result<ArrayRef>;
}

pub trait Add<Value>: Total {
    /// `sign` is 1, or -1 to take back a value that has left a window's frame.
    fn add(&mut self, value: Value, sign: i8);
}

/// Splits the next little-endian number off the front of a total's bytes.
pub fn next_bytes<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (first, rest) = bytes.split_first_chunk().unwrap_or((&[0; N], &[]));
    *bytes = rest;
    *first
}

/// A total `S` for each group, over a column of type `T`. As a plain accumulator it has one group.
#[derive(Debug)]
pub struct Totals<T, S> {
    totals: Vec<S>,
    goal: Goal,
    input: PhantomData<fn(T)>,
}

impl<T: ArrowPrimitiveType, S: Add<T::Native>> Totals<T, S> {
    pub fn new(goal: Goal) -> Self {
        Self { totals: Vec::new(), goal, input: PhantomData }
    }

    pub fn state_type(&self) -> DataType {
        DataType::FixedSizeBinary(S::BYTES as i32)
    }

    fn only(&mut self) -> &mut S {
        self.totals.resize(1, S::default());
        &mut self.totals[0]
    }

    fn add_all(&mut self, values: &ArrayRef, sign: i8) {
        let (values, mut total) = (values.as_primitive::<T>(), *self.only());
        match values.null_count() {
            0 => values.values().iter().for_each(|value| total.add(*value, sign)),
            _ => values.iter().flatten().for_each(|value| total.add(value, sign)),
        }
        *self.only() = total;
    }

    fn answer(&self, total: S) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&S::finish(&[total], self.goal).map_err(from_error)?, 0)
    }
}

fn encode<S: Total>(totals: impl ExactSizeIterator<Item = S>) -> Result<ArrayRef> {
    let mut bytes = Vec::with_capacity(totals.len() * S::BYTES);
    totals.for_each(|total| total.write(&mut bytes));
    Ok(Arc::new(FixedSizeBinaryArray::try_new(S::BYTES as i32, bytes.into(), None)?))
}

fn decode<S: Total>(states: &ArrayRef) -> Result<impl Iterator<Item = S>> {
    match states.as_fixed_size_binary_opt() {
        Some(states) if states.value_length() as usize == S::BYTES => {
            Ok(states.iter().map(|bytes| bytes.map_or_else(S::default, S::read)))
        }
        _ => internal_err!("a partial total is a {}", states.data_type()),
    }
}

/// The rows that are not NULL and pass the filter; none if that is all of them.
fn counted_rows(values: &ArrayRef, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passing = filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
    NullBuffer::union(values.nulls(), passing.as_ref()).filter(|rows| rows.null_count() > 0)
}

impl<T: ArrowPrimitiveType, S: Add<T::Native>> GroupsAccumulator for Totals<T, S> {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.totals.resize(group_count, S::default());
        let (totals, values) = (&mut self.totals[..], &columns[0].as_primitive::<T>().values()[..]);
        match counted_rows(&columns[0], filter) {
            None => groups.chunks(STRETCH_ROWS).zip(values.chunks(STRETCH_ROWS)).for_each(|(groups, values)| {
                let first = groups[0];
                if groups.last() == Some(&first) && groups.iter().fold(0, |other, group| other | (group ^ first)) == 0 {
                    let mut total = totals[first];
                    values.iter().for_each(|value| total.add(*value, 1));
                    totals[first] = total;
                } else {
                    groups.iter().zip(values).for_each(|(group, value)| totals[*group].add(*value, 1));
                }
            }),
            Some(rows) => rows.valid_indices().for_each(|row| totals[groups[row]].add(values[row], 1)),
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.totals.resize(group_count, S::default());
        groups.iter().zip(decode(&states[0])?).for_each(|(group, total)| self.totals[*group].merge(total));
        Ok(())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![encode(emit_to.take_needed(&mut self.totals).into_iter())?])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        S::finish(&emit_to.take_needed(&mut self.totals), self.goal).map_err(from_error)
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let counted = counted_rows(&columns[0], filter);
        let totals = columns[0].as_primitive::<T>().values().iter().enumerate().map(|(row, value)| {
            let mut total = S::default();
            if counted.as_ref().is_none_or(|rows| rows.is_valid(row)) {
                total.add(*value, 1);
            }
            total
        });
        Ok(vec![encode(totals)?])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<S>()
    }
}

impl<T: ArrowPrimitiveType + Debug, S: Add<T::Native>> Accumulator for Totals<T, S> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.add_all(&columns[0], 1);
        Ok(())
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.add_all(&columns[0], -1);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        decode(&states[0])?.for_each(|total| self.only().merge(total));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&encode([*self.only()].into_iter())?, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = *self.only();
        self.answer(total)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + GroupsAccumulator::size(self)
    }
}

/// Totals each different value once.
#[derive(Debug)]
pub struct Distinct<T, S> {
    /// How often each value occurs, so that a window can take one occurrence back.
    occurrences: HashMap<ScalarValue, i64>,
    input: DataType,
    totals: Totals<T, S>,
}

impl<T: ArrowPrimitiveType, S: Add<T::Native>> Distinct<T, S> {
    pub fn new(totals: Totals<T, S>, input: DataType) -> Self {
        Self { occurrences: HashMap::new(), input, totals }
    }

    fn count(&mut self, values: &ArrayRef, change: i64) -> Result<()> {
        for row in (0..values.len()).filter(|row| values.is_valid(*row)) {
            *self.occurrences.entry(ScalarValue::try_from_array(values, row)?).or_default() += change;
        }
        Ok(())
    }
}

impl<T: ArrowPrimitiveType + Debug, S: Add<T::Native>> Accumulator for Distinct<T, S> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.count(&columns[0], 1)
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.count(&columns[0], -1)?;
        self.occurrences.retain(|_, occurrences| *occurrences > 0);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.count(&values, 1))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values: Vec<_> = self.occurrences.keys().cloned().collect();
        Ok(vec![ScalarValue::List(ScalarValue::new_list_nullable(&values, &self.input))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        *self.totals.only() = S::default();
        if !self.occurrences.is_empty() {
            self.totals.add_all(&ScalarValue::iter_to_array(self.occurrences.keys().cloned())?, 1);
        }
        Accumulator::evaluate(&mut self.totals)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.occurrences.capacity() * size_of::<(ScalarValue, i64)>()
    }
}
