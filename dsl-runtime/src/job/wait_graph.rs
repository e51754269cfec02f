//! Publishes a rank's waits, and follows those of all ranks to the one at fault or round a deadlock.

use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};

use super::journal::uptime;
use super::notice::{Culprit, Need, Notice, Posture, Wait};
use super::rank_set::RankSet;
use super::{Job, list_ranks};
use crate::failure;

/// A rank that waits renews its notice far more often, so one that has not is stopped.
const STALE: Duration = Duration::from_secs(1);
/// How often other hosts are sent a notice that has not changed.
const RESEND: Duration = Duration::from_millis(250);

/// What of a rank is waiting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Waiter {
    Thread,
    /// Its notice gives way to a thread's.
    Kernel,
}

/// What a rank needs besides its own notice, whose lock this is.
#[derive(Debug, Default)]
pub(super) struct Publisher {
    waiter: Option<Waiter>,
    /// What its next notice has witnessed, if the wait is still the same.
    seen: Option<NonZeroU64>,
    sent_at: Duration,
}

impl Job {
    fn publisher(&self) -> MutexGuard<'_, Publisher> {
        self.publisher.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn notice(&self, rank: Rank) -> Notice {
        self.board.record(rank).map(|record| record.notice.load()).unwrap_or_default()
    }

    fn publish(&self, publisher: &mut Publisher, change: impl FnOnce(&mut Notice)) {
        let old = self.notice(self.rank);
        let mut new = old;
        change(&mut new);
        let has_changed = Notice { waited: old.waited, ..new } != old;
        new.noted_at = uptime();
        self.board.own_record(self.rank).notice.store(&new);
        if let Some(remote) = self.remote()
            && (has_changed || new.noted_at > publisher.sent_at + RESEND)
        {
            publisher.sent_at = new.noted_at;
            remote.send_notice(&new);
        }
    }

    /// Call every so often during a wait, each time after looking for work in vain.
    pub(crate) fn note_wait(&self, waiter: Waiter, wait: &Wait, waited: Duration) {
        let mut publisher = self.publisher();
        if (waiter, publisher.waiter) == (Waiter::Kernel, Some(Waiter::Thread)) {
            return;
        }
        let (is_new, seen) = (publisher.waiter.replace(waiter) != Some(waiter), publisher.seen);
        self.publish(&mut publisher, |notice| {
            notice.witnessed = seen.filter(|_| !is_new && notice.wait.as_ref() == Some(wait));
            notice.episode += u64::from(is_new);
            (notice.wait, notice.waited) = (Some(*wait), waited);
        });
        publisher.seen = self.witness(&wait.awaited);
        drop(publisher);
        if wait.posture != Posture::Unattended && self.lineage.has_relatives() {
            self.tell_relatives(Some(self.follow(wait.awaited).0));
        }
    }

    /// Call when something has moved or the job has failed, if a wait has been noted.
    pub(crate) fn end_wait(&self, waiter: Waiter) {
        let mut publisher = self.publisher();
        if self.generation.is_inherited() || publisher.waiter.take_if(|it| *it == waiter).is_none()
        {
            return;
        }
        self.publish(&mut publisher, |notice| (notice.wait, notice.witnessed) = (None, None));
        drop(publisher);
        self.tell_relatives(None);
    }

    /// Whoever waits for this rank on another communicator then knows where that leads.
    fn tell_relatives(&self, elsewhere: Option<Culprit>) {
        self.lineage.for_each_relative(self, |job| {
            if elsewhere.is_some() || job.notice(job.rank).elsewhere.is_some() {
                job.publish(&mut job.publisher(), |notice| notice.elsewhere = elsewhere);
            }
        });
    }

    /// Where the waits lead from `awaited`, and the ranks on the way that are only waiting.
    fn follow(&self, mut awaited: RankSet) -> (Culprit, RankSet) {
        let (now, own, mut waiting) = (uptime(), RankSet::from_iter([self.rank]), RankSet::EMPTY);
        loop {
            let Some(rank) = awaited.without(waiting.union(own)).iter().next() else {
                return (Culprit::Cycle, waiting);
            };
            let notice = Some(self.notice(rank)).filter(|it| now < it.noted_at + STALE);
            let Notice { wait, elsewhere, .. } = notice.unwrap_or_default();
            // A rank that has only started a transfer could make the awaited call, and does not.
            let wait =
                wait.filter(|it| it.posture != Posture::Unattended || it.need != Need::Transfer);
            if wait.is_none() && elsewhere.is_none() {
                return (Culprit::Rank(self.lineage.job_rank(rank)), waiting);
            }
            waiting.insert(rank);
            awaited = wait.map_or(awaited, |wait| awaited.union(wait.awaited));
            if let Some(outside @ Culprit::Rank(job_rank)) = elsewhere {
                match self.lineage.rank_of(job_rank, self.ranks) {
                    Some(rank) => awaited.insert(rank),
                    None => return (outside, waiting),
                }
            }
        }
    }

