//! Bounded waits.

use super::isa;
use crate::abi::{Stall, Status, Wait};

/// The status word is in host memory, and reading it takes microseconds.
pub(super) const POLLS_PER_CHECK: u32 = 1024;

/// Polls until `ready`. Returns true if it gave up instead: on a time-out, which it reports, or
/// because the group has already failed.
#[inline(always)]
#[must_use]
pub(super) fn gave_up_waiting(
    wait: Wait,
    instruction: u32,
    mut ready: impl FnMut() -> bool,
) -> bool {
    let mut polls = 0_u32;
    let mut since = 0;
    while !ready() {
        polls = polls.wrapping_add(1);
        if !polls.is_multiple_of(POLLS_PER_CHECK) {
            continue;
        }
        if Status(load!("relaxed.sys.global", state!(launch.status))) != Status::RUNNING {
            return true;
        }
        let now = isa::now_ns();
        if since == 0 {
            since = now;
        } else if now.saturating_sub(since) > state!(launch.timeout_ns) {
            let rank = state!(buffers.rank) as u16;
            let status = Status::timed_out(Stall { rank, block: isa::block(), instruction, wait });
            store!("relaxed.sys.global", state!(launch.status), status.0);
            return true;
        }
    }
    false
}
