//! Runs INSERT, UPDATE, DELETE and MERGE, and starts loads.
//!
//! Rows that are on the AMPs already are written from there. The rest pass through the PE: values, rows that were
//! found by key, and rows that need an identity.

use std::collections::{BTreeMap, BTreeSet};

use amphora_core::{AmpId, Code, Error, Name, ROW_ID_COLUMNS, Result};
use amphora_exec::Batches;
use amphora_exec::write::{
    Change, ChangeKind, Delivery, Repeats, Routed, Router, Shape, Staged, WriteHeader, WriteReport, deliver_at_once,
};
use amphora_sql::{TableName, Upsert};
use amphora_txn::{LockMode, LockTarget, Route};
use futures::TryStreamExt;
use futures::future::try_join_all;

use super::explain::describe_write;
use super::locks::{MOST_ROW_LOCKS, table_mode};
use super::plan::{Request, Source};
use super::{Product, Purpose, Run, Target};
use crate::engine::peer;
use crate::identity;
use crate::load::Load;
use crate::watch::while_online;

/// Up to this much is sent in one call to each AMP. More is streamed.
const SMALL_CHANGE_BYTES: usize = 1 << 20;

/// What each AMP staged, and how many rows the statement's source gave.
type Delivered = (Vec<(AmpId, Staged)>, u64);

impl Run {
    /// Gives the number of rows affected.
    pub(super) async fn change(&mut self, request: Request<'_>) -> Result<u64> {
        let (planned, snapshot) = self.prepare(request).await?;
        let Purpose::Change(target) = &planned.purpose else { return Err(Error::internal("a change has no target")) };
        let locks_rows = planned.locks_rows(target)?;
        let is_indexed = self.work.txn.catalog(&snapshot)?.join_indexes_on(target.table.id).next().is_some();
        self.rules.commits &= !is_indexed;
        let (rows, are_reports) = match planned.source {
            Source::Plan(plan) if !locks_rows && !target.generates_identities => {
                let placement = self.place(*plan, Some(&target.write), &snapshot).await?;
                let writes_on_amps = placement.writes_on_amps;
                (self.start(placement, snapshot.clone()).await?, writes_on_amps)
            }
            source => (self.read(source, snapshot.clone()).await?, false),
        };
        let (staged, given) = self.stage(rows, are_reports, target, locks_rows).await?;
        let step = self.steps.add(|| describe_write(target, are_reports.then(|| "an all-AMPs".to_owned())));
        self.steps.note_write(step, &staged);
        let written = self.work.end_statement(target, staged).await?;
        if is_indexed && target.write.shape != Shape::FillIndex {
            Box::pin(self.keep_join_indexes(&written)).await?;
        }
        let total = written.total;
        Ok(match target.write.shape {
            Shape::Insert => total.inserted,
            Shape::Delete | Shape::Update => total.deleted,
            Shape::Merge | Shape::FillIndex => given,
        })
    }

    pub(super) async fn upsert(&mut self, upsert: &Upsert) -> Result<Product> {
        self.check_upsert(upsert)?;
        Ok(match self.change(Request::Update(&upsert.update)).await? {
            0 => Product::counted("INSERT 0", self.change(Request::Insert(&upsert.insert)).await?),
            rows => Product::counted("UPDATE", rows),
        })
    }

    pub(super) fn check_upsert(&mut self, upsert: &Upsert) -> Result<()> {
        let catalog = self.catalog()?;
        let planner = self.planner(&catalog);
        if planner.table(&upsert.update.target.table)?.id != planner.table(&upsert.insert.table)?.id {
            return Err(Error::new(
                Code::InvalidQuery,
                "UPDATE ... ELSE INSERT must name the same table in both parts",
            ));
        }
        Ok(())
    }

    pub(super) async fn begin_load(&mut self, name: &TableName, columns: &[Name]) -> Result<Box<Load>> {
        let table = self.lock_table(name, |table| table_mode(table, Shape::Insert)).await?;
        let catalog = self.catalog()?;
        let (write, (positions, filler)) = {
            let planner = self.planner(&catalog);
            (planner.write_plan(&table, Shape::Insert, Repeats::Impossible)?, planner.loader(&table, columns)?)
        };
        let generates_identities = table.columns.iter().any(|column| column.identity.is_some());
        let target = Target { table, write, generates_identities };
        let turn = self.watch.take_turn(&self.engine.loads).await?;
        let (mut delivery, mut routes) = (Delivery::default(), Vec::new());
        for amp in target.table.map.amps() {
            routes.push(self.open_delivery(&mut delivery, amp, &target).await?);
        }
        Ok(Box::new(Load::new(self, target, positions, filler, delivery, routes, turn)))
    }

    pub(super) async fn stage(
        &mut self,
        rows: Batches,
        are_reports: bool,
        target: &Target,
        locks_rows: bool,
    ) -> Result<Delivered> {
        if are_reports { sum_reports(rows).await } else { self.write(rows, target, locks_rows).await }
    }

