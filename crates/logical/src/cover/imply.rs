//! Proves that rows which meet some conditions meet another. To fail is always safe.

use std::collections::HashMap;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};
use recursive::recursive;

use crate::plan::expr::{self, rename, sides, uses};
use crate::plan::{Col, ColSet, Columns, Op, Plan, Scan};
use crate::rewrite::Context;

/// A list of more values than this is not tried value by value.
const MAX_TRIED_VALUES: usize = 64;

/// For each column that conditions make equal to others, one that can stand for them all.
pub struct Equals(HashMap<Col, Col>);

impl Equals {
    pub fn of(conditions: &[Expr], columns: &Columns) -> Self {
        let mut firsts: HashMap<Col, Col> = HashMap::new();
        for (a, b) in conditions.iter().filter_map(equal_columns) {
            let (ours, theirs) = (columns.field(a), columns.field(b));
            let is_alike = ours.data_type() == theirs.data_type() && ours.metadata() == theirs.metadata();
            // The two zeros of a float are equal, but not the same.
            if is_alike && !ours.data_type().is_floating() {
                let [first, second] = [a, b].map(|col| *firsts.entry(col).or_insert(col));
                firsts.values_mut().filter(|col| **col == second).for_each(|col| *col = first);
            }
        }
        Self(firsts)
    }

    pub fn apply(&self, value: Expr) -> Expr {
        rename(value, &self.0)
    }
}

fn equal_columns(condition: &Expr) -> Option<(Col, Col)> {
    let (a, b) = sides(condition, Operator::Eq)?;
    Col::of(a).zip(Col::of(b))
}

/// What holds in every row.
pub struct Facts<'c> {
    context: &'c Context<'c>,
    equals: Equals,
    conditions: Vec<Expr>,
    not_null: ColSet,
}

impl Context<'_> {
    pub(super) fn facts(&self, conditions: &[Expr], scans: &[Scan]) -> Facts<'_> {
        let equals = Equals::of(conditions, &self.columns);
        let mut not_null = ColSet::default();
        for scan in scans {
            let rows = Plan::new(Op::Scan(scan.clone()), Vec::new()).filter(conditions.to_vec());
            not_null = not_null.union(&rows.not_null());
        }
        let conditions = conditions.iter().map(|condition| equals.apply(condition.clone())).collect();
        Facts { context: self, equals, conditions, not_null }
    }
}

impl Facts<'_> {
    pub fn imply(&self, goal: &Expr) -> bool {
        if let Expr::IsNotNull(value) = goal
            && self.is_not_null(value)
        {
            return true;
        }
        // An equality that joins two columns has become one of a column with itself, among the facts too.
        let goal = self.equals.apply(goal.clone());
        self.conditions.iter().any(|fact| self.follows(fact, &goal))
    }

    pub fn is_not_null(&self, value: &Expr) -> bool {
        crate::plan::is_not_null(value, &self.not_null)
    }

    #[recursive]
    fn follows(&self, fact: &Expr, goal: &Expr) -> bool {
        let parts = |condition, op| Some(split_binary(condition, op)).filter(|parts| parts.len() > 1);
        if fact == goal || mirrored(fact).as_ref() == Some(goal) {
            true
        } else if let Some(cases) = parts(fact, Operator::Or) {
            cases.len() <= MAX_TRIED_VALUES && cases.into_iter().all(|fact| self.follows(fact, goal))
        } else if let Some(goals) = parts(goal, Operator::And) {
            goals.into_iter().all(|goal| self.follows(fact, goal))
        } else if let Some(facts) = parts(fact, Operator::And) {
            facts.into_iter().any(|fact| self.follows(fact, goal))
        } else if let Some((col, values)) = listed(fact) {
            values.len() <= MAX_TRIED_VALUES && values.into_iter().all(|value| self.holds_for(goal, col, value))
        } else if let Some(goals) = parts(goal, Operator::Or) {
            goals.into_iter().any(|goal| self.follows(fact, goal))
        } else {
            is_narrower(fact, goal)
        }
    }

    fn holds_for(&self, goal: &Expr, col: Col, value: &Expr) -> bool {
        // Some functions ask what kind of text or time their argument is, which a constant would not say.
        let is_bare = self.context.columns.field(col).metadata().is_empty() || expr::is_plain(goal);
        let with_value = || expr::replace(goal.clone(), |node| (Col::of(node) == Some(col)).then(|| value.clone()));
        is_bare && uses(goal).contains(col) && self.context.simplify(with_value()).is_ok_and(|goal| goal == lit(true))
    }
}

fn mirrored(condition: &Expr) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    expr::is_comparison(*op).then_some(binary_expr(Expr::clone(right), op.swap()?, Expr::clone(left)))
}

/// A constant whose order is beyond doubt.
fn constant(value: &Expr) -> Option<&ScalarValue> {
    value.as_literal().filter(|value| !value.is_null() && !value.data_type().is_floating())
}

/// The column and values of `=` or IN.
fn listed(condition: &Expr) -> Option<(Col, Vec<&Expr>)> {
    let (column, values) = match condition {
        Expr::InList(test) if !test.negated => (&*test.expr, test.list.iter().collect()),
        _ => sides(condition, Operator::Eq).map(|(column, value)| (column, vec![value]))?,
    };
    Col::of(column).filter(|_| values.iter().all(|value| constant(value).is_some())).zip(Some(values))
}

/// Whether both compare one expression with a constant, and whatever passes the first passes the second.
fn is_narrower(fact: &Expr, goal: &Expr) -> bool {
    use Operator::*;
    let (Expr::BinaryExpr(fact), Expr::BinaryExpr(goal)) = (fact, goal) else { return false };
    let (Some(ours), Some(theirs)) = (constant(&fact.right), constant(&goal.right)) else { return false };
    let is_comparable = fact.left == goal.left && ours.data_type() == theirs.data_type();
    is_comparable
        && match (fact.op, goal.op) {
            (Gt, Gt | GtEq | NotEq) | (GtEq | Eq, GtEq) => ours >= theirs,
            (Lt, Lt | LtEq | NotEq) | (LtEq | Eq, LtEq) => ours <= theirs,
            (GtEq, Gt | NotEq) | (Eq, Gt) => ours > theirs,
            (LtEq, Lt | NotEq) | (Eq, Lt) => ours < theirs,
            _ => false,
        }
}
