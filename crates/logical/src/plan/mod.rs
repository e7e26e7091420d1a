//! The form in which plans are built and rewritten.
//!
//! DataFusion's plans know columns by name, and rebuild a schema at every change. Here a column has a number that is
//! unique in the whole plan, and no node hides or reorders columns merely to project them. So a condition can move
//! anywhere its columns exist, and a correlated subquery is just a plan that uses columns it does not define.
//! Expressions are DataFusion's own. `lower` and `raise` convert between the two forms.

mod column;
pub mod expr;
mod guard;
mod lower;
mod properties;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use amphora_core::Result;
pub use column::{Col, ColSet, Columns, bits};
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::{Expr, SortExpr};
pub use lower::{lower, lower_subquery};
pub use properties::is_not_null;
use recursive::recursive;

use crate::TableFacts;
use crate::estimate::Estimate;

/// Columns, each with the expression that computes it.
pub type Definitions = Vec<(Col, Expr)>;

#[derive(Clone, Debug)]
pub enum Op {
    Scan(Scan),
    /// Rows of expressions that use no columns.
    Values {
        columns: Vec<Col>,
        rows: Vec<Vec<Expr>>,
    },
    /// Keeps the rows that meet every condition.
    Filter(Vec<Expr>),
    /// Adds columns.
    Map(Definitions),
    Join(JoinKind, Vec<Expr>),
    Aggregate(Aggregate),
    /// Adds the results of window functions that partition and order alike.
    Window(Definitions),
    /// Adds the elements of lists, side by side: (element, list).
    Unnest(Vec<(Col, Col)>),
    Sort(Vec<SortExpr>),
    /// Both counts are BIGINT and use no columns.
    Limit {
        skip: Option<Expr>,
        fetch: Option<Expr>,
    },
    Union(Union),
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub alias: String,
    pub table: Arc<dyn TableProvider>,
    /// Each with its position in the table.
    pub columns: Vec<(Col, usize)>,
    pub facts: TableFacts,
}

/// Only left forms exist. Which side to build is chosen when the plan is lowered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// Adds a column, never NULL, that says whether the left row has a match.
    Mark(Col),
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub keys: Vec<Col>,
    pub sets: Option<GroupingSets>,
    pub calls: Definitions,
}

#[derive(Clone, Debug)]
pub struct GroupingSets {
    /// Positions in the keys, which are listed in the order in which they first appear here.
    pub sets: Vec<Vec<usize>>,
    /// Has a bit set for each key left out of the row's set. The last key has the lowest bit.
    pub id: Col,
}

/// UNION ALL, or a recursive query, whose second input reads the rows of the round before.
#[derive(Clone, Debug)]
pub struct Union {
    pub columns: Vec<Col>,
    /// For each input, what it supplies for each column.
    pub sources: Vec<Vec<Col>>,
    pub recursion: Option<Recursion>,
}

#[derive(Clone, Debug)]
pub struct Recursion {
    pub name: String,
    pub distinct: bool,
}

/// A node and its inputs. It is changed only by taking it apart, which keeps what is cached here true.
#[derive(Clone, Debug)]
pub struct Plan {
    op: Op,
    inputs: Vec<Plan>,
    columns: ColSet,
    estimate: OnceCell<Box<Estimate>>,
}

impl Op {
    /// The columns that this node brings into being.
    pub fn defines(&self) -> Vec<Col> {
        match self {
            Self::Scan(scan) => scan.columns.iter().map(|(col, _)| *col).collect(),
            Self::Values { columns, .. } | Self::Union(Union { columns, .. }) => columns.clone(),
            Self::Map(definitions) | Self::Window(definitions) => definitions.iter().map(|(col, _)| *col).collect(),
            Self::Join(JoinKind::Mark(mark), _) => vec![*mark],
            Self::Aggregate(Aggregate { sets, calls, .. }) => {
                sets.iter().map(|sets| sets.id).chain(calls.iter().map(|(col, _)| *col)).collect()
            }
            Self::Unnest(lists) => lists.iter().map(|(element, _)| *element).collect(),
            Self::Filter(_) | Self::Join(..) | Self::Sort(_) | Self::Limit { .. } => Vec::new(),
        }
    }

