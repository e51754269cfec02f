//! Communicators whose buffers are in ordinary memory.

use ringsmith_compiler::Error;

use super::engine::HostExecutor;
use super::memory::region;
use super::{Host, HostRegistered};
use crate::backend::sealed;
use crate::call::Region;
use crate::job::Member;
use crate::{Backend, Communicator, Element, Invitation, Sink, Source, UniqueId};

/// A rank whose blocking calls run on the thread that makes them.
///
/// ```
/// use ringsmith::prelude::*;
///
/// let rank = |comm: HostCommunicator| {
///     let mut sum = [comm.rank() as u32];
///     comm.all_reduce_in_place(&mut sum, ReduceOp::Sum).map(|()| sum)
/// };
/// let comms = HostCommunicator::for_threads(3)?;
/// let threads: Vec<_> = comms.into_iter().map(|comm| std::thread::spawn(move || rank(comm))).collect();
/// for thread in threads {
///     assert_eq!(thread.join().unwrap()?, [3]);
/// }
/// # Ok::<(), ringsmith::Error>(())
/// ```
pub type HostCommunicator = Communicator<Host>;

impl HostCommunicator {
    /// All the ranks of a job within this process. Give each a thread, or drive them in groups.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless there are from 1 to 4,096, and `System` if their memory cannot be had.
    pub fn for_threads(ranks: usize) -> Result<Vec<Self>, Error> {
        Self::all_configured_from_env(Self::untuned_for_threads(ranks)?)
    }

    pub(super) fn untuned_for_threads(ranks: usize) -> Result<Vec<Self>, Error> {
        Member::for_threads(ranks, <Host as sealed::Backend>::NAME)?
            .into_iter()
            .map(|member| Self::open(member, ()))
            .collect()
    }

    /// This process's rank of a job that `mpirun`, `srun` or `torchrun` launched.
    ///
    /// # Errors
    ///
    /// Those of [`Invitation::from_env`] and of [`join`](Self::join).
    pub fn from_env() -> Result<Self, Error> {
        Self::join(&Invitation::from_env()?)
    }

    /// Rank `rank` of the `ranks` that have `id`, on one host.
    ///
    /// # Errors
    ///
    /// Those of [`join`](Self::join).
    pub fn from_rank(id: UniqueId, rank: usize, ranks: usize) -> Result<Self, Error> {
        Self::join(&Invitation::new(id, rank, ranks))
    }

    /// Returns once all ranks have joined, as do `from_env` and `from_rank`.
    ///
    /// # Errors
    ///
    /// - `InvalidArgument` for a rank, secret, rail or variable that cannot be used.
    /// - `Mismatch` if ranks differ in their number, release, backend or libfabric.
    /// - `Timeout` if one never comes, and `Remote` if one dies or fails.
    /// - `Unsupported` or `NoDevice` if there are several hosts, and no libfabric or no network.
    /// - `System` if a port, socket or memory cannot be had.
    pub fn join(invitation: &Invitation) -> Result<Self, Error> {
        Self::join_at(invitation, ())
    }

    /// `len` zeros that the other ranks can address. A call whose buffers are all registered, on all
    /// ranks, can run with no copies if they are on one host. All ranks call this together, each with
    /// the length it needs.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if a host's ranks ask for more than it has, `System` if the memory cannot be
    /// had, and whatever has ended the communicator.
    pub fn alloc_registered<T: Element>(&self, len: usize) -> Result<HostRegistered<T>, Error> {
        self.set_up(|member, executor| {
            executor.plans.direct.memory.allocate_registered(member, len)
        })
    }
}

impl Backend for Host {}

impl sealed::Backend for Host {
    const NAME: &'static str = "the host";
    const HAS_TAGS: bool = true;
    type Place = ();
    type Executor = HostExecutor;
    type Loan<'a> = ();
}

macro_rules! buffers {
    ($([$($generics:tt)*] $type:ty),+) => {$(
        impl<T: Element, $($generics)*> Source<Host, T> for $type {}
        impl<T: Element, $($generics)*> Sink<Host, T> for $type {}

        impl<T: Element, $($generics)*> sealed::Source<Host, T> for $type {
            fn lend(&self, (): &()) -> Result<(Region, ()), Error> {
                Ok((region(self.as_ptr().cast_mut(), self.len()), ()))
            }
        }

        impl<T: Element, $($generics)*> sealed::Sink<Host, T> for $type {
            fn lend_mut(&mut self, (): &()) -> Result<(Region, ()), Error> {
                let length = self.len();
                Ok((region(self.as_mut_ptr(), length), ()))
            }
        }
    )+};
}

buffers!([] [T], [] Vec<T>, [const N: usize] [T; N], [] HostRegistered<T>);
