//! A machine: which ranks can reach which, over what, and what work costs at a rank.

mod file;
mod limits;
mod machine;
mod route;

use std::collections::BTreeMap;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{MAX_RANKS, Rank, Tuning, quoted};

pub use machine::{Cluster, Gpus, Machine, Sound};
pub use route::Link;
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

/// Identical nodes of consecutive ranks. A plan takes the first ranks, as many as it has.
#[derive(Clone, Debug)]
pub struct Topology {
    ranks_per_node: usize,
    /// Without a limit, rails join as many as a plan needs.
    most_nodes: Option<usize>,
    fabric: Fabric,
    /// Groups of this many ranks, each with one link to the rest of its node.
    uplinks: Option<(usize, Speed)>,
    /// How many links each node has to the network.
    rails: Option<(usize, Speed)>,
    pub(crate) device: Device,
}

/// What joins the ranks of a node.
#[derive(Clone, Debug)]
enum Fabric {
    /// Each rank has one link in each direction, which all its transfers share.
    Switch(Speed),
    /// Each pair has a link of its own in each direction.
    Mesh(Speed),
    /// Only these, from one place in a node to another.
    Links(BTreeMap<(Rank, Rank), Speed>),
    /// The ranks are on one GPU or one host, and share its memory.
    SharedMemory { latency_us: f64 },
}

#[derive(Clone, Copy, Debug)]
struct Speed {
    bandwidth: Bandwidth,
    latency_us: f64,
}

/// In one direction. The default has no limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bandwidth {
    pub(crate) us_per_byte: f64,
}

/// What work costs at a rank. By default, nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Device {
    /// Once in a call.
    pub(crate) call_us: f64,
    /// Once for each piece that a step moves.
    pub(crate) step_us: f64,
    /// For a fence and the flags behind it.
    pub(crate) signal_us: f64,
    /// The loads and stores of one thread block, or of one core outside its caches.
    pub(crate) copy: Bandwidth,
    /// All loads and stores together.
    pub(crate) memory: Bandwidth,
    /// The most thread blocks that a GPU gives to a direct form. Each rank gets at least one.
    pub(crate) blocks: usize,
    /// Unless it is the backend's own.
    pub(crate) tuning: Option<Tuning>,
    /// Set if ranks are threads.
    pub(crate) cpu: Option<Cpu>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Cpu {
    /// On each node.
    pub(crate) cores: usize,
    /// For a core to go from one rank to the next.
    pub(crate) yield_us: f64,
    /// A core's loads and stores of what another core has just had.
    pub(crate) crossing: Bandwidth,
    pub(crate) core_cache: Cache,
    pub(crate) shared_cache: Cache,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cache {
    pub(crate) bytes: f64,
    /// For one core.
    pub(crate) bandwidth: Bandwidth,
}

impl Bandwidth {
    fn from_gbs(gbs: f64) -> Self {
        Self { us_per_byte: 1e-3 / gbs }
    }

    pub(crate) fn bytes_per_us(self) -> f64 {
        self.us_per_byte.recip()
    }
}

impl Topology {
    /// The names that [`preset`](Self::preset) takes.
    pub fn preset_names() -> impl ExactSizeIterator<Item = &'static str> {
        PRESETS.into_iter().map(|(name, _)| name)
    }

    /// A built-in topology.
    pub fn preset(name: &str) -> Result<Self, Error> {
        let Some((_, text)) = PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
        else {
            let names = Vec::from_iter(Self::preset_names()).join(", ");
            return Err(Error::invalid(format!(
                "unknown preset {}: use one of {names}",
                quoted(name)
            )));
        };
        Self::parse(text)
    }

    /// The host backend, with `ranks` threads or processes on `cores` cores.
    pub fn host(ranks: usize, cores: usize) -> Result<Self, Error> {
        let [ranks, cores] = [ranks, cores].map(|count| count.clamp(1, MAX_RANKS));
        let mut topology = Self { ranks_per_node: ranks, ..Self::preset("host")? };
        topology.device.cpu.get_or_insert_default().cores = cores;
        Ok(topology)
    }

    /// How many consecutive ranks each node has.
    pub fn ranks_per_node(&self) -> usize {
        self.ranks_per_node
    }

    /// Whether ranks are threads of the host backend.
    pub fn is_host(&self) -> bool {
        self.device.cpu.is_some()
    }

    /// Those of each node, if ranks are threads. Otherwise each rank counts as having its own.
    pub fn cores_per_node(&self) -> usize {
        self.device.cpu.as_ref().map_or(self.ranks_per_node, |cpu| cpu.cores)
    }

    /// How many ranks take turns on the busiest core of a full node.
    pub fn ranks_per_core(&self) -> usize {
        self.ranks_per_node.div_ceil(self.cores_per_node())
    }

    /// How long that core takes to go past all its other ranks, in µs.
    pub fn turn_us(&self) -> f64 {
        let yield_us = self.device.cpu.as_ref().map_or(0.0, |cpu| cpu.yield_us);
        (self.ranks_per_core() - 1) as f64 * yield_us
    }

    /// Whether the first `ranks` are all on one GPU.
    pub(crate) fn is_one_gpu(&self, ranks: usize) -> bool {
        let shares = matches!(self.fabric, Fabric::SharedMemory { .. });
        shares && !self.is_host() && ranks <= self.ranks_per_node
    }

    pub(crate) fn check_ranks(&self, ranks: usize) -> Result<(), Error> {
        let nodes = if self.rails.is_some() { self.most_nodes } else { Some(1) };
        match nodes.map(|nodes| nodes * self.ranks_per_node) {
            Some(most) if most < ranks => Err(Error::invalid(format!(
                "the plan has {ranks} ranks, but the topology has only {most}"
            ))),
            _ => Ok(()),
        }
    }
}
