//! Hive's text files, both ways. They have no quoting, and a line always ends a row.
//!
//! Reading forgives what Hive does: a missing field, or one that does not fit its column, is NULL, and extra fields
//! are left out. Both are counted. Bytes that are not UTF-8 are an error, since they would spoil whole columns.

use std::borrow::Cow;
use std::sync::Arc;

use amphora_core::{Code, Error, HiveFormat, Result, SqlType};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use memchr::{memchr, memchr_iter, memrchr};

use crate::MAX_RECORD_BYTES;
use crate::values::{ColumnBuilder, TextEncoder, escape_tail, invalid_byte, valid_text};

const CHUNK_BYTES: usize = 1 << 20;

/// Cuts a stream of bytes into chunks of whole lines. A line ends with LF, CRLF or CR.
#[derive(Default)]
pub struct HiveSplitter {
    pending: Vec<u8>,
    lines: u64,
    follows_return: bool,
}

/// Lines that each end with LF.
pub struct HiveChunk {
    lines: Vec<u8>,
    pub first_line: u64,
}

/// What reading passed over in silence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forgiven {
    pub nulled_values: u64,
    pub long_lines: u64,
}

impl HiveSplitter {
    /// Takes the next bytes, cut anywhere, and returns the chunks that they complete.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<HiveChunk>> {
        let mut chunks = Vec::new();
        for piece in bytes.chunks(CHUNK_BYTES) {
            let searched = self.pending.len();
            self.append(piece);
            match memrchr(b'\n', &self.pending[searched..]) {
                Some(last) if self.pending.len() >= CHUNK_BYTES => chunks.push(self.cut(searched + last + 1)),
                None if self.pending.len() > MAX_RECORD_BYTES + CHUNK_BYTES => {
                    let line = self.lines + memchr_iter(b'\n', &self.pending).count() as u64 + 1;
                    let message = format!("line {line} is longer than {} MiB", MAX_RECORD_BYTES >> 20);
                    return Err(Error::new(Code::LimitExceeded, message));
                }
                _ => {}
            }
        }
        Ok(chunks)
    }

    /// Returns what is left of a file, whose last line needs no end.
    pub fn finish(mut self) -> Vec<HiveChunk> {
        self.pending.extend(self.pending.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
        vec![self.cut(self.pending.len())]
    }

    fn append(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.follows_return) {
                bytes = bytes.strip_prefix(b"\n").unwrap_or(bytes);
            }
            let end = memchr(b'\r', bytes);
            self.pending.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            self.pending.extend(end.map(|_| b'\n'));
            (self.follows_return, bytes) = (end.is_some(), end.map_or(&[][..], |end| &bytes[end + 1..]));
        }
    }

    fn cut(&mut self, end: usize) -> HiveChunk {
        let rest = self.pending.split_off(end);
        let chunk = HiveChunk { lines: std::mem::replace(&mut self.pending, rest), first_line: self.lines + 1 };
        self.lines += memchr_iter(b'\n', &chunk.lines).count() as u64;
        chunk
    }
}

impl HiveChunk {
    /// One row for each line.
    pub fn parse(&self, format: &HiveFormat, types: &[SqlType]) -> Result<(RecordBatch, Forgiven)> {
        let text = valid_text(&self.lines).map_err(|at| {
            let line = self.first_line + memchr_iter(b'\n', &self.lines[..at]).count() as u64;
            invalid_byte(self.lines[at]).with_hint("Save the file as UTF-8.").within(format_args!("line {line}"))
        })?;
        let text = text.strip_prefix('\u{feff}').filter(|_| self.first_line == 1).unwrap_or(text);
        let rows = memchr_iter(b'\n', text.as_bytes()).count();
        let mut columns: Vec<_> = types.iter().map(|sql_type| ColumnBuilder::new(*sql_type, rows)).collect();
        let (mut forgiven, mut start) = (Forgiven::default(), 0);
        for end in memchr_iter(b'\n', text.as_bytes()) {
            let mut rest = Some(&text[std::mem::replace(&mut start, end + 1)..end]);
            for (column, sql_type) in columns.iter_mut().zip(types) {
                let field = next_field(&mut rest, format);
                if field == Some(&format.null) {
                    column.append_null();
                } else if !field.is_some_and(|field| append(column, *sql_type, &unescaped(field, format))) {
                    column.append_null();
                    forgiven.nulled_values += 1;
                }
            }
            forgiven.long_lines += u64::from(rest.is_some_and(|rest| !rest.is_empty()));
        }
        let fields: Vec<_> = types.iter().map(|sql_type| sql_type.field("", true)).collect();
        let columns = columns.iter_mut().map(ColumnBuilder::finish).collect();
        Ok((RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?, forgiven))
    }
}

