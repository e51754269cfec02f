//! Works out whom a site's kernels wait for, and publishes that as its ranks' waits.
//!
//! The journals show which ranks of this host have yet to make a call. Kernels report the rest: ranks on
//! other hosts, replays of graphs, and sends and receives.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringsmith_compiler::internal::Rank;
use ringsmith_kernels::call_abi::Delay;

use crate::job::{Job, Need, Posture, RankSet, Wait, Waiter};

/// No kernel says when a wait is over. One is taken to be when there has been no word of it for as long as
/// it had lasted, within these limits.
const SILENCES: [Duration; 2] = [Duration::from_millis(150), Duration::from_millis(1500)];

/// By the grid's z.
pub(super) struct Delays(Vec<RankDelays>);

#[derive(Clone, Default)]
struct RankDelays {
    /// The latest.
    reported: Option<Reported>,
    /// How many calls the ranks furthest behind it have made, and since when.
    lag: Option<(u64, Instant)>,
}

#[derive(Clone, Copy)]
struct Reported {
    wait: Wait,
    waited: Duration,
    at: Instant,
}

impl Delays {
    pub(super) fn new(ranks: usize) -> Self {
        Self(vec![RankDelays::default(); ranks])
    }

    /// Takes what kernels have written to the `report` on each peer since the last time.
    pub(super) fn publish<'a>(
        &mut self,
        jobs: &[Arc<Job>],
        report: impl Fn(Rank) -> &'a AtomicU64,
    ) {
        let now = Instant::now();
        for peer in (0..jobs[0].ranks() as u32).map(Rank) {
            let Some(delay) = Delay::of(report(peer).load(Relaxed)) else { continue };
            report(peer).store(0, Relaxed);
            // In a collective call the grid waits as one, whichever of its ranks has said so last.
            let is_held_up =
                |job: &Job| !delay.is_for_transfer || job.rank().0 == u32::from(delay.rank);
            let ranks = self.0.iter_mut().zip(jobs).filter(|(_, job)| is_held_up(job));
            ranks.for_each(|(rank, _)| rank.add(peer, delay, now));
        }
        for (rank, job) in self.0.iter_mut().zip(jobs) {
            match rank.wait(job, now).filter(|_| !job.has_left(job.rank())) {
                Some((wait, waited)) => job.note_wait(Waiter::Kernel, &wait, waited),
                None => job.end_wait(Waiter::Kernel),
            }
        }
    }
}

impl RankDelays {
    fn add(&mut self, peer: Rank, delay: Delay, now: Instant) {
        self.reported.take_if(|earlier| earlier.at != now);
        let need = if delay.is_for_transfer { Need::Transfer } else { Need::Call };
        let wait = Wait { need, posture: Posture::Waiting, awaited: RankSet::EMPTY };
        let reported =
            self.reported.get_or_insert(Reported { wait, waited: Duration::ZERO, at: now });
        reported.wait.awaited.insert(peer);
        reported.waited = reported.waited.max(Duration::from_nanos(delay.nanoseconds));
    }

    /// With how long it has lasted.
    fn wait(&mut self, job: &Job, now: Instant) -> Option<(Wait, Duration)> {
        self.reported.take_if(|it| now - it.at > it.waited.clamp(SILENCES[0], SILENCES[1]));
        let reported = self.reported.map(|it| (it.wait, it.waited + (now - it.at)));
        let laggards = job.laggards();
        let since = self.lag.filter(|lag| Some(lag.0) == laggards.map(|it| it.0)).map(|lag| lag.1);
        self.lag = laggards.map(|(made, _)| (made, since.unwrap_or(now)));
        // A transfer that is stuck is ahead of the call on the stream.
        let is_transfer = reported.is_some_and(|(wait, _)| wait.need == Need::Transfer);
        let Some(((_, mut awaited), since)) = laggards.zip(since).filter(|_| !is_transfer) else {
            return reported;
        };
        let others = reported.map_or(RankSet::EMPTY, |(wait, _)| wait.awaited);
        others.iter().filter(|&rank| job.is_remote(rank)).for_each(|rank| awaited.insert(rank));
        Some((Wait { need: Need::Call, posture: Posture::Waiting, awaited }, now - since))
    }
}
