//! Gives identity columns their values.

use std::sync::Arc;

use amphora_core::{Code, Error, Identity, Result, TableDef};
use amphora_txn::Coordinator;
use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow::compute::is_null;
use arrow::compute::kernels::zip::zip;

/// Replaces the NULLs in the table's identity columns. Its columns start at `first` among the batch's.
pub(crate) async fn generate(
    coordinator: &Coordinator,
    table: &TableDef,
    batch: RecordBatch,
    first: usize,
) -> Result<RecordBatch> {
    let (schema, mut columns, _) = batch.into_parts();
    for (column, given) in table.columns.iter().zip(&mut columns[first..]) {
        let Some(identity) = column.identity.filter(|_| given.null_count() > 0) else { continue };
        let mut ordinals = coordinator.reserve_identity(table.id, column.id, given.null_count() as u64).await?;
        let exhausted = || {
            let message = format!("identity column \"{}\" of table \"{}\" has no values left", column.name, table.name);
            Error::new(Code::IdentityExhausted, message)
        };
        let values = (0..given.len()).map(|row| {
            let ordinal = if given.is_null(row) { ordinals.next() } else { None };
            ordinal.map(|ordinal| value(&identity, ordinal).ok_or_else(exhausted)).transpose()
        });
        let values: ArrayRef = Arc::new(values.collect::<Result<Int64Array>>()?);
        *given = zip(&is_null(given)?, &amphora_formats::convert(&values, column.sql_type)?, given)?;
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// None past the end of a sequence that does not cycle.
fn value(identity: &Identity, ordinal: u64) -> Option<i64> {
    let [start, step, min, max] = [identity.start, identity.increment, identity.min, identity.max].map(i128::from);
    let (origin, limit) = if step > 0 { (min, max) } else { (max, min) };
    let (ordinal, in_first_round) = (i128::from(ordinal), (limit - start) / step + 1);
    let value = match ordinal < in_first_round {
        true => start + ordinal * step,
        false if identity.cycle => origin + (ordinal - in_first_round) % ((limit - origin) / step + 1) * step,
        false => return None,
    };
    value.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_ends_or_starts_again_from_its_far_bound() {
        let first_six = |start, increment, cycle| {
            let identity = Identity { always: true, start, increment, min: 1, max: 7, cycle };
            (0..6).map_while(|ordinal| value(&identity, ordinal)).collect::<Vec<_>>()
        };
        assert_eq!(first_six(2, 3, false), [2, 5]);
        assert_eq!(first_six(2, 3, true), [2, 5, 1, 4, 7, 1]);
        assert_eq!(first_six(3, -2, true), [3, 1, 7, 5, 3, 1]);
    }
}
