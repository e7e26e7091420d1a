//! What the planner and the size views ask about a table. It comes from footers, and from a few pages.

use amphora_core::{Result, StoredColumn, Timestamp, Value};
use serde::{Deserialize, Serialize};

use crate::DistinctSketch;
use crate::columns::value_column;
use crate::segment::Footer;
use crate::small::values_of;
use crate::table::Version;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableStatistics {
    /// Exactly those that the view sees.
    pub rows: u64,
    /// The size of the files, deletes included, and of the values in small writes.
    pub bytes: u64,
    /// In the order asked for.
    pub columns: Vec<ColumnStatistics>,
}

/// These still count deleted rows until upkeep removes them, so they are bounds and estimates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnStatistics {
    /// None if there is no value. NaN is left out, and long strings may be cut.
    pub min: Option<Value>,
    pub max: Option<Value>,
    pub nulls: u64,
    pub distinct: DistinctSketch,
    /// Values that fill much of the column, each with about how many rows hold it.
    pub frequent: Vec<(Value, u64)>,
}

impl TableStatistics {
    /// Adds another AMP's share of the table.
    pub fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.bytes += other.bytes;
        self.columns.resize_with(self.columns.len().max(other.columns.len()), ColumnStatistics::default);
        self.columns.iter_mut().zip(&other.columns).for_each(|(ours, theirs)| ours.merge(theirs));
    }

    pub(crate) fn of(version: &Version, snapshot: Timestamp, columns: &[StoredColumn]) -> Result<Self> {
        let live = version.live(snapshot)?;
        let mut rows = live.rows.len() as u64;
        let mut statistics = vec![ColumnStatistics::default(); columns.len()];
        for part in &live.parts {
            let count = part.count()?;
            rows += count;
            for (column, statistics) in columns.iter().zip(&mut statistics).filter(|_| count > 0) {
                match part.part.segment.summary(column.id)? {
                    Some(summary) => statistics.merge(summary),
                    None if column.fill == Value::Null => statistics.nulls += count,
                    None => statistics.add_values(column, &[&column.fill])?,
                }
            }
        }
        for (column, statistics) in columns.iter().zip(&mut statistics) {
            statistics.add_values(column, &values_of(&live.rows, column).collect::<Vec<_>>())?;
            statistics.nulls = statistics.nulls.min(rows);
            if statistics.distinct.estimate() < rows / 10 * 9 {
                statistics.frequent = live.frequent_values(column, rows)?;
            }
        }
        let in_files: u64 = version.parts().map(|part| part.segment.entry.file_bytes).sum();
        let recorded =
            version.rows.iter().map(|row| postcard::experimental::serialized_size(&(row.id, &row.body.values)));
        let bytes = in_files + recorded.flatten().sum::<usize>() as u64;
        Ok(Self { rows, bytes, columns: statistics })
    }
}

impl ColumnStatistics {
    pub(crate) fn of_segment(footer: &Footer, columns: &[StoredColumn]) -> Vec<Self> {
        let positions = amphora_core::ROW_ID_COLUMNS..;
        let summarize = |((position, column), sketch): ((usize, &StoredColumn), &DistinctSketch)| {
            let mut summary = Self { distinct: sketch.clone(), ..Self::default() };
            for bounds in footer.blocks().map(|block| footer.bounds(block, position, column.sql_type)) {
                summary.nulls += bounds.nulls;
                bounds.min.iter().chain(&bounds.max).for_each(|value| summary.widen(value));
            }
            summary
        };
        positions.zip(columns).zip(&footer.directory.sketches).map(summarize).collect()
    }

    fn merge(&mut self, other: &Self) {
        other.min.iter().chain(&other.max).for_each(|value| self.widen(value));
        self.nulls += other.nulls;
        self.distinct.merge(&other.distinct);
        for (value, rows) in &other.frequent {
            match self.frequent.iter_mut().find(|(known, _)| known == value) {
                Some((_, known)) => *known += rows,
                None => self.frequent.push((value.clone(), *rows)),
            }
        }
    }

    fn add_values(&mut self, column: &StoredColumn, values: &[&Value]) -> Result<()> {
        for value in values {
            if **value == Value::Null { self.nulls += 1 } else { self.widen(value) }
        }
        self.distinct.add(&value_column(column.sql_type, values.iter().copied())?);
        Ok(())
    }

    fn widen(&mut self, value: &Value) {
        if matches!(value, Value::Float(float) if float.is_nan()) {
            return;
        }
        if self.min.as_ref().is_none_or(|min| value < min) {
            self.min = Some(value.clone());
        }
        if self.max.as_ref().is_none_or(|max| value > max) {
            self.max = Some(value.clone());
        }
    }
}
