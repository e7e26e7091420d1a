//! Results as aligned tables, in psql's layout.
//!
//! Widths depend on rows yet to come, and a result may be larger than memory. So rows are held a page at a time. A
//! result of one page is laid out exactly; if a following page needs wider columns, it repeats the header with them.

use std::io::{self, Write};

use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use crate::text::{counted, measurable};

const PAGE_ROWS: usize = 10_000;
const PAGE_BYTES: usize = 8 << 20;
/// A longer value sticks out, so that one huge value does not pad every row to its length.
const MAX_WIDTH: usize = 1000;

#[derive(Clone, Copy)]
enum Align {
    Left,
    Centre,
    Right,
}

pub struct Table {
    names: Vec<String>,
    aligns: Vec<Align>,
    /// One line for each column of each row, as with `\x`.
    expanded: bool,
    page: Vec<Vec<String>>,
    page_bytes: usize,
    /// The widths under the latest header.
    widths: Option<Vec<usize>>,
    rows_written: u64,
}

impl Table {
    pub fn new(columns: &Schema, expanded: bool) -> Self {
        let fields = columns.fields().iter();
        Self {
            names: fields.clone().map(|field| measurable(field.name())).collect(),
            aligns: fields
                .map(|field| if field.data_type().is_numeric() { Align::Right } else { Align::Left })
                .collect(),
            expanded,
            page: Vec::new(),
            page_bytes: 0,
            widths: None,
            rows_written: 0,
        }
    }

    /// Adds a row. A NULL shows as nothing.
    pub fn push(&mut self, row: Vec<Option<String>>, out: &mut impl Write) -> io::Result<()> {
        let row: Vec<String> = row.iter().map(|cell| measurable(cell.as_deref().unwrap_or_default())).collect();
        self.page_bytes += row.iter().map(|cell| size_of::<String>() + cell.len()).sum::<usize>();
        self.page.push(row);
        if self.page.len() >= PAGE_ROWS || self.page_bytes >= PAGE_BYTES {
            self.write_page(out)?;
        }
        Ok(())
    }

    pub fn finish(mut self, out: &mut impl Write) -> io::Result<()> {
        self.write_page(out)?;
        if !self.expanded || self.rows_written == 0 {
            writeln!(out, "({})", counted(self.rows_written, "row"))?;
        }
        writeln!(out)
    }

    fn write_page(&mut self, out: &mut impl Write) -> io::Result<()> {
        let page = std::mem::take(&mut self.page);
        self.page_bytes = 0;
        if self.expanded { self.write_records(&page, out) } else { self.write_rows(&page, out) }?;
        self.rows_written += page.len() as u64;
        Ok(())
    }

    fn write_rows(&mut self, page: &[Vec<String>], out: &mut impl Write) -> io::Result<()> {
        let mut widths = self.widths.clone().unwrap_or_else(|| self.names.iter().map(|name| width(name)).collect());
        for row in page {
            widths.iter_mut().zip(row).for_each(|(widest, cell)| *widest = width(cell).max(*widest));
        }
        if self.widths.as_ref() != Some(&widths) {
            if self.widths.is_some() {
                writeln!(out)?;
            }
            write_row(&self.names, &widths, &vec![Align::Centre; widths.len()], " ", out)?;
            writeln!(out, "{}", widths.iter().map(|width| "-".repeat(width + 2)).collect::<Vec<_>>().join("+"))?;
        }
        page.iter().try_for_each(|row| write_row(row, &widths, &self.aligns, " ", out))?;
        self.widths = Some(widths);
        Ok(())
    }

    fn write_records(&self, page: &[Vec<String>], out: &mut impl Write) -> io::Result<()> {
        let name_width = self.names.iter().map(|name| width(name)).max().unwrap_or(0);
        let value_width = page.iter().flatten().map(|cell| width(cell)).max().unwrap_or(0);
        let rule = format!("{}+{}", "-".repeat(name_width + 1), "-".repeat(value_width + 1));
        for (row, number) in page.iter().zip(self.rows_written + 1..) {
            let title = format!("-[ RECORD {number} ]");
            writeln!(out, "{title}{}", rule.get(title.len()..).unwrap_or_default())?;
            for (name, value) in self.names.iter().zip(row) {
                write_row(&[name, value], &[name_width, value_width], &[Align::Left; 2], "", out)?;
            }
        }
        Ok(())
    }
}

