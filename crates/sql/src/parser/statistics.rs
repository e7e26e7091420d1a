//! ANALYZE and COLLECT STATISTICS, as PostgreSQL, Hive and Teradata write them.

use amphora_core::{Name, Result};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::Statement;

impl Parser<'_> {
    pub(super) fn analyze(&mut self) -> Result<Statement> {
        if self.eat("TABLE") {
            let table = self.table_name()?;
            self.expect("COMPUTE STATISTICS")?;
            let has_columns = !self.eat("NOSCAN") && self.eat("FOR COLUMNS") && !self.at_end();
            let columns = if has_columns { self.list(Self::name)? } else { Vec::new() };
            return Ok(Statement::Analyze(vec![(table, columns)]));
        }
        self.eat("VERBOSE");
        let table = |parser: &mut Self| Ok((parser.table_name()?, parser.optional_column_names()?));
        Ok(Statement::Analyze(if self.at_end() { Vec::new() } else { self.list(table)? }))
    }

    pub(super) fn collect_statistics(&mut self) -> Result<Statement> {
        self.eat("SUMMARY");
        if !self.eat_any(&["STATISTICS", "STATS", "STAT"]) {
            return Err(self.unexpected("STATISTICS"));
        }
        self.eat_any(&["USING SAMPLE", "USING SYSTEM SAMPLE", "USING NO SAMPLE"]);
        let mut columns = self.measured_columns()?;
        self.eat("ON");
        let table = self.table_name()?;
        columns.extend(self.measured_columns()?);
        Ok(Statement::Analyze(vec![(table, columns)]))
    }

    /// `COLUMN a, COLUMN (b, c) AS name, INDEX (d)`, or nothing.
    fn measured_columns(&mut self) -> Result<Vec<Name>> {
        let mut columns = Vec::new();
        while self.eat_any(&["COLUMN", "UNIQUE INDEX", "INDEX"]) {
            let column = |parser: &mut Self| match parser.eat("PARTITION") {
                true => Ok(None),
                false => parser.name().map(Some),
            };
            match *self.peek() == Token::LParen {
                true => columns.extend(self.parenthesized(|parser| parser.list(column))?.into_iter().flatten()),
                false => columns.extend(column(self)?),
            }
            if self.eat("AS") {
                self.name()?;
            }
            if !self.eat_token(&Token::Comma) {
                break;
            }
        }
        Ok(columns)
    }
}
