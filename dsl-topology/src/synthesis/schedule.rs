//! Times the transfers of a routing, so that links are seldom idle.
//!
//! A block runs its steps in order, so a step that waits for data idles its link. Whenever links fall free, the most
//! urgent transfer that is ready takes them. The same is then done backwards, with the last to end as the most
//! urgent, and so on in turn, which closes most gaps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::chunk::{Errand, Routing};
use crate::topology::Graph;

const PASSES: usize = 7;
/// Of the transfers that are ready on a connection, but whose chunks are being reduced into.
const MOST_PASSED_OVER: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub(super) chunk: usize,
    pub(super) connection: usize,
    pub(super) reduces: bool,
    /// As a part of the whole schedule's time.
    pub(super) start: f64,
    /// The most transfers that lead up to it, one after another.
    pub(super) depth: usize,
}

struct Scheduler<'a> {
    graph: &'a Graph,
    transfers: &'a [Transfer],
    /// By transfer: the hold that it takes its chunk from, and the one it brings it to. A hold is a chunk at a
    /// rank, and can be sent on once all its transfers have arrived.
    holds: Vec<[usize; 2]>,
    hold_count: usize,
    /// By link.
    users: Vec<Vec<usize>>,
    chunk_bytes: f64,
    /// How long a block takes over one step.
    step_us: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival { hold: usize },
    Free { link: usize },
    Retry { connection: usize },
}

/// In the order in which they start, which is after all that they need.
pub(super) fn schedule(
    graph: &Graph,
    routing: &Routing,
    chunk_bytes: f64,
    step_us: f64,
) -> Vec<Transfer> {
    let (mut transfers, mut holds, ranks) = (Vec::new(), Vec::new(), graph.ranks);
    for (at, trip) in routing.trips.iter().enumerate() {
        let follows = at > 0 && routing.trips[at - 1].chunk == trip.chunk;
        let hold = |rank| if follows && trip.errand == Errand::Spread(rank) { at - 1 } else { at } * ranks + rank;
        for connection in trip.connections.iter().map(|&it| it as usize) {
            transfers.push(Transfer {
                chunk: trip.chunk,
                connection,
                reduces: trip.errand.is_inward(),
                start: 0.0,
                depth: 0,
            });
            holds.push(
                [graph.connections[connection].from, graph.connections[connection].to].map(hold),
            );
        }
    }
    let mut users = vec![Vec::new(); graph.links.len()];
    let mut used = Vec::from_iter(transfers.iter().map(|it| it.connection));
    used.sort_unstable();
    used.dedup();
    for connection in used {
        graph.connections[connection]
            .links
            .iter()
            .for_each(|&link| users[link as usize].push(connection));
    }
    let hold_count = routing.trips.len() * ranks;
    let scheduler =
        Scheduler { graph, transfers: &transfers, holds, hold_count, users, chunk_bytes, step_us };

    // With no links to wait for, a transfer's end backwards is the longest way that lies ahead of it.
    let mut ends = scheduler.ends(&scheduler.run(None, true));
    let mut best = (f64::INFINITY, Vec::new());
    for pass in 0..PASSES {
        let starts = scheduler.run(Some(&ends), pass % 2 == 1);
        ends = scheduler.ends(&starts);
        let length = ends.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        if pass % 2 == 0 && length < best.0 {
            best = (length, starts);
        }
    }
    let mut depths = vec![0; hold_count];
    let timed = |(at, start): (usize, f64)| {
        let [source, target] = scheduler.holds[at];
        depths[target] = (depths[source] + 1).max(depths[target]);
        Transfer { start: start / best.0, depth: depths[source], ..transfers[at] }
    };
    best.1.iter().copied().map(timed).collect()
}

