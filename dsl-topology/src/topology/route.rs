//! The links that a transfer crosses. Nothing is forwarded: that is for the plan to do.

use std::fmt;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Rank, no_link};

use super::{Bandwidth, Fabric, Speed, Topology};

/// Something that transfers share, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link(Part, Direction);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Part {
    Port(Rank),
    Pair(Rank, Rank),
    Uplink { first: Rank },
    Rail { node: u32, rail: u32 },
    RankMemory(Rank),
    NodeMemory { node: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Direction {
    Out,
    In,
}

/// The way from one rank to another.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Route {
    links: [Option<(Link, Bandwidth)>; 4],
    pub(crate) latency_us: f64,
}

impl Link {
    /// Whether it is a memory rather than a wire.
    pub fn is_memory(self) -> bool {
        matches!(self.0, Part::RankMemory(_) | Part::NodeMemory { .. })
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = if self.1 == Direction::Out { "out of" } else { "into" };
        match self.0 {
            Part::Port(rank) => write!(f, "the link {way} rank {rank}"),
            Part::Pair(from, to) => write!(f, "the link from rank {from} to rank {to}"),
            Part::Uplink { first } => write!(f, "the uplink {way} rank {first}'s group"),
            Part::Rail { node, rail } => write!(f, "rail {rail} {way} node {node}"),
            Part::RankMemory(rank) => write!(f, "rank {rank}'s memory"),
            Part::NodeMemory { node } => write!(f, "node {node}'s memory"),
        }
    }
}

impl Route {
    pub(crate) fn links(&self) -> impl Iterator<Item = (Link, Bandwidth)> + '_ {
        self.links.iter().flatten().copied()
    }

    /// Adds the link that leaves `from`, and the one that enters `to` unless it is the same.
    fn over(mut self, from: Part, to: Part, speed: Speed) -> Self {
        let ends =
            [Some(Link(from, Direction::Out)), (to != from).then_some(Link(to, Direction::In))];
        let unused = self.links.iter_mut().filter(|link| link.is_none());
        unused.zip(ends).for_each(|(slot, end)| *slot = end.map(|link| (link, speed.bandwidth)));
        self.latency_us += speed.latency_us;
        self
    }
}

impl Topology {
    pub(crate) fn node_of(&self, rank: Rank) -> u32 {
        rank.0 / self.ranks_per_node as u32
    }

    pub(crate) fn place_of(&self, rank: Rank) -> Rank {
        Rank(rank.0 % self.ranks_per_node as u32)
    }

    /// Neighbours share a rail, if there are fewer rails than ranks.
    pub(super) fn rail_of(&self, rank: Rank, rails: usize) -> u32 {
        (self.place_of(rank).index() * rails / self.ranks_per_node) as u32
    }

    /// The memory that `rank` works in.
    pub(crate) fn memory_of(&self, rank: Rank) -> Link {
        let part = match self.fabric {
            Fabric::SharedMemory { .. } => Part::NodeMemory { node: self.node_of(rank) },
            _ => Part::RankMemory(rank),
        };
        Link(part, Direction::In)
    }

    /// The way between two different ranks, or an error that says where `from` can send instead.
    pub(crate) fn route(&self, from: Rank, to: Rank) -> Result<Route, Error> {
        self.find_route(from, to).ok_or_else(|| {
            let reached = Vec::from_iter(self.listed_links(from).map(|(peer, _)| peer));
            no_link(from, to, &reached)
        })
    }

    pub(super) fn find_route(&self, from: Rank, to: Rank) -> Option<Route> {
        let start = Route::default();
        if self.node_of(from) != self.node_of(to) {
            let (rails, speed) = self.rails?;
            let rail =
                |rank| Part::Rail { node: self.node_of(rank), rail: self.rail_of(rank, rails) };
            return Some(start.over(rail(from), rail(to), speed));
        }
        let pair = Part::Pair(from, to);
        let route = match self.fabric {
            Fabric::Switch(speed) => start.over(Part::Port(from), Part::Port(to), speed),
            Fabric::Mesh(speed) => start.over(pair, pair, speed),
            Fabric::Links(ref links) => {
                start.over(pair, pair, *links.get(&(self.place_of(from), self.place_of(to)))?)
            }
            Fabric::SharedMemory { latency_us } => Route { latency_us, ..start },
        };
        let Some((size, speed)) = self.uplinks else { return Some(route) };
        let [ours, theirs] = [from, to]
            .map(|rank| Part::Uplink { first: Rank(rank.0 - self.place_of(rank).0 % size as u32) });
        Some(if ours == theirs { route } else { route.over(ours, theirs, speed) })
    }

    /// Those that a file gave one by one, and that leave `from`.
    pub(super) fn listed_links(&self, from: Rank) -> impl Iterator<Item = (Rank, Speed)> + '_ {
        let links = if let Fabric::Links(links) = &self.fabric { Some(links) } else { None };
        let place = self.place_of(from);
        let leaving = links
            .into_iter()
            .flat_map(move |links| links.range((place, Rank(0))..=(place, Rank(u32::MAX))));
        leaving.map(move |(&(_, to), &speed)| (Rank(from.0 - place.0 + to.0), speed))
    }
}
