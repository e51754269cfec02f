//! Runs work in order of time.
//!
//! A link serves pieces in the order they start, each at its full bandwidth. A piece ends once its
//! lane and all its links have done their parts, so its end is known as soon as it starts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ringsmith_compiler::{Error, ErrorKind};

use super::cores::Cores;
use super::work::{LaneId, PieceId, Tiles, Work};

const NOT_YET: Timing = Timing { start_us: -1.0, end_us: -1.0, last_end_us: -1.0 };

/// One piece of one tile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Moment {
    pub(super) tile: usize,
    pub(super) piece: PieceId,
}

/// When a piece ran in the first copy of its lane.
#[derive(Clone, Copy, Default)]
pub(super) struct Timing {
    pub(super) start_us: f64,
    pub(super) end_us: f64,
    /// Its end in the last copy, which stands behind the others in every queue.
    last_end_us: f64,
}

/// When everything happened, counted from the end of the call's own overhead.
pub(super) struct Run {
    /// With that overhead.
    pub(super) time_us: f64,
    pub(super) tiles: usize,
    cut: Tiles,
    pieces: usize,
    /// By tile, then piece.
    timings: Vec<Timing>,
}

/// At one time, lanes become ready before a core looks for one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Ready(LaneId),
    Free { core: u32 },
}

struct Cursor {
    next: Moment,
    /// How many of its waits are over, and when they and the piece before it were.
    waits_over: usize,
    ready_us: f64,
    /// The same time for the last copy.
    last_ready_us: f64,
    /// Another lane that waits for the same piece.
    also_waiting: Option<LaneId>,
}

struct Engine<'a> {
    work: &'a Work,
    run: Run,
    /// Times are not negative, so their bits sort as they do.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    cursors: Vec<Cursor>,
    /// By piece, one of the lanes that wait for it in some tile.
    waiting: Vec<Option<LaneId>>,
    /// By link, when it has carried all that it has been given.
    links_free_us: Vec<f64>,
    cores: Cores,
    latest_us: f64,
}

impl Run {
    /// `cut` has the work's own sizes, and as many tiles or fewer.
    pub(super) fn new(work: &Work, cut: Tiles) -> Result<Self, Error> {
        let (tiles, pieces) = (cut.count(), work.pieces.len());
        let timings = vec![NOT_YET; tiles * pieces];
        let cursor = |first| Cursor {
            next: Moment { tile: 0, piece: PieceId(first) },
            waits_over: 0,
            ready_us: 0.0,
            last_ready_us: 0.0,
            also_waiting: None,
        };
        Engine {
            work,
            run: Self { time_us: 0.0, tiles, cut, pieces, timings },
            events: BinaryHeap::with_capacity(work.lanes.len()),
            cursors: work.lanes.iter().map(|lane| cursor(lane.pieces.start)).collect(),
            waiting: vec![None; pieces],
            links_free_us: vec![0.0; work.links.len()],
            cores: Cores::new(&work.cores),
            latest_us: 0.0,
        }
        .finish()
    }

    /// Nothing if that piece is not part of that tile, or has yet to start.
    pub(super) fn timing(&self, at: Moment) -> Option<Timing> {
        Some(self.timings[at.tile * self.pieces + at.piece.index()]).filter(|it| it.end_us >= 0.0)
    }

    pub(super) fn tile_bytes(&self, tile: usize) -> f64 {
        (if tile < self.cut.full { self.cut.bytes } else { self.cut.rest_bytes }) as f64
    }
}