impl Scheduler<'_> {
    /// From a transfer's start to its arrival.
    fn duration_us(&self, transfer: usize) -> f64 {
        let connection = &self.graph.connections[self.transfers[transfer].connection];
        let slowest = connection
            .links
            .iter()
            .map(|&it| self.graph.us_per_byte(it as usize))
            .fold(0.0, f64::max);
        slowest * self.chunk_bytes + connection.latency_us + 2.0 * self.step_us
    }

    fn ends(&self, starts: &[(usize, f64)]) -> Vec<f64> {
        let mut ends = vec![0.0; starts.len()];
        starts.iter().for_each(|&(at, start)| ends[at] = start + self.duration_us(at));
        ends
    }

    /// Each transfer with its start, in that order. Without `urgencies`, none waits for a link.
    fn run(&self, urgencies: Option<&[f64]>, is_backwards: bool) -> Vec<(usize, f64)> {
        let (source, target) = (usize::from(is_backwards), usize::from(!is_backwards));
        let mut missing = vec![0_u32; self.hold_count];
        self.holds.iter().for_each(|holds| missing[holds[target]] += 1);
        let mut by_source = Vec::from_iter(0..self.transfers.len());
        by_source.sort_by_key(|&at| self.holds[at][source]);
        let leaving = |hold: usize| {
            let first = by_source.partition_point(|&at| self.holds[at][source] < hold);
            by_source[first..].iter().copied().take_while(move |&at| self.holds[at][source] == hold)
        };
        // Times are not negative, so their bits sort as they do.
        let mut events = BinaryHeap::<Reverse<(u64, Event)>>::new();
        let mut queues = vec![BinaryHeap::new(); self.graph.connections.len()];
        let (mut free_us, mut starts) = (vec![0.0; self.graph.links.len()], Vec::new());
        // By connection, and by hold: reduces into one chunk take turns.
        let (mut idle_us, mut unlocked_us) = (vec![0.0; queues.len()], vec![0.0; self.hold_count]);
        let mut ready = Vec::from_iter(
            by_source.iter().copied().filter(|&at| missing[self.holds[at][source]] == 0),
        );
        let (mut now, mut stirred) = (0.0_f64, Vec::new());
        loop {
            for at in ready.drain(..) {
                let connection = self.transfers[at].connection;
                queues[connection].push((urgencies.map_or(0, |it| it[at].to_bits()), Reverse(at)));
                stirred.push(connection);
            }
            stirred.sort_unstable_by_key(|&it| (Reverse(queues[it].peek().copied()), it));
            stirred.dedup();
            for connection in stirred.drain(..) {
                let links = if urgencies.is_some() {
                    &self.graph.connections[connection].links[..]
                } else {
                    &[]
                };
                let step_us = if urgencies.is_some() { self.step_us } else { 0.0 };
                let mut locked = Vec::new();
                while idle_us[connection] <= now
                    && links.iter().all(|&link| free_us[link as usize] <= now)
                    && locked.len() < MOST_PASSED_OVER
                    && let Some(entry @ (_, Reverse(at))) = queues[connection].pop()
                {
                    let unlocked_us = &mut unlocked_us[self.holds[at][1]];
                    if *unlocked_us > now {
                        events.push(Reverse((unlocked_us.to_bits(), Event::Retry { connection })));
                        locked.push(entry);
                        continue;
                    }
                    if step_us > 0.0 {
                        (idle_us[connection], *unlocked_us) = (now + step_us, now + step_us);
                        events.push(Reverse((unlocked_us.to_bits(), Event::Retry { connection })));
                    }
                    for link in links.iter().map(|&link| link as usize) {
                        free_us[link] = now + self.graph.us_per_byte(link) * self.chunk_bytes;
                        events.push(Reverse((free_us[link].to_bits(), Event::Free { link })));
                    }
                    let arrival = Event::Arrival { hold: self.holds[at][target] };
                    events.push(Reverse(((now + self.duration_us(at)).to_bits(), arrival)));
                    starts.push((at, now));
                }
                queues[connection].extend(locked);
            }
            let Some(&Reverse((bits, _))) = events.peek() else { return starts };
            // Sums in another order differ in their last bits, and must still count as one time.
            now = f64::from_bits(bits) * (1.0 + 1e-9);
            while let Some(&Reverse((_, event))) =
                events.peek().filter(|it| it.0.0 <= now.to_bits())
            {
                events.pop();
                match event {
                    Event::Free { link } => stirred
                        .extend(self.users[link].iter().filter(|&&it| !queues[it].is_empty())),
                    Event::Retry { connection } => stirred.push(connection),
                    Event::Arrival { hold } => {
                        missing[hold] -= 1;
                        ready.extend(leaving(hold).filter(|_| missing[hold] == 0));
                    }
                }
            }
        }
    }
}
