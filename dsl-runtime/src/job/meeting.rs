//! Start-up: rank 0 admits the others, then gives them all the job's memory and processes.
//!
//! A member is a process of the same user that knows the job's secret.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;
use rustix::io::Errno;
use rustix::process::PidfdFlags;

use super::board::Board;
use super::door;
use super::invitation::Place;
use super::lobby::{LINGER, Lobby, died_at_start_up};
use super::wire::{self, Message, Received, TICK, watch};
use super::{Invitation, Process, list_ranks};
use crate::failure;
use crate::shared::{Segment, Trying};
use crate::sync::Bell;

struct Meeting<'a> {
    invitation: &'a Invitation,
    build: String,
    started: Instant,
    keep_waiting: &'a dyn Fn() -> Result<(), Error>,
}

/// The job's memory, its start, and its processes by rank.
type Outcome = (Segment, Board, Vec<Process>);

pub(super) fn attend(
    invitation: &Invitation,
    backend: &str,
    keep_waiting: &dyn Fn() -> Result<(), Error>,
) -> Result<Outcome, Error> {
    let build = format!("Ringsmith {} on {backend}", env!("CARGO_PKG_VERSION"));
    let meeting = Meeting { invitation, build, started: Instant::now(), keep_waiting };
    let descriptor = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty());
    let own = Process {
        id: [
            std::process::id(),
            rustix::fs::stat("/proc/self/ns/pid").map_or(0, |namespace| namespace.st_ino as u32),
        ],
        descriptor: descriptor.trying("watch a process (Linux 5.3 is needed)")?,
    };
    match invitation.rank() {
        0 => meeting.host(own),
        _ => meeting.visit(&own),
    }
}

