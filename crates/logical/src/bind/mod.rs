//! From a syntax tree to a typed DataFusion plan, by PostgreSQL's rules for names and types.
//!
//! DataFusion's own SQL planner knows a column by the text of its expression, allows no two of one name, and passes over
//! clauses that it lacks. Here the names that users write live only in a [`Scope`]. In the plan every column has a name
//! of its own: a table's are qualified by a number and its alias, and a computed one is `label#number`.
//!
//! Views and WITH queries are bound afresh at each use. Whatever can be said with joins, windows and grouping sets is
//! written out with those. Subqueries are left in their expressions, for the optimizer.

mod call;
mod expr;
mod from;
mod group;
mod join;
mod label;
mod literal;
mod parameters;
mod partition;
mod query;
mod rows;
mod scope;
mod select;
mod set;
mod subquery;
mod window;
mod with;

use std::sync::Arc;

use amphora_core::{Code, Error, MAX_COLUMNS, Result, ViewDef, Wildcards};
use amphora_functions::{Operand, to_error};
use amphora_sql::ast;
use arrow::datatypes::Schema;
use datafusion::common::{Column, DFSchema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;

use self::parameters::Inferred;
use self::partition::PartitionColumns;
pub use self::partition::{bind_level, bind_range_specs, bind_ranges};
use self::rows::Named;
use self::scope::{Clause, Level, Scope};
use self::with::WithQuery;
use crate::{BoundQuery, Parameters, Relation, Relations, Target};

/// Views and WITH queries are expanded at each use, so a short text can describe an enormous plan.
const MAX_EXPANDED_QUERIES: usize = 10_000;
const MAX_EXPANDED_NODES: usize = 4_000_000;
/// Nesting what is repeated doubles an expression at each level.
const MAX_REPEATED_NODES: usize = 10_000;

struct Binder<'a> {
    relations: &'a dyn Relations,
    parameters: Parameters<'a>,
    state: &'a SessionState,
    /// The queries that are being bound, outermost first.
    levels: Vec<Level>,
    /// The WITH queries in sight, outermost first.
    with: Vec<WithQuery>,
    /// The views that are being bound, outermost first.
    views: Vec<Arc<ViewDef>>,
    wildcards: Wildcards,
    /// Each reference to a column of an enclosing query, with that query's level.
    outer_references: Vec<(usize, Expr)>,
    partition_columns: PartitionColumns,
    highest_parameter: usize,
    /// Expressions with placeholders for which the plan has no place.
    left_out: Vec<Expr>,
    names_made: usize,
    queries: usize,
    nodes: usize,
}

/// Resolves a query's names and types, with an assignment cast to `targets[i]` on each output column that has one.
/// The caller checks the number of columns.
pub fn bind_query_into(
    query: &ast::Query,
    targets: &[Option<Target>],
    relations: &dyn Relations,
    parameters: Parameters,
    state: &SessionState,
) -> Result<BoundQuery> {
    let mut binder = Binder::new(relations, parameters, state);
    let mut rows = match binder.query_into(query, targets) {
        Err(_) if binder.partition_columns == PartitionColumns::Missed => {
            binder =
                Binder { partition_columns: PartitionColumns::Present, ..Binder::new(relations, parameters, state) };
            binder.query_into(query, targets)?
        }
        rows => rows?,
    };
    let values =
        rows.columns.into_iter().enumerate().map(|(position, Named { name, value })| {
            Ok(Named { name, value: assigned(value, targets.get(position))? })
        });
    rows.columns = values.collect::<Result<_>>()?;
    let rows = binder.output(rows)?;
    let fields = rows.columns.iter().map(|column| column.value.field().as_ref().clone().with_name(&column.name));
    let columns = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let parameters = match parameters {
        Parameters::Values(values) => values.iter().map(|value| value.field.clone()).collect(),
        Parameters::Declared(declared) => match binder.infer_parameters(&rows.plan, declared)? {
            Inferred::Throughout(fields) => fields,
            Inferred::InPart(fields) => {
                let declared: Vec<_> = fields.into_iter().map(Some).collect();
                return bind_query_into(query, targets, relations, Parameters::Declared(&declared), state);
            }
        },
    };
    Ok(BoundQuery { plan: Arc::unwrap_or_clone(rows.plan), columns, parameters, wildcards: binder.wildcards })
}

