//! Says what a statement takes and gives, without running it.

use std::sync::Arc;

use amphora_core::{Result, SqlType};
use amphora_logical::Parameters;
use amphora_planner::Planner;
use amphora_sql::{Parsed, Statement, TableBody};
use arrow::datatypes::{FieldRef, SchemaRef};

use super::Session;
use super::options::shown_columns;
use crate::run::{check_columns, explain_columns, index_columns};
use crate::system;

pub struct Description {
    /// From `$1` on.
    pub parameters: Vec<FieldRef>,
    /// None if it returns no rows.
    pub columns: Option<SchemaRef>,
}

impl Session {
    /// A parameter that has no `declared` type takes the one that its place implies.
    pub async fn describe(&mut self, parsed: &Arc<Parsed>, declared: &[Option<FieldRef>]) -> Result<Description> {
        self.check_not_failed(&parsed.statement)?;
        let (catalog, database) = (self.catalog()?, self.settings.get("search_path").to_owned());
        let (engine, parsed, declared) = (self.engine.clone(), parsed.clone(), declared.to_vec());
        let described = async move {
            let planner =
                Planner::new(&catalog, &database, &engine.state, system::schema, Parameters::Declared(&declared));
            describe(&planner, &parsed.statement)
        };
        self.engine.node.compute(described).await
    }
}

fn describe(planner: &Planner, statement: &Statement) -> Result<Description> {
    let (parameters, columns) = match statement {
        Statement::Query(select) => {
            planner.query(&select.query).map(|bound| (bound.parameters, Some(bound.columns)))?
        }
        Statement::Insert(insert) => (planner.insert(insert)?.parameters, None),
        Statement::Update(update) => (planner.update(update)?.parameters, None),
        Statement::Delete(delete) => (planner.delete(delete)?.parameters, None),
        Statement::Merge(merge) => (planner.merge(merge)?.parameters, None),
        Statement::Upsert(upsert) => {
            (most_telling(planner.update(&upsert.update)?.parameters, planner.insert(&upsert.insert)?.parameters), None)
        }
        Statement::WriteDirectory { source, .. } => (planner.query(&source.query)?.parameters, None),
        Statement::CopyTo(copy) => (planner.query(&copy.source.query)?.parameters, None),
        Statement::CreateTable(create) if let TableBody::Query { source, .. } = &create.body => {
            (planner.query(&source.query)?.parameters, None)
        }
        Statement::Explain { statement, .. } => (describe(planner, statement)?.parameters, Some(explain_columns())),
        Statement::Show { name } => (Vec::new(), Some(shown_columns(Some(name))?)),
        Statement::ShowAll => (Vec::new(), Some(shown_columns(None)?)),
        Statement::ShowIndex(_) => (Vec::new(), Some(index_columns())),
        Statement::Check { .. } => (Vec::new(), Some(check_columns())),
        _ => (Vec::new(), None),
    };
    Ok(Description { parameters, columns })
}

/// Joins what two halves of a statement imply. Each takes a parameter that it does not use for text.
fn most_telling(mut first: Vec<FieldRef>, second: Vec<FieldRef>) -> Vec<FieldRef> {
    for (position, field) in second.into_iter().enumerate() {
        match first.get_mut(position) {
            Some(known) if SqlType::of_field(known).is_none_or(|known| known == SqlType::Text) => *known = field,
            Some(_) => {}
            None => first.push(field),
        }
    }
    first
}
