//! All the ranks of a job as threads of this process, called as one.

#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use ringsmith_compiler::internal::{Layout, Rank, Tuning};
use ringsmith_compiler::{Error, Lowering, Operator, Plan};
use ringsmith_kernels::abi::Status;

use super::DEFAULT_TUNING;
use super::arithmetic::Arithmetic;
use super::direct::{Base, DirectRank, Exchange};
use super::fifo::{Fifo, FifoKey};
use super::memory::Memory;
use super::rank::RankState;
use super::team::Team;
use crate::cache::Pool;
use crate::element::Reduction;
use crate::failure::{self, AbortHandle, DEFAULT_TIMEOUT, StatusWord};
use crate::policy::{self, Load, Machine};
use crate::sequence::Sequence;
use crate::shared::Mapping;
use crate::sync::{CACHE_LINE, cores};
use crate::{Element, ReduceOp};
use worker::{Call, Worker};

/// Ranks that are threads of this process, with their buffers in ordinary memory.
///
/// The calling thread is rank 0. After a plan's first call at its largest size, calls allocate
/// nothing. There may be more ranks than cores: one that waits spins briefly, then sleeps.
///
/// ```
/// use ringsmith::algorithms::allreduce_ring;
/// use ringsmith::prelude::*;
///
/// let plan = allreduce_ring::with(4).in_place(true).compile()?;
/// let mut buffers = vec![vec![1.0_f32; 1000]; 4];
/// HostGroup::new(4)?.run_in_place(&plan, &mut buffers, ReduceOp::Sum)?;
/// assert_eq!(buffers[3][999], 4.0);
/// # Ok::<(), ringsmith::Error>(())
/// ```
///
/// # Errors
///
/// A call fails with `InvalidArgument`, having written nothing, if the plan, buffers and operator do not
/// suit each other or the group. `Timeout` and `Aborted` leave the group unusable. `System` means that
/// memory or a thread could not be had.
pub struct HostGroup {
    team: Team,
    ranks: Vec<Worker>,
    fifos: Pool<FifoKey, Fifo>,
    /// The scratch of direct forms, by rank.
    scratch: Option<Memory>,
    lowering: Option<Lowering>,
    /// Of each plan of the current call.
    lowerings: Vec<Lowering>,
    machine: Machine,
    status: Arc<AtomicU64>,
    timeout: Duration,
    tuning: Tuning,
}

impl HostGroup {
    /// Starts the threads of a group of `ranks` ranks.
    pub fn new(ranks: usize) -> Result<Self, Error> {
        ringsmith_compiler::internal::check_ranks(ranks)?;
        Ok(Self {
            team: Team::new(ranks)?,
            ranks: (0..ranks as u32).map(Rank).map(Worker::new).collect(),
            fifos: Pool::new(),
            scratch: None,
            lowering: None,
            lowerings: Vec::new(),
            machine: Machine::Host { cores: cores(), has_kernel_copies: false, cluster: None },
            status: Arc::default(),
            timeout: DEFAULT_TIMEOUT,
            tuning: DEFAULT_TUNING,
        })
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.ranks.len()
    }

    /// Bounds each wait for another rank. The default is 10 minutes.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Runs plans this way, or with `None`, as at first, in the way that suits each size. A call that
    /// cannot be run so is an error.
    pub fn set_lowering(&mut self, lowering: Option<Lowering>) {
        self.lowering = lowering;
    }

