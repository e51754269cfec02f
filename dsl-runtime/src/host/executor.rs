//! Hands each kind of call to the part of the host backend that runs it.

use ringsmith_compiler::{Error, Lowering};

use super::arithmetic::Arithmetic;
use super::direct_plans::DirectPlans;
use super::fifo_plans::FifoPlans;
use super::memory::Memory;
use super::messages::Messages;
use super::regions::{pointer, region};
use super::signals::Signals;
use crate::ReduceOp;
use crate::call::{Region, Transfer};
use crate::job::{Cluster, Member};
use crate::policy::Machine;
use crate::stepping::{PlanCall, Progress, Stepper};

pub(crate) struct HostExecutor {
    fifos: FifoPlans,
    pub(super) direct: DirectPlans,
    /// Of the plan that was last offered.
    arithmetic: Arithmetic,
    messages: Messages,
    pub(super) signals: Signals,
    staging: Option<Memory>,
    cores: usize,
    cluster: Option<Cluster>,
}

impl Stepper<()> for HostExecutor {
    fn open(member: &mut Member, (): &()) -> Result<Self, Error> {
        Ok(Self {
            fifos: FifoPlans::new(member),
            direct: DirectPlans::new(member)?,
            arithmetic: Arithmetic::new(ReduceOp::<u8>::Sum.into(), member.ranks())?,
            messages: Messages::new(member),
            signals: Signals::new(member)?,
            staging: None,
            cores: member.cores(),
            cluster: member.job().cluster(),
        })
    }

    fn machine(&self) -> Machine {
        Machine::Host {
            cores: self.cores,
            has_kernel_copies: self.direct.has_kernel_copies(),
            cluster: self.cluster,
        }
    }

    #[inline]
    fn expose(&self, region: Region) -> Option<u64> {
        self.direct.expose(region)
    }

    fn withdraw(&mut self) {
        self.direct.withdraw();
    }

    unsafe fn stage(&mut self, source: Region) -> Result<Region, Error> {
        let copy = Memory::reserve(&mut self.staging, source.bytes.max(1))?;
        // SAFETY: the source is on loan, and the copy is this executor's own and as long.
        unsafe { copy.copy_from_nonoverlapping(pointer(source).cast(), source.bytes) };
        Ok(region(copy, source.bytes))
    }

    #[inline]
    unsafe fn offer_plan(&mut self, member: &Member, call: &PlanCall<'_>) -> Result<(), Error> {
        self.arithmetic.set(call.reduction)?;
        match call.lowering {
            Lowering::Fifo => {
                self.direct.retract();
                Ok(())
            }
            // SAFETY: the caller vouches for the regions.
            _ => unsafe { self.direct.offer(member, call, &self.arithmetic) },
        }
    }

    #[inline]
    fn expect_packets(&self) {
        self.direct.prefetch();
    }

    #[inline]
    unsafe fn start_plan(&mut self, member: &mut Member, call: &PlanCall<'_>) -> Result<(), Error> {
        match call.lowering {
            Lowering::Fifo => self.fifos.start(member, call),
            _ => self.direct.start(member, call),
        }
    }

    #[inline]
    unsafe fn poll_plan(
        &mut self,
        member: &mut Member,
        call: &PlanCall<'_>,
    ) -> Result<Progress, Error> {
        // SAFETY: the caller vouches for the call and its regions.
        unsafe {
            match call.lowering {
                Lowering::Fifo => Ok(self.fifos.poll(member, call, &self.arithmetic)),
                _ => self.direct.poll(member, call, &self.arithmetic),
            }
        }
    }

    unsafe fn poll_transfers(
        &mut self,
        member: &mut Member,
        transfers: &mut [Transfer],
    ) -> Result<Progress, Error> {
        // SAFETY: the caller vouches for the regions.
        unsafe { self.messages.advance(member, transfers) }
    }

    fn poll_barrier(&mut self, _: &mut Member) -> Result<Progress, Error> {
        Ok(Progress::Done)
    }

    fn is_idle(&mut self, _: &mut Member) -> Result<bool, Error> {
        Ok(true)
    }
}
