//! Kernels that wait in vain. A rank that was not told why would report a time-out instead.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ringsmith::algorithms::allreduce_allpairs;
use ringsmith::cudarc::driver::sys::CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;
use ringsmith::cudarc::driver::{CudaGraph, DriverError};
use ringsmith::prelude::*;
use ringsmith::{Activity, CudaRegistered, ErrorKind, Lowering, Options};

use super::graphs::{allow_capture, capture};
use super::job::{await_death, ensure_holds, fifo, own_pattern, pattern, registered, total};
use crate::case::expect_failure;
use crate::compare::{download, ensure_same};
use crate::rig::Rig;

/// Long enough, as a rule, for the other rank to have got where it is going. No verdict depends on it.
pub(super) fn let_the_peer_get_ahead() {
    std::thread::sleep(Duration::from_millis(500));
}

/// For a rank with no work of its own, which would otherwise leave.
pub(super) fn await_failure(comm: &CudaCommunicator) -> Result<(), ringsmith::Error> {
    (0..5000).try_for_each(|_| comm.check().map(|_| std::thread::sleep(Duration::from_millis(10))))
}

/// Blocks in the driver, where only the watching thread can end the wait.
fn expect_loss_of_last_rank(comm: &CudaCommunicator, how: &str) -> Result<()> {
    comm.stream().synchronize()?;
    let last = comm.ranks() - 1;
    match comm.check() {
        Err(error) if error.rank() != Some(last) => bail!("{error:?} does not blame rank {last}"),
        outcome => expect_failure(outcome, ErrorKind::Remote, &[&format!("rank {last}"), how]),
    }
}

/// Rank 1 expects a part of its buffer. The rest, and that part, must stay as they are.
fn mismatch<T: ringsmith::Element>(
    comm: CudaCommunicator,
    sent: Vec<T>,
    words: &str,
) -> Result<()> {
    let mut buffer = own_pattern(&comm, 9000, 0)?;
    let made = match comm.rank() {
        0 => comm.send(&comm.stream().clone_htod(&sent)?, 1),
        _ => comm.recv(&mut buffer.slice_mut(..3000), 0),
    };
    let outcome = made.and_then(|()| comm.synchronize()).and_then(|()| await_failure(&comm));
    expect_failure(outcome, ErrorKind::Mismatch, &["rank 0 sends", words, "to rank 1"])?;
    ensure_same(&download(&buffer)?, &pattern(comm.rank(), 9000, 0))
}

pub(super) fn mismatched_length(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    mismatch(comm, vec![7_u32; 9000], "9000 u32")
}

pub(super) fn mismatched_type(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    mismatch(comm, vec![7_f32; 3000], "3000 f32")
}

#[collective(AllReduce, ranks = 2, chunks = 40, in_place, instances = 256)]
fn wide(p: &Program) {
    for chunk in 0..p.chunks() {
        let sum = p.input(1, chunk).on_channel(chunk).reduce(p.input(0, chunk));
        sum.on_channel(chunk).copy_to(p.output(0, chunk));
    }
}

pub(super) fn too_many_blocks(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let mut buffer = own_pattern(&comm, 64, 0)?;
    let Err(error) =
        comm.with_options(&fifo()).run_in_place(wide::plan(2)?, &mut buffer, ReduceOp::Sum)
    else {
        bail!("it was launched")
    };
    ensure!(error.to_string().contains("thread blocks resident together"), "{error}");
    ensure_same(&download(&buffer)?, &pattern(comm.rank(), 64, 0))
}

/// The second time, rank 0 alone asks for the plan, whose kernel it has by then.
pub(super) fn too_many_blocks_on_one_rank(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let (mut buffer, plan) = (own_pattern(&comm, 64, 0)?, wide::plan(2)?);
    comm.all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
    for _ in comm.rank()..2 {
        ensure!(comm.with_options(&fifo()).run_in_place(plan, &mut buffer, ReduceOp::Sum).is_err());
    }
    let outcome =
        comm.all_reduce_in_place(&mut buffer, ReduceOp::Sum).and_then(|()| comm.synchronize());
    expect_failure(outcome, ErrorKind::Mismatch, &["rank 0 has refused a call"])
}

pub(super) fn abort(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let mut buffer = own_pattern(&comm, 8, 0)?;
    if comm.rank() == 1 {
        comm.barrier()?;
        let_the_peer_get_ahead();
        comm.abort();
    } else {
        // The receive must be queued before rank 1 can know that it is.
        let outcome = comm.group(|group| group.barrier().and(group.recv(&mut buffer, 1)));
        ensure!(!matches!(outcome.and(comm.check()), Ok(Activity::Idle)), "it is not in progress");
        comm.stream().synchronize()?;
    }
    expect_failure(comm.check(), ErrorKind::Aborted, &["rank 1 aborted"])
}

pub(super) fn transfer_timeout(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let mut buffer = own_pattern(&comm, 8, 0)?;
    if comm.rank() == 0 {
        comm.set_timeout(Duration::from_millis(100))?;
        comm.recv(&mut buffer, 1)?;
        comm.stream().synchronize()?;
    }
    expect_failure(
        await_failure(&comm),
        ErrorKind::Timeout,
        &["rank 0 block 0 step 0 waited for rank 1 to send"],
    )
}

