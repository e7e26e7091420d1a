//! Guesses how many rows a plan gives.
//!
//! Values are taken to be spread evenly, unless they are known to be frequent, and columns to be independent. Each column has a *domain*: the number of values
//! that it draws from. A condition on the column narrows its domain, but one on another column does not, as that leaves
//! a random sample of the same values. Two rows then match on a key with a chance of one in the larger domain, however
//! either input has been filtered, which makes the estimate of a join independent of the order of the joins below it.

mod selectivity;

use std::collections::HashMap;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use crate::FrequentValues;
use crate::plan::expr::{self, Key, column_within};
use crate::plan::{Aggregate, Col, ColSet, JoinKind, Op, Plan, Scan, Union};

/// The size of a table without statistics.
const UNKNOWN_ROWS: f64 = 1000.0;
/// How many rows a list, or the first row of a recursion, turns into.
const EXPANSION: f64 = 10.0;
/// An anti join is expected to keep at least this share: people ask for exceptions because there are some.
const LEAST_UNMATCHED: f64 = 0.1;

#[derive(Clone, Debug, Default)]
pub struct Estimate {
    pub rows: f64,
    columns: HashMap<Col, Spread>,
}

/// How a column's values are spread.
#[derive(Clone, Debug)]
pub struct Spread {
    pub domain: f64,
    /// How many rows held each value before any were filtered out.
    copies: f64,
    /// The share of rows in which it is NULL.
    nulls: f64,
    range: Option<(f64, f64)>,
    frequent: FrequentValues,
    /// Whether it is the result of an aggregate function.
    aggregated: bool,
    /// The tables that hold this column or one known to equal it, each by its first column and with its rows.
    tables: Vec<(Col, f64)>,
}

/// How the rows of a join's left input fare against its right input.
pub struct Matches {
    /// The average number of matches.
    per_row: f64,
    /// The share of rows that have any.
    share: f64,
}

impl Spread {
    fn over(domain: f64, rows: f64) -> Self {
        let domain = domain.max(1.0);
        Self {
            domain,
            copies: (rows / domain).max(1.0),
            nulls: 0.0,
            range: None,
            frequent: FrequentValues::default(),
            aggregated: false,
            tables: Vec::new(),
        }
    }

    /// How many values occur in so many rows.
    pub fn distinct(&self, rows: f64) -> f64 {
        let sampled = (rows / (self.domain * self.copies)).min(1.0);
        (self.domain * (1.0 - (1.0 - sampled).powf(self.copies))).min(rows).max(1.0)
    }

    /// The share of rows that hold a value, of those that hold any.
    fn share_of(&self, value: &ScalarValue) -> f64 {
        let known = self.frequent.iter().find(|(frequent, _)| frequent == value).map(|(_, share)| *share);
        known.unwrap_or_else(|| {
            let rest = 1.0 - self.frequent.iter().map(|(_, share)| share).sum::<f64>();
            // The sample may have missed a few.
            rest.max(0.01) / (self.domain - self.frequent.len() as f64).max(1.0)
        })
    }

    /// The spread of two columns where they are equal.
    pub fn meet(&self, other: &Self) -> Self {
        let mut met = if self.domain <= other.domain { self.clone() } else { other.clone() };
        met.nulls = 0.0;
        met.tables = self.tables.clone();
        met.tables.extend(other.tables.iter().filter(|table| !self.tables.contains(table)));
        met
    }
}

/// The chance that two rows agree on every pair of columns.
pub fn match_chance(keys: &[(Spread, Spread)]) -> f64 {
    let domains = || keys.iter().map(|(left, right)| left.domain.max(right.domain));
    let mut combinations: f64 = domains().product();
    // Several columns that link one table to another are a foreign key, which has as many values as the smaller has rows.
    if keys.len() > 1
        && let Some(left) = common_table(keys.iter().map(|(left, _)| left))
        && let Some(right) = common_table(keys.iter().map(|(_, right)| right))
    {
        combinations = combinations.min(domains().fold(left.min(right), f64::max));
    }
    keys.iter().map(|(left, right)| (1.0 - left.nulls) * (1.0 - right.nulls)).product::<f64>() / combinations
}

/// The rows of the smallest table that holds all the columns.
fn common_table<'a>(columns: impl Iterator<Item = &'a Spread> + Clone) -> Option<f64> {
    let tables = columns.clone().next()?.tables.iter();
    tables
        .filter(|table| columns.clone().all(|column| column.tables.contains(table)))
        .map(|(_, rows)| *rows)
        .reduce(f64::min)
}

