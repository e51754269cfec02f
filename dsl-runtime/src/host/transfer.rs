//! Does what an instruction says to one tile of one chunk.

use std::ptr;

use ringsmith_compiler::internal::{Buffer, Executable, Instruction, Layout, Operand, VECTOR};
use ringsmith_kernels::abi::PADDING_BYTES;

use super::arithmetic::{Arithmetic, Fold, MAX_SOURCES};

/// One rank's memory for one call.
pub(super) struct Buffers<'a> {
    pub(super) input: *const u8,
    pub(super) output: *mut u8,
    pub(super) scratch: *mut u8,
    /// Holds what a chunk's last vector has beyond the end of its share.
    pub(super) padding: *mut u8,
    /// Whether the output is written past the caches.
    pub(super) streams: bool,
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
    /// `streams` says whether what it sends is written past the caches.
    ///
    /// # Safety
    ///
    /// `buffers` must be valid for the instruction's plan, and the FIFO pointers for `bytes`.
    pub(super) unsafe fn transfer(
        &self,
        buffers: &Buffers<'_>,
        arithmetic: &Arithmetic,
        streams: bool,
    ) {
        let body = self.bytes.min(buffers.layout.body_bytes - self.offset);
        let in_body = |operand| buffers.body(self, operand).wrapping_add(self.offset);
        if body > 0 {
            let mut fold = self.fold(body, self.incoming, |_, operand| in_body(operand));
            if let Some(operand) = self.instruction.writes {
                fold.write(in_body(operand), buffers.streams && operand.buffer == Buffer::Output);
            }
            self.outgoing.into_iter().for_each(|outgoing| fold.write(outgoing, streams));
            // SAFETY: each operand has `body` bytes from the tile's offset on, and the FIFO's are
            // no part of any buffer.
            unsafe { arithmetic.fold(&fold) };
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
        let (mut result, mut gathered) = ([0_u8; VECTOR], [[0_u8; VECTOR]; MAX_SOURCES]);
        let (result, gathered) = (result.as_mut_ptr(), gathered.as_mut_ptr().cast::<u8>());
        let gather = |read: usize, operand| {
            let Remainder { start, present, padding } = buffers.remainder(self, operand);
            let vector = gathered.wrapping_add(read * VECTOR);
            // SAFETY: `start` has `present` bytes, and the other two a whole vector.
            unsafe {
                ptr::copy_nonoverlapping(padding, vector, VECTOR);
                ptr::copy_nonoverlapping(start, vector, present);
            }
            vector
        };
        let mut fold = self.fold(VECTOR, self.incoming.map(|piece| piece.wrapping_add(at)), gather);
        fold.write(result, false);
        // SAFETY: the fold's vectors are local or in a FIFO, which has one at `at`. A remainder's
        // `start` has `present` bytes, and its padding a whole vector.
        unsafe {
            arithmetic.fold(&fold);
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

    /// The instruction's sources. `read` says where each operand is, given its position.
    fn fold(
        &self,
        bytes: usize,
        incoming: Option<*const u8>,
        read: impl Fn(usize, Operand) -> *mut u8,
    ) -> Fold {
        let mut fold = Fold::new(bytes, self.instruction.completes);
        incoming.into_iter().for_each(|incoming| fold.read(incoming, false));
        for (position, &operand) in self.instruction.reads.iter().enumerate() {
            fold.read(read(position, operand), operand.raw);
        }
        fold
    }
}
