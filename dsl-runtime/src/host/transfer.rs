//! Does what an instruction says to one tile of one chunk.

use std::ptr;

use ringsmith_compiler::internal::{Buffer, Executable, Instruction, Operand};
use ringsmith_kernels::abi::PADDING_BYTES;

use super::arithmetic::Arithmetic;
use crate::layout::{Layout, VECTOR};

/// One rank's memory for one call.
pub(super) struct Buffers<'a> {
    pub(super) input: *const u8,
    pub(super) output: *mut u8,
    pub(super) scratch: *mut u8,
    /// Holds what a chunk's last vector has beyond the end of its share.
    pub(super) padding: *mut u8,
    pub(super) temporary: *mut u8,
    pub(super) layout: Layout,
    pub(super) executable: &'a Executable,
    pub(super) instances: usize,
}

pub(super) struct Piece<'a> {
    pub(super) instruction: &'a Instruction,
    pub(super) instance: usize,
    /// Which chunk of the instruction's run.
    pub(super) chunk: u32,
    /// The tile's place in that chunk.
    pub(super) offset: usize,
    pub(super) bytes: usize,
    pub(super) incoming: Option<*const u8>,
    pub(super) outgoing: Option<*mut u8>,
}

/// A chunk's last vector: `present` bytes at `start`, and the rest at the same offsets in `padding`.
struct Remainder {
    start: *mut u8,
    present: usize,
    padding: *mut u8,
}

impl Buffers<'_> {
    /// The start of the operand's share or scratch, and the chunk's place in it.
    fn locate(&self, piece: &Piece<'_>, operand: Operand) -> (*mut u8, usize) {
        let index = (operand.index + piece.chunk) as usize;
        let base = match operand.buffer {
            // Only an in-place plan writes its input, which is then the caller's output.
            Buffer::Input => self.input.cast_mut(),
            Buffer::Output => self.output,
            Buffer::Scratch => {
                return (self.scratch, piece.instance * self.executable.scratch_chunks + index);
            }
        };
        let chunks = self.executable.shape.chunks();
        let share = base.wrapping_add(index / chunks * self.layout.share_bytes);
        (share, piece.instance * chunks + index % chunks)
    }

    fn body(&self, piece: &Piece<'_>, operand: Operand) -> *mut u8 {
        let (base, place) = self.locate(piece, operand);
        let Layout { body_bytes, chunk_bytes, .. } = self.layout;
        let stride = if operand.buffer == Buffer::Scratch { chunk_bytes } else { body_bytes };
        base.wrapping_add(place * stride)
    }

    fn remainder(&self, piece: &Piece<'_>, operand: Operand) -> Remainder {
        let Layout { share_bytes, body_bytes, .. } = self.layout;
        if operand.buffer == Buffer::Scratch {
            let start = self.body(piece, operand).wrapping_add(body_bytes);
            return Remainder { start, present: VECTOR, padding: start };
        }
        let shape = self.executable.shape;
        let (share, place) = self.locate(piece, operand);
        let start = share_bytes.min(self.instances * shape.chunks() * body_bytes + place * VECTOR);
        let index = piece.instance * shape.buffer_chunks() + (operand.index + piece.chunk) as usize;
        let half = if operand.buffer == Buffer::Output { VECTOR } else { 0 };
        Remainder {
            start: share.wrapping_add(start),
            present: (share_bytes - start).min(VECTOR),
            padding: self.padding.wrapping_add(index * PADDING_BYTES as usize + half),
        }
    }
}

impl Piece<'_> {
    /// # Safety
    ///
    /// `buffers` must be valid for the instruction's plan, and the FIFO pointers for `bytes`.
    pub(super) unsafe fn transfer(&self, buffers: &Buffers<'_>, arithmetic: &Arithmetic) {
        let body = self.bytes.min(buffers.layout.body_bytes - self.offset);
        let in_body = |operand| buffers.body(self, operand).wrapping_add(self.offset);
        let written = self.instruction.writes.map(in_body);
        if body > 0
            && let Some(result) = written.or(self.outgoing)
        {
            // SAFETY: each operand has `body` bytes from the tile's offset on, and the FIFO's are
            // no part of any buffer.
            unsafe {
                self.compute(arithmetic, result, self.incoming, in_body, buffers.temporary, body);
                if let (Some(written), Some(outgoing)) = (written, self.outgoing) {
                    ptr::copy_nonoverlapping(written, outgoing, body);
                }
            }
        }
        if body < self.bytes {
            // SAFETY: what the tile has beyond the body is the chunk's one last vector.
            unsafe { self.transfer_remainder(buffers, arithmetic, body) };
        }
    }

    /// # Safety
    ///
    /// As for `transfer`, with the remainder at byte `at` of the piece.
    unsafe fn transfer_remainder(&self, buffers: &Buffers<'_>, arithmetic: &Arithmetic, at: usize) {
        let (mut result, mut gathered) = ([0_u8; VECTOR], [0_u8; VECTOR]);
        let (result, gathered) = (result.as_mut_ptr(), gathered.as_mut_ptr());
        let gather = |operand| {
            let Remainder { start, present, padding } = buffers.remainder(self, operand);
            // SAFETY: `start` has `present` bytes, and the other two a whole vector.
            unsafe {
                ptr::copy_nonoverlapping(padding, gathered, VECTOR);
                ptr::copy_nonoverlapping(start, gathered, present);
            }
            gathered
        };
        // SAFETY: as in `gather`; the FIFOs have a vector at `at`.
        unsafe {
            let incoming = self.incoming.map(|incoming| incoming.add(at));
            self.compute(arithmetic, result, incoming, gather, buffers.temporary, VECTOR);
            if let Some(outgoing) = self.outgoing {
                ptr::copy_nonoverlapping(result, outgoing.add(at), VECTOR);
            }
            if let Some(operand) = self.instruction.writes {
                let Remainder { start, present, padding } = buffers.remainder(self, operand);
                ptr::copy_nonoverlapping(result, padding, VECTOR);
                ptr::copy_nonoverlapping(result, start, present);
            }
        }
    }

    /// Leaves the instruction's value in `result`. What `read` gives is used before it is called again.
    ///
    /// # Safety
    ///
    /// All pointers must be valid for `bytes`, and any two be equal or not overlap.
    unsafe fn compute(
        &self,
        arithmetic: &Arithmetic,
        result: *mut u8,
        incoming: Option<*const u8>,
        read: impl Fn(Operand) -> *mut u8,
        temporary: *mut u8,
        bytes: usize,
    ) {
        let mut so_far = incoming;
        // SAFETY: the caller vouches for every pointer.
        unsafe {
            for &operand in &self.instruction.reads {
                let mut value = read(operand).cast_const();
                if operand.raw && arithmetic.scales() {
                    arithmetic.scale(temporary, value, bytes);
                    value = temporary;
                }
                match so_far {
                    Some(left) => arithmetic.combine(result, left, value, bytes),
                    None if value != result => ptr::copy_nonoverlapping(value, result, bytes),
                    None => {}
                }
                so_far = Some(result);
            }
            if let Some(received) = so_far.filter(|&value| value != result) {
                ptr::copy_nonoverlapping(received, result, bytes);
            }
            if self.instruction.completes {
                arithmetic.complete(result, bytes);
            }
        }
    }
}
