//! A hash table over keys that are whole numbers.

use amphora_storage::Column;
use arrow::array::ArrayRef;
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::DataType;

/// In place of a row.
pub const NONE: u32 = u32::MAX;
const SLOTS_PER_ROW: usize = 4;
const DENSE_SLOTS_PER_ROW: usize = 8;
const SHORT_SPAN: usize = 1 << 14;

pub struct Keys {
    columns: Vec<ScalarBuffer<i64>>,
    /// A row with a NULL in any key matches nothing.
    nulls: Option<NullBuffer>,
}

impl Keys {
    /// Whether 64 bits tell all values of the type apart.
    pub fn can_hold(data_type: &DataType) -> bool {
        Column::is_whole(data_type) && !matches!(data_type, DataType::Decimal128(19.., _))
    }

    pub fn new(keys: &[ArrayRef]) -> Self {
        let nulls = keys.iter().fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.nulls()));
        Self { columns: keys.iter().filter_map(Column::wholes).collect(), nulls }
    }

    /// Each row's first slot.
    fn slots(&self, count: usize) -> Vec<u32> {
        let mix =
            |hash: u64, key: i64| (hash.rotate_left(32) ^ key.cast_unsigned()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = |hash: u64| (((hash >> 32) * count as u64) >> 32) as u32;
        if let [only] = &self.columns[..] {
            return only.iter().map(|key| slot(mix(0, *key))).collect();
        }
        let mut hashes = vec![0; self.columns[0].len()];
        for column in &self.columns {
            hashes.iter_mut().zip(column).for_each(|(hash, key)| *hash = mix(*hash, *key));
        }
        hashes.into_iter().map(slot).collect()
    }

    /// The least key and the distance to the greatest, if there is one column and its values lie close.
    fn dense_range(&self) -> Option<(i64, usize)> {
        let [only] = &self.columns[..] else { return None };
        let (least, most) = (*only.iter().min()?, *only.iter().max()?);
        let span = usize::try_from(most.abs_diff(least)).ok()?;
        (span <= SHORT_SPAN.max(DENSE_SLOTS_PER_ROW * only.len())).then_some((least, span))
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    fn same(&self, row: u32, other: &Self, other_row: usize) -> bool {
        self.columns.iter().zip(&other.columns).all(|(ours, theirs)| ours[row as usize] == theirs[other_row])
    }
}

/// Each different key has one slot, which names its first row. Further rows are chained from there.
pub struct Table {
    keys: Keys,
    slots: Vec<u32>,
    /// The least key, if the keys lie so close that each one's distance from it can be its slot.
    dense_from: Option<i64>,
    /// Empty if no key repeats.
    next: Vec<u32>,
}

impl Table {
    /// More rows would overflow the slots' numbers.
    pub const MOST_ROWS: usize = u32::MAX as usize / SLOTS_PER_ROW - 1;

    pub fn new(keys: Keys) -> Self {
        let rows = keys.columns[0].len();
        let (dense, mut next) = (keys.dense_range(), vec![NONE; rows]);
        let mut slots = vec![NONE; dense.map_or(SLOTS_PER_ROW * rows, |(_, span)| span) + 1];
        let hashed = if dense.is_some() { Vec::new() } else { keys.slots(slots.len()) };
        for row in (0..rows).rev().filter(|row| !keys.is_null(*row)) {
            let slot = match dense {
                Some((least, _)) => keys.columns[0][row].abs_diff(least) as usize,
                None => seek(&slots, hashed[row], |first| keys.same(first, &keys, row)),
            };
            next[row] = std::mem::replace(&mut slots[slot], row as u32);
        }
        if next.iter().all(|row| *row == NONE) {
            next = Vec::new();
        }
        Self { keys, slots, dense_from: dense.map(|(least, _)| least), next }
    }

    /// For each row of `sought`, the first row here that matches it.
    pub fn find(&self, sought: &Keys) -> Vec<u32> {
        let mut found = match self.dense_from {
            Some(least) => {
                let first = |key: &i64| self.slots.get(key.wrapping_sub(least).cast_unsigned() as usize).copied();
                sought.columns[0].iter().map(|key| first(key).unwrap_or(NONE)).collect()
            }
            None => self.find_by_hash(sought),
        };
        if sought.nulls.is_some() {
            (0..found.len()).filter(|row| sought.is_null(*row)).for_each(|row| found[row] = NONE);
        }
        found
    }

    fn find_by_hash(&self, sought: &Keys) -> Vec<u32> {
        let (mut found, slots) = (sought.slots(self.slots.len()), &self.slots[..]);
        let rows = found.iter_mut().enumerate();
        if let ([ours], [theirs]) = (&self.keys.columns[..], &sought.columns[..]) {
            let (ours, theirs) = (&ours[..], &theirs[..]);
            rows.for_each(|(row, slot)| *slot = slots[seek(slots, *slot, |first| ours[first as usize] == theirs[row])]);
        } else {
            rows.for_each(|(row, slot)| *slot = slots[seek(slots, *slot, |first| self.keys.same(first, sought, row))]);
        }
        found
    }

    /// The next row with the same key.
    #[inline]
    pub fn after(&self, row: u32) -> u32 {
        self.next.get(row as usize).copied().unwrap_or(NONE)
    }
}

/// The slot that has the key, or else the empty one where it belongs.
#[inline]
fn seek(slots: &[u32], start: u32, has_key: impl Fn(u32) -> bool) -> usize {
    let mut slot = start as usize;
    while slots[slot] != NONE && !has_key(slots[slot]) {
        slot = if slot + 1 == slots.len() { 0 } else { slot + 1 };
    }
    slot
}
