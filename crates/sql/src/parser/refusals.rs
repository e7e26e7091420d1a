//! SQL that we know and do not run, so that the user hears its name rather than "syntax error".
//!
//! Clauses are looked up only where parsing has already failed, so none of these words is reserved.

use amphora_core::{Error, Result};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::words::{bare_word, is_one_of, is_word};

/// Each is its own name. Where two phrases begin alike, the longer comes first.
#[rustfmt::skip]
const STATEMENTS: &[&str] = &[
    "BEGIN LOADING", "BEGIN LOGGING", "BEGIN QUERY LOGGING", "CALL", "CHECKPOINT", "CLOSE", "CLUSTER",
    "COMMENT ON", "COMMENT", "COMMIT PREPARED", "DECLARE", "DESC", "DESCRIBE",
    "DIAGNOSTIC", "DISCARD PLANS", "DISCARD SEQUENCES", "DISCARD TEMP", "DO", "ECHO", "EXEC", "EXECUTE", "FETCH", "GIVE",
    "GRANT", "HELP", "LISTEN", "MODIFY", "MOVE", "MSCK", "NOTIFY", "PREPARE", "REASSIGN", "REFRESH",
    "REINDEX", "RELEASE", "RESET ROLE", "RESET SESSION AUTHORIZATION", "REVOKE", "ROLLBACK PREPARED", "SAVEPOINT",
    "SET CONSTRAINTS", "SET QUERY_BAND", "SET ROLE", "SET SESSION AUTHORIZATION", "SET TRANSACTION SNAPSHOT",
    "SHOW COLUMNS", "SHOW CREATE TABLE", "SHOW DATABASES", 
    "SHOW JOIN INDEX", "SHOW MACRO", "SHOW PARTITIONS", "SHOW SCHEMAS", "SHOW STATISTICS", "SHOW STATS", "SHOW TABLE",
    "SHOW TABLES", "SHOW VIEW", "UNLISTEN", "VACUUM",
];

const VERBS: &[&str] = &["CREATE OR REPLACE", "CREATE", "REPLACE", "DROP", "ALTER", "RENAME"];

/// What no verb applies to.
#[rustfmt::skip]
const OBJECTS: &[&str] = &[
    "CLUSTER", "DOMAIN", "EXTENSION", "EXTERNAL TABLE", "FOREIGN TABLE", "FUNCTION", "HASH INDEX",
    "MACRO", "MATERIALIZED VIEW", "POLICY", "PROCEDURE", "PROFILE", "RECURSIVE VIEW", "ROLE", "RULE", "SEQUENCE",
    "STATISTICS", "STATS", "SYSTEM", "TABLESPACE", "TRIGGER", "TYPE", "USER",
];

/// What only some verbs apply to.
#[rustfmt::skip]
const PARTLY_SUPPORTED: &[&str] = &[
    "ALTER DATABASE", "ALTER SCHEMA", "ALTER VIEW", "CREATE OR REPLACE TABLE", "DELETE DATABASE", "RENAME INDEX", "RENAME VIEW",
    "ALTER JOIN INDEX", "CREATE OR REPLACE JOIN INDEX", "RENAME JOIN INDEX", "REPLACE JOIN INDEX",
];

