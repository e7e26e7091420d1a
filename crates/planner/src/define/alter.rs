//! ALTER TABLE. No change here rewrites a row, but some have to read them all first.

use std::ops::ControlFlow;

use amphora_core::{Check, Code, Error, IndexKind, Name, Result, TableDef, UniqueOrigin, Uniqueness, Value};
use amphora_functions::to_error;
use amphora_sql::{AlterAction, ColumnSpec, Key, ast, quote_identifier};
use datafusion::logical_expr::Expr;

use super::index::{add_index, key_spec, named};
use super::sql_name;
use super::table::{add_check, add_column};
use crate::Planner;
use crate::change::position;

pub struct Alteration {
    pub table: TableDef,
    /// To be run against the new definition.
    pub validations: Vec<Validation>,
    pub notice: Option<String>,
}

/// A query that must find no row.
pub struct Validation {
    pub query: String,
    pub failure: Error,
}

impl Planner<'_> {
    pub fn alter_table(&self, table: &TableDef, action: &AlterAction) -> Result<Alteration> {
        let mut change = Alteration { table: table.clone(), validations: Vec::new(), notice: None };
        let has_column = |name: &Name| table.position_of(&name.key).is_some();
        let skip = |what: &str, name: &Name, fact: &str| {
            Some(format!("{what} \"{name}\" of table \"{}\" {fact}, skipping", table.name))
        };
        match action {
            AlterAction::AddColumn { column, if_not_exists: true, .. } if has_column(&column.name) => {
                change.notice = skip("column", &column.name, "already exists");
            }
            AlterAction::AddColumn { column, checks, .. } => {
                self.add_column(&mut change, column)?;
                checks.iter().try_for_each(|check| change.add_check(check))?;
            }
            AlterAction::DropColumn { name, if_exists: true } if !has_column(name) => {
                change.notice = skip("column", name, "does not exist");
            }
            AlterAction::DropColumn { name, .. } => change.drop_column(name)?,
            AlterAction::RenameColumn { from, to } => {
                change.table.columns[position(table, from)?].name = to.clone();
                let levels = change.table.partitioning.iter_mut().flat_map(|partitioning| &mut partitioning.levels);
                let conditions = change.table.checks.iter_mut().map(|check| &mut check.condition);
                for text in conditions.chain(levels.map(|level| &mut level.expression)) {
                    if let Some(renamed) = rename_in(text, from, to)? {
                        *text = renamed;
                    }
                }
            }
            AlterAction::AddCheck(check) => change.add_check(check)?,
            AlterAction::AddKey(key) => change.add_key(key)?,
            AlterAction::DropConstraint { name, .. }
                if let Some(position) = named(table, name).filter(|at| table.indexes[*at].storage().is_some()) =>
            {
                change.table.indexes.remove(position);
            }
            AlterAction::DropConstraint { name, if_exists } => {
                let is_named =
                    |candidate: &Option<Name>| candidate.as_ref().is_some_and(|candidate| candidate.key == name.key);
                if table.primary_index.as_ref().is_some_and(|index| is_named(&index.name)) {
                    return Err(Error::unsupported("dropping the primary index"));
                }
                change.table.checks.retain(|check| !is_named(&check.name));
                if change.table.checks.len() == table.checks.len() {
                    let message = format!("constraint \"{name}\" of table \"{}\" does not exist", table.name);
                    change.notice = if *if_exists {
                        skip("constraint", name, "does not exist")
                    } else {
                        Err(Error::new(Code::UndefinedObject, message))?
                    };
                }
            }
        }
        self.check_definition(&change.table)?;
        Ok(change)
    }

    fn add_column(&self, change: &mut Alteration, spec: &ColumnSpec) -> Result<()> {
        if spec.identity.is_some() {
            return Err(Error::unsupported("adding an identity column to an existing table"));
        }
        add_column(&mut change.table, spec);
        let last = change.table.columns.len() - 1;
        let Expr::Literal(fill, _) = self.default_of(&change.table.columns[last])? else {
            return Err(Error::unsupported("adding a column whose default differs from row to row"));
        };
        change.table.columns[last].fill = Value::from_array(&fill.to_array().map_err(to_error)?, 0)?;
        if fill.is_null() && !spec.nullable {
            let message = format!("column \"{}\" of table \"{}\" contains null values", spec.name, change.table.name);
            change.require_none("", Error::new(Code::NullViolation, message).with_hint("Give the column a DEFAULT."));
        }
        Ok(())
    }
}

