//! Decides which AMP owns a bucket.
//!
//! The map for N AMPs is derived from the map for N-1: the new AMP takes buckets from the fullest
//! ones until shares differ by at most one. So growth moves only what it must, and a map is known
//! from its AMP count alone. Stored rows depend on the derivation, which must never change.

use std::collections::{BTreeMap, BinaryHeap};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::{AmpId, Bucket, Code, Error, Result, RowHash};

pub const MAX_AMPS: u16 = 1024;
const BUCKETS: usize = 1 << u16::BITS;

/// The hash map. Cheap to clone, and serialized as its AMP count.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "u16", into = "u16")]
pub struct BucketMap(Arc<Assignment>);

struct Assignment {
    owners: Box<[AmpId; BUCKETS]>,
    buckets_by_amp: Vec<Vec<Bucket>>,
}

impl BucketMap {
    pub fn new(amp_count: u16) -> Result<Self> {
        static DERIVED: Mutex<BTreeMap<u16, BucketMap>> = Mutex::new(BTreeMap::new());
        if !(1..=MAX_AMPS).contains(&amp_count) {
            let message = format!("a cluster has 1 to {MAX_AMPS} AMPs, not {amp_count}");
            return Err(Error::new(Code::Configuration, message));
        }
        let mut derived = DERIVED.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(derived.entry(amp_count).or_insert_with(|| Self::derive(amp_count)).clone())
    }

    fn derive(amp_count: u16) -> Self {
        let mut buckets_by_amp = vec![(0..=u16::MAX).map(Bucket).collect::<Vec<_>>()];
        for count in 2..=usize::from(amp_count) {
            let mut fullest: BinaryHeap<_> = buckets_by_amp.iter().map(Vec::len).zip(0..).collect();
            let mut taken = Vec::new();
            while taken.len() < BUCKETS / count
                && let Some((held, donor)) = fullest.pop()
            {
                let donor: usize = donor;
                taken.extend(buckets_by_amp[donor].pop());
                fullest.push((held - 1, donor));
            }
            taken.sort_unstable();
            buckets_by_amp.push(taken);
        }
        let mut owners = Box::new([AmpId(0); BUCKETS]);
        for (amp, buckets) in (0..).zip(&buckets_by_amp) {
            buckets.iter().for_each(|bucket| owners[usize::from(bucket.0)] = AmpId(amp));
        }
        Self(Arc::new(Assignment { owners, buckets_by_amp }))
    }

    pub fn amp_count(&self) -> u16 {
        self.0.buckets_by_amp.len() as u16
    }

    pub fn amps(&self) -> impl ExactSizeIterator<Item = AmpId> + use<> {
        (0..self.amp_count()).map(AmpId)
    }

    pub fn owner(&self, bucket: Bucket) -> AmpId {
        self.0.owners[usize::from(bucket.0)]
    }

    pub fn owner_of_row(&self, hash: RowHash) -> AmpId {
        self.owner(hash.bucket())
    }

    /// A made-up row hash that `amp` owns, for a block of a NoPI table. Different seeds spread over
    /// the AMP's buckets, so that a new AMP takes its share of such blocks too.
    pub fn hash_owned_by(&self, amp: AmpId, seed: u64) -> RowHash {
        let buckets = &self.0.buckets_by_amp[amp.index()];
        let mixed = xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes());
        let bucket = buckets[(mixed >> 16) as usize % buckets.len()];
        RowHash(u32::from(bucket.0) << 16 | u32::from(mixed as u16))
    }
}

impl TryFrom<u16> for BucketMap {
    type Error = Error;

    fn try_from(amp_count: u16) -> Result<Self> {
        Self::new(amp_count)
    }
}

impl From<BucketMap> for u16 {
    fn from(map: BucketMap) -> Self {
        map.amp_count()
    }
}

impl PartialEq for BucketMap {
    fn eq(&self, other: &Self) -> bool {
        self.amp_count() == other.amp_count()
    }
}

impl Eq for BucketMap {}

impl std::hash::Hash for BucketMap {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.amp_count().hash(state);
    }
}

impl fmt::Debug for BucketMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BucketMap({} AMPs)", self.amp_count())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn owners(amp_count: u16) -> Vec<AmpId> {
        let map = BucketMap::new(amp_count).unwrap();
        (0..=u16::MAX).map(|bucket| map.owner(Bucket(bucket))).collect()
    }

    /// Stored rows depend on these.
    #[test]
    fn maps_have_their_golden_checksums() {
        for (amp_count, checksum) in [
            (2, 0x9ead_2be2_e9a1_196c),
            (3, 0x5795_7b0b_1fb9_f3b8),
            (4, 0xe92a_805e_19da_20a9),
            (7, 0xa0fe_cda3_7699_7d22),
            (64, 0x8616_1619_9804_c0c4),
            (MAX_AMPS, 0xe43c_1fd9_78d9_4521),
        ] {
            let bytes: Vec<_> = owners(amp_count).iter().flat_map(|amp| amp.0.to_le_bytes()).collect();
            assert_eq!(xxhash_rust::xxh3::xxh3_64(&bytes), checksum, "{amp_count} AMPs");
        }
    }

    #[test]
    fn a_new_amp_takes_an_even_share_and_nothing_else_moves() {
        for amp_count in (2..=17).chain([100, MAX_AMPS]) {
            let (before, after, newcomer) = (owners(amp_count - 1), owners(amp_count), AmpId(amp_count - 1));
            assert!(before.iter().zip(&after).all(|(old, new)| new == old || *new == newcomer));
            let mut shares = vec![0; amp_count.into()];
            after.iter().for_each(|amp| shares[amp.index()] += 1);
            let least = BUCKETS / shares.len();
            assert!(shares.iter().all(|share| (least..=least + 1).contains(share)), "{amp_count} AMPs");
            assert_eq!(shares[newcomer.index()], least);
        }
    }

    #[test]
    fn a_made_up_hash_belongs_to_its_amp_and_may_move_with_growth() {
        let (map, grown) = (BucketMap::new(3).unwrap(), BucketMap::new(4).unwrap());
        for amp in map.amps() {
            let owners_in = |other: &BucketMap| {
                (0..200).map(|seed| other.owner_of_row(map.hash_owned_by(amp, seed))).collect::<BTreeSet<_>>()
            };
            assert_eq!(owners_in(&map), [amp].into());
            assert_eq!(owners_in(&grown), [amp, AmpId(3)].into());
        }
    }

    #[test]
    fn an_impossible_amp_count_is_refused() {
        for amp_count in [0, MAX_AMPS + 1] {
            assert_eq!(BucketMap::new(amp_count).unwrap_err().code, Code::Configuration);
        }
    }
}
