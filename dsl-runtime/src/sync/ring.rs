//! Who may use which bytes of a ring, between one writer and one reader.
//!
//! Positions count the bytes that have ever passed. A piece never wraps: it runs on past the ring's
//! end, into space that the next such piece cannot reach until this one has been read.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::AtomicU64;

pub(crate) const CACHE_LINE: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Positions {
    written: CachePadded<AtomicU64>,
    read: CachePadded<AtomicU64>,
}

impl Positions {
    /// The writer's and the reader's, for a network to carry between two copies of a ring.
    pub(crate) fn words(&self) -> [&AtomicU64; 2] {
        [&self.written, &self.read]
    }
}

/// Pieces take whole cache lines, so that the two sides never work on the same one.
fn after(position: u64, bytes: usize) -> u64 {
    position.wrapping_add(bytes.next_multiple_of(CACHE_LINE) as u64)
}

/// `capacity` below is a power of two, and no piece is longer than half of it.
fn offset(position: u64, capacity: usize) -> usize {
    position as usize & (capacity - 1)
}

#[derive(Default)]
pub(crate) struct Writer {
    /// The reader's position when last loaded, which saves fetching its cache line.
    seen_read: u64,
}

impl Writer {
    /// Where to write the next piece, once there is room for it.
    pub(crate) fn room(
        &mut self,
        ring: &Positions,
        capacity: usize,
        bytes: usize,
    ) -> Option<usize> {
        let written = ring.written.load(Relaxed);
        let fits = |read: u64| after(written, bytes).wrapping_sub(read) <= capacity as u64;
        if !fits(self.seen_read) {
            self.seen_read = ring.read.load(Acquire);
        }
        fits(self.seen_read).then(|| offset(written, capacity))
    }

    /// Whether the reader has released all that was published.
    pub(crate) fn is_drained(&self, ring: &Positions) -> bool {
        ring.read.load(Acquire) == ring.written.load(Relaxed)
    }

    pub(crate) fn publish(&mut self, ring: &Positions, bytes: usize) {
        ring.written.store(after(ring.written.load(Relaxed), bytes), Release);
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    seen_written: u64,
}

impl Reader {
    /// Where to read the next piece, once it has arrived.
    pub(crate) fn arrival(
        &mut self,
        ring: &Positions,
        capacity: usize,
        bytes: usize,
    ) -> Option<usize> {
        let read = ring.read.load(Relaxed);
        if self.seen_written < after(read, bytes) {
            self.seen_written = ring.written.load(Acquire);
        }
        (self.seen_written >= after(read, bytes)).then(|| offset(read, capacity))
    }

    pub(crate) fn release(&mut self, ring: &Positions, bytes: usize) {
        ring.read.store(after(ring.read.load(Relaxed), bytes), Release);
    }
}
