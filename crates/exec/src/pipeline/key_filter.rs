//! Tells which rows a join's build side may have a match for, so that the rest are dropped where they are read.

use std::sync::Arc;

use amphora_storage::{Column, Selection};
use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

/// Keys that span up to this many values, or this many for each key, get a bit for each value.
const DENSE_SPAN: u64 = 1 << 21;
const DENSE_SPAN_PER_KEY: u64 = 32;
const KEYS_PER_WORD: usize = 4;
/// A test that keeps nearly all of its first rows is given up.
const TRIAL_ROWS: usize = 1 << 14;

/// On one column of whole numbers. It passes every row that can match, and perhaps others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyTest {
    pub column: usize,
    filter: Arc<Filter>,
    tried_rows: usize,
    kept_rows: usize,
}

#[derive(Debug, Serialize, Deserialize)]
enum Filter {
    /// The last bit is clear, and stands for all values out of range.
    Exact { least: i64, words: Vec<u64> },
    /// A Bloom filter that keeps each key's bits in one word.
    Hashed { words: Vec<u64> },
}

impl KeyTest {
    /// None unless the keys are whole numbers.
    pub fn new(column: usize, keys: &ArrayRef) -> Option<Self> {
        let values = Column::wholes(keys)?;
        let valid: Option<Vec<_>> = keys.nulls().map(|nulls| nulls.valid_indices().map(|row| values[row]).collect());
        let keys = valid.as_deref().unwrap_or(&values);
        let (least, most) = (keys.iter().min().map_or(0, |key| *key), keys.iter().max().map_or(0, |key| *key));
        let span = most.abs_diff(least);
        let filter = if span <= DENSE_SPAN.min(1024 * keys.len() as u64).max(DENSE_SPAN_PER_KEY * keys.len() as u64) {
            let mut words = vec![0; (span as usize + 2).div_ceil(64)];
            keys.iter().map(|key| key.abs_diff(least) as usize).for_each(|bit| words[bit / 64] |= 1 << (bit % 64));
            Filter::Exact { least, words }
        } else {
            let mut words = vec![0; keys.len().div_ceil(KEYS_PER_WORD).max(1024)];
            for key in keys {
                let (word, bits) = place(*key, words.len());
                words[word] |= bits;
            }
            Filter::Hashed { words }
        };
        Some(Self { column, filter: Arc::new(filter), tried_rows: 0, kept_rows: 0 })
    }

    pub fn on(&self, column: usize) -> Self {
        Self { column, ..self.clone() }
    }

    pub fn size_bytes(&self) -> usize {
        let (Filter::Exact { words, .. } | Filter::Hashed { words }) = &*self.filter;
        size_of_val(&words[..])
    }

    /// The share of rows that it has kept so far.
    pub fn selectivity(&self) -> f64 {
        self.kept_rows as f64 / self.tried_rows.max(1) as f64
    }

    pub fn apply(&mut self, columns: &[Column], selection: &mut Selection) {
        if self.tried_rows >= TRIAL_ROWS && self.selectivity() > 0.9 {
            return;
        }
        self.tried_rows += selection.len();
        match &*self.filter {
            Filter::Exact { least, words } => {
                let (least, words, last) = (*least, &words[..], words.len() as u64 * 64 - 1);
                columns[self.column].retain_whole(selection, |key| {
                    let bit = key.wrapping_sub(least).cast_unsigned().min(last) as usize;
                    words[bit / 64] >> (bit % 64) & 1 == 1
                });
            }
            Filter::Hashed { words } => {
                let words = &words[..];
                columns[self.column].retain_whole(selection, |key| {
                    let (word, bits) = place(key, words.len());
                    words[word] & bits == bits
                });
            }
        }
        self.kept_rows += selection.len();
    }
}

#[inline]
fn place(key: i64, words: usize) -> (usize, u64) {
    let hash = key.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let word = ((hash >> 32) * words as u64) >> 32;
    (word as usize, 1 << (hash >> 26 & 63) | 1 << (hash >> 20 & 63))
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    fn passing(keys: &[Option<i64>], probes: Vec<Option<i64>>) -> Vec<Option<i64>> {
        let mut test = KeyTest::new(0, &(Arc::new(Int64Array::from(keys.to_vec())) as ArrayRef)).unwrap();
        let mut selection = Selection::All(probes.len());
        test.apply(&[Column::Plain(Arc::new(Int64Array::from(probes.clone())))], &mut selection);
        selection.map(&probes, |probe| probe)
    }

    #[test]
    fn close_keys_are_told_exactly() {
        let probes = [i64::MIN, -1, 0, 61, 62, 63, 64, i64::MAX].map(Some).into_iter().chain([None]);
        assert_eq!(passing(&[Some(-1), None, Some(61)], probes.clone().collect()), [Some(-1), Some(61)]);
        assert_eq!(passing(&[None], probes.collect()), []);
    }

    #[test]
    fn scattered_keys_all_pass_and_few_others_do() {
        let keys: Vec<_> = (0..10_000).map(|n| n * 1_000_003).chain([i64::MIN, i64::MAX]).map(Some).collect();
        assert_eq!(passing(&keys, keys.clone()), keys);
        assert!(passing(&keys, (1..=10_000).map(Some).collect()).len() < 500);
    }
}
