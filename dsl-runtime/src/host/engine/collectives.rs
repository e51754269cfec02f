//! Takes launched collectives through agreement and execution, one at a time.

use ringsmith_compiler::{Error, Lowering};

use super::queue::{Queued, Work};
use super::{HostExecutor, Owner, launched_plan};
use crate::backend::Algorithms;
use crate::call::Call;
use crate::host::Host;
use crate::host::memory::Signals;
use crate::job::{Exposure, Member, Signature, Track};
use crate::sync::spin;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Idle,
    /// This rank has announced the call.
    Agreeing,
    Running,
}

impl HostExecutor {
    /// Goes as far as it can without waiting, and returns whether anything moved.
    #[inline(always)]
    pub(super) fn poll_collectives(
        &mut self,
        member: &mut Member,
        algorithms: &mut impl Algorithms<Host>,
    ) -> Result<bool, Error> {
        let mut has_moved = false;
        // A small call goes through all the phases in one turn.
        while self.queue.front().is_some() {
            if self.phase == Phase::Idle {
                member.job().check()?;
                (self.phase, has_moved) = (Phase::Agreeing, true);
                self.announce(member)?;
                // After the announcement, which peers may be waiting for.
                if let Some(Queued { signature, .. }) = self.queue.front() {
                    member.record_collective(signature, Track::Collectives);
                }
            }
            while self.phase == Phase::Agreeing {
                if !self.hears_all(member) {
                    return Ok(has_moved);
                }
                has_moved = true;
                self.begin(member, algorithms)?;
            }
            if let Some(call) = launched_plan(&self.queue) {
                let round = self.plans.poll(member, &call)?;
                if round.stall.is_some() {
                    self.stall = round.stall;
                    return Ok(has_moved | round.moved);
                }
            } else if self.submissions.parts > 0 {
                break;
            }
            self.queue.finish_front();
            member.finish_call();
            member.record_end();
            (self.phase, has_moved) = (Phase::Idle, true);
        }
        Ok(has_moved)
    }

    /// Whether all ranks announce the first call within a brief spin.
    #[inline(always)]
    fn hears_all(&self, member: &mut Member) -> bool {
        let lowering = launched_plan(&self.queue).map(|call| call.lowering());
        spin(member.brief_spins(), || {
            if lowering == Some(Lowering::Packets) {
                self.plans.direct.prefetch();
            }
            member.has_heard_all()
        })
    }

    /// Tells the other ranks of the first call.
    #[inline(always)]
    fn announce(&mut self, member: &mut Member) -> Result<(), Error> {
        let Some(Queued { signature, work }) = self.queue.front() else { return Ok(()) };
        let mut exposure = Exposure::default();
        if let Work::Collective(call) = work {
            exposure = call.exposure();
            if let Some(call) = launched_plan(&self.queue) {
                self.plans.offer(member, &call)?;
            }
        }
        member.announce(signature, exposure);
        Ok(())
    }

    /// All ranks have announced the first call.
    #[inline(always)]
    fn begin(
        &mut self,
        member: &mut Member,
        algorithms: &mut impl Algorithms<Host>,
    ) -> Result<(), Error> {
        let Some(Queued { signature, work }) = self.queue.front() else { return Ok(()) };
        let is_alike = member.all_agree(signature)
            && !matches!(work, Work::Collective(call) if !call.has_scalar_of_all(member));
        if !is_alike {
            return self.reconcile(member, algorithms);
        }
        self.run(member, algorithms)
    }

    /// The ranks' announcements differ. Unless that is a mismatch, all announce what they have in common.
    #[cold]
    fn reconcile(
        &mut self,
        member: &mut Member,
        algorithms: &mut impl Algorithms<Host>,
    ) -> Result<(), Error> {
        member.check_agreement(Signature::is_same_call)?;
        if let Some((Queued { signature, work: Work::Collective(call) }, staging)) =
            self.queue.front_mut()
            && call.reconcile(member, signature, algorithms, staging)?
        {
            self.plans.direct.memory.conceal();
            let refusals = signature.refusals();
            *signature = call.signature();
            signature.set_refusals(refusals);
            return self.announce(member);
        }
        member.check_agreement(Signature::eq)?;
        self.run(member, algorithms)
    }

    /// All ranks agree on the first call.
    #[inline(always)]
    fn run(
        &mut self,
        member: &mut Member,
        algorithms: &mut impl Algorithms<Host>,
    ) -> Result<(), Error> {
        let Some(Queued { signature, work }) = self.queue.front() else { return Ok(()) };
        self.phase = Phase::Running;
        member.record_agreement(signature);
        tracing::trace!(rank = member.rank().0, call = %signature, "starting");
        let call = match work {
            Work::Collective(call) => call,
            Work::Barrier => return Ok(()),
            &Work::AllToAllV { parts } => {
                self.submissions.parts = parts;
                let done = |owner: Owner| self.submissions.note_transferred(owner);
                return self.transfers.post_parts(member, parts, done);
            }
        };
        if !call.has_run.replace(true) {
            algorithms.note_run(&call.arguments, &call.candidate);
        }
        if let Some(call) = launched_plan(&self.queue) {
            return self.plans.start(member, &call);
        }
        let (facts, candidate, call) =
            (call.facts(), call.candidate.clone(), Call::clone(&call.arguments));
        if self.signals.is_none() && member.job().remote().is_none() {
            self.signals = Some(Signals::new(member)?);
        }
        algorithms.run_native(&candidate, &call, facts, (member, self))
    }
}
