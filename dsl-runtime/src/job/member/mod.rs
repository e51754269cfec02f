//! One rank's part in its job: announcing calls, and waiting for the others.

mod descriptors;
mod exchange;
mod joining;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::board::store_bytes;
use super::progress::ProgressThread;
use super::{Exposure, Job, Operation, Remote, Signature};
use crate::failure;
use crate::shared::PAGE;
use crate::sync::{Bell, Sleeper};

/// A process that dies rings no bell, so this is how soon a sleeping rank notices.
pub(crate) const LONGEST_NAP: Duration = Duration::from_millis(100);
/// Nor does a frame, so a rank that may get one naps for an eighth of its wait so far, within these.
const NETWORK_NAPS: [Duration; 2] = [Duration::from_micros(20), Duration::from_millis(2)];

/// The state of one rank that only the thread making its call uses.
pub(crate) struct Member {
    job: Arc<Job>,
    pub(crate) sleeper: Sleeper,
    pub(crate) timeout: Duration,
    /// The latest call that it has announced.
    call: u64,
    /// The ranks below this are known to have announced that call.
    heard: usize,
    /// Its own, for that call.
    exposure: Exposure,
    /// The ranks that were gone at the end of the last nap.
    departed: Vec<(Rank, Error)>,
    /// How long it had been idle when it last looked for those.
    looked_at: Duration,
    reserved_until: u64,
    /// How many all ranks have between them.
    cores: usize,
    /// What its last pause returned.
    idle: Duration,
    progress: Option<ProgressThread>,
}

impl Member {
    /// Nothing comes from another host unless the network is polled.
    #[inline]
    pub(crate) fn brief_spins(&self) -> u32 {
        if self.job.remote().is_none() { self.sleeper.brief_spins() } else { 0 }
    }

    pub(crate) fn cores(&self) -> usize {
        self.cores
    }

    pub(crate) fn job(&self) -> &Arc<Job> {
        &self.job
    }

    pub(crate) fn rank(&self) -> Rank {
        self.job.rank
    }

    pub(crate) fn ranks(&self) -> usize {
        self.job.ranks()
    }

