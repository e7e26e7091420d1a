//! Rewrites the patterns of LIKE and SIMILAR TO into those that Arrow matches.

use amphora_core::{Code, Error, Result};
use arrow::array::ArrayRef;

use super::text::Output;
use crate::scalar::{Call, Function};
use crate::types::TEXT;

/// A LIKE pattern whose escape is a backslash.
pub static LIKE_ESCAPE: Function = Function::new("like_escape", &[(&[TEXT, TEXT], TEXT)], |call| rewrite(call, like));
/// A regular expression.
pub static SIMILAR_TO_ESCAPE: Function =
    Function::new("similar_to_escape", &[(&[TEXT, TEXT], TEXT)], |call| rewrite(call, similar));

/// A character of a pattern, and whether it was escaped.
type Symbol = (char, bool);

fn rewrite(call: &Call, write: fn(&[Symbol]) -> String) -> Result<ArrayRef> {
    let (patterns, escapes) = (call.strings(0)?, call.strings(1)?);
    Output::each_row(call, |row, output| output.push(&write(&symbols(patterns.value(row), escapes.value(row))?)))
}

fn symbols(pattern: &str, escape: &str) -> Result<Vec<Symbol>> {
    if escape.chars().nth(1).is_some() {
        let hint = "Escape string must be empty or one character.";
        return Err(Error::new(Code::InvalidEscape, "invalid escape string").with_hint(hint));
    }
    let unfinished = || Error::new(Code::InvalidEscape, "a pattern must not end with its escape character");
    let (mut characters, mut symbols) = (pattern.chars(), Vec::new());
    while let Some(character) = characters.next() {
        let escaped = escape.starts_with(character);
        symbols.push((if escaped { characters.next().ok_or_else(unfinished)? } else { character }, escaped));
    }
    Ok(symbols)
}

fn like(symbols: &[Symbol]) -> String {
    let mut pattern = String::new();
    for &(character, escaped) in symbols {
        if character == '\\' || escaped && matches!(character, '%' | '_') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern
}

fn similar(symbols: &[Symbol]) -> String {
    let (mut regex, mut in_class) = (String::from("^(?:"), false);
    for &(character, escaped) in symbols {
        match character {
            _ if escaped && character.is_ascii() || character == '\\' => regex.extend(['\\', character]),
            '[' | ']' => {
                in_class = character == '[';
                regex.push(character);
            }
            _ if in_class => regex.push(character),
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '.' | '^' | '$' => regex.extend(['\\', character]),
            _ => regex.push(character),
        }
    }
    regex + ")$"
}
