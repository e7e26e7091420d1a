//! Groups rows, looking up each run of equal keys only once.
//!
//! Runs are common: rows of one primary index lie together, and a scan puts those of a few small keys together when
//! asked. A grouping that outgrows its memory hands its totals so far to DataFusion's, which can spill.

use std::sync::Arc;

use amphora_core::{Error, Result};
use amphora_functions::to_error;
use amphora_storage::Column;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result as DfResult;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::batch;
use super::dense::DenseKeys;
use crate::guard::replay;
use crate::join::keeping;
use crate::{BATCH_ROWS, Batches, Node, PhysicalExpr, Plan, evaluate};

/// With this many groups, and nearly as many as rows, a first phase gains too little to go on growing.
const FUTILE_GROUPS: usize = 1 << 17;
/// After a batch without runs, this many are not searched for them.
const RUNLESS_BATCHES: usize = 15;

pub fn takes(spec: &AggregateExec) -> bool {
    let (keys, schema) = (spec.group_expr(), spec.schema());
    let is_plain = |key: &DataType| Column::is_whole(key) || matches!(key, DataType::Utf8View | DataType::Boolean);
    matches!(spec.mode(), AggregateMode::Partial | AggregateMode::Single)
        && *spec.input_order_mode() == InputOrderMode::Linear
        && keys.is_single()
        && !keys.is_empty()
        && schema.fields().iter().take(keys.expr().len()).all(|key| is_plain(key.data_type()))
        && spec.filter_expr().iter().all(Option::is_none)
        && spec.aggr_expr().iter().all(|call| call.groups_accumulator_supported() && call.order_bys().is_empty())
}

pub fn run(spec: &AggregateExec, node: &Arc<Node>, rows: Batches) -> Result<Batches> {
    let (spec, node, mut rows) = (Arc::new(spec.clone()), node.clone(), rows.fuse().boxed());
    if *spec.mode() == AggregateMode::Partial {
        return Ok(first_phase(spec, node, rows));
    }
    let answers = async move {
        let mut groups = Groups::new(&spec, &node)?;
        while let Some(batch) = rows.try_next().await? {
            if !groups.add(&batch)? {
                let partial = Arc::new(in_mode(&spec, AggregateMode::Partial, spec.input().clone()).map_err(to_error)?);
                let totals = groups.emit(&partial)?.chain(first_phase(partial.clone(), node.clone(), rows));
                let totals = replay(&(partial as Plan), totals.boxed());
                let finish = totals.and_then(|totals| in_mode(&spec, AggregateMode::Final, totals));
                let answers = finish.and_then(|finish| finish.execute(0, node.task_context.clone()));
                return Ok(answers.map_err(to_error)?.map_err(to_error).boxed());
            }
        }
        groups.emit(&spec)
    };
    Ok(answers.try_flatten_stream().boxed())
}

/// Gives totals that are still to be merged, so it can start afresh whenever that pays.
fn first_phase(spec: Arc<AggregateExec>, node: Arc<Node>, rows: Batches) -> Batches {
    let rounds = stream::try_unfold((spec, node, rows), |(spec, node, mut rows)| async move {
        let (mut groups, mut count) = (Groups::new(&spec, &node)?, 0);
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows();
            if !groups.add(&batch)? || groups.keys.len() >= FUTILE_GROUPS.max(count / 10 * 9) {
                break;
            }
        }
        Ok::<_, Error>(if count == 0 { None } else { Some((groups.emit(&spec)?, (spec, node, rows))) })
    });
    rounds.try_flatten().boxed()
}

fn in_mode(spec: &AggregateExec, mode: AggregateMode, input: Plan) -> DfResult<AggregateExec> {
    let keys = if mode == AggregateMode::Final { spec.group_expr().as_final() } else { spec.group_expr().clone() };
    AggregateExec::try_new(
        mode,
        keys,
        spec.aggr_expr().to_vec(),
        spec.filter_expr().to_vec(),
        input,
        spec.input_schema(),
    )
}

struct Groups {
    key_exprs: Vec<PhysicalExpr>,
    keys: Box<dyn GroupValues>,
    dense: DenseKeys,
    calls: Vec<(Vec<PhysicalExpr>, Box<dyn GroupsAccumulator>)>,
    /// Of each row of the last batch.
    numbers: Vec<usize>,
    runless: usize,
    memory: MemoryReservation,
}

