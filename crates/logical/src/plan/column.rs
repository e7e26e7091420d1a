//! Columns, known by number.

use std::sync::Arc;

use amphora_core::{Code, Error, Result};
use amphora_functions::to_error;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Column, DFSchema, ExprSchema, internal_datafusion_err};
use datafusion::logical_expr::{Expr, ExprSchemable};

/// Views and WITH queries are expanded at each use, so a short text can describe an enormous plan.
const MAX_PLAN_COLUMNS: usize = 100_000;

/// A column of a plan. One node defines it, and it keeps its number all the way up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Col(usize);

impl Col {
    /// The name by which expressions refer to it.
    pub fn name(self) -> String {
        format!("#{}", self.0)
    }

    pub fn expr(self) -> Expr {
        Expr::Column(Column::new_unqualified(self.name()))
    }

    /// The column that an expression is, if it is nothing more.
    pub fn of(expr: &Expr) -> Option<Self> {
        expr.try_as_col().and_then(Self::named)
    }

    fn named(column: &Column) -> Option<Self> {
        column.name.strip_prefix('#')?.parse().ok().map(Self)
    }
}

/// A set of columns, in the order of their numbers.
#[derive(Clone, Debug, Default)]
pub struct ColSet(Vec<u64>);

impl ColSet {
    pub fn insert(&mut self, col: Col) {
        if self.0.len() <= col.0 / 64 {
            self.0.resize(col.0 / 64 + 1, 0);
        }
        self.0[col.0 / 64] |= 1 << (col.0 % 64);
    }

    pub fn contains(&self, col: Col) -> bool {
        self.word(col.0 / 64) & (1 << (col.0 % 64)) != 0
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = Col> + '_ {
        self.0.iter().enumerate().flat_map(|(index, &word)| bits(word.into()).map(move |bit| Col(index * 64 + bit)))
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.iter().enumerate().all(|(index, word)| word & !other.word(index) == 0)
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self((0..self.0.len().max(other.0.len())).map(|index| self.word(index) | other.word(index)).collect())
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a & b).collect())
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(self.0.iter().enumerate().map(|(index, word)| word & !other.word(index)).collect())
    }

    fn word(&self, index: usize) -> u64 {
        self.0.get(index).copied().unwrap_or(0)
    }
}

impl Extend<Col> for ColSet {
    fn extend<I: IntoIterator<Item = Col>>(&mut self, cols: I) {
        cols.into_iter().for_each(|col| self.insert(col));
    }
}

impl FromIterator<Col> for ColSet {
    fn from_iter<I: IntoIterator<Item = Col>>(cols: I) -> Self {
        let mut set = Self::default();
        set.extend(cols);
        set
    }
}

/// The positions of the bits that are set, from the lowest.
pub fn bits(mut word: u128) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

/// The type of every column of a plan, and a label to show for it.
///
/// All are nullable here: whether a column can be NULL depends on where in the plan one looks.
#[derive(Debug, Default)]
pub struct Columns(Vec<(String, FieldRef)>);

impl Columns {
    pub fn add(&mut self, label: &str, field: &Field) -> Result<Col> {
        if self.0.len() == MAX_PLAN_COLUMNS {
            return Err(Error::new(Code::TooComplex, "query is too complex")
                .with_detail(format!("Its plan has more than {MAX_PLAN_COLUMNS} columns.")));
        }
        let col = Col(self.0.len());
        let field = Field::new(col.name(), field.data_type().clone(), true).with_metadata(field.metadata().clone());
        self.0.push((label.to_owned(), Arc::new(field)));
        Ok(col)
    }

    pub fn add_typed(&mut self, label: &str, data_type: DataType) -> Result<Col> {
        self.add(label, &Field::new("", data_type, true))
    }

    /// A new column to hold an expression's value.
    pub fn add_for(&mut self, label: &str, expr: &Expr) -> Result<Col> {
        let field = self.field_of(expr)?;
        self.add(label, &field)
    }

    /// A new column with another's type and label.
    pub fn add_like(&mut self, col: Col) -> Result<Col> {
        let (label, field) = self.0[col.0].clone();
        self.add(&label, &field)
    }

    pub fn label(&self, col: Col) -> &str {
        &self.0[col.0].0
    }

    pub fn field(&self, col: Col) -> &FieldRef {
        &self.0[col.0].1
    }

    pub fn field_of(&self, expr: &Expr) -> Result<FieldRef> {
        Ok(expr.to_field(self).map_err(to_error)?.1)
    }

    pub fn type_of(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(self).map_err(to_error)
    }

    /// A schema in which expressions over these columns can be typed.
    pub fn schema(&self, cols: &ColSet) -> Result<DFSchema> {
        let fields = cols.iter().map(|col| (None, self.field(col).clone())).collect();
        DFSchema::new_with_metadata(fields, Default::default()).map_err(to_error)
    }
}

impl ExprSchema for Columns {
    fn field_from_column(&self, column: &Column) -> datafusion::common::Result<&FieldRef> {
        let known = Col::named(column).and_then(|col| self.0.get(col.0));
        known.map(|(_, field)| field).ok_or_else(|| internal_datafusion_err!("unknown column {column}"))
    }
}
