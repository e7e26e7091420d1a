//! GROUP BY.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use amphora_functions::{Operand, from_error};
use amphora_sql::ast::{self, GroupByExpr};
use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Aggregate, Case, Expr, GroupingSet, LogicalPlan, cast, lit};

use super::call::arguments_of;
use super::query::{position, unbracketed};
use super::rows::Plan;
use super::subquery::subquery_of;
use super::{Binder, Built, key, label, refuse, unsupported_syntax};

const MAX_GROUPING_SETS: usize = 4096;
/// A row's set is told by 64 bits: one for each key, and the rest to number sets that repeat.
const MAX_KEYS_IN_SETS: usize = 50;

const MAX_LABEL_CHARS: usize = 60;

/// Positions in the keys.
type Set = Vec<usize>;

#[derive(Debug, Default)]
pub struct Grouping {
    /// Each with the column that holds it once rows are grouped.
    keys: Vec<(Column, Expr)>,
    /// Empty if there is just one, of all the keys.
    sets: Vec<Set>,
}

impl Binder<'_> {
    pub(super) fn group_by(&mut self, clause: &GroupByExpr) -> Result<Option<Grouping>> {
        let items = match clause {
            GroupByExpr::Expressions(items, modifiers) if modifiers.is_empty() => items,
            other => return Err(unsupported_syntax(other)),
        };
        let (mut grouping, mut sets) = (Grouping::default(), vec![Set::new()]);
        for item in items {
            let more = self.sets_of(item, &mut grouping)?;
            check_sets(sets.len() * more.len())?;
            sets = sets.iter().flat_map(|set| more.iter().map(move |more| [&set[..], more].concat())).collect();
        }
        if sets.len() > 1 {
            if !(1..=MAX_KEYS_IN_SETS).contains(&grouping.keys.len()) {
                let message = format!("grouping sets must have 1 to {MAX_KEYS_IN_SETS} keys in all");
                return Err(Error::new(Code::TooComplex, message));
            }
            grouping.sets = sets;
        }
        Ok((!items.is_empty()).then_some(grouping))
    }

    fn sets_of(&mut self, item: &ast::Expr, grouping: &mut Grouping) -> Result<Vec<Set>> {
        let mut units = |units: &[Vec<ast::Expr>]| -> Result<Vec<Set>> {
            units.iter().map(|unit| self.set_of(unit, grouping)).collect()
        };
        match item {
            ast::Expr::Rollup(lists) => {
                check_sets(lists.len() + 1)?;
                let units = units(lists)?;
                Ok((0..=units.len()).rev().map(|kept| units[..kept].concat()).collect())
            }
            ast::Expr::Cube(lists) => {
                check_sets(2_usize.saturating_pow(lists.len() as u32))?;
                let double = |sets: Vec<Set>, unit: &Set| {
                    sets.into_iter().flat_map(|set| [[&set[..], unit].concat(), set]).collect()
                };
                Ok(units(lists)?.iter().fold(vec![Set::new()], double))
            }
            ast::Expr::GroupingSets(lists) => {
                let mut sets = Vec::new();
                for list in lists {
                    let is_nested = |item| ["rollup", "cube"].iter().any(|name| arguments_of(item, name).is_some());
                    refuse(list.iter().any(is_nested), "ROLLUP or CUBE within GROUPING SETS")?;
                    sets.push(self.set_of(list, grouping)?);
                    check_sets(sets.len())?;
                }
                Ok(sets)
            }
            _ => Ok(vec![self.set_of(std::slice::from_ref(item), grouping)?]),
        }
    }

    fn set_of(&mut self, items: &[ast::Expr], grouping: &mut Grouping) -> Result<Set> {
        let mut set = Set::new();
        for item in items {
            if let ast::Expr::Tuple(items) = unbracketed(item) {
                set.extend(self.set_of(items, grouping)?);
                continue;
            }
            let (name, value) = self.key_of(item)?;
            // EXPLAIN shows this name.
            let name = if name == label::UNNAMED {
                format!("{item:.MAX_LABEL_CHARS$}", item = item.to_string())
            } else {
                name
            };
            let value = value.canonical()?.expr;
            set.push(grouping.keys.iter().position(|(_, known)| *known == value).unwrap_or_else(|| {
                grouping.keys.push((value.try_as_col().cloned().unwrap_or_else(|| self.new_column(&name)), value));
                grouping.keys.len() - 1
            }));
        }
        Ok(set)
    }

    /// A name means a column of the input before one of the select list, and that before one of an enclosing query.
    fn key_of(&mut self, item: &ast::Expr) -> Result<(String, Operand)> {
        let level = self.level();
        let output = match unbracketed(item) {
            ast::Expr::Identifier(name) if super::scope::find(&level.scope.columns, &key(name))?.is_none() => {
                super::scope::find_output(&level.outputs, &key(name), "GROUP BY")?
            }
            _ => position(item, level.outputs.len(), "GROUP BY")?,
        };
        let (name, value) = match output.map(|position| level.outputs[position].clone()) {
            Some(output) => (output.name, output.value),
            None => (label::of(item), self.expr(item)?),
        };
        let level = self.level();
        let uses = |calls: &[(Column, Expr)]| calls.iter().any(|(result, _)| value.expr.column_refs().contains(result));
        if uses(&level.windows) {
            Err(Error::new(Code::Windowing, "window functions are not allowed in GROUP BY"))
        } else if uses(&level.sets) {
            Err(Error::unsupported("a set-returning function in GROUP BY"))
        } else if value.expr.column_refs().into_iter().any(|column| level.computes(column)) {
            Err(Error::new(Code::Grouping, "aggregate functions are not allowed in GROUP BY"))
        } else {
            Ok((name, value))
        }
    }

    /// Groups the rows, and restates in terms of the groups the expressions that are computed `above` them.
    pub(super) fn grouped(&mut self, input: Plan, grouping: Grouping, above: Vec<&mut Expr>) -> Result<Plan> {
        let (mut calls, groupings) = (take(&mut self.level().aggregates), take(&mut self.level().groupings));
        let markers = groupings.into_iter().map(|(result, args)| Ok((result, grouping.marker(&args)?)));
        let markers = markers.collect::<Result<Vec<_>>>()?;
        for expr in above {
            *expr = grouping.restate(take(expr), &input, &markers)?;
        }
        if calls.is_empty() && grouping.keys.is_empty() {
            // DataFusion has no node that only makes one group.
            calls.push((self.new_column("count"), count(lit(1_i64))));
        }
        let named = |(column, expr): &(Column, Expr)| match expr {
            Expr::Column(_) => expr.clone(),
            _ => expr.clone().alias(&column.name),
        };
        let mut keys: Vec<Expr> = grouping.keys.iter().map(named).collect();
        if !grouping.sets.is_empty() {
            let listed = |set: &Set| once_each(set.iter()).into_iter().map(|key| keys[key].clone()).collect();
            keys = vec![Expr::GroupingSet(GroupingSet::GroupingSets(grouping.sets.iter().map(listed).collect()))];
        }
        let aggregate = Aggregate::try_new(input, keys, calls.iter().map(named).collect()).built()?;
        Ok(Arc::new(LogicalPlan::Aggregate(aggregate)))
    }
}

