//! What no plan can beat on a topology: the shortest ways between ranks, and the widths of its cuts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use ringsmith_compiler::internal::Rank;

use super::{Fabric, Topology};

impl Topology {
    /// By rank: the least latency from `from`, with any of the first `ranks` forwarding.
    pub(crate) fn latencies_from(&self, from: Rank, ranks: usize) -> Vec<f64> {
        let mut latencies = vec![f64::INFINITY; ranks];
        // Times are not negative, so their bits sort as they do.
        let mut nearest = BinaryHeap::from([Reverse((0_u64, from))]);
        let network_us = self.rails.map_or(f64::INFINITY, |(_, speed)| speed.latency_us);
        let node = self.node_of(from);
        for (to, latency) in (0..).map(Rank).zip(&mut latencies) {
            *latency = match self.fabric {
                _ if self.node_of(to) != node => network_us,
                Fabric::Links(_) => f64::INFINITY,
                _ if to == from => 0.0,
                _ => self.find_route(from, to).map_or(f64::INFINITY, |route| route.latency_us),
            };
        }
        while let Some(Reverse((bits, rank))) = nearest.pop() {
            let (time, best) = (f64::from_bits(bits), &mut latencies[rank.index()]);
            if time < *best {
                *best = time;
                let onward = self.listed_links(rank).filter(|(to, _)| to.index() < ranks);
                nearest
                    .extend(onward.map(|(to, by)| Reverse(((time + by.latency_us).to_bits(), to))));
            }
        }
        if ranks > self.ranks_per_node {
            latencies.iter_mut().for_each(|latency| *latency = latency.min(2.0 * network_us));
        }
        latencies
    }

    /// The sizes of the groups of ranks that have links of their own: ranks, uplinks and nodes.
    pub(crate) fn group_sizes(&self) -> impl Iterator<Item = usize> {
        [Some(1), self.uplinks.map(|(size, _)| size), Some(self.ranks_per_node)]
            .into_iter()
            .flatten()
    }

    /// The most bytes in a µs that can leave and enter `group`, one of a size that
    /// [`group_sizes`](Self::group_sizes) gives, among the first `ranks`.
    pub(crate) fn capacity(&self, group: Range<usize>, ranks: usize) -> [f64; 2] {
        let first = group.start - group.start % self.ranks_per_node;
        let node = first..ranks.min(first + self.ranks_per_node);
        let (inside, outside) = (group.len() as f64, (node.len() - group.len()) as f64);
        let is_inside = |place: Rank| group.contains(&(first + place.index()));
        let mut local = match self.fabric {
            _ if group == node => [0.0; 2],
            Fabric::Switch(speed) => [inside * speed.bandwidth.bytes_per_us(); 2],
            Fabric::Mesh(speed) => [inside * outside * speed.bandwidth.bytes_per_us(); 2],
            Fabric::SharedMemory { .. } => [f64::INFINITY; 2],
            Fabric::Links(ref links) => {
                let mut sums = [0.0; 2];
                for (&(from, to), speed) in links {
                    if is_inside(from) != is_inside(to) && from.max(to).index() < node.len() {
                        sums[usize::from(is_inside(to))] += speed.bandwidth.bytes_per_us();
                    }
                }
                sums
            }
        };
        if let Some((_, speed)) = self.uplinks.filter(|&(size, _)| size == group.len()) {
            local = local.map(|capacity| capacity.min(speed.bandwidth.bytes_per_us()));
        }
        let Some((rails, speed)) = self.rails.filter(|_| ranks > self.ranks_per_node) else {
            return local;
        };
        let rail = |rank: usize| self.rail_of(Rank(rank as u32), rails);
        let used = rail(group.end - 1) - rail(group.start) + 1;
        local.map(|capacity| capacity + f64::from(used) * speed.bandwidth.bytes_per_us())
    }
}
