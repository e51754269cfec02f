//! How ranks tell each other that something is ready.
//!
//! `tests/loom.rs` compiles [`ring`] and [`bell`] against loom's versions of what this imports.

mod bell;
mod prefetch;
mod ring;
mod sleep;
mod team;

use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

pub(crate) use bell::Bell;
pub(crate) use prefetch::{prefetch, prefetch_for_writing};
pub(crate) use ring::{CACHE_LINE, Positions, Reader, Writer};
use rustix::thread::futex;
pub(crate) use sleep::{Bells, Sleeper, Waker, cores, spin};
pub(crate) use team::Team;

use crate::shared::Shareable;

// SAFETY: it is one atomic integer, and padding.
unsafe impl Shareable for Bell {}
// SAFETY: it is two atomic integers, and padding.
unsafe impl Shareable for Positions {}

/// Sleeps if `word` holds `expected`. It may return early for any reason.
fn futex_wait(word: &AtomicU32, expected: u32, longest: Duration) {
    let _ = futex::wait(word, futex::Flags::empty(), expected, longest.try_into().ok().as_ref());
}

fn futex_wake(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), 1);
}
