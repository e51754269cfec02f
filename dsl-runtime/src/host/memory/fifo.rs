//! A connection: a ring of bytes from one rank to another, in memory that both have mapped. Between
//! hosts each has a copy, and a lane of the network keeps the two alike.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::{Channel, Rank, Tuning};

use super::span::Span;
use crate::fabric::{Incoming, Lane, LaneMemory, Outgoing};
use crate::host::transport::transport;
use crate::job::Job;
use crate::shared::Table;
use crate::sync::{CACHE_LINE, Positions, Reader, Writer};
use crate::window::Transport;

/// The credit for a smaller piece can wait for something else to go its way.
const URGENT_CREDIT_BYTES: usize = 4 << 10;

/// For a rank of `job` that sends on this many FIFOs.
pub(in crate::host) fn fifo_tuning(job: &Job, connections: usize) -> Tuning {
    let tuning = Tuning::host_communicator(connections);
    // A network has more under way, and a tile must be large to be striped.
    let factor = if job.remote().is_some() { 8 } else { 1 };
    Tuning { fifo_bytes: factor * tuning.fifo_bytes, ..tuning }
}

/// Sender, receiver, channel and capacity.
pub(in crate::host) type FifoKey = (Rank, Rank, Channel, usize);

pub(in crate::host) struct Fifo {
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
        let bytes = self.capacity + self.capacity / 2;
        std::ptr::slice_from_raw_parts_mut(self.piece(0, bytes).for_writing(bytes), bytes)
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
    pub(in crate::host) fn bytes(capacity: usize) -> usize {
        size_of::<Positions>() + capacity + capacity / 2
    }

    /// This rank's end of the one that all ranks have reserved `offset` of the job's memory for.
    /// `capacity` is a power of two, and no piece is longer than half of it.
    pub(in crate::host) fn of_job(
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

    #[inline(always)]
    fn piece(&self, offset: usize, bytes: usize) -> Span<'_> {
        Span::of_mapping(self.positions.mapping()).part(size_of::<Positions>() + offset, bytes)
    }
}

pub(in crate::host) struct Sender(Arc<Fifo>, Writer);

impl Sender {
    pub(in crate::host) fn new(fifo: Arc<Fifo>) -> Self {
        Self(fifo, Writer::default())
    }

    /// The next piece, once there is room for it.
    #[inline]
    pub(in crate::host) fn room(&mut self, bytes: usize) -> Option<Room<'_>> {
        let Self(fifo, writer) = self;
        assert!(bytes <= fifo.capacity / 2);
        let offset = writer.room(&fifo.positions[0], fifo.capacity, bytes)?;
        Some(Room { sender: self, offset, bytes })
    }

    /// Whether the receiver has taken all that was sent.
    pub(in crate::host) fn is_drained(&self) -> bool {
        self.1.is_drained(&self.0.positions[0])
    }

    /// Copies `piece` in and publishes it, if there is room. Returns whether there was.
    pub(in crate::host) fn send(&mut self, piece: &[u8]) -> bool {
        let Some(room) = self.room(piece.len()) else { return false };
        room.span().write(piece);
        room.publish();
        true
    }
}

/// A piece of a ring that its reader leaves alone until it is published.
pub(in crate::host) struct Room<'a> {
    sender: &'a mut Sender,
    offset: usize,
    bytes: usize,
}

impl Room<'_> {
    #[inline(always)]
    pub(in crate::host) fn span(&self) -> Span<'_> {
        self.sender.0.piece(self.offset, self.bytes)
    }

    #[inline]
    pub(in crate::host) fn publish(self) {
        let Self { sender: Sender(fifo, writer), offset, bytes } = self;
        writer.publish(&fifo.positions[0], bytes);
        if let Some(lane) = &fifo.outgoing {
            let end = fifo.arrived().load(Relaxed);
            // SAFETY: both copies of the ring had room for it, and no `Room` has these bytes again
            // until they are released.
            unsafe { lane.send(offset, bytes, end) };
        }
    }
}

pub(in crate::host) struct Receiver(Arc<Fifo>, Reader);

impl Receiver {
    pub(in crate::host) fn new(fifo: Arc<Fifo>) -> Self {
        Self(fifo, Reader::default())
    }

    /// The next piece, once it has arrived.
    #[inline]
    pub(in crate::host) fn arrival(&mut self, bytes: usize) -> Option<Span<'_>> {
        let Self(fifo, reader) = self;
        assert!(bytes <= fifo.capacity / 2);
        let offset = reader.arrival(&fifo.positions[0], fifo.capacity, bytes)?;
        Some(fifo.piece(offset, bytes))
    }

    /// The same as a slice.
    pub(in crate::host) fn peek(&mut self, bytes: usize) -> Option<&[u8]> {
        let start = self.arrival(bytes)?.for_reading(bytes);
        // SAFETY: the piece is within the ring, and its writer leaves it alone until `release`,
        // which ends this borrow.
        Some(unsafe { std::slice::from_raw_parts(start, bytes) })
    }

    pub(in crate::host) fn release(&mut self, bytes: usize) {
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
