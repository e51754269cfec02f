//! A rank's calls that have yet to finish, and the last few that have.
//!
//! Checking a call and choosing its algorithm takes as long as a small call itself. So one that is
//! like a recent one takes over that one's entry, and changes only the addresses.

use std::collections::VecDeque;

use super::collective::CollectiveCall;
use crate::backend::Lent;
use crate::call::Call;
use crate::job::{Operation, Refusals, Signature};
use crate::shared::Arena;

const RECENT_CALLS: usize = 4;

pub(super) struct Queued {
    pub(super) signature: Signature,
    pub(super) work: Work,
}

#[allow(clippy::large_enum_variant, reason = "a box would allocate for every call")]
pub(super) enum Work {
    Collective(CollectiveCall),
    Barrier,
    /// It has this many sends and receives.
    AllToAllV {
        parts: usize,
    },
}

impl Queued {
    /// Ranks do nothing but agree on `operation`.
    pub(super) fn barrier(operation: Operation) -> Self {
        Self { signature: Signature::new(operation, 0, false), work: Work::Barrier }
    }
}

pub(super) struct Queue {
    waiting: VecDeque<Box<Queued>>,
    /// How many of the first have been launched.
    launched: usize,
    /// How many have ever finished.
    finished: u64,
    /// Those that can be repeated are first, newest first.
    recent: VecDeque<Box<Queued>>,
    /// For the input of a call that is in place on this rank, but not on all.
    staging: Arena,
    /// What the next call carries.
    pub(super) refusals: Refusals,
}

impl Queue {
    pub(super) fn new() -> Self {
        let unused = |_| Box::new(Queued::barrier(Operation::Barrier));
        let recent = (0..RECENT_CALLS).map(unused).collect();
        Self {
            waiting: VecDeque::new(),
            launched: 0,
            finished: 0,
            recent,
            staging: Arena::default(),
            refusals: Refusals::default(),
        }
    }

    #[inline]
    pub(super) fn finished(&self) -> u64 {
        self.finished
    }

    /// Puts the buffers of the calls that are only queued on loan, until each leaves the queue.
    #[inline(always)]
    pub(super) fn lend(&mut self, lent: &Lent) {
        for at in self.launched..self.waiting.len() {
            if let Work::Collective(call) = &mut self.waiting[at].work {
                call.arguments.launch(lent);
            }
        }
    }

    /// Launches the calls that are only queued. Returns how many will have finished with the last
    /// of them, or 0 if there are none.
    #[inline(always)]
    pub(super) fn launch(&mut self) -> u64 {
        let before = std::mem::replace(&mut self.launched, self.waiting.len());
        if self.launched > before { self.finished + self.launched as u64 } else { 0 }
    }

    /// How many have been launched, and have yet to finish.
    pub(super) fn launched(&self) -> usize {
        self.launched
    }

    #[inline(always)]
    pub(super) fn has_unlaunched(&self) -> bool {
        self.waiting.len() > self.launched
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Queued> {
        self.waiting.iter().map(Box::as_ref)
    }

    /// The first that has been launched.
    #[inline]
    pub(super) fn front(&self) -> Option<&Queued> {
        self.waiting.front().filter(|_| self.launched > 0).map(Box::as_ref)
    }

    /// The same, with the memory in which it can stage its input.
    pub(super) fn front_mut(&mut self) -> Option<(&mut Queued, &mut Arena)> {
        let front = self.waiting.front_mut().filter(|_| self.launched > 0)?;
        Some((front, &mut self.staging))
    }

    pub(super) fn push(&mut self, mut call: Queued) {
        call.signature.set_refusals(self.refusals);
        let entry = match self.recent.pop_back() {
            Some(mut entry) => {
                *entry = call;
                entry
            }
            None => Box::new(call),
        };
        self.waiting.push_back(entry);
    }

    /// Queues a recent call again, if one differs from `new` only in its addresses.
    #[inline(always)]
    pub(super) fn repeat(&mut self, new: &Call, tokens: Option<[u64; 2]>) -> bool {
        for at in 0..self.recent.len().min(RECENT_CALLS) {
            if let Work::Collective(call) = &mut self.recent[at].work
                && call.adapt(new, tokens)
            {
                self.recent[at].signature.set_refusals(self.refusals);
                let entry = if at == 0 { self.recent.pop_front() } else { self.recent.remove(at) };
                return entry.map(|entry| self.waiting.push_back(entry)).is_some();
            }
        }
        false
    }

    /// The first that has been launched has ended.
    #[inline]
    pub(super) fn finish_front(&mut self) {
        let Some(entry) = self.waiting.pop_front() else { return };
        (self.launched, self.finished) = (self.launched - 1, self.finished + 1);
        self.recycle(entry);
    }

    #[inline]
    fn recycle(&mut self, mut entry: Box<Queued>) {
        if let Work::Collective(call) = &mut entry.work
            && let Some(staging) = call.arguments.end()
        {
            self.staging = staging;
        }
        if matches!(&entry.work, Work::Collective(call) if call.is_repeatable) {
            self.recent.push_front(entry);
        } else {
            entry.work = Work::Barrier;
            self.recent.push_back(entry);
        }
    }

    /// Forgets those that have not been launched.
    #[inline]
    pub(super) fn discard(&mut self) {
        while self.has_unlaunched()
            && let Some(entry) = self.waiting.pop_back()
        {
            self.recycle(entry);
        }
    }

    /// Forgets them all.
    pub(super) fn abandon(&mut self) {
        self.launched = 0;
        self.discard();
    }

    pub(super) fn drop_last(&mut self, count: usize) {
        self.waiting.truncate(self.waiting.len() - count);
    }

    /// After this, no earlier choice of an algorithm is used again.
    pub(super) fn forget_finished(&mut self) {
        self.recent.iter_mut().for_each(|entry| entry.work = Work::Barrier);
    }
}
