//! Stock DataFusion on one thread, as the judge of the cluster's answers.

use arrow::array::Array;
use arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::harness::{Rows, cell};

pub struct Reference(SessionContext);

impl Reference {
    pub fn new() -> Self {
        let config = SessionConfig::new()
            .with_target_partitions(1)
            .set_bool("datafusion.sql_parser.parse_float_as_decimal", true);
        Self(SessionContext::new_with_config(config))
    }

    pub async fn try_query(&self, sql: &str) -> Result<Rows> {
        let mut rows = Rows::new();
        for batch in self.0.sql(sql).await?.collect().await? {
            let nulls: Vec<_> = batch.columns().iter().map(|column| column.logical_nulls()).collect();
            for row in 0..batch.num_rows() {
                let mut cells = Vec::new();
                for (column, nulls) in batch.columns().iter().zip(&nulls) {
                    let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                    let text = array_value_to_string(column, row)?;
                    cells.push(cell((!is_null).then_some(text.as_str())));
                }
                rows.push(cells);
            }
        }
        Ok(rows)
    }

    pub async fn query(&self, sql: &str) -> Rows {
        self.try_query(sql).await.unwrap_or_else(|error| panic!("the reference failed: {error}\n{sql}"))
    }
}

/// Describes the first row at which two results differ, by the given comparison of a column's cells.
pub fn difference(actual: &Rows, expected: &Rows, agree: impl Fn(usize, &str, &str) -> bool) -> Option<String> {
    let same = |at: &usize| match (actual.get(*at), expected.get(*at)) {
        (Some(actual), Some(expected)) => {
            actual.len() == expected.len() && (0..actual.len()).all(|at| agree(at, &actual[at], &expected[at]))
        }
        _ => false,
    };
    let at = (0..actual.len().max(expected.len())).find(|at| !same(at))?;
    Some(format!(
        "got {} rows and expected {}; row {at} is {:?} and should be {:?}",
        actual.len(),
        expected.len(),
        actual.get(at),
        expected.get(at)
    ))
}
