//! One rank's run of a direct form. It goes as far as it can without waiting.

mod script;
mod scripts;

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, Lowering, Plan};
use script::{Action, Script};
use scripts::{Key, Scripts};

use super::memory::{Access, Arithmetic, Exchange};
use super::stores::Stores;
use crate::failure::{Awaited, DirectStall};
use crate::sync::{Sleeper, prefetch, prefetch_for_writing, spin};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    Leaving,
}

/// A rank's progress word only ever counts up: by one at entry, by the most stages for each tile,
/// and by one at exit. All ranks count alike, so each knows what the others' words mean.
pub(super) struct DirectRank {
    rank: Rank,
    exchange: Exchange,
    scripts: Scripts,
    stores: Stores,
    /// The flag of the current call's packets.
    number: u64,
    /// The progress at this call's entry, and at its exit.
    entered: u64,
    exited: u64,
    phase: Phase,
    tile: usize,
    action: usize,
}

impl DirectRank {
    pub(super) fn new(rank: Rank, exchange: Exchange) -> Self {
        Self {
            rank,
            exchange,
            scripts: Scripts::default(),
            stores: Stores::default(),
            number: 0,
            entered: 0,
            exited: 0,
            phase: Phase::Leaving,
            tile: 0,
            action: 0,
        }
    }

    /// The flag of the loaded call's packets.
    #[inline]
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// Readies a call that selection has found the plan fit for. `number` is the flag of its packets,
    /// and says which set of slots they take: it must be above all earlier ones, on all ranks alike.
    #[inline]
    pub(super) fn load(
        &mut self,
        plan: &Plan,
        lowering: Lowering,
        is_copied: bool,
        share_bytes: usize,
        number: u64,
    ) -> Result<(), Error> {
        self.scripts.load(plan, Key { lowering, is_copied, share_bytes }, self.rank)?;
        (self.number, self.tile, self.action) = (number, 0, 0);
        Ok(())
    }

    fn script(&self) -> &Script {
        self.scripts.current()
    }

    /// What each rank needs for the loaded call.
    pub(super) fn scratch_bytes(&self) -> usize {
        self.script().scratch_bytes
    }

    /// Sends the packets that are only this rank's input, and writes nothing else, so that they can
    /// travel with the call's announcement. That must then wake their receivers.
    /// All ranks must have finished the call before last.
    #[inline]
    pub(super) fn send_early(
        &mut self,
        access: &mut Access<'_>,
        arithmetic: &Arithmetic,
    ) -> Result<(), Error> {
        let early = self.script().early;
        self.run_until(early, access, arithmetic, None)?;
        self.action += usize::from(early > 0);
        Ok(())
    }

    /// Starts fetching the first packets, so that they come with their senders' announcements.
    #[inline]
    pub(super) fn prefetch(&self) {
        let slots = self.exchange.slots_start(self.number);
        self.script().first_received.iter().for_each(|&line| prefetch(slots.wrapping_add(line)));
    }

    /// The next call is often like this one. All ranks are done with the slots that it would write.
    #[inline]
    pub(super) fn prefetch_for_next_call(&self) {
        let slots = self.exchange.slots_start(self.number + 1);
        self.script()
            .first_sent
            .iter()
            .for_each(|&line| prefetch_for_writing(slots.wrapping_add(line)));
    }

    /// Starts the loaded call, which every rank is known to have entered.
    #[inline]
    pub(super) fn start(&mut self) {
        let stages = self.script().tiles as u64 * self.script().most_stages;
        self.entered = self.exited + 1;
        (self.exited, self.phase) = (self.entered + stages + 1, Phase::Working);
    }

    /// Returns whether it moved, and what it waits for unless it has finished.
    #[inline]
    pub(super) fn advance(
        &mut self,
        access: &mut Access<'_>,
        arithmetic: &Arithmetic,
        sleeper: &Sleeper,
    ) -> Result<(bool, Option<DirectStall>), Error> {
        let (rank, before) = (self.rank, (self.phase, self.tile, self.action));
        let outside_stages = |awaited| DirectStall { rank, stage: 0, awaited };
        let mut stall = None;
        while self.phase == Phase::Working {
            let end = self.script().actions.len();
            stall = self.run_until(end, access, arithmetic, Some(sleeper))?;
            if stall.is_some() {
                break;
            }
            (self.tile, self.action) = (self.tile + 1, 0);
            let Script { tiles, exit_signals, ranks, .. } = self.script();
            if self.tile == *tiles {
                if !exit_signals.is_empty() {
                    self.exchange.progress(rank).store(self.exited, Release);
                    sleeper.wake(ranks[exit_signals.clone()].iter().map(|peer| peer.index()));
                }
                self.phase = Phase::Leaving;
            }
        }
        if stall.is_none() {
            spin(sleeper.brief_spins(), || {
                let visitor = self.first_behind(&self.script().exit_waits, self.exited);
                stall = visitor.map(Awaited::Exit).map(outside_stages);
                stall.is_none()
            });
        }
        Ok((before != (self.phase, self.tile, self.action), stall))
    }

    #[inline]
    fn first_behind(&self, peers: &Range<usize>, goal: u64) -> Option<Rank> {
        let mut peers = self.script().ranks[peers.clone()].iter().copied();
        peers.find(|&peer| self.exchange.progress(peer).load(Acquire) < goal)
    }

    /// Takes this tile's actions up to `end`, or to a wait.
    fn run_until(
        &mut self,
        end: usize,
        access: &mut Access<'_>,
        arithmetic: &Arithmetic,
        sleeper: Option<&Sleeper>,
    ) -> Result<Option<DirectStall>, Error> {
        let Self { rank, ref exchange, ref scripts, number, tile, .. } = *self;
        let script = scripts.current();
        let end_of = |stage| self.entered + tile as u64 * script.most_stages + u64::from(stage) + 1;
        for action in &script.actions[self.action..end] {
            match *action {
                Action::AwaitStage { stage, end } => {
                    if exchange.progress(end.rank).load(Acquire) < end_of(end.stage) {
                        return Ok(Some(DirectStall {
                            rank,
                            stage,
                            awaited: Awaited::Signal(end.rank),
                        }));
                    }
                }
                Action::AwaitPacket { stage, slot, flag } => {
                    if exchange.flag(number, flag).load(Acquire) != number {
                        return Ok(Some(DirectStall {
                            rank,
                            stage,
                            awaited: Awaited::Packet(slot),
                        }));
                    }
                }
                Action::Fold(ref run) if access.is_copied() => {
                    access.copy_and_fold(&script.aim(run, tile, false), arithmetic)?;
                }
                Action::Fold(ref run) => self.stores.write(
                    if run.packets != 0 { run.bytes } else { 0 },
                    #[inline(always)]
                    |streams| access.fold(&script.aim(run, tile, streams), arithmetic),
                ),
                Action::Publish { slot, flag, bytes } => {
                    exchange.publish(number, slot, flag, bytes)
                }
                Action::EndStage(stage) => exchange.progress(rank).store(end_of(stage), Release),
                Action::Wake(ref peers) => {
                    let peers = script.ranks[peers.clone()].iter().map(|peer| peer.index());
                    sleeper.inspect(|sleeper| sleeper.wake(peers));
                }
            }
            self.action += 1;
        }
        Ok(None)
    }
}
