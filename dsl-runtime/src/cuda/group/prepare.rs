//! Chooses how a group runs each plan, and gives it the kernels and memory for that.

use std::sync::Arc;

use ringsmith_compiler::internal::{Layout, Rank, Shape};
use ringsmith_compiler::{Error, Lowering, Operator, Plan};
use ringsmith_kernels::abi::{CONTROL_BYTES, RankBuffers};

use super::CudaGroup;
use crate::cuda::buffer::sealed::Lent;
use crate::cuda::direct::{Cut, DirectCall, PreparedDirect};
use crate::cuda::driver::Allocation;
use crate::cuda::memory::SharedMemory;
use crate::cuda::prepared::{Connection, ConnectionKey, Prepared};
use crate::element::Reduction;
use crate::policy::{self, Load, Machine};

pub(super) struct ConnectionMemory {
    receiver: Allocation,
    sender_control: Allocation,
}

/// A prepared plan, which keeps its connections open.
pub(super) struct Connected {
    pub(super) prepared: Prepared,
    _connections: Vec<Arc<ConnectionMemory>>,
}

/// What is the same for every call of a sequence.
pub(super) struct Operands<'a> {
    pub(super) share_bytes: usize,
    pub(super) reduction: Reduction,
    /// By rank.
    pub(super) buffers: &'a [RankBuffers],
    /// By device; empty if the scalar is passed by value.
    pub(super) scalar_addresses: &'a [u64],
}

impl CudaGroup {
    /// Whether every GPU can address the buffers that a call uses. In place, there are no `inputs`.
    pub(super) fn peers_reach(
        &self,
        shape: Shape,
        inputs: &[Lent<'_>],
        outputs: &[Lent<'_>],
    ) -> bool {
        let is_reachable = |buffer: &Lent<'_>| {
            let mut registered = self.registered.iter().filter_map(|memory| memory.upgrade());
            buffer.is_staged() || registered.any(|memory| memory.contains(buffer.address, 1))
        };
        let rank = |at: usize| Rank(at as u32);
        let inputs = inputs.iter().enumerate().filter(|&(at, _)| shape.has_input(rank(at)));
        let outputs = outputs.iter().enumerate();
        let outputs = outputs.filter(|&(at, _)| shape.in_place() || shape.has_output(rank(at)));
        self.devices.all.len() == 1
            || (inputs.map(|(_, buffer)| buffer).all(is_reachable)
                && outputs.map(|(_, buffer)| buffer).all(is_reachable))
    }

    pub(super) fn direct_call<'a>(
        &self,
        plan: &'a Plan,
        access: Lowering,
        operands: &Operands<'_>,
    ) -> DirectCall<'a> {
        let cut = Cut::new(plan, operands.share_bytes, self.tuning);
        DirectCall { plan, access, cut, reduction: operands.reduction }
    }

    /// How it would run `plan` on registered buffers.
    #[doc(hidden)]
    pub fn lowering_for(
        &self,
        plan: &Plan,
        share_bytes: usize,
        operator: Operator,
    ) -> Result<Lowering, Error> {
        self.lowering_under(plan, Load::new(share_bytes, true, operator))
    }

    fn lowering_under(&self, plan: &Plan, load: Load) -> Result<Lowering, Error> {
        policy::lowering(Machine::Cuda(self.gpus()), plan, load, self.lowering)
    }

    /// Returns the lowering that `plan` is now prepared for.
    pub(super) fn lower_and_prepare(
        &mut self,
        plan: &Plan,
        operands: &Operands<'_>,
        is_reachable: bool,
    ) -> Result<Lowering, Error> {
        let Operands { share_bytes, reduction, scalar_addresses, .. } = *operands;
        // A rank scales what it loads from a peer by its own scalar.
        let is_registered = is_reachable && scalar_addresses.len() <= 1;
        let lowering =
            self.lowering_under(plan, Load::new(share_bytes, is_registered, reduction.operator))?;
        if lowering == Lowering::Fifo {
            return self.prepare_fifos(plan, share_bytes, reduction).map(|()| lowering);
        }
        let (call, devices) = (self.direct_call(plan, lowering, operands), &self.devices);
        let prepared = self.direct_plans.get_or_prepare(plan, || Ok(PreparedDirect::default()))?;
        let share = |extent| SharedMemory::for_all(devices, |_| extent);
        prepared.prepare((&mut self.workspace, &mut self.modules), devices, &call, share)?;
        Ok(lowering)
    }

    /// Does everything that may synchronise a device, which must not happen while a peer spins.
    fn prepare_fifos(
        &mut self,
        plan: &Plan,
        share_bytes: usize,
        reduction: Reduction,
    ) -> Result<(), Error> {
        let devices = &self.devices;
        let prepare = || {
            let mut connections = Vec::new();
            let connect = |key: ConnectionKey| {
                let zeroed = |rank, bytes| Allocation::zeroed(&devices.of(rank).stream, bytes);
                let memory = self.connections.get_or_open(key, || {
                    Ok(ConnectionMemory {
                        receiver: zeroed(key.to, key.receiver_bytes())?,
                        sender_control: zeroed(key.from, CONTROL_BYTES as usize)?,
                    })
                })?;
                let (receiver, sender_control) =
                    (memory.receiver.address(), memory.sender_control.address());
                connections.push(memory);
                Ok(Connection { receiver, sender_control })
            };
            let prepared = Prepared::new(plan, devices, self.tuning.pipeline(plan), connect)?;
            Ok(Connected { prepared, _connections: connections })
        };
        let prepared = &mut self.plans.get_or_prepare(plan, prepare)?.prepared;
        prepared.load_kernels(plan, devices, reduction, &mut self.modules)?;

        let bytes = Layout::new(plan, share_bytes).scratch_bytes(plan);
        for (device, scratch) in devices.all.iter().zip(&mut self.scratch) {
            let needed = bytes.saturating_mul(device.ranks.len());
            if needed > scratch.as_ref().map_or(0, Allocation::bytes) {
                *scratch = None;
                *scratch = Some(Allocation::uninitialised(&device.stream, needed)?);
            }
        }
        Ok(())
    }
}
