//! Remembers the groups of whole-number keys that lie close, in an array that stays in the processor's cache for longer
//! than a hash table does.

use amphora_core::Result;
use amphora_functions::to_error;
use amphora_storage::Column;
use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;
use datafusion::physical_plan::aggregates::group_values::GroupValues;

const LONGEST_SPAN: u64 = 1 << 23;
/// The array is made once it would have no more slots than this for each row seen.
const SLOTS_PER_ROW: u64 = 16;

#[derive(Default)]
pub struct DenseKeys {
    rows_seen: u64,
    least: i64,
    /// One more than each key's group number, or zero if that is not known.
    slots: Vec<u32>,
}

impl DenseKeys {
    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    /// As [`GroupValues::intern`], which is left only the keys that are not known here.
    pub fn intern(&mut self, groups: &mut dyn GroupValues, keys: &[ArrayRef], numbers: &mut Vec<usize>) -> Result<()> {
        let values = match keys {
            [key] if key.data_type().is_signed_integer() && key.null_count() == 0 => Column::wholes(key),
            _ => None,
        };
        let Some(values) = values.filter(|values| self.is_ready(values)) else {
            return groups.intern(keys, numbers).map_err(to_error);
        };
        let place = |key: i64| key.wrapping_sub(self.least).cast_unsigned() as usize;
        numbers.clear();
        numbers.extend(values.iter().map(|key| (*self.slots.get(place(*key)).unwrap_or(&0) as usize).wrapping_sub(1)));
        let missed: Vec<_> =
            (0..).zip(&*numbers).filter(|(_, number)| **number == usize::MAX).map(|(row, _)| row).collect();
        if missed.is_empty() {
            return Ok(());
        }
        let (missed, mut found) = (UInt32Array::from(missed), Vec::new());
        groups.intern(&[take(&keys[0], &missed, None)?], &mut found).map_err(to_error)?;
        for (row, number) in missed.values().iter().zip(found) {
            numbers[*row as usize] = number;
            if let Some(slot) = self.slots.get_mut(place(values[*row as usize])) {
                *slot = u32::try_from(number + 1).unwrap_or(0);
            }
        }
        Ok(())
    }

    /// One batch's keys are taken to show the range of all.
    fn is_ready(&mut self, keys: &[i64]) -> bool {
        if self.slots.is_empty() {
            self.rows_seen += keys.len() as u64;
            let (least, most) = keys.iter().fold((i64::MAX, i64::MIN), |(a, b), key| (a.min(*key), b.max(*key)));
            let span = most.abs_diff(least);
            if span <= LONGEST_SPAN.min(SLOTS_PER_ROW * self.rows_seen) {
                let margin = span / 64;
                self.least = least.wrapping_sub_unsigned(margin);
                self.slots = vec![0; (span + 2 * margin + 1) as usize];
            }
        }
        !self.slots.is_empty()
    }
}
