//! Has DataFusion turn one logical node into physical ones, over inputs that are placed already.

use std::sync::Arc;

use amphora_core::Result;
use amphora_exec::Plan;
use amphora_functions::to_error;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DataFusionError};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, Projection, TableType};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

/// The result has one partition.
pub async fn lower(node: &LogicalPlan, inputs: Vec<Plan>, state: &SessionState) -> Result<Plan> {
    let mut inputs = inputs.into_iter();
    let stand_in = |child: LogicalPlan| {
        let Some(input) = inputs.next() else { return Ok(Transformed::no(child)) };
        let mut scan =
            LogicalPlanBuilder::scan("input", provider_as_source(Arc::new(Placed(input))), Some(Vec::new()))?
                .build()?;
        if let LogicalPlan::TableScan(scan) = &mut scan {
            scan.projected_schema = child.schema().clone();
        }
        Ok(Transformed::yes(scan))
    };
    let node = node.clone().map_children(stand_in).map_err(to_error)?.data;
    let plan = DefaultPhysicalPlanner::default().create_physical_plan(&node, state).await.map_err(to_error)?;
    Ok(if plan.output_partitioning().partition_count() == 1 {
        plan
    } else {
        Arc::new(CoalescePartitionsExec::new(plan))
    })
}

/// Computes the keys beforehand. DataFusion would name them by their text, and then mistake one for another.
pub async fn lower_join(join: &Join, [left, right]: [Plan; 2], state: &SessionState) -> Result<Plan> {
    // No identifier holds a NUL.
    const KEY_MARK: char = '\0';
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
    let mut sides = Vec::new();
    for (mut logical, mut plan, mut keys) in
        [(join.left.clone(), left, left_keys), (join.right.clone(), right, right_keys)]
    {
        let mut values: Vec<_> = logical.schema().columns().into_iter().map(Expr::Column).collect();
        for key in keys.iter_mut().filter(|key| key.try_as_col().is_none()) {
            let name = format!("{KEY_MARK}{}.{}", sides.len(), values.len());
            values.push(std::mem::replace(key, Expr::Column(Column::from_name(&name))).alias(name));
        }
        if values.len() > logical.schema().fields().len() {
            logical = LogicalPlan::Projection(Projection::try_new(values, logical).map_err(to_error)?).into();
            plan = lower(&logical, vec![plan], state).await?;
        }
        sides.push((logical, plan, keys));
    }
    let ((right, right_plan, right_keys), (left, left_plan, left_keys)) = (sides.remove(1), sides.remove(0));
    let (on, filter) = (left_keys.into_iter().zip(right_keys).collect(), join.filter.clone());
    let keyed = Join::try_new(
        left,
        right,
        on,
        filter,
        join.join_type,
        join.join_constraint,
        join.null_equality,
        join.null_aware,
    );
    let keyed = LogicalPlan::Join(keyed.map_err(to_error)?);
    let plan = lower(&keyed, vec![left_plan, right_plan], state).await?;
    let all = keyed.schema().columns();
    if all.len() == join.schema.fields().len() {
        return Ok(plan);
    }
    let kept = all.into_iter().filter(|column| !column.name.starts_with(KEY_MARK)).map(Expr::Column).collect();
    let kept = Projection::try_new(kept, Arc::new(keyed)).map_err(to_error)?;
    lower(&LogicalPlan::Projection(kept), vec![plan], state).await
}

/// The order in which an operator with one input needs its rows.
pub fn required_order(plan: &Plan) -> Option<LexOrdering> {
    plan.required_input_ordering().pop().flatten().map(|required| required.into_single().into())
}

pub fn sorted(input: Plan, order: Option<LexOrdering>) -> Plan {
    order.into_iter().fold(input, |input, order| Arc::new(SortExec::new(order, input)))
}

pub fn with_input(plan: Plan, input: Plan) -> Result<Plan> {
    replace_children_if_necessary(plan, vec![input]).map_err(to_error)
}

#[derive(Debug)]
struct Placed(Plan);

#[async_trait]
impl TableProvider for Placed {
    /// Never read: the scan that stands in for an input is given that input's logical schema.
    fn schema(&self) -> SchemaRef {
        Arc::new(arrow::datatypes::Schema::empty())
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan, DataFusionError> {
        Ok(self.0.clone())
    }
}
