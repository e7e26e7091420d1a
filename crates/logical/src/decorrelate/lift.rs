//! Frees a subquery of the outer query's columns.
//!
//! Conditions that read them are lifted towards the top. Through a node that looks at several rows together they pass
//! only as equalities, whose inner sides then partition the node's work. Where that is not enough, the subquery is
//! *bound*: joined with the distinct outer values, whose columns then stand in for the outer ones. This is the method of
//! Neumann and Kemper's "Unnesting Arbitrary Queries", with the join as the last resort.

use std::collections::HashMap;

use amphora_core::{Error, Result};
use amphora_functions::to_error;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit};
use recursive::recursive;

use super::domain::domain;
use super::{apply, attach};
use crate::plan::expr::{self, if_else, not_distinct, rename, uses, uses_all};
use crate::plan::{Aggregate, Col, ColSet, Columns, GroupingSets, JoinKind, Op, Plan, Union, both, only};

/// For each outer row, the subquery's rows are those of `plan` that meet the conditions.
pub struct Lifted {
    pub plan: Plan,
    pub conditions: Vec<Expr>,
}

/// The inner column that stands in for each outer one.
type Names = HashMap<Col, Col>;

pub struct Lifter<'a> {
    outer: Plan,
    is_copied: bool,
    columns: &'a mut Columns,
}

impl<'a> Lifter<'a> {
    pub fn new(outer: Plan, columns: &'a mut Columns) -> Self {
        Self { outer, is_copied: false, columns }
    }

    pub fn into_outer(self) -> Plan {
        if self.is_copied { self.outer.settled() } else { self.outer }
    }

    #[recursive]
    pub fn lift(&mut self, plan: Plan) -> Result<Lifted> {
        if !plan.reads(self.outer.columns()) {
            return Ok(Lifted { plan, conditions: Vec::new() });
        }
        if matches!(plan.op(), Op::Aggregate(Aggregate { keys, sets: None, .. }) if keys.is_empty()) {
            // There is a row even for the outer values that match nothing.
            let (values, names) =
                self.bind(Lifted { plan: Plan::unit(), conditions: Vec::new() }, &plan.outer_columns())?;
            return Ok(Lifted { plan: attach(values.plan, plan.renamed(&names), self.columns)?, ..values });
        }
        let (op, inputs) = plan.into_parts();
        match op {
            Op::Filter(conditions) => {
                let input = self.lift(only(inputs))?;
                self.filtered(input, conditions)
            }
            Op::Sort(_) => self.lift(only(inputs)),
            Op::Map(_) | Op::Unnest(_) => {
                let input = self.lift(only(inputs))?;
                let (input, names) = self.bind(input, &op.uses())?;
                Ok(Lifted { plan: input.plan.then(op.renamed(&names)), ..input })
            }
            Op::Aggregate(mut aggregate) => match aggregate.sets.take() {
                Some(sets) => {
                    let union = self.union_of_sets(aggregate, sets, &only(inputs))?;
                    self.lift(union)
                }
                None => self.grouped(aggregate, only(inputs)),
            },
            Op::Window(_) => {
                let (input, mut op, keys) = self.partitioned(op, only(inputs))?;
                for call in op.exprs_mut() {
                    if let Expr::WindowFunction(call) = call {
                        call.params.partition_by.extend(keys.iter().map(Col::expr));
                    }
                }
                Ok(Lifted { plan: input.plan.then(op), ..input })
            }
            Op::Limit { skip, fetch } => {
                let numbered = self.numbered(only(inputs), skip, fetch)?;
                self.lift(numbered)
            }
            Op::Join(kind, on) => self.join(kind, on, both(inputs)),
            Op::Union(union) if union.recursion.is_none() => self.union(union, inputs),
            Op::Union(_) => Err(Error::unsupported("a recursive query that reads an enclosing query's columns")),
            Op::Scan(_) | Op::Values { .. } => Err(Error::internal("a leaf reads an outer column")),
        }
    }

    /// Groups for each outer row apart. One that matches no input gets no group.
    pub fn grouped(&mut self, aggregate: Aggregate, input: Plan) -> Result<Lifted> {
        let (input, op, keys) = self.partitioned(Op::Aggregate(aggregate), input)?;
        let Op::Aggregate(aggregate) = op else { return Err(Error::internal("renaming changed a node's kind")) };
        Ok(Lifted { plan: input.plan.aggregate(keys.iter().chain(aggregate.keys), aggregate.calls), ..input })
    }

    fn filtered(&mut self, input: Lifted, conditions: Vec<Expr>) -> Result<Lifted> {
        let (mut lifted, own): (Vec<_>, Vec<_>) = conditions.into_iter().partition(|test| self.is_correlated(test));
        let volatile: Vec<_> = lifted.extract_if(.., |test| test.is_volatile()).collect();
        let mut filtered = Lifted { plan: input.plan.filter(own), conditions: input.conditions };
        for condition in lifted {
            // Two inner values that equal the same outer one equal each other, which can join their tables.
            let same = self.equality(&condition).and_then(|(inner, op, outer)| {
                let mut known = filtered.conditions.iter().filter_map(|known| self.equality(known));
                known.find(|known| known.2 == outer).map(|known| binary_expr(known.0.clone(), op, inner.clone()))
            });
            match same {
                Some(same) => filtered.plan = filtered.plan.filter(vec![same]),
                None => filtered.conditions.push(condition),
            }
        }
        let (bound, names) = self.bind(filtered, &uses_all(&volatile))?;
        Ok(Lifted { plan: bound.plan.filter(renamed(volatile, &names)), ..bound })
    }

