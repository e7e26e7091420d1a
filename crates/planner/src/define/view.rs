//! CREATE VIEW. As in Teradata, a view finds its tables and columns by name each time it is used.

use std::collections::HashSet;

use amphora_core::{Code, Error, Result, ViewDef};
use amphora_sql::{CreateView, LockTarget, Locking, quote_identifier};

use super::renamed;
use crate::Planner;

impl Planner<'_> {
    pub fn create_view(&self, create: &CreateView) -> Result<ViewDef> {
        let (database, name) = (self.home_of(&create.name)?, create.name.name.clone());
        let bound = self.query(&create.body.query)?;
        if self.take_relations().views.iter().any(|used| used.database.key == database.key && used.name.key == name.key)
        {
            return Err(Error::new(
                Code::InvalidDefinition,
                format!("view \"{name}\" cannot be defined in terms of itself"),
            ));
        }
        let columns = renamed(&bound.columns, &create.columns)?;
        let outputs: Vec<_> = bound.columns.fields().iter().map(|field| quote_identifier(field.name())).collect();
        let can_be_named = outputs.iter().collect::<HashSet<_>>().len() == outputs.len();
        // What `*` means is fixed now, or ALTER TABLE would move values under the wrong names.
        let query = if can_be_named && has_wildcard(&create.body.query.body) {
            let body = if create.body.locks.is_empty() { create.text.clone() } else { create.body.query.to_string() };
            let locks: String = create.body.locks.iter().map(locking).collect();
            format!("{locks}SELECT {} FROM (\n{body}\n) AS {}", outputs.join(", "), quote_identifier(&name.key))
        } else {
            create.text.clone()
        };
        Ok(ViewDef { database, name, columns, query, default_database: self.database.to_owned() })
    }
}

fn has_wildcard(body: &amphora_sql::ast::SetExpr) -> bool {
    use amphora_sql::ast::{SelectItem, SetExpr};
    match body {
        SetExpr::Select(select) => select
            .projection
            .iter()
            .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))),
        SetExpr::Query(query) => has_wildcard(&query.body),
        SetExpr::SetOperation { left, right, .. } => has_wildcard(left) || has_wildcard(right),
        _ => false,
    }
}

fn locking(lock: &Locking) -> String {
    let target = match &lock.target {
        LockTarget::Rows => "ROW".to_owned(),
        LockTarget::Table(table) => {
            let parts: Vec<_> =
                table.database.iter().chain([&table.name]).map(|part| quote_identifier(&part.key)).collect();
            format!("TABLE {}", parts.join("."))
        }
    };
    let mode = format!("{:?}", lock.mode).to_uppercase();
    format!("LOCKING {target} FOR {mode}{} ", if lock.nowait { " NOWAIT" } else { "" })
}
