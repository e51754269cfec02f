//! Moves every step as early as its own rank allows.
//!
//! Rounds hold a send back until its receiver is ready, but a FIFO can take it sooner.

use std::collections::HashMap;

use super::Schedule;
use super::hazards::Hazards;
use crate::shape::Shape;

/// The times of the latest steps on the two ends of a connection.
#[derive(Default)]
struct Ends {
    send: u32,
    receive: u32,
}

pub(super) fn retime(shape: Shape, schedule: &mut Schedule) {
    let Schedule { nodes, transfers } = schedule;
    let mut hazards = Hazards::new(shape);
    let mut connections = HashMap::<_, Ends>::new();
    let mut sent_at = vec![0; transfers.len()];
    let mut times: Vec<u32> = Vec::with_capacity(nodes.len());
    for (position, node) in nodes.iter().enumerate() {
        let mut time = 0;
        hazards.record(position, node.rank, &node.action, node.count, |earlier| {
            time = time.max(times[earlier] + 1);
        });
        if let Some(id) = node.sends {
            time = time.max(connections.entry(transfers[id.index()].connection).or_default().send);
        }
        if let Some(id) = node.receives {
            let ends = connections.entry(transfers[id.index()].connection).or_default();
            time = time.max(ends.receive).max(sent_at[id.index()] + 1);
            ends.receive = time;
        }
        if let Some(id) = node.sends {
            connections.entry(transfers[id.index()].connection).or_default().send = time;
            sent_at[id.index()] = time;
        }
        times.push(time);
    }
    // The sort is stable, which keeps each connection's order. Local work yields to peers.
    let mut timed: Vec<_> = times.into_iter().zip(nodes.drain(..)).collect();
    timed.sort_by_key(|(time, node)| (*time, node.sends.is_none() && node.receives.is_none()));
    nodes.extend(timed.into_iter().map(|(_, node)| node));
}
