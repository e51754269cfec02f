//! Orders a call's accesses against its callers' and against those of the calls around it.
//!
//! Counters balance, so every call has the same graph, and two are joined only where a rank's
//! kernel ends and its next one starts. That also makes all that the kernel had seen visible.

use super::graph::{EventId, Graph, Link};
use super::limits::{Budget, MAX_ACCESSES, MAX_SET_WORDS, at_most};
use super::memory::{Access, Mode};
use super::program::Layout;
use super::report::{MAX_FINDINGS, Place, Report, Space};
use super::run::Trace;
use crate::{Error, FindingKind};

/// A set of ranks for each event.
struct Sets {
    words: usize,
    bits: Vec<u64>,
}

struct Bounds {
    /// The ranks whose kernels have started before an event.
    started: Sets,
    /// Those whose kernels end after it.
    ending: Sets,
    /// Those of them that also see what it wrote.
    seeing: Sets,
}

/// A use of scratch, as another call sees it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Footprint {
    op: usize,
    place: Place,
    /// 0 if calls can differ in size, and so in their pieces.
    piece: u32,
    mode: Mode,
    /// The ranks whose kernels have started before it.
    started: Vec<u64>,
    /// The ranks for which it is wholly over when their kernels end. It has no words if a reader
    /// stands in for it.
    over: Vec<u64>,
}

/// What calls of any size do to scratch.
#[derive(Default)]
pub(super) struct Calls {
    /// By owner.
    scratch: Vec<Vec<Footprint>>,
    /// By rank: the ranks whose kernels always start before its own ends.
    awaited: Vec<Vec<u64>>,
}

impl Calls {
    /// Checks a call's use of inputs and outputs, and keeps its use of scratch.
    pub(super) fn add(
        &mut self,
        layout: &Layout,
        trace: &Trace<'_>,
        report: &mut Report,
    ) -> Result<(), Error> {
        let bounds = Bounds::new(&trace.graph, &trace.ends)?;
        let is_first = self.scratch.is_empty();
        self.scratch.resize_with(trace.ends.len(), Vec::new);
        self.awaited.resize(trace.ends.len(), vec![u64::MAX; bounds.started.words]);
        for (always, &end) in self.awaited.iter_mut().zip(&trace.ends) {
            always.iter_mut().zip(bounds.started.of(end)).for_each(|(always, now)| *always &= now);
        }
        for &access in &trace.memory.accesses {
            let (Access { event, place, mode }, at) = (access, trace.graph.events[access.event]);
            let is_read = || !trace.memory.cell(place, at.piece).readers.is_empty();
            match place.space {
                Space::Input | Space::Output => {
                    check_within_call(access, &bounds, &trace.graph, report)
                }
                Space::Scratch | Space::Packets => {
                    // Packets that were seen to arrive are over when their reader is.
                    let is_seen = place.space == Space::Packets && mode == Mode::Write && is_read();
                    self.scratch[place.rank as usize].push(Footprint {
                        op: at.op,
                        place,
                        piece: if layout.chunk_bytes[0] == layout.chunk_bytes[1] {
                            at.piece
                        } else {
                            0
                        },
                        mode,
                        started: bounds.started.of(event).to_vec(),
                        over: if is_seen { Vec::new() } else { bounds.after(access).to_vec() },
                    });
                }
            }
        }
        for footprints in self.scratch.iter_mut().filter(|_| !is_first) {
            footprints.sort_unstable();
            footprints.dedup();
        }
        at_most(
            "reads and writes of scratch",
            self.scratch.iter().map(Vec::len).sum(),
            MAX_ACCESSES,
        )
    }

