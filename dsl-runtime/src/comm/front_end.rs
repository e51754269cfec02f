//! What a binding to another language needs, so that its own checks and waits fail as ours do.

use std::time::Duration;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use crate::job::{RankSet, check_ranks, list_ranks};
use crate::{Backend, Communicator, Invitation};

impl<B: Backend> Communicator<B> {
    /// Makes `invitation` one for another communicator of this rank, as a split is. Waits are then
    /// followed from one to the other, and both go in one trace.
    #[must_use]
    pub fn relate(&self, mut invitation: Invitation) -> Invitation {
        self.job.relate(&mut invitation);
        invitation
    }

    /// Has a collective call that its caller has found wrong take its place in the order, as one that
    /// Ringsmith refuses does. Ranks that make that call get a `Mismatch` with the `reason`.
    pub fn refuse(&self, reason: &str) -> Result<(), Error> {
        self.engine.claim().map(|mut engine| engine.refuse(&Error::invalid(reason)))
    }

    /// Fails if the communicator has, or if one of `ranks` has left it or died. It is for a caller that
    /// waits for those somewhere else. Any thread may ask at any time.
    pub fn check_present(&self, ranks: &[usize]) -> Result<(), Error> {
        self.job.check()?;
        ranks.iter().try_for_each(|&rank| check_ranks(rank, self.ranks()))?;
        let departure = ranks.iter().find_map(|&rank| self.job.departure(Rank(rank as u32)));
        departure.map_or(Ok(()), |departure| Err(self.job.with_job_rank(departure)))
    }

    /// The `Timeout` for a wait that the caller has bounded by itself. It names the rank at fault, and
    /// ends nothing. If the communicator has failed, it is that failure. Any thread may ask at any time.
    pub fn explain_wait(&self, waited: Duration) -> Error {
        // A wait is published only once it has lasted a while.
        let published = Some(self.job.awaited()).filter(|awaited| !awaited.is_empty());
        let awaited = published.or_else(|| Some(self.job.laggards()?.1)).unwrap_or(RankSet::EMPTY);
        let (rank, others) = (self.rank(), list_ranks(awaited.iter().map(Rank::index)));
        let wait = format!("rank {rank} waited for {others}");
        let timed_out = self.job.with_job_rank(self.job.timed_out(&wait, waited, awaited));
        // Last, since a failure takes the waits away.
        self.job.check().err().unwrap_or(timed_out)
    }
}
