//! Exact decimal arithmetic, to 38 digits.
//!
//! A result's precision is wide enough for any operands of their types, until it meets the limit of
//! 38. Below the limit nothing can overflow. At it, operands that fit in 64 bits still cannot, and
//! nearly all do; only the rest take the checked path through 256 bits.

use amphora_core::{DEFAULT_DECIMAL_SCALE, Error, MAX_DECIMAL_DIGITS, Result};
use arrow::array::ArrayRef;
use arrow::datatypes::{Decimal128Type, i256};
use datafusion::common::ScalarValue;

use super::Operator;
use crate::error::{division_by_zero, overflow};
use crate::scalar::Call;
use crate::types::{Digits, Operand, Type, power_of_ten};

const LIMIT: u128 = 10_u128.pow(MAX_DECIMAL_DIGITS as u32);
/// A product that may not fit is rounded to this scale, or a chain of them would leave no digit before the point.
const PRODUCT_SCALE: u8 = 2 * DEFAULT_DECIMAL_SCALE;

/// Makes decimals of two exact numbers.
pub fn operands(operator: Operator, left: Operand, right: Operand) -> Result<(Operand, Operand)> {
    let scales = [digits(left.ty)?.scale, digits(right.ty)?.scale];
    // A literal is brought to a sum's scale once, here, rather than for every row.
    let scale = if matches!(operator, Operator::Add | Operator::Subtract) { scales[0].max(scales[1]) } else { 0 };
    Ok((to_decimal(left, scale)?, to_decimal(right, scale)?))
}

/// A literal gets only the digits that it needs, which keeps results below the limit for longer.
fn to_decimal(operand: Operand, least_scale: u8) -> Result<Operand> {
    let own = digits(operand.ty)?;
    let scale = own.scale.max(least_scale);
    let scaled = operand.exact_literal().and_then(|value| value.checked_mul(power_of_ten(scale - own.scale)));
    match scaled.filter(|value| value.unsigned_abs() < LIMIT) {
        Some(value) => {
            let precision = value.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1).max(scale);
            Ok(Operand::constant(ScalarValue::Decimal128(Some(value), precision, scale.cast_signed())))
        }
        None => operand.convert(own.decimal()),
    }
}

pub fn digits(ty: Type) -> Result<Digits> {
    ty.digits().ok_or_else(|| Error::internal(format!("decimal arithmetic on {ty}")))
}

/// The digits that the result may need, before the limit on precision is applied.
pub fn result_digits(operator: Operator, left: Digits, right: Digits) -> Option<Digits> {
    let both = left.union(right);
    let (whole, scale) = match operator {
        Operator::Add | Operator::Subtract => (both.whole + 1, both.scale),
        Operator::Multiply => {
            let (whole, exact) = (left.whole + right.whole, left.scale + right.scale);
            (whole, exact.min(MAX_DECIMAL_DIGITS.saturating_sub(whole).max(PRODUCT_SCALE).max(both.scale)))
        }
        Operator::Divide => (left.whole + right.scale, both.scale.max(DEFAULT_DECIMAL_SCALE)),
        Operator::Remainder => (left.whole.min(right.whole), both.scale),
    };
    (scale <= MAX_DECIMAL_DIGITS).then_some(Digits { whole, scale })
}

