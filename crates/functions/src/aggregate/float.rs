//! A total of floats that does not depend on their order.
//!
//! Every float is a whole multiple of 2^-1074. That number is cut into 64-bit digits at fixed places,
//! and each place has a bin that sums its digits without carrying into the next. No bin depends on
//! another, so keeping only the highest few loses the same digits in whatever order the values come.

use std::sync::Arc;

use amphora_core::Result;
use arrow::array::{ArrayRef, Float64Array};

use super::Statistic;
use super::accumulator::{Add, Goal, Total, next_bytes};
use super::exact::answers;

/// Keeps at least 64 bits below the last bit of the largest value.
pub const TOP_BINS: usize = 3;
/// Loses nothing. A sliding window needs that, as the largest value may leave it.
pub const ALL_BINS: usize = 33;

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
const LEAST_EXPONENT: i32 = -1074;

#[derive(Clone, Copy, Debug)]
pub struct FloatTotal<const N: usize> {
    bins: [i128; N],
    /// The place of `bins[0]`.
    lowest: usize,
    count: i64,
    /// How many positive and negative infinities there were. A NaN counts as one of each.
    infinities: [i64; 2],
}

impl<const N: usize> Default for FloatTotal<N> {
    fn default() -> Self {
        Self { bins: [0; N], lowest: 0, count: 0, infinities: [0; 2] }
    }
}

impl<const N: usize> FloatTotal<N> {
    #[inline]
    fn raise_to(&mut self, lowest: usize) {
        if lowest > self.lowest {
            self.bins = std::array::from_fn(|bin| self.bins.get(bin + lowest - self.lowest).copied().unwrap_or(0));
            self.lowest = lowest;
        }
    }

    #[inline]
    fn add_digit(&mut self, place: usize, digit: i128) {
        if let Some(bin) = self.bins.get_mut(place.wrapping_sub(self.lowest)) {
            *bin += digit;
        }
    }

    pub fn count(&self) -> i64 {
        self.count
    }

    /// The nearest float, or none if finite values add up to more than a float can hold.
    pub fn value(&self) -> Option<f64> {
        match self.infinities {
            [0, 0] => {}
            [_, 0] => return Some(f64::INFINITY),
            [0, _] => return Some(f64::NEG_INFINITY),
            _ => return Some(f64::NAN),
        }
        let (sign, digits) = match carried(self.bins) {
            Some(digits) => (1.0, digits),
            None => (-1.0, carried(self.bins.map(|bin| -bin))?),
        };
        let Some(top) = digits.iter().rposition(|digit| *digit != 0) else { return Some(0.0) };
        let low = top.saturating_sub(1);
        let leading = u128::from(digits[low + 1]) << 64 | u128::from(digits[low]);
        // The lowest bit stands for all that follow, so that a near tie rounds the right way.
        let leading = leading | u128::from(digits[..low].iter().any(|digit| *digit != 0));
        let exponent = 64 * (self.lowest + low) as i32 + LEAST_EXPONENT;
        let value = sign * leading as f64 * 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2);
        value.is_finite().then_some(value)
    }
}

/// The bins as the digits of one number, lowest first; none if it is negative.
fn carried<const N: usize>(bins: [i128; N]) -> Option<[u64; ALL_BINS + 2]> {
    let mut carry = 0;
    let digits = std::array::from_fn(|place| {
        let sum = carry + bins.get(place).unwrap_or(&0);
        carry = sum >> 64;
        sum as u64
    });
    (carry == 0).then_some(digits)
}

impl<const N: usize> Add<f64> for FloatTotal<N> {
    #[inline]
    fn add(&mut self, value: f64, sign: i8) {
        self.count += i64::from(sign);
        if !value.is_finite() {
            self.infinities[0] += i64::from(sign) * i64::from(value != f64::NEG_INFINITY);
            self.infinities[1] += i64::from(sign) * i64::from(value != f64::INFINITY);
            return;
        }
        let bits = value.abs().to_bits();
        let exponent = (bits >> FRACTION_BITS) as usize;
        let mantissa = bits & ((1 << FRACTION_BITS) - 1) | u64::from(exponent > 0) << FRACTION_BITS;
        let (place, shift) = (exponent.saturating_sub(1) / 64, exponent.saturating_sub(1) % 64);
        let digits = u128::from(mantissa) << shift;
        let signed = |digit: u64| if (value < 0.0) == (sign < 0) { i128::from(digit) } else { -i128::from(digit) };
        self.raise_to((place + 2).saturating_sub(N));
        self.add_digit(place, signed(digits as u64));
        self.add_digit(place + 1, signed((digits >> 64) as u64));
    }
}

impl<const N: usize> Total for FloatTotal<N> {
    const BYTES: usize = 16 * N + 25;

    fn write(&self, bytes: &mut Vec<u8>) {
        self.bins.iter().for_each(|bin| bytes.extend(bin.to_le_bytes()));
        bytes.push(self.lowest as u8);
        bytes.extend(self.count.to_le_bytes());
        self.infinities.iter().for_each(|count| bytes.extend(count.to_le_bytes()));
    }

    fn read(mut bytes: &[u8]) -> Self {
        Self {
            bins: std::array::from_fn(|_| i128::from_le_bytes(next_bytes(&mut bytes))),
            lowest: u8::from_le_bytes(next_bytes(&mut bytes)).into(),
            count: i64::from_le_bytes(next_bytes(&mut bytes)),
            infinities: std::array::from_fn(|_| i64::from_le_bytes(next_bytes(&mut bytes))),
        }
    }

    fn merge(&mut self, other: Self) {
        self.raise_to(other.lowest);
        (other.lowest..).zip(other.bins).for_each(|(place, digit)| self.add_digit(place, digit));
        self.count += other.count;
        self.infinities = [0, 1].map(|side| self.infinities[side] + other.infinities[side]);
    }

    fn finish(totals: &[Self], goal: Goal) -> Result<ArrayRef> {
        let answer = |total: &Self| {
            Some(total.value()? / if goal.statistic == Statistic::Mean { total.count as f64 } else { 1.0 } + 0.0)
        };
        Ok(Arc::new(Float64Array::from_iter(answers(totals, goal, |total| total.count, answer)?)))
    }
}
