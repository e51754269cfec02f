//! Calls of every lowering, one after another with no pause, and in graphs.

use anyhow::Result;
use ringsmith::cudarc::driver::{CudaContext, CudaGraph};
use ringsmith::prelude::*;
use ringsmith::{CudaRegistered, Error, ErrorKind, Lowering, Options};

use super::calls::{COLLECTIVES, Trial};
use super::graphs::{allow_capture, capture};
use super::job::{ensure_holds, on_streams, own_pattern, pattern, registered, total};
use crate::case::expect_failure;
use crate::lowered::LOWERINGS;
use crate::rig::Rig;

const LENGTH: usize = 2400;

pub(super) fn every_collective(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    for (salt, collective) in COLLECTIVES.into_iter().enumerate() {
        let root = if collective.is_rooted() { comm.ranks() / 2 } else { 0 };
        for lowering in LOWERINGS {
            let (options, registered) =
                (Options::new().with_lowering(lowering), lowering == Lowering::Direct);
            for (count, in_place) in [(0, false), (1, true), (701, false), (701, true)] {
                Trial { collective, count, root, in_place, registered, salt }
                    .check(&comm, &options)?;
            }
        }
    }
    Ok(())
}

/// An in-place call on a part of a buffer.
struct Step {
    options: Options,
    part: std::ops::Range<usize>,
    /// Of a broadcast, if it is not an allreduce.
    root: Option<usize>,
}

/// All ranks draw the same calls, but not the same threads.
fn draw(comm: &CudaCommunicator, seed: u64, steps: usize) -> Vec<Step> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let step = |number: usize| {
        let lowering = Lowering::ALL[number % Lowering::ALL.len()];
        let mut options = Options::new().with_lowering(lowering).with_blocks(rng.usize(2..6));
        options = options.with_threads(32 << ((comm.rank() + number) % 2));
        let root = (rng.u8(..3) == 0).then_some(comm.ranks() - 1);
        if root.is_none() {
            options =
                options.with_algorithm(["allreduce_oneshot", "allreduce_ring"][rng.usize(..2)]);
        }
        let (start, length) = (rng.usize(..9), [1, 40, 700, LENGTH - 8][rng.usize(..4)]);
        Step { options, part: start..start + length, root }
    };
    (0..steps).map(step).collect()
}

fn make(
    comm: &CudaCommunicator,
    steps: &[Step],
    buffer: &mut CudaRegistered<u32>,
) -> Result<(), Error> {
    steps.iter().try_for_each(|Step { options, part, root }| {
        let (calls, part) = (comm.with_options(options), &mut buffer.slice_mut(part.clone()));
        match *root {
            Some(root) => calls.broadcast_in_place(part, root),
            None => calls.all_reduce_in_place(part, ReduceOp::Sum),
        }
    })
}

/// Does to every rank's elements what the calls should.
fn imitate(steps: &[Step], all: &mut [Vec<u32>]) {
    for Step { part, root, .. } in steps {
        for at in part.clone() {
            let sum = || all.iter().fold(0_u32, |sum, own| sum.wrapping_add(own[at]));
            let result = root.map_or_else(sum, |root| all[root][at]);
            all.iter_mut().for_each(|own| own[at] = result);
        }
    }
}

fn patterns(comm: &CudaCommunicator, salt: usize) -> Vec<Vec<u32>> {
    (0..comm.ranks()).map(|rank| pattern(rank, LENGTH, salt)).collect()
}

/// With an odd number of ranks, wrapping sums carry any call's mistake through to the end.
pub(super) fn mixed(comm: CudaCommunicator, rig: &Rig) -> Result<()> {
    let mut expected = patterns(&comm, 0);
    let mut buffer = registered(&comm, &expected[comm.rank()])?;
    let steps = draw(&comm, 1, if rig.small { 18 } else { 300 });
    // In the second round nothing is left to prepare, so nothing waits for the GPU.
    for _ in 0..2 {
        make(&comm, &steps, &mut buffer)?;
        imitate(&steps, &mut expected);
    }
    ensure_holds(&comm, &buffer, &expected[comm.rank()])
}

