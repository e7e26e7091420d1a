//! Cheaper ways to run single nodes.

use amphora_core::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, lit};
use recursive::recursive;

use super::Context;
use crate::plan::expr::{self, is_plain};
use crate::plan::{Aggregate, Col, ColSet, Op, Plan, is_not_null, only};

/// Finding shared parts takes quadratic time, so only this many are considered.
const MAX_SHARED_CANDIDATES: usize = 200;
/// So does ranking conditions.
const MAX_RANKED_CONDITIONS: usize = 20;
/// A DISTINCT aggregate's sets are faster than a sort, but cannot spill.
const MOST_VALUES_IN_SETS: f64 = 500_000.0;

impl Context<'_> {
    #[recursive]
    pub(super) fn tune(&mut self, plan: Plan) -> Result<Plan> {
        let (mut op, inputs) = plan.map_inputs(|input| self.tune(input))?.into_parts();
        self.merge_zeros(&mut op);
        Ok(match (op, inputs) {
            (Op::Filter(conditions), inputs) => order_conditions(conditions, only(inputs)),
            (Op::Aggregate(mut aggregate), inputs) => {
                let input = only(inputs);
                count_rows(&mut aggregate, &input);
                let input = self.group_distinct_values(&mut aggregate, input)?;
                let input = self.mark_distinct_values(&mut aggregate, input)?;
                self.share_arguments(&mut aggregate, input)?.then(Op::Aggregate(aggregate))
            }
            (op, inputs) => Plan::new(op, inputs),
        })
    }

    /// When every call is DISTINCT over one value, groups by that value first. That can spill and run on every AMP,
    /// which a set of values kept for each group cannot.
    fn group_distinct_values(&mut self, aggregate: &mut Aggregate, input: Plan) -> Result<Plan> {
        let Some(value) = aggregate.calls.first().and_then(|(_, call)| distinct_argument(call)) else {
            return Ok(input);
        };
        let all_alike = aggregate.calls.iter().all(|(_, call)| distinct_argument(call).as_ref() == Some(&value));
        if aggregate.sets.is_some() || value.is_volatile() || !all_alike {
            return Ok(input);
        }
        let (input, col) = self.in_column(input, value)?;
        for (_, call) in &mut aggregate.calls {
            if let Expr::AggregateFunction(call) = call {
                (call.params.distinct, call.params.args) = (false, vec![col.expr()]);
            }
        }
        Ok(input.aggregate(aggregate.keys.iter().copied().chain([col]), Vec::new()))
    }

    /// Beside other calls, a DISTINCT one over many values takes only the first row of each, which a sort finds.
    fn mark_distinct_values(&mut self, aggregate: &mut Aggregate, mut input: Plan) -> Result<Plan> {
        for (_, call) in aggregate.calls.iter_mut().filter(|_| aggregate.sets.is_none()) {
            let estimate = input.estimate();
            let is_varied = |value: &Expr| estimate.spread(value).distinct(estimate.rows) > MOST_VALUES_IN_SETS;
            let (Some(value), Expr::AggregateFunction(call)) = (distinct_argument(call).filter(is_varied), call) else {
                continue;
            };
            let col;
            (input, col) = self.in_column(input, value)?;
            let mut number = expr::row_number(Vec::new());
            if let Expr::WindowFunction(window) = &mut number {
                let keys: ColSet = aggregate.keys.iter().copied().chain([col]).collect();
                window.params.partition_by = keys.iter().map(Col::expr).collect();
            }
            let place = self.columns.add_for("place", &number)?;
            let mut numbering = Op::Window(vec![(place, number)]);
            self.merge_zeros(&mut numbering);
            input = input.then(numbering);
            (call.params.distinct, call.params.args) = (false, vec![col.expr()]);
            call.params.filter = Some(Box::new(place.expr().eq(lit(1_u64))));
        }
        Ok(input)
    }

    fn in_column(&mut self, input: Plan, value: Expr) -> Result<(Plan, Col)> {
        if let Some(col) = Col::of(&value) {
            return Ok((input, col));
        }
        let col = self.columns.add_for("value", &value)?;
        Ok((input.map(vec![(col, value)]), col))
    }

    /// Computes once what the arguments of several calls have in common.
    fn share_arguments(&mut self, aggregate: &mut Aggregate, input: Plan) -> Result<Plan> {
        let mut parts: Vec<&Expr> = Vec::new();
        for (_, call) in &aggregate.calls {
            if let Expr::AggregateFunction(call) = call
                && call.params.filter.is_none()
            {
                call.params.args.iter().for_each(|argument| certain_calls(argument, &mut parts));
            }
        }
        parts.truncate(MAX_SHARED_CANDIDATES);
        let shared: Vec<Expr> = parts
            .iter()
            .enumerate()
            .filter(|(at, part)| parts[..*at].contains(part))
            .map(|(_, part)| (*part).clone())
            .collect();
        let mut definitions = Vec::new();
        // Parents come before their parts, so the largest shared expression is taken.
        for part in shared {
            if aggregate.calls.iter().filter(|(_, call)| expr::any(call, |node| *node == part)).count() > 1 {
                let col = self.columns.add_for("shared", &part)?;
                for (_, call) in &mut aggregate.calls {
                    *call = expr::replace(std::mem::take(call), |node| (*node == part).then(|| col.expr()));
                }
                definitions.push((col, part));
            }
        }
        Ok(input.map(definitions))
    }
}

