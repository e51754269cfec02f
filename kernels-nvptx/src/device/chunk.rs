//! Where a chunk's bytes are, and accesses that work at any alignment.
//!
//! A chunk is a body that is contiguous in the caller's buffer and, when the share has a
//! remainder, one more vector from the share's end. What that vector has past the share's end lives
//! in padding instead, so the remainder needs no copies and no pass of its own.

use super::isa::{self, Vector, load_element, store_element};
use crate::abi::{PADDING_BYTES, VECTOR_BYTES, operand};

/// A chunk as a step's arguments name it.
#[derive(Clone, Copy)]
pub(super) struct Chunk(pub(super) u32);

impl Chunk {
    #[inline(always)]
    pub(super) fn plus(self, chunks: u32) -> Self {
        Self(self.0 + chunks)
    }

    #[inline(always)]
    pub(super) fn is(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    #[inline(always)]
    fn index(self) -> u32 {
        self.0 & operand::INDEX
    }

    /// The address of its share, and its place among the chunks of all instances in that share.
    #[inline(always)]
    fn share_and_place(self) -> (u64, u64) {
        let chunks = constant!(CHUNKS);
        let (share, chunk) = isa::divide(self.index(), chunks);
        let buffer = if self.is(operand::OUTPUT) { state!(buffers.output) } else { state!(buffers.input) };
        let place = isa::instance() * chunks + chunk;
        (buffer + u64::from(share) * state!(launch.share_bytes), place.into())
    }

    /// The address of its body.
    #[inline(always)]
    pub(super) fn body(self) -> u64 {
        let (share, place) = self.share_and_place();
        let in_scratch = state!(scratch) + u64::from(self.index()) * state!(launch.chunk_bytes);
        if self.is(operand::SCRATCH) { in_scratch } else { share + place * state!(launch.body_bytes) }
    }

    /// Its vector at `offset`.
    #[inline(always)]
    pub(super) fn vector(self, offset: u64) -> Place {
        let body_bytes = state!(launch.body_bytes);
        if offset < body_bytes || self.is(operand::SCRATCH) {
            return Place { address: self.body() + offset, present: VECTOR_BYTES as u32, padding: 0 };
        }
        let (share, place) = self.share_and_place();
        let bodies = u64::from(isa::instances() * constant!(CHUNKS)) * body_bytes;
        let start = bodies + place * VECTOR_BYTES;
        let half = if self.is(operand::OUTPUT) { VECTOR_BYTES } else { 0 };
        Place {
            address: share + start,
            present: state!(launch.share_bytes).saturating_sub(start).min(VECTOR_BYTES) as u32,
            padding: state!(padding) + u64::from(self.index()) * PADDING_BYTES + half,
        }
    }
}

/// A vector whose first `present` bytes are at `address`, and whose others are at `padding`.
#[derive(Clone, Copy)]
pub(super) struct Place {
    address: u64,
    present: u32,
    padding: u64,
}

impl Place {
    #[inline(always)]
    fn is_one_access(self) -> bool {
        self.present == VECTOR_BYTES as u32 && self.address.is_multiple_of(VECTOR_BYTES)
    }

    #[inline(always)]
    fn byte(self, at: u32) -> u64 {
        (if at < self.present { self.address } else { self.padding }) + u64::from(at)
    }

    #[inline(always)]
    pub(super) fn load(self) -> Vector {
        if self.is_one_access() {
            return load_vector!("global", self.address);
        }
        for_element_size!(gather(self))
    }

    #[inline(always)]
    pub(super) fn store(self, value: Vector) {
        if self.is_one_access() {
            return store_vector!("global", self.address, value);
        }
        for_element_size!(scatter(self, value));
    }
}

#[inline(always)]
fn gather<const SIZE: u32>(place: Place) -> Vector {
    let word = |first: u32| {
        let element = |lane: u32| load_element::<SIZE>(place.byte(first + lane * SIZE)) << (lane * SIZE * 8);
        (0..8 / SIZE).fold(0, |word, lane| word | element(lane))
    };
    [word(0), word(8)]
}

#[inline(always)]
fn scatter<const SIZE: u32>(place: Place, [low, high]: Vector) {
    for (first, word) in [(0, low), (8, high)] {
        for lane in 0..8 / SIZE {
            store_element::<SIZE>(place.byte(first + lane * SIZE), word >> (lane * SIZE * 8));
        }
    }
}
