//! Bounded waits.

use core::mem::offset_of;

use super::failure::{Kernel, OVERDUE, give_up, has_failed, rank_report};
use super::isa;
use crate::abi::Status;
use crate::call_abi::{Delay, RankReport, Report};

/// The status word is in host memory, and reading it takes microseconds.
pub(super) const POLLS_PER_CHECK: u32 = 1024;

/// Times a wait from its first check.
#[derive(Default)]
pub(super) struct Timer {
    since: u64,
}

impl Timer {
    #[inline(always)]
    pub(super) fn has_expired<K: Kernel>(&mut self) -> bool {
        let now = isa::now_ns();
        if self.since == 0 {
            self.since = now;
        }
        now.saturating_sub(self.since) > watchdog!(K, timeout_ns)
    }

    /// Tells the host that `rank` is still waiting for `peer`, if it has been for long.
    #[inline(always)]
    pub(super) fn report<K: Kernel>(&self, rank: u16, peer: u32, is_for_transfer: bool) {
        let nanoseconds = isa::now_ns().saturating_sub(self.since);
        if self.since != 0 && nanoseconds > Delay::LEAST_NANOSECONDS {
            let word = rank_report::<K>(peer) + offset_of!(RankReport, delay) as u64;
            store!("relaxed.sys.global", word, Delay { rank, is_for_transfer, nanoseconds }.word());
        }
    }
}

/// Polls until nothing is `missing`, in a plan's kernel. Returns true if it gave up instead: on a
/// time-out, or because the grid has already failed.
#[inline(always)]
#[must_use]
pub(super) fn gave_up_polling<K: Kernel, T>(
    mut missing: impl FnMut() -> Option<T>,
    stall: impl FnOnce(T) -> Status,
) -> bool {
    let (mut polls, mut timer) = (0_u32, Timer::default());
    let cause = loop {
        let Some(awaited) = missing() else { return false };
        polls = polls.wrapping_add(1);
        if !polls.is_multiple_of(POLLS_PER_CHECK) {
            continue;
        }
        if has_failed::<K>() {
            break Status::RUNNING;
        }
        if timer.has_expired::<K>() {
            let plan = watchdog!(K, report) + offset_of!(Report, plan) as u64;
            store!("relaxed.sys.global", plan, watchdog!(K, plan));
            // A rank that has not made the call is at fault, and not the neighbour that it holds up.
            let overdue = load!("relaxed.sys.global", watchdog!(K, state) + OVERDUE);
            break if overdue == 0 { stall(awaited) } else { Status(overdue) };
        }
    };
    give_up::<K>(cause);
    true
}
