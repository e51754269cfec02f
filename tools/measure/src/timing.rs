//! Times calls that are made back to back.

use std::time::{Duration, Instant};

use ringsmith_compiler::{Error, Lowering};
use ringsmith_runtime::{Backend, Communicator};

use crate::buffers::Measurable;

const TIMINGS: usize = 5;
/// How long one timing should take, if the caller does not choose its number of calls.
const TIMING_LENGTH: Duration = Duration::from_millis(20);

/// How a plan did on a problem.
#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    /// The number of wrong elements after one call.
    pub wrong: usize,
    /// The time of one call among many made back to back.
    pub time: Duration,
    /// How it was run.
    pub lowering: Lowering,
}

/// How many calls to make.
#[derive(Clone, Copy, Debug, Default)]
pub struct Repeats {
    /// Untimed, besides the few that always are.
    pub warm_up: usize,
    /// In each timing; otherwise as many as fill it.
    pub timed: Option<usize>,
}

impl Repeats {
    /// Warms up, and then takes the [`median_time`].
    pub(crate) fn time(
        self,
        mut run: impl FnMut(usize) -> Result<Duration, Error>,
    ) -> Result<Duration, Error> {
        if self.warm_up > 0 {
            run(self.warm_up)?;
        }
        median_time(self.timed, run)
    }
}

/// The median time of one call. `run` makes so many calls and says how long they took.
pub fn median_time(
    calls: Option<usize>,
    mut run: impl FnMut(usize) -> Result<Duration, Error>,
) -> Result<Duration, Error> {
    // Finding how many calls fill a timing also warms up.
    let mut enough = 2;
    while run(enough)? < TIMING_LENGTH && enough < calls.unwrap_or(1 << 20) {
        enough *= 2;
    }
    let calls = calls.unwrap_or(enough).max(1);
    let mut times = (0..TIMINGS).map(|_| run(calls)).collect::<Result<Vec<_>, _>>()?;
    times.sort();
    Ok(times[TIMINGS / 2].div_f64(calls as f64))
}

/// How long the slowest rank takes for so many calls, from a common start.
pub(crate) fn time_together<B: Backend, T, M: Measurable<B, T>>(
    communicator: &Communicator<B>,
    calls: usize,
    mut call: impl FnMut() -> Result<(), Error>,
) -> Result<Duration, Error> {
    communicator.exchange_number(0)?;
    let started = Instant::now();
    (0..calls).try_for_each(|_| call())?;
    M::finish(communicator)?;
    let times = communicator.exchange_number(started.elapsed().as_nanos() as u64)?;
    Ok(Duration::from_nanos(times.into_iter().max().unwrap_or(0)))
}
