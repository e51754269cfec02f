//! Says why the blocks that never finish wait.

use rustc_hash::FxHashMap;

use super::cuts::Cutting;
use super::program::{Action, Program, Step, THREADS};
use super::report::{Report, Space};
use super::run::{Obstacle, Trace};
use crate::FindingKind;

const MAX_NAMED: usize = 16;

pub(super) fn explain(
    program: &Program,
    cutting: &Cutting,
    trace: &Trace<'_>,
    report: &mut Report,
) {
    let remaining = |block: usize| &program.blocks[block][trace.stops[block].0..];
    let stuck = (0..).zip(&trace.stops).filter_map(|(block, stop)| Some((block, stop.1?)));
    let is_raised = |counter: usize| trace.spare_signals[counter];
    if let Some(op) = stuck.clone().find_map(|(block, _)| overtaking(remaining(block), is_raised)) {
        return report.doubt(&[op], "the plan hangs unless this overtakes another thread's wait");
    }
    let mut suppliers = FxHashMap::default();
    for (block, obstacle) in stuck.clone() {
        for step in remaining(block) {
            let mut supply = |what| _ = suppliers.entry(what).or_insert(block);
            step.action
                .signalled()
                .into_iter()
                .for_each(|via| supply(Obstacle::Counter(via.counter)));
            if let Action::Barrier { id, .. } = step.action {
                let barrier = Obstacle::Barrier { rank: report.blocks[block].rank, id };
                if barrier != obstacle {
                    supply(barrier);
                }
            }
            let Some(nth) = step.action.moved() else { continue };
            let it = &report.operations[step.op].moves[nth];
            for place in it.to.iter().filter(|place| place.space == Space::Packets) {
                for (position, piece) in cutting.of(it) {
                    supply(Obstacle::Packet(trace.memory.number(place.plus(position), piece)));
                }
            }
        }
    }

    // Each walk ends at a wait that nothing answers, in a cycle, or where an earlier walk has been.
    let mut is_seen = vec![false; trace.stops.len()];
    for (first, _) in stuck {
        let (mut path, mut next) = (Vec::new(), Some(first));
        while let Some(block) = next.filter(|&block| !is_seen[block]) {
            is_seen[block] = true;
            path.push(remaining(block)[0].op);
            next = trace.stops[block].1.and_then(|obstacle| suppliers.get(&obstacle).copied());
        }
        let (ops, message) = match (next, path.last()) {
            (None, Some(&op)) => {
                let wanted = match report.operations[op].name {
                    "barrier" => "a block that never comes",
                    name if name.ends_with("pkt") => "packets that nothing writes",
                    _ => "a signal that nothing sends",
                };
                (vec![op], format!("{} waits for {wanted}", report.name_of(op)))
            }
            (Some(block), _) => {
                let again = path.iter().position(|&op| op == remaining(block)[0].op);
                let Some(cycle) = again.map(|at| path.split_off(at)) else { continue };
                let message = cycle_message(&cycle, report);
                (cycle, message)
            }
            (None, None) => continue,
        };
        report.fault(FindingKind::Deadlock, &ops, message);
    }
}

fn cycle_message(cycle: &[usize], report: &Report) -> String {
    let mut names = Vec::from_iter(cycle.iter().take(MAX_NAMED).map(|&op| report.name_of(op)));
    if cycle.len() > MAX_NAMED {
        names.push(format!("and {} more", cycle.len() - MAX_NAMED));
    }
    match &names[..] {
        [only] => format!("{only} waits for what its own block does later"),
        _ => format!(
            "each of these waits for what comes after the next, and the last for the first: {}",
            names.join(", ")
        ),
    }
}

/// A signal or transfer that a thread could make while the first of these steps holds up another.
/// The run keeps a block's threads in step, so it would not have seen that.
fn overtaking(steps: &[Step], is_raised: impl Fn(usize) -> bool) -> Option<usize> {
    let mut is_held = [false; THREADS];
    for step in steps {
        match step.action {
            Action::Wait(via) => is_held[via.thread] |= !is_raised(via.counter),
            Action::Signal(via) | Action::Port { via, .. } if !is_held[via.thread] => {
                return Some(step.op);
            }
            Action::Signal(_) | Action::Port { .. } => {}
            Action::Sync | Action::Barrier { .. } | Action::Move { .. } => break,
        }
    }
    None
}
