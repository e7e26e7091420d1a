//! Turns subqueries into joins.
//!
//! A correlated subquery is a plan that reads columns of the outer query. `lift` rewrites it into one that does not, and
//! conditions that pick each outer row's share of its rows; those become the join's conditions. This module says which
//! join stands for each kind of subquery. Inner subqueries are done first, and to them the columns of queries further
//! out are constants.

mod domain;
mod lift;

use std::collections::HashMap;

use amphora_core::{Error, Result};
use amphora_functions::{SINGLE_VALUE, packed_float, to_error};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::expr_fn::{count, first_value, max, min};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use lift::Lifter;
use recursive::recursive;

use crate::plan::expr::{self, can_inline, if_else, inline, uses, uses_all};
use crate::plan::{Col, ColSet, Columns, Definitions, JoinKind, Op, Plan, is_not_null, only};
use crate::rewrite::prune;

/// A subquery with more nodes is not read twice, since nested ones would double at each level.
const MAX_REPEATED_NODES: usize = 100;

/// Joins each row of `left` with the rows that `right` gives for it.
#[recursive]
pub fn apply(left: Plan, kind: JoinKind, right: Plan, on: Vec<Expr>, columns: &mut Columns) -> Result<Plan> {
    if !right.reads(left.columns()) {
        return Ok(left.join(kind, right, on));
    }
    match kind {
        JoinKind::Full => Err(Error::unsupported("a FULL JOIN whose condition has a subquery that reads both sides")),
        JoinKind::Inner if gives_one_row(&right) => Ok(attach(left, right, columns)?.filter(on)),
        _ => {
            let mut lifter = Lifter::new(left, columns);
            let lifted = lifter.lift(right)?;
            Ok(lifter.into_outer().join(kind, lifted.plan, [lifted.conditions, on].concat()))
        }
    }
}

fn gives_one_row(plan: &Plan) -> bool {
    match plan.op() {
        Op::Map(_) => gives_one_row(&plan.inputs()[0]),
        Op::Aggregate(aggregate) => aggregate.keys.is_empty() && aggregate.sets.is_none(),
        _ => plan.is_unit(),
    }
}

/// Adds to each row of `left` the row that a plan of exactly one row gives for it. The join is a left one even where it
/// always matches, because that kind is dropped if nothing reads its columns.
#[recursive]
fn attach(left: Plan, right: Plan, columns: &mut Columns) -> Result<Plan> {
    let is_correlated = right.reads(left.columns());
    match right.into_parts() {
        (Op::Map(definitions), inputs) => Ok(attach(left, only(inputs), columns)?.map(definitions)),
        (Op::Aggregate(mut aggregate), inputs) if is_correlated => {
            let defaults = with_defaults(&mut aggregate.calls, columns)?;
            let mut lifter = Lifter::new(left, columns);
            let groups = lifter.grouped(aggregate, only(inputs))?;
            Ok(lifter.into_outer().join(JoinKind::Left, groups.plan, groups.conditions).map(defaults))
        }
        (op @ Op::Aggregate(_), inputs) => Ok(left.join(JoinKind::Left, Plan::new(op, inputs), Vec::new())),
        _ => Ok(left),
    }
}

/// A row that matches no group gets NULLs from the join, but the count of no rows is 0. So each such call gets a new
/// column, and its old one is defined from that.
fn with_defaults(calls: &mut Definitions, columns: &mut Columns) -> Result<Definitions> {
    let mut defaults = Vec::new();
    for (col, call) in calls {
        let Expr::AggregateFunction(call) = call else { continue };
        let default = call.func.default_value(columns.field(*col).data_type()).map_err(to_error)?;
        if !default.is_null() {
            let found = columns.add_like(*col)?;
            defaults.push((std::mem::replace(col, found), if_else(found.expr().is_null(), lit(default), found.expr())));
        }
    }
    Ok(defaults)
}

/// The rows for which subqueries are evaluated. Each method joins one in, and returns the expression for its value.
pub struct Host<'a> {
    pub plan: &'a mut Plan,
    pub columns: &'a mut Columns,
}

