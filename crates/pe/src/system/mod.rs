//! The views of the DBC database.

mod activity;
mod dictionary;

use std::sync::Arc;

use amphora_catalog::Catalog;
use amphora_core::{Error, Result, SqlType};
use amphora_functions::to_error;
use amphora_planner::case_blind;
use amphora_storage::TableStatistics;
use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::ScalarValue;

use crate::Engine;

/// Values of any type that can be cast to their column's.
pub(crate) type Row = Vec<ScalarValue>;

macro_rules! row {
    ($($value:expr),+ $(,)?) => { vec![$(datafusion::common::ScalarValue::from($value)),+] };
}
pub(crate) use row;

/// What the views are made from.
pub(crate) struct Facts<'a> {
    pub engine: &'a Engine,
    pub catalog: &'a Catalog,
    /// For each AMP, each of the catalog's tables.
    pub sizes: Vec<Vec<TableStatistics>>,
}

pub(crate) struct View {
    name: &'static str,
    columns: &'static [(&'static str, Kind)],
    pub needs_sizes: bool,
    rows: fn(&Facts) -> Vec<Row>,
}

#[derive(Clone, Copy)]
enum Kind {
    /// Text that is matched in any letter case.
    Name,
    Of(SqlType),
}

const TEXT: Kind = Kind::Of(SqlType::Text);
const INTEGER: Kind = Kind::Of(SqlType::Integer);
const BIGINT: Kind = Kind::Of(SqlType::BigInt);

pub(crate) fn view(name: &str) -> Result<&'static View> {
    let found = dictionary::VIEWS.iter().chain(activity::VIEWS).find(|view| view.name == name);
    found.ok_or_else(|| Error::internal(format_args!("there is no system view \"{name}\"")))
}

pub(crate) fn schema(name: &str) -> Option<SchemaRef> {
    view(name).ok().map(View::schema)
}

impl View {
    const fn new(name: &'static str, columns: &'static [(&'static str, Kind)], rows: fn(&Facts) -> Vec<Row>) -> Self {
        Self { name, columns, needs_sizes: false, rows }
    }

    pub fn rows(&self, facts: &Facts) -> Result<RecordBatch> {
        batch(self.schema(), (self.rows)(facts))
    }

    fn schema(&self) -> SchemaRef {
        let fields = self.columns.iter().map(|(name, kind)| match kind {
            Kind::Name => case_blind(name),
            Kind::Of(sql_type) => sql_type.field(*name, true),
        });
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}

pub(crate) fn batch(schema: SchemaRef, rows: Vec<Row>) -> Result<RecordBatch> {
    if rows.is_empty() {
        return Ok(RecordBatch::new_empty(schema));
    }
    let columns = schema.fields().iter().enumerate().map(|(position, field)| {
        let values = ScalarValue::iter_to_array(rows.iter().map(|row| row[position].clone())).map_err(to_error)?;
        Ok(arrow::compute::cast(&values, field.data_type())?)
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}
