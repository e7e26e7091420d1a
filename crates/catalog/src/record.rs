//! The dictionary as it is stored: one record for each object, so that a change writes one record and
//! a restart reads only what exists now.

use std::sync::Arc;

use amphora_core::{Code, Error, Name, Result, TableDef, TableId, ViewDef};
use serde::{Deserialize, Serialize};

use crate::{Catalog, Change};

/// What a change does to the stored dictionary. A value of None removes the key.
#[derive(Debug)]
pub struct Record {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// Databases come first, so that in key order each object follows the one that holds it.
#[derive(Serialize)]
enum Key<'a> {
    Database(&'a str),
    Table(TableId),
    View(&'a str, &'a str),
}

#[derive(Serialize, Deserialize)]
enum Object {
    Database(Name),
    Table(Arc<TableDef>),
    View(Arc<ViewDef>),
}

impl Change {
    pub fn record(&self) -> Result<Record> {
        let (key, object) = match self {
            Self::CreateDatabase(name) => (Key::Database(&name.key), Some(Object::Database(name.clone()))),
            Self::DropDatabase(key) => (Key::Database(key), None),
            Self::CreateTable(table) | Self::AlterTable(table) => {
                (Key::Table(table.id), Some(Object::Table(table.clone())))
            }
            Self::DropTable(id) => (Key::Table(*id), None),
            Self::CreateView { view, .. } => {
                (Key::View(&view.database.key, &view.name.key), Some(Object::View(view.clone())))
            }
            Self::DropView { database, name } => (Key::View(database, name), None),
        };
        Ok(Record {
            key: postcard::to_stdvec(&key).map_err(Error::internal)?,
            value: object.as_ref().map(postcard::to_stdvec).transpose().map_err(Error::internal)?,
        })
    }
}

impl Catalog {
    /// Rebuilds the dictionary from the values of its records, given in key order.
    pub fn restore(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::new(Code::Corrupt, format!("could not read the stored catalog: {cause}"))
        };
        let mut changes = Vec::new();
        for value in values {
            changes.push(match postcard::from_bytes(value.as_ref()).map_err(|cause| damaged(&cause))? {
                Object::Database(name) => Change::CreateDatabase(name),
                Object::Table(table) => Change::CreateTable(table),
                Object::View(view) => Change::CreateView { view, replace: false },
            });
        }
        Self::default().apply_all(&changes).map_err(|cause| damaged(&cause))
    }
}
