//! SELECT.

use std::mem::take;

use amphora_core::{Code, Error, Result};
use amphora_functions::Type;
use amphora_sql::ast::{self, Distinct, OrderByExpr, SelectFlavor, SelectItem, SelectItemQualifiedWildcardKind};
use datafusion::common::{Column, UnnestOptions};
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::{Expr, lit};

use super::query::{Order, sorted};
use super::rows::{Named, Plan, Rows, extend, filter};
use super::scope::Clause;
use super::window::{Windows, windowed};
use super::{Binder, Built, check_width, key, keys, label, refuse, unsupported_syntax};

const SELECT_LIST: Clause = Clause { name: "SELECT", aggregates: true, windows: true, sets: true };
const HAVING: Clause = Clause { aggregates: true, ..Clause::plain("HAVING") };
const QUALIFY: Clause = Clause { windows: true, aggregates: true, ..Clause::plain("QUALIFY") };

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, order: &[OrderByExpr]) -> Result<Rows> {
        self.spend(1, 0)?;
        refuse(select.flavor != SelectFlavor::Standard, "FROM before SELECT")?;
        refuse(select.exclude.is_some(), "EXCLUDE")?;
        refuse(select.prewhere.is_some(), "PREWHERE")?;
        refuse(select.value_table_mode.is_some() || select.select_modifiers.is_some(), "a modifier after SELECT")?;
        let (plan, scope) = self.from(&select.from)?;
        self.within(scope, SELECT_LIST, |binder| binder.select_from(plan, select, order))
    }

    fn select_from(&mut self, plan: Plan, select: &ast::Select, order: &[OrderByExpr]) -> Result<Rows> {
        let plan = filter(plan, self.clause(select.selection.as_ref(), Clause::plain("WHERE"))?)?;
        self.level().named_windows = Windows::new(&select.named_window)?;
        let mut columns = self.select_list(select)?;
        let shown = columns.len();
        self.level().outputs = columns.clone();
        let grouping = self.in_clause(Clause::plain("GROUP BY"), |binder| binder.group_by(&select.group_by))?;
        let mut having = self.clause(select.having.as_ref(), HAVING)?;
        let mut qualify = self.clause(select.qualify.as_ref(), QUALIFY)?;
        let order = self.order(order, &mut columns, shown)?;
        let distinct_on = match &select.distinct {
            Some(Distinct::On(keys)) => keys
                .iter()
                .map(|key| self.output_for(key, &mut columns, shown, "DISTINCT ON"))
                .collect::<Result<_>>()?,
            _ => Vec::new(),
        };

        let level = self.level();
        if having.iter().flat_map(Expr::column_refs).any(|used| level.windows.iter().any(|(result, _)| result == used))
        {
            return Err(Error::new(Code::Windowing, "window functions are not allowed in HAVING"));
        }
        let (mut windows, mut sets) = (take(&mut level.windows), take(&mut level.sets));
        let is_grouped = grouping.is_some() || having.is_some() || !level.aggregates.is_empty();
        let plan = if is_grouped || !level.groupings.is_empty() {
            let calls = windows.iter_mut().chain(&mut sets).map(|(_, call)| call);
            let values = columns.iter_mut().map(|column| &mut column.value.expr);
            let above = values.chain(&mut having).chain(&mut qualify).chain(calls).collect();
            self.grouped(plan, grouping.unwrap_or_default(), above)?
        } else {
            plan
        };
        let plan = filter(windowed(filter(plan, having)?, windows)?, qualify)?;
        let rows = Rows { plan: unnested(plan, sets)?, columns };

        let is_distinct = select.distinct == Some(Distinct::Distinct);
        if order.is_empty() && distinct_on.is_empty() && !is_distinct {
            return Ok(rows);
        }
        if is_distinct && rows.columns.len() > shown {
            let message = "for SELECT DISTINCT, ORDER BY expressions must appear in select list";
            return Err(Error::new(Code::InvalidColumnReference, message));
        }
        let untyped = |column: &Named| (column.value.ty == Type::Untyped).then(|| column.value.clone());
        let untyped: Vec<_> = rows.columns.iter().map(untyped).collect();
        let rows = self.project(rows)?;
        let rows = if is_distinct { rows.distinct() } else { self.first_of_each(rows, &distinct_on, &order)? };
        let mut rows = sorted(rows, &order)?;
        rows.columns.truncate(shown);
        for (column, untyped) in rows.columns.iter_mut().zip(untyped) {
            column.value = untyped.unwrap_or_else(|| column.value.clone());
        }
        Ok(rows)
    }

    fn clause(&mut self, condition: Option<&ast::Expr>, clause: Clause) -> Result<Option<Expr>> {
        condition.map(|condition| self.in_clause(clause, |binder| binder.condition(condition, clause.name))).transpose()
    }

    fn select_list(&mut self, select: &ast::Select) -> Result<Vec<Named>> {
        let is_plain = |options: &ast::WildcardAdditionalOptions| options.to_string().is_empty();
        let mut columns = Vec::new();
        for item in &select.projection {
            match item {
                SelectItem::UnnamedExpr(expr) => columns.push(Named { value: self.expr(expr)?, name: label::of(expr) }),
                SelectItem::ExprWithAlias { expr, alias } => {
                    columns.push(Named { name: key(alias), value: self.expr(expr)? });
                }
                SelectItem::Wildcard(_) if select.from.is_empty() => {
                    return Err(Error::new(Code::Syntax, "SELECT * with no tables specified is not valid"));
                }
                SelectItem::Wildcard(options) if is_plain(options) => {
                    let scope = &self.level().scope;
                    let all = scope.columns.iter().map(|column| (scope.owner_of(column), column.clone())).collect();
                    columns.extend(self.wildcard(options, all)?);
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options)
                    if is_plain(options) =>
                {
                    let all = self.columns_of(&keys(table)?)?.into_iter().map(|column| (None, column)).collect();
                    columns.extend(self.wildcard(options, all)?);
                }
                other => return Err(unsupported_syntax(other)),
            }
            check_width(columns.len())?;
        }
        self.spend(0, columns.len())?;
        Ok(columns)
    }

    /// Of `all` the columns in sight, each with its table, those that a `*` means. In a view, it means what it once did.
    fn wildcard(
        &mut self,
        options: &ast::WildcardAdditionalOptions,
        mut all: Vec<(Option<String>, Named)>,
    ) -> Result<Vec<Named>> {
        let start = options.wildcard_token.0.span.start;
        let place = (start.line, start.column);
        let Some(view) = self.views.last() else {
            let names = all.iter().map(|(table, column)| (table.clone(), column.name.clone())).collect();
            self.wildcards.insert((place, names));
            return Ok(all.into_iter().map(|(_, column)| column).collect());
        };
        let meant = view.wildcards.iter().find(|(at, _)| *at == place);
        let (_, meant) = meant.ok_or_else(|| Error::internal("a view has no record of a wildcard"))?;
        let take = |(table, name): &(Option<String>, String)| {
            let at = all.iter().position(|(owner, column)| owner == table && column.name == *name);
            let gone = || Error::new(Code::UndefinedColumn, format!("column \"{name}\" does not exist"));
            Ok(all.remove(at.ok_or_else(gone)?).1)
        };
        meant.iter().map(take).collect()
    }

    /// DISTINCT ON.
    fn first_of_each(&mut self, rows: Rows, on: &[usize], order: &[Order]) -> Result<Rows> {
        if on.is_empty() {
            return Ok(rows);
        }
        let leading = order.iter().take_while(|key| on.contains(&key.position)).count();
        let is_covered = |position: &usize| order[..leading].iter().any(|key| key.position == *position);
        if leading < order.len() && !on.iter().all(is_covered) {
            let message = "SELECT DISTINCT ON expressions must match initial ORDER BY expressions";
            return Err(Error::new(Code::InvalidColumnReference, message));
        }
        let partition = on.iter().map(|position| rows.columns[*position].value.expr.clone()).collect();
        let order = Order::keys(&order[leading..], &rows)?;
        let (plan, number) = self.numbered(rows.plan, partition, order)?;
        Ok(Rows { plan: filter(plan, Some(number.expr.eq(lit(1_i64))))?, ..rows })
    }
}

/// Repeats each row for the elements of some arrays, which are laid side by side.
pub fn unnested(plan: Plan, sets: Vec<(Column, Expr)>) -> Result<Plan> {
    if sets.is_empty() {
        return Ok(plan);
    }
    let elements = sets.iter().map(|(element, _)| element.clone()).collect();
    let input = Plan::unwrap_or_clone(extend(plan, sets)?);
    Ok(unnest_with_options(input, elements, UnnestOptions::new().with_preserve_nulls(false)).built()?.into())
}
