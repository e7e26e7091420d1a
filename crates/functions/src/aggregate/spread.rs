//! Variances and standard deviations, from totals of the values and of their squares.
//!
//! The two totals nearly cancel, so each square is added without rounding, and the difference is taken in
//! twice a float's precision.

use std::sync::Arc;

use amphora_core::Result;
use arrow::array::{ArrayRef, Float64Array};

use super::Statistic;
use super::accumulator::{Add, Goal, Total};
use super::exact::answers;
use super::float::FloatTotal;

/// A difference below this share of its terms is only their rounding.
const NOISE: f64 = 4.0 * f64::EPSILON * f64::EPSILON;

#[derive(Clone, Copy, Debug, Default)]
pub struct Spread<const N: usize> {
    values: FloatTotal<N>,
    squares: FloatTotal<N>,
}

/// The rounded product, and what rounding took from it.
fn product(a: f64, b: f64) -> (f64, f64) {
    (a * b, a.mul_add(b, -(a * b)))
}

/// The nearest float, and the nearest to what remains.
fn in_two<const N: usize>(mut total: FloatTotal<N>) -> Option<(f64, f64)> {
    let high = total.value()?;
    total.add(high, -1);
    Some((high, total.value()?))
}

impl<const N: usize> Spread<N> {
    /// The sum of the squared distances from the mean, times the count. None on overflow.
    fn scatter(&self) -> Option<f64> {
        if !self.values.value()?.is_finite() {
            return Some(f64::NAN);
        }
        let count = self.values.count() as f64;
        let ((sum, sum_rest), (squares, squares_rest)) = (in_two(self.values)?, in_two(self.squares)?);
        let ((left, left_rest), (right, right_rest)) = (product(count, squares), product(sum, sum));
        let scatter = (left - right) + ((left_rest - right_rest) + (count * squares_rest - 2.0 * sum * sum_rest));
        scatter.is_finite().then_some(if scatter <= left * NOISE { 0.0 } else { scatter })
    }
}

impl<const N: usize> Add<f64> for Spread<N> {
    fn add(&mut self, value: f64, sign: i8) {
        let (square, rest) = product(value, value);
        self.values.add(value, sign);
        self.squares.add(square, sign);
        self.squares.add(rest, sign);
    }
}

impl<const N: usize> Total for Spread<N> {
    const BYTES: usize = 2 * FloatTotal::<N>::BYTES;

    fn write(&self, bytes: &mut Vec<u8>) {
        self.values.write(bytes);
        self.squares.write(bytes);
    }

    fn read(bytes: &[u8]) -> Self {
        let (values, squares) = bytes.split_at(FloatTotal::<N>::BYTES);
        Self { values: FloatTotal::read(values), squares: FloatTotal::read(squares) }
    }

    fn merge(&mut self, other: Self) {
        self.values.merge(other.values);
        self.squares.merge(other.squares);
    }

    fn finish(totals: &[Self], goal: Goal) -> Result<ArrayRef> {
        let of_sample = matches!(goal.statistic, Statistic::Spread { of_sample: true, .. });
        let freedom = |total: &Self| total.values.count() - i64::from(of_sample);
        let answer = |total: &Self| {
            let variance = total.scatter()? / (total.values.count() as f64 * freedom(total) as f64);
            Some(if matches!(goal.statistic, Statistic::Spread { root: true, .. }) {
                variance.sqrt()
            } else {
                variance
            })
        };
        Ok(Arc::new(Float64Array::from_iter(answers(totals, goal, freedom, answer)?)))
    }
}
