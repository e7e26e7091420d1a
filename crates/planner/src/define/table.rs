//! CREATE TABLE, with Teradata's rules for choosing the primary index.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use amphora_core::*;
use amphora_functions::to_error;
use amphora_sql::{ColumnSpec, CreateTable, IndexClause, Key, TableBody, ast};
use datafusion::common::DFSchema;

use super::index::{add_index, ids, key_spec};
use super::{check_column_names, renamed, sql_name};
use crate::Planner;

impl Planner<'_> {
    /// The new table, and the query that fills it, if any.
    pub fn create_table(
        &self,
        create: &CreateTable,
        id: TableId,
        storage: StorageId,
        map: BucketMap,
    ) -> Result<(TableDef, Option<Box<ast::Query>>)> {
        let mut table = TableDef {
            id,
            storage,
            database: self.home_of(&create.name)?,
            name: create.name.name.clone(),
            map,
            columns: Vec::new(),
            next_column_id: ColumnId(1),
            primary_index: None,
            partitioning: None,
            is_set: false,
            join_index: None,
            checks: Vec::new(),
            indexes: Vec::new(),
            hive_format: create.hive_format.clone(),
        };
        let mut rows = None;
        match &create.body {
            TableBody::Columns { columns, keys, checks } => {
                columns.iter().for_each(|column| add_column(&mut table, column));
                checks.iter().try_for_each(|check| add_check(&mut table, check))?;
                table.primary_index = primary_index(&table, create.index.as_ref(), keys)?;
            }
            TableBody::Query { columns, source, with_data } => {
                let outputs = self.query(&source.query)?.columns;
                let reads_hive = self.take_relations().tables.iter().any(|read| read.def.hive_format.is_some());
                table.hive_format =
                    table.hive_format.or_else(|| (create.has_bare_query && reads_hive).then(HiveFormat::default));
                for (name, field) in renamed(&outputs, columns)?.into_iter().zip(outputs.fields()) {
                    let unstorable =
                        || Error::unsupported(format_args!("storing column \"{name}\" of type {}", field.data_type()));
                    let sql_type = SqlType::of_field(field).ok_or_else(unstorable)?;
                    add_column(
                        &mut table,
                        &ColumnSpec { name, sql_type, nullable: true, default: None, identity: None },
                    );
                }
                table.primary_index = primary_index(&table, create.index.as_ref(), &[])?;
                rows = with_data.then(|| source.query.clone());
            }
            TableBody::Table { source, with_data } => {
                let model = self.table(source)?;
                let TableDef { id, storage, database, name, map, .. } = table;
                table = TableDef { id, storage, database, name, map, ..TableDef::clone(&model) };
                // The copy keeps the values, which a new sequence would give out again.
                table.columns.iter_mut().for_each(|column| (column.fill, column.identity) = (Value::Null, None));
                if create.index.is_some() {
                    table.primary_index = primary_index(&table, create.index.as_ref(), &[])?;
                    table.indexes.clear();
                    table.is_set &= table.primary_index.is_some();
                    table.partitioning = None;
                }
                let everything = amphora_sql::parse_query(&format!("SELECT * FROM {}", sql_name(&model)))?;
                rows = with_data.then_some(everything.query);
            }
        }
        table.partitioning = self.partitioning(&table, &create.partitioning)?.or(table.partitioning);
        if let TableBody::Columns { keys, .. } = &create.body {
            keys.iter().try_for_each(|key| add_key(&mut table, key))?;
        }
        create.secondary_indexes.iter().try_for_each(|index| add_index(&mut table, index))?;
        table.is_set = create.is_set.unwrap_or(table.is_set);
        if table.is_set && table.primary_index.is_none() {
            return Err(Error::new(Code::InvalidDefinition, "a table with NO PRIMARY INDEX cannot be a SET table")
                .with_hint("Make it MULTISET, or give it a primary index."));
        }
        self.check_definition(&table)?;
        Ok((table, rows))
    }

    /// Finds now what would otherwise fail on the first insert.
    pub(super) fn check_definition(&self, table: &TableDef) -> Result<()> {
        check_column_names(table.columns.iter().map(|column| &column.name))?;
        table.columns.iter().try_for_each(|column| self.default_of(column).map(drop))?;
        let schema = DFSchema::try_from(table.schema()).map_err(to_error)?;
        let mut names = BTreeSet::new();
        for check in &table.checks {
            self.condition(&check.condition, &schema)?;
            if let Some(name) = check.name.as_ref().filter(|name| !names.insert(&name.key)) {
                return Err(Error::new(Code::DuplicateObject, format!("constraint \"{name}\" already exists")));
            }
        }
        Ok(())
    }
}

