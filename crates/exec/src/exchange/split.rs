//! Deals the rows of batches out to several destinations.

use amphora_core::Result;
use amphora_functions::to_error;
use amphora_storage::Selection;
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{BatchCoalescer, take_arrays};
use arrow::datatypes::SchemaRef;

use crate::{BATCH_ROWS, PhysicalExpr};

/// Bounds what is held back for one destination when rows are wide.
const HELD_BYTES: usize = 1 << 20;

/// Gathers each destination's rows into batches of a useful size.
pub struct Splitter {
    destinations: Vec<(BatchCoalescer, usize)>,
}

impl Splitter {
    pub fn new(schema: SchemaRef, destinations: usize) -> Self {
        Self { destinations: (0..destinations).map(|_| (BatchCoalescer::new(schema.clone(), BATCH_ROWS), 0)).collect() }
    }

    /// Takes a destination for each row, and returns the batches that are now full. `narrow` may drop some of a
    /// destination's rows.
    pub fn push(
        &mut self,
        batch: &RecordBatch,
        destinations: impl Iterator<Item = usize>,
        narrow: impl Fn(usize, &mut Selection),
    ) -> Result<Vec<(usize, RecordBatch)>> {
        let row_bytes = crate::spool::size_bytes(batch) / batch.num_rows().max(1);
        for (destination, mut rows) in members((0..).zip(destinations), self.destinations.len()) {
            narrow(destination, &mut rows);
            let rows = pick(batch, rows)?;
            let (held, held_bytes) = &mut self.destinations[destination];
            *held_bytes += rows.num_rows() * row_bytes;
            held.push_batch(rows)?;
            if *held_bytes >= HELD_BYTES {
                held.finish_buffered_batch()?;
            }
        }
        Ok(self.completed())
    }

    pub fn finish(mut self) -> Result<Vec<(usize, RecordBatch)>> {
        self.destinations.iter_mut().try_for_each(|(held, _)| held.finish_buffered_batch())?;
        Ok(self.completed())
    }

    fn completed(&mut self) -> Vec<(usize, RecordBatch)> {
        let mut completed = Vec::new();
        for (destination, (held, held_bytes)) in self.destinations.iter_mut().enumerate() {
            while let Some(batch) = held.next_completed_batch() {
                *held_bytes = 0;
                completed.push((destination, batch));
            }
        }
        completed
    }
}

/// The rows of each group that has any, given rows and their groups in the order wanted.
pub fn rows_by_group(
    batch: &RecordBatch,
    groups: impl Iterator<Item = (u32, usize)>,
    group_count: usize,
) -> Result<Vec<(usize, RecordBatch)>> {
    members(groups, group_count).map(|(group, rows)| Ok((group, pick(batch, rows)?))).collect()
}

fn members(groups: impl Iterator<Item = (u32, usize)>, group_count: usize) -> impl Iterator<Item = (usize, Selection)> {
    let mut members = vec![Vec::with_capacity(groups.size_hint().0 / group_count * 9 / 8); group_count];
    for (row, group) in groups {
        members[group].push(row);
    }
    members.into_iter().map(Selection::Rows).enumerate().filter(|(_, rows)| !rows.is_empty())
}

fn pick(batch: &RecordBatch, rows: Selection) -> Result<RecordBatch> {
    match rows {
        Selection::Rows(rows) if rows.len() < batch.num_rows() => {
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            let columns = take_arrays(batch.columns(), &UInt32Array::from(rows), None)?;
            Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
        }
        _ => Ok(batch.clone()),
    }
}

pub fn evaluate(exprs: &[PhysicalExpr], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let column = |expr: &PhysicalExpr| expr.evaluate(batch)?.into_array(batch.num_rows());
    exprs.iter().map(|expr| column(expr).map_err(to_error)).collect()
}
