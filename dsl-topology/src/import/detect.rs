//! The host that this process runs on, from its GPUs' own account and from sysfs.

use std::collections::BTreeMap;
use std::path::Path;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::quoted;

use super::host::{End, Host, MAX_GPUS, MAX_NICS, Port, SwitchKind};
use super::pci::{BusId, Class};
use super::speeds::Architecture;
use super::sysfs::{self, Device, Interface};

/// What a GPU's driver says of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// Such as `0000:3b:00.0`, in either case and with a domain of any length.
    pub bus_id: String,
    /// Its generation.
    pub architecture: Architecture,
    /// The bus id at the far end of each active NVLink or xGMI link, once for each link. One that
    /// is empty, or is no device of the host, counts as an NVSwitch.
    pub links: Vec<String>,
}

/// Describes the host whose sysfs is at `sysfs`, usually `/sys`. Rank `i` has `gpus[i]`.
///
/// What sysfs does not show is assumed, and comments in the description say so. Fails if there are
/// no GPUs or more than 128, or if a bus id is malformed or appears twice.
pub fn describe_host(sysfs: &Path, gpus: &[Gpu]) -> Result<Host, Error> {
    let ids = bus_ids(gpus)?;
    let host = Host::new(ids.iter().map(BusId::to_string).collect());
    let mut builder = Builder { sysfs, host, cpus: BTreeMap::new(), switches: BTreeMap::new() };
    for (rank, (gpu, &id)) in gpus.iter().zip(&ids).enumerate() {
        builder.add_gpu(End::Gpu(rank), id, gpu, &ids);
    }
    builder.add_nics();
    builder.host.link_cpus(sysfs::processor(sysfs));
    Ok(builder.host)
}

fn bus_ids(gpus: &[Gpu]) -> Result<Vec<BusId>, Error> {
    if !(1..=MAX_GPUS).contains(&gpus.len()) {
        let reason = format!("a host must have from 1 to {MAX_GPUS} GPUs, not {}", gpus.len());
        return Err(Error::invalid(reason));
    }
    let mut ids = Vec::new();
    for (rank, Gpu { bus_id, .. }) in gpus.iter().enumerate() {
        let id = BusId::parse(bus_id)
            .ok_or_else(|| Error::invalid(format!("{} is not a PCI bus id", quoted(bus_id))))?;
        if let Some(first) = ids.iter().position(|&earlier| earlier == id) {
            return Err(Error::invalid(format!("ranks {first} and {rank} share the GPU at {id}")));
        }
        ids.push(id);
    }
    Ok(ids)
}

struct Builder<'a> {
    sysfs: &'a Path,
    host: Host,
    /// By NUMA node.
    cpus: BTreeMap<u32, End>,
    switches: BTreeMap<BusId, End>,
}

impl Builder<'_> {
    /// A device with no NUMA node counts as on the first.
    fn cpu(&mut self, device: Option<&Device>) -> End {
        let node = device.and_then(Device::numa_node).unwrap_or(0);
        let add = || self.host.add_switch(SwitchKind::Cpu, format!("NUMA node {node}"));
        *self.cpus.entry(node).or_insert_with(add)
    }

    /// Links `end`, which is `device`, to what is above it, and that in turn up to a CPU.
    fn attach(&mut self, end: End, device: &Device) {
        let parent = match device.switch() {
            Some(switch) => self.switch(&switch),
            None => self.cpu(Some(device)),
        };
        let (lane, lanes) = device.link();
        self.host.link_by_pcie(end, parent, lane, lanes);
    }

    fn switch(&mut self, device: &Device) -> End {
        if let Some(&end) = self.switches.get(&device.id) {
            return end;
        }
        let end = self.host.add_switch(SwitchKind::Pcie, device.id.to_string());
        self.switches.insert(device.id, end);
        self.attach(end, device);
        end
    }

    fn add_gpu(&mut self, from: End, id: BusId, gpu: &Gpu, ranks: &[BusId]) {
        let device = Device::find(self.sysfs, id);
        if let Some(device) = &device {
            self.attach(from, device);
        } else {
            self.host.note("Assumed: GPUs that sysfs does not show are on the first CPU.");
            let cpu = self.cpu(None);
            self.host.link_by_pcie(from, cpu, None, None);
        }
        let bandwidth = gpu.architecture.link();
        for target in gpu.links.iter().map(|target| BusId::parse(target)) {
            if let Some(peer) = ranks.iter().position(|&id| Some(id) == target) {
                // The peer lists the other direction.
                self.host.link_one_way(from, End::Gpu(peer), bandwidth);
                continue;
            }
            let class = target.and_then(|id| Device::find(self.sysfs, id)?.class());
            let to = match (gpu.architecture, class.map_or(Class::Other, |it| Class::parse(&it))) {
                // A GPU that has no rank forwards nothing, and xGMI has no switches.
                (Architecture::Amd { .. }, _) | (Architecture::Nvidia { .. }, Class::Gpu) => {
                    continue;
                }
                (Architecture::Nvidia { .. }, Class::Cpu) => self.cpu(device.as_ref()),
                (Architecture::Nvidia { .. }, Class::Nic | Class::Other) => self.host.nvswitch(),
            };
            self.host.link(from, to, bandwidth);
        }
    }

    fn add_nics(&mut self) {
        let interfaces = sysfs::interfaces(self.sysfs);
        let mut cards = BTreeMap::<BusId, Vec<(&Device, &Interface)>>::new();
        for interface in &interfaces {
            if let Some(device) = &interface.device {
                cards.entry(device.id.card()).or_default().push((device, interface));
            }
        }
        for card in cards.values().take(MAX_NICS) {
            let ports = self.ports(card);
            let nic = self.host.add_nic(ports);
            self.attach(nic, card[0].0);
        }
        // Bridges, bonds and tunnels only lead to the real NICs, unless a container hides those.
        if cards.is_empty() {
            for Interface { name, megabits, .. } in interfaces.into_iter().take(MAX_NICS) {
                let port =
                    Port { names: vec![name], bandwidth: self.host.port_bandwidth(megabits) };
                let cpu = self.cpu(None);
                self.host.add_virtual_nic(vec![port], cpu);
            }
        }
    }

    /// An interface on an RDMA device's PCI function is the same wire, and only adds a name.
    fn ports(&mut self, card: &[(&Device, &Interface)]) -> Vec<Port> {
        let (mut ports, mut rdma) = (Vec::<Port>::new(), BTreeMap::<BusId, usize>::new());
        for (device, Interface { name, is_rdma, megabits, .. }) in card {
            if let Some(&index) = rdma.get(&device.id) {
                ports[index].names.push(name.clone());
                continue;
            }
            if *is_rdma {
                rdma.insert(device.id, ports.len());
            }
            let bandwidth = self.host.port_bandwidth(*megabits);
            ports.push(Port { names: vec![name.clone()], bandwidth });
        }
        ports
    }
}
