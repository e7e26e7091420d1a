//! Names as the catalog keeps them, and as SQL writes them.

use amphora_core::{Code, Error, Name, Result};
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::keywords::ALL_KEYWORDS;

use crate::TableName;
use crate::words::level_named;

/// What PostgreSQL's clients call the database. Our databases are its schemas.
const CATALOG: &str = "amphora";

/// An unquoted name folds to lower case. Only ASCII letters do, as in PostgreSQL.
pub fn name(ident: &Ident) -> Name {
    match ident.quote_style {
        Some(_) => Name::exact(&ident.value),
        None => Name { key: ident.value.to_ascii_lowercase(), declared: ident.value.clone() },
    }
}

/// Reads `table`, `database.table` or `amphora.database.table`.
pub fn table_name(object: &ObjectName) -> Result<TableName> {
    let parts: Option<Vec<Name>> = object.0.iter().map(|part| part.as_ident().map(name)).collect();
    let (database, table) = match parts.as_deref() {
        Some([table]) => (None, table),
        Some([database, table]) => (Some(database), table),
        Some([catalog, database, table]) if catalog.key == CATALOG => (Some(database), table),
        _ => {
            return Err(Error::new(Code::Syntax, format!("improper qualified name (too many dotted names): {object}")));
        }
    };
    Ok(TableName { database: database.cloned(), name: table.clone() })
}

/// The level of the column whose key is `partition#ln`, or 0 for `partition`.
pub fn partition_level_named(key: &str) -> Option<usize> {
    match key.strip_prefix("partition")? {
        "" => Some(0),
        suffix => level_named(suffix.strip_prefix('#')?),
    }
}

/// SQL for the name whose key is `key`, in quotes unless it is a plain lower-case word.
pub fn quote_identifier(key: &str) -> String {
    let plain = key.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && key.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && ALL_KEYWORDS.binary_search(&key.to_ascii_uppercase().as_str()).is_err();
    if plain { key.to_owned() } else { format!("\"{}\"", key.replace('"', "\"\"")) }
}

/// SQL for a text value.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