impl Matches {
    /// The rows that a join gives for each row of its left input.
    pub fn growth(&self, kind: JoinKind) -> f64 {
        match kind {
            JoinKind::Inner => self.per_row,
            JoinKind::Left | JoinKind::Full => self.per_row + 1.0 - self.share,
            JoinKind::Semi => self.share,
            JoinKind::Anti => (1.0 - self.share).max(LEAST_UNMATCHED),
            JoinKind::Mark(_) => 1.0,
        }
    }
}

impl Estimate {
    pub fn of(plan: &Plan) -> Self {
        let input = |index: usize| plan.inputs()[index].estimate();
        let mut estimate = match plan.op() {
            Op::Scan(scan) => Self::of_table(scan),
            Op::Values { rows, .. } => Self { rows: rows.len() as f64, ..Self::default() },
            Op::Filter(conditions) => {
                let mut estimate = input(0).clone();
                estimate.rows *= estimate.narrow(conditions);
                estimate
            }
            Op::Map(definitions) => {
                let mut estimate = input(0).clone();
                estimate.columns.extend(definitions.iter().map(|(col, value)| (*col, input(0).spread(value))));
                estimate
            }
            Op::Join(kind, conditions) => Self::of_join(*kind, conditions, &plan.inputs()[0], &plan.inputs()[1]),
            Op::Aggregate(aggregate) => input(0).grouped(aggregate),
            Op::Window(_) | Op::Sort(_) => input(0).clone(),
            Op::Unnest(_) => Self { rows: input(0).rows * EXPANSION, ..input(0).clone() },
            Op::Limit { skip, fetch } => {
                let count = |count: &Option<Expr>| count.as_ref().and_then(expr::row_count).map(|rows| rows as f64);
                let rows = (input(0).rows - count(skip).unwrap_or(0.0)).min(count(fetch).unwrap_or(f64::MAX));
                Self { rows, ..input(0).clone() }
            }
            Op::Union(union) => Self::of_union(union, plan.inputs()),
        };
        // The ceiling keeps products of estimates finite.
        estimate.rows = estimate.rows.clamp(1.0, 1e100);
        for col in plan.op().defines() {
            estimate.columns.entry(col).or_insert_with(|| Spread::over(estimate.rows, estimate.rows));
        }
        estimate
    }

