//! Joins as a set of inputs and the conditions between them.
//!
//! Inner joins can be done in any order. The right side of a left, semi, anti or mark join is *attached*: it acts on
//! each row by itself, so it can be joined at any point once the columns that its condition needs are there.

use datafusion::logical_expr::{Expr, Operator};
use recursive::recursive;

use crate::estimate::{Estimate, Spread};
use crate::plan::expr::{Key, can_inline, column_within, inline, sides, uses, uses_all};
use crate::plan::{Col, ColSet, Definitions, JoinKind, Op, Plan, bits, both, only};

/// A set of inputs, or of classes, with a bit for each.
pub type Set = u128;

/// How an attached input is joined.
pub type Attachment = Option<(JoinKind, Vec<Expr>)>;

/// Adjacent joins, taken apart.
#[derive(Default)]
pub struct Region {
    pub inputs: Vec<(Plan, Attachment)>,
    pub conditions: Vec<Expr>,
    /// Columns that were computed between the joins and will be computed after them, outermost first.
    pub maps: Vec<Definitions>,
}

impl Region {
    pub fn starts_at(mut plan: &Plan) -> bool {
        loop {
            match plan.op() {
                op if op.exprs().into_iter().any(Expr::is_volatile) => return false,
                Op::Join(kind, _) => return *kind != JoinKind::Full,
                Op::Filter(_) | Op::Map(_) => plan = &plan.inputs()[0],
                _ => return false,
            }
        }
    }

    pub fn of(plan: Plan) -> Self {
        let mut region = Self::default();
        region.add(plan, &mut 1);
        region
    }

    /// `size` counts the inputs that there will be if nothing more is taken apart.
    #[recursive]
    fn add(&mut self, plan: Plan, size: &mut u32) {
        let blocked = match plan.op() {
            Op::Map(definitions) => !self.exprs().all(|condition| can_inline(condition, definitions)),
            _ => false,
        };
        if blocked || *size == Set::BITS || !Self::starts_at(&plan) {
            return self.inputs.push((plan, None));
        }
        match plan.into_parts() {
            (Op::Join(kind, on), inputs) => {
                *size += 1;
                let (left, right) = both(inputs);
                if kind == JoinKind::Inner {
                    self.conditions.extend(on);
                    self.add(right, size);
                } else {
                    self.inputs.push((right, Some((kind, on))));
                }
                self.add(left, size);
            }
            (Op::Filter(conditions), inputs) => {
                self.conditions.extend(conditions);
                self.add(only(inputs), size);
            }
            (Op::Map(definitions), inputs) => {
                self.exprs().for_each(|condition| *condition = inline(std::mem::take(condition), &definitions));
                self.maps.push(definitions);
                self.add(only(inputs), size);
            }
            (op, inputs) => self.inputs.push((Plan::new(op, inputs), None)),
        }
    }

    fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let attached = self.inputs.iter_mut().filter_map(|(_, attachment)| attachment.as_mut());
        self.conditions.iter_mut().chain(attached.flat_map(|(_, on)| on))
    }
}

pub struct Input {
    pub plan: Plan,
    pub attached: Option<Attached>,
    /// The classes whose hash decides on which AMP each row is; none if that is not known.
    pub placed_by: Set,
}

pub struct Attached {
    pub kind: JoinKind,
    pub on: Vec<Expr>,
    /// The inputs that must be joined first.
    pub needs: Set,
    /// The rows that the join gives for each row that enters it.
    pub growth: f64,
    /// The classes of its keys, if it has keys.
    pub keys: Option<Set>,
}

/// Values that the conditions make equal. Any two of them can be a join's key.
#[derive(Default)]
pub struct Class {
    pub inputs: Set,
    pub members: Vec<Member>,
}

pub struct Member {
    pub input: usize,
    pub value: Expr,
    pub spread: Spread,
}

/// A condition that is no part of a class.
pub struct Condition {
    pub expr: Expr,
    pub inputs: Set,
    pub selectivity: f64,
}

pub struct Graph {
    pub inputs: Vec<Input>,
    pub classes: Vec<Class>,
    pub conditions: Vec<Condition>,
}

