//! Adjacent inner joins, filters and computed columns, taken apart.

use datafusion::logical_expr::Expr;
use recursive::recursive;

use crate::plan::expr::{can_inline, inline};
use crate::plan::{Definitions, JoinKind, Op, Plan};

/// Its expressions use only the columns of its inputs.
#[derive(Default)]
pub struct Block<'p> {
    pub inputs: Vec<&'p Plan>,
    /// The lowest first, as one may guard the next.
    pub conditions: Vec<Expr>,
    pub definitions: Definitions,
}

impl<'p> Block<'p> {
    pub fn starts_at(plan: &Plan) -> bool {
        matches!(plan.op(), Op::Scan(_) | Op::Filter(_) | Op::Map(_) | Op::Join(JoinKind::Inner, _))
    }

    #[recursive]
    pub fn of(plan: &'p Plan) -> Self {
        let whole = || Self { inputs: vec![plan], ..Self::default() };
        if !Self::starts_at(plan) || plan.inputs().is_empty() {
            return whole();
        }
        let mut block = Self::default();
        for part in plan.inputs().iter().map(Self::of) {
            block.inputs.extend(part.inputs);
            block.conditions.extend(part.conditions);
            block.definitions.extend(part.definitions);
        }
        let values = plan.op().exprs();
        if !values.iter().all(|value| can_inline(value, &block.definitions)) {
            return whole();
        }
        let values: Vec<Expr> = values.into_iter().map(|value| block.inline(value.clone())).collect();
        match plan.op() {
            Op::Map(_) => block.definitions.extend(plan.op().defines().into_iter().zip(values)),
            _ => block.conditions.extend(values),
        }
        block
    }

    pub fn inline(&self, value: Expr) -> Expr {
        inline(value, &self.definitions)
    }
}
