//! Which pairs of ranks a plan may connect. Through a switch any pair can, but each peer costs two blocks.

use std::ops::Range;

use ringsmith_compiler::Collective;
use ringsmith_compiler::internal::{Rank, Shape};

use crate::topology::{Connection, Graph, Topology};

/// Through a switch of more ranks than this, all pairs are too many to start with.
const MOST_NEIGHBOURS: usize = 16;

/// Each allows all that the one before does.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Reach {
    /// Links between two ranks, a ring through each node's switches, and rings along the rails.
    Rings,
    /// Any pair in a node.
    Nodes,
    /// Along the rails to every node.
    Rails,
    All,
}

/// Graphs on which the collective can be done, from the fewest connections to the most.
pub(super) struct Peers {
    /// There is at least one.
    pub(super) usual: Vec<Graph>,
    /// One peer through a switch leaves all the work to two blocks, so that is for when no more fit.
    pub(super) fewest: Vec<Graph>,
}

impl Peers {
    /// The collective must be possible on `graph`.
    pub(super) fn new(topology: &Topology, graph: &Graph, shape: Shape, max_blocks: usize) -> Self {
        let mut usual = by_reach(topology, graph);
        usual.retain(|graph| unconnected(graph, shape).is_none());
        let fits = |graph: &&Graph| 2 * graph.connections.len() <= max_blocks * graph.ranks;
        usual.truncate(usual.iter().take_while(fits).count().max(1));
        let is_switched = |it: &Connection| {
            it.links.len() != 1
                && topology.node_of(Rank(it.from as u32)) == topology.node_of(Rank(it.to as u32))
        };
        let has_ring = usual.len() > 1 && usual[0].connections.iter().any(is_switched);
        Self { fewest: usual.drain(..usize::from(has_ring)).collect(), usual }
    }
}

/// A rank whose data cannot get to another that needs it.
pub(super) fn unconnected(graph: &Graph, shape: Shape) -> Option<(usize, usize)> {
    let root = shape.root().index();
    let missed = |is_inward| graph.distances(root, is_inward).iter().position(Option::is_none);
    let outward = missed(false).filter(|_| shape.collective() != Collective::Reduce);
    let inward = missed(true).filter(|_| shape.collective() != Collective::Broadcast);
    outward.map(|rank| (root, rank)).or(inward.map(|rank| (rank, root)))
}

fn by_reach(topology: &Topology, graph: &Graph) -> Vec<Graph> {
    let nodes = Vec::from_iter(topology.nodes(graph.ranks));
    let has_port = |&rank: &usize| topology.port_of(Rank(rank as u32)).is_some();
    let ports =
        Vec::from_iter(nodes.iter().map(|node| Vec::from_iter(node.clone().filter(has_port))));
    let node_of = |rank: usize| nodes.partition_point(|node: &Range<usize>| node.end <= rank);
    let mut direct = vec![0; graph.ranks];
    graph.connections.iter().filter(|it| it.links.len() == 1).for_each(|it| direct[it.from] += 1);
    let has_many_peers = Vec::from_iter(direct.into_iter().map(|peers| peers > MOST_NEIGHBOURS));
    let reach = |&Connection { from, to, ref links, .. }: &Connection| {
        let (ours, theirs) = (node_of(from), node_of(to));
        if ours == theirs {
            let size = nodes[ours].len();
            let ahead = (to + size - from) % size;
            return match ahead == 1 || links.len() == 1 && !has_many_peers[from] {
                true => Reach::Rings,
                false if size <= MOST_NEIGHBOURS || ahead.is_power_of_two() => Reach::Nodes,
                false => Reach::Rails,
            };
        }
        // Nodes may differ in their ports, so each port goes with those that have the same part of the other's.
        let part = |node: usize, rank, of: usize| {
            let at = ports[node].partition_point(|&it| it < rank);
            at * ports[of].len()..(at + 1) * ports[of].len()
        };
        let (one, other) = (part(ours, from, theirs), part(theirs, to, ours));
        match one.start < other.end && other.start < one.end {
            true if (ours + 1) % nodes.len() == theirs => Reach::Rings,
            true => Reach::Rails,
            false => Reach::All,
        }
    };
    let levels = [Reach::Rings, Reach::Nodes, Reach::Rails, Reach::All];
    let mut choices = Vec::from(levels.map(|most| graph.with_only(|it| reach(it) <= most)));
    choices.dedup_by_key(|it| it.connections.len());
    choices
}
