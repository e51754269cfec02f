//! Sends, receives and the parts of all-to-all-vs, from their queue until they may begin.

use std::collections::VecDeque;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::Owner;
use crate::backend::Lent;
use crate::call::{Direction, Transfer};
use crate::host::memory::LentTransfer;
use crate::host::messages::Messages;
use crate::job::{Member, RankSet};

/// One that is launched, but waits for the collectives that were launched with it.
struct Held {
    transfer: LentTransfer,
    owner: Owner,
    /// How many collectives must have finished.
    after: u64,
}

pub(super) struct Transfers {
    /// With the parts of all-to-all-vs among them.
    queued: Vec<Transfer>,
    held: VecDeque<Held>,
    /// Of the launched all-to-all-vs that have not begun.
    parts: VecDeque<LentTransfer>,
    /// The fewest finished collectives at which some held transfer may begin.
    next_release: u64,
    messages: Messages<Owner>,
}

impl Transfers {
    pub(super) fn new(member: &mut Member) -> Self {
        let (queued, held, parts) = Default::default();
        Self { queued, held, parts, next_release: u64::MAX, messages: Messages::new(member) }
    }

    pub(super) fn queue(&mut self, transfer: Transfer) {
        self.queued.push(transfer);
    }

    /// Returns how many they are.
    pub(super) fn queue_parts(&mut self, parts: impl Iterator<Item = Transfer>) -> usize {
        let before = self.queued.len();
        self.queued.extend(parts);
        self.queued.len() - before
    }

    #[inline]
    pub(super) fn discard(&mut self) {
        self.queued.clear();
    }

    /// Takes over what is queued, and returns how many sends and receives that is.
    #[inline(always)]
    pub(super) fn launch(&mut self, owner: Owner, after: u64, lent: &Lent) -> usize {
        if self.queued.is_empty() {
            return 0;
        }
        let before = self.held.len();
        for transfer in self.queued.drain(..).map(|transfer| LentTransfer::new(transfer, lent)) {
            match transfer.is_part {
                true => self.parts.push_back(transfer),
                false => self.held.push_back(Held { transfer, owner, after }),
            }
        }
        self.next_release = self.next_release.min(after);
        self.held.len() - before
    }

    /// Begins the next all-to-all-v, which has `count` parts.
    pub(super) fn post_parts(
        &mut self,
        member: &Member,
        count: usize,
        mut done: impl FnMut(Owner),
    ) -> Result<(), Error> {
        let mut parts = self.parts.drain(..count);
        parts.try_for_each(|part| self.messages.post(member, part, Owner::AllToAllV, &mut done))
    }

    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        !self.held.is_empty() || self.messages.is_busy()
    }

    /// Returns whether anything moved. `finished` counts the rank's collectives.
    pub(super) fn poll(
        &mut self,
        member: &Member,
        finished: u64,
        mut done: impl FnMut(Owner),
    ) -> Result<bool, Error> {
        if self.next_release <= finished {
            member.job().check()?;
            self.release(member, finished, &mut done)?;
        }
        self.messages.advance(member, &mut done)
    }

    /// Posts those whose collectives have finished. None overtakes one that it must follow.
    fn release(
        &mut self,
        member: &Member,
        finished: u64,
        done: &mut impl FnMut(Owner),
    ) -> Result<(), Error> {
        let stream = |held: &Held| (held.transfer.peer, held.transfer.direction, held.transfer.tag);
        let mut at = 0;
        while let Some(held) = self.held.get(at) {
            let follows = |earlier: &Held| stream(earlier) == stream(held);
            if held.after > finished || self.held.range(..at).any(follows) {
                at += 1;
            } else if let Some(Held { transfer, owner, .. }) = self.held.remove(at) {
                self.messages.post(member, transfer, owner, done)?;
            }
        }
        let later = self.held.iter().map(|held| held.after).filter(|&after| after > finished);
        self.next_release = later.min().unwrap_or(u64::MAX);
        Ok(())
    }

    /// Whether one that has begun cannot end without `peer`.
    pub(super) fn awaits(&self, peer: Rank) -> bool {
        self.messages.unfinished().any(|(other, _)| other == peer)
    }

    pub(super) fn awaits_any_source(&self) -> bool {
        self.messages.awaits_any_source()
    }

    /// The peers that could end a wait.
    pub(super) fn awaited(&self, member: &Member) -> RankSet {
        let others =
            member.all_ranks().filter(|&it| self.awaits_any_source() && it != member.rank());
        self.messages.unfinished().map(|(peer, _)| peer).chain(others).collect()
    }

    pub(super) fn drain_sources(&mut self) -> impl Iterator<Item = (Owner, Rank)> {
        self.messages.drain_sources()
    }

    /// Begins to wait for receivers to take what was sent, and returns how many those are. Nothing
    /// else may be under way.
    pub(super) fn flush(&mut self, member: &Member) -> Result<usize, Error> {
        self.messages.check_all_received(member.rank())?;
        Ok(self.messages.flush(Owner::Blocking))
    }

    pub(super) fn describe_wait(&self, rank: Rank) -> Option<String> {
        let for_peer = self.messages.unfinished().next().map(|(peer, direction)| match direction {
            Direction::Send => format!("rank {rank} waited for rank {peer} to receive"),
            Direction::Receive => format!("rank {rank} waited for rank {peer} to send"),
        });
        let for_any = || format!("rank {rank} waited for any rank to send");
        for_peer.or_else(|| self.awaits_any_source().then(for_any))
    }

    pub(super) fn abandon(&mut self) {
        self.held.clear();
        self.parts.clear();
        self.messages.abandon();
    }
}