pub fn run(operator: Operator, call: &Call) -> Result<ArrayRef> {
    type D = Decimal128Type;
    let (left, right) = (digits(Type::of(&call.fields[0]))?, digits(Type::of(&call.fields[1]))?);
    let result = result_digits(operator, left, right).ok_or_else(|| Error::internal("decimal scale past 38"))?;
    let fits = |value: Option<i256>| value.and_then(narrow).ok_or_else(|| overflow(result.decimal()));
    let safe = result.precision() <= MAX_DECIMAL_DIGITS;
    let wide = i256::from_i128;
    let factor = |own: Digits| power_of_ten(result.scale - own.scale);
    match operator {
        Operator::Add | Operator::Subtract => {
            let (a_factor, b_factor) = (factor(left), if operator == Operator::Add { 1 } else { -1 } * factor(right));
            let careful = |a, b| fits(Some(wide(a) * wide(a_factor) + wide(b) * wide(b_factor)));
            let scaled = |a: i128, b: i128| a.wrapping_mul(a_factor).wrapping_add(b.wrapping_mul(b_factor));
            match (a_factor, b_factor) {
                (1, 1) if safe => call.optimistic::<D>(|a, b| (a.wrapping_add(b), false), careful),
                (1, -1) if safe => call.optimistic::<D>(|a, b| (a.wrapping_sub(b), false), careful),
                _ if safe => call.optimistic::<D>(|a, b| (scaled(a, b), false), careful),
                // One factor is 1, and 2^63 * (10^18 + 1) has 37 digits.
                _ if left.scale.abs_diff(right.scale) <= 18 => {
                    call.optimistic::<D>(|a, b| (scaled(a, b), is_wide(a) | is_wide(b)), careful)
                }
                _ => call.binary::<D, D, D>(careful),
            }
        }
        Operator::Multiply if result.scale < left.scale + right.scale => {
            let unit = wide(power_of_ten(left.scale + right.scale - result.scale));
            call.binary::<D, D, D>(|a, b| fits(Some(wide_rounded_quotient(wide(a).wrapping_mul(wide(b)), unit))))
        }
        Operator::Multiply => {
            let careful = |a, b| fits(Some(wide(a).wrapping_mul(wide(b))));
            // The product of two 64-bit numbers is at most 2^126, which has 38 digits.
            let short = |a: i128, b: i128| i128::from(a as i64) * i128::from(b as i64);
            if left.precision() <= 18 && right.precision() <= 18 {
                call.optimistic::<D>(|a, b| (short(a, b), false), careful)
            } else if safe {
                call.optimistic::<D>(|a, b| (a.wrapping_mul(b), false), careful)
            } else {
                call.optimistic::<D>(|a, b| (short(a, b), is_wide(a) | is_wide(b)), careful)
            }
        }
        Operator::Divide => {
            let shift = wide(factor(left)) * wide(power_of_ten(right.scale));
            let short_shift = shift.to_i128().filter(|shift| !is_wide(*shift));
            call.binary::<D, D, D>(|a, b| match short_shift {
                _ if b == 0 => Err(division_by_zero()),
                Some(shift) if !is_wide(a) => Ok(rounded_quotient(a * shift, b)),
                // A dividend past 256 bits would give a quotient past 38 digits.
                _ => fits(wide(a).checked_mul(shift).map(|dividend| wide_rounded_quotient(dividend, wide(b)))),
            })
        }
        Operator::Remainder => {
            let (a_factor, b_factor) = (wide(factor(left)), wide(factor(right)));
            call.binary::<D, D, D>(|a, b| match b {
                0 => Err(division_by_zero()),
                _ if left.scale == right.scale => Ok(a % b),
                _ => fits((wide(a) * a_factor).checked_rem(wide(b) * b_factor)),
            })
        }
    }
}

fn is_wide(value: i128) -> bool {
    i128::from(value as i64) != value
}

/// None past 38 digits.
pub fn narrow(value: i256) -> Option<i128> {
    value.to_i128().filter(|value| value.unsigned_abs() < LIMIT)
}

/// Rounds half away from zero.
pub fn rounded_quotient(dividend: i128, divisor: i128) -> i128 {
    let quotient = dividend / divisor;
    let remainder = dividend - quotient * divisor;
    let away = remainder.unsigned_abs() * 2 >= divisor.unsigned_abs();
    quotient + i128::from(away) * dividend.signum() * divisor.signum()
}

pub fn wide_rounded_quotient(dividend: i256, divisor: i256) -> i256 {
    let (quotient, remainder) = (dividend / divisor, (dividend % divisor).wrapping_abs());
    let away = remainder + remainder >= divisor.wrapping_abs();
    if away { quotient + dividend.signum() * divisor.signum() } else { quotient }
}
