//! Window functions that need a whole partition, such as `sum(x) OVER (PARTITION BY k)`.
//!
//! DataFusion's operator holds all of its input, and counts none of it. This holds one partition, against the node's
//! query memory. The rows come sorted by partition.

use std::ops::Range;
use std::sync::Arc;

use amphora_core::{Error, Result};
use amphora_functions::to_error;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, WindowExpr};
use futures::{StreamExt, TryStreamExt, stream};

use crate::exchange::evaluate;
use crate::guard::unshared;
use crate::spool::size_bytes;
use crate::{BATCH_ROWS, Batches, Node};

/// For each function's value in each row, while it is computed.
const VALUE_BYTES: usize = 64;

pub fn run(spec: &WindowAggExec, node: &Node, rows: Batches) -> Batches {
    let memory = MemoryConsumer::new("window partition").register(node.task_context.memory_pool());
    let window =
        Window { functions: spec.window_expr().to_vec(), schema: spec.schema(), rows, open: Vec::new(), memory };
    let results = stream::try_unfold(window, |mut window| async move {
        let Some(partitions) = window.next_partitions().await? else { return Ok(None) };
        Ok::<_, Error>(Some((in_batches(window.compute(&partitions)?), window)))
    });
    results.try_flatten().boxed()
}

struct Window {
    functions: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
    rows: Batches,
    /// The rows so far of a partition that may go on.
    open: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Window {
    /// The rows of one or more whole partitions.
    async fn next_partitions(&mut self) -> Result<Option<RecordBatch>> {
        self.memory.resize(self.open.iter().map(|batch| self.cost_bytes(batch)).sum());
        while let Some(batch) = self.rows.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            self.memory.try_grow(self.cost_bytes(&batch)).map_err(to_error)?;
            let Some(start) = self.last_start(&batch)? else {
                self.open.push(batch);
                continue;
            };
            let mut whole = std::mem::replace(&mut self.open, vec![batch.slice(start, batch.num_rows() - start)]);
            whole.push(batch.slice(0, start));
            return Ok(Some(concat_batches(batch.schema_ref(), &whole)?));
        }
        let last = std::mem::take(&mut self.open);
        Ok(last.first().map(|first| concat_batches(first.schema_ref(), &last)).transpose()?)
    }

    /// The batches are copied into one.
    fn cost_bytes(&self, batch: &RecordBatch) -> usize {
        2 * size_bytes(batch) + VALUE_BYTES * self.functions.len() * batch.num_rows()
    }

    /// Where the batch's last partition starts, unless the open one takes up all of it.
    fn last_start(&self, batch: &RecordBatch) -> Result<Option<usize>> {
        let before = self.keys(&self.open.first().unwrap_or(batch).slice(0, 1))?;
        let keys = before.iter().zip(self.keys(batch)?).map(|(before, keys)| concat(&[before, &keys]));
        let partitions = ranges(&keys.collect::<Result<Vec<_>, _>>()?, batch.num_rows() + 1)?;
        Ok(partitions.last().and_then(|last| last.start.checked_sub(1)))
    }

    fn keys(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        evaluate(self.functions[0].partition_by(), rows)
    }

    fn compute(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (partitions, mut columns) = (ranges(&self.keys(rows)?, rows.num_rows())?, rows.columns().to_vec());
        for function in &self.functions {
            let each = partitions.iter().map(|range| function.evaluate(&rows.slice(range.start, range.len())));
            let values = each.collect::<Result<Vec<_>, _>>().map_err(to_error)?;
            columns.push(concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

fn ranges(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    Ok(if keys.is_empty() { std::iter::once(0..rows).collect() } else { partition(keys)?.ranges() })
}

/// A slice of a large batch would be counted, by the next operator, as all of it.
fn in_batches(rows: RecordBatch) -> Batches {
    if rows.num_rows() <= 2 * BATCH_ROWS {
        return stream::iter([Ok(rows)]).boxed();
    }
    let starts = stream::iter((0..rows.num_rows()).step_by(BATCH_ROWS));
    starts.map(move |start| unshared(rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start)))).boxed()
}
