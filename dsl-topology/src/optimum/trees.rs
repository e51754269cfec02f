//! The cheapest trees and paths over connections that have prices.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Dearer than any tree of real connections.
const UNCONNECTED: f64 = 1e60;

/// A rank, or a cycle of these that has been contracted.
struct Cluster {
    /// Its cheapest edge from outside, as the ranks outside and inside.
    entry: (usize, usize),
    within: Option<usize>,
}

/// The cheapest spanning tree from every root, by Edmonds' algorithm. Its contractions do not depend on the root.
pub(crate) struct Arborescences {
    ranks: usize,
    clusters: Vec<Cluster>,
}

impl Arborescences {
    /// An edge is a parent, a child and a price.
    pub(crate) fn new(ranks: usize, edges: impl Iterator<Item = (usize, usize, f64)>) -> Self {
        // For each cluster and each rank outside it: the price of entering from there, and where that enters.
        let mut ways_in =
            Vec::from_iter((0..ranks * ranks).map(|at| (UNCONNECTED, (at / ranks) as u32)));
        edges.for_each(|(parent, child, price)| ways_in[child * ranks + parent].0 = price);
        let lone = || Cluster { entry: (0, 0), within: None };
        let mut clusters = Vec::from_iter((0..ranks).map(|_| lone()));
        let mut cluster_of = Vec::from_iter(0..ranks);
        // Each is entered from the next. A cluster keeps its row of `ways_in` at one of its ranks.
        let mut chain = vec![(0, 0)];
        while let Some(&(cluster, row)) = chain.last() {
            let ways = &mut ways_in[row * ranks..][..ranks];
            let outside = (0..ranks).filter(|&rank| cluster_of[rank] != cluster);
            let Some(from) = outside.min_by(|&a, &b| ways[a].0.total_cmp(&ways[b].0)) else {
                break;
            };
            let (least, inside) = ways[from];
            clusters[cluster].entry = (from, inside as usize);
            ways.iter_mut().for_each(|way| way.0 -= least);
            let Some(start) = chain.iter().rposition(|it| it.0 == cluster_of[from]) else {
                chain.push((from, from));
                continue;
            };
            let cycle = clusters.len();
            for (member, other_row) in chain.drain(start..) {
                clusters[member].within = Some(cycle);
                for rank in 0..ranks {
                    if ways_in[other_row * ranks + rank].0 < ways_in[row * ranks + rank].0 {
                        ways_in[row * ranks + rank] = ways_in[other_row * ranks + rank];
                    }
                }
            }
            cluster_of.iter_mut().for_each(|it| *it = clusters[*it].within.unwrap_or(*it));
            clusters.push(lone());
            chain.push((cycle, row));
        }
        Self { ranks, clusters }
    }

    /// By rank, its parent. The root is its own, and must be able to reach all.
    pub(crate) fn parents(&self, root: usize) -> Vec<usize> {
        let (mut parents, mut is_entered) =
            (vec![root; self.ranks], vec![false; self.clusters.len()]);
        let enter = |rank: usize, is_entered: &mut [bool]| {
            let mut next = Some(rank);
            while let Some(cluster) = next.filter(|&it| !is_entered[it]) {
                (is_entered[cluster], next) = (true, self.clusters[cluster].within);
            }
        };
        enter(root, &mut is_entered);
        for (cluster, &Cluster { entry: (parent, child), .. }) in
            self.clusters.iter().enumerate().rev()
        {
            if !is_entered[cluster] {
                parents[child] = parent;
                enter(child, &mut is_entered);
            }
        }
        parents
    }
}

/// By rank, the one before it on its cheapest path from `start`, which is its own. The search ends at `goal`.
pub(crate) fn cheapest_paths<Edges: Iterator<Item = (usize, f64)>>(
    ranks: usize,
    (start, goal): (usize, Option<usize>),
    edges_from: impl Fn(usize) -> Edges,
) -> Vec<usize> {
    let (mut prices, mut parents) = (vec![f64::INFINITY; ranks], vec![start; ranks]);
    prices[start] = 0.0;
    // Prices are not negative, so their bits sort as they do.
    let mut nearest = BinaryHeap::from([Reverse((0_u64, start))]);
    while let Some(Reverse((bits, near))) = nearest.pop().filter(|it| Some(it.0.1) != goal) {
        if bits != prices[near].to_bits() {
            continue;
        }
        for (far, price) in edges_from(near) {
            let total = f64::from_bits(bits) + price;
            if total < prices[far] {
                (prices[far], parents[far]) = (total, near);
                nearest.push(Reverse((total.to_bits(), far)));
            }
        }
    }
    parents
}
