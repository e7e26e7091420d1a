//! Resolves a statement's names in the catalog, and remembers what it found.

use std::sync::Arc;

use amphora_catalog::Catalog;
use amphora_core::{Code, Error, Result, SYSTEM_DATABASE, TableDef, ViewDef};
use amphora_logical::{BoundQuery, Parameters, Relation, Target};
use amphora_sql::{TableName, ast};
use arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use parking_lot::Mutex;

use crate::join_index::refuse_direct_use;
use crate::{StoredTable, SystemView, index_table};

/// The columns of the DBC view with a given name.
pub type SystemSchemas = fn(&str) -> Option<SchemaRef>;

/// Stands first in the name of a statement's target. No identifier is empty, so no user can write it.
pub(crate) const TARGET_MARK: &str = "";

/// What a statement reads, through views too.
#[derive(Debug, Default)]
pub struct Relations {
    pub tables: Vec<Arc<StoredTable>>,
    pub views: Vec<Arc<ViewDef>>,
    pub system_views: Vec<Arc<SystemView>>,
}

/// Plans one statement.
pub struct Planner<'a> {
    pub(crate) catalog: &'a Catalog,
    /// Where unqualified names are looked up.
    pub(crate) database: &'a str,
    pub(crate) state: &'a SessionState,
    pub(crate) parameters: Parameters<'a>,
    system_schemas: SystemSchemas,
    found: Mutex<Relations>,
}

impl<'a> Planner<'a> {
    pub fn new(
        catalog: &'a Catalog,
        database: &'a str,
        state: &'a SessionState,
        system_schemas: SystemSchemas,
        parameters: Parameters<'a>,
    ) -> Self {
        Self { catalog, database, state, parameters, system_schemas, found: Mutex::default() }
    }

    pub fn query(&self, query: &ast::Query) -> Result<BoundQuery> {
        self.query_into(query, &[])
    }

    /// Everything that has been resolved since the last call.
    pub fn take_relations(&self) -> Relations {
        std::mem::take(&mut self.found.lock())
    }

    /// The table that a statement changes or redefines.
    pub fn table(&self, name: &TableName) -> Result<Arc<TableDef>> {
        let (database, key) = (self.database_of(name), &name.name.key);
        if let Some(table) = self.catalog.table(database, key) {
            return refuse_direct_use(table).map(|()| table.clone());
        }
        if self.catalog.view(database, key).is_some()
            || database == SYSTEM_DATABASE && (self.system_schemas)(key).is_some()
        {
            return Err(Error::new(Code::WrongObjectType, format!("\"{name}\" is a view, not a table")));
        }
        if index_table::view(self.catalog, database, key).is_some() {
            return Err(Error::new(Code::WrongObjectType, format!("\"{name}\" is an index, which can only be read")));
        }
        Err(self.missing(database, &name.to_string()))
    }

    /// The table with this name, or the tables that the view with this name reads.
    pub fn tables_behind(&self, name: &TableName) -> Result<Vec<Arc<TableDef>>> {
        match self.catalog.view(self.database_of(name), &name.name.key) {
            Some(view) => Ok(self.read_by(view)?.tables.iter().map(|table| table.def.clone()).collect()),
            None => Ok(vec![self.table(name)?]),
        }
    }

    /// The views that read `base`, directly or through others. One that is broken already reads nothing.
    pub fn views_over(&self, base: &amphora_catalog::Relation) -> Vec<Arc<ViewDef>> {
        let reads_base = |read: Relations| match base {
            amphora_catalog::Relation::Table(base) => read.tables.iter().any(|table| table.def.id == base.id),
            amphora_catalog::Relation::View(base) => read.views.contains(base),
        };
        self.catalog.views().filter(|view| self.read_by(view).is_ok_and(reads_base)).cloned().collect()
    }

    fn read_by(&self, view: &ViewDef) -> Result<Relations> {
        let planner = self.elsewhere(self.catalog, &view.default_database);
        planner.query(&amphora_sql::parse_query(&view.query)?.query)?;
        Ok(planner.take_relations())
    }

    /// A planner for a query that the catalog holds as text.
    pub(crate) fn elsewhere<'e>(&'e self, catalog: &'e Catalog, database: &'e str) -> Planner<'e> {
        Planner::new(catalog, database, self.state, self.system_schemas, Parameters::Values(&[]))
    }

    pub fn database_of<'n>(&'n self, name: &'n TableName) -> &'n str {
        name.database.as_ref().map_or(self.database, |database| &database.key)
    }

    pub(crate) fn query_into(&self, query: &ast::Query, targets: &[Option<Target>]) -> Result<BoundQuery> {
        let mut bound = amphora_logical::bind_query_into(query, targets, self, self.parameters, self.state)?;
        if !self.found.lock().system_views.is_empty() {
            bound.plan = crate::system::match_names_in_any_case(bound.plan)?;
        }
        Ok(bound)
    }

    fn missing(&self, database: &str, written: &str) -> Error {
        if database == SYSTEM_DATABASE || self.catalog.database(database).is_some() {
            Error::new(Code::UndefinedTable, format!("table or view \"{written}\" does not exist"))
        } else {
            crate::define::no_database(database)
        }
    }
}

impl amphora_logical::Relations for Planner<'_> {
    fn resolve(&self, parts: &[String], default_database: Option<&str>) -> Result<Relation> {
        let (database, name, is_target) = match parts {
            [name] => (default_database.unwrap_or(self.database), name, false),
            [database, name] => (database.as_str(), name, false),
            [mark, database, name] if mark == TARGET_MARK => (database.as_str(), name, true),
            [catalog, database, name] if catalog == "amphora" => (database.as_str(), name, false),
            _ => return Err(Error::new(Code::Syntax, format!("improper qualified name: {}", parts.join(".")))),
        };
        let mut found = self.found.lock();
        if let Some(def) =
            self.catalog.table(database, name).cloned().or_else(|| index_table::rows(self.catalog, database, name))
        {
            refuse_direct_use(&def)?;
            let table = Arc::new(StoredTable::new(def, is_target));
            found.tables.push(table.clone());
            Ok(Relation::Table(table))
        } else if let Some(view) = self.catalog.view(database, name) {
            found.views.push(view.clone());
            Ok(Relation::View(view.clone()))
        } else if let Some(view) = index_table::view(self.catalog, database, name) {
            Ok(Relation::View(view))
        } else if let Some(schema) = (self.system_schemas)(name).filter(|_| database == SYSTEM_DATABASE) {
            let view = Arc::new(SystemView::new(name, schema));
            found.system_views.push(view.clone());
            Ok(Relation::Table(view))
        } else {
            Err(self.missing(database, &parts.join(".")))
        }
    }

    fn definition(&self, table: &dyn datafusion::catalog::TableProvider) -> Option<Arc<TableDef>> {
        table.downcast_ref::<StoredTable>().map(|table| table.def.clone())
    }
}
