//! The state that all devices share.

use fastrand::Rng;

use super::count::Counter;
use super::spin::Watchers;
use crate::config::{Config, Peers};
use crate::memory::Memory;
use crate::order::{Knowledge, Relay, Time};

/// What a running thread can touch outside its block.
pub(super) struct World {
    pub memory: Memory,
    pub peers: Peers,
    pub rng: Rng,
    pub now: Time,
    /// What `%globaltimer` reads.
    pub nanoseconds: u64,
    pub watchers: Watchers,
    /// Counts the events that could end some thread's wait: writes, exits and stream operations.
    pub progress: u64,
    /// What each device's `fence.sc` instructions have ordered, and the same for the system.
    pub device_fences: Vec<Knowledge>,
    pub system_fences: Knowledge,
    pub relay: Relay,
    pub counter: Option<Counter>,
}

impl World {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            memory: Memory::default(),
            peers: config.peers,
            rng: Rng::with_seed(config.seed),
            now: Time::default(),
            // Like the real timer, far from zero and beyond 32 bits.
            nanoseconds: 1 << 60,
            watchers: Watchers::default(),
            progress: 0,
            device_fences: (0..config.devices).map(|_| Knowledge::default()).collect(),
            system_fences: Knowledge::default(),
            relay: Relay::default(),
            counter: config.counts.clone().map(Counter::new),
        }
    }

    pub(super) fn flag_arrivals(&self) -> u64 {
        self.counter.as_ref().map_or(0, |counter| counter.arrivals)
    }
}
