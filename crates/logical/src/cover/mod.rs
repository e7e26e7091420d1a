//! Answers parts of a query from join indexes.
//!
//! A query and an index are both taken apart into a `block` of inner joins. The index covers the tables that they share
//! if the query's conditions `imply` its own, and if all that is still needed of those tables can be said in its
//! columns. An index of totals must cover a whole block and the grouping above it, which becomes a `roll_up`.

mod block;
mod imply;
mod roll_up;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use amphora_core::Result;
use datafusion::catalog::TableProvider;
use datafusion::common::Column;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use recursive::recursive;

use self::block::Block;
use self::imply::Equals;
use crate::FactsOf;
use crate::plan::expr::{self, rename, sides, uses, uses_all};
use crate::plan::{Col, ColSet, JoinKind, Op, Plan, Scan};
use crate::raise::Raiser;
use crate::rewrite::{Context, prune};

/// A query that names a table many times can pair its tables with an index's in very many ways.
const MAX_PAIRINGS: usize = 16;

/// What a column of a join index holds of an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    Value,
    Sum,
    Count,
}

/// How near an index came to answering some part of a query, from the furthest to the nearest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    #[default]
    OtherShape,
    Volatile,
    LacksRows,
    LacksValues,
    Covers,
}

pub struct JoinIndex {
    pub table: Arc<dyn TableProvider>,
    /// Inner joins and filters, which give the expression for each of the table's first columns.
    pub rows: LogicalPlan,
    /// If any is a total, the rows are grouped by the values. Then one is the count of 1, and each sum has its count.
    pub holds: Vec<Holds>,
    /// Raised by the optimizer, for EXPLAIN.
    pub fit: Cell<Fit>,
}

/// The join indexes that a query may use, and what only the planner knows about tables.
#[derive(Clone, Copy)]
pub struct JoinIndexes<'a> {
    pub all: &'a [JoinIndex],
    /// Whether an index on the second holds the rows that a query would read from the first.
    pub is_same_table: fn(&dyn TableProvider, &dyn TableProvider) -> bool,
    /// The share of a table that is read to apply some filters: 0 by key, and 1 by a scan of it all.
    pub share_read: fn(&dyn TableProvider, &[Expr], &SessionState) -> f64,
}

/// A join index, over columns of its own.
struct Stored {
    /// Its position among the query's indexes.
    number: usize,
    table: Arc<dyn TableProvider>,
    scans: Vec<Scan>,
    conditions: Vec<Expr>,
    equals: Equals,
    /// With one column standing for all that are equal to it.
    columns: Vec<(Holds, Expr)>,
}

/// An index that holds the rows which a block wants from some of its inputs.
struct Cover<'s> {
    stored: &'s Stored,
    /// Positions among the block's inputs.
    replaced: Vec<usize>,
    /// From the columns of those inputs to the index's names for them.
    names: HashMap<Col, Col>,
    scan: Scan,
    /// Those that the index has not applied, in its columns.
    conditions: Vec<Expr>,
}

/// What the nodes above want from a plan.
#[derive(Default)]
struct Demand {
    columns: ColSet,
    /// Those by which they join or group.
    keys: ColSet,
}

struct Coverer<'c, 'a> {
    context: &'c mut Context<'a>,
    table_facts: FactsOf<'c>,
    stored: &'c [Stored],
}

