//! Resolves a whole plan, including the places where values meet outside any expression.

use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::config::ConfigOptions;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator, Projection, Subquery, Union, Values};
use datafusion::optimizer::AnalyzerRule;

use super::compare::comparable;
use super::{condition, resolve, unify};
use crate::types::{BIGINT, Operand, Type, exprs};
use crate::{from_error, to_error};

/// Runs before DataFusion's own coercion, and leaves it only its own functions' arguments.
#[derive(Debug)]
pub struct ResolveTypes;

impl AnalyzerRule for ResolveTypes {
    fn name(&self) -> &str {
        "resolve_types"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> EngineResult<LogicalPlan> {
        plan.transform_up_with_subqueries(|plan| analyze_node(plan).map(Transformed::yes)).data()
    }
}

fn analyze_node(plan: LogicalPlan) -> EngineResult<LogicalPlan> {
    let schema = match &plan {
        LogicalPlan::TableScan(scan) if scan.filters.is_empty() => return Ok(plan),
        LogicalPlan::TableScan(scan) => DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?,
        _ => merge_schema(&plan.inputs()),
    };
    let plan = match plan {
        // The casts in a VALUES list are DataFusion's guesses, which must go before they are resolved.
        LogicalPlan::Values(values) => return unify_values(values).map_err(from_error),
        LogicalPlan::Union(union) => return unify_inputs(union).map_err(from_error),
        other => other,
    };
    let names = NamePreserver::new(&plan);
    let plan = plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(Transformed::yes(name.restore(resolve_tree(expr, &schema).map_err(from_error)?)))
    })?;
    resolve_clauses(plan.data, &schema).map_err(from_error)?.recompute_schema()
}

fn resolve_tree(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let resolve_node = |expr| match expr {
        Expr::InSubquery(mut test) => {
            (*test.expr, test.subquery) = compare_with_subquery(*test.expr, Operator::Eq, test.subquery, schema)?;
            Ok(Expr::InSubquery(test))
        }
        Expr::SetComparison(mut test) => {
            (*test.expr, test.subquery) = compare_with_subquery(*test.expr, test.op, test.subquery, schema)?;
            Ok(Expr::SetComparison(test))
        }
        other => resolve(other, schema),
    };
    expr.transform_up(|expr| resolve_node(expr).map(Transformed::yes).map_err(from_error)).data().map_err(to_error)
}

fn resolve_clauses(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    Ok(match plan {
        LogicalPlan::Filter(mut filter) => {
            filter.predicate = condition(filter.predicate, "WHERE", schema)?;
            LogicalPlan::Filter(filter)
        }
        LogicalPlan::Join(join) => {
            let keys = |(left, right)| {
                let (left, right) = (Operand::new(left, join.left.schema())?, Operand::new(right, join.right.schema())?);
                comparable(left, Operator::Eq, vec![right]).map(|(left, mut right)| (left, right.swap_remove(0)))
            };
            let on = join.on.into_iter().map(keys).collect::<Result<_>>()?;
            let filter = join.filter.map(|filter| condition(filter, "JOIN/ON", schema)).transpose()?;
            LogicalPlan::Join(Join { on, filter, ..join })
        }
        LogicalPlan::Limit(mut limit) => {
            for count in limit.skip.iter_mut().chain(&mut limit.fetch) {
                **count = Operand::new(std::mem::take(count), schema)?.convert(BIGINT)?.expr;
            }
            LogicalPlan::Limit(limit)
        }
        other => other,
    })
}

/// Gives a relation's set operations and VALUES lists their true types. DataFusion takes those of a
/// union's first input.
pub fn settle(plan: LogicalPlan) -> EngineResult<LogicalPlan> {
    let mut unsettled = false;
    plan.transform_up(|plan| {
        let before = Arc::clone(plan.schema());
        let plan = match plan {
            LogicalPlan::Values(values) => unify_values(values).map_err(from_error)?,
            LogicalPlan::Union(union) => unify_inputs(union).map_err(from_error)?,
            other if unsettled => other.recompute_schema()?,
            other => return Ok(Transformed::no(other)),
        };
        unsettled |= *plan.schema() != before;
        Ok(Transformed::yes(plan))
    })
    .data()
}

