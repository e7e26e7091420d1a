//! Line editing and history.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::{env, fmt};

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History};
use rustyline::{Config, DefaultEditor};

use crate::report::note;

const HISTORY_ENTRIES: usize = 1000;

/// The user pressed Ctrl-C at a prompt.
#[derive(Debug)]
pub struct Abandoned;

impl fmt::Display for Abandoned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cancelled by the user")
    }
}

impl std::error::Error for Abandoned {}

pub struct Terminal {
    editor: DefaultEditor,
    history_file: Option<PathBuf>,
    /// The rest of several lines that were pasted, or recalled, at once.
    queued: VecDeque<String>,
}

impl Terminal {
    pub fn new() -> Result<Self> {
        let config = Config::builder().max_history_size(HISTORY_ENTRIES)?.history_ignore_space(true).build();
        let history_file = match env::var_os("AMPHORA_HISTORY") {
            Some(path) => (!path.is_empty()).then(|| path.into()),
            None => env::home_dir().filter(|home| home.is_dir()).map(|home| home.join(".amphora_history")),
        };
        let mut history = FileHistory::with_config(&config);
        if let Some(path) = &history_file {
            // There is none before the first use.
            let _ = history.load(path);
        }
        Ok(Self { editor: DefaultEditor::with_history(config, history)?, history_file, queued: VecDeque::new() })
    }

    /// The next line with its newline, none after Ctrl-D, or [`Abandoned`].
    pub fn line(&mut self, prompt: &str) -> Result<Option<String>> {
        if self.queued.is_empty() {
            match self.editor.readline(prompt) {
                Ok(text) => self.queued.extend(text.split('\n').map(|line| format!("{line}\n"))),
                Err(ReadlineError::Eof) => {}
                Err(ReadlineError::Interrupted) => return Err(Abandoned.into()),
                Err(other) => return Err(other.into()),
            }
        }
        Ok(self.queued.pop_front())
    }

    pub fn discard_queued_lines(&mut self) {
        self.queued.clear();
    }

    /// Saves an entry at once, so that other shells and a crash lose nothing.
    pub fn remember(&mut self, entry: &str) {
        if let (Ok(true), Some(path)) = (self.editor.history_mut().add(entry.trim_end()), &self.history_file)
            && let Err(cause) = self.editor.history_mut().append(path)
        {
            note(format!("WARNING:  could not save the history in {}: {cause}", path.display()));
            self.history_file = None;
        }
    }
}
