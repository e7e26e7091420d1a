//! Runs the operators that do most of a query's work: scans, filters, projections, hash joins and groupings.
//!
//! DataFusion's plan says what to compute. Opening it here, from the top down, lets an operator tell those below it
//! what it has learned (see [`Wishes`]). A join opens its probe side only once it knows its build side's keys.

mod dense;
mod grouping;
mod key_filter;
mod like;
mod sieve;
mod slices;
mod wishes;

use std::sync::Arc;

use amphora_core::{Error, Result};
use amphora_functions::to_error;
use amphora_storage::Block;
use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{BatchCoalescer, concat_batches};
use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

pub use self::key_filter::KeyTest;
use self::sieve::Sieve;
pub use self::sieve::holds;
pub use self::wishes::{Wishes, column_of};
use crate::guard::{safely, unwrapped};
use crate::join::{Held, Join, hold};
use crate::source::yielding;
use crate::spool::size_bytes;
use crate::{BATCH_ROWS, Batches, MeterExec, Node, Plan, Source, SourceExec, evaluate};

type Blocks = BoxStream<'static, Result<Block>>;

#[derive(Clone)]
pub struct Pipeline {
    pub node: Arc<Node>,
    pub context: Arc<TaskContext>,
}

impl Pipeline {
    /// Whether it is an operator that gains from being run here.
    pub fn takes(plan: &Plan) -> bool {
        plan.is::<FilterExec>() || plan.is::<HashJoinExec>() || plan.is::<AggregateExec>()
    }

    pub fn rows(&self, plan: &Plan, wishes: Wishes) -> Result<Batches> {
        let plan = unwrapped(plan);
        if wishes.slice.is_none()
            && let Some(slices) = slices::of(plan)?
        {
            let (pipeline, plan) = (self.clone(), plan.clone());
            let each = move |slice| pipeline.rows(&plan, Wishes { slice: Some(slice), ..wishes.clone() });
            return Ok(stream::iter(slices).map(each).try_flatten().boxed());
        }
        if is_scan(plan) {
            self.sift(plan, Sieve::default(), None, plan.schema(), wishes)
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>().filter(|filter| filter.fetch().is_none()) {
            let (input, kept) = (filter.input(), filter.projection().as_deref());
            let wishes = wishes.through(|column| Some(kept.map_or(column, |kept| kept[column])));
            self.sift(input, Sieve::new(filter.predicate(), &input.schema())?, kept, plan.schema(), wishes)
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            self.project(projection, wishes)
            // NOT IN must see every NULL of the other side, so it cannot be split.
        } else if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
            self.join(join, wishes)
        } else if let Some(spec) = plan.downcast_ref::<AggregateExec>().filter(|spec| grouping::takes(spec)) {
            grouping::run(spec, &self.node, self.rows(spec.input(), wishes.below_grouping(spec))?)
        } else if let Some(meter) = plan.downcast_ref::<MeterExec>() {
            Ok(meter.count(self.rows(&meter.input, wishes)?, |rows| (rows.num_rows(), size_bytes(rows))))
        } else if wishes.slice.is_some() {
            Err(Error::internal(format!("{} cannot give a slice of its rows", plan.name())))
        } else if let Some(source) = plan.downcast_ref::<SourceExec>() {
            source.open(wishes.keys)
        } else {
            safely(plan, &self.node, &self.context).map_err(to_error)
        }
    }

    /// `wishes` are in terms of the input's columns.
    fn sift(
        &self,
        input: &Plan,
        mut sieve: Sieve,
        kept: Option<&[usize]>,
        schema: SchemaRef,
        mut wishes: Wishes,
    ) -> Result<Batches> {
        let blocks = if is_scan(input) {
            sieve.grant(std::mem::take(&mut wishes.keys), std::mem::take(&mut wishes.together));
            scan(input, &wishes)?
        } else {
            self.rows(input, wishes)?.map_ok(Block::of).boxed()
        };
        let kept = kept.map_or_else(|| (0..schema.fields().len()).collect(), <[_]>::to_vec);
        let (output, coalescer) = (schema.clone(), Coalescer::new(schema));
        let sifted = blocks.map(move |block| {
            let Block { columns, selection } = sieve.apply(block?)?;
            let columns = kept.iter().map(|column| columns[*column].gather(&selection)).collect::<Result<_>>()?;
            batch(&output, columns, selection.len())
        });
        Ok(coalescer.run(sifted.boxed()))
    }

