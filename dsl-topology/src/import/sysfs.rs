//! What Linux's sysfs says of devices. Containers and virtual machines hide any part of it, so
//! nothing here fails: it answers with less.

use std::fs;
use std::path::{Path, PathBuf};

use super::pci::BusId;
use super::speeds::{self, Processor};

pub(super) fn read(directory: &Path, file: &str) -> Option<String> {
    Some(fs::read_to_string(directory.join(file)).ok()?.trim().to_owned())
}

/// The names and paths in a directory, sorted so that `eth2` comes before `eth10`.
pub(super) fn entries(directory: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut entries = Vec::from_iter(
        entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))),
    );
    entries.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
    entries
}

/// A PCI function. Its directory lies inside those of the bridges above it.
#[derive(Clone)]
pub(super) struct Device {
    pub(super) id: BusId,
    path: PathBuf,
}

impl Device {
    pub(super) fn find(sysfs: &Path, id: BusId) -> Option<Self> {
        Self::at(&sysfs.join(format!("bus/pci/devices/{id}")).canonicalize().ok()?)
    }

    /// The one that `link` leads to or into: virtio's devices lie inside their PCI function.
    fn behind(link: &Path) -> Option<Self> {
        link.canonicalize().ok()?.ancestors().find_map(Self::at)
    }

    fn at(path: &Path) -> Option<Self> {
        Some(Self { id: BusId::parse(path.file_name()?.to_str()?)?, path: path.into() })
    }

    fn bridge(&self) -> Option<Self> {
        Self::at(self.path.parent()?)
    }

    /// A switch is two bridges, and is known by the upper. A bridge alone is a port of the CPU.
    pub(super) fn switch(&self) -> Option<Self> {
        self.bridge()?.bridge()
    }

    pub(super) fn class(&self) -> Option<String> {
        read(&self.path, "class")
    }

    pub(super) fn numa_node(&self) -> Option<u32> {
        read(&self.path, "numa_node")?.parse().ok()
    }

    /// A lane's bandwidth and the number of lanes that both ends of the link upwards can reach.
    /// The current ones are no guide, since an idle GPU slows its link.
    pub(super) fn link(&self) -> (Option<f64>, Option<u32>) {
        let bridge = self.bridge();
        let both = |file| bridge.iter().chain([self]).filter_map(move |end| read(&end.path, file));
        (
            both("max_link_speed").filter_map(|it| speeds::pcie_lane(&it)).reduce(f64::min),
            both("max_link_width").filter_map(|it| speeds::pcie_lanes(&it)).min(),
        )
    }
}

/// An RDMA device or a network interface that is up.
pub(super) struct Interface {
    pub(super) name: String,
    pub(super) is_rdma: bool,
    /// Nothing if it is virtual.
    pub(super) device: Option<Device>,
    pub(super) megabits: Option<f64>,
}

/// RDMA devices come first.
pub(super) fn interfaces(sysfs: &Path) -> Vec<Interface> {
    let mut interfaces = Vec::new();
    for (name, path) in entries(&sysfs.join("class/infiniband")) {
        let mut ports = entries(&path.join("ports"));
        ports.retain(|(_, port)| read(port, "state").is_none_or(|it| it.ends_with("ACTIVE")));
        // Such as `200 Gb/sec (4X HDR)`.
        let rate = |port| read(port, "rate")?.split(' ').next()?.parse::<f64>().ok();
        let gigabits: Option<f64> = ports.iter().map(|(_, port)| rate(port)).sum();
        if !ports.is_empty() {
            let (device, megabits) =
                (Device::behind(&path.join("device")), gigabits.map(|it| it * 1e3));
            interfaces.push(Interface { name, is_rdma: true, device, megabits });
        }
    }
    for (name, path) in entries(&sysfs.join("class/net")) {
        // Some drivers never report a state.
        let is_up = read(&path, "operstate").is_none_or(|it| it == "up" || it == "unknown");
        if is_up && name != "lo" && path.is_dir() {
            let device = Device::behind(&path.join("device"));
            let megabits = read(&path, "speed").and_then(|speed| speed.parse().ok());
            interfaces.push(Interface { name, is_rdma: false, device, megabits });
        }
    }
    interfaces
}

pub(super) fn processor(sysfs: &Path) -> Processor {
    // Such as `cpu:type:x86,ven0000fam0006mod008F:feature:…`.
    let alias = read(sysfs, "devices/system/cpu/modalias").unwrap_or_default();
    let field = |name| u32::from_str_radix(alias.split_once(name)?.1.get(..4)?, 16).ok();
    match (field(",ven"), field("fam"), field("mod")) {
        (Some(0), Some(family), Some(model)) => Processor::Intel { family, model },
        (Some(2), ..) => Processor::Amd,
        _ if alias.starts_with("cpu:type:aarch64") => Processor::Arm,
        _ => Processor::Unknown,
    }
}
