//! One client's conversation with the engine.

mod describe;
mod options;
mod transaction;

use std::sync::Arc;

use amphora_core::{Code, Error, Name, Result};
use amphora_formats::RowEncoder;
use amphora_logical::Parameter;
use amphora_sql::{CopyColumns, CopyFrom, CopyHeader, CopyOptions, InsertSource, Parsed, Statement, ast};

pub use self::describe::Description;
use self::transaction::Block;
pub use self::transaction::TransactionStatus;
use crate::load::{Load, Text, copy_format};
use crate::query_log::Running;
use crate::registry::Entry;
use crate::run::{Planning, Product, Rules, Run, Work, Written};
use crate::settings::Settings;
use crate::watch::Watch;
use crate::{BatchLoad, CopyIn, CopyOut, Engine, Notice, Outcome, Rows, SessionControl};

/// Parsing a longer request would hold up the other sessions on its thread.
const SHORT_REQUEST_BYTES: usize = 32 << 10;

/// Dropping it rolls its transaction back.
pub struct Session {
    engine: Arc<Engine>,
    entry: Arc<Entry>,
    settings: Settings,
    block: Block,
    /// From the transaction's first statement that reads or writes.
    work: Option<Work>,
    planning: Option<Box<Planning>>,
    notices: Vec<Notice>,
}

impl Session {
    pub(crate) fn new(engine: Arc<Engine>, entry: Arc<Entry>) -> Self {
        let settings = Settings::new(entry.id, &entry.client.user, &entry.client.application);
        Self { engine, entry, settings, block: Block::Implicit, work: None, planning: None, notices: Vec::new() }
    }

    pub fn id(&self) -> u32 {
        self.entry.id
    }

    pub fn control(&self) -> SessionControl {
        SessionControl(self.entry.clone())
    }

    pub fn parse(&self, sql: &str) -> Result<Vec<Arc<Parsed>>> {
        let parse = || Ok(amphora_sql::parse(sql)?.into_iter().map(Arc::new).collect());
        if sql.len() <= SHORT_REQUEST_BYTES { parse() } else { tokio::task::block_in_place(parse) }
    }

    /// `last` promises that the request ends with this statement, which then commits at once if it can.
    ///
    /// The future must not be dropped, since it may be committing: use [`SessionControl::cancel`]. After an error
    /// here, or in reading or feeding the outcome, the caller must call [`fail`](Self::fail).
    pub async fn execute(&mut self, parsed: &Arc<Parsed>, parameters: &[Parameter], last: bool) -> Result<Outcome> {
        let mut running = self.begin_statement(parsed);
        let product = self.produce(parsed, parameters, last, &running.watch).await;
        Ok(match (running.note(product)?, &parsed.statement) {
            (Product::Done { tag, rows }, _) => {
                running.rows = rows;
                Outcome::Done { tag }
            }
            (Product::Rows { columns, batches, tag }, Statement::CopyTo(copy)) => {
                let encoder = copy_format(&copy.options).and_then(|format| RowEncoder::new(format, columns.clone()));
                let encoder = running.note(encoder)?;
                Outcome::CopyOut(CopyOut::new(Rows::new(columns, tag, batches, running), encoder))
            }
            (Product::Rows { columns, batches, tag }, _) => Outcome::Rows(Rows::new(columns, tag, batches, running)),
            (Product::Load(load), Statement::CopyFrom(copy)) => {
                let text = running.note(Text::copy(&copy.options, &load))?;
                Outcome::CopyIn(CopyIn::new(*load, text, running))
            }
            (Product::Load(load), _) => Outcome::CopyIn(CopyIn::new(*load, Text::hive(), running)),
        })
    }

    /// Starts a load of Arrow batches. `table` is written as in SQL, and `columns` are exact names.
    pub async fn load(&mut self, table: &str, columns: Option<Vec<String>>) -> Result<BatchLoad> {
        let none = || CopyColumns::Named(Vec::new());
        let copy = CopyFrom {
            table: amphora_sql::parse_table_name(table)?,
            columns: columns.into_iter().flatten().map(Name::exact).collect(),
            options: CopyOptions {
                csv: false,
                delimiter: b'\t',
                null: String::new(),
                header: CopyHeader::Absent,
                forgiving: false,
                quote: b'"',
                escape: b'"',
                force_quote: none(),
                force_null: none(),
                force_not_null: none(),
            },
        };
        let parsed =
            Arc::new(Parsed { text: format!("COPY {table} FROM STDIN"), statement: Statement::CopyFrom(copy) });
        let mut running = self.begin_statement(&parsed);
        let product = self.produce(&parsed, &[], false, &running.watch).await;
        match running.note(product)? {
            Product::Load(load) => Ok(BatchLoad::new(load, running)),
            _ => Err(Error::internal("COPY did not start a load")),
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut self.notices);
        match self.settings.get("client_min_messages") {
            "error" => notices.clear(),
            "warning" => notices.retain(|notice| notice.warning),
            _ => {}
        }
        notices
    }

    pub(crate) async fn end_load(&mut self, load: Load, mut running: Running) -> Result<u64> {
        let work = self.work.as_mut().ok_or_else(|| Error::internal("the transaction ended during a load"))?;
        let parsed = load.parsed.clone();
        let written = running.step(load.finish(work, &mut self.notices)).await?;
        let rows = written.total.inserted;
        let indexed = self.after_load(&parsed, written, &running.watch).await;
        running.rows = running.note(indexed).map(|()| rows)?;
        Ok(running.rows)
    }

