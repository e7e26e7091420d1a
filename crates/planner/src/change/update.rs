//! Plans UPDATE and DELETE. An update deletes the old row and inserts a new one, wherever that belongs.

use amphora_core::{ROW_ID_COLUMNS, Result};
use amphora_exec::write::{Repeats, Shape};
use amphora_functions::to_error;
use amphora_sql::{Assignment, Delete, Update};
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

    pub fn delete(&self, delete: &Delete) -> Result<ChangePlan> {
        let table = self.table(&delete.target.table)?;
        let from = TargetTable::new(&table, &delete.target)?;
        let bound = self.query(&*select(from.row_id(), from.beside(&delete.using), delete.filter.clone())?)?;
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
