//! What each piece of each chunk holds, and whether each access is ordered after those before it.

use super::document::BufferType;
use super::graph::{EventId, Graph};
use super::program::Layout;
use super::report::{MAX_FINDINGS, Place, Report, Space};
use crate::{Error, FindingKind};

pub(super) type ValueId = usize;

/// What has not been written in this call, or is made from such.
pub(super) const UNKNOWN: ValueId = 0;

pub(super) enum Value {
    Unknown,
    Input { rank: u32, index: u32 },
    Sum(Vec<ValueId>),
}

#[derive(Clone, Default)]
pub(super) struct Cell {
    pub(super) value: ValueId,
    pub(super) writer: Option<EventId>,
    /// Since it was written.
    pub(super) readers: Vec<EventId>,
}

#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) event: EventId,
    pub(super) place: Place,
    pub(super) mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Read,
    /// A read that waits for this call's packets.
    Poll,
    Write,
}

pub(super) struct Memory<'a> {
    layout: &'a Layout,
    /// In each chunk.
    pub(super) pieces: usize,
    /// By rank and space: the number of its first chunk.
    firsts: Vec<[usize; 4]>,
    cells: Vec<Cell>,
    pub(super) values: Vec<Value>,
    pub(super) accesses: Vec<Access>,
    /// Told only if no race explains them.
    pub(super) unwritten: Vec<Access>,
    races: usize,
}

impl<'a> Memory<'a> {
    pub(super) fn new(layout: &'a Layout, pieces: usize) -> Self {
        let (mut firsts, mut chunks) = (Vec::new(), 0);
        for rank in 0..layout.ranks() {
            let spaces = [Space::Input, Space::Output, Space::Scratch, Space::Packets];
            firsts.push(spaces.map(|space| chunks + layout.cell(Place { rank, space, index: 0 })));
            chunks += layout.cells(rank)[Space::Packets as usize].end;
        }
        let (cells, values) = (vec![Cell::default(); chunks * pieces], vec![Value::Unknown]);
        let (accesses, unwritten) = Default::default();
        let mut memory =
            Self { layout, pieces, firsts, cells, values, accesses, unwritten, races: 0 };
        for rank in 0..layout.ranks() {
            let input = layout.start(rank, BufferType::Input);
            for index in 0..layout.input_chunks {
                let (first, value) = (memory.number(input.plus(index), 0), memory.values.len());
                memory.cells[first..first + pieces].iter_mut().for_each(|cell| cell.value = value);
                memory.values.push(Value::Input { rank, index });
            }
        }
        memory
    }

    pub(super) fn number(&self, place: Place, piece: u32) -> usize {
        let first = self.firsts[place.rank as usize][place.space as usize];
        (first + place.index as usize) * self.pieces + piece as usize
    }

    pub(super) fn cell(&self, place: Place, piece: u32) -> &Cell {
        &self.cells[self.number(place, piece)]
    }

    pub(super) fn sum(&mut self, terms: &[ValueId]) -> ValueId {
        match terms {
            &[only] => only,
            _ if terms.contains(&UNKNOWN) => UNKNOWN,
            _ => {
                self.values.push(Value::Sum(terms.to_vec()));
                self.values.len() - 1
            }
        }
    }

    pub(super) fn read(
        &mut self,
        access: Access,
        graph: &mut Graph,
        report: &mut Report,
    ) -> Result<ValueId, Error> {
        let Access { event, place, mode } = access;
        let number = self.number(place, graph.events[event].piece);
        let Cell { value, writer, ref readers } = self.cells[number];
        match writer {
            Some(writer) if mode == Mode::Read && self.races < MAX_FINDINGS => {
                let mut is_ordered = graph.publishes(writer, event)?;
                // Packets that were seen to arrive need nothing more from their writer.
                for &reader in readers.iter().filter(|_| place.space == Space::Packets) {
                    if is_ordered {
                        break;
                    }
                    is_ordered = graph.publishes(reader, event)?;
                }
                if !is_ordered {
                    self.race((writer, Mode::Write), access, graph, report)?;
                }
            }
            None if value == UNKNOWN && self.unwritten.len() < MAX_FINDINGS => {
                self.unwritten.push(access);
            }
            _ => {}
        }
        self.cells[number].readers.push(event);
        self.accesses.push(access);
        Ok(value)
    }

    pub(super) fn write(
        &mut self,
        (event, place): (EventId, Place),
        value: ValueId,
        graph: &mut Graph,
        report: &mut Report,
    ) -> Result<(), Error> {
        let (access, op) = (Access { event, place, mode: Mode::Write }, graph.events[event].op);
        let number = self.number(place, graph.events[event].piece);
        let new = Cell { value, writer: Some(event), readers: Vec::new() };
        let old = std::mem::replace(&mut self.cells[number], new);
        self.accesses.push(access);
        if place.space == Space::Input && !self.layout.in_place {
            let message = format!("{} writes {place}, out of place", report.name_of(op));
            report.fault(FindingKind::Clobber, &[op], message);
        }
        if self.races >= MAX_FINDINGS {
            return Ok(());
        }
        match old.writer.filter(|&writer| writer != event) {
            Some(writer) if place.space == Space::Packets => {
                refilled([graph.events[writer].op, op], place, old.value == value, report);
                return Ok(());
            }
            // Otherwise it is enough to follow the readers, which followed the writer.
            Some(writer) if old.readers.is_empty() && !graph.publishes(writer, event)? => {
                self.race((writer, Mode::Write), access, graph, report)?;
            }
            _ => {}
        }
        for reader in old.readers {
            if self.races < MAX_FINDINGS
                && !graph.feeds(reader, event)?
                && !graph.precedes(reader, event)?
            {
                self.race((reader, Mode::Read), access, graph, report)?;
            }
        }
        Ok(())
    }

    fn race(
        &mut self,
        (earlier, mode): (EventId, Mode),
        later: Access,
        graph: &mut Graph,
        report: &mut Report,
    ) -> Result<(), Error> {
        self.races += 1;
        let ops = [earlier, later.event].map(|event| graph.events[event].op);
        let [first, second] = ops.map(|op| report.name_of(op));
        let why = match graph.precedes(earlier, later.event)? {
            true => "only relaxed signals or packets order them, which publish no write",
            false => "nothing orders them",
        };
        let (does, place, also) = (mode.verb(), later.place, later.mode.verb());
        let message = format!("{first} {does} {place}, {second} {also} it, and {why}");
        report.fault(FindingKind::Race, &ops, message);
        Ok(())
    }
}

fn refilled(ops: [usize; 2], place: Place, is_same: bool, report: &mut Report) {
    let [first, second] = ops.map(|op| report.name_of(op));
    if is_same {
        return report.doubt(&[ops[1], ops[0]], format_args!("{first} also fills {place}"));
    }
    let message = format!(
        "{first} and {second} both fill {place} with one call's flag, so a reader cannot tell \
         their data apart"
    );
    report.fault(FindingKind::Race, &ops, message);
}

impl Mode {
    pub(super) fn verb(self) -> &'static str {
        if self == Self::Write { "writes" } else { "reads" }
    }
}
