//! Chooses the block to run next.
//!
//! Fair interleaving hides the faults that need one side far ahead. So the scheduler goes through
//! phases, and in most of them some blocks run only when no other can.

use fastrand::Rng;

use super::block::{Block, Pace};
use super::residency::BlockSlot;
use crate::order::{Actor, DeviceId};

#[derive(Clone, Copy, Default)]
enum Policy {
    #[default]
    Fair,
    StarveDevice(DeviceId),
    FavourDevice(DeviceId),
    StarveBlock(Actor),
    /// A strict order of all blocks, derived from this number.
    Ranked(u64),
}

impl Policy {
    fn priority(self, block: Actor) -> u64 {
        match self {
            Self::Fair => 0,
            Self::StarveDevice(device) => (block.device() != device).into(),
            Self::FavourDevice(device) => (block.device() == device).into(),
            Self::StarveBlock(starved) => (block != starved).into(),
            Self::Ranked(salt) => Rng::with_seed(block.number() ^ salt).u64(..),
        }
    }
}

#[derive(Default)]
pub(super) struct Scheduler {
    policy: Policy,
    pace: Pace,
    picks_left: u32,
    candidates: Vec<BlockSlot>,
}

impl Scheduler {
    pub(super) fn pace(&self) -> Pace {
        self.pace
    }

    /// Ends the phase, so that new work does not inherit a policy aimed at blocks that are gone.
    pub(super) fn restart(&mut self) {
        self.picks_left = 0;
    }

    pub(super) fn pick(
        &mut self,
        blocks: &[Option<Block>],
        rng: &mut Rng,
        be_fair: bool,
    ) -> Option<BlockSlot> {
        if self.picks_left == 0 {
            self.begin_phase(blocks, rng)?;
        }
        self.picks_left -= 1;
        let policy = if be_fair { Policy::Fair } else { self.policy };
        let mut best = 0;
        self.candidates.clear();
        for block in blocks.iter().flatten().filter(|block| block.can_run()) {
            let priority = policy.priority(block.actor());
            if priority > best {
                best = priority;
                self.candidates.clear();
            }
            if priority == best {
                self.candidates.push(block.slot());
            }
        }
        rng.choice(&self.candidates).copied()
    }

    fn begin_phase(&mut self, blocks: &[Option<Block>], rng: &mut Rng) -> Option<()> {
        let someone = rng.choice(blocks.iter().flatten().map(Block::actor).collect::<Vec<_>>())?;
        self.policy = match rng.u8(..6) {
            0 | 1 => Policy::Fair,
            2 => Policy::StarveDevice(someone.device()),
            3 => Policy::FavourDevice(someone.device()),
            4 => Policy::StarveBlock(someone),
            _ => Policy::Ranked(rng.u64(..)),
        };
        let preempt = rng.u8(..3) == 0;
        self.pace = Pace {
            turns: if preempt { 1 << rng.u8(..4) } else { 128 },
            branches: 64 << rng.u8(..6),
            preempt,
        };
        self.picks_left = 1 << rng.u8(6..16);
        Some(())
    }
}
