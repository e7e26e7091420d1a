//! Joins rows with a build side that is in a [`Table`], in any of the ways that SQL has.

use std::sync::Arc;

use amphora_core::{Error, Result};
use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use futures::{StreamExt, TryStreamExt, stream};

use super::table::{Keys, NONE, Table};
use crate::pipeline::{batch, holds};
use crate::{BATCH_ROWS, Batches, PhysicalExpr, evaluate};

/// Which of a side's rows come out by themselves, once it is known whether they have a match.
#[derive(Clone, Copy, PartialEq)]
enum Alone {
    None,
    Matched,
    Unmatched,
    /// All, each with that fact.
    Marked,
}

pub struct Prober {
    spec: Arc<HashJoinExec>,
    schema: SchemaRef,
    /// Where each output column comes from. A mark is of neither side.
    outputs: Vec<(JoinSide, usize)>,
    gives_pairs: bool,
    probe_keys: Vec<PhysicalExpr>,
    table: Table,
    build: Side,
    probe: Side,
    /// For each row of the probe batch, the next build row to pair it with.
    candidates: Vec<u32>,
    /// The first probe row that may have candidates left.
    cursor: usize,
}

struct Side {
    rows: RecordBatch,
    alone: Alone,
    /// Empty if that does not matter.
    is_matched: Vec<bool>,
    /// How many rows have had their chance to come out alone.
    settled: usize,
}

impl Side {
    fn new(rows: RecordBatch, alone: Alone) -> Self {
        Self {
            is_matched: vec![false; if alone == Alone::None { 0 } else { rows.num_rows() }],
            rows,
            alone,
            settled: 0,
        }
    }

    fn note_matches(&mut self, rows: &[u32]) {
        if self.alone != Alone::None {
            rows.iter().for_each(|row| self.is_matched[*row as usize] = true);
        }
    }

    /// The next rows to come out alone, and whether each has a match.
    fn settle(&mut self) -> Option<(UInt32Array, BooleanArray)> {
        let rows = self.settled..self.is_matched.len().min(self.settled + BATCH_ROWS);
        self.settled = rows.end;
        let marks = BooleanArray::from(self.is_matched[rows.clone()].to_vec());
        let chosen = match self.alone {
            _ if rows.is_empty() => return None,
            Alone::Matched => marks.values().clone(),
            Alone::Unmatched => !marks.values(),
            _ => return Some((UInt32Array::from_iter_values(rows.map(|row| row as u32)), marks)),
        };
        Some((chosen.set_indices_u32().map(|row| rows.start as u32 + row).collect::<Vec<_>>().into(), marks))
    }
}

impl Prober {
    pub fn new(spec: Arc<HashJoinExec>, build: RecordBatch) -> Result<Self> {
        use JoinType::*;
        let (build_keys, probe_keys): (Vec<_>, Vec<_>) = spec.on().iter().cloned().unzip();
        let (gives_pairs, build_alone, probe_alone) = match spec.join_type() {
            Inner => (true, Alone::None, Alone::None),
            Left => (true, Alone::Unmatched, Alone::None),
            Right => (true, Alone::None, Alone::Unmatched),
            Full => (true, Alone::Unmatched, Alone::Unmatched),
            LeftSemi => (false, Alone::Matched, Alone::None),
            LeftAnti => (false, Alone::Unmatched, Alone::None),
            LeftMark => (false, Alone::Marked, Alone::None),
            RightSemi => (false, Alone::None, Alone::Matched),
            RightAnti => (false, Alone::None, Alone::Unmatched),
            RightMark => (false, Alone::None, Alone::Marked),
        };
        let probe = RecordBatch::new_empty(spec.right().schema());
        let shown = [(JoinSide::Left, &build, build_alone), (JoinSide::Right, &probe, probe_alone)].into_iter();
        let all: Vec<_> = (shown.filter(|(.., alone)| gives_pairs || *alone != Alone::None))
            .flat_map(|(side, rows, _)| (0..rows.num_columns()).map(move |column| (side, column)))
            .chain(matches!(spec.join_type(), LeftMark | RightMark).then_some((JoinSide::None, 0)))
            .collect();
        Ok(Self {
            schema: spec.schema(),
            outputs: spec.projection.as_ref().map_or(all.clone(), |kept| kept.iter().map(|at| all[*at]).collect()),
            spec,
            gives_pairs,
            probe_keys,
            table: Table::new(Keys::new(&evaluate(&build_keys, &build)?)),
            build: Side::new(build, build_alone),
            probe: Side::new(probe, probe_alone),
            candidates: Vec::new(),
            cursor: 0,
        })
    }