    /// The columns of several inputs side by side.
    pub fn beside<'a>(inputs: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for input in inputs {
            all.rows = all.rows.max(input.rows);
            all.columns.extend(input.columns.iter().map(|(col, spread)| (*col, spread.clone())));
        }
        all
    }

    pub fn spread(&self, value: &Expr) -> Spread {
        if let Some(spread) = column_within(value).and_then(|col| self.columns.get(&col)) {
            return spread.clone();
        }
        let cols = expr::uses(value);
        let inputs = || cols.iter().filter_map(|col| self.columns.get(&col));
        let domain = inputs().map(|input| input.domain).fold(1.0, f64::max);
        Spread { aggregated: inputs().any(|input| input.aggregated), ..Spread::over(domain, self.rows) }
    }

    /// `self` describes the left input, whose columns are `left`.
    pub fn matches(&self, left: &ColSet, right: &Plan, conditions: &[Expr]) -> Matches {
        let (mut keys, mut rest) = (Vec::new(), Vec::new());
        for condition in conditions {
            match Key::of(condition, left, right.columns()) {
                Some(key) => keys.push((self.spread(key.left), right.estimate().spread(key.right))),
                None => rest.push(condition.clone()),
            }
        }
        let rest = if rest.is_empty() { 1.0 } else { Self::beside([self, right.estimate()]).narrow(&rest) };
        let (chance, rows) = (match_chance(&keys), right.estimate().rows);
        let values = keys.iter().map(|(_, right)| right.distinct(rows)).product::<f64>().min(rows);
        let found = (values * chance).min(1.0);
        Matches { per_row: rows * chance * rest, share: found * (1.0 - (1.0 - rest).powf(rows / values)) }
    }

    fn of_table(scan: &Scan) -> Self {
        let statistics = scan.table.statistics();
        let rows =
            statistics.as_ref().and_then(|table| table.num_rows.get_value()).map_or(UNKNOWN_ROWS, |rows| *rows as f64);
        let rows = rows.max(1.0);
        let schema = scan.table.schema();
        let mut columns = HashMap::new();
        for (col, at) in &scan.columns {
            let known = statistics.as_ref().and_then(|table| table.column_statistics.get(*at));
            let range = known
                .and_then(|known| Some((number(known.min_value.get_value()?)?, number(known.max_value.get_value()?)?)));
            let data_type = schema.field(*at).data_type();
            let whole = data_type.is_integer() || *data_type == arrow::datatypes::DataType::Date32;
            let most = range.filter(|_| whole).map(|(min, max)| max - min + 1.0);
            let unique = scan.facts.primary_index.as_ref().is_some_and(|index| index.unique && index.columns == [*at]);
            let counted = known.and_then(|known| known.distinct_count.get_value()).map(|count| *count as f64);
            let domain = if unique { rows } else { counted.or(most).unwrap_or_else(|| (rows / 10.0).max(200.0)) };
            let nulls = known.and_then(|known| known.null_count.get_value()).map_or(0.0, |count| *count as f64 / rows);
            let spread = Spread::over(domain.min(most.unwrap_or(rows)).min(rows), rows);
            let frequent = scan.facts.frequent.get(*at).cloned().unwrap_or_default();
            columns.insert(
                *col,
                Spread { nulls: nulls.min(1.0), range, frequent, tables: vec![(scan.columns[0].0, rows)], ..spread },
            );
        }
        Self { rows, columns }
    }

    fn of_join(kind: JoinKind, conditions: &[Expr], left: &Plan, right: &Plan) -> Self {
        let mut rows = left.estimate().rows * left.estimate().matches(left.columns(), right, conditions).growth(kind);
        if kind == JoinKind::Full {
            rows = rows.max(right.estimate().rows);
        }
        let mut joined = match kind {
            JoinKind::Inner | JoinKind::Left | JoinKind::Full => Self::beside([left.estimate(), right.estimate()]),
            _ => left.estimate().clone(),
        };
        let keys = conditions.iter().filter_map(|condition| Key::of(condition, left.columns(), right.columns()));
        for key in keys.filter(|_| kind == JoinKind::Inner) {
            let met = joined.spread(key.left).meet(&joined.spread(key.right));
            joined
                .columns
                .extend([key.left, key.right].into_iter().filter_map(column_within).map(|col| (col, met.clone())));
        }
        Self { rows, ..joined }
    }

    fn grouped(&self, aggregate: &Aggregate) -> Self {
        let keys: Vec<Spread> = aggregate.keys.iter().map(|key| self.spread(&key.expr())).collect();
        let groups = |keys: Vec<&Spread>| {
            let combinations = keys.iter().map(|key| key.distinct(self.rows)).product::<f64>();
            combinations.min(self.rows).min(common_table(keys.iter().copied()).unwrap_or(f64::MAX))
        };
        let rows = match &aggregate.sets {
            Some(sets) => sets.sets.iter().map(|set| groups(set.iter().map(|at| &keys[*at]).collect())).sum(),
            None => groups(keys.iter().collect()),
        };
        let keys = keys.into_iter().map(|key| Spread {
            copies: (rows / key.domain).max(1.0),
            frequent: FrequentValues::default(),
            ..key
        });
        let results =
            aggregate.calls.iter().map(|(col, _)| (*col, Spread { aggregated: true, ..Spread::over(rows, rows) }));
        Self { rows, columns: aggregate.keys.iter().copied().zip(keys).chain(results).collect() }
    }

    fn of_union(union: &Union, inputs: &[Plan]) -> Self {
        let rows: f64 = inputs.iter().map(|input| input.estimate().rows).sum();
        if union.recursion.is_some() {
            return Self { rows: rows * EXPANSION, ..Self::default() };
        }
        let column = |(at, col): (usize, &Col)| {
            let sources =
                inputs.iter().zip(&union.sources).map(|(input, source)| input.estimate().spread(&source[at].expr()));
            (*col, Spread::over(sources.map(|source| source.domain).fold(inputs.len() as f64, f64::max), rows))
        };
        Self { rows, columns: union.columns.iter().enumerate().map(column).collect() }
    }
}

/// A value's place on the number line, if it has one.
fn number(value: &ScalarValue) -> Option<f64> {
    use ScalarValue::*;
    let number = match value {
        Int8(value) => f64::from((*value)?),
        Int16(value) => f64::from((*value)?),
        Int32(value) | Date32(value) => f64::from((*value)?),
        Int64(value) | Time64Microsecond(value) => (*value)? as f64,
        // In days, so that it compares with a date.
        TimestampMicrosecond(value, _) => (*value)? as f64 / 86_400e6,
        Float64(value) => (*value)?,
        Decimal128(value, _, scale) => (*value)? as f64 / 10f64.powi((*scale).into()),
        _ => return None,
    };
    (number.abs() < 1e100).then_some(number)
}
