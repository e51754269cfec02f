//! Borrows a call's buffers, launches its plans on every device, and waits.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use ringsmith_compiler::{Error, Lowering, Plan};
use ringsmith_kernels::abi::{MAX_THREADS, RankBuffers, Status};

use super::CudaGroup;
use super::prepare::Operands;
use crate::Element;
use crate::cuda::buffer::sealed::{Input, Lent};
use crate::cuda::buffer::{CudaBuffer, CudaBufferMut, CudaOp};
use crate::cuda::device::take_turn;
use crate::cuda::direct::DirectArguments;
use crate::cuda::driver::{Allocation, Doing};
use crate::cuda::launch::Arguments;
use crate::cuda::lock;
use crate::failure::{self, StatusWord};
use crate::sequence::Sequence;

/// Held through a call on several GPUs. Two that each got one GPU to themselves would wait for each
/// other, and streams start their grids in any order.
static ON_SEVERAL_GPUS: Mutex<()> = Mutex::new(());

impl CudaGroup {
    pub(super) fn lend_and_run<T: Element>(
        &mut self,
        sequence: Sequence<'_>,
        inputs: Option<&[impl CudaBuffer<T>]>,
        outputs: &mut [impl CudaBufferMut<T>],
        op: &impl CudaOp<T>,
        timed: bool,
    ) -> Result<Duration, Error> {
        failure::check_not_poisoned(self.status.status())?;
        let reduction = op.reduction();
        let call = sequence.check(
            self.ranks(),
            inputs.map(<[_]>::len),
            outputs.len(),
            reduction.operator,
        )?;
        let lengths = outputs.iter().enumerate().map(|(rank, output)| {
            (inputs.map_or(output.elements(), |inputs| inputs[rank].elements()), output.elements())
        });
        let share_bytes = crate::call::count_of(
            call,
            (0..).map(ringsmith_compiler::internal::Rank).zip(lengths),
        )? * size_of::<T>();
        let (scalars, gpus) = (op.device_scalars(), self.devices.all.len());
        if scalars
            .is_some_and(|scalars| scalars.len() != gpus || scalars.iter().any(|s| s.len() != 1))
        {
            return Err(Error::invalid(format!(
                "one single-element scalar is needed for each of {gpus} GPUs"
            )));
        }
        if share_bytes == 0 {
            return Ok(Duration::ZERO);
        }

        let _alone = (gpus > 1).then(|| lock(&ON_SEVERAL_GPUS));
        let turn = (gpus > 1).then(take_turn);
        let streams = self.streams();
        let gpu_streams: Vec<_> =
            self.devices.all.iter().map(|device| device.stream.clone()).collect();
        let scalars = lend_all(scalars.unwrap_or_default(), &gpu_streams)?;
        let inputs = lend_all(inputs.unwrap_or_default(), &streams)?;
        let outputs =
            outputs.iter_mut().zip(&streams).map(|(output, stream)| output.lend_mut(stream));
        let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let buffers = outputs.iter().enumerate().map(|(rank, output)| RankBuffers {
            rank: rank as u64,
            input: inputs.get(rank).unwrap_or(output).address,
            output: output.address,
        });
        let operands = Operands {
            share_bytes,
            reduction,
            buffers: &buffers.collect::<Vec<_>>(),
            scalar_addresses: &scalars.iter().map(|scalar| scalar.address).collect::<Vec<_>>(),
        };
        let is_reachable = self.peers_reach(call, &inputs, &outputs);
        let lower = |plan: &&Plan| self.lower_and_prepare(plan, &operands, is_reachable);
        let lowerings = sequence.plans.iter().map(lower).collect::<Result<Vec<_>, _>>()?;
        // SAFETY: the lengths were checked, the plans are prepared, and the loans outlive the wait.
        let elapsed =
            unsafe { self.launch_and_wait((sequence, &lowerings), &operands, timed, turn)? };
        outputs.into_iter().try_for_each(Lent::give_back).map(|()| elapsed)
    }

