//! Where the shell's lines come from. SQL and the data of a COPY are read from the same place, as in psql.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use amphora_formats::decode_text;
use amphora_sql::MAX_REQUEST_BYTES;
use anyhow::{Context, Result, anyhow, ensure};

use super::terminal::Terminal;

const COPY_CHUNK_BYTES: usize = 256 << 10;
const BYTE_ORDER_MARK: char = '\u{feff}';
const END_OF_COPY: &[u8] = b"\\.";

pub enum Input {
    Script(Script),
    Terminal(Box<Terminal>),
    /// Becomes a script when it is first read. Opening it looks for a byte order mark, which may block.
    UnopenedStdin,
}

impl Input {
    /// The next line of SQL with its newline, and its number. A script shows no prompt, and a terminal counts no lines.
    pub fn line(&mut self, prompt: &str) -> Result<Option<(String, u64)>> {
        match self {
            Self::Script(script) => script.line(),
            Self::Terminal(terminal) => Ok(terminal.line(prompt)?.map(|line| (line, 1))),
            Self::UnopenedStdin => self.open_stdin()?.line(prompt),
        }
    }

    /// The next piece of a COPY's data, and whether more follows. The data ends at a line of `\.`, or with the input.
    pub fn copy_data(&mut self) -> Result<(Vec<u8>, bool)> {
        let mut chunk = Vec::new();
        while chunk.len() < COPY_CHUNK_BYTES {
            let start = chunk.len();
            let began_a_line = match self {
                Self::Script(script) => script.read_piece(COPY_CHUNK_BYTES, &mut chunk)?,
                Self::Terminal(terminal) => {
                    chunk.extend(terminal.line(">> ")?.unwrap_or_default().as_bytes());
                    true
                }
                Self::UnopenedStdin => return self.open_stdin()?.copy_data(),
            };
            let marks_end = matches!(chunk[start..].strip_prefix(END_OF_COPY), Some(b"" | b"\n" | b"\r\n"));
            if chunk.len() == start || (began_a_line && marks_end) {
                chunk.truncate(start);
                return Ok((chunk, false));
            }
        }
        Ok((chunk, true))
    }

    fn open_stdin(&mut self) -> Result<&mut Self> {
        *self = Self::Script(Script::open(Path::new("-"))?);
        Ok(self)
    }
}

/// A file, or standard input.
pub struct Script {
    name: String,
    reader: BufReader<Box<dyn Read + Send>>,
    line: u64,
    mid_line: bool,
}

impl Script {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::new("<stdin>", io::stdin());
        }
        let file = File::open(path).with_context(|| format!("could not open {}", path.display()))?;
        Self::new(&path.display().to_string(), file)
    }

    fn new(name: &str, bytes: impl Read + Send + 'static) -> Result<Self> {
        let text = decode_text(bytes, None).with_context(|| name.to_owned())?;
        let reader = BufReader::with_capacity(COPY_CHUNK_BYTES, text);
        Ok(Self { name: name.to_owned(), reader, line: 0, mid_line: false })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn line(&mut self) -> Result<Option<(String, u64)>> {
        let mut bytes = Vec::new();
        self.read_piece(MAX_REQUEST_BYTES + 1, &mut bytes)?;
        let place = || format!("{}:{}", self.name, self.line);
        ensure!(
            bytes.len() <= MAX_REQUEST_BYTES,
            "{}: the line is longer than {} MiB",
            place(),
            MAX_REQUEST_BYTES >> 20
        );
        let mut text = String::from_utf8(bytes)
            .map_err(|_| anyhow!("{}: the line is not UTF-8; save the script as UTF-8", place()))?;
        if self.line == 1 && text.starts_with(BYTE_ORDER_MARK) {
            text.remove(0);
        }
        Ok((!text.is_empty()).then_some((text, self.line)))
    }

    /// Appends up to the end of a line or `limit` bytes, and says whether the piece began its line.
    fn read_piece(&mut self, limit: usize, out: &mut Vec<u8>) -> Result<bool> {
        let began_a_line = !self.mid_line;
        self.line += u64::from(began_a_line);
        let read = self.reader.by_ref().take(limit as u64).read_until(b'\n', out);
        self.mid_line = read.with_context(|| format!("could not read {}", self.name))? == 0 || !out.ends_with(b"\n");
        Ok(began_a_line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(bytes: impl Into<Vec<u8>>) -> Script {
        Script::new("s.sql", io::Cursor::new(bytes.into())).unwrap()
    }

    fn all_copy_data(input: &mut Input) -> String {
        let (chunk, more) = input.copy_data().unwrap();
        String::from_utf8(chunk).unwrap() + &if more { all_copy_data(input) } else { String::new() }
    }

    #[test]
    fn a_byte_order_mark_is_not_part_of_the_first_line() {
        let mut script = script("\u{feff}a;\r\nb");
        assert_eq!(script.line().unwrap(), Some(("a;\r\n".to_owned(), 1)));
        assert_eq!(script.line().unwrap(), Some(("b".to_owned(), 2)));
        assert_eq!(script.line().unwrap(), None);
    }

    #[test]
    fn bytes_that_are_not_text_are_an_error() {
        let mut script = script(b"a;\n\xff;\n");
        let error = std::iter::from_fn(|| script.line().transpose()).find_map(Result::err).unwrap();
        assert!(error.to_string().contains("s.sql:2: the line is not UTF-8"));
    }

    #[test]
    fn copy_data_ends_at_its_marker_and_the_script_goes_on() {
        let data = format!("1\t\\.\n\\.x\n{}\\.\n", "y".repeat(COPY_CHUNK_BYTES));
        let mut input = Input::Script(script(format!("{data}\\.\r\nafter;\n2\n3")));
        assert_eq!(all_copy_data(&mut input), data);
        assert_eq!(input.line("").unwrap(), Some(("after;\n".to_owned(), 5)));
        assert_eq!(all_copy_data(&mut input), "2\n3");
    }
}
