//! The dictionary: databases, and the tables and views in them.
//!
//! A [`Catalog`] never changes. Applying a [`Change`] gives a new one that shares what it can with the
//! old, so each snapshot keeps the dictionary of its own commit. Lookups take a name's `key`. A table
//! and a view in one database cannot share a name.

mod change;
mod record;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use amphora_core::{DEFAULT_DATABASE, Name, TableDef, TableId, ViewDef};

pub use change::Change;
pub use record::Record;

#[derive(Clone, Debug)]
pub struct Catalog {
    version: u64,
    databases: Arc<BTreeMap<String, Arc<Database>>>,
    tables: Arc<BTreeMap<TableId, Arc<TableDef>>>,
    /// Each table that has join indexes, with each of them.
    join_indexes: Arc<BTreeSet<(TableId, TableId)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Database {
    pub name: Name,
    relations: BTreeMap<String, Relation>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Relation {
    Table(Arc<TableDef>),
    View(Arc<ViewDef>),
}

impl Database {
    fn new(name: Name) -> Arc<Self> {
        Arc::new(Self { name, relations: BTreeMap::new() })
    }

    /// In order of name.
    pub fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.relations.values()
    }
}

impl Relation {
    pub fn name(&self) -> &Name {
        match self {
            Self::Table(table) => &table.name,
            Self::View(view) => &view.name,
        }
    }

    pub fn database(&self) -> &Name {
        match self {
            Self::Table(table) => &table.database,
            Self::View(view) => &view.database,
        }
    }

    pub fn as_table(&self) -> Option<&Arc<TableDef>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    pub fn as_view(&self) -> Option<&Arc<ViewDef>> {
        if let Self::View(view) = self { Some(view) } else { None }
    }
}

/// A new cluster's dictionary, which holds only the default database.
impl Default for Catalog {
    fn default() -> Self {
        let databases = BTreeMap::from([(DEFAULT_DATABASE.to_owned(), Database::new(Name::exact(DEFAULT_DATABASE)))]);
        Self {
            version: fresh_version(),
            databases: Arc::new(databases),
            tables: Arc::default(),
            join_indexes: Arc::default(),
        }
    }
}

impl Catalog {
    /// Within one process, catalogs with the same version are the same. A plan cache can key on it.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn database(&self, key: &str) -> Option<&Database> {
        self.databases.get(key).map(Arc::as_ref)
    }

    /// In order of name.
    pub fn databases(&self) -> impl Iterator<Item = &Database> {
        self.databases.values().map(Arc::as_ref)
    }

    pub fn relation(&self, database: &str, key: &str) -> Option<&Relation> {
        self.database(database)?.relations.get(key)
    }

    pub fn table(&self, database: &str, key: &str) -> Option<&Arc<TableDef>> {
        self.relation(database, key)?.as_table()
    }

    pub fn view(&self, database: &str, key: &str) -> Option<&Arc<ViewDef>> {
        self.relation(database, key)?.as_view()
    }

    /// The same `Arc` for as long as the table's definition is not changed.
    pub fn table_by_id(&self, id: TableId) -> Option<&Arc<TableDef>> {
        self.tables.get(&id)
    }

    /// The join indexes that read a table, oldest first.
    pub fn join_indexes_on(&self, table: TableId) -> impl Iterator<Item = &Arc<TableDef>> {
        let pairs = self.join_indexes.range((table, TableId(0))..=(table, TableId(u64::MAX)));
        pairs.filter_map(|(_, index)| self.table_by_id(*index))
    }

    /// Of every database, in order of database and name. Join indexes are among them.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<TableDef>> {
        self.databases().flat_map(Database::relations).filter_map(Relation::as_table)
    }

    /// Of every database, in order of database and name.
    pub fn views(&self) -> impl Iterator<Item = &Arc<ViewDef>> {
        self.databases().flat_map(Database::relations).filter_map(Relation::as_view)
    }
}

fn fresh_version() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
