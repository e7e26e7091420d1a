//! Uncorrelated scalar subqueries run first, each as a query of its own, and their values take their place.

use std::sync::Arc;

use amphora_core::Result;
use amphora_functions::to_error;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// The plan's own subqueries, once each. They may have subqueries of their own.
pub fn collect(plan: &LogicalPlan) -> Result<Vec<Arc<LogicalPlan>>> {
    let mut found = Vec::new();
    let visited = plan.apply(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::ScalarSubquery(subquery) = expr
                    && !found.iter().any(|known| Arc::ptr_eq(known, &subquery.subquery))
                {
                    found.push(subquery.subquery.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    visited.map_err(to_error)?;
    Ok(found)
}

/// Puts each subquery's value where the subquery was.
pub fn substitute(plan: LogicalPlan, values: &[(Arc<LogicalPlan>, Expr)]) -> Result<LogicalPlan> {
    let value_of = |expr: Expr| {
        let known = match &expr {
            Expr::ScalarSubquery(subquery) => values.iter().find(|(plan, _)| Arc::ptr_eq(plan, &subquery.subquery)),
            _ => None,
        };
        Ok(known.map_or(Transformed::no(expr), |(_, value)| Transformed::yes(value.clone())))
    };
    let rewritten = plan.transform_up(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(value_of)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(rewritten.map_err(to_error)?.data)
}
