//! What all parts of one run share: its random choices, its clock, its trace and its verdict.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::sync::SetOnce;
use tokio::task::JoinHandle;
use tokio::time::{Instant, Sleep, sleep};

/// Nothing healthy takes this long on the simulated clock.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// How often each thing of note happened.
pub type Tally = BTreeMap<&'static str, u64>;

pub struct Report {
    /// The first promise that was broken.
    pub violation: Option<String>,
    pub tally: Tally,
    pub trace: Vec<String>,
}

pub struct World {
    rng: Mutex<Xoshiro256PlusPlus>,
    start: Instant,
    trace: Option<Mutex<Vec<String>>>,
    tally: Mutex<Tally>,
    violation: SetOnce<String>,
}

impl World {
    /// Plays a story until it ends or a promise is broken. The clock jumps whenever every task is waiting.
    pub fn play(seed: u64, is_traced: bool, story: impl AsyncFnOnce(Arc<Self>)) -> Report {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let world = Arc::new(Self {
                rng: Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed)),
                start: Instant::now(),
                trace: is_traced.then(Mutex::default),
                tally: Mutex::default(),
                violation: SetOnce::new(),
            });
            tokio::select! {
                biased;
                _ = world.violation.wait() => {}
                () = world.watch_for_panics(story(world.clone())) => {}
                () = sleep(TIME_LIMIT) => world.violate("the cluster did not recover"),
            }
            let trace = world.trace.as_ref().map(|trace| std::mem::take(&mut *trace.lock())).unwrap_or_default();
            Report { violation: world.violation.get().cloned(), tally: world.tally.lock().clone(), trace }
        })
    }

    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        let world = self.clone();
        tokio::spawn(async move { world.watch_for_panics(task).await })
    }

    async fn watch_for_panics(&self, task: impl Future<Output = ()>) {
        if let Err(panic) = AssertUnwindSafe(task).catch_unwind().await {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            self.violate(format_args!("a task panicked: {}", text.unwrap_or_default()));
        }
    }

    pub fn random<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.rng.lock().random_range(range)
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.rng.lock().random_bool(probability)
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.random(0..choices.len())]
    }

    pub fn pause(&self, milliseconds: RangeInclusive<u64>) -> Sleep {
        sleep(Duration::from_millis(self.random(milliseconds)))
    }

    pub fn trace(&self, event: fmt::Arguments<'_>) {
        if let Some(trace) = &self.trace {
            trace.lock().push(format!("{:>7} ms  {}", self.start.elapsed().as_millis(), without_cluster_id(event)));
        }
    }

    pub fn count(&self, event: &'static str) {
        *self.tally.lock().entry(event).or_default() += 1;
    }

    /// Ends the run.
    pub fn violate(&self, promise: impl fmt::Display) {
        self.trace(format_args!("VIOLATION: {promise}"));
        self.violation.set(promise.to_string()).ok();
    }
}

/// The cluster's id is the one thing that does not come from the seed. It is only ever tested for equality.
fn without_cluster_id(event: fmt::Arguments<'_>) -> String {
    let mut line = event.to_string();
    if let Some(start) = line.find("ClusterId(")
        && let Some(length) = line[start..].find(')')
    {
        line.replace_range(start..=start + length, "_");
    }
    line
}
