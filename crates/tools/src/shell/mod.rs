//! A shell in the manner of psql.
//!
//! Lines come from an [`input`], are cut into statements and commands by [`split`], and each statement goes to the
//! server as one [`request`]. A script stops at its first error; a terminal reports the error and prompts again.

mod command;
mod input;
mod interrupt;
mod local_file;
mod request;
mod split;
mod table;
mod terminal;

use std::io::{self, Write};
use std::path::Path;

use amphora_client::{Session, TransactionStatus};
use amphora_core::SqlType;
use anyhow::{Context, Result, ensure};
use arrow::datatypes::Schema;

use self::command::{Command, HELP};
use self::input::{Input, Script};
use self::interrupt::Interrupt;
use self::split::{Item, Kind, Splitter};
use self::table::Table;
use self::terminal::{Abandoned, Terminal};
use crate::Connection;
use crate::connect::table_sql;
use crate::report::{StatementError, is_broken_pipe, note, report};

/// How deep scripts may include scripts, which stops one that includes itself.
const MAX_SCRIPT_DEPTH: usize = 32;

const LIST_TABLES: &str = r#"
SELECT DatabaseName AS "database", TableName AS "name",
    CASE TableKind WHEN 'V' THEN 'view' WHEN 'I' THEN 'join index' ELSE 'table' END AS "kind",
    sum(RowCount) AS "rows", sum(CurrentPerm) AS "bytes"
FROM DBC.TablesV LEFT JOIN DBC.TableSizeV USING (DatabaseName, TableName) GROUP BY 1, 2, 3 ORDER BY 1, 2"#;

pub struct Shell {
    connection: Connection,
    interrupt: Interrupt,
    timing: bool,
    expanded: bool,
    script_depth: usize,
    /// Kept between requests, so that each COPY goes on where the last one ended.
    stdin: Input,
}

/// Whether to go on reading the current input.
#[derive(PartialEq)]
enum Flow {
    Continue,
    Quit,
}

impl Shell {
    pub fn new(connection: Connection) -> Self {
        let interrupt = Interrupt::default();
        Self { connection, interrupt, timing: false, expanded: false, script_depth: 0, stdin: Input::UnopenedStdin }
    }

    /// Makes Ctrl-C cancel the running statement, for the rest of the process's life. Outside [`Self::interact`] it
    /// ends the process too.
    pub fn cancel_on_ctrl_c(&self) -> Result<()> {
        self.interrupt.listen().context("could not handle Ctrl-C")
    }

    pub fn set_timing(&mut self, timing: bool) {
        self.timing = timing;
    }

    /// Runs one backslash command, or any number of statements as one request. A COPY reads standard input.
    pub async fn run(&mut self, text: &str) -> Result<()> {
        let mut input = std::mem::replace(&mut self.stdin, Input::UnopenedStdin);
        let kind = if text.trim_start().starts_with('\\') { Kind::Command } else { Kind::Statement };
        let outcome = self.run_item(&Item { kind, text: text.to_owned(), line: 1 }, &mut input).await;
        self.stdin = input;
        outcome.map(drop)
    }

    /// Runs a script, one statement to a request, up to its first error. `-` is standard input.
    pub async fn run_file(&mut self, path: &Path) -> Result<()> {
        ensure!(self.script_depth < MAX_SCRIPT_DEPTH, "scripts are nested more than {MAX_SCRIPT_DEPTH} deep");
        let script = Script::open(path)?;
        self.script_depth += 1;
        let outcome = self.run_script(script).await;
        self.script_depth -= 1;
        outcome
    }

    /// Prompts until the user quits.
    pub async fn interact(&mut self) -> Result<()> {
        self.interrupt.set_interactive();
        let version = self.connection.session.server_version();
        writeln!(io::stdout(), "Amphora {version}. Type \\? for help, and \\q to quit.\n")?;
        let mut input = Input::Terminal(Box::new(Terminal::new()?));
        loop {
            let error = match self.run_entry(&mut input).await {
                Ok(Flow::Continue) => continue,
                Ok(Flow::Quit) => return Ok(()),
                Err(error) => error,
            };
            // With the terminal gone, there is nobody to prompt.
            if is_broken_pipe(&error) || error.is::<rustyline::error::ReadlineError>() {
                return Err(error);
            }
            if !error.is::<Abandoned>() {
                report(&error);
            }
            // What was pasted after a failed statement was written on the assumption that it worked.
            if let Input::Terminal(terminal) = &mut input {
                terminal.discard_queued_lines();
            }
            if ends_the_session(&error) {
                self.connection.session = Session::connect(&self.connection.options).await?;
                note("Connected again, in a new session: settings are reset, and no transaction is open.");
            }
        }
    }

