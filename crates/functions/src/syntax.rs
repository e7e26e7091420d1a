//! Gets every typed construct of a syntax tree in front of our planner.
//!
//! `SqlToRel` hands an extension both the operands and their schema in just one place: a binary
//! operator. So whatever else must be resolved while the plan is built becomes the left operand of a
//! [`Mark`], an operator that no SQL text can spell. Were it left to the analyzer, the types of
//! recursive queries and outer references would already have been fixed, wrongly.

use std::collections::HashSet;
use std::mem;
use std::ops::ControlFlow;

use amphora_core::{Error, Result};
use amphora_sql::ast::{
    BinaryOperator, CastKind, DataType, DateTimeField, Distinct, Expr, GroupByExpr, Interval, NamedWindowExpr,
    OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins, UnaryOperator, Value, VisitMut,
    VisitorMut, WindowFrameBound, WindowSpec, WindowType,
};

use crate::types::{INTERVAL, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Resolve,
    /// The left operand is the text of a number.
    Number,
    Negate,
    /// The right operand names a type.
    Cast,
    TryCast,
    /// The right operand is the zone.
    AtTimeZone,
    /// A value in a VALUES list.
    Cell,
    /// A column of a recursive query's first term.
    Seed,
}

impl Mark {
    pub fn of(operator: &BinaryOperator) -> Option<Self> {
        use Mark::*;
        let BinaryOperator::Custom(name) = operator else { return None };
        let marks = [Resolve, Number, Negate, Cast, TryCast, AtTimeZone, Cell, Seed];
        marks.into_iter().find(|mark| mark.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Resolve => "resolve",
            Self::Number => "number",
            Self::Negate => "negate",
            Self::Cast => "cast",
            Self::TryCast => "try_cast",
            Self::AtTimeZone => "at_time_zone",
            Self::Cell => "cell",
            Self::Seed => "seed",
        }
    }

    fn between(self, left: Expr, right: Expr) -> Expr {
        Expr::BinaryOp { left: left.into(), op: BinaryOperator::Custom(self.name().into()), right: right.into() }
    }

    fn on(self, operand: Expr) -> Expr {
        self.between(operand, Expr::value(Value::Null))
    }

    fn wrap(self, expr: &mut Expr) {
        *expr = self.on(take(expr));
    }
}

/// Readies a query, an expression or any other node for `SqlToRel`. See the crate's documentation.
pub fn prepare(node: &mut impl VisitMut) -> Result<()> {
    node.visit(&mut Marker::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Marker {
    /// Literals that `SqlToRel` reads as syntax, not as values: positions and the bounds of frames.
    /// A node stays at its address until it has been visited.
    verbatim: HashSet<*const Expr>,
}

impl Marker {
    fn keep_positions<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        self.verbatim.extend(exprs.into_iter().filter(|expr| number(expr).is_some()).map(std::ptr::from_ref));
    }

    fn keep_bounds(&mut self, window: &WindowSpec) {
        for bound in window.window_frame.iter().flat_map(|frame| frame.end_bound.iter().chain([&frame.start_bound])) {
            if let WindowFrameBound::Preceding(Some(offset)) | WindowFrameBound::Following(Some(offset)) = bound {
                self.verbatim.insert(&**offset);
            }
        }
    }
}

impl VisitorMut for Marker {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|order| &order.kind) {
            self.keep_positions(keys.iter().map(|key| &key.expr));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        mark_cells(&mut query.body);
        for cte in query.with.iter_mut().filter(|with| with.recursive).flat_map(|with| &mut with.cte_tables) {
            if let SetExpr::SetOperation { left, .. } = &mut *cte.query.body {
                mark_seeds(left);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            self.keep_positions(keys);
        }
        if let Some(Distinct::On(keys)) = &select.distinct {
            self.keep_positions(keys);
        }
        for definition in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &definition.1 {
                self.keep_bounds(window);
            }
        }
        ControlFlow::Continue(())
    }

    /// Parentheses around a lone relation ask the relation planner to settle its types.
    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if matches!(factor, TableFactor::Table { args: None, .. } | TableFactor::Derived { lateral: false, .. }) {
            let (alias, array_exprs, with_offset_alias) = (None, Vec::new(), None);
            let hole =
                TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_offset_alias, with_ordinality: false };
            let lone = TableWithJoins { relation: mem::replace(factor, hole), joins: Vec::new() };
            *factor = TableFactor::NestedJoin { table_with_joins: lone.into(), alias: None };
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match &*expr {
            Expr::Function(call) if let Some(WindowType::WindowSpec(window)) = &call.over => self.keep_bounds(window),
            Expr::Interval(interval) => self.keep_positions([&*interval.value]),
            // The sign belongs to the literal, or the least integer would not be one.
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } if let Some(digits) = number(operand) => {
                *expr = Mark::Number.on(string(format!("-{digits}")));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if !self.verbatim.remove(&std::ptr::from_ref(expr)) {
            *expr = match marked(take(expr)) {
                Ok(marked) => marked,
                Err(error) => return ControlFlow::Break(error),
            };
        }
        ControlFlow::Continue(())
    }
}

