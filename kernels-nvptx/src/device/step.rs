//! What the two protocols share: a step's arguments, and the pieces it moves.
//!
//! The linker makes a copy of a step function for each kind of step, so the kind is a constant.
//! Each function is here for accumulators of one limb, of two and of four. A step that is one ⊕ of
//! elements needs only the first, whatever its type.

use super::arithmetic::{self, Total, has_wide_result};
use super::chunk::Chunk;
use super::isa::{self, Vector};
use super::state;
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

/// Whether what it receives is accumulators.
#[inline(always)]
pub(super) fn receives_wide<const LIMBS: usize>() -> bool {
    LIMBS > 1 && constant!(RECEIVES_WIDE) != 0
}

/// Whether any run that it reads is.
#[inline(always)]
pub(super) fn reads_wide<const LIMBS: usize>() -> bool {
    LIMBS > 1 && constant!(READS_WIDE) != 0
}

#[inline(always)]
fn limbs_if<const LIMBS: usize>(is_wide: bool) -> u32 {
    if is_wide { LIMBS as u32 } else { 1 }
}

/// Calls `visit` for each limb that the step's result has in memory.
#[inline(always)]
pub(super) fn each_limb<const LIMBS: usize>(stored: [Vector; LIMBS], visit: impl Fn(u32, Vector)) {
    visit(0, stored[0]);
    if has_wide_result::<LIMBS>() {
        visit(1, stored[1 % LIMBS]);
        if LIMBS == 4 {
            visit(2, stored[2 % LIMBS]);
            visit(3, stored[3 % LIMBS]);
        }
    }
}

/// The thread that fences and signals. It is in another warp than the one that polls, if it can be.
#[inline(always)]
pub(super) fn is_signaller() -> bool {
    isa::thread() == isa::threads() - 1
}

/// How far `chunks` of this tile advance a connection.
#[inline(always)]
pub(super) fn fifo_bytes(chunks: u32) -> u64 {
    u64::from(chunks) * u64::from(state!(tile.fifo_bytes) as u32)
}

#[inline(always)]
fn tile_vectors() -> u32 {
    state!(tile.bytes) as u32 / VECTOR_BYTES as u32
}

/// A step function's arguments.
#[derive(Clone, Copy)]
pub(super) struct Step<const LIMBS: usize> {
    pub(super) instruction: u32,
    pub(super) chunks: u32,
    pub(super) flags: u32,
    /// The first chunk it reads; or, if it reads several runs or has wide accumulators, where the
    /// table lists them. With such accumulators each is followed by its divisor, or by 0 if it is wide.
    pub(super) source: u32,
    pub(super) destination: u32,
    /// How many chunks the block sends and receives in a tile before this step, counting limbs.
    pub(super) sent: u32,
    pub(super) received: u32,
}

/// Defines a step function from one that moves the piece after some chunks, and returns how many
/// chunks are done then.
macro_rules! step_function {
    ($name:ident, $move_piece:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            instruction: u32,
            chunks: u32,
            flags: u32,
            source: u32,
            destination: u32,
            sent: u32,
            received: u32,
        ) {
            let step = Step { instruction, chunks, flags, source, destination, sent, received };
            let mut done = 0;
            while done < chunks {
                done = $move_piece(step, done);
            }
        }
    };
}

pub(super) use step_function;

impl<const LIMBS: usize> Step<LIMBS> {
    /// The piece that follows the first `skipped` chunks.
    #[inline(always)]
    pub(super) fn piece(self, skipped: u32) -> Piece<LIMBS> {
        // Not `min`: for sm_90, `ptxas` 12.9 and 13.0 compile min(1 − a, b) as min(a − 1, b).
        let most = state!(launch.piece_chunks) as u32;
        let chunks = if skipped + most <= self.chunks { most } else { self.chunks - skipped };
        Piece { step: self, skipped, chunks }
    }

    /// The first chunk of the `read`th run that it reads.
    #[inline(always)]
    pub(super) fn source(self, read: u32) -> Chunk {
        Chunk(match LIMBS {
            1 if reads() > 1 => state::table(self.source + read),
            1 => self.source,
            _ => state::table(self.source + 2 * read),
        })
    }

    #[inline(always)]
    pub(super) fn source_divisor(self, read: u32) -> u32 {
        if LIMBS == 1 { 1 } else { state::table(self.source + 2 * read + 1) }
    }

    #[inline(always)]
    pub(super) fn received_divisor(self) -> u32 {
        self.flags >> step_flags::RECEIVED_DIVISOR_AT & 0x7fff
    }

