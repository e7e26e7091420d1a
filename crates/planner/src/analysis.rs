//! The figures that EXPLAIN ANALYZE puts under each step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use amphora_core::AmpId;
use amphora_exec::write::Staged;
use amphora_exec::{MeterExec, Plan, Reading, Readings};
use parking_lot::Mutex;

use crate::explain::StepNo;

/// Where each node's readings are left when a query ends. None stands for the PE.
pub type ReadingLog = Arc<Mutex<Vec<(Option<AmpId>, Readings)>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metered {
    /// Rows as they come from storage, before any filter.
    Read,
    Given,
}

#[derive(Default)]
pub(crate) struct Analysis {
    /// By number. Of a step's meters on one node, a later one is higher in the plan.
    meters: Vec<(StepNo, Metered)>,
    pub log: ReadingLog,
    pub writes: BTreeMap<(StepNo, AmpId), Staged>,
}

#[derive(Default)]
struct Figures {
    read: Option<Reading>,
    given: Reading,
    time: Duration,
}

impl Analysis {
    pub fn meter(&mut self, plan: Plan, step: StepNo, metered: Metered) -> Plan {
        self.meters.push((step, metered));
        Arc::new(MeterExec::new(self.meters.len() - 1, plan))
    }

    /// One for each AMP that worked on the step, and then one for the PE.
    pub fn lines(&self, step: StepNo) -> Vec<String> {
        let mut by_node = BTreeMap::<_, Figures>::new();
        for (amp, readings) in self.log.lock().iter() {
            for (number, reading) in readings {
                let Some((_, metered)) = self.meters.get(*number).filter(|(own, _)| *own == step) else { continue };
                let figures = by_node.entry((amp.is_none(), *amp)).or_default();
                figures.read = if *metered == Metered::Read { Some(*reading) } else { figures.read };
                (figures.given, figures.time) = (*reading, figures.time + reading.time);
            }
        }
        let amount = |Reading { rows, bytes, .. }| format!("{} ({bytes} bytes)", row_count(rows));
        let line = |((_, amp), figures): ((bool, Option<AmpId>), Figures)| {
            let node = amp.map_or_else(|| "PE".to_owned(), |amp| format!("AMP {amp}"));
            let read = figures.read.map(|read| format!("read {}, ", amount(read))).unwrap_or_default();
            format!("{node}: {read}gave {}, in {}", amount(figures.given), milliseconds(figures.time))
        };
        let written =
            self.writes.iter().filter(|((own, _), _)| *own == step).map(|((_, amp), Staged { rows, effort, .. })| {
                let (inserted, deleted, time) =
                    (row_count(rows.inserted), row_count(rows.deleted), milliseconds(effort.time));
                format!("AMP {amp}: inserted {inserted} and deleted {deleted} ({} bytes), in {time}", effort.bytes)
            });
        by_node.into_iter().map(line).chain(written).collect()
    }
}

fn row_count(rows: u64) -> String {
    format!("{rows} row{}", if rows == 1 { "" } else { "s" })
}

fn milliseconds(time: Duration) -> String {
    format!("{:.3} ms", time.as_secs_f64() * 1000.0)
}
