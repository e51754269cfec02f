//! Where a chunk's bytes are, and accesses that work at any alignment.
//!
//! A chunk is a body that is contiguous in the caller's buffer and, when the share has a
//! remainder, one more vector from the share's end. What that vector has past the share's end lives
//! in padding instead, so the remainder needs no copies and no pass of its own.

use super::isa::{self, Vector, load_element, store_element};
use crate::abi::{PADDING_BYTES, VECTOR_BYTES, operand};

/// A chunk as a step's arguments name it.
#[derive(Clone, Copy)]
#[repr(transparent)]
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
        let share = isa::share_of(self.index());
        let chunk = self.index() - share * chunks;
        let buffer =
            if self.is(operand::OUTPUT) { state!(buffers.output) } else { state!(buffers.input) };
        let place = isa::instance() * chunks + chunk;
        (buffer + u64::from(share) * state!(launch.share_bytes), place.into())
    }

    /// The address of its body.
    #[inline(always)]
    pub(super) fn body(self) -> u64 {
        let (share, place) = self.share_and_place();
        let in_scratch = state!(scratch) + u64::from(self.index()) * state!(launch.slice_bytes);
        if self.is(operand::SCRATCH) {
            in_scratch
        } else {
            share + place * state!(launch.body_bytes)
        }
    }

    /// The address of a limb of a wide chunk, which is in scratch.
    #[inline(always)]
    pub(super) fn limb(self, limb: u32) -> u64 {
        let index = self.index() + limb * constant!(LIMB_STRIDE);
        state!(scratch) + u64::from(index) * state!(launch.slice_bytes)
    }

    /// The address of its vector at `offset`, if one 16-byte access reaches that.
    #[inline(always)]
    fn whole_vector(self, offset: u64) -> Option<u64> {
        let address = self.body() + offset;
        let contiguous = offset < state!(launch.body_bytes) || self.is(operand::SCRATCH);
        (contiguous && address.is_multiple_of(VECTOR_BYTES)).then_some(address)
    }

    #[inline(always)]
    pub(super) fn load(self, offset: u64) -> Vector {
        if let Some(address) = self.whole_vector(offset) {
            return load_vector!("global", address);
        }
        let value = load_elements(self, offset);
        [value as u64, (value >> 64) as u64]
    }

    #[inline(always)]
    pub(super) fn store(self, offset: u64, value: Vector) {
        match self.whole_vector(offset) {
            Some(address) => store_vector!("global", address, value),
            None => store_elements(self, offset, u128::from(value[1]) << 64 | u128::from(value[0])),
        }
    }

    /// Where the vector at `offset` of an input or output chunk is.
    #[inline(always)]
    fn place(self, offset: u64) -> Place {
        let body_bytes = state!(launch.body_bytes);
        let (share, place) = self.share_and_place();
        let bodies = u64::from(isa::instances() * constant!(CHUNKS)) * body_bytes;
        let start = if offset < body_bytes {
            place * body_bytes + offset
        } else {
            bodies + place * VECTOR_BYTES
        };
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
struct Place {
    address: u64,
    present: u32,
    padding: u64,
}

impl Place {
    /// Visits each element's address, with its first bit in the vector.
    #[inline(always)]
    fn for_each_element<const SIZE: u32>(self, mut visit: impl FnMut(u64, u32)) {
        const BYTES: u32 = VECTOR_BYTES as u32;
        if self.present == BYTES {
            return (0..BYTES / SIZE)
                .for_each(|k| visit(self.address + u64::from(k * SIZE), k * SIZE * 8));
        }
        // LLVM cannot see this step, so the loop stays one and needs only one address.
        let mut at = 0;
        while at < BYTES {
            let base = if at < self.present { self.address } else { self.padding };
            visit(base + u64::from(at), at * 8);
            at += constant!(ELEMENT_BYTES);
        }
    }
}

/// A real call, like `store_elements`: inlined, its addresses would crowd every step's registers.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn load_elements(chunk: Chunk, offset: u64) -> u128 {
    for_element_size!(gather(chunk.place(offset)))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn store_elements(chunk: Chunk, offset: u64, value: u128) {
    for_element_size!(scatter(chunk.place(offset), value));
}

#[inline(always)]
fn gather<const SIZE: u32>(place: Place) -> u128 {
    let mut value = 0;
    place.for_each_element::<SIZE>(|address, bit| {
        value |= u128::from(load_element::<SIZE>(address)).wrapping_shl(bit);
    });
    value
}

#[inline(always)]
fn scatter<const SIZE: u32>(place: Place, value: u128) {
    place.for_each_element::<SIZE>(|address, bit| {
        store_element::<SIZE>(address, value.wrapping_shr(bit) as u64);
    });
}
