//! Plans INSERT.

use std::sync::Arc;

use amphora_core::{Result, TableDef};
use amphora_exec::write::{Repeats, Shape};
use amphora_logical::Parameters;
use amphora_sql::{Insert, InsertSource, ast};
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::logical_expr::Expr;

use super::values::constant_column;
use super::*;

type Row = Vec<Option<ast::Expr>>;

impl Planner<'_> {
    pub fn insert(&self, insert: &Insert) -> Result<ChangePlan> {
        let table = self.table(&insert.table)?;
        let (rows, parameters) = match &insert.source {
            InsertSource::DefaultValues => self.values(&table, &[], &[Vec::new()])?,
            InsertSource::Values(rows) => self.values(&table, &insert.columns, rows)?,
            InsertSource::Query(query) => {
                let (rows, given, parameters) = self.selected(&table, &insert.columns, query)?;
                given.iter().try_for_each(|position| check_assignable(&table.columns[*position]))?;
                (rows, parameters)
            }
        };
        let write = self.write_plan(&table, Shape::Insert, Repeats::Impossible)?;
        Ok(ChangePlan { generates_identities: has_identity(&table), table, write, rows, parameters })
    }

    fn values(&self, table: &Arc<TableDef>, names: &[Name], rows: &[Row]) -> Result<(ChangeRows, Vec<FieldRef>)> {
        let given = insert_positions(table, names, rows.first().map_or(0, Vec::len))?;
        let columns = || given.iter().map(|position| &table.columns[*position]);
        for (at, column) in columns().enumerate() {
            if rows.iter().any(|row| row[at].is_some()) {
                check_assignable(column)?;
            }
        }
        let constants = match self.parameters {
            Parameters::Values(parameters) => {
                let constant = |(at, column)| {
                    constant_column(
                        rows.iter().map(move |row: &Row| row.get(at).and_then(Option::as_ref)),
                        column,
                        parameters,
                    )
                };
                columns().enumerate().map(constant).collect::<Option<Result<Vec<_>>>>()
            }
            Parameters::Declared(_) => given.is_empty().then(|| Ok(Vec::new())),
        };
        if let Some(constants) = constants {
            let fields: Vec<Field> = columns().map(|column| column.field().with_nullable(true)).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), constants?, &options)?;
            return Ok((ChangeRows::Ready(self.filler(table, &given)?.fill(&batch, &given)?), Vec::new()));
        }
        let complete =
            |row: &Row| columns().zip(row).map(|(column, cell)| value_or_default(column, cell.as_ref())).collect();
        let mut rows: Vec<Vec<_>> = rows.iter().map(complete).collect::<Result<_>>()?;
        // A select list may hold subqueries, which DataFusion's VALUES cannot.
        let query =
            if rows.len() == 1 { syntax::select(rows.remove(0), Vec::new(), None)? } else { syntax::values(rows)? };
        let (rows, _, parameters) = self.selected(table, names, &query)?;
        Ok((rows, parameters))
    }

    /// Also gives the positions of the columns that the query fills.
    fn selected(
        &self,
        table: &TableDef,
        names: &[Name],
        query: &ast::Query,
    ) -> Result<(ChangeRows, Vec<usize>, Vec<FieldRef>)> {
        let targets: Vec<_> =
            positions(table, names)?.into_iter().map(|position| target(&table.columns[position])).collect();
        let bound = self.query_into(query, &targets)?;
        let outputs = bound.plan.schema().columns();
        let given = insert_positions(table, names, outputs.len())?;
        check_omitted(table, &given)?;
        let value = |(position, column)| match given.iter().position(|given| *given == position) {
            Some(output) => Ok(Expr::Column(outputs[output].clone())),
            None => self.default_of(column),
        };
        let values = table.columns.iter().enumerate().map(value).collect::<Result<_>>()?;
        Ok((ChangeRows::Query(project(bound.plan, values)?), given, bound.parameters))
    }
}
