//! CREATE TABLE, from a list of columns, a query or another table.

use std::collections::HashSet;

use amphora_core::{Code, MAX_COLUMNS, MAX_PRIMARY_INDEX_COLUMNS, Name, Result};
use sqlparser::tokenizer::Token;

use super::Parser;
use super::column::Constraints;
use crate::{CreateTable, IndexClause, IndexSpec, Statement, TableBody};

impl Parser<'_> {
    /// Everything after the word TABLE.
    pub(super) fn create_table(&mut self, is_set: Option<bool>) -> Result<Statement> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = self.table_name()?;
        if self.eat_token(&Token::Comma) {
            return Err(self.unexpected("a table option"));
        }
        let has_definitions =
            *self.peek() == Token::LParen && !matches!(self.peek_nth(2), Token::Comma | Token::RParen);
        let (mut index, mut secondary_indexes, mut partitioning) = (None, Vec::new(), Vec::new());
        let (hive_format, mut has_bare_query) = (self.hive_format()?, false);
        let (body, hive_format) = if has_definitions {
            (self.table_elements()?, self.hive_format()?)
        } else {
            let columns = self.optional_column_names()?;
            self.index_clause(&mut index, &mut secondary_indexes)?;
            self.partition_clause(&mut partitioning)?;
            let opens_bare = *self.peek_nth(1) != Token::LParen;
            let body = self.table_source(columns)?;
            has_bare_query = opens_bare && !self.is_phrase(self.index() - 1, "DATA");
            (body, hive_format)
        };
        self.index_clause(&mut index, &mut secondary_indexes)?;
        self.partition_clause(&mut partitioning)?;
        self.index_clause(&mut index, &mut secondary_indexes)?;
        if has_definitions && self.at("AS") {
            return Err(self.refuse("CREATE TABLE AS with column definitions"));
        }
        if self.at("WITH") && *self.peek_nth(1) == Token::LParen || self.at("USING") {
            return Err(self.refuse("a storage parameter"));
        }
        Ok(Statement::CreateTable(Box::new(CreateTable {
            name,
            if_not_exists,
            is_set,
            body,
            index,
            secondary_indexes,
            partitioning,
            hive_format,
            has_bare_query,
        })))
    }

    fn table_elements(&mut self) -> Result<TableBody> {
        let start = self.index();
        let (mut columns, mut constraints) = (Vec::new(), Constraints::default());
        self.parenthesized(|parser| {
            parser.list(|parser| {
                if parser.at("LIKE") {
                    return Err(parser.refuse("CREATE TABLE LIKE"));
                }
                if !parser.table_constraint(&mut constraints)? {
                    columns.push(parser.column(&mut constraints)?);
                }
                Ok(())
            })
        })?;
        let Constraints { keys, checks } = constraints;
        if columns.is_empty() {
            return Err(self.error(start, Code::InvalidDefinition, "a table must have at least one column"));
        }
        if columns.len() > MAX_COLUMNS {
            return Err(self.error(
                start,
                Code::TooManyColumns,
                format!("tables can have at most {MAX_COLUMNS} columns"),
            ));
        }
        self.check_distinct(start, columns.iter().map(|column| &column.name))?;
        let mut primary_keys = keys.iter().filter(|key| key.primary);
        let key_columns: HashSet<_> =
            primary_keys.next().iter().flat_map(|key| &key.columns).map(|name| &name.key).collect();
        if primary_keys.next().is_some() {
            return Err(self.error(
                start,
                Code::InvalidDefinition,
                "multiple primary keys for a table are not allowed",
            ));
        }
        for column in &mut columns {
            column.nullable &= !key_columns.contains(&column.name.key);
        }
        Ok(TableBody::Columns { columns, keys, checks })
    }

    fn table_source(&mut self, columns: Vec<Name>) -> Result<TableBody> {
        if self.at("LIKE") {
            return Err(self.refuse("CREATE TABLE LIKE"));
        }
        if !self.eat("AS") {
            return Err(self.unexpected(if columns.is_empty() { "a list of columns, or AS" } else { "AS" }));
        }
        if self.at_query() || *self.peek() == Token::LParen || self.at("LOCKING") {
            let source = self.select()?;
            return Ok(TableBody::Query { columns, source, with_data: self.data_clause().unwrap_or(true) });
        }
        if !columns.is_empty() {
            return Err(self.refuse("renaming the columns of a copied table"));
        }
        let source = self.table_name()?;
        let with_data = self.data_clause().ok_or_else(|| self.unexpected("WITH DATA or WITH NO DATA"))?;
        Ok(TableBody::Table { source, with_data })
    }

    fn data_clause(&mut self) -> Option<bool> {
        self.choose(&[("WITH DATA", true), ("WITH NO DATA", false)])
    }

    pub(super) fn index_clause(
        &mut self,
        index: &mut Option<IndexClause>,
        secondary: &mut Vec<IndexSpec>,
    ) -> Result<()> {
        loop {
            let start = self.index();
            let clause = if self.eat("NO PRIMARY INDEX") {
                Some(IndexClause::NoPrimary)
            } else if let Some(unique) = self.choose(&[("UNIQUE PRIMARY INDEX", true), ("PRIMARY INDEX", false)]) {
                let name = self.at_name().then(|| self.name()).transpose()?;
                Some(IndexClause::Primary { name, unique, columns: self.key_columns()? })
            } else if self.at_index() {
                secondary.push(self.index_definition()?);
                None
            } else {
                return Ok(());
            };
            if clause.is_some_and(|clause| index.replace(clause).is_some()) {
                return Err(self.error(start, Code::InvalidDefinition, "a table can have only one primary index"));
            }
            if *self.peek_nth(1) != Token::EOF {
                self.eat_token(&Token::Comma);
            }
        }
    }

    pub(super) fn key_columns(&mut self) -> Result<Vec<Name>> {
        let start = self.index();
        let columns = self.column_names()?;
        if columns.len() > MAX_PRIMARY_INDEX_COLUMNS {
            let message = format!("cannot use more than {MAX_PRIMARY_INDEX_COLUMNS} columns in an index");
            return Err(self.error(start, Code::TooManyColumns, message));
        }
        Ok(columns)
    }
}
