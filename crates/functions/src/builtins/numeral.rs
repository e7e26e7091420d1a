//! `to_char` for numbers, with the patterns `9 0 . , D G S MI` and `FM`.

use amphora_core::{Error, Result};
use arrow::array::ArrayRef;
use arrow::datatypes::Decimal128Type;

use super::text::Output;
use crate::arithmetic::decimal::{digits, rounded_quotient};
use crate::scalar::{Call, Function};
use crate::types::{TEXT, Type, power_of_ten};

pub static NUMBER_TO_CHAR: Function = Function::derived(
    "number_to_char",
    Function::call,
    |types, _| matches!(types, [number, pattern] if number.is_decimal() && pattern.plain() == TEXT).then_some(TEXT),
    to_char,
);

const MAX_PATTERN_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// A minus or a blank before the first digit.
    Implied,
    Leading,
    Trailing,
    TrailingMinus,
}

struct Picture {
    /// Of `9`, `0` and `,`.
    whole: String,
    /// Of `9` and `0`. None without a point.
    fraction: Option<String>,
    sign: Sign,
    /// Drops blanks, and zeros at the end.
    fill: bool,
}

impl Picture {
    fn new(pattern: &str) -> Result<Self> {
        let upper = pattern.to_ascii_uppercase().replace('D', ".").replace('G', ",");
        let (fill, rest) = upper.strip_prefix("FM").map_or((false, &*upper), |rest| (true, rest));
        let signs = [
            (Sign::Leading, rest.strip_prefix('S')),
            (Sign::Trailing, rest.strip_suffix('S')),
            (Sign::TrailingMinus, rest.strip_suffix("MI")),
        ];
        let (sign, rest) =
            signs.into_iter().find_map(|(sign, rest)| Some((sign, rest?))).unwrap_or((Sign::Implied, rest));
        let rest = rest.strip_suffix('.').unwrap_or(rest);
        let (whole, fraction) = rest.split_once('.').map_or((rest, None), |(whole, fraction)| (whole, Some(fraction)));
        let is_of = |part: &str, allowed: &str| part.chars().all(|symbol| allowed.contains(symbol));
        if pattern.len() > MAX_PATTERN_BYTES
            || !whole.starts_with(['9', '0'])
            || !is_of(whole, "90,")
            || !is_of(fraction.unwrap_or_default(), "90")
        {
            return Err(Error::unsupported(format_args!("the number format \"{pattern}\"")));
        }
        Ok(Self { whole: whole.into(), fraction: fraction.map(Into::into), sign, fill })
    }

    fn show(&self, value: i128, scale: u8) -> String {
        let places = self.fraction.as_ref().map_or(0, String::len);
        let kept = places.min(scale.into());
        let value = rounded_quotient(value, power_of_ten(scale - kept as u8));
        let text = format!("{:0kept$}", value.unsigned_abs());
        let (whole, fraction) = text.split_at(text.len() - kept);
        let whole = whole.trim_start_matches('0');
        let whole = if whole.is_empty() && self.fraction.is_none() { "0" } else { whole };
        let slots = self.whole.bytes().filter(|symbol| *symbol != b',').count();
        let overflows = whole.len() > slots;

        let (mut body, mut blanks) = (String::new(), String::new());
        let padded = format!("{whole:>slots$}");
        let mut digits = padded.chars();
        for symbol in self.whole.chars() {
            match if symbol == ',' { ' ' } else { digits.next().unwrap_or(' ') } {
                _ if overflows && symbol != ',' => body.push('#'),
                ' ' if body.is_empty() && symbol != '0' => blanks.push(' '),
                ' ' => body.push(if symbol == ',' { ',' } else { '0' }),
                digit => body.push(digit),
            }
        }
        if let Some(pattern) = &self.fraction {
            let fraction = if overflows { "#".repeat(places) } else { format!("{fraction:0<places$}") };
            let needed = fraction.trim_end_matches('0').len().max(pattern.trim_end_matches('9').len());
            let fraction = if self.fill { &fraction[..needed] } else { &fraction };
            body = format!("{}.{fraction}", if body.is_empty() && fraction.is_empty() { "0" } else { &body });
        }
        let (blanks, blank) = if self.fill { ("", "") } else { (&*blanks, " ") };
        let sign = match self.sign {
            _ if value < 0 => "-",
            Sign::Leading | Sign::Trailing => "+",
            Sign::Implied | Sign::TrailingMinus => blank,
        };
        match self.sign {
            Sign::Implied | Sign::Leading => format!("{blanks}{sign}{body}"),
            Sign::Trailing | Sign::TrailingMinus => format!("{blanks}{body}{sign}"),
        }
    }
}

fn to_char(call: &Call) -> Result<ArrayRef> {
    let (values, patterns) = (call.primitives::<Decimal128Type>(0)?, call.strings(1)?);
    let scale = digits(Type::of(&call.fields[0]))?.scale;
    Output::each_row(call, |row, output| {
        output.push(&Picture::new(patterns.value(row))?.show(values.value(row), scale))
    })
}
