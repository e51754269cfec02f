//! Ringsmith's built-in algorithms, each written with `#[collective]`.

mod allgather;
mod allreduce;
mod alltoall;
mod reducescatter;

pub use allgather::allgather_ring;
pub use allreduce::{allreduce_allpairs, allreduce_oneshot, allreduce_ring};
pub use alltoall::alltoall_direct;
pub use reducescatter::reducescatter_ring;

use ringsmith_compiler::Algorithm;

/// Every built-in algorithm.
pub const ALL: &[Algorithm] = &[
    allreduce_ring::algorithm(),
    allreduce_allpairs::algorithm(),
    allreduce_oneshot::algorithm(),
    allgather_ring::algorithm(),
    reducescatter_ring::algorithm(),
    alltoall_direct::algorithm(),
];
