//! What no plan can beat on a topology of any size: the shortest ways between ranks, and the widths of
//! the cuts around its ranks, groups and nodes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use ringsmith_compiler::internal::Rank;

use super::{End, Fabric, Node, Seat, Topology};

impl Topology {
    /// By rank: the least latency from `from`, with any of the first `ranks` forwarding.
    pub(crate) fn latencies_from(&self, from: Rank, ranks: usize) -> Vec<f64> {
        let speeds = self.sections.iter().flat_map(|section| section.node.network_speeds());
        let network_us = speeds.map(|speed| speed.latency_us).fold(f64::INFINITY, f64::min);
        let Seat { node, place, .. } = self.seat(from);
        let first = (from.0 - place) as usize;
        let neighbours = first..ranks.min(first + node.ranks);
        let round_trip_us = if neighbours.len() < ranks { 2.0 * network_us } else { f64::INFINITY };
        let mut latencies = vec![network_us; ranks];
        for (rank, us) in neighbours.clone().zip(node.latencies_from(place, neighbours.len())) {
            latencies[rank] = us.min(round_trip_us);
        }
        latencies
    }

    /// Ways to part the first `ranks` into groups that have links of their own: ranks, uplinks and nodes.
    pub(crate) fn partitions(&self, ranks: usize) -> [Vec<Range<usize>>; 3] {
        let by = |size_in: fn(&Node) -> usize| {
            Vec::from_iter(self.nodes(ranks).flat_map(|node| {
                let size = size_in(self.seat(Rank(node.start as u32)).node);
                node.clone().step_by(size).map(move |first| first..node.end.min(first + size))
            }))
        };
        [by(|_| 1), by(|node| node.uplinks.map_or(node.ranks, |it| it.0)), by(|node| node.ranks)]
    }

    /// No more bytes in a µs can leave and enter `group`, one that [`partitions`](Self::partitions) gives.
    pub(crate) fn capacity(&self, group: Range<usize>, ranks: usize) -> [f64; 2] {
        let Seat { node, place, .. } = self.seat(Rank(group.start as u32));
        let first = group.start - place as usize;
        let present = node.ranks.min(ranks - first);
        let local = node.capacity(group.start - first..group.end - first, present);
        let ports =
            group.filter(|_| present < ranks).filter_map(|it| self.port_of(Rank(it as u32)));
        let mut widths = Vec::from_iter(HashMap::<_, _>::from_iter(ports).into_values());
        // So that they add up to the same each time.
        widths.sort_by_key(|it| it.us_per_byte.to_bits());
        local.map(|capacity| capacity + widths.iter().map(|it| it.bytes_per_us()).sum::<f64>())
    }
}

impl Node {
    /// To each of its first `present` places.
    fn latencies_from(&self, from: u32, present: usize) -> Vec<f64> {
        let direct = |latency_us: f64| {
            let uplink_us = self.uplinks.map_or(0.0, |(_, speed)| speed.latency_us);
            Vec::from_iter((0..present as u32).map(|to| match to {
                _ if to == from => 0.0,
                _ if self.group_of(to) == self.group_of(from) => latency_us,
                _ => latency_us + uplink_us,
            }))
        };
        let wiring = match &self.fabric {
            Fabric::Switch(speed) | Fabric::Mesh(speed) => return direct(speed.latency_us),
            Fabric::SharedMemory { latency_us } => return direct(*latency_us),
            Fabric::Listed(wiring) => wiring,
        };
        let mut latencies = HashMap::new();
        // Times are not negative, so their bits sort as they do.
        let mut nearest = BinaryHeap::from([Reverse((0_u64, End::Place(from)))]);
        while let Some(Reverse((bits, end))) = nearest.pop() {
            let is_absent = matches!(end, End::Place(place) if place as usize >= present);
            if !is_absent && !latencies.contains_key(&end) {
                let time = f64::from_bits(bits);
                latencies.insert(end, time);
                let onward = wiring.links_from(end);
                nearest
                    .extend(onward.map(|(to, by)| Reverse(((time + by.latency_us).to_bits(), to))));
            }
        }
        let latency = |place| latencies.get(&End::Place(place)).copied().unwrap_or(f64::INFINITY);
        (0..present as u32).map(latency).collect()
    }

    /// Between these places and the rest of the first `present`, as if no link had a fault.
    fn capacity(&self, group: Range<usize>, present: usize) -> [f64; 2] {
        let (inside, outside) = (group.len() as f64, (present - group.len()) as f64);
        let is_in = |end, places: &Range<usize>| matches!(end, End::Place(it) if places.contains(&(it as usize)));
        let capacity = match &self.fabric {
            _ if outside == 0.0 => [0.0; 2],
            Fabric::Switch(speed) => [inside * speed.bandwidth.bytes_per_us(); 2],
            Fabric::Mesh(speed) => [inside * outside * speed.bandwidth.bytes_per_us(); 2],
            Fabric::SharedMemory { .. } => [f64::INFINITY; 2],
            Fabric::Listed(wiring) => {
                let (mut sums, absent) = ([0.0; 2], present..self.ranks);
                for (from, to, speed) in wiring.links() {
                    let crosses = is_in(from, &group) != is_in(to, &group);
                    if crosses && !is_in(from, &absent) && !is_in(to, &absent) {
                        sums[usize::from(is_in(to, &group))] += speed.bandwidth.bytes_per_us();
                    }
                }
                sums
            }
        };
        let uplink = self.uplinks.filter(|&(size, _)| size == group.len());
        let most = uplink.map_or(f64::INFINITY, |(_, speed)| speed.bandwidth.bytes_per_us());
        capacity.map(|capacity| capacity.min(most))
    }
}