fn marked(expr: Expr) -> Result<Expr> {
    if let Some(digits) = number(&expr) {
        return Ok(Mark::Number.on(string(digits)));
    }
    Ok(match expr {
        Expr::Cast { kind, expr, data_type, format: None, array: false } if !matches!(data_type, DataType::Array(_)) => {
            let mark = if matches!(kind, CastKind::TryCast | CastKind::SafeCast) { Mark::TryCast } else { Mark::Cast };
            mark.between(*expr, type_name(&data_type)?)
        }
        Expr::TypedString(typed) => Mark::Cast.between(Expr::Value(typed.value), type_name(&typed.data_type)?),
        Expr::Interval(interval) => interval_value(interval)?,
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Mark::Negate.on(*expr),
        Expr::AtTimeZone { timestamp, time_zone } => Mark::AtTimeZone.between(*timestamp, *time_zone),
        // `SqlToRel` takes a tuple only if it starts with a name or a plain literal.
        Expr::Tuple(values) if matches!(values.first(), Some(Expr::BinaryOp { .. })) => {
            Expr::Struct { values, fields: Vec::new() }
        }
        Expr::Function(_)
        | Expr::Case { .. }
        | Expr::Between { .. }
        | Expr::InList { .. }
        | Expr::InSubquery { .. }
        | Expr::Subquery(_)
        | Expr::IsDistinctFrom(..)
        | Expr::IsNotDistinctFrom(..)
        | Expr::Like { .. }
        | Expr::ILike { .. }
        | Expr::Array(_)
        | Expr::Extract { .. }
        | Expr::Ceil { .. }
        | Expr::Floor { .. }
        | Expr::Position { .. }
        | Expr::Substring { .. }
        | Expr::Overlay { .. }
        | Expr::Trim { .. } => Mark::Resolve.on(expr),
        other => other,
    })
}

fn type_name(data_type: &DataType) -> Result<Expr> {
    let ty = match data_type {
        DataType::Interval { fields: None, precision: None } => INTERVAL,
        other => Type::Sql(amphora_sql::sql_type(other)?),
    };
    Ok(string(ty.to_string()))
}

/// Moves the fields of `INTERVAL '3' DAY` into the text, which is then read as any interval's is.
fn interval_value(interval: Interval) -> Result<Expr> {
    use DateTimeField::*;
    let cast = |text: Expr| Mark::Cast.between(text, string(INTERVAL.to_string()));
    let Some(first) = &interval.leading_field else { return Ok(cast(*interval.value)) };
    let last = interval.last_field.as_ref().unwrap_or(first);
    let text = match &*interval.value {
        Expr::Value(literal) => number(&interval.value).map(str::to_owned).or_else(|| literal.clone().into_string()),
        _ => None,
    };
    let Some(text) = text else {
        let unit = cast(string(format!("1 {last}")));
        return Ok(Expr::BinaryOp { left: interval.value, op: BinaryOperator::Multiply, right: unit.into() });
    };
    let (sign, digits) = text.trim().strip_prefix('-').map_or(("", text.trim()), |digits| ("-", digits));
    let text = match (first, last) {
        _ if digits.parse::<u64>().is_ok() => format!("{text} {last}"),
        (Second, Second) if digits.parse::<f64>().is_ok() => format!("{text} {last}"),
        (Day, Hour) if !digits.contains(':') => format!("{text} {last}"),
        (Minute, Second) if digits.matches(':').count() == 1 => format!("{sign}0:{digits}"),
        (Year, Month) | (Day | Hour, Second) => text,
        (Day | Hour, Minute) if digits.matches(':').count() == 1 => text,
        _ => return Err(Error::unsupported(format!("INTERVAL '{text}' cut to {last}"))),
    };
    Ok(cast(string(text)))
}

fn mark_cells(body: &mut SetExpr) {
    match body {
        SetExpr::Values(values) if values.rows.len() > 1 => {
            let is_bare = |cell: &Expr| match cell {
                Expr::BinaryOp { op, .. } => Mark::of(op) == Some(Mark::Number),
                other => matches!(other, Expr::Value(literal) if !matches!(literal.value, Value::Placeholder(_))),
            };
            let cells = values.rows.iter_mut().flat_map(|row| &mut row.content);
            cells.filter(|cell| !is_bare(cell)).for_each(|cell| Mark::Cell.wrap(cell));
        }
        SetExpr::SetOperation { left, right, .. } => {
            mark_cells(left);
            mark_cells(right);
        }
        _ => {}
    }
}

fn mark_seeds(term: &mut SetExpr) {
    match term {
        SetExpr::Select(select) => {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                    Mark::Seed.wrap(expr);
                }
            }
        }
        SetExpr::Values(values) => {
            values.rows.iter_mut().flat_map(|row| &mut row.content).for_each(|cell| Mark::Seed.wrap(cell));
        }
        SetExpr::Query(query) => mark_seeds(&mut query.body),
        SetExpr::SetOperation { left, .. } => mark_seeds(left),
        _ => {}
    }
}

fn number(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(literal) if let Value::Number(digits, _) = &literal.value => Some(digits),
        _ => None,
    }
}

fn string(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

fn take(expr: &mut Expr) -> Expr {
    mem::replace(expr, Expr::value(Value::Null))
}
