//! DataFusion's simplifier, kept from its unsound rules.
//!
//! It joins `a IN (...) AND a IN (...)` as if the lists were sets of different values, though they may hold NULLs and
//! columns, and `a` may be NULL. So whatever is or may become such a list is put behind a fence, within which it is still
//! simplified.

use std::sync::Arc;

use amphora_core::Result;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as EngineResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Operator, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use recursive::recursive;

use crate::scalar::Function;
use crate::to_error;
use crate::types::BOOLEAN;

static FENCE: Function = Function::new("fence", &[(&[BOOLEAN], BOOLEAN)], |call| Ok(Arc::clone(&call.args[0])));

/// Folds constants, and fixes the statement's time in functions such as CURRENT_DATE.
pub fn simplify(expr: Expr, schema: DFSchema, state: &SessionState) -> Result<Expr> {
    let expr = expr.transform_up(|node| keep_lazy(node, &schema)).map_err(to_error)?.data;
    let context = SimplifyContext::builder()
        .with_schema(Arc::new(schema))
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplifier = ExprSimplifier::new(context.build());
    if fences_needed(&expr, false) < 2 {
        return simplifier.simplify(expr).map_err(to_error);
    }
    let unfence = |node| match node {
        Expr::ScalarFunction(mut call) if call.func == *FENCE.udf() => Ok(Transformed::yes(call.args.remove(0))),
        other => Ok(Transformed::no(other)),
    };
    let simplified = fenced(expr, false).and_then(|fenced| simplifier.simplify(fenced.data)?.transform_up(unfence));
    Ok(simplified.map_err(to_error)?.data)
}

/// A boolean `CASE WHEN` would become ANDs and ORs, which run every branch on every row. `CASE TRUE WHEN` stays.
fn keep_lazy(expr: Expr, schema: &DFSchema) -> EngineResult<Transformed<Expr>> {
    let may_fail = matches!(expr, Expr::Case(Case { expr: None, .. }))
        && expr.get_type(schema)? == BOOLEAN.arrow_type()
        && expr.exists(|node| Ok(matches!(node, Expr::ScalarFunction(_))))?;
    match expr {
        Expr::Case(case) if may_fail => Ok(Transformed::yes(Expr::Case(Case { expr: Some(lit(true).into()), ..case }))),
        _ => Ok(Transformed::no(expr)),
    }
}

fn is_or(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }))
}

/// `is_covered` says that the fence around the parent serves for this node too.
fn needs_fence(expr: &Expr, is_covered: bool) -> bool {
    !is_covered && (is_or(expr) || matches!(expr, Expr::InList(_) | Expr::Not(_)))
}

fn covers(parent: &Expr) -> fn(&Expr) -> bool {
    match parent {
        Expr::Not(_) => |_| true,
        _ if is_or(parent) => is_or,
        _ => |_| false,
    }
}

#[recursive]
fn fences_needed(expr: &Expr, is_covered: bool) -> usize {
    let mut needed = usize::from(needs_fence(expr, is_covered));
    let _ = expr.apply_children(|child| {
        needed += fences_needed(child, covers(expr)(child));
        Ok(TreeNodeRecursion::Continue)
    });
    needed
}

#[recursive]
fn fenced(expr: Expr, is_covered: bool) -> EngineResult<Transformed<Expr>> {
    let (is_needed, covers) = (needs_fence(&expr, is_covered), covers(&expr));
    let inner = expr.map_children(|child| {
        let is_covered = covers(&child);
        fenced(child, is_covered)
    })?;
    Ok(if is_needed { Transformed::yes(FENCE.udf().call(vec![inner.data])) } else { inner })
}
