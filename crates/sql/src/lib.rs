//! SQL text to [`Statement`]s, in PostgreSQL's and Teradata's spellings.
//!
//! ```text
//! text ── lexer ── tokens ── limits ── parser ── Statement
//!           │                            └── sqlparser, for queries and expressions
//!           └── split, for the shell
//! ```
//!
//! Three promises hold for any text:
//! - Nothing is ignored. A clause that we do not honour is refused by name, with its position.
//! - Parsing takes time in proportion to the text, and a statement past the limits below is refused
//!   before its tree is built.
//! - The text kept for a view, a default or a check parses again to the same tree.
//!
//! In the trees, every kind of string literal is a `SingleQuotedString`, and both `'0AFF'XB` and
//! `X'0AFF'` are a `HexStringLiteral` of whole bytes. Parameters run from `$1` to `$65535`.

mod dialect;
mod lexer;
mod limits;
mod names;
mod parser;
mod partition_call;
mod split;
mod statement;
#[cfg(test)]
mod tests;
mod tokens;
mod types;
mod words;

use amphora_core::Result;
pub use names::{name, partition_level_named, quote_identifier, quote_literal, table_name};
pub use partition_call::{PartitionCall, RangeClause, RangeList};
pub use split::{is_blank, statement_end};
pub use sqlparser::ast;
pub use statement::*;
pub use types::sql_type;

use crate::parser::{Parser, parse_all};
use crate::tokens::{Reader, Source};

/// The longest request.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;
/// The most words, values and signs in a request. Each takes some hundreds of bytes once parsed.
pub const MAX_REQUEST_TOKENS: usize = 4_000_000;
/// The longest name, in characters.
pub const MAX_NAME_CHARS: usize = 128;
/// How deep a statement may nest or chain its operators, brackets, joins and set operations, in all.
/// A subquery counts as 8 levels. Chains of AND and OR are balanced, so they may be of any length.
pub const MAX_DEPTH: usize = 1024;
/// The most tables, subqueries in FROM and common table expressions in a statement.
pub const MAX_RELATIONS: usize = 1024;

/// Parses a request: any number of statements, separated by semicolons.
pub fn parse(text: &str) -> Result<Vec<Parsed>> {
    let mut reader = Reader::new(text)?;
    let mut statements = Vec::new();
    while let Some(tokens) = reader.statement()? {
        let (statement, text) = parse_all(Source(text), tokens, |parser| parser.statement())?;
        statements.push(Parsed { statement, text: text.to_owned() });
    }
    Ok(statements)
}

/// Parses the text of a default or a check.
pub fn parse_expr(text: &str) -> Result<ast::Expr> {
    parse_fragment(text, |parser| parser.expr())
}

/// Parses the text of a view.
pub fn parse_query(text: &str) -> Result<Select> {
    parse_fragment(text, |parser| parser.select())
}

/// Parses a table's name as it is written in SQL.
pub fn parse_table_name(text: &str) -> Result<TableName> {
    parse_fragment(text, |parser| parser.table_name())
}

fn parse_fragment<T>(text: &str, rule: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
    let (source, mut reader) = (Source(text), Reader::new(text)?);
    let tokens = reader.statement()?.ok_or_else(|| source.syntax_error("syntax error", text.len()..text.len()))?;
    let (fragment, _) = parse_all(source, tokens, rule)?;
    match reader.statement()? {
        Some(extra) => Err(source.syntax_error("syntax error", extra.bytes[0].clone())),
        None => Ok(fragment),
    }
}
