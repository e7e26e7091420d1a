//! Plans UPDATE and DELETE. An update deletes the old row and inserts a new one, wherever that belongs.

use amphora_core::{ROW_ID_COLUMNS, Result};
use amphora_exec::write::{Repeats, Shape};
use amphora_functions::to_error;
use amphora_sql::{Assignment, Delete, TableName, Update};
use datafusion::common::tree_node::TreeNode;

use super::syntax::{TargetTable, select};
use super::*;

impl Planner<'_> {
    pub fn update(&self, update: &Update) -> Result<ChangePlan> {
        let table = self.table(&update.target.table)?;
        let from = TargetTable::new(&table, &update.target)?;
        let (mut values, mut targets) = (from.row_id(), vec![None; ROW_ID_COLUMNS + table.columns.len()]);
        values.extend(table.columns.iter().map(|column| from.column(&column.name.key)));
        let mut generates_identities = false;
        for Assignment { column, value } in &update.assignments {
            let position = position(&table, column)?;
            let column = &table.columns[position];
            values[ROW_ID_COLUMNS + position] = value_or_default(column, value.as_ref())?;
            targets[ROW_ID_COLUMNS + position] = target(column);
            generates_identities |= value.is_none() && column.identity.is_some();
        }
        values.extend(from.unique_keys(&table));
        let bound = self.query_into(&*select(values, from.beside(&update.from), update.filter.clone())?, &targets)?;
        let write = self.write_plan(&table, Shape::Update, repeats_if_joined(&bound.plan, Repeats::Refused)?)?;
        Ok(ChangePlan {
            table,
            write,
            rows: ChangeRows::Query(bound.plan),
            generates_identities,
            parameters: bound.parameters,
        })
    }

    /// The entries of a unique secondary index, for the rows that a table has already.
    pub fn fill_index(&self, name: &TableName, number: u16) -> Result<ChangePlan> {
        let mut only_this = TableDef { checks: Vec::new(), ..TableDef::clone(&*self.table(name)?) };
        only_this.indexes.retain(|index| index.number == number);
        let from = TargetTable::new(&only_this, &amphora_sql::Target { table: name.clone(), alias: None })?;
        let values = from.row_id().into_iter().chain(from.unique_keys(&only_this)).collect();
        Ok(ChangePlan {
            table: self.table(name)?,
            write: self.write_plan(&only_this, Shape::FillIndex, Repeats::Impossible)?,
            rows: ChangeRows::Query(self.query(&*select(values, from.beside(&[]), None)?)?.plan),
            generates_identities: false,
            parameters: Vec::new(),
        })
    }

    pub fn delete(&self, delete: &Delete) -> Result<ChangePlan> {
        let table = self.table(&delete.target.table)?;
        let from = TargetTable::new(&table, &delete.target)?;
        let values = from.row_id().into_iter().chain(from.unique_keys(&table)).collect();
        let bound = self.query(&*select(values, from.beside(&delete.using), delete.filter.clone())?)?;
        let write = self.write_plan(&table, Shape::Delete, repeats_if_joined(&bound.plan, Repeats::Ignored)?)?;
        Ok(ChangePlan {
            table,
            write,
            rows: ChangeRows::Query(bound.plan),
            generates_identities: false,
            parameters: bound.parameters,
        })
    }
}

fn repeats_if_joined(plan: &LogicalPlan, then: Repeats) -> Result<Repeats> {
    let multiplies = plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_) | LogicalPlan::Unnest(_))));
    Ok(if multiplies.map_err(to_error)? { then } else { Repeats::Impossible })
}
