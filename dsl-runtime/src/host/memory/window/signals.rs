//! Counted signals between the ranks of one host, for native algorithms.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::SharedWindow;
use crate::job::{Member, Need, RankSet, check_ranks};
use crate::sync::CACHE_LINE;

pub(in crate::host) struct Signals {
    /// Each rank's part has how many it has ever been sent, by sender.
    counts: SharedWindow,
    /// By sender.
    taken: Vec<u64>,
}

impl Signals {
    /// All ranks call this alike.
    pub(in crate::host) fn new(member: &mut Member) -> Result<Self, Error> {
        let ranks = member.ranks();
        let counts = SharedWindow::allocate(member, |_| ranks * size_of::<u64>(), CACHE_LINE)?;
        Ok(Self { counts, taken: vec![0; ranks] })
    }

    pub(super) fn send(&self, member: &Member, peer: usize) -> Result<(), Error> {
        self.count(member.rank().index(), peer)?.fetch_add(1, Release);
        member.sleeper.wake([peer]);
        Ok(())
    }

    /// Waits for the next one from `peer`.
    pub(super) fn take(&mut self, member: &mut Member, peer: usize) -> Result<(), Error> {
        let rank = member.rank();
        let count = self.count(peer, rank.index())?;
        member.wait(
            |_| count.load(Acquire) > self.taken[peer],
            |_| (Need::Progress, RankSet::from_iter([Rank(peer as u32)])),
            |_| format!("rank {rank} waited for a signal from rank {peer}"),
        )?;
        self.taken[peer] += 1;
        Ok(())
    }

    fn count(&self, from: usize, to: usize) -> Result<&AtomicU64, Error> {
        check_ranks(from.max(to), self.taken.len())?;
        Ok(&self.counts.atomics(Rank(to as u32))[from])
    }
}
