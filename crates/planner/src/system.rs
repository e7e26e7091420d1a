//! The views of the DBC database, whose rows the PE supplies for each statement.

use std::sync::OnceLock;

use amphora_core::{Result, SqlType};
use amphora_exec::Plan;
use amphora_functions::to_error;
use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::functions::string::expr_fn::lower;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, TableType};

const CASE_BLIND_KEY: &str = "amphora.case_blind";

#[derive(Debug)]
pub struct SystemView {
    pub name: String,
    schema: SchemaRef,
    rows: OnceLock<RecordBatch>,
}

impl SystemView {
    pub(crate) fn new(name: &str, schema: SchemaRef) -> Self {
        Self { name: name.to_owned(), schema, rows: OnceLock::new() }
    }

    /// Must come before placement, unless the plan is only explained.
    pub fn set_rows(&self, rows: RecordBatch) {
        self.rows.get_or_init(|| rows);
    }
}

#[async_trait]
impl TableProvider for SystemView {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan, DataFusionError> {
        let rows = self.rows.get().into_iter().cloned().collect();
        Ok(MemorySourceConfig::try_new_exec(&[rows], self.schema(), projection.cloned())?)
    }
}

/// A column of names, which shows them as they were declared and matches them in any letter case.
pub fn case_blind(name: &str) -> Field {
    SqlType::Text.field(name, true).with_metadata([(CASE_BLIND_KEY.to_owned(), String::new())].into())
}

pub(crate) fn match_names_in_any_case(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(|expr| Ok(ignore_case(expr, &schema)))?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(rewritten.map_err(to_error)?.data)
}

fn ignore_case(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(test) if matches!(test.op, Operator::Eq | Operator::NotEq) => {
            vec![&mut test.left, &mut test.right]
        }
        Expr::Like(test) => vec![&mut test.expr, &mut test.pattern],
        Expr::InList(test) => std::iter::once(&mut *test.expr).chain(&mut test.list).collect(),
        _ => Vec::new(),
    };
    let is_name = |operand: &&mut Expr| {
        let field = operand.try_as_col().and_then(|column| schema.qualified_field_from_column(column).ok());
        field.is_some_and(|(_, field)| field.metadata().contains_key(CASE_BLIND_KEY))
    };
    if !operands.iter().any(is_name) {
        return Transformed::no(expr);
    }
    operands.into_iter().for_each(|operand| *operand = lower(std::mem::take(operand)));
    Transformed::yes(expr)
}
