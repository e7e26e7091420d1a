//! Makes DataFusion's joins safe to run beside other people's work.
//!
//! Its hash join fails when the build side outgrows memory. Ours holds the build side first, and
//! hands it over only if it fits. Otherwise both sides are split by the hash of their keys into spool
//! files, and each pair of files is joined in the same way. Rows that splitting cannot separate,
//! because they share a key, are sorted and merged.

use std::fmt;
use std::sync::Arc;

use amphora_core::{Error, Result, row_hashes};
use amphora_functions::{from_error, to_error};
use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::execution::memory_pool::{MemoryConsumer, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::bynet::Packet;
use crate::exchange::{Splitter, evaluate};
use crate::source::{one_partition, to_datafusion, with_schema, yielding};
use crate::spool::{Spool, size_bytes};
use crate::{Batches, Node, PhysicalExpr, Plan};

const PART_BITS: u32 = 4;
const MOST_SPLITS: u32 = 3;
/// The hash table's bytes for each row, beside the row itself.
const ENTRY_BYTES: usize = 32;

type DfResult<T> = Result<T, DataFusionError>;

/// Wraps the operators that can work for long without reading a source, and so without yielding.
pub fn guard(plan: Plan, node: &Arc<Node>) -> Transformed<Plan> {
    if !(plan.is::<HashJoinExec>()
        || plan.is::<NestedLoopJoinExec>()
        || plan.is::<CrossJoinExec>()
        || plan.is::<RecursiveQueryExec>())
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
    /// Promises no order: a join that spills loses the order of its probe side.
    fn new(inner: Plan, node: Arc<Node>) -> Self {
        Self { properties: one_partition(EquivalenceProperties::new(inner.schema())), inner, node }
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
        let rows_of =
            |plan: &Plan| Ok::<_, DataFusionError>(plan.execute(0, context.clone())?.map_err(to_error).boxed());
        let rows = match self.inner.downcast_ref::<HashJoinExec>() {
            // NOT IN must see every NULL of the other side, so it cannot be split.
            Some(join) if !join.null_aware => {
                let (build, probe) = (rows_of(join.left())?, rows_of(join.right())?);
                let join = Join { spec: Arc::new(join.builder().build()?), node: self.node.clone(), splits: 0 };
                join.run(build, probe).try_flatten_stream().boxed()
            }
            _ => rows_of(&self.inner)?,
        };
        Ok(to_datafusion(self.schema(), yielding(rows)))
    }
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

#[derive(Clone)]
struct Join {
    spec: Arc<HashJoinExec>,
    node: Arc<Node>,
    /// How often these rows have been split already.
    splits: u32,
}

impl Join {
    fn run(self, mut build: Batches, probe: Batches) -> BoxFuture<'static, Result<Batches>> {
        async move {
            let pool = self.node.task_context.memory_pool().clone();
            let memory = MemoryConsumer::new("hash join").register(&pool);
            let limit = self.node.query_memory_bytes;
            let mut held = Vec::new();
            while let Some(batch) = build.try_next().await? {
                // The join copies the batches into one. It leaves room for sorts and groupings, which shrink to fit.
                let bytes = 2 * size_bytes(&batch) + ENTRY_BYTES * batch.num_rows();
                let room = if pool.reserved() < limit / 2 { limit / 3 } else { limit / 16 };
                held.push(Ok(batch));
                if memory.size() + bytes > room || memory.try_grow(bytes).is_err() {
                    drop(memory);
                    return self.spill(stream::iter(held).chain(build).boxed(), probe).await;
                }
            }
            drop(build);
            let rows = self.hash(stream::iter(held).boxed(), probe).map_err(to_error)?.map_err(to_error);
            Ok(rows.chain(stream::once(async move { drop(memory) }).filter_map(|()| async { None })).boxed())
        }
        .boxed()
    }

    fn hash(&self, build: Batches, probe: Batches) -> DfResult<SendableRecordBatchStream> {
        let inputs = vec![replay(self.spec.left(), build)?, replay(self.spec.right(), probe)?];
        let join = self.spec.builder().with_new_children(inputs)?.reset_state().build_exec()?;
        // Its memory is reserved already.
        let shared = &self.node.task_context;
        let memory_pool = Arc::new(UnboundedMemoryPool::default());
        let runtime = Arc::new(RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&shared.runtime_env()) });
        let config = shared.session_config().clone();
        join.execute(0, Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime)))
    }

    async fn spill(self, build: Batches, probe: Batches) -> Result<Batches> {
        if self.splits == MOST_SPLITS {
            return self.merge(build, probe).map_err(to_error);
        }
        let (build_keys, probe_keys): (Vec<_>, Vec<_>) = self.spec.on().iter().cloned().unzip();
        let build_parts = self.split(build, self.spec.left().schema(), &build_keys).await?;
        let probe_parts = self.split(probe, self.spec.right().schema(), &probe_keys).await?;
        let deeper = Self { splits: self.splits + 1, ..self };
        let pairs = stream::iter(build_parts.into_iter().zip(probe_parts));
        Ok(pairs.then(move |(build, probe)| deeper.clone().run(build, probe)).try_flatten().boxed())
    }

    async fn split(&self, mut rows: Batches, schema: SchemaRef, keys: &[PhysicalExpr]) -> Result<Vec<Batches>> {
        let create = |_| Spool::create(&self.node.scratch_dir);
        let mut parts = (0..1 << PART_BITS).map(create).collect::<Result<Vec<_>>>()?;
        let mut splitter = Splitter::new(schema.clone(), parts.len());
        let mut store = |batches: Vec<(usize, RecordBatch)>| {
            batches.into_iter().try_for_each(|(part, batch)| parts[part].push(&Packet::Decoded(batch).encode()?))
        };
        while let Some(batch) = rows.try_next().await? {
            // The low bits, since the high ones chose this AMP.
            let part = |hash: u32| (hash >> (self.splits * PART_BITS)) as usize % (1 << PART_BITS);
            let hashes = row_hashes(&evaluate(keys, &batch)?, batch.num_rows())?;
            store(splitter.push(&batch, hashes.into_iter().map(part))?)?;
        }
        store(splitter.finish()?)?;
        let read = |mut part: Spool| {
            let schema = schema.clone();
            let packets = stream::iter(std::iter::from_fn(move || part.pop().transpose()));
            yielding(packets.map(move |bytes| with_schema(Packet::Encoded(bytes?).decode()?, &schema)).boxed())
        };
        Ok(parts.into_iter().map(read).collect())
    }

    fn merge(&self, build: Batches, probe: Batches) -> DfResult<Batches> {
        let spec = &self.spec;
        let sorted = |like: &Plan, rows, keys: Vec<PhysicalExpr>| {
            let order = LexOrdering::new(keys.into_iter().map(PhysicalSortExpr::new_default));
            let order = order.ok_or_else(|| from_error(Error::internal("a hash join has no keys")))?;
            Ok::<Plan, DataFusionError>(Arc::new(SortExec::new(order, replay(like, rows)?)))
        };
        let (build_keys, probe_keys) = spec.on().iter().cloned().unzip();
        let join = SortMergeJoinExec::try_new(
            sorted(spec.left(), build, build_keys)?,
            sorted(spec.right(), probe, probe_keys)?,
            spec.on().to_vec(),
            spec.filter().cloned(),
            *spec.join_type(),
            vec![SortOptions::default(); spec.on().len()],
            spec.null_equality(),
        )?;
        let (projection, schema) = (spec.projection.clone(), spec.schema());
        let rows = join.execute(0, self.node.task_context.clone())?.map_err(to_error);
        let project = move |batch: RecordBatch| match &projection {
            Some(columns) => with_schema(batch.project(columns)?, &schema),
            None => with_schema(batch, &schema),
        };
        Ok(rows.map(move |batch| project(batch?)).boxed())
    }
}

/// A plan that yields `rows` in place of the plan they came from.
fn replay(like: &Plan, rows: Batches) -> DfResult<Plan> {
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
            let spent = || stream::iter([Err(Error::internal("a join read its input twice"))]).boxed();
            to_datafusion(self.0.clone(), self.1.lock().take().unwrap_or_else(spent))
        }
    }

    let input = Arc::new(Once(like.schema(), Mutex::new(Some(rows))));
    Ok(Arc::new(StreamingTableExec::try_new(like.schema(), vec![input], None, [], false, None)?))
}
