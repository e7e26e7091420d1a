//! What SET changes and SHOW shows. As in PostgreSQL, a rollback undoes a SET.
//!
//! A value that we would not honour is refused, so several settings that drivers send have only one value.

use std::collections::BTreeMap;
use std::time::Duration;

use amphora_core::{Code, DEFAULT_DATABASE, Error, Result};
use amphora_sql::Isolation;

pub(crate) struct Definition {
    pub name: &'static str,
    default: &'static str,
    /// Clients are told its value when they connect, and whenever it changes.
    is_reported: bool,
    accepts: Accepts,
}

enum Accepts {
    Nothing,
    Anything,
    /// The first spelling in each group is the one shown.
    OneOf(&'static [&'static [&'static str]]),
    Duration,
    Database,
}

const fn reported(name: &'static str, default: &'static str, accepts: Accepts) -> Definition {
    Definition { name, default, is_reported: true, accepts }
}

const fn quiet(name: &'static str, default: &'static str, accepts: Accepts) -> Definition {
    Definition { name, default, is_reported: false, accepts }
}

const ON: &[&str] = &["on", "true", "yes", "1"];
const OFF: &[&str] = &["off", "false", "no", "0"];
/// asyncpg sends the name in quotes.
const UTF8: &[&str] = &["UTF8", "UTF-8", "'UTF-8'", "UNICODE"];
const UTC: &[&str] = &["UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "Zulu", "0", "+00", "+00:00", "00:00"];
const ISOLATIONS: &[&[&str]] = &[&["read committed", "read uncommitted"], &["repeatable read"], &["serializable"]];
const MESSAGE_LEVELS: &[&[&str]] = &[&["notice", "info", "log", "debug"], &["warning"], &["error"]];
const UNITS: &[(&str, u64)] = &[("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];

pub(crate) static DEFINITIONS: &[Definition] = &[
    reported("application_name", "", Accepts::Anything),
    quiet("bytea_output", "hex", Accepts::OneOf(&[&["hex"]])),
    reported("client_encoding", "UTF8", Accepts::OneOf(&[UTF8, &["SQL_ASCII"]])),
    quiet("client_min_messages", "notice", Accepts::OneOf(MESSAGE_LEVELS)),
    reported("DateStyle", "ISO, MDY", Accepts::OneOf(&[&["ISO, MDY", "ISO,MDY", "ISO"]])),
    quiet("default_transaction_isolation", "read committed", Accepts::OneOf(ISOLATIONS)),
    reported("default_transaction_read_only", "off", Accepts::OneOf(&[ON, OFF])),
    quiet("extra_float_digits", "1", Accepts::OneOf(&[&["1"], &["2"], &["3"]])),
    reported("integer_datetimes", "on", Accepts::Nothing),
    reported("IntervalStyle", "postgres", Accepts::OneOf(&[&["postgres"]])),
    quiet("lock_timeout", "0", Accepts::Duration),
    quiet("search_path", DEFAULT_DATABASE, Accepts::Database),
    reported("server_encoding", "UTF8", Accepts::Nothing),
    reported("server_version", concat!("15.0 (Amphora ", env!("CARGO_PKG_VERSION"), ")"), Accepts::Nothing),
    quiet("server_version_num", "150000", Accepts::Nothing),
    reported("session_authorization", "", Accepts::Nothing),
    quiet("session_id", "", Accepts::Nothing),
    quiet("sql_mode", "standard", Accepts::OneOf(&[&["standard"]])),
    reported("standard_conforming_strings", "on", Accepts::OneOf(&[ON])),
    quiet("statement_timeout", "0", Accepts::Duration),
    reported("TimeZone", "UTC", Accepts::OneOf(&[UTC])),
    quiet("transaction_isolation", "", Accepts::OneOf(ISOLATIONS)),
    quiet("transaction_read_only", "", Accepts::OneOf(&[ON, OFF])),
];

type Values = BTreeMap<&'static str, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    /// Given when connecting. RESET returns to it.
    Connection,
    Session,
    Transaction,
}

pub(crate) struct Settings {
    initial: Values,
    current: Values,
    /// Once the transaction has set anything: the values after a rollback, and after a commit.
    afterwards: Option<(Values, Values)>,
}

impl Settings {
    pub fn new(session: u32, user: &str, application: &str) -> Self {
        let mut initial: Values = DEFINITIONS.iter().map(|setting| (setting.name, setting.default.into())).collect();
        initial.insert("session_id", session.to_string());
        initial.insert("session_authorization", user.into());
        initial.insert("application_name", application.into());
        Self { current: initial.clone(), initial, afterwards: None }
    }

    /// `name` is spelled as in its definition.
    pub fn get(&self, name: &str) -> &str {
        self.current.get(name).map_or("", String::as_str)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name) == ON[0]
    }

    /// None for no limit.
    pub fn timeout(&self, name: &str) -> Option<Duration> {
        milliseconds(self.get(name)).filter(|count| *count > 0).map(Duration::from_millis)
    }

    pub fn isolation(&self, name: &str) -> Isolation {
        let levels = [Isolation::RepeatableRead, Isolation::Serializable];
        levels.into_iter().find(|level| isolation_text(*level) == self.get(name)).unwrap_or(Isolation::ReadCommitted)
    }

    pub fn reported(&self) -> Vec<(&'static str, String)> {
        let reported = DEFINITIONS.iter().filter(|setting| setting.is_reported);
        reported.map(|setting| (setting.name, self.get(setting.name).to_owned())).collect()
    }

    pub fn initial(&self, setting: &Definition) -> String {
        self.initial.get(setting.name).cloned().unwrap_or_default()
    }

    pub fn set(&mut self, name: &'static str, value: String, lifetime: Lifetime) {
        if lifetime == Lifetime::Connection {
            self.initial.insert(name, value.clone());
        } else {
            let (_, committed) = self.afterwards.get_or_insert_with(|| (self.current.clone(), self.current.clone()));
            if lifetime == Lifetime::Session {
                committed.insert(name, value.clone());
            }
        }
        self.current.insert(name, value);
    }

    pub fn reset_all(&mut self) {
        for (name, value) in self.initial.clone().into_iter().filter(|(name, _)| !is_of_transaction(name)) {
            self.set(name, value, Lifetime::Session);
        }
    }

    pub fn end_transaction(&mut self, committed: bool) {
        if let Some((after_rollback, after_commit)) = self.afterwards.take() {
            self.current = if committed { after_commit } else { after_rollback };
        }
    }
}

impl Definition {
    pub fn named(name: &str) -> Result<&'static Self> {
        let found = DEFINITIONS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            Error::new(Code::UndefinedObject, format!("unrecognized configuration parameter \"{name}\""))
        })
    }

