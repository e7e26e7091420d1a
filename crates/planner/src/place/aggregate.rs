//! Places a grouping: in one phase where each group is on one node, and otherwise in two.

use std::sync::Arc;

use amphora_core::{Error, Result};
use amphora_exec::{Plan, Site};
use amphora_functions::to_error;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};

use super::lower::{lower, required_order, sorted, with_input};
use super::spread::{Spread, columns_of};
use super::{Placer, Rows, operation};
use crate::explain::list;

impl Placer<'_> {
    pub(super) async fn aggregate(&mut self, node: &LogicalPlan, aggregate: &Aggregate) -> Result<Rows> {
        let mut input = self.node(&aggregate.input).await?;
        let (groups, schema) = (&aggregate.group_expr, aggregate.input.schema());
        let has_sets = matches!(groups[..], [Expr::GroupingSet(_)]);
        let group_columns = columns_of(groups, schema);
        let by = || if groups.is_empty() { String::new() } else { format!(" by ({})", list(groups)) };

        let finish = lower(node, vec![input.plan.clone()], self.state).await?;
        let begin = finish.children().first().copied().cloned().ok_or_else(unexpected)?;
        let is_together = input.site == Site::Pe
            || input.spread.as_ref().is_some_and(|spread| spread.among(&group_columns).is_some());
        // An aggregate with ORDER BY has to see all of a group's rows.
        let is_ordered = as_aggregate(&begin)?.aggr_expr().iter().any(|function| !function.order_bys().is_empty());

        if is_together || is_ordered {
            input = match is_together {
                true => input,
                false if groups.is_empty() || has_sets => self.gather(input, None)?,
                false => self.redistribute(input, groups, schema)?,
            };
            let step = self.steps.add(|| {
                format!("We do {} of {}{}.", operation(input.site, !is_together, "aggregation"), input.step, by())
            });
            let rows = sorted(input.plan, required_order(&begin));
            let plan =
                if has_sets { with_input(finish, with_input(begin, rows)?)? } else { in_one_phase(&begin, rows)? };
            return Ok(Rows {
                plan,
                spread: input.spread.and_then(|spread| spread.through(&group_columns)),
                step,
                ..input
            });
        }

        let step = self.steps.add(|| format!("We do an all-AMPs partial aggregation of {}{}.", input.step, by()));
        let keys = as_aggregate(&begin)?.output_group_expr();
        let spread = Spread::by((0..keys.len()).map(Some));
        let partial = Rows { plan: begin, step, ..input };
        let moved =
            if keys.is_empty() { self.gather(partial, None)? } else { self.redistribute_by(partial, keys, groups)? };
        let step = self.steps.add(|| format!("We do {} of {step}.", operation(moved.site, true, "final aggregation")));
        Ok(Rows { plan: with_input(finish, moved.plan)?, spread, step, ..moved })
    }
}

fn in_one_phase(partial: &Plan, input: Plan) -> Result<Plan> {
    let partial = as_aggregate(partial)?;
    let (functions, filters) = (partial.aggr_expr().to_vec(), partial.filter_expr().to_vec());
    let single = AggregateExec::try_new(
        AggregateMode::Single,
        partial.group_expr().clone(),
        functions,
        filters,
        input,
        partial.input_schema(),
    );
    Ok(Arc::new(single.map_err(to_error)?))
}

fn as_aggregate(plan: &Plan) -> Result<&AggregateExec> {
    plan.downcast_ref().ok_or_else(unexpected)
}

fn unexpected() -> Error {
    Error::internal("an aggregation was not planned in two phases")
}
