//! Picks a built-in plan for a call, from facts that are the same on every rank.
//!
//! The thresholds are from sweeps on two CPU cores, and with all ranks on one H200.

use ringsmith_compiler::internal::Choices;
use ringsmith_compiler::{Collective, DslAlgorithm, Error, Plan, Protocol};
use ringsmith_library as library;

/// Where the ranks run.
#[derive(Clone, Copy, Debug)]
pub enum Machine {
    /// On CPU threads.
    Host,
    /// On GPUs that can keep this many full-sized blocks of each rank resident.
    Cuda {
        /// How many blocks each rank can have before they must shrink to fit.
        block_budget: usize,
    },
}

/// A plan for `bytes` in each rank's larger buffer. Instances and protocol in `choices` stand.
pub fn select(
    machine: Machine,
    collective: Collective,
    ranks: usize,
    choices: &Choices,
    bytes: usize,
) -> Result<Plan, Error> {
    let variant = algorithm(machine, collective, ranks, bytes)?.with(ranks).choose(choices.clone());
    let plan = variant.plan().cloned().or_else(|_| variant.compile())?;
    let Some((instances, protocol)) = tuning(machine, &plan, bytes, choices.max_blocks) else {
        return Ok(plan);
    };
    plan.with_instances(choices.instances.unwrap_or(instances))?
        .with_protocol(choices.protocol.unwrap_or(protocol))
}

/// The instances and protocol for a built-in's plan, where they make a difference.
pub(crate) fn tuning(
    machine: Machine,
    plan: &Plan,
    bytes: usize,
    max_blocks: Option<usize>,
) -> Option<(usize, Protocol)> {
    let Machine::Cuda { block_budget } = machine else { return None };
    let chunk_bytes = bytes / plan.executable().shape.buffer_chunks();
    let budget = max_blocks.map_or(block_budget, |most| most.min(block_budget));
    let most = (budget / plan.executable().blocks_per_rank()).clamp(1, 256);
    // LL wins while each thread has one vector to move, and each block a multiprocessor. Every
    // count of instances needs its own tables, so they are powers of two, or the most that fit.
    let most_for_ll = (most / 2).max(1);
    Some(match chunk_bytes.div_ceil(8 << 10).max(1) {
        wanted if wanted <= most_for_ll => {
            (wanted.next_power_of_two().min(most_for_ll), Protocol::LL)
        }
        _ => ((chunk_bytes / (16 << 10)).next_power_of_two().min(most), Protocol::Simple),
    })
}

pub(crate) fn algorithm(
    machine: Machine,
    collective: Collective,
    ranks: usize,
    bytes: usize,
) -> Result<DslAlgorithm, Error> {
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
        Collective::Broadcast => library::broadcast_chain::algorithm(),
        Collective::Reduce => library::reduce_chain::algorithm(),
        Collective::Gather => library::gather_direct::algorithm(),
        Collective::Scatter => library::scatter_direct::algorithm(),
        other => return Err(Error::invalid(format!("no built-in algorithm implements {other}"))),
    })
}
