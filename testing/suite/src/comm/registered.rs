//! Registered buffers: their parts, their lives, and what else takes them.

use anyhow::{Context, Result, ensure};
use ringsmith::cudarc::driver::PushKernelArg;
use ringsmith::prelude::*;
use ringsmith::{ErrorKind, Lowering, Options};

use super::failures::let_the_peer_get_ahead;
use super::job::{ensure_holds, on_streams, own_pattern, pattern, registered, streams, total};
use super::native::{load_kernels, one_block};
use crate::case::{expect_failure, side_by_side};
use crate::compare::{download, ensure_same};
use crate::rig::Rig;

const SUM: ReduceOp<u32> = ReduceOp::Sum;

fn direct() -> Options {
    Options::new().with_lowering(Lowering::Direct)
}

/// Each rank has its own length, and its own places for input and output in one buffer.
pub(super) fn parts(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let (rank, count) = (comm.rank(), 333);
    let (input, output, length) = (rank, 500 + 4 * rank, 900 + 1000 * rank);
    let mut buffer = comm.alloc_registered::<u32>(length)?;
    let mut expected = vec![0; length];
    ensure_holds(&comm, &buffer, &expected)?;
    expected[input..][..count].copy_from_slice(&pattern(rank, count, 0));
    comm.stream().memcpy_htod(&expected, &mut buffer)?;
    let (low, mut high) = buffer.split_at_mut(output);
    comm.with_options(&direct()).all_reduce(
        &low.slice(input..input + count),
        &mut high.slice_mut(..count),
        SUM,
    )?;
    expected[output..][..count].copy_from_slice(&total(comm.ranks(), count, 0));
    ensure_holds(&comm, &buffer, &expected)?;

    // A rank may ask for nothing, and has no input to a broadcast from another.
    let given = registered(&comm, &pattern(0, if rank == 0 { count } else { 0 }, 1))?;
    let mut copy = comm.alloc_registered::<u32>(count)?;
    comm.with_options(&direct()).broadcast((rank == 0).then_some(&given), &mut copy, 0)?;
    ensure_holds(&comm, &copy, &pattern(0, count, 1))
}

pub(super) fn in_kernels_and_copies(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let (stream, count) = (comm.stream(), 100_u32);
    let mut sum = comm.alloc_registered::<u32>(count as usize)?;
    let addend = registered(&comm, &[2; 100])?;
    stream.memcpy_dtod(&addend, &mut sum)?;
    let add_words = load_kernels(&comm)?.load_function("add_words")?;
    let mut launch = stream.launch_builder(&add_words);
    // SAFETY: both hold `count` words.
    unsafe { launch.arg(&mut sum).arg(&addend).arg(&count).launch(one_block(32)) }?;
    comm.with_options(&direct()).all_reduce_in_place(&mut sum, SUM)?;
    ensure_same(
        &stream.clone_dtoh(&sum).and_then(|all| stream.synchronize().map(|()| all))?,
        &[8; 100],
    )
}

/// Between processes, a call is direct only if every rank's buffers are this communicator's.
pub(super) fn with_ordinary_buffers(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let count = 20_000;
    let (mut own, mut ordinary) =
        (registered(&comm, &pattern(comm.rank(), count, 0))?, own_pattern(&comm, count, 0)?);
    let request = comm.request::<u32>(Collective::AllReduce, count);
    ensure!(!request.registered, "ordinary buffers count as registered");
    if comm.rank() == 0 {
        comm.all_reduce_in_place(&mut own, SUM)?;
        ensure_holds(&comm, &own, &total(2, count, 0))?;
    } else {
        comm.all_reduce_in_place(&mut ordinary, SUM)?;
        ensure_holds(&comm, &ordinary, &total(2, count, 0))?;
    }
    let other = comm.split(Some(0), 0)?.context("no split")?;
    let refusals = [
        comm.with_options(&direct()).all_reduce_in_place(&mut ordinary, SUM),
        other.with_options(&direct()).all_reduce_in_place(&mut own, SUM),
    ];
    refusals.into_iter().try_for_each(|refusal| {
        expect_failure(refusal, ErrorKind::InvalidArgument, &["cannot be run as `direct`"])
    })
}

/// Inputs are dropped while their calls are queued, and rank 0 is far ahead in that. New buffers
/// come back at the same addresses and places, with other sizes.
pub(super) fn freed_and_allocated(comm: CudaCommunicator, rig: &Rig) -> Result<()> {
    let (mut output, mut free) = (comm.alloc_registered::<u32>(6 * 900)?, Vec::new());
    let counts = [900, 40, 900, 7, 650, 900];
    for (salt, count) in counts.into_iter().enumerate() {
        let input = registered(&comm, &pattern(comm.rank(), count, salt))?;
        free.push(comm.stream().context().mem_get_info()?.0);
        let part = &mut output.slice_mut(900 * salt..900 * salt + count);
        comm.with_options(&direct()).all_reduce(&input, part, SUM)?;
        if comm.rank() == 1 && salt == 1 {
            let_the_peer_get_ahead();
        }
    }
    let padded = |(salt, count)| total(2, count, salt).into_iter().chain([0; 900]).take(900);
    let expected = Vec::from_iter(counts.into_iter().enumerate().flat_map(padded));
    ensure_holds(&comm, &output, &expected)?;
    // On a GPU, other processes change what is free.
    ensure!(rig.is_hardware() || free[2] == free[5], "free bytes: {free:?}");
    drop(comm);
    ensure_same(&download(&output)?, &expected)
}

/// Within a process, the last rank to leave frees what the others had.
pub(super) fn freed_with_the_job(rig: &Rig) -> Result<()> {
    let streams = streams(rig, 2)?;
    let free_after = |len| -> Result<usize> {
        let comms = on_streams(streams.clone())?;
        side_by_side(comms.iter().collect(), |comm| {
            Ok(comm.alloc_registered::<u32>(len).map(drop)?)
        })?;
        drop(comms);
        Ok(streams[0].context().mem_get_info()?.0)
    };
    let free = [free_after(1)?, free_after(100_000)?];
    // On a GPU, other processes change what is free.
    ensure!(rig.is_hardware() || free[0] == free[1], "free bytes: {free:?}");
    Ok(())
}

/// Rank 0 has dropped its part of a buffer, and must still reach rank 1's.
pub(super) fn dropped_by_one_rank(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let mut kept = Some(registered(&comm, &[7; 64])?).filter(|_| comm.rank() == 1);
    let mut next = registered(&comm, &pattern(comm.rank(), 64, 0))?;
    let sum = kept.as_mut().unwrap_or(&mut next);
    comm.with_options(&direct()).all_reduce_in_place(sum, SUM)?;
    ensure_holds(&comm, sum, &Vec::from_iter(pattern(0, 64, 0).iter().map(|at| at.wrapping_add(7))))
}

pub(super) fn too_large_on_one_rank(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    for len in [1 << 50, usize::MAX] {
        let refusal = comm.alloc_registered::<u32>(if comm.rank() == 1 { len } else { 8 });
        expect_failure(refusal, ErrorKind::Cuda, &["cannot allocate"])?;
    }
    let mut buffer = registered(&comm, &pattern(comm.rank(), 8, 0))?;
    comm.with_options(&direct()).all_reduce_in_place(&mut buffer, SUM)?;
    ensure_holds(&comm, &buffer, &total(2, 8, 0))
}
