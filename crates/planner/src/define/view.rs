//! CREATE VIEW. As in Teradata, a view finds its tables and columns by name each time it is used.

use amphora_core::{Code, Error, Result, ViewDef};
use amphora_sql::CreateView;

use super::renamed;
use crate::Planner;

impl Planner<'_> {
    pub fn create_view(&self, create: &CreateView) -> Result<ViewDef> {
        let (database, name) = (self.home_of(&create.name)?, create.name.name.clone());
        let bound = self.query(&create.body.query)?;
        // The places of wildcards are those in the view's own text, not the statement's.
        let wildcards = self.query(&amphora_sql::parse_query(&create.text)?.query)?.wildcards;
        if self.take_relations().views.iter().any(|used| used.database.key == database.key && used.name.key == name.key)
        {
            return Err(Error::new(
                Code::InvalidDefinition,
                format!("view \"{name}\" cannot be defined in terms of itself"),
            ));
        }
        let columns = renamed(&bound.columns, &create.columns)?;
        let (query, default_database) = (create.text.clone(), self.database.to_owned());
        Ok(ViewDef { database, name, columns, query, default_database, wildcards })
    }
}
