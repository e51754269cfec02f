//! Splits remote tasks into sends and receives.

use super::rounds::Timings;
use super::{Connection, Node, Schedule, Task, Track, Transfer, TransferId};
use crate::ir::{Action, Channel};

pub(super) fn lower(tasks: &[Task], timings: &Timings) -> Schedule {
    let mut schedule = Schedule {
        nodes: Vec::with_capacity(2 * tasks.len()),
        transfers: Vec::with_capacity(tasks.len()),
    };
    let mut transfer_of = vec![None; tasks.len()];
    for round in timings.by_round() {
        // A round's sends all go first, so that none waits behind a receive.
        for &position in round {
            let position = position as usize;
            let Task { rank, count, hints, site, remote: Some(src), .. } = tasks[position] else {
                continue;
            };
            let sends = Some(TransferId(schedule.transfers.len() as u32));
            transfer_of[position] = sends;
            let track = Track {
                instance: hints.instance,
                channel: Channel(hints.channel.unwrap_or(0).into()),
            };
            schedule.transfers.push(Transfer {
                connection: Connection { from: src.rank, to: rank, track },
                is_pinned: hints.channel.is_some(),
                forwards: timings.forwards[position].and_then(|task| transfer_of[task as usize]),
            });
            let action = Action::Send { src: src.slot };
            schedule.nodes.push(Node {
                rank: src.rank,
                action,
                count,
                hints,
                site,
                receives: None,
                sends,
            });
        }
        for &position in round {
            let Task { rank, ref action, count, hints, site, .. } = tasks[position as usize];
            let (action, receives) = (action.clone(), transfer_of[position as usize]);
            schedule.nodes.push(Node { rank, action, count, hints, site, receives, sends: None });
        }
    }
    schedule
}
