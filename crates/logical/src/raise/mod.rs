//! From DataFusion's form of a plan to ours. Subqueries are decorrelated on the way.

mod grouping;
mod scope;

use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use amphora_functions::to_error;
use arrow::datatypes::Field;
use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{self as df, Distinct, Expr, LogicalPlan, TableProviderFilterPushDown, lit};
use recursive::recursive;
use scope::{Inputs, Scope, has_subquery};

use crate::FactsOf;
use crate::decorrelate::apply;
use crate::plan::expr::{self, conjuncts, not_distinct};
use crate::plan::{Col, Columns, Definitions, JoinKind, Op, Plan, Recursion, Scan, Union, both};
use crate::repeated::is_repeated;
use crate::rewrite::prune;

/// A plan, and its column for each field of the node that it was raised from.
type Raised = (Plan, Vec<Col>);

pub struct Raiser<'a> {
    pub columns: Columns,
    table_facts: FactsOf<'a>,
    /// What the enclosing queries offer, outermost first.
    outer: Vec<Scope>,
    /// The position of the outermost of those in which a name has been found.
    reach: usize,
    /// If set, gains the estimated rows of each node, parents first.
    pub rows: Option<Vec<f64>>,
}

impl<'a> Raiser<'a> {
    pub fn new(table_facts: FactsOf<'a>) -> Self {
        Self { columns: Columns::default(), table_facts, outer: Vec::new(), reach: usize::MAX, rows: None }
    }

    pub fn raise(&mut self, plan: &LogicalPlan) -> Result<Raised> {
        self.beside(&Scope::default(), plan)
    }

    fn within(&mut self, outer: Scope, plan: &LogicalPlan) -> Result<Raised> {
        self.outer.push(outer);
        let raised = self.raise(plan);
        self.outer.pop();
        raised
    }

    /// `earlier` is what precedes the plan in its FROM clause, for LATERAL to see.
    #[recursive]
    fn beside(&mut self, earlier: &Scope, plan: &LogicalPlan) -> Result<Raised> {
        let position = self.rows.as_mut().map(|rows| {
            rows.push(0.0);
            rows.len() - 1
        });
        let raised = match plan {
            LogicalPlan::Subquery(lateral) => self.within(earlier.clone(), &lateral.subquery),
            LogicalPlan::Join(join) => self.join(earlier, join),
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::Values(values) => self.values(&values.schema, &values.values),
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => {
                let nulls = empty.schema.fields().iter().map(|field| expr::null(field.data_type()));
                self.values(&empty.schema, &[nulls.collect::<Result<_>>()?])
            }
            LogicalPlan::EmptyRelation(empty) => self.values(&empty.schema, &[]),
            LogicalPlan::Union(_) => self.union(plan, None),
            LogicalPlan::RecursiveQuery(query) => {
                self.union(plan, Some(Recursion { name: query.name.clone(), distinct: query.is_distinct }))
            }
            _ => self.with_one_input(plan),
        }?;
        if let (Some(rows), Some(position)) = (&mut self.rows, position) {
            rows[position] = raised.0.estimate().rows;
        }
        Ok(raised)
    }

    fn with_one_input(&mut self, plan: &LogicalPlan) -> Result<Raised> {
        let [input] = plan.inputs()[..] else { return Err(unknown(plan)) };
        let (below, mut cols) = self.raise(input)?;
        let mut inputs = Inputs { scope: Scope(vec![(input.schema().clone(), cols.clone())]), plans: vec![below] };
        let raised = match plan {
            LogicalPlan::Filter(filter) => self.filter(vec![filter.predicate.clone()], inputs)?,
            LogicalPlan::Projection(projection) => return self.project(&projection.expr, plan.schema(), inputs),
            LogicalPlan::Aggregate(aggregate) => return self.aggregate(aggregate, inputs),
            LogicalPlan::Distinct(Distinct::All(_)) => inputs.into_plan().aggregate(cols.clone(), Vec::new()),
            LogicalPlan::Window(window) => {
                let calls = self.calls(&window.window_expr, plan.schema(), &mut inputs)?;
                cols.extend(calls.iter().map(|(col, _)| *col));
                inputs.into_plan().then(Op::Window(calls))
            }
            LogicalPlan::Unnest(unnest) if unnest.struct_type_columns.is_empty() => {
                let mut lists = Vec::new();
                for (at, _) in &unnest.list_type_columns {
                    let element = self.column(plan.schema().field(*at))?;
                    lists.push((element, std::mem::replace(&mut cols[*at], element)));
                }
                inputs.into_plan().then(Op::Unnest(lists))
            }
            LogicalPlan::Sort(sort) => {
                let keys = self.sort_keys(&sort.expr, &mut inputs)?;
                let sorted = inputs.into_plan().then(Op::Sort(keys));
                match sort.fetch {
                    Some(rows) => {
                        sorted.then(Op::Limit { skip: None, fetch: Some(lit(i64::try_from(rows).unwrap_or(i64::MAX))) })
                    }
                    None => sorted,
                }
            }
            LogicalPlan::Limit(limit) => {
                let (skip, fetch) = (limit.skip.as_deref().cloned(), limit.fetch.as_deref().cloned());
                inputs.into_plan().then(Op::Limit { skip, fetch })
            }
            LogicalPlan::Extension(mark) => match is_repeated(mark).ok_or_else(|| unknown(plan))? {
                true => prune(inputs.into_plan(), &cols.iter().copied().collect()).settled(),
                false => inputs.into_plan(),
            },
            _ => return Err(unknown(plan)),
        };
        Ok((raised, cols))
    }

