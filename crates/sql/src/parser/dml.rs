//! Statements that read or change rows: queries, INSERT, UPDATE, DELETE and MERGE.

use std::collections::HashSet;
use std::mem::take;

use amphora_core::{Code, Error, Name, Result};
use sqlparser::ast::{Expr, TableFactor, TableWithJoins};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::words::{is_one_of, is_word};
use crate::{
    Assignment, Delete, Insert, InsertSource, Merge, MergeAction, MergeClause, Select, Statement, Target, Update,
    Upsert,
};

/// What shows a VALUES list to be only the start of a query.
const QUERY_CONTINUATIONS: &[&str] = &["UNION", "EXCEPT", "MINUS", "INTERSECT", "ORDER", "LIMIT", "OFFSET", "FETCH"];

impl Parser<'_> {
    /// None if what follows is some other kind of statement.
    pub(super) fn data_statement(&mut self) -> Result<Option<Statement>> {
        let has_modifiers = self.locking_modifiers()?;
        Ok(Some(if self.at_query() {
            let query = self.query()?;
            Statement::Query(Select { query, locks: take(&mut self.locks) })
        } else if self.eat_any(&["INSERT", "INS"]) {
            let insert = self.insert()?;
            Statement::Insert(Box::new(Insert { locks: take(&mut self.locks), ..insert }))
        } else if self.eat_any(&["UPDATE", "UPD"]) {
            self.update()?
        } else if !self.at("DELETE DATABASE") && self.eat_any(&["DELETE", "DEL"]) {
            Statement::Delete(Box::new(self.delete()?))
        } else if self.eat("MERGE") {
            Statement::Merge(Box::new(self.merge()?))
        } else if has_modifiers && self.at_end() {
            return Err(self.refuse("LOCKING without a statement").with_hint("Use LOCK TABLE."));
        } else if has_modifiers {
            return Err(self.unexpected("a query, INSERT, UPDATE, DELETE or MERGE"));
        } else {
            return Ok(None);
        }))
    }

    /// Leaves the locks for the caller to take.
    fn insert(&mut self) -> Result<Insert> {
        if self.at("OVERWRITE") {
            return Err(self.refuse("INSERT OVERWRITE TABLE").with_hint("Use TRUNCATE and INSERT in one request."));
        }
        self.eat_any(&["INTO TABLE", "INTO"]);
        let table = self.table_name()?;
        if self.eat("AS") {
            self.name()?; // Only RETURNING and ON CONFLICT could refer to the alias.
        }
        let columns = self.insert_columns()?;
        let start = self.index();
        let source = if self.eat("DEFAULT VALUES") {
            InsertSource::DefaultValues
        } else if self.eat("VALUES") || *self.peek() == Token::LParen && !self.at_query() {
            let relations = self.relations;
            let rows = self.rows()?;
            if is_one_of(self.peek(), QUERY_CONTINUATIONS) {
                self.rewind(start);
                self.relations = relations;
                InsertSource::Query(self.query()?)
            } else {
                InsertSource::Values(rows)
            }
        } else if self.at_query() {
            InsertSource::Query(self.query()?)
        } else {
            return Err(self.unexpected("VALUES or a query"));
        };
        Ok(Insert { table, columns, source, locks: Vec::new() })
    }

    /// Teradata lets VALUES be left out, so a bracket holds columns only if their values follow it.
    fn insert_columns(&mut self) -> Result<Vec<Name>> {
        if *self.peek() != Token::LParen {
            return Ok(Vec::new());
        }
        let mut ahead = 1;
        while matches!(self.peek_nth(ahead), Token::Word(_)) && *self.peek_nth(ahead + 1) == Token::Comma {
            ahead += 2;
        }
        let after = self.peek_nth(ahead + 2);
        let values_follow = *after == Token::LParen
            || is_one_of(after, &["VALUES", "SELECT", "SEL", "WITH", "TABLE", "DEFAULT", "OVERRIDING"]);
        if *self.peek_nth(ahead + 1) == Token::RParen && values_follow { self.column_names() } else { Ok(Vec::new()) }
    }

    fn rows(&mut self) -> Result<Vec<Vec<Option<Expr>>>> {
        let mut width = None;
        self.list(|parser| {
            let start = parser.index();
            let row = parser.row()?;
            if *width.get_or_insert(row.len()) != row.len() {
                return Err(parser.error(start, Code::Syntax, "VALUES lists must all be the same length"));
            }
            Ok(row)
        })
    }

    fn row(&mut self) -> Result<Vec<Option<Expr>>> {
        let mut row = self.parenthesized(|parser| parser.list(Self::value))?;
        row.shrink_to_fit(); // An expression is some hundreds of bytes, and rows can be many.
        Ok(row)
    }

    fn value(&mut self) -> Result<Option<Expr>> {
        if self.eat("DEFAULT") { Ok(None) } else { self.expr().map(Some) }
    }

    fn target(&mut self) -> Result<Target> {
        let table = self.table_name()?;
        let has_alias = self.eat("AS") || self.at_name() && !self.at("SET");
        Ok(Target { table, alias: has_alias.then(|| self.name()).transpose()? })
    }

    fn tables(&mut self) -> Result<Vec<TableWithJoins>> {
        self.list(|parser| parser.tree(|inner| inner.parse_table_and_joins()))
    }

    /// Teradata's FROM list names the target again, perhaps to give it the alias that the statement
    /// opened with. Returns the real target and the other tables.
    fn tables_with_target(&mut self, named: Target) -> Result<(Target, Vec<TableWithJoins>)> {
        let start = self.index();
        let mut tables = self.tables()?;
        let exposed = |target: &Target| target.alias.as_ref().unwrap_or(&target.table.name).key.clone();
        let is_target = |listed: &Target| {
            let databases = (&named.table.database, &listed.table.database);
            exposed(listed) == exposed(&named) && !matches!(databases, (Some(a), Some(b)) if a.key != b.key)
        };
        let found =
            tables.iter().enumerate().find_map(|(at, table)| Some((at, as_target(&table.relation).filter(is_target)?)));
        let Some((at, mut target)) = found else { return Ok((named, tables)) };
        if !tables.remove(at).joins.is_empty() {
            let error = Error::unsupported("JOIN with the table being changed");
            return Err(self.place(start, error.with_hint("List the tables with commas, and join them in WHERE.")));
        }
        if named.alias.is_some() && named.table.name.key != target.table.name.key {
            let message = format!("table name \"{}\" specified more than once", exposed(&named));
            return Err(self.error(start, Code::DuplicateAlias, message));
        }
        target.table.database = target.table.database.or(named.table.database);
        Ok((target, tables))
    }

    fn filter(&mut self) -> Result<Option<Expr>> {
        if self.at("WHERE CURRENT OF") {
            return Err(self.refuse("WHERE CURRENT OF"));
        }
        if self.eat("WHERE") {
            return self.expr().map(Some);
        }
        self.eat("ALL");
        Ok(None)
    }

    fn update(&mut self) -> Result<Statement> {
        let named = self.target()?;
        let from_first = self.eat("FROM");
        let (target, mut from) = if from_first { self.tables_with_target(named)? } else { (named, Vec::new()) };
        let assignments = self.assignments()?;
        if !from_first && self.eat("FROM") {
            from = self.tables()?;
        }
        let filter = self.filter()?;
        let else_at = self.index();
        let insert = self.eat_any(&["ELSE INSERT", "ELSE INS"]).then(|| self.insert()).transpose()?;
        let update = Update { target, assignments, from, filter, locks: take(&mut self.locks) };
        let Some(insert) = insert else { return Ok(Statement::Update(Box::new(update))) };
        let is_one_row = matches!(&insert.source, InsertSource::Values(rows) if rows.len() == 1);
        if !is_one_row || update.filter.is_none() || !update.from.is_empty() {
            let message = "UPDATE ... ELSE INSERT needs one table, a WHERE clause and one row of values";
            return Err(self.error(else_at, Code::Syntax, message));
        }
        Ok(Statement::Upsert(Box::new(Upsert { update, insert })))
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("SET")?;
        let (mut assignments, mut assigned) = (Vec::new(), HashSet::new());
        self.list(|parser| {
            let start = parser.index();
            for (column, value) in parser.assignment()? {
                if !assigned.insert(column.key.clone()) {
                    return Err(parser.error(
                        start,
                        Code::Syntax,
                        format!("multiple assignments to same column \"{column}\""),
                    ));
                }
                assignments.push(Assignment { column, value });
            }
            Ok(())
        })?;
        Ok(assignments)
    }

    /// `a = x` or `(a, b) = (x, y)`.
    fn assignment(&mut self) -> Result<Vec<(Name, Option<Expr>)>> {
        if *self.peek() != Token::LParen {
            let column = self.name()?;
            if *self.peek() == Token::Period {
                return Err(self.unexpected("\"=\"").with_hint("Name the column without its table."));
            }
            self.expect_token(&Token::Eq)?;
            return Ok(vec![(column, self.value()?)]);
        }
        let columns = self.parenthesized(|parser| parser.list(Self::name))?;
        self.expect_token(&Token::Eq)?;
        self.eat("ROW");
        if is_one_of(self.peek_nth(1), &["SELECT", "SEL", "WITH"]) && self.at_query() {
            return Err(self.refuse("assigning several columns from one subquery"));
        }
        let start = self.index();
        let values = self.row()?;
        if values.len() != columns.len() {
            return Err(self.error(start, Code::Syntax, "number of columns does not match number of values"));
        }
        Ok(columns.into_iter().zip(values).collect())
    }

    fn delete(&mut self) -> Result<Delete> {
        let from_first = self.eat("FROM");
        let named = self.target()?;
        let (target, using) = if !from_first && self.eat("FROM") {
            self.tables_with_target(named)?
        } else if self.eat("USING") || self.eat_token(&Token::Comma) {
            (named, self.tables()?)
        } else {
            (named, Vec::new())
        };
        let filter = self.filter()?;
        Ok(Delete { target, using, filter, locks: take(&mut self.locks) })
    }

    fn merge(&mut self) -> Result<Merge> {
        self.eat("INTO");
        let target = self.target()?;
        self.expect("USING")?;
        if self.at("VALUES") {
            return Err(self
                .refuse("USING VALUES without brackets")
                .with_hint("Write USING (VALUES (...)) AS s (...)."));
        }
        let joined = self.tree(|inner| inner.parse_table_and_joins())?;
        let source = if joined.joins.is_empty() {
            joined.relation
        } else {
            TableFactor::NestedJoin { table_with_joins: Box::new(joined), alias: None }
        };
        self.expect("ON")?;
        let on = self.expr()?;
        let mut clauses = Vec::new();
        // Whether a clause without a condition has taken the unmatched, and the matched, rows.
        let mut exhausted = [false; 2];
        while clauses.is_empty() || self.at("WHEN") {
            let start = self.index();
            let clause = self.merge_clause()?;
            if std::mem::replace(&mut exhausted[usize::from(clause.matched)], clause.condition.is_none()) {
                let message = "unreachable WHEN clause specified after unconditional WHEN clause";
                return Err(self.error(start, Code::Syntax, message));
            }
            clauses.push(clause);
            if clauses.len() > crate::MAX_DEPTH {
                return Err(self.place(start, super::too_complex()));
            }
        }
        Ok(Merge { target, source, on, clauses, locks: take(&mut self.locks) })
    }

    fn merge_clause(&mut self) -> Result<MergeClause> {
        self.expect("WHEN")?;
        let matched = !self.eat("NOT");
        self.expect("MATCHED")?;
        if !matched {
            self.eat("BY TARGET");
        }
        let condition = self.eat("AND").then(|| self.expr()).transpose()?;
        self.expect("THEN")?;
        let action = if self.eat("DO NOTHING") {
            MergeAction::DoNothing
        } else if matched && self.eat_any(&["UPDATE", "UPD"]) {
            MergeAction::Update(self.assignments()?)
        } else if matched && self.eat_any(&["DELETE", "DEL"]) {
            MergeAction::Delete
        } else if !matched && self.eat_any(&["INSERT", "INS"]) {
            let columns = self.insert_columns()?;
            let has_values = !(columns.is_empty() && self.eat("DEFAULT VALUES"));
            if has_values && is_word(self.peek(), "VALUES") {
                self.advance();
            }
            MergeAction::Insert { columns, values: if has_values { self.row()? } else { Vec::new() } }
        } else {
            return Err(self.unexpected(if matched { "UPDATE, DELETE or DO NOTHING" } else { "INSERT or DO NOTHING" }));
        };
        Ok(MergeClause { matched, condition, action })
    }
}

fn as_target(factor: &TableFactor) -> Option<Target> {
    let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
    if alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()) {
        return None;
    }
    Some(Target { table: crate::table_name(name).ok()?, alias: alias.as_ref().map(|alias| crate::name(&alias.name)) })
}
