//! Ringsmith's built-in algorithms, each written with `#[collective]`.

#![forbid(unsafe_code)]

mod allgather;
mod allreduce;
mod nodes;
mod rails;
mod rank_order;
mod reducescatter;
mod rooted;

pub use allgather::*;
pub use allreduce::*;
pub use nodes::*;
pub use rails::*;
pub use rank_order::*;
pub use reducescatter::*;
pub use rooted::*;

use ringsmith_compiler::DslAlgorithm;

/// Every built-in algorithm. A later release may add others anywhere, so find one by its name.
pub const ALL: &[DslAlgorithm] = &[
    allreduce_ring::algorithm(),
    allreduce_allpairs::algorithm(),
    allreduce_oneshot::algorithm(),
    allreduce_halving_doubling::algorithm(),
    allreduce_double_tree::algorithm(),
    allreduce_hierarchical::algorithm(),
    allreduce_star::algorithm(),
    allreduce_chain::algorithm(),
    allreduce_owner_first::algorithm(),
    allreduce_rail_rings::algorithm(),
    allgather_ring::algorithm(),
    allgather_allpairs::algorithm(),
    allgather_recursive_doubling::algorithm(),
    allgather_bruck::algorithm(),
    allgather_rail_rings::algorithm(),
    reducescatter_ring::algorithm(),
    reducescatter_allpairs::algorithm(),
    reducescatter_recursive_halving::algorithm(),
    reducescatter_chain::algorithm(),
    reducescatter_rail_rings::algorithm(),
    alltoall_direct::algorithm(),
    alltoall_two_step::algorithm(),
    alltoall_three_step::algorithm(),
    broadcast_chain::algorithm(),
    broadcast_binomial::algorithm(),
    broadcast_allpairs::algorithm(),
    broadcast_rail_chains::algorithm(),
    reduce_chain::algorithm(),
    reduce_binomial::algorithm(),
    reduce_star::algorithm(),
    reduce_allpairs::algorithm(),
    reduce_ordered_chain::algorithm(),
    reduce_rail_chains::algorithm(),
    gather_direct::algorithm(),
    scatter_direct::algorithm(),
];
