//! COALESCE and NULLIF. Each is usually a CASE, which names a value twice, and so would call `random()` twice.

use amphora_core::Result;
use arrow::array::ArrayRef;
use arrow::compute::kernels::{cmp, zip::zip};
use arrow::compute::{is_null, nullif};
use datafusion::logical_expr::Operator;

use crate::Type;
use crate::resolve::{binary, choice, comparable};
use crate::scalar::{Call, Function, Nulls};
use crate::types::Operand;

pub static ALL: &[&Function] = &[&NULLIF, &NULLIF_ONCE, &COALESCE_ONCE];

/// The result has the type of the first argument, whatever the two are compared as.
static NULLIF: Function = Function::shorthand("nullif", |function, args| {
    let [value, other] = <[_; 2]>::try_from(args).map_err(|args| function.undefined(&args))?;
    let value = if value.ty == Type::Untyped && other.ty != value.ty { value.adopt(other.ty)? } else { value };
    if !value.expr.is_volatile() {
        return choice(None, vec![binary(value.clone(), Operator::Eq, other)?], vec![Operand::null(), value]);
    }
    let own_type = value.ty;
    let (value, mut others) = comparable(value, Operator::Eq, vec![other])?;
    NULLIF_ONCE.call(vec![value, others.swap_remove(0)])?.convert(own_type)
});

static NULLIF_ONCE: Function = once("nullif_once", |call| {
    let value = call.column(0)?;
    Ok(nullif(&value, &cmp::eq(&value, &call.column(1)?)?)?)
});

pub static COALESCE_ONCE: Function = once("coalesce_once", |call| {
    (1..call.args.len())
        .try_fold(call.column(0)?, |known, next| Ok(zip(&is_null(&known)?, &call.column(next)?, &known)?))
});

/// Every argument is computed, once.
const fn once(name: &'static str, run: fn(&Call) -> Result<ArrayRef>) -> Function {
    let first_type = |types: &[Type], _: &[Option<&_>]| types.first().copied().filter(|ty| *ty != Type::Nested);
    Function::derived(name, Function::call, first_type, run).nulls(Nulls::Any)
}