    #[inline(always)]
    pub(super) fn result_divisor(self) -> u32 {
        self.flags >> step_flags::RESULT_DIVISOR_AT
    }
}

/// Consecutive chunks of a step that are signalled together.
#[derive(Clone, Copy)]
pub(super) struct Piece<const LIMBS: usize> {
    pub(super) step: Step<LIMBS>,
    /// How many chunks of the step come before it.
    pub(super) skipped: u32,
    pub(super) chunks: u32,
}

impl<const LIMBS: usize> Piece<LIMBS> {
    /// How many chunks of the step are done after it.
    #[inline(always)]
    pub(super) fn end(self) -> u32 {
        self.skipped + self.chunks
    }

    /// Whether it ends a step that another block waits for.
    #[inline(always)]
    pub(super) fn is_awaited(self) -> bool {
        self.step.flags & step_flags::AWAITED != 0 && self.end() == self.step.chunks
    }

    #[inline(always)]
    pub(super) fn source(self, read: u32) -> Chunk {
        self.step.source(read).plus(self.skipped)
    }

    #[inline(always)]
    pub(super) fn destination(self) -> Chunk {
        Chunk(self.step.destination).plus(self.skipped)
    }

    /// The outgoing connection's position once `chunks` of the piece are sent.
    #[inline(always)]
    pub(super) fn send_position(self, chunks: u32) -> u64 {
        self.send_position_of(chunks, 0)
    }

    /// Where a limb of its `chunk`th chunk starts.
    #[inline(always)]
    pub(super) fn send_position_of(self, chunk: u32, limb: u32) -> u64 {
        let limbs = limbs_if::<LIMBS>(has_wide_result::<LIMBS>());
        state!(tile.sent) + fifo_bytes(self.step.sent + (self.skipped + chunk) * limbs + limb)
    }

    #[inline(always)]
    pub(super) fn receive_position(self, chunks: u32) -> u64 {
        self.receive_position_of(chunks, 0)
    }

    #[inline(always)]
    pub(super) fn receive_position_of(self, chunk: u32, limb: u32) -> u64 {
        let limbs = limbs_if::<LIMBS>(receives_wide::<LIMBS>());
        state!(tile.received)
            + fifo_bytes(self.step.received + (self.skipped + chunk) * limbs + limb)
    }

    /// Whether it sends past the room that was there when the launch began. The same in all threads.
    #[inline(always)]
    pub(super) fn needs_credit(self) -> bool {
        sends() && self.send_position(self.chunks) > state!(room_until)
    }

    /// The position that the receiver must have reached for it to fit.
    #[inline(always)]
    pub(super) fn credit_needed(self) -> u64 {
        self.send_position(self.chunks) - state!(launch.fifo_bytes)
    }

    /// The number of vectors in all its chunks.
    #[inline(always)]
    pub(super) fn items(self) -> u32 {
        self.chunks * tile_vectors()
    }

    /// Which of its chunks the `item`th vector is in, and at which byte of the tile.
    #[inline(always)]
    pub(super) fn item(self, item: u32) -> (u32, u32) {
        let vectors = tile_vectors();
        let chunk = if item < vectors { 0 } else { item.checked_div(vectors).unwrap_or(0) };
        (chunk, (item - chunk * vectors) * VECTOR_BYTES as u32)
    }

    /// Reads one vector of a local chunk, scaled if it needs to be.
    #[inline(always)]
    pub(super) fn read(self, read: u32, chunk: u32, byte: u32) -> Total<LIMBS> {
        let (source, offset) =
            (self.source(read).plus(chunk), state!(tile.offset) + u64::from(byte));
        let divisor = self.step.source_divisor(read);
        if reads_wide::<LIMBS>() && divisor == 0 {
            let limb = |limb: usize| load_vector!("global", source.limb(limb as u32) + offset);
            return Total::join(core::array::from_fn(limb));
        }
        Total::widen(scaled(source, source.load(offset)), divisor)
    }

    #[inline(always)]
    pub(super) fn write(self, chunk: u32, byte: u32, stored: [Vector; LIMBS]) {
        let (to, offset) = (self.destination().plus(chunk), state!(tile.offset) + u64::from(byte));
        if has_wide_result::<LIMBS>() {
            each_limb(stored, |limb, value| store_vector!("global", to.limb(limb) + offset, value));
        } else {
            to.store(offset, stored[0]);
        }
    }
}

/// Pre-multiplies what was read from the rank's untouched input.
#[inline(always)]
pub(super) fn scaled(source: Chunk, value: Vector) -> Vector {
    if constant!(SCALES) != 0 && source.is(operand::RAW) {
        arithmetic::scale(value, state!(scalars))
    } else {
        value
    }
}
