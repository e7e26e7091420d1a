//! Applies a filter one condition at a time, each to the rows that the earlier ones left.
//!
//! Bounds on whole numbers and the keys of joins go first: they read packed values, and cannot fail. The other
//! conditions keep their order, as one may guard the next.

use std::sync::Arc;

use amphora_core::Result;
use amphora_functions::to_error;
use amphora_storage::{Block, Column, Selection};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{self, BinaryExpr, LikeExpr, Literal};
use datafusion::physical_expr::utils::{collect_columns, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::like::Pattern;
use super::{KeyTest, batch};
use crate::{PhysicalExpr, evaluate};

/// Rows are put together only if that leaves long runs of equal keys.
const MOST_CLUSTERS: usize = 64;
const LEAST_RUN_ROWS: usize = 32;

#[derive(Default)]
pub struct Sieve {
    bounds: Vec<Bounds>,
    keys: Vec<KeyTest>,
    conditions: Vec<Condition>,
    together: Vec<usize>,
}

/// Inclusive.
struct Bounds {
    column: usize,
    least: i64,
    most: i64,
}

struct Condition {
    /// Over `columns` alone.
    expr: PhysicalExpr,
    columns: Vec<usize>,
    schema: SchemaRef,
    is_volatile: bool,
    /// With the outcome that passes, if the condition is just that.
    like: Option<(Pattern, bool)>,
}

impl Sieve {
    pub fn new(predicate: &PhysicalExpr, input: &Schema) -> Result<Self> {
        let mut sieve = Self::default();
        for condition in split_conjunction(predicate) {
            match Bounds::of(condition, input) {
                None => sieve.conditions.push(Condition::new(condition, input)?),
                Some(new) => match sieve.bounds.iter_mut().find(|known| known.column == new.column) {
                    Some(known) => (known.least, known.most) = (known.least.max(new.least), known.most.min(new.most)),
                    None => sieve.bounds.push(new),
                },
            }
        }
        Ok(sieve)
    }

    /// Takes on what was wished for further up.
    pub fn grant(&mut self, keys: Vec<KeyTest>, together: Vec<usize>) {
        (self.keys, self.together) = (keys, together);
    }

    pub fn apply(&mut self, Block { columns, mut selection }: Block) -> Result<Block> {
        for &Bounds { column, least, most } in &self.bounds {
            columns[column].retain_whole(&mut selection, |value| (least <= value) & (value <= most));
        }
        self.keys.sort_by(|a, b| a.selectivity().total_cmp(&b.selectivity()));
        self.keys.iter_mut().for_each(|test| test.apply(&columns, &mut selection));
        for condition in &self.conditions {
            if !selection.is_empty() {
                condition.apply(&columns, &mut selection)?;
            }
        }
        if let Some(labels) = self.clusters(&columns, &selection) {
            selection.sort_by_label(&labels);
        }
        Ok(Block { columns, selection })
    }

    /// For each selected row, a label that differs wherever one of the columns to keep together does.
    fn clusters(&self, columns: &[Column], selection: &Selection) -> Option<Vec<u8>> {
        let each = self.together.iter().map(|column| columns[*column].labels()).collect::<Option<Vec<_>>>()?;
        let count = each.iter().fold(1_usize, |count, (_, values)| count.saturating_mul(*values));
        if count == 1 || count > MOST_CLUSTERS.min(selection.len() / LEAST_RUN_ROWS) {
            return None;
        }
        let mut combined = each[0].0.to_vec();
        for (labels, values) in &each[1..] {
            combined
                .iter_mut()
                .zip(*labels)
                .for_each(|(combined, label)| *combined = *combined * *values as u8 + label);
        }
        Some(selection.map(&combined, |label| label))
    }
}

impl Bounds {
    fn of(condition: &PhysicalExpr, input: &Schema) -> Option<Self> {
        let binary = condition.downcast_ref::<BinaryExpr>()?;
        let (column, op, constant) = match binary.left().downcast_ref::<Literal>() {
            Some(constant) => (binary.right(), binary.op().swap()?, constant),
            None => (binary.left(), *binary.op(), binary.right().downcast_ref()?),
        };
        let column = column.downcast_ref::<expressions::Column>()?.index();
        let constant = constant.value().to_array().ok()?;
        let is_alike = constant.data_type() == input.field(column).data_type() && constant.null_count() == 0;
        // The two extremes also stand for all that is beyond them.
        let bound =
            Some(Column::wholes(&constant)?[0]).filter(|bound| is_alike && ![i64::MIN, i64::MAX].contains(bound))?;
        let (least, most) = match op {
            Operator::Eq => (bound, bound),
            Operator::Lt => (i64::MIN, bound - 1),
            Operator::LtEq => (i64::MIN, bound),
            Operator::Gt => (bound + 1, i64::MAX),
            Operator::GtEq => (bound, i64::MAX),
            _ => return None,
        };
        Some(Self { column, least, most })
    }
}

impl Condition {
    fn new(expr: &PhysicalExpr, input: &Schema) -> Result<Self> {
        let mut columns: Vec<_> = collect_columns(expr).iter().map(expressions::Column::index).collect();
        columns.sort_unstable();
        columns.dedup();
        let renumbered = expr.clone().transform_up(|node| {
            let Some(column) = node.downcast_ref::<expressions::Column>() else { return Ok(Transformed::no(node)) };
            let position = columns.partition_point(|earlier| *earlier < column.index());
            Ok(Transformed::yes(Arc::new(expressions::Column::new(column.name(), position)) as PhysicalExpr))
        });
        let like = expr.downcast_ref::<LikeExpr>().and_then(|like| {
            like.expr().downcast_ref::<expressions::Column>().filter(|_| !like.case_insensitive())?;
            Some((Pattern::new(like.pattern().downcast_ref::<Literal>()?.value().try_as_str()??)?, !like.negated()))
        });
        let schema = Arc::new(input.project(&columns)?);
        Ok(Self { is_volatile: is_volatile(expr), expr: renumbered.map_err(to_error)?.data, columns, schema, like })
    }

    fn apply(&self, columns: &[Column], selection: &mut Selection) -> Result<()> {
        // A value that makes the condition fail may be in no selected row, so then the rows are tested after all.
        if let [column] = self.columns[..]
            && let Column::Coded { codes, values } = &columns[column]
            && !self.is_volatile
            && let Ok(verdicts) = self.verdicts(vec![values.clone()], values.len())
        {
            let (mut passes, codes) = ([false; 256], &codes[..]);
            verdicts.set_indices().for_each(|code| passes[code] = true);
            selection.retain(|row| passes[usize::from(codes[row])]);
            return Ok(());
        }
        let values = self.columns.iter().map(|column| columns[*column].gather(selection)).collect::<Result<_>>()?;
        selection.retain_where(&self.verdicts(values, selection.len())?);
        Ok(())
    }

    fn verdicts(&self, values: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        if let Some((pattern, wanted)) = &self.like
            && let Some(text) = values[0].as_string_view_opt()
        {
            let passes = |row| text.is_valid(row) && pattern.matches(text.value(row)) == *wanted;
            return Ok(BooleanBuffer::collect_bool(rows, passes));
        }
        Ok(holds(&evaluate(std::slice::from_ref(&self.expr), &batch(&self.schema, values, rows)?)?[0]))
    }
}

/// Where a condition is true, and so not NULL.
pub fn holds(verdicts: &ArrayRef) -> BooleanBuffer {
    match (verdicts.as_boolean_opt(), verdicts.nulls()) {
        (Some(verdicts), Some(nulls)) => verdicts.values() & nulls.inner(),
        (Some(verdicts), None) => verdicts.values().clone(),
        // An untyped NULL.
        (None, _) => BooleanBuffer::new_unset(verdicts.len()),
    }
}
