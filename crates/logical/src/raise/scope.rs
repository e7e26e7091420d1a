//! Raises expressions: names become numbers, and subqueries become joins.

use amphora_core::{Error, Result};
use amphora_functions::{from_error, to_error};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, SortExpr, Subquery, binary_expr};
use recursive::recursive;

use super::Raiser;
use crate::decorrelate::Host;
use crate::plan::expr::{self, conjuncts, uses};
use crate::plan::{Col, ColSet, Plan};

/// The schemas of a node's inputs, with our column for each field.
#[derive(Clone, Default)]
pub struct Scope(pub Vec<(DFSchemaRef, Vec<Col>)>);

impl Scope {
    fn find(&self, column: &Column) -> Option<Col> {
        let exact = self.0.iter().find_map(|(schema, cols)| {
            let is_it = |(qualifier, field): (Option<&_>, &arrow::datatypes::FieldRef)| {
                *field.name() == column.name && qualifier == column.relation.as_ref()
            };
            Some(cols[schema.iter().position(is_it)?])
        });
        exact.or_else(|| self.0.iter().find_map(|(schema, cols)| Some(cols[schema.maybe_index_of_column(column)?])))
    }
}

/// A node's inputs, while its expressions are raised.
pub struct Inputs {
    pub scope: Scope,
    /// One, or the two sides of a join. Subqueries are joined to these.
    pub plans: Vec<Plan>,
}

impl Inputs {
    pub fn into_plan(mut self) -> Plan {
        self.plans.swap_remove(0)
    }
}

impl Raiser<'_> {
    pub(super) fn expr(&mut self, value: &Expr, inputs: &mut Inputs) -> Result<Expr> {
        let raised =
            value.clone().transform_up(|node| self.part(node, inputs).map(Transformed::yes).map_err(from_error));
        Ok(raised.map_err(to_error)?.data)
    }

    pub(super) fn sort_keys(&mut self, keys: &[SortExpr], inputs: &mut Inputs) -> Result<Vec<SortExpr>> {
        keys.iter().map(|key| Ok(key.with_expr(self.expr(&key.expr, inputs)?))).collect()
    }

    /// Applies the conditions without subqueries first, so that subqueries are answered for fewer rows.
    pub(super) fn filter(&mut self, conditions: Vec<Expr>, mut inputs: Inputs) -> Result<Plan> {
        let conditions = conditions.into_iter().flat_map(conjuncts);
        let (late, early): (Vec<_>, Vec<_>) = conditions.partition(has_subquery);
        for group in [early, late] {
            let group = group.iter().map(|condition| self.condition(condition, &mut inputs)).collect::<Result<_>>()?;
            inputs.plans = vec![inputs.plans.swap_remove(0).filter(group)];
        }
        Ok(inputs.into_plan())
    }

    /// An expression of which it only matters whether it is true.
    #[recursive]
    pub(super) fn condition(&mut self, condition: &Expr, inputs: &mut Inputs) -> Result<Expr> {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_logic_operator() => {
                Ok(binary_expr(self.condition(left, inputs)?, *op, self.condition(right, inputs)?))
            }
            Expr::InSubquery(InSubquery { expr, subquery, negated: false })
            | Expr::SetComparison(SetComparison { expr, subquery, op: Operator::Eq, quantifier: SetQuantifier::Any }) =>
            {
                let value = self.expr(expr, inputs)?;
                self.any(value, Operator::Eq, subquery, true, inputs)
            }
            _ => self.expr(condition, inputs),
        }
    }

    /// One node, whose children are raised already.
    fn part(&mut self, node: Expr, inputs: &mut Inputs) -> Result<Expr> {
        let negate = |value: Expr, negated: bool| if negated { !value } else { value };
        match node {
            Expr::Alias(alias) => Ok(*alias.expr),
            Expr::Column(column) => inputs.scope.find(&column).map(Col::expr).ok_or_else(|| unknown(&column)),
            Expr::OuterReferenceColumn(_, column) => {
                let found =
                    self.outer.iter().enumerate().rev().find_map(|(at, scope)| Some((at, scope.find(&column)?)));
                let (at, col) = found.ok_or_else(|| unknown(&column))?;
                self.reach = self.reach.min(at);
                Ok(col.expr())
            }
            // An optimized plan's subqueries are uncorrelated, and take no part in its estimates.
            Expr::ScalarSubquery(_) if self.rows.is_some() => Ok(node),
            Expr::ScalarSubquery(ref subquery) => {
                let before = std::mem::replace(&mut self.reach, usize::MAX);
                let (plan, cols) = self.subquery(subquery, inputs)?;
                let is_correlated = self.reach <= self.outer.len();
                self.reach = self.reach.min(before);
                if is_correlated { self.host(inputs, plan.outer_columns()).scalar(plan, cols[0]) } else { Ok(node) }
            }
            Expr::Exists(Exists { subquery, negated }) => {
                let (plan, _) = self.subquery(&subquery, inputs)?;
                Ok(negate(self.host(inputs, plan.outer_columns()).exists(plan)?, negated))
            }
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                Ok(negate(self.any(*expr, Operator::Eq, &subquery, false, inputs)?, negated))
            }
            Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => {
                let all = quantifier == SetQuantifier::All;
                let op = if all { op.negate().ok_or_else(|| Error::unsupported(format!("{op} ALL")))? } else { op };
                Ok(negate(self.any(*expr, op, &subquery, false, inputs)?, all))
            }
            _ => Ok(node),
        }
    }

    fn any(
        &mut self,
        value: Expr,
        op: Operator,
        subquery: &Subquery,
        null_is_false: bool,
        inputs: &mut Inputs,
    ) -> Result<Expr> {
        let (plan, cols) = self.subquery(subquery, inputs)?;
        self.host(inputs, plan.outer_columns().union(&uses(&value))).any(value, op, plan, cols[0], null_is_false)
    }

    fn subquery(&mut self, subquery: &Subquery, inputs: &Inputs) -> Result<(Plan, Vec<Col>)> {
        self.within(inputs.scope.clone(), &subquery.subquery)
    }

    /// The last input of which a subquery reads something, or else the first.
    fn host<'h>(&'h mut self, inputs: &'h mut Inputs, read: ColSet) -> Host<'h> {
        let at = inputs.plans.iter().rposition(|plan| plan.columns().intersects(&read)).unwrap_or(0);
        Host { plan: &mut inputs.plans[at], columns: &mut self.columns }
    }
}

pub fn has_subquery(value: &Expr) -> bool {
    expr::any(value, |node| {
        matches!(node, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_))
    })
}

fn unknown(column: &Column) -> Error {
    Error::internal(format!("unknown column {column}"))
}
