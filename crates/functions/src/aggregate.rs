//! SUM and AVG.
//!
//! A running total is an integer too wide to overflow, even for floats, and is checked and rounded
//! only at the end. So neither the answer nor an overflow depends on the order of the rows, or on how
//! they were shared among the AMPs.

mod accumulator;
mod exact;
mod float;

use std::sync::Arc;

use amphora_core::{DEFAULT_DECIMAL_SCALE, MAX_DECIMAL_DIGITS};
use arrow::datatypes::{
    DataType, Decimal128Type, Field, FieldRef, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNanoType,
};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};

use self::accumulator::{Distinct, Goal, Totals};
use self::exact::{ExactTotal, IntervalTotal};
use self::float::{ALL_BINS, FloatTotal, TOP_BINS};
use crate::error::undefined_function;
use crate::from_error;
use crate::types::{BIGINT, Digits, FLOAT, INTERVAL, Type};

/// The names are in capitals because DataFusion rewrites a `sum` beside a DISTINCT aggregate as a
/// sum of sums, which has another type and can overflow on the way.
pub fn functions() -> [Arc<AggregateUDF>; 2] {
    [("SUM", false), ("AVG", true)].map(|(name, mean)| {
        let signature = Signature::user_defined(Volatility::Immutable);
        Arc::new(Summation { name, aliases: [name.to_lowercase()], mean, signature }.into())
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Summation {
    name: &'static str,
    aliases: [String; 1],
    mean: bool,
    signature: Signature,
}

/// Evaluates `$body` with `$totals` bound to empty totals for a column of type `$input`.
macro_rules! with_totals {
    ($input:expr, $goal:expr, $bins:ident, $totals:ident => $body:expr) => {
        with_totals!($input, $goal, $totals => $body;
            DataType::Int8 => Int8Type, ExactTotal;
            DataType::Int16 => Int16Type, ExactTotal;
            DataType::Int32 => Int32Type, ExactTotal;
            DataType::Int64 => Int64Type, ExactTotal;
            DataType::Decimal128(..) => Decimal128Type, ExactTotal;
            DataType::Float64 => Float64Type, FloatTotal<$bins>;
            DataType::Interval(_) => IntervalMonthDayNanoType, IntervalTotal)
    };
    ($input:expr, $goal:expr, $totals:ident => $body:expr; $($pattern:pat => $arrow:ty, $total:ty);*) => {
        match $input {
            $($pattern => {
                let $totals = Totals::<$arrow, $total>::new($goal);
                Ok($body)
            })*
            other => internal_err!("cannot total {other}"),
        }
    };
}

impl Summation {
    fn goal(&self, input: &DataType, result: &DataType) -> Goal {
        let input_scale = Type::of_arrow(input).digits().map_or(0, |digits| digits.scale);
        Goal { mean: self.mean, input_scale, result: Type::of_arrow(result) }
    }

    fn single(&self, args: &AccumulatorArgs, sliding: bool) -> Result<Box<dyn Accumulator>> {
        let input = args.expr_fields[0].data_type();
        let goal = self.goal(input, args.return_type());
        if args.is_distinct {
            with_totals!(input, goal, TOP_BINS, totals => Box::new(Distinct::new(totals, input.clone())))
        } else if sliding {
            with_totals!(input, goal, ALL_BINS, totals => Box::new(totals))
        } else {
            with_totals!(input, goal, TOP_BINS, totals => Box::new(totals))
        }
    }
}

impl AggregateUDFImpl for Summation {
    fn name(&self) -> &str {
        self.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let held_as = |data_type: &DataType| match Type::of_arrow(data_type) {
            Type::Untyped if data_type.is_null() => BIGINT.arrow_type(),
            Type::Untyped | Type::Nested => data_type.clone(),
            ty => ty.arrow_type(),
        };
        Ok(types.iter().map(held_as).collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let types: Vec<_> = types.iter().map(Type::of_arrow).collect();
        let result = match types[..] {
            [ty @ (FLOAT | INTERVAL)] => ty,
            [ty] if let Some(Digits { whole, scale }) = ty.digits() => match self.mean {
                true => Digits { whole, scale: scale.max(DEFAULT_DECIMAL_SCALE) }.decimal(),
                false if ty.is_integer() && ty != BIGINT => BIGINT,
                false => Type::decimal(MAX_DECIMAL_DIGITS, scale),
            },
            _ => return Err(from_error(undefined_function(&self.aliases[0], &types))),
        };
        Ok(result.arrow_type())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let input = args.input_fields[0].data_type();
        let state: Result<DataType> = match args.is_distinct {
            true => Ok(DataType::new_list(input.clone(), true)),
            false => with_totals!(input, self.goal(input, args.return_type()), TOP_BINS, totals => totals.state_type()),
        };
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "total"), state?, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.single(&args, false)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.single(&args, true)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let input = args.expr_fields[0].data_type();
        with_totals!(input, self.goal(input, args.return_type()), TOP_BINS, totals => Box::new(totals))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}
