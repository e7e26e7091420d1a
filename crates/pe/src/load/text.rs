//! Loads of text: COPY's formats, and Hive's.

use amphora_core::Result;
use amphora_formats::{Chunk, Columns, DelimitedFormat, Header, HiveChunk, HiveSplitter, Splitter};
use amphora_sql::{CopyColumns, CopyHeader, CopyOptions};
use bytes::Bytes;

use super::Load;
use crate::Session;
use crate::query_log::Running;

/// COPY FROM STDIN, or LOAD DATA LOCAL. Dropping it unfinished stages nothing.
pub struct CopyIn(Box<(Load, Text, Running)>);

impl CopyIn {
    pub(crate) fn new(load: Load, text: Text, running: Running) -> Self {
        Self(Box::new((load, text, running)))
    }

    pub fn column_count(&self) -> usize {
        self.0.0.fields.fields().len()
    }

    /// Takes the next bytes, cut anywhere.
    pub async fn push(&mut self, bytes: Bytes) -> Result<()> {
        let (load, text, running) = &mut *self.0;
        running.step(load.push_text(text, &bytes)).await
    }

    /// Gives the command tag.
    pub async fn finish(self, session: &mut Session) -> Result<String> {
        let (mut load, text, mut running) = *self.0;
        let verb = if matches!(text, Text::Copy(_)) { "COPY" } else { "LOAD" };
        running.step(load.end_text(text)).await?;
        Ok(format!("{verb} {}", session.end_load(load, running).await?))
    }
}

/// One stream of text, as far as it has come.
pub(crate) enum Text {
    Copy(Splitter),
    Hive(HiveSplitter),
}

impl Text {
    pub fn copy(options: &CopyOptions, load: &Load) -> Result<Self> {
        Splitter::new(copy_format(options)?, load.fields.clone()).map(Self::Copy)
    }

    pub fn hive() -> Self {
        Self::Hive(HiveSplitter::default())
    }
}

impl Load {
    pub async fn push_text(&mut self, text: &mut Text, bytes: &[u8]) -> Result<()> {
        match text {
            Text::Copy(splitter) => self.push_chunks(splitter.push(bytes)).await,
            Text::Hive(splitter) => self.push_hive_chunks(splitter.push(bytes)?).await,
        }
    }

    /// Returns once all of it is sent, so that no error in it comes later.
    pub async fn end_text(&mut self, text: Text) -> Result<()> {
        match text {
            Text::Copy(splitter) => self.push_chunks(splitter.finish()).await?,
            Text::Hive(splitter) => self.push_hive_chunks(splitter.finish()).await?,
        }
        self.send_until(0).await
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

    async fn push_hive_chunks(&mut self, chunks: Vec<HiveChunk>) -> Result<()> {
        for chunk in chunks {
            let router = self.router.clone();
            self.push(async move {
                let table = &router.target.table;
                let types: Vec<_> = table.columns.iter().map(|column| column.sql_type).collect();
                let (rows, forgiven) = chunk.parse(&table.hive_format.clone().unwrap_or_default(), &types)?;
                router.note(forgiven);
                router.route(rows, &router.positions, |row| format!("line {}", chunk.first_line + row as u64)).await
            })
            .await?;
        }
        Ok(())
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
