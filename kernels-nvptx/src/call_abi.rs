//! What every kernel of a communicator shares: how ranks compare their calls, and how a kernel fails.
//!
//! A *grid* is one launch, which runs all the ranks that a process has on one GPU, one for each z.

use crate::status::Status;

/// The words of a signature, of which ranks must give the same.
pub const SIGNATURE_WORDS: usize = 3;
/// A word of a first signal has this many bits of data, under a flag that comes from the call's number.
pub const DATA_BITS: u32 = 60;
/// A first signal: the signature, and then what its rank offers to a direct form.
pub const SIGNAL_WORDS: usize = 8;
/// A mailbox holds two first signals from one rank. Calls take them in turn.
pub const MAILBOX_BYTES: u64 = 2 * 8 * SIGNAL_WORDS as u64;
/// A grid's own state, which starts as zeros. Its first word is the sticky one: it is not 0 once a
/// kernel of this grid, or a direct form of a peer, has given up.
pub const GRID_STATE_BYTES: u64 = 512;
/// A token is a window's place in the table, counted from 1, above an offset of this many bits.
/// An empty buffer's token is 0.
pub const TOKEN_OFFSET_BITS: u32 = 44;

/// The flag on each word of the first signal of a grid's `call`th call, counted from 0.
#[inline(always)]
pub fn signal_flag(call: u64) -> u64 {
    call / 2 % 15 + 1
}

/// How a kernel's waits are bounded, and what it does when one gives up.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Watchdog {
    /// The bound on any one wait.
    pub timeout_ns: u64,
    /// The address of the grid's [`Report`], in mapped host memory.
    pub report: u64,
    /// The address of the grid's [`GRID_STATE_BYTES`], on its GPU.
    pub state: u64,
    /// What a plan's kernel stores in [`Report::plan`] before it stores a stall.
    pub plan: u64,
    /// Unless 0, a kernel that gives up holds its stream until [`Report::released`] is not 0.
    pub holds: u64,
}

/// What a grid's kernels and the host tell each other. A [`RankReport`] follows for each rank of the job.
#[derive(Debug)]
#[repr(C)]
pub struct Report {
    /// Every wait watches it.
    pub status: Status,
    /// Written by the host.
    pub released: u64,
    /// Which plan a stall in the status is in.
    pub plan: u64,
}

/// What a [`Report`] has on one rank of the job.
#[derive(Debug)]
#[repr(C)]
pub struct RankReport {
    /// Written by the host: not 0 once that rank has left or died.
    pub has_left: u64,
    /// Written before a status that says that it differs from rank 0's, whose own is written too.
    pub signature: [u64; SIGNATURE_WORDS],
    /// A [`Delay`], which kernels keep writing while they wait long for that rank. The host clears it.
    pub delay: u64,
}

/// A wait for a peer that is going on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay {
    /// The rank that waits.
    pub rank: u16,
    /// Otherwise it is for the peer's first signal.
    pub is_for_transfer: bool,
    /// How long it has lasted.
    pub nanoseconds: u64,
}

impl Delay {
    /// Shorter waits are not reported.
    pub const LEAST_NANOSECONDS: u64 = 20_000_000;
    /// The lowest bits of the time make way for the other fields.
    const TIME: u64 = u64::MAX << 17;

    /// As a report has it.
    #[inline(always)]
    pub fn word(self) -> u64 {
        self.nanoseconds & Self::TIME | u64::from(self.is_for_transfer) << 16 | u64::from(self.rank)
    }

    /// The reverse of [`word`](Self::word).
    #[inline]
    pub fn of(word: u64) -> Option<Self> {
        let (rank, is_for_transfer) = (word as u16, word >> 16 & 1 != 0);
        (word != 0).then_some(Self { rank, is_for_transfer, nanoseconds: word & Self::TIME })
    }
}

/// How a launch takes part in comparing calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Role {
    /// It sends no first signal: all ranks are in the grid, or an earlier launch of the call has.
    Silent,
    /// It sends each rank's first signal to all ranks, and does not end before it has compared all of theirs.
    Compares,
    /// The same, for a direct form that ends without touching anything unless all ranks offer
    /// buffers and one scalar. It leaves the answer in the grid's state.
    Attempts,
    /// It follows an attempt, sends no first signal, and ends at once if the direct form has run.
    FallsBack,
}

/// A launch's part in comparing calls.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Agreement {
    /// Whether it has one.
    pub role: Role,
    /// The number of ranks in the job.
    pub ranks: u64,
    /// The address of a [`Route`] for each rank of the grid and, within that, of the job.
    pub routes: u64,
    /// Of [`DATA_BITS`] each.
    pub signature: [u64; SIGNATURE_WORDS],
}

/// How a rank of the grid exchanges first signals with one of the job, which may be itself.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Route {
    /// The number of the grid's rank.
    pub rank: u64,
    /// The address of the [mailbox](MAILBOX_BYTES) that it writes for that peer, a multiple of a vector.
    pub outbox: u64,
    /// The address of the one that the peer writes for it.
    pub inbox: u64,
    /// The address of the peer's sticky word, or 0 where no direct form can run.
    pub failed: u64,
}

/// Why ranks could not agree on a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dissent {
    /// The peer's first signal did not come within the time-out.
    Silence,
    /// The peer has left without sending it.
    Departure,
    /// The peer's signature is not rank 0's.
    Mismatch,
    /// A direct form had to run, but the peer offers no buffers, or another scalar than rank 0.
    Unfit,
    /// The peer's direct form gave up, so its buffers may have changed while they were read.
    Withdrawal,
}

/// A [`Dissent`], as a [`Status`] that no other wait writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disagreement {
    /// The rank that found it.
    pub rank: u16,
    /// The rank at fault.
    pub peer: u16,
    /// What it found.
    pub dissent: Dissent,
}

impl Disagreement {
    /// The bits above it are 0.
    const MARK: u64 = 1 << 59;

    /// As a kernel reports it.
    #[inline(always)]
    pub fn status(self) -> Status {
        let Self { rank, peer, dissent } = self;
        Status(Self::MARK | (dissent as u64) << 32 | u64::from(rank) << 16 | u64::from(peer))
    }

    /// The one that `status` holds, if it holds one.
    #[inline]
    pub fn of(Status(word): Status) -> Option<Self> {
        use Dissent::{Departure, Mismatch, Silence, Unfit, Withdrawal};
        let all = [Silence, Departure, Mismatch, Unfit, Withdrawal];
        let dissent = *all.get((word >> 32) as u8 as usize)?;
        let (rank, peer) = ((word >> 16) as u16, word as u16);
        (word / Self::MARK == 1).then_some(Self { rank, peer, dissent })
    }
}
