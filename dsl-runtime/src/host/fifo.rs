//! A connection: a ring of bytes from one rank to another, in memory that both have mapped.

use std::sync::Arc;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Channel, Rank};

use crate::shared::{Mapping, Table};
use crate::sync::{Positions, Reader, Writer};

/// Sender, receiver, channel and capacity.
pub(super) type FifoKey = (Rank, Rank, Channel, usize);

pub(super) struct Fifo {
    /// The data follows them.
    positions: Table<Positions>,
    capacity: usize,
}

impl Fifo {
    /// The memory that one of this capacity takes.
    pub(super) fn bytes(capacity: usize) -> usize {
        size_of::<Positions>() + capacity + capacity / 2
    }

    /// `capacity` is a power of two, and no piece is longer than half of it. `map` must give the
    /// bytes that it is asked for.
    pub(super) fn new(
        capacity: usize,
        map: impl FnOnce(usize) -> Result<Mapping, Error>,
    ) -> Result<Self, Error> {
        Ok(Self { positions: Table::new(1, |_| map(Self::bytes(capacity)))?, capacity })
    }

    fn at(&self, offset: usize) -> *mut u8 {
        self.positions.end().wrapping_add(offset)
    }
}

pub(super) struct Sender(Arc<Fifo>, Writer);

impl Sender {
    pub(super) fn new(fifo: Arc<Fifo>) -> Self {
        Self(fifo, Writer::default())
    }

    /// Where to write the next piece, once there is room for it.
    pub(super) fn room(&mut self, bytes: usize) -> Option<*mut u8> {
        let Self(fifo, writer) = self;
        writer.room(&fifo.positions[0], fifo.capacity, bytes).map(|offset| fifo.at(offset))
    }

    pub(super) fn publish(&mut self, bytes: usize) {
        self.1.publish(&self.0.positions[0], bytes);
    }
}

pub(super) struct Receiver(Arc<Fifo>, Reader);

impl Receiver {
    pub(super) fn new(fifo: Arc<Fifo>) -> Self {
        Self(fifo, Reader::default())
    }

    /// Where to read the next piece, once it has arrived.
    pub(super) fn arrival(&mut self, bytes: usize) -> Option<*const u8> {
        let Self(fifo, reader) = self;
        reader
            .arrival(&fifo.positions[0], fifo.capacity, bytes)
            .map(|offset| fifo.at(offset).cast_const())
    }

    pub(super) fn release(&mut self, bytes: usize) {
        self.1.release(&self.0.positions[0], bytes);
    }
}
