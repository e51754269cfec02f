//! Times that no plan for the same collective can beat on a topology.

use std::ops::Range;

use ringsmith_compiler::internal::{Postcondition, Rank, Shape};
use ringsmith_compiler::{Collective, Plan};

use crate::optimum;
use crate::topology::Topology;

/// Two lower bounds on a call's time, in µs.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// The call's overhead, and the longest way that some input must travel.
    pub latency_us: f64,
    /// What the data needs to cross the narrowest cut, or to be read and written once.
    pub bandwidth_us: f64,
}

impl Bounds {
    /// For any plan of `plan`'s collective, ranks, root and placement, with `bytes` in a rank's larger buffer.
    pub fn of(plan: &Plan, bytes: usize, topology: &Topology) -> Self {
        let need = Need { shape: plan.executable().shape, custom: plan.postcondition(), topology };
        let links_us = optimum::us_per_byte(topology, need.shape, need.cuts_us());
        let share_bytes = super::share_bytes(plan, bytes);
        // In one grid, a direct form can store to a peer and end, with no signal to wait for.
        let travels = share_bytes > 0 && !topology.is_one_gpu(plan.ranks());
        let travel_us = if travels { need.travel_us() } else { 0.0 };
        Self {
            latency_us: topology.device.call_us + travel_us,
            bandwidth_us: share_bytes as f64 * links_us.max(need.touching_us()),
        }
    }

    /// The greater of the two.
    pub fn lower_us(self) -> f64 {
        self.latency_us.max(self.bandwidth_us)
    }
}

/// What each byte of a share needs to cross the cuts around ranks, groups and nodes.
pub(crate) fn cuts_us_per_byte(shape: Shape, topology: &Topology) -> f64 {
    Need { shape, custom: &Postcondition::default(), topology }.cuts_us()
}

/// What a collective asks of a topology. Times of data are for each byte of a share.
struct Need<'a> {
    shape: Shape,
    custom: &'a Postcondition,
    topology: &'a Topology,
}

impl Need<'_> {
    /// The ranks of a custom collective's inputs, and of the outputs they are part of.
    fn custom_pairs(&self) -> impl Iterator<Item = (Rank, Rank)> + '_ {
        let outputs = self.custom.iter();
        outputs.flat_map(|(output, inputs)| inputs.iter().map(|input| (input.rank, output.rank)))
    }

    fn travel_us(&self) -> f64 {
        let shape = self.shape;
        let mut wanted_by = vec![Vec::new(); shape.ranks()];
        self.custom_pairs().for_each(|(from, to)| wanted_by[from.index()].push(to));
        let farthest = |from: Rank| {
            let latencies = self.topology.latencies_from(from, shape.ranks());
            let everyone = shape
                .all_ranks()
                .filter(|&to| shape.collective() != Collective::Custom && shape.has_output(to));
            let goals = everyone.chain(wanted_by[from.index()].iter().copied());
            goals.map(|to| latencies[to.index()]).fold(0.0, f64::max)
        };
        shape.all_ranks().filter(|&from| shape.has_input(from)).map(farthest).fold(0.0, f64::max)
    }

    /// How many shares must leave and enter `group`.
    fn shares_crossing(&self, group: &Range<usize>) -> [usize; 2] {
        let (inside, outside) = (group.len(), self.shape.ranks() - group.len());
        let has = |rank: Rank| group.contains(&rank.index());
        let by_root = |with, without| if has(self.shape.root()) { with } else { without };
        match self.shape.collective() {
            Collective::AllReduce => [1, 1],
            Collective::AllGather => [inside, outside],
            Collective::ReduceScatter => [outside, inside],
            Collective::AllToAll => [inside * outside; 2],
            Collective::Broadcast => by_root([1, 0], [0, 1]),
            Collective::Reduce => by_root([0, 1], [1, 0]),
            Collective::Gather => by_root([0, outside], [inside, 0]),
            Collective::Scatter => by_root([outside, 0], [0, inside]),
            Collective::Custom => [true, false].map(|leaves| {
                usize::from(
                    self.custom_pairs().any(|(from, to)| (has(from), has(to)) == (leaves, !leaves)),
                )
            }),
            // `Collective` is non-exhaustive. Nothing crossing is a true lower bound for any other.
            _ => [0, 0],
        }
    }

    fn cuts_us(&self) -> f64 {
        let partitions = self.topology.partitions(self.shape.ranks());
        partitions.iter().map(|groups| self.crossing_us(groups)).fold(0.0, f64::max)
    }

    fn crossing_us(&self, groups: &[Range<usize>]) -> f64 {
        let ranks = self.shape.ranks();
        let (mut longest, mut total_capacity) = (0.0_f64, 0.0);
        if groups.len() < 2 {
            return 0.0;
        }
        for group in groups {
            let (shares, capacity) =
                (self.shares_crossing(group), self.topology.capacity(group.clone(), ranks));
            // `max` ignores the NaN of no shares over no links.
            longest =
                longest.max(shares[0] as f64 / capacity[0]).max(shares[1] as f64 / capacity[1]);
            total_capacity += capacity[0];
        }
        if self.shape.collective() != Collective::AllReduce {
            return longest;
        }
        // An element is whole in some group after `groups − 1` sends, and in all after as many more.
        longest.max(2.0 * (groups.len() - 1) as f64 / total_capacity)
    }

    /// For reading the inputs and writing the outputs, shared evenly among all ranks.
    fn touching_us(&self) -> f64 {
        let (shape, device) = (self.shape, &self.topology.device);
        let (ranks, inputs, outputs) = (shape.ranks(), shape.input_shares(), shape.output_shares());
        let count = |has: fn(Shape, Rank) -> bool| {
            shape.all_ranks().filter(|&rank| has(shape, rank)).count()
        };
        let apart = count(Shape::has_input) * inputs + count(Shape::has_output) * outputs;
        let shares = match shape.collective() {
            Collective::Custom => 0,
            // In place, each rank may have one share that is already where it belongs.
            _ if shape.in_place() => apart.saturating_sub(2 * ranks),
            _ => apart,
        };
        let memories = shape.all_ranks().map(|rank| self.topology.memory_of(rank));
        let memories = Vec::from_iter(memories).chunk_by(|a, b| a == b).count();
        let us_per_byte =
            device.cpu.as_ref().map_or(device.memory.us_per_byte / memories as f64, |cpu| {
                let caches = [cpu.core_cache, cpu.shared_cache]
                    .into_iter()
                    .filter(|cache| cache.bytes > 0.0);
                let speeds = caches.map(|cache| cache.bandwidth).chain([cpu.crossing, device.copy]);
                let fastest = speeds.map(|it| it.us_per_byte).fold(f64::INFINITY, f64::min);
                fastest / ranks.min(cpu.cores * self.topology.nodes(ranks).count()) as f64
            });
        shares as f64 * us_per_byte
    }
}
