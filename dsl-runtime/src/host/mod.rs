//! The host backend: a thread for each rank steps that rank's blocks over FIFOs in shared memory,
//! or runs its part of a direct form.

#![deny(unsafe_code)]

#[expect(unsafe_code, reason = "loads and stores in SIMD")]
mod arithmetic;
mod communicator;
#[expect(unsafe_code, reason = "runs a verified direct form")]
mod direct;
#[expect(unsafe_code, reason = "gives a direct form the buffers of all ranks")]
mod direct_plans;
#[expect(unsafe_code, reason = "keeps buffers on loan from a call's launch to its end")]
mod engine;
#[expect(unsafe_code, reason = "lends pieces of a shared ring")]
mod fifo;
mod fifo_plans;
#[expect(unsafe_code, reason = "lends buffers to threads that outlive a call")]
mod group;
#[expect(unsafe_code, reason = "a system call")]
mod kernel_copy;
#[expect(unsafe_code, reason = "turns addresses into slices")]
mod loan;
mod messages;
#[expect(unsafe_code, reason = "the entries whose calls outlive them, or take addresses")]
mod pending;
mod plans;
mod progress;
#[expect(unsafe_code, reason = "runs a verified plan through FIFOs")]
mod rank;
mod stores;
#[expect(unsafe_code, reason = "moves one tile of a verified plan")]
mod transfer;
mod transport;
mod window;

pub use communicator::HostCommunicator;
pub use group::HostGroup;
pub use pending::Pending;
use ringsmith_compiler::Plan;
use ringsmith_compiler::internal::Tuning;
pub use window::{BorrowedWindow, HostRegistered, HostWindow};

use crate::failure::Waiting;

/// The backend of ordinary memory. Buffers are slices, arrays or `Vec`s, and a call returns when
/// its results are in place, unless it is [started](crate::Communicator::start) to be waited for later.
#[derive(Debug)]
pub enum Host {}

/// What one poll of a plan came to.
struct Round {
    moved: bool,
    /// What it waits for, unless it has finished.
    stall: Option<Waiting>,
}

const DEFAULT_TUNING: Tuning = Tuning::HOST;

/// Whether outputs are too large to stay in the caches, so that fetching them first is a waste.
fn streams(plan: &Plan, share_bytes: usize) -> bool {
    const FROM_BYTES: usize = 32 << 20;
    !plan.in_place() && plan.ranks() * plan.output_shares() * share_bytes >= FROM_BYTES
}
