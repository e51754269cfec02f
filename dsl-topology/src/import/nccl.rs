//! Hosts from NCCL's and RCCL's topology XML.
//!
//! A dump has a `gpu` with a `rank` for each GPU of a job. The partial files that clouds ship have
//! none, and there a `pci`'s class is all that shows a GPU or a NIC.

use std::collections::BTreeMap;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Text;

use super::elements::{self, Element, Kind};
use super::host::{End, Host, MAX_CPUS, MAX_GPUS, MAX_NICS, Port, SwitchKind};
use super::pci::{BusId, Class};
use super::speeds::{self, Architecture, Processor};

/// The hosts that have GPUs, in the order of their ranks. `xml` is a part of `text`.
pub(super) fn read(text: Text<'_>, xml: &str) -> Result<Vec<Host>, Error> {
    let elements = elements::read(text, xml)?;
    let is_partial = !elements.iter().any(|it| it.kind == Kind::Gpu && it.get("rank").is_some());
    let lists_ports = elements.iter().any(|it| it.kind == Kind::Net);
    let document = Document { text, elements: &elements, is_partial, lists_ports };
    let mut found = Vec::new();
    for members in document.members_by_host() {
        let gpus = document.gpus(&members)?;
        if !gpus.is_empty() {
            found.push((gpus, members));
        }
    }
    if found.is_empty() {
        return Err(text
            .malformed(elements.first().map_or(0, |it| it.offset), "the file describes no GPUs")
            .with_hint("run a job with NCCL_TOPO_DUMP_FILE set, and use the file that it writes"));
    }
    found.sort_by_key(|(gpus, _)| gpus.first().map(|gpu| gpu.rank));
    let (mut hosts, mut next_rank) = (Vec::new(), 0..);
    for (gpus, members) in &found {
        let mut host = Builder::build(document, gpus, members)?;
        let moved = gpus.iter().zip(&mut next_rank).filter(|(gpu, rank)| gpu.rank != Some(*rank));
        if moved.count() > 0 && !is_partial {
            host.note("Ranks are renumbered, in their order, so that each host's are consecutive.");
        }
        if found.len() > 1 && host.switches_of(SwitchKind::NvSwitch).next().is_some() {
            host.note("Left out: any NVLinks between hosts.");
        }
        hosts.push(host);
    }
    Ok(hosts)
}

#[derive(Clone, Copy)]
struct Document<'a> {
    text: Text<'a>,
    elements: &'a [Element],
    is_partial: bool,
    /// If so, a NIC without ports is one that the job could not use.
    lists_ports: bool,
}

struct FoundGpu<'a> {
    rank: Option<u32>,
    bus_id: Option<BusId>,
    /// The index of its `pci`.
    pci: usize,
    /// Its `gpu`, which a partial file may lack.
    element: Option<&'a Element>,
}

impl<'a> Document<'a> {
    fn refuse(self, index: usize, reason: impl std::fmt::Display) -> Error {
        self.text.malformed(self.elements[index].offset, reason)
    }

    fn children(self, index: usize, kind: Kind) -> impl Iterator<Item = &'a Element> {
        let children = self.elements[index].children.iter().map(move |&it| &self.elements[it]);
        children.filter(move |child| child.kind == kind)
    }

    fn is_pci_of(self, index: usize, class: Class) -> bool {
        let element = &self.elements[index];
        element.kind == Kind::Pci && element.get("class").map(Class::parse) == Some(class)
    }

    /// The indices of each host's elements. Whatever follows a `cpu`, up to the next, is inside it.
    fn members_by_host(self) -> Vec<Vec<usize>> {
        let (mut hosts, mut hash) = (BTreeMap::<_, Vec<_>>::new(), None);
        for (index, element) in self.elements.iter().enumerate().skip(1) {
            if element.kind == Kind::Cpu {
                hash = element.get("host_hash");
            }
            hosts.entry(hash).or_default().push(index);
        }
        hosts.into_values().collect()
    }

    /// By rank, or in a partial file by bus id, which is how nvidia-smi numbers them.
    fn gpus(self, members: &[usize]) -> Result<Vec<FoundGpu<'a>>, Error> {
        let mut gpus: Vec<FoundGpu<'_>> = Vec::new();
        for &pci in members {
            let counts = |gpu: &&Element| self.is_partial || gpu.get("rank").is_some();
            let mut inside = self.children(pci, Kind::Gpu).filter(counts);
            let element = inside.next();
            if element.is_none() && !(self.is_partial && self.is_pci_of(pci, Class::Gpu)) {
                continue;
            }
            let rank = element.map_or(Ok(None), |gpu| gpu.number(self.text, "rank"))?;
            let bus_id = self.elements[pci].get("busid").and_then(BusId::parse);
            if inside.next().is_some()
                || gpus.iter().any(|it| bus_id.is_some() && it.bus_id == bus_id)
            {
                return Err(
                    self.refuse(pci, "several ranks share a GPU, which cannot be described")
                );
            } else if let Some(rank) = rank.filter(|_| gpus.iter().any(|it| it.rank == rank)) {
                return Err(self.refuse(pci, format!("two GPUs have rank {rank}")));
            } else if gpus.len() == MAX_GPUS {
                return Err(self.refuse(pci, format!("a host has more than {MAX_GPUS} GPUs")));
            }
            gpus.push(FoundGpu { rank, bus_id, pci, element });
        }
        gpus.sort_by_key(|gpu| (gpu.rank, gpu.bus_id));
        Ok(gpus)
    }
}

