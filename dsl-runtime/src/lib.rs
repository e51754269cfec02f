//! Ringsmith's host and CUDA backends. Users depend on the `ringsmith` crate.

mod cache;
mod call;
mod cuda;
mod element;
mod failure;
mod host;
mod layout;
mod measure;
mod problem;
mod select;

pub use cuda::{CudaBuffer, CudaBufferMut, CudaGroup, CudaOp, PreMulSumOnDevice};
pub use element::{Element, ReduceOp};
pub use failure::AbortHandle;
pub use host::HostGroup;
pub use {cudarc, float8, half};

/// What Ringsmith's own tools need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::call::Sequence;
    pub use crate::layout::Tuning;
    pub use crate::measure::{Group, Measurement, median_time, upload};
    pub use crate::problem::{Problem, Sample, op_for};
    pub use crate::select::{Machine, select};
    pub use ringsmith_compiler::{DataType, Error};
}
