//! The cases for plans that keep accumulators in memory, or send them.

use anyhow::{Context, Result};
use ringsmith::algorithms::{allreduce_allpairs, allreduce_double_tree, allreduce_ring};
use ringsmith::float8::F8E4M3;
use ringsmith::half::{bf16, f16};
use ringsmith::prelude::*;
use ringsmith::{Lowering, Rounding};
use ringsmith_measure::Sample;

use crate::case::{Case, case};
use crate::compare::{Backends, Size};
use crate::plans;
use crate::rig::Rig;

pub(crate) fn cases() -> Vec<Case> {
    let ways = [
        (Lowering::Fifo, Protocol::Simple),
        (Lowering::Fifo, Protocol::LL),
        (Lowering::Direct, Protocol::Simple),
        (Lowering::Packets, Protocol::Simple),
    ];
    let cases_of = |way @ (lowering, protocol)| {
        [
            case(format!("wide/layouts/{lowering}/{protocol}"), move |rig| layouts(rig, way)),
            case(format!("wide/plans/{lowering}/{protocol}"), move |rig| unusual_plans(rig, way)),
        ]
    };
    ways.into_iter().flat_map(cases_of).collect()
}

fn compare<T: Sample>(
    backends: &mut Backends,
    plan: &Plan,
    op: ReduceOp<T>,
    vectors: usize,
) -> Result<()> {
    let count = plan.executable().shape.chunks() * vectors * 16 / size_of::<T>() + 1;
    [Size { count, skew: 0 }, Size { count: 37, skew: 1 }]
        .into_iter()
        .try_for_each(|size| backends.compare(plan, size, op))
}

/// Each way of cutting accumulators into limbs, in a tree whose forks add wide terms to each other.
fn layouts(rig: &Rig, (lowering, protocol): (Lowering, Protocol)) -> Result<()> {
    let backends = &mut rig.backends(4)?.lowered(lowering);
    let tree = allreduce_double_tree::with(4).in_place(true).protocol(protocol).compile()?;
    let (plan, vectors) =
        (&tree.with_rounding(Rounding::Results)?, if rig.small { 40 } else { 40_000 });
    compare(backends, plan, ReduceOp::PreMulSum(bf16::from_f32(0.7)), vectors)?;
    compare(backends, plan, ReduceOp::<F8E4M3>::Sum, vectors)?;
    compare(backends, plan, ReduceOp::<f32>::Avg, vectors)?;
    compare(backends, plan, ReduceOp::<f64>::Avg, vectors)?;
    compare(backends, plan, ReduceOp::<i64>::Avg, vectors)
}

fn unusual_plans(rig: &Rig, (lowering, protocol): (Lowering, Protocol)) -> Result<()> {
    // Through FIFOs a star's root has a block for each rank, and one GPU may not hold so many.
    let star_ranks = if lowering == Lowering::Fifo && rig.gpus == 1 { 8 } else { 19 };
    let plans = [
        // Partial means with divisors of 2 and 4, and runs of chunks that are rounded in part.
        allreduce_ring::compile(5)?,
        plans::halving_doubling::compile(4)?,
        plans::twin_sums::compile(4)?,
        allreduce_allpairs::plan(4)?.with_rounding(Rounding::Operations)?,
        // More terms than one step or pass takes.
        ringsmith::algorithms::reduce_star::compile(star_ranks)?,
    ];
    for plan in plans {
        let (backends, plan) =
            (&mut rig.backends(plan.ranks())?.lowered(lowering), plan.with_protocol(protocol)?);
        compare(backends, &plan, ReduceOp::<f16>::Avg, 33).context("mean")?;
        compare(backends, &plan, ReduceOp::<bf16>::Sum, 33).context("sum")?;
    }
    Ok(())
}