struct Builder<'a> {
    document: Document<'a>,
    gpus: &'a [FoundGpu<'a>],
    host: Host,
    /// By the element's index, since real files repeat switches' bus ids.
    switches: BTreeMap<usize, End>,
}

impl<'a> Builder<'a> {
    fn build(
        document: Document<'a>,
        gpus: &'a [FoundGpu<'a>],
        members: &[usize],
    ) -> Result<Host, Error> {
        let elements = document.elements;
        let cpus = Vec::from_iter(members.iter().filter(|&&it| elements[it].kind == Kind::Cpu));
        if let Some(&&extra) = cpus.get(MAX_CPUS) {
            return Err(document.refuse(extra, format!("a host has more than {MAX_CPUS} CPUs")));
        }
        let label = |gpu: &FoundGpu<'_>| gpu.bus_id.map_or("a GPU".into(), |id| id.to_string());
        let host = Host::new(gpus.iter().map(label).collect());
        let mut builder = Self { document, gpus, host, switches: BTreeMap::new() };
        for (rank, gpu) in gpus.iter().enumerate() {
            builder.attach(End::Gpu(rank), gpu.pci);
            builder.add_gpu_links(End::Gpu(rank), gpu)?;
        }
        builder.add_nics(members)?;
        let mut host = builder.host;
        host.link_cpus(cpus.first().map_or(Processor::Unknown, |&&it| processor(&elements[it])));
        if document.is_partial {
            host.note("Assumed: ranks are in the order of bus ids, since the file gives none.");
            host.note("The file is partial, and may lack NVLinks. NCCL_TOPO_DUMP_FILE writes all.");
        }
        Ok(host)
    }

    /// Links `end`, which is the `pci` at `index`, to its parent.
    fn attach(&mut self, end: End, index: usize) {
        let pci = &self.document.elements[index];
        let parent = self.switch(pci.parent);
        let lane = pci.get("link_speed").and_then(speeds::pcie_lane);
        self.host.link_by_pcie(
            end,
            parent,
            lane,
            pci.get("link_width").and_then(speeds::pcie_lanes),
        );
    }

    /// A `cpu` or `pci` is added when something needs it, so one with nothing below is left out.
    fn switch(&mut self, index: usize) -> End {
        if let Some(&end) = self.switches.get(&index) {
            return end;
        }
        let element = &self.document.elements[index];
        let end = if element.kind == Kind::Cpu {
            let label = element.get("numaid").map(|id| format!("NUMA node {id}"));
            self.host.add_switch(SwitchKind::Cpu, label.unwrap_or_default())
        } else {
            // Parents first, so that the file lists the tree from the top.
            self.switch(element.parent);
            let end = self.host.add_switch(SwitchKind::Pcie, element.get("busid").unwrap_or(""));
            self.attach(end, index);
            end
        };
        self.switches.insert(index, end);
        end
    }

    fn cpu_above(&mut self, mut index: usize) -> End {
        while self.document.elements[index].kind == Kind::Pci {
            index = self.document.elements[index].parent;
        }
        self.switch(index)
    }

    fn add_gpu_links(&mut self, from: End, gpu: &FoundGpu<'_>) -> Result<(), Error> {
        let (Document { text, elements, .. }, Some(element)) = (self.document, gpu.element) else {
            return Ok(());
        };
        for link in element.children.iter().map(|&index| &elements[index]) {
            let count = f64::from(link.number(text, "count")?.unwrap_or(1));
            if link.kind == Kind::C2c {
                let Some(megabytes) = link.number(text, "bw")? else {
                    self.host.note("Left out: C2C links of unknown speed.");
                    continue;
                };
                let cpu = self.cpu_above(gpu.pci);
                self.host.link(from, cpu, count * f64::from(megabytes) / 1e3);
                continue;
            }
            let bandwidth = count * self.link_speed(element, link.kind)?;
            let target = link.get("target").and_then(BusId::parse);
            let peer = self.gpus.iter().position(|it| target.is_some() && it.bus_id == target);
            match (peer.map(End::Gpu), link.get("tclass").map_or(Class::Other, Class::parse)) {
                (Some(to), Class::Gpu | Class::Other) if to == from => {
                    self.host.note("Left out: links from a GPU to itself.");
                }
                // The peer lists the other direction.
                (Some(to), _) => self.host.link_one_way(from, to, bandwidth),
                (None, Class::Gpu) => self.host.note("Left out: links to GPUs that have no rank."),
                (None, Class::Cpu) => {
                    let cpu = self.cpu_above(gpu.pci);
                    self.host.link(from, cpu, bandwidth);
                }
                (None, Class::Nic | Class::Other) => {
                    let switch = self.host.nvswitch();
                    self.host.link(from, switch, bandwidth);
                }
            }
        }
        Ok(())
    }

    /// Of one `nvlink` or `xgmi` of this `gpu`.
    fn link_speed(&mut self, gpu: &Element, link: Kind) -> Result<f64, Error> {
        // In RCCL's files `sm` counts compute units.
        let architecture = if link == Kind::Xgmi {
            gpu.get("gcn").and_then(gfx).map(|gfx| Architecture::Amd { gfx })
        } else {
            let sm = gpu.number(self.document.text, "sm")?;
            sm.map(|compute_capability| Architecture::Nvidia { compute_capability })
        };
        Ok(architecture.map(Architecture::link).unwrap_or_else(|| {
            let assumed = speeds::USUAL_NVLINK;
            self.host.note(format!("Assumed: {assumed} GB/s for each link of an unknown GPU."));
            assumed
        }))
    }

    fn add_nics(&mut self, members: &[usize]) -> Result<(), Error> {
        let document = self.document;
        // Virtual NICs come last, once it is known whether there are real ones.
        let (cpus, others): (Vec<usize>, Vec<usize>) =
            members.iter().partition(|&&index| document.elements[index].kind == Kind::Cpu);
        for index in others {
            let ports = self.ports(index);
            if !ports.is_empty() {
                self.check_room_for_nic(index)?;
                let nic = self.host.add_nic(ports);
                self.attach(nic, index);
            }
        }
        let has_real_nics = !self.host.nics.is_empty();
        for index in cpus {
            if has_real_nics && document.children(index, Kind::Nic).next().is_some() {
                self.host.note("Left out: virtual NICs, since there are real ones.");
                continue;
            }
            for port in self.ports(index) {
                self.check_room_for_nic(index)?;
                let cpu = self.switch(index);
                self.host.add_virtual_nic(vec![port], cpu);
            }
        }
        Ok(())
    }

    fn check_room_for_nic(&self, index: usize) -> Result<(), Error> {
        if self.host.nics.len() < MAX_NICS {
            return Ok(());
        }
        Err(self.document.refuse(index, format!("a host has more than {MAX_NICS} NICs")))
    }

    /// Those directly below a `pci` or `cpu`. Their `dev` is no guide: real files repeat it.
    fn ports(&mut self, index: usize) -> Vec<Port> {
        let (document, mut ports) = (self.document, Vec::new());
        for net in document.children(index, Kind::Nic).flat_map(|nic| &nic.children) {
            let net = &document.elements[*net];
            let megabits = net.get("speed").and_then(|speed| speed.parse().ok());
            let names = Vec::from_iter(net.get("name").map(String::from));
            ports.push(Port { names, bandwidth: self.host.port_bandwidth(megabits) });
        }
        if !document.lists_ports && document.is_pci_of(index, Class::Nic) {
            let bandwidth = speeds::ASSUMED_NIC;
            self.host.note(format!("Assumed: NICs without ports have {} Gb/s.", bandwidth * 8.0));
            let names = Vec::from_iter(document.elements[index].get("busid").map(String::from));
            ports.push(Port { names, bandwidth });
        }
        ports
    }
}

/// From `908`, `gfx942` or `gfx90a:sramecc+:xnack-`.
fn gfx(gcn: &str) -> Option<u32> {
    match gcn.trim_start_matches("gfx").split(':').next()? {
        // Older files have only decimal digits.
        "910" => Some(0x90a),
        digits => u32::from_str_radix(digits, 16).ok(),
    }
}

fn processor(cpu: &Element) -> Processor {
    let number = |name| cpu.get(name).and_then(|value| value.parse().ok()).unwrap_or(0);
    match (cpu.get("arch").unwrap_or(""), cpu.get("vendor").unwrap_or("")) {
        (_, "GenuineIntel") => {
            Processor::Intel { family: number("familyid"), model: number("modelid") }
        }
        (_, "AuthenticAMD") => Processor::Amd,
        ("ppc64" | "ppc64le", _) => Processor::Power,
        ("arm64" | "aarch64", _) => Processor::Arm,
        _ => Processor::Unknown,
    }
}
