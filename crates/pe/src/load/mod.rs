//! Bulk loads. Pieces of the input are parsed and routed on all cores, and sent on in the order they came, so the
//! error that is reported is always the first in the input.

mod text;

use std::sync::Arc;

use amphora_core::{Code, Error, Result, TableDef};
use amphora_exec::Node;
use amphora_exec::bynet::Packet;
use amphora_exec::write::{Delivery, Routed, Router};
use amphora_formats::{Forgiven, RowError, convert};
use amphora_planner::RowFiller;
use amphora_sql::Parsed;
use amphora_txn::Route;
use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt, stream::FuturesOrdered};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

pub use self::text::CopyIn;
pub(crate) use self::text::{Text, copy_format};
use crate::query_log::Running;
use crate::run::{Run, Target, Work, Written};
use crate::watch::while_online;
use crate::{Engine, Notice, Session, identity};

/// A load of Arrow batches. Dropping it unfinished stages nothing.
pub struct BatchLoad {
    load: Box<Load>,
    running: Running,
    rows_pushed: u64,
}

impl BatchLoad {
    pub(crate) fn new(load: Box<Load>, running: Running) -> Self {
        Self { load, running, rows_pushed: 0 }
    }

    /// The columns that each batch must have, in order. Their values are converted to these types.
    pub fn fields(&self) -> SchemaRef {
        self.load.fields.clone()
    }

    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let (first_row, router) = (self.rows_pushed + 1, self.load.router.clone());
        self.rows_pushed += batch.num_rows() as u64;
        let routing = async move {
            let place = |row| format!("row {}", first_row + row as u64);
            router.route(router.convert(&batch, place)?, &router.positions, place).await
        };
        self.running.step(self.load.push(routing)).await
    }

    /// Gives the number of rows loaded.
    pub async fn finish(self, session: &mut Session) -> Result<u64> {
        session.end_load(*self.load, self.running).await
    }
}

pub(crate) struct Load {
    pub parsed: Arc<Parsed>,
    router: Arc<LoadRouter>,
    fields: SchemaRef,
    routing: FuturesOrdered<BoxFuture<'static, Result<Vec<Routed>>>>,
    most_at_once: usize,
    delivery: Delivery,
    routes: Vec<Route>,
    _turn: OwnedSemaphorePermit,
}

impl Load {
    /// `delivery` is open to each of the `routes`, which are all the table's AMPs.
    pub fn new(
        run: &Run,
        target: Target,
        positions: Vec<usize>,
        filler: RowFiller,
        delivery: Delivery,
        routes: Vec<Route>,
        turn: OwnedSemaphorePermit,
    ) -> Self {
        let fields: Vec<_> = positions.iter().map(|position| target.table.columns[*position].field()).collect();
        // Identities should follow the order of the input.
        let most_at_once = if target.generates_identities { 1 } else { 2 * Node::cores() };
        let engine = run.engine.clone();
        let router = Router::new(target.write.clone(), engine.coordinator.uniqueness());
        Self {
            parsed: run.parsed.clone(),
            router: Arc::new(LoadRouter { engine, target, positions, filler, router, forgiven: Mutex::default() }),
            fields: Arc::new(Schema::new(fields)),
            routing: FuturesOrdered::new(),
            most_at_once,
            delivery,
            routes,
            _turn: turn,
        }
    }

    pub fn table(&self) -> &TableDef {
        &self.router.target.table
    }

    async fn push(&mut self, routing: impl Future<Output = Result<Vec<Routed>>> + Send + 'static) -> Result<()> {
        self.send_until(self.most_at_once - 1).await?;
        self.routing.push_back(self.router.engine.node.compute(routing).boxed());
        Ok(())
    }

    async fn send_until(&mut self, still_routing: usize) -> Result<()> {
        while self.routing.len() > still_routing {
            for Routed { amp, change } in self.routing.try_next().await?.into_iter().flatten() {
                while_online(&self.routes, self.delivery.send(amp, change)).await?;
            }
        }
        Ok(())
    }

    /// The table's join indexes are left to the caller.
    pub async fn finish(mut self, work: &mut Work, notices: &mut Vec<Notice>) -> Result<Written> {
        self.send_until(0).await?;
        let staged = while_online(&self.routes, self.delivery.finish()).await?;
        let written = work.end_statement(&self.router.target, staged.into_iter().collect()).await?;
        let Forgiven { nulled_values, long_lines } = *self.router.forgiven.lock();
        let counts = [
            (nulled_values, "values that became NULL, because they were missing or did not fit their columns"),
            (long_lines, "lines with extra fields, which were left out"),
        ];
        let notice =
            |(count, what)| (count > 0).then(|| Notice { message: format!("{what}: {count}"), warning: false });
        notices.extend(counts.into_iter().filter_map(notice));
        Ok(written)
    }
}

/// The part of a load that runs on the compute threads.
struct LoadRouter {
    engine: Arc<Engine>,
    target: Target,
    /// Of the load's columns, in the table.
    positions: Vec<usize>,
    filler: RowFiller,
    router: Router,
    forgiven: Mutex<Forgiven>,
}

impl LoadRouter {
    fn note(&self, forgiven: Forgiven) {
        let mut total = self.forgiven.lock();
        total.nulled_values += forgiven.nulled_values;
        total.long_lines += forgiven.long_lines;
    }

    /// `place` says where a row of the batch is in the input.
    async fn route(
        &self,
        given: RecordBatch,
        positions: &[usize],
        place: impl Fn(usize) -> String,
    ) -> Result<Vec<Routed>> {
        let mut rows = self.filler.fill(&given, positions)?;
        if self.target.generates_identities {
            rows = identity::generate(&self.engine.coordinator, &self.target.table, rows, 0).await?;
        }
        let mut routed = self.router.route(&rows).map_err(|RowError { row, error }| error.within(place(row)))?;
        for Routed { change, .. } in &mut routed {
            change.rows = Packet::Encoded(change.rows.clone().encode()?);
        }
        Ok(routed)
    }

    fn convert(&self, batch: &RecordBatch, place: impl Fn(usize) -> String) -> Result<RecordBatch> {
        let (given, needed) = (batch.num_columns(), self.positions.len());
        if given != needed {
            return Err(Error::new(
                Code::BadFileFormat,
                format!("a batch has {given} columns, but the load needs {needed}"),
            ));
        }
        let columns = self.positions.iter().map(|position| &self.target.table.columns[*position]);
        let converted = columns.zip(batch.columns()).map(|(column, values)| match convert(values, column.sql_type) {
            Ok(values) => Ok((&column.name.key, values)),
            Err(RowError { row, error }) => Err(error.within(format_args!("{}, column {}", place(row), column.name))),
        });
        Ok(RecordBatch::try_from_iter(converted.collect::<Result<Vec<_>>>()?)?)
    }
}
