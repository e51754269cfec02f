//! Joins tasks of one round that do the same to neighbouring chunks.
//!
//! A transfer fuses only with one of the same length, so two are joined only if the transfers that
//! they forward are, and those that forward them.

use super::Task;
use super::rounds::Timings;
use crate::ir::Slot;

/// `None` if there is nothing to join.
pub(super) fn merge(tasks: &[Task], timings: &Timings) -> Option<Vec<Task>> {
    let mut links = Links::of_all_neighbours(tasks, timings)?;
    let forwarded = |task: u32| timings.forwards[task as usize];
    let all = || timings.by_round().flatten().copied();
    for task in all().rev() {
        let Some(upstream) = forwarded(task) else { continue };
        if links.right[task as usize].and_then(forwarded) != links.right[upstream as usize] {
            links.cut_after(upstream);
        }
        if let Some(left) = links.left[upstream as usize]
            && links.left[task as usize].and_then(forwarded) != Some(left)
        {
            links.cut_after(left);
        }
    }
    for task in all() {
        let Some(right) = links.right[task as usize] else { continue };
        let upstream_pair = forwarded(task).map(|upstream| links.right[upstream as usize]);
        if upstream_pair != forwarded(right).map(Some) {
            links.cut_after(task);
        }
    }
    links.right.iter().any(Option::is_some).then(|| {
        let join = |first: u32| {
            let row = std::iter::successors(Some(first), |&task| links.right[task as usize]);
            let count = row.map(|task| tasks[task as usize].count).sum();
            Task { count, ..tasks[first as usize].clone() }
        };
        all().filter(|&task| links.left[task as usize].is_none()).map(join).collect()
    })
}

/// By task: the ones it is to be joined with.
struct Links {
    left: Vec<Option<u32>>,
    right: Vec<Option<u32>>,
}

impl Links {
    fn of_all_neighbours(tasks: &[Task], timings: &Timings) -> Option<Self> {
        let mut links = None;
        let mut places = Vec::new();
        for round in timings.by_round() {
            places.clear();
            places.extend(round.iter().map(|&at| (place(&tasks[at as usize]), at)));
            places.sort_unstable_by_key(|&(place, _)| place);
            for &[(_, a), (_, b)] in places.array_windows() {
                if continues(&tasks[a as usize], &tasks[b as usize]) {
                    let none = || vec![None; tasks.len()];
                    let links = links.get_or_insert_with(|| Self { left: none(), right: none() });
                    (links.right[a as usize], links.left[b as usize]) = (Some(b), Some(a));
                }
            }
        }
        links
    }

    fn cut_after(&mut self, task: u32) {
        if let Some(right) = self.right[task as usize].take() {
            self.left[right as usize] = None;
        }
    }
}

/// Orders the chunks that tasks write.
fn place(task: &Task) -> u64 {
    let Some(Slot { buffer, index }) = task.action.writes() else { return 0 };
    u64::from(task.rank.0) << 34 | (buffer as u64) << 32 | u64::from(index)
}

fn continues(first: &Task, second: &Task) -> bool {
    let further = |slot: Slot| slot.plus(first.count);
    (first.rank, first.hints) == (second.rank, second.hints)
        && first.remote.map(|run| (run.rank, further(run.slot)))
            == second.remote.map(|run| (run.rank, run.slot))
        && first.action.map_slots(further) == second.action
}
