//! A topology's first ranks written out: every pair that has a route, with the links of that route.

use ringsmith_compiler::internal::Rank;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Bandwidth, Link, Topology};

/// It grows with the square of the ranks.
pub(crate) const MAX_GRAPH_RANKS: usize = 256;

#[derive(Clone)]
pub(crate) struct Graph {
    pub(crate) ranks: usize,
    pub(crate) links: Vec<(Link, Bandwidth)>,
    /// By sender, then receiver.
    pub(crate) connections: Vec<Connection>,
    /// For each sender and receiver, their position among those.
    positions: Vec<Option<u32>>,
}

#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) from: usize,
    pub(crate) to: usize,
    /// Positions among the graph's.
    pub(crate) links: SmallVec<[u32; 6]>,
    pub(crate) latency_us: f64,
}

impl Graph {
    pub(crate) fn new(topology: &Topology, ranks: usize) -> Self {
        let (mut links, mut numbers, mut connections) =
            (Vec::new(), FxHashMap::default(), Vec::new());
        for (from, to) in (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to))) {
            let route =
                (from != to).then(|| topology.find_route(Rank(from as u32), Rank(to as u32)));
            let Some(route) = route.flatten() else { continue };
            let number = |&(link, bandwidth): &(Link, Bandwidth)| {
                *numbers.entry(link).or_insert_with(|| {
                    links.push((link, bandwidth));
                    links.len() as u32 - 1
                })
            };
            let links = route.links.iter().map(number).collect();
            connections.push(Connection { from, to, links, latency_us: route.latency_us });
        }
        Self::of(ranks, links, connections)
    }

    fn of(ranks: usize, links: Vec<(Link, Bandwidth)>, connections: Vec<Connection>) -> Self {
        let mut positions = vec![None; ranks * ranks];
        for (at, connection) in (0..).zip(&connections) {
            positions[connection.from * ranks + connection.to] = Some(at);
        }
        Self { ranks, links, connections, positions }
    }

    /// With the same links, but only some of the connections.
    pub(crate) fn with_only(&self, is_kept: impl Fn(&Connection) -> bool) -> Self {
        let kept = self.connections.iter().filter(|it| is_kept(it)).cloned().collect();
        Self::of(self.ranks, self.links.clone(), kept)
    }

    pub(crate) fn position(&self, from: usize, to: usize) -> Option<usize> {
        self.positions[from * self.ranks + to].map(|at| at as usize)
    }

    /// The connection from a rank's parent in a tree, or to it if the tree `is_inward`.
    pub(crate) fn between(&self, parent: usize, child: usize, is_inward: bool) -> Option<usize> {
        if is_inward { self.position(child, parent) } else { self.position(parent, child) }
    }

    pub(crate) fn us_per_byte(&self, link: usize) -> f64 {
        self.links[link].1.us_per_byte
    }

    /// By rank, the fewest transfers from `start`, or to it if `is_inward`.
    pub(crate) fn distances(&self, start: usize, is_inward: bool) -> Vec<Option<usize>> {
        let (mut distances, mut order) = (vec![None; self.ranks], vec![(start, 0)]);
        distances[start] = Some(0);
        for at in 0..self.ranks {
            let Some(&(near, distance)) = order.get(at) else { break };
            for (far, known) in distances.iter_mut().enumerate() {
                if known.is_none() && self.between(near, far, is_inward).is_some() {
                    *known = Some(distance + 1);
                    order.push((far, distance + 1));
                }
            }
        }
        distances
    }
}
