//! Batches as the lines of COPY TO.

use amphora_core::{Code, Error, Result};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;

use super::options::{DelimitedFormat, Header, Syntax, forced};
use crate::values::{TextEncoder, escape_tail};

/// Lines, each with its newline.
pub struct EncodedRows {
    pub bytes: Bytes,
    /// Where in `bytes` each row ends.
    pub ends: Vec<usize>,
}

pub struct RowEncoder {
    format: DelimitedFormat,
    columns: SchemaRef,
    force_quote: Vec<bool>,
}

impl RowEncoder {
    /// `columns` gives the names for the header, and the types' tags.
    pub fn new(format: DelimitedFormat, columns: SchemaRef) -> Result<Self> {
        let options = &format.options;
        let reading_only = [
            ("HEADER MATCH", options.header == Header::Match),
            ("HEADER AUTO", options.header == Header::Auto),
            ("FORCE_NOT_NULL", options.force_not_null.is_some()),
            ("FORCE_NULL", options.force_null.is_some()),
        ];
        if let Some((name, _)) = reading_only.iter().find(|(_, given)| *given) {
            return Err(Error::new(Code::Unsupported, format!("COPY {name} cannot be used with COPY TO")));
        }
        Ok(Self { force_quote: forced("FORCE_QUOTE", options.force_quote.as_ref(), &columns)?, format, columns })
    }

    /// The header line, if the format has one.
    pub fn header(&self) -> Option<EncodedRows> {
        (self.format.options.header == Header::Present).then(|| {
            let mut out = Vec::new();
            for (position, field) in self.columns.fields().iter().enumerate() {
                out.extend((position > 0).then_some(self.format.syntax.delimiter));
                let start = out.len();
                out.extend_from_slice(field.name().as_bytes());
                self.protect(&mut out, start, false);
            }
            out.push(b'\n');
            EncodedRows { ends: vec![out.len()], bytes: out.into() }
        })
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<EncodedRows> {
        let columns = self.columns.fields().iter().zip(batch.columns());
        let encoders = columns.map(|(field, array)| TextEncoder::new(field, array)).collect::<Result<Vec<_>>>()?;
        let mut out = Vec::with_capacity(batch.num_rows() * encoders.len() * 8);
        let mut ends = Vec::with_capacity(batch.num_rows());
        for row in 0..batch.num_rows() {
            for (position, encoder) in encoders.iter().enumerate() {
                out.extend((position > 0).then_some(self.format.syntax.delimiter));
                if encoder.is_null(row) {
                    out.extend_from_slice(self.format.null.as_bytes());
                } else {
                    let start = out.len();
                    encoder.write(row, &mut out);
                    self.protect(&mut out, start, self.force_quote[position]);
                }
            }
            out.push(b'\n');
            ends.push(out.len());
        }
        Ok(EncodedRows { bytes: out.into(), ends })
    }

    /// Quotes or escapes the value that was just written from `start` on, so that it reads back as it is.
    fn protect(&self, out: &mut Vec<u8>, start: usize, force_quote: bool) {
        let Syntax { delimiter, quote, escape, .. } = self.format.syntax;
        let Some(quote) = quote else {
            return escape_tail(out, start, |byte| match byte {
                8..=13 => Some([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
                _ => (byte == b'\\' || byte == delimiter).then_some([b'\\', byte]),
            });
        };
        let value = &out[start..];
        if force_quote
            || value == self.format.null.as_bytes()
            || (value == b"\\." && self.force_quote.len() == 1)
            || value.iter().any(|&byte| byte == delimiter || byte == quote || byte == b'\n' || byte == b'\r')
        {
            escape_tail(out, start, |byte| (byte == quote || byte == escape).then_some([escape, byte]));
            out.insert(start, quote);
            out.push(quote);
        }
    }
}
