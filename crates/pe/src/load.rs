//! Bulk loads. Pieces of the input are parsed and routed on all cores, and sent on in the order they came, so the
//! error that is reported is always the first in the input.

use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use amphora_exec::Node;
use amphora_exec::bynet::Packet;
use amphora_exec::write::{Delivery, Routed, Router};
use amphora_formats::{Chunk, Columns, DelimitedFormat, Header, RowError, Splitter, convert};
use amphora_planner::RowFiller;
use amphora_sql::{CopyColumns, CopyHeader, CopyOptions, Parsed};
use amphora_txn::Route;
use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt, stream::FuturesOrdered};
use tokio::sync::OwnedSemaphorePermit;

use crate::query_log::Running;
use crate::run::{Run, Target};
use crate::watch::while_online;
use crate::{Engine, Session, identity};

/// COPY FROM STDIN. Dropping it unfinished stages nothing.
pub struct CopyIn(Box<(Load, Splitter, Running)>);

impl CopyIn {
    pub(crate) fn new(load: Load, options: &CopyOptions, mut running: Running) -> Result<Self> {
        let splitter =
            running.note(copy_format(options).and_then(|format| Splitter::new(format, load.fields.clone())))?;
        Ok(Self(Box::new((load, splitter, running))))
    }

    pub fn column_count(&self) -> usize {
        self.0.0.fields.fields().len()
    }

    /// Takes the next bytes, cut anywhere.
    pub async fn push(&mut self, bytes: Bytes) -> Result<()> {
        let (load, splitter, running) = &mut *self.0;
        running.step(load.push_chunks(splitter.push(&bytes))).await
    }

    /// Gives the number of rows loaded.
    pub async fn finish(self, session: &mut Session) -> Result<u64> {
        let (mut load, splitter, mut running) = *self.0;
        running.step(load.push_chunks(splitter.finish())).await?;
        load.finish(session, running).await
    }
}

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
        self.load.finish(session, self.running).await
    }
}

pub(crate) struct Load {
    parsed: Arc<Parsed>,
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
            router: Arc::new(LoadRouter { engine, target, positions, filler, router }),
            fields: Arc::new(Schema::new(fields)),
            routing: FuturesOrdered::new(),
            most_at_once,
            delivery,
            routes,
            _turn: turn,
        }
    }

    async fn push_chunks(&mut self, chunks: Result<Vec<Chunk>>) -> Result<()> {
        if chunks.is_err() {
            // An earlier line may have failed too, and may be the cause.
            self.send_until(0).await?;
        }
        for chunk in chunks? {
            let router = self.router.clone();
            self.push(async move {
                let positions: Vec<_> = chunk.parser().columns().iter().map(|at| router.positions[*at]).collect();
                router.route(chunk.parse()?, &positions, |row| format!("line {}", chunk.line_of_row(row))).await
            })
            .await?;
        }
        Ok(())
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

    async fn finish(mut self, session: &mut Session, mut running: Running) -> Result<u64> {
        let parsed = self.parsed.clone();
        let ending = async {
            self.send_until(0).await?;
            let staged = while_online(&self.routes, self.delivery.finish()).await?;
            session.work()?.end_statement(&self.router.target, staged.into_iter().collect()).await
        };
        let written = running.step(ending).await?;
        let rows = written.total.inserted;
        let indexed = session.after_load(&parsed, written, &running.watch).await;
        running.rows = running.note(indexed).map(|()| rows)?;
        Ok(running.rows)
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
}

impl LoadRouter {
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

pub(crate) fn copy_format(options: &CopyOptions) -> Result<DelimitedFormat> {
    let text = |byte: u8| Some(char::from(byte).to_string());
    let columns = |columns: &CopyColumns| match columns {
        CopyColumns::All => Some(Columns::All),
        CopyColumns::Named(names) if names.is_empty() => None,
        CopyColumns::Named(names) => Some(Columns::Named(names.iter().map(|name| name.key.clone()).collect())),
    };
    DelimitedFormat::new(amphora_formats::CopyOptions {
        csv: options.csv,
        delimiter: text(options.delimiter),
        null: Some(options.null.clone()),
        header: match options.header {
            CopyHeader::Absent => Header::Absent,
            CopyHeader::Present => Header::Present,
            CopyHeader::Match => Header::Match,
            CopyHeader::Auto => Header::Auto,
        },
        forgiving: options.forgiving,
        quote: text(options.quote).filter(|_| options.csv),
        escape: text(options.escape).filter(|_| options.csv),
        force_quote: columns(&options.force_quote),
        force_not_null: columns(&options.force_not_null),
        force_null: columns(&options.force_null),
    })
}