    /// Checks each use of scratch against the last call that had the same half of it.
    pub(super) fn check(
        &self,
        layout: &Layout,
        budget: &mut Budget,
        report: &mut Report,
    ) -> Result<(), Error> {
        for (owner, footprints) in self.scratch.iter().enumerate() {
            let all = Vec::from_iter(footprints.iter().filter(|it| !it.over.is_empty()));
            let late = Vec::from_iter(all.iter().copied().filter(|it| !has(&it.over, owner)));
            // A poll ignores what earlier calls left.
            for later in footprints.iter().filter(|it| it.mode != Mode::Poll) {
                let mut ended = later.started.clone();
                if layout.alternates {
                    budget.spend(self.awaited.len())?;
                    for (_, more) in (0..).zip(&self.awaited).filter(|it| has(&later.started, it.0))
                    {
                        ended.iter_mut().zip(more).for_each(|(all, more)| *all |= more);
                    }
                }
                let suspects = if has(&ended, owner) { &late } else { &all };
                budget.spend(suspects.len())?;
                let mut unordered = suspects.iter().filter(|earlier| {
                    (earlier.mode == Mode::Write || later.mode == Mode::Write)
                        && earlier.over.iter().zip(&ended).all(|(a, b)| a & b == 0)
                });
                let same =
                    unordered.clone().find(|it| (it.place, it.piece) == (later.place, later.piece));
                let shifted =
                    || unordered.find(|earlier| may_overlap(layout, earlier.place, later.place));
                if let Some(earlier) = same.or_else(shifted) {
                    race(layout, earlier, later, report);
                }
                if report.faults.len() >= MAX_FINDINGS {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// Outside its call, the caller may do anything with a rank's buffers.
fn check_within_call(access: Access, bounds: &Bounds, graph: &Graph, report: &mut Report) {
    let (Access { event, place, mode }, owner) = (access, access.place.rank as usize);
    let when = if !has(bounds.started.of(event), owner) {
        "and may do so before that rank's call has begun"
    } else if !has(bounds.ending.of(event), owner) {
        "and may do so after that rank's call has ended"
    } else if !has(bounds.after(access), owner) {
        "and only relaxed signals or packets, which publish no write, come before that call's end"
    } else {
        return;
    };
    if report.faults.len() < MAX_FINDINGS {
        let op = graph.events[event].op;
        let message = format!("{} {} {place}, {when}", report.name_of(op), mode.verb());
        report.fault(FindingKind::Race, &[op], message);
    }
}

fn race(layout: &Layout, earlier: &Footprint, later: &Footprint, report: &mut Report) {
    let ops = [earlier.op, later.op];
    let [first, second] = ops.map(|op| report.name_of(op));
    let call = if layout.alternates { "the call after next" } else { "the next call" };
    let what = match earlier.place == later.place {
        true => format!("it in {call}"),
        false => format!("{} in {call}, which overlaps it if the sizes differ", later.place),
    };
    let (does, place, also) = (earlier.mode.verb(), earlier.place, later.mode.verb());
    let message =
        format!("{first} {does} {place}, {second} {also} {what}, and nothing orders them");
    report.fault(FindingKind::Race, &ops, message);
}

/// In two calls of different sizes.
fn may_overlap(layout: &Layout, a: Place, b: Place) -> bool {
    let [least, most] = layout.chunk_bytes;
    let reach = |place: Place| {
        let width = if place.space == Space::Packets { 2 } else { 1 };
        let index = u64::from(place.index);
        index * width * least..(index + 1) * width * most
    };
    least < most && reach(a).start < reach(b).end && reach(b).start < reach(a).end
}

fn has(set: &[u64], rank: usize) -> bool {
    set[rank / 64] >> (rank % 64) & 1 == 1
}

impl Bounds {
    fn new(graph: &Graph, ends: &[EventId]) -> Result<Self, Error> {
        let (events, words) = (graph.events.len(), ends.len().div_ceil(64));
        at_most("events, counted once for every 64 ranks", events * words, MAX_SET_WORDS)?;
        let [mut started, mut ending, mut seeing] =
            [(); 3].map(|()| Sets { words, bits: vec![0; events * words] });
        for (rank, &end) in ends.iter().enumerate() {
            started.insert(rank, rank);
            ending.insert(end, rank);
            seeing.insert(end, rank);
        }
        // A piece that may be empty orders only what is in that piece too.
        let passes_on = |from: EventId, to: EventId| {
            let piece = graph.events[from].piece;
            piece < graph.sure_pieces || piece == graph.events[to].piece
        };
        for event in 0..events {
            for &(earlier, link) in graph.edges(event) {
                if link != Link::Value && passes_on(earlier, event) {
                    started.merge(earlier, event);
                }
            }
        }
        for event in (0..events).rev() {
            for &(earlier, link) in graph.edges(event) {
                if link != Link::Value && passes_on(event, earlier) {
                    ending.merge(event, earlier);
                    if link == Link::Strong {
                        seeing.merge(event, earlier);
                    }
                }
            }
        }
        Ok(Self { started, ending, seeing })
    }

    /// The ranks for which an access is wholly over when their kernels end.
    fn after(&self, access: Access) -> &[u64] {
        if access.mode == Mode::Write { &self.seeing } else { &self.ending }.of(access.event)
    }
}

impl Sets {
    fn of(&self, event: EventId) -> &[u64] {
        &self.bits[event * self.words..][..self.words]
    }

    fn insert(&mut self, event: EventId, rank: usize) {
        self.bits[event * self.words + rank / 64] |= 1 << (rank % 64);
    }

    fn merge(&mut self, from: EventId, into: EventId) {
        for word in 0..self.words {
            self.bits[into * self.words + word] |= self.bits[from * self.words + word];
        }
    }
}