/// The first calls of all are the captured ones, and others come between replays.
pub(super) fn replay(mut comm: CudaCommunicator, _: &Rig) -> Result<()> {
    allow_capture(&mut comm)?;
    let mut buffer = comm.alloc_registered::<u32>(LENGTH)?;
    let captured = draw(&comm, 2, 6);
    let graphs = capture(&[comm.stream().clone()], || make(&comm, &captured, &mut buffer))?;
    for salt in 1..=3 {
        let (mut expected, others) = (patterns(&comm, salt), draw(&comm, 2 + salt as u64, 3));
        comm.stream().memcpy_htod(&expected[comm.rank()], &mut buffer)?;
        for _ in 0..salt {
            graphs.iter().try_for_each(CudaGraph::launch)?;
            imitate(&captured, &mut expected);
        }
        make(&comm, &others, &mut buffer)?;
        imitate(&others, &mut expected);
        ensure_holds(&comm, &buffer, &expected[comm.rank()])?;
    }
    Ok(())
}

/// Ranks that share a GPU are captured together on its stream, and need no registered buffers.
pub(super) fn replay_in_one_thread(_: &Rig) -> Result<()> {
    let stream = CudaContext::new(0)?.new_stream()?;
    let mut comms = on_streams(vec![stream.clone(); 3])?;
    comms.iter_mut().try_for_each(allow_capture)?;
    let buffers = comms.iter().map(|comm| own_pattern(comm, LENGTH, 0));
    let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
    let options = Vec::from_iter(Lowering::ALL.iter().map(|&at| Options::new().with_lowering(at)));
    let graphs = capture(&[stream], || {
        options.iter().try_for_each(|options| {
            comms[0].with_options(options).group(|group| {
                let mut calls = comms.iter().zip(&mut buffers);
                calls.try_for_each(|(comm, own)| {
                    group.on(comm).all_reduce_in_place(own, ReduceOp::Sum)
                })
            })
        })
    })?;
    (0..2).try_for_each(|_| graphs[0].launch())?;
    // Each sum after the first triples the last.
    let tripled = |sum: u32| sum.wrapping_mul(3_u32.pow(2 * options.len() as u32 - 1));
    let expected = Vec::from_iter(total(3, LENGTH, 0).into_iter().map(tripled));
    comms.iter().zip(&buffers).try_for_each(|(comm, buffer)| ensure_holds(comm, buffer, &expected))
}

/// Each rank scales its own input under packets, so the scalars may differ. Ranks that share a grid
/// cannot, and this is for processes.
pub(super) fn own_scalars(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let scalar = |rank: usize| 3 + rank as u32;
    for count in [90, 20_000] {
        let mut buffer = registered(&comm, &vec![5; count])?;
        comm.all_reduce_in_place(&mut buffer, ReduceOp::PreMulSum(scalar(comm.rank())))?;
        let sum = (0..comm.ranks()).map(|rank| 5 * scalar(rank)).sum();
        ensure_holds(&comm, &buffer, &vec![sum; count])?;
    }
    Ok(())
}

/// Ranks with different numbers of blocks would cut the call differently.
pub(super) fn mismatched_blocks(comm: CudaCommunicator, lowering: Lowering) -> Result<()> {
    let mut buffer = registered(&comm, &pattern(comm.rank(), LENGTH, 0))?;
    let options = Options::new().with_lowering(lowering);
    let mut sum = |blocks| {
        let options = options.clone().with_blocks(blocks);
        comm.with_options(&options).all_reduce_in_place(&mut buffer, ReduceOp::Sum)
    };
    sum(2)?;
    comm.synchronize()?;
    comm.barrier()?;
    comm.synchronize()?;
    let outcome = sum(1 + comm.rank()).and_then(|()| comm.synchronize());
    expect_failure(outcome, ErrorKind::Mismatch, &["algorithm"])
}
