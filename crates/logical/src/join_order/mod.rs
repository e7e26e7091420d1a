//! Chooses the order of joins.
//!
//! Adjacent joins are taken apart into a `graph` of inputs and conditions, in which the order of FROM no longer shows.
//! `search` finds the cheapest tree, and `reduce` then keeps aggregates from computing groups that no join will match.

mod graph;
mod reduce;
mod search;

use amphora_core::Result;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_binary};
use datafusion::logical_expr::{Expr, Operator};
use graph::{Graph, Region};
use recursive::recursive;

use crate::plan::expr::{is_plain, uses};
use crate::plan::{ColSet, Plan};
use crate::rewrite::Context;

impl Context<'_> {
    #[recursive]
    pub fn order_joins(&mut self, plan: Plan) -> Result<Plan> {
        if !Region::starts_at(&plan) {
            return plan.map_inputs(|input| self.order_joins(input));
        }
        let Region { inputs, conditions, maps } = Region::of(plan);
        let mut conditions: Vec<(Expr, f64)> = conditions.into_iter().map(|condition| (condition, 1.0)).collect();
        let mut ordered = Vec::new();
        for (mut input, attachment) in inputs {
            if attachment.is_none() {
                for (condition, applied) in &mut conditions {
                    if let Some(implied) = implied_for(condition, input.columns()) {
                        *applied *= input.estimate().selectivity(&implied);
                        input = self.push_down(input, self.conditions(implied)?, &[])?;
                    }
                }
            }
            ordered.push((self.order_joins(input)?, attachment));
        }
        let joined = self.reduce_aggregates(Graph::new(ordered, conditions).into_cheapest_plan())?;
        Ok(maps.into_iter().rev().fold(joined, Plan::map))
    }
}

/// What an OR that spans several inputs implies for one of them: `a1 AND b1 OR a2 AND b2` implies `a1 OR a2`.
fn implied_for(condition: &Expr, cols: &ColSet) -> Option<Expr> {
    let used = uses(condition);
    if used.is_subset(cols) || !used.intersects(cols) { None } else { weakened(condition, cols) }
}

#[recursive]
fn weakened(condition: &Expr, cols: &ColSet) -> Option<Expr> {
    let parts = |op| split_binary(condition, op).into_iter().map(|part| weakened(part, cols));
    match condition {
        Expr::BinaryExpr(binary) if binary.op == Operator::And => conjunction(parts(Operator::And).flatten()),
        Expr::BinaryExpr(binary) if binary.op == Operator::Or => {
            disjunction(parts(Operator::Or).collect::<Option<Vec<_>>>()?)
        }
        // Anything else might fail on rows that the rest of its branch would have turned away.
        _ => (uses(condition).is_subset(cols) && (is_plain(condition) || matches!(condition, Expr::Like(_))))
            .then(|| condition.clone()),
    }
}
