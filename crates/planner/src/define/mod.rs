//! Works out the definitions that CREATE and ALTER ask for. The PE commits them.

mod alter;
mod index;
mod table;
mod view;

use std::collections::HashSet;

use amphora_core::{Code, Error, MAX_COLUMNS, Name, Result, SYSTEM_DATABASE, TableDef};
use amphora_sql::{TableName, quote_identifier};

pub use alter::{Alteration, Validation};
pub use index::NO_STORAGE;

use crate::Planner;

impl Planner<'_> {
    /// The database that is to hold a new table or view, by its declared name.
    pub fn home_of(&self, name: &TableName) -> Result<Name> {
        let key = self.database_of(name);
        if key == SYSTEM_DATABASE {
            return Err(Error::new(Code::NotPermitted, format!("cannot change the system database \"{key}\"")));
        }
        self.catalog.database(key).map(|database| database.name.clone()).ok_or_else(|| no_database(key))
    }
}

pub fn no_database(name: &str) -> Error {
    Error::new(Code::UndefinedDatabase, format!("database \"{name}\" does not exist"))
}

/// The table's name as it is written in SQL.
pub fn sql_name(table: &TableDef) -> String {
    format!("{}.{}", quote_identifier(&table.database.key), quote_identifier(&table.name.key))
}

fn check_column_names<'n>(names: impl ExactSizeIterator<Item = &'n Name>) -> Result<()> {
    if !(1..=MAX_COLUMNS).contains(&names.len()) {
        return Err(Error::new(Code::TooManyColumns, format!("a table or view must have 1 to {MAX_COLUMNS} columns")));
    }
    let mut seen = HashSet::new();
    for name in names {
        if !seen.insert(&name.key) {
            return Err(Error::new(Code::DuplicateColumn, format!("column \"{name}\" is specified more than once")));
        }
    }
    Ok(())
}

/// A query's column names, with the first ones replaced by those given.
fn renamed(columns: &arrow::datatypes::Schema, given: &[Name]) -> Result<Vec<Name>> {
    if given.len() > columns.fields().len() {
        return Err(Error::new(Code::Syntax, "more column names were given than the query has columns"));
    }
    let rest = columns.fields().iter().skip(given.len()).map(|field| Name::exact(field.name()));
    let names: Vec<_> = given.iter().cloned().chain(rest).collect();
    check_column_names(names.iter())?;
    Ok(names)
}
