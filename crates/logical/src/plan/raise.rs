//! From DataFusion's form of a plan to ours.

use std::collections::HashMap;

use amphora_core::{Error, Result};
use amphora_functions::to_error;
use arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType, NullEquality, internal_datafusion_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{self as df, Distinct, Expr, GroupingSet, LogicalPlan, TableProviderFilterPushDown, lit};
use recursive::recursive;

use super::expr::{conjuncts, not_distinct};
use super::{Aggregate, Col, Columns, Definitions, GroupingSets, JoinKind, Op, Plan, Recursion, Scan, Union};
use crate::PrimaryIndexes;

/// A plan, and its column for each field of the node that it was raised from.
type Raised = (Plan, Vec<Col>);

pub struct Raiser<'a> {
    pub columns: Columns,
    primary_indexes: PrimaryIndexes<'a>,
    /// If set, gains the estimated rows of each node, parents first.
    pub rows: Option<Vec<f64>>,
}

impl<'a> Raiser<'a> {
    pub fn new(primary_indexes: PrimaryIndexes<'a>) -> Self {
        Self { columns: Columns::default(), primary_indexes, rows: None }
    }

    #[recursive]
    pub fn raise(&mut self, plan: &LogicalPlan) -> Result<Raised> {
        let position = self.rows.as_mut().map(|rows| {
            rows.push(0.0);
            rows.len() - 1
        });
        let raised = self.node(plan)?;
        if let (Some(rows), Some(position)) = (&mut self.rows, position) {
            rows[position] = raised.0.estimate().rows;
        }
        Ok(raised)
    }

    fn node(&mut self, plan: &LogicalPlan) -> Result<Raised> {
        let [input] = plan.inputs()[..] else {
            return match plan {
                LogicalPlan::TableScan(scan) => self.scan(scan),
                LogicalPlan::Values(values) => self.values(&values.schema, values.values.clone()),
                LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => {
                    let nulls = empty.schema.fields().iter().map(|field| super::expr::null(field.data_type()));
                    self.values(&empty.schema, vec![nulls.collect::<Result<_>>()?])
                }
                LogicalPlan::EmptyRelation(empty) => self.values(&empty.schema, Vec::new()),
                LogicalPlan::Join(join) => self.join(join),
                LogicalPlan::Union(_) => self.union(plan, None),
                LogicalPlan::RecursiveQuery(query) => {
                    self.union(plan, Some(Recursion { name: query.name.clone(), distinct: query.is_distinct }))
                }
                _ => Err(unknown(plan)),
            };
        };
        let (below, mut cols) = self.raise(input)?;
        let scope = Scope(vec![(input.schema(), cols.clone())]);
        let raised = match plan {
            LogicalPlan::SubqueryAlias(_) => below,
            LogicalPlan::Filter(filter) => below.filter(conjuncts(scope.expr(&filter.predicate)?)),
            LogicalPlan::Projection(projection) => {
                let mut definitions = Vec::new();
                let outputs = projection.expr.iter().zip(plan.schema().fields());
                cols = outputs.map(|(value, field)| self.define(scope.expr(value)?, field, &mut definitions)).collect::<Result<_>>()?;
                below.map(definitions)
            }
            LogicalPlan::Aggregate(aggregate) => return self.aggregate(aggregate, below, &scope),
            LogicalPlan::Distinct(Distinct::All(_)) => below.aggregate(cols.clone(), Vec::new()),
            LogicalPlan::Window(window) => {
                let calls = self.calls(&window.window_expr, plan.schema(), &scope)?;
                cols.extend(calls.iter().map(|(col, _)| *col));
                below.then(Op::Window(calls))
            }
            LogicalPlan::Unnest(unnest) if unnest.struct_type_columns.is_empty() => {
                let mut lists = Vec::new();
                for (at, _) in &unnest.list_type_columns {
                    let element = self.column(plan.schema().field(*at))?;
                    lists.push((element, std::mem::replace(&mut cols[*at], element)));
                }
                below.then(Op::Unnest(lists))
            }
            LogicalPlan::Sort(sort) => {
                let keys = sort.expr.iter().map(|key| Ok(key.with_expr(scope.expr(&key.expr)?)));
                let sorted = below.then(Op::Sort(keys.collect::<Result<_>>()?));
                match sort.fetch {
                    Some(rows) => sorted.then(Op::Limit { skip: None, fetch: Some(lit(i64::try_from(rows).unwrap_or(i64::MAX))) }),
                    None => sorted,
                }
            }
            LogicalPlan::Limit(limit) => {
                below.then(Op::Limit { skip: limit.skip.as_deref().cloned(), fetch: limit.fetch.as_deref().cloned() })
            }
            _ => return Err(unknown(plan)),
        };
        Ok((raised, cols))
    }

    fn column(&mut self, field: &Field) -> Result<Col> {
        // Lowering made the label unique by adding a number.
        let label = field.name().split_once('#').map_or(field.name().as_str(), |(label, _)| label);
        self.columns.add(label, field)
    }

    fn define(&mut self, value: Expr, field: &Field, definitions: &mut Definitions) -> Result<Col> {
        if let Some(col) = Col::of(&value) {
            return Ok(col);
        }
        let col = self.column(field)?;
        definitions.push((col, value));
        Ok(col)
    }

    /// Calls whose results are the schema's last fields.
    fn calls(&mut self, calls: &[Expr], schema: &DFSchema, scope: &Scope) -> Result<Definitions> {
        let fields = &schema.fields()[schema.fields().len() - calls.len()..];
        calls.iter().zip(fields).map(|(call, field)| Ok((self.column(field)?, scope.expr(call)?))).collect()
    }

