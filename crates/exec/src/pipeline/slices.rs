//! Finds the joins and groupings on the primary index, which can be run one range of row hashes after another.
//!
//! Their hash tables then hold only one slice's keys, and so stay in the processor's cache at any size of table.

use amphora_core::Result;
use amphora_storage::{Extent, HashRange};
use datafusion::common::JoinSide;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::grouping;
use super::wishes::{column_of, equal_columns, source_in};
use crate::guard::unwrapped;
use crate::{MeterExec, Plan, Source, SourceExec};

/// Of the largest table.
const SLICE_ROWS: usize = 1 << 17;
/// Each slice takes a piece of every sorted run, and smaller pieces than this cost more than slicing saves.
const LEAST_PIECE_ROWS: usize = 2048;

/// None if the plan is best run whole.
pub fn of(plan: &Plan) -> Result<Option<Vec<HashRange>>> {
    let mut leaves = Vec::new();
    if !(plan.is::<HashJoinExec>() || plan.is::<AggregateExec>()) || hashed_columns(plan, &mut leaves).is_none() {
        return Ok(None);
    }
    let surveys = leaves.iter().map(|leaf| leaf.survey()).collect::<Result<Vec<_>>>()?;
    let extents = surveys.iter().map(|survey| survey.extent()).collect::<Result<Vec<_>>>()?;
    let total = |part: fn(&Extent) -> usize| extents.iter().map(part).sum::<usize>();
    let Some((largest, extent)) = surveys.iter().zip(&extents).max_by_key(|(_, extent)| extent.rows) else {
        return Ok(None);
    };
    let count =
        (extent.rows / SLICE_ROWS).min(total(|extent| extent.rows) / total(|extent| extent.runs) / LEAST_PIECE_ROWS);
    (count > 1).then(|| largest.even_ranges(count)).transpose()
}

/// If the plan can give its rows by slices: the output columns whose hash decides a row's slice, where it has them.
fn hashed_columns<'p>(plan: &'p Plan, leaves: &mut Vec<&'p SourceExec>) -> Option<Vec<Option<usize>>> {
    let plan = unwrapped(plan);
    let outputs = |inputs: &[Option<usize>], source: &dyn Fn(usize) -> Option<usize>| -> Vec<_> {
        // The last, since a join's widened key comes after the column that it was made from.
        let find = |input: usize| (0..plan.schema().fields().len()).rfind(|output| source(*output) == Some(input));
        inputs.iter().map(|input| find((*input)?)).collect()
    };
    if let Some(leaf) = plan.downcast_ref::<SourceExec>() {
        let Source::Scan(scan) = leaf.source() else { return None };
        leaves.push(leaf);
        (!scan.primary_index.is_empty()).then(|| scan.primary_index.iter().copied().map(Some).collect())
    } else if let Some(meter) = plan.downcast_ref::<MeterExec>() {
        hashed_columns(&meter.input, leaves)
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>().filter(|_| plan.fetch().is_none()) {
        let source = |output: usize| Some(filter.projection().as_ref().map_or(output, |kept| kept[output]));
        Some(outputs(&hashed_columns(filter.input(), leaves)?, &source))
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let source = |output: usize| column_of(&projection.expr()[output].expr, &projection.input().schema());
        Some(outputs(&hashed_columns(projection.input(), leaves)?, &source))
    } else if let Some(spec) = plan.downcast_ref::<AggregateExec>() {
        let source = |output: usize| column_of(&spec.group_expr().expr().get(output)?.0, &spec.input().schema());
        let is_whole = *spec.mode() == AggregateMode::Single && grouping::takes(spec);
        let keys = outputs(&hashed_columns(spec.input(), leaves).filter(|_| is_whole)?, &source);
        keys.iter().all(Option::is_some).then_some(keys)
    } else {
        let spec = plan.downcast_ref::<HashJoinExec>().filter(|spec| !spec.null_aware)?;
        let (left, right) = (hashed_columns(spec.left(), leaves)?, hashed_columns(spec.right(), leaves)?);
        let mut unmatched = right.clone();
        for ours in &left {
            let is_joined = |theirs: &Option<usize>| equal_columns(spec).any(|pair| Some(pair) == ours.zip(*theirs));
            unmatched.swap_remove(unmatched.iter().position(is_joined)?);
        }
        let from_left = outputs(&left, &|output| source_in(spec, JoinSide::Left, output));
        let from_right = || outputs(&right, &|output| source_in(spec, JoinSide::Right, output));
        unmatched.is_empty().then(|| if from_left.iter().all(Option::is_some) { from_left } else { from_right() })
    }
}
