//! The entries whose calls outlive them or take addresses, each of which vouches for their loan.

use ringsmith_compiler::Error;

use super::engine::HostExecutor;
use super::pending::{Pending, Started};
use super::{Host, HostCommunicator};
use crate::backend::{Executor, Lent};
use crate::comm::Claim;
use crate::{Caller, RawCall};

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
        let kept = &mut buffers[0];
        // SAFETY: the calls can have borrowed only from `buffers`, or for ever. The `Pending` keeps
        // those in place and untouched until the calls have ended, or leaks them.
        let launch = |claims: &mut [Claim<Host>]| Started::launch(claims, unsafe { Lent::new() });
        Ok(self.collect(|caller| calls(caller, kept), launch)?.keeping(buffers))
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
        let claim = self.queue_raw(calls)?;
        // SAFETY: the claim has only these calls, whose buffers the caller lends until they have ended.
        let lent = unsafe { Lent::new() };
        Ok(Started::launch(&mut [claim], lent)?.keeping(vec![()]))
    }

    /// As [`start_raw`](Self::start_raw), for a caller that goes straight on to wait. It saves waking
    /// the communicator's thread, so nothing need move until the calls are waited for.
    ///
    /// Unlike [`call_raw`](Self::call_raw), that wait can be cut into slices, and lets other threads
    /// make calls meanwhile.
    ///
    /// # Safety
    ///
    /// As for `start_raw`.
    ///
    /// # Errors
    ///
    /// As for `start_raw`.
    pub unsafe fn start_raw_lazily(&self, calls: &[RawCall<'_>]) -> Result<Pending, Error> {
        let mut claim = self.queue_raw(calls)?;
        // SAFETY: the claim has only these calls, whose buffers the caller lends until they have ended.
        let started = Started::launch(std::slice::from_mut(&mut claim), unsafe { Lent::new() })?;
        claim.end_quietly();
        Ok(started.keeping(vec![()]))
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
        let claim = self.queue_raw(calls)?;
        // SAFETY: the claim has only these calls, whose buffers the caller lends until it is dropped.
        let lent = unsafe { Lent::new() };
        HostExecutor::launch(&mut [claim], lent)
    }

    fn queue_raw(&self, calls: &[RawCall<'_>]) -> Result<Claim<Host>, Error> {
        let mut claim = self.claim()?;
        calls.iter().try_for_each(|call| call.queue(&mut claim)).inspect_err(|reason| {
            // A collective that comes after a refused transfer is not made either.
            if !claim.member.has_untold_refusal() && calls.iter().any(RawCall::is_collective) {
                claim.refuse(reason);
            }
        })?;
        Ok(claim)
    }
}
