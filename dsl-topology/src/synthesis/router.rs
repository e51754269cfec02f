//! Gives each chunk a tree or a path, so that no link carries more than a limit.
//!
//! Chunks negotiate, as wires do in PathFinder (McMurchie and Ebeling, 1995). Each takes its cheapest way. A link
//! that is over its limit costs more at once, and a little more for good, until those with a choice have left it.

use super::chunk::{Errand, Routing, Trip};
use crate::optimum::{Arborescences, cheapest_paths};
use crate::topology::Graph;

/// Of these prices, the first is for any transfer, and the others are in proportion to it.
const TRANSFER: f64 = 0.02;
/// For a connection that has as many chunks as its narrowest link may have. Its blocks are no faster than others.
const CROWDING: f64 = 0.02;
/// For each transfer that lies between a rank and the root.
const DEPTH: f64 = 0.03;
/// For a link that is just full.
const FULLNESS: f64 = 0.3;
/// What a link gains for good in each pass that leaves it over its limit.
const MEMORY: f64 = 0.1;

pub(super) struct Router<'a> {
    graph: &'a Graph,
    /// By rank: the connections into it, and those out of it, each with the rank at its other end.
    neighbours: [Vec<Vec<(usize, usize)>>; 2],
    trips: Vec<Trip>,
    chunks: usize,
    links: Vec<LinkState>,
    /// By connection: its chunks, and the price for each of them.
    crowds: Vec<(u32, f64)>,
    /// For a chunk past a link's limit.
    excess_price: f64,
    random: fastrand::Rng,
    /// About how many connections it has looked at.
    pub(super) work: usize,
}

#[derive(Clone, Copy)]
struct LinkState {
    load: u32,
    limit: u32,
    lasting_price: f64,
    /// For one more chunk.
    price: f64,
}

/// By link, the most chunks that it carries in `us_per_byte` for each byte of a share.
pub(super) fn limits(graph: &Graph, chunks: usize, us_per_byte: f64) -> impl Iterator<Item = u32> {
    (0..graph.links.len())
        .map(move |link| (us_per_byte * chunks as f64 / graph.us_per_byte(link) + 1e-6) as u32)
}

impl<'a> Router<'a> {
    /// Starts with the shallowest ways, which also schedule best. `scarcities` are the optimum's prices for the links' time.
    pub(super) fn new(
        graph: &'a Graph,
        (trips, chunks): (Vec<Trip>, usize),
        us_per_byte: f64,
        scarcities: &[f64],
    ) -> Self {
        let mut neighbours = [(); 2].map(|()| vec![Vec::new(); graph.ranks]);
        for (at, connection) in graph.connections.iter().enumerate() {
            neighbours[0][connection.to].push((connection.from, at));
            neighbours[1][connection.from].push((connection.to, at));
        }
        let for_a_chunk = |link: usize| scarcities[link] * graph.us_per_byte(link);
        let dearest = (0..scarcities.len()).map(for_a_chunk).fold(f64::MIN_POSITIVE, f64::max);
        let state = |(link, limit)| LinkState {
            load: 0,
            limit,
            lasting_price: for_a_chunk(link) / dearest,
            price: 0.0,
        };
        let links = Vec::from_iter(limits(graph, chunks, us_per_byte).enumerate().map(state));
        let crowds = Vec::from_iter(graph.connections.iter().map(|connection| {
            let most = connection.links.iter().map(|&link| links[link as usize].limit).min();
            (0, CROWDING / most.map_or(trips.len() as f64, |most| f64::from(most.max(1))))
        }));
        let random = fastrand::Rng::with_seed(chunks as u64);
        let mut router = Self {
            graph,
            neighbours,
            trips,
            chunks,
            links,
            crowds,
            excess_price: 0.5,
            random,
            work: 0,
        };
        router.set_prices();
        router.route_by_distance();
        router
    }

    /// How many chunks the links carry past their limits.
    pub(super) fn excess(&self) -> u32 {
        self.links.iter().map(|link| link.load.saturating_sub(link.limit)).sum()
    }

