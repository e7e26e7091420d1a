//! Finds the values that fill much of a column, from a few pages spread over the table.

use std::collections::HashMap;

use amphora_core::{Result, StoredColumn, Value};
use arrow::array::{Array, ArrayRef};
use arrow::row::{RowConverter, SortField};

use crate::columns::{Wanted, value_column};
use crate::scan::Live;
use crate::segment::{Caching, Span};
use crate::small::values_of;

const SAMPLED_PAGES: usize = 16;
const SAMPLED_SMALL_ROWS: usize = 4096;
/// A value is frequent if it is in one row of so many.
const RARITY: f64 = 50.0;
const MOST_VALUE_BYTES: usize = 256;

impl Live {
    /// Each with about how many of the table's `rows` hold it.
    pub fn frequent_values(&self, column: &StoredColumn, rows: u64) -> Result<Vec<(Value, u64)>> {
        let samples = self.sample(column)?;
        let converter = RowConverter::new(vec![SortField::new(column.sql_type.arrow_type())])?;
        let encoded = samples.iter().map(|(values, _)| converter.convert_columns(std::slice::from_ref(values)));
        let encoded = encoded.collect::<Result<Vec<_>, _>>()?;
        let (mut counts, mut total) = (HashMap::new(), 0.0);
        for ((values, weight), encoded) in samples.iter().zip(&encoded) {
            total += weight * values.len() as f64;
            for (row, key) in encoded.iter().enumerate().filter(|(row, _)| values.is_valid(*row)) {
                counts.entry(key).or_insert((values, row, 0.0)).2 += weight;
            }
        }
        let mut frequent: Vec<_> = counts.into_iter().filter(|(_, (.., count))| count * RARITY >= total).collect();
        frequent.retain(|(key, _)| key.data().len() <= MOST_VALUE_BYTES);
        frequent.sort_by_key(|(key, _)| *key);
        let scaled = |count: f64| (count / total * rows as f64).round() as u64;
        frequent
            .into_iter()
            .map(|(_, (values, row, count))| Ok((Value::from_array(values, row)?, scaled(count))))
            .collect()
    }

    /// Some values, each lot with the number of rows that one of them stands for.
    fn sample(&self, column: &StoredColumn) -> Result<Vec<(ArrayRef, f64)>> {
        let step = self.rows.len().div_ceil(SAMPLED_SMALL_ROWS).max(1);
        let mut samples =
            vec![(value_column(column.sql_type, values_of(&self.rows, column).step_by(step))?, step as f64)];
        let footers = self.parts.iter().map(|part| part.part.segment.footer()).collect::<Result<Vec<_>>>()?;
        let pages: Vec<_> = (self.parts.iter().zip(&footers))
            .flat_map(|(part, footer)| {
                (0..footer.directory.pages.len()).map(move |page| (part, footer, Span::Page(page)))
            })
            .collect();
        let (step, wanted) = (pages.len().div_ceil(SAMPLED_PAGES).max(1), [Wanted::Data(column.clone())]);
        for (part, footer, span) in pages.into_iter().skip(step / 2).step_by(step) {
            if let Some(block) = part.block(footer, span, footer.rows_of(span), &wanted, Caching::Bypass)? {
                samples.push((block.columns[0].gather(&block.selection)?, step as f64));
            }
        }
        Ok(samples)
    }
}