    fn project(&mut self, values: &[Expr], schema: &DFSchema, mut inputs: Inputs) -> Result<Raised> {
        let mut definitions = Vec::new();
        let outputs = values.iter().zip(schema.fields());
        let cols = outputs
            .map(|(value, field)| self.define(value, field, &mut inputs, &mut definitions))
            .collect::<Result<_>>()?;
        Ok((inputs.into_plan().map(definitions), cols))
    }

    fn column(&mut self, field: &Field) -> Result<Col> {
        // Lowering made the label unique by adding a number.
        let label = field.name().split_once('#').map_or(field.name().as_str(), |(label, _)| label);
        self.columns.add(label, field)
    }

    fn define(
        &mut self,
        value: &Expr,
        field: &Field,
        inputs: &mut Inputs,
        definitions: &mut Definitions,
    ) -> Result<Col> {
        let value = self.expr(value, inputs)?;
        if let Some(col) = Col::of(&value).filter(|col| inputs.plans[0].columns().contains(*col)) {
            return Ok(col);
        }
        let col = self.column(field)?;
        definitions.push((col, value));
        Ok(col)
    }

    /// Calls whose results are the schema's last fields.
    fn calls(&mut self, calls: &[Expr], schema: &DFSchema, inputs: &mut Inputs) -> Result<Definitions> {
        let fields = &schema.fields()[schema.fields().len() - calls.len()..];
        calls.iter().zip(fields).map(|(call, field)| Ok((self.column(field)?, self.expr(call, inputs)?))).collect()
    }

    fn values(&mut self, schema: &DFSchema, rows: &[Vec<Expr>]) -> Result<Raised> {
        let columns: Vec<Col> = schema.fields().iter().map(|field| self.column(field)).collect::<Result<_>>()?;
        if rows.iter().flatten().any(|value| has_subquery(value) || value.contains_outer()) {
            let rows = rows.iter().map(|row| self.project(row, schema, no_inputs())).collect::<Result<_>>()?;
            return Ok(union_of(rows, columns, None));
        }
        let unaliased = |row: &Vec<Expr>| row.iter().map(|value| value.clone().unalias()).collect();
        Ok((
            Plan::new(Op::Values { columns: columns.clone(), rows: rows.iter().map(unaliased).collect() }, Vec::new()),
            columns,
        ))
    }

    fn scan(&mut self, scan: &df::TableScan) -> Result<Raised> {
        let table = source_as_provider(&scan.source).map_err(to_error)?;
        let schema = table.schema();
        let mut positions = scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let shown = positions.len();

        // A filter that the table applies only roughly is repeated above it.
        let support = table.supports_filters_pushdown(&scan.filters.iter().collect::<Vec<_>>()).map_err(to_error)?;
        let exact =
            scan.filters.iter().zip(support).filter(|(_, support)| *support == TableProviderFilterPushDown::Exact);
        let exact: Vec<&Expr> = exact.map(|(filter, _)| filter).collect();
        for column in exact.iter().flat_map(|filter| filter.column_refs()) {
            let position = schema.index_of(&column.name)?;
            if !positions.contains(&position) {
                positions.push(position);
            }
        }
        let mut cols: Vec<Col> = positions.iter().map(|at| self.column(schema.field(*at))).collect::<Result<_>>()?;
        let mut conditions = Vec::new();
        if !exact.is_empty() {
            let read = DFSchema::try_from_qualified_schema(scan.table_name.clone(), &schema.project(&positions)?)
                .map_err(to_error)?;
            let mut inputs = Inputs { scope: Scope(vec![(Arc::new(read), cols.clone())]), ..no_inputs() };
            conditions = exact.into_iter().map(|filter| self.expr(filter, &mut inputs)).collect::<Result<_>>()?;
        }
        // Binding made the alias unique by putting a number first.
        let alias = scan.table_name.table();
        let scan = Scan {
            alias: alias.split_once('.').map_or(alias, |(_, alias)| alias).to_owned(),
            facts: (self.table_facts)(table.as_ref()),
            table,
            columns: cols.iter().copied().zip(positions).collect(),
        };
        cols.truncate(shown);
        Ok((Plan::new(Op::Scan(scan), Vec::new()).filter(conditions), cols))
    }