    /// The columns that this node reads.
    pub fn uses(&self) -> ColSet {
        let mut cols = expr::uses_all(self.exprs());
        match self {
            Self::Aggregate(aggregate) => cols.extend(aggregate.keys.iter().copied()),
            Self::Unnest(lists) => cols.extend(lists.iter().map(|(_, list)| *list)),
            Self::Union(union) => cols.extend(union.sources.iter().flatten().copied()),
            _ => {}
        }
        cols
    }

    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Scan(_) | Self::Unnest(_) | Self::Union(_) => Vec::new(),
            Self::Values { rows, .. } => rows.iter().flatten().collect(),
            Self::Filter(conditions) | Self::Join(_, conditions) => conditions.iter().collect(),
            Self::Map(calls) | Self::Window(calls) | Self::Aggregate(Aggregate { calls, .. }) => {
                calls.iter().map(|(_, value)| value).collect()
            }
            Self::Sort(keys) => keys.iter().map(|key| &key.expr).collect(),
            Self::Limit { skip, fetch } => skip.iter().chain(fetch).collect(),
        }
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Scan(_) | Self::Unnest(_) | Self::Union(_) => Vec::new(),
            Self::Values { rows, .. } => rows.iter_mut().flatten().collect(),
            Self::Filter(conditions) | Self::Join(_, conditions) => conditions.iter_mut().collect(),
            Self::Map(calls) | Self::Window(calls) | Self::Aggregate(Aggregate { calls, .. }) => {
                calls.iter_mut().map(|(_, value)| value).collect()
            }
            Self::Sort(keys) => keys.iter_mut().map(|key| &mut key.expr).collect(),
            Self::Limit { skip, fetch } => skip.iter_mut().chain(fetch).collect(),
        }
    }

    /// Renames columns, both those that it reads and those that it defines.
    pub fn renamed(mut self, names: &HashMap<Col, Col>) -> Self {
        for value in self.exprs_mut() {
            *value = expr::rename(std::mem::take(value), names);
        }
        let cols: Vec<&mut Col> = match &mut self {
            Self::Scan(scan) => scan.columns.iter_mut().map(|(col, _)| col).collect(),
            Self::Values { columns, .. } => columns.iter_mut().collect(),
            Self::Map(definitions) | Self::Window(definitions) => definitions.iter_mut().map(|(col, _)| col).collect(),
            Self::Join(JoinKind::Mark(mark), _) => vec![mark],
            Self::Aggregate(Aggregate { keys, sets, calls }) => {
                let results = calls.iter_mut().map(|(col, _)| col);
                keys.iter_mut().chain(sets.iter_mut().map(|sets| &mut sets.id)).chain(results).collect()
            }
            Self::Unnest(lists) => lists.iter_mut().flat_map(|(element, list)| [element, list]).collect(),
            Self::Union(union) => union.columns.iter_mut().chain(union.sources.iter_mut().flatten()).collect(),
            Self::Filter(_) | Self::Join(..) | Self::Sort(_) | Self::Limit { .. } => Vec::new(),
        };
        for col in cols {
            *col = names.get(col).copied().unwrap_or(*col);
        }
        self
    }
}

impl Plan {
    pub fn new(op: Op, inputs: Vec<Plan>) -> Self {
        let mut columns = match &op {
            Op::Scan(_) | Op::Values { .. } | Op::Union(_) => ColSet::default(),
            Op::Aggregate(aggregate) => aggregate.keys.iter().copied().collect(),
            Op::Join(JoinKind::Inner | JoinKind::Left | JoinKind::Full, _) => {
                inputs[0].columns.union(&inputs[1].columns)
            }
            _ => inputs[0].columns.clone(),
        };
        columns.extend(op.defines());
        Self { op, inputs, columns, estimate: OnceCell::new() }
    }

