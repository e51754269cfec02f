//! First signals, by which ranks compare their calls.
//!
//! Every word of a signal has a flag, so none needs a fence. A rank reuses a slot two calls later.
//! By then it has the peer's signal of the call between, so the peer's kernel that read it is over.

use core::mem::offset_of;

use super::failure::{
    CALLS, Kernel, OVERDUE, Sticky, VERDICT, give_up, has_failed, has_left, rank_report,
};
use super::isa::{self, Vector};
use super::wait::{POLLS_PER_CHECK, Timer};
use crate::abi::{Status, VECTOR_BYTES};
use crate::call_abi::{
    Agreement, DATA_BITS, Disagreement, Dissent, MAILBOX_BYTES, RankReport, Role, Route,
    SIGNAL_WORDS, SIGNATURE_WORDS, signal_flag,
};

/// What each call adds to the count, a part from each block that reads it. No grid has more of those.
const WHOLE_CALL: u64 = 1 << 16;
const DATA: u64 = (1 << DATA_BITS) - 1;
/// The vectors of a signal that have its signature, and all of them.
const SIGNATURE: usize = SIGNATURE_WORDS.div_ceil(2);
pub(super) const WHOLE: usize = SIGNAL_WORDS / 2;

/// The words after the signature. All zeros offer nothing.
pub(super) type Offer = [u64; SIGNAL_WORDS - SIGNATURE_WORDS];

/// A kernel that has an [`Agreement`].
pub(super) trait Party: Kernel {
    /// The word at a byte offset of it.
    fn agreement(offset: usize) -> u64;
}

#[inline(always)]
pub(super) fn has_role<K: Party>(role: Role) -> bool {
    constant!(AGREES) != 0 && K::agreement(offset_of!(Agreement, role)) == role as u64
}

#[inline(always)]
fn ranks<K: Party>() -> u32 {
    K::agreement(offset_of!(Agreement, ranks)) as u32
}

/// The address of the [`Route`] from the block's rank to `peer`.
#[inline(always)]
pub(super) fn route<K: Party>(peer: u32) -> u64 {
    let index = read_u32!("%ctaid.z") * ranks::<K>() + peer;
    K::agreement(offset_of!(Agreement, routes)) + u64::from(index) * size_of::<Route>() as u64
}

/// Whether this launch only stands by for a direct form, and that has run.
#[inline(always)]
pub(super) fn is_spare<K: Party>() -> bool {
    has_role::<K>(Role::FallsBack) && load!("global", watchdog!(K, state) + VERDICT) != 0
}

/// Adds the part of one of each rank's `blocks`, once all its threads have [entered](Call::enter).
/// The count reaches the next whole call only when no block is left to read it.
#[inline(always)]
pub(super) fn count_call<K: Party>(block: u32, blocks: u32) {
    if isa::thread() == 0 {
        let others = u64::from(blocks * read_u32!("%nctaid.z") - 1);
        let part = if block | read_u32!("%ctaid.z") == 0 { WHOLE_CALL - others } else { 1 };
        add_atomically!(watchdog!(K, state) + CALLS, part, "call-count");
    }
}

/// All that a block does which offers nothing, up to its barrier.
#[inline(always)]
#[must_use]
pub(super) fn gave_up_comparing<K: Party>() -> bool {
    if isa::thread() >= ranks::<K>() {
        return false;
    }
    let Some(call) = Call::enter::<K>() else { return true };
    let mut peer = isa::thread();
    while peer < ranks::<K>() {
        call.send::<K>(peer, Offer::default());
        peer += isa::threads();
    }
    let mut peer = isa::thread();
    while peer < ranks::<K>() {
        if call.receive::<K, SIGNATURE>(peer).is_none() {
            return true;
        }
        peer += isa::threads();
    }
    false
}

/// The first vectors of a first signal.
#[derive(Clone, Copy)]
pub(super) struct Signal<const VECTORS: usize>([Vector; VECTORS]);

