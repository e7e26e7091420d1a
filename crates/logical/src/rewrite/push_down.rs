//! Moves conditions towards the tables.
//!
//! On the way, a condition that rejects NULLs makes an outer join inner, one that tests a mark makes a mark join a semi
//! or anti join, and what is known of one side's key is copied to the other side.

use std::collections::HashMap;

use amphora_core::Result;
use datafusion::logical_expr::{Expr, Operator, lit};
use recursive::recursive;

use super::Context;
use crate::plan::expr::{self, can_inline, inline, is_plain, rename, sides, uses};
use crate::plan::{Col, ColSet, JoinKind, Op, Plan, both, only};

const MOST_LISTED_KEYS: usize = 256;

impl Context<'_> {
    /// Returns `plan` filtered by `conditions`. `above` holds conditions that will be applied higher up in any case.
    #[recursive]
    pub fn push_down(&mut self, plan: Plan, conditions: Vec<Expr>, above: &[Expr]) -> Result<Plan> {
        let columns = plan.columns().clone();
        if conditions.contains(&lit(false)) {
            return Ok(Plan::empty(&columns));
        }
        let (op, inputs) = plan.into_parts();
        let (passing, staying) = match &op {
            Op::Filter(_) | Op::Join(..) | Op::Union(_) | Op::Sort(_) => (conditions, Vec::new()),
            Op::Map(definitions) => conditions.into_iter().partition(|condition| can_inline(condition, definitions)),
            _ => match transparent_columns(&op, &inputs) {
                Some(cols) => conditions.into_iter().partition(|condition| uses(condition).is_subset(&cols)),
                None => (Vec::new(), conditions),
            },
        };
        let pushed = match op {
            Op::Scan(_) | Op::Values { .. } => Plan::new(op, inputs),
            Op::Filter(own) => {
                let (volatile, mut stable): (Vec<_>, Vec<_>) = own.into_iter().partition(Expr::is_volatile);
                stable.extend(passing);
                filter(self.push_down(only(inputs), stable, above)?, volatile)
            }
            Op::Map(definitions) => {
                let mut inlined = Vec::new();
                for condition in passing {
                    match uses(&condition).is_subset(inputs[0].columns()) {
                        true => inlined.push(condition),
                        false => inlined.extend(self.conditions(inline(condition, &definitions))?),
                    }
                }
                self.push_down(only(inputs), inlined, above)?.map(definitions)
            }
            Op::Join(kind, on) => self.push_into_join(kind, on, both(inputs), passing, above)?,
            Op::Union(union) if union.recursion.is_some() => filter(
                Plan::new(Op::Union(union), inputs).map_inputs(|input| self.push_down(input, Vec::new(), &[]))?,
                passing,
            ),
            Op::Union(mut union) => {
                let mut kept = Vec::new();
                for (input, source) in inputs.into_iter().zip(std::mem::take(&mut union.sources)) {
                    let names: HashMap<Col, Col> = union.columns.iter().copied().zip(source.iter().copied()).collect();
                    let renamed = passing.iter().map(|condition| rename(condition.clone(), &names)).collect();
                    let input = self.push_down(input, renamed, &[])?;
                    if !input.is_empty() {
                        kept.push(input);
                        union.sources.push(source);
                    }
                }
                match union.sources.as_slice() {
                    [] => Plan::empty(&columns),
                    [source] => {
                        only(kept).map(union.columns.iter().copied().zip(source.iter().map(|col| col.expr())).collect())
                    }
                    _ => Plan::new(Op::Union(union), kept),
                }
            }
            _ => self.push_down(only(inputs), passing, &[])?.then(op),
        };
        Ok(if gives_nothing(&pushed) { Plan::empty(&columns) } else { filter(pushed, staying) })
    }

    fn push_into_join(
        &mut self,
        mut kind: JoinKind,
        mut on: Vec<Expr>,
        (mut left, mut right): (Plan, Plan),
        mut conditions: Vec<Expr>,
        above: &[Expr],
    ) -> Result<Plan> {
        let mut above: Vec<Expr> = above.to_vec();
        let mut marks = Vec::new();
        let rejected =
            |side: &Plan| self.rejects_nulls(&conditions, side.columns()) || self.rejects_nulls(&above, side.columns());
        match kind {
            JoinKind::Left if rejected(&right) => kind = JoinKind::Inner,
            JoinKind::Full => match (rejected(&left), rejected(&right)) {
                (true, true) => kind = JoinKind::Inner,
                (true, false) => kind = JoinKind::Left,
                (false, true) => (kind, left, right) = (JoinKind::Left, right, left),
                (false, false) => {}
            },
            JoinKind::Mark(mark) => {
                for (test, new_kind) in [(mark.expr(), JoinKind::Semi), (!mark.expr(), JoinKind::Anti)] {
                    if marks.is_empty() && conditions.contains(&test) {
                        conditions.retain(|condition| *condition != test);
                        kind = new_kind;
                        marks.push((mark, lit(kind == JoinKind::Semi)));
                    }
                }
            }
            _ => {}
        }

        // Only what is said of a side whose rows the join neither invents nor keeps regardless can move into it.
        let take = |from: &mut Vec<Expr>, side: &Plan| -> Vec<Expr> {
            from.extract_if(.., |condition| uses(condition).is_subset(side.columns()) && !condition.is_volatile())
                .collect()
        };
        if kind == JoinKind::Inner {
            on.append(&mut conditions);
        }
        let (mut for_left, mut for_right) = (Vec::new(), Vec::new());
        if matches!(kind, JoinKind::Inner | JoinKind::Semi) {
            for_left = take(&mut on, &left);
        }
        if kind != JoinKind::Full {
            for_left.extend(take(&mut conditions, &left));
            for_right = take(&mut on, &right);
        }
        above.extend(conditions.iter().cloned());
        let with_on = [above.as_slice(), on.as_slice()].concat();
        let (above_left, above_right): (&[Expr], &[Expr]) = match kind {
            JoinKind::Inner | JoinKind::Semi => (&with_on, &with_on),
            JoinKind::Full => (&[], &[]),
            _ => (&above, &on),
        };

        let mut left = self.push_down(left, for_left, above_left)?;
        if kind != JoinKind::Full {
            for_right.extend(across_keys(&on, &left, &right));
            for_right.extend(self.listed_keys(&on, &left, &right)?);
        }
        let right = self.push_down(right, for_right, above_right)?;
        if matches!(kind, JoinKind::Inner | JoinKind::Semi) {
            let mut learned = across_keys(&on, &right, &left);
            learned.extend(self.listed_keys(&on, &right, &left)?);
            if !learned.is_empty() {
                left = self.push_down(left, learned, &[])?;
            }
        }
        let joined = match kind {
            JoinKind::Anti if right.is_empty() => left,
            _ => left.join(kind, right, on),
        };
        Ok(match gives_nothing(&joined) {
            true => Plan::empty(joined.map(marks).columns()),
            false => filter(joined.map(marks), conditions),
        })
    }

    /// Where the keys of `from` are written out in the statement, confines those of `to` to them.
    fn listed_keys(&self, on: &[Expr], from: &Plan, to: &Plan) -> Result<Vec<Expr>> {
        let mut learned = Vec::new();
        let pairs = on.iter().filter_map(|condition| sides(condition, Operator::Eq));
        for (key, other) in pairs.flat_map(|(a, b)| [(a, b), (b, a)]) {
            if Col::of(other).is_some_and(|col| to.columns().contains(col))
                && let Some(col) = expr::column_within(key).filter(|col| from.columns().contains(*col))
                && let Some(values) = constants(from, col)
            {
                let keys = values.into_iter().map(|value| inline(key.clone(), &[(col, value.clone())]));
                learned.extend(self.conditions(other.clone().in_list(keys.collect(), false))?);
            }
        }
        Ok(learned)
    }
}

