//! What a running job knows of its machine, and the [`Topology`] that stands for it.

use ringsmith_compiler::Protocol;

use super::{Bandwidth, Fabric, Speed, Topology};

/// The `host` preset is of cores that share a cache. These settings lie between that and cores that
/// do not, since nothing says which a job will get.
const CROSSING_GBS: f64 = 25.0;
const LATENCY_US: f64 = 0.1;
/// Assumed for each rail: 100 Gb/s, and the latency of libfabric's TCP provider.
const RAIL_GBS: f64 = 12.5;
const RAIL_LATENCY_US: f64 = 15.0;

/// Where the ranks of a job run. It is the same on all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// `None` on one host.
    pub fn cluster(self) -> Option<Cluster> {
        let (Self::Host { cluster, .. } | Self::Cuda(Gpus { cluster, .. })) = self;
        cluster
    }

    /// How many it has.
    pub fn hosts(self) -> usize {
        self.cluster().map_or(1, |cluster| cluster.hosts)
    }

    /// The links of `topology`, with this machine's costs of work unless that has its own for the same backend.
    pub fn linked_as(self, topology: &Topology, ranks: usize) -> Topology {
        let own = self.topology(ranks).or_else(|| Topology::preset("one-gpu").ok());
        let has_costs =
            |own: &Topology| topology.device.step_us > 0.0 && topology.is_host() == own.is_host();
        let device =
            own.filter(|own| !has_costs(own)).map_or(topology.device.clone(), |own| own.device);
        Topology { device, ..topology.clone() }
    }

    /// What the simulator takes it for, with so many ranks on it. GPUs have none, since this does not say
    /// how they are linked.
    pub fn topology(self, ranks: usize) -> Option<Topology> {
        let Self::Host { cores, cluster, .. } = self else { return None };
        let (ranks_per_node, rails) =
            cluster.map_or((ranks, 1), |it| (it.ranks_per_node, it.rails));
        let nodes = ranks.checked_div(ranks_per_node)?;
        let cores = cores.checked_div(nodes)?.min(ranks_per_node);
        let mut topology = Topology::host(ranks_per_node, cores).ok()?;
        topology.device.cpu.as_mut()?.crossing = Bandwidth::from_gbs(CROSSING_GBS);
        // The simulator may happen to run ranks in just the order of their messages. A job does not.
        let latency_us = LATENCY_US + topology.turn_us() / 2.0;
        let section = &mut topology.sections[0];
        section.node.fabric = Fabric::SharedMemory { latency_us };
        // Each rank stripes over all rails, so they count as one.
        let bandwidth = Bandwidth::from_gbs(RAIL_GBS * rails.max(1) as f64);
        section.nodes = None;
        section.node.rails = Some((1, Speed { bandwidth, latency_us: RAIL_LATENCY_US }));
        Some(topology)
    }
}

/// The hosts of a job that has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cluster {
    /// At least two.
    pub hosts: usize,
    /// The size of the largest equal runs of consecutive ranks that each lie on one host.
    pub ranks_per_node: usize,
    /// How many links to the network each rank uses.
    pub rails: usize,
}

/// The GPUs that a job's ranks run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

impl Gpus {
    /// One for each rank of a host, with nothing amiss.
    pub fn linked(block_budget: usize) -> Self {
        Self {
            block_budget,
            is_one_grid: false,
            cluster: None,
            all_reach_each_other: true,
            sound: Sound::ALL,
            workspace_bytes: usize::MAX,
        }
    }

    /// For each rank, if the caller may have set a limit.
    pub fn most_blocks(self, limit: Option<usize>) -> usize {
        limit.map_or(self.block_budget, |most| most.min(self.block_budget))
    }

    /// `LL` needs its stores to arrive whole, which a network does not promise.
    pub fn allows(self, protocol: Protocol) -> bool {
        protocol == Protocol::Simple || (self.sound.ll && self.cluster.is_none())
    }
}

/// What gave the known answer when a communicator was made. FIFOs under `Simple` always have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