    fn join(&mut self, earlier: &Scope, join: &df::Join) -> Result<Raised> {
        let (left, left_cols) = self.beside(earlier, &join.left)?;
        let left_scope = (join.left.schema().clone(), left_cols.clone());
        let (right, right_cols) =
            self.beside(&Scope([std::slice::from_ref(&left_scope), &earlier.0].concat()), &join.right)?;
        let scope = Scope(vec![left_scope, (join.right.schema().clone(), right_cols.clone())]);
        let equal = |(a, b): (Expr, Expr)| match join.null_equality {
            _ if join.null_aware => a.eq(b).is_not_false(),
            NullEquality::NullEqualsNothing => a.eq(b),
            NullEquality::NullEqualsNull => not_distinct(a, b),
        };
        let on: Vec<Expr> =
            join.on.iter().cloned().map(equal).chain(join.filter.clone().into_iter().flat_map(conjuncts)).collect();

        use JoinType::*;
        let (kind, mut cols) = match join.join_type {
            Inner => (JoinKind::Inner, [left_cols, right_cols].concat()),
            Left | Right => (JoinKind::Left, [left_cols, right_cols].concat()),
            Full => (JoinKind::Full, [left_cols, right_cols].concat()),
            LeftSemi | LeftMark => (JoinKind::Semi, left_cols),
            RightSemi | RightMark => (JoinKind::Semi, right_cols),
            LeftAnti => (JoinKind::Anti, left_cols),
            RightAnti => (JoinKind::Anti, right_cols),
        };
        let kind = match join.join_type {
            LeftMark | RightMark => {
                let mark = self.column(join.schema.field(cols.len()))?;
                cols.push(mark);
                JoinKind::Mark(mark)
            }
            _ => kind,
        };
        let flipped = matches!(join.join_type, Right | RightSemi | RightAnti | RightMark);
        if (flipped || kind == JoinKind::Full) && right.reads(left.columns()) {
            return Err(Error::new(Code::InvalidColumnReference, "a LATERAL reference needs an INNER or LEFT join"));
        }
        let mut inputs = Inputs { scope, plans: if flipped { vec![right, left] } else { vec![left, right] } };
        let (late, on): (Vec<_>, Vec<_>) =
            on.into_iter().partition(|test| kind == JoinKind::Inner && has_subquery(test));
        let on = on.iter().map(|condition| self.condition(condition, &mut inputs)).collect::<Result<_>>()?;
        let (left, right) = both(inputs.plans);
        inputs.plans = vec![apply(left, kind, right, on, &mut self.columns)?];
        Ok((self.filter(late, inputs)?, cols))
    }

    fn union(&mut self, plan: &LogicalPlan, recursion: Option<Recursion>) -> Result<Raised> {
        let inputs = plan.inputs().into_iter().map(|input| self.raise(input)).collect::<Result<_>>()?;
        let columns = plan.schema().fields().iter().map(|field| self.column(field)).collect::<Result<_>>()?;
        Ok(union_of(inputs, columns, recursion))
    }
}

fn union_of(inputs: Vec<Raised>, columns: Vec<Col>, recursion: Option<Recursion>) -> Raised {
    let (inputs, sources) = inputs.into_iter().unzip();
    (Plan::new(Op::Union(Union { columns: columns.clone(), sources, recursion }), inputs), columns)
}

fn no_inputs() -> Inputs {
    Inputs { scope: Scope::default(), plans: vec![Plan::unit()] }
}

fn unknown(plan: &LogicalPlan) -> Error {
    Error::internal(format!("cannot optimize {}", plan.display()))
}
