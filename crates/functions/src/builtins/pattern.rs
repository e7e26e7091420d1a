//! `to_char`, `to_date` and `to_timestamp`, with PostgreSQL's patterns for dates and times.
//!
//! A pattern that PostgreSQL has and we lack is refused, never copied to the output as plain text.

use amphora_core::{Code, Error, Result};
use arrow::array::ArrayRef;
use arrow::datatypes::{Date32Type, Float64Type, TimestampMicrosecondType};
use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};

use super::numeral::NUMBER_TO_CHAR;
use super::text::Output;
use crate::arithmetic::temporal::{calendar, in_range, timestamp_out_of_range};
use crate::scalar::{Call, Function};
use crate::types::{DATE, DECIMAL, Digits, FLOAT, Family, TEXT, TIMESTAMP, TIMESTAMPTZ};

pub static ALL: &[&Function] = &[&TO_CHAR, &NUMBER_TO_CHAR, &TO_DATE, &TO_TIMESTAMP];

static TO_CHAR: Function =
    Function::new("to_char", &[(&[TIMESTAMP, TEXT], TEXT), (&[TIMESTAMPTZ, TEXT], TEXT)], to_char).binding(
        |function, args| match args.first().map(|value| value.ty) {
            Some(ty) if ty.family() == Family::Number && args.len() == 2 => {
                let types = [ty.digits().map_or(DECIMAL, Digits::decimal), TEXT];
                NUMBER_TO_CHAR
                    .bind(args.into_iter().zip(types).map(|(arg, to)| arg.held_like(to)).collect::<Result<_>>()?)
            }
            Some(ty) if !matches!(ty.family(), Family::Moment | Family::Untyped) => {
                Err(Error::unsupported(format!("to_char of type {}", ty.postgres_name())))
            }
            _ => function.bind_overload(args),
        },
    );
static TO_DATE: Function = Function::new("to_date", &[(&[TEXT, TEXT], DATE)], |call| {
    let (texts, patterns) = (call.strings(0)?, call.strings(1)?);
    in_range(
        call.each_row::<Date32Type>(|row| Ok(read(texts.value(row), patterns.value(row))?.date().to_epoch_days()))?,
    )
});
static TO_TIMESTAMP: Function =
    Function::new("to_timestamp", &[(&[FLOAT], TIMESTAMPTZ), (&[TEXT, TEXT], TIMESTAMPTZ)], to_timestamp);

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Year,
    ShortYear,
    IsoYear,
    Quarter,
    Month,
    MonthName,
    ShortMonthName,
    Week,
    IsoWeek,
    DayOfYear,
    Day,
    DayOfWeek,
    IsoDayOfWeek,
    DayName,
    ShortDayName,
    Hour,
    ClockHour,
    Meridiem,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    /// Drops the padding of the next part.
    Fill,
    Refused,
}

/// Each with its width. One that starts with another comes before it.
#[rustfmt::skip]
const PARTS: &[(&str, Part, usize)] = {
    use Part::*;
    &[
        ("YYYY", Year, 4), ("YYY", Refused, 0), ("YY", ShortYear, 2), ("Y", Refused, 0),
        ("IYYY", IsoYear, 4), ("IW", IsoWeek, 2), ("IDDD", Refused, 0), ("ID", IsoDayOfWeek, 1), ("I", Refused, 0),
        ("MONTH", MonthName, 9), ("MON", ShortMonthName, 3), ("MM", Month, 2), ("MI", Minute, 2), ("MS", Millisecond, 3),
        ("DAY", DayName, 9), ("DY", ShortDayName, 3), ("DDD", DayOfYear, 3), ("DD", Day, 2), ("D", DayOfWeek, 1),
        ("HH24", Hour, 2), ("HH12", ClockHour, 2), ("HH", ClockHour, 2), ("AM", Meridiem, 2), ("PM", Meridiem, 2),
        ("SSSS", Refused, 0), ("SS", Second, 2), ("US", Microsecond, 6), ("Q", Quarter, 1), ("WW", Week, 2),
        ("FM", Fill, 0), ("W", Refused, 0), ("J", Refused, 0), ("CC", Refused, 0), ("RM", Refused, 0),
        ("TZ", Refused, 0), ("OF", Refused, 0), ("FF", Refused, 0), ("FX", Refused, 0), ("TM", Refused, 0),
        ("TH", Refused, 0), ("SP", Refused, 0), ("AD", Refused, 0), ("BC", Refused, 0),
        ("A.", Refused, 0), ("P.", Refused, 0), ("B.", Refused, 0),
    ]
};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const DAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

