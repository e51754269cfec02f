//! The cut that most limits trees from some ranks to all, found by maximum flows.
//!
//! Let each root put out the same rate. That can reach a rank unless some cut is too narrow for the roots behind
//! it, and then the rate is lowered to what that cut allows (ForestColl, arXiv 2402.06787).

use std::collections::{BTreeSet, VecDeque};

use crate::topology::Graph;

/// Edges come in pairs, each the other's reverse.
struct Network {
    /// By vertex.
    leaving: Vec<Vec<usize>>,
    heads: Vec<usize>,
    capacities: Vec<f64>,
}

/// The links of the tightest cut, if that allows each of the `roots` less than `rate` bytes in a µs.
pub(super) fn tightest(
    graph: &Graph,
    roots: &[usize],
    is_inward: bool,
    mut rate: f64,
) -> Option<Vec<usize>> {
    let (network, mut tightest) = (Network::new(graph, is_inward), None);
    for sink in 0..graph.ranks {
        while let Some(is_before_sink) = network.starved(sink, roots, rate) {
            let crosses = |&link: &usize| {
                is_before_sink[network.heads[2 * link]]
                    && !is_before_sink[network.heads[2 * link + 1]]
            };
            let cut = Vec::from_iter((0..graph.links.len()).filter(crosses));
            let width: f64 = cut.iter().map(|&link| network.capacities[2 * link]).sum();
            let allowed =
                width / roots.iter().filter(|&&root| !is_before_sink[root]).count() as f64;
            if allowed >= rate {
                break;
            }
            (rate, tightest) = (allowed, Some(cut));
        }
    }
    tightest
}

impl Network {
    /// Its first vertices are the ranks, and its first pairs of edges the links.
    fn new(graph: &Graph, is_inward: bool) -> Self {
        let tail = |link: u32| graph.ranks + 2 * link as usize;
        let head = |link: u32| tail(link) + 1;
        // Where one link of a route ends and the next begins, there is one switch.
        let mut leaders = Vec::from_iter(0..graph.ranks + 2 * graph.links.len());
        let mut unlimited = BTreeSet::new();
        for connection in &graph.connections {
            for &[one, next] in connection.links.array_windows() {
                let [one, next] = [head(one), tail(next)].map(|it| leader(&mut leaders, it));
                leaders[one] = next;
            }
            unlimited.insert((
                connection.from,
                connection.links.first().map_or(connection.to, |&it| tail(it)),
            ));
            unlimited.extend(connection.links.last().map(|&it| (head(it), connection.to)));
        }
        let (heads, capacities) = Default::default();
        let mut network = Self { leaving: vec![Vec::new(); leaders.len()], heads, capacities };
        let links =
            (0..).zip(&graph.links).map(|(at, it)| (tail(at), head(at), it.1.bytes_per_us()));
        for (from, to, capacity) in
            links.chain(unlimited.into_iter().map(|(from, to)| (from, to, f64::INFINITY)))
        {
            let [from, to] =
                if is_inward { [to, from] } else { [from, to] }.map(|it| leader(&mut leaders, it));
            for (from, to, capacity) in [(from, to, capacity), (to, from, 0.0)] {
                network.leaving[from].push(network.heads.len());
                network.heads.push(to);
                network.capacities.push(capacity);
            }
        }
        network
    }

    /// By vertex, whether it can still send to `sink` once the flow is greatest; unless every root's `rate` gets there.
    fn starved(&self, sink: usize, roots: &[usize], rate: f64) -> Option<Vec<bool>> {
        let (vertices, negligible) = (self.leaving.len(), rate * 1e-9);
        let (mut room, mut unsent) = (self.capacities.clone(), vec![0.0; vertices]);
        roots.iter().filter(|&&root| root != sink).for_each(|&root| unsent[root] = rate);
        while roots.iter().any(|&root| unsent[root] > negligible) {
            // By vertex, its edge towards the sink.
            let (mut onward, mut open) = (vec![None; vertices], VecDeque::from([sink]));
            while let Some(near) = open.pop_front() {
                for &edge in &self.leaving[near] {
                    let far = self.heads[edge];
                    if far != sink && onward[far].is_none() && room[edge ^ 1] > negligible {
                        onward[far] = Some(edge ^ 1);
                        open.push_back(far);
                    }
                }
            }
            let mut has_sent = false;
            for &root in roots.iter().filter(|&&root| onward[root].is_some()) {
                let path = || std::iter::successors(onward[root], |&edge| onward[self.heads[edge]]);
                let amount = path().map(|edge| room[edge]).fold(unsent[root], f64::min);
                path().for_each(|edge| {
                    (room[edge], room[edge ^ 1]) = (room[edge] - amount, room[edge ^ 1] + amount)
                });
                unsent[root] -= amount;
                has_sent |= amount > negligible;
            }
            if !has_sent {
                return Some((0..vertices).map(|it| it == sink || onward[it].is_some()).collect());
            }
        }
        None
    }
}

fn leader(leaders: &mut [usize], mut vertex: usize) -> usize {
    while leaders[vertex] != vertex {
        leaders[vertex] = leaders[leaders[vertex]];
        vertex = leaders[vertex];
    }
    vertex
}
