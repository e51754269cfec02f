//! The direct form: a plan as loads and stores on peers' memory, with no FIFOs.
//!
//! Each rank has one list of stages. Instances and tiles repeat that list on disjoint elements, and
//! any number of threads may share a pass, as long as signals and waits cover them all.

use std::fmt;

use super::ids::{Buffer, Rank};
use super::lowering::Lowering;
use super::rounding::Encoding;
use super::shape::Shape;

/// The most sources of one pass. A longer reduction takes several.
pub const MAX_PASS_SOURCES: usize = 16;
/// The most destinations of one pass.
pub const MAX_PASS_DESTINATIONS: usize = 16;

/// What a chunk is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Memory {
    /// The caller's input. In place, only the larger of input and output is ever named.
    Input,
    /// The caller's output.
    Output,
    /// Whole chunks, none of them reused by another tile or instance.
    Scratch,
    /// Slots that one peer writes once in a call. Reading one waits for its flag.
    Packets,
}

/// One chunk of one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Cell {
    /// Whose it is.
    pub rank: Rank,
    /// What it is part of.
    pub memory: Memory,
    /// Its position there.
    pub index: u32,
}

/// What a pass reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PassSource {
    /// Where it is.
    pub cell: Cell,
    /// It is its owner's untouched input, so a pre-multiplied sum scales it as it is read.
    pub raw: bool,
    /// A wide value is as many sources in a row as it has limbs.
    pub encoding: Encoding,
}

/// Reduces its sources, left to right, and stores the result in every destination. Nothing is rounded
/// before the end, unless the plan has no wide accumulator.
///
/// A destination may also be a source, so all of an element's loads must come before its stores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    /// At least one.
    pub sources: Vec<PassSource>,
    /// At least one.
    pub destinations: Vec<Cell>,
    /// Which chunk of a share its value is, which says how much of a remainder it has.
    pub place: u32,
    /// If that is wide, the destinations take its limbs in turn.
    pub result: Encoding,
}

/// The end of another rank's stage, in the same tile and instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StageEnd {
    /// The rank that signals.
    pub rank: Rank,
    /// The stage's position in that rank's list.
    pub stage: u32,
}

/// Waits, then passes in order, then signals.
///
/// The signals from one rank to another meet its waits one to one and in order, so a backend may
/// either count them or publish how far a rank has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stage {
    /// At most one for each peer.
    pub waits: Vec<StageEnd>,
    /// At least one.
    pub passes: Vec<Pass>,
    /// The ranks that wait for its end.
    pub signals: Vec<Rank>,
}

/// Signals, and then waits for the signals of peers' handshakes at the same end of a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handshake {
    /// The ranks that wait for this one.
    pub signals: Vec<Rank>,
    /// The ranks that this one waits for.
    pub waits: Vec<Rank>,
}

/// One rank's part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DirectRank {
    /// Once, before the first tile. With packets these are credits: the wait is for the signal of
    /// the form's *previous* call, and so is hardly ever a wait.
    pub entry: Handshake,
    /// What it does for each tile.
    pub stages: Vec<Stage>,
    /// Once, after the last tile. Empty with packets, and so are the stages' waits and signals.
    pub exit: Handshake,
}

/// A direct form that nothing is known about yet.
///
/// The verifier holds it to a contract that lets any two calls follow each other:
///
/// - With [`Lowering::Direct`], a rank's memory is touched only between its own entry and exit, and
///   every signal is waited for within the call.
/// - With [`Lowering::Packets`], a form has two sets of slots, which its calls take in turn. No rank
///   writes a slot before its owner has entered the form's previous call, and so has finished the
///   last one that used that set. A call with a count of 0 does nothing, and is not one of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirectDraft {
    /// Collective, ranks, chunks and placement.
    pub shape: Shape,
    /// With `Direct`, ranks read and write each other's buffers and scratch, ordered by signals.
    /// With `Packets`, they write each other's packet slots and nothing else. The verifier refuses `Fifo`.
    pub lowering: Lowering,
    /// The most scratch chunks that any rank has.
    pub scratch_chunks: usize,
    /// The most packet slots that any rank has.
    pub packet_slots: usize,
    /// The most limbs of any packet. Every packet starts at a multiple of so many slots, and its limbs
    /// follow each other, so a backend may keep each such run under one flag.
    pub packet_limbs: usize,
    /// Whether every value stays at one [`place`](Pass::place). Only an imported custom plan can
    /// do otherwise, and its form then serves only counts that leave no remainder.
    pub keeps_places: bool,
    /// By rank.
    pub ranks: Vec<DirectRank>,
}

impl DirectRank {
    /// All its passes, in order.
    pub fn passes(&self) -> impl Iterator<Item = &Pass> {
        self.stages.iter().flat_map(|stage| &stage.passes)
    }
}

impl Pass {
    /// Its sources, and then its destinations.
    pub fn cells(&self) -> impl Iterator<Item = Cell> + '_ {
        self.sources.iter().map(|source| source.cell).chain(self.destinations.iter().copied())
    }
}

impl From<Buffer> for Memory {
    fn from(buffer: Buffer) -> Self {
        match buffer {
            Buffer::Input => Self::Input,
            Buffer::Output => Self::Output,
            Buffer::Scratch => Self::Scratch,
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let memory = match self.memory {
            Memory::Input => "input chunk",
            Memory::Output => "output chunk",
            Memory::Scratch => "scratch chunk",
            Memory::Packets => "packet slot",
        };
        write!(f, "rank {}'s {memory} {}", self.rank, self.index)
    }
}
