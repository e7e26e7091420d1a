//! Literals, and the names of types.

use amphora_core::{Error, Result};
use amphora_functions::resolve::{array_of, binary, number};
use amphora_functions::types::{BYTEA, INTERVAL};
use amphora_functions::{Operand, Type};
use amphora_sql::ast::{ArrayElemTypeDef, DataType, DateTimeField, Expr, Interval, UnaryOperator, Value};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::{Binder, refuse, unsupported_syntax};

impl Binder<'_> {
    pub(super) fn literal(&mut self, value: &Value) -> Result<Operand> {
        match value {
            Value::Number(digits, false) => number(digits),
            Value::SingleQuotedString(text) => Ok(untyped(text.clone())),
            Value::HexStringLiteral(digits) => untyped(format!("\\x{digits}")).cast(BYTEA),
            Value::Boolean(value) => Ok(Operand::constant((*value).into())),
            Value::Null => Ok(Operand::null()),
            Value::Placeholder(name) => self.parameter(name),
            other => Err(unsupported_syntax(other)),
        }
    }

    /// Moves the fields of `INTERVAL '3' DAY` into the text, which is then read as any interval's is.
    pub(super) fn interval(&mut self, interval: &Interval) -> Result<Operand> {
        use DateTimeField::*;
        refuse(interval.fractional_seconds_precision.is_some_and(|digits| digits < 6), "rounding an INTERVAL")?;
        let Some(first) = &interval.leading_field else { return self.expr(&interval.value)?.cast(INTERVAL) };
        let last = interval.last_field.as_ref().unwrap_or(first);
        refuse(
            *first == Second && interval.leading_precision.is_some_and(|digits| digits < 6),
            "rounding an INTERVAL",
        )?;
        let text = match &*interval.value {
            Expr::Value(literal) if let Value::SingleQuotedString(text) = &literal.value => Some(text.clone()),
            other => signed_number(other),
        };
        let Some(text) = text else {
            let unit = untyped(format!("1 {last}")).cast(INTERVAL)?;
            return binary(unit, Operator::Multiply, self.expr(&interval.value)?);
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
        untyped(text).cast(INTERVAL)
    }
}

fn untyped(text: String) -> Operand {
    Operand::constant(ScalarValue::Utf8(Some(text)))
}

/// The sign belongs to the literal, or the least integer would not be one.
pub fn signed_number(expr: &Expr) -> Option<String> {
    let (sign, unsigned) = match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", &**expr),
        _ => ("", expr),
    };
    match unsigned {
        Expr::Value(literal) if let Value::Number(digits, false) = &literal.value => Some(format!("{sign}{digits}")),
        _ => None,
    }
}

pub fn cast(value: Operand, data_type: &DataType) -> Result<Operand> {
    match element_type(data_type) {
        Some(element) => array_of(value, scalar_type(element)?),
        None => value.cast(scalar_type(data_type)?),
    }
}

pub fn scalar_type(data_type: &DataType) -> Result<Type> {
    match data_type {
        DataType::Interval { fields: None, precision: None } => Ok(INTERVAL),
        other => amphora_sql::sql_type(other).map(Type::Sql),
    }
}

pub fn element_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::Array(ArrayElemTypeDef::SquareBracket(element, _)) => Some(element),
        _ => None,
    }
}
