//! Functions of floats that fail outside their domain, where DataFusion's give NaN.

use amphora_core::{Code, Error, MAX_DECIMAL_DIGITS, Result};
use arrow::array::ArrayRef;
use arrow::datatypes::{Float64Type, Int32Type};

use crate::arithmetic::float::{checked, normal};
use crate::arithmetic::{DIVIDE, REMAINDER, SUBTRACT};
use crate::error::{division_by_zero, overflow};
use crate::scalar::{Call, Function, Overload};
use crate::types::{FLOAT, INTEGER, Type};

pub static ALL: &[&Function] =
    &[&POWER, &SQRT, &EXP, &LN, &LOG, &LOG10, &LOG2, &ASIN, &ACOS, &ACOSH, &ATANH, &DIV, &WIDTH_BUCKET];

const ONE: Overload = (&[FLOAT], FLOAT);
const TWO: Overload = (&[FLOAT, FLOAT], FLOAT);

static POWER: Function = Function::new("power", &[TWO], |call| binary(call, power)).aliases(&["pow"]);
static SQRT: Function = Function::new("sqrt", &[ONE], |call| unary(call, square_root));
static EXP: Function =
    Function::new("exp", &[ONE], |call| unary(call, |x| checked(x.exp(), x.is_infinite(), x.is_infinite())));
static LN: Function = Function::new("ln", &[ONE], |call| unary(call, |x| Ok(positive(x)?.ln())));
static LOG10: Function = Function::new("log10", &[ONE], |call| unary(call, |x| Ok(positive(x)?.log10())));
static LOG2: Function = Function::new("log2", &[ONE], |call| unary(call, |x| Ok(positive(x)?.log2())));
static LOG: Function = Function::new("log", &[ONE, TWO], |call| match call.args.len() {
    1 => unary(call, |x| Ok(positive(x)?.log10())),
    _ => binary(call, logarithm),
});
static ASIN: Function = Function::new("asin", &[ONE], |call| unary(call, |x| defined(x, x.asin())));
static ACOS: Function = Function::new("acos", &[ONE], |call| unary(call, |x| defined(x, x.acos())));
static ACOSH: Function = Function::new("acosh", &[ONE], |call| unary(call, |x| defined(x, x.acosh())));
static ATANH: Function = Function::new("atanh", &[ONE], |call| unary(call, |x| defined(x, x.atanh())));
static WIDTH_BUCKET: Function = Function::new("width_bucket", &[(&[FLOAT, FLOAT, FLOAT, INTEGER], INTEGER)], buckets);

/// The whole part of a quotient. Taking the remainder away first keeps the division from rounding up.
static DIV: Function = Function::shorthand("div", |function, args| match &args[..] {
    [dividend, divisor] if args.iter().all(|arg| arg.ty.digits().is_some()) => {
        let multiple = SUBTRACT.bind(vec![dividend.clone(), REMAINDER.bind(args.clone())?])?;
        DIVIDE.bind(vec![multiple, divisor.clone()])?.convert(Type::decimal(MAX_DECIMAL_DIGITS, 0))
    }
    _ => Err(function.undefined(&args)),
});

pub fn unary(call: &Call, compute: impl Fn(f64) -> Result<f64>) -> Result<ArrayRef> {
    call.unary::<Float64Type, Float64Type>(|x| compute(x).map(normal))
}

fn binary(call: &Call, compute: impl Fn(f64, f64) -> Result<f64>) -> Result<ArrayRef> {
    call.binary::<Float64Type, Float64Type, Float64Type>(|x, y| compute(x, y).map(normal))
}

fn power(base: f64, exponent: f64) -> Result<f64> {
    let undefined = |message| Err(Error::new(Code::InvalidPower, message));
    if base == 0.0 && exponent < 0.0 {
        return undefined("zero raised to a negative power is undefined");
    }
    if base < 0.0 && exponent.is_finite() && exponent.fract() != 0.0 {
        return undefined("a negative number raised to a non-integer power yields a complex result");
    }
    let infinite = base.is_infinite() || exponent.is_infinite();
    checked(base.powf(exponent), infinite, infinite || base == 0.0)
}

fn square_root(x: f64) -> Result<f64> {
    if x < 0.0 {
        Err(Error::new(Code::InvalidPower, "cannot take square root of a negative number"))
    } else {
        Ok(x.sqrt())
    }
}

fn positive(x: f64) -> Result<f64> {
    if x <= 0.0 {
        let what = if x == 0.0 { "zero" } else { "a negative number" };
        return Err(Error::new(Code::InvalidLogarithm, format!("cannot take logarithm of {what}")));
    }
    Ok(x)
}

fn logarithm(base: f64, x: f64) -> Result<f64> {
    if positive(base)? == 1.0 {
        return Err(division_by_zero());
    }
    // A quotient of two rounded logarithms can just miss a whole answer.
    let quotient = positive(x)?.ln() / base.ln();
    Ok(if base.powf(quotient.round()) == x { quotient.round() } else { quotient })
}

fn defined(x: f64, result: f64) -> Result<f64> {
    if result.is_nan() && !x.is_nan() { Err(Error::new(Code::Overflow, "input is out of range")) } else { Ok(result) }
}

fn buckets(call: &Call) -> Result<ArrayRef> {
    let [values, starts, ends] = [0, 1, 2].map(|index| call.primitives::<Float64Type>(index));
    let (values, starts, ends, counts) = (values?, starts?, ends?, call.primitives::<Int32Type>(3)?);
    call.each_row::<Int32Type>(|row| {
        let (value, start, end, count) = (values.value(row), starts.value(row), ends.value(row), counts.value(row));
        if count <= 0 || start == end || value.is_nan() || !(end - start).is_finite() {
            let message = "width_bucket needs a number, two different finite bounds and a count above zero";
            return Err(Error::new(Code::InvalidArgument, message));
        }
        let bucket = (f64::from(count) * (value - start) / (end - start)).floor().clamp(-1.0, count.into());
        (bucket as i32).checked_add(1).ok_or_else(|| overflow(INTEGER))
    })
}
