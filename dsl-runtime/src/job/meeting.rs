//! Start-up: rank 0 admits the others, then gives them all the job's memory and processes.
//!
//! A member is a process of the same user that knows the job's secret.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use ringsmith_compiler::{Error, ErrorKind};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::PidfdFlags;

use super::door::{self, Door};
use super::invitation::Place;
use super::wire::{self, Message, Received};
use super::{Invitation, Process, UniqueId, list_ranks};
use crate::failure;
use crate::shared::{Segment, Trying};

/// How often a wait looks at its time-out, or tries again to reach rank 0.
const TICK: Duration = Duration::from_millis(10);
/// How long rank 0 stays after a failure, to tell the ranks that come late.
const LINGER: Duration = Duration::from_secs(1);
/// Connections that have said nothing yet. A member speaks at once, so the oldest can go.
const MAX_STRANGERS: usize = 64;

struct Meeting<'a> {
    invitation: &'a Invitation,
    build: String,
    started: Instant,
    keep_waiting: &'a dyn Fn() -> Result<(), Error>,
}

/// Returns the job's memory, and its processes by rank.
pub(super) fn attend(
    invitation: &Invitation,
    backend: &str,
    keep_waiting: &dyn Fn() -> Result<(), Error>,
) -> Result<(Segment, Vec<Process>), Error> {
    let build = format!("Ringsmith {} on {backend}", env!("CARGO_PKG_VERSION"));
    let meeting = Meeting { invitation, build, started: Instant::now(), keep_waiting };
    let descriptor = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty());
    let own = Process {
        id: std::process::id(),
        descriptor: descriptor.trying("watch a process (Linux 5.3 is needed)")?,
    };
    match invitation.rank() {
        0 if invitation.ranks() == 1 => Ok((Segment::new()?, vec![own])),
        0 => meeting.host(own),
        _ => meeting.visit(&own),
    }
}

fn died_at_start_up(rank: usize) -> Error {
    Error::new(ErrorKind::Remote, format!("rank {rank} has died or given up during start-up"))
        .blaming(rank)
}

/// Waits up to a tick for any of them to have news.
fn watch<'a>(sockets: impl IntoIterator<Item = BorrowedFd<'a>>) {
    let mut watched = Vec::from_iter(
        sockets.into_iter().map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)),
    );
    // Whatever the outcome, the caller looks at them all.
    let _ = rustix::event::poll(&mut watched, TICK.try_into().ok().as_ref());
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

    fn visit(&self, own: &Process) -> Result<(Segment, Vec<Process>), Error> {
        let socket = self.reach_rank_0()?;
        let (rank, ranks) = (self.invitation.rank() as u32, self.invitation.ranks());
        let (build, secret) = (self.build.clone(), self.invitation.secret.clone());
        let hello = Message::Hello { rank, ranks: ranks as u32, process: own.id, build, secret };
        hello.send(&socket, &[own.descriptor.as_fd()]).map_err(|_| died_at_start_up(0))?;

        let (mut segment, mut processes) = (None, Vec::new());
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
                    if self.started.elapsed().saturating_sub(LINGER) > self.invitation.timeout {
                        self.check_patience(|| "the other ranks".to_owned())?;
                    }
                    (self.keep_waiting)()?;
                    watch([socket.as_fd()]);
                }
            }
            if let Some(segment) = segment.take_if(|_| processes.len() == ranks) {
                return Ok((segment, processes));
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

    fn host(&self, own: Process) -> Result<(Segment, Vec<Process>), Error> {
        let segment = Segment::new()?;
        let mut lobby = Lobby::open(self)?;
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
        for (rank, socket) in (1..).zip(sockets) {
            // If it has died, all will see that from its process.
            if send_welcome(&socket, &segment, &processes).is_err() {
                continue;
            }
            // A user may have only so many descriptors under way.
            while matches!(wire::receive(&socket), Received::Nothing) {
                self.check_patience(|| format!("rank {rank}"))?;
                watch([socket.as_fd()]);
            }
        }
        Ok((segment, processes))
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

/// Rank 0's view of who has come.
struct Lobby<'a> {
    meeting: &'a Meeting<'a>,
    listener: OwnedFd,
    door: Option<Door>,
    strangers: VecDeque<OwnedFd>,
    /// By rank; rank 0's stays empty.
    guests: Vec<Option<(OwnedFd, Process)>>,
}

impl<'a> Lobby<'a> {
    fn open(meeting: &'a Meeting<'a>) -> Result<Self, Error> {
        let name = match &meeting.invitation.place {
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
        let door = match &meeting.invitation.place {
            Place::Named(_) => None,
            Place::Port(host, port) => Some(Door::open(host, *port, &name)?),
        };
        let guests = (0..meeting.invitation.ranks()).map(|_| None).collect();
        Ok(Self { meeting, listener, door, strangers: VecDeque::new(), guests })
    }

    fn missing(&self) -> impl Iterator<Item = usize> + '_ {
        (1..self.guests.len()).filter(|&rank| self.guests[rank].is_none())
    }

    fn into_guests(self) -> impl Iterator<Item = (OwnedFd, Process)> + use<> {
        self.guests.into_iter().flatten()
    }

    /// Waits up to a tick, and then deals with whoever has come.
    fn admit(&mut self) -> Result<(), Error> {
        let door = self.door.as_ref().map(|door| door.listener.as_fd());
        watch(self.strangers.iter().chain([&self.listener]).map(AsFd::as_fd).chain(door));
        self.door.iter().for_each(Door::answer);
        let accept = || rustix::net::accept_with(&self.listener, wire::FLAGS).ok();
        self.strangers
            .extend(std::iter::from_fn(accept).take(MAX_STRANGERS).filter(wire::is_same_user));
        let mut outcome = Ok(());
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
        let (Message::Hello { rank, ranks, process: id, build, secret }, Some(descriptor)) =
            (hello, descriptors.pop())
        else {
            return Ok(());
        };
        let refuse = |error: &Error| _ = Message::Refusal(error.clone()).send(&socket, &[]);
        if secret != self.meeting.invitation.secret {
            tracing::warn!(process = id, "a process that is not of this job tried to join");
            refuse(&Error::invalid(
                "rank 0 belongs to another job: its id or RINGSMITH_JOB_KEY differs",
            ));
            return Ok(());
        }
        let (rank, expected, own_build) = (rank as usize, self.guests.len(), &self.meeting.build);
        let problem = if ranks as usize != expected {
            format!("rank {rank} expects {ranks} ranks, but rank 0 expects {expected}")
        } else if build != *own_build {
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

    fn check_nobody_left(&self) -> Result<(), Error> {
        let has_left = |guest: &Option<(OwnedFd, Process)>| {
            guest
                .as_ref()
                .is_some_and(|(socket, _)| !matches!(wire::receive(socket), Received::Nothing))
        };
        self.guests.iter().position(has_left).map_or(Ok(()), |rank| Err(died_at_start_up(rank)))
    }

    fn turn_away(mut self, error: &Error) {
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
