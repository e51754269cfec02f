//! The messages between this rank and one peer.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use bytemuck::{Pod, Zeroable};
use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use crate::call::{Direction, Transfer};
use crate::host::memory::{LentTransfer, Receiver, Sender};
use crate::job::{Job, Member, Span, Track, uptime};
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

/// A transfer that has no link yet.
pub(super) struct Unposted<O> {
    pub(super) transfer: LentTransfer,
    pub(super) owner: O,
    /// A message meets the receive with the lowest.
    pub(super) number: u64,
}

/// The receives from any rank.
pub(super) struct AnySource<O> {
    /// Those that have met no message.
    pub(super) waiting: VecDeque<Unposted<O>>,
    /// Whose has met which rank's message, until the owners are told.
    pub(super) met: Vec<(O, Rank)>,
}

pub(super) struct Link<O> {
    pub(super) peer: Rank,
    /// Whether it is among those that are polled.
    pub(super) is_busy: bool,
    pub(super) sender: Option<Sender>,
    pub(super) receiver: Option<Receiver>,
    pub(super) sends: VecDeque<Posted<O>>,
    /// The bytes that have left of the first send, once its header has.
    sent: Option<usize>,
    /// Those that have met no message.
    receives: VecDeque<Posted<O>>,
    /// The message whose header has been taken from the FIFO, but not all its data.
    arriving: Option<Arriving<O>>,
    /// Whole ones, oldest first.
    unexpected: VecDeque<Unexpected>,
    /// Whom to tell when the peer has taken all that was sent.
    pub(super) flush: Option<O>,
    /// The uptime at which the peer was last known to be alive.
    alive_at: Duration,
    /// In a traced job: the time spent moving data, and the transfers that are yet to be written.
    pub(super) moving: Duration,
    ended: Vec<Timing>,
}

/// A transfer for the trace, with its link's `moving` when it was posted.
type Timing = (Span, Duration);

pub(super) struct Posted<O> {
    transfer: LentTransfer,
    owner: O,
    number: u64,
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

impl<O: Copy> Link<O> {
    pub(super) fn new(peer: Rank) -> Self {
        let (sends, receives, unexpected, alive_at, moving, ended) = Default::default();
        let (sender, receiver, sent, arriving, flush) = (None, None, None, None, None);
        Self {
            peer,
            is_busy: false,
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
    pub(super) fn record(&self, member: &Member, unposted: Unposted<O>) -> Posted<O> {
        let Unposted { transfer, owner, number } = unposted;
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
        Posted { transfer, owner, number, timing }
    }

    /// Makes a receive from any rank into one from this peer.
    pub(super) fn adopt(
        &self,
        member: &Member,
        mut receive: Unposted<O>,
        met: &mut Vec<(O, Rank)>,
    ) -> Posted<O> {
        receive.transfer.set_source(self.peer);
        met.push((receive.owner, self.peer));
        self.record(member, receive)
    }

    /// The tags of the messages that have been set aside, whole or in part.
    pub(super) fn tags_set_aside(&self) -> impl Iterator<Item = u64> {
        let arriving = self.arriving.iter().filter_map(|arriving| match arriving {
            Arriving::Unexpected(message) => Some(message),
            Arriving::Expected { .. } => None,
        });
        self.unexpected.iter().chain(arriving).map(|message| message.header.tag)
    }

    pub(super) fn abandon(&mut self) {
        self.sends.clear();
        self.receives.clear();
        self.unexpected.clear();
        (self.arriving, self.flush, self.is_busy) = (None, None, false);
    }

    /// All of a transfer's time in which its link moved nothing counts as waiting.
    pub(super) fn trace(&mut self, job: &Job) {
        for (span, moving_before) in self.ended.drain(..) {
            let time = span.start.elapsed().unwrap_or_default();
            let working = time.min(self.moving - moving_before);
            job.trace(&Span { waiting: time - working, working, ..span });
        }
    }

    /// A send that fits its FIFO would not wait, and so not find that its receiver has gone. Asking
    /// whether a process lives takes longer than a small send, so that is done once for each tick.
    pub(super) fn check_alive(&mut self, job: &Job) -> Result<(), Error> {
        let now = uptime();
        let is_due = std::mem::replace(&mut self.alive_at, now) != now || job.has_left(self.peer);
        is_due.then(|| job.departure(self.peer)).flatten().map_or(Ok(()), Err)
    }

    pub(super) fn unfinished(&self) -> Option<Direction> {
        let is_receiving =
            !self.receives.is_empty() || matches!(self.arriving, Some(Arriving::Expected { .. }));
        let sending = (!self.sends.is_empty() || self.flush.is_some()).then_some(Direction::Send);
        sending.or(is_receiving.then_some(Direction::Receive))
    }

    /// Gives `receive` the oldest unexpected message of its tag, or else lets it wait for one.
    pub(super) fn expect(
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
    pub(super) fn send(&mut self, tile_bytes: usize, done: &mut impl FnMut(O)) -> bool {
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
    pub(super) fn receive(
        &mut self,
        member: &Member,
        any_source: &mut AnySource<O>,
        tile_bytes: usize,
        done: &mut impl FnMut(O),
    ) -> Result<bool, Error> {
        let mut moved = false;
        loop {
            if self.arriving.is_none() {
                self.arriving = self.take_header(member, any_source)?;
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

    fn take_header(
        &mut self,
        member: &Member,
        AnySource { waiting, met }: &mut AnySource<O>,
    ) -> Result<Option<Arriving<O>>, Error> {
        let is_awaited = !self.receives.is_empty() || !waiting.is_empty();
        let Some(receiver) = self.receiver.as_mut().filter(|_| is_awaited) else { return Ok(None) };
        let Some(header) = receiver.peek(size_of::<Header>()) else { return Ok(None) };
        let (header, rank): (Header, _) = (bytemuck::pod_read_unaligned(header), member.rank());
        let own = self.receives.iter().position(|it| tag_of(&it.transfer) == header.tag);
        let is_sooner =
            |any: &Unposted<O>| own.is_none_or(|at| any.number < self.receives[at].number);
        let any = waiting.iter().position(|it| tag_of(&it.transfer) == header.tag && is_sooner(it));
        let receive = match any.and_then(|at| waiting.remove(at)) {
            Some(receive) => Some(self.adopt(member, receive, met)),
            None => own.and_then(|at| self.receives.remove(at)),
        };
        let arriving = match receive {
            Some(receive) => {
                receive.transfer.check_sent(rank, header.bytes, header.type_number)?;
                Arriving::Expected { receive, arrived: 0 }
            }
            // This rank has announced that all-to-all-v, so its receives are about to be posted.
            None if header.tag == PART => return Ok(None),
            None => Arriving::Unexpected(Unexpected { header, data: Vec::new() }),
        };
        self.receiver.iter_mut().for_each(|receiver| receiver.release(size_of::<Header>()));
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