impl Grouping {
    /// The value of GROUPING: a bit for each argument, set if the row's set leaves it out.
    fn marker(&self, args: &[Expr]) -> Result<Expr> {
        // The id has a bit for each key, in the order in which the sets first name them. The last has the lowest.
        let order = once_each(self.sets.iter().flatten());
        let id = cast(Expr::Column(Column::new_unqualified(Aggregate::INTERNAL_GROUPING_ID)), DataType::Int64);
        let mut marker = lit(0_i32);
        for (bit, arg) in args.iter().rev().enumerate() {
            let key = self.keys.iter().position(|(_, key)| key == arg).ok_or_else(|| {
                let message = "arguments to GROUPING must be grouping expressions of the associated query level";
                Error::new(Code::Grouping, message)
            })?;
            if let Some(place) = order.iter().rev().position(|other| *other == key) {
                let left_out = (id.clone() & lit(1_i64 << place)).not_eq(lit(0_i64));
                let value = Case::new(None, vec![(left_out.into(), lit(1_i32 << bit).into())], Some(lit(0_i32).into()));
                marker = marker | Expr::Case(value);
            }
        }
        Ok(marker)
    }

    fn restate(&self, expr: Expr, input: &Plan, markers: &[(Column, Expr)]) -> Result<Expr> {
        let is_ungrouped =
            |column: &Column| input.schema().has_column(column) && !self.keys.iter().any(|(key, _)| key == column);
        let done = |expr| Ok(Transformed::new(expr, true, TreeNodeRecursion::Jump));
        let restated = expr.transform_down(|node| {
            if node.as_literal().is_none()
                && let Some((column, _)) = self.keys.iter().find(|(_, key)| *key == node)
            {
                return done(column.clone().into());
            }
            if let Some(column) = node.try_as_col() {
                if let Some((_, marker)) = markers.iter().find(|(result, _)| result == column) {
                    return done(marker.clone());
                }
                if is_ungrouped(column) {
                    let rule = "must appear in the GROUP BY clause or be used in an aggregate function";
                    return Err(from_error(Error::new(Code::Grouping, format!("column \"{}\" {rule}", shown(column)))));
                }
            }
            for reference in subquery_of(&node).into_iter().flat_map(|subquery| &subquery.outer_ref_columns) {
                if let Expr::OuterReferenceColumn(_, column) = reference
                    && is_ungrouped(column)
                {
                    let message = format!("subquery uses ungrouped column \"{}\" from outer query", shown(column));
                    return Err(from_error(Error::new(Code::Grouping, message)));
                }
            }
            Ok(Transformed::no(node))
        });
        Ok(restated.built()?.data)
    }
}

fn once_each<'k>(keys: impl Iterator<Item = &'k usize>) -> Vec<usize> {
    let mut seen = HashSet::new();
    keys.copied().filter(|key| seen.insert(*key)).collect()
}

fn shown(column: &Column) -> String {
    match &column.relation {
        Some(table) => format!("{}.{}", table.table(), column.name),
        None => column.name.rsplit_once('#').map_or(column.name.as_str(), |(label, _)| label).to_owned(),
    }
}

fn check_sets(sets: usize) -> Result<()> {
    if sets > MAX_GROUPING_SETS {
        return Err(Error::new(
            Code::TooComplex,
            format!("too many grouping sets present (maximum {MAX_GROUPING_SETS})"),
        ));
    }
    Ok(())
}
