//! Checks and times calls as one rank of a launched job.

use std::time::Duration;

use ringsmith_compiler::{Error, Lowering, Operator, Plan};
use ringsmith_runtime::{Communicator, Options, ReduceOp};

use crate::buffers::{Buffers, Measurable};
use crate::problem::{Problem, Sample, filled};
use crate::timing::{Measurement, Repeats, time_together};

/// Each share repeats this many elements, so that no rank has to hold all the others' data. A prime
/// keeps misplaced tiles and chunks from looking right.
const PERIOD: usize = 10_007;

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
    /// How often to call.
    pub repeats: Repeats,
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

    fn run_on<B: Buffers, T: Sample, M: Measurable<B, T>>(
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
        let given = (!self.by_selection).then_some(plan);
        // Collectives that only move data are called with this operator.
        let (op, operator) = match self.by_selection && !plan.collective().reduces() {
            true => (ReduceOp::Sum, Operator::Sum),
            false => (problem.op, self.operator),
        };
        let options = self.lowering.into_iter().fold(Options::new(), Options::with_lowering);
        let options = B::declaring(options, plan.in_place(), self.registered);
        let mut request = communicator.request::<T>(plan.collective(), count);
        request.registered |= self.registered;
        (request.root, request.in_place) = (plan.root().unwrap_or(0), plan.in_place());
        (request.operator, request.options) = (operator, &options);
        let call =
            |output: &mut M| communicator.make_call(&request, given, (input.as_ref(), output), op);

        call(&mut output)?;
        let wrong = wrong_in(&problem, rank, &output.download(communicator)?, count, period);
        let wrong = communicator.exchange_number(wrong as u64)?.into_iter().sum::<u64>() as usize;
        let timing = |calls| time_together::<B, T, M>(communicator, calls, || call(&mut output));
        let time = if is_timed { self.repeats.time(timing)? } else { Duration::ZERO };
        let lowering = communicator.candidate(&request, given)?.lowering();
        Ok(Measurement { wrong, time, lowering })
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