impl<const VECTORS: usize> Signal<VECTORS> {
    #[inline(always)]
    fn load(slot: u64) -> Self {
        Self(core::array::from_fn(|at| {
            let address = slot + at as u64 * VECTOR_BYTES;
            load_vector!("relaxed.RS_SCOPE.global", address, "call-signal-poll")
        }))
    }

    #[inline(always)]
    fn data(self, word: usize) -> u64 {
        self.0[word / 2][word % 2] & DATA
    }

    #[inline(always)]
    fn signature(self) -> [u64; SIGNATURE_WORDS] {
        core::array::from_fn(|word| self.data(word))
    }

    #[inline(always)]
    fn is_of(self, call: Call) -> bool {
        let stale = |bits, [low, high]: Vector| bits | (low ^ call.flag) | (high ^ call.flag);
        self.0.into_iter().fold(0, stale) <= DATA
    }
}

impl Signal<WHOLE> {
    #[inline(always)]
    pub(super) fn offer(self) -> Offer {
        core::array::from_fn(|word| self.data(SIGNATURE_WORDS + word))
    }
}

#[inline(always)]
fn differ(left: [u64; SIGNATURE_WORDS], right: [u64; SIGNATURE_WORDS]) -> bool {
    (0..SIGNATURE_WORDS).fold(0, |bits, word| bits | (left[word] ^ right[word])) != 0
}

#[inline(always)]
pub(super) fn blame<K: Party>(peer: u32, dissent: Dissent) -> Status {
    Disagreement { rank: K::rank(), peer: peer as u16, dissent }.status()
}

/// What follows from the call's number.
#[derive(Clone, Copy)]
pub(super) struct Call {
    /// Where its slot is in a mailbox.
    slot: u64,
    /// In its place above the data.
    flag: u64,
}

impl Call {
    /// For a thread that has a peer. Gives up if the grid has failed.
    #[inline(always)]
    pub(super) fn enter<K: Party>() -> Option<Self> {
        isa::prefetch(route::<K>(0));
        isa::prefetch(route::<K>(isa::thread()));
        let sticky = Sticky::load::<K>();
        let count = load!("relaxed.gpu.global", watchdog!(K, state) + CALLS, "call-number");
        let number = count / WHOLE_CALL;
        let (slot, flag) = (number % 2 * (MAILBOX_BYTES / 2), signal_flag(number) << DATA_BITS);
        (!sticky.gave_up::<K>()).then_some(Self { slot, flag })
    }

    #[inline(always)]
    pub(super) fn send<K: Party>(self, peer: u32, offer: Offer) {
        let slot = load!("global", route::<K>(peer) + offset_of!(Route, outbox) as u64) + self.slot;
        let word = |word: usize| {
            let data = match word.checked_sub(SIGNATURE_WORDS) {
                None => K::agreement(offset_of!(Agreement, signature) + 8 * word),
                Some(word) => offer[word],
            };
            self.flag | data & DATA
        };
        let words: [u64; SIGNAL_WORDS] = core::array::from_fn(word);
        for at in 0..WHOLE {
            let (address, pair) =
                (slot + at as u64 * VECTOR_BYTES, [words[2 * at], words[2 * at + 1]]);
            store_vector!("relaxed.RS_SCOPE.global", address, pair, "call-signal");
        }
    }

    #[inline(always)]
    fn inbox<K: Party>(self, peer: u32) -> u64 {
        load!("global", route::<K>(peer) + offset_of!(Route, inbox) as u64) + self.slot
    }

    #[inline(always)]
    fn have_begun(self, inboxes: [u64; 2]) -> bool {
        let [one, other] =
            inboxes.map(|slot| load!("relaxed.RS_SCOPE.global", slot, "call-signal-peek"));
        (one ^ self.flag) | (other ^ self.flag) <= DATA
    }

