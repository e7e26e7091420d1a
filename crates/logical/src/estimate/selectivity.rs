//! The share of rows that meet a condition.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use recursive::recursive;

use super::{Estimate, Spread, number};
use crate::plan::expr::{column_within, is_comparison, uses};

/// For an inequality that statistics say nothing about.
const INEQUALITY: f64 = 1.0 / 3.0;
/// A threshold on an aggregate usually picks out a few groups.
const THRESHOLD: f64 = 0.1;
const PATTERN: f64 = 0.05;
/// A function of a column, such as its year, tends to have far fewer values than the column.
const COMPUTED_VALUES: f64 = 20.0;
const UNKNOWN: f64 = 0.5;

impl Estimate {
    /// The share of rows that meet all the conditions. The columns are narrowed to fit, so that the second bound of a
    /// range is judged within the first, and a repeated bound changes nothing.
    pub fn narrow(&mut self, conditions: &[Expr]) -> f64 {
        conditions.iter().map(|condition| self.share(condition)).product()
    }

    /// The share of rows that meet one condition, leaving the columns as they are.
    pub fn selectivity(&self, condition: &Expr) -> f64 {
        let cols = uses(condition);
        let columns = cols.iter().filter_map(|col| Some((col, self.columns.get(&col)?.clone()))).collect();
        Self { rows: self.rows, columns }.share(condition)
    }

    #[recursive]
    fn share(&mut self, condition: &Expr) -> f64 {
        let negate = |share: f64, negated: bool| if negated { 1.0 - share } else { share };
        let share = match condition {
            Expr::Literal(value, _) => f64::from(u8::from(*value == ScalarValue::Boolean(Some(true)))),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => self.share(left) * self.share(right),
                Operator::Or => self.either(condition),
                Operator::IsNotDistinctFrom => self.compare(left, Operator::Eq, right),
                Operator::IsDistinctFrom => self.compare(left, Operator::NotEq, right),
                _ if is_comparison(*op) => self.compare(left, *op, right),
                _ => PATTERN,
            },
            Expr::Between(between) if !between.negated => {
                self.compare(&between.expr, Operator::GtEq, &between.low)
                    * self.compare(&between.expr, Operator::LtEq, &between.high)
            }
            Expr::InList(list) => self.among(&list.expr, &list.list, list.negated),
            Expr::Like(like) | Expr::SimilarTo(like) => negate(PATTERN, like.negated),
            Expr::ScalarFunction(call) if call.name() == "starts_with" => PATTERN,
            Expr::IsNull(value) => self.spread(value).nulls.max(0.005),
            Expr::IsNotNull(value) => self.keep(value, 1.0),
            Expr::Not(inner) => 1.0 - self.selectivity(inner),
            // The shape in which a condition that can fail is guarded by those before it.
            Expr::Case(case) if case.expr.is_none() && case.when_then_expr.len() == 1 => {
                let (guard, then) = &case.when_then_expr[0];
                let guard = self.selectivity(guard);
                guard * self.selectivity(then)
                    + (1.0 - guard) * case.else_expr.as_ref().map_or(0.0, |rest| self.selectivity(rest))
            }
            _ => UNKNOWN,
        };
        share.clamp(1e-12, 1.0)
    }

    fn either(&mut self, condition: &Expr) -> f64 {
        let shares = split_binary(condition, Operator::Or).into_iter().map(|branch| self.selectivity(branch));
        let cols = uses(condition);
        match cols.iter().next().filter(|_| cols.len() == 1) {
            // Tests of one column tend to exclude each other.
            Some(col) => {
                let share = shares.sum::<f64>().min(1.0);
                self.keep(&col.expr(), share)
            }
            None => 1.0 - shares.map(|share| 1.0 - share).product::<f64>(),
        }
    }

    fn compare(&mut self, left: &Expr, op: Operator, right: &Expr) -> f64 {
        let (value, op, constant) = match (uses(left).is_empty(), uses(right).is_empty()) {
            (false, true) => (left, op, right),
            (true, false) => (right, op.swap().unwrap_or(op), left),
            (true, true) => return UNKNOWN,
            (false, false) => {
                let equal = 1.0 / self.values(left).max(self.values(right));
                return match op {
                    Operator::Eq => equal,
                    Operator::NotEq => 1.0 - equal,
                    _ => INEQUALITY,
                };
            }
        };
        if matches!(op, Operator::Eq | Operator::NotEq) {
            return self.among(value, std::slice::from_ref(constant), op == Operator::NotEq);
        }
        let spread = self.spread(value);
        let (one, bound) = (1.0 / self.values(value), constant.as_literal().and_then(number));
        let share = match (spread.range, bound) {
            (Some((min, max)), Some(bound)) => {
                let (low, high) = if matches!(op, Operator::Lt | Operator::LtEq) {
                    (min, bound.min(max))
                } else {
                    (bound.max(min), max)
                };
                if let Some(spread) = self.column_mut(value) {
                    spread.range = Some((low.min(high), high));
                }
                if high < low {
                    one
                } else if max > min {
                    ((high - low) / (max - min)).max(one)
                } else {
                    1.0
                }
            }
            _ if spread.aggregated => return THRESHOLD,
            _ => INEQUALITY,
        };
        self.keep(value, share)
    }

    fn among(&mut self, value: &Expr, constants: &[Expr], negated: bool) -> f64 {
        let (spread, one) = (self.spread(value), 1.0 / self.values(value));
        let share_of = |constant: &Expr| match constant.as_literal() {
            Some(constant) if !spread.frequent.is_empty() => spread.share_of(constant),
            _ => one,
        };
        let negate = |share: f64| if negated { 1.0 - share.min(1.0) } else { share.min(1.0) };
        self.keep(value, negate(constants.len() as f64 * one));
        let not_null = if column_within(value).is_some() { 1.0 - spread.nulls } else { 1.0 };
        negate(constants.iter().map(share_of).sum()) * not_null
    }

    fn values(&self, value: &Expr) -> f64 {
        let domain = self.spread(value).domain;
        if column_within(value).is_some() { domain } else { domain.min(COMPUTED_VALUES) }
    }

    /// Keeps a share of a column's values and none of its NULLs. Returns the share of rows that this keeps.
    fn keep(&mut self, value: &Expr, share: f64) -> f64 {
        let Some(spread) = self.column_mut(value) else { return share };
        spread.domain = (spread.domain * share).max(1.0);
        if share < 1.0 {
            spread.frequent = Default::default();
        }
        share * (1.0 - std::mem::take(&mut spread.nulls))
    }

    fn column_mut(&mut self, value: &Expr) -> Option<&mut Spread> {
        self.columns.get_mut(&column_within(value)?)
    }
}