impl Host<'_> {
    pub fn exists(&mut self, mut subquery: Plan) -> Result<Expr> {
        subquery = prune(subquery, &ColSet::default());
        while keeps_some_row(subquery.op()) {
            subquery = prune(only(subquery.into_parts().1), &ColSet::default());
        }
        if !subquery.reads(self.plan.columns()) {
            subquery = subquery.then(Op::Limit { skip: None, fetch: Some(lit(1i64)) });
        }
        self.mark(subquery, Vec::new())
    }

    pub fn scalar(&mut self, subquery: Plan, col: Col) -> Result<Expr> {
        let subquery = prune(subquery, &ColSet::from_iter([col]));
        let mut core = &subquery;
        let mut value = col.expr();
        // What is computed from a lone row stays an expression, so that a CASE around the subquery still guards it.
        loop {
            value = match core.op() {
                Op::Map(definitions) if can_inline(&value, definitions) => inline(value, definitions),
                Op::Filter(conditions) => {
                    let null = expr::null(self.columns.field(col).data_type())?;
                    if_else(conditions.iter().cloned().fold(lit(true), Expr::and), value, null)
                }
                _ => break,
            };
            core = &core.inputs()[0];
        }
        if gives_one_row(core) {
            self.attach(core.clone())?;
            return Ok(value);
        }
        // `min` is the faster, but it does not return a lone NaN or infinity.
        let data_type = self.columns.field(col).data_type();
        let is_plain = !data_type.is_floating() && !data_type.is_nested();
        let any = if is_plain { min(col.expr()) } else { first_value(col.expr(), Vec::new()) };
        let [value, rows] = self.summary(subquery, [("value", any), ("rows", count(lit(1i64)))])?;
        Ok(SINGLE_VALUE.call(vec![value, rows]))
    }

    /// `value op ANY (subquery)`. With `null_is_false`, the caller does not tell those two answers apart.
    pub fn any(
        &mut self,
        mut value: Expr,
        op: Operator,
        subquery: Plan,
        col: Col,
        null_is_false: bool,
    ) -> Result<Expr> {
        let mut subquery = prune(subquery, &ColSet::from_iter([col]));
        if value.is_volatile() || uses(&value).is_empty() {
            let once = self.columns.add_for("value", &value)?;
            self.extend(|plan, _| Ok(plan.map(vec![(once, std::mem::replace(&mut value, once.expr()))])))?;
        }
        if op != Operator::Eq && self.columns.field(col).data_type().is_floating() {
            let packed = self.columns.add_typed("value", DataType::Int64)?;
            subquery = subquery.map(vec![(packed, packed_float(col.expr()))]);
            return self.any(packed_float(value), op, subquery, packed, null_is_false);
        }
        let compared = |op, other| binary_expr(value.clone(), op, other);
        let counts = [("rows", count(lit(1i64))), ("values", count(col.expr()))];
        let or_null = |found: Expr, [rows, values]: [Expr; 2]| {
            let unknown = value.clone().is_null().and(rows.clone().gt(lit(0i64))).or(values.lt(rows));
            found.or(unknown.and(lit(ScalarValue::Boolean(None))))
        };
        if op != Operator::Eq {
            let [rows, values] = counts;
            let bounds = [("min", min(col.expr())), ("max", max(col.expr())), rows, values];
            let [least, greatest, rows, values] = self.summary(subquery, bounds)?;
            let found = match op {
                Operator::Lt | Operator::LtEq => compared(op, greatest),
                Operator::Gt | Operator::GtEq => compared(op, least),
                Operator::NotEq => compared(op, least).or(compared(op, greatest)),
                _ => return Err(Error::unsupported(format!("the operator {op} with ANY or ALL"))),
            };
            return Ok(or_null(rows.clone().gt(lit(0i64)).and(found), [rows, values]));
        }
        let equal = compared(op, col.expr());
        if null_is_false || (subquery.not_null().contains(col) && is_not_null(&value, &self.plan.not_null())) {
            return self.mark(subquery, vec![equal]);
        }
        if !subquery.can_run_twice() || subquery.size() > MAX_REPEATED_NODES {
            let calls = [("equal", max(equal.clone().is_true())), ("unknown", max(equal.is_null()))];
            let [found, unknown] = self.summary(subquery, calls)?;
            return Ok(found.is_true().or(unknown.is_true().and(lit(ScalarValue::Boolean(None)))));
        }
        subquery = subquery.settled();
        let mut names = HashMap::new();
        let copy = subquery.copy(self.columns, &mut names)?;
        let found = self.mark(subquery, vec![equal])?;
        let counts = self.summary(copy, counts.map(|(label, call)| (label, expr::rename(call, &names))))?;
        Ok(or_null(found, counts))
    }

    fn mark(&mut self, subquery: Plan, on: Vec<Expr>) -> Result<Expr> {
        let mark = self.columns.add_typed("matched", DataType::Boolean)?;
        self.extend(|plan, columns| apply(plan, JoinKind::Mark(mark), subquery, on, columns))?;
        Ok(mark.expr())
    }

    /// The results of aggregate calls over the subquery's rows.
    fn summary<const N: usize>(&mut self, subquery: Plan, calls: [(&str, Expr); N]) -> Result<[Expr; N]> {
        let subquery = prune(subquery, &uses_all(calls.iter().map(|(_, call)| call)));
        let calls = calls.into_iter().map(|(label, call)| Ok((self.columns.add_for(label, &call)?, call)));
        let calls: Definitions = calls.collect::<Result<_>>()?;
        let results = std::array::from_fn(|at| calls[at].0.expr());
        self.attach(subquery.aggregate([], calls))?;
        Ok(results)
    }

    fn attach(&mut self, row: Plan) -> Result<()> {
        self.extend(|plan, columns| attach(plan, row, columns))
    }

    /// A join loses the order of the rows, so they are sorted again after it.
    fn extend(&mut self, change: impl FnOnce(Plan, &mut Columns) -> Result<Plan>) -> Result<()> {
        let order = self.plan.order().to_vec();
        let changed = change(std::mem::replace(self.plan, Plan::unit()), self.columns)?;
        *self.plan = if changed.order() == order { changed } else { changed.then(Op::Sort(order)) };
        Ok(())
    }
}

/// Whether a node gives rows exactly when its input does.
fn keeps_some_row(op: &Op) -> bool {
    match op {
        Op::Sort(_) => true,
        Op::Aggregate(aggregate) => aggregate.sets.is_none() && !aggregate.keys.is_empty(),
        Op::Limit { skip: None, fetch: Some(fetch) } => expr::row_count(fetch).is_some_and(|rows| rows > 0),
        _ => false,
    }
}
