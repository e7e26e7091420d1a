//! SET, SHOW and their kin.

use std::sync::Arc;

use amphora_core::{Name, Result, SYSTEM_DATABASE, SqlType};
use amphora_planner::no_database;
use amphora_sql::{Isolation, TransactionModes};
use arrow::datatypes::{Schema, SchemaRef};

use super::Session;
use crate::run::Product;
use crate::settings::{DEFINITIONS, Definition, Lifetime, is_of_transaction, isolation_text, switch_text};
use crate::system::{batch, row};

impl Session {
    /// For a setting that the client gives as it connects.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let setting = match name.to_ascii_lowercase() {
            name if is_of_transaction(&name) => Definition::named(&format!("default_{name}"))?,
            name => Definition::named(&name)?,
        };
        self.settings.set(setting.name, setting.check(value)?, Lifetime::Connection);
        Ok(())
    }

    /// The settings that PostgreSQL's clients expect to be told.
    pub fn reported_settings(&self) -> Vec<(&'static str, String)> {
        self.settings.reported()
    }

    pub(super) fn set_option(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<&'static str> {
        let setting = Definition::named(name)?;
        let value = match value {
            Some(value) => setting.check(value)?,
            None if is_of_transaction(name) => self.settings.get(&format!("default_{name}")).to_owned(),
            None => self.settings.initial(setting),
        };
        match name {
            "transaction_isolation" => {
                let levels = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];
                let isolation = levels.into_iter().find(|level| isolation_text(*level) == value);
                self.set_modes(TransactionModes { isolation, read_only: None })?;
            }
            "transaction_read_only" => {
                self.set_modes(TransactionModes { isolation: None, read_only: Some(value == switch_text(true)) })?;
            }
            _ => {
                if name.starts_with("default_transaction") {
                    self.keep_modes();
                }
                self.settings.set(setting.name, value, if local { Lifetime::Transaction } else { Lifetime::Session });
                self.publish();
            }
        }
        Ok("SET")
    }

    pub(super) fn reset_options(&mut self, tag: &'static str) -> &'static str {
        self.keep_modes();
        self.settings.reset_all();
        tag
    }

    pub(super) fn use_database(&mut self, name: &Name) -> Result<&'static str> {
        if name.key != SYSTEM_DATABASE && self.catalog()?.database(&name.key).is_none() {
            return Err(no_database(&name.key));
        }
        self.settings.set("search_path", name.key.clone(), Lifetime::Session);
        Ok("SET")
    }

    pub(super) fn show(&self, name: &str) -> Result<Product> {
        let value = self.shown(Definition::named(name)?.name);
        Ok(Product::ready(batch(shown_columns(Some(name))?, vec![row![value]])?, "SHOW"))
    }

    pub(super) fn show_all(&self) -> Result<Product> {
        let rows = DEFINITIONS.iter().map(|setting| row![setting.name, self.shown(setting.name)]);
        Ok(Product::ready(batch(shown_columns(None)?, rows.collect())?, "SHOW"))
    }

    fn shown(&self, name: &str) -> &str {
        match name {
            "transaction_isolation" => isolation_text(self.isolation()),
            "transaction_read_only" => switch_text(self.is_read_only()),
            _ => self.settings.get(name),
        }
    }
}

/// Of SHOW for one setting, or for all.
pub(super) fn shown_columns(name: Option<&str>) -> Result<SchemaRef> {
    let names = match name {
        Some(name) => vec![Definition::named(name)?.name],
        None => vec!["name", "setting"],
    };
    Ok(Arc::new(Schema::new(names.into_iter().map(|name| SqlType::Text.field(name, true)).collect::<Vec<_>>())))
}
