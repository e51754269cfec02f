//! One host as a graph, whatever it was read from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::speeds::{self, Processor};

/// A topology file lists links among at most so many ranks of a node.
pub(super) const MAX_GPUS: usize = 128;
pub(super) const MAX_NICS: usize = 256;
/// Every pair of them has a link.
pub(super) const MAX_CPUS: usize = 64;

/// A host's GPUs, switches and NICs, and the links between them.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// What the source calls each rank's GPU.
    pub(super) gpus: Vec<String>,
    pub(super) switches: Vec<Switch>,
    pub(super) nics: Vec<Nic>,
    /// GB/s from one end to the other.
    pub(super) links: BTreeMap<(End, End), f64>,
    /// What was assumed or left out.
    pub(super) notes: BTreeSet<String>,
}

/// An index into one of a host's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum End {
    Gpu(usize),
    Nic(usize),
    Switch(usize),
}

#[derive(Clone, Debug)]
pub(super) struct Switch {
    pub(super) kind: SwitchKind,
    /// What the source calls it, if anything.
    pub(super) label: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SwitchKind {
    Cpu,
    Pcie,
    NvSwitch,
}

/// A card. Its ports share its PCIe link, so they count as one NIC.
#[derive(Clone, Debug)]
pub(super) struct Nic {
    pub(super) ports: Vec<Port>,
}

#[derive(Clone, Debug)]
pub(super) struct Port {
    /// The system's names for it: an RDMA device may also be a network interface.
    pub(super) names: Vec<String>,
    pub(super) bandwidth: f64,
}

impl Nic {
    pub(super) fn bandwidth(&self) -> f64 {
        self.ports.iter().map(|port| port.bandwidth).sum()
    }
}

impl Host {
    pub(super) fn new(gpus: Vec<String>) -> Self {
        Self { gpus, ..Self::default() }
    }

    pub(super) fn note(&mut self, note: impl Into<String>) {
        self.notes.insert(note.into());
    }

    pub(super) fn add_switch(&mut self, kind: SwitchKind, label: impl Into<String>) -> End {
        self.switches.push(Switch { kind, label: label.into() });
        End::Switch(self.switches.len() - 1)
    }

    /// All of a host's NVSwitches count as one.
    pub(super) fn nvswitch(&mut self) -> End {
        let known = self.switches_of(SwitchKind::NvSwitch).next();
        known.unwrap_or_else(|| self.add_switch(SwitchKind::NvSwitch, ""))
    }

    pub(super) fn switches_of(&self, kind: SwitchKind) -> impl Iterator<Item = End> {
        let switches = self.switches.iter().enumerate();
        switches.filter(move |(_, it)| it.kind == kind).map(|(index, _)| End::Switch(index))
    }

    pub(super) fn add_nic(&mut self, ports: Vec<Port>) -> End {
        self.nics.push(Nic { ports });
        End::Nic(self.nics.len() - 1)
    }

    /// A NIC that is not on PCI has no link of its own to limit it.
    pub(super) fn add_virtual_nic(&mut self, ports: Vec<Port>, cpu: End) {
        let bandwidth = ports.iter().map(|port| port.bandwidth).sum();
        let nic = self.add_nic(ports);
        self.link(nic, cpu, bandwidth);
    }

    /// The bandwidth of a port that reports `megabits` a second, or nothing.
    pub(super) fn port_bandwidth(&mut self, megabits: Option<f64>) -> f64 {
        megabits.and_then(speeds::port).unwrap_or_else(|| {
            self.note("Assumed: network ports of unknown speed have 10 Gb/s.");
            speeds::ASSUMED_PORT
        })
    }

    /// Parallel links add up.
    pub(super) fn link_one_way(&mut self, from: End, to: End, bandwidth: f64) {
        if from != to && bandwidth > 0.0 {
            *self.links.entry((from, to)).or_default() += bandwidth;
        }
    }

    pub(super) fn link(&mut self, a: End, b: End, bandwidth: f64) {
        self.link_one_way(a, b, bandwidth);
        self.link_one_way(b, a, bandwidth);
    }

    pub(super) fn link_by_pcie(&mut self, a: End, b: End, lane: Option<f64>, lanes: Option<u32>) {
        let (bandwidth, note) = speeds::pcie(lane, lanes);
        self.notes.extend(note.map(String::from));
        self.link(a, b, bandwidth);
    }

    /// Gives each pair of CPUs a link. Call it once, when all are known.
    pub(super) fn link_cpus(&mut self, processor: Processor) {
        let (cpus, bandwidth) =
            (Vec::from_iter(self.switches_of(SwitchKind::Cpu)), processor.link());
        for (index, &a) in cpus.iter().enumerate() {
            cpus[..index].iter().for_each(|&b| self.link(a, b, bandwidth));
        }
        if cpus.len() > 1 {
            self.note(format!("Assumed: {bandwidth} GB/s between CPUs."));
        }
    }

    /// The system's names for the NICs that suit this rank best: those that give it the most
    /// bandwidth, and of them the nearest. Empty if there is no such rank, or no NIC.
    ///
    /// A port that is both an RDMA device and a network interface has both names, in that order.
    pub fn nearest_nics(&self, rank: usize) -> Vec<String> {
        let paths = self.paths_from(End::Gpu(rank));
        let rated = Vec::from_iter(self.nics.iter().enumerate().filter_map(|(index, nic)| {
            let path = paths.get(&End::Nic(index))?;
            Some(((path.bandwidth.min(nic.bandwidth()), Reverse(path.links)), nic))
        }));
        let best = rated.iter().map(|it| it.0).reduce(|a, b| if b > a { b } else { a });
        let mut names = Vec::new();
        for (_, nic) in rated.iter().filter(|it| Some(it.0) == best) {
            let fastest = nic.ports.iter().map(|port| port.bandwidth).fold(0.0, f64::max);
            let ports = nic.ports.iter().filter(|port| port.bandwidth == fastest);
            names.extend(ports.flat_map(|port| port.names.iter().cloned()));
        }
        names
    }

    /// To each end, the widest of the paths with the fewest links. Only switches forward.
    fn paths_from(&self, start: End) -> BTreeMap<End, Path> {
        let mut paths = BTreeMap::from([(start, Path { links: 0, bandwidth: f64::INFINITY })]);
        for links in 1.. {
            let reached = paths.len();
            for (&(from, to), &bandwidth) in &self.links {
                let forwards = from == start || matches!(from, End::Switch(_));
                let Some(before) = paths.get(&from).filter(|it| forwards && it.links == links - 1)
                else {
                    continue;
                };
                let bandwidth = bandwidth.min(before.bandwidth);
                let path = paths.entry(to).or_insert(Path { links, bandwidth });
                if path.links == links {
                    path.bandwidth = path.bandwidth.max(bandwidth);
                }
            }
            if paths.len() == reached {
                break;
            }
        }
        paths
    }
}

struct Path {
    links: usize,
    bandwidth: f64,
}
