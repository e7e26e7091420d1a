//! Decides when a table's segments are merged, and by whom.
//!
//! A merge claims its inputs, so several can run at once. That lets a writer clear its table's backlog
//! of small segments while the background thread is busy with a large merge.

use std::collections::BTreeSet;

use amphora_core::{Code, ColumnId, Error, Result, StorageId};

use crate::haste::check_may_wait;
use crate::merge::merge;
use crate::policy::{self, Candidate};
use crate::scan::LivePart;
use crate::segment::{FileId, Kind};
use crate::small;
use crate::store::Shared;
use crate::table::{NEWEST, Part, Table, Version, When};

/// Writers merge once their table has more small segments than this.
pub(crate) const MERGE_BACKLOG: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    /// It merged, or another merge took the inputs first.
    Progressed,
    /// There will be work after more idle rounds.
    AwaitsIdleness,
    /// There is none before the next commit or heartbeat.
    Rests,
}

impl Shared {
    /// Does at most one merge for each table. True if there is more to do, now or after more idle rounds.
    pub fn merge_round(&self) -> Result<bool> {
        self.check_running()?;
        let due: Vec<_> = {
            let state = self.state.read();
            let is_due = |table: &Table| {
                let notes = table.upkeep;
                notes.tidy_at != Some(notes.changes) && notes.retry <= state.round && table.definition.dropped.is_none()
            };
            state.tables.iter().filter(|(_, table)| is_due(table)).map(|(storage, _)| *storage).collect()
        };
        let step = |storage| (storage, self.merge_once(storage, usize::MAX).map(|outcome| outcome != Outcome::Rests));
        let index = |(storage, parts): (_, Vec<_>)| (storage, self.index_parts(storage, &parts).map(|()| false));
        self.gather(self.sweep_indexes().into_iter().map(index).chain(due.into_iter().map(step)))
    }

    /// Merges a table's small segments until there are no longer too many.
    pub fn clear_merge_backlog(&self, storage: StorageId) -> Result<()> {
        let large = self.files.options.large_segment_bytes;
        let is_small = |part: &&Part| part.when.is_committed() && part.segment.entry.weight < large;
        let is_behind = || {
            let state = self.state.read();
            state
                .tables
                .get(&storage)
                .is_some_and(|table| table.parts.values().filter(is_small).count() > MERGE_BACKLOG)
        };
        if is_behind() {
            check_may_wait()?;
            let _turn = self.lanes.catching_up.lock();
            while is_behind() && self.merge_once(storage, large)? == Outcome::Progressed {}
        }
        Ok(())
    }

    /// Considers the segments that weigh less than `weight_limit`.
    fn merge_once(&self, storage: StorageId, weight_limit: usize) -> Result<Outcome> {
        let options = &self.files.options;
        let state = self.state.read();
        let Some(table) = state.tables.get(&storage) else { return Ok(Outcome::Rests) };
        let (horizon, changes, claimed) = (state.horizon, table.upkeep.changes, table.claimed.clone());
        let version = table.version(When::is_committed, None, horizon);
        let idle = (state.round - table.upkeep.last_commit) / options.idle_rounds.max(1);
        let (dropped, awaited): (Vec<_>, Vec<_>) =
            table.definition.dropped_columns.iter().partition(|(_, dropped)| **dropped <= horizon);
        let dropped: BTreeSet<ColumnId> = dropped.into_iter().map(|(column, _)| *column).collect();
        let awaits_horizon = !awaited.is_empty()
            || table.definition.dropped_partitions.has_any_after(horizon)
            || version.parts().any(|part| part.latest() > horizon);
        drop(state);

        let is_free = |part: &Part| part.segment.entry.weight < weight_limit && !claimed.contains(&part.segment.id());
        let mut is_untidy = idle == 0 || !version.parts().all(is_free);
        for kind in [Kind::Rows, Kind::Deletes] {
            let mut parts = needed(&version, kind)?;
            parts.retain(|part| is_free(&part.part));
            let candidates: Vec<_> = parts.iter().map(|part| candidate(part, &version, &dropped)).collect();
            is_untidy |= candidates.iter().any(Candidate::is_untidy);
            let Some(chosen) = policy::choose(&candidates, idle, options) else { continue };

            let inputs: Vec<_> = chosen.into_iter().map(|index| parts[index].clone()).collect();
            let Some(_claim) = Claim::take(self, storage, &inputs) else { return Ok(Outcome::Progressed) };
            let columns = inputs.iter().flat_map(|input| &input.part.segment.entry.columns);
            let columns = small::union(columns.filter(|column| !dropped.contains(&column.id)));
            let merged = merge(&self.files, kind, &inputs, columns, horizon, || self.check_wanted(storage))?;
            let replaced: Vec<_> = inputs.into_iter().map(|input| input.part).collect();
            self.swap(&version, storage, merged.into_iter().collect(), &replaced, |_, _, _| ())?;
            return Ok(Outcome::Progressed);
        }
        if is_untidy {
            return Ok(Outcome::AwaitsIdleness);
        }
        if !awaits_horizon && let Some(table) = self.state.write().tables.get_mut(&storage) {
            table.upkeep.tidy_at = Some(changes);
        }
        Ok(Outcome::Rests)
    }

    fn check_wanted(&self, storage: StorageId) -> Result<()> {
        self.check_running()?;
        let is_there = self.state.read().tables.contains_key(&storage);
        if is_there { Ok(()) } else { Err(Error::new(Code::UndefinedTable, "the table has been dropped")) }
    }
}

/// Keeps other merges away from some segments, whose rows would otherwise be copied twice.
struct Claim<'a> {
    shared: &'a Shared,
    storage: StorageId,
    files: Vec<FileId>,
}

impl<'a> Claim<'a> {
    /// None if another merge has taken or replaced one of them since they were chosen.
    fn take(shared: &'a Shared, storage: StorageId, inputs: &[LivePart]) -> Option<Self> {
        let files: Vec<_> = inputs.iter().map(|input| input.part.segment.id()).collect();
        let mut state = shared.state.write();
        let table = state.tables.get_mut(&storage)?;
        if files.iter().any(|file| !table.parts.contains_key(file) || table.claimed.contains(file)) {
            return None;
        }
        table.claimed.extend(&files);
        Some(Self { shared, storage, files })
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(table) = self.shared.state.write().tables.get_mut(&self.storage) {
            table.claimed.retain(|file| !self.files.contains(file));
        }
    }
}

/// Each segment of one kind, less the rows that no snapshot needs.
fn needed(version: &Version, kind: Kind) -> Result<Vec<LivePart>> {
    if kind == Kind::Deletes {
        return version.delete_files.iter().map(|file| version.still_needed(file)).collect();
    }
    let settled = version.clone().keeping_deletes(|when| when.timestamp() <= version.horizon);
    Ok(settled.live(version.horizon)?.parts.into_iter().map(|part| LivePart { snapshot: NEWEST, ..part }).collect())
}

fn candidate(part: &LivePart, version: &Version, dropped: &BTreeSet<ColumnId>) -> Candidate {
    let entry = &part.part.segment.entry;
    Candidate {
        weight: entry.weight,
        rows: entry.rows.into(),
        dead: part.hidden_count(),
        has_dropped_column: entry.columns.iter().any(|column| dropped.contains(&column.id)),
        has_needless_dates: entry.kind == Kind::Rows && entry.latest.is_some_and(|latest| latest <= version.horizon),
    }
}
