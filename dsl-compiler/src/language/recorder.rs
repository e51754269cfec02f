//! Records chunk operations and enforces the language's rules on each.
//!
//! The build-time evaluator calls this directly, and [`Program`](super::Program) does so for a
//! function that runs as Rust.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::error::Site;
use crate::ir::{Buffer, Draft, Rank, Slot};
use crate::passes::{self, Operation, Run};
use crate::shape::{MAX_BUFFER_CHUNKS, MAX_CHUNK_ACCESSES, MAX_TOTAL_CHUNKS, Shape};
use crate::{Error, Plan, Protocol};

const MAX_OPERATIONS: usize = 1 << 24;

/// A handle to one or more consecutive chunks of one rank's buffer.
///
/// It stands for what they held when it was taken, so it cannot be read once they are overwritten.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    recording: u32,
    rank: Rank,
    slot: Slot,
    count: u32,
    /// How many operations had been recorded when the handle was taken.
    taken_at: u32,
}

impl Chunk {
    /// Stands in for the result of a failed operation. It belongs to no recording.
    pub(super) const INVALID: Self = Self {
        recording: 0,
        rank: Rank(0),
        slot: Slot { buffer: Buffer::Input, index: 0 },
        count: 1,
        taken_at: 0,
    };

    fn place(self) -> Place {
        Place(self.rank, self.slot, self.count)
    }
}

/// Chunks as the user named them, for messages.
struct Place(Rank, Slot, u32);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(rank, slot, count) = *self;
        match count {
            1 => write!(f, "rank {rank}'s {slot}"),
            _ => {
                let Slot { buffer, index } = slot;
                write!(f, "rank {rank}'s {buffer} chunks {index}..{}", index + count)
            }
        }
    }
}

/// What a plan carries besides its operations.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    /// The function's name.
    pub name: &'a str,
    /// How many copies of the plan run side by side.
    pub instances: usize,
    /// The protocol of its connections.
    pub protocol: Protocol,
}

/// The operations of one run of a `#[collective]` function.
#[derive(Debug)]
pub struct Recorder {
    id: u32,
    shape: Shape,
    operations: Vec<Operation>,
    /// By rank and cell: how many operations had been recorded at its last write; 0 if never.
    written_at: Vec<Vec<u32>>,
    total_chunks: usize,
    accesses: usize,
}

