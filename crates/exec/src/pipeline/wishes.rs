//! What an operator asks of those below it, and how that is passed down.

use amphora_storage::HashRange;
use arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;

use super::KeyTest;
use crate::PhysicalExpr;

#[derive(Clone, Default)]
pub struct Wishes {
    /// Rows that fail one of these will be dropped further up, so they may be dropped at once.
    pub keys: Vec<KeyTest>,
    /// It helps if rows that agree in these columns come one after another.
    pub together: Vec<usize>,
    /// Only the rows whose row hash is in this range. Unlike the others, it must be granted.
    pub slice: Option<HashRange>,
}

impl Wishes {
    /// The same, for an input. `source` says which of its columns an output column is, if any.
    pub fn through(&self, source: impl Fn(usize) -> Option<usize>) -> Self {
        Self {
            keys: self.keys.iter().filter_map(|test| Some(test.on(source(test.column)?))).collect(),
            together: self.together.iter().map(|column| source(*column)).collect::<Option<_>>().unwrap_or_default(),
            slice: self.slice.clone(),
        }
    }

    pub fn below_grouping(&self, spec: &AggregateExec) -> Self {
        let (keys, schema) = (spec.group_expr().expr(), spec.input().schema());
        let grouped = Self { together: (0..keys.len()).collect(), ..self.clone() };
        grouped.through(|column| column_of(&keys.get(column)?.0, &schema))
    }

    /// For the build side, and for the probe side.
    pub fn below_join(&self, spec: &HashJoinExec) -> (Self, Self) {
        let for_side = |side| Self { together: Vec::new(), ..self.through(|column| source_in(spec, side, column)) };
        (for_side(JoinSide::Left), for_side(JoinSide::Right))
    }
}

/// The input column that an expression equals. A cast that widens an integer changes neither its value nor its hash.
pub fn column_of(expr: &PhysicalExpr, input: &Schema) -> Option<usize> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else { return expr.downcast_ref::<Column>().map(Column::index) };
    let column = column_of(cast.expr(), input)?;
    let (from, to) = (input.field(column).data_type(), cast.cast_type());
    (from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() <= to.primitive_width())
        .then_some(column)
}

/// The pairs of columns, build side first, that are equal in every match.
pub fn equal_columns(spec: &HashJoinExec) -> impl Iterator<Item = (usize, usize)> {
    let (left, right) = (spec.left().schema(), spec.right().schema());
    spec.on().iter().filter_map(move |(ours, theirs)| column_of(ours, &left).zip(column_of(theirs, &right)))
}

/// The column of one side that an output column always equals.
pub fn source_in(spec: &HashJoinExec, wanted: JoinSide, output: usize) -> Option<usize> {
    use JoinType::*;
    let column = spec.projection.as_ref().map_or(output, |kept| kept[output]);
    let (left_width, right_width) = (spec.left().schema().fields().len(), spec.right().schema().fields().len());
    let (side, column) = match spec.join_type() {
        Inner | Left | LeftSemi | LeftAnti | LeftMark if column < left_width => (JoinSide::Left, column),
        Inner | Right if column >= left_width => (JoinSide::Right, column - left_width),
        RightSemi | RightAnti | RightMark if column < right_width => (JoinSide::Right, column),
        _ => return None,
    };
    if side == wanted {
        return Some(column);
    }
    // Dropping rows of a side that pads or rules out others would make new rows.
    equal_columns(spec).filter(|_| matches!(spec.join_type(), Inner | LeftSemi | RightSemi)).find_map(
        |(left, right)| match side {
            JoinSide::Left => (left == column).then_some(right),
            _ => (right == column).then_some(left),
        },
    )
}