impl Meeting<'_> {
    fn check_patience(&self, awaited: impl FnOnce() -> String) -> Result<(), Error> {
        let Invitation { timeout, .. } = *self.invitation;
        if self.started.elapsed() > timeout {
            let wait =
                format!("rank {} waited for {} at start-up", self.invitation.rank(), awaited());
            return Err(failure::timed_out(&wait, timeout));
        }
        (self.keep_waiting)()
    }

    fn visit(&self, own: &Process) -> Result<Outcome, Error> {
        let socket = self.reach_rank_0()?;
        let (rank, ranks) = (self.invitation.rank() as u32, self.invitation.ranks());
        let (build, secret) = (self.build.clone(), self.invitation.secret.clone());
        let hello = Message::Hello { rank, ranks: ranks as u32, process: own.id, build, secret };
        hello.send(&socket, &[own.descriptor.as_fd()]).map_err(|_| died_at_start_up(0))?;

        let (mut segment, mut processes, reached_at) = (None, Vec::new(), Instant::now());
        loop {
            match wire::receive(&socket) {
                Received::Message(Message::Refusal(error), _) => return Err(error),
                Received::Message(Message::Memory, mut descriptors) => {
                    segment = descriptors.pop().map(Segment::from_descriptor);
                }
                Received::Message(Message::Processes(ids), descriptors)
                    if ids.len() == descriptors.len() =>
                {
                    processes.extend(
                        ids.into_iter()
                            .zip(descriptors)
                            .map(|(id, descriptor)| Process { id, descriptor }),
                    );
                }
                Received::Message(..) => {
                    return Err(Errno::MFILE).trying("take the job's descriptors");
                }
                Received::Closed => return Err(died_at_start_up(0)),
                Received::Nothing => {
                    // Rank 0 knows who is missing, so its time-out should come first.
                    if reached_at.elapsed().saturating_sub(LINGER) > self.invitation.timeout {
                        self.check_patience(|| "the other ranks".to_owned())?;
                    }
                    (self.keep_waiting)()?;
                    watch([socket.as_fd()]);
                }
            }
            if let Some(segment) = segment.take_if(|_| processes.len() == ranks) {
                let board = Board::map(&segment, ranks)?;
                // If rank 0 has gone, the board or its process will say so.
                let _ = Message::Ready.send(&socket, &[]);
                return Ok((segment, board, processes));
            }
        }
    }

    fn reach_rank_0(&self) -> Result<OwnedFd, Error> {
        let name = match &self.invitation.place {
            Place::Named(name) => name.clone(),
            Place::Port(host, port) => {
                let addresses = door::resolve(host, *port)?;
                self.retry(&format!("rank 0 on port {port} of {host}"), || door::knock(&addresses))?
            }
        };
        let was_there = matches!(self.invitation.place, Place::Port(..));
        self.retry("rank 0", || {
            let (socket, address) = wire::socket(&name)?;
            match rustix::net::connect(&socket, &address) {
                Ok(()) if wire::is_same_user(&socket) => Ok(Some(socket)),
                Ok(()) => {
                    Err(Errno::ACCESS).trying("join a job whose rank 0 belongs to another user")
                }
                Err(Errno::CONNREFUSED) if was_there => Err(died_at_start_up(0)),
                Err(Errno::CONNREFUSED | Errno::AGAIN | Errno::INTR) => Ok(None),
                Err(error) => Err(error).trying("reach rank 0"),
            }
        })
    }

    fn retry<T>(
        &self,
        awaited: &str,
        attempt: impl Fn() -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        loop {
            if let Some(found) = attempt()? {
                return Ok(found);
            }
            self.check_patience(|| awaited.to_owned())?;
            std::thread::sleep(TICK);
        }
    }

    fn host(&self, own: Process) -> Result<Outcome, Error> {
        let segment = Segment::new()?;
        let board = Board::map(&segment, self.invitation.ranks())?;
        if self.invitation.ranks() == 1 {
            return Ok((segment, board, vec![own]));
        }
        let mut lobby = Lobby::open(self.invitation, &self.build)?;
        let gathered = loop {
            if let Err(error) = lobby.admit().and_then(|()| lobby.check_nobody_left()) {
                break Err(error);
            }
            if lobby.missing().next().is_none() {
                break Ok(());
            }
            if let Err(error) = self.check_patience(|| list_ranks(lobby.missing())) {
                break Err(error);
            }
        };
        if let Err(error) = gathered {
            lobby.turn_away(&error);
            return Err(error);
        }
        // This closes the listeners first, so that nobody comes to them for the next communicator.
        let (sockets, others): (Vec<_>, Vec<_>) = lobby.into_guests().unzip();
        let processes = Vec::from_iter([own].into_iter().chain(others));
        // One at a time, since a user may have only so many descriptors under way.
        let welcomed = (1..)
            .zip(&sockets)
            .try_for_each(|(rank, socket)| self.welcome(rank, socket, &segment, &processes));
        if let Err(error) = welcomed {
            // Those before have the board by now, and the others still listen.
            board.report(Rank(0), &error);
            Bell::ring_all(&*board.bells);
            sockets.iter().for_each(|socket| _ = Message::Refusal(error.clone()).send(socket, &[]));
            return Err(error);
        }
        Ok((segment, board, processes))
    }

    fn welcome(
        &self,
        rank: usize,
        socket: &OwnedFd,
        segment: &Segment,
        processes: &[Process],
    ) -> Result<(), Error> {
        match send_welcome(socket, segment, processes) {
            Err(Errno::PIPE | Errno::CONNRESET) => return Err(died_at_start_up(rank)),
            sent => sent.trying("pass on the job's descriptors")?,
        }
        loop {
            match wire::receive(socket) {
                Received::Message(Message::Ready, _) => return Ok(()),
                Received::Nothing => self.check_patience(|| format!("rank {rank}"))?,
                _ => return Err(died_at_start_up(rank)),
            }
            watch([socket.as_fd()]);
        }
    }
}

fn send_welcome(socket: &OwnedFd, segment: &Segment, processes: &[Process]) -> Result<(), Errno> {
    Message::Memory.send(socket, &[segment.descriptor()])?;
    processes.chunks(wire::MAX_DESCRIPTORS).try_for_each(|some| {
        let descriptors = Vec::from_iter(some.iter().map(|process| process.descriptor.as_fd()));
        Message::Processes(some.iter().map(|process| process.id).collect())
            .send(socket, &descriptors)
    })
}
