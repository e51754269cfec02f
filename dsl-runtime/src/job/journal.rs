//! A rank's last calls and its refusals, which it keeps where others can read them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use rustix::time::ClockId;

use super::signature::{Refusals, Signature, WORDS};
use super::wire::{load_bytes, store_bytes};

const ENTRIES: usize = 16;
pub(super) const MAX_REASON_BYTES: usize = 256;

/// The time since the host started, to a few milliseconds. A precise one would cost a call too much.
#[inline(always)]
pub(crate) fn uptime() -> Duration {
    let now = rustix::time::clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// One thread at a time writes it. A reader that races with that may get parts of two entries.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Journal {
    /// How many collective calls it has made, and its refusals before the last of those.
    made: AtomicU64,
    refusals_then: AtomicU64,
    /// How many entries it has ever had.
    length: AtomicU64,
    entries: [Slot; ENTRIES],
    /// All its refusals, how many collective calls come before the last, and why it refused that.
    refusals: AtomicU64,
    refused_after: AtomicU64,
    reason: [AtomicU8; MAX_REASON_BYTES],
}

#[derive(Debug)]
#[repr(C)]
struct Slot {
    number: AtomicU64,
    milliseconds: AtomicU64,
    signature: [AtomicU64; WORDS],
}

pub(super) struct Entry {
    /// Among the collective calls that its rank has made, from 1.
    pub(super) number: Option<u64>,
    /// An [`uptime`].
    pub(super) made_at: Duration,
    pub(super) signature: Signature,
}

impl Journal {
    #[inline(always)]
    pub(super) fn record_collective(&self, signature: &Signature) {
        let number = self.made.load(Relaxed) + 1;
        self.refusals_then.store(signature.refusals().word(), Relaxed);
        self.made.store(number, Release);
        self.write(number, signature);
    }

    /// For a call that has no place among the collective ones.
    #[inline(always)]
    pub(super) fn record(&self, signature: &Signature) {
        self.write(0, signature);
    }

    #[inline(always)]
    fn write(&self, number: u64, signature: &Signature) {
        let (length, now) = (self.length.load(Relaxed), uptime());
        let slot = &self.entries[length as usize % ENTRIES];
        slot.number.store(number, Relaxed);
        slot.milliseconds.store(now.as_millis() as u64, Relaxed);
        slot.signature.iter().zip(signature.0).for_each(|(word, value)| word.store(value, Relaxed));
        self.length.store(length + 1, Release);
    }

    pub(super) fn made(&self) -> u64 {
        self.made.load(Acquire)
    }

    /// Oldest first.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        let length = self.length.load(Acquire);
        (length.saturating_sub(ENTRIES as u64)..length).map(|at| {
            let Slot { number, milliseconds, signature } = &self.entries[at as usize % ENTRIES];
            Entry {
                number: Some(number.load(Relaxed)).filter(|&number| number != 0),
                made_at: Duration::from_millis(milliseconds.load(Relaxed)),
                signature: Signature(signature.each_ref().map(|word| word.load(Relaxed))),
            }
        })
    }

    /// A refusal that is not its latest is ignored, since notes from other hosts come in any order.
    pub(super) fn record_refusal(&self, refusals: Refusals, after: u64, reason: &[u8]) {
        if refusals.exceeds(Refusals::from_word(self.refusals.load(Relaxed))) {
            store_bytes(&self.reason, &[reason, &[0]].concat());
            self.refused_after.store(after, Relaxed);
            self.refusals.store(refusals.word(), Release);
        }
    }

    /// Why this rank has refused a call that the rank of `other` has made, if it has.
    pub(super) fn refusal_of_call_by(&self, other: &Self) -> Option<String> {
        // The second of each pair may be newer than the first, which only puts the answer off.
        let (refusals, after) = (self.refusals.load(Acquire), self.refused_after.load(Relaxed));
        let (made, theirs) = (other.made(), other.refusals_then.load(Relaxed));
        let has_missed =
            made > after && Refusals::from_word(refusals).exceeds(Refusals::from_word(theirs));
        has_missed.then(|| self.reason())
    }

    /// Why its rank has last refused a call.
    pub(super) fn reason(&self) -> String {
        let reason = load_bytes(&self.reason, MAX_REASON_BYTES);
        String::from_utf8_lossy(reason.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned()
    }
}