impl Context<'_> {
    /// The plan's conditions must have been pushed down, and its columns pruned.
    pub fn use_join_indexes(&mut self, plan: Plan, wanted: &ColSet, table_facts: FactsOf) -> Result<Plan> {
        let indexes = self.join_indexes.all;
        if indexes.is_empty() {
            return Ok(plan);
        }
        let stored = (0..indexes.len()).map(|number| self.stored(number, table_facts)).collect::<Result<Vec<_>>>()?;
        let stored: Vec<Stored> = stored.into_iter().flatten().collect();
        let demand = Demand { columns: wanted.clone(), ..Demand::default() };
        let plan = Coverer { context: self, table_facts, stored: &stored }.plan(plan, &demand)?;
        Ok(prune(self.push_down(plan, Vec::new(), &[])?, wanted))
    }

    fn stored(&mut self, number: usize, table_facts: FactsOf) -> Result<Option<Stored>> {
        let index = &self.join_indexes.all[number];
        let mut raiser = Raiser::new(table_facts);
        raiser.columns = std::mem::take(&mut self.columns);
        let (plan, cols) = raiser.raise(&index.rows)?;
        self.columns = raiser.columns;
        let plan = self.simplify_plan(plan, table_facts)?;
        let block = Block::of(&plan);
        let scans: Option<Vec<Scan>> = block.inputs.iter().map(|input| scan_of(input).cloned()).collect();
        let equals = Equals::of(&block.conditions, &self.columns);
        let values = cols.iter().map(|col| equals.apply(block.inline(col.expr())));
        let columns = index.holds.iter().copied().zip(values).collect();
        Ok(scans.map(|scans| Stored {
            number,
            table: index.table.clone(),
            scans,
            conditions: block.conditions,
            equals,
            columns,
        }))
    }
}

