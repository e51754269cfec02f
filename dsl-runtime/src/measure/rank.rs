//! Checks and times calls as one rank of a launched job.

use std::time::{Duration, Instant};

use cudarc::driver::CudaSlice;
use ringsmith_compiler::{Error, Operator, Plan};

use super::{Measurement, median_time};
use crate::comm::What;
use crate::cuda::Doing;
use crate::problem::{Problem, Sample, filled};
use crate::{Backend, Caller, Communicator, Cuda, Element, Host, Sink, Source};

/// Each share repeats this many elements, so that no rank has to hold all the others' data. A prime
/// keeps misplaced tiles and chunks from looking right.
const PERIOD: usize = 10_007;

/// A backend whose buffers can be filled and read from here.
pub trait Measurable: Backend {
    /// What its calls take.
    type Buffer<T: Element>: Source<Self, T> + Sink<Self, T>;

    /// A buffer for `rank` that holds `values`.
    fn upload<T: Element>(
        rank: &Communicator<Self>,
        values: Vec<T>,
    ) -> Result<Self::Buffer<T>, Error>;

    /// What `buffer` holds once the calls so far have finished.
    fn download<T: Element>(
        rank: &Communicator<Self>,
        buffer: &Self::Buffer<T>,
    ) -> Result<Vec<T>, Error>;

    /// Waits for the calls so far.
    fn finish(rank: &Communicator<Self>) -> Result<(), Error>;
}

impl Measurable for Host {
    type Buffer<T: Element> = Vec<T>;

    fn upload<T: Element>(_: &Communicator<Self>, values: Vec<T>) -> Result<Vec<T>, Error> {
        Ok(values)
    }

    fn download<T: Element>(_: &Communicator<Self>, buffer: &Vec<T>) -> Result<Vec<T>, Error> {
        Ok(buffer.clone())
    }

    fn finish(_: &Communicator<Self>) -> Result<(), Error> {
        Ok(())
    }
}

impl Measurable for Cuda {
    type Buffer<T: Element> = CudaSlice<T>;

    fn upload<T: Element>(
        rank: &Communicator<Self>,
        values: Vec<T>,
    ) -> Result<CudaSlice<T>, Error> {
        rank.stream().clone_htod(&values).doing("copy to the GPU")
    }

    fn download<T: Element>(
        rank: &Communicator<Self>,
        buffer: &CudaSlice<T>,
    ) -> Result<Vec<T>, Error> {
        let values = rank.stream().clone_dtoh(buffer).doing("copy from the GPU")?;
        rank.synchronize().map(|()| values)
    }

    fn finish(rank: &Communicator<Self>) -> Result<(), Error> {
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
    /// How many to time at once.
    pub calls: Option<usize>,
}

impl Trial<'_> {
    /// Returns the wrong elements of all ranks after one call, and the slowest rank's time.
    pub fn run<B: Measurable, T: Sample>(
        self,
        communicator: &Communicator<B>,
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
            B::upload(communicator, long)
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
        let call = |output: &mut B::Buffer<T>| match &input {
            Some(input) => {
                Caller::new(communicator).out_of_place(what, Some(input), Some(output), op)
            }
            None => Caller::new(communicator).in_place(what, output, op),
        };

        call(&mut output)?;
        let wrong = wrong_in(&problem, rank, &B::download(communicator, &output)?, count, period);
        let wrong = communicator.exchange(wrong as u64)?.into_iter().sum::<u64>() as usize;
        let time = median_time(self.calls, |repeats| {
            communicator.exchange(0_u8)?;
            let started = Instant::now();
            (0..repeats).try_for_each(|_| call(&mut output))?;
            B::finish(communicator)?;
            let times = communicator.exchange(started.elapsed().as_nanos() as u64)?;
            Ok(Duration::from_nanos(times.into_iter().max().unwrap_or(0)))
        })?;
        Ok(Measurement { wrong, time })
    }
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
