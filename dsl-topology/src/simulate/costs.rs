//! What loads and stores cost a rank in one call. On a CPU that depends on how much the call touches.

use ringsmith_compiler::Plan;
use ringsmith_compiler::internal::{Layout, Rank};

use crate::topology::{Cache, Cpu, Topology};

/// The loads and stores of a piece, in tiles.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    /// Of memory that no other rank writes, or reads after this one has written it.
    pub(super) private: f64,
    /// Of memory that carries data from one rank to another.
    pub(super) crossing: f64,
}

pub(super) struct Costs<'a> {
    pub(super) topology: &'a Topology,
    pub(super) ranks: usize,
    pub(super) instances: usize,
    us_per_byte: Traffic,
    /// How much of each kind gets past the caches.
    misses: Traffic,
}

impl Traffic {
    fn weighted(self, weights: Self) -> f64 {
        self.private * weights.private + self.crossing * weights.crossing
    }
}

impl<'a> Costs<'a> {
    pub(super) fn new(
        plan: &Plan,
        layout: Layout,
        scratch_chunks: usize,
        topology: &'a Topology,
    ) -> Self {
        let (ranks, instances) = (plan.ranks(), plan.instances());
        let copy = topology.device.copy.us_per_byte;
        let (us_per_byte, misses) = match &topology.device.cpu {
            None => {
                (Traffic { private: copy, crossing: copy }, Traffic { private: 1.0, crossing: 1.0 })
            }
            Some(cpu) => {
                let (inputs, outputs) = (plan.input_shares(), plan.output_shares());
                let shares = if plan.in_place() { inputs.max(outputs) } else { inputs + outputs };
                let scratch = (scratch_chunks * instances) as f64 * layout.chunk_bytes as f64;
                let rank_bytes = (shares * layout.share_bytes) as f64 + scratch;
                on_cpu(cpu, copy, ranks.min(topology.ranks_per_node()), rank_bytes)
            }
        };
        Self { topology, ranks, instances, us_per_byte, misses }
    }

    pub(super) fn us_per_byte(&self, traffic: Traffic) -> f64 {
        traffic.weighted(self.us_per_byte)
    }

    /// In tiles.
    pub(super) fn memory_accesses(&self, traffic: Traffic) -> f64 {
        traffic.weighted(self.misses)
    }

    /// By rank, its core; or nothing on GPUs. A node's ranks take its cores in turn.
    pub(super) fn cores(&self) -> Vec<u32> {
        let Some(cpu) = &self.topology.device.cpu else { return Vec::new() };
        let core = |rank: Rank| {
            let place = self.topology.place_of(rank).0;
            rank.0 - place + place % cpu.cores as u32
        };
        (0..self.ranks as u32).map(Rank).map(core).collect()
    }
}

/// The cost of a byte and the misses, for a node's `ranks` that each touch `rank_bytes`.
fn on_cpu(cpu: &Cpu, uncached_us: f64, ranks: usize, rank_bytes: f64) -> (Traffic, Traffic) {
    let ranks_per_core = ranks.div_ceil(cpu.cores) as f64;
    let hits = |cache: Cache, bytes: f64| (cache.bytes / bytes.max(1.0)).min(1.0);
    let in_core = hits(cpu.core_cache, ranks_per_core * rank_bytes);
    let cached = hits(cpu.shared_cache, ranks as f64 * rank_bytes).max(in_core);
    let private = in_core * cpu.core_cache.bandwidth.us_per_byte
        + (cached - in_core) * cpu.shared_cache.bandwidth.us_per_byte
        + (1.0 - cached) * uncached_us;
    // What a rank hands to another on its core never leaves that core.
    let on_same_core = (ranks_per_core - 1.0) / (ranks as f64 - 1.0).max(1.0);
    let crossing = on_same_core * cpu.core_cache.bandwidth.us_per_byte
        + (1.0 - on_same_core) * cpu.crossing.us_per_byte;
    (Traffic { private, crossing }, Traffic { private: 1.0 - cached, crossing: 0.0 })
}
