//! The backslash commands.

use std::path::PathBuf;

use anyhow::{Result, bail};

pub const HELP: &str = "\
End a SQL statement with a semicolon. Ctrl-C cancels it.

  \\d               list the tables and views
  \\d NAME          list the columns of a table or view
  \\i FILE          run a script
  \\timing [on|off] show how long each statement takes
  \\x [on|off]      show each column on a line of its own
  \\?               show this help
  \\q               quit";

/// A switch that is given no value is toggled.
#[derive(Debug, PartialEq, Eq)]
pub enum Command {
    ListTables,
    Describe(String),
    Include(PathBuf),
    Timing(Option<bool>),
    Expanded(Option<bool>),
    Help,
    Quit,
}

impl Command {
    pub fn parse(line: &str) -> Result<Self> {
        // Habit ends commands with a semicolon too.
        let line = line.trim().trim_end_matches(';').trim_end();
        let (name, argument) =
            line.split_once(char::is_whitespace).map_or((line, ""), |(name, rest)| (name, rest.trim()));
        let switch = || match argument.to_ascii_lowercase().as_str() {
            "" => Ok(None),
            "on" => Ok(Some(true)),
            "off" => Ok(Some(false)),
            _ => bail!("{name} takes on or off, not \"{argument}\""),
        };
        Ok(match (name, argument) {
            ("\\d" | "\\dt", "") => Self::ListTables,
            ("\\d", table) => Self::Describe(table.to_owned()),
            ("\\i" | "\\include", "") => bail!("{name} needs the name of a file"),
            ("\\i" | "\\include", file) => Self::Include(path(file)),
            ("\\timing", _) => Self::Timing(switch()?),
            ("\\x", _) => Self::Expanded(switch()?),
            ("\\?", "") => Self::Help,
            ("\\q" | "\\quit", "") => Self::Quit,
            _ => bail!("invalid command {line}; \\? lists the commands"),
        })
    }

    /// What people type at a prompt before they know the commands.
    pub fn from_bare_word(line: &str) -> Option<Self> {
        match line.trim().trim_end_matches(';').to_ascii_lowercase().as_str() {
            "help" => Some(Self::Help),
            "quit" | "exit" => Some(Self::Quit),
            _ => None,
        }
    }
}

/// The quotes are optional, and `~/` is the home directory.
fn path(argument: &str) -> PathBuf {
    let unquoted = ['\'', '"'].iter().find_map(|&quote| argument.strip_prefix(quote)?.strip_suffix(quote));
    expand_home(unquoted.unwrap_or(argument))
}

pub fn expand_home(name: &str) -> PathBuf {
    name.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest))).unwrap_or_else(|| name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_take_their_arguments() {
        assert_eq!(Command::parse("\\x").unwrap(), Command::Expanded(None));
        assert_eq!(Command::parse("\\timing  OFF;").unwrap(), Command::Timing(Some(false)));
        assert_eq!(Command::parse("\\i 'my file.sql'").unwrap(), Command::Include("my file.sql".into()));
        assert_eq!(Command::parse("\\d sales.\"A b\"").unwrap(), Command::Describe("sales.\"A b\"".into()));
        for bad in ["\\", "\\nope", "\\x maybe", "\\i", "\\q now"] {
            assert!(Command::parse(bad).is_err(), "{bad}");
        }
    }
}
