//! Days and microseconds since 1970 on the proleptic Gregorian calendar, and the range that columns hold.

use std::ops::RangeInclusive;

use amphora_core::{Code, Error, Result};

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

/// 0001-01-01 to 9999-12-31.
const DAYS: RangeInclusive<i64> = -719_162..=2_932_896;
const RANGE: &str = "Years go from 0001 to 9999.";

/// PostgreSQL counts from 2000, and so rounds a tie away from that instant.
const ROUNDING_ORIGIN: i64 = 10_957 * DAY;

/// The arithmetic below starts years in March, so that a leap day comes last, and works in eras of 400 years.
const ERA_DAYS: i64 = 146_097;
const MARCH_OF_YEAR_ZERO: i64 = -719_468;

/// None if the month has no such day.
#[inline]
pub(super) fn days_of(year: i64, month: i64, day: i64) -> Option<i64> {
    let length = match month {
        2 => 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => return None,
    };
    if year < 1 || !(1..=length).contains(&day) {
        return None;
    }
    let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
    Some(MARCH_OF_YEAR_ZERO + year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 1)
}

/// Year, month and day. Year 0 is 1 BC.
pub(super) fn civil(days: i64) -> (i64, i64, i64) {
    let days = days - MARCH_OF_YEAR_ZERO;
    let (era, day) = (days.div_euclid(ERA_DAYS), days.rem_euclid(ERA_DAYS));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let day = day - (153 * month + 2) / 5 + 1;
    if month < 10 { (era * 400 + year, month + 3, day) } else { (era * 400 + year + 1, month - 9, day) }
}

#[inline]
pub(super) fn fit_date(days: i64) -> Result<i32> {
    if DAYS.contains(&days) {
        Ok(days as i32)
    } else {
        Err(Error::new(Code::DateOutOfRange, "date out of range").with_detail(RANGE))
    }
}

/// As in PostgreSQL, 24:00:00 is a time.
pub(super) fn fit_time(micros: i64, precision: u8) -> Result<i64> {
    if (0..=DAY).contains(&micros) {
        Ok(round(micros, precision))
    } else {
        Err(Error::new(Code::TimestampOutOfRange, "time out of range"))
    }
}

#[inline]
pub(super) fn fit_timestamp(micros: i64, precision: u8) -> Result<i64> {
    let in_range = |micros: &i64| (DAYS.start() * DAY..(DAYS.end() + 1) * DAY).contains(micros);
    Some(micros)
        .filter(in_range)
        .map(|micros| round(micros - ROUNDING_ORIGIN, precision) + ROUNDING_ORIGIN)
        .filter(in_range)
        .ok_or_else(|| Error::new(Code::TimestampOutOfRange, "timestamp out of range").with_detail(RANGE))
}

#[inline]
fn round(micros: i64, precision: u8) -> i64 {
    if precision >= 6 {
        return micros;
    }
    let step = 10_i64.pow(6 - u32::from(precision));
    (micros.abs() + step / 2) / step * step * micros.signum()
}

/// To the nearest microsecond.
pub(super) fn micros_of_nanos(nanos: i64) -> i64 {
    nanos.div_euclid(1000) + i64::from(nanos.rem_euclid(1000) >= 500)
}
