//! The least time that a topology's links need for a collective: its tightest cut, or its concurrent flow.
//!
//! Put any prices on the links' time. Each element must travel over some tree or path, which costs at least as
//! much as the cheapest. The call lasts until the links have earned that much, so all prices give a true bound.
//! If all trees go one way, the best prices are mostly those on the tightest [`cut`]. The [`packing`] finds any others.

mod cut;
mod demand;
mod packing;
mod trees;

use std::sync::{MutexGuard, PoisonError};

use ringsmith_compiler::Collective;
use ringsmith_compiler::internal::{Rank, Shape};

use crate::topology::{Graph, MAX_GRAPH_RANKS, Optima, Topology};
use demand::{Demand, cheapest};
use packing::Packing;
pub(crate) use trees::{Arborescences, cheapest_paths};

/// Past so many, the cut is not looked for.
const MAX_CUT_LINKS: usize = 8192;
/// About half a second. The best bound so far is then taken.
const MAX_WORK: usize = 1 << 27;
/// How near the packing must come to the bound.
const GAP: f64 = 1e-4;

/// The most that sending straight to every peer may cost on a topology that is even, over the optimum.
const EVEN: f64 = 1.1;

/// A bound, and the prices that prove it.
#[derive(Clone)]
pub(crate) struct Optimum {
    /// For each byte of a share.
    pub(crate) us_per_byte: f64,
    /// By link, for its time. They add up to 1.
    pub(crate) prices: Vec<f64>,
    demands: Vec<Demand>,
}

/// For each byte of a share. It is no less than `known`, a bound that is quick to find.
pub(crate) fn us_per_byte(topology: &Topology, shape: Shape, known: f64) -> f64 {
    if shape.ranks() > MAX_GRAPH_RANKS || shape.collective() == Collective::Custom {
        return known;
    }
    let found = lock(topology).get(&key(shape)).copied();
    found.unwrap_or_else(|| {
        Optimum::of_topology(topology, &Graph::new(topology, shape.ranks()), shape, known).1
    })
}

impl Topology {
    /// Whether the first `ranks` all reach each other at full speed, so that no plan gains by relaying.
    #[doc(hidden)]
    pub fn is_even(&self, ranks: usize) -> bool {
        let shape = Shape::new(Collective::AllGather, ranks, 1, false);
        let Some(shape) = shape.ok().filter(|_| ranks <= MAX_GRAPH_RANKS) else { return false };
        let graph = Graph::new(self, ranks);
        let mut loads = vec![0.0; graph.links.len()];
        for &link in graph.connections.iter().flat_map(|connection| &connection.links) {
            loads[link as usize] += graph.us_per_byte(link as usize);
        }
        graph.connections.len() == ranks * (ranks - 1)
            && loads.into_iter().fold(0.0, f64::max)
                <= EVEN * Optimum::new(&graph, shape, 0.0).us_per_byte
    }
}

fn lock(topology: &Topology) -> MutexGuard<'_, Optima> {
    topology.optima.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key(shape: Shape) -> (Collective, usize, Rank) {
    (shape.collective(), shape.ranks(), shape.root())
}

impl Optimum {
    /// On the topology's whole `graph`, with the greater of its bound and the `known` one, which the topology keeps.
    pub(crate) fn of_topology(
        topology: &Topology,
        graph: &Graph,
        shape: Shape,
        known: f64,
    ) -> (Self, f64) {
        let optimum = Self::new(graph, shape, known);
        let us_per_byte = optimum.us_per_byte.max(known);
        lock(topology).insert(key(shape), us_per_byte);
        (optimum, us_per_byte)
    }

