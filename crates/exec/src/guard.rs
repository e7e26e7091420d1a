//! Makes DataFusion's operators safe to run beside other people's work.
//!
//! Some can work for long without reading a source, and so without yielding. Others fail when they outgrow their
//! memory, or do not count it, and are run in steps that fit instead.

use std::fmt;
use std::sync::Arc;

use amphora_core::{Error, Result};
use amphora_functions::{from_error, to_error};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result as DfResult};
use datafusion::execution::memory_pool::UnboundedMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::bynet::Packet;
use crate::nested_loop::NestedLoop;
use crate::pipeline::{Pipeline, Wishes};
use crate::source::{one_partition, to_datafusion, with_schema, yielding};
use crate::top::Top;
use crate::{Batches, Node, PhysicalExpr, Plan, window};

pub fn guard(plan: Plan, node: &Arc<Node>) -> Transformed<Plan> {
    if !(Pipeline::takes(&plan)
        || plan.is::<NestedLoopJoinExec>()
        || plan.is::<CrossJoinExec>()
        || plan.is::<RecursiveQueryExec>()
        || plan.is::<WindowAggExec>()
        || plan.is::<SortExec>() && plan.fetch().is_some())
    {
        return Transformed::no(plan);
    }
    Transformed::yes(Arc::new(GuardedExec::new(plan, node.clone())))
}

struct GuardedExec {
    inner: Plan,
    node: Arc<Node>,
    properties: Arc<PlanProperties>,
}

impl GuardedExec {
    fn new(inner: Plan, node: Arc<Node>) -> Self {
        let properties = match inner.is::<SortExec>() || inner.is::<WindowAggExec>() || inner.is::<FilterExec>() {
            true => inner.properties().clone(),
            // A join that spills loses the order of its probe side.
            false => one_partition(EquivalenceProperties::new(inner.schema())),
        };
        Self { properties, inner, node }
    }
}

impl ExecutionPlan for GuardedExec {
    fn name(&self) -> &str {
        "GuardedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.inner]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExpr) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> DfResult<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0), self.node.clone())))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let rows = Pipeline { node: self.node.clone(), context }.rows(&self.inner, Wishes::default());
        Ok(to_datafusion(self.schema(), rows.map_err(from_error)?))
    }
}

pub fn unwrapped(plan: &Plan) -> &Plan {
    plan.downcast_ref::<GuardedExec>().map_or(plan, |guarded| &guarded.inner)
}

/// Runs an operator that is no part of a [`Pipeline`].
pub fn safely(plan: &Plan, node: &Arc<Node>, context: &Arc<TaskContext>) -> DfResult<Batches> {
    let rows_of = |plan: &Plan| Ok::<_, DataFusionError>(plan.execute(0, context.clone())?.map_err(to_error).boxed());
    Ok(yielding(if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        let (build, probe) = (rows_of(join.left())?, rows_of(join.right())?);
        NestedLoop::new(join, node.clone()).run(build, probe).try_flatten_stream().boxed()
    } else if let Some((sort, count)) = plan.downcast_ref::<SortExec>().zip(plan.fetch()) {
        let top = Top { input: sort.input().clone(), order: sort.expr().clone(), count, node: node.clone() };
        top.run(rows_of(sort.input())?).try_flatten_stream().boxed()
    } else if let Some(spec) = plan.downcast_ref::<WindowAggExec>() {
        window::run(spec, node, rows_of(spec.input())?)
    } else {
        rows_of(plan)?
    }))
}

impl fmt::Debug for GuardedExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl DisplayAs for GuardedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// For a step whose input is known to fit in memory.
pub fn without_memory_limit(node: &Node) -> Arc<TaskContext> {
    let memory_pool = Arc::new(UnboundedMemoryPool::default());
    let runtime = Arc::new(RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&node.task_context.runtime_env()) });
    let config = node.task_context.session_config().clone();
    Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime))
}

/// A copy that keeps no other rows' values alive.
pub fn unshared(rows: RecordBatch) -> Result<RecordBatch> {
    let schema = rows.schema();
    with_schema(Packet::Encoded(Packet::Decoded(rows).encode()?).decode()?, &schema)
}

/// A plan that yields `rows` in place of the plan they came from.
pub fn replay(like: &Plan, rows: Batches) -> DfResult<Plan> {
    struct Once(SchemaRef, Mutex<Option<Batches>>);

    impl fmt::Debug for Once {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("Once")
        }
    }

    impl PartitionStream for Once {
        fn schema(&self) -> &SchemaRef {
            &self.0
        }

        fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
            let spent = || stream::iter([Err(Error::internal("a step read its input twice"))]).boxed();
            to_datafusion(self.0.clone(), self.1.lock().take().unwrap_or_else(spent))
        }
    }

    let input = Arc::new(Once(like.schema(), Mutex::new(Some(rows))));
    Ok(Arc::new(StreamingTableExec::try_new(like.schema(), vec![input], None, [], false, None)?))
}