    fn begin_statement(&self, parsed: &Parsed) -> Running {
        Running::begin(&self.engine, &self.entry, &parsed.text, self.settings.timeout("statement_timeout"))
    }

    async fn produce(
        &mut self,
        parsed: &Arc<Parsed>,
        parameters: &[Parameter],
        last: bool,
        watch: &Watch,
    ) -> Result<Product> {
        self.check_not_failed(&parsed.statement)?;
        let tag = match &parsed.statement {
            Statement::Begin { modes, nests } => self.begin(*modes, *nests)?,
            Statement::Commit { nests } => self.commit(*nests).await?,
            Statement::Rollback => self.rollback().await,
            Statement::SetTransaction(modes) => self.set_modes(*modes).map(|()| "SET")?,
            Statement::SetDefaultTransaction(modes) => self.set_default_modes(*modes),
            Statement::Set { name, value, local } => self.set_option(name, value.as_deref(), *local)?,
            Statement::UseDatabase(name) => self.use_database(name)?,
            Statement::SetHive { name } => {
                let message =
                    format!("{name} is not needed, and has no effect: indexes are kept current, and used unasked");
                self.notices.push(Notice { message, warning: false });
                "SET"
            }
            // A PostgreSQL client would send its standard input in the file's place.
            Statement::LoadData(load) if load.is_local && self.entry.client.protocol == "postgresql" => {
                return Err(Error::unsupported("LOAD DATA LOCAL from a PostgreSQL client")
                    .with_hint("Run it in `amphora sql`."));
            }
            Statement::ResetAll => self.reset_options("RESET"),
            Statement::DiscardAll if self.block != Block::Implicit => {
                return Err(Error::new(Code::InTransaction, "DISCARD ALL cannot run inside a transaction block"));
            }
            Statement::DiscardAll => self.reset_options("DISCARD ALL"),
            Statement::Show { name } => return self.show(name),
            Statement::ShowAll => return self.show_all(),
            // Prepared statements belong to the protocol, which drops them.
            Statement::Deallocate { name: Some(_) } => "DEALLOCATE",
            Statement::Deallocate { name: None } => "DEALLOCATE ALL",
            Statement::AbortSession(id) => {
                self.engine.sessions.control(*id)?.end();
                "ABORT SESSION"
            }
            Statement::CancelSession(id) => {
                self.engine.sessions.control(*id)?.cancel();
                "CANCEL SESSION"
            }
            _ => return self.run(parsed, parameters, last && self.block == Block::Implicit, watch, None).await,
        };
        Ok(Product::done(tag))
    }

    /// Brings up to date the join indexes of a table that has been loaded.
    async fn after_load(&mut self, parsed: &Arc<Parsed>, loaded: Written, watch: &Watch) -> Result<()> {
        if self.catalog()?.join_indexes_on(loaded.table).next().is_some() {
            self.run(parsed, &[], false, watch, Some(loaded)).await?;
        }
        Ok(())
    }

    /// Runs a statement, or the rest of one that has `loaded` its rows.
    async fn run(
        &mut self,
        parsed: &Arc<Parsed>,
        parameters: &[Parameter],
        commits: bool,
        watch: &Watch,
        loaded: Option<Written>,
    ) -> Result<Product> {
        let rules = Rules {
            database: self.settings.get("search_path").to_owned(),
            lock_timeout: self.settings.timeout("lock_timeout"),
            isolation: self.isolation(),
            is_read_only: self.is_read_only(),
            commits,
        };
        let work = self.work.take().unwrap_or_else(|| Work::begin(&self.engine, self.entry.id));
        let planning = self.planning.take().unwrap_or_else(|| Planning::new(&self.engine));
        let is_brief = planning.cache.has_plan(parsed) || inserts_one_plain_row(parsed);
        let (engine, parsed, parameters) = (self.engine.clone(), parsed.clone(), parameters.into());
        let mut run = Run {
            engine,
            parsed,
            parameters,
            rules,
            watch: watch.clone(),
            work,
            planning,
            notices: Vec::new(),
            steps: <_>::default(),
        };
        let running = Box::pin(async move {
            let product = match loaded {
                Some(loaded) => Box::pin(run.after_load(&loaded)).await,
                None => run.statement().await,
            };
            Ok((run, product))
        });
        let (run, product) = if is_brief { running.await? } else { self.engine.node.compute(running).await? };
        (self.work, self.planning) = (Some(run.work), Some(run.planning));
        self.notices.extend(run.notices);
        if commits && matches!(product, Ok(Product::Done { .. })) {
            self.end_request().await?;
        }
        product
    }

    fn warn(&mut self, message: &str) {
        self.notices.push(Notice { message: message.to_owned(), warning: true });
    }
}

/// Such a statement takes less to plan than to hand to another thread.
fn inserts_one_plain_row(parsed: &Parsed) -> bool {
    let Statement::Insert(insert) = &parsed.statement else { return false };
    matches!(&insert.source, InsertSource::Values(rows) if parsed.text.len() <= SHORT_REQUEST_BYTES
        && rows.len() == 1
        && rows[0].iter().flatten().all(|value| matches!(value, ast::Expr::Value(_))))
}

impl Drop for Session {
    fn drop(&mut self) {
        self.engine.sessions.remove(self.entry.id);
    }
}