/// The columns by which a node with one input may as well be filtered below as above.
fn transparent_columns(op: &Op, inputs: &[Plan]) -> Option<ColSet> {
    match op {
        Op::Aggregate(aggregate) if aggregate.sets.is_none() && !aggregate.keys.is_empty() => {
            Some(aggregate.keys.iter().copied().collect())
        }
        Op::Window(calls) => match &calls.first()?.1 {
            Expr::WindowFunction(call) => Some(call.params.partition_by.iter().filter_map(Col::of).collect()),
            _ => None,
        },
        Op::Unnest(_) => Some(inputs[0].columns().clone()),
        _ => None,
    }
}

/// Whether a node has no rows because of an input that has none.
fn gives_nothing(plan: &Plan) -> bool {
    match plan.op() {
        Op::Scan(_) | Op::Values { .. } => false,
        Op::Join(JoinKind::Inner | JoinKind::Semi, _) => plan.inputs().iter().any(Plan::is_empty),
        Op::Join(JoinKind::Full, _) => plan.inputs().iter().all(Plan::is_empty),
        Op::Aggregate(aggregate) if aggregate.keys.is_empty() || aggregate.sets.is_some() => false,
        _ => plan.inputs()[0].is_empty(),
    }
}

/// A filter without the conditions that are repeated or already certain.
fn filter(plan: Plan, conditions: Vec<Expr>) -> Plan {
    let mut kept: Vec<Expr> = Vec::new();
    for condition in conditions {
        let never_null = |value: &Expr| Col::of(value).is_some_and(|col| plan.not_null().contains(col));
        match &condition {
            Expr::IsNull(value) if never_null(value) => return Plan::empty(plan.columns()),
            Expr::IsNotNull(value) if never_null(value) => {}
            _ if kept.contains(&condition) && !condition.is_volatile() => {}
            _ => kept.push(condition),
        }
    }
    if plan.is_empty() { plan } else { plan.filter(kept) }
}

