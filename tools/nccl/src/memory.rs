//! `ncclMemAlloc`'s memory, and its registration, where there is no fallback.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ringsmith::raw::CudaMemory;
use ringsmith_runtime::internal::{current_gpu, holds_on_all_ranks};

use crate::comm::Comm;
use crate::failure::{Failure, Outcome};
use crate::lock;
use crate::registrations::Registration;

/// By address.
static ALLOCATIONS: Mutex<BTreeMap<u64, Arc<CudaMemory>>> = Mutex::new(BTreeMap::new());

pub(crate) fn allocate(bytes: usize) -> Outcome<u64> {
    if bytes == 0 {
        return Ok(0);
    }
    let memory = Arc::new(CudaMemory::new(current_gpu()?, bytes)?);
    let address = memory.addresses().start;
    lock(&ALLOCATIONS).insert(address, memory);
    Ok(address)
}

pub(crate) fn free(address: u64) -> Outcome {
    let memory = lock(&ALLOCATIONS).remove(&address);
    match memory.is_some() || address == 0 {
        true => Ok(()),
        false => Err(Failure::argument(format!(
            "{address:#x} is not from ncclMemAlloc, or has been freed"
        ))),
    }
}

/// Returns a handle. Only our own memory is worth anything to peers: no other can outlive its owner's
/// `cudaFree`, for which NCCL's deregistration does not wait.
pub(crate) fn register(comm: &Comm, address: usize, bytes: usize) -> Outcome<usize> {
    let addresses = address as u64..address.saturating_add(bytes) as u64;
    let before = lock(&ALLOCATIONS).range(..=addresses.start).next_back().map(|(_, it)| it.clone());
    let memory = before.filter(|memory| memory.addresses().end >= addresses.end);
    let rank = comm.running()?.rank.clone();
    let enrolment = memory.zip(rank).map(|(memory, rank)| rank.enrol(&memory)).transpose()?;
    Ok(comm.state().registrations.insert(Registration {
        enrolment,
        addresses,
        is_symmetric: false,
    }))
}

/// All ranks call this together. A window is symmetric only if it can be on all of them.
pub(crate) fn share_window(comm: &Comm, handle: usize, is_symmetric: bool) -> Outcome {
    let rank = comm.state().rank.clone().ok_or_else(Failure::aborted)?;
    rank.share_enrolled()?;
    let is_shared = comm.state().registrations.is_shared(handle);
    if holds_on_all_ranks(&rank, is_symmetric && is_shared)? {
        comm.state().registrations.make_symmetric(handle);
    }
    Ok(())
}

pub(crate) fn deregister(comm: &Comm, handle: usize) -> Outcome {
    let removed = comm.state().registrations.remove(handle);
    removed.map(drop)
}
