//! Sends and receives, on a FIFO of their own for each pair of ranks.
//!
//! A message is a header and then its data in tiles. Messages leave in the order in which they were
//! posted. One that has no receive yet stays in the FIFO, unless some other receive from its sender
//! waits. Then it is *unexpected*, and is copied aside so that later ones can arrive.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use bytemuck::{Pod, Zeroable};
use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};
use rustc_hash::FxHashMap;

use super::DEFAULT_TUNING;
use super::memory::{Fifo, LentTransfer, Receiver, Sender, fifo_tuning};
use crate::call::{Direction, Transfer};
use crate::job::{Job, Member, Span, Track, uptime};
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
    /// Whom to tell when the peer has taken all that was sent.
    flush: Option<O>,
    /// The uptime at which the peer was last known to be alive.
    alive_at: Duration,
    /// In a traced job: the time spent moving data, and the transfers that are yet to be written.
    moving: Duration,
    ended: Vec<Timing>,
}

/// A transfer for the trace, with its link's `moving` when it was posted.
type Timing = (Span, Duration);

struct Posted<O> {
    transfer: LentTransfer,
    owner: O,
    timing: Option<Box<Timing>>,
}

impl<O> Posted<O> {
    fn end(self, ended: &mut Vec<Timing>, done: &mut impl FnMut(O)) {
        ended.extend(self.timing.map(|timing| *timing));
        done(self.owner);
    }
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
        let (direction, posted) = (transfer.direction, link.record(member, transfer, owner));
        match direction {
            Direction::Send => {
                link.check_alive(member.job())?;
                if link.sender.is_none() {
                    link.sender = Some(Sender::new(open(rank, peer)?));
                }
                link.sends.push_back(posted);
            }
            Direction::Receive => {
                if link.receiver.is_none() {
                    link.receiver = Some(Receiver::new(open(peer, rank)?));
                }
                link.expect(rank, posted, done)?;
                link.trace(member.job());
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
            let start = member.is_traced().then(Instant::now);
            if link.send(tile_bytes, done) | link.receive(member.rank(), tile_bytes, done)? {
                moved = true;
                member.sleeper.wake([link.peer.index()]);
                link.moving += start.map_or(Duration::ZERO, |start| start.elapsed());
                link.trace(member.job());
            }
        }
        if moved {
            self.busy.retain(|&at| self.links[at].unfinished().is_some());
        }
        Ok(moved)
    }

    /// Has `owner` told for each peer that was sent anything, once that has taken it all. Returns how
    /// many they are. No transfer may be under way.
    pub(super) fn flush(&mut self, owner: O) -> usize {
        for (at, link) in self.links.iter_mut().enumerate().filter(|(_, it)| it.sender.is_some()) {
            link.flush = Some(owner);
            self.busy.push(at);
        }
        self.busy.len()
    }

    /// Fails if a message has been set aside, since its sender takes it for received.
    pub(super) fn check_all_received(&self, rank: Rank) -> Result<(), Error> {
        let has_any = |link: &&Link<O>| !link.unexpected.is_empty() || link.arriving.is_some();
        let Some(Link { peer, .. }) = self.links.iter().find(has_any) else { return Ok(()) };
        let message =
            format!("rank {rank} has closed without receiving a message from rank {peer}");
        Err(Error::new(ErrorKind::Mismatch, message).blaming(rank.index()))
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
            (link.arriving, link.flush) = (None, None);
        }
    }
}

impl<O: Copy> Link<O> {
    fn new(peer: Rank) -> Self {
        let (sends, receives, unexpected, alive_at, moving, ended) = Default::default();
        let (sender, receiver, sent, arriving, flush) = (None, None, None, None, None);
        Self {
            peer,
            sender,
            receiver,
            sends,
            sent,
            receives,
            arriving,
            unexpected,
            flush,
            alive_at,
            moving,
            ended,
        }
    }

    /// The parts of an all-to-all-v are recorded with it.
    fn record(&self, member: &Member, transfer: LentTransfer, owner: O) -> Posted<O> {
        let signature = (!transfer.is_part).then(|| transfer.signature());
        signature.inspect(|signature| member.record_transfer(signature));
        let timing = signature.filter(|_| member.is_traced()).map(|signature| {
            let track = match transfer.direction {
                Direction::Send => Track::Sends(self.peer),
                Direction::Receive => Track::Receives(self.peer),
            };
            Box::new((
                Span {
                    late: Some(self.peer),
                    ..Span::starting(track, signature, SystemTime::now())
                },
                self.moving,
            ))
        });
        Posted { transfer, owner, timing }
    }

    /// All of a transfer's time in which its link moved nothing counts as waiting.
    fn trace(&mut self, job: &Job) {
        for (span, moving_before) in self.ended.drain(..) {
            let time = span.start.elapsed().unwrap_or_default();
            let working = time.min(self.moving - moving_before);
            job.trace(&Span { waiting: time - working, working, ..span });
        }
    }

    /// A send that fits its FIFO would not wait, and so not find that its receiver has gone. Asking
    /// whether a process lives takes longer than a small send, so that is done once for each tick.
    fn check_alive(&mut self, job: &Job) -> Result<(), Error> {
        let now = uptime();
        let is_due = std::mem::replace(&mut self.alive_at, now) != now || job.has_left(self.peer);
        is_due.then(|| job.departure(self.peer)).flatten().map_or(Ok(()), Err)
    }

    fn unfinished(&self) -> Option<Direction> {
        let is_receiving =
            !self.receives.is_empty() || matches!(self.arriving, Some(Arriving::Expected { .. }));
        let sending = (!self.sends.is_empty() || self.flush.is_some()).then_some(Direction::Send);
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
            receive.end(&mut self.ended, done);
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
        while let Some(Posted { transfer, .. }) = self.sends.front() {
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
            self.sends.pop_front().into_iter().for_each(|send| send.end(&mut self.ended, done));
            self.sent = None;
        }
        moved | self.flush.take_if(|_| sender.is_drained()).map(done).is_some()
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
                Some(Arriving::Expected { receive, .. }) => receive.end(&mut self.ended, done),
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
