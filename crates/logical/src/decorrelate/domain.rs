//! The values for which a subquery has to be answered.

use std::collections::HashMap;

use amphora_core::{Error, Result};
use recursive::recursive;

use crate::plan::expr::{is_volatile, uses, uses_all};
use crate::plan::{Aggregate, Col, ColSet, Columns, JoinKind, Op, Plan};
use crate::rewrite::prune;

/// Copies of copies multiply, so a larger plan is not copied if a part of it will do.
const MAX_CLOSE_NODES: usize = 30;

/// How many values a source may have beside those that are wanted.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    /// Inner joins, groupings and limits are kept.
    Close,
    Loose,
}

/// A plan with each combination of `cols` in `outer` once, and perhaps others, and its name for each column.
/// That holds only if `outer` is settled.
pub fn domain(outer: &Plan, cols: &ColSet, columns: &mut Columns) -> Result<(Plan, HashMap<Col, Col>)> {
    let distinct = |fit| prune(source(outer, cols, fit).aggregate(cols.iter(), Vec::new()), cols);
    let source = Some(distinct(Fit::Close)).filter(|close| close.size() <= MAX_CLOSE_NODES);
    let source = source.unwrap_or_else(|| distinct(Fit::Loose));
    if !source.can_run_twice() {
        return Err(Error::unsupported("this use of a random or recursive value in a subquery")
            .with_hint("Compare the value for equality in the subquery's WHERE, or store it in a table first."));
    }
    let mut names = HashMap::new();
    let copy = source.copy(columns, &mut names)?;
    names.retain(|col, _| cols.contains(*col));
    Ok((copy, names))
}

/// The part of a plan that makes `cols`, with the conditions that are easy to keep. Other subqueries are left out: each
/// may hold a copy of the plan already.
#[recursive]
fn source(plan: &Plan, cols: &ColSet, fit: Fit) -> Plan {
    let inputs = plan.inputs();
    let within = |input: &Plan, more: ColSet| source(input, &cols.union(&more).intersection(input.columns()), fit);
    let is_first_enough = inputs.first().is_some_and(|input| cols.is_subset(input.columns()));
    let is_enough = |input: &Plan| cols.is_subset(input.columns()) && (fit == Fit::Loose || is_domain(input));
    let filtered = |source: Plan, conditions: &[_]| {
        let kept = conditions.iter().filter(|test| uses(test).is_subset(source.columns()) && !is_volatile(test));
        let kept = kept.cloned().collect();
        source.filter(kept)
    };
    match plan.op() {
        Op::Filter(conditions) => filtered(source(&inputs[0], cols, fit), conditions),
        Op::Map(definitions) => {
            let kept: Vec<_> = definitions.iter().filter(|(col, _)| cols.contains(*col)).cloned().collect();
            within(&inputs[0], uses_all(kept.iter().map(|(_, value)| value))).map(kept)
        }
        Op::Join(JoinKind::Inner, on) => match inputs.iter().find(|input| is_enough(input)) {
            Some(input) => source(input, cols, fit),
            None => {
                let [left, right] = [0, 1].map(|side| within(&inputs[side], uses_all(on)));
                filtered(left.join(JoinKind::Inner, right, Vec::new()), on)
            }
        },
        Op::Join(JoinKind::Full, _) => plan.clone().settled(),
        Op::Join(..) | Op::Sort(_) | Op::Window(_) if is_first_enough => source(&inputs[0], cols, fit),
        Op::Limit { .. } | Op::Aggregate(Aggregate { sets: None, .. })
            if fit == Fit::Loose && is_first_enough && !cols.is_empty() =>
        {
            source(&inputs[0], cols, fit)
        }
        _ => plan.clone().settled(),
    }
}

fn is_domain(plan: &Plan) -> bool {
    matches!(plan.op(), Op::Aggregate(aggregate) if aggregate.calls.is_empty())
}
