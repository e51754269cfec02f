//! A word that one rank sleeps on, and that others ring.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::{AtomicU32, fence, futex_wait, futex_wake};

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;

#[derive(Debug, Default)]
pub(crate) struct Bell(CachePadded<AtomicU32>);

impl Bell {
    /// Call after changing something that their owners may be waiting for.
    pub(crate) fn ring_all<'a>(bells: impl IntoIterator<Item = &'a Self>) {
        // Pairs with the fence in `announce`: the sleeper sees the change, or this sees it sleep.
        fence(SeqCst);
        for Self(word) in bells {
            if word.load(Relaxed) == ASLEEP && word.swap(AWAKE, Relaxed) == ASLEEP {
                futex_wake(word);
            }
        }
    }

    /// Its owner must call this, and then poll once more, before each [`sleep`](Self::sleep).
    pub(crate) fn announce(&self) {
        self.0.swap(ASLEEP, Relaxed);
        fence(SeqCst);
    }

    /// Returns at once if it has been rung since the announcement.
    pub(crate) fn sleep(&self, longest: Duration) {
        futex_wait(&self.0, ASLEEP, longest);
    }

    /// Spares the others from waking an owner that is busy again.
    pub(crate) fn withdraw(&self) {
        self.0.swap(AWAKE, Relaxed);
    }
}