    pub(super) fn us_per_byte(&self) -> f64 {
        let times = self
            .links
            .iter()
            .enumerate()
            .map(|(at, it)| f64::from(it.load) * self.graph.us_per_byte(at));
        times.fold(0.0, f64::max) / self.chunks as f64
    }

    pub(super) fn routing(&self) -> Routing {
        Routing { trips: self.trips.clone(), chunks: self.chunks, us_per_byte: self.us_per_byte() }
    }

    /// Gives each trip a way with the fewest transfers, and of those the cheapest.
    fn route_by_distance(&mut self) {
        for at in self.shuffled() {
            let errand = self.trips[at].errand;
            self.trips[at].connections = match errand {
                Errand::Carry(from, to) => self.path(from, to, 1e6),
                _ => self.shallow_tree(errand),
            };
        }
    }

    /// Routes again each trip that crosses a link that is over its limit.
    pub(super) fn negotiate(&mut self) {
        for at in self.shuffled() {
            let Trip { errand, ref connections, .. } = self.trips[at];
            let mut links =
                connections.iter().flat_map(|&it| &self.graph.connections[it as usize].links);
            let is_over =
                |&link: &u32| self.links[link as usize].load > self.links[link as usize].limit;
            self.work += connections.len();
            if !links.any(is_over) {
                continue;
            }
            let earlier = std::mem::take(&mut self.trips[at].connections);
            earlier.iter().for_each(|&connection| self.book(connection as usize, -1));
            self.trips[at].connections = match errand {
                Errand::Carry(from, to) => self.path(from, to, 0.0),
                _ => self.tree(errand, &earlier),
            };
        }
        for link in self.links.iter_mut().filter(|link| link.load > link.limit) {
            link.lasting_price += MEMORY;
        }
        self.excess_price = (self.excess_price * 1.05).min(2.0);
        self.set_prices();
    }

