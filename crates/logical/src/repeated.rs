//! Marks a query that a statement runs more than once, such as a WITH query with two uses.
//!
//! Every run must give the same rows, so the optimizer breaks the ties that its limits and row numbers leave open.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

/// Shared by all the uses of one query, since the first is bound before a second is known of.
#[derive(Clone, Debug, Default)]
pub struct Uses(Arc<OnceLock<()>>);

#[derive(Debug)]
struct Use {
    input: Arc<LogicalPlan>,
    uses: Uses,
}

impl Uses {
    pub fn note_second(&self) {
        self.0.get_or_init(|| ());
    }

    /// Makes a plan one of these uses, if it has ties to break.
    pub fn mark(&self, input: Arc<LogicalPlan>) -> Arc<LogicalPlan> {
        let search = input.apply_with_subqueries(|node| match node {
            LogicalPlan::Limit(_) | LogicalPlan::Window(_) => Ok(TreeNodeRecursion::Stop),
            _ => Ok(TreeNodeRecursion::Continue),
        });
        if matches!(search, Ok(TreeNodeRecursion::Continue)) {
            return input;
        }
        Arc::new(LogicalPlan::Extension(Extension { node: Arc::new(Use { input, uses: self.clone() }) }))
    }
}

/// For a mark, whether its query turned out to have several uses.
pub fn is_repeated(extension: &Extension) -> Option<bool> {
    extension.node.as_any().downcast_ref::<Use>().map(|node| node.uses.0.get().is_some())
}

impl UserDefinedLogicalNodeCore for Use {
    fn name(&self) -> &str {
        "Use"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Use")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: Arc::new(inputs.swap_remove(0)), uses: self.uses.clone() })
    }
}

impl PartialEq for Use {
    fn eq(&self, other: &Self) -> bool {
        self.input == other.input
    }
}

impl Eq for Use {}

impl PartialOrd for Use {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.input.partial_cmp(&other.input)
    }
}

impl Hash for Use {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.input.hash(state);
    }
}
