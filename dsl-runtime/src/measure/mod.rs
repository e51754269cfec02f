//! Checks and times a plan on either backend.

mod adviser;
mod problem;
mod rank;
mod tune;

use std::time::Duration;

pub use adviser::Adviser;
use cudarc::driver::CudaSlice;
pub use problem::{Problem, Sample};
pub use rank::{Buffers, Measurable, Trial};
use ringsmith_compiler::{Error, Lowering, Plan};
pub use tune::{Tuner, Verdict};

use crate::cuda::Doing;
use crate::element::Reduction;
use crate::policy::{Load, Machine};
use crate::sequence::Sequence;
use crate::{CudaGroup, CudaRegistered, HostGroup};

const TIMINGS: usize = 5;
/// How long one timing should take, if the caller does not choose its number of calls.
const TIMING_LENGTH: Duration = Duration::from_millis(20);

/// A group of either backend.
#[derive(Debug)]
pub enum Group {
    /// On CPU threads.
    Host(HostGroup),
    /// On GPUs.
    Cuda(CudaGroup),
}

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

impl Group {
    /// What selection needs to know about it.
    pub fn machine(&self) -> Machine {
        match self {
            Self::Host(group) => group.machine(),
            Self::Cuda(group) => Machine::Cuda(group.gpus()),
        }
    }

    /// Forces a lowering, or with `None` leaves the choice to the group.
    pub fn set_lowering(&mut self, lowering: Option<Lowering>) {
        match self {
            Self::Host(group) => group.set_lowering(lowering),
            Self::Cuda(group) => group.set_lowering(lowering),
        }
    }

    /// Runs `plan` once and counts the wrong elements.
    pub fn check<T: Sample>(&mut self, plan: &Plan, problem: &Problem<T>) -> Result<usize, Error> {
        let mut outputs = problem.outputs(plan.in_place())?;
        let (once, inputs) =
            (Sequence::once(&plan), (!plan.in_place()).then_some(&problem.inputs[..]));
        match self {
            Self::Host(group) => group.run_sequence(once, inputs, &mut outputs, problem.op),
            Self::Cuda(group) => group.run_sequence(once, inputs, &mut outputs, problem.op),
        }?;
        Ok(problem.wrong(&outputs))
    }

    /// Checks `plan`, then times `calls` back-to-back calls five times, and takes the median.
    pub fn measure<T: Sample>(
        &mut self,
        plan: &Plan,
        problem: &Problem<T>,
        calls: Option<usize>,
    ) -> Result<Measurement, Error> {
        let wrong = self.check(plan, problem)?;
        let mut outputs = problem.outputs(plan.in_place())?;
        let inputs = (!plan.in_place()).then_some(&problem.inputs[..]);
        let plans = &[plan];
        let time = match self {
            Self::Host(group) => median_time(calls, |repeats| {
                group.run_sequence(Sequence { plans, repeats }, inputs, &mut outputs, problem.op)
            }),
            Self::Cuda(group) => {
                let inputs = inputs.map(|inputs| upload_registered(group, inputs)).transpose()?;
                let mut outputs = upload_registered(group, &outputs)?;
                median_time(calls, |repeats| {
                    group.run_sequence(
                        Sequence { plans, repeats },
                        inputs.as_deref(),
                        &mut outputs,
                        problem.op,
                    )
                })
            }
        }?;
        let (share_bytes, operator) =
            (problem.count * size_of::<T>(), Reduction::from(problem.op).operator);
        let lowering = match self {
            Self::Host(group) => group.lowering_for(plan, share_bytes, operator),
            Self::Cuda(group) => group.lowering_for(plan, Load::new(share_bytes, true, operator)),
        }?;
        Ok(Measurement { wrong, time, lowering })
    }
}

/// Copies each rank's buffer to its GPU.
pub fn upload<T: Sample>(
    group: &CudaGroup,
    buffers: &[Vec<T>],
) -> Result<Vec<CudaSlice<T>>, Error> {
    let streams = group.streams();
    buffers
        .iter()
        .zip(&streams)
        .map(|(buffer, stream)| stream.clone_htod(buffer).doing("copy to the GPU"))
        .collect()
}

/// The same, into buffers that the other GPUs can address.
pub fn upload_registered<T: Sample>(
    group: &mut CudaGroup,
    buffers: &[Vec<T>],
) -> Result<Vec<CudaRegistered<T>>, Error> {
    let upload = |(rank, values): (usize, &Vec<T>)| {
        group.alloc_registered(rank, values.len())?.holding(values)
    };
    buffers.iter().enumerate().map(upload).collect()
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
