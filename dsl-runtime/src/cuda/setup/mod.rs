//! What all ranks do together, on the host: finding out how they reach each other, and sharing memory.
//!
//! The first rank of each site does that for the whole site, in rounds with the other sites'. An
//! exchange needs every rank, so the rest only follow along.

mod connect;
mod handoff;
mod probe;
mod sites;
mod windows;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
pub(super) use connect::Link;
pub(super) use handoff::Offer;
use ringsmith_compiler::Error;
pub(super) use sites::Sites;
pub(super) use windows::{Contents, GpuWindow, Owned};

use super::gpu::Gpu;
use crate::job::Member;

/// What a site says in one round.
pub(super) type Payload = [u64; 15];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Round {
    next: u64,
    payload: Payload,
}

fn payload(words: &[u64]) -> Payload {
    std::array::from_fn(|at| words.get(at).copied().unwrap_or(0))
}

/// What follows a round. Followers say the first.
const ANOTHER_ROUND: u64 = 0;
const DESCRIPTORS: u64 = 1;
const OUTCOME: u64 = 2;

/// Why a step that all sites take has no result.
pub(super) enum Stop {
    /// All sites have stopped at the same point, so the job can go on.
    Refused(Error),
    Failed(Error),
}

impl Stop {
    /// Puts a failure outside, and a refusal inside.
    pub(super) fn sort<T>(outcome: Result<T, Self>) -> Result<Result<T, Error>, Error> {
        match outcome {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Refused(error)) => Ok(Err(error)),
            Err(Self::Failed(error)) => Err(error),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A site's part in such a step.
pub(super) struct Setup<'a> {
    member: &'a mut Member,
    pub(super) sites: &'a Sites,
    pub(super) gpu: &'a Arc<Gpu>,
}

/// Has each site's first rank take `step`, and gives all its ranks the result. All ranks call this
/// together. An error has ended the job, unless it is a [refusal](Stop::Refused).
pub(super) fn together<T: Clone + Send + Sync + 'static>(
    member: &mut Member,
    sites: &Sites,
    gpu: &Arc<Gpu>,
    step: impl FnOnce(&mut Setup<'_>) -> Result<T, Stop>,
) -> Result<T, Error> {
    let setup = &mut Setup { member, sites, gpu };
    let is_leader = setup.member.rank() == sites.own_ranks()[0];
    let outcome = if is_leader { setup.lead(step) } else { setup.follow() };
    let outcome = outcome.map_err(|error| member.job().fail(error))?;
    member.finish_call();
    outcome
}

impl<'a> Setup<'a> {
    /// For a job that is one grid. It has no rounds, so any one rank can take a step for all.
    pub(super) fn alone(
        member: &'a mut Member,
        sites: &'a Sites,
        gpu: &'a Arc<Gpu>,
    ) -> Option<Self> {
        sites.is_one_grid().then_some(Self { member, sites, gpu })
    }

    pub(super) fn timeout(&self) -> std::time::Duration {
        self.member.timeout
    }

    fn lead<T: Clone + Send + Sync + 'static>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T, Stop>,
    ) -> Result<Result<T, Error>, Error> {
        let outcome = Stop::sort(step(self))?;
        let offer = Offer::new(outcome.clone());
        self.say(OUTCOME, &[offer.ticket])?;
        self.wait_for_followers().map(|()| outcome)
    }

    fn follow<T: Clone + 'static>(&mut self) -> Result<Result<T, Error>, Error> {
        loop {
            let leader = self.sites.own_ranks()[0].index();
            let Round { next, payload } = self.member.exchange_value(Round::zeroed())?[leader];
            if next == DESCRIPTORS {
                self.member.exchange_descriptors(None)?;
            } else if next == OUTCOME {
                let outcome = Offer::take(payload[0])?;
                return self.wait_for_followers().map(|()| outcome);
            }
        }
    }

    fn wait_for_followers(&mut self) -> Result<(), Error> {
        if self.sites.most_ranks() == 1 { Ok(()) } else { self.member.exchange(&[]).map(drop) }
    }

    fn say(&mut self, next: u64, words: &[u64]) -> Result<Vec<Payload>, Error> {
        let all = self.member.exchange_value(Round { next, payload: payload(words) })?;
        Ok(self.sites.all.iter().map(|site| all[site.ranks[0].index()].payload).collect())
    }

    /// Blocks until all sites have given their `words`, and returns them by site.
    pub(super) fn round(&mut self, words: &[u64]) -> Result<Vec<Payload>, Error> {
        match self.sites.is_one_grid() {
            true => Ok(vec![payload(words)]),
            false => self.say(ANOTHER_ROUND, words),
        }
    }

    /// By site: what those of other processes on this host give.
    fn descriptors(&mut self, own: Option<BorrowedFd<'_>>) -> Result<Vec<Option<OwnedFd>>, Error> {
        self.say(DESCRIPTORS, &[])?;
        let mut all = self.member.exchange_descriptors(own)?;
        Ok(self.sites.all.iter().map(|site| all[site.ranks[0].index()].take()).collect())
    }
}
