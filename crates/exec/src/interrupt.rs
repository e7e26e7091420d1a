//! Stops a join that tests pair after pair and finds none.
//!
//! Dropping a task stops it when it next yields, but such a join gives no rows and reads few, so it may not yield for
//! hours. All that it does meanwhile is evaluate its condition. So the condition looks at whether its task is still
//! wanted, and hands the thread's other tasks to another thread once it has kept them waiting.

use std::cell::Cell;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use amphora_core::{Code, Error};
use amphora_functions::from_error;
use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_plan::joins::utils::JoinFilter;
use tokio_util::sync::CancellationToken;

use crate::PhysicalExpr;

const LONGEST_TURN: Duration = Duration::from_millis(100);

struct Task {
    abandoned: CancellationToken,
    resumed: Cell<Instant>,
}

tokio::task_local! {
    static TASK: Task;
}

/// Runs a task of the compute threads, whose joins fail once `abandoned` is cancelled.
pub async fn interruptible<T>(abandoned: CancellationToken, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    let timed = std::future::poll_fn(|context| {
        TASK.with(|task| task.resumed.set(Instant::now()));
        work.as_mut().poll(context)
    });
    TASK.scope(Task { abandoned, resumed: Cell::new(Instant::now()) }, timed).await
}

pub fn watchful(filter: &JoinFilter) -> JoinFilter {
    let condition = Arc::new(Watchful([filter.expression().clone()]));
    JoinFilter::new(condition, filter.column_indices().to_vec(), filter.schema().clone())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Watchful([PhysicalExpr; 1]);

impl datafusion::physical_plan::PhysicalExpr for Watchful {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let evaluate = || self.0[0].evaluate(batch);
        match TASK.try_with(|task| (task.abandoned.is_cancelled(), task.resumed.get().elapsed())) {
            Ok((true, _)) => Err(from_error(Error::new(Code::Cancelled, "the statement was stopped"))),
            Ok((false, turn)) if turn > LONGEST_TURN => tokio::task::block_in_place(evaluate),
            _ => evaluate(),
        }
    }

    fn return_field(&self, input: &Schema) -> Result<FieldRef> {
        self.0[0].return_field(input)
    }

    fn children(&self) -> Vec<&PhysicalExpr> {
        self.0.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<PhysicalExpr>) -> Result<PhysicalExpr> {
        Ok(Arc::new(Self([children.swap_remove(0)])))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0[0].fmt_sql(f)
    }
}

impl fmt::Display for Watchful {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0[0].fmt(f)
    }
}
