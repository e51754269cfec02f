//! Extends what was proved for one pass of each pipeline to any number of passes.
//!
//! All pipelines have the same windows, and a pass touches only its own. If every signal of a pass
//! is taken in the same pass, each window is ordered as the one pass was. It remains to show that
//! no pipeline has to end before another can start on which it depends.

use rustc_hash::{FxHashMap, FxHashSet};

use super::document::Windows;
use super::program::{Action, Program};
use super::report::Report;
use super::run::{Meeting, Obstacle, Trace};
use crate::Error;

/// The kernel counts passes in 16 bits.
const MAX_PASSES: u64 = u16::MAX as u64;

pub(super) fn check(
    program: &Program,
    windows: Windows,
    trace: &mut Trace<'_>,
    report: &mut Report,
) -> Result<(), Error> {
    let Some(first) = program.blocks.iter().flatten().find_map(|step| step.pipeline) else {
        return Ok(());
    };
    let (unit, chunks) = (u64::from(windows.unit_size.0), u64::from(windows.num_chunks.0));
    if !unit.is_multiple_of(16) {
        report.doubt(&[first], "its `unit_size` is not a multiple of 16");
    } else if program.layout.chunk_bytes[1].saturating_mul(chunks).div_ceil(unit) > MAX_PASSES {
        let reason = "`max_message_size` allows it more passes than the executor can count";
        report.doubt(&[first], reason);
    }
    check_partners(program, &trace.meetings, report);
    let credits = credits(program, report);
    check_progress(&credits, trace, report)
}

/// At each counter or barrier, a pipeline must always meet the same one.
fn check_partners(program: &Program, meetings: &[Meeting], report: &mut Report) {
    let mut partners = FxHashMap::default();
    for &Meeting { at, ops, pipelines } in meetings {
        for (own, other) in [(0, 1), (1, 0)] {
            let block = match at {
                Obstacle::Counter(counter) if program.counters[counter] != 0 => continue,
                Obstacle::Barrier { .. } => report.operations[ops[other]].at.block,
                Obstacle::Counter(_) | Obstacle::Packet(_) => 0,
            };
            let Some(pipeline) = pipelines[own] else { continue };
            let partner = *partners.entry((at, own, pipeline, block)).or_insert(pipelines[other]);
            if partner.is_none() || partner != pipelines[other] {
                let name = report.name_of(ops[other]);
                let reason = format!("it meets {name}, which is not repeated in step with it");
                report.doubt(&[ops[own], ops[other]], reason);
            }
        }
    }
}

/// A semaphore that starts above 0 lets one pipeline run ahead of another, but only so far. Gives
/// the pipelines that hold back each such one.
fn credits(program: &Program, report: &mut Report) -> FxHashMap<usize, Vec<usize>> {
    let mut users = std::collections::BTreeMap::<_, [Vec<_>; 2]>::new();
    for step in program.blocks.iter().flatten() {
        let (via, side) = match step.action {
            Action::Signal(via) => (via, 0),
            Action::Wait(via) => (via, 1),
            _ => continue,
        };
        if program.counters[via.counter] != 0 {
            users.entry(via.counter).or_default()[side].push(step);
        }
    }
    let mut credits = FxHashMap::<_, Vec<_>>::default();
    for sides in users.values() {
        let Some(repeated) = sides.iter().flatten().find(|it| it.pipeline.is_some()) else {
            continue;
        };
        let only = sides.each_ref().map(|steps| {
            let first = steps.first()?.pipeline;
            first.filter(|_| steps.iter().all(|step| step.pipeline == first))
        });
        match only {
            [Some(giver), Some(taker)] => credits.entry(taker).or_default().push(giver),
            _ => {
                let reason = "its semaphore starts above 0, and is not used by just two pipelines";
                report.doubt(&[repeated.op], reason);
            }
        }
    }
    credits
}

/// Looks back from each pipeline's start, taking any pipeline on the way as a whole.
fn check_progress(
    credits: &FxHashMap<usize, Vec<usize>>,
    trace: &mut Trace<'_>,
    report: &mut Report,
) -> Result<(), Error> {
    let operations = &report.operations;
    let previous = |op: usize| (operations[op].at.index > 0).then(|| op - 1);
    let head = |op: usize| op - operations[op].at.inner.map_or(0, |inner| inner as usize + 1);
    let mut partners = FxHashMap::<_, Vec<_>>::default();
    // Those at a barrier wait for each other, and only one of the two ways is in the report.
    for (op, operation) in operations.iter().enumerate().filter(|(_, it)| it.name == "barrier") {
        operation.after.iter().for_each(|&last| partners.entry(last).or_default().push(op));
    }
    let pipelines = (0..operations.len()).filter(|&op| operations[op].name == "pipeline");
    let mut circular = None;
    for pipeline in pipelines {
        let (mut pending, mut seen) = (Vec::from_iter(previous(pipeline)), FxHashSet::default());
        while let Some(first) = pending.pop().map(head) {
            trace.graph.budget.spend(8)?;
            if !seen.insert(first) {
                continue;
            }
            let body =
                (first + 1..operations.len()).take_while(|&op| operations[op].at.inner.is_some());
            for op in body.chain([first]) {
                pending.extend(
                    operations[op].after.iter().chain(partners.get(&op).into_iter().flatten()),
                );
            }
            pending
                .extend(credits.get(&first).into_iter().flatten().copied().chain(previous(first)));
        }
        if seen.contains(&pipeline) {
            circular = Some(pipeline);
            break;
        }
    }
    if let Some(pipeline) = circular {
        let reason =
            "it starts only after a pipeline that may wait for it, given more than one pass";
        report.doubt(&[pipeline], reason);
    }
    Ok(())
}