pub fn compare_with_subquery(
    value: Expr,
    op: Operator,
    subquery: Subquery,
    schema: &DFSchema,
) -> Result<(Expr, Subquery)> {
    let columns = columns(&subquery.subquery);
    if columns.len() != 1 {
        return Err(Error::new(Code::Syntax, "subquery has too many columns"));
    }
    let (value, columns) = comparable(Operand::new(value, schema)?, op, columns)?;
    Ok((value, subquery.with_plan(project(&subquery.subquery, columns)?)))
}

fn columns(plan: &LogicalPlan) -> Vec<Operand> {
    plan.schema().iter().map(|column| Operand::of_field(Column::from(column).into(), column.1)).collect()
}

/// Puts `values` in place of a plan's columns, under the same names.
fn project(plan: &Arc<LogicalPlan>, values: Vec<Expr>) -> Result<Arc<LogicalPlan>> {
    if values.iter().all(|expr| matches!(expr, Expr::Column(_))) {
        return Ok(Arc::clone(plan));
    }
    let named = values.into_iter().zip(plan.schema().iter()).map(|(expr, (qualifier, field))| match expr {
        Expr::Column(_) => expr,
        _ => expr.alias_qualified(qualifier.cloned(), field.name()),
    });
    let projection = Projection::try_new(named.collect(), Arc::clone(plan)).map_err(to_error)?;
    Ok(Arc::new(LogicalPlan::Projection(projection)))
}

/// Unifies each column of a table of values.
fn unify_columns(rows: Vec<Vec<Operand>>, construct: &str) -> Result<Vec<Vec<Operand>>> {
    let width = rows.first().map_or(0, Vec::len);
    let mut unified: Vec<_> = rows.iter().map(|_| Vec::with_capacity(width)).collect();
    let mut rows: Vec<_> = rows.into_iter().map(Vec::into_iter).collect();
    for _ in 0..width {
        let column = rows.iter_mut().filter_map(Iterator::next).collect();
        let column = unify(column, construct, Code::SetOperationTypeMismatch)?;
        unified.iter_mut().zip(column).for_each(|(row, value)| row.push(value));
    }
    Ok(unified)
}

fn unify_inputs(union: Union) -> Result<LogicalPlan> {
    let unified = unify_columns(union.inputs.iter().map(|input| columns(input)).collect(), "UNION")?;
    let inputs = union.inputs.iter().zip(unified).map(|(input, columns)| project(input, exprs(columns)));
    let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
    // The optimizer may have dropped the projection that gave the union its names, so they are kept.
    let fields = union.schema.iter().enumerate().map(|(index, (qualifier, field))| {
        let nullable = inputs.iter().any(|input| input.schema().field(index).is_nullable());
        let typed = inputs[0].schema().field(index).as_ref().clone();
        (qualifier.cloned(), Arc::new(typed.with_name(field.name()).with_nullable(nullable)))
    });
    let schema = DFSchema::new_with_metadata(fields.collect(), union.schema.metadata().clone()).map_err(to_error)?;
    Ok(LogicalPlan::Union(Union { inputs, schema: schema.into() }))
}

fn unify_values(values: Values) -> Result<LogicalPlan> {
    let no_columns = DFSchema::empty();
    let uncast = |cell: Expr| {
        let cell = match cell {
            Expr::Cast(cast) if Type::of(&cast.field) != Type::Nested => *cast.expr,
            other => other,
        };
        let is_literal = cell.as_literal().is_some();
        Operand::new(if is_literal { cell } else { resolve_tree(cell, &no_columns)? }, &no_columns)
    };
    let rows = values.values.into_iter().map(|row| row.into_iter().map(uncast).collect());
    let rows = unify_columns(rows.collect::<Result<_>>()?, "VALUES")?;
    let fields = values.schema.iter().zip(rows.first().into_iter().flatten()).map(|((qualifier, field), first)| {
        let typed = first.field().as_ref().clone();
        (qualifier.cloned(), Arc::new(typed.with_name(field.name()).with_nullable(field.is_nullable())))
    });
    let schema = DFSchema::new_with_metadata(fields.collect(), values.schema.metadata().clone()).map_err(to_error)?;
    Ok(LogicalPlan::Values(Values { schema: schema.into(), values: rows.into_iter().map(exprs).collect() }))
}
