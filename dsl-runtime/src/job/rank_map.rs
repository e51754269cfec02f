//! Which ranks share a host, and which a process.

use std::hash::Hash;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

/// Where a rank runs. Its host and its process go by the lowest rank that they have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Location {
    pub(super) host: u16,
    pub(super) process: u16,
}

/// By rank, from any names for each rank's host and for its process there.
pub(super) fn locate<H: Copy + Eq + Hash, P: Eq + Hash>(
    names: impl IntoIterator<Item = (H, P)>,
) -> Vec<Location> {
    let (mut hosts, mut processes) = (FxHashMap::default(), FxHashMap::default());
    let locate = |((host, process), rank)| Location {
        host: *hosts.entry(host).or_insert(rank),
        process: *processes.entry((host, process)).or_insert(rank),
    };
    names.into_iter().zip(0..).map(locate).collect()
}

/// It is the same on all ranks of a job.
#[derive(Debug)]
pub(super) struct RankMap {
    /// By rank.
    pub(super) locations: Vec<Location>,
    pub(super) hosts: usize,
    pub(super) ranks_per_node: usize,
}

impl RankMap {
    pub(super) fn new(locations: Vec<Location>) -> Self {
        let ranks = locations.len();
        let is_on_one_host = |node: &[Location]| node.iter().all(|it| it.host == node[0].host);
        let fits = |&size: &usize| {
            ranks.is_multiple_of(size) && locations.chunks(size).all(is_on_one_host)
        };
        Self {
            hosts: locations.iter().zip(0..).filter(|(it, rank)| it.host == *rank).count(),
            ranks_per_node: (1..=ranks).rfind(fits).unwrap_or(1),
            locations,
        }
    }
}

/// That of a job whose ranks have these [`host_id`](super::host_id)s.
pub fn ranks_per_node(hosts: &[impl Eq + Hash]) -> usize {
    RankMap::new(locate(hosts.iter().map(|host| (host, ())))).ranks_per_node
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_equal_runs_that_never_cross_hosts() {
        let cases =
            [("aaaa", 1, 4), ("aabb", 2, 2), ("abab", 2, 1), ("aaaabb", 2, 2), ("aaabb", 2, 1)];
        for (layout, hosts, size) in cases {
            let map = RankMap::new(locate(layout.bytes().zip(0..)));
            assert_eq!((map.hosts, map.ranks_per_node), (hosts, size), "{layout}");
        }
    }

    #[test]
    fn processes_of_two_hosts_differ_whatever_their_numbers() {
        let locations = locate([('a', 7), ('b', 7), ('a', 8), ('b', 7), ('a', 7)]);
        assert!(locations.iter().map(|it| it.process).eq([0, 1, 2, 1, 0]));
    }
}
