//! The one way in which a kernel gives up.
//!
//! The thread whose wait fails does all of it, and then takes its block out at the next barrier.

use core::mem::offset_of;

use crate::abi::{LINE_BYTES, Status};
use crate::call_abi::{Disagreement, Dissent, GRID_STATE_BYTES, RankReport, Report};

/// In a grid's state. The sticky word is 0, [`FAILED`], or [`WITHDRAWN`] plus the rank that was.
const STICKY: u64 = 0;
/// The grid's count of calls.
pub(super) const CALLS: u64 = LINE_BYTES;
/// Whether the latest attempt at a direct form has run.
pub(super) const VERDICT: u64 = 2 * LINE_BYTES;
/// While a first signal is long overdue, the status that says so, and otherwise 0.
pub(super) const OVERDUE: u64 = 3 * LINE_BYTES;
const _: () = assert!(OVERDUE < GRID_STATE_BYTES);

const FAILED: u64 = 1;
pub(super) const WITHDRAWN: u64 = 2;

/// Where a kind of kernel keeps its parameters.
pub(super) trait Kernel {
    /// The word at a byte offset of its `Watchdog`.
    fn watchdog(offset: usize) -> u64;

    /// The rank for which the calling block works.
    fn rank() -> u16;

    /// Tells the peers that may be using its rank's buffers, given the grid's status and sticky word.
    #[inline(always)]
    fn withdraw(_: Status, _: u64) {}
}

#[inline(always)]
fn status_word<K: Kernel>() -> u64 {
    watchdog!(K, report) + offset_of!(Report, status) as u64
}

#[inline(always)]
pub(super) fn has_failed<K: Kernel>() -> bool {
    Status(load!("relaxed.sys.global", status_word::<K>())) != Status::RUNNING
}

/// The address of what the report has on `rank`.
#[inline(always)]
pub(super) fn rank_report<K: Kernel>(rank: u32) -> u64 {
    let offset = size_of::<Report>() as u32 + rank * size_of::<RankReport>() as u32;
    watchdog!(K, report) + u64::from(offset)
}

#[inline(always)]
pub(super) fn has_left<K: Kernel>(rank: u32) -> bool {
    let word = rank_report::<K>(rank) + offset_of!(RankReport, has_left) as u64;
    load!("relaxed.sys.global", word) != 0
}

/// The grid's sticky word. Loading it is apart from acting on it, so that other loads can overlap.
#[derive(Clone, Copy)]
pub(super) struct Sticky(u64);

impl Sticky {
    pub(super) const CLEAR: Self = Self(0);

    #[inline(always)]
    pub(super) fn load<K: Kernel>() -> Self {
        Self(load!("relaxed.sys.global", watchdog!(K, state) + STICKY))
    }

    /// Gives up if it is set.
    #[inline(always)]
    #[must_use]
    pub(super) fn gave_up<K: Kernel>(self) -> bool {
        if self.0 == 0 {
            return false;
        }
        let peer = self.0.wrapping_sub(WITHDRAWN) as u16;
        let withdrawal = Disagreement { rank: K::rank(), peer, dissent: Dissent::Withdrawal };
        give_up::<K>(if self.0 == FAILED { Status::RUNNING } else { withdrawal.status() });
        true
    }
}

/// Reports `cause`, unless it is [`Status::RUNNING`] or there is an earlier one. Then it stops the
/// grid's later kernels, and holds the stream if the call asks for that.
#[inline(always)]
pub(super) fn give_up<K: Kernel>(cause: Status) {
    argued_fence!("sys", "details-before-status");
    let mut status = Status(load!("relaxed.sys.global", status_word::<K>()));
    if status == Status::RUNNING && cause != Status::RUNNING {
        store!("relaxed.sys.global", status_word::<K>(), cause.0);
        status = cause;
    }
    argued_fence!("sys", "status-before-sticky");
    let Sticky(sticky) = Sticky::load::<K>();
    if sticky == 0 {
        store!("relaxed.sys.global", watchdog!(K, state) + STICKY, FAILED);
    }
    K::withdraw(status, sticky);
    if watchdog!(K, holds) != 0 {
        let released = watchdog!(K, report) + offset_of!(Report, released) as u64;
        while load!("relaxed.sys.global", released) == 0 {}
    }
}
