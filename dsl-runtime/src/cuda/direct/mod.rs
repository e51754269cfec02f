//! What a plan's direct forms need on the GPUs, and their launches.
//!
//! Memory is only ever added, since a graph may hold any of its addresses.

mod cut;
mod launch;

use std::collections::hash_map::Entry;

pub(super) use cut::Cut;
pub(super) use launch::DirectArguments;
use ringsmith_compiler::internal::{VECTOR, direct_ptx_module};
use ringsmith_compiler::{DataType, Error, Lowering, Operator, Plan};
use ringsmith_kernels::direct_abi::{
    MAX_BLOCKS, MAX_THREADS, PACKET_HEADER_BYTES, SIGNAL_BYTES, SLOT_SPREAD,
};
use rustc_hash::FxHashMap;

use super::device::{Device, Devices};
use super::driver::{Kernel, WARP};
use super::memory::{Extent, SharedMemory};
use super::prepared::{Modules, load_kernel, specialisation};
use crate::element::Reduction;

/// A call, as all its ranks see it.
#[derive(Clone, Copy)]
pub(super) struct DirectCall<'a> {
    pub(super) plan: &'a Plan,
    pub(super) access: Lowering,
    pub(super) cut: Cut,
    pub(super) reduction: Reduction,
}

/// What all plans share. No peer touches it once its owner's call has ended.
#[derive(Default)]
pub(super) struct Workspace {
    signals: Option<SharedMemory>,
    /// Each at least twice the size of the one before.
    scratch: Vec<SharedMemory>,
    scratch_bytes: usize,
}

/// What one plan has to itself.
#[derive(Default)]
pub(super) struct PreparedDirect {
    /// By device.
    kernels: FxHashMap<(Lowering, (DataType, Operator)), Vec<Loaded>>,
    /// By the size of a slot. Each counts its own calls.
    packets: FxHashMap<usize, SharedMemory>,
}

impl DirectCall<'_> {
    fn kernel_key(&self) -> (Lowering, (DataType, Operator)) {
        (self.access, specialisation(self.plan, self.reduction))
    }

    fn scratch_bytes(&self) -> Result<usize, Error> {
        Ok(self.plan.direct(self.access)?.scratch_chunks.saturating_mul(self.cut.items * VECTOR))
    }
}

impl PreparedDirect {
    pub(super) fn is_ready(&self, workspace: &Workspace, call: &DirectCall<'_>) -> bool {
        self.kernels.contains_key(&call.kernel_key())
            && self.control(workspace, call).is_some()
            && call.scratch_bytes().is_ok_and(|bytes| bytes <= workspace.scratch_bytes)
    }

    /// Does everything that may synchronise a GPU. `share` gives every rank the same extent.
    pub(super) fn prepare(
        &mut self,
        (workspace, modules): (&mut Workspace, &mut Modules),
        devices: &Devices,
        call: &DirectCall<'_>,
        mut share: impl FnMut(Extent) -> Result<SharedMemory, Error>,
    ) -> Result<(), Error> {
        let key @ (access, arithmetic) = call.kernel_key();
        if let Entry::Vacant(place) = self.kernels.entry(key) {
            let scope = devices.scope(call.plan.ranks());
            let ptx = direct_ptx_module(call.plan, access, arithmetic, scope)?;
            let loaded = devices.all.iter().map(|device| Loaded::new(device, &ptx, modules));
            place.insert(loaded.collect::<Result<_, _>>()?);
        }
        if self.control(workspace, call).is_none() {
            let mut zeros = |bytes| share((bytes, bytes));
            if access == Lowering::Direct {
                workspace.signals = Some(zeros((MAX_BLOCKS * SIGNAL_BYTES) as usize)?);
            } else {
                let (slots, slot_bytes) =
                    (call.plan.direct(access)?.packet_slots, call.cut.slot_bytes());
                let bytes =
                    PACKET_HEADER_BYTES as usize + slots * SLOT_SPREAD as usize * slot_bytes;
                self.packets.insert(slot_bytes, zeros(bytes)?);
            }
        }
        let bytes = call.scratch_bytes()?;
        if bytes > workspace.scratch_bytes {
            let bytes = bytes.checked_next_power_of_two().unwrap_or(bytes);
            workspace.scratch.push(share((bytes, 0))?);
            workspace.scratch_bytes = bytes;
        }
        Ok(())
    }

    fn control<'a>(
        &'a self,
        workspace: &'a Workspace,
        call: &DirectCall<'_>,
    ) -> Option<&'a SharedMemory> {
        match call.access {
            Lowering::Direct => workspace.signals.as_ref(),
            _ => self.packets.get(&call.cut.slot_bytes()),
        }
    }
}

/// A kernel on one device.
struct Loaded {
    kernel: Kernel,
    /// From a warp up: a size of block, and how many each of the device's ranks can have resident.
    capacities: Vec<(u32, usize)>,
}

impl Loaded {
    fn new(device: &Device, ptx: &str, modules: &mut Modules) -> Result<Self, Error> {
        let kernel = load_kernel(device, ptx, modules)?;
        let capacity = |threads: u32| {
            let blocks = kernel.blocks_per_multiprocessor(threads)? * device.multiprocessors;
            Ok((threads, blocks / device.ranks.len()))
        };
        let sizes = (WARP.ilog2()..=MAX_THREADS.ilog2()).map(|power| 1 << power);
        let capacities = sizes.map(capacity).collect::<Result<_, Error>>()?;
        Ok(Self { kernel, capacities })
    }

    fn most_blocks(&self) -> usize {
        self.capacities.iter().map(|&(_, blocks)| blocks).max().unwrap_or(0)
    }

    /// The largest block of which each rank can have so many.
    fn most_threads(&self, blocks: usize) -> Option<u32> {
        self.capacities.iter().rfind(|&&(_, held)| held >= blocks).map(|&(threads, _)| threads)
    }
}
