//! Calls on addresses, with a stream for each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringsmith::cudarc::driver::{CudaGraph, CudaSlice, CudaStream, DevicePtr, result};
use ringsmith::prelude::*;
use ringsmith::raw::{CudaRawGroup, RawCall};
use ringsmith::{DataType, Error, ErrorKind, Lowering, Operator, Options};

use super::failures::await_failure;
use super::graphs::capture;
use super::job::{ensure_holds, fifo, meet, own_pattern, pattern, registered, total};
use crate::case::expect_failure;
use crate::compare::{download, ensure_same};
use crate::rig::Rig;

pub(super) fn address(buffer: &CudaSlice<u32>) -> u64 {
    buffer.device_ptr(buffer.stream()).0
}

pub(super) fn enqueue(
    comm: &CudaCommunicator,
    call: &RawCall<'_>,
    stream: &Arc<CudaStream>,
) -> Result<(), Error> {
    // SAFETY: each case's thread has its rank's context, and keeps its buffers until it has waited.
    unsafe { comm.enqueue(call, stream.cu_stream()) }
}

fn sum_in_place(buffer: u64, count: usize) -> RawCall<'static> {
    RawCall::all_reduce(buffer, buffer, count, DataType::U32, Operator::Sum)
}

/// Streams that nothing orders, once the rank's own has finished.
fn two_streams(comm: &CudaCommunicator) -> Result<[Arc<CudaStream>; 2]> {
    comm.stream().synchronize()?;
    Ok([comm.stream().context().new_stream()?, comm.stream().context().new_stream()?])
}

fn doubled(sums: Vec<u32>, times: usize) -> Vec<u32> {
    sums.into_iter().map(|sum| sum << times).collect()
}

/// Each call takes the last one's result. Rank 1 changes streams half as often.
pub(super) fn alternating_streams(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let (buffer, options) =
        (own_pattern(&comm, 1301, 0)?, [fifo(), Options::new(), Options::new()]);
    let (address, streams) = (address(&buffer), two_streams(&comm)?);
    for call in 0..12 {
        let stream = &streams[(call >> comm.rank()) % 2];
        enqueue(&comm, &sum_in_place(address, 1301).with_options(&options[call % 3]), stream)?;
    }
    ensure_holds(&comm, &buffer, &doubled(total(2, 1301, 0), 11))
}

/// One group has collectives, sends and receives on two communicators and two streams.
pub(super) fn groups(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let (other, peer, count) =
        (comm.split(Some(0), 0)?.context("no split")?, 1 - comm.rank(), 2500);
    let buffers = (0..5).map(|salt| own_pattern(&comm, count, salt)).collect::<Result<Vec<_>>>()?;
    let [a, b, sent, first, second] = std::array::from_fn(|at| address(&buffers[at]));
    let streams = two_streams(&comm)?;
    let fill = |group: &mut CudaRawGroup| {
        let [near, far] = if comm.rank() == 0 { [&comm, &other] } else { [&other, &comm] };
        let calls = [
            (&comm, sum_in_place(a, count), 0),
            (&other, sum_in_place(b, count), 0),
            (near, RawCall::recv(first, count, DataType::U32, peer), 0),
            (far, RawCall::recv(second, count, DataType::U32, peer), 1),
            (near, RawCall::send(sent, count, DataType::U32, peer), 1),
            (far, RawCall::send(sent, count, DataType::U32, peer), 0),
        ];
        // SAFETY: the buffers outlive the waits below.
        calls.iter().try_for_each(|(comm, call, on)| unsafe {
            group.add(comm, call, streams[*on].cu_stream())
        })
    };
    let mut discarded = CudaRawGroup::new();
    fill(&mut discarded)?;
    expect_failure(comm.barrier(), ErrorKind::InvalidUsage, &["in use"])?;
    drop(discarded);

    let mut group = CudaRawGroup::new();
    fill(&mut group)?;
    // SAFETY: it is refused.
    let refusal = unsafe { group.add(&comm, &sum_in_place(0, 8), streams[0].cu_stream()) };
    expect_failure(refusal, ErrorKind::InvalidArgument, &["null"])?;
    group.launch()?;
    // The callers' streams must have the results, whatever the communicators have done meanwhile.
    streams.iter().try_for_each(|stream| stream.synchronize())?;
    let received = pattern(peer, count, 2);
    let expected =
        [(0, &total(2, count, 0)), (1, &total(2, count, 1)), (3, &received), (4, &received)];
    expected
        .into_iter()
        .try_for_each(|(at, expected)| ensure_same(&download(&buffers[at])?, expected))?;
    Ok(comm.synchronize().and(other.synchronize())?)
}

/// Replays on one stream keep their places among calls on another.
pub(super) fn graph(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let buffer = own_pattern(&comm, 900, 0)?;
    let (call, [captured, eager]) = (sum_in_place(address(&buffer), 900), two_streams(&comm)?);
    let graphs = capture(std::slice::from_ref(&captured), || {
        (0..2).try_for_each(|_| enqueue(&comm, &call, &captured))
    })?;
    for _ in 0..3 {
        enqueue(&comm, &call, &eager)?;
        graphs.iter().try_for_each(CudaGraph::launch)?;
    }
    ensure_holds(&comm, &buffer, &doubled(total(2, 900, 0), 8))
}