enum Token<'a> {
    Text(&'a str),
    /// A part, as it was spelt, and its width.
    Part(Part, &'a str, usize),
}

fn strip_word<'a>(text: &'a str, word: &str) -> Option<(&'a str, &'a str)> {
    text.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word))
}

fn tokens(mut pattern: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    while let Some(first) = pattern.chars().next() {
        let part = PARTS.iter().find_map(|(word, part, width)| Some((*part, *width, strip_word(pattern, word)?)));
        let (token, rest) = match part {
            Some((Part::Refused, _, (spelt, _))) => return Err(refused(spelt)),
            Some((part, width, (spelt, rest))) => (Token::Part(part, spelt, width), rest),
            None => {
                let (text, rest) = match first {
                    '"' => pattern[1..].split_once('"').unwrap_or((&pattern[1..], "")),
                    _ => pattern.split_at(first.len_utf8()),
                };
                (Token::Text(text), rest)
            }
        };
        tokens.push(token);
        pattern = rest;
    }
    Ok(tokens)
}

fn refused(spelt: &str) -> Error {
    Error::unsupported(format!("the format pattern \"{spelt}\"")).with_hint("Put plain text in double quotes.")
}

fn to_char(call: &Call) -> Result<ArrayRef> {
    let (moments, patterns) = (call.primitives::<TimestampMicrosecondType>(0)?, call.strings(1)?);
    let constant = (call.args[1].len() == 1).then(|| tokens(patterns.value(0)).ok()).flatten();
    Output::each_row(call, |row, output| {
        let (moment, mut fill) = (calendar(moments.value(row))?, false);
        let own = if constant.is_some() { Vec::new() } else { tokens(patterns.value(row))? };
        for token in constant.as_ref().unwrap_or(&own) {
            match *token {
                Token::Text(text) => output.push(text)?,
                Token::Part(Part::Fill, ..) => {}
                Token::Part(part, spelt, width) => {
                    output.push(&show(moment, part, spelt, if fill { 0 } else { width }))?
                }
            }
            fill = matches!(token, Token::Part(Part::Fill, ..));
        }
        Ok(())
    })
}

fn show(moment: NaiveDateTime, part: Part, spelt: &str, width: usize) -> String {
    let word = |word: &str| match spelt.as_bytes() {
        [first, ..] if first.is_ascii_lowercase() => format!("{:width$}", word.to_lowercase()),
        [_, second, ..] if second.is_ascii_uppercase() => format!("{:width$}", word.to_uppercase()),
        _ => format!("{word:width$}"),
    };
    let (month, weekday) = (MONTHS[moment.month0() as usize], moment.weekday().num_days_from_sunday());
    let number = match part {
        Part::MonthName => return word(month),
        Part::ShortMonthName => return word(&month[..3]),
        Part::DayName => return word(DAYS[weekday as usize]),
        Part::ShortDayName => return word(&DAYS[weekday as usize][..3]),
        Part::Meridiem => return word(if moment.hour12().0 { "PM" } else { "AM" }),
        Part::Millisecond => return format!("{:03}", moment.nanosecond() / 1_000_000),
        Part::Microsecond => return format!("{:06}", moment.nanosecond() / 1000),
        Part::Fill | Part::Refused => return String::new(),
        Part::Year => moment.year().unsigned_abs(),
        Part::ShortYear => moment.year().unsigned_abs() % 100,
        Part::IsoYear => moment.iso_week().year().unsigned_abs(),
        Part::Quarter => moment.month0() / 3 + 1,
        Part::Month => moment.month(),
        Part::Week => moment.ordinal0() / 7 + 1,
        Part::IsoWeek => moment.iso_week().week(),
        Part::DayOfYear => moment.ordinal(),
        Part::Day => moment.day(),
        Part::DayOfWeek => weekday + 1,
        Part::IsoDayOfWeek => moment.weekday().number_from_monday(),
        Part::Hour => moment.hour(),
        Part::ClockHour => moment.hour12().1,
        Part::Minute => moment.minute(),
        Part::Second => moment.second(),
    };
    format!("{number:0width$}")
}

