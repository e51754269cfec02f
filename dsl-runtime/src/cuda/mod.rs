//! The CUDA backend: one cooperative grid on each GPU runs all of a process's ranks there.
//!
//! From the bottom up: [`driver`], then [`device`] and [`memory`], then plans that are [`prepared`]
//! for FIFOs or in their [`direct`] form, and on top a [`group`] or a [`comm`]unicator. Above the
//! driver, `unsafe` passes on one promise: a launch's addresses are of buffers that are on loan.

mod buffer;
mod comm;
mod device;
mod direct;
mod driver;
mod group;
mod launch;
mod memory;
mod prepared;
mod registered;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use buffer::{CudaBuffer, CudaBufferMut, CudaOp, PreMulSumOnDevice};
pub use comm::{Cuda, CudaCommunicator, CudaWindow};
pub use group::CudaGroup;
pub use registered::CudaRegistered;

use ringsmith_compiler::internal::Tuning;

const DEFAULT_TUNING: Tuning = Tuning::CUDA;

/// A panic that leaves one of these half changed also ends the job, so nothing is launched from it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
