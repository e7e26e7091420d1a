//! Puts a writer's buffered rows in row id order, without moving them.
//!
//! Hashed rows are radix-sorted on their hash. Rows that arrive as long runs of one hash, as the
//! blocks of a NoPI table do, are ordered run by run.

use amphora_core::RowId;

use crate::columns::Ids;

/// The average run length from which sorting runs beats sorting rows.
const LONG_RUN_ROWS: usize = 32;
const RADIX_BITS: u32 = 11;

/// A chunk, and a row in it.
pub(crate) type Place = (u32, u32);

pub(crate) fn sorted_places(chunks: &[Ids]) -> Vec<Place> {
    let rows = chunks.iter().map(Ids::len).sum();
    by_runs(chunks, rows).unwrap_or_else(|| by_rows(chunks, rows))
}

/// None if the runs are short, or overlap.
fn by_runs(chunks: &[Ids], rows: usize) -> Option<Vec<Place>> {
    let continues = |a: RowId, b: RowId| (a.partition, a.hash) == (b.partition, b.hash) && a.uniqueness < b.uniqueness;
    let mut runs = Vec::new();
    for (chunk, ids) in (0..).zip(chunks) {
        let mut start = 0;
        for end in (1..=ids.len()).filter(|end| *end == ids.len() || !continues(ids.get(end - 1), ids.get(*end))) {
            runs.push((ids.get(start), ids.get(end - 1), chunk, start as u32..end as u32));
            start = end;
            if runs.len() * LONG_RUN_ROWS > rows {
                return None;
            }
        }
    }
    runs.sort_unstable_by_key(|(first, ..)| *first);
    if runs.windows(2).any(|pair| pair[0].1 > pair[1].0) {
        return None;
    }
    let mut places = Vec::with_capacity(rows);
    for (_, _, chunk, run) in runs {
        places.extend(run.map(|row| (chunk, row)));
    }
    Some(places)
}

fn by_rows(chunks: &[Ids], rows: usize) -> Vec<Place> {
    let mut keyed = Vec::with_capacity(rows);
    for (chunk, ids) in (0..).zip(chunks) {
        keyed.extend((0..).zip(ids.hashes.iter()).map(|(row, hash)| (*hash, (chunk, row))));
    }
    radix_sort(&mut keyed, |(hash, _)| *hash);

    // The sort is stable and uniqueness values mostly arrive in order, so this is seldom more than a check.
    for equal in keyed.chunk_by_mut(|a, b| a.0 == b.0).filter(|equal| equal.len() > 1) {
        equal.sort_by_key(|(_, (chunk, row))| chunks[*chunk as usize].uniquenesses[*row as usize]);
    }
    let first_partition = chunks.iter().find_map(|ids| ids.partitions.first());
    if chunks.iter().any(|ids| ids.partitions.iter().any(|partition| Some(partition) != first_partition)) {
        keyed.sort_by_key(|(_, (chunk, row))| chunks[*chunk as usize].partitions[*row as usize]);
    }
    keyed.into_iter().map(|(_, place)| place).collect()
}

/// Stable.
pub(crate) fn radix_sort<T: Copy>(items: &mut Vec<T>, key: impl Fn(&T) -> u32) {
    const DIGITS: usize = 1 << RADIX_BITS;
    if items.len() < DIGITS {
        return items.sort_by_key(key);
    }
    let mut spare = items.clone();
    for shift in (0..u32::BITS).step_by(RADIX_BITS as usize) {
        let digit = |item: &T| (key(item) >> shift) as usize % DIGITS;
        let mut next = [0; DIGITS];
        items.iter().for_each(|item| next[digit(item)] += 1);
        let mut start = 0;
        for slot in &mut next {
            start += std::mem::replace(slot, start);
        }
        for item in items.iter() {
            let slot = &mut next[digit(item)];
            spare[*slot] = *item;
            *slot += 1;
        }
        std::mem::swap(items, &mut spare);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(rows: std::ops::Range<u64>, id: impl Fn(u64) -> (u64, u32, u64)) -> Ids {
        Ids {
            partitions: rows.clone().map(|n| id(n).0).collect(),
            hashes: rows.clone().map(|n| id(n).1).collect(),
            uniquenesses: rows.map(|n| id(n).2).collect(),
        }
    }

    fn assert_sorts(chunks: &[Ids]) {
        let mut expected: Vec<_> = chunks.iter().flat_map(Ids::iter).collect();
        expected.sort();
        let places = sorted_places(chunks).into_iter();
        assert_eq!(places.map(|(chunk, row)| chunks[chunk as usize].get(row as usize)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn hashed_rows_sort_by_partition_then_hash_then_uniqueness() {
        let id = |n: u64| (n % 3, ((n % 700) as u32).wrapping_mul(0x9e37_79b9), 10_000 - n);
        assert_sorts(&[chunk(0..3000, id), chunk(0..0, id), chunk(3000..5000, id)]);
    }

    #[test]
    fn blocks_of_one_hash_are_ordered_whole() {
        let chunks = [chunk(0..300, |n| (0, 9 - n as u32 / 100, n)), chunk(300..400, |n| (0, 8, n))];
        assert!(by_runs(&chunks, 400).is_some());
        assert_sorts(&chunks);
    }

    #[test]
    fn overlapping_runs_are_sorted_row_by_row() {
        assert_sorts(&[chunk(0..100, |n| (0, 7, n * 2)), chunk(0..100, |n| (0, 7, n * 2 + 1))]);
    }
}
