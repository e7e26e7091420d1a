//! What a table keeps of a Hive-style definition. Its rows are stored like any other table's.

use serde::{Deserialize, Serialize};

use crate::{ColumnId, DEFAULT_DATABASE, IndexKind, SecondaryIndex, TableDef};

/// How the text files of LOAD DATA and INSERT OVERWRITE DIRECTORY are laid out. Every byte here is ASCII.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HiveFormat {
    pub field_end: u8,
    /// Between the items of an array.
    pub item_end: u8,
    pub escape: Option<u8>,
    pub null: String,
    /// What STORED AS says, unless it is TEXTFILE.
    pub binary_format: Option<String>,
}

impl Default for HiveFormat {
    fn default() -> Self {
        Self { field_end: 1, item_end: 2, escape: None, null: "\\N".to_owned(), binary_format: None }
    }
}

/// Columns that no table has, which a read may ask for to learn where its rows are kept.
impl ColumnId {
    /// Text: the path of the row's segment.
    pub const SEGMENT: Self = Self(u32::MAX);
    /// A BIGINT: the row's place in it, from 0.
    pub const POSITION: Self = Self(u32::MAX - 1);
}

impl TableDef {
    /// The name under which a Hive index can be read as a table.
    pub fn index_table_name(&self, index: &SecondaryIndex) -> Option<String> {
        let name = index.name.as_ref().filter(|_| matches!(index.kind, IndexKind::Hive { .. }))?;
        let database = if self.database.key == DEFAULT_DATABASE { "default" } else { &self.database.key };
        Some(format!("{database}__{}_{name}__", self.name))
    }
}