fn to_timestamp(call: &Call) -> Result<ArrayRef> {
    in_range(if call.args.len() == 1 {
        call.unary::<Float64Type, TimestampMicrosecondType>(|seconds| match seconds.is_nan() {
            true => Err(timestamp_out_of_range()),
            false => Ok((seconds * 1e6).round_ties_even() as i64),
        })
    } else {
        let (texts, patterns) = (call.strings(0)?, call.strings(1)?);
        call.each_row::<TimestampMicrosecondType>(|row| {
            Ok(read(texts.value(row), patterns.value(row))?.and_utc().timestamp_micros())
        })
    }?)
}

/// Any separator stands for any other, and the parts that the text stops short of keep their least value.
fn read(text: &str, pattern: &str) -> Result<NaiveDateTime> {
    let [mut year, mut month, mut day, mut hour, mut minute, mut second, mut micros] = [1, 1, 1, 0, 0, 0, 0];
    let (mut rest, mut afternoon, mut on_clock) = (text, false, false);
    for token in tokens(pattern)? {
        let Token::Part(part, spelt, width) = token else {
            if let Token::Text(skipped) = token {
                let letters = skipped.chars().filter(|letter| letter.is_alphanumeric()).count();
                rest = rest.char_indices().nth(letters).map_or("", |(start, _)| &rest[start..]);
            }
            continue;
        };
        rest = rest.trim_start_matches(|separator: char| !separator.is_alphanumeric());
        if rest.is_empty() || part == Part::Fill {
            continue;
        }
        let invalid = || Error::new(Code::InvalidTimestamp, format!("invalid value \"{rest}\" for \"{spelt}\""));
        let words: &[&str] = match part {
            Part::MonthName | Part::ShortMonthName => &MONTHS,
            Part::DayName | Part::ShortDayName => &DAYS,
            Part::Meridiem => &["AM", "PM"],
            _ => &[],
        };
        let (value, length) = if words.is_empty() {
            let length = rest.bytes().take(width).take_while(u8::is_ascii_digit).count();
            (rest[..length].parse::<u32>().map_err(|_| invalid())?, length)
        } else {
            let mut words = (1..).zip(words.iter().map(|word| word.get(..width).unwrap_or(word)));
            words
                .find(|(_, word)| strip_word(rest, word).is_some())
                .map(|(n, word)| (n, word.len()))
                .ok_or_else(invalid)?
        };
        match part {
            Part::Year => year = value,
            Part::ShortYear => year = value + if value < 70 { 2000 } else { 1900 },
            Part::Month | Part::MonthName | Part::ShortMonthName => month = value,
            Part::Day => day = value,
            Part::Hour => hour = value,
            Part::ClockHour if (1..=12).contains(&value) => (hour, on_clock) = (value % 12, true),
            Part::ClockHour => return Err(invalid()),
            Part::Meridiem => afternoon = value == 2,
            Part::Minute => minute = value,
            Part::Second => second = value,
            Part::Millisecond | Part::Microsecond => micros += value * 10_u32.pow(6 - length as u32),
            Part::DayName | Part::ShortDayName => {}
            _ => return Err(refused(spelt)),
        }
        rest = &rest[length..];
    }
    let hour = hour + if on_clock && afternoon { 12 } else { 0 };
    let date = NaiveDate::from_ymd_opt(year.cast_signed(), month, day);
    date.and_then(|date| date.and_hms_micro_opt(hour, minute, second, micros))
        .ok_or_else(|| Error::new(Code::DateOutOfRange, format!("date/time field value out of range: \"{text}\"")))
}
