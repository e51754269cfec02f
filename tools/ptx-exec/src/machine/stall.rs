//! What happens when no thread can run: time passes, and in the end it is a hang.

use std::time::{Duration, Instant};

use super::Machine;
use crate::finding::Finding;

/// How the host is waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiting {
    Blocked,
    /// A host that polls may go on to launch what the kernels wait for, so it gets much longer.
    Polling,
}

/// One attempt to end a stall: move the timer, then let every parked thread poll for a while.
struct Attempt {
    /// The real time since the stall began, in which another host thread could have helped.
    after: Duration,
    timer_jump: Duration,
    patience: u32,
}

const fn attempt(after: Duration, timer_jump: Duration) -> Attempt {
    Attempt { after, timer_jump, patience: 1 << 13 }
}

const fn in_real_time(milliseconds: u64) -> Attempt {
    attempt(Duration::from_millis(milliseconds), Duration::from_millis(milliseconds))
}

const ATTEMPTS: [Attempt; 6] = [
    // A cheap one for threads that were parked by mistake.
    Attempt { patience: 16, ..in_real_time(0) },
    // Lets each wait take its starting time.
    in_real_time(0),
    in_real_time(10),
    in_real_time(120),
    in_real_time(1000),
    attempt(Duration::MAX, Duration::from_secs(60)),
];

const POLLING_LIMIT: Duration = Duration::from_secs(10);
/// Branches taken with no progress anywhere, before starved blocks get a turn.
const UNFAIR_EFFORT: u64 = 1 << 18;
const LIVELOCK_EFFORT: u64 = 1 << 25;

pub(super) struct Stall {
    hang_after: Duration,
    /// The world's progress count when this was last looked at.
    progress: u64,
    since: Option<Instant>,
    attempts_made: usize,
    idle_effort: u64,
}

impl Stall {
    pub(super) fn new(hang_after: Duration) -> Self {
        Self { hang_after, progress: 0, since: None, attempts_made: 0, idle_effort: 0 }
    }

    fn note_progress(&mut self, progress: u64) {
        if progress != self.progress {
            *self = Self { progress, ..Self::new(self.hang_after) };
        }
    }

    pub(super) fn needs_fairness(&self) -> bool {
        self.idle_effort > UNFAIR_EFFORT
    }

    pub(super) fn is_livelock(&mut self, effort: u64, progress: u64) -> bool {
        self.idle_effort += effort;
        self.note_progress(progress);
        self.idle_effort > LIVELOCK_EFFORT
    }
}

impl Machine {
    /// Makes the next attempt, unless it is too early for that.
    pub(super) fn relieve_stall(&mut self, waiting: Waiting) -> Result<bool, Box<Finding>> {
        self.world.progress += u64::from(self.world.memory.take_host_changes());
        self.stall.note_progress(self.world.progress);
        let limit = match waiting {
            Waiting::Blocked => self.stall.hang_after,
            Waiting::Polling => self.stall.hang_after.max(POLLING_LIMIT),
        };
        let next = ATTEMPTS.get(self.stall.attempts_made);
        let due = next.map_or(limit, |attempt| attempt.after.min(limit));
        if self.stall.since.get_or_insert_with(Instant::now).elapsed() < due {
            return Ok(false);
        }
        let Some(attempt) = next else {
            return Err(self.hang(None, "waits for something that nothing running will do"));
        };
        self.stall.attempts_made += 1;
        self.world.nanoseconds += attempt.timer_jump.as_nanos() as u64;
        self.wake_all(attempt.patience);
        Ok(true)
    }

    pub(super) fn wake_all(&mut self, patience: u32) {
        self.world.watchers.clear();
        for block in self.blocks.iter_mut().flatten() {
            block.wake_all(patience);
        }
    }
}
