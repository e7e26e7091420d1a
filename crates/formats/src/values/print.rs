//! Appends single values to a buffer in the form that PostgreSQL prints.

use std::fmt::LowerExp;
use std::io::Write;

use super::calendar::{HOUR, MINUTE, SECOND, civil};

pub(super) fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn padded(value: i64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

/// `value` is from 0 to 99.
fn two_digits(separator: u8, value: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(&[separator, b'0' + value as u8 / 10, b'0' + value as u8 % 10]);
}

/// Makes a decimal of the integer that was just written from `start` on.
pub(super) fn place_point(start: usize, scale: i8, out: &mut Vec<u8>) {
    let start = start + usize::from(out[start] == b'-');
    let places = usize::from(scale.unsigned_abs());
    if scale > 0 {
        let zeros = (places + 1).saturating_sub(out.len() - start);
        out.resize(out.len() + zeros, b'0');
        out[start..].rotate_right(zeros);
        out.insert(out.len() - places, b'.');
    } else if out[start] != b'0' {
        out.resize(out.len() + places, b'0');
    }
}

pub(super) fn float64(value: f64, out: &mut Vec<u8>) {
    float(value, value == 0.0 || (1e-4..1e15).contains(&value.abs()), out);
}

pub(super) fn float32(value: f32, out: &mut Vec<u8>) {
    float(value, value == 0.0 || (1e-4..1e6).contains(&value.abs()), out);
}

/// The fewest digits that read back as the same value.
fn float(value: impl ryu::Float + LowerExp + Into<f64>, positional: bool, out: &mut Vec<u8>) {
    if positional {
        let mut buffer = ryu::Buffer::new();
        let text = buffer.format_finite(value);
        return out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
    }
    match value.into() {
        f64::INFINITY => out.extend_from_slice(b"Infinity"),
        f64::NEG_INFINITY => out.extend_from_slice(b"-Infinity"),
        wide if wide.is_nan() => out.extend_from_slice(b"NaN"),
        _ => {
            // Writing to a Vec cannot fail.
            let _ = write!(out, "{value:e}");
            let digits = out.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
            let exponent = out.len() - digits;
            if digits == 1 {
                out.insert(exponent, b'0');
            }
            if out[exponent - 1] == b'e' {
                out.insert(exponent, b'+');
            }
        }
    }
}

pub(super) fn bytea(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    out.extend_from_slice(b"\\x");
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

/// A date, with the time of day if there is one, and then `zone`.
pub(super) fn moment(days: i64, time: Option<i64>, zone: &str, out: &mut Vec<u8>) {
    let (year, month, day) = civil(days);
    padded(if year > 0 { year } else { 1 - year }, 4, out);
    two_digits(b'-', month, out);
    two_digits(b'-', day, out);
    if let Some(micros) = time {
        out.push(b' ');
        clock(micros, out);
    }
    out.extend_from_slice(zone.as_bytes());
    if year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

/// Hours, minutes and seconds, without a sign.
pub(super) fn clock(micros: i64, out: &mut Vec<u8>) {
    padded(micros / HOUR, 2, out);
    two_digits(b':', (micros / MINUTE % 60).abs(), out);
    two_digits(b':', (micros / SECOND % 60).abs(), out);
    if micros % SECOND != 0 {
        out.push(b'.');
        padded(micros % SECOND, 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub(super) fn interval(months: i32, days: i64, micros: i64, out: &mut Vec<u8>) {
    let start = out.len();
    let mut after_negative = false;
    let mut begin_part = |value: i64, out: &mut Vec<u8>| {
        if out.len() > start {
            out.push(b' ');
        }
        if value < 0 || after_negative {
            out.push(if value < 0 { b'-' } else { b'+' });
        }
        after_negative = value < 0;
    };
    for (value, unit) in [(i64::from(months / 12), " year"), (i64::from(months % 12), " mon"), (days, " day")] {
        if value != 0 {
            begin_part(value, out);
            integer(value.unsigned_abs(), out);
            out.extend_from_slice(unit.as_bytes());
            out.extend((value != 1).then_some(b's'));
        }
    }
    if micros != 0 || out.len() == start {
        begin_part(micros, out);
        clock(micros, out);
    }
}