impl Groups {
    fn new(spec: &AggregateExec, node: &Node) -> Result<Self> {
        let key_schema = spec.group_expr().group_schema(&spec.input().schema()).map_err(to_error)?;
        let calls = spec.aggr_expr().iter().map(|call| Ok((call.expressions(), call.create_groups_accumulator()?)));
        Ok(Self {
            key_exprs: spec.group_expr().input_exprs(),
            keys: new_group_values(key_schema, &GroupOrdering::None).map_err(to_error)?,
            calls: calls.collect::<DfResult<_>>().map_err(to_error)?,
            dense: DenseKeys::default(),
            numbers: Vec::new(),
            runless: 0,
            memory: MemoryConsumer::new("grouping").with_can_spill(true).register(node.task_context.memory_pool()),
        })
    }

    /// False if the groups have outgrown their memory.
    fn add(&mut self, rows: &RecordBatch) -> Result<bool> {
        if rows.num_rows() == 0 {
            return Ok(true);
        }
        self.number(&evaluate(&self.key_exprs, rows)?)?;
        for (arguments, totals) in &mut self.calls {
            totals.update_batch(&evaluate(arguments, rows)?, &self.numbers, None, self.keys.len()).map_err(to_error)?;
        }
        let bytes = self.keys.size()
            + self.dense.size_bytes()
            + self.calls.iter().map(|(_, totals)| totals.size()).sum::<usize>();
        Ok(self.memory.try_resize(bytes).is_ok())
    }

    fn number(&mut self, keys: &[ArrayRef]) -> Result<()> {
        let rows = keys[0].len();
        let changes = if self.runless == 0 { Some(changes(keys)?) } else { None };
        let Some(changes) = changes.filter(|changes| 2 * changes.count_set_bits() < rows) else {
            self.runless = self.runless.checked_sub(1).unwrap_or(RUNLESS_BATCHES);
            return self.dense.intern(&mut *self.keys, keys, &mut self.numbers);
        };
        let starts = UInt32Array::from_iter_values([0].into_iter().chain(changes.set_indices_u32().map(|row| row + 1)));
        let mut of_runs = Vec::new();
        self.keys.intern(&take_arrays(keys, &starts, None)?, &mut of_runs).map_err(to_error)?;
        self.numbers.clear();
        if of_runs.len() * 32 < rows {
            let ends = starts.values()[1..].iter().map(|end| *end as usize).chain([rows]);
            ends.zip(of_runs).for_each(|(end, number)| self.numbers.resize(end, number));
        } else {
            let mut run = 0;
            self.numbers.push(of_runs[0]);
            self.numbers.extend(changes.iter().map(|is_new| {
                run += usize::from(is_new);
                of_runs[run]
            }));
        }
        Ok(())
    }

    fn emit(mut self, spec: &AggregateExec) -> Result<Batches> {
        let count = self.keys.len();
        if count == 0 {
            return Ok(stream::empty().boxed());
        }
        let mut columns = self.keys.emit(EmitTo::All).map_err(to_error)?;
        for (_, totals) in &mut self.calls {
            match spec.mode() {
                AggregateMode::Partial => columns.extend(totals.state(EmitTo::All).map_err(to_error)?),
                _ => columns.push(totals.evaluate(EmitTo::All).map_err(to_error)?),
            }
        }
        Ok(keeping(self.memory, in_batches(&spec.schema(), columns, count)?))
    }
}

fn in_batches(schema: &SchemaRef, columns: Vec<ArrayRef>, count: usize) -> Result<Batches> {
    let all = batch(schema, columns, count)?;
    let starts = stream::iter((0..count).step_by(BATCH_ROWS));
    Ok(crate::source::yielding(starts.map(move |start| Ok(all.slice(start, BATCH_ROWS.min(count - start)))).boxed()))
}

/// For each row but the first, whether its keys may differ from those of the row before.
fn changes(keys: &[ArrayRef]) -> Result<BooleanBuffer> {
    let pairs = keys[0].len() - 1;
    let mut changes = BooleanBuffer::new_unset(pairs);
    for key in keys {
        changes |= &match key.as_string_view_opt().filter(|text| text.null_count() == 0) {
            // Equal long strings may have different views, which only makes for more runs.
            Some(text) => {
                let (before, after) = (&text.views()[..pairs], &text.views()[1..=pairs]);
                BooleanBuffer::collect_bool(pairs, |row| before[row] != after[row])
            }
            None => distinct(&key.slice(0, pairs), &key.slice(1, pairs))?.into_parts().0,
        };
    }
    Ok(changes)
}