/// Binds a default or a check over a table's columns. It must be simplified before it runs.
pub fn bind_expr(expr: &ast::Expr, schema: &DFSchema, state: &SessionState) -> Result<Expr> {
    let mut binder = Binder::new(&NoRelations, Parameters::Values(&[]), state);
    let scope = Scope::of_columns(Named::all(schema));
    Ok(binder.within(scope, Clause::plain("a default or a check"), |binder| binder.expr(expr))?.expr)
}

struct NoRelations;

impl Relations for NoRelations {
    fn resolve(&self, _: &[String], _: Option<&str>) -> Result<Relation> {
        Err(Error::unsupported("a subquery in a default or a check"))
    }
}

fn assigned(value: Operand, target: Option<&Option<Target>>) -> Result<Operand> {
    let Some(Some(target)) = target else { return Ok(value) };
    value.assign(target.sql_type).map_err(|error| error.within(format_args!("column \"{}\"", target.name)))
}

impl<'a> Binder<'a> {
    fn new(relations: &'a dyn Relations, parameters: Parameters<'a>, state: &'a SessionState) -> Self {
        Self {
            relations,
            parameters,
            state,
            levels: Vec::new(),
            with: Vec::new(),
            views: Vec::new(),
            wildcards: Wildcards::new(),
            outer_references: Vec::new(),
            partition_columns: PartitionColumns::Absent,
            highest_parameter: 0,
            left_out: Vec::new(),
            names_made: 0,
            queries: 0,
            nodes: 0,
        }
    }

    fn next_number(&mut self) -> usize {
        self.names_made += 1;
        self.names_made
    }

    fn new_column(&mut self, label: &str) -> Column {
        Column::new_unqualified(format!("{label}#{}", self.next_number()))
    }

    /// Binds an operand that will stand in the plan more than once, as that of BETWEEN does.
    fn repeated(&mut self, operand: &ast::Expr, times: usize) -> Result<Operand> {
        let before = self.nodes;
        let value = self.expr(operand)?;
        self.repeat(self.nodes - before, times)?;
        Ok(value)
    }

    fn repeat(&mut self, nodes: usize, times: usize) -> Result<()> {
        if nodes > MAX_REPEATED_NODES {
            let hint = "Nest COALESCE, NULLIF, BETWEEN or rows less deeply, or compute the inner value in a subquery.";
            return Err(Error::new(Code::TooComplex, "expression is too complex").with_hint(hint));
        }
        self.spend(0, nodes * times.saturating_sub(1))
    }

    /// Counts work against the limits on a statement's size.
    fn spend(&mut self, queries: usize, nodes: usize) -> Result<()> {
        self.queries += queries;
        self.nodes += nodes;
        if self.queries <= MAX_EXPANDED_QUERIES && self.nodes <= MAX_EXPANDED_NODES {
            return Ok(());
        }
        Err(Error::new(Code::TooComplex, "query is too complex").with_detail(format!(
            "With its views and WITH queries written out, it may have {MAX_EXPANDED_QUERIES} queries and \
             {MAX_EXPANDED_NODES} columns, values and operators."
        )))
    }
}

fn key(ident: &ast::Ident) -> String {
    amphora_sql::name(ident).key
}

fn keys(name: &ast::ObjectName) -> Result<Vec<String>> {
    let part = |part: &ast::ObjectNamePart| part.as_ident().map(key).ok_or_else(|| Error::unsupported(part));
    name.0.iter().map(part).collect()
}

fn refuse(present: bool, feature: &str) -> Result<()> {
    if present { Err(Error::unsupported(feature)) } else { Ok(()) }
}

/// Refuses a construct by quoting its start.
fn unsupported_syntax(syntax: &dyn std::fmt::Display) -> Error {
    const QUOTED_CHARS: usize = 80;
    Error::unsupported(format_args!("\"{:.QUOTED_CHARS$}\"", syntax.to_string().trim()))
}

/// A statement's own select list may hold a table's columns several times over, as MERGE's does.
fn check_width(columns: usize) -> Result<()> {
    const MAX_LIST: usize = 4 * MAX_COLUMNS;
    if columns > MAX_LIST {
        return Err(Error::new(Code::TooManyColumns, format!("a select list can have at most {MAX_LIST} entries")));
    }
    Ok(())
}

/// Shortens the conversion of DataFusion's errors.
trait Built<T> {
    fn built(self) -> Result<T>;
}

impl<T> Built<T> for datafusion::error::Result<T> {
    fn built(self) -> Result<T> {
        self.map_err(to_error)
    }
}
