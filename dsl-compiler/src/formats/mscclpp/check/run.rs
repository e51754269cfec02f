//! Runs one call in one schedule, and records the order that every schedule shares.
//!
//! That is the same order as long as each counter's signals, and its waits, come in one sequence.
//! Where they need not, the plan is not judged.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::cuts::Cutting;
use super::graph::{Event, EventId, Graph, Link};
use super::limits::Budget;
use super::memory::{Access, Memory, Mode};
use super::program::{Action, Program, Step, THREADS, Transfer, Use};
use super::report::{Block, Move, Report, Space};
use crate::Error;

/// What a block waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Obstacle {
    Counter(usize),
    /// By the cell's number.
    Packet(usize),
    Barrier {
        rank: u32,
        id: u32,
    },
}

/// Two steps that met at a counter or barrier, by their pipelines.
pub(super) struct Meeting {
    pub(super) at: Obstacle,
    /// The one that gives, and the one that takes.
    pub(super) ops: [usize; 2],
    pub(super) pipelines: [Option<usize>; 2],
}

pub(super) struct Trace<'a> {
    /// Its first events are the starts of the ranks' kernels.
    pub(super) graph: Graph,
    pub(super) memory: Memory<'a>,
    /// By rank, the end of its kernel; or nothing after a deadlock.
    pub(super) ends: Vec<EventId>,
    /// By block: its next step, and what keeps it from that.
    pub(super) stops: Vec<(usize, Option<Obstacle>)>,
    /// By counter: whether a further wait would pass.
    pub(super) spare_signals: Vec<bool>,
    /// Those in which a pipeline took part.
    pub(super) meetings: Vec<Meeting>,
}

/// Moves that agree in this give each word to the same thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Mapping {
    by_packet: bool,
    is_repeated: bool,
    /// The piece of its first chunk at which the move starts.
    start: u32,
    position: u32,
    piece: u32,
}

#[derive(Default)]
struct Lane {
    next: usize,
    obstacle: Option<Obstacle>,
    /// The first of the blocks that have handed over to each other, up to this one.
    strand: u32,
    phase: u32,
    start: EventId,
    /// The last event of each of the first threads.
    threads: [EventId; THREADS],
    /// What the phase's end follows.
    joins: Vec<(EventId, Link)>,
    moved: FxHashMap<Mapping, EventId>,
}

#[derive(Clone, Copy)]
struct Turn<'a> {
    block: usize,
    step: &'a Step,
    via: Use,
    event: EventId,
}

#[derive(Default, Clone)]
struct Counter<'a> {
    /// Each with the event that its wait follows.
    signals: Vec<(Turn<'a>, EventId)>,
    waits: usize,
    /// Of signals or work for the proxy, and of waits.
    last: [Option<Turn<'a>>; 2],
    /// The proxy's last event on this channel.
    proxy: Option<EventId>,
}

struct Runner<'a, 'r> {
    program: &'a Program,
    cutting: &'a Cutting,
    report: &'r mut Report,
    graph: Graph,
    memory: Memory<'a>,
    meetings: Vec<Meeting>,
    lanes: Vec<Lane>,
    counters: Vec<Counter<'a>>,
    ready: VecDeque<usize>,
    blocked: FxHashMap<Obstacle, Vec<usize>>,
    /// By block: its first operation that is not yet in the report's order.
    unlisted: Vec<usize>,
}

pub(super) fn run<'a>(
    program: &'a Program,
    cutting: &'a Cutting,
    budget: Budget,
    report: &mut Report,
) -> Result<Trace<'a>, Error> {
    report.order.clear();
    report.operations.iter_mut().for_each(|op| op.after.clear());
    let mut graph = Graph::new(cutting.sure_pieces, budget);
    for _ in 0..program.layout.ranks() {
        graph.add(Event::default());
    }
    let lane = |(strand, block): (u32, &Block)| {
        let start = block.rank as usize;
        Lane { strand, start, threads: [start; THREADS], ..Lane::default() }
    };
    let mut runner = Runner {
        program,
        cutting,
        graph,
        memory: Memory::new(&program.layout, cutting.pieces as usize),
        meetings: Vec::new(),
        lanes: (0..).zip(&report.blocks).map(lane).collect(),
        counters: vec![Counter::default(); program.counters.len()],
        ready: (0..program.blocks.len()).collect(),
        blocked: FxHashMap::default(),
        unlisted: report.blocks.iter().map(|block| block.operations.start).collect(),
        report,
    };
    // Blocks take turns, which keeps events that are close in the plan close in number.
    while let Some(block) = runner.ready.pop_front() {
        runner.advance(block)?;
    }
    Ok(runner.finish())
}

