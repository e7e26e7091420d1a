//! Keeps an aggregate from computing groups that the join above it will not match.
//!
//! A decorrelated subquery groups a whole table by the key on which it was correlated, though the outer query may ask for
//! few keys. If some cheap part of the other side has all the keys that can match, a copy of it filters the aggregate's input.

use std::collections::HashMap;

use amphora_core::Result;
use datafusion::logical_expr::{Expr, Operator};
use recursive::recursive;

use crate::plan::expr::{Key, column_within, rename, sides, uses};
use crate::plan::{Col, JoinKind, Op, Plan, both, only};
use crate::rewrite::{Context, prune};

/// In units of one row looked up in a hash table.
const GROUP_COST: f64 = 4.0;
const SCAN_COST: f64 = 0.3;
const BUILD_COST: f64 = 20.0;

/// A plan that has every value of a key that can match.
struct Source<'a> {
    plan: &'a Plan,
    /// Compares its column with the aggregate's key.
    condition: Expr,
    saving: f64,
}

impl Context<'_> {
    /// Works on the joins at the top of a plan.
    #[recursive]
    pub(super) fn reduce_aggregates(&mut self, plan: Plan) -> Result<Plan> {
        if !matches!(plan.op(), Op::Join(..) | Op::Filter(_)) {
            return Ok(plan);
        }
        Ok(match plan.map_inputs(|input| self.reduce_aggregates(input))?.into_parts() {
            (Op::Join(kind, on), inputs) if kind != JoinKind::Full => {
                let (mut left, right) = both(inputs);
                let right = self.reduce(right, &left, &on)?;
                if matches!(kind, JoinKind::Inner | JoinKind::Semi) {
                    left = self.reduce(left, &right, &on)?;
                }
                left.join(kind, right, on)
            }
            (op, inputs) => Plan::new(op, inputs),
        })
    }

    /// Reduces `side`, if it is an aggregate, by its join with `other`.
    #[recursive]
    fn reduce(&mut self, side: Plan, other: &Plan, on: &[Expr]) -> Result<Plan> {
        let aggregate = match side.op() {
            Op::Filter(_) | Op::Map(_) => return side.map_inputs(|input| self.reduce(input, other, on)),
            Op::Aggregate(aggregate) if aggregate.sets.is_none() => aggregate,
            _ => return Ok(side),
        };
        let input = &side.inputs()[0];
        let keys = aggregate.keys.iter().copied().collect();
        let mut sources = Vec::new();
        for condition in on {
            if let Some(key) = Key::of(condition, &keys, other.columns()).filter(|key| !key.null_safe)
                && let Some(col) = column_within(key.right)
            {
                find_sources(other, col, &mut |plan, found| {
                    let condition = rename(condition.clone(), &HashMap::from([(col, found)]));
                    let kept = input
                        .estimate()
                        .matches(input.columns(), plan, std::slice::from_ref(&condition))
                        .growth(JoinKind::Semi);
                    let cost = work(plan) + plan.estimate().rows * BUILD_COST + input.estimate().rows;
                    sources.push(Source {
                        plan,
                        condition,
                        saving: input.estimate().rows * (1.0 - kept) * GROUP_COST - cost,
                    });
                });
            }
        }
        sources.retain(|source| source.saving > 0.0 && source.plan.can_run_twice() && !source.plan.depends_on_order());
        let Some(best) = sources.into_iter().max_by(|a, b| a.saving.total_cmp(&b.saving)) else { return Ok(side) };

        let mut names = HashMap::new();
        let copy = prune(best.plan.clone(), &uses(&best.condition)).copy(&mut self.columns, &mut names)?;
        let (op, inputs) = side.into_parts();
        let reduced = only(inputs).join(JoinKind::Semi, copy, vec![rename(best.condition, &names)]);
        Ok(self.order_joins(reduced)?.then(op))
    }
}

/// Reports each part of a plan that has a column with every value of `col` other than NULL.
#[recursive]
fn find_sources<'a>(plan: &'a Plan, col: Col, found: &mut dyn FnMut(&'a Plan, Col)) {
    found(plan, col);
    let mut cols = vec![col];
    if let Op::Join(JoinKind::Inner | JoinKind::Semi, on) = plan.op() {
        let equal = on
            .iter()
            .filter_map(|condition| sides(condition, Operator::Eq))
            .filter_map(|(a, b)| Col::of(a).zip(Col::of(b)));
        cols.extend(equal.filter_map(|(a, b)| (a == col).then_some(b).or((b == col).then_some(a))));
    }
    for input in plan.inputs() {
        if let Some(col) = cols.iter().find(|col| input.columns().contains(**col)) {
            find_sources(input, *col, found);
        }
    }
}

/// Roughly what it costs to run a plan.
#[recursive]
fn work(plan: &Plan) -> f64 {
    let rows: f64 = plan.inputs().iter().map(|input| input.estimate().rows).sum();
    let own = match plan.op() {
        Op::Scan(_) => plan.estimate().rows * SCAN_COST,
        Op::Filter(_) | Op::Map(_) => 0.0,
        Op::Join(..) => rows + plan.estimate().rows,
        _ => rows * GROUP_COST,
    };
    own + plan.inputs().iter().map(work).sum::<f64>()
}
