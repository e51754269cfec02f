//! The events of one call, and the order that holds between them in every schedule.
//!
//! Events are numbered as they happen in one schedule, so every edge points back. An event of data
//! stands for one piece of one chunk. An edge between two of those orders them word by word, which
//! is enough, as no operation moves a word to another place within a chunk.

use std::collections::VecDeque;

use super::limits::Budget;
use crate::Error;

pub(super) type EventId = usize;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Link {
    /// It also makes earlier writes visible.
    Strong,
    /// A relaxed signal, which orders only in time.
    Relaxed,
    /// A packet, which orders only in time, and carries a value.
    Packet,
    /// A plain read of what was written. It is no order in itself, and must be proved one.
    Value,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Event {
    pub(super) op: usize,
    /// Its strand of blocks and its phase there, unless it belongs to no one block. It follows all
    /// events of that strand's earlier phases.
    pub(super) phase: Option<(u32, u32)>,
    /// A later piece is empty at small sizes, and then orders nothing.
    pub(super) piece: u32,
}

#[derive(Default)]
pub(super) struct Graph {
    pub(super) events: Vec<Event>,
    edges: Vec<(EventId, Link)>,
    /// By event: where its edges end.
    ends: Vec<usize>,
    /// By event: the last search that reached it.
    seen: Vec<u32>,
    searches: u32,
    queue: VecDeque<EventId>,
    pub(super) sure_pieces: u32,
    pub(super) budget: Budget,
}

impl Graph {
    pub(super) fn new(sure_pieces: u32, budget: Budget) -> Self {
        Self { sure_pieces, budget, ..Self::default() }
    }

    /// Adds an edge into the next event.
    pub(super) fn link(&mut self, from: EventId, link: Link) {
        self.edges.push((from, link));
    }

    pub(super) fn add(&mut self, event: Event) -> EventId {
        self.events.push(event);
        self.ends.push(self.edges.len());
        self.seen.push(0);
        self.events.len() - 1
    }

    pub(super) fn edges(&self, event: EventId) -> &[(EventId, Link)] {
        &self.edges[self.span(event)]
    }

    fn span(&self, event: EventId) -> std::ops::Range<usize> {
        (if event == 0 { 0 } else { self.ends[event - 1] })..self.ends[event]
    }

    /// Whether `later` sees what `earlier` wrote.
    pub(super) fn publishes(&mut self, earlier: EventId, later: EventId) -> Result<bool, Error> {
        self.search(earlier, later, [true, false, false, false])
    }

    /// Whether `earlier` is over before `later`.
    pub(super) fn precedes(&mut self, earlier: EventId, later: EventId) -> Result<bool, Error> {
        self.search(earlier, later, [true, true, true, false])
    }

    /// Whether what `later` writes is made from what `earlier` read. In a ring, this is far
    /// quicker to find than the signals that went with it.
    pub(super) fn feeds(&mut self, earlier: EventId, later: EventId) -> Result<bool, Error> {
        self.search(earlier, later, [false, false, true, true])
    }

    /// `follows` is by [`Link`].
    fn search(
        &mut self,
        earlier: EventId,
        later: EventId,
        follows: [bool; 4],
    ) -> Result<bool, Error> {
        let goal = self.events[earlier];
        let last_piece = goal.piece.max(self.sure_pieces - 1);
        let is_reached = |id: EventId, event: Event| match (goal.phase, event.phase) {
            (Some(goal), Some(own)) if goal.0 == own.0 && goal.1 < own.1 => follows[0],
            _ => id == earlier,
        };
        if is_reached(later, self.events[later]) {
            return Ok(true);
        }
        self.searches += 1;
        self.queue.clear();
        self.queue.push_back(later);
        let (mut steps, mut found) = (1, false);
        while !found && let Some(next) = self.queue.pop_front() {
            let span = self.span(next);
            steps += span.len();
            for &(id, link) in &self.edges[span] {
                if id < earlier || !follows[link as usize] || self.seen[id] == self.searches {
                    continue;
                }
                self.seen[id] = self.searches;
                let event = self.events[id];
                if event.piece <= last_piece {
                    found |= is_reached(id, event);
                    self.queue.push_back(id);
                }
            }
        }
        self.budget.spend(steps)?;
        Ok(found)
    }
}
