//! Calls that are started now and waited for later, and the raw entry of the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringsmith_compiler::{Error, ErrorKind};
use smallvec::SmallVec;

use super::engine::{Completion, HostExecutor, drive_started};
use super::progress::ProgressThread;
use super::{Host, HostCommunicator};
use crate::backend::Executor;
use crate::comm::{Claim, EngineRef, Priority};
use crate::{Caller, RawCall};

/// Calls that are under way, with the buffers that they use. They go on whether or not anyone
/// waits. [`HostCommunicator::start`] makes one.
///
/// Dropping it waits for them. Forgetting it leaks the buffers.
#[must_use = "dropping it waits for the calls, and loses their outcome"]
pub struct Pending<T = ()> {
    /// Just one. A `Vec` keeps it in place, and unlike a `Box` may move while pointers lead into it.
    buffers: Vec<T>,
    completion: Arc<Completion>,
    /// Of each communicator that they are on.
    engines: Engines,
}

type Engines = SmallVec<[EngineRef<Host>; 1]>;

impl HostCommunicator {
    /// Starts a [group](crate::Calls::group) of calls, and returns at once. The closure makes them
    /// on parts of `buffers`, which [`Pending::wait`] gives back.
    ///
    /// A thread of the communicator carries them out in the meantime. Collectives run in the order
    /// in which they were started or called, and sends and receives go on beside them.
    ///
    /// ```
    /// use ringsmith::prelude::*;
    ///
    /// let ranks = HostCommunicator::for_threads(2)?;
    /// let start = |comm: &HostCommunicator| {
    ///     comm.start(vec![1.0_f32; 1000], |g, buffer| g.all_reduce_in_place(buffer, ReduceOp::Sum))
    /// };
    /// let (first, second) = (start(&ranks[0])?, start(&ranks[1])?);
    /// assert_eq!((first.wait()?[0], second.wait()?[999]), (2.0, 2.0));
    /// # Ok::<(), ringsmith::Error>(())
    /// ```
    ///
    /// The calls cannot borrow anything else that could go away:
    ///
    /// ```compile_fail,E0597
    /// use ringsmith::prelude::*;
    ///
    /// let (comm, local) = (HostCommunicator::for_threads(1).unwrap().remove(0), [1]);
    /// std::mem::forget(comm.start((), |g, ()| g.send(&local, 0)));
    /// ```
    ///
    /// # Errors
    ///
    /// What the closure returns, `InvalidUsage` if the communicator is in use, and `System` if its
    /// thread cannot be had. Then nothing has been started, and `buffers` is dropped.
    pub fn start<T: 'static>(
        &self,
        buffers: T,
        calls: impl for<'buf> FnOnce(&Caller<'_, 'buf, Host>, &'buf mut T) -> Result<(), Error>,
    ) -> Result<Pending<T>, Error> {
        let mut buffers = vec![buffers];
        let lent = &mut buffers[0];
        // SAFETY: the calls can have borrowed only from `buffers`, or for ever. The `Pending` keeps
        // those in place and untouched until the calls have ended, or leaks them.
        let launch = |claims: &mut [Claim<Host>]| unsafe { start_queued(claims) };
        let (completion, engines) = self.collect(|caller| calls(caller, lent), launch)?;
        Ok(Pending { buffers, completion, engines })
    }

    /// Starts `calls` as one group, as [`start`](Self::start) does. Calls on several communicators
    /// need no common group, since each goes on by itself.
    ///
    /// # Safety
    ///
    /// Every buffer must be memory of this process, as long as its call implies, and initialised.
    /// Until the calls have ended, it must stay allocated, nothing else may write it, and if the call
    /// writes it, nothing else may read it. They have ended once the [`Pending`] has given `true`
    /// or any error but `InvalidUsage`, or has been waited for or dropped outside a group's closure.
    ///
    /// Collectives that run after one another on this communicator may share buffers, and so may a
    /// group's sends and receives with its collectives.
    ///
    /// # Errors
    ///
    /// Those with which [`Calls`](crate::Calls#errors) and [`RawCall`] refuse a call, and `System`
    /// if a thread cannot be had. Then none of them has been started.
    pub unsafe fn start_raw(&self, calls: &[RawCall<'_>]) -> Result<Pending, Error> {
        // SAFETY: the caller lends the buffers until the calls have ended.
        let (completion, engines) = unsafe { start_queued(&mut [self.queue_raw(calls)?]) }?;
        Ok(Pending { buffers: vec![()], completion, engines })
    }

    /// Makes `calls` as one group, on this thread, and returns when they have ended.
    ///
    /// # Safety
    ///
    /// The buffers must be as [`start_raw`](Self::start_raw) requires, until this returns.
    ///
    /// # Errors
    ///
    /// Those of [`Calls`](crate::Calls#errors) and of [`RawCall`].
    pub unsafe fn call_raw(&self, calls: &[RawCall<'_>]) -> Result<(), Error> {
        // SAFETY: the caller lends the buffers until the claim is dropped, at the end of this.
        unsafe { HostExecutor::launch(&mut [self.queue_raw(calls)?]) }
    }

    fn queue_raw(&self, calls: &[RawCall<'_>]) -> Result<Claim<Host>, Error> {
        if calls.iter().any(RawCall::has_scalar_on_device) {
            return Err(Error::invalid("the host cannot read a scalar that is on a GPU"));
        }
        let mut claim = self.claim()?;
        calls.iter().try_for_each(|call| call.queue(&mut claim))?;
        Ok(claim)
    }
}

/// Launches what the engines have queued, all or none.
///
/// # Safety
///
/// Every queued region must be as long as its call implies, and on loan until the completion has ended.
unsafe fn start_queued(claims: &mut [Claim<Host>]) -> Result<(Arc<Completion>, Engines), Error> {
    for claim in claims.iter_mut().filter(|claim| claim.executor.progress.is_none()) {
        let engine = claim.engine_ref();
        claim.executor.progress = Some(ProgressThread::spawn(move || {
            engine.borrow(Priority::Background, |engine, is_wanted| {
                drive_started(engine, None, is_wanted);
            });
        })?);
    }
    let completion = Arc::new(Completion::new(claims.len()));
    for engine in claims.iter_mut().map(|claim| &mut **claim) {
        // SAFETY: the completion ends only when every engine has reported to it.
        unsafe { engine.executor.start(&mut engine.member, completion.clone()) };
    }
    Ok((completion, claims.iter().map(Claim::engine_ref).collect()))
}

impl<T> Pending<T> {
    /// Whether the calls have finished. It never waits.
    ///
    /// # Errors
    ///
    /// The failure that has ended them, as for [`Calls`](crate::Calls#errors). It is `Aborted` if
    /// their communicator was dropped first.
    pub fn test(&self) -> Result<bool, Error> {
        self.completion.outcome()
    }

    /// Waits for at most `longest`, and says whether the calls have finished. If not, they go on.
    ///
    /// # Errors
    ///
    /// Those of [`test`](Self::test). `InvalidUsage` means that this thread is in the closure of a
    /// group on their communicator, where they could never end.
    pub fn wait_for(&self, longest: Duration) -> Result<bool, Error> {
        let has_ended = || self.completion.has_ended();
        if has_ended() {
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
                drive_started(engine, deadline, || has_ended() || is_wanted());
            });
        }
        let left = deadline.map_or(longest, |end| end.saturating_duration_since(Instant::now()));
        self.completion.sleep(left);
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