    fn shuffled(&mut self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.trips.len());
        self.random.shuffle(&mut order);
        order
    }

    fn set_prices(&mut self) {
        self.links.iter_mut().for_each(|link| link.set_price(self.excess_price));
    }

    fn book(&mut self, connection: usize, chunks: i32) {
        self.crowds[connection].0 = self.crowds[connection].0.wrapping_add_signed(chunks);
        for &link in &self.graph.connections[connection].links {
            let link = &mut self.links[link as usize];
            link.load = link.load.wrapping_add_signed(chunks);
            link.set_price(self.excess_price);
        }
    }

    fn price(&self, connection: usize) -> f64 {
        let (links, (crowd, each)) =
            (&self.graph.connections[connection].links, self.crowds[connection]);
        links.iter().map(|&link| self.links[link as usize].price).sum::<f64>()
            + TRANSFER
            + f64::from(crowd) * each
    }

    fn path(&mut self, from: usize, to: usize, for_each_transfer: f64) -> Vec<u32> {
        let onward = |near: usize| {
            let priced = |&(far, connection)| (far, self.price(connection) + for_each_transfer);
            self.neighbours[1][near].iter().map(priced)
        };
        let parents = cheapest_paths(self.graph.ranks, (from, Some(to)), onward);
        let back = std::iter::successors(Some(to), |&rank| (rank != from).then(|| parents[rank]));
        let path = Vec::from_iter(back.filter_map(|rank| self.graph.position(parents[rank], rank)));
        self.work += self.graph.connections.len();
        path.into_iter().inspect(|&it| self.book(it, 1)).map(|it| it as u32).collect()
    }

    /// Each rank is as few transfers from the root as it can be.
    fn shallow_tree(&mut self, errand: Errand) -> Vec<u32> {
        self.work += self.graph.ranks * self.graph.ranks;
        let distances = self.graph.distances(errand.root(), errand.is_inward());
        let mut connections = Vec::new();
        for child in 0..self.graph.ranks {
            let parents = self.neighbours[usize::from(errand.is_inward())][child].iter();
            let nearer = parents
                .filter(|it| distances[it.0].is_some() && distances[it.0] < distances[child]);
            if let Some(best) =
                nearer.map(|it| it.1).min_by(|&a, &b| self.price(a).total_cmp(&self.price(b)))
            {
                self.book(best, 1);
                connections.push(best as u32);
            }
        }
        connections
    }

    /// The cheapest tree at today's prices may crowd a link all by itself, if its transfers go through a switch.
    /// So it is mended rank by rank, and taken only if it then beats the `earlier` one, mended likewise.
    fn tree(&mut self, errand: Errand, earlier: &[u32]) -> Vec<u32> {
        let (graph, is_inward) = (self.graph, errand.is_inward());
        let ends = |at: usize| {
            let connection = &graph.connections[at];
            if is_inward {
                (connection.to, connection.from)
            } else {
                (connection.from, connection.to)
            }
        };
        let edges = (0..graph.connections.len()).map(|at| (ends(at).0, ends(at).1, self.price(at)));
        let cheapest = Arborescences::new(graph.ranks, edges).parents(errand.root());
        self.work += 6 * graph.connections.len() + graph.ranks * graph.ranks;
        let mut kept = vec![errand.root(); graph.ranks];
        earlier
            .iter()
            .map(|&at| ends(at as usize))
            .for_each(|(parent, child)| kept[child] = parent);
        let [kept, cheapest] = [kept, cheapest].map(|parents| self.mended(errand, parents));
        let best = if cheapest.0 < kept.0 { cheapest } else { kept };
        best.1.into_iter().inspect(|&it| self.book(it, 1)).map(|it| it as u32).collect()
    }

    /// Gives each rank in turn its cheapest parent. Returns the price and the connections, which are not booked.
    fn mended(&mut self, errand: Errand, mut parents: Vec<usize>) -> (f64, Vec<usize>) {
        let (graph, root) = (self.graph, errand.root());
        let connections = |parents: &[usize]| {
            Vec::from_iter(
                (0..graph.ranks)
                    .filter_map(|child| graph.between(parents[child], child, errand.is_inward())),
            )
        };
        connections(&parents).into_iter().for_each(|it| self.book(it, 1));
        let first = self.random.usize(..graph.ranks);
        for child in (first..graph.ranks).chain(0..first) {
            let Some(own) = graph.between(parents[child], child, errand.is_inward()) else {
                continue;
            };
            self.book(own, -1);
            let depth = |rank: usize| {
                let mut above =
                    std::iter::successors(Some(rank), |&it| (it != root).then(|| parents[it]));
                above.try_fold(0.0, |depth, it| (it != child).then_some(depth + DEPTH))
            };
            let mut best =
                (self.price(own) + depth(parents[child]).unwrap_or(0.0), parents[child], own);
            for &(parent, connection) in &self.neighbours[usize::from(errand.is_inward())][child] {
                let price = self.price(connection);
                if price < best.0
                    && let Some(total) = depth(parent).map(|it| it + price)
                    && total < best.0
                {
                    best = (total, parent, connection);
                }
            }
            parents[child] = best.1;
            self.book(best.2, 1);
        }
        let depth = |rank| {
            std::iter::successors(Some(rank), |&it| (it != root).then(|| parents[it])).count()
        };
        let mut price = DEPTH * (0..graph.ranks).map(depth).sum::<usize>() as f64;
        let connections = connections(&parents);
        for &connection in &connections {
            self.book(connection, -1);
            price += self.price(connection);
        }
        (price, connections)
    }
}

impl LinkState {
    fn set_price(&mut self, excess_price: f64) {
        let fullness = (f64::from(self.load + 1) / f64::from(self.limit.max(1))).min(1.0);
        let excess = f64::from((self.load + 1).saturating_sub(self.limit));
        let square = fullness * fullness;
        self.price = self.lasting_price + FULLNESS * square * square + excess * excess_price;
    }
}
