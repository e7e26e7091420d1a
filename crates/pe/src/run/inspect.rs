//! Asks the AMPs about their tables, for the optimizer and the system views.

use std::sync::Arc;

use amphora_catalog::Catalog;
use amphora_core::{ColumnDef, Result, TableDef};
use amphora_exec::bynet::Inspection;
use amphora_planner::StoredTable;
use amphora_storage::{ReadView, TableStatistics};
use amphora_txn::{Route, Snapshot};
use arrow::array::RecordBatch;
use futures::future::try_join_all;
use serde::de::DeserializeOwned;

use super::Run;
use crate::engine::peer;
use crate::system::{self, Facts};

impl Run {
    pub(super) async fn inspect<T: DeserializeOwned>(
        &self,
        routes: &[Route],
        snapshot: &Snapshot,
        inspection: impl Fn(ReadView) -> Inspection,
    ) -> Result<Vec<T>> {
        let calls = routes.iter().map(|route| {
            let view = ReadView { epoch: route.epoch, snapshot: snapshot.timestamp, own: self.work.txn.own_writes() };
            let inspection = inspection(view);
            async move { route.guard(self.engine.node.bynet.inspect(&peer(route), &inspection)).await }
        });
        try_join_all(calls.collect::<Vec<_>>()).await
    }

    /// Statistics only steer the optimizer, so a statement goes on without any that cannot be had.
    pub(super) async fn supply_statistics(&self, tables: &[Arc<StoredTable>], snapshot: &Snapshot) {
        let is_shared = |table: &TableDef| !self.work.changed_rows.contains_key(&table.storage);
        let mut wanted = Vec::<&Arc<TableDef>>::new();
        for table in tables {
            match self.engine.statistics.current(&table.def).filter(|_| is_shared(&table.def)) {
                Some(statistics) => table.set_statistics(statistics),
                None if wanted.contains(&&table.def) => {}
                None => wanted.push(&table.def),
            }
        }
        if wanted.is_empty() {
            return;
        }
        let coordinator = &self.engine.coordinator;
        let Ok(routes) = coordinator.map().amps().map(|amp| coordinator.try_route(amp)).collect::<Result<Vec<_>>>()
        else {
            return;
        };
        let storages: Vec<_> =
            wanted.iter().map(|def| (def.storage, def.columns.iter().map(ColumnDef::stored).collect())).collect();
        let ask = |view| Inspection::Statistics { view, storages: storages.clone() };
        let Ok(shares) = self.inspect::<Vec<TableStatistics>>(&routes, snapshot, ask).await else { return };
        for (position, def) in wanted.into_iter().enumerate() {
            let mut whole = TableStatistics::default();
            shares.iter().filter_map(|share| share.get(position)).for_each(|share| whole.merge(share));
            let whole = Arc::new(whole);
            tables.iter().filter(|table| table.def.id == def.id).for_each(|table| table.set_statistics(whole.clone()));
            if is_shared(def) {
                self.engine.statistics.keep(def, snapshot.timestamp, whole);
            }
        }
    }

    pub(super) async fn system_rows(&self, name: &str, snapshot: &Snapshot, catalog: &Catalog) -> Result<RecordBatch> {
        let view = system::view(name)?;
        let mut sizes = Vec::new();
        if view.needs_sizes {
            let routes = self.routes(self.engine.coordinator.map().amps().collect()).await?;
            let storages: Vec<_> = catalog.tables().map(|table| (table.storage, Vec::new())).collect();
            sizes = self
                .inspect(&routes, snapshot, |view| Inspection::Statistics { view, storages: storages.clone() })
                .await?;
        }
        view.rows(&Facts { engine: &self.engine, catalog, sizes })
    }
}
