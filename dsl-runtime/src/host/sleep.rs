//! Waiting without holding a core for long: spin, then yield, then sleep until woken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::{Parker, Unparker};

/// With a core for every rank, a peer is rarely further off than this many polls.
const SPINS: u32 = 2_000;
/// Handing the core to a peer is far cheaper than sleeping and being woken.
const YIELDS: u32 = 200;

struct Bell {
    asleep: CachePadded<AtomicBool>,
    unparker: Unparker,
}

/// Wakes the threads of a team.
#[derive(Clone)]
pub(super) struct Bells(Arc<[Bell]>);

impl Bells {
    /// Call after changing something that `threads` may be waiting for.
    pub(super) fn wake(&self, threads: impl IntoIterator<Item = usize>) {
        // Pairs with the fence in `pause`: either the sleeper sees the change, or this sees it sleep.
        fence(Ordering::SeqCst);
        for bell in threads.into_iter().map(|thread| &self.0[thread]) {
            if bell.asleep.load(Ordering::Relaxed) {
                bell.unparker.unpark();
            }
        }
    }
}

/// One thread's way of waiting.
pub(super) struct Sleeper {
    pub(super) bells: Bells,
    thread: usize,
    parker: Parker,
    spins: u32,
    pauses: u32,
    /// Set from when it announces that it will sleep.
    idle_since: Option<Instant>,
}

impl Sleeper {
    pub(super) fn for_team(threads: usize) -> Vec<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let spins = if threads <= cores { SPINS } else { 0 };
        let parkers: Vec<_> = (0..threads).map(|_| Parker::new()).collect();
        let bell = |parker: &Parker| Bell {
            asleep: CachePadded::default(),
            unparker: parker.unparker().clone(),
        };
        let bells = Bells(parkers.iter().map(bell).collect());
        let sleeper = |(thread, parker)| Self {
            bells: bells.clone(),
            thread,
            parker,
            spins,
            pauses: 0,
            idle_since: None,
        };
        parkers.into_iter().enumerate().map(sleeper).collect()
    }

    /// Call between polls that find nothing. Sleeps for at most `longest_nap`, and returns how long
    /// the thread has been sleeping, or nothing while it still spins.
    pub(super) fn pause(&mut self, longest_nap: Duration) -> Option<Duration> {
        if let Some(since) = self.idle_since {
            self.parker.park_timeout(longest_nap);
            return Some(since.elapsed());
        }
        self.pauses += 1;
        if self.pauses <= self.spins {
            std::hint::spin_loop();
        } else if self.pauses <= self.spins + YIELDS {
            std::thread::yield_now();
        } else {
            // The caller polls once more before the first nap.
            self.bells.0[self.thread].asleep.store(true, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            self.idle_since = Some(Instant::now());
        }
        None
    }

    /// Call when a poll finds something.
    pub(super) fn reset(&mut self) {
        self.pauses = 0;
        if self.idle_since.take().is_some() {
            self.bells.0[self.thread].asleep.store(false, Ordering::Relaxed);
        }
    }

    /// For a condition that its peer is sure to bring about, and then to ring for.
    pub(super) fn wait_until(&mut self, mut ready: impl FnMut() -> bool) {
        while !ready() {
            self.pause(Duration::from_secs(60));
        }
        self.reset();
    }
}
