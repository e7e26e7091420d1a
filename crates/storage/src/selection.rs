//! Which rows of a block are still wanted. Tests narrow it one after another, and only then are values copied.

use arrow::buffer::BooleanBuffer;

#[derive(Clone, Debug)]
pub enum Selection {
    /// So many rows, from the first.
    All(usize),
    Rows(Vec<u32>),
}

impl Selection {
    pub fn len(&self) -> usize {
        match self {
            Self::All(count) => *count,
            Self::Rows(rows) => rows.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every row is written and only some are counted, so that no branch depends on the data.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(usize) -> bool) {
        let mut kept = 0;
        match self {
            Self::All(count) => {
                let mut rows = vec![0; *count];
                for row in 0..*count {
                    rows[kept] = row as u32;
                    kept += usize::from(keep(row));
                }
                if kept < *count {
                    rows.truncate(kept);
                    *self = Self::Rows(rows);
                }
            }
            Self::Rows(all) => {
                let rows = all.as_mut_slice();
                for at in 0..rows.len() {
                    let row = rows[at];
                    rows[kept] = row;
                    kept += usize::from(keep(row as usize));
                }
                all.truncate(kept);
            }
        }
    }

    /// `verdicts` has one for each selected row.
    pub fn retain_where(&mut self, verdicts: &BooleanBuffer) {
        let count = verdicts.count_set_bits();
        if count == self.len() {
            return;
        }
        let mut kept = Vec::with_capacity(count);
        match self {
            Self::All(_) => kept.extend(verdicts.set_indices_u32()),
            Self::Rows(rows) => kept.extend(verdicts.set_indices().map(|at| rows[at])),
        }
        *self = Self::Rows(kept);
    }

    /// One value for each selected row.
    #[inline]
    pub fn map<T: Copy, U>(&self, values: &[T], convert: impl Fn(T) -> U) -> Vec<U> {
        match self {
            Self::All(count) => values[..*count].iter().map(|value| convert(*value)).collect(),
            Self::Rows(rows) => rows.iter().map(|row| convert(values[*row as usize])).collect(),
        }
    }

    /// Puts rows with the same label together. `labels` has one for each selected row.
    pub fn sort_by_label(&mut self, labels: &[u8]) {
        // Four tallies, since adding to one counter row after row makes each wait for the last.
        let mut tallies = [[0_u32; 256]; 4];
        labels.iter().enumerate().for_each(|(at, label)| tallies[at % 4][usize::from(*label)] += 1);
        let mut start = 0;
        for label in 0..256 {
            for tally in &mut tallies {
                start += std::mem::replace(&mut tally[label], start);
            }
        }
        let mut sorted = vec![0; labels.len()];
        let mut place = |at: usize, row: u32| {
            let next = &mut tallies[at % 4][usize::from(labels[at])];
            sorted[*next as usize] = row;
            *next += 1;
        };
        match self {
            Self::All(count) => (0..*count).for_each(|row| place(row, row as u32)),
            Self::Rows(rows) => rows.iter().enumerate().for_each(|(at, row)| place(at, *row)),
        }
        *self = Self::Rows(sorted);
    }
}