    /// Returns the longest time that a device took, if `timed`.
    ///
    /// # Safety
    ///
    /// The plans must be prepared for their lowerings and these operands, whose addresses must be
    /// of live buffers of the right lengths, each on its rank's GPU and lent to that GPU's stream.
    unsafe fn launch_and_wait(
        &mut self,
        (sequence, lowerings): (Sequence<'_>, &[Lowering]),
        operands: &Operands<'_>,
        timed: bool,
        turn: Option<MutexGuard<'_, ()>>,
    ) -> Result<Duration, Error> {
        let mark = |group: &Self| {
            let devices = group.devices.all.iter().filter(|_| timed);
            let events = devices.map(|device| device.stream.record_event(Some(CU_EVENT_DEFAULT)));
            events.collect::<Result<Vec<_>, _>>().doing("record an event")
        };
        let starts = mark(self)?;
        let mut calls = (0..sequence.repeats).flat_map(|_| sequence.plans.iter().zip(lowerings));
        // SAFETY: the caller vouches for the operands, and this waits below whatever happens.
        let ends = calls
            .try_for_each(|(plan, &lowering)| unsafe { self.enqueue(plan, lowering, operands) })
            .and_then(|()| mark(self));
        // Grids that were launched would otherwise wait for those that were not.
        let abort = |_: &Error| self.status.fail(Status::ABORTED);
        let ends = ends.inspect_err(abort);
        // Communicators need the turn too, and the streams may have the user's own work to finish.
        drop(turn);
        let waited = self.devices.synchronize().inspect_err(abort);
        let ends = ends?;
        waited?;
        failure::outcome(self.status.status(), sequence.plans, self.timeout)?;
        starts.iter().zip(&ends).try_fold(Duration::ZERO, |longest, (start, end)| {
            let milliseconds = start.elapsed_ms(end).doing("time its work")?;
            Ok(longest.max(
                Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default(),
            ))
        })
    }

    /// # Safety
    ///
    /// As for `launch_and_wait`, until every stream has been waited for.
    unsafe fn enqueue(
        &mut self,
        plan: &Plan,
        lowering: Lowering,
        operands: &Operands<'_>,
    ) -> Result<(), Error> {
        let unprepared = || Error::invalid("the plan is not prepared");
        let direct = (lowering != ringsmith_compiler::Lowering::Fifo)
            .then(|| self.direct_call(plan, lowering, operands));
        let most_blocks = self.devices.block_budget();
        for (number, device) in self.devices.all.iter().enumerate() {
            let arguments = Arguments {
                share_bytes: operands.share_bytes,
                reduction: operands.reduction,
                scalar_address: operands.scalar_addresses.get(number).copied().unwrap_or(0),
                scratch: self.scratch[number].as_ref().map_or(0, Allocation::address),
                status: self.status.address(),
                timeout: self.timeout,
                most_threads: MAX_THREADS,
            };
            if let Some(call) = &direct {
                let prepared = self.direct_plans.get(plan).ok_or_else(unprepared)?;
                let what = DirectArguments {
                    workspace: &self.workspace,
                    call,
                    most_blocks,
                    replay_words: None,
                };
                let on = (&self.devices, number, &*device.stream);
                // SAFETY: as below; peers' buffers are used only if they were found reachable.
                unsafe { prepared.launch(what, on, &arguments, operands.buffers.iter().copied())? };
                continue;
            }
            let prepared = &self.plans.get(plan).ok_or_else(unprepared)?.prepared;
            let buffers = device.ranks.iter().map(|rank| operands.buffers[rank.index()]);
            // SAFETY: the caller vouches for the buffers; the rest was prepared for this plan and size.
            unsafe { prepared.launch(plan, (number, &device.stream), &arguments, buffers)? };
        }
        Ok(())
    }
}

fn lend_all<'a, T>(
    buffers: &'a [impl Input<T>],
    streams: &'a [Arc<CudaStream>],
) -> Result<Vec<Lent<'a>>, Error> {
    buffers.iter().zip(streams).map(|(buffer, stream)| buffer.lend(stream)).collect()
}
