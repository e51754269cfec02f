//! Chooses the transport of each pair of ranks.

use ringsmith_compiler::internal::Rank;

use crate::job::Job;
use crate::window::Transport;

/// How this rank of `job` reaches `peer`.
#[inline]
pub(super) fn transport(job: &Job, peer: Rank) -> Transport {
    if job.is_remote(peer) {
        Transport::Fabric
    } else if job.is_in_this_process(peer) {
        Transport::AddressSpace
    } else {
        Transport::Mapped
    }
}
