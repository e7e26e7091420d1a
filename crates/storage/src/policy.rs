//! Chooses which segments to merge or rewrite.
//!
//! While a table is being written, a segment is merged only with others that together outweigh it, so
//! a row is rewritten a logarithmic number of times. An idle table is tidied further, at a pace that
//! follows how long it has been idle, so that a trickle of writes never causes a flood of rewrites.

use crate::Options;

const BUSY_MERGE_INPUTS: usize = 4;
const LARGE_MERGE_INPUTS: usize = 24;
const MAX_MERGE_INPUTS: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Candidate {
    pub weight: usize,
    pub rows: u64,
    /// Rows that no snapshot needs.
    pub dead: u64,
    pub has_dropped_column: bool,
    /// It is dated, though every snapshot sees all of it.
    pub has_needless_dates: bool,
}

impl Candidate {
    /// Whether it will be rewritten if the table stays idle for long enough.
    pub fn is_untidy(&self) -> bool {
        self.dead > 0 || self.has_needless_dates
    }

    fn live_weight(&self) -> usize {
        (self.weight as f64 * (self.rows - self.dead) as f64 / self.rows as f64) as usize
    }
}

/// Indexes of the inputs of the next merge. `idle` is how many times over the table has become idle.
pub(crate) fn choose(candidates: &[Candidate], idle: u64, options: &Options) -> Option<Vec<usize>> {
    let dead_share = if idle > 0 { 20 } else { 5 };
    let is_wasteful = |c: &Candidate| c.has_dropped_column || c.dead * dead_share >= c.rows;
    let patience = options.large_segment_bytes.saturating_mul(idle as usize);
    let alone = |wanted: &dyn Fn(&Candidate) -> bool| candidates.iter().position(wanted).map(|index| vec![index]);

    // Below this size, the cost of a segment is its file and not its rows.
    let floor = options.large_segment_bytes / 256;
    let mut sizes: Vec<_> = candidates.iter().map(|c| c.live_weight().max(floor)).zip(0..).collect();
    sizes.sort_unstable();
    let (small, large) = sizes.split_at(sizes.partition_point(|(size, _)| *size < options.large_segment_bytes));

    let (inputs, ratio) = if idle > 0 { (2, 8.0) } else { (BUSY_MERGE_INPUTS, 1.0) };
    (alone(&|c| c.dead == c.rows))
        .or_else(|| tier(small, inputs, ratio, options))
        .or_else(|| alone(&is_wasteful))
        .or_else(|| tier(large, LARGE_MERGE_INPUTS, 0.25, options))
        .or_else(|| alone(&|c| c.is_untidy() && c.weight <= patience))
}

/// The most of the smallest segments, if at least `least`, whose largest is within `ratio` times the rest.
fn tier(ascending: &[(usize, usize)], least: usize, ratio: f64, options: &Options) -> Option<Vec<usize>> {
    let (mut total, mut chosen) = (0, 0);
    for (count, (size, _)) in (1..=MAX_MERGE_INPUTS).zip(ascending) {
        if total + size > options.max_segment_bytes {
            // No more would fit, so waiting for more inputs gains nothing.
            if ascending.len() >= least && count > BUSY_MERGE_INPUTS {
                chosen = count - 1;
            }
            break;
        }
        if count >= least && *size as f64 <= ratio * total as f64 {
            chosen = count;
        }
        total += size;
    }
    (chosen > 0).then(|| ascending[..chosen].iter().map(|(_, index)| *index).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_megabytes(sizes: &[usize]) -> Vec<Candidate> {
        sizes.iter().map(|size| Candidate { weight: size << 20, rows: 1000, ..Candidate::default() }).collect()
    }

    fn chosen(candidates: &[Candidate], idle: u64) -> Option<Vec<usize>> {
        choose(candidates, idle, &Options::default())
    }

    #[test]
    fn a_bulk_load_is_left_alone_until_it_has_dozens_of_segments() {
        assert_eq!(chosen(&of_megabytes(&[110; 16]), 1000), None);
        assert_eq!(chosen(&of_megabytes(&[30; 24]), 0).map(|inputs| inputs.len()), Some(24));
        assert_eq!(chosen(&of_megabytes(&[110; 24]), 0).map(|inputs| inputs.len()), Some(18));
        assert_eq!(chosen(&of_megabytes(&[1900; 40]), 1000), None);
    }

    #[test]
    fn small_segments_merge_with_their_own_size_until_the_table_is_idle() {
        assert_eq!(chosen(&of_megabytes(&[12, 1, 1, 1]), 0), None);
        assert_eq!(chosen(&of_megabytes(&[12, 1, 1, 1, 1]), 0), Some(vec![1, 2, 3, 4]));
        assert_eq!(chosen(&of_megabytes(&[12, 1, 1]), 1), Some(vec![1, 2, 0]));
    }

    #[test]
    fn the_fewer_rows_are_dead_the_longer_a_rewrite_waits() {
        let with_dead = |dead| [Candidate { dead, ..of_megabytes(&[160])[0] }];
        for (dead, idle) in [(50, 1), (1, 10)] {
            assert_eq!(chosen(&with_dead(dead), idle - 1), None);
            assert_eq!(chosen(&with_dead(dead), idle), Some(vec![0]));
        }
        assert_eq!(chosen(&with_dead(200), 0), Some(vec![0]));
    }
}