impl Alteration {
    fn add_check(&mut self, check: &Check) -> Result<()> {
        add_check(&mut self.table, check)?;
        let message =
            format!("check constraint ({}) of table \"{}\" is violated by some row", check.condition, self.table.name);
        self.require_none(&format!("WHERE NOT (\n{}\n)", check.condition), Error::new(Code::CheckViolation, message));
        Ok(())
    }

    fn add_key(&mut self, key: &Key) -> Result<()> {
        let is_primary = |kind: &IndexKind| matches!(kind, IndexKind::Unique { origin: UniqueOrigin::PrimaryKey, .. });
        if key.primary && self.table.indexes.iter().any(|index| is_primary(&index.kind)) {
            return Err(Error::new(Code::InvalidDefinition, "multiple primary keys for a table are not allowed"));
        }
        for name in key.columns.iter().filter(|_| key.primary) {
            let position = position(&self.table, name)?;
            if std::mem::replace(&mut self.table.columns[position].nullable, false) {
                let message = format!("column \"{name}\" of table \"{}\" contains null values", self.table.name);
                self.require_none(
                    &format!("WHERE {} IS NULL", quote_identifier(&name.key)),
                    Error::new(Code::NullViolation, message),
                );
            }
        }
        add_index(&mut self.table, &key_spec(key))
    }

    fn drop_column(&mut self, name: &Name) -> Result<()> {
        let table = &mut self.table;
        let position = position(table, name)?;
        let refusal = format!("cannot drop column \"{name}\" of table \"{}\"", table.name);
        if table.primary_index_positions().contains(&position) {
            return Err(Error::new(Code::IndexedColumn, refusal)
                .with_detail("The column is part of the primary index, which decides where each row is stored.")
                .with_hint("Copy the rows into a table with a different primary index."));
        }
        if let Some(index) = table.indexes.iter().find(|index| index.columns.contains(&table.columns[position].id)) {
            return Err(Error::new(Code::IndexedColumn, refusal)
                .with_detail(format!("The column is part of index {}.", table.index_label(index)))
                .with_hint("Drop the index first."));
        }
        if table.partitioning.as_ref().is_some_and(|by| by.columns.contains(&table.columns[position].id)) {
            return Err(Error::new(Code::IndexedColumn, refusal)
                .with_detail("The table is partitioned by the column.")
                .with_hint("Copy the rows into a table that is partitioned differently."));
        }
        if table.columns.len() == 1 {
            return Err(Error::new(Code::InvalidDefinition, refusal).with_detail("It is the table's only column."));
        }
        table.columns.remove(position);
        for check in std::mem::take(&mut table.checks) {
            if rename_in(&check.condition, name, name)?.is_none() {
                table.checks.push(check);
            }
        }
        if table.uniqueness() == Uniqueness::WholeRow {
            let columns: Vec<_> = table.columns.iter().map(|column| quote_identifier(&column.name.key)).collect();
            let failure =
                Error::new(Code::DuplicateRow, refusal).with_detail("The SET table would be left with duplicate rows.");
            self.require_none(&format!("GROUP BY {} HAVING count(*) > 1", columns.join(", ")), failure);
        }
        Ok(())
    }

    fn require_none(&mut self, clauses: &str, failure: Error) {
        self.validations
            .push(Validation { query: format!("SELECT 1 FROM {} {clauses} LIMIT 1", sql_name(&self.table)), failure });
    }
}

/// The condition with a column renamed, or None if it does not use the column.
fn rename_in(condition: &str, from: &Name, to: &Name) -> Result<Option<String>> {
    let (mut expr, mut is_used) = (amphora_sql::parse_expr(condition)?, false);
    let _ = ast::visit_expressions_mut(&mut expr, |expr| {
        match expr {
            ast::Expr::Identifier(column) if amphora_sql::name(column).key == from.key => {
                (*column, is_used) = (ast::Ident::with_quote('"', &to.key), true);
            }
            // Two signs in a row would be printed as the start of a comment.
            ast::Expr::UnaryOp { expr: operand, .. } if matches!(**operand, ast::Expr::UnaryOp { .. }) => {
                **operand = ast::Expr::Nested(operand.clone());
            }
            // A string would be printed with a pair of quotes in it taken for one. A placeholder is printed as it is.
            ast::Expr::Value(literal) if let ast::Value::SingleQuotedString(text) = &literal.value => {
                literal.value = ast::Value::Placeholder(amphora_sql::quote_literal(text));
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(is_used.then(|| expr.to_string()))
}
