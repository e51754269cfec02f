//! Order that passes through other processes.
//!
//! A peer may acquire what one thread here released and pass it on to another, and none of that
//! can be seen from here. To raise no false alarm, peers are taken to pass on everything at once.

use std::rc::Rc;

use super::{Clock, Knowledge, Release};

/// All that has been released through memory that other processes share.
#[derive(Default)]
pub(crate) struct Relay {
    merged: Rc<Clock>,
    recent: Knowledge,
}

impl Relay {
    pub(crate) fn publish(&mut self, release: &Release) {
        if let Some(knowledge) = release.knowledge().filter(|_| !release.is_within(&self.merged)) {
            self.recent.add(knowledge);
        }
    }

    pub(crate) fn clock(&mut self) -> &Rc<Clock> {
        if !self.recent.is_empty() {
            self.recent.add_clock(&self.merged);
            self.merged = std::mem::take(&mut self.recent).into_clock();
        }
        &self.merged
    }
}
