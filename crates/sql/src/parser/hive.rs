//! Hive's own statements and clauses. Here, as in Hive, a string may be in double quotes and has backslash escapes.

use amphora_core::{Code, HiveFormat, Result};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::{LoadData, Statement};

const FILE_FORMATS: &[&str] = &["SEQUENCEFILE", "RCFILE", "ORC", "ORCFILE", "PARQUET", "PARQUETFILE", "AVRO"];

impl Parser<'_> {
    /// None if what follows is some other kind of statement.
    pub(super) fn hive_statement(&mut self) -> Result<Option<Statement>> {
        if self.eat("LOAD DATA") {
            return self.load_data().map(Some);
        }
        if self.at("INSERT OVERWRITE LOCAL") {
            return Err(self.refuse("INSERT OVERWRITE LOCAL DIRECTORY").with_hint("Use COPY ... TO STDOUT."));
        }
        if self.eat("INSERT OVERWRITE DIRECTORY") {
            let (path, start) = (self.hive_string()?, self.index());
            let format = self.hive_format()?.unwrap_or_default();
            if let Some(name) = &format.binary_format {
                return Err(self.error(
                    start,
                    Code::Unsupported,
                    format!("writing a directory as {name} is not supported"),
                ));
            }
            return Ok(Some(Statement::WriteDirectory { path, format, source: self.select()? }));
        }
        let is_setting = ["SET hive", "SET mapred", "SET mapreduce"].iter().any(|phrase| self.at(phrase));
        if !(is_setting && *self.peek_nth(2) == Token::Period) {
            return Ok(None);
        }
        self.advance();
        let ((), assignment) = self.text_of(|parser| {
            while !parser.at_end() {
                parser.advance();
            }
            Ok(())
        })?;
        let name = assignment.split('=').next().unwrap_or_default().trim().to_owned();
        Ok(Some(Statement::SetHive { name }))
    }

    fn load_data(&mut self) -> Result<Statement> {
        let is_local = self.eat("LOCAL");
        self.expect("INPATH")?;
        let (path, overwrites) = (self.hive_string()?, self.eat("OVERWRITE"));
        self.expect("INTO TABLE")?;
        let table = self.table_name()?;
        if self.at("PARTITION") {
            return Err(self.refuse("LOAD DATA ... PARTITION"));
        }
        Ok(Statement::LoadData(LoadData { path, is_local, overwrites, table }))
    }

    /// ROW FORMAT and STORED AS, if either comes next.
    pub(super) fn hive_format(&mut self) -> Result<Option<HiveFormat>> {
        let (start, mut format) = (self.index(), HiveFormat::default());
        if self.at("ROW FORMAT SERDE") {
            return Err(self.refuse("ROW FORMAT SERDE"));
        }
        if self.eat("ROW FORMAT") {
            self.expect("DELIMITED")?;
            self.delimiters(&mut format)?;
        }
        if self.eat("STORED AS") && !self.eat("TEXTFILE") {
            let name =
                FILE_FORMATS.iter().find(|name| self.eat(name)).ok_or_else(|| self.unexpected("a file format"))?;
            format.binary_format = Some((*name).to_owned());
        }
        Ok((self.index() > start).then_some(format))
    }

    fn delimiters(&mut self, format: &mut HiveFormat) -> Result<()> {
        if self.eat("FIELDS TERMINATED BY") {
            format.field_end = self.delimiter(None)?;
            format.escape = self.eat("ESCAPED BY").then(|| self.delimiter(Some(format.field_end))).transpose()?;
        }
        if self.eat("COLLECTION ITEMS TERMINATED BY") {
            format.item_end = self.delimiter(Some(format.field_end))?;
        }
        if self.eat("MAP KEYS TERMINATED BY") {
            self.delimiter(None)?; // No column is a map.
        }
        let start = self.index();
        if self.eat("LINES TERMINATED BY") && self.hive_string()? != "\n" {
            return Err(self.error(start, Code::InvalidArgument, "lines can only be terminated by '\\n'"));
        }
        if self.eat("NULL DEFINED AS") {
            format.null = self.hive_string()?;
        }
        Ok(())
    }

    fn delimiter(&mut self, taken: Option<u8>) -> Result<u8> {
        let (start, text) = (self.index(), self.hive_string()?);
        // Hive reads a number as the code of a character.
        let byte = text.parse().ok().or(if let [byte] = text.as_bytes() { Some(*byte) } else { None });
        byte.filter(|byte| byte.is_ascii() && !b"\0\r\n".contains(byte) && Some(*byte) != taken).ok_or_else(|| {
            let message = "a delimiter must be one ASCII character, which ends no line and has no other use";
            self.error(start, Code::InvalidArgument, message).with_hint("Write a tab as '\\t', and Ctrl-A as '\\001'.")
        })
    }

    fn hive_string(&mut self) -> Result<String> {
        let text = match self.peek().clone() {
            Token::Word(word) if word.quote_style.is_some() => {
                self.advance();
                word.value
            }
            _ => self.string()?,
        };
        Ok(unescape(&text))
    }
}

/// An escape that Hive does not know keeps its backslash, so that `'\N'` means what it looks like.
fn unescape(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some((before, rest)) = text.split_once('\\') {
        let code = |digits: Option<&str>, radix| char::from_u32(u32::from_str_radix(digits?, radix).ok()?);
        let (character, length) = match rest.as_bytes() {
            [b'0' | b'1', ..] if let Some(character) = code(rest.get(..3), 8) => (character, 3),
            [b'u', ..] if let Some(character) = code(rest.get(1..5), 16) => (character, 5),
            [b't', ..] => ('\t', 1),
            [b'n', ..] => ('\n', 1),
            [b'r', ..] => ('\r', 1),
            [same @ (b'\\' | b';' | b'|'), ..] => (char::from(*same), 1),
            _ => ('\\', 0),
        };
        plain.push_str(before);
        plain.push(character);
        text = &rest[length..];
    }
    plain + text
}
