//! The ranks on other hosts. What a neighbour would write in shared memory, they send as notes, which
//! this rank copies to its mirrors of their states and to its own packet slots.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, OnceLock};

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};

use super::board::{Board, CONCERNS_ALL, MAILBOX_BYTES, MAX_FAILURE_BYTES};
use super::journal::{MAX_REASON_BYTES, uptime};
use super::notice::{NOTICE_WORDS, Notice, Posture};
use super::origin::{NetworkSetup, hosts_of};
use super::rank_map::Location;
use super::signature::WORDS;
use super::wire::{self, store_bytes};
use super::{Exposure, Refusals, Signature, UniqueId};
use crate::fabric::{Fault, Inbox, Network, Settings, take_words};
use crate::sync::Bell;

/// A note's first word. The second is the number of a call.
mod kind {
    /// Then the signature, and what the mailbox holds.
    pub(super) const ANNOUNCEMENT: u64 = 0;
    /// Then the slot, and the data.
    pub(super) const PACKET: u64 = 1;
    /// The last call that a rank which is leaving has done its part of.
    pub(super) const FINISHED: u64 = 2;
    /// Then the error.
    pub(super) const FAILURE: u64 = 3;
    /// Then the rank's refusals, how many calls come before the last, and its reason.
    pub(super) const REFUSAL: u64 = 4;
}

/// Puts data in a call's slot and raises its flag, unless there is no such slot or it does not fit.
pub(crate) type PacketSlots = Box<dyn Fn(u64, u64, &[u8]) -> Option<()> + Send + Sync>;

pub(crate) struct Remote {
    pub(crate) network: Arc<Network>,
    /// For splits, as are the next two. Unlike the job's map, it is true even if the network is forced.
    pub(super) locations: Vec<Location>,
    pub(super) fabric: Settings,
    pub(super) id: UniqueId,
    mirror: Arc<Mirror>,
    has_sent_failure: AtomicBool,
    unconfirmed: OnceLock<Option<Rank>>,
    /// Since the [`ProgressThread`](super::progress::ProgressThread) last looked.
    pub(super) was_polled: AtomicBool,
}

struct Mirror {
    rank: Rank,
    board: Board,
    /// This rank's latest call. The network's lock orders it.
    announced: AtomicU64,
    packet_slots: OnceLock<PacketSlots>,
}

impl Remote {
    /// `board` must have mirrors for the ranks that are not this one's neighbours.
    pub(super) fn connect(rank: Rank, setup: NetworkSetup, board: &Board) -> Result<Self, Error> {
        let NetworkSetup { id, locations, addresses, endpoints, fabric } = setup;
        let (announced, packet_slots) = Default::default();
        let mirror = Arc::new(Mirror { rank, board: board.clone(), announced, packet_slots });
        let is_remote = |other| board.is_mirrored(other);
        let network = endpoints.connect(
            (rank, id.token()),
            &addresses,
            &hosts_of(&locations),
            is_remote,
            mirror.clone(),
        )?;
        let (network, (has_sent_failure, unconfirmed, was_polled)) =
            (Arc::new(network), Default::default());
        Ok(Self {
            network,
            locations,
            fabric,
            id,
            mirror,
            has_sent_failure,
            unconfirmed,
            was_polled,
        })
    }

    fn all_ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.locations.len() as u32).map(Rank)
    }

    /// It shares a frame with the packets that were queued before it. This must come before the
    /// announcement on the board, which lets neighbours reuse slots that a late packet could hit.
    pub(super) fn announce(&self, call: u64, signature: &Signature, mail: &[u8]) {
        self.mirror.announced.store(call, Relaxed);
        let mut words = [kind::ANNOUNCEMENT; 2 + WORDS];
        words[1] = call;
        words[2..].copy_from_slice(&signature.0);
        self.network.note(self.all_ranks(), &words, mail);
    }

    /// No peer may send a packet before this is done.
    pub(crate) fn receive_packets(&self, slots: PacketSlots) {
        self.mirror.packet_slots.get_or_init(|| slots);
    }

    /// `data` must be no longer than [`MAX_NOTE_BYTES`](crate::fabric::MAX_NOTE_BYTES).
    pub(crate) fn send_packet(&self, to: Rank, call: u64, slot: u32, data: &[u8]) {
        self.network.note([to], &[kind::PACKET, call, slot.into()], data);
    }

    pub(super) fn send_refusal(&self, refusals: Refusals, after: u64, reason: &[u8]) {
        self.network.note(self.all_ranks(), &[kind::REFUSAL, 0, refusals.word(), after], reason);
        self.network.flush();
    }

    pub(super) fn send_notice(&self, notice: &Notice) {
        let words = notice.words().map(u64::to_le);
        self.network.broadcast_state(bytemuck::cast_slice(&words));
    }

    /// Tells them of the host's first failure, once there is one. Returns whether there is.
    pub(super) fn pass_on_failure(&self) -> bool {
        let Some(error) = self.mirror.board.failure(None) else { return false };
        if !self.has_sent_failure.swap(true, Relaxed) {
            self.network.broadcast_failure(
                &[kind::FAILURE, 0],
                &wire::encode_error(&error, MAX_FAILURE_BYTES),
            );
        }
        true
    }

    pub(super) fn leave(&self) {
        let Mirror { rank, board, .. } = &*self.mirror;
        self.network.note(self.all_ranks(), &[kind::FINISHED, board.finished(*rank)], &[]);
        let unconfirmed = self.network.close(self.pass_on_failure());
        self.unconfirmed.get_or_init(|| unconfirmed);
    }

    /// Once this rank has left: fails if a peer that seemed alive may not have all that was sent.
    pub(crate) fn check_confirmed(&self) -> Result<(), Error> {
        let Some(&Some(rank)) = self.unconfirmed.get() else { return Ok(()) };
        let message = format!("rank {rank} has not confirmed that it has all that was sent");
        Err(Error::new(ErrorKind::Remote, message).blaming(rank.index()))
    }
}

