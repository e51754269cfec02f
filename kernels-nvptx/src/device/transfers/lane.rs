//! One channel of one queue. Only a block's first thread uses these.
//!
//! A position counts the slots that have ever passed, so it outlives launches. Where a lane stands
//! in its queue is kept beside it, so that a block can serve any number of lanes.

use core::mem::{offset_of, size_of};

use super::super::failure::has_left;
use super::super::isa;
use super::{Advance, copy};
use crate::abi::{CONTROL_BYTES, LINE_BYTES};
use crate::transfer_abi::{
    Cause, Fault, Label, Queue, SLOT_HEADER_BYTES, SLOTS, Task, Transfer, Work,
};

/// In an end's control memory, after the line that its peer writes.
const POSITION: u64 = LINE_BYTES;
/// The word of the list at which the current transfer starts.
const TRANSFER: u64 = POSITION + 8;
/// The byte of that transfer at which the next piece starts.
const OFFSET: u64 = TRANSFER + 8;

const TRANSFER_WORDS: u64 = size_of::<Transfer>() as u64 / 8;

pub(super) enum Readiness {
    Finished,
    Waiting,
    /// Its next piece is described to the block.
    Ready,
    Mismatch(Label),
}

/// The queue's number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Lane(u32);

#[inline(always)]
fn channel() -> u64 {
    read_u32!("%ctaid.y").into()
}

#[inline(always)]
fn list_word(offset: u64) -> u64 {
    match work!(list) {
        0 => parameter_word!("xfer_advance_param_0", offset_of!(Work, words) as u64 + offset),
        list => load!("global", list + offset),
    }
}

#[inline(always)]
fn label_of(transfer: u64) -> Label {
    Label(list_word(transfer * 8 + offset_of!(Transfer, label) as u64))
}

macro_rules! queue {
    ($lane:expr, $field:ident) => {
        list_word(u64::from($lane.0) * size_of::<Queue>() as u64 + offset_of!(Queue, $field) as u64)
    };
}

impl Lane {
    #[inline(always)]
    pub(super) fn first() -> Self {
        Self(isa::block())
    }

    /// The block's next lane, or after the last its first.
    #[inline(always)]
    pub(super) fn next(self) -> Self {
        let next = self.0 + read_u32!("%nctaid.x");
        if next < work!(length) as u32 { Self(next) } else { Self::first() }
    }

    #[inline(always)]
    fn control(self) -> u64 {
        queue!(self, control) + channel() * CONTROL_BYTES
    }

    #[inline(always)]
    fn start(self) -> u64 {
        (queue!(self, transfers) as u32).into()
    }

    #[inline(always)]
    fn end(self) -> u64 {
        queue!(self, transfers) >> 32
    }

    #[inline(always)]
    fn sends(self) -> bool {
        queue!(self, route) >> 32 != 0
    }

    #[inline(always)]
    pub(super) fn rank(self) -> u16 {
        queue!(self, route) as u16
    }

    #[inline(always)]
    pub(super) fn peer(self) -> u16 {
        (queue!(self, route) >> 16) as u16
    }

    #[inline(always)]
    pub(super) fn rewind(self) {
        self.seek(self.start());
    }

    /// Goes to the first transfer from here on that has a piece for this channel. Channel 0 has one
    /// of every transfer, even of an empty one, so that the two ends always compare their labels.
    #[inline(always)]
    fn seek(self, mut transfer: u64) {
        let offset = channel() * work!(slot_bytes);
        while offset > 0 && transfer < self.end() && label_of(transfer).bytes() <= offset {
            transfer += TRANSFER_WORDS;
        }
        let control = self.control();
        store!("global", control + TRANSFER, transfer);
        store!("global", control + OFFSET, offset);
    }

    #[inline(always)]
    pub(super) fn poll(self) -> Readiness {
        let (control, sends) = (self.control(), self.sends());
        let transfer = load!("global", control + TRANSFER);
        let offset = load!("global", control + OFFSET);
        let position = load!("global", control + POSITION);
        if transfer == self.end() {
            return Readiness::Finished;
        }
        let published = load!("acquire.RS_SCOPE.global", control, "transfer-poll");
        if work!(task) == Task::Flush as u64 {
            return if position > published { Readiness::Waiting } else { Readiness::Finished };
        }
        if position >= published + if sends { SLOTS } else { 0 } {
            return Readiness::Waiting;
        }

        let slot_bytes = work!(slot_bytes);
        let slot = queue!(self, slots)
            + (channel() * SLOTS + position % SLOTS) * (SLOT_HEADER_BYTES + slot_bytes);
        let label = label_of(transfer);
        let buffer = list_word(transfer * 8 + offset_of!(Transfer, address) as u64) + offset;
        let bytes = (label.bytes() - offset).min(slot_bytes);
        if sends {
            store!("global", slot, label.0);
            copy::describe(buffer, slot + SLOT_HEADER_BYTES, bytes);
            return Readiness::Ready;
        }
        let sent = Label(load!("global", slot));
        if sent != label {
            // Another channel may be looking at a later transfer, so it waits for channel 0's word.
            return if channel() == 0 { Readiness::Mismatch(sent) } else { Readiness::Waiting };
        }
        copy::describe(slot + SLOT_HEADER_BYTES, buffer, bytes);
        Readiness::Ready
    }

    /// Hands the slot to the peer, once the block has moved the piece.
    #[inline(always)]
    pub(super) fn finish_piece(self) {
        let control = self.control();
        let transfer = load!("global", control + TRANSFER);
        let offset = load!("global", control + OFFSET) + work!(channels) * work!(slot_bytes);
        let position = load!("global", control + POSITION) + 1;
        let published = queue!(self, peer_control) + channel() * CONTROL_BYTES;
        fence!("RS_SCOPE", "transfer-release");
        store!("relaxed.RS_SCOPE.global", published, position, "transfer-signal");
        store!("global", control + POSITION, position);
        if offset < label_of(transfer).bytes() {
            store!("global", control + OFFSET, offset);
        } else {
            self.seek(transfer + TRANSFER_WORDS);
        }
    }

    #[inline(always)]
    pub(super) fn peer_has_left(self) -> bool {
        has_left::<Advance>(self.peer().into())
    }

    #[inline(always)]
    pub(super) fn timeout(self) -> Cause {
        let step = (load!("global", self.control() + TRANSFER) - self.start()) / TRANSFER_WORDS;
        Cause::Timeout { sends: self.sends(), block: isa::block(), step: step as u32 }
    }

    #[inline(always)]
    pub(super) fn fault(self, cause: Cause) -> Fault {
        Fault { rank: self.rank(), peer: self.peer(), cause }
    }
}
