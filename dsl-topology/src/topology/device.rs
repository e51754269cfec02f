//! Speeds, and what work costs at a rank.

use ringsmith_compiler::internal::Tuning;

#[derive(Clone, Copy, Debug)]
pub(super) struct Speed {
    pub(super) bandwidth: Bandwidth,
    pub(super) latency_us: f64,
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
    pub(super) fn from_gbs(gbs: f64) -> Self {
        Self { us_per_byte: 1e-3 / gbs }
    }

    pub(crate) fn bytes_per_us(self) -> f64 {
        self.us_per_byte.recip()
    }
}
