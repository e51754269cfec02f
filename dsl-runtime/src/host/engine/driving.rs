//! The loops that poll engines, and wait when nothing moves.

use std::ops::DerefMut;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::collectives::Phase;
use super::queue::Work;
use super::{HostExecutor, interrupted};
use crate::backend::{Algorithms, Engine};
use crate::host::Host;
use crate::job::{LONGEST_NAP, Member};

/// A thread that drives several ranks can sleep on only one's bell.
const NAP_AMONG_SEVERAL: Duration = Duration::from_micros(200);

/// Returns when each engine's blocking submission has ended, with the first failure of one.
#[inline(always)]
pub(super) fn drive_blocking<A: Algorithms<Host>>(
    engines: &mut [impl DerefMut<Target = Engine<Host, A>>],
) -> Result<(), Error> {
    let nap = if engines.len() > 1 { NAP_AMONG_SEVERAL } else { LONGEST_NAP };
    let (mut outcome, mut idle) = (Ok(()), None);
    loop {
        let (mut is_pending, mut has_moved) = (false, false);
        for engine in engines.iter_mut() {
            let Engine { algorithms, executor, member } = &mut **engine;
            let was_pending = executor.submissions.blocking.is_some();
            match executor.advance(member, algorithms, idle) {
                Ok(moved) => has_moved |= moved,
                Err(error) if was_pending => outcome = outcome.and(Err(error)),
                // The calls that were started earlier have it.
                Err(_) => {}
            }
            is_pending |= executor.submissions.blocking.is_some();
        }
        let Some(first) = engines.first_mut().map(|engine| &mut engine.member) else {
            return outcome;
        };
        idle = None;
        if is_pending && !has_moved {
            idle = first.pause(nap);
            continue;
        }
        first.sleeper.reset();
        if !is_pending {
            return outcome;
        }
    }
}

/// Polls at least once, and then until no started call is left, `should_stop`, or the deadline.
/// Whoever makes `should_stop` true must wake this rank. A failure goes to the calls' completions.
pub(in crate::host) fn drive_started<A: Algorithms<Host>>(
    engine: &mut Engine<Host, A>,
    deadline: Option<Instant>,
    should_stop: impl Fn() -> bool,
) {
    let (Engine { algorithms, executor, member }, mut idle) = (engine, None);
    loop {
        let advance = AssertUnwindSafe(|| executor.advance(member, algorithms, idle));
        let outcome = catch_unwind(advance).unwrap_or_else(|_| Err(executor.fail(interrupted())));
        let is_stuck = matches!(outcome, Ok(false));
        if !is_stuck {
            member.sleeper.reset();
        }
        let left =
            deadline.map_or(LONGEST_NAP, |end| end.saturating_duration_since(Instant::now()));
        if !executor.submissions.has_started() || left.is_zero() || should_stop() {
            return;
        }
        idle = if is_stuck { member.pause(left.min(LONGEST_NAP)) } else { None };
    }
}

impl HostExecutor {
    /// Returns whether anything moved. `idle` is how long nothing has, if the thread has just slept.
    /// An error has ended the job.
    fn advance(
        &mut self,
        member: &mut Member,
        algorithms: &mut impl Algorithms<Host>,
        idle: Option<Duration>,
    ) -> Result<bool, Error> {
        let is_overdue = idle.is_some_and(|idle| member.note_idle(idle));
        let outcome = self.poll(member, algorithms).and_then(|moved| {
            if moved || self.submissions.is_empty() {
                return Ok(moved);
            }
            member.check_worth_waiting(|rank| self.needs(member, rank))?;
            if is_overdue { Err(member.time_out(&self.describe_wait(member))) } else { Ok(false) }
        });
        outcome.map_err(|error| self.fail(error))
    }

    #[inline(always)]
    fn poll(
        &mut self,
        member: &mut Member,
        algorithms: &mut impl Algorithms<Host>,
    ) -> Result<bool, Error> {
        let mut moved = self.poll_collectives(member, algorithms)?;
        let (finished, job) = (self.queue.finished(), member.job());
        if self.transfers.is_busy() {
            let done = |owner| self.submissions.note_transferred(owner);
            moved |= self.transfers.poll(member, finished, done)?;
        }
        // Calls end only when what they sent has left, since their caller may not be back soon.
        moved |= self.submissions.retire(finished, || job.flush_network());
        if job.remote().is_some() && !self.submissions.is_empty() {
            moved |= job.poll_network()?;
        }
        Ok(moved)
    }

    fn needs(&self, member: &Member, rank: Rank) -> bool {
        self.phase != Phase::Idle && member.call_needs(rank) || self.transfers.awaits(rank)
    }

    fn describe_wait(&self, member: &Member) -> String {
        let plan = match (self.phase, self.queue.front().map(|queued| &queued.work)) {
            (Phase::Agreeing, _) => return member.describe_silence(),
            (Phase::Running, Some(Work::Collective(call))) => call.candidate.plan.as_ref(),
            (Phase::Running | Phase::Idle, _) => None,
        };
        let rank = member.rank();
        let in_plan = self.stall.zip(plan).map(|(stall, plan)| stall.describe(plan));
        in_plan
            .or_else(|| self.transfers.describe_wait(rank))
            .unwrap_or_else(|| format!("rank {rank} waited for the network to take its data"))
    }
}
