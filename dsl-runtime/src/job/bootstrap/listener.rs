//! Admits the ranks of a handshake, and refuses whoever is not one.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use ringsmith_compiler::{Error, ErrorKind};
use rustix::io::Errno;

use super::challenge::{Challenges, Request};
use super::connection::{self, Connection, Received, first_with_news, watch};
use super::handshake::{Handshake, LINGER, died_at_start_up};
use super::lookup::DirectoryClient;
use super::message::Message;
use super::port::PortListener;
use crate::job::process::ProcessId;
use crate::job::rendezvous::{Hosts, Rendezvous};
use crate::job::{MAX_RANKS, Process, list_ranks};
use crate::limits::out_of_descriptors;
use crate::trying::Trying;

/// Connections that have said nothing yet. A member speaks at once, so the oldest can go.
const MAX_PENDING: usize = 256;

/// A socket for the user's processes on this host, and the connections that have yet to speak.
pub(in crate::job) struct LocalListener {
    socket: OwnedFd,
    pending: VecDeque<Connection>,
}

impl LocalListener {
    pub(in crate::job) fn bind(name: &str) -> Result<Self, Error> {
        let (socket, address) = connection::socket(name)?;
        rustix::net::bind(&socket, &address).map_err(|error| match error {
            Errno::ADDRINUSE => {
                Error::new(ErrorKind::Mismatch, "another process is already rank 0 of this job")
            }
            _ => Error::new(ErrorKind::System, format!("cannot bind a socket: {error}")),
        })?;
        rustix::net::listen(&socket, MAX_RANKS as i32).trying("listen")?;
        Ok(Self { socket, pending: VecDeque::new() })
    }

