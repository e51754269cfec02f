//! A connection: a ring of bytes between one sending and one receiving thread.
//!
//! Positions count the bytes that have ever passed. A piece never wraps: it runs on past the ring's
//! end, into space that the next such piece cannot reach until this one has been received.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;
use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Channel, Rank};

use super::memory::{CACHE_LINE, Memory};
use crate::cache::Pool;

/// By sender, receiver, channel and capacity.
pub(super) type Fifos = Pool<(Rank, Rank, Channel, usize), Fifo>;

pub(super) struct Fifo {
    memory: Memory,
    capacity: u64,
    sent: CachePadded<AtomicU64>,
    received: CachePadded<AtomicU64>,
}

impl Fifo {
    /// `capacity` is a power of two, and no piece is longer than half of it.
    pub(super) fn new(capacity: usize) -> Result<Self, Error> {
        Ok(Self {
            memory: Memory::new(capacity + capacity / 2)?,
            capacity: capacity as u64,
            sent: CachePadded::default(),
            received: CachePadded::default(),
        })
    }

    fn at(&self, position: u64) -> *mut u8 {
        self.memory.start().wrapping_add((position & (self.capacity - 1)) as usize)
    }
}

/// Pieces take whole cache lines, so that the two threads never work on the same one.
fn after(position: u64, bytes: usize) -> u64 {
    position + bytes.next_multiple_of(CACHE_LINE) as u64
}

pub(super) struct Sender {
    fifo: Arc<Fifo>,
    /// The receiver's position when last read, which saves fetching its cache line.
    seen_received: u64,
}

impl Sender {
    pub(super) fn new(fifo: Arc<Fifo>) -> Self {
        Self { fifo, seen_received: 0 }
    }

    /// Where to write the next piece, once there is room for it.
    pub(super) fn room(&mut self, bytes: usize) -> Option<*mut u8> {
        let sent = self.fifo.sent.load(Ordering::Relaxed);
        let fits = |received: u64| after(sent, bytes) <= received + self.fifo.capacity;
        if !fits(self.seen_received) {
            self.seen_received = self.fifo.received.load(Ordering::Acquire);
        }
        fits(self.seen_received).then(|| self.fifo.at(sent))
    }

    pub(super) fn publish(&mut self, bytes: usize) {
        self.fifo
            .sent
            .store(after(self.fifo.sent.load(Ordering::Relaxed), bytes), Ordering::Release);
    }
}

pub(super) struct Receiver {
    fifo: Arc<Fifo>,
    seen_sent: u64,
}

impl Receiver {
    pub(super) fn new(fifo: Arc<Fifo>) -> Self {
        Self { fifo, seen_sent: 0 }
    }

    /// Where to read the next piece, once it has arrived.
    pub(super) fn arrival(&mut self, bytes: usize) -> Option<*const u8> {
        let received = self.fifo.received.load(Ordering::Relaxed);
        if self.seen_sent < after(received, bytes) {
            self.seen_sent = self.fifo.sent.load(Ordering::Acquire);
        }
        (self.seen_sent >= after(received, bytes)).then(|| self.fifo.at(received).cast_const())
    }

    pub(super) fn release(&mut self, bytes: usize) {
        let received = self.fifo.received.load(Ordering::Relaxed);
        self.fifo.received.store(after(received, bytes), Ordering::Release);
    }
}
