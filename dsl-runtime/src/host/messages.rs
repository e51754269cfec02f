//! Sends and receives, on a FIFO of their own for each pair of ranks.
//!
//! A message is a header and then its data in tiles. Messages leave in the order in which they were
//! posted. One that has no receive yet stays in the FIFO, unless some other receive from its sender
//! waits. Then it is *unexpected*, and is copied aside so that later ones can arrive.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};
use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;
use rustc_hash::FxHashMap;

use super::DEFAULT_TUNING;
use super::memory::{Fifo, LentTransfer, Receiver, Sender, fifo_tuning};
use crate::call::{Direction, Transfer};
use crate::job::Member;
use crate::shared::PAGE;
use crate::trying::Trying;

/// The tag of the parts of an all-to-all-v, which no caller can give.
const PART: u64 = 1 << u32::BITS;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    bytes: u64,
    type_number: u64,
    tag: u64,
}

fn tag_of(transfer: &Transfer) -> u64 {
    if transfer.is_part { PART } else { transfer.tag.into() }
}

/// Each transfer has an owner `O`, which is told when it is done.
pub(super) struct Messages<O> {
    /// Where in the job's memory the FIFOs are, by sender and then receiver. Each is allocated when
    /// first used.
    start: u64,
    capacity: usize,
    links: Vec<Link<O>>,
    /// Positions in `links`: of each peer's, and of those that have transfers.
    by_peer: FxHashMap<Rank, usize>,
    busy: Vec<usize>,
}

struct Link<O> {
    peer: Rank,
    sender: Option<Sender>,
    receiver: Option<Receiver>,
    sends: VecDeque<Posted<O>>,
    /// The bytes that have left of the first send, once its header has.
    sent: Option<usize>,
    /// Those that have met no message.
    receives: VecDeque<Posted<O>>,
    /// The message whose header has been taken from the FIFO, but not all its data.
    arriving: Option<Arriving<O>>,
    /// Whole ones, oldest first.
    unexpected: VecDeque<Unexpected>,
}

struct Posted<O> {
    transfer: LentTransfer,
    owner: O,
}

struct Unexpected {
    header: Header,
    data: Vec<u8>,
}

enum Arriving<O> {
    Expected { receive: Posted<O>, arrived: usize },
    Unexpected(Unexpected),
}

fn stride(capacity: usize) -> usize {
    Fifo::bytes(capacity).next_multiple_of(PAGE as usize)
}

impl<O: Copy> Messages<O> {
    pub(super) fn new(member: &mut Member) -> Self {
        let capacity = fifo_tuning(member.job(), member.ranks()).fifo_bytes;
        let start = member.reserve(member.ranks().pow(2) * stride(capacity));
        Self { start, capacity, links: Vec::new(), by_peer: FxHashMap::default(), busy: Vec::new() }
    }

    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Puts `transfer` behind the others of its peer, direction and tag.
    pub(super) fn post(
        &mut self,
        member: &Member,
        transfer: LentTransfer,
        owner: O,
        done: &mut impl FnMut(O),
    ) -> Result<(), Error> {
        let (rank, peer) = (member.rank(), transfer.peer);
        let at = *self.by_peer.entry(peer).or_insert_with(|| {
            self.links.push(Link::new(peer));
            self.links.len() - 1
        });
        let open = |from: Rank, to: Rank| {
            let place = (from.index() * member.ranks() + to.index()) * stride(self.capacity);
            Fifo::of_job(member.job(), [from, to], self.capacity, self.start + place as u64)
        };
        let link = &mut self.links[at];
        let was_busy = link.unfinished().is_some();
        match transfer.direction {
            Direction::Send => {
                if link.sender.is_none() {
                    link.sender = Some(Sender::new(open(rank, peer)?));
                }
                link.sends.push_back(Posted { transfer, owner });
            }
            Direction::Receive => {
                if link.receiver.is_none() {
                    link.receiver = Some(Receiver::new(open(peer, rank)?));
                }
                link.expect(rank, Posted { transfer, owner }, done)?;
            }
        }
        if !was_busy && link.unfinished().is_some() {
            self.busy.push(at);
        }
        Ok(())
    }

    /// Takes them all as far as they go, and returns whether any moved.
    pub(super) fn advance(
        &mut self,
        member: &Member,
        done: &mut impl FnMut(O),
    ) -> Result<bool, Error> {
        let (tile_bytes, mut moved) = (self.capacity / DEFAULT_TUNING.fifo_tiles, false);
        for &at in &self.busy {
            let link = &mut self.links[at];
            if link.send(tile_bytes, done) | link.receive(member.rank(), tile_bytes, done)? {
                moved = true;
                member.sleeper.wake([link.peer.index()]);
            }
        }
        if moved {
            self.busy.retain(|&at| self.links[at].unfinished().is_some());
        }
        Ok(moved)
    }

    /// Each peer with which a transfer is under way, and its direction.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = (Rank, Direction)> {
        let links = self.busy.iter().map(|&at| &self.links[at]);
        links.filter_map(|link| Some((link.peer, link.unfinished()?)))
    }

    /// Drops every transfer. None may be posted after this.
    pub(super) fn abandon(&mut self) {
        self.busy.clear();
        for link in &mut self.links {
            link.sends.clear();
            link.receives.clear();
            link.unexpected.clear();
            link.arriving = None;
        }
    }
}