fn next_field<'a>(rest: &mut Option<&'a str>, format: &HiveFormat) -> Option<&'a str> {
    let line = rest.take()?;
    let is_escaped = |end: &usize| {
        line.as_bytes()[..*end].iter().rev().take_while(|byte| Some(**byte) == format.escape).count() % 2 == 1
    };
    let end = memchr_iter(format.field_end, line.as_bytes()).find(|end| !is_escaped(end));
    *rest = end.map(|end| &line[end + 1..]);
    Some(&line[..end.unwrap_or(line.len())])
}

fn unescaped<'a>(field: &'a str, format: &HiveFormat) -> Cow<'a, str> {
    let Some(escape) = format.escape.map(char::from).filter(|escape| field.contains(*escape)) else {
        return field.into();
    };
    let mut characters = field.chars();
    let next = || match characters.next()? {
        other if other != escape => Some(other),
        _ => Some(match characters.next().unwrap_or(escape) {
            'n' => '\n',
            'r' => '\r',
            other => other,
        }),
    };
    std::iter::from_fn(next).collect()
}

/// False, and nothing is appended, if Hive would not read the text as a value.
fn append(column: &mut ColumnBuilder, sql_type: SqlType, text: &str) -> bool {
    let is_hives = match sql_type {
        SqlType::Boolean => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
        _ if sql_type.is_integer() => text.trim_ascii().len() == text.len(),
        _ => true,
    };
    is_hives && column.append(text).is_ok()
}

/// A batch as lines. Without an escape character, a value that holds a delimiter is refused, not left to be misread.
pub fn hive_lines(batch: &RecordBatch, columns: &Schema, format: &HiveFormat) -> Result<Vec<u8>> {
    let writers = columns.fields().iter().zip(batch.columns()).map(|(field, values)| ValueWriter::new(field, values));
    let (writers, mut out) = (writers.collect::<Result<Vec<_>>>()?, Vec::new());
    for row in 0..batch.num_rows() {
        for (position, (writer, field)) in writers.iter().zip(columns.fields()).enumerate() {
            out.extend((position > 0).then_some(format.field_end));
            writer
                .write(row, format, false, &mut out)
                .map_err(|error| error.within(format_args!("column \"{}\"", field.name())))?;
        }
        out.push(b'\n');
    }
    Ok(out)
}

enum ValueWriter {
    Plain(TextEncoder),
    Array(ArrayRef, Box<ValueWriter>),
}

impl ValueWriter {
    fn new(field: &Field, values: &ArrayRef) -> Result<Self> {
        Ok(match values.data_type() {
            DataType::List(item) => {
                Self::Array(values.clone(), Box::new(Self::new(item, values.as_list::<i32>().values())?))
            }
            // Arrow spells them out, as Hive does.
            DataType::Boolean => {
                Self::new(&SqlType::Text.field("", true), &arrow::compute::cast(values, &DataType::Utf8View)?)?
            }
            _ => Self::Plain(TextEncoder::unpadded(field, values)?),
        })
    }

    fn write(&self, row: usize, format: &HiveFormat, is_item: bool, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Array(..) if is_item => return Err(Error::unsupported("writing an array of arrays")),
            Self::Array(arrays, items) if arrays.is_valid(row) => {
                let ends = arrays.as_list::<i32>().value_offsets();
                for item in ends[row]..ends[row + 1] {
                    out.extend((item > ends[row]).then_some(format.item_end));
                    items.write(item as usize, format, true, out)?;
                }
            }
            Self::Plain(encoder) if !encoder.is_null(row) => {
                let start = out.len();
                encoder.write(row, out);
                let is_special = |byte| {
                    matches!(byte, b'\r' | b'\n') || byte == format.field_end || is_item && byte == format.item_end
                };
                match format.escape {
                    Some(escape) => escape_tail(out, start, |byte| match byte {
                        b'\n' => Some([escape, b'n']),
                        b'\r' => Some([escape, b'r']),
                        _ => (byte == escape || is_special(byte)).then_some([escape, byte]),
                    }),
                    None if out[start..].iter().copied().any(is_special) => {
                        return Err(Error::new(Code::BadFileFormat, "a value holds a delimiter or a line break")
                            .with_hint("Add ROW FORMAT DELIMITED FIELDS TERMINATED BY '\\001' ESCAPED BY '\\\\'."));
                    }
                    None => {}
                }
            }
            _ => out.extend_from_slice(format.null.as_bytes()),
        }
        Ok(())
    }
}
