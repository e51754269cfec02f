//! Takes queued calls through agreement and execution. Only here does the executor get their regions.
//!
//! The engine outlives every loan, so no type can say that its regions are usable. The batch that
//! has claimed it vouches for that, once, when it calls [`Stepping::advance`].

use std::time::Duration;

use ringsmith_compiler::{Error, Lowering};

use super::collective::Input;
use super::queue::{Queued, Work};
use super::{Phase, Progress, Stepper, Stepping};
use crate::backend::{Algorithms, sealed};
use crate::job::{Exposure, Member, Signature};
use crate::sync::spin;

impl<S: Stepper<P>, P> Stepping<S, P> {
    /// `idle` is how long nothing has moved, if the thread has just slept. An error ends the job.
    ///
    /// # Safety
    ///
    /// Every queued region must be on loan, and as long as its call implies. It must stay on loan
    /// until this has returned `Done` or an error, or the calls have been discarded.
    pub(super) unsafe fn advance<B: sealed::Backend<Executor = Self>>(
        &mut self,
        member: &mut Member,
        chooser: &mut impl Algorithms<B>,
        idle: Option<Duration>,
    ) -> Result<Progress, Error> {
        let is_overdue = idle.is_some_and(|idle| member.note_idle(idle));
        // SAFETY: the caller vouches for the regions.
        let mut progress = unsafe { self.poll(member, chooser) };
        if member.job().remote().is_some() {
            progress = progress.and_then(|progress| self.poll_network(member, progress));
        }
        let progress = progress.and_then(|progress| match progress {
            Progress::Pending { moved: false, stall } => {
                member.check_worth_waiting(|rank| self.needs(member, rank))?;
                if is_overdue {
                    Err(member.time_out(&self.describe_wait(member, stall)))
                } else {
                    Ok(progress)
                }
            }
            _ => Ok(progress),
        });
        progress.map_err(|error| {
            let cause = member.job().fail(error);
            self.inner.withdraw();
            self.phase = Phase::Idle;
            self.discard(member);
            cause
        })
    }

    /// # Safety
    ///
    /// As for [`advance`](Self::advance).
    #[inline(always)]
    unsafe fn poll<B: sealed::Backend<Executor = Self>>(
        &mut self,
        member: &mut Member,
        chooser: &mut impl Algorithms<B>,
    ) -> Result<Progress, Error> {
        let mut has_moved = false;
        loop {
            let Self { inner: executor, queue, transfers, parts, peers, phase, .. } = self;
            let progress = match (*phase, queue.front()) {
                (Phase::Idle, None) if transfers.is_empty() => return Ok(Progress::Done),
                (Phase::Idle, first) => {
                    member.job().check()?;
                    *phase = first.map_or(Phase::Transferring, |_| Phase::Agreeing);
                    // SAFETY: here and below, the caller of `advance` vouches for the regions.
                    unsafe { self.announce(member) }?;
                    has_moved = true;
                    continue;
                }
                (Phase::Agreeing, first) => {
                    let has_packets = matches!(first, Some(Queued { work: Work::Collective(call), .. })
                        if call.candidate.lowering == Lowering::Packets);
                    let has_heard_all = spin(member.brief_spins(), || {
                        if has_packets {
                            executor.expect_packets();
                        }
                        member.has_heard_all()
                    });
                    if has_heard_all {
                        // SAFETY: as above.
                        unsafe { self.start(member, chooser) }?;
                        has_moved = true;
                        continue;
                    }
                    Progress::Pending { moved: false, stall: None }
                }
                (Phase::Running, Some(Queued { work: Work::Collective(call), .. })) => {
                    // SAFETY: as above; `start` started this very call.
                    let poll = |call| unsafe { executor.poll_plan(member, &call) };
                    call.as_plan(peers).map_or(Ok(Progress::Done), poll)?
                }
                (Phase::Running, Some(Queued { work: Work::Barrier, .. })) => {
                    executor.poll_barrier(member)?
                }
                (Phase::Running, Some(Queued { work: Work::AllToAllV(own), .. })) => {
                    // SAFETY: as above.
                    unsafe { executor.poll_transfers(member, &mut parts[own.clone()]) }?
                }
                (Phase::Running, None) => Progress::Done,
                // SAFETY: as above.
                (Phase::Transferring, _) => unsafe { executor.poll_transfers(member, transfers) }?,
            };
            if let Progress::Pending { moved, stall } = progress {
                return Ok(Progress::Pending { moved: moved | has_moved, stall });
            }
            match queue.finish_front() {
                true => member.finish_call(),
                false => transfers.clear(),
            }
            (*phase, has_moved) = (Phase::Idle, true);
        }
    }

    /// Tells the other ranks of the first call, if there is one.
    ///
    /// # Safety
    ///
    /// As for [`advance`](Self::advance).
    #[inline(always)]
    unsafe fn announce(&mut self, member: &mut Member) -> Result<(), Error> {
        let Self { inner: executor, queue, .. } = self;
        let Some(Queued { signature, work }) = queue.front() else { return Ok(()) };
        let mut exposure = Exposure::default();
        if let Work::Collective(call) = work {
            exposure = call.exposure();
            // SAFETY: the caller of `advance` vouches for the regions, whose lengths were checked.
            let offer = |call| unsafe { executor.offer_plan(member, &call) };
            call.as_plan(&[]).map_or(Ok(()), offer)?;
        }
        member.announce(signature, exposure);
        Ok(())
    }

    /// All ranks have announced the first call.
    ///
    /// # Safety
    ///
    /// As for [`advance`](Self::advance).
    #[inline(always)]
    unsafe fn start<B: sealed::Backend<Executor = Self>>(
        &mut self,
        member: &mut Member,
        chooser: &mut impl Algorithms<B>,
    ) -> Result<(), Error> {
        let Self { inner: executor, queue, peers, phase, .. } = self;
        let Some(Queued { signature, work }) = queue.front_mut() else { return Ok(()) };
        let is_alike = member.all_agree(signature)
            && !matches!(work, Work::Collective(call) if !call.has_scalar_of_all(member));
        if !is_alike {
            member.check_agreement(Signature::is_same_call)?;
            if let Work::Collective(call) = work
                && let Some(input) = call.reconcile(member, chooser)?
            {
                if input == Input::ToBeStaged {
                    // SAFETY: it is part of the call's buffer, which the caller vouches for.
                    call.arguments.input = unsafe { executor.stage(call.arguments.input) }?;
                }
                *signature = call.signature();
                // SAFETY: its regions are parts of that buffer, or the executor's own copy.
                return unsafe { self.announce(member) };
            }
            member.check_agreement(Signature::eq)?;
        }
        *phase = Phase::Running;
        tracing::trace!(rank = member.rank().0, call = %signature, "starting");
        let Work::Collective(call) = work else { return Ok(()) };
        peers.clear();
        if call.candidate.lowering == Lowering::Direct {
            peers.extend(member.exposures().map(|exposure| exposure.tokens));
        }
        if let Some(call) = call.as_plan(peers) {
            // SAFETY: the caller vouches for the regions, and it is the call that was offered.
            return unsafe { executor.start_plan(member, &call) };
        }
        let (facts, candidate, call) =
            (call.facts(), call.candidate.clone(), call.arguments.clone());
        chooser.run_native(&candidate, &call, facts, (member, self))
    }
}
