//! What the cases and the benchmark run on.

use std::process::Command;

use anyhow::Result;
use ringsmith::CudaGroup;
use ringsmith::cudarc::driver::CudaContext;
use ringsmith_runtime::internal::Tuning;

use crate::compare::Backends;

/// Makes a few kilobytes many tiles and many laps of a FIFO, and gives a warp its main loop.
pub(crate) const TINY_FIFOS: Tuning = Tuning { fifo_bytes: 2048, fifo_tiles: 2 };

/// What the cases run on.
#[derive(Clone, Debug)]
pub struct Rig {
    /// The name of device 0.
    pub name: String,
    /// The number of devices.
    pub gpus: usize,
    /// Whether to keep to sizes that the executor or a sanitizer gets through quickly.
    pub small: bool,
}

impl Rig {
    /// Asks the driver.
    pub fn find(small: bool) -> Result<Self> {
        let name = CudaGroup::new(1)?.device_names()[0].to_owned();
        let mut rig = Self { name, gpus: CudaContext::device_count()? as usize, small };
        rig.small |= !rig.is_hardware();
        Ok(rig)
    }

    /// False on the PTX executor.
    pub fn is_hardware(&self) -> bool {
        !self.name.contains("not a GPU")
    }

    /// This program again, to run one case.
    pub fn child(&self, case: &str) -> Result<Command> {
        let mut child = Command::new(std::env::current_exe()?);
        child.args(["--child", case]).args(self.small.then_some("--small"));
        Ok(child)
    }

    pub(crate) fn backends(&self, ranks: usize) -> Result<Backends> {
        Backends::new(ranks, self.gpus, Some(TINY_FIFOS))
    }
}

/// The executor's clock stands still while any thread can run, so there the wait has to be for a
/// signal that `PTX_EXEC_MUTATE` has removed.
pub(crate) fn loses_signals() -> bool {
    std::env::var_os("PTX_EXEC_MUTATE").is_some()
}
