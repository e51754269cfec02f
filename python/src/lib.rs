//! The extension module `ringsmith._native`: plans, and communicators that take addresses.
//!
//! It knows nothing of tensors. Whoever gives it an address vouches for that memory, as the raw entry
//! requires. The package's Python does so by keeping each call's tensors until the call has ended.

mod call;
mod cuda;
mod error;
mod host;
mod joining;
mod plan;
mod rank;
mod watchdog;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        call::Call,
        cuda::{CudaCommunicator, CudaMemory},
        error::{FaultyPlanError, PlanError},
        host::{HostCommunicator, HostMemory, Pending},
        joining::Invitation,
        plan::Plan,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `ringsmith` command, in a process that has no other thread.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        // SAFETY: only the command's script calls this, before anything can have started a thread.
        py.detach(|| unsafe { ringsmith_cli::main(arguments) })
    }
}
