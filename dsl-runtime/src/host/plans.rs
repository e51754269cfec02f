//! Hands a plan to the method that runs it.

use ringsmith_compiler::{Error, Lowering};

use super::Round;
use super::direct_plans::DirectPlans;
use super::fifo_plans::FifoPlans;
use super::memory::{Arithmetic, PlanCall};
use crate::ReduceOp;
use crate::job::Member;

/// A call is offered, started, and polled until it has finished. Nothing here blocks but `open`.
pub(super) struct Plans {
    pub(super) fifos: FifoPlans,
    pub(super) direct: DirectPlans,
    /// Of the call that was last offered.
    arithmetic: Arithmetic,
}

impl Plans {
    /// All ranks call this together.
    pub(super) fn open(member: &mut Member) -> Result<Self, Error> {
        Ok(Self {
            fifos: FifoPlans::new(member),
            direct: DirectPlans::new(member)?,
            arithmetic: Arithmetic::new(ReduceOp::<u8>::Sum.into())?,
        })
    }

    /// This rank is about to announce `call`. Until all agree, it writes no buffer of any rank.
    #[inline(always)]
    pub(super) fn offer(&mut self, member: &Member, call: &PlanCall<'_>) -> Result<(), Error> {
        self.arithmetic.set(call.reduction(), call.plan().precision())?;
        if call.lowering() == Lowering::Fifo {
            return Ok(());
        }
        self.direct.offer(member, call, &self.arithmetic)
    }

    /// All ranks have agreed on the call that was offered.
    #[inline(always)]
    pub(super) fn start(&mut self, member: &mut Member, call: &PlanCall<'_>) -> Result<(), Error> {
        match call.lowering() == Lowering::Fifo {
            true => self.fifos.start(member, call),
            false => self.direct.start(member, call),
        }
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, member: &Member, call: &PlanCall<'_>) -> Result<Round, Error> {
        match call.lowering() == Lowering::Fifo {
            true => Ok(self.fifos.poll(member, call, &self.arithmetic)),
            false => self.direct.poll(member, call, &self.arithmetic),
        }
    }
}