    /// The error for a wait that has taken too long. `wait` says who waited for what.
    pub(crate) fn timed_out(&self, wait: &str, timeout: Duration, awaited: RankSet) -> Error {
        let error = failure::timed_out(wait, timeout);
        let (culprit, waiting) = self.follow(awaited);
        let excused = match waiting.iter().count() {
            0 => String::new(),
            1 => format!(", and {} was only waiting", list_ranks(waiting.iter().map(Rank::index))),
            _ => format!(", and {} were only waiting", list_ranks(waiting.iter().map(Rank::index))),
        };
        let with = |cause: &str| Error::new(ErrorKind::Timeout, format!("{error}: {cause}"));
        match culprit {
            Culprit::Cycle if waiting.is_empty() => error,
            Culprit::Cycle => {
                let cycle = waiting.union(RankSet::from_iter([self.rank]));
                with(&format!("{} wait for each other", list_ranks(cycle.iter().map(Rank::index))))
            }
            Culprit::Rank(job_rank) => match self.lineage.rank_of(job_rank, self.ranks) {
                Some(rank) if waiting.is_empty() => error.blaming(rank.index()),
                Some(rank) => {
                    with(&format!("rank {rank} is at fault{excused}")).blaming(rank.index())
                }
                None => with(&format!(
                    "rank {job_rank} of the whole job, which is not in this communicator, is at fault{excused}"
                )),
            },
        }
    }

    /// The ranks of this host that have made the fewest collective calls, and how many, if this one has
    /// made more.
    pub(crate) fn laggards(&self) -> Option<(u64, RankSet)> {
        let here = (0..self.ranks as u32).map(Rank).filter(|&rank| !self.is_remote(rank));
        let made = |rank| self.board.own_record(rank).journal.made();
        let fewest = here.clone().map(made).min().filter(|&fewest| fewest < made(self.rank))?;
        Some((fewest, here.filter(|&rank| made(rank) == fewest).collect()))
    }

    /// Those that this rank was last known to wait for.
    pub(crate) fn awaited(&self) -> RankSet {
        self.notice(self.rank).wait.map_or(RankSet::EMPTY, |wait| wait.awaited)
    }

    fn blocked(&self, rank: Rank) -> Option<(Notice, Wait)> {
        let notice = self.notice(rank);
        let wait =
            notice.wait.filter(|it| it.posture == Posture::Blocked && !it.awaited.is_empty());
        Some((notice, wait?))
    }

    /// A hash of the episodes of `ranks`, if all are blocked.
    fn witness(&self, ranks: &RankSet) -> Option<NonZeroU64> {
        let mut hasher = std::hash::DefaultHasher::new();
        for rank in ranks.iter() {
            (rank.0, self.blocked(rank)?.0.episode).hash(&mut hasher);
        }
        NonZeroU64::new(hasher.finish())
    }

    /// The error for a set of ranks, this among them, that are blocked and wait only for each other.
    ///
    /// Each must have looked for work after seeing all that the ranks it awaits did before they blocked.
    /// Then none can be the first to move again, however long its notice took to come.
    pub(crate) fn deadlock(&self) -> Option<Error> {
        let (mut ranks, mut checked) = (RankSet::from_iter([self.rank]), RankSet::EMPTY);
        let mut episodes = 0_u64;
        while let Some(rank) = { ranks.without(checked).iter().next() } {
            let (notice, wait) = self.blocked(rank)?;
            (ranks, episodes) = (ranks.union(wait.awaited), episodes.wrapping_add(notice.episode));
            checked.insert(rank);
        }
        let mut waits = Vec::new();
        for rank in ranks.iter() {
            let (notice, wait) = self.blocked(rank)?;
            let is_settled = notice.witnessed? == self.witness(&wait.awaited)?;
            (is_settled && wait.awaited.without(ranks).is_empty()).then_some(())?;
            let task = if wait.need == Need::Call { "make its call" } else { "send or receive" };
            let awaited = list_ranks(wait.awaited.iter().map(Rank::index));
            waits.push(format!("rank {rank} waits for {awaited} to {task}"));
        }
        // Episodes only go up, so an equal sum shows that all were read in one and the same.
        let again = |sum: u64, rank| Some(sum.wrapping_add(self.blocked(rank)?.0.episode));
        (ranks.iter().try_fold(0, again)? == episodes).then(|| {
            const MOST: usize = 6;
            let more = if waits.len() > MOST { "; and so on" } else { "" };
            waits.truncate(MOST);
            Error::new(ErrorKind::Mismatch, format!("deadlock: {}{more}", waits.join("; ")))
        })
    }
}
