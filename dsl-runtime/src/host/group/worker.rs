//! One thread's part in a group's call.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Lowering, Plan};
use ringsmith_kernels::abi::{Stall, Status, Wait};

use crate::failure::{StatusWord, Waiting};
use crate::host::arithmetic::Arithmetic;
use crate::host::direct::DirectRank;
use crate::host::rank::RankState;
use crate::sync::Sleeper;

/// How soon a sleeping rank notices an abort.
const LONGEST_NAP: Duration = Duration::from_millis(20);

/// What all ranks of a call share.
pub(super) struct Call<'a> {
    pub(super) share_bytes: usize,
    pub(super) arithmetic: Arithmetic,
    pub(super) status: &'a AtomicU64,
    pub(super) timeout: Duration,
}

pub(super) struct Worker {
    pub(super) fifos: RankState,
    /// Made when first needed.
    pub(super) direct: Option<DirectRank>,
    direct_calls: u64,
    /// What it waited for, if it was the first to time out.
    pub(super) overdue: Option<String>,
}

impl Worker {
    pub(super) fn new(rank: Rank) -> Self {
        Self { fifos: RankState::new(rank), direct: None, direct_calls: 0, overdue: None }
    }

    /// Returns whether it finished; if not, the status says why.
    ///
    /// # Safety
    ///
    /// It must be prepared for this plan, lowering and size, and all ranks' buffers suit them.
    pub(super) unsafe fn run(
        &mut self,
        call: &Call<'_>,
        plan: &Plan,
        lowering: Lowering,
        sleeper: &mut Sleeper,
    ) -> bool {
        let Call { share_bytes, ref arithmetic, .. } = *call;
        let direct = self.direct.as_mut().filter(|_| lowering != Lowering::Fifo);
        let outcome = if let Some(rank) = direct {
            self.direct_calls += 1;
            // The group has made sure that the plan has this form.
            let _ = rank.load(plan, lowering, false, share_bytes, self.direct_calls);
            rank.start(sleeper);
            call.finish(sleeper, |sleeper| {
                // SAFETY: the caller vouches for the memory.
                let advanced = unsafe { rank.advance(None, arithmetic, sleeper) };
                // Only a copy by the kernel can fail.
                advanced.map_or((false, None), |(moved, stall)| (moved, stall.map(Waiting::Direct)))
            })
        } else {
            self.fifos.rewind(plan, share_bytes);
            call.finish(sleeper, |sleeper| {
                // SAFETY: as above.
                let round = unsafe { self.fifos.advance(plan, share_bytes, arithmetic, sleeper) };
                (round.moved, round.stall.map(Waiting::Step))
            })
        };
        outcome.map_err(|overdue| self.overdue = overdue.map(|wait| wait.describe(plan))).is_ok()
    }
}

impl Call<'_> {
    /// Polls until nothing is awaited. If it gives up on a wait of its own, that is the error.
    fn finish(
        &self,
        sleeper: &mut Sleeper,
        mut advance: impl FnMut(&Sleeper) -> (bool, Option<Waiting>),
    ) -> Result<(), Option<Waiting>> {
        let outcome = loop {
            let (moved, Some(wait)) = advance(sleeper) else { break Ok(()) };
            if self.status.status() != Status::RUNNING {
                break Err(None);
            }
            if moved {
                sleeper.reset();
            } else if sleeper
                .pause(LONGEST_NAP.min(self.timeout))
                .is_some_and(|slept| slept > self.timeout)
            {
                // The status need only say that some wait was too long.
                let any = Stall { rank: 0, block: 0, instruction: 0, wait: Wait::Data };
                break Err(self.status.is_first_to_fail(Status::timed_out(any)).then_some(wait));
            }
        };
        sleeper.reset();
        outcome
    }
}