    async fn write(&mut self, mut rows: Batches, target: &Target, locks_rows: bool) -> Result<Delivered> {
        let coordinator = &self.engine.coordinator;
        let router = Router::new(target.write.clone(), coordinator.uniqueness())
            .avoiding(|amp| coordinator.try_route(amp).is_err());
        let (mut delivery, mut routes) = (Delivery::default(), Vec::new());
        let (mut unsent, mut given, mut bytes, mut locked) = (Vec::new(), 0, 0, 0);
        while let Some(mut batch) = while_online(&routes, rows.try_next()).await? {
            if target.generates_identities {
                let first = if target.write.shape == Shape::Insert { 0 } else { ROW_ID_COLUMNS };
                batch = identity::generate(&self.engine.coordinator, &target.table, batch, first).await?;
            }
            given += batch.num_rows() as u64;
            bytes += batch.get_array_memory_size();
            let routed = router.route(&batch)?;
            if locks_rows {
                self.lock_new_rows(target, &routed, &mut locked).await?;
            }
            unsent.extend(routed);
            if bytes <= SMALL_CHANGE_BYTES {
                continue;
            }
            for Routed { amp, change } in unsent.drain(..) {
                if !delivery.reaches(amp) {
                    routes.push(self.open_delivery(&mut delivery, amp, target).await?);
                }
                while_online(&routes, delivery.send(amp, change)).await?;
            }
        }
        let staged = match bytes <= SMALL_CHANGE_BYTES {
            true => self.write_at_once(unsent, target).await?,
            false => while_online(&routes, delivery.finish()).await?.into_iter().collect(),
        };
        Ok((staged, given))
    }

    /// The old rows were locked before they were read. A unique key is only checked later, by its AMP, against
    /// whatever is committed by then, so it is soon enough to lock new rows and changed entries now.
    async fn lock_new_rows(&mut self, target: &Target, routed: &[Routed], locked: &mut usize) -> Result<()> {
        let (id, mut keys) = (target.table.id, BTreeSet::new());
        for routed in routed {
            let number = routed.change.index.map(|index| target.write.unique_indexes[index].number);
            if number.is_some() || routed.change.kind == ChangeKind::Insert {
                let key = |hash| {
                    number.map_or(LockTarget::RowHash(id, hash), |number| LockTarget::IndexKey(id, number, hash))
                };
                keys.extend(routed.row_hashes()?.into_iter().map(key));
            }
        }
        keys.retain(|key| !self.work.txn.holds(key, LockMode::Write));
        *locked += keys.len();
        if *locked > MOST_ROW_LOCKS * (1 + 2 * target.write.unique_indexes.len()) {
            return self.lock(LockTarget::Table(id), LockMode::Write).await;
        }
        for key in keys {
            self.lock(key, LockMode::Write).await?;
        }
        Ok(())
    }

    async fn write_at_once(&mut self, routed: Vec<Routed>, target: &Target) -> Result<Vec<(AmpId, Staged)>> {
        let mut by_amp = BTreeMap::<AmpId, Vec<Change>>::new();
        routed.into_iter().for_each(|Routed { amp, change }| by_amp.entry(amp).or_default().push(change));
        let prepare = self.rules.commits
            && by_amp.len() == 1
            && target.write.unique_indexes.is_empty()
            && self.work.txn.is_untouched();
        let mut calls = Vec::new();
        for (amp, changes) in by_amp {
            let (route, header) = self.enlist(amp, target).await?;
            calls.push((route, WriteHeader { prepare, ..header }, changes));
        }
        let node = &self.engine.node;
        let replies = try_join_all(calls.into_iter().map(|(route, header, changes)| async move {
            Ok::<_, Error>((route.amp, route.guard(deliver_at_once(node, &peer(&route), header, changes)).await?))
        }));
        let replies = replies.await?;
        self.work.vote = replies.first().and_then(|(_, staged)| staged.vote);
        Ok(replies)
    }

    async fn open_delivery(&mut self, delivery: &mut Delivery, amp: AmpId, target: &Target) -> Result<Route> {
        let (route, header) = self.enlist(amp, target).await?;
        delivery.open(&self.engine.node, &peer(&route), header, false);
        Ok(route)
    }

    async fn enlist(&mut self, amp: AmpId, target: &Target) -> Result<(Route, WriteHeader)> {
        let txn = &mut self.work.txn;
        let route = txn.enlist(amp).await?;
        let header = WriteHeader::new(&target.write, &peer(&route), txn.id(), txn.begin_statement());
        Ok((route, header))
    }
}

async fn sum_reports(reports: Batches) -> Result<Delivered> {
    let reports: Vec<_> = reports.try_collect().await?;
    let reports: Vec<_> = reports.iter().flat_map(WriteReport::from_batch).collect();
    let given = reports.iter().map(|report| report.routed).sum();
    Ok((reports.into_iter().map(|report| (report.amp, report.staged)).collect(), given))
}
