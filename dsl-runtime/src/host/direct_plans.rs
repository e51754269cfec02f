//! One rank's runs of direct forms.

use ringsmith_compiler::Error;

use super::Round;
use super::direct::DirectRank;
use super::memory::{Arithmetic, DirectMemory, PlanCall};
use crate::failure::Waiting;
use crate::job::Member;

pub(super) struct DirectPlans {
    rank: DirectRank,
    pub(super) memory: DirectMemory,
}

impl DirectPlans {
    /// All ranks call this together.
    pub(super) fn new(member: &mut Member) -> Result<Self, Error> {
        let memory = DirectMemory::new(member)?;
        Ok(Self { rank: DirectRank::new(member.rank(), memory.exchange().clone()), memory })
    }

    #[inline]
    pub(super) fn offer(
        &mut self,
        member: &Member,
        call: &PlanCall<'_>,
        arithmetic: &Arithmetic,
    ) -> Result<(), Error> {
        let number = member.latest_call() + 1;
        self.rank.load(
            call.plan(),
            call.lowering(),
            call.is_copied(),
            call.share_bytes(),
            number,
        )?;
        // All ranks announced the last call, so they have finished the one before it.
        self.rank.send_early(&mut self.memory.offer(call, number), arithmetic)
    }

    /// This rank is about to look for the other ranks' announcements of a call with packets.
    #[inline]
    pub(super) fn prefetch(&self) {
        self.rank.prefetch();
    }

    #[inline]
    pub(super) fn start(&mut self, member: &mut Member, call: &PlanCall<'_>) -> Result<(), Error> {
        self.memory.start(member, call, self.rank.scratch_bytes())?;
        self.rank.start();
        self.rank.prefetch_for_next_call();
        Ok(())
    }

    /// `call` is the one that was offered and started.
    #[inline]
    pub(super) fn poll(
        &mut self,
        member: &Member,
        call: &PlanCall<'_>,
        arithmetic: &Arithmetic,
    ) -> Result<Round, Error> {
        let mut access = self.memory.access(call, self.rank.number())?;
        let (moved, stall) = self.rank.advance(&mut access, arithmetic, &member.sleeper)?;
        drop(access);
        if stall.is_none() {
            self.memory.finish()?;
        }
        Ok(Round { moved, stall: stall.map(Waiting::Direct) })
    }
}
