//! What the runtime and the kernel for sends and receives agree on.
//!
//! A connection carries one rank's transfers to another, in order. It has several channels, each a
//! ring of [`SLOTS`] slots, and a transfer's pieces are dealt round them from channel 0. A grid is
//! (blocks, channels in use), and block x serves its channel of every `blocks`th [`Queue`] from x.

use crate::abi::{LINE_BYTES, Status};
use crate::call_abi::Watchdog;

/// Advances every queue of a [`Work`] to its end.
pub const ADVANCE: &str = "xfer_advance";
/// Copies the first `length` words of a [`Work`] to its `list`, for a list too long for one launch.
pub const STAGE: &str = "xfer_stage";
/// Only exchanges and compares first signals, as a barrier. It takes a [`Watchdog`] and an
/// [`Agreement`](crate::call_abi::Agreement), and a grid of (1, 1, ranks).
pub const AGREE: &str = "xfer_agree";

/// The slots of a channel.
pub const SLOTS: u64 = 4;
/// What precedes a slot's data: the [`Label`] of the transfer that it is a piece of.
pub const SLOT_HEADER_BYTES: u64 = LINE_BYTES;
/// Kernel parameters are limited to 4 KiB.
pub const INLINE_WORDS: usize = 480;

/// The parameter of [`ADVANCE`] and [`STAGE`]. A graph freezes it, and so the whole list.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Work {
    /// The address of the list, or 0 if it is in `words`: [`Queue`]s, then [`Transfer`]s.
    pub list: u64,
    /// The number of queues.
    pub length: u64,
    /// The channels of a connection, which may be more than the grid uses.
    pub channels: u64,
    /// The data in a slot. A multiple of [`LINE_BYTES`].
    pub slot_bytes: u64,
    /// What to do with the queues.
    pub task: Task,
    /// Its time-out bounds a block's wait for any of its queues to advance.
    pub watchdog: Watchdog,
    /// A short list.
    pub words: [u64; INLINE_WORDS],
}

const _: () = assert!(size_of::<Work>() <= 4096);

/// What [`ADVANCE`] does.
#[derive(Clone, Copy, Debug)]
#[repr(u64)]
pub enum Task {
    /// It moves the transfers' data.
    Move,
    /// It only waits until the receivers have taken all that was sent on the queues' connections.
    Flush,
}

/// One end of a connection, and what it has to do in this launch. Addresses are of channel 0.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Queue {
    /// This end's [`CONTROL_BYTES`](crate::abi::CONTROL_BYTES) for each channel.
    pub control: u64,
    /// The other end's.
    pub peer_control: u64,
    /// The slots, in the receiver's memory.
    pub slots: u64,
    /// The word of the list at which its transfers start, and above bit 32 the one after them.
    pub transfers: u64,
    /// Its rank, from bit 16 the other end's, and at bit 32 whether it sends.
    pub route: u64,
}

impl Queue {
    /// As it lies in a list.
    #[inline]
    pub fn words(self) -> [u64; 5] {
        [self.control, self.peer_control, self.slots, self.transfers, self.route]
    }
}

/// A send or a receive.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Transfer {
    /// The caller's buffer, at any alignment.
    pub address: u64,
    /// Its length and type.
    pub label: Label,
}

impl Transfer {
    /// As it lies in a list.
    #[inline]
    pub fn words(self) -> [u64; 2] {
        [self.address, self.label.0]
    }
}

/// What the two ends of a transfer must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Label(pub u64);

impl Label {
    /// Packs a number for the element type, of 4 bits, with the length.
    #[inline(always)]
    pub fn new(type_number: u8, bytes: u64) -> Self {
        Self(bytes << 4 | u64::from(type_number & 15))
    }

    /// The length.
    #[inline(always)]
    pub fn bytes(self) -> u64 {
        self.0 >> 4
    }

    /// The number for the element type.
    #[inline(always)]
    pub fn type_number(self) -> u8 {
        self.0 as u8 & 15
    }
}

/// Why a queue could not be finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The wait outlasted the time-out.
    Timeout {
        /// Whether it was for room, rather than data.
        sends: bool,
        /// The block that waited, of 15 bits.
        block: u32,
        /// The transfer's place in its queue, of 19 bits.
        step: u32,
    },
    /// The peer has left without doing its part.
    Departure,
    /// The peer sent this, which is not what was to be received. A length of
    /// [`Fault::LONGEST_REPORTED`] stands for any from there up.
    Mismatch(Label),
}

/// A failure of [`ADVANCE`], which fits in a [`Status`] that no plan's kernel writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The queue's rank.
    pub rank: u16,
    /// The rank at its other end.
    pub peer: u16,
    /// What went wrong.
    pub cause: Cause,
}

impl Fault {
    /// The most bytes that a mismatch has room to report.
    pub const LONGEST_REPORTED: u64 = (1 << 32) - 1;

    /// Packs the cause's kind in 2 bits, each rank in 12, and its details in 36.
    #[inline(always)]
    pub fn status(self) -> Status {
        let (kind, details) = match self.cause {
            Cause::Timeout { sends, block, step } => {
                let (block, step) = (u64::from(block & 0x7fff), u64::from(step & 0x7ffff));
                (1, u64::from(sends) << 34 | block << 19 | step)
            }
            Cause::Departure => (2, 0),
            Cause::Mismatch(sent) => {
                (3, Label::new(sent.type_number(), sent.bytes().min(Self::LONGEST_REPORTED)).0)
            }
        };
        Status(kind << 60 | u64::from(self.rank) << 48 | u64::from(self.peer) << 36 | details)
    }

    /// The fault that `status` holds, if it holds one.
    #[inline]
    pub fn of(status: Status) -> Option<Self> {
        let bits = |from: u32, width: u32| status.0 >> from & ((1 << width) - 1);
        let cause = match status.0 >> 60 {
            1 => Cause::Timeout {
                sends: bits(34, 1) != 0,
                block: bits(19, 15) as u32,
                step: bits(0, 19) as u32,
            },
            2 => Cause::Departure,
            3 => Cause::Mismatch(Label(bits(0, 36))),
            _ => return None,
        };
        Some(Self { rank: bits(48, 12) as u16, peer: bits(36, 12) as u16, cause })
    }
}
