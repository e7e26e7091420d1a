//! Raises GROUP BY.

use amphora_core::Result;
use datafusion::logical_expr::{self as df, Expr, GroupingSet, SortExpr};

use super::scope::Inputs;
use super::{Raised, Raiser};
use crate::plan::{Aggregate, Col, GroupingSets, Op};

impl Raiser<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &df::Aggregate, mut inputs: Inputs) -> Result<Raised> {
        let (values, sets) = match aggregate.group_expr.as_slice() {
            [Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets))] => (all.distinct_expr(), Some(sets)),
            values => (values.iter().collect(), None),
        };
        let (mut keys, mut definitions) = (Vec::new(), Vec::new());
        for (value, field) in values.iter().zip(aggregate.schema.fields()) {
            let mut key = self.define(value, field, &mut inputs, &mut definitions)?;
            // Two names for one column stay two keys, since a set may hold just one of them.
            if sets.is_some() && keys.contains(&key) {
                let copy = self.column(field)?;
                definitions.push((copy, std::mem::replace(&mut key, copy).expr()));
            }
            keys.push(key);
        }
        let mut calls = self.calls(&aggregate.aggr_expr, &aggregate.schema, &mut inputs)?;
        calls.iter_mut().for_each(|(_, call)| inherit_order(call, inputs.plans[0].order()));
        let results: Vec<Col> = calls.iter().map(|(col, _)| *col).collect();
        let below = inputs.into_plan().map(definitions);
        let Some(sets) = sets else {
            return Ok((below.aggregate(keys.clone(), calls), [keys, results].concat()));
        };
        let id = self.columns.add("grouping", aggregate.schema.field(keys.len()))?;
        let sets = positions(sets, &values);
        let cols = [keys.clone(), vec![id], results].concat();
        Ok((below.then(Op::Aggregate(Aggregate { keys, sets: Some(GroupingSets { sets, id }), calls })), cols))
    }
}

/// As in PostgreSQL, a list made from a sorted subquery is in that order, however the rows travel.
fn inherit_order(call: &mut Expr, order: &[SortExpr]) {
    if let Expr::AggregateFunction(call) = call
        && matches!(call.func.name(), "array_agg" | "string_agg")
        && call.params.order_by.is_empty()
        && !call.params.distinct
    {
        call.params.order_by = order.to_vec();
    }
}

/// Each set, as positions among the keys.
fn positions(sets: &[Vec<Expr>], keys: &[&Expr]) -> Vec<Vec<usize>> {
    let position = |value: &Expr| keys.iter().position(|key| *key == value);
    sets.iter().map(|set| set.iter().filter_map(position).collect()).collect()
}
