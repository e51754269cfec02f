//! The built-in that rules give a call, and its plan.

use ringsmith_compiler::internal::Choices;
use ringsmith_compiler::{Collective, DslAlgorithm, Error, Lowering, Operator, Plan, Variant};
use ringsmith_library as library;

use super::load::Load;
use super::lowerings::lowering;
use super::machine::Machine;
use crate::candidate::Launch;

/// On one host, an algorithm keeps the nodes that its attribute gives it.
pub(crate) fn variant(algorithm: DslAlgorithm, ranks: usize, ranks_per_node: usize) -> Variant {
    let variant = algorithm.with(ranks);
    if ranks_per_node < ranks { variant.ranks_per_node(ranks_per_node) } else { variant }
}

/// The plan that was built with the crate, or else a new one.
pub(crate) fn plan_of(variant: &Variant) -> Result<Plan, Error> {
    variant.plan().cloned().or_else(|_| variant.compile())
}

/// What the rules for GPUs give `bytes` in each rank's larger buffer, whatever a tuning table says.
/// Instances and protocol in `choices` stand.
pub fn select(
    machine: Machine,
    collective: Collective,
    ranks: usize,
    choices: &Choices,
    bytes: usize,
    is_registered: bool,
    forced: Option<Lowering>,
) -> Result<Plan, Error> {
    let variant = algorithm(machine, collective, ranks, bytes, is_registered, forced)?
        .with(ranks)
        .choose(choices.clone());
    let plan = plan_of(&variant)?;
    let share_bytes = bytes / plan.input_shares().max(plan.output_shares());
    let load = Load::new(share_bytes, is_registered, Operator::Sum);
    let lowering = forced.map_or_else(|| lowering(machine, &plan, load, None), Ok)?;
    let Some(Launch { instances, protocol }) =
        tuning(machine, &plan, lowering, bytes, choices.max_blocks)
    else {
        return Ok(plan);
    };
    plan.with_instances(choices.instances.unwrap_or(instances))?
        .with_protocol(choices.protocol.unwrap_or(protocol))
}

/// The instances and protocol for a built-in's plan, where they make a difference.
pub(crate) fn tuning(
    machine: Machine,
    plan: &Plan,
    lowering: Lowering,
    bytes: usize,
    max_blocks: Option<usize>,
) -> Option<Launch> {
    match machine {
        Machine::Cuda(gpus) => {
            (lowering == Lowering::Fifo).then(|| gpus.tuning(plan, bytes, max_blocks))
        }
        Machine::Host { .. } => None,
    }
}

/// The built-in for a call on which the cost model has no opinion.
pub(crate) fn algorithm(
    machine: Machine,
    collective: Collective,
    ranks: usize,
    bytes: usize,
    is_registered: bool,
    forced: Option<Lowering>,
) -> Result<DslAlgorithm, Error> {
    let suited = match machine {
        Machine::Host { .. } => None,
        Machine::Cuda(gpus) => gpus.algorithm((collective, ranks, bytes), is_registered, forced),
    };
    if let Some(algorithm) = suited {
        return Ok(algorithm);
    }
    Ok(match collective {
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