    fn project(&self, projection: &ProjectionExec, wishes: Wishes) -> Result<Batches> {
        let exprs: Vec<_> = projection.expr().iter().map(|each| each.expr.clone()).collect();
        let (input, schema) = (projection.input(), projection.schema());
        let rows = self.rows(input, wishes.through(|column| column_of(&exprs[column], &input.schema())))?;
        Ok(rows
            .map(move |rows| rows.and_then(|rows| batch(&schema, evaluate(&exprs, &rows)?, rows.num_rows())))
            .boxed())
    }

    fn join(&self, spec: &HashJoinExec, wishes: Wishes) -> Result<Batches> {
        let (build_wishes, mut probe_wishes) = wishes.below_join(spec);
        let build = self.rows(spec.left(), build_wishes)?;
        let (join, probe, pipeline) = (Join::new(spec, self.node.clone())?, spec.right().clone(), self.clone());
        let rows = async move {
            match hold(&pipeline.node, build).await? {
                Held::Whole(build, memory) => {
                    let build = join.gather(build).await?;
                    probe_wishes.keys.extend(join.key_tests(&build)?);
                    join.in_memory(build, memory, pipeline.rows(&probe, probe_wishes)?)
                }
                Held::TooLarge(build) => join.spill(build, pipeline.rows(&probe, probe_wishes)?).await,
            }
        };
        Ok(Coalescer::new(spec.schema()).run(yielding(rows.try_flatten_stream().boxed())))
    }
}

fn is_scan(plan: &Plan) -> bool {
    match plan.downcast_ref::<MeterExec>() {
        Some(meter) => is_scan(&meter.input),
        None => plan.downcast_ref::<SourceExec>().is_some_and(|leaf| matches!(leaf.source(), Source::Scan(_))),
    }
}

fn scan(plan: &Plan, wishes: &Wishes) -> Result<Blocks> {
    if let Some(meter) = plan.downcast_ref::<MeterExec>() {
        return Ok(meter.count(scan(&meter.input, wishes)?, |Block { columns, selection }| {
            (selection.len(), selection.len() * columns.iter().map(|column| column.row_bytes()).sum::<usize>())
        }));
    }
    let leaf = plan.downcast_ref::<SourceExec>().ok_or_else(|| Error::internal("a scan has no source"))?;
    Ok(yielding(stream::iter(leaf.survey()?.blocks(wishes.slice.clone())).boxed()))
}

pub fn batch(schema: &SchemaRef, columns: Vec<arrow::array::ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// For rows that are picked from again and again. Each pick lists every buffer of a text column, so those are made few.
pub fn one_batch(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    const FEW_BUFFERS: usize = 16;
    let (_, mut columns, rows) = concat_batches(schema, batches)?.into_parts();
    for column in &mut columns {
        if let Some(text) = column.as_string_view_opt().filter(|text| text.data_buffers().len() > FEW_BUFFERS) {
            *column = Arc::new(text.gc());
        }
    }
    batch(schema, columns, rows)
}

/// Joins small batches, and passes large ones on as they are.
struct Coalescer(BatchCoalescer);

impl Coalescer {
    fn new(schema: SchemaRef) -> Self {
        Self(BatchCoalescer::new(schema, BATCH_ROWS).with_biggest_coalesce_batch_size(Some(BATCH_ROWS / 8)))
    }

    fn run(self, rows: Batches) -> Batches {
        let joined = stream::try_unfold((self.0, rows.fuse()), |(mut held, mut rows)| async move {
            while !held.has_completed_batch() {
                match rows.try_next().await? {
                    Some(batch) => held.push_batch(batch)?,
                    None if held.is_empty() => return Ok(None),
                    None => held.finish_buffered_batch()?,
                }
            }
            Ok::<_, Error>(held.next_completed_batch().map(|batch| (batch, (held, rows))))
        });
        joined.fuse().boxed()
    }
}
