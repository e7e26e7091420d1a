//! Drops the columns, and the nodes, that nothing reads.

use recursive::recursive;

use crate::plan::expr::Key;
use crate::plan::{Col, ColSet, JoinKind, Op, Plan, only};

/// A plan with the same rows in the wanted columns.
#[recursive]
pub fn prune(plan: Plan, wanted: &ColSet) -> Plan {
    let (mut op, mut inputs) = plan.into_parts();
    let is_wanted = |col: &Col| wanted.contains(*col);
    let unread = match &mut op {
        Op::Scan(scan) => {
            scan.columns.retain(|(col, _)| is_wanted(col));
            false
        }
        Op::Values { columns, rows } => {
            let mut kept: Vec<bool> = columns.iter().map(is_wanted).collect();
            // DataFusion has no list of several rows without columns.
            if rows.len() > 1 && !kept.contains(&true) {
                kept[0] = true;
            }
            keep(columns, &kept);
            rows.iter_mut().for_each(|row| keep(row, &kept));
            false
        }
        Op::Map(definitions) | Op::Window(definitions) => {
            definitions.retain(|(col, _)| is_wanted(col));
            definitions.is_empty()
        }
        Op::Aggregate(aggregate) => {
            aggregate.calls.retain(|(col, _)| is_wanted(col));
            if aggregate.calls.is_empty() && aggregate.keys.is_empty() && aggregate.sets.is_none() {
                return Plan::unit();
            }
            false
        }
        Op::Join(JoinKind::Mark(mark), _) => !is_wanted(mark),
        Op::Join(JoinKind::Left, on) if !inputs[1].columns().intersects(wanted) => {
            let keys = on.iter().filter_map(|condition| Key::of(condition, inputs[0].columns(), inputs[1].columns()));
            inputs[1].is_unique_on(&keys.filter_map(|key| Col::of(key.right)).collect())
        }
        Op::Union(union) if union.recursion.is_none() => {
            let kept: Vec<bool> = union.columns.iter().map(is_wanted).collect();
            keep(&mut union.columns, &kept);
            union.sources.iter_mut().for_each(|source| keep(source, &kept));
            false
        }
        _ => false,
    };
    if unread {
        return prune(only(inputs), wanted);
    }
    if matches!(op, Op::Join(..)) {
        inputs = inputs.into_iter().map(|input| input.without_sort()).collect();
    }
    let needed = if matches!(op, Op::Aggregate(_)) { op.uses() } else { wanted.union(&op.uses()) };
    Plan::new(op, inputs.into_iter().map(|input| prune(input, &needed)).collect())
}

fn keep<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}
