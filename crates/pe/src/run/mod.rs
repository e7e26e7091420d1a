//! Runs one statement that reads or writes.

mod change;
mod check;
mod define;
mod explain;
mod hive;
mod index;
mod inspect;
mod join_index;
mod locks;
mod partition;
mod plan;
mod query;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use amphora_catalog::Catalog;
use amphora_core::commit::{RowCounts, Vote};
use amphora_core::{AmpId, Code, Error, Result, StorageId};
use amphora_exec::Batches;
use amphora_exec::write::Staged;
use amphora_logical::{Parameter, Parameters};
use amphora_planner::{Planner, Steps};
use amphora_sql::{Isolation, Parsed, Statement};
use amphora_txn::{Snapshot, Transaction};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::execution::SessionState;
use futures::{StreamExt, stream};

pub(crate) use self::check::check_columns;
pub(crate) use self::explain::explain_columns;
pub(crate) use self::index::index_columns;
pub(crate) use self::join_index::Written;
use self::plan::Request;
pub(crate) use self::plan::{Purpose, Target};
use crate::file_area::Claim;
use crate::load::Load;
use crate::plan_cache::PlanCache;
use crate::watch::Watch;
use crate::{Engine, Notice, system};

/// What a transaction has done so far.
pub(crate) struct Work {
    pub txn: Transaction,
    /// Only if all its statements read one.
    pub snapshot: Option<Snapshot>,
    start: DateTime<Utc>,
    changed_rows: HashMap<StorageId, u64>,
    changed_catalog: bool,
    loaded_files: Vec<Claim>,
    /// From the AMP that took a lone write.
    vote: Option<Vote>,
}

impl Work {
    pub fn begin(engine: &Engine, session: u32) -> Self {
        Self {
            txn: engine.coordinator.begin(session),
            snapshot: None,
            start: Utc::now(),
            changed_rows: HashMap::new(),
            changed_catalog: false,
            loaded_files: Vec::new(),
            vote: None,
        }
    }

    /// Has the AMPs confirm what a statement staged in one table, and says what that was.
    pub async fn end_statement(&mut self, target: &Target, staged: Vec<(AmpId, Staged)>) -> Result<Written> {
        let staged: Vec<_> = staged.into_iter().map(|(amp, staged)| (amp, staged.rows)).collect();
        let (write, statement, mut total) = (&target.write, self.txn.begin_statement(), RowCounts::default());
        staged.iter().for_each(|(_, rows)| total += *rows);
        // Each row has exactly one entry in each unique index.
        let copies = 1 + write.unique_indexes.len() as u64;
        let total = RowCounts { inserted: total.inserted / copies, deleted: total.deleted / copies };
        *self.changed_rows.entry(write.layout.storage).or_default() += total.inserted.max(total.deleted);
        if self.vote.is_none() {
            self.txn.end_statement(staged.iter().copied()).await?;
        }
        Ok(Written { table: target.table.id, statement, staged, total })
    }

    pub async fn commit(self, engine: &Engine) -> Result<()> {
        let committed = match self.vote {
            Some(vote) => self.txn.commit_prepared(vote).await?,
            None => self.txn.commit().await?,
        };
        if let Some(timestamp) = committed {
            engine.statistics.note_commit(timestamp, self.changed_rows);
        }
        if !self.loaded_files.is_empty() {
            tokio::task::block_in_place(|| self.loaded_files.into_iter().for_each(Claim::move_file));
        }
        if self.changed_catalog {
            engine.statistics.forget_dropped(&engine.coordinator.snapshot().catalog);
        }
        Ok(())
    }
}

/// What a session keeps from one statement to the next in order to plan faster.
pub(crate) struct Planning {
    state: SessionState,
    pub cache: PlanCache,
}

impl Planning {
    pub fn new(engine: &Engine) -> Box<Self> {
        Box::new(Self { state: engine.state.clone(), cache: PlanCache::default() })
    }
}

/// The session's settings, as far as they bear on a statement.
pub(crate) struct Rules {
    pub database: String,
    pub lock_timeout: Option<Duration>,
    pub isolation: Isolation,
    pub is_read_only: bool,
    /// The transaction commits right after this statement.
    pub commits: bool,
}

pub(crate) enum Product {
    Done {
        tag: String,
        rows: u64,
    },
    Rows {
        columns: SchemaRef,
        batches: Batches,
        /// None for a query.
        tag: Option<&'static str>,
    },
    Load(Box<Load>),
}

