//! Text on its way to a terminal.

use std::borrow::Cow;
use std::fmt::Write;

use amphora_formats::TextEncoder;
use anyhow::Result;
use arrow::array::RecordBatch;
use unicode_width::UnicodeWidthStr;

const TAB_STOP: usize = 8;

/// Control characters, and the marks that make a terminal show text out of order.
fn commands_the_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Spells out whatever a terminal would obey rather than show, except newlines and tabs.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let needs_escape = |c| commands_the_terminal(c) && c != '\n' && c != '\t';
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        // Writing to a string cannot fail.
        let _ = match c {
            _ if !needs_escape(c) => out.write_char(c),
            '\r' => out.write_str("\\r"),
            ..='\x7F' => write!(out, "\\x{:02X}", u32::from(c)),
            _ => write!(out, "\\u{:04X}", u32::from(c)),
        };
    }
    Cow::Owned(out)
}

/// As [`harmless`], with tabs turned to blanks so that each line has one width wherever it is put.
pub fn measurable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut column = 0;
    for piece in harmless(text).split_inclusive(['\t', '\n']) {
        match piece.strip_suffix('\t') {
            Some(before) => {
                let blanks = TAB_STOP - (column + before.width()) % TAB_STOP;
                out.push_str(before);
                out.extend(std::iter::repeat_n(' ', blanks));
                column += before.width() + blanks;
            }
            None => {
                out.push_str(piece);
                column = 0;
            }
        }
    }
    out
}

/// A batch's rows as PostgreSQL's text, made one at a time. A NULL is none.
pub fn text_rows(batch: &RecordBatch) -> Result<impl Iterator<Item = Vec<Option<String>>> + use<>> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let encoders = columns.map(|(field, array)| TextEncoder::new(field, array)).collect::<Result<Vec<_>, _>>()?;
    let mut bytes = Vec::new();
    Ok((0..batch.num_rows()).map(move |row| {
        let cells = encoders.iter().map(|encoder| {
            bytes.clear();
            encoder.write(row, &mut bytes);
            (!encoder.is_null(row)).then(|| String::from_utf8_lossy(&bytes).into_owned())
        });
        cells.collect()
    }))
}

/// "1 row", "2 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_obeys_gets_through() {
        assert_eq!(harmless("a\x1b[2J\r\0\x7f\u{9b}\u{202e}é\t\n"), "a\\x1B[2J\\r\\x00\\x7F\\u009B\\u202Eé\t\n");
    }

    #[test]
    fn tabs_reach_the_next_stop_of_their_own_line() {
        assert_eq!(measurable("a\tb\n日本\t\tc"), format!("a{}b\n日本{}c", " ".repeat(7), " ".repeat(12)));
    }
}
