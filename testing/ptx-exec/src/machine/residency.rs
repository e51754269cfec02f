//! How many blocks a device holds at once, and where each one is.

use crate::config::Config;

#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub sms: u32,
    pub threads_per_sm: u32,
}

impl Capacity {
    pub(crate) const WARP: u32 = 32;
    pub(crate) const BLOCKS_PER_SM: u32 = 8;

    pub(crate) fn of(config: &Config) -> Self {
        Self { sms: config.sms, threads_per_sm: config.threads_per_sm }
    }

    pub(crate) fn blocks_per_sm(self, threads: u32) -> u32 {
        self.empty_sm().room_for(threads)
    }

    /// The largest block that fits.
    pub(crate) fn max_threads(self) -> u32 {
        (self.threads_per_sm / Self::WARP * Self::WARP).min(1024)
    }

    fn empty_sm(self) -> Vacancy {
        Vacancy { warps: self.threads_per_sm / Self::WARP, blocks: Self::BLOCKS_PER_SM }
    }
}

#[derive(Clone, Copy)]
struct Vacancy {
    warps: u32,
    blocks: u32,
}

impl Vacancy {
    fn room_for(self, threads: u32) -> u32 {
        (self.warps / threads.div_ceil(Capacity::WARP)).min(self.blocks)
    }
}

#[derive(Clone, Copy)]
pub(super) struct SmId(usize);

/// An index into the resident blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BlockSlot(pub usize);

/// Where a resident block is.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub slot: BlockSlot,
    pub stream: usize,
    pub sm: SmId,
}

pub(super) struct Residency(Vec<Vacancy>);

impl Residency {
    pub(super) fn new(capacity: Capacity) -> Self {
        Self(vec![capacity.empty_sm(); capacity.sms as usize])
    }

    /// How many more blocks of this size fit.
    pub(super) fn room_for(&self, threads: u32) -> u32 {
        self.0.iter().map(|sm| sm.room_for(threads)).sum()
    }

    pub(super) fn admit(&mut self, threads: u32) -> Option<SmId> {
        let (index, sm) =
            self.0.iter_mut().enumerate().max_by_key(|(_, sm)| sm.room_for(threads))?;
        if sm.room_for(threads) == 0 {
            return None;
        }
        sm.warps -= threads.div_ceil(Capacity::WARP);
        sm.blocks -= 1;
        Some(SmId(index))
    }

    pub(super) fn vacate(&mut self, sm: SmId, threads: u32) {
        self.0[sm.0].warps += threads.div_ceil(Capacity::WARP);
        self.0[sm.0].blocks += 1;
    }
}
