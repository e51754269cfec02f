//! One rank's queue of calls, taken as far as it goes without blocking.
//!
//! Collective calls run in order. Each starts only when all ranks have announced the same one, so a
//! disagreement is found before anything is written. Sends and receives then advance together.

mod advance;
mod collective;
mod launch;
mod queue;
mod stepper;

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};
pub(crate) use stepper::{PlanCall, Progress, Stepper};

use self::collective::CollectiveCall;
use self::queue::{Queue, Work};
use crate::call::{Direction, Region, Transfer};
use crate::failure::Waiting;
use crate::job::Member;

pub(crate) struct Stepping<S, P> {
    inner: S,
    place: std::marker::PhantomData<fn(P)>,
    queue: Queue,
    transfers: Vec<Transfer>,
    /// Those of every queued all-to-all-v.
    parts: Vec<Transfer>,
    /// By rank: what it has exposed for the call that is running.
    peers: Vec<[u64; 2]>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Idle,
    Agreeing,
    Running,
    Transferring,
}

impl<S, P> std::ops::Deref for Stepping<S, P> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.inner
    }
}

impl<S, P> std::ops::DerefMut for Stepping<S, P> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.inner
    }
}

impl<S: Stepper<P>, P> Stepping<S, P> {
    /// The tokens of an input and an output, if peers can address both.
    #[inline(always)]
    fn expose(&self, member: &Member, regions: [Region; 2]) -> Option<[u64; 2]> {
        let token =
            |region: Region| if region.bytes == 0 { Some(0) } else { self.inner.expose(region) };
        member.job().remote().is_none().then_some(())?;
        Some([token(regions[0])?, token(regions[1])?])
    }

    fn has_calls(&self) -> bool {
        !self.queue.is_empty() || !self.transfers.is_empty()
    }

    fn has_transfers(&self) -> bool {
        !self.transfers.is_empty() || !self.parts.is_empty()
    }

    fn has_native_call(&self) -> bool {
        let is_native = |call: &CollectiveCall| call.candidate.plan.is_none();
        self.queue
            .iter()
            .any(|queued| matches!(&queued.work, Work::Collective(call) if is_native(call)))
    }

    /// Forgets what is queued. If a call had started, the other ranks could never finish it.
    #[inline]
    fn discard(&mut self, member: &Member) {
        if std::mem::replace(&mut self.phase, Phase::Idle) != Phase::Idle {
            member.job().fail(Error::new(ErrorKind::InvalidUsage, "a panic interrupted a call"));
            self.inner.withdraw();
        }
        while self.queue.finish_front() {}
        self.transfers.clear();
        self.parts.clear();
    }

    /// Calls are done only when what they sent has left, since their caller may not be back soon.
    fn poll_network(&self, member: &Member, progress: Progress) -> Result<Progress, Error> {
        let job = member.job();
        let (moved, stall) = match progress {
            Progress::Done if job.flush_network() => return Ok(progress),
            Progress::Done => (false, None),
            Progress::Pending { moved, stall } => (moved, stall),
        };
        Ok(Progress::Pending { moved: job.poll_network()? | moved, stall })
    }

    fn needs(&self, member: &Member, rank: Rank) -> bool {
        match self.phase {
            Phase::Idle => false,
            Phase::Transferring => {
                self.transfers.iter().any(|transfer| transfer.peer == rank && !transfer.is_done)
            }
            _ => member.call_needs(rank),
        }
    }

    fn describe_wait(&self, member: &Member, stall: Option<Waiting>) -> String {
        let (plan, transfers) = match (self.phase, self.queue.front().map(|queued| &queued.work)) {
            (Phase::Running, Some(Work::Collective(call))) => {
                (call.candidate.plan.as_ref(), &[][..])
            }
            (Phase::Running, Some(Work::AllToAllV(own))) => (None, &self.parts[own.clone()]),
            (Phase::Transferring, _) => (None, &self.transfers[..]),
            _ => (None, &[][..]),
        };
        let rank = member.rank();
        match (stall.zip(plan), transfers.iter().find(|transfer| !transfer.is_done)) {
            (Some((stall, plan)), _) => stall.describe(plan),
            (_, Some(Transfer { direction: Direction::Send, peer, .. })) => {
                format!("rank {rank} waited for rank {peer} to receive")
            }
            (_, Some(Transfer { peer, .. })) => {
                format!("rank {rank} waited for rank {peer} to send")
            }
            _ if self.phase == Phase::Idle => {
                format!("rank {rank} waited for the network to take its data")
            }
            _ => member.describe_silence(),
        }
    }
}
