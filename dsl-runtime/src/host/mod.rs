//! The host backend: a thread for each rank steps that rank's blocks over FIFOs in shared memory,
//! or runs its part of a direct form.

mod arithmetic;
mod communicator;
mod direct;
mod direct_plans;
mod engine;
mod fifo;
#[forbid(unsafe_code)]
mod fifo_plans;
mod group;
mod kernel_copy;
mod loan;
#[forbid(unsafe_code)]
mod messages;
mod pending;
#[forbid(unsafe_code)]
mod plans;
#[forbid(unsafe_code)]
mod progress;
mod rank;
mod stores;
mod transfer;
mod window;

pub use communicator::{Host, HostCommunicator};
pub use group::HostGroup;
pub use pending::Pending;
use ringsmith_compiler::Plan;
use ringsmith_compiler::internal::Tuning;
pub use window::{BorrowedWindow, HostRegistered, HostWindow};

const DEFAULT_TUNING: Tuning = Tuning::HOST;

/// Whether outputs are too large to stay in the caches, so that fetching them first is a waste.
fn streams(plan: &Plan, share_bytes: usize) -> bool {
    const FROM_BYTES: usize = 32 << 20;
    !plan.in_place() && plan.ranks() * plan.output_shares() * share_bytes >= FROM_BYTES
}