#[rustfmt::skip]
const CLAUSES: &[&str] = &[
    // Tables.
    "VOLATILE", "GLOBAL TEMPORARY", "LOCAL TEMPORARY", "TEMPORARY", "TEMP", "UNLOGGED", "FALLBACK", "NO FALLBACK",
    "BEFORE JOURNAL", "AFTER JOURNAL", "NO BEFORE JOURNAL", "NO AFTER JOURNAL", "NO JOURNAL", "DUAL", "JOURNAL", "LOG", "NO LOG",
    "CHECKSUM", "MAP", "MERGEBLOCKRATIO", "DEFAULT MERGEBLOCKRATIO", "NO MERGEBLOCKRATIO", "FREESPACE", "DATABLOCKSIZE",
    "BLOCKCOMPRESSION", "PARTITION OF", "PARTITIONED BY", "CLUSTERED BY", "DISTRIBUTED BY",
    "PRIMARY AMP", "ON COMMIT", "LOCATION", "TBLPROPERTIES", "INHERITS", "TABLESPACE",
    "AND STATISTICS", "AND STATS", "AND NO STATISTICS", "AND NO STATS", "WITH CHECK OPTION", "WITH LOCAL CHECK OPTION",
    "WITH CASCADED CHECK OPTION", "RESTART IDENTITY", "AUTHORIZATION", "OWNER",
    // Columns and constraints.
    "CASESPECIFIC", "NOT CASESPECIFIC", "CS", "NOT CS", "UPPERCASE", "UC", "CHARACTER SET", "COLLATE", "FORMAT", "TITLE", "NAMED",
    "COMPRESS", "NO COMPRESS", "COMMENT", "WITH DEFAULT", "FOREIGN KEY", "REFERENCES", "DEFERRABLE", "INITIALLY", "NOT VALID",
    "NO INHERIT", "NULLS NOT DISTINCT", "INCLUDE",
    // Queries and changes.
    "RETURNING", "ON CONFLICT", "OVERRIDING", "HASH BY", "LOGGING ERRORS", "BY SOURCE", "SAMPLE", "EXPAND ON", "RESET WHEN",
    "WITH ROLLUP", "WITH CUBE", "NO KEY UPDATE", "KEY SHARE", "SYMMETRIC", "EXCLUDE",
    // Transactions.
    "AND CHAIN", "TO SAVEPOINT",
];

/// Teradata's operators that are spelled as words.
const WORD_OPERATORS: &[&str] = &["MOD", "EQ", "NE", "LT", "LE", "GT", "GE"];

/// What may follow a value in Teradata's `x (FORMAT '999')`, which reads as a call until it fails.
const ATTRIBUTES: &[&str] = &["FORMAT", "TITLE", "NAMED", "CASESPECIFIC"];

impl Parser<'_> {
    /// Fails if the statement that starts here is of a kind that we do not run.
    pub(super) fn refuse_statement(&self) -> Result<()> {
        if let Some(statement) = STATEMENTS.iter().chain(PARTLY_SUPPORTED).find(|phrase| self.at(phrase)) {
            return Err(self.refuse(statement));
        }
        let Some(verb) = VERBS.iter().find(|verb| self.at(verb)) else { return Ok(()) };
        let object_at = self.index() + verb.split(' ').count();
        match OBJECTS.iter().find(|object| self.is_phrase(object_at, object)) {
            Some(object) => Err(self.refuse(&format!("{verb} {object}"))),
            None => Ok(()),
        }
    }

    /// The refusal of the feature, if any, on which parsing failed at `index`.
    pub(super) fn refusal_at(&self, index: usize) -> Option<Error> {
        let refuse = |index, feature: &str| Some(self.place(index, Error::unsupported(feature)));
        let upper = |index| bare_word(self.token(index)).unwrap_or_default().to_ascii_uppercase();
        let before = index.wrapping_sub(1);
        if let Some(clause) = CLAUSES.iter().find(|phrase| self.is_phrase(index, phrase)) {
            return refuse(index, clause);
        }
        // The first word of a feature may have passed for an alias or a name.
        if let Some(clause) = ["HASH BY", "EXPAND ON"].iter().find(|phrase| index > 0 && self.is_phrase(before, phrase))
        {
            return refuse(before, clause);
        }
        if let Some(at) = [index, before].into_iter().find(|at| is_one_of(self.token(*at), WORD_OPERATORS)) {
            return refuse(at, &format!("the {} operator", upper(at)));
        }
        if is_one_of(self.token(before), ATTRIBUTES) && *self.token(index) != Token::EOF {
            return refuse(before, &upper(before));
        }
        if is_word(self.token(before), "LIKE") && is_one_of(self.token(index), &["ALL", "SOME"]) {
            return refuse(before, &format!("LIKE {}", upper(index)));
        }
        let follows_value =
            matches!(self.token(before), Token::SingleQuotedString(_) | Token::Number(..) | Token::RParen);
        let types = ["DATE", "CHAR", "VARCHAR", "INT", "INTEGER", "DECIMAL", "FLOAT"];
        if follows_value
            && *self.token(index) == Token::LParen
            && (is_one_of(self.token(index + 1), ATTRIBUTES) || is_one_of(self.token(index + 1), &types))
        {
            return refuse(index, "conversion in brackets after a value");
        }
        None
    }
}
