//! What a rank tells the others while it waits.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

use ringsmith_compiler::internal::Rank;

use super::rank_set::RankSet;

const HEAD_WORDS: usize = 7;
pub(super) const NOTICE_WORDS: usize = HEAD_WORDS + size_of::<RankSet>() / 8;

/// Whom a rank waits for, and why.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wait {
    pub(crate) need: Need,
    pub(crate) posture: Posture,
    pub(crate) awaited: RankSet,
}

/// What the awaited ranks have yet to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    /// Make the collective call that this rank has made.
    Call = 1,
    /// Go on with a call that all have made.
    Progress,
    /// Send or receive.
    Transfer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Posture {
    /// It can do nothing on this communicator until an awaited rank does something.
    Blocked,
    /// Its program or its stream is held up, but it may have more under way.
    Waiting,
    /// The wait is that of started calls, and its program may be anywhere.
    Unattended,
}

/// Where a chain of waits ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Culprit {
    /// At a rank that waits for nobody, which goes by its number in the whole job.
    Rank(Rank),
    /// Nowhere.
    Cycle,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Notice {
    pub(super) wait: Option<Wait>,
    /// It goes up with each new wait.
    pub(super) episode: u64,
    /// An uptime of the reader's host, and how long the rank had waited by then.
    pub(super) noted_at: Duration,
    pub(super) waited: Duration,
    /// A hash of the episodes in which it had seen all the awaited ranks blocked, before it last looked
    /// for work in vain.
    pub(super) witnessed: Option<NonZeroU64>,
    /// If it waits on another communicator of the job, where that leads.
    pub(super) elsewhere: Option<Culprit>,
}

impl Notice {
    pub(super) fn words(&self) -> [u64; NOTICE_WORDS] {
        let mut words = [0; _];
        words[..HEAD_WORDS].copy_from_slice(&[
            self.wait.map_or(0, |wait| wait.need as u64),
            self.wait.map_or(0, |wait| wait.posture as u64),
            self.episode,
            self.noted_at.as_millis() as u64,
            self.waited.as_millis() as u64,
            self.witnessed.map_or(0, NonZeroU64::get),
            match self.elsewhere {
                None => 0,
                Some(Culprit::Cycle) => 1,
                Some(Culprit::Rank(rank)) => 2 + u64::from(rank.0),
            },
        ]);
        let awaited = self.wait.map_or(RankSet::EMPTY, |wait| wait.awaited);
        words[HEAD_WORDS..].copy_from_slice(bytemuck::cast_slice(&[awaited]));
        words
    }

    /// Any words are one. Its sets may have ranks that the job lacks.
    pub(super) fn from_words(words: &[u64; NOTICE_WORDS]) -> Self {
        let [need, posture, episode, noted_at, waited, witnessed, elsewhere, ref awaited @ ..] =
            *words;
        let need =
            [Need::Call, Need::Progress, Need::Transfer].into_iter().find(|&it| it as u64 == need);
        let postures = [Posture::Blocked, Posture::Waiting, Posture::Unattended];
        let wait = |(need, &posture)| Wait { need, posture, awaited: bytemuck::cast(*awaited) };
        Self {
            wait: need.zip(postures.get(posture as usize)).map(wait),
            episode,
            noted_at: Duration::from_millis(noted_at),
            waited: Duration::from_millis(waited),
            witnessed: NonZeroU64::new(witnessed),
            elsewhere: match elsewhere {
                0 => None,
                1 => Some(Culprit::Cycle),
                number => Some(Culprit::Rank(Rank((number - 2) as u32))),
            },
        }
    }
}

/// A notice behind a sequence lock. One thread at a time writes it.
#[derive(Debug)]
#[repr(C)]
pub(super) struct NoticeCell {
    /// Odd during a write.
    version: AtomicU64,
    words: [AtomicU64; NOTICE_WORDS],
}

impl NoticeCell {
    pub(super) fn store(&self, notice: &Notice) {
        let version = self.version.load(Relaxed);
        self.version.store(version + 1, Relaxed);
        fence(Release);
        self.words.iter().zip(notice.words()).for_each(|(word, value)| word.store(value, Relaxed));
        self.version.store(version + 2, Release);
    }

    /// A writer that has stopped halfway has left no notice.
    pub(super) fn load(&self) -> Notice {
        const TRIES: usize = 100;
        let attempt = |_| {
            let version = self.version.load(Acquire);
            let words = self.words.each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            if version.is_multiple_of(2) && self.version.load(Relaxed) == version {
                return Some(Notice::from_words(&words));
            }
            std::thread::yield_now();
            None
        };
        (0..TRIES).find_map(attempt).unwrap_or_default()
    }
}
