//! NUMERIC's binary form, for any number of digits.
//!
//! It is four 16-bit words (a count of groups, the power of 10,000 of the first group, a sign, and the
//! number of decimals to show) and then the groups, each of four decimal digits. Groups are aligned
//! on the decimal point, and zero groups at either end are left out. Both directions go by way of
//! decimal digits, so no integer type limits them.

use std::fmt::Write;

use bytes::{Buf, BufMut};

const POSITIVE: u16 = 0x0000;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xc000;
const INFINITY: u16 = 0xd000;
const NEGATIVE_INFINITY: u16 = 0xf000;
const MAX_SCALE: u16 = 0x3fff;

/// Writes the integer spelled by `unscaled`, divided by ten to the power `scale`.
pub fn write(unscaled: &str, scale: i8, out: &mut Vec<u8>) {
    let (sign, digits) = unscaled.strip_prefix('-').map_or((POSITIVE, unscaled), |digits| (NEGATIVE, digits));
    let first_power = digits.len() as i32 - 1 - i32::from(scale);
    let digits = digits.trim_end_matches('0').as_bytes();
    let (weight, groups) = match digits.len() as i32 {
        0 => (0, 0),
        length => (first_power.div_euclid(4), first_power.div_euclid(4) - (first_power - length + 1).div_euclid(4) + 1),
    };
    out.put_i16(groups as i16);
    out.put_i16(weight as i16);
    out.put_u16(sign);
    out.put_i16(scale.max(0).into());
    let digit =
        |power: i32| usize::try_from(first_power - power).ok().and_then(|at| digits.get(at)).map_or(0, |d| d - b'0');
    for group in 0..groups {
        let lowest = (weight - group) * 4;
        out.put_u16((lowest..lowest + 4).rev().fold(0, |sum, power| sum * 10 + u16::from(digit(power))));
    }
}

/// The text form of a binary value, or none if it is malformed.
pub fn to_text(mut bytes: &[u8]) -> Option<String> {
    let count = usize::from(bytes.try_get_u16().ok()?);
    let weight = i32::from(bytes.try_get_i16().ok()?);
    let sign = bytes.try_get_u16().ok()?;
    let scale = bytes.try_get_u16().ok()?;
    let groups: Vec<_> = bytes.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair)).collect();
    if bytes.len() != 2 * count || scale > MAX_SCALE || groups.iter().any(|&group| group > 9999) {
        return None;
    }
    let mut text = String::from(match sign {
        POSITIVE => "",
        NEGATIVE => "-",
        NAN => return Some("NaN".into()),
        INFINITY => return Some("Infinity".into()),
        NEGATIVE_INFINITY => return Some("-Infinity".into()),
        _ => return None,
    });
    let group = |power: i32| usize::try_from(weight - power).ok().and_then(|at| groups.get(at)).map_or(0, |&g| g);
    write!(text, "{}", group(weight.max(0))).ok()?;
    for power in (0..weight).rev() {
        write!(text, "{:04}", group(power)).ok()?;
    }
    if scale > 0 {
        text.push('.');
        let end = text.len() + usize::from(scale);
        for place in 1..=i32::from(scale.div_ceil(4)) {
            write!(text, "{:04}", group(-place)).ok()?;
        }
        text.truncate(end);
    }
    Some(text)
}
