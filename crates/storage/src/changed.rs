//! Reads the rows that one statement inserted or deleted, for those who keep something else in step with a table.

use std::sync::Arc;

use amphora_core::{Result, StatementNo, Timestamp};
use serde::{Deserialize, Serialize};

use crate::columns::Wanted;
use crate::scan::{Chunks, Live};
use crate::segment::{Caching, Span};
use crate::table::{Part, Version, When};

/// Half of what a statement did to a table. It must be the reading transaction's latest statement to write there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Changed {
    InsertedBy(StatementNo),
    DeletedBy(StatementNo),
}

impl Version {
    /// The hashes of the rows that it deletes, ascending, unless they are in files.
    pub fn deleted_hashes(&self) -> Option<Vec<u32>> {
        let mut hashes: Vec<_> = self.deletes.iter().map(|delete| delete.id.hash.0).collect();
        hashes.sort_unstable();
        hashes.dedup();
        self.delete_files.is_empty().then_some(hashes)
    }

    /// The rows that only this statement's deletes hide, at most a page at a time.
    pub fn deleted_by(
        self,
        statement: When,
        snapshot: Timestamp,
        wanted: Arc<[Wanted]>,
        page_rows: usize,
    ) -> Result<Chunks> {
        let older = self.keeping_rows(|when| when != statement);
        let mut before = older.clone().keeping_deletes(|when| when != statement).live(snapshot)?;
        let after = older.keeping_deletes(|when| when == statement);
        let after = Self { rows: before.rows.clone(), ..after }.live(snapshot)?;

        before.rows.retain(|row| after.rows.binary_search_by_key(&row.id, |kept| kept.id).is_err());
        let small = Live { rows: before.rows, ..Live::default() }.scan(wanted.clone(), Arc::new([]), page_rows);
        let segments = after.parts.into_iter().zip(before.parts).flat_map(move |(after, before)| {
            let hidden = after.hidden.iter().flat_map(|hidden| hidden.iter());
            let positions = hidden.filter(|position| !before.hides(*position)).collect();
            rows_at(after.part, positions, wanted.clone())
        });
        Ok(Box::new(segments.chain(small)))
    }
}

fn rows_at(part: Part, positions: roaring::RoaringBitmap, wanted: Arc<[Wanted]>) -> Chunks {
    let mut next = positions.min();
    Box::new(std::iter::from_fn(move || {
        let first = next.take()?;
        Some(part.segment.footer().and_then(|footer| {
            let page = footer.directory.pages.partition_point(|page| page.rows.end <= first);
            let rows = footer.rows_of(Span::Page(page));
            next = positions.range(rows.end..).next();
            let chunk = part.segment.read(&footer, Span::Page(page), &wanted, part.earliest(), Caching::Use)?;
            chunk.pick(positions.range(rows.clone()).map(|position| position - rows.start).collect())
        }))
    }))
}
