//! Definitions of tables and views. Expressions are kept as SQL text.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::partition::Partitioning;
use crate::{
    BucketMap, ColumnId, HiveFormat, Layout, SecondaryIndex, SqlType, StorageId, StoredColumn, TableId, Uniqueness,
    Value,
};

pub const DEFAULT_DATABASE: &str = "public";
pub const SYSTEM_DATABASE: &str = "dbc";
pub const MAX_COLUMNS: usize = 2048;
pub const MAX_PRIMARY_INDEX_COLUMNS: usize = 64;

/// The name of a database, table, view or column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    /// What lookups compare: lower case unless the name was quoted.
    pub key: String,
    /// As it was spelled when declared.
    pub declared: String,
}

impl Name {
    pub fn exact(name: impl Into<String>) -> Self {
        let key = name.into();
        Self { declared: key.clone(), key }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableDef {
    pub id: TableId,
    pub storage: StorageId,
    pub database: Name,
    pub name: Name,
    pub map: BucketMap,
    pub columns: Vec<ColumnDef>,
    /// Above the id of every column that the table ever had.
    pub next_column_id: ColumnId,
    /// None for a NoPI table.
    pub primary_index: Option<PrimaryIndex>,
    pub partitioning: Option<Partitioning>,
    /// A SET table holds no two identical rows.
    pub is_set: bool,
    /// Only for a join index, which is a table that no statement may name.
    pub join_index: Option<JoinIndexQuery>,
    pub checks: Vec<Check>,
    pub indexes: Vec<SecondaryIndex>,
    /// Only if it was defined in Hive's manner.
    pub hive_format: Option<HiveFormat>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnDef {
    pub id: ColumnId,
    pub name: Name,
    pub sql_type: SqlType,
    pub nullable: bool,
    pub default: Option<String>,
    pub identity: Option<Identity>,
    /// The value of this column in rows that were stored before it was added.
    pub fill: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrimaryIndex {
    pub name: Option<Name>,
    pub columns: Vec<ColumnId>,
    pub unique: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: Option<Name>,
    pub condition: String,
}

/// The n-th value of an identity column, from 0, is `start + n * increment`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// GENERATED ALWAYS, as opposed to BY DEFAULT.
    pub always: bool,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycle: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewDef {
    pub database: Name,
    pub name: Name,
    pub columns: Vec<Name>,
    pub query: String,
    /// The database in which the query's unqualified names are looked up.
    pub default_database: String,
    /// Without these, ALTER TABLE would move values under the wrong names.
    pub wildcards: Wildcards,
}

/// What each `*` in a query stood for, by its line and column in the text: the table, if any, and name of each column.
pub type Wildcards = std::collections::BTreeSet<((u64, u64), Vec<(Option<String>, String)>)>;

/// The query whose rows a join index holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinIndexQuery {
    pub query: String,
    /// The database in which the query's unqualified names are looked up.
    pub default_database: String,
    pub tables: Vec<TableId>,
}

impl ColumnDef {
    pub fn field(&self) -> Field {
        self.sql_type.field(&self.name.key, self.nullable)
    }

    pub fn stored(&self) -> StoredColumn {
        StoredColumn { id: self.id, sql_type: self.sql_type, fill: self.fill.clone() }
    }
}

impl TableDef {
    pub fn qualified_name(&self) -> String {
        format!("{}.{}", self.database, self.name)
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns.iter().map(ColumnDef::field).collect::<Vec<_>>()))
    }

    pub fn position_of(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|candidate| candidate.name.key == column)
    }

    /// Where the primary index columns stand among the table's; empty for a NoPI table.
    pub fn primary_index_positions(&self) -> Vec<usize> {
        self.primary_index.as_ref().map(|index| self.positions_of(&index.columns)).unwrap_or_default()
    }

    pub fn uniqueness(&self) -> Uniqueness {
        match &self.primary_index {
            Some(index) if index.unique => Uniqueness::PrimaryIndex,
            Some(_) if self.is_set => Uniqueness::WholeRow,
            _ => Uniqueness::None,
        }
    }

    pub fn layout(&self) -> Layout {
        Layout {
            storage: self.storage,
            table_name: self.qualified_name(),
            columns: self.columns.iter().map(ColumnDef::stored).collect(),
            primary_index: self.primary_index.as_ref().map(|index| index.columns.clone()).unwrap_or_default(),
            partitions: self.partitioning.as_ref().map(Partitioning::kept),
            uniqueness: self.uniqueness(),
            index_keys: self.indexes.iter().filter_map(SecondaryIndex::file_key).collect(),
        }
    }
}
