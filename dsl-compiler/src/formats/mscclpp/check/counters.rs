//! What can be said of signals, semaphores and barriers without running the plan.

use rustc_hash::FxHashMap;

use super::program::{Action, Program, Step, Use};
use super::report::Report;
use crate::FindingKind;

/// A call must leave every counter as it found it, or a later call's wait takes the wrong signal.
pub(super) fn check_balance(program: &Program, report: &mut Report) {
    let mut tallies = vec![[(0_usize, 0); 2]; program.counters.len()];
    for step in program.blocks.iter().flatten() {
        let (via, side) = match (&step.action, step.action.signalled()) {
            (&Action::Wait(via), _) => (via, 1),
            (_, Some(via)) => (via, 0),
            _ => continue,
        };
        let (count, last) = &mut tallies[via.counter][side];
        (*count, *last) = (*count + 1, step.op);
    }
    for [(signals, signal), (waits, wait)] in tallies.into_iter().filter(|[a, b]| a.0 != b.0) {
        let (op, outcome) = match waits {
            0 => (signal, "is never awaited"),
            _ if signals > waits => (signal, "leaves a signal for the next call"),
            _ => (wait, "runs out of signals"),
        };
        let message = format!(
            "{} {outcome}: in each call, the signals on its channel or semaphore number {signals} \
             and the waits {waits}",
            report.name_of(op)
        );
        report.fault(FindingKind::Mismatch, &[op], message);
    }
}

/// Blocks meet in one way only if no more of them use a barrier than it waits for.
pub(super) fn check_barriers(program: &Program, report: &mut Report) {
    let mut barriers = FxHashMap::default();
    for (block, steps) in program.blocks.iter().enumerate() {
        for step in steps {
            let Action::Barrier { id, blocks } = step.action else { continue };
            let key = (report.blocks[block].rank, id);
            let (size, users, last) = barriers.entry(key).or_insert((blocks, 1, block));
            *users += u32::from(std::mem::replace(last, block) != block);
            if *size != blocks || *users > blocks {
                report.doubt(&[step.op], "different sets of blocks use its barrier");
            }
        }
    }
}

/// Marks the uses of a counter that two threads make in one phase.
pub(super) fn mark_contention(program: &mut Program, report: &mut Report) {
    let mut uses = Vec::new();
    for steps in &mut program.blocks {
        for phase in steps.split_mut(|step| step.action.ends_phase()) {
            uses.clear();
            let found = phase.iter_mut().enumerate().filter_map(|(at, step)| {
                used(step).map(|(via, waits)| (via.counter, waits, at, via.thread))
            });
            uses.extend(found);
            uses.sort_unstable();
            let groups = uses.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1));
            for group in groups.filter(|group| group.iter().any(|it| it.3 != group[0].3)) {
                let (_, waits, first, _) = group[0];
                let between = &phase[first..=group[group.len() - 1].2];
                // A wait may take the later signal, and hold up what was to come before that.
                let holds_up =
                    waits && between.iter().any(|it| !matches!(it.action, Action::Wait(_)));
                let is_relaxed = |at: usize| matches!(phase[at].action, Action::Signal(it) | Action::Wait(it) if it.relaxed);
                let is_mixed = group.iter().any(|it| is_relaxed(it.2) != is_relaxed(first));
                if holds_up || is_mixed || matches!(phase[first].action, Action::Port { .. }) {
                    let reason = "two threads use its channel or semaphore with no `nop` between";
                    report.doubt(&[phase[first].op], reason);
                }
                for &(_, _, at, _) in group {
                    used(&mut phase[at]).into_iter().for_each(|(via, _)| via.contended = true);
                }
            }
        }
    }
}

/// And whether it waits.
fn used(step: &mut Step) -> Option<(&mut Use, bool)> {
    match &mut step.action {
        Action::Signal(via) | Action::Port { via, .. } => Some((via, false)),
        Action::Wait(via) => Some((via, true)),
        Action::Sync | Action::Barrier { .. } | Action::Move { .. } => None,
    }
}
