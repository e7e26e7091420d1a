//! What every part of Amphora agrees on: ids, types, errors, table definitions, and where a row lives.

pub mod commit;
mod error;
mod hash_map;
mod hive;
mod ids;
mod index;
mod layout;
pub mod partition;
mod row_hash;
mod row_id;
mod table;
mod types;
mod value;

pub use error::{Code, Error, ErrorReport, Result};
pub use hash_map::{BucketMap, MAX_AMPS};
pub use hive::HiveFormat;
pub use ids::{AmpId, ClusterId, ColumnId, Epoch, StatementNo, StorageId, TableId, Timestamp, TxnId};
pub use index::{IndexKind, MAX_SECONDARY_INDEXES, SecondaryIndex, UniqueOrigin};
pub use layout::{Layout, StoredColumn, Uniqueness};
pub use row_hash::{Bucket, HashFamily, RowHash, row_hashes};
pub use row_id::{ROW_ID_COLUMNS, RowId, UniquenessRange, row_id_fields};
pub use table::{
    Check, ColumnDef, DEFAULT_DATABASE, Identity, JoinIndexQuery, MAX_COLUMNS, MAX_PRIMARY_INDEX_COLUMNS, Name,
    PrimaryIndex, SYSTEM_DATABASE, TableDef, ViewDef, Wildcards,
};
pub use types::{DEFAULT_DECIMAL_SCALE, MAX_DECIMAL_DIGITS, SqlType, UTC};
pub use value::Value;
