//! Judges a run by what its clients were told and what they read, and by nothing inside the nodes.
//!
//! Every write appends its attempt's number to a list. So a reading names exactly the transactions that it
//! saw, and the last reading tells what became of those whose outcome nobody heard.

use std::collections::{BTreeMap, BTreeSet};

use amphora_core::Timestamp;

use super::world::World;

/// Where a list is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Row(i64),
    /// In the text of a view, so that the catalog is audited along with the rows.
    View,
}

pub type Lists = BTreeMap<Place, Vec<usize>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    /// It was never asked to commit, or it was reported as rolled back.
    #[default]
    RolledBack,
    Unknown,
    Committed(Timestamp),
}

#[derive(Default)]
pub struct Attempt {
    /// How often it appended to each list.
    pub appends: BTreeMap<Place, usize>,
    pub outcome: Outcome,
}

pub struct Reading {
    /// The newest commit that had been acknowledged, or read, when this began.
    pub floor: Timestamp,
    pub snapshot: Timestamp,
    pub lists: Lists,
}

#[derive(Default)]
pub struct History {
    pub attempts: Vec<Attempt>,
    pub readings: Vec<Reading>,
    /// The newest commit that any client knows of.
    pub newest: Timestamp,
}

impl Reading {
    fn attempts(&self) -> BTreeSet<usize> {
        self.lists.values().flatten().copied().collect()
    }
}

impl History {
    /// Call it after a reading that was taken when everything else had ended.
    pub fn audit(&mut self, world: &World) -> Result<(), String> {
        self.readings.sort_by_key(|reading| reading.snapshot);
        self.readings.iter().try_for_each(|reading| self.audit_reading(reading))?;
        for [earlier, later] in self.readings.array_windows() {
            let is_kept =
                |(place, list): (&Place, &Vec<usize>)| later.lists.get(place).is_some_and(|l| l.starts_with(list));
            if !earlier.lists.iter().all(is_kept) {
                return Err(format!("snapshot {} has lost what snapshot {} had", later.snapshot, earlier.snapshot));
            }
            if earlier.snapshot == later.snapshot && earlier.lists != later.lists {
                return Err(format!("two readings of snapshot {} differ", later.snapshot));
            }
        }

        let survivors = self.readings.last().map(Reading::attempts).unwrap_or_default();
        for (number, attempt) in self.attempts.iter().enumerate() {
            world.count(match (attempt.outcome, survivors.contains(&number)) {
                (Outcome::Committed(_), false) => return Err(format!("acknowledged attempt {number} is lost")),
                (Outcome::Committed(_), true) => "commit acknowledged",
                (Outcome::RolledBack, _) => "rolled back",
                (Outcome::Unknown, true) => "outcome unknown, and committed",
                (Outcome::Unknown, false) => "outcome unknown, and rolled back",
            });
        }
        Ok(())
    }

    fn audit_reading(&self, reading: &Reading) -> Result<(), String> {
        let Reading { floor, snapshot, lists } = reading;
        if snapshot < floor {
            return Err(format!("snapshot {snapshot} has lost commit {floor}, which was known before it began"));
        }
        let mut seen = BTreeMap::<usize, BTreeMap<Place, usize>>::new();
        for (place, list) in lists {
            list.iter().for_each(|number| *seen.entry(*number).or_default().entry(*place).or_default() += 1);
        }
        for (number, Attempt { appends, outcome }) in self.attempts.iter().enumerate() {
            let problem = match (outcome, seen.get(&number)) {
                (Outcome::RolledBack, Some(_)) => "shows rolled-back",
                (_, Some(found)) if found != appends => "shows only part of",
                (Outcome::Committed(timestamp), None) if timestamp <= snapshot => "has lost acknowledged",
                (Outcome::Committed(timestamp), Some(_)) if timestamp > snapshot => "shows the later",
                _ => continue,
            };
            return Err(format!("snapshot {snapshot} {problem} attempt {number}"));
        }
        Ok(())
    }
}
