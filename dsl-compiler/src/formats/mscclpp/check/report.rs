//! What the verifier has to say about a file, and the plan as a drawing needs it.

use std::fmt;
use std::ops::Range;

use crate::FindingKind;
use crate::site::Site;

/// Of faults, and of doubts.
pub(super) const MAX_FINDINGS: usize = 64;

/// The verdict on an MSCCL++ plan. It is proved only if there are neither faults nor doubts.
#[derive(Default, Debug)]
pub struct Report {
    /// The plan's name.
    pub name: String,
    /// As the file spells it.
    pub collective: String,
    /// As the file spells it.
    pub protocol: String,
    /// Whether input and output alias.
    pub in_place: bool,
    /// The root for which a rooted collective's results were checked.
    pub root: Option<u32>,
    /// By rank and [`Space`]: the numbers of its chunks, which aliases share.
    pub cells: Vec<[Range<usize>; 4]>,
    /// By rank, then id.
    pub blocks: Vec<Block>,
    /// By block, then position.
    pub operations: Vec<Operation>,
    /// The operations that ever finish, each after all that it waits for.
    pub order: Vec<usize>,
    /// What is wrong.
    pub faults: Vec<Fault>,
    /// What could not be judged.
    pub doubts: Vec<Remark>,
    /// What the verdict leaves out, or asks of the caller.
    pub warnings: Vec<String>,
}

/// A thread block.
#[derive(Debug)]
pub struct Block {
    /// The rank that runs it.
    pub rank: u32,
    /// Its id there.
    pub id: u32,
    /// Its part of [`Report::operations`].
    pub operations: Range<usize>,
}

/// An entry of a block's `ops`, or of a pipeline's.
#[derive(Debug)]
pub struct Operation {
    /// Where it is in the plan.
    pub at: Position,
    /// As the file spells it, or `unknown`.
    pub name: &'static str,
    /// Where it is in the file.
    pub site: Site,
    /// What it does to data.
    pub moves: Vec<Move>,
    /// Operations of other blocks whose signals or packets it takes, or that it meets at a barrier.
    pub after: Vec<usize>,
}

/// How findings name an operation.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The rank.
    pub rank: u32,
    /// The block's id.
    pub block: u32,
    /// Its index in the block's `ops`.
    pub index: u32,
    /// Its index in the `ops` of the pipeline that is there.
    pub inner: Option<u32>,
}

/// Sets each run of `to` to the sum of the runs of `from`.
#[derive(Clone, Debug)]
pub struct Move {
    /// The first chunk of each run that it reads.
    pub from: Vec<Place>,
    /// The first chunk of each run that it writes.
    pub to: Vec<Place>,
    /// The number of chunks in a run.
    pub count: u32,
    /// Set if it does only this one of so many slices of each run.
    pub slice: Option<(u32, u32)>,
}

/// A chunk. In place, it goes by its name in the larger buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Its owner.
    pub rank: u32,
    /// Its buffer.
    pub space: Space,
    /// Its index there.
    pub index: u32,
}

/// A rank's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    /// The caller's input.
    Input,
    /// The caller's output.
    Output,
    /// Scratch, as plain data.
    Scratch,
    /// Scratch, as packets of twice the size.
    Packets,
}

/// A sentence about some operations.
#[derive(Debug)]
pub struct Remark {
    /// It names them.
    pub message: String,
    /// Positions in [`Report::operations`].
    pub operations: Vec<usize>,
}

/// Something that goes wrong in some call.
#[derive(Debug)]
pub struct Fault {
    /// Its class.
    pub kind: FindingKind,
    /// What and where.
    pub remark: Remark,
    /// The rank and index of an output chunk that is wrong.
    pub output: Option<(u32, u32)>,
}

impl Report {
    /// Such as ``rank 0 block 1 operation 4 (`put`)``.
    pub fn name_of(&self, operation: usize) -> String {
        let Operation { at, name, .. } = &self.operations[operation];
        format!("{at} (`{name}`)")
    }

    /// Only the first of a kind is kept for the same operations.
    pub(super) fn fault(&mut self, kind: FindingKind, operations: &[usize], message: String) {
        let repeats = |old: &Fault| old.kind == kind && old.remark.operations == operations;
        if self.faults.len() < MAX_FINDINGS
            && (operations.is_empty() || !self.faults.iter().any(repeats))
        {
            let remark = Remark { message, operations: operations.to_vec() };
            self.faults.push(Fault { kind, remark, output: None });
        }
    }

    /// The message begins with the first operation's name.
    pub(super) fn doubt(&mut self, operations: &[usize], reason: impl fmt::Display) {
        if self.doubts.len() < MAX_FINDINGS {
            let subject = operations.first().map_or("the plan".into(), |&op| self.name_of(op));
            let message = format!("{subject} cannot be judged: {reason}");
            self.doubts.push(Remark { message, operations: operations.to_vec() });
        }
    }

    /// Each is given once.
    pub(super) fn warn(&mut self, warning: &str) {
        if !self.warnings.iter().any(|old| old == warning) {
            self.warnings.push(warning.to_owned());
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} block {} operation {}", self.rank, self.block, self.index)?;
        self.inner.iter().try_for_each(|inner| write!(f, ".{inner}"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = match self.space {
            Space::Input => "input",
            Space::Output => "output",
            Space::Scratch => "scratch",
            Space::Packets => "packet",
        };
        write!(f, "rank {}'s {space} chunk {}", self.rank, self.index)
    }
}

impl Place {
    pub(super) fn plus(self, chunks: u32) -> Self {
        Self { index: self.index + chunks, ..self }
    }
}
