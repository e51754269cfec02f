//! What both sides of a handshake go by, and how it ends.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringsmith_compiler::{Error, ErrorKind};

use super::connection::{Connection, Received, watch};
use super::message::Message;
use crate::fabric::Settings;
use crate::failure;
use crate::job::board::Board;
use crate::job::origin::NetworkSetup;
use crate::job::rendezvous::Rendezvous;
use crate::job::{Invitation, Process};
use crate::shared::Segment;

/// How long rank 0 stays after a failure, to tell the ranks that come late.
pub(super) const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Handshake<'a> {
    pub(super) invitation: &'a Invitation,
    /// The release, backend and transport, which all ranks must have in common.
    pub(super) build: &'a str,
    /// In order. They meet at the first.
    pub(super) ranks: Vec<usize>,
    pub(super) rendezvous: Rendezvous,
    pub(super) secret: Vec<u8>,
    /// `None` once the hosts are known.
    pub(super) fabric: Option<Settings>,
    pub(super) started: Instant,
    pub(super) keep_waiting: &'a dyn Fn() -> Result<(), Error>,
}

/// What the ranks of one host have in common.
pub(in crate::job) struct SharedHost {
    pub(in crate::job) segment: Segment,
    pub(in crate::job) board: Board,
    /// That of each of its ranks, in order.
    pub(in crate::job) processes: Vec<Arc<Process>>,
}

pub(super) enum Outcome {
    OneHost(SharedHost),
    Network(NetworkSetup),
}

pub(super) fn died_at_start_up(rank: usize) -> Error {
    Error::new(ErrorKind::Remote, format!("rank {rank} has died or given up during start-up"))
        .blaming(rank)
}

impl Handshake<'_> {
    pub(super) fn check_timeout(&self, awaited: impl FnOnce() -> String) -> Result<(), Error> {
        let Invitation { timeout, .. } = *self.invitation;
        if self.started.elapsed() > timeout {
            let wait =
                format!("rank {} waited for {} at start-up", self.invitation.rank(), awaited());
            return Err(failure::timed_out(&wait, timeout));
        }
        (self.keep_waiting)()
    }

    /// What is wrong with another rank's hello, if it is not for this release and number of ranks.
    pub(super) fn disagreement(&self, rank: usize, ranks: usize, build: &str) -> Option<String> {
        let (own, expected, own_build) =
            (self.invitation.rank(), self.invitation.ranks(), self.build);
        if build != own_build {
            return Some(format!("rank {rank} runs {build}, but rank {own} runs {own_build}"));
        }
        let message =
            || format!("rank {rank} expects {ranks} ranks, but rank {own} expects {expected}");
        (ranks != expected).then(message)
    }

    /// The next message from `rank`.
    pub(super) fn receive(&self, rank: usize, connection: &Connection) -> Result<Message, Error> {
        loop {
            match connection.receive() {
                Received::Message(message, _) => return Ok(message),
                Received::Nothing => self.check_timeout(|| format!("rank {rank}"))?,
                Received::Closed => return Err(died_at_start_up(rank)),
            }
            watch([connection.as_fd()]);
        }
    }
}
