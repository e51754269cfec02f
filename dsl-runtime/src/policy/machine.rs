//! What is known of where a job runs.

use crate::job::Cluster;

/// Where the ranks run.
#[derive(Clone, Copy, Debug)]
pub enum Machine {
    /// On CPU threads.
    Host {
        /// How many the ranks have between them.
        cores: usize,
        /// Whether each rank can have the kernel copy from another's ordinary memory.
        has_kernel_copies: bool,
        /// `None` on one host.
        cluster: Option<Cluster>,
    },
    /// On GPUs.
    Cuda(Gpus),
}

impl Machine {
    pub(crate) fn hosts(self) -> usize {
        let (Self::Host { cluster, .. } | Self::Cuda(Gpus { cluster, .. })) = self;
        cluster.map_or(1, |cluster| cluster.hosts)
    }
}

/// The GPUs that a job's ranks run on.
#[derive(Clone, Copy, Debug)]
pub struct Gpus {
    /// How many full-sized blocks each rank can have before they must shrink to fit.
    pub block_budget: usize,
    /// Whether one grid runs all ranks, which then need no handshakes.
    pub is_one_grid: bool,
    /// `None` on one host.
    pub cluster: Option<Cluster>,
    /// Whether each can address every other's memory. If not, only FIFOs run.
    pub all_reach_each_other: bool,
    /// What may be used.
    pub sound: Sound,
    /// The size of a rank's fixed window for scratch.
    pub workspace_bytes: usize,
}

#[cfg(test)]
impl Gpus {
    /// One for each rank of a host, with nothing amiss.
    pub(crate) fn linked(block_budget: usize) -> Self {
        Self {
            block_budget,
            is_one_grid: false,
            cluster: None,
            all_reach_each_other: true,
            sound: Sound::ALL,
            workspace_bytes: usize::MAX,
        }
    }
}

/// What gave the known answer when a communicator was made. FIFOs under `Simple` always have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sound {
    /// The direct form on buffers.
    pub direct: bool,
    /// The direct form in packets.
    pub packets: bool,
    /// FIFOs under `LL`.
    pub ll: bool,
}

impl Sound {
    /// Nothing has failed.
    pub const ALL: Self = Self { direct: true, packets: true, ll: true };
}