    pub(crate) fn all_ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.ranks() as u32).map(Rank)
    }

    /// Where in the shared memory `bytes` are, which all ranks must reserve in the same order.
    pub(crate) fn reserve(&mut self, bytes: usize) -> u64 {
        let end =
            self.reserved_until.saturating_add(bytes as u64).saturating_add(PAGE - 1) / PAGE * PAGE;
        std::mem::replace(&mut self.reserved_until, end)
    }

    /// Starts the next call.
    #[inline(always)]
    pub(crate) fn announce(&mut self, signature: &Signature, exposure: Exposure) {
        self.announce_with_mail(signature, exposure, &[]);
    }

    #[inline(always)]
    fn announce_with_mail(&mut self, signature: &Signature, exposure: Exposure, mail: &[u8]) {
        (self.call, self.heard, self.exposure) = (self.call + 1, 0, exposure);
        store_bytes(self.job.board.mailbox(self.rank(), self.call), mail);
        self.job.remote().inspect(|remote| remote.announce(self.call, signature, mail));
        self.job.board.announce(self.rank(), self.call, signature, exposure);
        if self.job.remote().is_some() {
            // This rank may not be the first of its host to hear from the other hosts.
            Bell::ring_all(&*self.job.board.bells);
            self.job.flush_network();
        }
    }

    /// Whether all ranks have announced the latest call. Each that finds so wakes those that sleep:
    /// the last to announce does, and a ring any sooner would only hold it up.
    #[inline(always)]
    pub(crate) fn has_heard_all(&mut self) -> bool {
        while self.heard < self.ranks()
            && (self.heard == self.rank().index()
                || self.job.board.has_announced(Rank(self.heard as u32), self.call))
        {
            self.heard += 1;
        }
        if self.heard == self.ranks() {
            Bell::ring_all(&*self.job.board.bells);
            self.job.board.prepare_announcement(self.rank(), self.call + 1);
        }
        self.heard == self.ranks()
    }

    /// The number of the latest call that it has announced.
    pub(crate) fn latest_call(&self) -> u64 {
        self.call
    }

    /// Whether all ranks have announced `own`, once all have announced.
    #[inline]
    pub(crate) fn all_agree(&self, own: &Signature) -> bool {
        self.all_ranks()
            .all(|rank| rank == self.rank() || self.job.board.agrees(rank, self.call, own))
    }

    /// By rank, once all have announced.
    pub(crate) fn exposures(&self) -> impl Iterator<Item = Exposure> + '_ {
        self.all_ranks().map(|rank| match rank == self.rank() {
            true => self.exposure,
            false => self.job.board.exposure(rank, self.call),
        })
    }

    /// What each rank has announced, once all have.
    pub(crate) fn signatures(&self) -> impl Iterator<Item = Signature> + '_ {
        self.all_ranks().map(|rank| self.job.board.signature(rank, self.call))
    }

    /// Once all have announced, checks that each signature is `alike` rank 0's.
    pub(crate) fn check_agreement(
        &self,
        alike: impl Fn(&Signature, &Signature) -> bool,
    ) -> Result<(), Error> {
        let first = self.job.board.signature(Rank(0), self.call);
        let Some((rank, other)) =
            self.signatures().enumerate().find(|(_, other)| !alike(&first, other))
        else {
            return Ok(());
        };
        Err(self.job.fail(Signature::mismatch([(Rank(0), &first), (Rank(rank as u32), &other)])))
    }

    /// Who has yet to announce the latest call.
    pub(crate) fn describe_silence(&self) -> String {
        let silent =
            self.all_ranks().filter(|&rank| !self.job.board.has_announced(rank, self.call));
        let own = self.job.board.signature(self.rank(), self.call);
        format!(
            "rank {} waited for {} to call {own},",
            self.rank(),
            super::list_ranks(silent.map(Rank::index))
        )
    }

    /// Says that no other rank needs this one for any call so far.
    #[inline]
    pub(crate) fn finish_call(&mut self) {
        self.job.board.finish(self.rank(), self.call);
    }

    /// Whether `rank` has yet to do its part of the latest call.
    pub(crate) fn call_needs(&self, rank: Rank) -> bool {
        self.job.board.finished(rank) < self.call
    }

    /// Call after a poll that found nothing, and before pausing. Fails if the job has, or if a rank
    /// that it `needs` was already gone before that poll.
    #[inline]
    pub(crate) fn check_worth_waiting(&self, needs: impl Fn(Rank) -> bool) -> Result<(), Error> {
        self.job.check()?;
        // One that left may have done so because of one that died.
        let needed = self.departed.iter().filter(|(rank, _)| needs(*rank));
        match needed.min_by_key(|(rank, _)| self.job.has_left(*rank)) {
            Some((_, departure)) => Err(self.job.fail(departure.clone())),
            None => Ok(()),
        }
    }

    /// As [`Sleeper::pause`], and for no longer than its time-out or its network allows.
    pub(crate) fn pause(&mut self, longest_nap: Duration) -> Option<Duration> {
        let mut nap = longest_nap.min(self.timeout);
        if self.job.remote().is_some() {
            nap = nap.min((self.idle / 8).clamp(NETWORK_NAPS[0], NETWORK_NAPS[1]));
        }
        let idle = self.sleeper.pause(nap);
        self.idle = idle.unwrap_or_default();
        idle
    }

    pub(crate) fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
        self.job.remote().inspect(|remote| remote.network.set_timeout(timeout));
    }

    /// Call after a nap, with the whole time spent idle. Returns whether that is past the time-out.
    pub(crate) fn note_idle(&mut self, idle: Duration) -> bool {
        if idle < self.looked_at {
            self.looked_at = Duration::ZERO;
        }
        if idle > self.looked_at + LONGEST_NAP / 2 {
            self.looked_at = idle;
            self.departed.clear();
            let departure = |rank| Some((rank, self.job.departure(rank)?));
            if self.job.may_have_departures() {
                self.departed.extend(self.all_ranks().filter_map(departure));
            }
        }
        idle > self.timeout
    }

    /// Ends the job for a wait that `note_idle` found too long.
    pub(crate) fn time_out(&self, wait: &str) -> Error {
        self.job.fail(failure::timed_out(wait, self.timeout))
    }

    /// Blocks, within the latest call, until `ready`. Whoever brings that about must wake this rank.
    pub(crate) fn wait(
        &mut self,
        mut ready: impl FnMut(&mut Self) -> bool,
        describe: impl FnOnce(&Self) -> String,
    ) -> Result<(), Error> {
        let outcome = loop {
            if ready(self) && self.job.flush_network() {
                break Ok(());
            }
            match self.job.poll_network() {
                Ok(false) => {}
                Ok(true) => {
                    self.sleeper.reset();
                    continue;
                }
                Err(error) => break Err(error),
            }
            if let Err(error) = self.check_worth_waiting(|rank| self.call_needs(rank)) {
                break Err(error);
            }
            if self.pause(LONGEST_NAP).is_some_and(|idle| self.note_idle(idle)) {
                break Err(self.time_out(&describe(self)));
            }
        };
        self.sleeper.reset();
        outcome
    }

    /// Blocks until all ranks have given a value, and returns whether it is the same.
    pub(crate) fn all_give(&mut self, value: usize) -> Result<bool, Error> {
        let own = Signature::new(Operation::Vote, value, false);
        self.announce(&own, Exposure::default());
        self.wait(Self::has_heard_all, Self::describe_silence)?;
        self.check_agreement(Signature::is_same_operation)?;
        Ok(self.signatures().all(|other| other == own))
    }

    /// Fails if the job has, or if one of `ranks` has gone in the middle of the latest call.
    pub(crate) fn check_present(&self, ranks: &[usize]) -> Result<(), Error> {
        self.job.check()?;
        let needed =
            ranks.iter().map(|&rank| Rank(rank as u32)).filter(|&rank| self.call_needs(rank));
        // It may have finished, and only then gone.
        let gone = needed.filter_map(|rank| {
            Some((rank, self.job.departure(rank).filter(|_| self.call_needs(rank))?))
        });
        gone.min_by_key(|(rank, _)| self.job.has_left(*rank))
            .map_or(Ok(()), |(_, departure)| Err(departure))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.job.board.leave(self.rank());
        self.progress.take().into_iter().for_each(ProgressThread::stop);
        self.job.remote().into_iter().for_each(Remote::leave);
    }
}
