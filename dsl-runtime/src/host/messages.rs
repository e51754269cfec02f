//! Sends and receives, on a FIFO of their own for each pair of ranks.
//!
//! A message is a header with its length and type, and then its data in tiles.

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::DEFAULT_TUNING;
use super::fifo::{self, Fifo, Receiver, Sender};
use super::regions::pointer;
use crate::call::{Direction, Transfer};
use crate::job::Member;
use crate::shared::PAGE;
use crate::stepping::Progress;

/// The bytes, and the number of the element type.
type Header = [u64; 2];

pub(super) struct Messages {
    /// Where in the job's memory the FIFOs are, by sender and then receiver. Each is allocated when
    /// first used.
    start: u64,
    capacity: usize,
    /// By peer.
    links: Vec<Link>,
    rounds: u64,
}

#[derive(Default)]
struct Link {
    sender: Option<Sender>,
    receiver: Option<Receiver>,
    /// By direction: the last round in which a transfer was left unfinished, and so held up the rest.
    blocked_in: [u64; 2],
}

fn stride(capacity: usize) -> usize {
    Fifo::bytes(capacity).next_multiple_of(PAGE as usize)
}

impl Messages {
    pub(super) fn new(member: &mut Member) -> Self {
        let capacity = fifo::tuning(member.job(), member.ranks()).fifo_bytes;
        let start = member.reserve(member.ranks().pow(2) * stride(capacity));
        Self {
            start,
            capacity,
            links: member.all_ranks().map(|_| Link::default()).collect(),
            rounds: 0,
        }
    }

    /// # Safety
    ///
    /// The regions must be live, and those that receive be used by nothing else.
    pub(super) unsafe fn advance(
        &mut self,
        member: &Member,
        transfers: &mut [Transfer],
    ) -> Result<Progress, Error> {
        self.rounds += 1;
        let tile_bytes = self.capacity / DEFAULT_TUNING.fifo_tiles;
        let (mut moved, mut is_done) = (false, true);
        let open = |from: Rank, to: Rank| {
            let offset = self.start
                + ((from.index() * member.ranks() + to.index()) * stride(self.capacity)) as u64;
            Fifo::of_job(member.job(), [from, to], self.capacity, offset)
        };
        for transfer in transfers.iter_mut().filter(|transfer| !transfer.is_done) {
            let (Transfer { peer, direction, moved: before, .. }, rank) =
                (*transfer, member.rank());
            let link = &mut self.links[peer.index()];
            if link.blocked_in[direction as usize] == self.rounds {
                continue;
            }
            match direction {
                Direction::Send => {
                    let sender =
                        link.sender.take().map_or_else(|| open(rank, peer).map(Sender::new), Ok)?;
                    // SAFETY: the caller vouches for the region.
                    unsafe { send(link.sender.insert(sender), transfer, tile_bytes) };
                }
                Direction::Receive => {
                    let receiver = link
                        .receiver
                        .take()
                        .map_or_else(|| open(peer, rank).map(Receiver::new), Ok)?;
                    // SAFETY: as above.
                    unsafe { receive(link.receiver.insert(receiver), rank, transfer, tile_bytes) }?;
                }
            }
            if transfer.moved != before {
                moved = true;
                member.sleeper.wake([peer.index()]);
            }
            transfer.is_done = transfer.moved == Some(transfer.region.bytes);
            if !transfer.is_done {
                (link.blocked_in[direction as usize], is_done) = (self.rounds, false);
            }
        }
        Ok(if is_done { Progress::Done } else { Progress::Pending { moved, stall: None } })
    }
}

/// The next tile's start and length, once the header has passed.
fn next_tile(transfer: &Transfer, tile_bytes: usize) -> Option<(*mut u8, usize)> {
    let moved = transfer.moved.filter(|&moved| moved < transfer.region.bytes)?;
    let tile = pointer(transfer.region.part(moved, tile_bytes.min(transfer.region.bytes - moved)));
    Some((tile.cast(), tile.len()))
}

/// # Safety
///
/// The transfer's region must be live.
unsafe fn send(sender: &mut Sender, transfer: &mut Transfer, tile_bytes: usize) {
    if transfer.moved.is_none()
        && let Some(room) = sender.room(size_of::<Header>())
    {
        // SAFETY: the FIFO has lent that much, at the start of a cache line.
        unsafe {
            room.cast::<Header>()
                .write([transfer.region.bytes as u64, transfer.type_number().into()])
        };
        sender.publish(size_of::<Header>());
        transfer.moved = Some(0);
    }
    while let Some((tile, bytes)) = next_tile(transfer, tile_bytes)
        && let Some(room) = sender.room(bytes)
    {
        // SAFETY: the tile is within the region, and the FIFO has lent as much.
        unsafe { room.copy_from_nonoverlapping(tile, bytes) };
        sender.publish(bytes);
        transfer.moved = transfer.moved.map(|moved| moved + bytes);
    }
}

/// # Safety
///
/// The transfer's region must be live, and used by nothing else.
unsafe fn receive(
    receiver: &mut Receiver,
    rank: Rank,
    transfer: &mut Transfer,
    tile_bytes: usize,
) -> Result<(), Error> {
    if transfer.moved.is_none()
        && let Some(arrived) = receiver.arrival(size_of::<Header>())
    {
        // SAFETY: the FIFO has lent that much.
        let [bytes, type_number] = unsafe { arrived.cast::<Header>().read_unaligned() };
        transfer.check_sent(rank, bytes, type_number)?;
        receiver.release(size_of::<Header>());
        transfer.moved = Some(0);
    }
    while let Some((tile, bytes)) = next_tile(transfer, tile_bytes)
        && let Some(arrived) = receiver.arrival(bytes)
    {
        // SAFETY: the tile is within the region, and the FIFO has lent as much.
        unsafe { tile.copy_from_nonoverlapping(arrived, bytes) };
        receiver.release(bytes);
        transfer.moved = transfer.moved.map(|moved| moved + bytes);
    }
    Ok(())
}