impl Recorder {
    /// Starts an empty program.
    pub fn new(shape: Shape) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            shape,
            operations: Vec::new(),
            written_at: vec![vec![0; shape.cell_count(0)]; shape.ranks()],
            total_chunks: shape.cell_count(0) * shape.ranks(),
            accesses: 0,
        }
    }

    /// A handle to chunks `start..end` of a buffer; without an `end`, to the rest of it.
    pub fn chunk(
        &mut self,
        buffer: Buffer,
        rank: usize,
        start: usize,
        end: Option<usize>,
        site: Site,
    ) -> Result<Chunk, Error> {
        let refuse = |message: String| Err(Error::program(site, message));
        let ranks = self.shape.ranks();
        if rank >= ranks {
            return refuse(format!("there is no rank {rank}: the ranks are 0..{ranks}"));
        }
        let length = match buffer {
            Buffer::Input => self.shape.input_chunks(),
            Buffer::Output => self.shape.output_chunks(),
            Buffer::Scratch if end.is_none() => {
                return refuse("a range of scratch chunks needs an end".into());
            }
            Buffer::Scratch => MAX_BUFFER_CHUNKS,
        };
        let end = end.unwrap_or(length);
        if start >= length || end > length {
            let missing = start.max(length);
            return refuse(match buffer {
                Buffer::Scratch => format!("scratch is limited to {length} chunks"),
                _ => format!("rank {rank} has no {buffer} chunk {missing}: they are 0..{length}"),
            });
        }
        if start >= end {
            return refuse(format!("the range {start}..{end} holds no chunks"));
        }
        if buffer == Buffer::Scratch {
            self.grow_scratch(rank, end as u32, site)?;
        }
        Ok(Chunk {
            recording: self.id,
            rank: Rank(rank as u32),
            slot: buffer.at(start as u32),
            count: (end - start) as u32,
            taken_at: self.operations.len() as u32,
        })
    }

    /// Records `src.copy_to(dst)`.
    pub fn copy(&mut self, src: Chunk, dst: Chunk, site: Site) -> Result<Chunk, Error> {
        self.check_pair(src, dst, site)?;
        self.check_readable(src, site)?;
        if self.run(src) != self.run(dst) {
            self.record(src, dst, false, site)?;
        }
        Ok(self.refreshed(dst))
    }

    /// Records `dst.reduce(src)`.
    pub fn reduce(&mut self, dst: Chunk, src: Chunk, site: Site) -> Result<Chunk, Error> {
        self.check_pair(src, dst, site)?;
        self.check_readable(dst, site)?;
        self.check_readable(src, site)?;
        self.record(src, dst, true, site)?;
        Ok(self.refreshed(dst))
    }

    /// Compiles and verifies what was recorded.
    pub fn compile(self, settings: Settings<'_>) -> Result<Plan, Error> {
        Plan::verify(Draft {
            name: settings.name.to_owned(),
            shape: self.shape,
            protocol: settings.protocol,
            instances: settings.instances,
            postcondition: Default::default(),
            metadata: Default::default(),
            ranks: passes::compile(self.shape, self.operations),
        })
    }

    fn grow_scratch(&mut self, rank: usize, chunks: u32, site: Site) -> Result<(), Error> {
        let cells = &mut self.written_at[rank];
        let added = self.shape.cell_count(chunks).saturating_sub(cells.len());
        self.total_chunks += added;
        if self.total_chunks > MAX_TOTAL_CHUNKS {
            let message = format!("all buffers together are limited to {MAX_TOTAL_CHUNKS} chunks");
            return Err(Error::program(site, message));
        }
        cells.resize(cells.len() + added, 0);
        Ok(())
    }

    fn run(&self, chunk: Chunk) -> Run {
        Run { rank: chunk.rank, slot: self.shape.unalias(chunk.rank, chunk.slot) }
    }

    fn refreshed(&self, chunk: Chunk) -> Chunk {
        Chunk { taken_at: self.operations.len() as u32, ..chunk }
    }

    fn check_pair(&self, src: Chunk, dst: Chunk, site: Site) -> Result<(), Error> {
        let refuse = |message: String| Err(Error::program(site, message));
        if src.recording != self.id || dst.recording != self.id {
            return refuse(
                "this chunk belongs to another run of a `#[collective]` function".into(),
            );
        }
        let (from, to) = (src.place(), dst.place());
        if src.count != dst.count {
            return refuse(format!(
                "the two sides differ in length: {} from {from}, but {} in {to}",
                src.count, dst.count
            ));
        }
        let (a, b) = (self.run(src), self.run(dst));
        let same_buffer = a.rank == b.rank && a.slot.buffer == b.slot.buffer;
        if same_buffer && (1..src.count).contains(&a.slot.index.abs_diff(b.slot.index)) {
            return refuse(format!("{from} and {to} partly overlap: go through scratch"));
        }
        Ok(())
    }

    fn check_readable(&self, chunk: Chunk, site: Site) -> Result<(), Error> {
        let rank = chunk.rank;
        let input = self.shape.cells(rank, Buffer::Input.at(0), self.shape.input_chunks() as u32);
        for (offset, cell) in (0..).zip(self.shape.cells(rank, chunk.slot, chunk.count)) {
            let place = Place(rank, chunk.slot.plus(offset), 1);
            let written_at = self.written_at[rank.index()][cell];
            if written_at == 0 && !input.contains(&cell) {
                let message = format!("{place} is read before anything is written to it");
                return Err(Error::program(site, message));
            }
            if written_at > chunk.taken_at {
                let message = format!(
                    "{place} was overwritten after this handle to it was taken: \
                     use the handle that the write returned, or take a new one"
                );
                let write = self.operations[written_at as usize - 1].site;
                return Err(Error::program(site, message)
                    .with_related(write, format!("{place} is overwritten here")));
            }
        }
        Ok(())
    }

    fn record(&mut self, src: Chunk, dst: Chunk, reduces: bool, site: Site) -> Result<(), Error> {
        let refuse = |message: String| Err(Error::program(site, message));
        if dst.slot.buffer == Buffer::Input && !self.shape.in_place() {
            return refuse(format!(
                "an out-of-place collective must not write to {}: \
                 copy it to output or scratch first, or make the collective `in_place`",
                dst.place()
            ));
        }
        self.accesses += 2 * dst.count as usize;
        if self.operations.len() >= MAX_OPERATIONS || self.accesses > MAX_CHUNK_ACCESSES {
            return refuse(format!(
                "a collective is limited to {MAX_OPERATIONS} operations \
                 and {MAX_CHUNK_ACCESSES} chunk reads and writes"
            ));
        }
        let (from, to) = (self.run(src), self.run(dst));
        self.operations.push(Operation { src: from, dst: to, count: dst.count, reduces, site });
        let cells = self.shape.cells(dst.rank, dst.slot, dst.count);
        self.written_at[dst.rank.index()][cells].fill(self.operations.len() as u32);
        Ok(())
    }
}
