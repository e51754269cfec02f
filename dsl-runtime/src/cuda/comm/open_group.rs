//! A group that is opened and launched with no closure, for calls that borrow nothing.

use ringsmith_compiler::Error;
use smallvec::SmallVec;

use super::{Cuda, CudaCommunicator};
use crate::backend::{Executor, Lent};
use crate::comm::{Claim, Engine};
use crate::cuda::executor::CudaExecutor;

/// Its communicators refuse other calls while it lives. Dropping it discards what is queued.
#[derive(Default)]
pub(in crate::cuda) struct OpenGroup(SmallVec<[Claim<Cuda>; 8]>);

impl OpenGroup {
    pub(in crate::cuda) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// That of `communicator`, on which to queue calls.
    pub(in crate::cuda) fn engine(
        &mut self,
        communicator: &CudaCommunicator,
    ) -> Result<&mut Engine<Cuda>, Error> {
        let is_its = |claim: &Claim<Cuda>| std::ptr::eq(&*claim.executor.job, communicator.job());
        let known = self.0.iter().position(is_its);
        let place = known.unwrap_or(self.0.len());
        if known.is_none() {
            self.0.push(communicator.claim()?);
        }
        Ok(&mut self.0[place])
    }

    /// Drops its calls as if they had never been made. It must stand for all ranks of its job.
    pub(in crate::cuda) fn forget(mut self) {
        for Engine { executor, member, .. } in self.0.iter_mut().map(|claim| &mut **claim) {
            executor.discard_calls(member);
        }
    }

    /// # Safety
    ///
    /// Every queued region must be as long as its call implies, and be that call's alone until its stream
    /// has passed it.
    pub(in crate::cuda) unsafe fn launch(mut self) -> Result<(), Error> {
        // SAFETY: the queues were empty when they were claimed, and the caller vouches for the rest.
        CudaExecutor::launch(&mut self.0[..], unsafe { Lent::new() })
    }
}
