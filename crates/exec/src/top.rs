//! ORDER BY with a LIMIT, in bounded memory.
//!
//! DataFusion's operator cannot spill, and keeps alive all the text of every batch that one of its rows came from.
//! So it is run in rounds, each over the best rows so far and a few more batches, and the winners are copied out.
//! If they grow too many for that, what is left is sorted in full.

use std::sync::Arc;

use amphora_core::Result;
use amphora_functions::to_error;
use arrow::array::RecordBatch;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt, stream};

use crate::guard::{replay, unshared, without_memory_limit};
use crate::memory::assured_bytes;
use crate::spool::size_bytes;
use crate::{Batches, Node, Plan};

pub struct Top {
    pub input: Plan,
    pub order: LexOrdering,
    pub count: usize,
    pub node: Arc<Node>,
}

impl Top {
    pub async fn run(self, mut rows: Batches) -> Result<Batches> {
        let round_bytes = assured_bytes(self.node.query_memory_bytes) / 2;
        let mut best = Vec::new();
        while best.iter().map(size_bytes).sum::<usize>() <= round_bytes / 2 {
            let mut bytes = 0;
            while bytes < round_bytes {
                let Some(batch) = rows.try_next().await? else { return self.select(best) };
                bytes += batch.get_array_memory_size();
                best.push(batch);
            }
            best = self.select(best)?.map(|batch| unshared(batch?)).try_collect().await?;
        }
        let sort = self.sort(stream::iter(best).map(Ok).chain(rows).boxed())?;
        let first = GlobalLimitExec::new(Arc::new(sort), 0, Some(self.count));
        Ok(first.execute(0, self.node.task_context.clone()).map_err(to_error)?.map_err(to_error).boxed())
    }

    fn sort(&self, rows: Batches) -> Result<SortExec> {
        Ok(SortExec::new(self.order.clone(), replay(&self.input, rows).map_err(to_error)?))
    }

    /// The first `count` of these rows, in order.
    fn select(&self, candidates: Vec<RecordBatch>) -> Result<Batches> {
        // DataFusion makes room for as many rows as it is asked for.
        let count = self.count.min(candidates.iter().map(RecordBatch::num_rows).sum());
        if count == 0 {
            return Ok(stream::empty().boxed());
        }
        let sort = self.sort(stream::iter(candidates).map(Ok).boxed())?.with_fetch(Some(count));
        Ok(sort.execute(0, without_memory_limit(&self.node)).map_err(to_error)?.map_err(to_error).boxed())
    }
}
