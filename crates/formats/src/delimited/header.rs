//! Reads what comes before the data: a byte order mark, Excel's `sep=` line and the header.
//!
//! Under HEADER AUTO the danger is a table of text columns, where a header or a title parses as well
//! as any row. So a first line is data only if nothing suggests otherwise.

use amphora_core::{Code, Error, Result, SqlType};
use arrow::datatypes::Schema;

use super::options::{DelimitedFormat, Header};
use super::parse::ChunkParser;
use super::records::{Records, decode};
use crate::values::excerpt;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// How many records are searched for a header that has a title above it.
const TITLE_RECORDS: usize = 20;

pub(super) struct Start {
    pub parser: ChunkParser,
    pub data_offset: usize,
}

/// Reads the start of a stream, or returns None if that needs more bytes. `complete` says that there are no more.
pub(super) fn read(in_order: &ChunkParser, bytes: &[u8], complete: bool) -> Result<Option<Start>> {
    let (mut format, target) = (in_order.format.clone(), &in_order.target);
    let mut offset = if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    let Some(newline) = format.syntax.detect_newline(&bytes[offset..], complete) else { return Ok(None) };
    format.syntax.newline = newline;
    let (forgiving, mut line) = (format.is_forgiving(), 1);
    let order = loop {
        let rest = &bytes[offset..];
        if (format.options.header == Header::Absent && !forgiving) || (complete && rest.is_empty()) {
            break None;
        }
        let Some(length) = format.syntax.first_record_end(rest).or(complete.then_some(rest.len())) else {
            return Ok(None);
        };
        let first = decode(&rest[..length], &format, line)?;
        let at_line = |error: Error| error.within(format_args!("line {line}"));
        match (format.options.header, first.trim_end_matches(['\r', '\n']).trim_matches('"').as_bytes()) {
            (_, [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter]) if forgiving && line == 1 => {
                format = format.with_delimiter(*delimiter).map_err(at_line)?;
            }
            _ if forgiving && target.fields().len() > 1 && first.trim().is_empty() => {}
            (Header::Absent, _) => break None,
            (Header::Auto, _) => {
                format = as_header_shows(format, target, first);
                let order = header_order(&format, in_order, rest, first, line)?;
                if order.is_some() {
                    format.is_padded = is_padded(&format, first);
                    offset += length;
                }
                break order;
            }
            (header, _) => {
                if header == Header::Match {
                    fields(&format, first).and_then(|names| check_names(&names, target)).map_err(at_line)?;
                }
                offset += length;
                break None;
            }
        }
        offset += length;
        line += format.syntax.count_lines(&rest[..length]);
    };
    let parser = match order {
        Some(order) => ChunkParser::new(format, target.clone(), &order)?,
        None => ChunkParser::in_order(format, target.clone())?,
    };
    Ok(Some(Start { parser, data_offset: offset }))
}

/// Changes to another delimiter if only that makes `first` a header.
fn as_header_shows(format: DelimitedFormat, target: &Schema, first: &str) -> DelimitedFormat {
    let names = Names::new(target);
    let shown = other_delimiters(&format, first).find(|(_, fields)| names.named(fields) > 1);
    shown.and_then(|(delimiter, _)| format.with_delimiter(delimiter).ok()).unwrap_or(format)
}

/// Whether a header is written as `a, b, c`.
fn is_padded(format: &DelimitedFormat, header: &str) -> bool {
    fields(format, header).is_ok_and(|names| names.len() > 1 && names[1..].iter().all(|name| name.starts_with(' ')))
}

fn fields(format: &DelimitedFormat, record: &str) -> Result<Vec<String>> {
    let mut records = Records::new(record, format);
    records.advance()?;
    Ok(records.fields().map(|field| field.text.to_owned()).collect())
}

fn check_names(names: &[String], target: &Schema) -> Result<()> {
    let (found, expected) = (names.len(), target.fields().len());
    let mismatch = names.iter().zip(target.fields()).enumerate().find(|(_, (name, field))| *name != field.name());
    let message = match mismatch {
        _ if found != expected => format!("wrong number of fields in header line: got {found}, expected {expected}"),
        Some((position, (name, field))) => format!(
            "column name mismatch in header line field {}: got {}, expected \"{}\"",
            position + 1,
            excerpt(name),
            field.name()
        ),
        None => return Ok(()),
    };
    Err(Error::new(Code::BadFileFormat, message))
}

/// The columns of the target, looked up as people spell them.
struct Names<'a> {
    target: &'a Schema,
    folded: Vec<String>,
    bare: Vec<String>,
}

impl<'a> Names<'a> {
    fn new(target: &'a Schema) -> Self {
        let each = |spell: fn(&str) -> String| target.fields().iter().map(|field| spell(field.name())).collect();
        Self { target, folded: each(fold), bare: each(bare) }
    }

    /// An exact match wins, as two columns may differ only in case.
    fn position(&self, name: &str) -> Option<usize> {
        let folded = fold(name);
        let exact = self.target.fields().iter().position(|field| field.name() == name.trim());
        exact.or_else(|| self.folded.iter().position(|column| *column == folded))
    }

    /// Whether `name` was likely meant as a column's, such as "Order ID" for order_id.
    fn resembles(&self, name: &str) -> bool {
        let bare = bare(name);
        !bare.is_empty() && self.bare.contains(&bare)
    }

