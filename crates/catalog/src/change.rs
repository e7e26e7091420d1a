//! The steps by which the dictionary changes, and the rules that keep it sound.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use amphora_core::{Code, DEFAULT_DATABASE, Error, Name, Result, SYSTEM_DATABASE, TableDef, TableId, ViewDef};

use crate::{Catalog, Database, Relation, fresh_version};

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    CreateDatabase(Name),
    /// By key. It must be empty.
    DropDatabase(String),
    CreateTable(Arc<TableDef>),
    /// Replaces the definition that has the same id: to alter, rename or truncate.
    AlterTable(Arc<TableDef>),
    DropTable(TableId),
    CreateView {
        view: Arc<ViewDef>,
        replace: bool,
    },
    /// By keys.
    DropView {
        database: String,
        name: String,
    },
}

impl Catalog {
    pub fn apply(&self, change: &Change) -> Result<Self> {
        self.apply_all([change])
    }

    pub fn apply_all<'a>(&self, changes: impl IntoIterator<Item = &'a Change>) -> Result<Self> {
        let mut next = self.clone();
        for change in changes {
            next.version = fresh_version();
            next.change(change)?;
        }
        Ok(next)
    }

    fn change(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::CreateDatabase(name) => self.add_database(name),
            Change::DropDatabase(key) => self.remove_database(key),
            Change::CreateTable(table) => self.add(Relation::Table(table.clone())),
            Change::AlterTable(table) => {
                self.remove_table(table.id)?;
                self.add(Relation::Table(table.clone()))
            }
            Change::DropTable(id) => self.remove_table(*id),
            Change::CreateView { view, replace } => {
                if *replace && self.relation(&view.database.key, &view.name.key).is_some() {
                    self.remove_view(&view.database.key, &view.name.key)?;
                }
                self.add(Relation::View(view.clone()))
            }
            Change::DropView { database, name } => self.remove_view(database, name),
        }
    }

    fn add_database(&mut self, name: &Name) -> Result<()> {
        if name.key == SYSTEM_DATABASE || self.databases.contains_key(&name.key) {
            return Err(Error::new(Code::DuplicateDatabase, format!("database \"{name}\" already exists")));
        }
        Arc::make_mut(&mut self.databases).insert(name.key.clone(), Database::new(name.clone()));
        Ok(())
    }

    fn remove_database(&mut self, key: &str) -> Result<()> {
        if key == DEFAULT_DATABASE {
            return Err(Error::new(Code::NotPermitted, format!("cannot drop the default database \"{key}\"")));
        }
        if let Some(name) = self.relations_mut(key)?.keys().next() {
            let message = format!("cannot drop database \"{key}\" because it is not empty");
            return Err(Error::new(Code::DependentObjects, message)
                .with_detail(format!("It holds \"{name}\"."))
                .with_hint("Drop its tables and views first."));
        }
        Arc::make_mut(&mut self.databases).remove(key);
        Ok(())
    }

    fn add(&mut self, relation: Relation) -> Result<()> {
        let name = relation.name();
        if self.relations_mut(&relation.database().key)?.insert(name.key.clone(), relation.clone()).is_some() {
            return Err(Error::new(Code::DuplicateTable, format!("relation \"{name}\" already exists")));
        }
        if name.key.ends_with("__") || relation.as_table().is_some_and(|table| index_tables(table).next().is_some()) {
            check_index_tables(self.relations_mut(&relation.database().key)?)?;
        }
        if let Relation::Table(table) = &relation
            && Arc::make_mut(&mut self.tables).insert(table.id, table.clone()).is_some()
        {
            return Err(Error::internal(format_args!("table id {} is in use", table.id)));
        }
        if let Some(index) = relation.as_table()
            && let Some(query) = &index.join_index
        {
            Arc::make_mut(&mut self.join_indexes).extend(query.tables.iter().map(|table| (*table, index.id)));
        }
        Ok(())
    }

    fn remove_table(&mut self, id: TableId) -> Result<()> {
        let table = Arc::make_mut(&mut self.tables).remove(&id);
        let table = table.ok_or_else(|| Error::new(Code::UndefinedTable, format!("table {id} does not exist")))?;
        self.relations_mut(&table.database.key)?.remove(&table.name.key);
        for indexed in table.join_index.iter().flat_map(|query| &query.tables) {
            Arc::make_mut(&mut self.join_indexes).remove(&(*indexed, id));
        }
        Ok(())
    }

    fn remove_view(&mut self, database: &str, name: &str) -> Result<()> {
        match self.relations_mut(database)?.remove(name) {
            Some(Relation::View(_)) => Ok(()),
            Some(Relation::Table(_)) => Err(Error::new(Code::WrongObjectType, format!("\"{name}\" is not a view"))),
            None => Err(Error::new(Code::UndefinedTable, format!("view \"{name}\" does not exist"))),
        }
    }

    fn relations_mut(&mut self, database: &str) -> Result<&mut BTreeMap<String, Relation>> {
        match Arc::make_mut(&mut self.databases).get_mut(database) {
            Some(database) => Ok(&mut Arc::make_mut(database).relations),
            None if database == SYSTEM_DATABASE => {
                Err(Error::new(Code::NotPermitted, format!("cannot change the system database \"{database}\"")))
            }
            None => Err(Error::new(Code::UndefinedDatabase, format!("database \"{database}\" does not exist"))),
        }
    }
}

/// The names under which a table's Hive indexes can be read.
fn index_tables(table: &TableDef) -> impl Iterator<Item = String> {
    table.indexes.iter().filter_map(|index| table.index_table_name(index))
}

fn check_index_tables(relations: &BTreeMap<String, Relation>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for name in relations.values().filter_map(Relation::as_table).flat_map(|table| index_tables(table)) {
        if relations.contains_key(&name) || !seen.insert(name.clone()) {
            return Err(Error::new(Code::DuplicateTable, format!("relation \"{name}\" already exists"))
                .with_detail("A Hive index is read as a table of that name."));
        }
    }
    Ok(())
}
