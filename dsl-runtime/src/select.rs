//! Picks a built-in plan for a call, from facts that are the same on every rank.
//!
//! The thresholds are from sweeps on two CPU cores, and with all ranks on one H200.

use ringsmith_compiler::{Algorithm, Collective, Error, Plan, Protocol};
use ringsmith_library as library;

/// Where the ranks run.
#[derive(Clone, Copy, Debug)]
pub enum Machine {
    /// On CPU threads.
    Host,
    /// On GPUs that can keep this many full-sized blocks of each rank resident.
    Cuda {
        /// See [`CudaGroup::block_budget`](crate::CudaGroup::block_budget).
        block_budget: usize,
    },
}

/// A plan for `bytes` in each rank's larger buffer.
pub fn select(
    machine: Machine,
    collective: Collective,
    ranks: usize,
    in_place: bool,
    bytes: usize,
) -> Result<Plan, Error> {
    let variant = algorithm(machine, collective, ranks, bytes)?.with(ranks).in_place(in_place);
    let plan = variant.plan().cloned().or_else(|_| variant.compile())?;
    let Machine::Cuda { block_budget } = machine else { return Ok(plan) };

    let chunk_bytes = bytes / plan.executable().shape.buffer_chunks();
    let most = (block_budget / plan.blocks_per_rank().max(1)).clamp(1, 256);
    // LL wins while each thread has one vector to move, and each block a multiprocessor.
    let (protocol, instances) = match chunk_bytes.div_ceil(8 << 10).max(1) {
        instances if instances <= (most / 2).max(1) => (Protocol::LL, instances),
        _ => (Protocol::Simple, (chunk_bytes / (16 << 10)).clamp(1, most)),
    };
    plan.with_instances(instances)?.with_protocol(protocol)
}

fn algorithm(
    machine: Machine,
    collective: Collective,
    ranks: usize,
    bytes: usize,
) -> Result<Algorithm, Error> {
    let (oneshot_up_to, allpairs_up_to) = match machine {
        Machine::Host if ranks == 2 => (usize::MAX, 0),
        Machine::Host => (4 << 10, 256 << 10),
        // Both need a block for each peer.
        Machine::Cuda { block_budget } if block_budget < ranks => (0, 0),
        Machine::Cuda { .. } if ranks == 2 => (2 << 20, 0),
        Machine::Cuda { .. } => (16 << 10, 1 << 20),
    };
    Ok(match collective {
        Collective::AllReduce if bytes <= oneshot_up_to => library::allreduce_oneshot::algorithm(),
        Collective::AllReduce if bytes <= allpairs_up_to => {
            library::allreduce_allpairs::algorithm()
        }
        Collective::AllReduce => library::allreduce_ring::algorithm(),
        Collective::AllGather => library::allgather_ring::algorithm(),
        Collective::ReduceScatter => library::reducescatter_ring::algorithm(),
        Collective::AllToAll => library::alltoall_direct::algorithm(),
        other => return Err(Error::invalid(format!("no built-in algorithm implements {other}"))),
    })
}
