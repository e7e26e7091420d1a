//! The functions that users call by name.
//!
//! DataFusion's own are used wherever they agree with PostgreSQL, with their arguments cast by our
//! rules. The rest are replaced by those in the modules below.

mod calendar;
mod clock;
mod math;
mod pattern;
mod rounding;
mod series;
mod text;

use amphora_core::{Code, Result};
use datafusion::common::DFSchema;
use datafusion::functions::regex::regexp_match;
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, lit};

pub use self::calendar::EXTRACT;
pub use self::clock::TIMEZONE;
pub use self::math::POWER;
pub use self::series::{series_rows, series_table};
pub use self::text::padded;
use crate::arithmetic::temporal::{INTERVAL_LENGTH, NEXT_MIDNIGHT};
use crate::arithmetic::{ABS, ADD, DIVIDE, MULTIPLY, NEGATE, REMAINDER, SUBTRACT};
use crate::cast::{ASSIGN, CAST, TRY_CAST};
use crate::hash::{BUCKET_OWNER, HASHBUCKET, HASHROW};
use crate::resolve::unify;
use crate::scalar::Function;
use crate::types::{DECIMAL, FLOAT, Family, Operand, TEXT, Type, exprs};

pub fn all() -> impl Iterator<Item = &'static Function> {
    let operators = [&ADD, &SUBTRACT, &MULTIPLY, &DIVIDE, &REMAINDER, &NEGATE, &ABS, &INTERVAL_LENGTH, &NEXT_MIDNIGHT];
    let others = [&CAST, &ASSIGN, &TRY_CAST, &HASHROW, &HASHBUCKET, &BUCKET_OWNER, &series::SERIES_END];
    let lists = [calendar::ALL, clock::ALL, math::ALL, pattern::ALL, rounding::ALL, text::ALL];
    operators.into_iter().chain(others).chain(lists.into_iter().flatten().copied())
}

/// Whether a function's result is one of its arguments, all of one type.
pub fn picks_an_argument(name: &str) -> bool {
    matches!(name, "coalesce" | "nvl" | "nullif" | "greatest" | "least" | "min" | "max" | "lag" | "lead")
}

pub fn bind_scalar(call: ScalarFunction, schema: &DFSchema) -> Result<Expr> {
    let args = Operand::all(call.args, schema)?;
    if let Some(function) = Function::of(&call.func) {
        return Ok(function.bind(args)?.expr);
    }
    let each = |args: Vec<Operand>, bind: fn(Operand) -> Result<Operand>| args.into_iter().map(bind).collect();
    let args: Result<Vec<_>> = match call.func.name() {
        name if picks_an_argument(name) => unify(args, &name.to_uppercase(), Code::TypeMismatch),
        "make_array" => unify(args, "ARRAY", Code::TypeMismatch),
        "concat" | "concat_ws" => each(args, text::printed),
        "character_length" | "octet_length" if matches!(&args[..], [arg] if arg.ty.family() == Family::Bytes) => {
            return Ok(text::BYTE_COUNT.bind(args)?.expr);
        }
        "octet_length" => each(args, padded),
        "substr" if matches!(&args[..], [_, pattern] if pattern.ty.family() == Family::Text || pattern.held_as.is_string()) => {
            return Ok(array_element(regexp_match().call(exprs(args)), lit(1_i64)));
        }
        _ => Ok(args),
    };
    Ok(call.func.call(exprs(args?)))
}

/// Casts the arguments of an aggregate or window function.
pub fn bind_aggregate(name: &str, args: Vec<Expr>, schema: &DFSchema) -> Result<Vec<Expr>> {
    let is_statistic = ["var", "stddev", "covar", "corr", "regr_"].iter().any(|family| name.starts_with(family));
    let bind: fn(Operand) -> Result<Operand> = match name {
        "SUM" | "AVG" => |arg| if arg.ty == Type::Untyped { arg.adopt(DECIMAL) } else { arg.canonical() },
        "min" | "max" => Operand::canonical,
        "string_agg" => |arg| arg.held_like(TEXT),
        "lag" | "lead" if let [value, offset, default] = &args[..] => {
            let choices = Operand::all([value.clone(), default.clone()], schema)?;
            let mut args = exprs(unify(choices, &name.to_uppercase(), Code::TypeMismatch)?);
            args.insert(1, offset.clone());
            return Ok(args);
        }
        _ if is_statistic || name == "percentile_cont" => {
            |arg| if arg.ty.family() == Family::Number { arg.convert(FLOAT) } else { Ok(arg) }
        }
        _ => return Ok(args),
    };
    Operand::all(args, schema)?.into_iter().map(|arg| Ok(bind(arg)?.expr)).collect()
}
