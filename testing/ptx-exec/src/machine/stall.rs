//! What happens when no thread can run: time passes, and in the end it is a hang.
//!
//! While work runs only for a host that waits, the timer jumps ahead, so that a time-out or a hang
//! shows within seconds. Work in the background may be waiting for another process, or for a host
//! that has other things to do first. There the timer counts the real time spent stalled.

use std::time::{Duration, Instant};

use super::Machine;
use super::block::Block;
use crate::config::Config;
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

/// Enough polls for a waiting thread to come to its time-out and its abort flag.
const FULL_PATIENCE: u32 = 1 << 13;

const fn attempt(after: Duration, timer_jump: Duration) -> Attempt {
    Attempt { after, timer_jump, patience: FULL_PATIENCE }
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

/// The pause between looks at polled memory grows with the stall, within these limits.
const PAUSES: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(4));
/// The same for the time between rounds of polling in the background, which cost far more.
const ROUND_GAPS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
/// While work goes on, a round is rarely of use and only slows it down.
const BUSY_ROUND_GAP: Duration = Duration::from_millis(500);

pub(super) struct Stall {
    hang_after: Duration,
    real_time: Option<RealTime>,
    /// The world's progress count when this was last looked at.
    progress: u64,
    since: Option<Instant>,
    attempts_made: usize,
    idle_effort: u64,
}

#[derive(Clone, Copy)]
struct RealTime {
    /// When the last slice ended, if it ended in a stall.
    paused: Option<Instant>,
    /// When the last round of polling ended, unless it is still going.
    last_round: Option<Instant>,
}

impl Stall {
    pub(super) fn new(config: &Config) -> Self {
        let (hang_after, real_time) = if config.background {
            (config.background_hang_after, Some(RealTime { paused: None, last_round: None }))
        } else {
            (config.hang_after, None)
        };
        Self { hang_after, real_time, progress: 0, since: None, attempts_made: 0, idle_effort: 0 }
    }

    fn note_progress(&mut self, progress: u64) {
        if progress != self.progress {
            *self = Self { progress, since: None, attempts_made: 0, idle_effort: 0, ..*self };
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
    pub(crate) fn follow_real_time(&mut self, config: &Config) {
        self.stall = Stall::new(config);
    }

    /// Counts the pause before this slice, and now and then lets parked threads see the timer and
    /// their abort flags. That must not depend on a stall, which other streams' work can put off.
    pub(super) fn catch_up_with_real_time(&mut self) {
        let Some(real_time) = &mut self.stall.real_time else { return };
        let now = Instant::now();
        if let Some(paused) = real_time.paused.take() {
            self.world.nanoseconds += (now - paused).as_nanos() as u64;
        }
        let stalled = self.stall.since.map_or(Duration::ZERO, |since| now - since);
        let gap = if stalled < ROUND_GAPS.0 {
            BUSY_ROUND_GAP
        } else {
            (stalled / 2).clamp(ROUND_GAPS.0, ROUND_GAPS.1)
        };
        match real_time.last_round {
            // The gap starts at the end, or a round that outlasts it would leave no time for a pause.
            None if self.blocks.iter().flatten().any(Block::is_polling_on_request) => {}
            None => real_time.last_round = Some(now),
            Some(ended) if now - ended >= gap => {
                real_time.last_round = None;
                self.world.memory.look_for_exporters();
                self.wake_all(FULL_PATIENCE);
            }
            Some(_) => {}
        }
    }

    /// Returns whether the host or another process has changed anything that a parked thread polls.
    pub(super) fn wake_for_news(&mut self) -> bool {
        let mut news = false;
        for block in self.blocks.iter_mut().flatten() {
            news |= block.wake_for_news(&mut self.world.memory, FULL_PATIENCE);
        }
        self.world.progress += u64::from(news);
        news
    }

    /// Wakes threads, or else says how long to pause before trying again.
    pub(super) fn relieve_stall(
        &mut self,
        waiting: Waiting,
    ) -> Result<Option<Duration>, Box<Finding>> {
        let news = self.wake_for_news();
        self.stall.note_progress(self.world.progress);
        if news {
            return Ok(None);
        }
        let (attempts, limit) = match waiting {
            _ if self.stall.real_time.is_some() => (&ATTEMPTS[..1], self.stall.hang_after),
            Waiting::Blocked => (&ATTEMPTS[..], self.stall.hang_after),
            Waiting::Polling => (&ATTEMPTS[..], self.stall.hang_after.max(POLLING_LIMIT)),
        };
        let next = attempts.get(self.stall.attempts_made);
        let due = next.map_or(limit, |attempt| attempt.after.min(limit));
        let stalled = self.stall.since.get_or_insert_with(Instant::now).elapsed();
        if stalled < due {
            if let Some(real_time) = &mut self.stall.real_time {
                real_time.paused = Some(Instant::now());
            }
            return Ok(Some((stalled / 4).clamp(PAUSES.0, PAUSES.1)));
        }
        let Some(attempt) = next else {
            return Err(self.hang(None, "waits for something that nothing running will do"));
        };
        self.stall.attempts_made += 1;
        self.world.nanoseconds += attempt.timer_jump.as_nanos() as u64;
        self.wake_all(attempt.patience);
        Ok(None)
    }

    pub(super) fn wake_all(&mut self, patience: u32) {
        self.world.watchers.clear();
        for block in self.blocks.iter_mut().flatten() {
            block.wake_all(patience);
        }
    }
}
