//! Derives the [direct form](crate::ir::direct) of a verified plan. The verifier then judges it in turn.
//!
//! 1. [`flow`] runs the plan on symbols, and keeps only where each value is made and where it goes.
//! 2. [`route`] turns that into passes, as few as the plan's own connections allow.
//! 3. [`schedule`] puts the passes in stages, and their values in memory.
//! 4. [`signals`] orders the stages of different ranks.

mod flow;
mod rewrite;
mod route;
mod schedule;
mod signals;

use crate::executable::Executable;
use crate::ir::Draft;
use crate::ir::direct::DirectDraft;
use crate::ir::rounding::Precision;
use crate::parse::parse_by_name;
use crate::{Error, ErrorKind, Lowering};
use flow::Flow;
use route::{Pushes, Routes};

/// Of the chunks that a plan's steps move, times its ranks: every stage has a clock of all ranks.
const MAX_WORK: usize = 1 << 24;

parse_by_name!(Lowering, "lowering");

/// `plan` must have been verified, and `executable` be made from it. If it `only_reads`, no rank
/// writes the buffers of another.
pub(crate) fn derive(
    plan: &Draft,
    (executable, precision): (&Executable, Precision),
    lowering: Lowering,
    only_reads: bool,
) -> Result<DirectDraft, Error> {
    check_size(plan)?;
    let flow = Flow::of(plan, executable, precision);
    let route = |pushes| Routes::of(&flow, lowering, pushes);
    let routes = match only_reads || lowering == Lowering::Packets {
        true => route(Pushes::Nothing),
        // Pulling suits a scatter, pushing a gather, and some of each a broadcast.
        false => [Pushes::Everything, Pushes::WhileLighter]
            .into_iter()
            .map(route)
            .fold(route(Pushes::Sums), |best, next| {
                std::cmp::min_by_key(best, next, Routes::heaviest_load)
            }),
    };
    Ok(schedule::finish(&flow, routes, lowering))
}

/// How many chunks it handles.
pub(crate) fn size(plan: &Draft) -> usize {
    let steps = plan.blocks().flat_map(|(.., block)| &block.steps);
    let moved: usize =
        steps.map(|step| step.count as usize * step.action.reads().count().max(1)).sum();
    moved.max(plan.shape.ranks() * plan.shape.output_chunks())
}

pub(crate) fn size_limit(ranks: usize) -> usize {
    MAX_WORK / ranks.max(16)
}

fn check_size(plan: &Draft) -> Result<(), Error> {
    let (chunks, most) = (size(plan), size_limit(plan.shape.ranks()));
    if chunks <= most {
        return Ok(());
    }
    let message = format!(
        "`{}` has no direct form: it handles {chunks} chunks, and the limit on {} ranks is {most}",
        plan.name,
        plan.shape.ranks(),
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}
