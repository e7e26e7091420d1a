//! `generate_series`, in FROM and in a select list.

use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use arrow::array::ArrayRef;
use arrow::datatypes::Int64Type;
use datafusion::catalog::{TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result as EngineResult;
use datafusion::functions_table::generate_series;
use datafusion::logical_expr::expr::{ScalarFunction, Unnest};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, col, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use crate::error::undefined_function;
use crate::scalar::{Call, Function};
use crate::types::{BIGINT, DATE, Family, INTERVAL, Operand, TIMESTAMP, TIMESTAMPTZ, Type, exprs};
use crate::{from_error, to_error};

const NAME: &str = "generate_series";

/// In a select list a series is built whole, so it is limited. In FROM it is streamed.
const MAX_LISTED_VALUES: i128 = 1 << 24;

/// Gives back a series' end, having checked its length.
pub static SERIES_END: Function = Function::new("series_end", &[(&[BIGINT, BIGINT, BIGINT], BIGINT)], checked_end);

fn checked_end(call: &Call) -> Result<ArrayRef> {
    let [starts, ends, steps] = [0, 1, 2].map(|index| call.primitives::<Int64Type>(index));
    let (starts, ends, steps) = (starts?, ends?, steps?);
    let total = std::cell::Cell::new(0);
    call.each_row::<Int64Type>(|row| {
        let distance = i128::from(ends.value(row)) - i128::from(starts.value(row));
        total.set(total.get() + distance.checked_div(steps.value(row).into()).ok_or_else(zero_step)?.max(0));
        if total.get() > MAX_LISTED_VALUES {
            let message = format!("{NAME} in a select list cannot give more than {MAX_LISTED_VALUES} values");
            return Err(Error::new(Code::LimitExceeded, message).with_hint("Call it in the FROM clause."));
        }
        Ok(ends.value(row))
    })
}

fn zero_step() -> Error {
    Error::new(Code::InvalidArgument, "step size cannot equal zero")
}

fn undefined(args: &[Operand]) -> Error {
    undefined_function(NAME, &args.iter().map(|arg| arg.ty).collect::<Vec<_>>())
}

/// The start, end and step of a series of whole numbers.
fn whole_bounds(mut args: Vec<Operand>) -> Result<Vec<Operand>> {
    if !matches!(args.len(), 2 | 3) || !args.iter().all(|arg| arg.ty.is_whole() || arg.ty == Type::Untyped) {
        return Err(undefined(&args));
    }
    args.resize(3, Operand::constant(ScalarValue::Int64(Some(1))));
    args.into_iter().map(|arg| arg.convert(BIGINT)).collect()
}

/// DataFusion's scalar function makes an array, where PostgreSQL's makes rows.
pub fn series_rows(call: ScalarFunction, schema: &DFSchema) -> Result<Expr> {
    let mut bounds = whole_bounds(Operand::all(call.args, schema)?)?;
    bounds[1] = SERIES_END.call(bounds.clone())?;
    Ok(Expr::Unnest(Unnest::new(call.func.call(exprs(bounds)))))
}

pub fn series_table() -> Arc<TableFunction> {
    Arc::new(TableFunction::new(NAME.into(), Arc::new(Series)))
}

/// DataFusion's table function, which takes only 64-bit literals and counts time in nanoseconds.
#[derive(Debug)]
struct Series;

impl TableFunctionImpl for Series {
    fn call_with_args(&self, args: TableFunctionArgs) -> EngineResult<Arc<dyn TableProvider>> {
        let (bounds, ty) = literal_bounds(args.exprs()).map_err(from_error)?;
        let series = generate_series().create_table_provider_with_args(TableFunctionArgs::new(&bounds, args.session()))?;
        if ty == BIGINT {
            return Ok(series);
        }
        let field = Arc::clone(&series.schema().fields()[0]);
        let value = Operand::of_field(col(field.name()), &field).convert(ty).map_err(from_error)?;
        let scan = LogicalPlanBuilder::scan(NAME, provider_as_source(series), None)?;
        Ok(Arc::new(ViewTable::new(scan.project([value.expr.alias(field.name())])?.build()?, None)))
    }
}

/// The arguments as DataFusion wants them, and the type of the series.
fn literal_bounds(args: &[Expr]) -> Result<(Vec<Expr>, Type)> {
    let args = Operand::all(args.iter().cloned(), &DFSchema::empty())?;
    let moments = args.iter().filter(|arg| arg.ty.family() == Family::Moment).map(|arg| arg.ty.plain());
    let (bounds, ty) = match moments.reduce(|first, second| first.common(second).unwrap_or(first)) {
        None => (whole_bounds(args)?, BIGINT),
        Some(_) if args.len() != 3 => return Err(undefined(&args)),
        Some(common) => {
            let ty = if common == DATE { TIMESTAMPTZ } else { common };
            let bounds = args.into_iter().zip([TIMESTAMP, TIMESTAMP, INTERVAL]).map(|(arg, to)| arg.convert(to));
            (bounds.collect::<Result<_>>()?, ty)
        }
    };
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_current_time().build());
    let literal = |bound: Operand| match simplifier.simplify(bound.expr).map_err(to_error)? {
        Expr::Literal(value, _) if value.is_null() && ty == BIGINT => Ok(lit(ScalarValue::Null)),
        Expr::Literal(ScalarValue::TimestampMicrosecond(micros, _), _) => {
            let nanos = micros.map(|micros| micros.checked_mul(1000).ok_or_else(too_distant)).transpose()?;
            Ok(lit(ScalarValue::TimestampNanosecond(nanos, None)))
        }
        constant @ Expr::Literal(..) => Ok(constant),
        _ => Err(Error::unsupported(format!("{NAME} in FROM with arguments that are not constants"))),
    };
    Ok((bounds.into_iter().map(literal).collect::<Result<_>>()?, ty))
}

fn too_distant() -> Error {
    Error::new(Code::TimestampOutOfRange, format!("{NAME} takes only timestamps from the years 1678 to 2261"))
}
