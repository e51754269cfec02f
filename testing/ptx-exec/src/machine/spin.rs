//! Recognises spinning threads, so that they can be parked until memory changes.
//!
//! Parking is only scheduling: a thread parked by mistake runs again once nothing else can.

use rustc_hash::FxHashMap;

use super::residency::BlockSlot;
use crate::memory::{CELL, Memory};
use crate::ptx::Space;

/// A strong read, and what it got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Poll {
    pub line: u32,
    pub space: Space,
    pub address: u64,
    pub size: u64,
    pub value: u64,
}

/// Who, outside the executor, writes memory that kernels can poll.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Writer {
    Process,
    Host,
}

impl Poll {
    /// Who has changed the value without the executor being told, if anyone has.
    pub(super) fn external_writer(&self, memory: &mut Memory) -> Option<Writer> {
        if self.space != Space::Global {
            return None;
        }
        let (allocation, offset) = memory.find(self.address, self.size).ok()?;
        let contents = &allocation.storage.contents;
        let changed = contents.is_external()
            && (contents.read(offset, self.size) != Some(self.value.into())
                || allocation.is_orphaned());
        changed.then(|| if contents.is_interprocess() { Writer::Process } else { Writer::Host })
    }
}

/// The reads a thread has made since it last wrote.
#[derive(Default)]
pub(super) struct Spin {
    polls: Vec<Poll>,
    timer_read: bool,
    /// How many reads in a row brought nothing new.
    repeats: usize,
    /// Further repeats that it takes to spin, so that a thread which goes round many words comes to
    /// those that have changed.
    lap: usize,
    /// How many more repeats are let through, when waiting threads are run to reach a time-out.
    patience: u32,
}

impl Spin {
    const MAX_POLLS: usize = 64;
    /// The repeats that make a spin.
    const SPINNING: usize = 2;
    /// Enough to act on the time just read.
    const PATIENCE_AFTER_TIMER: u32 = 8;

    #[inline]
    pub(super) fn reset(&mut self) {
        self.polls.clear();
        self.timer_read = false;
        self.repeats = 0;
        self.lap = 0;
        self.patience = 0;
    }

    pub(super) fn grant(&mut self, patience: u32) {
        self.patience = patience;
    }

    pub(super) fn patience(&self) -> u32 {
        self.patience
    }

    pub(super) fn polls(&self) -> &[Poll] {
        &self.polls
    }

    /// What this read got last time, if the thread is only polling its way to a time-out.
    pub(super) fn idle_repeat(&self, line: u32, address: u64) -> Option<u64> {
        if self.patience == 0 || self.repeats < Self::SPINNING {
            return None;
        }
        self.polls
            .iter()
            .rfind(|poll| (poll.line, poll.address) == (line, address))
            .map(|poll| poll.value)
    }

    pub(super) fn note_poll(&mut self, poll: Poll) {
        if self.polls.contains(&poll) {
            return self.note_repeat();
        }
        if self.polls.len() == Self::MAX_POLLS {
            self.polls.remove(0);
        }
        self.polls.push(poll);
        self.repeats = 0;
    }

    /// Time stands still while any thread can run, so reading it again brings nothing new either.
    pub(super) fn note_timer(&mut self) {
        self.patience = self.patience.min(Self::PATIENCE_AFTER_TIMER);
        if std::mem::replace(&mut self.timer_read, true) {
            self.note_repeat();
        }
    }

    pub(super) fn note_repeat(&mut self) {
        self.repeats += 1;
        self.patience = self.patience.saturating_sub(1);
    }

    #[inline]
    pub(super) fn is_spinning(&self) -> bool {
        self.patience == 0 && self.repeats >= Self::SPINNING + self.lap
    }

    /// Forgets the reads that would now get something else, and says whether there were any.
    pub(super) fn forget_outdated(&mut self, mut is_current: impl FnMut(&Poll) -> bool) -> bool {
        let before = self.polls.len();
        self.polls.retain(&mut is_current);
        let outdated = self.polls.len() < before;
        if outdated {
            (self.repeats, self.lap) = (0, self.polls.len());
        } else {
            self.lap = 0;
        }
        outdated
    }
}

/// Parked threads, by the cells they poll. An entry may be outdated, which costs a needless wake.
#[derive(Default)]
pub(super) struct Watchers {
    by_cell: FxHashMap<u64, Vec<(BlockSlot, usize)>>,
    woken: Vec<(BlockSlot, usize)>,
}

impl Watchers {
    pub(super) fn watch(&mut self, address: u64, block: BlockSlot, thread: usize) {
        let watchers = self.by_cell.entry(address / CELL).or_default();
        if watchers.last() != Some(&(block, thread)) {
            watchers.push((block, thread));
        }
    }

    pub(super) fn notify(&mut self, address: u64) {
        self.woken.extend(self.by_cell.remove(&(address / CELL)).into_iter().flatten());
    }

    pub(super) fn take_woken(&mut self) -> impl Iterator<Item = (BlockSlot, usize)> {
        self.woken.drain(..)
    }

    pub(super) fn clear(&mut self) {
        self.by_cell.clear();
        self.woken.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_goes_round_many_words_comes_to_a_changed_one_before_it_parks() {
        let poll =
            |word, value| Poll { line: 1, space: Space::Global, address: 8 * word, size: 8, value };
        let mut spin = Spin::default();
        let mut parks_after = |word, value, changed: &[u64]| {
            spin.note_poll(poll(word, value));
            spin.is_spinning()
                && !spin.forget_outdated(|seen| changed.iter().all(|&word| *seen != poll(word, 0)))
        };
        assert_eq!((0..20).cycle().position(|word| parks_after(word, 0, &[])), Some(21));
        let changed = [0, 10];
        let mut round = (0..20).cycle().skip(2).take(100);
        let polls =
            round.position(|word| parks_after(word, changed.contains(&word).into(), &changed));
        assert!(polls.is_some_and(|polls| polls > 18), "{polls:?}");
    }
}
