//! Checks and times calls as one rank of a launched job.

use std::time::{Duration, Instant};

use cudarc::driver::CudaSlice;
use ringsmith_compiler::{Error, Lowering, Operator, Plan};

use super::problem::{Problem, Sample, filled};
use super::{Measurement, median_time};
use crate::comm::What;
use crate::cuda::Doing;
use crate::element::Reduction;
use crate::{
    Backend, Calls, Communicator, Cuda, CudaRegistered, Element, Host, HostRegistered, Options,
    Sink, Source,
};

/// Each share repeats this many elements, so that no rank has to hold all the others' data. A prime
/// keeps misplaced tiles and chunks from looking right.
const PERIOD: usize = 10_007;

/// A kind of buffer on backend `B` that can be filled and read from here.
#[doc(hidden)]
pub trait Measurable<B: Backend, T>: Source<B, T> + Sink<B, T> + Sized {
    /// One for `rank` that holds `values`. All ranks call this together.
    fn upload(rank: &Communicator<B>, values: Vec<T>) -> Result<Self, Error>;

    /// What it holds once the calls so far have finished.
    fn download(&self, rank: &Communicator<B>) -> Result<Vec<T>, Error>;

    /// Waits for the calls so far.
    fn finish(_rank: &Communicator<B>) -> Result<(), Error> {
        Ok(())
    }
}

/// A backend that can be measured.
#[doc(hidden)]
pub trait Buffers: Backend {
    /// Its ordinary buffers.
    type Ordinary<T: Element>: Measurable<Self, T>;
    /// Those that peers can address.
    type Registered<T: Element>: Measurable<Self, T>;
}

impl Buffers for Host {
    type Ordinary<T: Element> = Vec<T>;
    type Registered<T: Element> = HostRegistered<T>;
}

impl Buffers for Cuda {
    type Ordinary<T: Element> = CudaSlice<T>;
    type Registered<T: Element> = CudaRegistered<T>;
}

impl<T: Element> Measurable<Host, T> for Vec<T> {
    fn upload(_: &Communicator<Host>, values: Vec<T>) -> Result<Self, Error> {
        Ok(values)
    }

    fn download(&self, _: &Communicator<Host>) -> Result<Vec<T>, Error> {
        Ok(self.clone())
    }
}

impl<T: Element> Measurable<Host, T> for HostRegistered<T> {
    fn upload(rank: &Communicator<Host>, values: Vec<T>) -> Result<Self, Error> {
        let mut buffer = rank.alloc_registered(values.len())?;
        buffer.copy_from_slice(&values);
        Ok(buffer)
    }

    fn download(&self, _: &Communicator<Host>) -> Result<Vec<T>, Error> {
        Ok(self.to_vec())
    }
}

impl<T: Element> Measurable<Cuda, T> for CudaSlice<T> {
    fn upload(rank: &Communicator<Cuda>, values: Vec<T>) -> Result<Self, Error> {
        rank.stream().clone_htod(&values).doing("copy to the GPU")
    }

    fn download(&self, rank: &Communicator<Cuda>) -> Result<Vec<T>, Error> {
        let values = rank.stream().clone_dtoh(self).doing("copy from the GPU")?;
        rank.synchronize().map(|()| values)
    }

    fn finish(rank: &Communicator<Cuda>) -> Result<(), Error> {
        rank.synchronize()
    }
}

impl<T: Element> Measurable<Cuda, T> for CudaRegistered<T> {
    fn upload(rank: &Communicator<Cuda>, values: Vec<T>) -> Result<Self, Error> {
        rank.alloc_registered(values.len())?.holding(&values)
    }

    fn download(&self, rank: &Communicator<Cuda>) -> Result<Vec<T>, Error> {
        CudaSlice::download(self, rank)
    }

    fn finish(rank: &Communicator<Cuda>) -> Result<(), Error> {
        rank.synchronize()
    }
}

/// Calls that all ranks of a job make together.
#[derive(Clone, Copy, Debug)]
pub struct Trial<'a> {
    /// What runs.
    pub plan: &'a Plan,
    /// Whether to make the ordinary call, for which the communicator must select that plan.
    pub by_selection: bool,
    /// NCCL's `count`.
    pub count: usize,
    /// The operator.
    pub operator: Operator,
    /// Whether the buffers are registered ones.
    pub registered: bool,
    /// The lowering, if it is forced.
    pub lowering: Option<Lowering>,
    /// How many to time at once.
    pub calls: Option<usize>,
}

