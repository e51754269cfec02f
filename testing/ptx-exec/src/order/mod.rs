//! Causality order of the PTX memory model.
//!
//! Every access gets a [`Time`] from one counter. What is ordered before a thread is a set of
//! statements "everything this [`Actor`] did up to that time", where the actor is a thread, a whole
//! block (from a barrier) or a whole stream (from a finished operation). A statement about a block
//! replaces the older ones about its threads, and likewise for a stream, which keeps the sets small.
//!
//! The threads of a block share one [`Clock`] between barriers, and each adds only what it has
//! acquired since.

mod clock;
mod patterns;
mod relay;
mod release;

use std::fmt;

pub(crate) use clock::{Clock, Knowledge};
pub(crate) use patterns::{BlockOrder, ThreadOrder, Viewpoint};
pub(crate) use relay::Relay;
pub(crate) use release::Release;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(u64);

impl Time {
    /// Advances the counter and returns a time later than all before.
    #[inline]
    pub(crate) fn tick(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeviceId(pub u8);

impl DeviceId {
    pub(crate) const LIMIT: u8 = 32;

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StreamId(pub u16);

impl StreamId {
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Block,
    Device,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Semantics {
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
    /// A relaxed `red`. Its read is no part of any acquire pattern.
    Reduce,
    /// A `red.release`.
    ReduceRelease,
}

impl Semantics {
    pub(crate) fn without_result(self) -> Self {
        if self.releases() { Self::ReduceRelease } else { Self::Reduce }
    }

    pub(crate) fn observes(self) -> bool {
        !matches!(self, Self::Reduce | Self::ReduceRelease)
    }

    pub(crate) fn acquires(self) -> bool {
        matches!(self, Self::Acquire | Self::AcquireRelease)
    }

    pub(crate) fn releases(self) -> bool {
        matches!(self, Self::Release | Self::AcquireRelease | Self::ReduceRelease)
    }
}

/// A stream, a block or a thread. A stream sorts just before its blocks, and a block just before
/// its threads.
///
/// Successive launches on a stream reuse the same actors, which is sound because each launch is
/// ordered after all of the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Actor(u64);

impl Actor {
    // From the lowest bit: thread + 1, block + 1, stream, device.
    const BLOCK_SHIFT: u32 = 11;
    const STREAM_SHIFT: u32 = 43;
    const DEVICE_SHIFT: u32 = 59;

    pub(crate) fn of_stream(device: DeviceId, stream: StreamId) -> Self {
        Self(u64::from(device.0) << Self::DEVICE_SHIFT | u64::from(stream.0) << Self::STREAM_SHIFT)
    }

    pub(crate) fn with_block(self, block: u32) -> Self {
        Self(self.0 | (u64::from(block) + 1) << Self::BLOCK_SHIFT)
    }

    pub(crate) fn with_thread(self, thread: u32) -> Self {
        Self(self.0 | (u64::from(thread) + 1))
    }

    #[inline]
    pub(crate) fn whole_stream(self) -> Self {
        Self(self.0 >> Self::STREAM_SHIFT << Self::STREAM_SHIFT)
    }

    #[inline]
    pub(crate) fn whole_block(self) -> Self {
        Self(self.0 >> Self::BLOCK_SHIFT << Self::BLOCK_SHIFT)
    }

    #[inline]
    pub(crate) fn device(self) -> DeviceId {
        DeviceId((self.0 >> Self::DEVICE_SHIFT) as u8)
    }

    /// A number that no other actor has.
    pub(crate) fn number(self) -> u64 {
        self.0
    }

    /// The linear index of the block and of the thread in it, if this is a thread.
    pub(crate) fn block_and_thread(self) -> Option<(u32, u32)> {
        let thread = (self.0 - self.whole_block().0) as u32;
        Some((((self.0 >> Self::BLOCK_SHIFT) as u32).checked_sub(1)?, thread.checked_sub(1)?))
    }

    /// The narrowest scope that includes both.
    #[inline]
    pub(crate) fn distance(self, other: Self) -> Scope {
        if self.whole_block() == other.whole_block() {
            Scope::Block
        } else if self.device() == other.device() {
            Scope::Device
        } else {
            Scope::System
        }
    }
}
