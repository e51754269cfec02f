//! Bounded waits.

use core::mem::offset_of;

use super::failure::{Kernel, OVERDUE, give_up, has_failed, rank_report};
use super::isa;
use crate::abi::Status;
use crate::call_abi::{Delay, RankReport, Report};

/// The status word is in host memory, and reading it takes microseconds.
pub(super) const POLLS_PER_CHECK: u32 = 1024;

/// How often a long wait is reported: more often than the host looks, but not at every check, since each
/// report crosses the bus.
const REPORT_INTERVAL_NS: u64 = 10_000_000;

/// Times a wait from its first check.
#[derive(Default)]
pub(super) struct Timer {
    since: u64,
    /// How long the wait had lasted when it was last reported.
    reported: u64,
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

    /// Whether to [`report`](Self::report) the wait in this check.
    #[inline(always)]
    pub(super) fn is_report_due(&mut self) -> bool {
        let waited = isa::now_ns().saturating_sub(self.since);
        let next = Delay::LEAST_NANOSECONDS.max(self.reported + REPORT_INTERVAL_NS);
        let is_due = self.since != 0 && waited > next;
        if is_due {
            self.reported = waited;
        }
        is_due
    }

    /// Tells the host that `rank` is still waiting for `peer`.
    #[inline(always)]
    pub(super) fn report<K: Kernel>(&self, rank: u16, peer: u32, is_for_transfer: bool) {
        let word = rank_report::<K>(peer) + offset_of!(RankReport, delay) as u64;
        let delay = Delay { rank, is_for_transfer, nanoseconds: self.reported };
        store!("relaxed.sys.global", word, delay.word());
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