    /// A handle with which another thread can abort this group.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle(self.status.clone())
    }

    /// Runs an out-of-place plan on each rank's input and output.
    pub fn run<T: Element>(
        &mut self,
        plan: &Plan,
        inputs: &[impl AsRef<[T]>],
        outputs: &mut [impl AsMut<[T]>],
        op: ReduceOp<T>,
    ) -> Result<(), Error> {
        self.run_sequence(Sequence::once(&plan), Some(inputs), outputs, op).map(drop)
    }

    /// Runs an in-place plan on each rank's one buffer: the larger of its input and output.
    pub fn run_in_place<T: Element>(
        &mut self,
        plan: &Plan,
        buffers: &mut [impl AsMut<[T]>],
        op: ReduceOp<T>,
    ) -> Result<(), Error> {
        self.run_sequence(Sequence::once(&plan), None::<&[&[T]]>, buffers, op).map(drop)
    }

    /// Runs plans through FIFOs of these sizes, unless they have run already.
    #[doc(hidden)]
    pub fn set_tuning(&mut self, tuning: Tuning) {
        (self.tuning, self.lowering) = (tuning, Some(Lowering::Fifo));
    }

    /// How it would run `plan`.
    #[doc(hidden)]
    pub fn lowering_for(
        &self,
        plan: &Plan,
        share_bytes: usize,
        operator: Operator,
    ) -> Result<Lowering, Error> {
        let load = Load::new(share_bytes, true, operator);
        policy::lowering(self.machine, plan, load, self.lowering)
    }

    /// Returns the time from starting the ranks until the last has finished.
    #[doc(hidden)]
    pub fn run_sequence<T: Element>(
        &mut self,
        sequence: Sequence<'_>,
        inputs: Option<&[impl AsRef<[T]>]>,
        outputs: &mut [impl AsMut<[T]>],
        op: ReduceOp<T>,
    ) -> Result<Duration, Error> {
        failure::check_not_poisoned(self.status.status())?;
        let reduction = Reduction::from(op);
        let call = sequence.check(
            self.ranks(),
            inputs.map(<[_]>::len),
            outputs.len(),
            reduction.operator,
        )?;
        // `as_mut` is the caller's code, so it is asked once and that answer is checked and used.
        for (rank, (Worker { fifos: state, .. }, output)) in
            self.ranks.iter_mut().zip(outputs).enumerate()
        {
            state.output = bytemuck::cast_slice_mut::<T, u8>(output.as_mut());
            state.input = match inputs {
                Some(inputs) => bytemuck::cast_slice::<T, u8>(inputs[rank].as_ref()),
                None => state.output,
            };
        }
        let elements = |Worker { fifos: state, .. }: &Worker| {
            (state.input.len() / size_of::<T>(), state.output.len() / size_of::<T>())
        };
        let count =
            crate::call::count_of(call, (0..).map(Rank).zip(self.ranks.iter().map(elements)))?;
        // SAFETY: the buffers are borrowed until this returns, and their lengths suit `count`.
        unsafe { self.run_checked(sequence, count * size_of::<T>(), reduction) }
    }

    /// # Safety
    ///
    /// Every rank's `input` and `output` must be live and as long as the plans and `share_bytes`
    /// imply, and nothing else may use the outputs.
    unsafe fn run_checked(
        &mut self,
        sequence: Sequence<'_>,
        share_bytes: usize,
        reduction: Reduction,
    ) -> Result<Duration, Error> {
        self.prepare(sequence.plans, share_bytes, reduction.operator)?;
        let arithmetic = Arithmetic::new(reduction, self.ranks())?;
        let call = Call { share_bytes, arithmetic, status: &self.status, timeout: self.timeout };
        let (plans, started) = (|| sequence.plans.iter().zip(&self.lowerings), Instant::now());
        let ran = self.team.run(&mut self.ranks, |worker, sleeper| {
            for (plan, &lowering) in (0..sequence.repeats).flat_map(|_| plans()) {
                // SAFETY: the caller vouches for the buffers, which no rank leaves before all have.
                if !unsafe { worker.run(&call, plan, lowering, sleeper) } {
                    return;
                }
            }
        });
        let elapsed = started.elapsed();
        ran.inspect_err(|_| self.status.fail(Status::ABORTED))?;
        if let Some(wait) = self.ranks.iter_mut().find_map(|worker| worker.overdue.take()) {
            return Err(failure::timed_out(&wait, self.timeout));
        }
        failure::check_not_poisoned(self.status.status()).map(|()| elapsed)
    }

    fn prepare(
        &mut self,
        plans: &[&Plan],
        share_bytes: usize,
        operator: Operator,
    ) -> Result<(), Error> {
        self.lowerings.clear();
        let mut direct_scratch = None;
        for plan in plans {
            let lowering = self.lowering_for(plan, share_bytes, operator)?;
            self.lowerings.push(lowering);
            if lowering != Lowering::Fifo {
                let chunks = plan.direct(lowering)?.scratch_chunks;
                let bytes = Layout::new(plan, share_bytes).bytes_of(chunks, plan);
                direct_scratch = direct_scratch.max(Some(bytes));
                continue;
            }
            for worker in &mut self.ranks {
                let open = |key: FifoKey| {
                    self.fifos.get_or_open(key, || Fifo::new(key.3, Mapping::private))
                };
                worker.fifos.prepare(plan, share_bytes, self.tuning, open)?;
            }
        }
        direct_scratch.map_or(Ok(()), |bytes| self.introduce(bytes.next_multiple_of(CACHE_LINE)))
    }

    /// Tells every rank where all ranks' memory is.
    fn introduce(&mut self, scratch_bytes: usize) -> Result<(), Error> {
        let ranks = self.ranks();
        if self.ranks[0].direct.is_none() {
            let exchange = Exchange::new(ranks, Mapping::private)?;
            for (rank, worker) in (0..).map(Rank).zip(&mut self.ranks) {
                worker.direct = Some(DirectRank::new(rank, exchange.clone()));
            }
        }
        let scratch = Memory::reserve(&mut self.scratch, ranks.saturating_mul(scratch_bytes))?;
        for owner in (0..ranks as u32).map(Rank) {
            let RankState { input, output, .. } = self.ranks[owner.index()].fifos;
            for direct in self.ranks.iter_mut().flat_map(|worker| &mut worker.direct) {
                direct.set(Base::input(owner), input.cast_mut().cast());
                direct.set(Base::output(owner), output.cast());
                direct
                    .set(Base::scratch(owner), scratch.wrapping_add(owner.index() * scratch_bytes));
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for HostGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostGroup").field("ranks", &self.ranks()).finish_non_exhaustive()
    }
}
