//! Runs the statements that change the catalog. Each locks before it reads a definition that it will replace.

use std::sync::Arc;

use amphora_catalog::{Change, Relation};
use amphora_core::{Code, Error, Name, Result, SYSTEM_DATABASE, TableDef, ViewDef};
use amphora_planner::{Alteration, no_database};
use amphora_sql::{AlterAction, CreateTable, Insert, InsertSource, Statement, TableBody, TableName};
use amphora_txn::{LockMode, LockTarget};
use futures::TryStreamExt;

use super::plan::Request;
use super::{Product, Run};

impl Run {
    pub(super) async fn define(&mut self, statement: &Statement) -> Result<Product> {
        let tag = match statement {
            Statement::CreateDatabase { name, if_not_exists } => {
                self.create_database(name, *if_not_exists).await?;
                "CREATE SCHEMA"
            }
            Statement::DropDatabase { names, if_exists, cascade } => {
                for name in names {
                    self.drop_database(name, *if_exists, *cascade).await?;
                }
                "DROP SCHEMA"
            }
            Statement::CreateTable(create) => return self.create_table(create).await,
            Statement::DropTable { names, if_exists, cascade } => {
                for name in names {
                    self.drop_table(name, *if_exists, *cascade).await?;
                }
                "DROP TABLE"
            }
            Statement::CreateView(create) => {
                let catalog = self.catalog()?;
                let view = Arc::new(self.planner(&catalog).create_view(create)?);
                self.apply(Change::CreateView { view, replace: create.or_replace }).await?;
                "CREATE VIEW"
            }
            Statement::DropView { names, if_exists, cascade } => {
                for name in names {
                    self.drop_view(name, *if_exists, *cascade).await?;
                }
                "DROP VIEW"
            }
            Statement::CreateJoinIndex(create) => {
                self.create_join_index(create).await?;
                "CREATE INDEX"
            }
            Statement::DropJoinIndex { name, if_exists } => {
                let dropped = self.drop_join_index(name).await;
                self.unless_missing(dropped, *if_exists)?;
                "DROP INDEX"
            }
            Statement::RenameTable { from, to, if_exists } => {
                self.rename_table(from, to, *if_exists).await?;
                "ALTER TABLE"
            }
            Statement::AlterTable { table, if_exists, actions } => {
                for action in actions {
                    self.alter_table(table, *if_exists, action).await?;
                }
                "ALTER TABLE"
            }
            Statement::Index { table, change } => self.change_index(table, change).await?,
            Statement::DropIndex { name, if_exists } => self.drop_index(name, *if_exists).await?,
            Statement::AlterRanges(alter) => {
                self.alter_ranges(alter).await?;
                "ALTER TABLE"
            }
            Statement::Truncate { tables } => {
                for name in tables {
                    self.truncate(name).await?;
                }
                "TRUNCATE TABLE"
            }
            _ => return Err(Error::internal("a statement reached the wrong part of the PE")),
        };
        Ok(Product::done(tag))
    }

    pub(super) async fn apply(&mut self, change: Change) -> Result<()> {
        self.work.changed_catalog = true;
        let redefined = match &change {
            Change::AlterTable(table) => Some((table.id, self.catalog()?)),
            Change::DropTable(table) => Some((*table, self.catalog()?)),
            _ => None,
        };
        self.work.txn.change_catalog(change, self.rules.lock_timeout).await?;
        redefined.map_or(Ok(()), |(table, before)| self.check_join_indexes_on(table, &before))
    }

    async fn create_database(&mut self, name: &Name, if_not_exists: bool) -> Result<()> {
        if self.catalog()?.database(&name.key).is_none() {
            self.lock(LockTarget::Database(name.key.clone()), LockMode::Exclusive).await?;
        }
        if if_not_exists && (name.key == SYSTEM_DATABASE || self.catalog()?.database(&name.key).is_some()) {
            self.notify(format!("database \"{name}\" already exists, skipping"));
            return Ok(());
        }
        self.apply(Change::CreateDatabase(name.clone())).await
    }

    async fn drop_database(&mut self, name: &Name, if_exists: bool, cascade: bool) -> Result<()> {
        self.lock(LockTarget::Database(name.key.clone()), LockMode::Exclusive).await?;
        let catalog = self.catalog()?;
        match catalog.database(&name.key) {
            Some(database) if cascade => {
                for relation in database.relations() {
                    match relation {
                        // A join index may have gone with its table.
                        Relation::Table(table) if self.catalog()?.table_by_id(table.id).is_none() => {}
                        Relation::Table(table) => {
                            self.lock(LockTarget::Table(table.id), LockMode::Exclusive).await?;
                            self.drop_join_indexes_on(table.id).await?;
                            self.apply(Change::DropTable(table.id)).await?;
                        }
                        Relation::View(view) => self.apply(dropping(view)).await?,
                    }
                }
            }
            None if name.key != SYSTEM_DATABASE => {
                return self.unless_missing::<()>(Err(no_database(&name.key)), if_exists).map(drop);
            }
            _ => {}
        }
        self.apply(Change::DropDatabase(name.key.clone())).await
    }

