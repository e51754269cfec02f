//! A rank's calls that have yet to finish, and the last few that have.
//!
//! Checking a call and choosing its algorithm takes as long as a small call itself. So one that is
//! like a recent one takes over that one's entry, and changes only the addresses.

use std::collections::VecDeque;
use std::ops::Range;

use super::collective::CollectiveCall;
use crate::job::{Operation, Signature};

const RECENT_CALLS: usize = 4;

pub(super) struct Queued {
    pub(super) signature: Signature,
    pub(super) work: Work,
}

#[allow(clippy::large_enum_variant, reason = "a box would allocate for every call")]
pub(super) enum Work {
    Collective(CollectiveCall),
    Barrier,
    /// Which of the engine's `parts` are its own.
    AllToAllV(Range<usize>),
}

impl Queued {
    pub(super) fn barrier() -> Self {
        Self { signature: Signature::new(Operation::Barrier, 0, false), work: Work::Barrier }
    }
}

pub(super) struct Queue {
    waiting: VecDeque<Box<Queued>>,
    /// Those that can be repeated are first, newest first.
    finished: VecDeque<Box<Queued>>,
}

impl Queue {
    pub(super) fn new() -> Self {
        let finished = (0..RECENT_CALLS).map(|_| Box::new(Queued::barrier())).collect();
        Self { waiting: VecDeque::new(), finished }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Queued> {
        self.waiting.iter().map(Box::as_ref)
    }

    #[inline]
    pub(super) fn front(&self) -> Option<&Queued> {
        self.waiting.front().map(Box::as_ref)
    }

    #[inline]
    pub(super) fn front_mut(&mut self) -> Option<&mut Queued> {
        self.waiting.front_mut().map(Box::as_mut)
    }

    pub(super) fn push(&mut self, call: Queued) {
        let entry = match self.finished.pop_back() {
            Some(mut entry) => {
                *entry = call;
                entry
            }
            None => Box::new(call),
        };
        self.waiting.push_back(entry);
    }

    /// Queues a recent call again, if `adapt` can make one into the new call.
    #[inline(always)]
    pub(super) fn repeat(&mut self, mut adapt: impl FnMut(&mut CollectiveCall) -> bool) -> bool {
        for at in 0..self.finished.len().min(RECENT_CALLS) {
            if let Work::Collective(call) = &mut self.finished[at].work
                && adapt(call)
            {
                let entry =
                    if at == 0 { self.finished.pop_front() } else { self.finished.remove(at) };
                return entry.map(|entry| self.waiting.push_back(entry)).is_some();
            }
        }
        false
    }

    /// Returns whether there was one.
    #[inline]
    pub(super) fn finish_front(&mut self) -> bool {
        let Some(mut entry) = self.waiting.pop_front() else { return false };
        if matches!(&entry.work, Work::Collective(call) if call.is_repeatable) {
            self.finished.push_front(entry);
        } else {
            entry.work = Work::Barrier;
            self.finished.push_back(entry);
        }
        true
    }

    pub(super) fn drop_last(&mut self, count: usize) {
        self.waiting.truncate(self.waiting.len() - count);
    }

    /// After this, no earlier choice of an algorithm is used again.
    pub(super) fn forget_finished(&mut self) {
        self.finished.iter_mut().for_each(|entry| entry.work = Work::Barrier);
    }
}