/// A graph of one allreduce, whose kernel has this time-out.
fn captured_all_reduce(
    comm: &mut CudaCommunicator,
    lowering: Lowering,
    timeout: Option<Duration>,
) -> Result<(CudaGraph, CudaRegistered<u32>)> {
    allow_capture(comm)?;
    let plan = allreduce_allpairs::with(comm.ranks()).in_place(true).compile()?;
    let mut buffer = registered(comm, &pattern(comm.rank(), 8, 0))?;
    let options = Options::new().with_lowering(lowering);
    comm.with_options(&options).run_in_place(&plan, &mut buffer, ReduceOp::Sum)?;
    ensure_holds(comm, &buffer, &total(comm.ranks(), 8, 0))?;
    if let Some(timeout) = timeout {
        comm.set_timeout(timeout)?;
    }
    let mut graphs = capture(&[comm.stream().clone()], || {
        comm.with_options(&options).run_in_place(&plan, &mut buffer, ReduceOp::Sum)
    })?;
    Ok((graphs.remove(0), buffer))
}

/// Whichever wait gives up first, the rank that has not made the call is blamed.
pub(super) fn plan_timeout(mut comm: CudaCommunicator, lowering: Lowering) -> Result<()> {
    let timeout = (comm.rank() == 0).then_some(Duration::from_secs(3));
    let (graph, _buffer) = captured_all_reduce(&mut comm, lowering, timeout)?;
    if comm.rank() == 0 {
        graph.launch()?;
        comm.stream().synchronize()?;
    }
    let words = ["rank 0 waited for rank 1 to make the call for more than 3s"];
    expect_failure(await_failure(&comm), ErrorKind::Timeout, &words)
}

/// Rank 0 takes the message, and returns its credit, after rank 1 has gone.
pub(super) fn left_after_its_part(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let mut buffer = own_pattern(&comm, 100, 0)?;
    comm.all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
    let mut message = own_pattern(&comm, 100, 1)?;
    if comm.rank() == 1 {
        return Ok(comm.send(&message, 0)?);
    }
    let_the_peer_get_ahead();
    comm.recv(&mut message, 1)?;
    ensure_holds(&comm, &buffer, &total(2, 100, 0))?;
    ensure_holds(&comm, &message, &pattern(1, 100, 1))
}

fn receive_from_last_rank(comm: &CudaCommunicator, how: &str) -> Result<()> {
    comm.recv(&mut own_pattern(comm, 8, 0)?, comm.ranks() - 1)?;
    expect_loss_of_last_rank(comm, how)
}

pub(super) fn left_before_a_receive(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    if comm.rank() == 0 { receive_from_last_rank(&comm, "has left") } else { Ok(()) }
}

/// Its kernels may have stopped half-way, so its peers must not take it to have done its part.
pub(super) fn left_after_a_driver_error(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    if comm.rank() == 0 {
        let failure = comm.barrier().and_then(|()| await_failure(&comm));
        return expect_failure(failure, ErrorKind::Remote, &["rank 1", "ILLEGAL_ADDRESS"]);
    }
    comm.barrier()?;
    comm.synchronize()?;
    comm.stream().context().record_err::<()>(Err(DriverError(CUDA_ERROR_ILLEGAL_ADDRESS)));
    Ok(())
}

pub(super) fn killed_before_a_receive(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    if comm.rank() == 0 { receive_from_last_rank(&comm, "has died") } else { await_death() }
}

pub(super) fn left_before_a_replay(mut comm: CudaCommunicator, lowering: Lowering) -> Result<()> {
    let (graph, _buffer) = captured_all_reduce(&mut comm, lowering, None)?;
    graph.launch()?;
    comm.synchronize()?;
    if comm.rank() == 1 {
        return Ok(());
    }
    let_the_peer_get_ahead();
    comm.check()?;
    graph.launch()?;
    expect_loss_of_last_rank(&comm, "has left")
}

/// The victim's part is queued behind a receive that never ends.
pub(super) fn killed_in_a_collective(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let (mut buffer, mut never) = (own_pattern(&comm, 8, 0)?, own_pattern(&comm, 8, 0)?);
    comm.all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
    comm.synchronize()?;
    if comm.rank() == comm.ranks() - 1 {
        comm.recv(&mut never, 0)?;
        comm.all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
        return await_death();
    }
    // The call fails at once if another survivor has already noticed.
    let _ = comm.all_reduce_in_place(&mut buffer, ReduceOp::Sum);
    expect_loss_of_last_rank(&comm, "has died")
}

pub(super) fn killed_between_replays(mut comm: CudaCommunicator, lowering: Lowering) -> Result<()> {
    let (graph, _buffer) = captured_all_reduce(&mut comm, lowering, None)?;
    graph.launch()?;
    comm.stream().synchronize()?;
    if comm.rank() == comm.ranks() - 1 {
        return await_death();
    }
    (0..3).try_for_each(|_| graph.launch())?;
    expect_loss_of_last_rank(&comm, "has died")
}
