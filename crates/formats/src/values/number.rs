//! Reads numbers and booleans. Each reader tries the plain spelling first, as nearly every value has it.

use std::sync::Arc;

use amphora_core::{Code, Error, MAX_DECIMAL_DIGITS, Result, SqlType};
use arrow::array::{ArrayRef, Decimal128Array};

use super::{excerpt, invalid_syntax, trim, type_name};

/// So many digits cannot overflow an `i64`.
const SAFE_DIGITS: usize = 18;

pub(super) const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

pub(super) fn boolean(text: &str) -> Result<bool> {
    let word = trim(text);
    let begins = |full: &str, least: usize| {
        word.len() >= least && full.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    if begins("true", 1) || begins("yes", 1) || begins("on", 2) || word == "1" {
        Ok(true)
    } else if begins("false", 1) || begins("no", 1) || begins("off", 2) || word == "0" {
        Ok(false)
    } else {
        Err(invalid_syntax(Code::InvalidText, "boolean", text))
    }
}

#[inline]
pub(super) fn integer<T: TryFrom<i64>>(text: &str, to: SqlType) -> Result<T> {
    let (negative, digits) = split_sign(text.as_bytes());
    let plain = if (1..=SAFE_DIGITS).contains(&digits.len()) { append_digits(0, digits) } else { None };
    let value = match plain {
        Some(value) if negative => -value,
        Some(value) => value,
        None => any_integer(text, to)?,
    };
    T::try_from(value).map_err(|_| out_of_range(text, to))
}

fn any_integer(text: &str, to: SqlType) -> Result<i64> {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    trim(text).parse::<i64>().map_err(|error| match error.kind() {
        PosOverflow | NegOverflow => out_of_range(text, to),
        _ => not_a_number(text, type_name(to)),
    })
}

pub(super) fn float(text: &str) -> Result<f64> {
    let number = trim(text);
    let value: f64 = number.parse().map_err(|_| not_a_number(text, type_name(SqlType::Float)))?;
    if value == 0.0 || value.is_infinite() {
        let mut mantissa = number.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
        if mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
            return Err(out_of_range(text, SqlType::Float));
        }
    }
    // "-nan" would otherwise sort before every number.
    Ok(if value.is_nan() { f64::NAN } else { value })
}

/// The value times 10^`scale`, rounded half away from zero.
#[inline]
pub(super) fn decimal(text: &str, precision: u8, scale: u8) -> Result<i128> {
    let value = match plain_decimal(text.as_bytes(), scale.into()) {
        Some(value) => Some(value),
        None => Digits::read(text)?.scaled(scale),
    };
    value.filter(|&value| fits(value, precision)).ok_or_else(|| decimal_overflow(precision, scale))
}

#[inline]
fn plain_decimal(text: &[u8], scale: usize) -> Option<i128> {
    let (negative, text) = split_sign(text);
    let (whole, fraction) = match text.iter().rposition(|&byte| byte == b'.') {
        Some(point) => (&text[..point], &text[point + 1..]),
        None => (text, &[][..]),
    };
    if whole.is_empty() || whole.len() + fraction.len() > SAFE_DIGITS {
        return None;
    }
    let padding = scale.checked_sub(fraction.len()).filter(|&padding| padding <= SAFE_DIGITS)?;
    let value = i128::from(append_digits(append_digits(0, whole)?, fraction)?) * POWERS_OF_TEN[padding];
    Some(if negative { -value } else { value })
}

/// Reads a NUMERIC into one row whose precision and scale are those that the text has.
/// Fraction digits that do not fit in 38 digits are rounded off.
pub fn parse_numeric(text: &str) -> Result<ArrayRef> {
    let digits = Digits::read(text)?;
    let most = i64::from(MAX_DECIMAL_DIGITS);
    let zeros = digits.iter().take_while(|&digit| digit == 0).count() as i64;
    let whole_digits = (digits.whole.len() as i64 + digits.exponent - zeros).clamp(0, most);
    let written_scale = (digits.fraction.len() as i64 - digits.exponent).clamp(0, most - whole_digits) as u8;
    // Rounding up can carry into one more whole digit.
    let (value, scale) = [written_scale, written_scale.saturating_sub(1)]
        .into_iter()
        .find_map(|scale| Some((digits.scaled(scale).filter(|&value| fits(value, MAX_DECIMAL_DIGITS))?, scale)))
        .ok_or_else(|| decimal_overflow(MAX_DECIMAL_DIGITS, 0))?;
    let precision = (value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale);
    Ok(Arc::new(Decimal128Array::from(vec![value]).with_precision_and_scale(precision, scale.cast_signed())?))
}

