//! Turns checked calls into cooperative launches, and waits for them.

use std::time::Duration;

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use ringsmith_compiler::{Error, Plan};
use ringsmith_kernels::abi::{LINE_BYTES, Launch, MAX_RANKS_PER_DEVICE, RankBuffers, Status};

use super::CudaGroup;
use super::driver::Doing;
use super::prepared::{Prepared, WARP};
use crate::call::Sequence;
use crate::element::Reduction;
use crate::failure::{self, StatusWord};
use crate::layout::{Layout, VECTOR};

/// Up to here a chunk is too small to fill a block, so a step moves its chunks side by side.
const SMALL_CHUNK_BYTES: usize = 8 << 10;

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
    /// Does everything that may synchronise a device, which must not happen while a peer spins.
    pub(super) fn prepare(
        &mut self,
        plan: &Plan,
        share_bytes: usize,
        reduction: Reduction,
    ) -> Result<(), Error> {
        let (tuning, devices) = (self.tuning, &mut self.devices);
        let prepare = || Prepared::new(plan, devices, tuning, &mut self.connections);
        self.plans.get_or_prepare(plan, prepare)?.load_kernels(plan, devices, reduction)?;
        let scratch = Layout::new(plan, share_bytes).scratch_bytes(plan);
        devices.all.iter_mut().try_for_each(|device| device.reserve_scratch(scratch))
    }

    /// Returns the longest time that a device took, if `timed`.
    ///
    /// # Safety
    ///
    /// The plans must be prepared for these operands, whose addresses must be of live buffers of
    /// the right lengths, each on its rank's GPU and lent to that GPU's stream.
    pub(super) unsafe fn launch_and_wait(
        &mut self,
        sequence: Sequence<'_>,
        operands: &Operands<'_>,
        timed: bool,
    ) -> Result<Duration, Error> {
        let mark = |group: &Self| {
            let devices = group.devices.all.iter().filter(|_| timed);
            let events = devices.map(|device| device.stream.record_event(Some(CU_EVENT_DEFAULT)));
            events.collect::<Result<Vec<_>, _>>().doing("record an event")
        };
        let starts = mark(self)?;
        let mut calls = (0..sequence.repeats).flat_map(|_| sequence.plans);
        // SAFETY: the caller vouches for the operands, and this waits below whatever happens.
        let ends = calls
            .try_for_each(|plan| unsafe { self.enqueue(plan, operands) })
            .and_then(|()| mark(self));
        // Grids that were launched would otherwise wait for those that were not.
        let abort = |_: &Error| self.status.fail(Status::ABORTED);
        let ends = ends.inspect_err(abort);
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
    unsafe fn enqueue(&mut self, plan: &Plan, operands: &Operands<'_>) -> Result<(), Error> {
        let prepared =
            &*self.plans.get(plan).ok_or_else(|| Error::invalid("the plan is not prepared"))?;
        let Layout { share_bytes, body_bytes, chunk_bytes } =
            Layout::new(plan, operands.share_bytes);
        let pipeline = prepared.pipeline;
        let tile_bytes = chunk_bytes.min(pipeline.tile_bytes);
        // The verifier's figure is for single chunks. Larger pieces are safe if nothing can fill up.
        let never_fills = prepared.most_chunks_sent
            * tile_bytes.next_multiple_of(LINE_BYTES as usize)
            <= pipeline.fifo_bytes;
        let piece_chunks = if never_fills { (SMALL_CHUNK_BYTES / tile_bytes).max(1) } else { 1 };
        let busy_threads =
            (tile_bytes * piece_chunks.min(prepared.longest_run) / VECTOR).next_power_of_two();

        let parts = self
            .devices
            .all
            .iter()
            .zip(&prepared.grids)
            .zip(prepared.kernels(plan, operands.reduction));
        for (number, ((device, grid), resident)) in parts.enumerate() {
            let launch = Launch {
                links: grid.links.address(),
                progress: grid.progress.address(),
                padding: grid.padding.address(),
                scratch: device.scratch_address(),
                share_bytes: share_bytes as u64,
                body_bytes: body_bytes as u64,
                chunk_bytes: chunk_bytes as u64,
                tile_bytes: pipeline.tile_bytes as u64,
                fifo_bytes: pipeline.fifo_bytes as u64,
                piece_chunks: piece_chunks as u64,
                scalar: u64::from_le_bytes(operands.reduction.scalar),
                scalar_address: operands.scalar_addresses.get(number).copied().unwrap_or(0),
                timeout_ns: u64::try_from(self.timeout.as_nanos()).unwrap_or(u64::MAX),
                status: self.status.address(),
            };
            let mut ranks = [RankBuffers::default(); MAX_RANKS_PER_DEVICE];
            for (buffers, rank) in ranks.iter_mut().zip(&device.ranks) {
                *buffers = operands.buffers[rank.index()];
            }
            let threads = busy_threads.clamp(WARP as usize, resident.threads as usize) as u32;
            // SAFETY: the caller vouches for the buffers; the rest was prepared for this plan and size.
            unsafe { resident.kernel.launch(&device.stream, grid.size, threads, &launch, &ranks)? };
        }
        Ok(())
    }
}
