//! Works out which values an expression can have in the rows for which a condition is true, false or NULL.
//!
//! The answer may hold too many values, never too few: a condition that is not understood allows them all.

use std::collections::HashMap;

use amphora_core::Value;
use amphora_core::partition::{Edge, MICROS_PER_DAY, Spans, ValueSet};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    True,
    False,
    Null,
}

/// The values of the parts of a condition that depend on parameters.
pub type Constants<'e> = HashMap<&'e Expr, ScalarValue>;

/// The expression whose values are wanted.
pub struct Subject<'a> {
    pub is: &'a dyn Fn(&Expr) -> bool,
    pub data_type: &'a DataType,
    pub constants: &'a Constants<'a>,
}

/// A condition on the subject alone.
struct Test {
    /// For any other value it is false.
    passes: Spans<Edge>,
    if_null: Outcome,
}

impl Subject<'_> {
    pub fn passing(&self, filters: &[Expr]) -> ValueSet {
        filters.iter().fold(ValueSet::everything(), |all, filter| all.intersection(&self.values(filter, Outcome::True)))
    }

    #[recursive::recursive]
    pub fn values(&self, condition: &Expr, outcome: Outcome) -> ValueSet {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let (left, right) = (self.values(left, outcome), self.values(right, outcome));
                let needs_both = outcome == if *op == Operator::And { Outcome::True } else { Outcome::False };
                if needs_both { left.intersection(&right) } else { left.union(right) }
            }
            Expr::Not(inner) => self.values(inner, outcome.negated()),
            _ => self.test(condition).map_or_else(ValueSet::everything, |test| test.values(outcome)),
        }
    }

    fn test(&self, condition: &Expr) -> Option<Test> {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if self.stands_in(left) => self.comparison(*op, right),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if self.stands_in(right) => {
                self.comparison(op.swap()?, left)
            }
            Expr::InList(list) if self.stands_in(&list.expr) => {
                let passes = list.list.iter().map(|value| self.equal_to(value)).collect::<Option<_>>()?;
                let test = Test { passes, if_null: Outcome::Null };
                Some(if list.negated { test.negated() } else { test })
            }
            Expr::IsNull(value) if self.stands_in(value) => {
                Some(Test { passes: Spans::default(), if_null: Outcome::True })
            }
            Expr::IsNotNull(value) if self.stands_in(value) => {
                Some(Test { passes: ValueSet::WHOLE_LINE.into(), if_null: Outcome::False })
            }
            _ if (self.is)(condition) => {
                Some(Test { passes: (Edge::exact(1)..Edge::Greatest).into(), if_null: Outcome::Null })
            }
            _ => None,
        }
    }

    fn comparison(&self, op: Operator, value: &Expr) -> Option<Test> {
        let equal = self.equal_to(value)?;
        let (passes, if_null) = match op {
            Operator::Eq | Operator::NotEq => (equal, Outcome::Null),
            Operator::IsNotDistinctFrom | Operator::IsDistinctFrom => (equal, Outcome::False),
            Operator::Lt => (Edge::Least..equal.start, Outcome::Null),
            Operator::LtEq => (Edge::Least..equal.end, Outcome::Null),
            Operator::Gt => (equal.end..Edge::Greatest, Outcome::Null),
            Operator::GtEq => (equal.start..Edge::Greatest, Outcome::Null),
            _ => return None,
        };
        let test = Test { passes: passes.into(), if_null };
        Some(if matches!(op, Operator::NotEq | Operator::IsDistinctFrom) { test.negated() } else { test })
    }

    /// DataFusion's own casts lose nothing.
    fn stands_in(&self, expr: &Expr) -> bool {
        (self.is)(expr) || matches!(expr, Expr::Cast(cast) if self.stands_in(&cast.expr))
    }

    /// The subject's values that equal a constant. If it lies between two of them, the interval is empty, and is there.
    fn equal_to(&self, constant: &Expr) -> Option<std::ops::Range<Edge>> {
        let constant = constant.as_literal().or_else(|| self.constants.get(constant))?;
        if let Some(text) = constant.try_as_str() {
            let text = Value::Text(text.filter(|_| self.data_type.is_string())?.to_owned());
            let end = Edge::after(&text);
            return Some(Edge::At(text)..end);
        }
        let units = finer_by(&constant.data_type(), self.data_type)?;
        let value = match Value::from_array(&constant.to_array().ok()?, 0).ok()? {
            Value::Exact(value) => value,
            Value::Boolean(value) => value.into(),
            _ => return None,
        };
        let floor = value.div_euclid(units);
        Some(Edge::exact(floor + i128::from(value % units != 0))..Edge::exact(floor + 1))
    }
}

/// How many of a constant's units make one of the subject's.
fn finer_by(constant: &DataType, subject: &DataType) -> Option<i128> {
    let scale = |data_type: &DataType| match data_type {
        DataType::Decimal128(_, scale) => u32::try_from(*scale).ok(),
        _ => data_type.is_signed_integer().then_some(0),
    };
    match (constant, subject) {
        _ if constant == subject => Some(1),
        (DataType::Timestamp(..), DataType::Timestamp(..)) => Some(1),
        (DataType::Timestamp(..), DataType::Date32) => Some(MICROS_PER_DAY),
        _ => 10_i128.checked_pow(scale(constant)?.checked_sub(scale(subject)?)?),
    }
}

impl Outcome {
    fn negated(self) -> Self {
        match self {
            Self::True => Self::False,
            Self::False => Self::True,
            Self::Null => Self::Null,
        }
    }
}

impl Test {
    fn negated(self) -> Self {
        Self { passes: self.passes.complement(ValueSet::WHOLE_LINE), if_null: self.if_null.negated() }
    }

    fn values(self, outcome: Outcome) -> ValueSet {
        let has_null = self.if_null == outcome;
        let spans = match outcome {
            Outcome::True => self.passes,
            Outcome::False => self.negated().passes,
            Outcome::Null => Spans::default(),
        };
        ValueSet { spans, has_null }
    }
}
