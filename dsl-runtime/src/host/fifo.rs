//! A connection: a ring of bytes from one rank to another, in memory that both have mapped. Between
//! hosts each has a copy, and a lane of the network keeps the two alike.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Channel, Rank, Tuning};

use super::transport::transport;
use crate::fabric::{Incoming, Lane, LaneMemory, Outgoing};
use crate::job::Job;
use crate::shared::Table;
use crate::sync::{CACHE_LINE, Positions, Reader, Writer};
use crate::window::Transport;

/// The credit for a smaller piece can wait for something else to go its way.
const URGENT_CREDIT_BYTES: usize = 4 << 10;

/// For a rank of `job` that sends on this many FIFOs.
pub(super) fn tuning(job: &Job, connections: usize) -> Tuning {
    let tuning = Tuning::host_communicator(connections);
    // A network has more under way, and a tile must be large to be striped.
    let factor = if job.remote().is_some() { 8 } else { 1 };
    Tuning { fifo_bytes: factor * tuning.fifo_bytes, ..tuning }
}

/// Sender, receiver, channel and capacity.
pub(super) type FifoKey = (Rank, Rank, Channel, usize);

pub(super) struct Fifo {
    /// The data follows them.
    positions: Table<Positions>,
    capacity: usize,
    /// This rank's end of the lane, if the other rank is on another host.
    outgoing: Option<Outgoing>,
    incoming: Option<Incoming>,
}

// SAFETY: the bytes follow the positions, in the mapping that it keeps.
unsafe impl LaneMemory for Fifo {
    fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.at(0), self.capacity + self.capacity / 2)
    }

    fn arrived(&self) -> &AtomicU64 {
        self.positions[0].words()[0]
    }

    fn credit(&self) -> &AtomicU64 {
        self.positions[0].words()[1]
    }
}

impl Fifo {
    /// The memory that one of this capacity takes.
    pub(super) fn bytes(capacity: usize) -> usize {
        size_of::<Positions>() + capacity + capacity / 2
    }

    /// This rank's end of the one that all ranks have reserved `offset` of the job's memory for.
    /// `capacity` is a power of two, and no piece is longer than half of it.
    pub(super) fn of_job(
        job: &Job,
        [from, to]: [Rank; 2],
        capacity: usize,
        offset: u64,
    ) -> Result<Arc<Self>, Error> {
        let positions = Table::new(1, |_| job.segment().map(offset, Self::bytes(capacity)))?;
        let fifo = Self { positions, capacity, outgoing: None, incoming: None };
        let peer = if from == job.rank() { to } else { from };
        let Some(remote) = job.remote().filter(|_| transport(job, peer) == Transport::Fabric)
        else {
            return Ok(Arc::new(fifo));
        };
        let (network, positions, lane) = (&remote.network, fifo.positions.clone(), Lane(offset));
        let (outgoing, incoming) = match from == job.rank() {
            true => (Some(network.outgoing(to, lane, Arc::new(fifo))), None),
            false => (None, Some(network.incoming(from, lane, Arc::new(fifo)))),
        };
        Ok(Arc::new(Self { positions, capacity, outgoing, incoming }))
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

    /// Copies `piece` in and publishes it, if there is room. Returns whether there was.
    pub(super) fn send(&mut self, piece: &[u8]) -> bool {
        assert!(piece.len() <= self.0.capacity / 2);
        let Some(room) = self.room(piece.len()) else { return false };
        // SAFETY: the ring has that much room, which its reader leaves alone until it is published.
        unsafe { room.copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
        self.publish(piece.len());
        true
    }

    pub(super) fn publish(&mut self, bytes: usize) {
        let Self(fifo, writer) = self;
        writer.publish(&fifo.positions[0], bytes);
        if let Some(lane) = &fifo.outgoing {
            let end = fifo.arrived().load(Relaxed);
            let offset = (end as usize - bytes.next_multiple_of(CACHE_LINE)) % fifo.capacity;
            // SAFETY: both copies of the ring had room for it, and keep it until it is released.
            unsafe { lane.send(offset, bytes, end) };
        }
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

    /// The next piece, once it has arrived.
    pub(super) fn peek(&mut self, bytes: usize) -> Option<&[u8]> {
        assert!(bytes <= self.0.capacity / 2);
        // SAFETY: the piece is within the ring, and its writer leaves it alone until `release`,
        // which ends this borrow.
        self.arrival(bytes).map(|start| unsafe { std::slice::from_raw_parts(start, bytes) })
    }

    pub(super) fn release(&mut self, bytes: usize) {
        let Self(fifo, reader) = self;
        reader.release(&fifo.positions[0], bytes);
        if let Some(lane) = &fifo.incoming {
            let end = fifo.credit().load(Relaxed);
            let ends_a_quarter =
                end as usize % (fifo.capacity / 4) < bytes.next_multiple_of(CACHE_LINE);
            lane.credit(end, ends_a_quarter || bytes >= URGENT_CREDIT_BYTES);
        }
    }
}
