//! The links that a transfer crosses. No rank forwards it: that is for the plan to do.

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Rank, no_link};
use smallvec::SmallVec;

use super::{Bandwidth, End, Fabric, Link, Seat, Topology, Vertex, VertexKind};

/// The way from one rank to another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    /// In order.
    pub(crate) links: SmallVec<[(Link, Bandwidth); 4]>,
    pub(crate) latency_us: f64,
}

/// A rank's node, as routes go through it.
struct Passage<'a> {
    seat: Seat<'a>,
    first_rank: u32,
}

impl Passage<'_> {
    /// Adds a link and this `share` of its latency. `None` if it is missing.
    fn cross(&self, route: &mut Route, (from, to): (End, End), share: f64) -> Option<()> {
        let (node, link) = (self.seat.node, Link { first_rank: self.first_rank, from, to });
        route.links.push((link, node.bandwidth(from, to)?));
        route.latency_us += share * node.speed_when_sound(from, to)?.latency_us;
        Some(())
    }

    fn through(&self, route: &mut Route, [from, middle, to]: [End; 3]) -> Option<()> {
        self.cross(route, (from, middle), 0.5)?;
        self.cross(route, (middle, to), 0.5)
    }

    fn along_listed_links(&self, route: &mut Route, from: End, to: End) -> Option<()> {
        let node = self.seat.node;
        let ways = node.wiring()?.ways(node.ranks, &node.faults);
        ways.way(from, to)?;
        let first = route.links.len();
        ways.links(from, to).try_for_each(|link| self.cross(route, link, 1.0))?;
        route.links[first..].reverse();
        Some(())
    }

    fn to_neighbour(&self, route: &mut Route, theirs: u32) -> Option<()> {
        let Seat { node, place: ours, .. } = self.seat;
        let (from, to) = (End::Place(ours), End::Place(theirs));
        match node.fabric {
            Fabric::Switch(_) => self.through(route, [from, End::Switch, to])?,
            Fabric::Mesh(_) => self.cross(route, (from, to), 1.0)?,
            Fabric::Listed(_) => self.along_listed_links(route, from, to)?,
            Fabric::SharedMemory { latency_us } => route.latency_us += latency_us,
        }
        match node.group_of(ours).zip(node.group_of(theirs)) {
            Some((ours, theirs)) if ours != theirs => {
                self.through(route, [End::Group(ours), End::Root, End::Group(theirs)])
            }
            _ => Some(()),
        }
    }

    /// The rail or NIC that the rank uses.
    fn port(&self) -> Option<End> {
        let Seat { node, place, .. } = self.seat;
        let nic = || node.wiring()?.ways(node.ranks, &node.faults).nics[place as usize];
        node.rail_of(place).map(End::Rail).or_else(nic)
    }

    fn by_network(&self, route: &mut Route, is_leaving: bool) -> Option<()> {
        let oriented = |inner, outer| if is_leaving { (inner, outer) } else { (outer, inner) };
        let port = self.port()?;
        if let End::Named(_) = port {
            let (from, to) = oriented(End::Place(self.seat.place), port);
            self.along_listed_links(route, from, to)?;
        }
        self.cross(route, oriented(port, End::Network), 0.5)
    }
}

impl Topology {
    pub(crate) fn node_of(&self, rank: Rank) -> u32 {
        self.seat(rank).number
    }

    pub(crate) fn place_of(&self, rank: Rank) -> Rank {
        Rank(self.seat(rank).place)
    }

