//! A join with no equal keys, which tests every pair of rows.
//!
//! DataFusion's own way of spilling one is not used: it reads the first input twice, though rows from another node
//! come only once, and it can lose the unmatched rows of the second. Instead both inputs are spooled, and the one whose
//! rows may come out unmatched is held a block at a time, each block meeting all of the other.

use std::sync::Arc;

use amphora_core::{Error, Result};
use amphora_functions::to_error;
use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType::{self, Full, Left, Right, RightAnti, RightMark, RightSemi};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};

use crate::bynet::Packet;
use crate::guard::{replay, without_memory_limit};
use crate::interrupt::watchful;
use crate::join::{Held, hold, keeping};
use crate::memory::assured_bytes;
use crate::source::{with_schema, yielding};
use crate::spool::{Spool, size_bytes};
use crate::{Batches, Node, Plan};

#[derive(Clone)]
pub struct NestedLoop {
    left: Plan,
    right: Plan,
    filter: Option<JoinFilter>,
    join_type: JoinType,
    projection: Option<Vec<usize>>,
    schema: SchemaRef,
    node: Arc<Node>,
}

impl NestedLoop {
    pub fn new(spec: &NestedLoopJoinExec, node: Arc<Node>) -> Self {
        Self {
            left: spec.left().clone(),
            right: spec.right().clone(),
            filter: spec.filter().map(watchful),
            join_type: *spec.join_type(),
            projection: spec.projection().as_deref().map(<[_]>::to_vec),
            schema: spec.schema(),
            node,
        }
    }

    pub async fn run(self, left: Batches, right: Batches) -> Result<Batches> {
        let left = match hold(&self.node, left).await? {
            Held::Whole(left, memory) => return Ok(keeping(memory, self.execute(Arc::new(self.plan(left, right)?))?)),
            Held::TooLarge(left) => self.spool(left, self.left.schema()).await?,
        };
        let (right, schema) = (self.spool(right, self.right.schema()).await?, self.schema.clone());
        let rows = match self.join_type {
            Right | RightSemi | RightAnti | RightMark => self.by_right_blocks(left, right),
            Full => {
                let unmatched = Self { join_type: RightAnti, projection: None, ..self.clone() };
                let unmatched = unmatched.by_right_blocks(left.clone(), right.clone());
                let padded = Self { join_type: Right, ..self.clone() }.plan(stream::empty().boxed(), unmatched)?;
                let padded = self.execute(Arc::new(padded))?;
                Self { join_type: Left, ..self }.by_left_blocks(left, right).chain(padded).boxed()
            }
            _ => self.by_left_blocks(left, right),
        };
        Ok(rows.map(move |batch| with_schema(batch?, &schema)).boxed())
    }

    fn by_left_blocks(self, left: Spooled, right: Spooled) -> Batches {
        let blocks = left.blocks(&self.node);
        blocks.map(move |block| self.execute(Arc::new(self.plan(block?, right.read())?))).try_flatten().boxed()
    }

    fn by_right_blocks(self, left: Spooled, right: Spooled) -> Batches {
        let blocks = right.blocks(&self.node);
        let join =
            move |block: Result<_>| self.execute(self.plan(left.read(), block?)?.swap_inputs().map_err(to_error)?);
        blocks.map(join).try_flatten().boxed()
    }

    fn plan(&self, left: Batches, right: Batches) -> Result<NestedLoopJoinExec> {
        let (left, right) =
            (replay(&self.left, left).map_err(to_error)?, replay(&self.right, right).map_err(to_error)?);
        NestedLoopJoinExec::try_new(left, right, self.filter.clone(), &self.join_type, self.projection.clone())
            .map_err(to_error)
    }

    fn execute(&self, plan: Plan) -> Result<Batches> {
        Ok(execute_stream(plan, without_memory_limit(&self.node)).map_err(to_error)?.map_err(to_error).boxed())
    }

    async fn spool(&self, mut rows: Batches, schema: SchemaRef) -> Result<Spooled> {
        let mut spool = Spool::create(&self.node.scratch_dir)?;
        while let Some(batch) = rows.try_next().await? {
            spool.push(&Packet::Decoded(batch).encode()?)?;
        }
        Ok(Spooled { spool: Arc::new(spool), schema })
    }
}

#[derive(Clone)]
struct Spooled {
    spool: Arc<Spool>,
    schema: SchemaRef,
}

impl Spooled {
    fn read(&self) -> Batches {
        let (packets, schema) = (stream::iter(self.spool.clone().peek_all()), self.schema.clone());
        yielding(packets.map(move |bytes| with_schema(Packet::Encoded(bytes?).decode()?, &schema)).boxed())
    }

    /// The rows, in parts that any operator may hold.
    fn blocks(&self, node: &Node) -> impl futures::Stream<Item = Result<Batches>> + use<> {
        let block_bytes = assured_bytes(node.query_memory_bytes) / 2;
        stream::try_unfold(self.read(), move |mut rows| async move {
            let (mut block, mut bytes) = (Vec::new(), 0);
            while bytes < block_bytes
                && let Some(batch) = rows.try_next().await?
            {
                bytes += size_bytes(&batch);
                block.push(Ok(batch));
            }
            Ok::<_, Error>((!block.is_empty()).then(|| (stream::iter(block).boxed(), rows)))
        })
    }
}