    /// One row without columns.
    pub fn unit() -> Self {
        Self::new(Op::Values { columns: Vec::new(), rows: vec![Vec::new()] }, Vec::new())
    }

    /// No rows.
    pub fn empty(columns: &ColSet) -> Self {
        Self::new(Op::Values { columns: columns.iter().collect(), rows: Vec::new() }, Vec::new())
    }

    pub fn is_unit(&self) -> bool {
        matches!(&self.op, Op::Values { columns, rows } if columns.is_empty() && rows.len() == 1)
    }

    pub fn is_empty(&self) -> bool {
        matches!(&self.op, Op::Values { rows, .. } if rows.is_empty())
    }

    pub fn op(&self) -> &Op {
        &self.op
    }

    pub fn inputs(&self) -> &[Plan] {
        &self.inputs
    }

    pub fn columns(&self) -> &ColSet {
        &self.columns
    }

    #[recursive]
    pub fn estimate(&self) -> &Estimate {
        self.estimate.get_or_init(|| Box::new(Estimate::of(self)))
    }

    pub fn into_parts(self) -> (Op, Vec<Plan>) {
        (self.op, self.inputs)
    }

    /// Puts a node with one input on top.
    pub fn then(self, op: Op) -> Self {
        Self::new(op, vec![self])
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.then(Op::Filter(conditions)) }
    }

    pub fn map(self, definitions: Definitions) -> Self {
        if definitions.is_empty() { self } else { self.then(Op::Map(definitions)) }
    }

    pub fn join(self, kind: JoinKind, right: Self, conditions: Vec<Expr>) -> Self {
        if kind == JoinKind::Inner && self.is_unit() {
            return right.filter(conditions);
        }
        Self::new(Op::Join(kind, conditions), vec![self, right])
    }

    pub fn aggregate(self, keys: impl IntoIterator<Item = Col>, calls: Definitions) -> Self {
        let keys: Vec<Col> = keys.into_iter().collect::<ColSet>().iter().collect();
        if keys.is_empty() && calls.is_empty() {
            return Self::unit();
        }
        self.then(Op::Aggregate(Aggregate { keys, sets: None, calls }))
    }

    pub fn map_inputs(self, rewrite: impl FnMut(Self) -> Result<Self>) -> Result<Self> {
        Ok(Self::new(self.op, self.inputs.into_iter().map(rewrite).collect::<Result<_>>()?))
    }

    /// Whether any node passes a test.
    #[recursive]
    pub fn any(&self, test: &mut dyn FnMut(&Self) -> bool) -> bool {
        test(self) || self.inputs.iter().any(|input| input.any(test))
    }

    /// The number of its nodes.
    #[recursive]
    pub fn size(&self) -> usize {
        1 + self.inputs.iter().map(Self::size).sum::<usize>()
    }

    #[recursive]
    pub fn renamed(self, names: &HashMap<Col, Col>) -> Self {
        Self::new(self.op.renamed(names), self.inputs.into_iter().map(|input| input.renamed(names)).collect())
    }

    /// A copy that defines new columns. `names` gains the new name of each old one.
    #[recursive]
    pub fn copy(&self, columns: &mut Columns, names: &mut HashMap<Col, Col>) -> Result<Self> {
        let inputs = self.inputs.iter().map(|input| input.copy(columns, names)).collect::<Result<_>>()?;
        for col in self.op.defines() {
            names.insert(col, columns.add_like(col)?);
        }
        Ok(Self::new(self.op.clone().renamed(names), inputs))
    }
}

/// The input of a node that has one.
pub fn only(mut inputs: Vec<Plan>) -> Plan {
    inputs.swap_remove(0)
}

/// The inputs of a join.
pub fn both(mut inputs: Vec<Plan>) -> (Plan, Plan) {
    let right = inputs.swap_remove(1);
    (only(inputs), right)
}
