//! Makes the two zeros of a float one value.
//!
//! DataFusion compares, joins and groups them as equal, but tells them apart in sorts, windows, DISTINCT calls and lists.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};

use super::Context;
use crate::plan::Op;
use crate::plan::expr::replace;

impl Context<'_> {
    pub(super) fn merge_zeros(&self, op: &mut Op) {
        let is_sort = matches!(op, Op::Sort(_));
        for value in op.exprs_mut() {
            *value = replace(std::mem::take(value), with_both_zeros);
            let keys: Vec<&mut Expr> = match value {
                Expr::WindowFunction(call) => {
                    let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
                    call.params.partition_by.iter_mut().chain(order).collect()
                }
                Expr::AggregateFunction(call) if call.params.distinct && call.params.order_by.is_empty() => {
                    call.params.args.iter_mut().collect()
                }
                key if is_sort => vec![key],
                _ => Vec::new(),
            };
            for key in keys {
                if matches!(self.columns.type_of(key), Ok(DataType::Float64)) {
                    *key = std::mem::take(key) + lit(0.0_f64);
                }
            }
        }
    }
}

fn with_both_zeros(test: &Expr) -> Option<Expr> {
    let Expr::InList(test) = test else { return None };
    let zero = test.list.iter().find_map(|value| match value.as_literal()? {
        ScalarValue::Float64(Some(zero)) if *zero == 0.0 => Some(*zero),
        _ => None,
    })?;
    let mut test = test.clone();
    test.list.push(lit(-zero));
    Some(Expr::InList(test))
}
