//! A hash join that finishes however large its inputs are.
//!
//! The build side is held first, and joined in memory only if it fits: by [`probe`] if the keys are whole numbers, and
//! by DataFusion if not. Otherwise both sides are split by the hash of their keys into spool files, and each pair of
//! files is joined in the same way. Rows that splitting cannot separate, because they share a key, are sorted and merged.

mod probe;
mod table;

use std::sync::Arc;

use amphora_core::{Error, Result, row_hashes};
use amphora_functions::{from_error, to_error};
use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, JoinType, NullEquality, Result as DfResult};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use self::probe::Prober;
use self::table::{Keys, Table};
use crate::bynet::Packet;
use crate::exchange::{Splitter, evaluate};
use crate::guard::{replay, without_memory_limit};
use crate::interrupt::watchful;
use crate::memory::assured_bytes;
use crate::pipeline::{KeyTest, column_of, one_batch};
use crate::source::{with_schema, yielding};
use crate::spool::{Spool, size_bytes};
use crate::{Batches, Node, PhysicalExpr, Plan};

const PART_BITS: u32 = 4;
const MOST_SPLITS: u32 = 3;
/// The hash table's bytes for each row, beside the row itself.
const ENTRY_BYTES: usize = 40;

/// A join's build side, from its first row either way.
pub enum Held {
    Whole(Batches, MemoryReservation),
    TooLarge(Batches),
}

/// Reads a build side into memory, unless it turns out not to fit.
pub async fn hold(node: &Node, mut build: Batches) -> Result<Held> {
    let (pool, limit) = (node.task_context.memory_pool(), node.query_memory_bytes);
    let memory = MemoryConsumer::new("join").register(pool);
    let mut held = Vec::new();
    while let Some(batch) = build.try_next().await? {
        // The join copies the batches into one. It leaves room for sorts and groupings, which shrink to fit.
        let bytes = 2 * size_bytes(&batch) + ENTRY_BYTES * batch.num_rows();
        let share = if pool.reserved() < limit / 2 { limit / 3 } else { limit / 16 };
        held.push(Ok(batch));
        if memory.size() + bytes > share.max(assured_bytes(limit)) || memory.try_grow(bytes).is_err() {
            return Ok(Held::TooLarge(stream::iter(held).chain(build).boxed()));
        }
    }
    Ok(Held::Whole(stream::iter(held).boxed(), memory))
}

/// Keeps `memory` until the last row.
pub fn keeping(memory: impl Send + 'static, rows: Batches) -> Batches {
    rows.chain(stream::once(async move { drop(memory) }).filter_map(|()| async { None })).boxed()
}

#[derive(Clone)]
pub struct Join {
    spec: Arc<HashJoinExec>,
    node: Arc<Node>,
    /// How often these rows have been split already.
    splits: u32,
}

impl Join {
    pub fn new(spec: &HashJoinExec, node: Arc<Node>) -> Result<Self> {
        let spec = spec.builder().with_filter(spec.filter().map(watchful)).build().map_err(to_error)?;
        Ok(Self { spec: Arc::new(spec), node, splits: 0 })
    }

    fn run(self, build: Batches, probe: Batches) -> BoxFuture<'static, Result<Batches>> {
        async move {
            match hold(&self.node, build).await? {
                Held::Whole(build, memory) => self.in_memory(self.gather(build).await?, memory, probe),
                Held::TooLarge(build) => self.spill(build, probe).await,
            }
        }
        .boxed()
    }

    pub async fn gather(&self, build: Batches) -> Result<RecordBatch> {
        one_batch(&self.spec.left().schema(), &build.try_collect::<Vec<_>>().await?)
    }

    /// What a probe row must pass to make any difference.
    pub fn key_tests(&self, build: &RecordBatch) -> Result<Vec<KeyTest>> {
        use JoinType::*;
        let spec = &self.spec;
        if matches!(spec.join_type(), Right | Full | RightAnti | RightMark)
            || spec.null_equality() == NullEquality::NullEqualsNull
        {
            return Ok(Vec::new());
        }
        let plain = spec
            .on()
            .iter()
            .filter_map(|(key, probed)| Some((key.clone(), column_of(probed, &spec.right().schema())?)));
        let (keys, columns): (Vec<_>, Vec<_>) = plain.unzip();
        Ok(columns
            .into_iter()
            .zip(evaluate(&keys, build)?)
            .filter_map(|(column, keys)| KeyTest::new(column, &keys))
            .collect())
    }

    pub fn in_memory(&self, build: RecordBatch, memory: MemoryReservation, probe: Batches) -> Result<Batches> {
        let is_whole = |key: &PhysicalExpr| key.data_type(build.schema_ref()).is_ok_and(|key| Keys::can_hold(&key));
        let rows = if self.spec.on().iter().all(|(key, _)| is_whole(key))
            && self.spec.null_equality() == NullEquality::NullEqualsNothing
            && build.num_rows() <= Table::MOST_ROWS
        {
            Prober::new(self.spec.clone(), build)?.run(probe)
        } else {
            self.hash(stream::iter([Ok(build)]).boxed(), probe).map_err(to_error)?.map_err(to_error).boxed()
        };
        Ok(keeping(memory, rows))
    }

    fn hash(&self, build: Batches, probe: Batches) -> DfResult<SendableRecordBatchStream> {
        let inputs = vec![replay(self.spec.left(), build)?, replay(self.spec.right(), probe)?];
        let join = self.spec.builder().with_new_children(inputs)?.reset_state().build_exec()?;
        // Its memory is reserved already.
        join.execute(0, without_memory_limit(&self.node))
    }

    pub async fn spill(self, build: Batches, probe: Batches) -> Result<Batches> {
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
            store(splitter.push(&batch, hashes.into_iter().map(part), |_, _| ())?)?;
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
