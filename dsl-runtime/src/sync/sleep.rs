//! Waiting without holding a core for long: spin, then yield, then sleep until woken.

use std::time::{Duration, Instant};

use super::Bell;
use crate::shared::Table;

/// With a core for every rank, a peer is rarely further off than this many polls.
const SPINS: u32 = 2_000;
/// Handing the core to a peer is far cheaper than sleeping and being woken.
const YIELDS: u32 = 200;

/// A peer that keeps pace is seen within this many polls of a loop that does nothing else.
const BRIEF_SPINS: u32 = 16;

/// How many this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Polls until `ready`, or for `spins` more times than once.
#[inline(always)]
pub(crate) fn spin(spins: u32, mut ready: impl FnMut() -> bool) -> bool {
    let mut left = spins;
    while !ready() {
        if left == 0 {
            return false;
        }
        left -= 1;
        std::hint::spin_loop();
    }
    true
}

/// By rank.
pub(crate) type Bells = Table<Bell>;

/// One rank's way of waiting.
pub(crate) struct Sleeper {
    bells: Bells,
    own: usize,
    spins: u32,
    pauses: u32,
    /// Set from when it announces that it will sleep.
    idle_since: Option<Instant>,
}

/// Lets any thread wake one rank.
pub(crate) struct Waker {
    bells: Bells,
    rank: usize,
}

impl Waker {
    /// Call after changing something that the rank looks at between its pauses.
    pub(crate) fn wake(&self) {
        Bell::ring_all([&self.bells[self.rank]]);
    }
}

impl Sleeper {
    pub(crate) fn new(bells: Bells, own: usize) -> Self {
        Self { bells, own, spins: 0, pauses: 0, idle_since: None }
    }

    pub(crate) fn waker(&self) -> Waker {
        Waker { bells: self.bells.clone(), rank: self.own }
    }

    /// Spinning pays only if each rank can have one of the `cores`.
    pub(crate) fn set_cores(&mut self, cores: usize) {
        self.spins = if self.bells.len() <= cores { SPINS } else { 0 };
    }

    /// How long to [`spin`] for a peer before going the long way round, through [`pause`](Self::pause).
    #[inline]
    pub(crate) fn brief_spins(&self) -> u32 {
        if self.pauses == 0 { self.spins.min(BRIEF_SPINS) } else { 0 }
    }

    /// Call after changing something that `ranks` may be waiting for.
    pub(crate) fn wake(&self, ranks: impl IntoIterator<Item = usize>) {
        Bell::ring_all(ranks.into_iter().map(|rank| &self.bells[rank]));
    }

    /// Call between polls that find nothing. Sleeps for at most `longest_nap`, and returns how long
    /// the rank has been sleeping, or nothing while it still spins.
    pub(crate) fn pause(&mut self, longest_nap: Duration) -> Option<Duration> {
        if let Some(since) = self.idle_since {
            self.bells[self.own].sleep(longest_nap);
            self.bells[self.own].announce();
            return Some(since.elapsed());
        }
        self.pauses += 1;
        if self.pauses <= self.spins {
            std::hint::spin_loop();
        } else if self.pauses <= self.spins + YIELDS {
            std::thread::yield_now();
        } else {
            self.bells[self.own].announce();
            self.idle_since = Some(Instant::now());
        }
        None
    }

    /// Call when a poll finds something.
    #[inline]
    pub(crate) fn reset(&mut self) {
        self.pauses = 0;
        if self.idle_since.take().is_some() {
            self.bells[self.own].withdraw();
        }
    }

    /// For a condition that its peer is sure to bring about, and then to ring for.
    pub(crate) fn wait_until(&mut self, mut ready: impl FnMut() -> bool) {
        while !ready() {
            self.pause(Duration::from_secs(60));
        }
        self.reset();
    }
}