    /// Each batch takes a bounded amount of work, so some are empty.
    pub fn run(self, probe: Batches) -> Batches {
        let rows = stream::try_unfold((self, probe.fuse()), |(mut prober, mut probe)| async move {
            loop {
                if let Some(rows) = prober.step()? {
                    return Ok::<_, Error>(Some((rows, (prober, probe))));
                }
                let Some(rows) = probe.try_next().await? else {
                    let Some((rows, marks)) = prober.build.settle() else { return Ok(None) };
                    return Ok(Some((prober.output(Some(&rows), None, Some(marks))?, (prober, probe))));
                };
                prober.candidates = prober.table.find(&Keys::new(&evaluate(&prober.probe_keys, &rows)?));
                (prober.probe, prober.cursor) = (Side::new(rows, prober.probe.alone), 0);
            }
        });
        rows.boxed()
    }

    /// None once the probe batch is done with.
    fn step(&mut self) -> Result<Option<RecordBatch>> {
        if self.cursor == self.candidates.len() {
            let settled = self.probe.settle();
            return settled.map(|(rows, marks)| self.output(None, Some(&rows), Some(marks))).transpose();
        }
        let (mut build, mut probe) = self.pairs();
        if let Some(filter) = self.spec.filter().filter(|_| !build.is_empty()) {
            let sources = filter.column_indices().iter().map(|source| (source.side, source.index));
            let values = self.columns(sources, filter.schema(), Some(&build), Some(&probe), None)?;
            let holds = holds(&evaluate(std::slice::from_ref(filter.expression()), &values)?[0]);
            let kept = |rows: &UInt32Array| holds.set_indices().map(|at| rows.value(at)).collect::<Vec<_>>().into();
            (build, probe) = (kept(&build), kept(&probe));
        }
        self.build.note_matches(build.values());
        self.probe.note_matches(probe.values());
        match self.gives_pairs {
            true => self.output(Some(&build), Some(&probe), None).map(Some),
            false => Ok(Some(RecordBatch::new_empty(self.schema.clone()))),
        }
    }

    /// The next build and probe rows that have equal keys, less the pairs that could tell nothing new.
    fn pairs(&mut self) -> (UInt32Array, UInt32Array) {
        let (mut build, mut probe) = (Vec::with_capacity(BATCH_ROWS), Vec::with_capacity(BATCH_ROWS));
        let is_certain = !self.gives_pairs && self.spec.filter().is_none();
        let (asks_build, asks_probe) =
            (is_certain && self.build.alone != Alone::None, !self.gives_pairs && self.probe.alone != Alone::None);
        'rows: while let Some(candidate) = self.candidates.get_mut(self.cursor) {
            while *candidate != NONE && !(asks_probe && self.probe.is_matched[self.cursor]) {
                if asks_build {
                    // The rest of its chain was matched along with it.
                    if std::mem::replace(&mut self.build.is_matched[*candidate as usize], true) {
                        break;
                    }
                } else if is_certain {
                    self.probe.is_matched[self.cursor] = true;
                } else if build.len() == BATCH_ROWS {
                    break 'rows;
                } else {
                    build.push(*candidate);
                    probe.push(self.cursor as u32);
                }
                *candidate = self.table.after(*candidate);
            }
            self.cursor += 1;
        }
        (build.into(), probe.into())
    }

    fn output(
        &self,
        build: Option<&UInt32Array>,
        probe: Option<&UInt32Array>,
        marks: Option<BooleanArray>,
    ) -> Result<RecordBatch> {
        self.columns(self.outputs.iter().copied(), &self.schema, build, probe, marks)
    }

    /// A side without rows is filled with NULLs.
    fn columns(
        &self,
        sources: impl Iterator<Item = (JoinSide, usize)>,
        schema: &SchemaRef,
        build: Option<&UInt32Array>,
        probe: Option<&UInt32Array>,
        marks: Option<BooleanArray>,
    ) -> Result<RecordBatch> {
        let count = build.or(probe).map_or(0, UInt32Array::len);
        let is_whole_probe = count == self.probe.rows.num_rows()
            && probe.is_some_and(|rows| rows.values().iter().copied().eq(0..count as u32));
        let column = |((side, column), field): ((JoinSide, usize), &Arc<arrow::datatypes::Field>)| {
            Ok(match (side, build, probe, &marks) {
                (JoinSide::Left, Some(rows), ..) => take(self.build.rows.column(column), rows, None)?,
                (JoinSide::Right, ..) if is_whole_probe => self.probe.rows.column(column).clone(),
                (JoinSide::Right, _, Some(rows), _) => take(self.probe.rows.column(column), rows, None)?,
                (JoinSide::None, .., Some(marks)) => Arc::new(marks.clone()) as ArrayRef,
                _ => new_null_array(field.data_type(), count),
            })
        };
        batch(schema, sources.zip(schema.fields()).map(column).collect::<Result<_>>()?, count)
    }
}
