//! CHECK TABLE. Each AMP checks its own rows. Equal keys hash alike, so if every row is where it belongs and no AMP
//! has a duplicate, the cluster has none.

use std::sync::Arc;

use amphora_core::{Result, SqlType};
use amphora_exec::bynet::{Findings, Inspection};
use amphora_sql::TableName;
use arrow::datatypes::{Schema, SchemaRef};

use super::{Product, Run};
use crate::system::{batch, row};

pub(crate) fn check_columns() -> SchemaRef {
    let columns = [
        ("table_name", SqlType::Text),
        ("amp", SqlType::Integer),
        ("rows", SqlType::BigInt),
        ("problem", SqlType::Text),
    ];
    Arc::new(Schema::new(columns.map(|(name, sql_type)| sql_type.field(name, true)).to_vec()))
}

impl Run {
    /// One row for each table and AMP, or one for each problem there.
    pub(super) async fn check(&mut self, name: Option<&TableName>) -> Result<Product> {
        let _turn = self.watch.take_turn(&self.engine.heavy_statements).await?;
        let (snapshot, catalog) = self.snapshot()?;
        let tables = match name {
            Some(name) => vec![self.planner(&catalog).table(name)?],
            None => catalog.tables().cloned().collect(),
        };
        let mut rows = Vec::new();
        for table in tables {
            let routes = self.routes(table.map.amps().collect()).await?;
            let check = |view| Inspection::Check { view, layout: table.layout(), map: table.map.clone() };
            let findings: Vec<Findings> = self.inspect(&routes, &snapshot, check).await?;
            for (route, Findings { rows: count, problems }) in routes.iter().zip(findings) {
                let is_sound = problems.is_empty();
                let problems = problems.iter().map(|problem| Some(problem.as_str())).chain(is_sound.then_some(None));
                rows.extend(problems.map(|problem| row![table.qualified_name(), route.amp.0, count, problem]));
            }
        }
        Ok(Product::ready(batch(check_columns(), rows)?, "CHECK TABLE"))
    }
}