    fn passage(&self, rank: Rank) -> Passage<'_> {
        let seat = self.seat(rank);
        Passage { seat, first_rank: rank.0 - seat.place }
    }

    /// The memory that `rank` works in.
    pub(crate) fn memory_of(&self, rank: Rank) -> Link {
        let Passage { seat, first_rank } = self.passage(rank);
        let is_shared = matches!(seat.node.fabric, Fabric::SharedMemory { .. });
        let from = if is_shared { End::Root } else { End::Place(seat.place) };
        Link { first_rank, from, to: End::Memory }
    }

    /// The link by which `rank` sends to other nodes, if it can.
    pub(crate) fn port_of(&self, rank: Rank) -> Option<(Link, Bandwidth)> {
        let mut route = Route::default();
        self.passage(rank).by_network(&mut route, true)?;
        route.links.pop()
    }

    /// The way between two different ranks, or an error that says where `from` can send instead.
    pub(crate) fn route(&self, from: Rank, to: Rank) -> Result<Route, Error> {
        self.find_route(from, to).ok_or_else(|| {
            let Passage { seat, first_rank } = self.passage(from);
            let neighbours = (first_rank..).take(seat.node.ranks).map(Rank);
            let reached =
                neighbours.filter(|&it| it != from && self.find_route(from, it).is_some());
            no_link(from, to, &Vec::from_iter(reached))
        })
    }

    pub(super) fn find_route(&self, from: Rank, to: Rank) -> Option<Route> {
        let (ours, theirs, mut route) = (self.passage(from), self.passage(to), Route::default());
        if ours.first_rank == theirs.first_rank {
            ours.to_neighbour(&mut route, theirs.seat.place)?;
        } else {
            ours.by_network(&mut route, true)?;
            theirs.by_network(&mut route, false)?;
        }
        Some(route)
    }

    /// What it leaves, and what it enters.
    pub(crate) fn ends_of(&self, link: Link) -> [Vertex; 2] {
        let Seat { node, number, .. } = self.seat(Rank(link.first_rank));
        [link.from, link.to].map(|end| {
            let (kind, name) = match end {
                End::Place(place) => (
                    VertexKind::Rank(link.first_rank + place),
                    (link.first_rank + place).to_string(),
                ),
                End::Switch => (VertexKind::Switch, "switch".into()),
                End::Group(group) => (VertexKind::Switch, format!("group{group}")),
                End::Root => (VertexKind::Switch, "root".into()),
                End::Memory => (VertexKind::Switch, "memory".into()),
                End::Rail(rail) => (VertexKind::Nic, format!("rail{rail}")),
                End::Network => (VertexKind::Network, "network".into()),
                End::Named(at) => {
                    let name = node.wiring().and_then(|it| it.names().nth(at as usize));
                    let is_nic = node.wiring().is_some_and(|it| it.nic(end).is_some());
                    let kind = if is_nic { VertexKind::Nic } else { VertexKind::Switch };
                    (kind, name.unwrap_or_default().into())
                }
            };
            Vertex { node: (end != End::Network).then_some(number), kind, name }
        })
    }

    pub(crate) fn name_of(&self, link: Link) -> String {
        let Seat { node, number, .. } = self.seat(Rank(link.first_rank));
        let way = if link.from < link.to { "out of" } else { "into" };
        let [from, to] = self.ends_of(link).map(|end| match end.kind {
            VertexKind::Rank(rank) => format!("rank {rank}"),
            _ => end.name,
        });
        let inner = if link.from < link.to { &from } else { &to };
        match (link.from.min(link.to), link.from.max(link.to)) {
            (End::Place(_), End::Memory) => format!("{inner}'s memory"),
            (_, End::Memory) => format!("node {number}'s memory"),
            (_, End::Switch) => format!("the link {way} {inner}"),
            (End::Group(group), _) => {
                let size = node.uplinks.map_or(0, |(size, _)| size as u32);
                format!("the uplink {way} rank {}'s group", link.first_rank + group * size)
            }
            (End::Rail(rail), _) => format!("rail {rail} {way} node {number}"),
            (_, End::Network) => format!("{inner} {way} node {number}"),
            (End::Place(_), _) => format!("the link from {from} to {to}"),
            _ => format!("the link from {from} to {to} in node {number}"),
        }
    }
}
