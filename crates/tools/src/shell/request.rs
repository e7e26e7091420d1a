//! Sends one request, feeds its COPYs and prints what comes back.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use amphora_client::{Error, Event, Notice, Reply};
use anyhow::Result;

use super::input::Input;
use super::table::Table;
use super::terminal::Abandoned;
use super::{Shell, local_file};
use crate::report::{StatementError, note};
use crate::text::{harmless, text_rows};

const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

impl Shell {
    /// `input` supplies the data of any COPY FROM STDIN.
    pub(super) async fn run_request(&mut self, sql: &str, input: &mut Input) -> Result<()> {
        if self.interrupt.is_raised() {
            return Err(Abandoned.into());
        }
        let began = Instant::now();
        self.interrupt.set_running(Some(self.connection.session.canceller()));
        let outcome = self.exchange(sql, input).await;
        self.interrupt.set_running(None);
        outcome.map_err(|error| match error.downcast() {
            Ok(Error::Server(error)) => StatementError { error, sql: sql.to_owned() }.into(),
            Ok(other) => other.into(),
            Err(other) => other,
        })?;
        if self.timing {
            writeln!(io::stdout(), "Time: {}", elapsed_text(began.elapsed()))?;
        }
        Ok(())
    }

    async fn exchange(&mut self, sql: &str, input: &mut Input) -> Result<()> {
        let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout());
        let to_terminal = io::stdout().is_terminal();
        let mut reply = self.connection.session.query(sql, &[]).await?;
        let mut table = None;
        let mut copied_in = false;
        let mut cut_short = false;
        let (local_paths, mut completed) = (LazyLock::new(|| local_file::paths(sql)), 0);
        while let Some(event) = reply.next().await? {
            match event {
                // Megabytes of rows may be on their way when the cancel reaches the server.
                Event::Batch(_) | Event::CopyOut(_) if self.interrupt.is_raised() => {
                    table = None;
                    cut_short = true;
                }
                Event::Columns(columns) => table = Some(Table::new(&columns, self.expanded)),
                Event::Batch(batch) => {
                    if let Some(table) = &mut table {
                        text_rows(&batch)?.try_for_each(|row| table.push(row, &mut out))?;
                    }
                }
                Event::CopyOut(bytes) => {
                    if to_terminal {
                        out.write_all(harmless(&String::from_utf8_lossy(&bytes)).as_bytes())?;
                    } else {
                        out.write_all(&bytes)?;
                    }
                }
                Event::CopyIn => {
                    copied_in = true;
                    match local_paths.get(completed).and_then(Option::as_ref) {
                        Some(path) => local_file::feed(&mut reply, path).await?,
                        None => feed_copy(&mut reply, input).await?,
                    }
                }
                Event::Complete { tag, .. } => {
                    completed += 1;
                    let showed_rows = table.take().map(|table| table.finish(&mut out)).transpose()?.is_some();
                    // Nothing may follow the data of a COPY TO, which is often piped on.
                    let copied_out = !std::mem::take(&mut copied_in) && tag.starts_with("COPY");
                    if !(showed_rows || copied_out || cut_short) {
                        writeln!(out, "{}", harmless(&tag))?;
                    }
                }
                Event::Notice(Notice { message, warning }) => {
                    note(format!("{}:  {message}", if warning { "WARNING" } else { "NOTICE" }));
                }
            }
            out.flush()?;
        }
        if cut_short { Err(Abandoned.into()) } else { Ok(()) }
    }
}

async fn feed_copy(reply: &mut Reply<'_>, input: &mut Input) -> Result<()> {
    if matches!(input, Input::Terminal(_)) {
        note("Enter the rows, and then \\. on a line of its own.");
    }
    loop {
        match input.copy_data() {
            Ok((chunk, more)) => {
                reply.copy_data(chunk.into()).await?;
                if !more {
                    return Ok(reply.copy_finish().await?);
                }
            }
            // The server answers with an error that quotes the reason.
            Err(error) => return Ok(reply.copy_abort(&format!("{error:#}")).await?),
        }
    }
}

fn elapsed_text(elapsed: Duration) -> String {
    let seconds = elapsed.as_secs();
    let milliseconds = format!("{:.3} ms", elapsed.as_secs_f64() * 1000.0);
    match seconds {
        0 => milliseconds,
        _ => format!("{milliseconds} ({:02}:{:02}.{:03})", seconds / 60, seconds % 60, elapsed.subsec_millis()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_times_are_also_given_in_minutes() {
        assert_eq!(elapsed_text(Duration::from_micros(1234)), "1.234 ms");
        assert_eq!(elapsed_text(Duration::from_millis(62_005)), "62005.000 ms (01:02.005)");
    }
}