pub(super) fn add_column(table: &mut TableDef, spec: &ColumnSpec) {
    let ColumnSpec { name, sql_type, nullable, default, identity } = spec.clone();
    table.columns.push(ColumnDef {
        id: table.next_column_id,
        name,
        sql_type,
        nullable,
        default,
        identity,
        fill: Value::Null,
    });
    table.next_column_id.0 += 1;
}

/// One without a name gets PostgreSQL's, by which it can be dropped.
pub(super) fn add_check(table: &mut TableDef, check: &Check) -> Result<()> {
    let mut columns = BTreeSet::new();
    let _ = ast::visit_expressions(&amphora_sql::parse_expr(&check.condition)?, |expr| {
        if let ast::Expr::Identifier(column) = expr {
            columns.insert(amphora_sql::name(column).key);
        }
        ControlFlow::<()>::Continue(())
    });
    let column = columns.first().filter(|_| columns.len() == 1).map(|name| format!("_{name}")).unwrap_or_default();
    let stem = format!("{}{column}_check", table.name.key);
    let is_free = |name: &Name| table.checks.iter().flat_map(|check| &check.name).all(|taken| taken.key != name.key);
    let numbered = (1..).map(|number| Name::exact(format!("{stem}{number}")));
    let name = check.name.clone().or_else(|| [Name::exact(&stem)].into_iter().chain(numbered).find(is_free));
    table.checks.push(Check { name, condition: check.condition.clone() });
    Ok(())
}

/// The one that is named; or else the PRIMARY KEY, the first UNIQUE constraint or, outside Hive, the first column.
fn primary_index(table: &TableDef, clause: Option<&IndexClause>, keys: &[Key]) -> Result<Option<PrimaryIndex>> {
    let first_key = keys.iter().find(|key| key.primary).or(keys.first());
    let index = match (clause, first_key) {
        (Some(IndexClause::NoPrimary), _) => None,
        (Some(IndexClause::Primary { name, unique, columns }), _) => {
            Some(PrimaryIndex { name: name.clone(), columns: ids(table, columns)?, unique: *unique })
        }
        (None, Some(key)) => {
            Some(PrimaryIndex { name: key.name.clone(), columns: ids(table, &key.columns)?, unique: true })
        }
        (None, None) if table.hive_format.is_some() => None,
        (None, None) => {
            table.columns.first().map(|column| PrimaryIndex { name: None, columns: vec![column.id], unique: false })
        }
    };
    if index.as_ref().is_some_and(|index| index.columns.len() > MAX_PRIMARY_INDEX_COLUMNS) {
        let message = format!("a primary index can have at most {MAX_PRIMARY_INDEX_COLUMNS} columns");
        return Err(Error::new(Code::TooManyColumns, message));
    }
    Ok(index)
}

/// A key on the columns of the primary index makes that unique, if they include those of the partitioning. Any other is
/// a unique secondary index.
fn add_key(table: &mut TableDef, key: &Key) -> Result<()> {
    let columns = BTreeSet::from_iter(ids(table, &key.columns)?);
    let fixes_partition = table.partitioning.iter().flat_map(|by| &by.columns).all(|id| columns.contains(id));
    match table
        .primary_index
        .as_mut()
        .filter(|index| fixes_partition && columns == index.columns.iter().copied().collect())
    {
        Some(index) => index.unique = true,
        None => add_index(table, &key_spec(key))?,
    }
    Ok(())
}
