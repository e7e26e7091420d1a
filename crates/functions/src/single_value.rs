//! The check that a correlated subquery gave no more than one row.

use std::sync::{Arc, LazyLock};

use amphora_core::{Code, Error};
use arrow::array::AsArray;
use arrow::compute::max;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::from_error;

/// `single_value(value, rows)` is `value`, or an error where the BIGINT `rows` is above one.
pub static SINGLE_VALUE: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(SingleValue(Signature::any(2, Volatility::Immutable)).into()));

#[derive(Debug, PartialEq, Eq, Hash)]
struct SingleValue(Signature);

impl ScalarUDFImpl for SingleValue {
    fn name(&self) -> &str {
        "single_value"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.args[1].cast_to(&DataType::Int64, None)?.to_array(call.number_rows)?;
        if max(rows.as_primitive::<Int64Type>()) > Some(1) {
            let message = "more than one row returned by a subquery used as an expression";
            return Err(from_error(Error::new(Code::SubqueryRows, message)));
        }
        Ok(call.args.swap_remove(0))
    }
}