/// What is known of the keys of `from`, and not yet of the keys of `to`, said of the latter.
fn across_keys(on: &[Expr], from: &Plan, to: &Plan) -> Vec<Expr> {
    let mut learned = Vec::new();
    for (a, b) in on.iter().filter_map(equal_columns) {
        let (source, target) = if from.columns().contains(a) { (a, b) } else { (b, a) };
        if from.columns().contains(source) && to.columns().contains(target) {
            let names = HashMap::from([(source, target)]);
            for fact in facts(from, source).into_iter().map(|fact| rename(fact.clone(), &names)) {
                if !facts(to, target).contains(&&fact) && !learned.contains(&fact) {
                    learned.push(fact);
                }
            }
        }
    }
    learned
}

/// The only values besides NULL that a column can have, if they are few and all literals.
fn constants(mut plan: &Plan, mut col: Col) -> Option<Vec<&Expr>> {
    loop {
        let values: Vec<&Expr> = match plan.op() {
            Op::Values { columns, rows } if (1..=MOST_LISTED_KEYS).contains(&rows.len()) => {
                let position = columns.iter().position(|own| *own == col)?;
                rows.iter().map(|row| &row[position]).collect()
            }
            Op::Map(definitions) if let Some((_, value)) = definitions.iter().find(|(own, _)| *own == col) => {
                if let Some(source) = Col::of(value) {
                    (plan, col) = (&plan.inputs()[0], source);
                    continue;
                }
                vec![value]
            }
            _ => {
                plan = plan.inputs().iter().find(|input| input.columns().contains(col))?;
                continue;
            }
        };
        return values.iter().all(|value| value.as_literal().is_some()).then_some(values);
    }
}

fn equal_columns(condition: &Expr) -> Option<(Col, Col)> {
    let (a, b) = sides(condition, Operator::Eq)?;
    Col::of(a).zip(Col::of(b))
}

/// Comparisons with constants that a column passes in every row in which it is not NULL.
fn facts(mut plan: &Plan, col: Col) -> Vec<&Expr> {
    let mut facts = Vec::new();
    loop {
        if let Op::Filter(conditions) = plan.op() {
            facts.extend(conditions.iter().filter(|condition| {
                let cols = expr::uses(condition);
                cols.len() == 1 && cols.contains(col) && is_plain(condition) && !matches!(condition, Expr::IsNotNull(_))
            }));
        }
        match plan.inputs().iter().find(|input| input.columns().contains(col)) {
            Some(input) => plan = input,
            None => return facts,
        }
    }
}