/// Memory that the caller has allocated is reached directly, and a pool's is not.
pub(super) fn own_memory(comm: CudaCommunicator, rig: &Rig) -> Result<()> {
    let (count, stream, direct) =
        (500, comm.stream(), Options::new().with_lowering(Lowering::Direct));
    let is_one_grid = comm.request::<u32>(Collective::AllReduce, count).registered;
    for salt in 0..2 {
        stream.context().bind_to_thread()?;
        // SAFETY: the part that is used is written first, and it is freed after it is deregistered.
        unsafe {
            let whole = result::malloc_sync(8192)?;
            let part = whole + 256 * (comm.rank() + salt) as u64;
            let (given, mut found) = (pattern(comm.rank(), count, salt), vec![0_u32; count]);
            result::memcpy_htod_async(part, &given, stream.cu_stream())?;
            stream.synchronize()?;
            let registration = comm.register(part, 4 * count)?;
            ensure!(registration.is_shared() || rig.is_hardware(), "it is not shared");
            let options = if registration.is_shared() { direct.clone() } else { Options::new() };
            enqueue(&comm, &sum_in_place(part, count).with_options(&options), stream)?;
            result::memcpy_dtoh_async(&mut found, part, stream.cu_stream())?;
            comm.deregister(registration)?;
            comm.synchronize()?;
            ensure_same(&found, &total(2, count, salt))?;
            if !is_one_grid {
                let refusal =
                    enqueue(&comm, &sum_in_place(part, count).with_options(&direct), stream);
                expect_failure(
                    refusal,
                    ErrorKind::InvalidArgument,
                    &["cannot be run as `direct`"],
                )?;
            }
            result::free_sync(whole)?;
        }
    }
    let pooled = own_pattern(&comm, count, 0)?;
    // SAFETY: it outlives its registration.
    let registration = unsafe { comm.register(address(&pooled), 4 * count) }?;
    ensure!(registration.is_shared() == is_one_grid, "a pool's memory is shared");
    enqueue(&comm, &sum_in_place(address(&pooled), count), stream)?;
    comm.deregister(registration)?;
    ensure_holds(&comm, &pooled, &total(2, count, 0))
}

/// Whether `stream` finishes within a second. No verdict depends on a longer wait.
fn finishes(stream: &CudaStream) -> Result<bool> {
    let (event, started) = (stream.record_event(None)?, Instant::now());
    while !event.is_complete() && started.elapsed() < Duration::from_secs(1) {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(event.is_complete())
}

/// One rank's abort releases only its own stream.
pub(super) fn held_after_a_failure(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let (gate, buffer) =
        (comm.split(Some(0), 0)?.context("no split")?, own_pattern(&comm, 900, 0)?);
    let (address, [stream, _]) = (address(&buffer), two_streams(&comm)?);
    enqueue(&comm, &sum_in_place(address, 900), &stream)?;
    comm.synchronize()?;
    meet(&gate)?;
    enqueue(&comm, &sum_in_place(address, 100 + comm.rank()), &stream)?;
    expect_failure(comm.synchronize(), ErrorKind::Mismatch, &["count"])?;
    for rank in 0..2 {
        if rank == comm.rank() {
            ensure!(!finishes(&stream)?, "the stream has gone on");
            comm.abort();
            stream.synchronize()?;
        }
        meet(&gate)?;
    }
    Ok(())
}

/// Rank 0 gives up, spoils its buffer and goes on to another call. Then rank 1 replays the first, which
/// asks the host nothing. Whatever comes behind that must find the right sum, or never run.
pub(super) fn late_peer(comm: CudaCommunicator, lowering: Lowering) -> Result<()> {
    let (gate, count, options) =
        (comm.split(Some(0), 0)?.context("no split")?, 64, Options::new().with_lowering(lowering));
    let mut buffer = registered(&comm, &[0; 64])?;
    let [stream, _] = two_streams(&comm)?;
    comm.with_options(&options).all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
    comm.stream().memcpy_htod(&pattern(comm.rank(), count, 0), &mut buffer)?;
    comm.synchronize()?;
    if comm.rank() == 0 {
        let spoilt = own_pattern(&comm, count, 1)?;
        meet(&gate)?;
        comm.set_timeout(Duration::from_millis(300))?;
        comm.with_options(&options).all_reduce_in_place(&mut buffer, ReduceOp::Sum)?;
        comm.stream().memcpy_dtod(&spoilt, &mut buffer)?;
        // It is refused if the first has already given up.
        let _ = comm.with_options(&options).all_reduce_in_place(&mut buffer, ReduceOp::Sum);
        comm.stream().synchronize()?;
        expect_failure(await_failure(&comm), ErrorKind::Timeout, &["rank 1 to make the call"])?;
        return (0..2).try_for_each(|_| meet(&gate));
    }
    let call = sum_in_place(address(&buffer), count).with_options(&options);
    let graphs = capture(std::slice::from_ref(&stream), || enqueue(&comm, &call, &stream))?;
    (0..2).try_for_each(|_| meet(&gate))?;
    graphs[0].launch()?;
    let has_gone_on = finishes(&stream)?;
    comm.abort();
    stream.synchronize()?;
    meet(&gate)?;
    ensure!(
        !has_gone_on || download(&buffer)? == total(2, count, 0),
        "the stream has gone on with a wrong sum"
    );
    Ok(())
}
