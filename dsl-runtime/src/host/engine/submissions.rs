//! Which calls were launched together, and who is told when they have all ended.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

/// Whose a send or a receive is.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::host) enum Owner {
    /// Of the call that a thread is blocked in.
    Blocking,
    /// Of the started submission with this number.
    Started(u64),
    /// Of the all-to-all-v that is running.
    AllToAllV,
}

/// What is left of calls that were launched together.
#[derive(Clone, Copy)]
pub(super) struct Submission {
    /// How many collectives the rank will have finished with its last, or 0 if it has none.
    pub(super) after: u64,
    pub(super) transfers: usize,
}

impl Submission {
    #[inline]
    fn is_done(self, finished: u64) -> bool {
        self.transfers == 0 && self.after <= finished
    }
}

struct Started {
    number: u64,
    submission: Submission,
    completion: Arc<Completion>,
}

#[derive(Default)]
pub(super) struct Submissions {
    pub(super) blocking: Option<Submission>,
    /// In order of number.
    started: Vec<Started>,
    next: u64,
    /// The unfinished parts of the all-to-all-v that is running.
    pub(super) parts: usize,
}

impl Submissions {
    #[inline]
    pub(super) fn has_started(&self) -> bool {
        !self.started.is_empty()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.blocking.is_none() && self.started.is_empty()
    }

    /// The owner of what `add_started` is given next.
    pub(super) fn next_started(&self) -> Owner {
        Owner::Started(self.next)
    }

    pub(super) fn add_started(&mut self, submission: Submission, completion: Arc<Completion>) {
        self.started.push(Started { number: self.next, submission, completion });
        self.next += 1;
    }

    pub(super) fn note_transferred(&mut self, owner: Owner) {
        let left = match owner {
            Owner::AllToAllV => Some(&mut self.parts),
            Owner::Blocking => self.blocking.as_mut().map(|blocking| &mut blocking.transfers),
            Owner::Started(number) => {
                let at = self.started.binary_search_by_key(&number, |started| started.number);
                at.ok().map(|at| &mut self.started[at].submission.transfers)
            }
        };
        left.into_iter().for_each(|left| *left -= 1);
    }

    /// A receive of `owner`'s from any rank has met a message of `source`'s.
    pub(super) fn note_source(&self, owner: Owner, source: Rank) {
        let started = self.started.iter().find(|started| owner == Owner::Started(started.number));
        started.inspect(|started| started.completion.lock().source = Some(source));
    }

    /// Ends those that are done, if `may_end`, and returns whether there were any.
    #[inline(always)]
    pub(super) fn retire(&mut self, finished: u64, may_end: impl FnOnce() -> bool) -> bool {
        let is_done = |started: &Started| started.submission.is_done(finished);
        let has_blocking = self.blocking.is_some_and(|blocking| blocking.is_done(finished));
        let has_started = self.started.iter().any(is_done);
        if !((has_blocking || has_started) && may_end()) {
            return false;
        }
        if has_blocking {
            self.blocking = None;
        }
        if has_started {
            self.retire_started(finished);
        }
        true
    }

    #[inline(never)]
    fn retire_started(&mut self, finished: u64) {
        for started in self.started.extract_if(.., |it| it.submission.is_done(finished)) {
            started.completion.report(Ok(()));
        }
    }

    pub(super) fn abandon(&mut self, cause: &Error) {
        (self.blocking, self.parts) = (None, 0);
        self.started.drain(..).for_each(|started| started.completion.report(Err(cause.clone())));
    }
}

/// How started calls have ended, on all the communicators that they are on.
pub(in crate::host) struct Completion {
    has_ended: AtomicBool,
    state: Mutex<State>,
    ended: Condvar,
}

struct State {
    engines_left: usize,
    outcome: Result<(), Error>,
    source: Option<Rank>,
    /// Waking nobody would still take a system call.
    has_sleepers: bool,
}

impl Completion {
    pub(in crate::host) fn new(engines: usize) -> Self {
        let state = Mutex::new(State {
            engines_left: engines,
            outcome: Ok(()),
            source: None,
            has_sleepers: false,
        });
        Self { has_ended: (engines == 0).into(), state, ended: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, outcome: Result<(), Error>) {
        let mut state = self.lock();
        if state.outcome.is_ok() {
            state.outcome = outcome;
        }
        state.engines_left -= 1;
        if state.engines_left == 0 {
            self.has_ended.store(true, Release);
            if state.has_sleepers {
                self.ended.notify_all();
            }
        }
    }

    pub(in crate::host) fn has_ended(&self) -> bool {
        self.has_ended.load(Acquire)
    }

    /// Whether they have ended, or else the first failure, but only once they all have.
    pub(in crate::host) fn outcome(&self) -> Result<bool, Error> {
        if self.has_ended() { self.lock().outcome.clone().map(|()| true) } else { Ok(false) }
    }

    pub(in crate::host) fn source(&self) -> Option<Rank> {
        self.lock().source
    }

    /// Sleeps until they have ended. The engines' time-outs bound that, if `longest` does not.
    pub(in crate::host) fn sleep(&self, longest: Duration) {
        let mut state = self.lock();
        state.has_sleepers = true;
        drop(self.ended.wait_timeout_while(state, longest, |state| state.engines_left > 0));
    }
}
