//! Selection on GPUs: what was chosen is what runs, and on every rank.

use anyhow::{Result, anyhow, ensure};
use ringsmith::prelude::*;
use ringsmith::selection::{Algorithm, Description, Kind};
use ringsmith::{Cuda, Options, algorithms};

use super::calls::{COLLECTIVES, Trial, shares};
use super::job::{ensure_holds, fifo};
use crate::rig::Rig;

fn chosen(comm: &CudaCommunicator, collective: Collective, count: usize) -> Result<String> {
    let explanation = comm.explain(&comm.request::<u32>(collective, count))?;
    Ok(explanation.chosen()?.to_owned())
}

/// Each rank has its own placement and options that selection does not see. Ranks that chose
/// differently would fail to agree.
pub(super) fn is_the_same_on_every_rank(comm: CudaCommunicator, rig: &Rig) -> Result<()> {
    let options = [fifo(), Options::new()].map(|options| options.with_threads(32 << comm.rank()));
    let counts: &[usize] = if rig.small { &[5, 4200] } else { &[5, 4200, 300_000, 3_000_000] };
    for &count in counts {
        for collective in [Collective::AllReduce, Collective::ReduceScatter] {
            let trial = Trial { in_place: comm.rank() == 1, ..Trial::new(collective, count, 0) };
            options.iter().try_for_each(|options| trial.check(&comm, options))?;
        }
    }
    Ok(())
}

/// Adds the outer ranks first.
#[collective(AllReduce, ranks = 3)]
fn outer_first(p: &Program) {
    let sum = p.input(0, 0).copy_to(p.output(0, 0)).reduce(p.input(2, 0)).reduce(p.input(1, 0));
    sum.copy_to(p.output(1, 0));
    sum.copy_to(p.output(2, 0));
}

/// Only its order of additions keeps the 1 in every element on every rank.
pub(super) fn registered_plan_runs(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let input = comm.stream().clone_htod(&[[1e9_f32, 1.0, -1e9][comm.rank()]; 96])?;
    let mut output = input.try_clone()?;
    comm.all_reduce(&input, &mut output, ReduceOp::Sum)?;
    ensure!(
        ensure_holds(&comm, &output, &[1.0; 96]).is_err(),
        "the built-in adds in the same order"
    );

    let mut algorithms = comm.algorithms()?;
    algorithms.register(outer_first::plan(3)?.clone())?;
    comm.set_algorithms(algorithms)?;
    ensure!(chosen(&comm, Collective::AllReduce, 96)? == "outer_first", "it is not chosen");
    let explanation = comm.explain(&comm.request::<f32>(Collective::AllReduce, 96))?;
    let passed_over = |(name, reason): (&str, &str)| {
        name == "allreduce_ring" && reason.contains("another was chosen")
    };
    ensure!(explanation.reasons().any(passed_over), "{explanation}");
    comm.all_reduce(&input, &mut output, ReduceOp::Sum)?;
    ensure_holds(&comm, &output, &[1.0; 96])
}

/// A range is of a rank's larger buffer, and includes both its ends.
pub(super) fn range_edges(comm: CudaCommunicator, _: &Rig) -> Result<()> {
    let (least, most) = (64, 256);
    let mut collection = comm.algorithms()?;
    for collective in COLLECTIVES {
        let built_in = algorithms::ALL.iter().find(|known| known.collective() == collective);
        let built_in = *built_in.ok_or_else(|| anyhow!("no {collective}"))?;
        let mut description = Description::new("ranged", Kind::Dsl, collective);
        description.byte_range = least as u64..=most as u64;
        collection.register_on_demand(description, move |request| {
            Algorithm::<Cuda>::build(&built_in, request)
        })?;
    }
    comm.set_algorithms(collection)?;
    for collective in COLLECTIVES {
        let (inputs, outputs) = shares(collective, comm.ranks());
        let [least, most] =
            [least, most].map(|bytes| bytes / size_of::<u32>() / inputs.max(outputs));
        for (count, fits) in [(least - 1, false), (least, true), (most, true), (most + 1, false)] {
            let name = chosen(&comm, collective, count)?;
            ensure!((name == "ranged") == fits, "{collective} of {count} takes {name}");
        }
        Trial::new(collective, most, 0).check(&comm, &Options::new().with_algorithm("ranged"))?;
    }
    Ok(())
}
