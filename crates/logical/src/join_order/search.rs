//! Finds the cheapest tree of joins: by dynamic programming over the subsets of a few inputs, and greedily beyond.
//!
//! Costs are in units of one row looked up in a hash table.

use datafusion::logical_expr::{Expr, Operator};

use super::graph::{Attached, Condition, Graph, Member, Set, bit};
use crate::estimate::{Spread, match_chance};
use crate::plan::expr::sides;
use crate::plan::{JoinKind, Plan, bits};

/// The exhaustive search looks at 3ⁿ/2 splits.
const MAX_EXHAUSTIVE_INPUTS: usize = 10;

const BUILD_COST: f64 = 3.0;
const OUTPUT_COST: f64 = 1.0;
const PAIR_COST: f64 = 0.2;
/// Sending a row to another AMP.
const MOVE_COST: f64 = 5.0;
/// The number of AMPs that a duplicated row is taken to reach.
const AMPS: f64 = 4.0;

/// The best way found to join a set of inputs.
#[derive(Clone, Copy)]
struct Tree {
    inputs: Set,
    /// The inputs of the top join's left side; none if there is no join.
    left: Set,
    rows: f64,
    cost: f64,
    placed_by: Set,
    /// The other inputs that share a condition with these.
    neighbours: Set,
}

impl Graph {
    pub fn into_cheapest_plan(self) -> Plan {
        let leaves: Vec<Tree> = (0..self.inputs.len()).map(|input| self.leaf(input)).collect();
        let trees = self.exhaustive(&leaves).unwrap_or_else(|| self.greedy(leaves));
        let mut plans: Vec<Option<Plan>> = Vec::new();
        let mut graph = self;
        for input in &mut graph.inputs {
            plans.push(Some(std::mem::replace(&mut input.plan, Plan::unit())));
        }
        let constant = graph.conditions.iter().filter(|condition| condition.inputs == 0);
        graph
            .build(Set::MAX >> (Set::BITS as usize - plans.len()), &trees, &mut plans)
            .filter(constant.map(|condition| condition.expr.clone()).collect())
    }

    fn leaf(&self, at: usize) -> Tree {
        let (inputs, input) = (1 << at, &self.inputs[at]);
        let attachments =
            self.inputs.iter().enumerate().filter_map(|(at, input)| Some(input.attached.as_ref()?.needs | 1 << at));
        let edges = self
            .classes
            .iter()
            .map(|class| class.inputs)
            .chain(self.conditions.iter().map(|condition| condition.inputs));
        let neighbours =
            edges.chain(attachments).filter(|edge| edge & inputs != 0).fold(0, |all, edge| all | edge) & !inputs;
        Tree { inputs, left: 0, rows: input.plan.estimate().rows, cost: 0.0, placed_by: input.placed_by, neighbours }
    }

    /// Cross joins are tried only where one side has no condition left to wait for.
    fn exhaustive(&self, leaves: &[Tree]) -> Option<Vec<Tree>> {
        if leaves.len() > MAX_EXHAUSTIVE_INPUTS {
            return None;
        }
        let mut best: Vec<Option<Tree>> = vec![None; 1 << leaves.len()];
        leaves.iter().enumerate().for_each(|(at, leaf)| best[1 << at] = Some(*leaf));
        for set in 1..best.len() {
            let mut left = (set - 1) & set;
            while left > set ^ left {
                if let (Some(a), Some(b)) = (&best[left], &best[set ^ left])
                    && (a.neighbours & b.inputs != 0 || a.neighbours == 0 || b.neighbours == 0)
                    && let Some(tree) = self.join(a, b, best[set].map(|known| known.rows))
                    && best[set].is_none_or(|known| tree.cost < known.cost)
                {
                    best[set] = Some(tree);
                }
                left = (left - 1) & set;
            }
        }
        best.last()?.map(|_| best.iter().flatten().copied().collect())
    }

    /// Joins the pair that gives the fewest rows, again and again, and unrelated pairs last.
    fn greedy(&self, mut forest: Vec<Tree>) -> Vec<Tree> {
        let mut trees = Vec::new();
        loop {
            let pairs = |related: bool| {
                let pairs = forest.iter().enumerate().flat_map(|(at, a)| forest[..at].iter().map(move |b| (a, b)));
                let joins = pairs
                    .filter(|(a, b)| (a.neighbours & b.inputs != 0) == related)
                    .filter_map(|(a, b)| self.join(a, b, None));
                joins.min_by(|a, b| a.rows.total_cmp(&b.rows).then(a.cost.total_cmp(&b.cost)))
            };
            let Some(next) = pairs(true).or_else(|| pairs(false)) else { return trees };
            forest.retain(|tree| tree.inputs & next.inputs == 0);
            forest.push(next);
            trees.push(next);
        }
    }

    /// The input that a set consists of, if it is an attached one.
    fn attached(&self, inputs: Set) -> Option<&Attached> {
        self.inputs[inputs.is_power_of_two().then(|| inputs.trailing_zeros() as usize)?].attached.as_ref()
    }

    /// The conditions that can be applied once two sets are joined, and not before.
    fn completed(&self, left: Set, right: Set) -> impl Iterator<Item = &Condition> {
        let alone = self.attached(right).is_some();
        self.conditions.iter().filter(move |condition| {
            condition.inputs & !(left | right) == 0
                && condition.inputs & right != 0
                && (alone || condition.inputs & left != 0)
        })
    }