impl<'c> Coverer<'c, '_> {
    #[recursive]
    fn plan(&mut self, plan: Plan, demand: &Demand) -> Result<Plan> {
        let below = demand.below(plan.op());
        match plan.op() {
            Op::Aggregate(aggregate) => {
                let block = Block::of(&plan.inputs()[0]);
                let mut ways = Vec::new();
                for cover in self.covers(&block, true)? {
                    if let Some(rolled) = self.context.roll_up(aggregate, &block, &cover)? {
                        self.reach(cover.stored, Fit::Covers);
                        ways.extend(self.cost(&block, &cover, &below).map(|cost| (cost, rolled)));
                    }
                }
                if let Some(rolled) = cheapest(ways) {
                    return Ok(rolled);
                }
            }
            _ if Block::starts_at(&plan) => {
                let block = Block::of(&plan);
                let mut ways = Vec::new();
                for cover in self.covers(&block, false)? {
                    if let Some(rejoined) = cover.rejoin(&block, &demand.columns.intersection(plan.columns())) {
                        self.reach(cover.stored, Fit::Covers);
                        ways.extend(self.cost(&block, &cover, demand).map(|cost| (cost, rejoined)));
                    }
                }
                return match cheapest(ways) {
                    Some(rejoined) => self.plan(rejoined, demand),
                    None => self.inputs_of_block(plan, demand),
                };
            }
            _ => {}
        }
        plan.map_inputs(|input| self.plan(input, &below))
    }

    #[recursive]
    fn inputs_of_block(&mut self, plan: Plan, demand: &Demand) -> Result<Plan> {
        if !Block::starts_at(&plan) {
            return self.plan(plan, demand);
        }
        let below = demand.below(plan.op());
        plan.map_inputs(|input| self.inputs_of_block(input, &below))
    }

    fn covers(&mut self, block: &Block, of_totals: bool) -> Result<Vec<Cover<'c>>> {
        let mut covers = Vec::new();
        let values = block.definitions.iter().map(|(_, value)| value);
        let is_volatile = block.conditions.iter().chain(values).any(expr::is_volatile);
        for stored in self.stored.iter().filter(|stored| stored.has_totals() == of_totals) {
            for replaced in self.pairings(block, stored) {
                if is_volatile {
                    self.reach(stored, Fit::Volatile);
                } else if !of_totals || replaced.len() == block.inputs.len() {
                    covers.extend(self.cover(block, stored, replaced)?);
                }
            }
        }
        Ok(covers)
    }

    fn reach(&self, stored: &Stored, fit: Fit) {
        self.context.join_indexes.all[stored.number].fit.update(|nearest| nearest.max(fit));
    }

    /// Each way to choose one of the block's inputs for each of the index's tables, which all differ.
    fn pairings(&self, block: &Block, stored: &Stored) -> Vec<Vec<usize>> {
        let is_same = self.context.join_indexes.is_same_table;
        stored.scans.iter().fold(vec![Vec::new()], |so_far, theirs| {
            let fits =
                |at: &usize| scan_of(block.inputs[*at]).is_some_and(|ours| is_same(&*ours.table, &*theirs.table));
            let longer = |chosen: &Vec<usize>| -> Vec<Vec<usize>> {
                (0..block.inputs.len()).filter(fits).map(|at| [chosen.as_slice(), &[at]].concat()).collect()
            };
            so_far.iter().flat_map(longer).take(MAX_PAIRINGS).collect()
        })
    }

    fn cover(&mut self, block: &Block, stored: &'c Stored, replaced: Vec<usize>) -> Result<Option<Cover<'c>>> {
        let mut names = HashMap::new();
        for (ours, theirs) in replaced.iter().filter_map(|at| scan_of(block.inputs[*at])).zip(&stored.scans) {
            let counterpart = |position| theirs.columns.iter().find(|(_, at)| *at == position).map(|(col, _)| *col);
            names.extend(ours.columns.iter().filter_map(|(col, at)| Some((*col, counterpart(*at)?))));
        }
        let asked: Vec<Expr> = block.conditions.iter().map(|condition| rename(condition.clone(), &names)).collect();
        let known = self.context.facts(&asked, &stored.scans);
        if !stored.conditions.iter().all(|condition| known.imply(condition)) {
            self.reach(stored, Fit::LacksRows);
            return Ok(None);
        }
        let applied = self.context.facts(&stored.conditions, &stored.scans);
        let left: Vec<Expr> = asked.into_iter().filter(|condition| !applied.imply(condition)).collect();

        self.reach(stored, Fit::LacksValues);
        let (table, schema) = (stored.table.clone(), stored.table.schema());
        let column = |at| Ok((self.context.columns.add(schema.field(at).name(), schema.field(at))?, at));
        let scan = Scan {
            columns: (0..stored.columns.len()).map(column).collect::<Result<_>>()?,
            alias: "index".to_owned(),
            facts: (self.table_facts)(&*table),
            table,
        };
        let cover = Cover { stored, replaced, names, scan, conditions: Vec::new() };
        let conditions: Option<_> = left.into_iter().map(|condition| cover.restate(condition)).collect();
        Ok(conditions.map(|conditions| Cover { conditions, ..cover }))
    }

    /// The rows read by way of the index for each that would be read without it. None if it is no help.
    fn cost(&self, block: &Block, cover: &Cover, demand: &Demand) -> Option<f64> {
        let scans: Vec<&Scan> = cover.replaced.iter().filter_map(|at| scan_of(block.inputs[*at])).collect();
        let rows = |scan: &Scan| Plan::new(Op::Scan(scan.clone()), Vec::new()).estimate().rows.max(1.0);
        let share = self.share_read(&cover.scan, &cover.conditions);
        let [table] = scans[..] else {
            let shares = scans.iter().map(|scan| self.share_read(scan, &block.conditions));
            let read: f64 = shares.clone().zip(&scans).map(|(share, scan)| share * rows(scan)).sum();
            // A join that multiplies rows has to make them, which costs no less than reading them.
            let made = rows(&cover.scan) * shares.product::<f64>();
            return at_most(share * rows(&cover.scan), read + made);
        };
        let direct = self.share_read(table, &block.conditions);
        if cover.stored.has_totals() || !cover.stored.conditions.is_empty() {
            return at_most(share * rows(&cover.scan).min(rows(table)), direct * rows(table));
        }
        // A mere copy has to be better ordered or better placed.
        let mut keys: ColSet = demand.keys.iter().filter_map(|key| Col::of(&block.inline(key.expr()))).collect();
        keys = keys.union(&join_keys(&block.conditions));
        let own_keys: ColSet = keys.iter().filter_map(|key| Col::of(&cover.restate(key.expr())?)).collect();
        let is_placed = |scan: &Scan, keys: &ColSet| {
            scan.index_columns().is_some_and(|index| index.iter().all(|col| keys.contains(*col)))
        };
        let saves_moving = direct > 0.0 && is_placed(&cover.scan, &own_keys) && !is_placed(table, &keys);
        at_most(share, direct).filter(|_| share < direct || saves_moving)
    }

    fn share_read(&self, scan: &Scan, conditions: &[Expr]) -> f64 {
        let (cols, schema) = (scan.columns.iter().map(|(col, _)| *col).collect(), scan.table.schema());
        let named = |node: &Expr| {
            let (_, at) = scan.columns.iter().find(|(col, _)| Some(*col) == Col::of(node))?;
            Some(Expr::Column(Column::new_unqualified(schema.field(*at).name())))
        };
        let own = conditions.iter().filter(|condition| uses(condition).is_subset(&cols));
        let filters: Vec<Expr> = own.map(|condition| expr::replace(condition.clone(), named)).collect();
        (self.context.join_indexes.share_read)(&*scan.table, &filters, self.context.state)
    }
}

