//! All the ranks of a job as threads of this process, called as one.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, Plan};
use ringsmith_kernels::abi::Status;

use super::DEFAULT_TUNING;
use super::arithmetic::Arithmetic;
use super::fifo::{Fifo, FifoKey};
use super::rank::RankState;
use super::team::Team;
use crate::cache::Pool;
use crate::call::Sequence;
use crate::element::Reduction;
use crate::failure::{self, AbortHandle, DEFAULT_TIMEOUT, StatusWord};
use crate::layout::Tuning;
use crate::shared::Mapping;
use crate::sync::Sleeper;
use crate::{Element, ReduceOp};

/// How soon a sleeping rank notices an abort.
const LONGEST_NAP: Duration = Duration::from_millis(20);

/// Ranks that are threads of this process, with their buffers in ordinary memory.
///
/// The calling thread is rank 0. After a plan's first call at its largest size, calls allocate
/// nothing. There may be more ranks than cores: one that waits spins briefly, then sleeps.
pub struct HostGroup {
    team: Team,
    ranks: Vec<RankState>,
    fifos: Pool<FifoKey, Fifo>,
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
            ranks: (0..ranks as u32).map(Rank).map(RankState::new).collect(),
            fifos: Pool::new(),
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

    /// Applies to plans that have not run yet.
    #[doc(hidden)]
    pub fn set_tuning(&mut self, tuning: Tuning) {
        self.tuning = tuning;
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
        for (rank, (state, output)) in self.ranks.iter_mut().zip(outputs).enumerate() {
            state.output = bytemuck::cast_slice_mut::<T, u8>(output.as_mut());
            state.input = match inputs {
                Some(inputs) => bytemuck::cast_slice::<T, u8>(inputs[rank].as_ref()),
                None => state.output,
            };
        }
        let elements = |state: &RankState| {
            (state.input.len() / size_of::<T>(), state.output.len() / size_of::<T>())
        };
        let count = call.count(self.ranks.iter().map(elements))?;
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
        for plan in sequence.plans {
            for rank in &mut self.ranks {
                let open = |key: FifoKey| {
                    self.fifos.get_or_open(key, || Fifo::new(key.3, Mapping::private))
                };
                rank.prepare(plan, share_bytes, self.tuning, open)?;
            }
        }
        let arithmetic = Arithmetic::new(reduction, self.ranks())?;
        let call = Call { share_bytes, arithmetic, status: &self.status, timeout: self.timeout };
        let started = Instant::now();
        let ran = self.team.run(&mut self.ranks, |rank, sleeper| {
            for plan in (0..sequence.repeats).flat_map(|_| sequence.plans) {
                // SAFETY: the caller vouches for the buffers, and the rank was prepared above.
                if !unsafe { call.run(rank, plan, sleeper) } {
                    return;
                }
            }
        });
        let elapsed = started.elapsed();
        ran.inspect_err(|_| self.status.fail(Status::ABORTED))?;
        failure::outcome(self.status.status(), sequence.plans, self.timeout).map(|()| elapsed)
    }
}

/// What all ranks of a call share.
struct Call<'a> {
    share_bytes: usize,
    arithmetic: Arithmetic,
    status: &'a AtomicU64,
    timeout: Duration,
}

impl Call<'_> {
    /// Returns whether it finished; if not, the status says why.
    ///
    /// # Safety
    ///
    /// `rank` must be prepared for this plan and size, and its buffers suit them.
    unsafe fn run(&self, rank: &mut RankState, plan: &Plan, sleeper: &mut Sleeper) -> bool {
        rank.rewind(plan, self.share_bytes);
        loop {
            // SAFETY: the caller vouches for the rank.
            let round = unsafe { rank.advance(plan, self.share_bytes, &self.arithmetic, sleeper) };
            let Some(stall) = round.stall.filter(|_| self.status.status() == Status::RUNNING)
            else {
                sleeper.reset();
                return round.stall.is_none();
            };
            if round.moved {
                sleeper.reset();
            } else if sleeper
                .pause(LONGEST_NAP.min(self.timeout))
                .is_some_and(|slept| slept > self.timeout)
            {
                self.status.fail(Status::timed_out(stall));
            }
        }
    }
}

impl std::fmt::Debug for HostGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostGroup").field("ranks", &self.ranks()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
