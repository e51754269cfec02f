//! The modelled devices: they run the work queued on streams.

mod access;
mod block;
mod broadcast;
mod count;
mod diagnose;
mod fault;
mod interpret;
mod launch;
mod residency;
mod schedule;
mod site;
mod spin;
mod stall;
mod stream;
mod target;
mod thread;
mod transfer;
mod world;

use std::rc::Rc;
use std::time::{Duration, Instant};

pub(crate) use launch::{Launch, Module};
pub(crate) use residency::Capacity;
pub(crate) use stall::Waiting;
pub(crate) use stream::{Marker, Work};
pub(crate) use transfer::Transfer;

use crate::config::Config;
use crate::finding::Finding;
use crate::memory::Memory;
use crate::order::Clock;
use block::Block;
use diagnose::LaunchLog;
use residency::{BlockSlot, Residency};
use schedule::Scheduler;
use stall::Stall;
use stream::Stream;
use world::World;

/// How long the devices run before other host threads get to make their calls.
const SLICE: Duration = Duration::from_millis(2);
/// Reading the real clock costs as much as a short turn.
const PICKS_PER_CLOCK_READ: u32 = 16;

/// How a slice of running ended.
pub(crate) enum Run {
    Finished,
    Busy,
    /// Every thread is waiting. Only the host, another process or real time can change that, which
    /// is worth looking for after the pause.
    Stalled {
        pause: Duration,
    },
}

pub(crate) struct Machine {
    world: World,
    streams: Vec<Stream>,
    new_work: bool,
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
        Self {
            world: World::new(config),
            streams: Vec::new(),
            new_work: false,
            blocks: Vec::new(),
            devices: (0..config.devices).map(|_| Residency::new(Capacity::of(config))).collect(),
            host_clock: Rc::default(),
            scheduler: Scheduler::default(),
            stall: Stall::new(config),
            log: LaunchLog::default(),
        }
    }

    pub(crate) fn memory(&mut self) -> &mut Memory {
        &mut self.world.memory
    }

    /// Runs queued work of all streams, until `marker` is reached or, without one, none is left.
    /// Where the slice ends has no effect on the schedule.
    pub(crate) fn run_slice(
        &mut self,
        marker: Option<&Marker>,
        waiting: Waiting,
    ) -> Result<Run, Box<Finding>> {
        let start = Instant::now();
        if std::mem::take(&mut self.new_work) {
            self.advance_streams()?;
        }
        self.catch_up_with_real_time();
        loop {
            for _ in 0..PICKS_PER_CLOCK_READ {
                if let Some(reached) = marker.and_then(Marker::reached) {
                    self.host_clock = self.host_clock.join(&reached.clock);
                    return Ok(Run::Finished);
                }
                self.wake_watchers();
                let be_fair = self.stall.needs_fairness();
                if self.blocks.iter().flatten().any(Block::can_run)
                    && let Some(slot) =
                        self.scheduler.pick(&self.blocks, &mut self.world.rng, be_fair)
                {
                    self.run_block(slot)?;
                } else if self.is_idle() {
                    return Ok(Run::Finished);
                } else if let Some(counter) = &mut self.world.counter
                    && counter.deliver(&mut self.world.watchers)
                {
                    self.world.progress += 1;
                } else if let Some(pause) = self.relieve_stall(waiting)? {
                    return Ok(Run::Stalled { pause });
                }
            }
            if start.elapsed() >= SLICE {
                self.wake_for_news();
                return Ok(Run::Busy);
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