impl Product {
    pub fn done(tag: &str) -> Self {
        Self::Done { tag: tag.to_owned(), rows: 0 }
    }

    pub fn ready(rows: RecordBatch, tag: &'static str) -> Self {
        Self::Rows { columns: rows.schema(), batches: stream::iter([Ok(rows)]).boxed(), tag: Some(tag) }
    }

    fn counted(verb: &str, rows: u64) -> Self {
        Self::Done { tag: format!("{verb} {rows}"), rows }
    }
}

/// It owns all that it uses, so that it can move to the compute threads.
pub(crate) struct Run {
    pub engine: Arc<Engine>,
    pub parsed: Arc<Parsed>,
    pub parameters: Arc<[Parameter]>,
    pub rules: Rules,
    pub watch: Watch,
    pub work: Work,
    pub planning: Box<Planning>,
    pub notices: Vec<Notice>,
    /// Written down only for EXPLAIN.
    pub steps: Steps,
}

impl Run {
    pub async fn statement(&mut self) -> Result<Product> {
        self.planning.state.execution_props_mut().query_execution_start_time = Some(self.work.start);
        let (watch, parsed) = (self.watch.clone(), self.parsed.clone());
        watch.guard(self.dispatch(&parsed.statement)).await
    }

    /// The rest of a load, once its rows are staged.
    pub async fn after_load(&mut self, written: &Written) -> Result<Product> {
        self.watch.clone().guard(self.keep_join_indexes(written)).await.map(|()| Product::done("COPY"))
    }

    async fn dispatch(&mut self, statement: &Statement) -> Result<Product> {
        match statement {
            Statement::Query(select) => return self.query(select).await,
            Statement::CopyTo(copy) => return self.query(&copy.source).await,
            Statement::Explain { analyze: true, statement } => return Box::pin(self.explain_analyze(statement)).await,
            Statement::Explain { statement, .. } => return Box::pin(self.explain(statement)).await,
            Statement::Check { table } => return Box::pin(self.check(table.as_ref())).await,
            Statement::Analyze(tables) => return Box::pin(self.analyze(tables)).await,
            Statement::ShowIndex(table) => return self.show_index(table),
            Statement::Lock { tables, mode, nowait } => return self.lock_tables(tables, *mode, *nowait).await,
            _ => self.check_may_write()?,
        }
        let (verb, request) = match statement {
            Statement::Insert(insert) => ("INSERT 0", Request::Insert(insert)),
            Statement::Update(update) => ("UPDATE", Request::Update(update)),
            Statement::Delete(delete) => ("DELETE", Request::Delete(delete)),
            Statement::Merge(merge) => ("MERGE", Request::Merge(merge)),
            Statement::Upsert(upsert) => return Box::pin(self.upsert(upsert)).await,
            Statement::CopyFrom(copy) => {
                return Box::pin(self.begin_load(&copy.table, &copy.columns)).await.map(Product::Load);
            }
            Statement::LoadData(load) => return Box::pin(self.load_data(load)).await,
            Statement::WriteDirectory { path, format, source } => {
                return Box::pin(self.write_directory(path, format, source)).await;
            }
            _ => return Box::pin(self.define(statement)).await,
        };
        Ok(Product::counted(verb, self.change(request).await?))
    }

    fn check_may_write(&self) -> Result<()> {
        match self.rules.is_read_only {
            true => Err(Error::new(Code::ReadOnlyTransaction, "cannot write or lock in a read-only transaction")),
            false => Ok(()),
        }
    }

    /// What the statement would read if it started now, with its own transaction's changes in the catalog.
    fn snapshot(&mut self) -> Result<(Snapshot, Arc<Catalog>)> {
        let newest = || self.engine.coordinator.snapshot();
        let snapshot = match self.rules.is_read_only && self.rules.isolation != Isolation::ReadCommitted {
            true => self.work.snapshot.get_or_insert_with(newest).clone(),
            false => newest(),
        };
        let catalog = self.work.txn.catalog(&snapshot)?;
        Ok((snapshot, catalog))
    }

    fn catalog(&mut self) -> Result<Arc<Catalog>> {
        Ok(self.snapshot()?.1)
    }

    fn planner<'a>(&'a self, catalog: &'a Catalog) -> Planner<'a> {
        let parameters = Parameters::Values(&self.parameters);
        Planner::new(catalog, &self.rules.database, &self.planning.state, system::schema, parameters)
    }

    fn notify(&mut self, message: String) {
        self.notices.push(Notice { message, warning: false });
    }
}
