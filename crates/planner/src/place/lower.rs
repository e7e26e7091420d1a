//! Has DataFusion turn one logical node into physical ones, over inputs that are placed already.

use std::sync::Arc;

use amphora_core::Result;
use amphora_exec::Plan;
use amphora_functions::to_error;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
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
