//! Integer arithmetic that fails on overflow.

use amphora_core::{Error, Result};
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Int8Type, Int16Type, Int32Type, Int64Type};

use super::Operator;
use crate::error::{division_by_zero, overflow};
use crate::scalar::Call;
use crate::types::Type;

/// Evaluates `$body` with `$arrow` standing for the call's integer type.
macro_rules! by_width {
    ($call:ident, $arrow:ident => $body:expr) => {
        by_width!($call, $arrow => $body; Int8 Int8Type, Int16 Int16Type, Int32 Int32Type, Int64 Int64Type)
    };
    ($call:ident, $arrow:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $call.result {
            $(DataType::$variant => {
                type $arrow = $type;
                $body
            })*
            other => Err(Error::internal(format!("integer arithmetic on {other}"))),
        }
    };
}

pub fn run(operator: Operator, call: &Call) -> Result<ArrayRef> {
    let overflow = || overflow(Type::of_arrow(call.result));
    // The signs reveal an overflow of + or -, in a form that the compiler can vectorize.
    by_width!(call, T => match operator {
        Operator::Add => call.optimistic::<T>(
            |a, b| (a.wrapping_add(b), (a ^ a.wrapping_add(b)) & (b ^ a.wrapping_add(b)) < 0),
            |a, b| a.checked_add(b).ok_or_else(overflow),
        ),
        Operator::Subtract => call.optimistic::<T>(
            |a, b| (a.wrapping_sub(b), (a ^ b) & (a ^ a.wrapping_sub(b)) < 0),
            |a, b| a.checked_sub(b).ok_or_else(overflow),
        ),
        Operator::Multiply => {
            call.optimistic::<T>(|a, b| a.overflowing_mul(b), |a, b| a.checked_mul(b).ok_or_else(overflow))
        }
        Operator::Divide => call.binary::<T, T, T>(|a, b| {
            a.checked_div(b).ok_or_else(|| if b == 0 { division_by_zero() } else { overflow() })
        }),
        Operator::Remainder => {
            call.binary::<T, T, T>(|a, b| if b == 0 { Err(division_by_zero()) } else { Ok(a.wrapping_rem(b)) })
        }
    })
}

pub fn change_sign(call: &Call, always: bool) -> Result<ArrayRef> {
    by_width!(call, T => call.unary::<T, T>(|value| {
        let changed = if always { value.checked_neg() } else { value.checked_abs() };
        changed.ok_or_else(|| overflow(Type::of_arrow(call.result)))
    }))
}

pub fn xor_type(types: &[Type]) -> Option<Type> {
    matches!(types, [left, right] if left == right && left.is_integer()).then(|| types[0])
}

pub fn xor(call: &Call) -> Result<ArrayRef> {
    by_width!(call, T => call.binary::<T, T, T>(|a, b| Ok(a ^ b)))
}