    /// The value as it will be shown.
    pub fn check(&self, value: &str) -> Result<String> {
        let invalid = |hint: String| {
            let message = format!("invalid value for parameter \"{}\": \"{value}\"", self.name);
            Error::new(Code::InvalidArgument, message).with_hint(hint)
        };
        match self.accepts {
            Accepts::Nothing => {
                Err(Error::new(Code::InvalidArgument, format!("parameter \"{}\" cannot be changed", self.name)))
            }
            Accepts::Anything => Ok(value.to_owned()),
            Accepts::OneOf(groups) => {
                let shown = || groups.iter().map(|group| group[0]).collect::<Vec<_>>().join(", ");
                let group = groups.iter().find(|group| group.iter().any(|text| text.eq_ignore_ascii_case(value)));
                group.map(|group| group[0].to_owned()).ok_or_else(|| invalid(format!("Available values: {}.", shown())))
            }
            Accepts::Duration => milliseconds(value).map(duration_text).ok_or_else(|| {
                invalid("Give a time of up to 24 days in ms, s, min, h or d, or 0 for no limit.".to_owned())
            }),
            Accepts::Database => {
                match value.split(',').map(str::trim).filter(|name| !name.contains("$user")).collect::<Vec<_>>()[..] {
                    [name] if !name.is_empty() => Ok(name.to_owned()),
                    _ => Err(invalid("Name exactly one database.".to_owned())),
                }
            }
        }
    }
}

/// Whether it is a mode of the current transaction, which no SET outlasts.
pub(crate) fn is_of_transaction(name: &str) -> bool {
    name.starts_with("transaction_")
}

pub(crate) fn isolation_text(level: Isolation) -> &'static str {
    match level {
        Isolation::ReadCommitted => ISOLATIONS[0][0],
        Isolation::RepeatableRead => ISOLATIONS[1][0],
        Isolation::Serializable => ISOLATIONS[2][0],
    }
}

pub(crate) fn switch_text(is_on: bool) -> &'static str {
    if is_on { ON[0] } else { OFF[0] }
}

fn milliseconds(text: &str) -> Option<u64> {
    let (number, unit) = text.trim().split_at(text.trim().find(char::is_alphabetic).unwrap_or(text.trim().len()));
    let scale = if unit.is_empty() { 1 } else { UNITS.iter().find(|(name, _)| *name == unit)?.1 };
    let count = (number.trim().parse::<f64>().ok()? * scale as f64).ceil();
    (0.0..=f64::from(i32::MAX)).contains(&count).then_some(count as u64)
}

fn duration_text(milliseconds: u64) -> String {
    match UNITS.iter().find(|(_, scale)| milliseconds > 0 && milliseconds.is_multiple_of(*scale)) {
        Some((unit, scale)) => format!("{}{unit}", milliseconds / scale),
        None => "0".to_owned(),
    }
}
