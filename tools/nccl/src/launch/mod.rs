//! Puts the calls of a group on their streams.

mod on_fallback;
mod phases;

use std::ptr;
use std::sync::Arc;

use ringsmith::cudarc::driver::result;
use ringsmith::raw::CudaRawGroup;

use crate::call::{Call, Function};
use crate::comm::Comm;
use crate::failure::{Failure, Outcome};
use crate::streams::Streams;

/// Returns once all are enqueued.
pub(crate) fn launch(mut calls: Vec<Call>) -> Outcome {
    // Another thread may have aborted it since the call went into its group.
    calls.iter().try_for_each(|call| call.comm.check_not_aborted())?;
    check_own_transfers(&calls)?;
    let streams = join_streams(&mut calls);
    for (comm, streams) in &streams {
        let _context = comm.enter()?;
        comm.order.gather(streams)?;
    }
    calls.iter().try_for_each(record_event)?;
    calls.retain(|call| !call.is_empty());
    let launched = launch_in_phases(&calls);
    // Even after a failure, which may have left the first stream held.
    for (comm, streams) in &streams {
        let _context = comm.enter()?;
        comm.order.scatter(streams)?;
    }
    launched.inspect(|()| calls.iter().filter(|it| it.needs_background).for_each(Call::note_made))
}

/// With no time-out, a send to the rank itself would wait for ever for a receive of a later group.
fn check_own_transfers(calls: &[Call]) -> Outcome {
    let ends = |function| {
        let own = calls.iter().filter(|it| it.function == function && it.is_with_itself());
        let mut ends = Vec::from_iter(own.map(|call| (Arc::as_ptr(&call.comm), call.bytes())));
        ends.sort_by_key(|&(comm, _)| comm);
        ends
    };
    match ends(Function::Send) == ends(Function::Receive) {
        true => Ok(()),
        false => Err(Failure::usage(
            "a rank's send to itself needs a receive of the same size in the same group",
        )),
    }
}

/// Moves each communicator's calls to one stream, unless it is wholly the fallback's. Returns those that
/// then need ordering.
fn join_streams(calls: &mut [Call]) -> Vec<(Arc<Comm>, Streams)> {
    let mut all = Vec::<(Arc<Comm>, Streams)>::new();
    for call in calls.iter_mut().filter(|call| call.has_rank) {
        match all.iter_mut().find(|(comm, _)| Arc::ptr_eq(comm, &call.comm)) {
            Some((_, streams)) => {
                streams.add(&call.stream);
                call.stream = streams.first.clone();
            }
            None => {
                let (first, has_two_libraries) = (call.stream.clone(), call.comm.nccl.is_some());
                all.push((
                    call.comm.clone(),
                    Streams { first, others: Vec::new(), has_two_libraries },
                ));
            }
        }
    }
    all.retain(|(_, streams)| streams.need_ordering());
    all
}

/// Just before the launch, as NCCL records it where the driver cannot say when a kernel has started.
fn record_event(call: &Call) -> Outcome {
    let Some(event) = call.event else { return Ok(()) };
    let _context = call.comm.enter()?;
    // SAFETY: the caller keeps the event and the stream until the call has been launched.
    unsafe { result::event::record(ptr::with_exposed_provenance_mut(event), call.stream.raw()) }
        .map_err(|error| Failure::argument(format!("CUDA cannot record the event: {:?}", error.0)))
}

fn launch_in_phases(calls: &[Call]) -> Outcome {
    if calls.iter().all(|call| call.runner.is_some() == calls[0].runner.is_some()) {
        return launch_phase(calls.iter());
    }
    let entry = |call: &Call| phases::Entry {
        gpu: call.comm.gpu(),
        rank: Arc::as_ptr(&call.comm).addr(),
        clique: call.comm.clique,
        is_collective: call.function.is_collective(),
        is_ringsmiths: call.runner.is_some(),
    };
    let phases = phases::assign(&Vec::from_iter(calls.iter().map(entry))).ok_or_else(|| {
        Failure::usage("the GPUs of a group have its collectives in different orders")
    })?;
    let mut sorted = Vec::from_iter(phases.into_iter().zip(calls));
    sorted.sort_by_key(|&(phase, _)| phase);
    let mut phases = sorted.chunk_by(|one, other| one.0 == other.0);
    phases.try_for_each(|phase| launch_phase(phase.iter().map(|&(_, call)| call)))
}

/// They are all Ringsmith's, or all the fallback's.
fn launch_phase<'a>(calls: impl Iterator<Item = &'a Call> + Clone) -> Outcome {
    let mut group = CudaRawGroup::new();
    for call in calls.clone() {
        let Some(rank) = &call.runner else { return on_fallback::launch(calls) };
        // SAFETY: NCCL's interface has the caller vouch for the stream and the buffers, as this needs.
        unsafe { group.add(rank, &call.raw()?, call.stream.raw()) }?;
    }
    Ok(group.launch()?)
}
