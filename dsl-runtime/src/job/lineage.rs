//! How a communicator is related to the whole job, from which it may have been split.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};

use super::trace::{Identity, TraceFile};
use super::{Job, list_ranks};

/// One rank's. By default it is that of a whole job.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage {
    /// Each rank's number in the whole job, unless this is that.
    job_ranks: Option<Vec<Rank>>,
    family: Arc<Family>,
}

/// What a rank's communicators have in common.
#[derive(Debug, Default)]
struct Family {
    members: Mutex<Vec<Weak<Job>>>,
    root: OnceLock<Root>,
}

#[derive(Debug)]
pub(super) struct Root {
    /// The name of the whole job's communicator.
    pub(super) name: u32,
    pub(super) trace: Option<TraceFile>,
}

impl Lineage {
    /// That of a communicator of these `ranks` of this one.
    pub(super) fn split(&self, ranks: &[usize]) -> Self {
        let job_ranks = ranks.iter().map(|&rank| self.job_rank(Rank(rank as u32))).collect();
        Self { job_ranks: Some(job_ranks), family: self.family.clone() }
    }

    /// That of another communicator of the same rank, whose ranks have these numbers in the whole job.
    pub(super) fn relative(&self, job_ranks: &[usize]) -> Self {
        let is_renumbered = !job_ranks.iter().copied().eq(0..job_ranks.len());
        let job_ranks =
            is_renumbered.then(|| job_ranks.iter().map(|&it| Rank(it as u32)).collect());
        Self { job_ranks, family: self.family.clone() }
    }

    /// Adds `job`, whose lineage this is. The first gives the family its name, and opens its trace.
    pub(super) fn adopt(&self, job: &Arc<Job>, identity: Identity) -> Result<&Root, Error> {
        let mut members = self.members();
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(job));
        if let Some(root) = self.root() {
            return Ok(root);
        }
        let trace = TraceFile::from_env(identity, job.rank)?;
        Ok(self.family.root.get_or_init(|| Root { name: identity.name, trace }))
    }

    /// `None` until the whole job's communicator has been made.
    pub(super) fn root(&self) -> Option<&Root> {
        self.family.root.get()
    }

    fn members(&self) -> MutexGuard<'_, Vec<Weak<Job>>> {
        self.family.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn has_relatives(&self) -> bool {
        self.members().len() > 1
    }

    /// Visits this rank's communicators other than `own`.
    pub(super) fn for_each_relative(&self, own: &Job, visit: impl Fn(&Job)) {
        let members = self.members();
        let others = members.iter().filter(|member| !std::ptr::eq(member.as_ptr(), own));
        others.filter_map(Weak::upgrade).for_each(|job| visit(&job));
    }

    pub(super) fn job_rank(&self, rank: Rank) -> Rank {
        self.job_ranks.as_ref().and_then(|all| all.get(rank.index()).copied()).unwrap_or(rank)
    }

    /// The reverse of [`job_rank`](Self::job_rank), in a communicator of so many `ranks`.
    pub(super) fn rank_of(&self, job_rank: Rank, ranks: usize) -> Option<Rank> {
        match &self.job_ranks {
            None => (job_rank.index() < ranks).then_some(job_rank),
            Some(all) => all.iter().position(|&it| it == job_rank).map(|rank| Rank(rank as u32)),
        }
    }

    /// Adds the number that the rank at fault has in the whole job.
    pub(super) fn explain(&self, error: Error) -> Error {
        let Some(job_ranks) = &self.job_ranks else { return error };
        let note = match (error.rank(), error.kind()) {
            (Some(rank), _) => {
                format!(
                    " (rank {rank} of this split is rank {} of the whole job)",
                    self.job_rank(Rank(rank as u32))
                )
            }
            (None, ErrorKind::Timeout) => {
                format!(
                    " (this split has {} of the whole job)",
                    list_ranks(job_ranks.iter().map(|it| it.index()))
                )
            }
            (None, _) => return error,
        };
        // A caller may have ended the job with an error that it had been given.
        let message = error.to_string();
        let explained =
            Error::new(error.kind(), format!("{}{note}", message.trim_end_matches(&note)));
        error.rank().into_iter().fold(explained, Error::blaming)
    }
}
