//! Sets of numbers and of values, kept as intervals.

use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Value;

/// Ascending intervals that are not empty and do not touch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spans<T>(Vec<Range<T>>);

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone + PartialOrd> FromIterator<Range<T>> for Spans<T> {
    fn from_iter<I: IntoIterator<Item = Range<T>>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().filter(|span| !span.is_empty()).collect();
        spans.sort_by(|a, b| a.start.partial_cmp(&b.start).unwrap_or(Ordering::Equal));
        spans.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches && next.end > last.end {
                last.end = next.end.clone();
            }
            touches
        });
        Self(spans)
    }
}

impl<T: Clone + PartialOrd> From<Range<T>> for Spans<T> {
    fn from(span: Range<T>) -> Self {
        std::iter::once(span).collect()
    }
}

impl<T: Clone + PartialOrd> Spans<T> {
    pub fn iter(&self) -> std::slice::Iter<'_, Range<T>> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, point: &T) -> bool {
        self.0.get(self.0.partition_point(|span| span.end <= *point)).is_some_and(|span| span.start <= *point)
    }

    /// The parts that lie within `bounds`.
    pub fn within(&self, bounds: Range<T>) -> impl Iterator<Item = Range<T>> {
        let from = self.0.partition_point(|span| span.end <= bounds.start);
        self.0[from..].iter().map_while(move |span| {
            let start = if span.start > bounds.start { &span.start } else { &bounds.start };
            let end = if span.end < bounds.end { &span.end } else { &bounds.end };
            (start < end).then(|| start.clone()..end.clone())
        })
    }

    pub fn union(self, other: Self) -> Self {
        self.0.into_iter().chain(other.0).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.iter().flat_map(|span| other.within(span.clone())).collect())
    }

    /// What `bounds` has and these do not.
    pub fn complement(&self, bounds: Range<T>) -> Self {
        let (mut gaps, mut start) = (Vec::new(), bounds.start.clone());
        for span in self.within(bounds.clone()) {
            gaps.push(std::mem::replace(&mut start, span.end)..span.start);
        }
        gaps.into_iter().chain(std::iter::once(start..bounds.end)).collect()
    }
}

impl Spans<u64> {
    pub fn count(&self) -> u64 {
        self.0.iter().map(|span| span.end - span.start).sum()
    }
}

/// Where an interval of exact or text values starts or ends.
#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Edge {
    Least,
    /// Just before this value.
    At(Value),
    Greatest,
}

impl Edge {
    pub fn exact(value: i128) -> Self {
        Self::At(Value::Exact(value))
    }

    /// Just after a value. No text holds a NUL, so nothing sorts between a text and that text with a NUL added.
    pub fn after(value: &Value) -> Self {
        match value {
            Value::Exact(value) => Self::exact(value.saturating_add(1)),
            Value::Text(text) => Self::At(Value::Text(format!("{text}\0"))),
            _ => Self::Greatest,
        }
    }

    pub fn as_exact(&self) -> Option<i128> {
        match self {
            Self::At(Value::Exact(value)) => Some(*value),
            _ => None,
        }
    }
}

/// Some of the values that an expression can have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ValueSet {
    pub spans: Spans<Edge>,
    pub has_null: bool,
}

impl ValueSet {
    pub const WHOLE_LINE: Range<Edge> = Edge::Least..Edge::Greatest;

    pub fn everything() -> Self {
        Self { spans: Self::WHOLE_LINE.into(), has_null: true }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty() && !self.has_null
    }

    pub fn union(self, other: Self) -> Self {
        Self { spans: self.spans.union(other.spans), has_null: self.has_null || other.has_null }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self { spans: self.spans.intersection(&other.spans), has_null: self.has_null && other.has_null }
    }

    /// The whole numbers from 1 to `last` that it has.
    pub fn numbers(&self, last: u64) -> Spans<u64> {
        let number = |edge: &Edge| edge.as_exact().map_or(0, |number| number as u64);
        let bounds = Edge::exact(1)..Edge::exact(i128::from(last) + 1);
        self.spans.within(bounds).map(|span| number(&span.start)..number(&span.end)).collect()
    }
}
