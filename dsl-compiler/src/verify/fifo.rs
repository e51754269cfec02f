//! How much a connection must hold for a plan to finish.
//!
//! Blocks run against FIFOs of one piece, which grow by one whenever every block is stuck. What a
//! block can do never depends on timing, so the size at the end is the least that works.

use std::collections::BTreeSet;

use super::graph::{Graph, NodeId};

#[derive(Clone, Copy)]
struct Lane {
    current: NodeId,
    /// Pieces of the current step that have moved.
    moved: usize,
    /// How many of the current step's dependences are known to be over.
    dependences_met: usize,
    /// Pieces it has sent that are not yet received.
    unreceived: usize,
}

enum Stop {
    /// It has finished, or its sender will wake it.
    Idle,
    NoRoom,
    Awaits(NodeId),
}

struct Simulation<'a> {
    graph: &'a Graph<'a>,
    piece_chunks: u32,
    capacity: usize,
    lanes: Vec<Lane>,
    runnable: Vec<u32>,
    /// By node: the lanes that wait for it.
    waiters: Vec<Vec<u32>>,
}

/// A step moves its run in pieces of at most `piece_chunks`, and one that both receives and sends
/// needs room before it takes a piece. The plan must be free of deadlock on unbounded FIFOs.
pub(super) fn pieces_needed(graph: &Graph<'_>, piece_chunks: u32) -> usize {
    let lane = |first| Lane { current: NodeId(first), moved: 0, dependences_met: 0, unreceived: 0 };
    let mut simulation = Simulation {
        graph,
        piece_chunks,
        capacity: 1,
        lanes: graph.lanes.iter().map(|nodes| lane(nodes.start)).collect(),
        runnable: (0..graph.lanes.len() as u32).collect(),
        waiters: vec![Vec::new(); graph.nodes.len()],
    };
    let mut lacked_room = BTreeSet::new();
    loop {
        while let Some(lane) = simulation.runnable.pop() {
            lacked_room.remove(&lane);
            match simulation.run(lane as usize) {
                Stop::Idle => {}
                Stop::NoRoom => lacked_room.extend([lane]),
                Stop::Awaits(node) => simulation.waiters[node.index()].push(lane),
            }
        }
        if lacked_room.is_empty() {
            return simulation.capacity;
        }
        simulation.runnable.extend(&lacked_room);
        simulation.capacity += 1;
    }
}

impl Simulation<'_> {
    fn run(&mut self, lane: usize) -> Stop {
        let graph = self.graph;
        while self.lanes[lane].current.0 < graph.lanes[lane].end {
            let Lane { current, moved, dependences_met, unreceived } = self.lanes[lane];
            for other in graph.dependences(current).skip(dependences_met) {
                if self.lanes[graph[other].lane as usize].current <= other {
                    return Stop::Awaits(other);
                }
                self.lanes[lane].dependences_met += 1;
            }
            let node = &graph[current];
            let upstream = node.sender.map(|sender| graph[sender].lane);
            let downstream = node.receiver.map(|receiver| graph[receiver].lane);
            let remaining = node.step.count.div_ceil(self.piece_chunks) as usize - moved;
            let arrived = upstream.map_or(remaining, |lane| self.lanes[lane as usize].unreceived);
            let room = downstream.map_or(remaining, |_| self.capacity - unreceived);
            let pieces = remaining.min(arrived).min(room);
            if pieces == 0 {
                return if room == 0 { Stop::NoRoom } else { Stop::Idle };
            }
            if let Some(upstream) = upstream {
                self.lanes[upstream as usize].unreceived -= pieces;
            }
            self.runnable.extend(upstream.into_iter().chain(downstream));
            let state = &mut self.lanes[lane];
            state.unreceived += downstream.map_or(0, |_| pieces);
            state.moved += pieces;
            if pieces == remaining {
                *state =
                    Lane { current: NodeId(current.0 + 1), moved: 0, dependences_met: 0, ..*state };
                self.runnable.append(&mut self.waiters[current.index()]);
            }
        }
        Stop::Idle
    }
}
