//! Float arithmetic that fails where IEEE 754 would quietly give an infinity or a zero.

use amphora_core::{Code, Error, Result};
use arrow::array::ArrayRef;
use arrow::datatypes::Float64Type;

use super::Operator;
use crate::error::{division_by_zero, overflow};
use crate::scalar::Call;
use crate::types::FLOAT;

pub fn run(operator: Operator, call: &Call) -> Result<ArrayRef> {
    let careful = |a: f64, b: f64| {
        let (result, may_vanish) = match operator {
            Operator::Add => (a + b, true),
            Operator::Subtract => (a - b, true),
            Operator::Multiply => (a * b, a == 0.0 || b == 0.0),
            Operator::Divide | Operator::Remainder if b == 0.0 && !a.is_nan() => return Err(division_by_zero()),
            Operator::Divide => (a / b, a == 0.0 || b.is_infinite()),
            Operator::Remainder => (a % b, true),
        };
        checked(result, a.is_infinite() || b.is_infinite(), may_vanish)
    };
    let doubt = |result: f64, vanished: bool| (result + 0.0, vanished | !result.is_finite());
    match operator {
        Operator::Add => call.optimistic::<Float64Type>(|a, b| doubt(a + b, false), careful),
        Operator::Subtract => call.optimistic::<Float64Type>(|a, b| doubt(a - b, false), careful),
        Operator::Multiply => {
            call.optimistic::<Float64Type>(|a, b| doubt(a * b, (a * b == 0.0) & (a != 0.0) & (b != 0.0)), careful)
        }
        Operator::Divide => call.optimistic::<Float64Type>(|a, b| doubt(a / b, (a / b == 0.0) & (a != 0.0)), careful),
        Operator::Remainder => call.binary::<Float64Type, Float64Type, Float64Type>(careful),
    }
}

/// Fails on an infinity or a zero that the inputs do not account for.
pub fn checked(result: f64, may_be_infinite: bool, may_vanish: bool) -> Result<f64> {
    if result.is_infinite() && !may_be_infinite {
        Err(overflow(FLOAT))
    } else if result == 0.0 && !may_vanish {
        Err(Error::new(Code::Overflow, "value out of range: underflow"))
    } else {
        Ok(normal(result))
    }
}

/// One zero and one NaN, because DataFusion sorts and groups floats by their bits.
pub fn normal(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}