impl<'a> Runner<'a, '_> {
    fn advance(&mut self, block: usize) -> Result<(), Error> {
        let next = self.program.blocks[block].get(self.lanes[block].next);
        let over = next.map_or(self.report.blocks[block].operations.end, |step| step.op);
        self.list(block, over);
        let Some(step) = next else { return Ok(()) };
        let obstacle = self.obstacle(block, step)?;
        self.lanes[block].obstacle = obstacle;
        if let Some(obstacle) = obstacle {
            self.blocked.entry(obstacle).or_default().push(block);
            if let Action::Barrier { blocks, .. } = step.action
                && self.blocked[&obstacle].len() == blocks as usize
            {
                self.meet(obstacle);
            }
            return Ok(());
        }
        match step.action {
            Action::Sync | Action::Barrier { .. } => self.sync(block, step.op),
            Action::Signal(via) => {
                let turn = self.take_turn(block, step, via, None)?;
                // Contending signals are only known to follow what all their threads follow.
                self.raise(turn, if via.contended { self.lanes[block].start } else { turn.event })?;
            }
            Action::Wait(via) => self.wait(block, step, via)?,
            Action::Move { nth, by_packet } => self.block_move(block, step, nth, by_packet)?,
            Action::Port { via, transfer, signals, flushes } => {
                let turn = self.take_turn(block, step, via, None)?;
                let done = self.proxy(turn, transfer)?;
                if signals {
                    self.raise(turn, done)?;
                }
                if flushes {
                    self.thread_event(block, step.op, via.thread, Some((done, Link::Strong)));
                }
            }
        }
        self.lanes[block].next += 1;
        self.ready.push_back(block);
        Ok(())
    }

    fn list(&mut self, block: usize, end: usize) {
        if self.unlisted[block] < end {
            self.report.order.extend(std::mem::replace(&mut self.unlisted[block], end)..end);
        }
    }

    fn obstacle(&mut self, block: usize, step: &Step) -> Result<Option<Obstacle>, Error> {
        Ok(match step.action {
            Action::Barrier { id, .. } => {
                Some(Obstacle::Barrier { rank: self.report.blocks[block].rank, id })
            }
            Action::Wait(Use { counter, .. }) => {
                (!self.is_raised(counter)).then_some(Obstacle::Counter(counter))
            }
            Action::Move { nth, by_packet: true } => {
                let it = &self.report.operations[step.op].moves[nth];
                for place in it.from.iter().filter(|place| place.space == Space::Packets) {
                    // From the back, since they tend to arrive from the front.
                    for (position, piece) in self.cutting.of(it).rev() {
                        self.graph.budget.spend(1)?;
                        if self.memory.cell(place.plus(position), piece).writer.is_none() {
                            let number = self.memory.number(place.plus(position), piece);
                            return Ok(Some(Obstacle::Packet(number)));
                        }
                    }
                }
                None
            }
            Action::Sync | Action::Signal(_) | Action::Move { .. } | Action::Port { .. } => None,
        })
    }

    /// How many signals the counter's next wait needs.
    fn needed(&self, counter: usize) -> i64 {
        self.counters[counter].waits as i64 + 1 - i64::from(self.program.counters[counter])
    }

    fn is_raised(&self, counter: usize) -> bool {
        self.needed(counter) <= self.counters[counter].signals.len() as i64
    }

    fn wake(&mut self, obstacle: Obstacle) -> Result<(), Error> {
        let Some(blocks) = self.blocked.remove(&obstacle) else { return Ok(()) };
        self.ready.extend(&blocks);
        self.graph.budget.spend(blocks.len())
    }

    fn event(&self, block: usize, op: usize, piece: u32) -> Event {
        Event { op, phase: Some((self.lanes[block].strand, self.lanes[block].phase)), piece }
    }

    fn join(&mut self, block: usize) {
        let lane = &mut self.lanes[block];
        self.graph.link(lane.start, Link::Strong);
        lane.joins.drain(..).for_each(|(event, link)| self.graph.link(event, link));
    }

    fn sync(&mut self, block: usize, op: usize) {
        self.join(block);
        self.lanes[block].phase += 1;
        let start = self.graph.add(self.event(block, op, 0));
        let lane = &mut self.lanes[block];
        (lane.start, lane.threads) = (start, [start; THREADS]);
        lane.moved.clear();
    }

    fn meet(&mut self, barrier: Obstacle) {
        let mut blocks = self.blocked.remove(&barrier).unwrap_or_default();
        let steps = blocks.iter().map(|&block| &self.program.blocks[block][self.lanes[block].next]);
        let steps = Vec::from_iter(steps);
        let (Some(&last), Some(&lowest)) = (steps.last(), steps.iter().min_by_key(|it| it.op))
        else {
            return;
        };
        blocks.iter().for_each(|&block| self.join(block));
        let meeting = self.graph.add(Event { op: last.op, ..Event::default() });
        for &step in &steps {
            self.note(barrier, step, lowest);
            self.note(barrier, lowest, step);
            if step.op != last.op {
                self.report.operations[step.op].after.push(last.op);
            }
        }
        // The last to come is listed first, since the others are drawn as waiting for it.
        blocks.reverse();
        for (block, step) in blocks.into_iter().zip(steps.into_iter().rev()) {
            self.lanes[block].joins.push((meeting, Link::Strong));
            self.sync(block, step.op);
            self.list(block, step.op + 1);
            self.lanes[block].next += 1;
            self.lanes[block].obstacle = None;
            self.ready.push_back(block);
        }
    }

    fn note(&mut self, at: Obstacle, giver: &Step, taker: &Step) {
        if giver.pipeline.or(taker.pipeline).is_some() {
            let (ops, pipelines) = ([giver.op, taker.op], [giver.pipeline, taker.pipeline]);
            self.meetings.push(Meeting { at, ops, pipelines });
        }
    }

    fn thread_event(
        &mut self,
        block: usize,
        op: usize,
        thread: usize,
        awaited: Option<(EventId, Link)>,
    ) -> EventId {
        self.graph.link(self.lanes[block].threads[thread], Link::Strong);
        if let Some((event, link)) = awaited {
            self.graph.link(event, link);
        }
        let event = self.graph.add(self.event(block, op, 0));
        self.lanes[block].threads[thread] = event;
        self.lanes[block].joins.push((event, Link::Strong));
        event
    }

    /// Requires that the use follows the last one of its kind.
    fn take_turn(
        &mut self,
        block: usize,
        step: &'a Step,
        via: Use,
        awaited: Option<(EventId, Link)>,
    ) -> Result<Turn<'a>, Error> {
        let before = self.lanes[block].threads[via.thread];
        let turn = Turn {
            block,
            step,
            via,
            event: self.thread_event(block, step.op, via.thread, awaited),
        };
        let side = usize::from(matches!(step.action, Action::Wait(_)));
        let Some(last) = self.counters[via.counter].last[side].replace(turn) else {
            return Ok(turn);
        };
        let is_repeated = last.step.pipeline.or(step.pipeline).is_some();
        let is_contended = last.via.contended || via.contended;
        let is_ordered = match last.block == block {
            true if last.step.pipeline == step.pipeline => {
                !is_repeated || last.via.thread == via.thread
            }
            true => !is_contended,
            // A wait passes on only what the signals before it made visible.
            false => !is_repeated && !is_contended && self.graph.publishes(last.event, before)?,
        };
        if !is_ordered {
            let other = self.report.name_of(last.step.op);
            let reason =
                format!("{other} uses its channel or semaphore too, and either may be first");
            self.report.doubt(&[step.op, last.step.op], reason);
        }
        Ok(turn)
    }

    fn raise(&mut self, turn: Turn<'a>, source: EventId) -> Result<(), Error> {
        self.counters[turn.via.counter].signals.push((turn, source));
        self.wake(Obstacle::Counter(turn.via.counter))
    }

    fn wait(&mut self, block: usize, step: &'a Step, via: Use) -> Result<(), Error> {
        let nth = usize::try_from(self.needed(via.counter) - 1).ok();
        let counter = &mut self.counters[via.counter];
        counter.waits += 1;
        let mut awaited = None;
        let signal = nth.map(|nth| counter.signals[nth]);
        if let Some((signal, source)) = signal {
            let is_relaxed = via.relaxed || signal.via.relaxed;
            awaited = Some((source, if is_relaxed { Link::Relaxed } else { Link::Strong }));
            self.note(Obstacle::Counter(via.counter), signal.step, step);
            self.report.operations[step.op].after.push(signal.step.op);
        }
        // Which of the contending threads takes which signal is open until they meet.
        self.lanes[block].joins.extend(awaited.take_if(|_| via.contended));
        let turn = self.take_turn(block, step, via, awaited)?;
        if let Some((signal, _)) = signal.filter(|(signal, _)| self.hands_over(*signal, turn)) {
            let Lane { strand, phase, .. } = self.lanes[signal.block];
            (self.lanes[block].strand, self.lanes[block].phase) = (strand, phase);
        }
        Ok(())
    }

    /// Whether one block starts only when another is wholly over, as when a long one is split.
    /// Numbering their phases as one saves searching for that order.
    fn hands_over(&self, signal: Turn<'_>, wait: Turn<'_>) -> bool {
        let [giver, taker] = [signal, wait].map(|turn| &self.program.blocks[turn.block][..]);
        let ([.., before, last], [first, after, ..]) = (giver, taker) else { return false };
        let is_plain = |turn: Turn<'_>| !turn.via.relaxed && turn.step.pipeline.is_none();
        std::ptr::eq(last, signal.step)
            && std::ptr::eq(first, wait.step)
            && matches!(
                (&before.action, &last.action, &after.action),
                (Action::Sync, Action::Signal(_), Action::Sync)
            )
            && is_plain(signal)
            && is_plain(wait)
    }

    fn block_move(
        &mut self,
        block: usize,
        step: &Step,
        nth: usize,
        by_packet: bool,
    ) -> Result<(), Error> {
        let it = self.report.operations[step.op].moves[nth].clone();
        let (is_repeated, first) = (step.pipeline.is_some(), self.cutting.span(&it).start);
        let (skipped, start) = (first / self.cutting.pieces, first % self.cutting.pieces);
        for (position, piece) in self.cutting.of(&it) {
            let mapping =
                Mapping { by_packet, is_repeated, start, position: position - skipped, piece };
            let lane = &mut self.lanes[block];
            self.graph.link(lane.start, Link::Strong);
            if let Some(same_threads) = lane.moved.insert(mapping, self.graph.events.len()) {
                self.graph.link(same_threads, Link::Strong);
            }
            let event = self.move_piece(self.event(block, step.op, piece), &it, position, true)?;
            self.lanes[block].joins.push((event, Link::Strong));
        }
        Ok(())
    }

    /// Gives the event at which the proxy has done this and all earlier work of the channel.
    fn proxy(&mut self, turn: Turn<'_>, transfer: Option<Transfer>) -> Result<EventId, Error> {
        let (op, channel) = (turn.step.op, turn.via.counter);
        let earlier = self.counters[channel].proxy.into_iter().chain([turn.event]);
        earlier.for_each(|event| self.graph.link(event, Link::Strong));
        let mut done = self.graph.add(Event { op, ..Event::default() });
        if let Some(Transfer { nth, polled }) = transfer {
            let it = self.report.operations[op].moves[nth].clone();
            for (position, piece) in self.cutting.of(&it) {
                self.graph.link(done, Link::Strong);
                self.move_piece(Event { op, phase: None, piece }, &it, position, polled)?;
            }
            (done..self.graph.events.len()).for_each(|event| self.graph.link(event, Link::Strong));
            done = self.graph.add(Event { op, ..Event::default() });
        }
        self.counters[channel].proxy = Some(done);
        Ok(done)
    }

    /// Does one piece of one chunk of a move.
    fn move_piece(
        &mut self,
        event: Event,
        it: &Move,
        position: u32,
        polls: bool,
    ) -> Result<EventId, Error> {
        let mode = |space| if polls && space == Space::Packets { Mode::Poll } else { Mode::Read };
        for place in &it.from {
            let cell = self.memory.cell(place.plus(position), event.piece);
            let Some(writer) = cell.writer else { continue };
            let is_polled = mode(place.space) == Mode::Poll;
            self.graph.link(writer, if is_polled { Link::Packet } else { Link::Value });
            let (sender, after) =
                (self.graph.events[writer].op, &mut self.report.operations[event.op].after);
            if is_polled && after.last() != Some(&sender) {
                after.push(sender);
            }
        }
        let (id, mut terms) = (self.graph.add(event), Vec::new());
        for place in &it.from {
            let access = Access { event: id, place: place.plus(position), mode: mode(place.space) };
            terms.push(self.memory.read(access, &mut self.graph, self.report)?);
        }
        let value = self.memory.sum(&terms);
        for place in it.to.iter().map(|place| place.plus(position)) {
            self.memory.write((id, place), value, &mut self.graph, self.report)?;
            if place.space == Space::Packets {
                self.wake(Obstacle::Packet(self.memory.number(place, event.piece)))?;
            }
        }
        Ok(id)
    }

    fn finish(mut self) -> Trace<'a> {
        let (mut ends, mut block) = (Vec::new(), 0);
        if self.lanes.iter().all(|lane| lane.obstacle.is_none()) {
            for rank in 0..self.program.layout.ranks() {
                while self.report.blocks.get(block).is_some_and(|block| block.rank == rank) {
                    self.join(block);
                    block += 1;
                }
                ends.push(self.graph.add(Event::default()));
            }
        }
        let stops = self.lanes.iter().map(|lane| (lane.next, lane.obstacle)).collect();
        let spare_signals = (0..self.counters.len()).map(|it| self.is_raised(it)).collect();
        let Self { graph, memory, meetings, .. } = self;
        Trace { graph, memory, ends, stops, spare_signals, meetings }
    }
}
