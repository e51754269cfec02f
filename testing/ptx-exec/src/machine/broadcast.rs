//! A short cut for words of shared memory that a whole block reads, which are most of all loads.
//!
//! If nothing has written shared memory since the last barrier, then a word that one thread may
//! read, all may. And once two threads have, the history holds enough to catch a write that comes
//! too early, since the writer is at most one of them. Further reads need only the value.

use crate::order::Actor;
use crate::ptx::{MemoryOp, Space};

const SLOTS: usize = 64;

#[derive(Clone, Copy)]
struct Word {
    address: u64,
    bits: u8,
    value: u64,
    /// `None` once a second thread has read it.
    only_reader: Option<Actor>,
}

pub(super) struct Broadcasts {
    words: [Option<Word>; SLOTS],
    written_since_barrier: bool,
}

impl Default for Broadcasts {
    fn default() -> Self {
        Self { words: [None; SLOTS], written_since_barrier: false }
    }
}

#[inline]
fn slot(op: MemoryOp, address: u64) -> Option<usize> {
    (op.space == Space::Shared && op.lanes == 1 && op.scope.is_none())
        .then_some(address as usize / 8 % SLOTS)
}

impl Word {
    #[inline]
    fn is(&self, op: MemoryOp, address: u64) -> bool {
        self.address == address && self.bits == op.element.bits
    }
}

impl Broadcasts {
    #[inline]
    pub(super) fn get(&self, op: MemoryOp, address: u64) -> Option<u64> {
        let word = self.words[slot(op, address)?].as_ref()?;
        (word.is(op, address) && word.only_reader.is_none()).then_some(word.value)
    }

    /// Notes a load that has passed all checks.
    #[inline]
    pub(super) fn note_load(&mut self, op: MemoryOp, address: u64, value: u64, reader: Actor) {
        let Some(slot) = slot(op, address).filter(|_| !self.written_since_barrier) else { return };
        match &mut self.words[slot] {
            Some(word) if word.is(op, address) => {
                word.only_reader = word.only_reader.filter(|&first| first == reader)
            }
            other => {
                *other =
                    Some(Word { address, bits: op.element.bits, value, only_reader: Some(reader) })
            }
        }
    }

    pub(super) fn note_write(&mut self) {
        if !std::mem::replace(&mut self.written_since_barrier, true) {
            self.words.fill(None);
        }
    }

    pub(super) fn note_barrier(&mut self) {
        *self = Self::default();
    }
}
