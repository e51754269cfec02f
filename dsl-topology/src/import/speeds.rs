//! The bandwidths of links, in GB/s each way. They are peaks, as the presets' are, where the peak
//! is known; NCCL's own figures are about a quarter lower.

/// PCIe 4.0 × 16, for a source that has no speeds.
pub(super) const ASSUMED_PCIE: f64 = 32.0;
/// 200 Gb/s, for a source that shows a NIC's place and nothing of its ports.
pub(super) const ASSUMED_NIC: f64 = 25.0;
/// For CPUs of an unknown make.
pub(super) const ASSUMED_BETWEEN_CPUS: f64 = 16.0;
/// 10 Gb/s, for a port that does not report its speed, as NCCL counts it.
pub(super) const ASSUMED_PORT: f64 = 1.25;
/// One NVLink of a V100, an A100 or an H100.
pub(super) const USUAL_NVLINK: f64 = 25.0;

/// A GPU's generation, which sets the speed of its links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// With NVLinks.
    Nvidia {
        /// Ten times the major version, plus the minor: 90 for an H100.
        compute_capability: u32,
    },
    /// With xGMI links.
    Amd {
        /// The target's name as a hexadecimal number: `0x90a` for `gfx90a`.
        gfx: u32,
    },
}

impl Architecture {
    /// Of one NVLink or xGMI link.
    pub(super) fn link(self) -> f64 {
        match self {
            Self::Nvidia { compute_capability: ..70 } => 20.0,
            Self::Nvidia { compute_capability: 86 } => 14.0,
            Self::Nvidia { compute_capability: 70..100 } => USUAL_NVLINK,
            Self::Nvidia { compute_capability: 100.. } => 50.0,
            Self::Amd { gfx: 0x90a } => 50.0,
            Self::Amd { gfx: 0x940..=0x95f } => 64.0,
            // RCCL counts these as half of an MI300X's.
            Self::Amd { gfx: _ } => 32.0,
        }
    }
}

/// Of one PCIe lane, from a text such as `16 GT/s` or `16.0 GT/s PCIe`.
pub(super) fn pcie_lane(speed: &str) -> Option<f64> {
    let transfers: f64 = speed.split_once("GT/s")?.0.trim().parse().ok()?;
    // The first two generations spend ten bits on a byte.
    let bits = if transfers < 8.0 { 10.0 } else { 8.0 };
    (2.5..=128.0).contains(&transfers).then_some(transfers / bits)
}

pub(super) fn pcie_lanes(width: &str) -> Option<u32> {
    width.trim().parse().ok().filter(|lanes| (1..=32).contains(lanes))
}

/// Of a PCIe link, and a note if either figure had to be assumed.
pub(super) fn pcie(lane: Option<f64>, lanes: Option<u32>) -> (f64, Option<&'static str>) {
    let note = "Assumed: PCIe links of unknown speed have 8 GT/s, and of unknown width 16 lanes.";
    let bandwidth = lane.unwrap_or(1.0) * f64::from(lanes.unwrap_or(16));
    (bandwidth, (lane.is_none() || lanes.is_none()).then_some(note))
}

/// Of a network port that reports `megabits` a second, if that can be believed.
pub(super) fn port(megabits: f64) -> Option<f64> {
    // No port has 10 Tb/s: some drivers count in kilobits.
    let megabits = if megabits >= 1e7 { megabits / 1e3 } else { megabits };
    (1.0..1e7).contains(&megabits).then_some(megabits / 8e3)
}

#[derive(Clone, Copy)]
pub(super) enum Processor {
    Intel { family: u32, model: u32 },
    Amd,
    Power,
    Arm,
    Unknown,
}

impl Processor {
    /// Between two NUMA nodes. GPUs get far less than the peak there, so these are NCCL's figures.
    pub(super) fn link(self) -> f64 {
        match self {
            Self::Intel { family: 6, model: 207.. } => 40.0,
            Self::Intel { family: 6, model: 143.. } => 22.0,
            Self::Intel { family: 6, model: 85.. } => 10.0,
            Self::Intel { .. } | Self::Arm => 6.0,
            Self::Amd => 16.0,
            Self::Power => 32.0,
            Self::Unknown => ASSUMED_BETWEEN_CPUS,
        }
    }
}