    fn values(&mut self, schema: &DFSchema, rows: Vec<Vec<Expr>>) -> Result<Raised> {
        let columns: Vec<Col> = schema.fields().iter().map(|field| self.column(field)).collect::<Result<_>>()?;
        Ok((Plan::new(Op::Values { columns: columns.clone(), rows }, Vec::new()), columns))
    }

    fn scan(&mut self, scan: &df::TableScan) -> Result<Raised> {
        let table = source_as_provider(&scan.source).map_err(to_error)?;
        let schema = table.schema();
        let mut positions = scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let shown = positions.len();

        // A filter that the table applies only roughly is repeated above it.
        let support = table.supports_filters_pushdown(&scan.filters.iter().collect::<Vec<_>>()).map_err(to_error)?;
        let exact = scan.filters.iter().zip(support).filter(|(_, support)| *support == TableProviderFilterPushDown::Exact);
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
            let read = DFSchema::try_from_qualified_schema(scan.table_name.clone(), &schema.project(&positions)?).map_err(to_error)?;
            let scope = Scope(vec![(&read, cols.clone())]);
            conditions = exact.into_iter().map(|filter| scope.expr(filter)).collect::<Result<_>>()?;
        }
        let scan = Scan {
            alias: scan.table_name.table().to_owned(),
            primary_index: (self.primary_indexes)(table.as_ref()),
            table,
            columns: cols.iter().copied().zip(positions).collect(),
        };
        cols.truncate(shown);
        Ok((Plan::new(Op::Scan(scan), Vec::new()).filter(conditions), cols))
    }

    fn join(&mut self, join: &df::Join) -> Result<Raised> {
        let (left, left_cols) = self.raise(&join.left)?;
        let (right, right_cols) = self.raise(&join.right)?;
        let scope = Scope(vec![(join.left.schema(), left_cols.clone()), (join.right.schema(), right_cols.clone())]);
        let mut on = Vec::new();
        for (a, b) in &join.on {
            let (a, b) = (scope.expr(a)?, scope.expr(b)?);
            on.push(match join.null_equality {
                _ if join.null_aware => a.eq(b).is_not_false(),
                NullEquality::NullEqualsNothing => a.eq(b),
                NullEquality::NullEqualsNull => not_distinct(a, b),
            });
        }
        if let Some(filter) = &join.filter {
            on.extend(conjuncts(scope.expr(filter)?));
        }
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
        Ok((if flipped { right.join(kind, left, on) } else { left.join(kind, right, on) }, cols))
    }

    fn aggregate(&mut self, aggregate: &df::Aggregate, below: Plan, scope: &Scope) -> Result<Raised> {
        let sets = match aggregate.group_expr.as_slice() {
            [Expr::GroupingSet(set @ GroupingSet::GroupingSets(sets))] => Some((set.distinct_expr(), sets)),
            [Expr::GroupingSet(_)] => return Err(Error::internal("ROLLUP and CUBE must be written out")),
            _ => None,
        };
        let values = sets.as_ref().map_or_else(|| aggregate.group_expr.iter().collect(), |(values, _)| values.clone());
        let (mut keys, mut definitions) = (Vec::new(), Vec::new());
        for (value, field) in values.iter().zip(aggregate.schema.fields()) {
            let mut key = self.define(scope.expr(value)?, field, &mut definitions)?;
            // Two names for one column stay two keys, since a set may hold just one of them.
            if sets.is_some() && keys.contains(&key) {
                key = self.column(field)?;
                definitions.push((key, scope.expr(value)?));
            }
            keys.push(key);
        }
        let calls = self.calls(&aggregate.aggr_expr, &aggregate.schema, scope)?;
        let results: Vec<Col> = calls.iter().map(|(col, _)| *col).collect();
        let below = below.map(definitions);
        let Some((_, sets)) = sets else {
            return Ok((below.aggregate(keys.clone(), calls), [keys, results].concat()));
        };
        let positions: HashMap<String, usize> = values.iter().map(|value| value.to_string()).zip(0..).collect();
        let sets = sets.iter().map(|set| set.iter().map(|value| positions[&value.to_string()]).collect()).collect();
        let id = self.columns.add("grouping", aggregate.schema.field(keys.len()))?;
        let cols = [keys.clone(), vec![id], results].concat();
        Ok((below.then(Op::Aggregate(Aggregate { keys, sets: Some(GroupingSets { sets, id }), calls })), cols))
    }

    fn union(&mut self, plan: &LogicalPlan, recursion: Option<Recursion>) -> Result<Raised> {
        let raised: Vec<Raised> = plan.inputs().into_iter().map(|input| self.raise(input)).collect::<Result<_>>()?;
        let (inputs, sources) = raised.into_iter().unzip();
        let columns: Vec<Col> = plan.schema().fields().iter().map(|field| self.column(field)).collect::<Result<_>>()?;
        Ok((Plan::new(Op::Union(Union { columns: columns.clone(), sources, recursion }), inputs), columns))
    }
}

/// The schemas of a node's inputs, with our column for each field.
struct Scope<'a>(Vec<(&'a DFSchema, Vec<Col>)>);

impl Scope<'_> {
    fn expr(&self, value: &Expr) -> Result<Expr> {
        let numbered = value.clone().transform_up(|node| match node {
            Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
            Expr::Column(column) => {
                let found = self.0.iter().find_map(|(schema, cols)| Some(cols[schema.maybe_index_of_column(&column)?]));
                let col = found.ok_or_else(|| internal_datafusion_err!("unknown column {column}"))?;
                Ok(Transformed::yes(col.expr()))
            }
            _ => Ok(Transformed::no(node)),
        });
        Ok(numbered.map_err(to_error)?.data)
    }
}

fn unknown(plan: &LogicalPlan) -> Error {
    Error::internal(format!("cannot optimize {}", plan.display()))
}