    fn join(&mut self, kind: JoinKind, on: Vec<Expr>, (left, right): (Plan, Plan)) -> Result<Lifted> {
        let mut needed = uses_all(&on).union(&right.outer_columns());
        if kind == JoinKind::Full {
            needed = needed.union(&left.outer_columns());
        }
        let left = self.lift(left)?;
        if kind == JoinKind::Inner {
            let right = self.lift(right)?;
            let joined = Lifted { plan: left.plan.join(kind, right.plan, Vec::new()), ..left };
            return self.filtered(joined, [right.conditions, on].concat());
        }
        let (left, names) = self.bind(left, &needed)?;
        let mut on = renamed(on, &names);
        if kind != JoinKind::Full {
            return Ok(Lifted { plan: apply(left.plan, kind, right.renamed(&names), on, self.columns)?, ..left });
        }
        let right = self.lift(right)?;
        let (right, right_names) = self.bind(right, &needed)?;
        let (mut either, mut conditions) = (Vec::new(), Vec::new());
        for outer in needed.intersection(self.outer.columns()).iter() {
            let (a, b, merged) = (names[&outer].expr(), right_names[&outer].expr(), self.columns.add_like(outer)?);
            on.push(not_distinct(a.clone(), b.clone()));
            either.push((merged, if_else(a.clone().is_null(), b, a)));
            conditions.push(not_distinct(merged.expr(), outer.expr()));
        }
        Ok(Lifted { plan: left.plan.join(kind, right.plan, on).map(either), conditions })
    }

    fn union(&mut self, mut union: Union, inputs: Vec<Plan>) -> Result<Lifted> {
        let needed = inputs.iter().fold(ColSet::default(), |all, input| all.union(&input.outer_columns()));
        let needed = needed.intersection(self.outer.columns());
        let mut plans = Vec::new();
        for (input, source) in inputs.into_iter().zip(&mut union.sources) {
            let input = self.lift(input)?;
            let (input, names) = self.bind(input, &needed)?;
            source.extend(needed.iter().map(|outer| names[&outer]));
            plans.push(input.plan);
        }
        let mut conditions = Vec::new();
        for outer in needed.iter() {
            let inner = self.columns.add_like(outer)?;
            union.columns.push(inner);
            conditions.push(not_distinct(inner.expr(), outer.expr()));
        }
        Ok(Lifted { plan: Plan::new(Op::Union(union), plans), conditions })
    }

    /// A limit, as a condition on the rows' numbers.
    fn numbered(&mut self, input: Plan, skip: Option<Expr>, fetch: Option<Expr>) -> Result<Plan> {
        let call = expr::row_number(input.order().to_vec());
        let number = self.columns.add_for("position", &call)?;
        let skip = skip.map_or(lit(0i64), |skip| if_else(skip.clone().is_null(), lit(0i64), skip));
        let position = cast(number.expr(), DataType::Int64) - skip;
        let mut conditions = vec![position.clone().gt(lit(0i64))];
        conditions.extend(fetch.map(|fetch| fetch.clone().is_null().or(position.lt_eq(fetch))));
        Ok(input.then(Op::Window(vec![(number, call)])).filter(conditions))
    }

    /// Grouping sets, as one plain aggregate for each.
    fn union_of_sets(&mut self, aggregate: Aggregate, sets: GroupingSets, input: &Plan) -> Result<Plan> {
        let results = aggregate.calls.iter().map(|(col, _)| *col);
        let outputs: Vec<Col> = aggregate.keys.iter().copied().chain(results).chain([sets.id]).collect();
        let (mut inputs, mut sources) = (Vec::new(), Vec::new());
        for set in &sets.sets {
            let (mut id, mut constants) = (0u64, Vec::new());
            for (at, key) in aggregate.keys.iter().enumerate() {
                id = id << 1 | u64::from(!set.contains(&at));
                if !set.contains(&at) {
                    constants.push((*key, expr::null(self.columns.field(*key).data_type())?));
                }
            }
            let id = ScalarValue::from(id).cast_to(self.columns.field(sets.id).data_type()).map_err(to_error)?;
            constants.push((sets.id, lit(id)));
            let grouped = input.clone().aggregate(set.iter().map(|at| aggregate.keys[*at]), aggregate.calls.clone());
            let mut names = HashMap::new();
            inputs.push(grouped.map(constants).copy(self.columns, &mut names)?);
            sources.push(outputs.iter().map(|col| names[col]).collect());
        }
        Ok(Plan::new(Op::Union(Union { columns: outputs, sources, recursion: None }), inputs))
    }

