//! An export must add in its plan's order, which only sums that round can show.

use anyhow::{Result, ensure};
use ringsmith::internal::Rank;
use ringsmith::{Collective, HostGroup, Operator, Plan, ReduceOp};
use ringsmith_measure::Problem;
use serde_json::Value;

use crate::machine::{self, Call};
use crate::{buffers, chunks_in_share, load};

/// Compares the bits of an `f64` sum with the host backend's.
pub(crate) fn check(plan: &Plan, document: &Value) -> Result<()> {
    if !matches!(
        plan.collective(),
        Collective::AllReduce | Collective::Reduce | Collective::ReduceScatter
    ) {
        return Ok(());
    }
    // An even number leaves the host backend no remainder.
    let chunk_words = 8;
    let count = chunks_in_share(plan, document)? * chunk_words;
    let mut problem = Problem::<f64>::new(plan, count, Operator::Sum, 0)?;
    let mut rng = fastrand::Rng::with_seed(0);
    problem.inputs.iter_mut().flatten().for_each(|value| *value = rng.f64().powi(3) - 0.25);
    let mut wanted = problem.outputs(plan.in_place())?;

    let bits = |values: &[f64]| Vec::from_iter(values.iter().map(|value| value.to_bits()));
    let arguments =
        |rank: usize| buffers(plan, rank, &bits(&problem.inputs[rank]), bits(&wanted[rank]), count);
    let add = |a, b| (f64::from_bits(a) + f64::from_bits(b)).to_bits();
    let mut calls = [Call { chunk_words, add, ranks: (0..plan.ranks()).map(arguments).collect() }];
    machine::run(&load(plan, document)?, &mut calls, 0)?;

    let mut group = HostGroup::new(plan.ranks())?;
    match plan.in_place() {
        true => group.run_in_place(plan, &mut wanted, ReduceOp::Sum),
        false => group.run(plan, &problem.inputs, &mut wanted, ReduceOp::Sum),
    }?;
    for (rank, (got, wanted)) in (0..).map(Rank).zip(calls[0].ranks.iter().zip(&wanted)) {
        let Some(start) = got.output.filter(|_| plan.executable().shape.has_output(rank)) else {
            continue;
        };
        let output = start..start + count;
        ensure!(
            got.memory[output.clone()] == bits(&wanted[output]),
            "rank {rank} rounds otherwise"
        );
    }
    Ok(())
}
