//! Rank 0's side of start-up, until all ranks have come.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use ringsmith_compiler::{Error, ErrorKind};
use rustix::io::Errno;

use super::door::Door;
use super::invitation::Place;
use super::wire::{self, Message, Received, watch};
use super::{Invitation, Process, UniqueId};
use crate::shared::Trying;

/// How long rank 0 stays after a failure, to tell the ranks that come late.
pub(super) const LINGER: Duration = Duration::from_secs(1);
/// Connections that have said nothing yet. A member speaks at once, so the oldest can go.
const MAX_STRANGERS: usize = 64;

pub(super) fn died_at_start_up(rank: usize) -> Error {
    Error::new(ErrorKind::Remote, format!("rank {rank} has died or given up during start-up"))
        .blaming(rank)
}

/// Rank 0's view of who has come.
pub(super) struct Lobby<'a> {
    invitation: &'a Invitation,
    build: &'a str,
    listener: OwnedFd,
    door: Option<Door>,
    strangers: VecDeque<OwnedFd>,
    /// By rank; rank 0's stays empty.
    guests: Vec<Option<(OwnedFd, Process)>>,
}

impl<'a> Lobby<'a> {
    pub(super) fn open(invitation: &'a Invitation, build: &'a str) -> Result<Self, Error> {
        let name = match &invitation.place {
            Place::Named(name) => name.clone(),
            Place::Port(..) => UniqueId::new()?.name(),
        };
        let (listener, address) = wire::socket(&name)?;
        rustix::net::bind(&listener, &address).map_err(|error| match error {
            Errno::ADDRINUSE => {
                Error::new(ErrorKind::Mismatch, "another process is already rank 0 of this job")
            }
            _ => Error::new(ErrorKind::System, format!("cannot bind a socket: {error}")),
        })?;
        rustix::net::listen(&listener, 1024).trying("listen")?;
        let door = match &invitation.place {
            Place::Named(_) => None,
            Place::Port(host, port) => Some(Door::open(host, *port, &name)?),
        };
        let guests = (0..invitation.ranks()).map(|_| None).collect();
        Ok(Self { invitation, build, listener, door, strangers: VecDeque::new(), guests })
    }

    pub(super) fn missing(&self) -> impl Iterator<Item = usize> + '_ {
        (1..self.guests.len()).filter(|&rank| self.guests[rank].is_none())
    }

    pub(super) fn into_guests(self) -> impl Iterator<Item = (OwnedFd, Process)> + use<> {
        self.guests.into_iter().flatten()
    }

    /// Waits up to a tick, and then deals with whoever has come.
    pub(super) fn admit(&mut self) -> Result<(), Error> {
        let door = self.door.as_ref().map(|door| door.listener.as_fd());
        watch(self.strangers.iter().chain([&self.listener]).map(AsFd::as_fd).chain(door));
        self.door.iter().for_each(Door::answer);
        let mut outcome = Ok(());
        for _ in 0..MAX_STRANGERS {
            match rustix::net::accept_with(&self.listener, wire::FLAGS) {
                Ok(socket) => self.strangers.extend(Some(socket).filter(wire::is_same_user)),
                Err(error @ (Errno::MFILE | Errno::NFILE)) => {
                    outcome = Err(error).trying("admit a rank")
                }
                Err(_) => break,
            }
        }
        for socket in std::mem::take(&mut self.strangers) {
            match wire::receive(&socket) {
                Received::Nothing => self.strangers.push_back(socket),
                Received::Message(hello, descriptors) => {
                    outcome = outcome.and(self.greet(socket, hello, descriptors))
                }
                Received::Closed => {}
            }
        }
        self.strangers.drain(..self.strangers.len().saturating_sub(MAX_STRANGERS));
        outcome
    }

    /// Fails only for a member's mistake. A stranger is just sent away.
    fn greet(
        &mut self,
        socket: OwnedFd,
        hello: Message,
        mut descriptors: Vec<OwnedFd>,
    ) -> Result<(), Error> {
        let Message::Hello { rank, ranks, process: id, build, secret } = hello else {
            return Ok(());
        };
        let refuse = |error: &Error| _ = Message::Refusal(error.clone()).send(&socket, &[]);
        if secret != self.invitation.secret {
            tracing::warn!(process = id[0], "a process that is not of this job tried to join");
            refuse(&Error::invalid(
                "rank 0 belongs to another job: its id or RINGSMITH_JOB_KEY differs",
            ));
            return Ok(());
        }
        let descriptor =
            descriptors.pop().ok_or(Errno::MFILE).trying("admit a rank").inspect_err(refuse)?;
        let (rank, expected, own_build) = (rank as usize, self.guests.len(), self.build);
        let problem = if ranks as usize != expected {
            format!("rank {rank} expects {ranks} ranks, but rank 0 expects {expected}")
        } else if build != own_build {
            format!("rank {rank} runs {build}, but rank 0 runs {own_build}")
        } else if self.missing().all(|missing| missing != rank) {
            format!("two processes are rank {rank}")
        } else {
            self.guests[rank] = Some((socket, Process { id, descriptor }));
            return Ok(());
        };
        let error = Error::new(ErrorKind::Mismatch, problem).blaming(rank);
        refuse(&error);
        Err(error)
    }

    pub(super) fn check_nobody_left(&self) -> Result<(), Error> {
        let has_left = |guest: &Option<(OwnedFd, Process)>| {
            guest
                .as_ref()
                .is_some_and(|(socket, _)| !matches!(wire::receive(socket), Received::Nothing))
        };
        self.guests.iter().position(has_left).map_or(Ok(()), |rank| Err(died_at_start_up(rank)))
    }

    pub(super) fn turn_away(mut self, error: &Error) {
        let (since, mut told) = (Instant::now(), vec![false; self.guests.len()]);
        loop {
            for (guest, told) in self.guests.iter().zip(&mut told) {
                if let Some((socket, _)) = guest.as_ref().filter(|_| !*told) {
                    // One that has gone needs no telling.
                    let _ = Message::Refusal(error.clone()).send(socket, &[]);
                    *told = true;
                }
            }
            if self.missing().next().is_none()
                || since.elapsed() > LINGER
                || error.kind() == ErrorKind::Timeout
            {
                return;
            }
            // Further mistakes have been told to those who made them.
            let _ = self.admit();
        }
    }
}
