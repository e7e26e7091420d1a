//! DataFusion on one thread, as the judge of the cluster's answers.
//!
//! Its optimizers draw some wrong conclusions, such as that a column stays constant through an outer join. So it runs with
//! only the rules that it cannot do without, and each operator reads plain stored rows, of which it can assume nothing.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Field, Schema};
use arrow::util::display::array_value_to_string;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, LogicalPlanBuilder, col};
use datafusion::physical_plan::collect;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::harness::{Rows, cell};

const RULES: &[&str] = &[
    "simplify_expressions",
    "decorrelate_predicate_subquery",
    "scalar_subquery_to_join",
    "extract_equijoin_predicate",
];

pub struct Reference(SessionContext);

impl Reference {
    pub fn new() -> Self {
        Self::with_rules(RULES)
    }

    /// For queries that join in their WHERE clauses, which would otherwise be products.
    pub fn finding_joins() -> Self {
        Self::with_rules(&[RULES, &["eliminate_cross_join", "push_down_filter"]].concat())
    }

    fn with_rules(names: &[&str]) -> Self {
        let config = SessionConfig::new()
            .with_target_partitions(1)
            .set_bool("datafusion.sql_parser.parse_float_as_decimal", true)
            .set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false);
        let mut rules = datafusion::optimizer::Optimizer::new().rules;
        rules.retain(|rule| names.contains(&rule.name()));
        assert_eq!(rules.len(), names.len());
        let state = SessionStateBuilder::new_with_default_features().with_config(config).with_optimizer_rules(rules);
        Self(SessionContext::new_with_state(state.build()))
    }

    pub async fn try_query(&self, sql: &str) -> Result<Rows> {
        let plan = self.0.state().create_logical_plan(sql).await?;
        let batches = if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) {
            self.0.execute_logical_plan(plan).await?.collect().await?
        } else {
            self.run(self.0.state().optimize(&plan.transform_up_with_subqueries(as_grouping)?.data)?).await?
        };
        let mut rows = Rows::new();
        for batch in batches {
            let nulls: Vec<_> = batch.columns().iter().map(|column| column.logical_nulls()).collect();
            for row in 0..batch.num_rows() {
                let mut cells = Vec::new();
                for (column, nulls) in batch.columns().iter().zip(&nulls) {
                    let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                    let text = array_value_to_string(column, row)?;
                    cells.push(cell((!is_null).then_some(text.as_str())));
                }
                rows.push(cells);
            }
        }
        Ok(rows)
    }

    async fn run(&self, node: LogicalPlan) -> Result<Vec<RecordBatch>> {
        let mut inputs = Vec::new();
        for input in node.inputs() {
            inputs.push(stored(input, Box::pin(self.run(input.clone())).await?)?);
        }
        let node = node.map_children(|_| Ok(Transformed::yes(inputs.remove(0))))?.data;
        let plan = DefaultPhysicalPlanner::default().create_physical_plan(&node, &self.0.state()).await?;
        collect(plan, self.0.task_ctx()).await
    }

    pub async fn query(&self, sql: &str) -> Rows {
        self.try_query(sql).await.unwrap_or_else(|error| panic!("the reference failed: {error}\n{sql}"))
    }
}

/// A plan that gives these rows, under the names that `like` gives its columns.
fn stored(like: &LogicalPlan, batches: Vec<RecordBatch>) -> Result<LogicalPlan> {
    let fields = like.schema().fields().iter().enumerate();
    let fields: Vec<_> =
        fields.map(|(at, field)| Field::new(format!("f{at}"), field.data_type().clone(), true)).collect();
    let schema = Arc::new(Schema::new(fields));
    let batches = batches.iter().map(|batch| RecordBatch::try_new(schema.clone(), batch.columns().to_vec()));
    let table = MemTable::try_new(schema.clone(), vec![batches.collect::<Result<_, _>>()?])?;
    let names = like.schema().columns().into_iter().zip(schema.fields());
    let values = names.map(|(name, field)| col(field.name()).alias_qualified(name.relation, name.name));
    LogicalPlanBuilder::scan("stored", provider_as_source(Arc::new(table)), None)?.project(values)?.build()
}

fn as_grouping(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Distinct(Distinct::All(input)) = node else { return Ok(Transformed::no(node)) };
    let keys = input.schema().columns().into_iter().map(Expr::Column).collect();
    Ok(Transformed::yes(LogicalPlan::Aggregate(Aggregate::try_new(input, keys, Vec::new())?)))
}

/// Describes the first row at which two results differ, by the given comparison of a column's cells.
pub fn difference(actual: &Rows, expected: &Rows, agree: impl Fn(usize, &str, &str) -> bool) -> Option<String> {
    let same = |at: &usize| match (actual.get(*at), expected.get(*at)) {
        (Some(actual), Some(expected)) => {
            actual.len() == expected.len() && (0..actual.len()).all(|at| agree(at, &actual[at], &expected[at]))
        }
        _ => false,
    };
    let at = (0..actual.len().max(expected.len())).find(|at| !same(at))?;
    Some(format!(
        "got {} rows and expected {}; row {at} is {:?} and should be {:?}",
        actual.len(),
        expected.len(),
        actual.get(at),
        expected.get(at)
    ))
}
