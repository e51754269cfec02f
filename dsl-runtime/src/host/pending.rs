//! Calls that are started now and waited for later.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};
use smallvec::SmallVec;

use super::Host;
use super::engine::{Completion, Driver, drive_started};
use super::progress::ProgressThread;
use crate::backend::Lent;
use crate::comm::{Claim, EngineRef, Priority};
use crate::fork::Generation;

/// Calls that are under way, with the buffers that they use. They go on whether or not anyone
/// waits. [`start`](crate::Communicator::start) makes one.
///
/// Dropping it waits for them. Forgetting it leaks the buffers.
#[must_use = "dropping it waits for the calls, and loses their outcome"]
pub struct Pending<T = ()> {
    /// Just one. A `Vec` keeps it in place, and unlike a `Box` may move while pointers lead into it.
    buffers: Vec<T>,
    completion: Arc<Completion>,
    /// Of each communicator that they are on.
    engines: Engines,
    generation: Generation,
}

type Engines = SmallVec<[EngineRef<Host>; 1]>;

/// Calls that have been launched, and are yet to be given the buffers that they use.
pub(super) struct Started(Arc<Completion>, Engines);

impl Started {
    /// Launches what the engines have queued, all or none. The loan lasts until they have all ended.
    pub(super) fn launch(claims: &mut [Claim<Host>], lent: Lent) -> Result<Self, Error> {
        for claim in claims.iter_mut().filter(|claim| claim.executor.progress.is_none()) {
            let engine = claim.engine_ref();
            claim.executor.progress = Some(ProgressThread::spawn(move || {
                engine.borrow(Priority::Background, |engine, is_wanted| {
                    drive_started(engine, Driver::ProgressThread, None, is_wanted);
                });
            })?);
        }
        let completion = Arc::new(Completion::new(claims.len()));
        for engine in claims.iter_mut().map(|claim| &mut **claim) {
            engine.executor.start(&mut engine.member, completion.clone(), &lent);
        }
        Ok(Self(completion, claims.iter().map(Claim::engine_ref).collect()))
    }

    /// `buffers` has one value, which stays in place and untouched until the calls have ended, or is leaked.
    pub(super) fn keeping<T>(self, buffers: Vec<T>) -> Pending<T> {
        Pending { buffers, completion: self.0, engines: self.1, generation: Generation::current() }
    }
}

impl<T> Pending<T> {
    /// Whether the calls have finished. It never waits.
    ///
    /// # Errors
    ///
    /// The failure that has ended them, as for [`Calls`](crate::Calls#errors). It is `Aborted` if
    /// their communicator was dropped first.
    pub fn test(&self) -> Result<bool, Error> {
        self.generation.check()?;
        self.completion.outcome()
    }

    /// The rank whose message a [receive from any rank](crate::RawCall::recv_from_any) has met. If
    /// there are several such receives, it is that of the last to meet one.
    pub fn source(&self) -> Option<usize> {
        self.completion.source().map(Rank::index)
    }

    /// Waits for at most `longest`, and says whether the calls have finished. If not, they go on.
    ///
    /// # Errors
    ///
    /// Those of [`test`](Self::test). `InvalidUsage` means that this thread is in the closure of a
    /// group on their communicator, where they could never end.
    pub fn wait_for(&self, longest: Duration) -> Result<bool, Error> {
        let has_ended = || self.completion.has_ended();
        if has_ended() || self.generation.is_inherited() {
            return self.test();
        }
        if self.engines.iter().any(EngineRef::is_held_by_this_thread) {
            let message = "started calls cannot be waited for inside a group of their communicator";
            return Err(Error::new(ErrorKind::InvalidUsage, message));
        }
        let deadline = Instant::now().checked_add(longest);
        // Doing the work here saves waking another thread, and being woken by it.
        if let [engine] = &self.engines[..] {
            engine.borrow(Priority::Foreground, |engine, is_wanted| {
                drive_started(engine, Driver::Waiter, deadline, || has_ended() || is_wanted());
            });
        }
        if !has_ended() {
            let left = |end: Instant| end.saturating_duration_since(Instant::now());
            self.completion.sleep(deadline.map_or(longest, left));
        }
        self.test()
    }

    /// Waits for the calls, and gives back their buffers. The communicator's time-out bounds that.
    ///
    /// # Errors
    ///
    /// Those of [`wait_for`](Self::wait_for). The buffers are then lost.
    pub fn wait(mut self) -> Result<T, Error> {
        while !self.wait_for(Duration::MAX)? {}
        self.buffers.pop().ok_or_else(|| Error::new(ErrorKind::Internal, "the buffers are gone"))
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        // Whoever drops it does not want the outcome.
        let _ = self.wait_for(Duration::MAX);
        if !self.completion.has_ended() {
            std::mem::forget(std::mem::take(&mut self.buffers));
        }
    }
}

impl<T> std::fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pending").field(&self.test()).finish()
    }
}