    /// Ends the session, and says so if that undoes something.
    pub fn close(self) {
        if self.connection.session.status() == TransactionStatus::Open {
            note("WARNING:  the transaction was not committed, and is rolled back");
        }
    }

    async fn run_script(&mut self, script: Script) -> Result<()> {
        let name = script.name().to_owned();
        let mut input = Input::Script(script);
        let mut splitter = Splitter::default();
        loop {
            let line = input.line("")?;
            let items = match &line {
                Some((text, number)) => splitter.push(text, *number).with_context(|| name.clone())?,
                None => splitter.finish().into_iter().collect(),
            };
            for item in items {
                let flow = self.run_item(&item, &mut input).await.map_err(|error| {
                    let within = error.downcast_ref::<StatementError>().filter(|_| item.kind == Kind::Statement);
                    let line = item.line + within.map_or(0, StatementError::line);
                    error.context(format!("{name}:{line}"))
                })?;
                if flow == Flow::Quit {
                    return Ok(());
                }
            }
            if line.is_none() {
                return Ok(());
            }
        }
    }

    /// Reads and runs lines until no statement is left unfinished. Together they are one entry of the history.
    async fn run_entry(&mut self, input: &mut Input) -> Result<Flow> {
        let mut splitter = Splitter::default();
        let mut entry = String::new();
        loop {
            let Some((line, number)) = input.line(&self.prompt(splitter.is_mid_statement()))? else {
                return Ok(Flow::Quit);
            };
            self.interrupt.clear();
            if let Some(command) = Command::from_bare_word(&line).filter(|_| !splitter.is_mid_statement()) {
                return self.run_command(command, input).await;
            }
            entry.push_str(&line);
            let items = splitter.push(&line, number)?;
            if let Input::Terminal(terminal) = input
                && !items.is_empty()
            {
                terminal.remember(&entry);
            }
            for item in &items {
                if self.run_item(item, input).await? == Flow::Quit {
                    return Ok(Flow::Quit);
                }
            }
            if !splitter.is_mid_statement() {
                return Ok(Flow::Continue);
            }
        }
    }

    fn prompt(&self, mid_statement: bool) -> String {
        let transaction = match self.connection.session.status() {
            TransactionStatus::Idle => "",
            TransactionStatus::Open => "*",
            TransactionStatus::Failed => "!",
        };
        format!("amphora{}{transaction}> ", if mid_statement { '-' } else { '=' })
    }

    async fn run_item(&mut self, item: &Item, input: &mut Input) -> Result<Flow> {
        match item.kind {
            Kind::Statement => self.run_request(&item.text, input).await.map(|()| Flow::Continue),
            Kind::Command => self.run_command(Command::parse(&item.text)?, input).await,
        }
    }

    async fn run_command(&mut self, command: Command, input: &mut Input) -> Result<Flow> {
        match command {
            Command::ListTables => self.run_request(LIST_TABLES, input).await?,
            Command::Describe(table) => self.describe(&table).await?,
            Command::Include(path) => Box::pin(self.run_file(&path)).await?,
            Command::Timing(value) => switch(&mut self.timing, value, "Timing")?,
            Command::Expanded(value) => switch(&mut self.expanded, value, "Expanded display")?,
            Command::Help => writeln!(io::stdout(), "{HELP}")?,
            Command::Quit => return Ok(Flow::Quit),
        }
        Ok(Flow::Continue)
    }

    async fn describe(&mut self, name: &str) -> Result<()> {
        let columns = self.connection.columns(&table_sql(name)?).await?;
        let heading = Schema::new(["column", "type"].map(|name| SqlType::Text.field(name, true)).to_vec());
        let (mut table, mut out) = (Table::new(&heading, false), io::stdout());
        for field in columns.fields() {
            let sql_type = SqlType::of_field(field).map_or_else(|| field.data_type().to_string(), |it| it.to_string());
            table.push(vec![Some(field.name().clone()), Some(sql_type)], &mut out)?;
        }
        Ok(table.finish(&mut out)?)
    }
}

fn switch(setting: &mut bool, value: Option<bool>, name: &str) -> io::Result<()> {
    *setting = value.unwrap_or(!*setting);
    writeln!(io::stdout(), "{name} is {}.", if *setting { "on" } else { "off" })
}

fn ends_the_session(error: &anyhow::Error) -> bool {
    error.downcast_ref::<StatementError>().is_some_and(|failed| failed.error.fatal)
        || error.downcast_ref::<amphora_client::Error>().is_some_and(amphora_client::Error::is_fatal)
}
