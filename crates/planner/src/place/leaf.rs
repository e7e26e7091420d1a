//! Places the reading of a table.

use std::sync::Arc;

use amphora_core::{AmpId, ROW_ID_COLUMNS, Result, RowHash, TableDef};
use amphora_exec::{Lookup, PhysicalExpr, Plan, Site, Source, SourceExec};
use amphora_functions::to_error;
use datafusion::catalog::TableProvider;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;

use super::lower::lower;
use super::spread::Spread;
use super::{Placer, Rows};
use crate::explain::about_rows;
use crate::{StoredTable, SystemView, access};

impl Placer<'_> {
    pub(super) async fn scan(&mut self, node: &LogicalPlan, scan: &TableScan, filter: Option<&Expr>) -> Result<Rows> {
        let Some(table) = StoredTable::of_scan(scan) else { return self.made_on_the_pe(node, scan).await };
        let def = &table.def;
        let wanted = scan.projection.clone().unwrap_or_else(|| (0..table.schema().fields().len()).collect());
        let (read, positions) = table.read(&wanted);
        let row_id = (0..ROW_ID_COLUMNS).filter(|_| read.with_row_ids);
        let fetched: Vec<_> = row_id.chain(wanted.iter().copied().filter(|at| *at >= table.first_column())).collect();
        let filters = filter.map_or(&scan.filters[..], std::slice::from_ref);

        let (source, site, spread, step) = match access::key_hashes(def, filters)? {
            Some(hashes) => {
                let hashes = access::by_owner(hashes, &def.map);
                self.looked_up.extend(hashes.iter().map(|(amp, _)| amp));
                let step = self.steps.add(|| describe_lookup(def, &hashes));
                (Source::Lookup(Lookup { table: read, hashes }), Site::Pe, None, step)
            }
            None => {
                let key = table.primary_index().into_iter().map(|key| wanted.iter().position(|column| *column == key));
                let spread = Spread::by(key).filter(|_| def.map == *self.map);
                let size = table.statistics().and_then(|statistics| statistics.num_rows.get_value().copied());
                let step = self.steps.add(|| {
                    let size = size.map(|rows| format!(", which has {}", about_rows(rows as f64))).unwrap_or_default();
                    format!("We do an all-AMPs scan of {}{size}.", def.qualified_name())
                });
                (Source::Scan(read, access::ranges(def, filters)), Site::Amps, spread, step)
            }
        };
        let schema = Arc::new(table.schema().project(&fetched)?);
        let mut plan: Plan = Arc::new(SourceExec::new(source, schema.clone(), None));
        if fetched != wanted {
            let column = |at: &usize| {
                let name = schema.field(*at).name();
                (Arc::new(Column::new(name, *at)) as PhysicalExpr, name.clone())
            };
            plan = Arc::new(ProjectionExec::try_new(positions.iter().map(column), plan).map_err(to_error)?);
        }
        Ok(Rows { plan, site, spread, recurs: false, step })
    }

    /// A system view, a table function, or the last round of a recursive query.
    async fn made_on_the_pe(&mut self, node: &LogicalPlan, scan: &TableScan) -> Result<Rows> {
        let provider = source_as_provider(&scan.source).map_err(to_error)?;
        let recurs = provider.is::<CteWorkTable>();
        self.is_heavy |= !provider.is::<SystemView>();
        let step = self.steps.add(|| match recurs {
            true => format!("The PE reads the rows that the last round added to {}.", scan.table_name),
            false => format!("The PE makes the rows of {}.", scan.table_name),
        });
        Ok(Rows { plan: lower(node, Vec::new(), self.state).await?, site: Site::Pe, spread: None, recurs, step })
    }
}

fn describe_lookup(table: &TableDef, hashes: &[(AmpId, Vec<RowHash>)]) -> String {
    let amps: Vec<_> = hashes.iter().map(|(amp, _)| amp.to_string()).collect();
    let (reach, noun) = if amps.len() == 1 { ("single-AMP", "AMP") } else { ("group-AMP", "AMPs") };
    let unique = if table.primary_index.as_ref().is_some_and(|index| index.unique) { "unique " } else { "" };
    let name = table.qualified_name();
    format!("We do a {reach} retrieve from {name} by way of the {unique}primary index, on {noun} {}.", amps.join(", "))
}