impl<O: Copy> Link<O> {
    fn new(peer: Rank) -> Self {
        let (sends, receives, unexpected) = Default::default();
        let (sender, receiver, sent, arriving) = (None, None, None, None);
        Self { peer, sender, receiver, sends, sent, receives, arriving, unexpected }
    }

    fn unfinished(&self) -> Option<Direction> {
        let is_receiving =
            !self.receives.is_empty() || matches!(self.arriving, Some(Arriving::Expected { .. }));
        let sending = (!self.sends.is_empty()).then_some(Direction::Send);
        sending.or(is_receiving.then_some(Direction::Receive))
    }

    /// Gives `receive` the oldest unexpected message of its tag, or else lets it wait for one.
    fn expect(
        &mut self,
        rank: Rank,
        mut receive: Posted<O>,
        done: &mut impl FnMut(O),
    ) -> Result<(), Error> {
        let tag = tag_of(&receive.transfer);
        let mut take = |Unexpected { header, data }: &Unexpected| {
            receive.transfer.check_sent(rank, header.bytes, header.type_number)?;
            receive.transfer.write(0, data);
            Ok::<_, Error>(data.len())
        };
        let whole = self.unexpected.iter().position(|message| message.header.tag == tag);
        if let Some(message) = whole.and_then(|at| self.unexpected.remove(at)) {
            take(&message)?;
            done(receive.owner);
        } else if let Some(Arriving::Unexpected(message)) = &self.arriving
            && message.header.tag == tag
        {
            let arrived = take(message)?;
            self.arriving = Some(Arriving::Expected { receive, arrived });
        } else {
            self.receives.push_back(receive);
        }
        Ok(())
    }

    /// Returns whether anything moved.
    fn send(&mut self, tile_bytes: usize, done: &mut impl FnMut(O)) -> bool {
        let (Some(sender), mut moved) = (&mut self.sender, false) else { return false };
        while let Some(Posted { transfer, owner }) = self.sends.front() {
            let data = transfer.bytes();
            if self.sent.is_none() {
                let (bytes, type_number) = (data.len() as u64, transfer.type_number().into());
                let header = Header { bytes, type_number, tag: tag_of(transfer) };
                if !sender.send(bytemuck::bytes_of(&header)) {
                    break;
                }
                moved = true;
            }
            let sent = self.sent.get_or_insert(0);
            for tile in data[*sent..].chunks(tile_bytes) {
                if !sender.send(tile) {
                    return moved;
                }
                (*sent, moved) = (*sent + tile.len(), true);
            }
            done(*owner);
            self.sends.pop_front();
            self.sent = None;
        }
        moved
    }

    /// Returns whether anything moved.
    fn receive(
        &mut self,
        rank: Rank,
        tile_bytes: usize,
        done: &mut impl FnMut(O),
    ) -> Result<bool, Error> {
        let mut moved = false;
        loop {
            if self.arriving.is_none() {
                self.arriving = self.take_header(rank)?;
                moved |= self.arriving.is_some();
            }
            let Some((receiver, arriving)) = self.receiver.as_mut().zip(self.arriving.as_mut())
            else {
                return Ok(moved);
            };
            while arriving.missing() > 0 {
                let bytes = arriving.missing().min(tile_bytes as u64) as usize;
                let Some(tile) = receiver.peek(bytes) else { return Ok(moved) };
                arriving.append(tile)?;
                receiver.release(bytes);
                moved = true;
            }
            match self.arriving.take() {
                Some(Arriving::Expected { receive, .. }) => done(receive.owner),
                Some(Arriving::Unexpected(message)) => self.unexpected.push_back(message),
                None => {}
            }
        }
    }

    fn take_header(&mut self, rank: Rank) -> Result<Option<Arriving<O>>, Error> {
        let receiver = self.receiver.as_mut().filter(|_| !self.receives.is_empty());
        let Some(receiver) = receiver else { return Ok(None) };
        let Some(header) = receiver.peek(size_of::<Header>()) else { return Ok(None) };
        let header: Header = bytemuck::pod_read_unaligned(header);
        let first = self.receives.iter().position(|it| tag_of(&it.transfer) == header.tag);
        let arriving = match first.and_then(|at| self.receives.remove(at)) {
            Some(receive) => {
                receive.transfer.check_sent(rank, header.bytes, header.type_number)?;
                Arriving::Expected { receive, arrived: 0 }
            }
            // This rank has announced that all-to-all-v, so its receives are about to be posted.
            None if header.tag == PART => return Ok(None),
            None => Arriving::Unexpected(Unexpected { header, data: Vec::new() }),
        };
        receiver.release(size_of::<Header>());
        Ok(Some(arriving))
    }
}

impl<O> Arriving<O> {
    /// How many of its bytes are still to come.
    fn missing(&self) -> u64 {
        match self {
            Self::Expected { receive, arrived } => (receive.transfer.region.bytes - arrived) as u64,
            Self::Unexpected(Unexpected { header, data }) => header.bytes - data.len() as u64,
        }
    }

    fn append(&mut self, tile: &[u8]) -> Result<(), Error> {
        match self {
            Self::Expected { receive, arrived } => {
                receive.transfer.write(*arrived, tile);
                *arrived += tile.len();
            }
            // It grows with what has really come, whatever length another host claims.
            Self::Unexpected(Unexpected { data, .. }) => {
                data.try_reserve(tile.len()).trying("keep a message until its receive")?;
                data.extend_from_slice(tile);
            }
        }
        Ok(())
    }
}
