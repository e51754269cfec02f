//! The manual's page on arithmetic, on the host. The suite's cases hold GPUs to the same bits.

mod exact;
mod invariance;
mod rounding;

use ringsmith::prelude::*;
use ringsmith::{Element, Error, ErrorKind, Lowering};
use ringsmith_suite::defaults::{self, LARGE};

/// What `rank` returns on each thread of a job.
fn on_threads<T: Send>(ranks: usize, rank: impl Fn(HostCommunicator) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let communicators = HostCommunicator::for_threads(ranks).unwrap().into_iter();
        let threads = Vec::from_iter(communicators.map(|comm| scope.spawn(|| rank(comm))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Every rank's result of an out-of-place allreduce, or `None` if its packets do not fit.
fn run<T: Element>(
    plan: &Plan,
    lowering: Lowering,
    inputs: &[Vec<T>],
    op: ReduceOp<T>,
) -> Option<Vec<Vec<T>>> {
    let (mut group, mut outputs) = (HostGroup::new(plan.ranks()).unwrap(), inputs.to_vec());
    group.set_lowering(Some(lowering));
    let outcome = match plan.in_place() {
        true => group.run_in_place(plan, &mut outputs, op),
        false => group.run(plan, inputs, &mut outputs, op),
    };
    match outcome {
        Err(error) if error.to_string().contains("packets do not fit") => None,
        outcome => Some(outcome.map(|()| outputs).unwrap()),
    }
}

fn bytes<T: Element>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

#[test]
fn default_allreduces_keep_their_promises() {
    let small = (2..=32).map(|ranks| (ranks, 4));
    let usual = Vec::from_iter(small.chain([2, 3, 8, 18].map(|ranks| (ranks, LARGE))));
    for (ranks, count) in defaults::sizes(&usual) {
        on_threads(ranks, |comm| defaults::promises(&comm, count).unwrap());
    }
}

#[test]
fn every_collective_and_lowering_gives_the_same_bits() {
    for ranks in [3, 8, 20] {
        on_threads(ranks, |comm| defaults::same_bits_every_way(&comm, 9).unwrap());
    }
}

#[test]
fn an_operator_is_refused_for_a_type_that_lacks_it() -> Result<(), Error> {
    let comm = HostCommunicator::for_threads(1)?.remove(0);
    let mut group = HostGroup::new(2)?;
    let plan = ringsmith::algorithms::allreduce_ring::plan(2)?;
    for (refusal, message) in [
        (
            comm.all_reduce_in_place(&mut [1.0_f32], ReduceOp::BitOr),
            "f32 cannot be reduced with bor",
        ),
        (comm.all_reduce_in_place(&mut [true], ReduceOp::Avg), "bool cannot be reduced with avg"),
        (
            group.run(plan, &[[1.0_f64]; 2], &mut [[0.0]; 2], ReduceOp::BitXor),
            "f64 cannot be reduced with bxor",
        ),
    ] {
        let error = refusal.unwrap_err();
        assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::InvalidArgument, message));
    }
    let mut outputs = [[false; 3]; 2];
    group.run(plan, &[[true, true, false], [true, false, false]], &mut outputs, ReduceOp::Sum)?;
    assert_eq!(outputs, [[true, true, false]; 2]);
    Ok(())
}