/// A decimal number as written.
struct Digits<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Digits<'a> {
    fn read(text: &'a str) -> Result<Self> {
        let number = trim(text);
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let ((negative, whole), fraction) = (split_sign(whole.as_bytes()), fraction.as_bytes());
        let has_digits = whole.len() + fraction.len() > 0 && whole.iter().chain(fraction).all(u8::is_ascii_digit);
        match exponent.parse::<i32>() {
            Ok(exponent) if has_digits => Ok(Self { negative, whole, fraction, exponent: exponent.into() }),
            _ if number.parse::<f64>().is_ok_and(|value| !value.is_finite()) => {
                Err(not_a_number(text, "numeric").with_hint("Only FLOAT holds NaN and infinities."))
            }
            _ => Err(not_a_number(text, "numeric")),
        }
    }

    fn iter(&self) -> impl Iterator<Item = u8> {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// None on overflow.
    fn scaled(&self, scale: u8) -> Option<i128> {
        let Ok(kept) = usize::try_from(self.whole.len() as i64 + self.exponent + i64::from(scale)) else {
            return Some(0);
        };
        let mut digits = self.iter();
        let mut value = 0_i128;
        for digit in digits.by_ref().take(kept) {
            value = value.checked_mul(10)?.checked_add(digit.into())?;
        }
        if digits.next().is_some_and(|digit| digit >= 5) {
            value = value.checked_add(1)?;
        }
        if value != 0 {
            let padding = kept.saturating_sub(self.whole.len() + self.fraction.len());
            value = value.checked_mul(*POWERS_OF_TEN.get(padding)?)?;
        }
        Some(if self.negative { -value } else { value })
    }
}

#[inline]
pub(super) fn fits(value: i128, precision: u8) -> bool {
    value.unsigned_abs() < POWERS_OF_TEN[usize::from(precision.min(MAX_DECIMAL_DIGITS))].unsigned_abs()
}

#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// The caller keeps the total within [`SAFE_DIGITS`].
#[inline]
pub(super) fn append_digits(start: i64, digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(start, |value, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| value * 10 + i64::from(digit))
    })
}

#[cold]
pub(super) fn decimal_overflow(precision: u8, scale: u8) -> Error {
    let bound = match precision.saturating_sub(scale) {
        0 => "1".to_owned(),
        digits => format!("10^{digits}"),
    };
    Error::new(Code::Overflow, "numeric field overflow").with_detail(format!(
        "A field with precision {precision}, scale {scale} must round to an absolute value less than {bound}."
    ))
}

#[cold]
fn out_of_range(text: &str, to: SqlType) -> Error {
    Error::new(Code::Overflow, format!("value {} is out of range for type {}", excerpt(text), type_name(to)))
}

#[cold]
fn not_a_number(text: &str, type_name: &str) -> Error {
    let error = invalid_syntax(Code::InvalidNumber, type_name, text);
    let number = trim(text);
    let is_decoration = |c: char| ",'’_%$€£¥()".contains(c) || c.is_whitespace();
    let is_numeric = |c: char| c.is_ascii_digit() || "+-.".contains(c) || is_decoration(c);
    if !number.contains(|c: char| c.is_ascii_digit()) || !number.chars().all(is_numeric) {
        error
    } else if number.contains(',') {
        error.with_hint("The comma is a decimal comma or a thousands separator. Write numbers as 1234.56.")
    } else if number.contains(is_decoration) {
        error.with_hint("Write numbers as -1234.56, without thousands separators, brackets or symbols.")
    } else {
        error
    }
}
