//! Takes the text and binary forms of a one-dimensional array apart. None stands for NULL.

use amphora_core::{Code, Error, Result};
use bytes::Buf;

/// Splits `{1, "a \"b\"", NULL}`.
pub fn split_text(literal: &str) -> Result<Vec<Option<String>>> {
    let malformed = || Error::new(Code::InvalidText, format!("malformed array literal: \"{literal}\""));
    let inside =
        literal.trim_ascii().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(malformed)?;
    let mut elements = Vec::new();
    if inside.trim_ascii().is_empty() {
        return Ok(elements);
    }
    let mut chars = inside.chars().peekable();
    loop {
        while chars.next_if(char::is_ascii_whitespace).is_some() {}
        let mut element = String::new();
        if chars.next_if_eq(&'"').is_some() {
            loop {
                match chars.next().ok_or_else(malformed)? {
                    '"' => break,
                    '\\' => element.push(chars.next().ok_or_else(malformed)?),
                    other => element.push(other),
                }
            }
            while chars.next_if(char::is_ascii_whitespace).is_some() {}
            elements.push(Some(element));
        } else {
            // Trailing blanks are dropped, unless they are escaped.
            let mut escaped_length = 0;
            while let Some(next) = chars.next_if(|&next| next != ',') {
                match next {
                    '{' if element.is_empty() => return Err(many_dimensions()),
                    '{' | '}' | '"' => return Err(malformed()),
                    '\\' => {
                        element.push(chars.next().ok_or_else(malformed)?);
                        escaped_length = element.len();
                    }
                    other => element.push(other),
                }
            }
            element.truncate(element.trim_ascii_end().len().max(escaped_length));
            if element.is_empty() {
                return Err(malformed());
            }
            elements.push((escaped_length > 0 || !element.eq_ignore_ascii_case("null")).then_some(element));
        }
        match chars.next() {
            None => return Ok(elements),
            Some(',') => {}
            Some(_) => return Err(malformed()),
        }
    }
}

/// Splits the binary form: the number of dimensions, a flag for NULLs, the elements' OID, each
/// dimension's length and lower bound, and then each element after its length.
pub fn split_binary(mut bytes: &[u8], element_oid: u32) -> Result<Vec<Option<&[u8]>>> {
    let word = |bytes: &mut &[u8]| bytes.try_get_i32().map_err(|_| malformed_binary());
    let (dimensions, _, oid) = (word(&mut bytes)?, word(&mut bytes)?, word(&mut bytes)?.cast_unsigned());
    if oid != element_oid {
        let message = format!("binary data has array element type {oid} instead of expected {element_oid}");
        return Err(Error::new(Code::TypeMismatch, message));
    }
    let (count, lower_bound) = match dimensions {
        0 => (0, 1),
        1 => (word(&mut bytes)?, word(&mut bytes)?),
        2.. => return Err(many_dimensions()),
        _ => return Err(malformed_binary()),
    };
    if count > 0 && lower_bound != 1 {
        return Err(Error::unsupported("an array whose first index is not 1"));
    }
    let mut elements = Vec::new();
    for _ in 0..count {
        elements.push(match word(&mut bytes)? {
            -1 => None,
            length => Some(bytes.split_off(..length.cast_unsigned() as usize).ok_or_else(malformed_binary)?),
        });
    }
    if bytes.is_empty() && count >= 0 { Ok(elements) } else { Err(malformed_binary()) }
}

pub fn malformed_binary() -> Error {
    Error::new(Code::InvalidBinary, "incorrect binary data format")
}

fn many_dimensions() -> Error {
    Error::unsupported("an array of more than one dimension")
}