const CUT_SHORT: Fault = "a note that is cut short";

impl Inbox for Mirror {
    fn take_state(&self, from: Rank, state: &[u8], is_caught_up: bool) -> Result<(), Fault> {
        let (words, _) = take_words::<NOTICE_WORDS>(state).ok_or(CUT_SHORT)?;
        let mut notice = Notice { noted_at: uptime(), ..Notice::from_words(&words) };
        // What it sent before it blocked may yet let this rank go on.
        if let Some(wait) = notice.wait.as_mut().filter(|it| it.posture == Posture::Blocked)
            && !is_caught_up
        {
            wait.posture = Posture::Waiting;
        }
        self.board.record(from).inspect(|record| record.notice.store(&notice));
        Ok(())
    }

    fn take_note(&self, from: Rank, note: &[u8]) -> Result<(), Fault> {
        let ([kind, call], rest) = take_words(note).ok_or(CUT_SHORT)?;
        // No rank gets past a call before all have announced it.
        let own = self.announced.load(Relaxed);
        if call > own + 1 {
            return Err("a note about a call that it cannot have reached");
        }
        match kind {
            kind::ANNOUNCEMENT => {
                let (signature, mail) = take_words(rest).ok_or(CUT_SHORT)?;
                if call < own || self.board.has_announced(from, call) || mail.len() > MAILBOX_BYTES
                {
                    return Err("an announcement that is stale or too long");
                }
                // Pairs with the fence in `Board::mail_ahead`.
                fence(Release);
                store_bytes(self.board.mailbox(from, call), mail);
                self.board.announce(from, call, &Signature(signature), Exposure::default());
            }
            // Of a call that the ranks then made again in another way.
            kind::PACKET if call < own => {}
            kind::PACKET => {
                let ([slot], data) = take_words(rest).ok_or(CUT_SHORT)?;
                let delivered =
                    self.packet_slots.get().and_then(|deliver| deliver(call, slot, data));
                delivered.ok_or("a packet that fits no slot")?;
            }
            kind::FINISHED => self.board.finish(from, call),
            kind::FAILURE => {
                let error = wire::decode_error(rest);
                let is_sound = CONCERNS_ALL.contains(&error.kind())
                    && error.rank().is_none_or(|rank| rank < self.board.bells.len());
                let vague = || {
                    Error::new(ErrorKind::Remote, format!("rank {from} has failed"))
                        .blaming(from.index())
                };
                self.board.report(self.rank, &if is_sound { error } else { vague() });
                Bell::ring_all(&*self.board.bells);
            }
            kind::REFUSAL => {
                let ([refusals, after], reason) = take_words(rest).ok_or(CUT_SHORT)?;
                let (refusals, reason) =
                    (Refusals::from_word(refusals), &reason[..reason.len().min(MAX_REASON_BYTES)]);
                let record = self.board.record(from);
                record.inspect(|record| record.journal.record_refusal(refusals, after, reason));
                self.board.note_refusal();
            }
            _ => return Err("a note of no known kind"),
        }
        Ok(())
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Remote({} rails)", self.network.rails())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::Segment;

    /// Rank 0's, at call 5, with one slot of 8 bytes.
    fn mirror() -> Mirror {
        let board =
            Board::map(&Segment::new().unwrap(), 2).unwrap().with_mirrors(vec![false, true]);
        let slots: PacketSlots =
            Box::new(|_, slot, data| (slot == 0 && data.len() <= 8).then_some(()));
        Mirror {
            rank: Rank(0),
            board: board.unwrap(),
            announced: 5.into(),
            packet_slots: slots.into(),
        }
    }

    fn note(words: &[u64], data_bytes: usize) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).chain(vec![0; data_bytes]).collect()
    }

    #[test]
    fn notes_are_checked() {
        let announcement = |call, mail| note(&[kind::ANNOUNCEMENT, call], 8 * WORDS + mail);
        let cases = [
            (announcement(5, MAILBOX_BYTES), None),
            (announcement(6, 0), None),
            (announcement(4, 0), Some("stale")),
            (announcement(7, 0), Some("cannot have reached")),
            (announcement(5, MAILBOX_BYTES + 1), Some("too long")),
            (note(&[kind::ANNOUNCEMENT, 5], 8), Some("cut short")),
            (note(&[kind::PACKET, 6, 0], 8), None),
            (note(&[kind::PACKET, 4, 1], 8), None),
            (note(&[kind::PACKET, 5, 1], 8), Some("fits no slot")),
            (note(&[kind::PACKET, 7, 0], 8), Some("cannot have reached")),
            (note(&[9, 5], 0), Some("no known kind")),
            (note(&[], 15), Some("cut short")),
        ];
        for (note, expected) in cases {
            match (mirror().take_note(Rank(1), &note), expected) {
                (Ok(()), None) => {}
                (Err(fault), Some(words)) if fault.contains(words) => {}
                (outcome, _) => panic!("{outcome:?}, not {expected:?}"),
            }
        }
    }

    #[test]
    fn a_failure_never_names_a_rank_that_does_not_exist() {
        let (mirror, error) = (mirror(), Error::new(ErrorKind::Remote, "?").blaming(2));
        let note = [note(&[kind::FAILURE, 0], 0), wire::encode_error(&error, 100)].concat();
        mirror.take_note(Rank(1), &note).unwrap();
        assert_eq!(mirror.board.failure(Some(Rank(0))).unwrap().rank(), Some(1));
    }
}
