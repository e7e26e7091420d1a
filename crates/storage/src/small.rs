//! Small writes as they are held in memory: row by row, until upkeep makes a segment of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use amphora_core::{ROW_ID_COLUMNS, Result, RowId, StoredColumn, Timestamp, TxnId, Value};
use arrow::array::ArrayRef;
use parking_lot::Mutex;

use crate::columns::{Chunk, Wanted, hash_column, long_column, value_column};
use crate::segment::{FileId, Files, Kind, Segment, SegmentWriter, Shape};
use crate::table::When;

/// One inserted or deleted row.
#[derive(Clone)]
pub(crate) struct Small<T> {
    pub id: RowId,
    pub txn: TxnId,
    pub when: When,
    pub body: T,
}

#[derive(Clone)]
pub(crate) struct Values {
    /// As the table was when the row was written.
    pub columns: Arc<[StoredColumn]>,
    pub values: Arc<[Value]>,
}

/// The segment and position in which a deleted row was last found.
pub(crate) type Home = Arc<Mutex<Option<(FileId, u32)>>>;

pub(crate) type SmallRow = Small<Values>;
pub(crate) type SmallDelete = Small<Home>;

impl Values {
    /// The rows of a chunk that holds the row id and then `columns`.
    pub fn of_rows(chunk: &Chunk, columns: &Arc<[StoredColumn]>) -> Result<Vec<(RowId, Self)>> {
        let row = |(row, id)| {
            let values = chunk.columns[ROW_ID_COLUMNS..].iter().map(|column| Value::from_array(column, row));
            Ok((id, Self { columns: columns.clone(), values: values.collect::<Result<_>>()? }))
        };
        chunk.ids().iter().enumerate().map(row).collect()
    }

    pub fn weight(&self) -> usize {
        let outside = |value: &Value| match value {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        size_of_val(&*self.values) + self.values.iter().map(outside).sum::<usize>()
    }
}

/// What tells an inserted row from a deleted one, when they are turned into columns.
pub(crate) trait Body: Clone {
    const KIND: Kind;

    fn values(&self) -> Option<&Values>;
}

impl Body for Values {
    const KIND: Kind = Kind::Rows;

    fn values(&self) -> Option<&Values> {
        Some(self)
    }
}

impl Body for Home {
    const KIND: Kind = Kind::Deletes;

    fn values(&self) -> Option<&Values> {
        None
    }
}

/// One column's value in each row.
pub(crate) fn values_of<'a, T: Body>(
    rows: &'a [Small<T>],
    column: &'a StoredColumn,
) -> impl Iterator<Item = &'a Value> {
    let mut position = 0;
    rows.iter().map(move |row| {
        let Some(Values { columns, values }) = row.body.values() else { return &column.fill };
        if columns.get(position).is_none_or(|stored| stored.id != column.id) {
            position = columns.iter().position(|stored| stored.id == column.id).unwrap_or(columns.len());
        }
        values.get(position).unwrap_or(&column.fill)
    })
}

pub(crate) fn to_chunk<T: Body>(rows: &[Small<T>], wanted: &[Wanted]) -> Result<Chunk> {
    let column = |wanted: &Wanted| -> Result<ArrayRef> {
        Ok(match wanted {
            Wanted::Partition => long_column(rows.iter().map(|row| row.id.partition)),
            Wanted::Hash => hash_column(rows.iter().map(|row| row.id.hash)),
            Wanted::Uniqueness => long_column(rows.iter().map(|row| row.id.uniqueness)),
            Wanted::Committed => long_column(rows.iter().map(|row| row.when.timestamp().0)),
            Wanted::Data(column) => value_column(column.sql_type, values_of(rows, column))?,
        })
    };
    Ok(Chunk { columns: wanted.iter().map(column).collect::<Result<_>>()?, rows: rows.len() })
}

/// Writes sorted rows as a segment, which is dated if `latest` is given.
pub(crate) fn to_segment<T: Body>(
    files: &Arc<Files>,
    rows: &[Small<T>],
    latest: Option<Timestamp>,
) -> Result<Option<Arc<Segment>>> {
    let bodies = || rows.iter().filter_map(|row| row.body.values());
    let mut shapes: Vec<_> = bodies().map(|body| &body.columns).collect();
    shapes.dedup_by(|a, b| Arc::ptr_eq(a, b));
    let columns = union(shapes.into_iter().flat_map(|columns| columns.iter()));
    let nullable = columns.iter().map(|column| values_of(rows, column).any(|value| *value == Value::Null)).collect();

    let mut wanted = Wanted::list(&columns, true);
    wanted.extend(latest.map(|_| Wanted::Committed));
    let mut writer = SegmentWriter::new(files, Shape { kind: T::KIND, columns, nullable, latest });
    for block in rows.chunks(files.options.rows_per_block(rows.len(), bodies().map(Values::weight).sum())) {
        writer.push(to_chunk(block, &wanted)?)?;
    }
    writer.finish()
}

/// Each column once, in the order of their ids.
pub(crate) fn union<'a>(columns: impl Iterator<Item = &'a StoredColumn>) -> Vec<StoredColumn> {
    let mut by_id = BTreeMap::new();
    by_id.extend(columns.map(|column| (column.id, column)));
    by_id.into_values().cloned().collect()
}
