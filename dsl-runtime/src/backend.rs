//! What a communicator needs of the place where its data lives.
//!
//! The public traits are sealed, since the engine trusts the addresses that they give. Their
//! supertraits are private, which also keeps generic code in other crates from calling those.

use std::ops::DerefMut;
use std::sync::Arc;
use std::thread::Thread;

use ringsmith_compiler::{DataType, Error};

use crate::call::{Call, Region, Transfer};
use crate::candidate::{Candidate, Facts};
use crate::element::{Element, ReduceOp, Reduction};
use crate::job::{Member, Refusals};
use crate::policy::{KnownTopology, Machine};

/// Where a communicator's buffers live and its work runs: [`Host`](crate::Host) or
/// [`Cuda`](crate::Cuda). It is sealed.
#[expect(private_bounds, reason = "it is sealed")]
pub trait Backend: sealed::Backend {}

/// A buffer of `T` that calls on backend `B` can read. It is sealed.
#[expect(private_bounds, reason = "it is sealed")]
pub trait Source<B: Backend, T>: sealed::Source<B, T> {}

/// A buffer of `T` that calls on backend `B` can write. It is sealed.
#[expect(private_bounds, reason = "it is sealed")]
pub trait Sink<B: Backend, T>: sealed::Sink<B, T> {}

/// The operator of a call on backend `B`: a [`ReduceOp`], or on GPUs a
/// [`PreMulSumOnDevice`](crate::PreMulSumOnDevice), which is borrowed for `'buf`. It is sealed.
#[expect(private_bounds, reason = "it is sealed")]
pub trait Op<'buf, B: Backend, T>: sealed::Op<'buf, B, T> {}

impl<B: Backend, T: Element> Op<'_, B, T> for ReduceOp<T> {}

impl<'buf, B: Backend, T: Element> sealed::Op<'buf, B, T> for ReduceOp<T> {
    #[inline(always)]
    fn lend(self, _: &B::Place) -> Result<(Reduction, Option<B::Loan<'buf>>), Error> {
        Ok((self.into(), None))
    }
}

/// ```compile_fail,E0624
/// fn address<S: ringsmith::Source<ringsmith::Host, u8>>(buffer: &S) {
///     let _ = buffer.lend(&());
/// }
/// ```
pub(crate) mod sealed {
    use super::{Error, Executor, Reduction, Region};

    pub(crate) trait Backend: Sized + 'static {
        const NAME: &'static str;
        /// Whether sends and receives can have a tag other than 0, and receives any source.
        const HAS_TAGS: bool = false;
        const READS_GPU_MEMORY: bool = false;
        /// What a rank's communicators have in common, and buffers are lent to.
        type Place: Clone + Send + Sync;
        type Executor: Executor<Self>;
        /// Keeps a buffer's [`Region`] usable until its call has been launched.
        type Loan<'a>;
    }

    pub(crate) trait Source<B: Backend, T> {
        fn lend<'a>(&'a self, place: &B::Place) -> Result<(Region, B::Loan<'a>), Error>;
    }

    pub(crate) trait Op<'buf, B: Backend, T> {
        fn lend(self, place: &B::Place) -> Result<(Reduction, Option<B::Loan<'buf>>), Error>;
    }

    pub(crate) trait Sink<B: Backend, T> {
        fn lend_mut<'a>(&'a mut self, place: &B::Place) -> Result<(Region, B::Loan<'a>), Error>;
    }
}

/// What one rank of a communicator uses in its calls. The order is that of dropping: algorithms use
/// the executor, which needs the rank to be there.
pub(crate) struct Engine<B: sealed::Backend, A> {
    pub(crate) algorithms: A,
    pub(crate) executor: B::Executor,
    pub(crate) member: Member,
}

impl<B: sealed::Backend, A> Engine<B, A> {
    /// Has `queue` check and queue a collective call. If that fails or panics, the call still takes its
    /// place in the order, since other ranks may have made it.
    #[inline(always)]
    pub(crate) fn in_order(
        &mut self,
        queue: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        struct Unwinding<'a, B: sealed::Backend, A>(&'a mut Engine<B, A>);
        impl<B: sealed::Backend, A> Drop for Unwinding<'_, B, A> {
            fn drop(&mut self) {
                self.0.refuse(&Error::invalid("a panic interrupted it"));
            }
        }
        let unwinding = Unwinding(self);
        let outcome = queue(unwinding.0);
        std::mem::forget(unwinding);
        outcome.inspect_err(|reason| self.refuse(reason))
    }

    #[cold]
    pub(crate) fn refuse(&mut self, reason: &Error) {
        if self.member.job().check().is_ok() {
            self.executor.set_refusals(self.member.refuse(reason));
        }
    }

    /// Ends a call or a group. Collectives that it has not launched count as refused.
    #[inline(always)]
    pub(crate) fn end_group(&mut self) {
        if self.member.has_untold_refusal() || self.executor.has_queued_collectives() {
            self.tell_refusal();
        }
        self.executor.discard_calls(&self.member);
    }

    #[cold]
    fn tell_refusal(&mut self) {
        // Even after a refusal of its own, since other ranks may have had that one too and gone on.
        if self.executor.has_queued_collectives() {
            self.refuse(&Error::invalid("its group was not launched"));
        }
        self.member.tell_refusal(self.executor.unrecorded_collectives());
    }
}

