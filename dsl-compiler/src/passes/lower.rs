//! Splits remote work into sends and receives, in rounds of work that can happen at once.
//!
//! Program order would finish one chunk's trip round a ring before starting the next chunk's.

use super::hazards::Hazards;
use super::merge::Task;
use super::{Connection, Node, Schedule, Transfer, TransferId};
use crate::ir::{Action, Channel};
use crate::shape::Shape;

struct Timing {
    round: u32,
    /// The remote task that wrote exactly what this one sends.
    forwards: Option<usize>,
}

pub(super) fn lower(shape: Shape, tasks: Vec<Task>) -> Schedule {
    let timings = time_tasks(shape, &tasks);
    let mut order: Vec<usize> = (0..tasks.len()).collect();
    order.sort_by_key(|&position| timings[position].round);

    let mut schedule = Schedule { nodes: Vec::new(), transfers: Vec::new() };
    let mut transfer_of = vec![None; tasks.len()];
    for round in order.chunk_by(|&a, &b| timings[a].round == timings[b].round) {
        // A round's sends all go first, so that none waits behind a receive.
        for &position in round {
            let Task { rank, count, site, remote: Some(src), .. } = tasks[position] else {
                continue;
            };
            let sends = Some(TransferId(schedule.transfers.len() as u32));
            transfer_of[position] = sends;
            schedule.transfers.push(Transfer {
                connection: Connection { from: src.rank, to: rank, channel: Channel(0) },
                forwards: timings[position].forwards.and_then(|task| transfer_of[task]),
            });
            let action = Action::Send { src: src.slot };
            schedule.nodes.push(Node {
                rank: src.rank,
                action,
                count,
                site,
                receives: None,
                sends,
            });
        }
        schedule.nodes.extend(round.iter().map(|&position| {
            let Task { rank, ref action, count, site, .. } = tasks[position];
            let receives = transfer_of[position];
            Node { rank, action: action.clone(), count, site, receives, sends: None }
        }));
    }
    schedule
}

fn time_tasks(shape: Shape, tasks: &[Task]) -> Vec<Timing> {
    let mut hazards = Hazards::new(shape);
    let mut timings: Vec<Timing> = Vec::with_capacity(tasks.len());
    for (position, task) in tasks.iter().enumerate() {
        let mut round = 0;
        let mut forwards = None;
        if let Some(src) = task.remote {
            let mut latest_writer = None;
            let send = Action::Send { src: src.slot };
            hazards.record(position, src.rank, &send, task.count, |writer| {
                round = round.max(timings[writer].round + 1);
                latest_writer = latest_writer.max(Some(writer));
            });
            forwards = latest_writer.filter(|&writer| {
                let writer = &tasks[writer];
                writer.remote.is_some()
                    && writer.action.writes() == Some(src.slot)
                    && writer.count == task.count
            });
        }
        hazards.record(position, task.rank, &task.action, task.count, |earlier| {
            round = round.max(timings[earlier].round + 1);
        });
        timings.push(Timing { round, forwards });
    }
    timings
}
