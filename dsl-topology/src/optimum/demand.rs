//! What a collective asks of the links, and the cheapest way to give it.

use super::packing::{Way, summed};
use super::trees::{Arborescences, cheapest_paths};
use crate::topology::{Connection, Graph};

/// What each byte of some share needs.
#[derive(Clone, Copy)]
pub(super) enum Demand {
    /// One tree, from this rank or to it.
    Tree { root: usize, is_inward: bool },
    /// A path for each other rank, from this one or to it.
    Paths { root: usize, is_inward: bool },
    /// Any parting of the ranks into `n` groups is crossed `2 (n − 1)` times by an allreduce, so it costs at
    /// least twice the cheapest spanning tree.
    DoubleTree,
}

impl Demand {
    pub(super) fn root(self) -> usize {
        match self {
            Self::Tree { root, .. } | Self::Paths { root, .. } => root,
            Self::DoubleTree => 0,
        }
    }
}

/// The connections of a graph, each with its price for a byte.
struct Market<'a> {
    graph: &'a Graph,
    prices: Vec<f64>,
}

/// The price of the cheapest ways to serve all `demands`, and those ways. It is infinite if some have none.
pub(super) fn cheapest(graph: &Graph, demands: &[Demand], link_prices: &[f64]) -> (f64, Vec<Way>) {
    let of_link = |&link: &u32| link_prices[link as usize] * graph.us_per_byte(link as usize);
    let prices = graph.connections.iter().map(|it| it.links.iter().map(of_link).sum()).collect();
    let (market, ranks) = (Market { graph, prices }, graph.ranks);
    let (mut total, mut ways) = (0.0, Vec::new());
    let mut add = |connections: &mut dyn Iterator<Item = Option<usize>>, shares: f64| {
        let mut times = Vec::new();
        for connection in connections {
            total += connection.map_or(f64::INFINITY, |at| shares * market.prices[at]);
            let links = connection.iter().flat_map(|&at| &graph.connections[at].links);
            times.extend(
                links.map(|&link| (link as usize, shares * graph.us_per_byte(link as usize))),
            );
        }
        ways.push(summed(times));
    };
    // One problem's demands all go the same way.
    let (mut trees, mut neighbours) = (None, None);
    for &demand in demands {
        let (root, others) = (demand.root(), (0..ranks).filter(|&rank| rank != demand.root()));
        match demand {
            Demand::Tree { is_inward, .. } => {
                let trees =
                    trees.get_or_insert_with(|| Arborescences::new(ranks, market.edges(is_inward)));
                let parents = trees.parents(root);
                add(&mut others.map(|child| graph.between(parents[child], child, is_inward)), 1.0);
            }
            Demand::DoubleTree => {
                let pairs = market.edges(false).chain(market.edges(true));
                let edges = pairs
                    .filter_map(|(a, b, _)| Some((a, b, market.prices[market.cheaper_way(a, b)?])));
                let parents = Arborescences::new(ranks, edges).parents(root);
                add(&mut others.map(|child| market.cheaper_way(parents[child], child)), 2.0);
            }
            Demand::Paths { is_inward, .. } => {
                let neighbours = neighbours.get_or_insert_with(|| market.neighbours(is_inward));
                let parents =
                    cheapest_paths(ranks, (root, None), |near| neighbours[near].iter().copied());
                for end in others {
                    let path = std::iter::successors(Some(end), |&it| Some(parents[it]))
                        .take_while(|&it| it != root);
                    add(
                        &mut path.map(|child| graph.between(parents[child], child, is_inward)),
                        1.0,
                    );
                }
            }
        }
    }
    (total, ways)
}

impl Market<'_> {
    /// Each is a parent, a child and a price.
    fn edges(&self, is_inward: bool) -> impl Iterator<Item = (usize, usize, f64)> {
        self.graph.connections.iter().zip(&self.prices).map(
            move |(&Connection { from, to, .. }, &price)| {
                if is_inward { (to, from, price) } else { (from, to, price) }
            },
        )
    }

    fn neighbours(&self, is_inward: bool) -> Vec<Vec<(usize, f64)>> {
        let mut all = vec![Vec::new(); self.graph.ranks];
        self.edges(is_inward).for_each(|(parent, child, price)| all[parent].push((child, price)));
        all
    }

    fn cheaper_way(&self, a: usize, b: usize) -> Option<usize> {
        let both = [self.graph.position(a, b), self.graph.position(b, a)].into_iter().flatten();
        both.min_by(|&a, &b| self.prices[a].total_cmp(&self.prices[b]))
    }
}