    /// The search ends early if a packing meets the `known` bound.
    pub(crate) fn new(graph: &Graph, shape: Shape, known: f64) -> Self {
        let (all, root) = (0..shape.ranks(), shape.root().index());
        let tree = |root, is_inward| Demand::Tree { root, is_inward };
        let paths = |root, is_inward| Demand::Paths { root, is_inward };
        let problems = match shape.collective() {
            Collective::AllGather => vec![all.map(|root| tree(root, false)).collect()],
            Collective::ReduceScatter => vec![all.map(|root| tree(root, true)).collect()],
            Collective::AllToAll => vec![all.map(|root| paths(root, false)).collect()],
            Collective::Broadcast => vec![vec![tree(root, false)]],
            Collective::Reduce => vec![vec![tree(root, true)]],
            Collective::Scatter => vec![vec![paths(root, false)]],
            Collective::Gather => vec![vec![paths(root, true)]],
            // It has a broadcast and a reduce in it, which say more where links go only one way.
            Collective::AllReduce => {
                vec![vec![Demand::DoubleTree], vec![tree(0, false)], vec![tree(0, true)]]
            }
            _ => Vec::new(),
        };
        let links = graph.links.len();
        let mut best = Self { us_per_byte: 0.0, prices: vec![0.0; links], demands: Vec::new() };
        for demands in problems.into_iter().filter(|_| links > 0) {
            let found = solve(graph, demands, known.max(best.us_per_byte));
            if found.us_per_byte > best.us_per_byte * (1.0 + GAP) {
                best = found;
            }
        }
        best
    }

    /// With the same price for a byte on each of these links, and none on others.
    fn with_prices_on(graph: &Graph, demands: Vec<Demand>, links: &[usize]) -> Self {
        let mut widths = vec![0.0; graph.links.len()];
        links.iter().for_each(|&link| widths[link] = graph.us_per_byte(link).recip());
        let prices = normalised(widths.into_iter());
        Self { us_per_byte: cheapest(graph, &demands, &prices).0, prices, demands }
    }

    /// The bound that its prices give on a `graph` with the same links.
    pub(crate) fn on(&self, graph: &Graph) -> f64 {
        cheapest(graph, &self.demands, &self.prices).0
    }
}

fn solve(graph: &Graph, demands: Vec<Demand>, known: f64) -> Optimum {
    let links = graph.links.len();
    // Equal prices for a byte are the best on regular topologies.
    let uniform = Optimum::with_prices_on(graph, demands, &Vec::from_iter(0..links));
    if !(uniform.us_per_byte > 0.0 && uniform.us_per_byte.is_finite()) {
        return uniform;
    }
    let mut best = uniform;
    if let Demand::Tree { is_inward, .. } = best.demands[0]
        && links <= MAX_CUT_LINKS
    {
        let roots = Vec::from_iter(best.demands.iter().map(|demand| demand.root()));
        if let Some(cut) = cut::tightest(graph, &roots, is_inward, best.us_per_byte.recip()) {
            best = Optimum::with_prices_on(graph, best.demands, &cut);
        }
        // A flow may go through switches in ways that no route does. With none, the cut can be met.
        if graph.connections.iter().all(|it| it.links.len() <= 1) {
            return best;
        }
    }
    by_packing(graph, best, known)
}

fn by_packing(graph: &Graph, mut best: Optimum, known: f64) -> Optimum {
    let (_, ways) = cheapest(graph, &best.demands, &best.prices);
    let for_a_round = graph.ranks * graph.ranks
        + best.demands.len() * graph.connections.len() / 2
        + 4 * ways.iter().map(Vec::len).sum::<usize>();
    let mut packing = Packing::new(ways, best.prices.clone(), best.us_per_byte.max(known));
    while packing.work < MAX_WORK
        && packing.greatest_load() > best.us_per_byte.max(known) * (1.0 + GAP)
    {
        let prices = normalised(packing.prices().into_iter());
        let (us_per_byte, ways) = cheapest(graph, &best.demands, &prices);
        if us_per_byte > best.us_per_byte {
            (best.us_per_byte, best.prices) = (us_per_byte, prices);
        }
        packing.improve(ways);
        packing.work += for_a_round;
    }
    best
}

fn normalised(prices: impl Iterator<Item = f64>) -> Vec<f64> {
    let prices = Vec::from_iter(prices);
    let sum = prices.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    prices.into_iter().map(|price| price / sum).collect()
}
