//! Gives one node of an expression PostgreSQL's meaning, once its children have theirs.
//!
//! The planner does this as it builds each node and the analyzer does it again for the whole plan,
//! so resolving a resolved node must change nothing.

mod analyzer;
mod compare;
mod planner;

use amphora_core::{Code, Error, Result};
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr::{InList, Like};
use datafusion::logical_expr::{Between, BinaryExpr, Case, Cast, Expr, Operator, binary_expr};

pub use self::analyzer::ResolveTypes;
use self::compare::{comparable, compare};
pub use self::planner::Planner;
use crate::arithmetic::{ADD, DIVIDE, MULTIPLY, NEGATE, REMAINDER, SUBTRACT};
use crate::builtins::{self, padded};
use crate::cast::is_widening;
use crate::error::undefined_operator;
use crate::types::{BOOLEAN, BYTEA, Family, Operand, TEXT, Type, exprs};

fn resolve(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let operand = |expr: Box<Expr>| Operand::new(*expr, schema);
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            Ok(binary_expr(condition(*left, op, schema)?, op, condition(*right, op, schema)?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => binary(operand(left)?, op, operand(right)?),
        Expr::Negative(value) => Ok(NEGATE.bind(vec![operand(value)?])?.expr),
        Expr::Between(Between { expr, negated, low, high }) => {
            let (value, low, high) = (operand(expr)?, operand(low)?, operand(high)?);
            Ok(match negated {
                false => compare(value.clone(), Operator::GtEq, low)?.and(compare(value, Operator::LtEq, high)?),
                true => compare(value.clone(), Operator::Lt, low)?.or(compare(value, Operator::Gt, high)?),
            })
        }
        Expr::InList(InList { expr, list, negated }) => {
            let (value, list) = comparable(operand(expr)?, Operator::Eq, Operand::all(list, schema)?)?;
            Ok(value.in_list(list, negated))
        }
        Expr::Like(like) => Ok(Expr::Like(pattern_match(like, schema)?)),
        Expr::SimilarTo(like) => Ok(Expr::SimilarTo(pattern_match(like, schema)?)),
        Expr::Case(case) => choice(case, schema),
        Expr::Cast(cast) => engine_cast(cast, schema),
        Expr::ScalarFunction(call) => builtins::bind_scalar(call, schema),
        Expr::AggregateFunction(mut call) => {
            call.params.args = builtins::bind_aggregate(call.func.name(), call.params.args, schema)?;
            Ok(Expr::AggregateFunction(call))
        }
        Expr::WindowFunction(mut call) => {
            call.params.args = builtins::bind_aggregate(call.fun.name(), call.params.args, schema)?;
            Ok(Expr::WindowFunction(call))
        }
        other => Ok(other),
    }
}

fn binary(left: Operand, op: Operator, right: Operand) -> Result<Expr> {
    use Operator::*;
    let function = match op {
        Plus => &ADD,
        Minus => &SUBTRACT,
        Multiply => &MULTIPLY,
        Divide => &DIVIDE,
        Modulo => &REMAINDER,
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => return compare(left, op, right),
        StringConcat => {
            let families = [left.ty.family(), right.ty.family()];
            let to = match families {
                _ if families.contains(&Family::Nested) => return Ok(binary_expr(left.expr, op, right.expr)),
                [Family::Bytes, Family::Bytes | Family::Untyped] | [Family::Untyped, Family::Bytes] => BYTEA,
                _ => TEXT,
            };
            return Ok(binary_expr(left.held_like(to)?.expr, op, right.held_like(to)?.expr));
        }
        RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch | LikeMatch | ILikeMatch | NotLikeMatch
        | NotILikeMatch => {
            let (text, pattern) = texts(left, op, right)?;
            return Ok(binary_expr(padded(text)?.expr, op, pattern.expr));
        }
        _ => return Ok(binary_expr(left.expr, op, right.expr)),
    };
    Ok(function.bind(vec![left, right])?.expr)
}

fn texts(left: Operand, op: Operator, right: Operand) -> Result<(Operand, Operand)> {
    if [left.ty, right.ty].iter().any(|ty| !matches!(ty.family(), Family::Text | Family::Untyped)) {
        return Err(undefined_operator(left.ty, op, right.ty));
    }
    Ok((left.held_like(TEXT)?, right.held_like(TEXT)?))
}

/// An operand of AND, OR, WHEN or WHERE.
fn condition(expr: Expr, place: impl std::fmt::Display, schema: &DFSchema) -> Result<Expr> {
    // Asking for the type of each link in a long chain would take quadratic time.
    if matches!(expr, Expr::BinaryExpr(BinaryExpr { op, .. }) if op.is_logic_operator() || op.negate().is_some()) {
        return Ok(expr);
    }
    let value = Operand::new(expr, schema)?;
    if value.ty != BOOLEAN && value.ty != Type::Untyped {
        let message = format!("argument of {place} must be type boolean, not type {}", value.ty.postgres_name());
        return Err(Error::new(Code::TypeMismatch, message));
    }
    Ok(value.convert(BOOLEAN)?.expr)
}

/// A pattern sees the padding of a CHAR, unless it ends in `%` after something that no blank matches.
fn pattern_match(like: Like, schema: &DFSchema) -> Result<Like> {
    let (text, pattern) = (Operand::new(*like.expr, schema)?, Operand::new(*like.pattern, schema)?);
    let (text, pattern) = texts(text, Operator::LikeMatch, pattern)?;
    let ignores_padding = pattern.string_literal().is_some_and(|pattern| {
        let last = pattern.trim_end_matches('%').chars().next_back();
        pattern.ends_with('%') && last.is_none_or(|last| last.is_alphanumeric() && like.escape_char != Some(last))
    });
    let text = if ignores_padding { text } else { padded(text)? };
    Ok(Like { expr: text.expr.into(), pattern: pattern.expr.into(), ..like })
}

fn choice(case: Case, schema: &DFSchema) -> Result<Expr> {
    let (tests, results): (Vec<_>, Vec<_>) = case.when_then_expr.into_iter().map(|(when, then)| (*when, *then)).unzip();
    let (subject, tests) = match case.expr {
        Some(subject) => {
            let (subject, tests) =
                comparable(Operand::new(*subject, schema)?, Operator::Eq, Operand::all(tests, schema)?)?;
            (Some(Box::new(subject)), tests)
        }
        None => (None, tests.into_iter().map(|test| condition(test, "CASE/WHEN", schema)).collect::<Result<_>>()?),
    };
    let results = Operand::all(results.into_iter().chain(case.else_expr.map(|otherwise| *otherwise)), schema)?;
    let mut results = exprs(unify(results, "CASE", Code::CaseTypeMismatch)?).into_iter().map(Box::new);
    let branches = tests.into_iter().map(Box::new).zip(&mut results).collect();
    Ok(Expr::Case(Case::new(subject, branches, results.next())))
}

/// Converts the alternatives for one value to their common type. `construct` names them in an error.
pub fn unify(values: Vec<Operand>, construct: &str, mismatch: Code) -> Result<Vec<Operand>> {
    if values.iter().any(|value| value.ty == Type::Nested) || values.iter().all(|value| value.held_as.is_null()) {
        return Ok(values);
    }
    let common = |values: &[Operand]| {
        let mut types = values.iter().map(|value| value.ty).filter(|ty| *ty != Type::Untyped);
        let first = types.next().unwrap_or(TEXT);
        types.try_fold(first, |so_far, ty| {
            let (first, second) = (so_far.postgres_name(), ty.postgres_name());
            let error = || Error::new(mismatch, format!("{construct} types {first} and {second} cannot be matched"));
            so_far.common(ty).ok_or_else(error)
        })
    };
    let typed = common(&values)?;
    let adopt = |value: Operand| match value.ty {
        Type::Untyped if value.held_as.is_null() && !value.is_untyped_placeholder() => Ok(value),
        Type::Untyped => value.adopt(typed),
        _ => Ok(value),
    };
    let values = values.into_iter().map(adopt).collect::<Result<Vec<_>>>()?;
    let common = common(&values)?;
    values.into_iter().map(|value| value.convert(common)).collect()
}

/// A `Cast` that DataFusion made, to fit a function's signature or the first term of a recursive query.
fn engine_cast(cast: Cast, schema: &DFSchema) -> Result<Expr> {
    let (value, to) = (Operand::new(*cast.expr, schema)?, Type::of(&cast.field));
    let target = cast.field.data_type();
    if value.held_as == *target || is_widening(&value.held_as, target) || to.arrow_type() != *target || target.is_null() {
        return Ok(Expr::Cast(Cast::new_from_field(value.expr.into(), cast.field)));
    }
    if let Some(kept) = to.digits()
        && value.ty.family() == Family::Number
        && value.ty.digits().is_none_or(|own| own.scale > kept.scale)
    {
        let message = format!("a value of type {} cannot be used as {to} without rounding", value.ty);
        return Err(Error::new(Code::TypeMismatch, message).with_hint("Cast one to the type of the other."));
    }
    Ok(value.convert(to)?.expr)
}