    async fn create_table(&mut self, create: &CreateTable) -> Result<Product> {
        let catalog = self.catalog()?;
        let (database, name) = (self.planner(&catalog).home_of(&create.name)?.key, &create.name.name.key);
        if catalog.relation(&database, name).is_none() {
            self.lock(LockTarget::Name { database: database.clone(), name: name.clone() }, LockMode::Exclusive).await?;
        }
        let catalog = self.catalog()?;
        if create.if_not_exists && catalog.relation(&database, name).is_some() {
            self.notify(format!("relation \"{name}\" already exists, skipping"));
            return Ok(Product::done("CREATE TABLE"));
        }
        let coordinator = &self.engine.coordinator;
        let (id, storage) = (coordinator.fresh_table_id().await?, coordinator.fresh_storage_id().await?);
        let (mut table, rows) = self.planner(&catalog).create_table(create, id, storage, coordinator.map().clone())?;
        self.allot_storage(&mut table, true).await?;
        self.apply(Change::CreateTable(Arc::new(table))).await?;

        let Some(query) = rows else { return Ok(Product::done("CREATE TABLE")) };
        let locks = if let TableBody::Query { source, .. } = &create.body { source.locks.clone() } else { Vec::new() };
        let insert =
            Insert { table: create.name.clone(), columns: Vec::new(), source: InsertSource::Query(query), locks };
        Ok(Product::counted("SELECT", self.change(Request::Insert(&insert)).await?))
    }

    async fn drop_table(&mut self, name: &TableName, if_exists: bool, cascade: bool) -> Result<()> {
        let Some(table) = self.table_to_redefine(name, if_exists).await? else { return Ok(()) };
        if cascade {
            self.drop_views_over(&Relation::Table(table.clone())).await?;
            self.drop_join_indexes_on(table.id).await?;
        }
        self.apply(Change::DropTable(table.id)).await
    }

    async fn drop_view(&mut self, name: &TableName, if_exists: bool, cascade: bool) -> Result<()> {
        let catalog = self.catalog()?;
        let (database, key) = (self.planner(&catalog).database_of(name).to_owned(), name.name.key.clone());
        if let Some(view) = catalog.view(&database, &key).filter(|_| cascade) {
            self.drop_views_over(&Relation::View(view.clone())).await?;
        }
        let dropped = self.apply(Change::DropView { database, name: key }).await;
        self.unless_missing(dropped, if_exists).map(drop)
    }

    async fn drop_views_over(&mut self, base: &Relation) -> Result<()> {
        let catalog = self.catalog()?;
        let dependents = self.planner(&catalog).views_over(base);
        for view in dependents {
            self.notify(format!("drop cascades to view {}.{}", view.database, view.name));
            self.apply(dropping(&view)).await?;
        }
        Ok(())
    }

    async fn rename_table(&mut self, from: &TableName, to: &TableName, if_exists: bool) -> Result<()> {
        let Some(table) = self.table_to_redefine(from, if_exists).await? else { return Ok(()) };
        let catalog = self.catalog()?;
        let database = if to.database.is_some() { self.planner(&catalog).home_of(to)? } else { table.database.clone() };
        self.apply(Change::AlterTable(Arc::new(TableDef {
            database,
            name: to.name.clone(),
            ..TableDef::clone(&table)
        })))
        .await
    }

    async fn alter_table(&mut self, name: &TableName, if_exists: bool, action: &AlterAction) -> Result<()> {
        let Some(table) = self.table_to_redefine(name, if_exists).await? else { return Ok(()) };
        let catalog = self.catalog()?;
        let alteration = self.planner(&catalog).alter_table(&table, action)?;
        self.alter(&table, alteration).await
    }

    pub(super) async fn alter(&mut self, old: &TableDef, alteration: Alteration) -> Result<()> {
        let Alteration { table, validations, notice } = alteration;
        notice.into_iter().for_each(|message| self.notify(message));
        if !validations.is_empty() {
            // A query would take NOT NULL on trust, and would use an index that has no entries yet.
            let mut trial = TableDef { indexes: old.indexes.clone(), ..table.clone() };
            trial.columns.iter_mut().for_each(|column| column.nullable = true);
            self.apply(Change::AlterTable(Arc::new(trial))).await?;
        }
        for validation in validations {
            let (planned, snapshot) =
                self.prepare(Request::Query(&amphora_sql::parse_query(&validation.query)?)).await?;
            let mut found = self.read(planned.source, snapshot).await?;
            while let Some(rows) = found.try_next().await? {
                if rows.num_rows() > 0 {
                    return Err(validation.failure);
                }
            }
        }
        self.redefine(old, table).await
    }

    pub(super) async fn truncate(&mut self, name: &TableName) -> Result<()> {
        let table = self.lock_table(name, |_| LockMode::Exclusive).await?;
        self.empty_join_indexes_on(table.id).await?;
        let storage = self.engine.coordinator.fresh_storage_id().await?;
        let mut emptied = TableDef { storage, ..TableDef::clone(&table) };
        self.allot_storage(&mut emptied, true).await?;
        self.apply(Change::AlterTable(Arc::new(emptied))).await
    }

    pub(super) async fn table_to_redefine(
        &mut self,
        name: &TableName,
        if_exists: bool,
    ) -> Result<Option<Arc<TableDef>>> {
        let table = self.lock_table(name, |_| LockMode::Exclusive).await;
        self.unless_missing(table, if_exists)
    }

    /// With IF EXISTS, a missing object is only worth a notice.
    pub(super) fn unless_missing<T>(&mut self, result: Result<T>, if_exists: bool) -> Result<Option<T>> {
        match result {
            Err(error)
                if if_exists
                    && matches!(error.code, Code::UndefinedTable | Code::UndefinedDatabase | Code::UndefinedIndex) =>
            {
                self.notify(format!("{}, skipping", error.message));
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

fn dropping(view: &ViewDef) -> Change {
    Change::DropView { database: view.database.key.clone(), name: view.name.key.clone() }
}
