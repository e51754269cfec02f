//! Sorts tasks into rounds of work that can happen at once.
//!
//! Program order would finish one chunk's trip round a ring before starting the next chunk's.

use super::Task;
use super::hazards::Hazards;
use crate::ir::Action;
use crate::ir::shape::Shape;

pub(super) struct Timings {
    /// By task.
    pub(super) rounds: Vec<u32>,
    /// By task: the remote task that wrote exactly what it sends.
    pub(super) forwards: Vec<Option<u32>>,
    /// The tasks by round, and within one in program order.
    order: Vec<u32>,
}

impl Timings {
    pub(super) fn keep_program_order(&mut self) {
        self.order = (0..self.rounds.len() as u32).collect();
        self.rounds.clone_from(&self.order);
    }

    /// The tasks of each round.
    pub(super) fn by_round(&self) -> impl DoubleEndedIterator<Item = &[u32]> {
        self.order.chunk_by(|&a, &b| self.rounds[a as usize] == self.rounds[b as usize])
    }
}

pub(super) fn time(shape: Shape, tasks: &[Task]) -> Timings {
    let mut hazards = Hazards::new(shape);
    let (mut rounds, mut forwards) =
        (Vec::with_capacity(tasks.len()), Vec::with_capacity(tasks.len()));
    for (position, task) in tasks.iter().enumerate() {
        let mut round = 0;
        let mut latest_writer = None;
        if let Some(src) = task.remote {
            let send = Action::Send { src: src.slot };
            hazards.record(position, src.rank, &send, task.count, |writer| {
                round = round.max(rounds[writer] + 1);
                latest_writer = latest_writer.max(Some(writer as u32));
            });
        }
        hazards.record(position, task.rank, &task.action, task.count, |earlier| {
            round = round.max(rounds[earlier] + 1);
        });
        rounds.push(round);
        forwards.push(latest_writer.filter(|&writer| {
            let writer = &tasks[writer as usize];
            writer.remote.is_some()
                && writer.action.writes() == task.remote.map(|src| src.slot)
                && (writer.count, writer.hints.instance) == (task.count, task.hints.instance)
        }));
    }
    Timings { order: in_order_of(&rounds), rounds, forwards }
}

/// The positions of `keys`, which are small, as a stable sort would leave them.
pub(super) fn in_order_of(keys: &[u32]) -> Vec<u32> {
    let mut starts = vec![0; keys.iter().max().map_or(0, |&most| most as usize + 2)];
    for &key in keys {
        starts[key as usize + 1] += 1;
    }
    for key in 1..starts.len() {
        starts[key] += starts[key - 1];
    }
    let mut order = vec![0; keys.len()];
    for (position, &key) in (0..).zip(keys) {
        order[starts[key as usize]] = position;
        starts[key as usize] += 1;
    }
    order
}
