//! AMD's GPUs and their xGMI links, from the tree that their kernel driver keeps in sysfs.

use std::collections::BTreeMap;
use std::path::Path;

use super::detect::Gpu;
use super::pci::BusId;
use super::speeds::Architecture;
use super::sysfs::{entries, read};

const XGMI: u64 = 11;
/// The driver also lists paths through other GPUs, with other weights.
const DIRECT_WEIGHTS: [u64; 3] = [13, 15, 41];
const MAX_PARALLEL_LINKS: u64 = 16;

/// The AMD GPUs of the host whose sysfs is at `sysfs`, in the driver's order. Empty if it has none.
pub fn pci_gpus(sysfs: &Path) -> Vec<Gpu> {
    let nodes = entries(&sysfs.join("class/kfd/kfd/topology/nodes"));
    let gpus = BTreeMap::from_iter(nodes.iter().filter_map(|(name, path)| {
        Some((name.parse::<u64>().ok()?, (path, Properties::of(path).gpu()?)))
    }));
    Vec::from_iter(gpus.values().map(|(path, gpu)| {
        let mut links = Vec::new();
        for (_, link) in entries(&path.join("io_links")) {
            let link = Properties::of(&link);
            if let Some((_, peer)) = link.get("node_to").and_then(|node| gpus.get(&node)) {
                links.extend((0..link.direct_links()).map(|_| peer.bus_id.clone()));
            }
        }
        Gpu { links, ..gpu.clone() }
    }))
}

/// Lines of a name and a number.
struct Properties(String);

impl Properties {
    fn of(directory: &Path) -> Self {
        Self(read(directory, "properties").unwrap_or_default())
    }

    fn get(&self, name: &str) -> Option<u64> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    /// Without its links. Nothing if the node is a CPU.
    fn gpu(&self) -> Option<Gpu> {
        self.get("simd_count").filter(|&count| count > 0)?;
        let [bus, slot] = u16::try_from(self.get("location_id")?).ok()?.to_be_bytes();
        let domain = self.get("domain").unwrap_or(0).try_into().ok()?;
        let bus_id = BusId { domain, bus, device: slot >> 3, function: slot & 7 }.to_string();
        // Two decimal digits for each part: 90010 is gfx90a.
        let version = u32::try_from(self.get("gfx_target_version").unwrap_or(0)).ok()?;
        let major = version / 10_000;
        let gfx =
            (major / 10) << 12 | (major % 10) << 8 | (version / 100 % 100) << 4 | (version % 100);
        Some(Gpu { bus_id, architecture: Architecture::Amd { gfx }, links: Vec::new() })
    }

    /// How many xGMI links an entry of `io_links` stands for.
    fn direct_links(&self) -> u64 {
        let is_direct = self.get("weight").is_some_and(|weight| DIRECT_WEIGHTS.contains(&weight));
        if self.get("type") != Some(XGMI) || !is_direct {
            return 0;
        }
        let bandwidths = self.get("max_bandwidth").zip(self.get("min_bandwidth"));
        let links = bandwidths.and_then(|(all, one)| all.checked_div(one));
        links.unwrap_or(1).clamp(1, MAX_PARALLEL_LINKS)
    }
}
