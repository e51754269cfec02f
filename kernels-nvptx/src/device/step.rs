//! What the two protocols share: a step's arguments, its tile, and the pieces it moves.
//!
//! The linker makes a copy of a step function for each kind of step, so the kind is a constant.

use super::arithmetic;
use super::chunk::Chunk;
use super::isa::{self, Vector};
use crate::abi::{VECTOR_BYTES, operand, step_flags};

#[inline(always)]
pub(super) fn receives() -> bool {
    constant!(RECEIVES) != 0
}

#[inline(always)]
pub(super) fn sends() -> bool {
    constant!(SENDS) != 0
}

#[inline(always)]
pub(super) fn writes() -> bool {
    constant!(WRITES) != 0
}

/// How many runs the step reads.
#[inline(always)]
pub(super) fn reads() -> u32 {
    constant!(READS)
}

/// The thread that fences and signals. It is in another warp than the one that polls, if it can be.
#[inline(always)]
pub(super) fn is_signaller() -> bool {
    isa::thread() == isa::threads() - 1
}

/// The part of every chunk that one pass over the steps moves.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub(super) number: u32,
    /// Where it starts in a chunk.
    pub(super) offset: u64,
    pub(super) bytes: u32,
}

impl Tile {
    #[inline(always)]
    pub(super) fn new(number: u32) -> Self {
        let full = state!(launch.tile_bytes);
        let offset = u64::from(number) * full;
        Self { number, offset, bytes: (state!(launch.chunk_bytes) - offset).min(full) as u32 }
    }

    #[inline(always)]
    pub(super) fn vectors(self) -> u32 {
        self.bytes / VECTOR_BYTES as u32
    }

    /// How far one chunk's part advances a connection.
    #[inline(always)]
    pub(super) fn fifo_bytes(self) -> u64 {
        let unit = constant!(FIFO_UNIT);
        ((self.bytes + unit - 1) & unit.wrapping_neg()).into()
    }

    /// The outgoing connection's position once `chunks` of this tile are sent.
    #[inline(always)]
    pub(super) fn send_position(self, chunks: u32) -> u64 {
        state!(sent) + self.offset * state!(sends) + u64::from(chunks) * self.fifo_bytes()
    }

    /// The incoming connection's position once `chunks` of this tile are received.
    #[inline(always)]
    pub(super) fn receive_position(self, chunks: u32) -> u64 {
        state!(received) + self.offset * state!(receives) + u64::from(chunks) * self.fifo_bytes()
    }
}

/// A step, or a piece of it: consecutive chunks that are signalled together.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) tile: Tile,
    pub(super) instruction: u32,
    pub(super) chunks: u32,
    pub(super) flags: u32,
    /// The first chunk it reads; or, if it reads several runs, where the table lists them.
    pub(super) source: u32,
    pub(super) destination: Chunk,
    /// How many chunks of the step come before this piece.
    pub(super) skipped: u32,
    /// How many chunks the block sends and receives in a tile before this piece.
    pub(super) sent: u32,
    pub(super) received: u32,
}

/// Defines a step function, as the entry kernel calls it, from one that moves a piece.
macro_rules! step_function {
    ($name:ident, $move_piece:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            tile: u32,
            instruction: u32,
            chunks: u32,
            flags: u32,
            source: u32,
            destination: u32,
            sent: u32,
            received: u32,
        ) {
            use crate::device::step::{Run, Tile};
            let (tile, destination) = (Tile::new(tile), crate::device::chunk::Chunk(destination));
            let step = Run { tile, instruction, chunks, flags, source, destination, skipped: 0, sent, received };
            let mut done = 0;
            while done < chunks {
                let piece = step.piece(done);
                $move_piece(piece);
                done += piece.chunks;
            }
        }
    };
}

pub(super) use step_function;

impl Run {
    #[inline(always)]
    pub(super) fn piece(self, skipped: u32) -> Self {
        let left = self.chunks - skipped;
        let chunks = left.min(state!(launch.piece_chunks) as u32);
        Self {
            chunks,
            flags: if chunks == left { self.flags } else { self.flags & !step_flags::AWAITED },
            destination: self.destination.plus(skipped),
            skipped,
            sent: self.sent + skipped,
            received: self.received + skipped,
            ..self
        }
    }

    #[inline(always)]
    pub(super) fn is_awaited(self) -> bool {
        self.flags & step_flags::AWAITED != 0
    }

    /// The first chunk of the `read`th run that it reads.
    #[inline(always)]
    pub(super) fn source(self, read: u32) -> Chunk {
        Chunk(if reads() > 1 { isa::table(self.source + read) } else { self.source }).plus(self.skipped)
    }

    #[inline(always)]
    pub(super) fn send_end(self) -> u64 {
        self.tile.send_position(self.sent + self.chunks)
    }

    #[inline(always)]
    pub(super) fn receive_end(self) -> u64 {
        self.tile.receive_position(self.received + self.chunks)
    }

    /// Whether it sends past the room that was there when the launch began. The same in all threads.
    #[inline(always)]
    pub(super) fn needs_credit(self) -> bool {
        sends() && self.send_end() > state!(room_until)
    }

    /// The position that the receiver must have reached for this piece to fit.
    #[inline(always)]
    pub(super) fn credit_needed(self) -> u64 {
        self.send_end() - state!(launch.fifo_bytes)
    }

    /// Numbers the vectors of all its chunks: item `i` is this chunk of it, at this byte of the tile.
    #[inline(always)]
    pub(super) fn item(self, item: u32) -> (u32, u32) {
        let (chunk, vector) = if self.chunks == 1 { (0, item) } else { isa::divide(item, self.tile.vectors()) };
        (chunk, vector * VECTOR_BYTES as u32)
    }

    /// Reads one vector of a local chunk, scaled if it needs to be.
    #[inline(always)]
    pub(super) fn read(self, read: u32, chunk: u32, byte: u32) -> Vector {
        let source = self.source(read).plus(chunk);
        scaled(source, source.vector(self.tile.offset + u64::from(byte)).load())
    }

    #[inline(always)]
    pub(super) fn write(self, chunk: u32, byte: u32, value: Vector) {
        self.destination.plus(chunk).vector(self.tile.offset + u64::from(byte)).store(value);
    }

    /// Divides a finished average.
    #[inline(always)]
    pub(super) fn completed(self, value: Vector) -> Vector {
        let divides = constant!(DIVIDES) != 0 && self.flags & step_flags::COMPLETES != 0;
        if divides { arithmetic::divide(value) } else { value }
    }
}

/// Pre-multiplies what was read from the rank's untouched input.
#[inline(always)]
pub(super) fn scaled(source: Chunk, value: Vector) -> Vector {
    if constant!(SCALES) != 0 && source.is(operand::RAW) { arithmetic::scale(value) } else { value }
}
