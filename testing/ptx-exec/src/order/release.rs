//! What a release pattern carries from one thread to another.

use std::rc::Rc;

use super::{Actor, Clock, Knowledge, Time};

/// What a strong write hands to a thread that acquires it.
#[derive(Debug)]
pub(crate) struct Release {
    pub(super) origin: Actor,
    pub(super) time: Time,
    /// By the reader's distance, since a narrow fence may follow a wider one.
    pub(super) by_distance: [Option<Rc<Knowledge>>; 3],
}

impl Release {
    /// Whether this hands on at least as much as `other`.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        self.origin == other.origin && self.time >= other.time && self.widest() >= other.widest()
    }

    pub(super) fn is_within(&self, clock: &Clock) -> bool {
        clock.covers(self.origin, self.time)
    }

    /// The most that it hands to anyone.
    pub(super) fn knowledge(&self) -> Option<&Knowledge> {
        self.by_distance[0].as_deref()
    }

    fn widest(&self) -> usize {
        self.by_distance.iter().flatten().count()
    }
}