    /// Lifts the input of a node that must treat each outer row's share apart. Returns it with the node, rid of outer
    /// columns, and the inner columns that tell the shares apart.
    fn partitioned(&mut self, op: Op, input: Plan) -> Result<(Lifted, Op, ColSet)> {
        let input = self.lift(input)?;
        let is_simple = |test: &&Expr| self.equality(test).is_some() || !uses(test).intersects(input.plan.columns());
        let needed = op.uses().union(&uses_all(input.conditions.iter().filter(|test| !is_simple(test))));
        let (mut input, names) = self.bind(input, &needed)?;
        let (mut keys, mut definitions) = (ColSet::default(), Vec::new());
        for condition in &mut input.conditions {
            if !uses(condition).intersects(input.plan.columns()) {
                continue;
            }
            let Some((inner, op, outer)) = self.equality(condition) else { continue };
            let (inner, outer) = (inner.clone(), outer.clone());
            let key = match Col::of(&inner) {
                Some(col) => col,
                None => {
                    let col = self.columns.add_for("key", &inner)?;
                    definitions.push((col, inner));
                    col
                }
            };
            keys.insert(key);
            *condition = binary_expr(key.expr(), op, outer);
        }
        Ok((Lifted { plan: input.plan.map(definitions), ..input }, op.renamed(&names), keys))
    }

    /// If any outer column is `needed`, gives each of those, and each that the conditions read, an inner stand-in.
    /// The conditions are then no more than that the two agree.
    fn bind(&mut self, Lifted { mut plan, conditions }: Lifted, needed: &ColSet) -> Result<(Lifted, Names)> {
        if !needed.intersects(self.outer.columns()) {
            return Ok((Lifted { plan, conditions }, Names::new()));
        }
        let needed = needed.union(&uses_all(&conditions)).intersection(self.outer.columns());
        let (mut names, mut rest) = (Names::new(), Vec::new());
        for condition in conditions {
            match self.stand_in(&condition, &plan).filter(|(outer, ..)| !names.contains_key(outer)) {
                Some((outer, op, inner)) => {
                    names.insert(outer, inner);
                    rest.extend((op == Operator::Eq).then(|| inner.expr().is_not_null()));
                }
                None => rest.push(condition),
            }
        }
        let missing: ColSet = needed.iter().filter(|outer| !names.contains_key(outer)).collect();
        if !missing.is_empty() {
            // Values that occur together are fewer than all their combinations.
            let (values, copies) = domain(&self.outer, &needed, self.columns)?;
            self.is_copied = true;
            let known = needed.iter().filter_map(|outer| Some((*names.get(&outer)?, copies[&outer])));
            let on = known.map(|(inner, copy)| agree(&plan, inner, copy, &rest)).collect();
            plan = plan.join(JoinKind::Inner, values, on);
            names = copies;
        }
        let plan = plan.filter(renamed(rest, &names));
        let conditions = needed.iter().map(|outer| agree(&plan, names[&outer], outer, &[])).collect();
        Ok((Lifted { plan, conditions }, names))
    }

    /// The outer column, the operator and the inner column of a condition that makes the two the same.
    fn stand_in(&self, condition: &Expr, plan: &Plan) -> Option<(Col, Operator, Col)> {
        let (inner, op, outer) = self.equality(condition)?;
        let (inner, outer) = (Col::of(inner).filter(|inner| plan.columns().contains(*inner))?, Col::of(outer)?);
        let (a, b) = (self.columns.field(inner), self.columns.field(outer));
        (a.data_type() == b.data_type() && a.metadata() == b.metadata()).then_some((outer, op, inner))
    }

    /// The inner side, the operator and the outer side of a condition that equates two such values.
    fn equality<'e>(&self, condition: &'e Expr) -> Option<(&'e Expr, Operator, &'e Expr)> {
        let Expr::BinaryExpr(binary) = condition else { return None };
        let orders = [(&*binary.left, &*binary.right), (&*binary.right, &*binary.left)];
        let fits = |(inner, outer): &(&Expr, &Expr)| {
            !self.is_correlated(inner) && !uses(inner).is_empty() && uses(outer).is_subset(self.outer.columns())
        };
        let (inner, outer) = orders.into_iter().find(fits)?;
        matches!(binary.op, Operator::Eq | Operator::IsNotDistinctFrom).then_some((inner, binary.op, outer))
    }

    fn is_correlated(&self, value: &Expr) -> bool {
        uses(value).intersects(self.outer.columns())
    }
}

/// That two columns have the same value, or are both NULL. Plain equality, which the optimizer can do more with, is
/// used if the plan or the conditions about to be applied rule NULL out.
fn agree(plan: &Plan, inner: Col, other: Col, conditions: &[Expr]) -> Expr {
    if plan.not_null().contains(inner) || conditions.contains(&inner.expr().is_not_null()) {
        inner.expr().eq(other.expr())
    } else {
        not_distinct(inner.expr(), other.expr())
    }
}

fn renamed(conditions: Vec<Expr>, names: &Names) -> Vec<Expr> {
    conditions.into_iter().map(|condition| rename(condition, names)).collect()
}