    /// What to [`watch`].
    pub(in crate::job) fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.pending.iter().map(AsFd::as_fd).chain([self.socket.as_fd()])
    }

    pub(in crate::job) fn accept(&mut self) -> Result<(), Error> {
        for _ in 0..MAX_PENDING {
            match rustix::net::accept_with(&self.socket, connection::FLAGS) {
                Ok(socket) if connection::is_same_user(&socket) => {
                    self.pending.push_back(Connection::Local(socket));
                }
                Ok(_) => {}
                Err(Errno::MFILE) => return Err(out_of_descriptors("admit a rank")),
                Err(Errno::NFILE) => return Err(Errno::NFILE).trying("admit a rank"),
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Adds connections that have come by a port.
    pub(super) fn adopt(&mut self, connections: impl IntoIterator<Item = Connection>) {
        self.pending.extend(connections);
    }

    pub(super) fn close_pending(&mut self) {
        self.pending.clear();
    }

    /// Hands over the connections that have spoken.
    pub(in crate::job) fn requests(&mut self) -> Vec<Request> {
        let mut messages = Vec::new();
        for connection in std::mem::take(&mut self.pending) {
            match connection.receive() {
                Received::Nothing => self.pending.push_back(connection),
                Received::Message(message, descriptors) => {
                    messages.push(Request { connection, message, descriptors });
                }
                Received::Closed => {}
            }
        }
        self.pending.drain(..self.pending.len().saturating_sub(MAX_PENDING));
        messages
    }
}

/// A rank that has been admitted.
pub(super) struct Client {
    pub(super) rank: usize,
    pub(super) connection: Connection,
    pub(super) host: String,
    pub(super) process_id: ProcessId,
    /// `None` on another host.
    pub(super) process: Option<Arc<Process>>,
}

/// The first rank's view of who has come.
pub(super) struct Listener<'a> {
    handshake: &'a Handshake<'a>,
    local: LocalListener,
    challenges: Challenges,
    /// It goes before the port does, so that nobody is sent to a closed one.
    directory: Option<DirectoryClient>,
    port: Option<PortListener>,
    /// Why it has no port, which only ranks on other hosts would need.
    port_failure: Option<Error>,
    /// By rank; the first rank's stays empty, as do those of ranks that are not of this handshake.
    clients: Vec<Option<Client>>,
}

impl<'a> Listener<'a> {
    pub(super) fn open(handshake: &'a Handshake<'a>) -> Result<Self, Error> {
        let name = match &handshake.rendezvous {
            Rendezvous::Named(name) => name.clone(),
            Rendezvous::Id(id) => id.name(),
            Rendezvous::Port(port) => port.socket_name(),
        };
        let local = LocalListener::bind(&name)?;
        let (mut directory, mut port, mut port_failure) = (None, None, None);
        match &handshake.rendezvous {
            Rendezvous::Named(_) => {}
            Rendezvous::Id(id) => directory = DirectoryClient::new(*id),
            Rendezvous::Port(wanted) => match PortListener::open(wanted) {
                Ok(listener) => port = Some(listener),
                Err(error) if wanted.hosts == Hosts::Several => return Err(error),
                Err(error) => {
                    tracing::info!(%error, "only the ranks of this host can join");
                    port_failure = Some(error).filter(|_| wanted.hosts == Hosts::Unknown);
                }
            },
        }
        let challenges = Challenges::default();
        let clients = (0..handshake.invitation.ranks()).map(|_| None).collect();
        Ok(Self { handshake, local, challenges, directory, port, port_failure, clients })
    }

    pub(super) fn missing(&self) -> impl Iterator<Item = usize> + '_ {
        self.handshake.ranks[1..].iter().copied().filter(|&rank| self.clients[rank].is_none())
    }

    /// Who is missing, for a time-out.
    pub(super) fn describe_silence(&self) -> String {
        let maker = self.directory.as_ref().map(DirectoryClient::describe_silence);
        let port = self.port_failure.as_ref().map(|error| format!(" ({error})"));
        list_ranks(self.missing()) + &maker.or(port).unwrap_or_default()
    }

    /// In order of rank.
    pub(super) fn into_clients(self) -> Vec<Client> {
        self.clients.into_iter().flatten().collect()
    }

    /// Waits up to a tick, and then deals with whoever has come.
    pub(super) fn admit(&mut self) -> Result<(), Error> {
        let port = self.port.as_ref().map(|port| port.listener.as_fd());
        watch(self.local.sockets().chain(self.challenges.sockets()).chain(port));
        let answered = self.port.as_ref().map(PortListener::answer).transpose();
        let mut outcome =
            answered.map(|all| self.local.adopt(all.unwrap_or_default())).and(self.local.accept());
        for request in self.local.requests() {
            if matches!(request.message, Message::Hello { .. }) {
                outcome = outcome.and(self.challenges.send(request, &self.handshake.secret));
            }
        }
        for (request, is_member) in self.challenges.answered() {
            match is_member {
                true => outcome = outcome.and(self.check_hello(request)),
                false => refuse_stranger(&request),
            }
        }
        if self.missing().next().is_some()
            && let Some(directory) = &mut self.directory
        {
            outcome = outcome.and(directory.publish(&mut self.port));
        }
        outcome
    }

    /// Fails for a member's mistake.
    fn check_hello(&mut self, request: Request) -> Result<(), Error> {
        let Request { connection, message, mut descriptors } = request;
        let Message::Hello { rank, ranks, process: id, build, host } = message else {
            return Ok(());
        };
        let refuse = |error: &Error| _ = connection.send(&Message::Refusal(error.clone()), &[]);
        let descriptor =
            matches!(connection, Connection::Local(_)).then(|| descriptors.pop().ok_or(()));
        let descriptor = descriptor
            .transpose()
            .map_err(|()| out_of_descriptors("admit a rank"))
            .inspect_err(refuse)?;
        let (rank, expected) = (rank as usize, self.clients.len());
        let problem = if let Some(problem) =
            self.handshake.disagreement(rank, ranks as usize, &build)
        {
            problem
        } else if rank >= expected {
            format!("a process claims to be rank {rank} of {expected}")
        } else if self.clients[rank].is_some()
            || self.handshake.ranks[1..].binary_search(&rank).is_err()
        {
            format!("two processes are rank {rank}")
        } else {
            let process = descriptor.map(|descriptor| Process::watch(id, descriptor));
            self.clients[rank] = Some(Client { rank, connection, host, process_id: id, process });
            return Ok(());
        };
        let error = Error::new(ErrorKind::Mismatch, problem).blaming(rank);
        refuse(&error);
        Err(error)
    }

    pub(super) fn check_nobody_left(&self) -> Result<(), Error> {
        // They have nothing to say until all have come.
        let clients = || self.clients.iter().flatten();
        let gone = first_with_news(clients().map(|client| client.connection.as_fd()));
        let gone = gone.and_then(|place| clients().nth(place));
        gone.map_or(Ok(()), |client| Err(died_at_start_up(client.rank)))
    }

    pub(super) fn refuse_all(mut self, error: &Error) {
        let (since, mut told) = (Instant::now(), vec![false; self.clients.len()]);
        loop {
            for (client, told) in self.clients.iter().zip(&mut told) {
                if let Some(client) = client.as_ref().filter(|_| !*told) {
                    // One that has gone needs no telling.
                    let _ = client.connection.send(&Message::Refusal(error.clone()), &[]);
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

fn refuse_stranger(request: &Request) {
    tracing::warn!("a process that is not of this job tried to join");
    let error = Error::invalid(
        "rank 0 belongs to another job: its id, its scheduler's job id or its RINGSMITH_JOB_KEY differs",
    );
    // One that has gone needs no telling.
    let _ = request.connection.send(&Message::Refusal(error), &[]);
}
