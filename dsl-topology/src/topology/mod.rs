//! A machine: which ranks can reach which, over what, and what work costs at a rank.

mod device;
mod file;
mod graph;
mod limits;
mod link;
mod machine;
mod node;
mod route;
mod wiring;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ringsmith_compiler::internal::{MAX_RANKS, Rank, quoted};
use ringsmith_compiler::{Collective, Error};

use device::Speed;
pub(crate) use device::{Bandwidth, Cache, Cpu, Device};
pub(crate) use graph::{Connection, Graph, MAX_GRAPH_RANKS};
use link::End;
pub(crate) use link::Link;
pub use link::{Vertex, VertexKind};
pub use machine::{Cluster, Gpus, Machine, Sound};
use node::{Fabric, Node};
pub(crate) use route::Route;

/// Each one's name and file.
const PRESETS: [(&str, &str); 6] = [
    ("dgx-a100", include_str!("presets/dgx-a100.txt")),
    ("dgx-h100", include_str!("presets/dgx-h100.txt")),
    ("mi300x", include_str!("presets/mi300x.txt")),
    ("pcie", include_str!("presets/pcie.txt")),
    ("one-gpu", include_str!("presets/one-gpu.txt")),
    ("host", include_str!("presets/host.txt")),
];

/// A machine's ranks, switches and NICs, and the links between them.
///
/// Each node has consecutive ranks. A plan takes the first ranks, as many as it has.
#[derive(Clone, Debug)]
pub struct Topology {
    /// There is at least one.
    sections: Vec<Section>,
    pub(crate) device: Device,
    /// Finding one can take a good part of a second.
    pub(crate) optima: Arc<Mutex<Optima>>,
}

/// By collective, ranks and root: the least time that the links need for each byte of a share.
pub(crate) type Optima = HashMap<(Collective, usize, Rank), f64>;

/// Consecutive nodes that are alike.
#[derive(Clone, Debug)]
struct Section {
    node: Node,
    first_rank: usize,
    first_node: usize,
    /// Only a topology's sole section can be without a limit.
    nodes: Option<usize>,
}

/// Where a rank is.
#[derive(Clone, Copy)]
struct Seat<'a> {
    node: &'a Node,
    /// Among all nodes.
    number: u32,
    place: u32,
}

impl Topology {
    /// The names that [`preset`](Self::preset) takes.
    pub fn preset_names() -> impl ExactSizeIterator<Item = &'static str> {
        PRESETS.into_iter().map(|(name, _)| name)
    }

    /// A built-in topology.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if there is none of that name.
    pub fn preset(name: &str) -> Result<Self, Error> {
        Self::parse(Self::preset_file(name)?)
    }

    /// The text of a built-in topology.
    #[doc(hidden)]
    pub fn preset_file(name: &str) -> Result<&'static str, Error> {
        let found = PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|&(_, text)| text).ok_or_else(|| {
            let names = Vec::from_iter(Self::preset_names()).join(", ");
            Error::invalid(format!("unknown preset {}: use one of {names}", quoted(name)))
        })
    }

    /// The host backend, with `ranks` threads or processes on `cores` cores.
    #[doc(hidden)]
    pub fn host(ranks: usize, cores: usize) -> Result<Self, Error> {
        let [ranks, cores] = [ranks, cores].map(|count| count.clamp(1, MAX_RANKS));
        let mut topology = Self::preset("host")?;
        topology.sections[0].node.ranks = ranks;
        topology.device.cpu.get_or_insert_default().cores = cores;
        Ok(topology)
    }

    /// How many ranks it has, unless it has as many nodes as a plan needs.
    pub fn ranks(&self) -> Option<usize> {
        self.sections.iter().map(|it| Some(it.nodes? * it.node.ranks)).sum()
    }

    /// Whether any of its nodes can stand for any other.
    #[doc(hidden)]
    pub fn has_like_nodes(&self) -> bool {
        self.sections.len() == 1
    }

    /// How many ranks its first node has.
    pub fn ranks_per_node(&self) -> usize {
        self.sections[0].node.ranks
    }

    /// The first `ranks`, node by node.
    #[doc(hidden)]
    pub fn nodes(&self, ranks: usize) -> impl Iterator<Item = Range<usize>> {
        let node_at = move |first: usize| {
            (first < ranks)
                .then(|| first..ranks.min(first + self.seat(Rank(first as u32)).node.ranks))
        };
        std::iter::successors(node_at(0), move |node| node_at(node.end))
    }

    /// Whether ranks are threads of the host backend.
    #[doc(hidden)]
    pub fn is_host(&self) -> bool {
        self.device.cpu.is_some()
    }

    /// The most thread blocks that a GPU holds, if the topology says.
    #[doc(hidden)]
    pub fn blocks(&self) -> Option<usize> {
        Some(self.device.blocks).filter(|&blocks| blocks > 0)
    }

    /// Those of each node, if ranks are threads. Otherwise each rank counts as having its own.
    #[doc(hidden)]
    pub fn cores_per_node(&self) -> usize {
        self.device.cpu.as_ref().map_or(self.ranks_per_node(), |cpu| cpu.cores)
    }

    /// How many ranks take turns on the busiest core of a full node.
    #[doc(hidden)]
    pub fn ranks_per_core(&self) -> usize {
        self.ranks_per_node().div_ceil(self.cores_per_node())
    }

    /// How long that core takes to go past all its other ranks, in µs.
    #[doc(hidden)]
    pub fn turn_us(&self) -> f64 {
        let yield_us = self.device.cpu.as_ref().map_or(0.0, |cpu| cpu.yield_us);
        (self.ranks_per_core() - 1) as f64 * yield_us
    }

    /// Whether the first `ranks` are all on one GPU.
    #[doc(hidden)]
    pub fn is_one_gpu(&self, ranks: usize) -> bool {
        let shares = matches!(self.sections[0].node.fabric, Fabric::SharedMemory { .. });
        shares && !self.is_host() && ranks <= self.ranks_per_node()
    }

    /// Fails if it has fewer.
    #[doc(hidden)]
    pub fn check_ranks(&self, ranks: usize) -> Result<(), Error> {
        match self.ranks() {
            Some(most) if most < ranks => Err(Error::invalid(format!(
                "the plan has {ranks} ranks, but the topology has only {most}"
            ))),
            _ => Ok(()),
        }
    }

    fn seat(&self, rank: Rank) -> Seat<'_> {
        let after = self.sections.partition_point(|it| it.first_rank <= rank.index());
        let Section { node, first_rank, first_node, .. } = &self.sections[after - 1];
        let offset = rank.index() - first_rank;
        let (number, place) = (first_node + offset / node.ranks, offset % node.ranks);
        Seat { node, number: number as u32, place: place as u32 }
    }
}