/// The one argument of a DISTINCT call that has no other clause.
fn distinct_argument(call: &Expr) -> Option<Expr> {
    let Expr::AggregateFunction(call) = call else { return None };
    let is_plain = call.params.distinct && call.params.filter.is_none() && call.params.order_by.is_empty();
    <&[Expr; 1]>::try_from(call.params.args.as_slice()).ok().filter(|_| is_plain).map(|[value]| value.clone())
}

/// The function calls that are made whenever `value` is computed, parents first.
fn certain_calls<'a>(value: &'a Expr, calls: &mut Vec<&'a Expr>) {
    let walked = value.apply(|node| {
        if matches!(node, Expr::ScalarFunction(_)) && !node.is_volatile() {
            calls.push(node);
        }
        Ok(if node.short_circuits() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    });
    walked.expect("the visitor cannot fail");
}

/// Counts rows instead of a column that is never NULL, which then need not be read.
fn count_rows(aggregate: &mut Aggregate, input: &Plan) {
    for (_, call) in &mut aggregate.calls {
        if let Expr::AggregateFunction(call) = call
            && call.func.name() == "count"
            && !call.params.distinct
            && let [value @ Expr::Column(_)] = call.params.args.as_mut_slice()
            && is_not_null(value, &input.not_null())
        {
            *value = lit(1i64);
        }
    }
}

/// Puts the plain conditions first, the most selective leading. The others keep their order, as one may guard the next.
fn order_conditions(conditions: Vec<Expr>, input: Plan) -> Plan {
    if !(2..=MAX_RANKED_CONDITIONS).contains(&conditions.len()) {
        return input.filter(conditions);
    }
    let (plain, others): (Vec<Expr>, Vec<Expr>) = conditions.into_iter().partition(is_plain);
    // The bounds of a range stay together, ranked by what they keep between them.
    let rank = |condition: &Expr| {
        let cols = expr::uses(condition);
        let alike = plain.iter().filter(|other| expr::uses(other).is_subset(&cols)).cloned();
        alike.reduce(Expr::and).map_or(1.0, |all| input.estimate().selectivity(&all))
    };
    let mut ranked: Vec<(f64, Expr)> = plain.iter().map(|condition| (rank(condition), condition.clone())).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    input.filter(ranked.into_iter().map(|(_, condition)| condition).chain(others).collect())
}
