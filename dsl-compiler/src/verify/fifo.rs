//! How much a connection must hold for a plan to finish.
//!
//! Blocks run against FIFOs of one piece, which grow by one whenever every block is stuck. What a
//! block can do never depends on timing, so the size at the end is the least that works.

use std::ops::RangeInclusive;

use super::graph::{Graph, NodeId};

#[derive(Clone, Copy)]
struct Lane {
    current: NodeId,
    /// Pieces of the current step that have moved.
    moved: u32,
    /// How many of the current step's dependences are known to be over.
    dependences_met: u32,
    /// Pieces it has sent that are not yet received.
    unreceived: u32,
    state: State,
    /// The next lane that waits for the same step.
    next_waiter: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Runnable,
    NoRoom,
    NothingArrived,
    /// It has finished, or waits for another step.
    Other,
}

struct Simulation<'a> {
    graph: &'a Graph<'a>,
    piece_chunks: u32,
    capacity: u32,
    lanes: Vec<Lane>,
    runnable: Vec<u32>,
    /// Lanes that have lacked room at this capacity, and may still.
    lacked_room: Vec<u32>,
    /// By node: the first of the lanes that wait for it.
    waiters: Vec<Option<u32>>,
}

/// The least of `capacities` with which the plan finishes.
///
/// A step moves its run in pieces of at most `piece_chunks`, and one that both receives and sends
/// needs room before it takes a piece. The plan must be free of deadlock on unbounded FIFOs.
pub(super) fn pieces_needed(
    graph: &Graph<'_>,
    piece_chunks: u32,
    capacities: RangeInclusive<u32>,
) -> Option<usize> {
    let lane = |first| Lane {
        current: NodeId(first),
        moved: 0,
        dependences_met: 0,
        unreceived: 0,
        state: State::Runnable,
        next_waiter: None,
    };
    let mut simulation = Simulation {
        graph,
        piece_chunks,
        capacity: *capacities.start(),
        lanes: graph.lanes.iter().map(|nodes| lane(nodes.start)).collect(),
        runnable: (0..graph.lanes.len() as u32).collect(),
        lacked_room: Vec::new(),
        waiters: vec![None; graph.nodes.len()],
    };
    loop {
        while let Some(lane) = simulation.runnable.pop() {
            simulation.lanes[lane as usize].state = simulation.run(lane);
        }
        for lane in std::mem::take(&mut simulation.lacked_room) {
            simulation.wake(lane, State::NoRoom);
        }
        if simulation.runnable.is_empty() {
            return Some(simulation.capacity as usize);
        }
        if simulation.capacity == *capacities.end() {
            return None;
        }
        simulation.capacity += 1;
    }
}

impl Simulation<'_> {
    fn wake(&mut self, lane: u32, stopped_for: State) {
        if self.lanes[lane as usize].state == stopped_for {
            self.lanes[lane as usize].state = State::Runnable;
            self.runnable.push(lane);
        }
    }

    /// Returns why it stopped.
    fn run(&mut self, id: u32) -> State {
        let (graph, lane) = (self.graph, id as usize);
        while self.lanes[lane].current.0 < graph.lanes[lane].end {
            let Lane { current, moved, dependences_met, unreceived, .. } = self.lanes[lane];
            let node = &graph[current];
            for other in graph.dependences_from(current, dependences_met as usize) {
                if self.lanes[graph[other].lane as usize].current <= other {
                    self.lanes[lane].next_waiter = self.waiters[other.index()].replace(id);
                    return State::Other;
                }
                self.lanes[lane].dependences_met += 1;
            }
            let [upstream, downstream] = graph.neighbours[lane];
            let (upstream, downstream) =
                (node.sender.and(upstream), downstream.filter(|_| node.sends));
            let remaining = node.count.div_ceil(self.piece_chunks) - moved;
            let arrived = upstream.map_or(remaining, |lane| self.lanes[lane as usize].unreceived);
            let room = downstream.map_or(remaining, |_| self.capacity - unreceived);
            if room == 0 {
                self.lacked_room.push(id);
                return State::NoRoom;
            }
            let pieces = remaining.min(arrived).min(room);
            if pieces == 0 {
                return State::NothingArrived;
            }
            if let Some(upstream) = upstream {
                self.lanes[upstream as usize].unreceived -= pieces;
                self.wake(upstream, State::NoRoom);
            }
            if let Some(downstream) = downstream {
                self.lanes[lane].unreceived += pieces;
                self.wake(downstream, State::NothingArrived);
            }
            let state = &mut self.lanes[lane];
            state.moved += pieces;
            if pieces == remaining {
                *state =
                    Lane { current: NodeId(current.0 + 1), moved: 0, dependences_met: 0, ..*state };
                let mut waiter = self.waiters[current.index()];
                while let Some(lane) = waiter {
                    waiter = self.lanes[lane as usize].next_waiter;
                    self.wake(lane, State::Other);
                }
            }
        }
        State::Other
    }
}