/// The width of a cell's widest line.
fn width(cell: &str) -> usize {
    cell.split('\n').map(UnicodeWidthStr::width).max().unwrap_or(0).min(MAX_WIDTH)
}

/// Writes as many lines as the tallest cell has. A `+` marks a cell that goes on below.
fn write_row(
    cells: &[impl AsRef<str>],
    widths: &[usize],
    aligns: &[Align],
    margin: &str,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut cells: Vec<_> = cells.iter().map(|cell| cell.as_ref().split('\n').peekable()).collect();
    let mut line = String::new();
    while cells.iter_mut().any(|cell| cell.peek().is_some()) {
        line.clear();
        for (column, ((cell, width), align)) in cells.iter_mut().zip(widths).zip(aligns).enumerate() {
            let text = cell.next().unwrap_or_default();
            let blanks = width.saturating_sub(text.width());
            let before = match align {
                Align::Left => 0,
                Align::Centre => blanks / 2,
                Align::Right => blanks,
            };
            line.push_str(if column == 0 { margin } else { "| " });
            line.extend(std::iter::repeat_n(' ', before));
            line.push_str(text);
            line.extend(std::iter::repeat_n(' ', blanks - before));
            line.push(if cell.peek().is_some() { '+' } else { ' ' });
        }
        writeln!(out, "{}", line.trim_end_matches(' '))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use amphora_core::SqlType;

    use super::*;

    fn table(expanded: bool) -> Table {
        Table::new(&Schema::new(vec![SqlType::Text.field("name", true), SqlType::Integer.field("n", true)]), expanded)
    }

    fn row(name: &str, n: Option<usize>) -> Vec<Option<String>> {
        vec![Some(name.to_owned()), n.map(|n| n.to_string())]
    }

    fn render(expanded: bool, rows: impl IntoIterator<Item = Vec<Option<String>>>) -> String {
        let (mut table, mut out) = (table(expanded), Vec::new());
        rows.into_iter().for_each(|row| table.push(row, &mut out).unwrap());
        table.finish(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn columns_line_up_by_what_the_terminal_shows() {
        let rows =
            [row("日本語です", Some(1)), row("e\u{301}", None), row("two\nlines", Some(1234)), row("\x1b[1m", Some(5))];
        let expected = "
    name    |  n
------------+------
 日本語です |    1
 e\u{301}          |
 two       +| 1234
 lines      |
 \\x1B[1m    |    5
(4 rows)

";
        assert_eq!(render(false, rows), expected[1..]);
    }

    #[test]
    fn no_rows_still_show_the_columns() {
        assert_eq!(render(false, []), " name | n\n------+---\n(0 rows)\n\n");
        assert_eq!(render(true, []), "(0 rows)\n\n");
    }

    #[test]
    fn expanded_rows_are_numbered_records() {
        let expected = "\
-[ RECORD 1 ]-------
name | a longer name
n    | 1
-[ RECORD 2 ]-------
name | b            +
     | c
n    |

";
        assert_eq!(render(true, [row("a longer name", Some(1)), row("b\nc", None)]), expected);
    }

    #[test]
    fn the_header_is_repeated_only_when_a_page_widens_a_column() {
        let narrow = std::iter::repeat_n(row("a", Some(1)), 2 * PAGE_ROWS);
        let text = render(false, narrow.chain([row("a", Some(100))]));
        assert_eq!(text.matches("name").count(), 2);
        assert!(text.ends_with(" a    | 1\n\n name |  n\n------+-----\n a    | 100\n(20001 rows)\n\n"));
    }

    #[test]
    fn large_values_are_written_before_they_pile_up_and_pad_little() {
        let (mut table, mut out) = (table(false), Vec::new());
        table.push(row("a", Some(1)), &mut out).unwrap();
        assert!(out.is_empty());
        table.push(row(&"x".repeat(PAGE_BYTES), Some(2)), &mut out).unwrap();
        assert!((PAGE_BYTES..PAGE_BYTES + 4 * MAX_WIDTH).contains(&out.len()));
    }
}