/// Shows that the buffers of the calls that are queued are on loan. An entry makes one for each launch.
pub(crate) struct Lent(());

impl Lent {
    /// # Safety
    ///
    /// Every region that is queued on the engines that it is launched with must be memory of their
    /// backend, as long as its call implies, and on loan until that call has ended or been discarded.
    #[inline(always)]
    pub(crate) unsafe fn new() -> Self {
        Self(())
    }
}

/// What an executor asks of selection.
pub(crate) trait Algorithms<B: sealed::Backend>: Send {
    /// What runs `call`, given what all ranks are known to have in common.
    fn choose(&mut self, call: &Call, facts: Facts) -> Result<Candidate, Error>;

    /// `call` is about to run as `candidate`. One that repeats an earlier call need not be noted.
    fn note_run(&mut self, call: &Call, candidate: &Candidate);

    /// Whether a call is sure to get the same choice as an earlier one like it.
    fn repeats(&self) -> bool;

    /// Runs a candidate that has no plan. All ranks call this together.
    fn run_native(
        &mut self,
        candidate: &Candidate,
        call: &Call,
        facts: Facts,
        peers: (&mut Member, &mut B::Executor),
    ) -> Result<(), Error>;
}

/// One rank's means of carrying out calls. It queues those of a group, and then launches them.
///
/// An error in queueing leaves the queue as it was.
pub(crate) trait Executor<B: sealed::Backend>: Sized + Send {
    /// All ranks call this together.
    fn open(member: &mut Member, place: &B::Place) -> Result<Self, Error>;

    /// The same on all ranks.
    fn machine(&self) -> Machine;

    /// How the ranks are linked, if it has found that out. It is the same on all ranks.
    fn topology(&self) -> Option<Arc<KnownTopology>> {
        None
    }

    /// Chooses how to run `call`, and queues it.
    fn queue_collective(
        &mut self,
        call: Call,
        member: &Member,
        algorithms: &mut impl Algorithms<B>,
    ) -> Result<(), Error>;

    /// Takes back the `count` collectives that were queued last, when a call that is made of
    /// several has one refused.
    fn unqueue_collectives(&mut self, count: usize);

    fn queue_barrier(&mut self) -> Result<(), Error>;

    /// `parts` has a send and a receive for each rank.
    fn queue_all_to_all_v(
        &mut self,
        data_type: DataType,
        parts: impl Iterator<Item = Transfer>,
    ) -> Result<(), Error>;

    fn queue_transfer(&mut self, transfer: Transfer) -> Result<(), Error>;

    /// Carries out what the engines of a group have queued, and returns the first failure.
    fn launch<A: Algorithms<B>>(
        engines: &mut [impl DerefMut<Target = Engine<B, A>> + Send],
        lent: Lent,
    ) -> Result<(), Error>;

    /// What the collectives that are queued from now on carry in their signatures.
    fn set_refusals(&mut self, refusals: Refusals);

    /// Whether any collective is queued, and will not be launched if its group is given up.
    fn has_queued_collectives(&self) -> bool;

    /// How many have been launched, but are not in the rank's journal yet.
    fn unrecorded_collectives(&self) -> usize {
        0
    }

    /// Waits until all calls have ended, and their receivers have taken all that was sent.
    fn deliver<A: Algorithms<B>>(engine: &mut Engine<B, A>) -> Result<(), Error>;

    /// Forgets what is queued: the loans are about to end.
    fn discard_calls(&mut self, member: &Member);

    /// What selection would choose has changed.
    fn forget_choices(&mut self);

    /// Whether all that was launched has finished.
    fn is_idle(&mut self, member: &mut Member) -> Result<bool, Error>;

    /// The thread to unpark when the engine is put back, if calls need it to go on with them.
    fn progress_thread(&self) -> Option<Thread> {
        None
    }

    /// Whether a call that has returned may still need what selection has chosen or built for it.
    fn has_started_collectives(&self) -> bool {
        false
    }

    /// All ranks call this together, with nothing queued, before they exchange anything through
    /// their members.
    fn prepare_set_up<A: Algorithms<B>>(_: &mut Engine<B, A>) -> Result<(), Error> {
        Ok(())
    }
}