impl Engine<'_> {
    fn finish(mut self) -> Result<Run, Error> {
        (0..self.cursors.len() as u32).for_each(|lane| self.prepare(LaneId(lane)));
        while let Some(Reverse((bits, event))) = self.events.pop() {
            let now = f64::from_bits(bits);
            match event {
                Event::Ready(lane) if self.work.cores.is_empty() => drop(self.start(lane, now)),
                Event::Ready(lane) => {
                    let rank = self.work.lanes[lane.0 as usize].rank;
                    if let Some(core) = self.cores.offer(rank, lane) {
                        self.schedule(now, Event::Free { core });
                    }
                }
                Event::Free { core } => {
                    if let Some((lane, yields)) = self.cores.take(core) {
                        let end = self.start(lane, now + f64::from(yields) * self.work.yield_us);
                        self.schedule(end, Event::Free { core });
                    }
                }
            }
        }
        if self.cursors.iter().any(|cursor| cursor.next.tile < self.run.tiles) {
            return Err(Error::new(
                ErrorKind::Internal,
                "the simulation of a verified plan stalled",
            ));
        }
        Ok(Run { time_us: self.work.call_us + self.latest_us, ..self.run })
    }

    fn schedule(&mut self, time_us: f64, event: Event) {
        self.events.push(Reverse((time_us.to_bits(), event)));
    }

    /// Schedules a lane's next piece, or leaves the lane with a piece that it waits for.
    fn prepare(&mut self, id: LaneId) {
        let (lane, cursor) = (&self.work.lanes[id.0 as usize], &mut self.cursors[id.0 as usize]);
        let next = &mut cursor.next;
        if next.tile + 1 < self.run.tiles && next.piece.0 == lane.repeated.end {
            let tile = if lane.repeated.is_empty() { self.run.tiles - 1 } else { next.tile + 1 };
            *next = Moment { tile, piece: PieceId(lane.repeated.start) };
        }
        if next.piece.0 == lane.pieces.end || self.run.tiles == 0 {
            next.tile = self.run.tiles;
            return;
        }
        for wait in &self.work.waits(next.piece)[cursor.waits_over..] {
            if let Some(tile) = next.tile.checked_sub(wait.lag as usize) {
                let Some(awaited) = self.run.timing(Moment { tile, piece: wait.piece }) else {
                    cursor.also_waiting = self.waiting[wait.piece.index()].replace(id);
                    return;
                };
                let latency_us = f64::from(wait.latency_us);
                cursor.ready_us = cursor.ready_us.max(awaited.end_us + latency_us);
                cursor.last_ready_us = cursor.last_ready_us.max(awaited.last_end_us + latency_us);
            }
            cursor.waits_over += 1;
        }
        let ready_us = cursor.ready_us;
        self.schedule(ready_us, Event::Ready(id));
    }

    /// Starts a lane's next piece, and returns when it has done with its core. A network carries it on by itself.
    fn start(&mut self, lane: LaneId, now: f64) -> f64 {
        let (work, cursor) = (self.work, &mut self.cursors[lane.0 as usize]);
        let Moment { tile, piece: id } = cursor.next;
        let (piece, bytes) = (&work.pieces[id.index()], self.run.tile_bytes(tile));
        let (last_start, copying) =
            (cursor.last_ready_us.max(now), f64::from(piece.us_per_byte) * bytes);
        let (mut moved, mut last_moved) = (now + copying, last_start + copying);
        let mut copied = moved;
        for load in work.loads(piece) {
            let busy = work.us_per_byte(load) * bytes;
            let free = &mut self.links_free_us[load.link.index()];
            let turn = free.max(now);
            *free = turn + busy * work.copies;
            moved = moved.max(turn + busy);
            if work.links[load.link.index()].0.is_memory() {
                copied = copied.max(turn + busy);
            }
            last_moved = last_moved.max(*free).max(last_start + busy);
        }
        let [end_us, last_end_us] = [moved, last_moved].map(|it| it + f64::from(piece.overhead_us));
        self.run.timings[tile * self.run.pieces + id.index()] =
            Timing { start_us: now, end_us, last_end_us };
        self.latest_us = self.latest_us.max(last_end_us);

        (cursor.next.piece, cursor.waits_over) = (PieceId(id.0 + 1), 0);
        (cursor.ready_us, cursor.last_ready_us) = (end_us, last_end_us);
        let mut waiter = self.waiting[id.index()].take();
        while let Some(other) = waiter {
            waiter = self.cursors[other.0 as usize].also_waiting;
            self.prepare(other);
        }
        self.prepare(lane);
        copied + f64::from(piece.overhead_us)
    }
}