impl Graph {
    /// Each condition comes with the part of its selectivity that filters on the inputs have already had.
    pub fn new(mut inputs: Vec<(Plan, Attachment)>, conditions: Vec<(Expr, f64)>) -> Self {
        inputs.sort_by(|(a, _), (b, _)| {
            a.estimate().rows.total_cmp(&b.estimate().rows).then_with(|| alias(a).cmp(alias(b)))
        });
        let all = Estimate::beside(inputs.iter().map(|(plan, _)| plan.estimate()));
        let (inputs, attachments): (Vec<Plan>, Vec<Attachment>) = inputs.into_iter().unzip();
        let provides: Vec<ColSet> = inputs
            .iter()
            .zip(&attachments)
            .map(|(plan, attachment)| match attachment {
                Some((JoinKind::Mark(mark), _)) => plan.columns().union(&[*mark].into_iter().collect()),
                _ => plan.columns().clone(),
            })
            .collect();
        let inputs_of = |cols: &ColSet| {
            (0..provides.len()).filter(|at| provides[*at].intersects(cols)).fold(0, |set: Set, at| set | 1 << at)
        };
        let member = |value: &Expr| {
            let set = inputs_of(&uses(value));
            let input = bits(set).next().filter(|input| set.is_power_of_two() && attachments[*input].is_none())?;
            Some(Member { input, value: value.clone(), spread: inputs[input].estimate().spread(value) })
        };

        let mut graph = Self { inputs: Vec::new(), classes: Vec::new(), conditions: Vec::new() };
        for (expr, applied) in conditions {
            match sides(&expr, Operator::Eq).and_then(|(a, b)| member(a).zip(member(b))) {
                Some((a, b)) if a.input != b.input => graph.equate(a, b),
                _ => {
                    let selectivity = (all.selectivity(&expr) / applied).min(1.0);
                    graph.conditions.push(Condition { inputs: inputs_of(&uses(&expr)), expr, selectivity });
                }
            }
        }
        let mut described = Vec::new();
        for (at, (plan, attachment)) in inputs.iter().zip(&attachments).enumerate() {
            let Some((kind, on)) = attachment.clone() else {
                described.push((None, Vec::new()));
                continue;
            };
            let left = uses_all(&on).without(plan.columns());
            // Its keys stand for the classes of what they are compared with, so that placements can be matched.
            let mut keys = Vec::new();
            for key in on.iter().filter_map(|condition| Key::of(condition, &left, plan.columns())) {
                keys.push((column_within(key.right), member(key.left).map(|member| graph.class_of(member))));
            }
            let classes = (!keys.is_empty())
                .then(|| keys.iter().filter_map(|(_, class)| bit((*class)?)).fold(0, |set, bit| set | bit));
            let growth = all.matches(&left, plan, &on).growth(kind);
            described
                .push((Some(Attached { kind, needs: inputs_of(&left) & !(1 << at), growth, keys: classes, on }), keys));
        }
        for (plan, (attached, keys)) in inputs.into_iter().zip(described) {
            let class = |col: &Col| match attached {
                Some(_) => keys.iter().find(|(key, _)| *key == Some(*col))?.1,
                None => graph
                    .classes
                    .iter()
                    .position(|class| class.members.iter().any(|member| column_within(&member.value) == Some(*col))),
            };
            let placed_by = placement(&plan).iter().try_fold(0, |set, col| Some(set | bit(class(col)?)?)).unwrap_or(0);
            graph.inputs.push(Input { plan, attached, placed_by });
        }
        graph
    }

    fn class_of(&mut self, member: Member) -> usize {
        let found = self.classes.iter().position(|class| class.members.iter().any(|known| known.value == member.value));
        found.unwrap_or_else(|| {
            self.classes.push(Class { inputs: 1 << member.input, members: vec![member] });
            self.classes.len() - 1
        })
    }

    fn equate(&mut self, a: Member, b: Member) {
        let (a, b) = (self.class_of(a), self.class_of(b));
        if a != b {
            let merged = self.classes.remove(a.max(b));
            let class = &mut self.classes[a.min(b)];
            class.inputs |= merged.inputs;
            class.members.extend(merged.members);
            class.members.sort_by_key(|member| member.input);
        }
    }
}

/// A class's bit. Those past the last take no part in placement.
pub fn bit(class: usize) -> Option<Set> {
    Set::checked_shl(1, u32::try_from(class).ok()?)
}

/// The columns whose hash decides on which AMP each of a plan's rows is; none if that is not known.
#[recursive]
pub fn placement(plan: &Plan) -> Vec<Col> {
    match plan.op() {
        Op::Scan(scan) => scan.index_columns().unwrap_or_default(),
        Op::Filter(_) | Op::Map(_) | Op::Join(JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_), _) => {
            placement(&plan.inputs()[0])
        }
        Op::Aggregate(aggregate) if aggregate.sets.is_none() => {
            let below = placement(&plan.inputs()[0]);
            let stays = !below.is_empty() && below.iter().all(|col| aggregate.keys.contains(col));
            if stays { below } else { aggregate.keys.clone() }
        }
        _ => Vec::new(),
    }
}

/// A name by which to order inputs of equal size.
fn alias(mut plan: &Plan) -> &str {
    while let Some(input) = plan.inputs().first() {
        plan = input;
    }
    if let Op::Scan(scan) = plan.op() { &scan.alias } else { "" }
}
