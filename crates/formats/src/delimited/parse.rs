//! Turns a chunk of records into a typed batch.

use std::sync::Arc;

use amphora_core::{Code, Error, Result, SqlType};
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;

use super::header::{delimiter_hint, other_delimiters};
use super::options::{DelimitedFormat, forced};
use super::records::{RawField, Records, decode};
use crate::values::{ColumnBuilder, excerpt};

/// Whole records. Every chunk of one stream has the same parser.
pub struct Chunk {
    pub(super) parser: Arc<ChunkParser>,
    pub(super) records: Vec<u8>,
    pub(super) first_line: u64,
}

impl Chunk {
    pub fn parser(&self) -> &Arc<ChunkParser> {
        &self.parser
    }

    pub fn first_line(&self) -> u64 {
        self.first_line
    }

    /// The rows, of which there may be none, in [`ChunkParser::schema`]. They obey their types and NOT NULL.
    pub fn parse(&self) -> Result<RecordBatch> {
        self.parser.parse(&self.records, self.first_line)
    }

    /// The line on which a row of the batch starts, for a fault that is found after parsing.
    pub fn line_of_row(&self, row: usize) -> u64 {
        let mut records = Records::new(str::from_utf8(&self.records).unwrap_or_default(), &self.parser.format);
        let mut rows = 0;
        while rows <= row && records.advance().unwrap_or(false) {
            rows += usize::from(!self.parser.skips(&records));
        }
        self.first_line + records.lines_before()
    }
}

/// Knows which column each field of a stream's records belongs to.
pub struct ChunkParser {
    pub(super) format: DelimitedFormat,
    pub(super) target: SchemaRef,
    /// One for each field; none where the header gives no name.
    fields: Vec<Option<Column>>,
    columns: Vec<usize>,
    schema: SchemaRef,
}

struct Column {
    /// In the batch.
    position: usize,
    sql_type: SqlType,
    nullable: bool,
    force_null: bool,
    force_not_null: bool,
}

impl ChunkParser {
    pub(super) fn in_order(format: DelimitedFormat, target: SchemaRef) -> Result<Self> {
        let order: Vec<_> = (0..target.fields().len()).map(Some).collect();
        Self::new(format, target, &order)
    }

    /// `order` gives each field's position in `target`, and repeats none.
    pub(super) fn new(format: DelimitedFormat, target: SchemaRef, order: &[Option<usize>]) -> Result<Self> {
        let force_null = forced("FORCE_NULL", format.options.force_null.as_ref(), &target)?;
        let force_not_null = forced("FORCE_NOT_NULL", format.options.force_not_null.as_ref(), &target)?;
        let mut columns: Vec<usize> = order.iter().flatten().copied().collect();
        columns.sort_unstable();
        let column = |index: usize| -> Result<Column> {
            let field = target.field(index);
            Ok(Column {
                position: columns.partition_point(|&column| column < index),
                sql_type: SqlType::of_field(field).ok_or_else(|| {
                    Error::unsupported(format_args!("loading a column of type {}", field.data_type()))
                })?,
                nullable: field.is_nullable(),
                force_null: force_null[index],
                force_not_null: force_not_null[index],
            })
        };
        let fields = order.iter().map(|index| index.map(column).transpose()).collect::<Result<_>>()?;
        Ok(Self { schema: Arc::new(target.project(&columns)?), format, target, fields, columns })
    }