    /// The classes that have members on both sides, each with its position.
    fn crossing(&self, left: Set, right: Set) -> impl Iterator<Item = (usize, &[Member])> {
        let classes = self
            .classes
            .iter()
            .enumerate()
            .filter(move |(_, class)| class.inputs & left != 0 && class.inputs & right != 0);
        classes.map(|(at, class)| (at, class.members.as_slice()))
    }

    /// Joins two trees, if that is allowed. `rows` is the size of the result, if it is known.
    fn join(&self, a: &Tree, b: &Tree, rows: Option<f64>) -> Option<Tree> {
        let (left, right) = if self.attached(a.inputs).is_some() { (b, a) } else { (a, b) };
        let attached = self.attached(right.inputs);
        if self.attached(left.inputs).is_some() || attached.is_some_and(|attached| attached.needs & !left.inputs != 0) {
            return None;
        }
        let rows = rows.unwrap_or_else(|| {
            let growth = attached
                .map_or_else(|| right.rows * self.match_chance(left.inputs, right.inputs), |attached| attached.growth);
            let kept: f64 = self.completed(left.inputs, right.inputs).map(|condition| condition.selectivity).product();
            (left.rows * growth * kept).clamp(1.0, 1e100)
        });
        let keys = match attached {
            Some(attached) => attached.keys,
            None => self
                .crossing(left.inputs, right.inputs)
                .map(|(at, _)| bit(at).unwrap_or(0))
                .reduce(|all, key| all | key)
                .or_else(|| {
                    let mut conditions = self.completed(left.inputs, right.inputs);
                    conditions.any(|condition| sides(&condition.expr, Operator::Eq).is_some()).then_some(0)
                }),
        };
        let (build, probe) = if right.rows < left.rows { (right, left) } else { (left, right) };
        let work =
            if keys.is_some() { build.rows * BUILD_COST + probe.rows } else { build.rows * probe.rows * PAIR_COST };
        let can_duplicate = attached.is_none() || build.inputs == right.inputs;
        let (moving, placed_by) = movement(build, probe, keys.unwrap_or(0), can_duplicate);
        let inputs = left.inputs | right.inputs;
        let cost = left.cost + right.cost + work + moving + rows * OUTPUT_COST;
        Some(Tree {
            inputs,
            left: left.inputs,
            rows,
            cost,
            placed_by,
            neighbours: (left.neighbours | right.neighbours) & !inputs,
        })
    }

    fn match_chance(&self, left: Set, right: Set) -> f64 {
        let spread = |members: &[Member], side: Set| -> Option<Spread> {
            within(members, side).map(|member| member.spread.clone()).reduce(|a, b| a.meet(&b))
        };
        let keys =
            self.crossing(left, right).filter_map(|(_, members)| spread(members, left).zip(spread(members, right)));
        match_chance(&keys.collect::<Vec<_>>())
    }

    fn build(&self, inputs: Set, trees: &[Tree], plans: &mut [Option<Plan>]) -> Plan {
        let Some(tree) = trees.iter().find(|tree| tree.inputs == inputs && tree.left != 0) else {
            return self.build_leaf(inputs, plans);
        };
        let (left, right) = (tree.left, inputs & !tree.left);
        let (left_plan, right_plan) = (self.build(left, trees, plans), self.build(right, trees, plans));
        let completed = self.completed(left, right).map(|condition| condition.expr.clone());
        if let Some(attached) = self.attached(right) {
            return left_plan.join(attached.kind, right_plan, attached.on.clone()).filter(completed.collect());
        }
        // The largest input's member is the likeliest to be needed above as well.
        let key = |members: &[Member], side: Set| within(members, side).last().map(|member| member.value.clone());
        let keys =
            self.crossing(left, right).filter_map(|(_, members)| Some(key(members, left)?.eq(key(members, right)?)));
        left_plan.join(JoinKind::Inner, right_plan, keys.chain(completed).collect())
    }

    /// An input, with the conditions that concern it alone.
    fn build_leaf(&self, input: Set, plans: &mut [Option<Plan>]) -> Plan {
        let plan = bits(input).find_map(|at| plans[at].take()).expect("each input is used once");
        if self.attached(input).is_some() {
            return plan;
        }
        let own = self.conditions.iter().filter(|condition| condition.inputs == input);
        let mut conditions: Vec<Expr> = own.map(|condition| condition.expr.clone()).collect();
        for class in &self.classes {
            let members: Vec<&Member> = within(&class.members, input).collect();
            conditions.extend(members.windows(2).map(|pair| pair[0].value.clone().eq(pair[1].value.clone())));
        }
        plan.filter(conditions)
    }
}

fn within(members: &[Member], inputs: Set) -> impl Iterator<Item = &Member> {
    members.iter().filter(move |member| inputs & 1 << member.input != 0)
}

/// The cost of bringing matching rows to the same AMP, and what places the result.
fn movement(build: &Tree, probe: &Tree, keys: Set, can_duplicate: bool) -> (f64, Set) {
    let can_stay = |side: &Tree| side.placed_by != 0 && side.placed_by & !keys == 0;
    let redistributed = match (can_stay(build), can_stay(probe)) {
        (true, true) if build.placed_by == probe.placed_by => (0.0, probe.placed_by),
        (_, true) => (build.rows * MOVE_COST, probe.placed_by),
        (true, false) => (probe.rows * MOVE_COST, build.placed_by),
        (false, false) => ((build.rows + probe.rows) * MOVE_COST, keys),
    };
    let duplicated = build.rows * (AMPS * MOVE_COST + (AMPS - 1.0) * BUILD_COST);
    if can_duplicate && duplicated < redistributed.0 { (duplicated, probe.placed_by) } else { redistributed }
}