    /// The signals of `peer` and of rank 0, which have one signature; or nothing if it gave up.
    #[inline(always)]
    pub(super) fn receive<K: Party, const VECTORS: usize>(
        self,
        peer: u32,
    ) -> Option<[Signal<VECTORS>; 2]> {
        let inboxes = [self.inbox::<K>(peer), self.inbox::<K>(0)];
        let (mut polls, mut vigil) = (0_u32, Vigil::default());
        let cause = loop {
            // Every block of a direct form waits here, so it polls one word until there is more to read.
            if VECTORS == WHOLE
                && !self.have_begun(inboxes)
                && !polls.wrapping_add(1).is_multiple_of(POLLS_PER_CHECK)
            {
                polls = polls.wrapping_add(1);
                continue;
            }
            let signals @ [theirs, first] = inboxes.map(Signal::<VECTORS>::load);
            let has_both = theirs.is_of(self) & first.is_of(self);
            if has_both && !differ(theirs.signature(), first.signature()) {
                vigil.end::<K>();
                return Some(signals);
            }
            polls = polls.wrapping_add(1);
            if !has_both && !polls.is_multiple_of(POLLS_PER_CHECK) {
                continue;
            }
            // The thread's later peers are looked at too, so that a late one hides no mismatch.
            let suspect = if first.is_of(self) {
                self.first_to_differ::<K>(first.signature(), peer, isa::threads())
            } else {
                None
            };
            if let Some(suspect) = suspect {
                break self.mismatch::<K>(first.signature(), suspect);
            }
            if let Some(cause) = vigil.check::<K>(if theirs.is_of(self) { 0 } else { peer }) {
                break cause;
            }
        };
        give_up::<K>(cause);
        None
    }

    /// Among every `step`th rank from `peer` on whose signal has come.
    #[inline(always)]
    fn first_to_differ<K: Party>(
        self,
        signature: [u64; SIGNATURE_WORDS],
        mut peer: u32,
        step: u32,
    ) -> Option<u32> {
        while peer < ranks::<K>() {
            let signal = Signal::<SIGNATURE>::load(self.inbox::<K>(peer));
            if signal.is_of(self) && differ(signal.signature(), signature) {
                return Some(peer);
            }
            peer += step;
        }
        None
    }

    /// Reports the signatures of rank 0 and of the lowest rank that is known to differ from it.
    #[inline(always)]
    fn mismatch<K: Party>(self, first: [u64; SIGNATURE_WORDS], suspect: u32) -> Status {
        let peer = self.first_to_differ::<K>(first, 1, 1).unwrap_or(suspect);
        let report = |rank: u32, signature: [u64; SIGNATURE_WORDS]| {
            let words = rank_report::<K>(rank) + offset_of!(RankReport, signature) as u64;
            (0..SIGNATURE_WORDS)
                .for_each(|at| store!("relaxed.sys.global", words + 8 * at as u64, signature[at]));
        };
        report(0, first);
        report(peer, Signal::<SIGNATURE>::load(self.inbox::<K>(peer)).signature());
        blame::<K>(peer, Dissent::Mismatch)
    }
}

/// A long wait for first signals.
#[derive(Default)]
struct Vigil {
    timer: Timer,
    /// The late rank, if it had left by the last check.
    deserter: Option<u32>,
    /// What this thread has stored as [`OVERDUE`], or 0.
    noted: u64,
}

impl Vigil {
    /// Why to give up on `late`, if it is time to.
    #[inline(always)]
    fn check<K: Party>(&mut self, late: u32) -> Option<Status> {
        if has_failed::<K>() {
            return Some(Status::RUNNING);
        }
        // What a peer did before it left has long been visible by the second check.
        if self.deserter == Some(late) {
            return Some(blame::<K>(late, Dissent::Departure));
        }
        self.deserter = has_left::<K>(late).then_some(late);
        let (word, silence) = (watchdog!(K, state) + OVERDUE, blame::<K>(late, Dissent::Silence));
        let overdue = load!("relaxed.sys.global", word);
        if overdue != silence.0 && (overdue == 0 || overdue == self.noted) {
            store!("relaxed.sys.global", word, silence.0);
            self.noted = silence.0;
        }
        if self.timer.is_report_due() {
            self.timer.report::<K>(K::rank(), late, false);
        }
        self.timer.has_expired::<K>().then_some(silence)
    }

    #[inline(always)]
    fn end<K: Party>(&self) {
        if self.noted != 0 {
            store!("relaxed.sys.global", watchdog!(K, state) + OVERDUE, 0);
        }
    }
}