impl Trial<'_> {
    /// Returns the wrong elements of all ranks after one call, and the slowest rank's time.
    pub fn run<B: Buffers, T: Sample>(
        self,
        communicator: &Communicator<B>,
    ) -> Result<Measurement, Error> {
        self.run_if::<B, T>(communicator, true)
    }

    /// Returns only the wrong elements.
    pub fn check<B: Buffers, T: Sample>(
        self,
        communicator: &Communicator<B>,
    ) -> Result<usize, Error> {
        self.run_if::<B, T>(communicator, false).map(|measurement| measurement.wrong)
    }

    fn run_if<B: Buffers, T: Sample>(
        self,
        communicator: &Communicator<B>,
        is_timed: bool,
    ) -> Result<Measurement, Error> {
        match self.registered {
            true => self.run_on::<B, T, B::Registered<T>>(communicator, is_timed),
            false => self.run_on::<B, T, B::Ordinary<T>>(communicator, is_timed),
        }
    }

    fn run_on<B: Backend, T: Sample, M: Measurable<B, T>>(
        self,
        communicator: &Communicator<B>,
        is_timed: bool,
    ) -> Result<Measurement, Error> {
        let (Self { plan, count, .. }, rank) = (self, communicator.rank());
        let period = count.clamp(1, PERIOD);
        let problem = Problem::<T>::new(plan, period, self.operator, 0)?;
        let stretched = |short: &[T]| {
            let mut long = filled(short.len() / period * count, T::zeroed())?;
            for (share, short) in long.chunks_mut(count.max(1)).zip(short.chunks(period)) {
                share
                    .chunks_mut(period)
                    .for_each(|part| part.copy_from_slice(&short[..part.len()]));
            }
            M::upload(communicator, long)
        };
        let input = (!plan.in_place()).then(|| stretched(&problem.inputs[rank])).transpose()?;
        let mut output = stretched(&problem.outputs(plan.in_place())?[rank])?;
        let what = match (self.by_selection, plan.root()) {
            (false, _) => What::Plan(plan),
            (true, Some(root)) => What::Rooted(plan.collective(), root),
            (true, None) => What::Unrooted(plan.collective()),
        };
        // Collectives that only move data are called with this operator.
        let op = if self.by_selection && !plan.collective().reduces() {
            crate::ReduceOp::Sum
        } else {
            problem.op
        };
        let options = self.lowering.into_iter().fold(Options::new(), Options::with_lowering);
        let call = |output: &mut M| call(communicator, &options, what, input.as_ref(), output, op);

        call(&mut output)?;
        let wrong = wrong_in(&problem, rank, &output.download(communicator)?, count, period);
        let wrong = communicator.exchange(wrong as u64)?.into_iter().sum::<u64>() as usize;
        let timing = |calls| time_together::<B, T, M>(communicator, calls, || call(&mut output));
        let time = if is_timed { median_time(self.calls, timing)? } else { Duration::ZERO };
        let mut request = communicator.request::<T>(plan.collective(), count);
        request.registered |= self.registered && communicator.hosts() == 1;
        (request.root, request.in_place) = (plan.root().unwrap_or(0), plan.in_place());
        (request.operator, request.options) = (Reduction::from(op).operator, &options);
        let lowering = communicator
            .with_chooser(|chooser| match self.by_selection {
                true => chooser.select(&request),
                false => chooser.adopt(plan, &request),
            })??
            .lowering;
        Ok(Measurement { wrong, time, lowering })
    }
}

/// In place, there is no `input`.
pub(super) fn call<B: Backend, T: Element, M: Measurable<B, T>>(
    communicator: &Communicator<B>,
    options: &Options,
    what: What<'_>,
    input: Option<&M>,
    output: &mut M,
    op: crate::ReduceOp<T>,
) -> Result<(), Error> {
    match input {
        Some(_) => communicator.with_options(options).out_of_place(what, input, Some(output), op),
        None => communicator.with_options(options).in_place(what, output, op),
    }
}

/// How long the slowest rank takes for so many calls, from a common start.
pub(super) fn time_together<B: Backend, T, M: Measurable<B, T>>(
    communicator: &Communicator<B>,
    calls: usize,
    mut call: impl FnMut() -> Result<(), Error>,
) -> Result<Duration, Error> {
    communicator.exchange(0_u8)?;
    let started = Instant::now();
    (0..calls).try_for_each(|_| call())?;
    M::finish(communicator)?;
    let times = communicator.exchange(started.elapsed().as_nanos() as u64)?;
    Ok(Duration::from_nanos(times.into_iter().max().unwrap_or(0)))
}

/// Checks each period of `output`. A short last one is filled up from the one before.
fn wrong_in<T: Sample>(
    problem: &Problem<T>,
    rank: usize,
    output: &[T],
    count: usize,
    period: usize,
) -> usize {
    let mut short = vec![T::zeroed(); output.len() / count.max(1) * period];
    let wrong_from = |start: usize| {
        for (share, short) in output.chunks(count).zip(short.chunks_mut(period)) {
            let part = &share[start..count.min(start + period)];
            short[..part.len()].copy_from_slice(part);
        }
        problem.wrong_on(rank, &short)
    };
    (0..count).step_by(period).map(wrong_from).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_element_is_noticed_in_any_share_and_period() {
        let plan = ringsmith_library::allgather_ring::plan(2).unwrap();
        let problem = Problem::<i32>::new(plan, 4, Operator::Sum, 0).unwrap();
        let share = |rank: usize| problem.inputs[rank].iter().copied().cycle().take(10);
        let right = Vec::from_iter(share(0).chain(share(1)));
        assert_eq!(wrong_in(&problem, 1, &right, 10, 4), 0);
        for at in 0..right.len() {
            let mut output = right.clone();
            output[at] += 1;
            assert!(wrong_in(&problem, 1, &output, 10, 4) > 0, "element {at}");
        }
    }
}