impl Stored {
    fn has_totals(&self) -> bool {
        self.columns.iter().any(|(holds, _)| *holds != Holds::Value)
    }
}

impl Cover<'_> {
    /// An expression of the query's, as the index's definition would have it.
    fn translate(&self, value: Expr) -> Expr {
        self.stored.equals.apply(rename(value, &self.names))
    }

    fn column(&self, holds: Holds, translated: &Expr) -> Option<Col> {
        let at = self.stored.columns.iter().position(|column| column.0 == holds && column.1 == *translated)?;
        Some(self.scan.columns[at].0)
    }

    /// None if it needs something of the covered tables that the index lacks.
    fn restate(&self, value: Expr) -> Option<Expr> {
        let stored = |node: &Expr| Some(self.column(Holds::Value, node).filter(|_| node.any_column_refs())?.expr());
        let value = expr::replace(self.translate(value), stored);
        let covered = self.stored.scans.iter().flat_map(|scan| &scan.columns).map(|(col, _)| *col).collect();
        (!uses(&value).intersects(&covered)).then_some(value)
    }

    fn read(&self) -> Plan {
        Plan::new(Op::Scan(self.scan.clone()), Vec::new())
    }

    /// The block, with the index in place of the inputs that it covers.
    fn rejoin(&self, block: &Block, wanted: &ColSet) -> Option<Plan> {
        let others = block.inputs.iter().enumerate().filter(|(at, _)| !self.replaced.contains(at));
        let join =
            |joined: Plan, (_, other): (usize, &&Plan)| joined.join(JoinKind::Inner, Plan::clone(other), Vec::new());
        let joined = others.fold(self.read(), join);
        let define = |col: Col| Some((col, self.restate(block.inline(col.expr()))?));
        let definitions = wanted.without(joined.columns()).iter().map(define).collect::<Option<_>>()?;
        Some(joined.filter(self.conditions.clone()).map(definitions))
    }
}

impl Demand {
    fn below(&self, op: &Op) -> Self {
        match op {
            Op::Aggregate(aggregate) => Self { columns: op.uses(), keys: aggregate.keys.iter().copied().collect() },
            Op::Join(_, on) => Self { columns: self.columns.union(&op.uses()), keys: self.keys.union(&join_keys(on)) },
            _ => Self { columns: self.columns.union(&op.uses()), keys: self.keys.clone() },
        }
    }
}

fn join_keys(conditions: &[Expr]) -> ColSet {
    let joins = |condition: &&Expr| {
        sides(condition, Operator::Eq).is_some_and(|(a, b)| a.any_column_refs() && b.any_column_refs())
    };
    uses_all(conditions.iter().filter(joins))
}

fn scan_of(plan: &Plan) -> Option<&Scan> {
    if let Op::Scan(scan) = plan.op() { Some(scan) } else { None }
}

fn at_most(cost: f64, limit: f64) -> Option<f64> {
    (cost <= limit).then(|| cost / limit.max(f64::MIN_POSITIVE))
}

fn cheapest(ways: Vec<(f64, Plan)>) -> Option<Plan> {
    ways.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, plan)| plan)
}
