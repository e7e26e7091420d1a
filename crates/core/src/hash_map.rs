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
