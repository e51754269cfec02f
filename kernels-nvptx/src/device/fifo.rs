//! How a kernel that runs through FIFOs waits, and where it keeps what bounds its waits.

use core::mem::offset_of;

use super::agreement::Party;
use super::failure::Kernel;
use super::isa;
use super::state::read;
use super::wait::gave_up_polling;
use crate::abi::{BlockState, Stall, Status, Wait};

/// A plan's kernel that runs through FIFOs.
pub(super) struct Fifo;

impl Kernel for Fifo {
    #[inline(always)]
    fn watchdog(offset: usize) -> u64 {
        read(offset_of!(BlockState, launch.watchdog) + offset)
    }

    #[inline(always)]
    fn rank() -> u16 {
        state!(buffers.rank) as u16
    }
}

impl Party for Fifo {
    #[inline(always)]
    fn agreement(offset: usize) -> u64 {
        read(offset_of!(BlockState, launch.agreement) + offset)
    }
}

/// Polls until `ready`, for a step of a plan. Returns true if it gave up instead.
#[inline(always)]
#[must_use]
pub(super) fn gave_up_waiting(
    wait: Wait,
    instruction: u32,
    mut ready: impl FnMut() -> bool,
) -> bool {
    let stall = |()| {
        Status::timed_out(Stall { rank: Fifo::rank(), block: isa::block(), instruction, wait })
    };
    gave_up_polling::<Fifo, _>(|| (!ready()).then_some(()), stall)
}