    /// The positions in the target, ascending, of the columns that the stream has: all of them,
    /// unless HEADER AUTO found a header with fewer.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The target's fields at [`ChunkParser::columns`].
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(super) fn parse(&self, bytes: &[u8], first_line: u64) -> Result<RecordBatch> {
        let mut records = Records::new(decode(bytes, &self.format, first_line)?, &self.format);
        let most_rows =
            (self.format.syntax.count_lines(bytes) as usize).min(bytes.len() / self.fields.len().max(1)) + 1;
        let mut readers: Vec<_> = (self.fields.iter())
            .map(|column| column.as_ref().map(|column| (column, ColumnBuilder::new(column.sql_type, most_rows))))
            .collect();
        let line = |records: &Records| format!("line {}", first_line + records.lines_before());
        let mut rows = 0;
        while records.advance().map_err(|error| error.within(line(&records)))? {
            if self.skips(&records) {
                continue;
            }
            if records.field_count() != readers.len() {
                return Err(self.wrong_field_count(&records).within(line(&records)));
            }
            for (field, reader) in records.fields().zip(&mut readers) {
                match reader {
                    Some((column, builder)) => self.append(&field, column, builder).map_err(|error| {
                        let name = self.schema.field(column.position).name();
                        error.within(format_args!("{}, column {name}", line(&records)))
                    })?,
                    None if field.text.trim().is_empty() => {}
                    None => return Err(unnamed_value(field.text).within(line(&records))),
                }
            }
            rows += 1;
        }
        let mut readers: Vec<_> = readers.into_iter().flatten().collect();
        readers.sort_by_key(|(column, _)| column.position);
        let arrays = readers.iter_mut().map(|(_, builder)| builder.finish()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }

    /// Whether the record is empty and cannot be a row of NULLs: a blank line where rows have several
    /// fields, or a spreadsheet's `,,,` where a column is NOT NULL.
    #[inline]
    fn skips(&self, records: &Records) -> bool {
        let needs_a_value = || self.format.null.is_empty() && self.schema.fields().iter().any(|it| !it.is_nullable());
        self.format.is_forgiving()
            && self.fields.len() > 1
            && records.is_blank()
            && (records.field_count() != self.fields.len() || needs_a_value())
    }

    #[inline]
    fn append(&self, field: &RawField, column: &Column, builder: &mut ColumnBuilder) -> Result<()> {
        let may_be_null = if field.marked { column.force_null } else { !column.force_not_null };
        let text = if self.format.is_padded && !field.marked { field.text.trim_start_matches(' ') } else { field.text };
        if may_be_null && text == self.format.null {
            return append_null(column, builder);
        }
        builder.append(text).or_else(|error| self.forgive(text, column, builder, error))
    }

    /// Takes two spellings that exporters write and that can mean only one thing: `""` for a missing
    /// number or date, and `7.0` for a whole number.
    #[cold]
    fn forgive(&self, text: &str, column: &Column, builder: &mut ColumnBuilder, error: Error) -> Result<()> {
        if !self.format.is_forgiving() {
            return Err(error);
        }
        let text = text.trim();
        match text.split_once('.') {
            _ if text.is_empty() && error.code != Code::TextTooLong => append_null(column, builder),
            // Not three zeros: where the point separates thousands, 7.000 is seven thousand.
            Some((whole, "0" | "00")) if column.sql_type.is_integer() => builder.append(whole).map_err(|_| error),
            _ if ["null", "\\n", "na", "n/a", "#n/a", "none", "-"].contains(&text.to_ascii_lowercase().as_str()) => {
                Err(error.with_hint(format!("If this stands for a missing value, load with --null '{text}'.")))
            }
            _ => Err(error),
        }
    }

    #[cold]
    fn wrong_field_count(&self, records: &Records) -> Error {
        let (found, expected) = (records.field_count(), self.fields.len());
        let message = match self.fields.iter().skip(found).flatten().next() {
            Some(column) => format!("missing data for column \"{}\"", self.schema.field(column.position).name()),
            None if found < expected => "fewer fields than the header has".to_owned(),
            None => "extra data after last expected column".to_owned(),
        };
        let error = Error::new(Code::BadFileFormat, message).with_detail(format!(
            "Expected {expected} fields and found {found} in {}.",
            excerpt(records.raw().trim_end())
        ));
        match other_delimiters(&self.format, records.raw()).find(|(_, fields)| fields.len() == expected) {
            Some((delimiter, _)) if expected > 1 => error.with_hint(delimiter_hint(&self.format, delimiter)),
            _ if found > expected && self.format.options.csv => {
                error.with_hint("Put a value that holds the delimiter in quotes, and write numbers as 1234.56.")
            }
            _ => error,
        }
    }
}

fn append_null(column: &Column, builder: &mut ColumnBuilder) -> Result<()> {
    if !column.nullable {
        return Err(Error::new(Code::NullViolation, "null value violates not-null constraint"));
    }
    builder.append_null();
    Ok(())
}

#[cold]
fn unnamed_value(text: &str) -> Error {
    Error::new(Code::BadFileFormat, format!("value {} has no name above it in the header", excerpt(text)))
        .with_hint("Give that field the name of a column, or remove it from the file.")
}