    /// How many fields name columns, if all do that are not empty.
    fn named(&self, fields: &[String]) -> usize {
        let mut names = fields.iter().filter(|name| !name.trim().is_empty());
        names.try_fold(0, |count, name| self.position(name).map(|_| count + 1)).unwrap_or(0)
    }
}

fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

fn bare(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// Each field's column if `first`, the first record of `stream`, is a header; None if it is data.
fn header_order(
    format: &DelimitedFormat,
    in_order: &ChunkParser,
    stream: &[u8],
    first: &str,
    line: u64,
) -> Result<Option<Vec<Option<usize>>>> {
    let target = &in_order.target;
    let names = Names::new(target);
    let refuse = |message: String| Error::new(Code::BadFileFormat, message).within(format_args!("line {line}"));
    let first_fields = fields(format, first);
    let below = header_below(format, &names, stream, line);

    // A title may be a column's name, so a fuller header further down wins.
    let named = first_fields.as_deref().map_or(0, |fields| names.named(fields));
    if let Ok(fields) = &first_fields
        && (named > 1 || (named == 1 && below.is_none_or(|(_, named)| named == 1)))
    {
        let order: Vec<_> = fields.iter().map(|name| names.position(name)).collect();
        return match (1..order.len()).find(|&field| order[field].is_some() && order[..field].contains(&order[field])) {
            Some(field) => Err(refuse(format!("header names column {} more than once", excerpt(fields[field].trim())))),
            None => Ok(Some(order)),
        };
    }

    // A row that yields a number or a date is data, even if one of its strings is a column's name.
    let as_row = ChunkParser::in_order(format.clone(), target.clone())?.parse(first.as_bytes(), line);
    let is_typed = |field| !SqlType::of_field(field).is_some_and(|t| t.is_text() || t.arrow_type().is_binary());
    if as_row.as_ref().is_ok_and(|row| {
        target.fields().iter().zip(row.columns()).any(|(field, value)| is_typed(field) && value.null_count() == 0)
    }) {
        return Ok(None);
    }

    let split_names = |fields: &[String]| fields.len() > 1 && fields.iter().filter(|f| names.resembles(f)).count() > 1;
    if let Some((delimiter, _)) = other_delimiters(format, first).find(|(_, fields)| split_names(fields)) {
        return Err(refuse("header has another delimiter than the one expected".into())
            .with_hint(delimiter_hint(format, delimiter)));
    }
    if let Some((header_line, _)) = below {
        return Err(refuse(format!("the header is on line {header_line}, below lines that are not data"))
            .with_hint("Remove the title lines above the header. If they are data, load with --no-header."));
    }
    let columns = target.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(", ");
    let first_fields = first_fields.map_err(|error| error.within(format_args!("line {line}")));
    if let Ok(fields) = &first_fields
        && fields.iter().any(|name| names.resembles(name))
        && let Some(unknown) = fields.iter().find(|name| !name.trim().is_empty() && names.position(name).is_none())
    {
        return Err(refuse(format!("header names {}, which is not a column of the table", excerpt(unknown.trim())))
            .with_detail(format!("The columns are {columns}."))
            .with_hint("Correct the header, skip it with --header, or load it as data with --no-header."));
    }
    match as_row {
        Err(error) if error.hint.is_none() && !first.contains(|c: char| c.is_ascii_digit()) => {
            Err(error.with_hint(format!(
                "If this line is a header, it must name the table's columns ({columns}), or be skipped with --header."
            )))
        }
        Err(error) => Err(error),
        Ok(_) => Ok(None),
    }
}

/// The line of a header among the records after the first, and how many columns it names.
fn header_below(format: &DelimitedFormat, names: &Names, stream: &[u8], line: u64) -> Option<(u64, usize)> {
    let least = names.folded.len().clamp(1, 2);
    format.syntax.record_ends(stream).take(TITLE_RECORDS).find_map(|start| {
        let rest = &stream[start..];
        let record = str::from_utf8(&rest[..format.syntax.first_record_end(rest)?]).ok()?;
        let named = names.named(&fields(format, record).ok()?);
        (named >= least).then(|| (line + format.syntax.count_lines(&stream[..start]), named))
    })
}

/// The fields that `record` would have with each of the other usual delimiters.
pub(super) fn other_delimiters(format: &DelimitedFormat, record: &str) -> impl Iterator<Item = (u8, Vec<String>)> {
    let others = b",;\t|".iter().filter(|&&delimiter| delimiter != format.syntax.delimiter);
    others
        .filter_map(move |&delimiter| Some((delimiter, fields(&format.with_delimiter(delimiter).ok()?, record).ok()?)))
}

pub(super) fn delimiter_hint(format: &DelimitedFormat, delimiter: u8) -> String {
    let (name, flag, option) = match delimiter {
        b'\t' => ("tabs", "'\\t'", "E'\\t'"),
        b';' => ("semicolons", "';'", "';'"),
        b'|' => ("vertical bars", "'|'", "'|'"),
        _ => ("commas", "','", "','"),
    };
    let fix = if format.is_forgiving() { format!("--delimiter {flag}") } else { format!("DELIMITER {option}") };
    format!("The fields are separated by {name}. Load the file with {fix}.")
}
