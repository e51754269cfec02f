//! A rank's rails as its peers share them.

use std::sync::Arc;

use ringsmith_compiler::Error;

use super::ofi::Rail;
use super::record::FRAME_HEAD_BYTES;
use super::scheduler::{RailScheduler, Schedule};

/// What all peers are reached through.
pub(super) struct RailSet {
    pub(super) rails: Vec<Rail>,
    pub(super) scheduler: Arc<dyn RailScheduler>,
    pub(super) frame_head: [u8; FRAME_HEAD_BYTES],
    /// For the start of a part's record.
    pub(super) scratch: Vec<u8>,
}

impl RailSet {
    pub(super) fn schedule(&self, bytes: usize) -> Result<Schedule, Error> {
        let schedule = self.scheduler.schedule(bytes, self.rails.len());
        schedule.check(bytes, self.rails.len()).map(|()| schedule)
    }
}
