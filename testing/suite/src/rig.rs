//! What the cases and the benchmark run on.

use std::ffi::{CStr, c_char};
use std::process::Command;

use anyhow::Result;
use libloading::Library;
use ringsmith::CudaGroup;
use ringsmith::cudarc::driver::CudaContext;
use ringsmith_runtime::internal::Tuning;

use crate::compare::Backends;

/// Makes a few kilobytes many tiles and many laps of a FIFO, and gives a warp its main loop.
pub(crate) const TINY_FIFOS: Tuning = Tuning { fifo_bytes: 2048, fifo_tiles: 2 };

/// With 0, communicators do not check their methods when they are made.
pub const SELF_CHECK: &str = "RINGSMITH_SELF_CHECK";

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

/// On the executor: how many driver functions this thread has entered.
pub(crate) fn driver_calls() -> Result<u64> {
    // SAFETY: the driver is loaded already, and the executor exports a function of this type.
    unsafe { Ok(Library::new("libcuda.so")?.get::<extern "C" fn() -> u64>("ptx_exec_calls")?()) }
}

/// On the executor: how often any thread has entered one of these functions.
pub(crate) fn driver_calls_of(names: &[&CStr]) -> Result<u64> {
    // SAFETY: the driver is loaded already, and the executor's function takes a terminated name.
    unsafe {
        let library = Library::new("libcuda.so")?;
        let count =
            library.get::<unsafe extern "C" fn(*const c_char) -> u64>("ptx_exec_calls_of")?;
        Ok(names.iter().map(|name| count(name.as_ptr())).sum())
    }
}

/// The executor's clock stands still while any thread can run, so there the wait has to be for a
/// signal that `PTX_EXEC_MUTATE` has removed.
pub(crate) fn loses_signals() -> bool {
    std::env::var_os("PTX_EXEC_MUTATE").is_some()
}
