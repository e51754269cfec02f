//! The modelled devices: they run the work queued on streams, when the host waits for some of it.

mod access;
mod block;
mod broadcast;
mod diagnose;
mod interpret;
mod launch;
mod residency;
mod schedule;
mod spin;
mod stall;
mod stream;
mod transfer;

use std::rc::Rc;

use fastrand::Rng;

pub(crate) use launch::{Launch, Module};
pub(crate) use residency::Capacity;
pub(crate) use stall::Waiting;
pub(crate) use stream::{Marker, Work};
pub(crate) use transfer::Transfer;

use crate::config::Config;
use crate::finding::{Finding, Kind};
use crate::memory::{Access, BadAddress, Memory};
use crate::order::{Clock, Knowledge, Time};
use block::Block;
use diagnose::{Culprit, LaunchLog};
use residency::Residency;
use schedule::Scheduler;
use spin::Watchers;
use stall::Stall;
use stream::Stream;

/// An index into the resident blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct BlockSlot(usize);

/// A finding that does not know yet who caused it.
struct Fault {
    kind: Kind,
    detail: String,
    /// The other party, and when it acted.
    other: Option<(Culprit, Time)>,
}

type Checked<T> = Result<T, Box<Fault>>;

impl Fault {
    #[cold]
    fn new(kind: Kind, detail: String) -> Box<Self> {
        Box::new(Self { kind, detail, other: None })
    }

    #[cold]
    fn race(new: &Access, address: u64, old: Access) -> Box<Self> {
        let detail = format!(
            "{} at {address:#x} is not ordered after the {} by",
            new.describe(),
            old.describe()
        );
        Box::new(Self {
            kind: Kind::Race,
            detail,
            other: Some((Culprit { actor: old.actor, line: old.line }, old.time)),
        })
    }
}

impl From<BadAddress> for Box<Fault> {
    fn from(bad: BadAddress) -> Self {
        Fault::new(bad.kind, bad.detail)
    }
}

/// What a running thread can touch outside its block.
struct World {
    memory: Memory,
    rng: Rng,
    now: Time,
    /// What `%globaltimer` reads.
    nanoseconds: u64,
    watchers: Watchers,
    /// Counts the events that could end some thread's wait: writes, exits and stream operations.
    progress: u64,
    /// What each device's `fence.sc` instructions have ordered, and the same for the system.
    device_fences: Vec<Knowledge>,
    system_fences: Knowledge,
}

pub(crate) struct Machine {
    world: World,
    streams: Vec<Stream>,
    blocks: Vec<Option<Block>>,
    devices: Vec<Residency>,
    /// What the host has waited for. All host threads share it.
    host_clock: Rc<Clock>,
    scheduler: Scheduler,
    stall: Stall,
    log: LaunchLog,
}

impl Machine {
    pub(crate) fn new(config: &Config) -> Self {
        let devices = 0..config.devices;
        Self {
            world: World {
                memory: Memory::default(),
                rng: Rng::with_seed(config.seed),
                now: Time::default(),
                // Like the real timer, far from zero and beyond 32 bits.
                nanoseconds: 1 << 60,
                watchers: Watchers::default(),
                progress: 0,
                device_fences: devices.clone().map(|_| Knowledge::default()).collect(),
                system_fences: Knowledge::default(),
            },
            streams: Vec::new(),
            blocks: Vec::new(),
            devices: devices.map(|_| Residency::new(Capacity::of(config))).collect(),
            host_clock: Rc::default(),
            scheduler: Scheduler::default(),
            stall: Stall::new(config.hang_after),
            log: LaunchLog::default(),
        }
    }

    pub(crate) fn memory(&mut self) -> &mut Memory {
        &mut self.world.memory
    }

    /// Runs queued work of all streams until `marker` is reached. `false` means that every thread
    /// is waiting, and only the host or the passing of real time can change that.
    pub(crate) fn run_until(
        &mut self,
        marker: &Marker,
        waiting: Waiting,
    ) -> Result<bool, Box<Finding>> {
        self.advance_streams()?;
        loop {
            if let Some(reached) = marker.reached() {
                self.host_clock = self.host_clock.join(&reached.clock);
                return Ok(true);
            }
            self.wake_watchers();
            match self.scheduler.pick(
                &self.blocks,
                &mut self.world.rng,
                self.stall.needs_fairness(),
            ) {
                Some(slot) => self.run_block(slot)?,
                None if self.relieve_stall(waiting)? => {}
                None => return Ok(false),
            }
        }
    }

    fn wake_watchers(&mut self) {
        for (slot, thread) in self.world.watchers.take_woken() {
            if let Some(block) = &mut self.blocks[slot.0] {
                block.wake(thread, 0);
            }
        }
    }

    fn run_block(&mut self, slot: BlockSlot) -> Result<(), Box<Finding>> {
        let Some(block) = &mut self.blocks[slot.0] else { return Ok(()) };
        let effort = block
            .run(&mut self.world, self.scheduler.pace())
            .map_err(|(place, fault)| self.log.finding(place, *fault))?;
        if block.finished() {
            self.retire(slot);
            self.advance_streams()?;
        } else if self.stall.is_livelock(effort, self.world.progress) {
            return Err(self.hang(Some(slot), "loops without writing memory"));
        }
        Ok(())
    }
}
