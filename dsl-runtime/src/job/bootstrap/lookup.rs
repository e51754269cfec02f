//! A rank's side of the [directory](super::directory): rank 0 publishes its port, and others look it up.
//!
//! The ranks of one host find each other without it. So a maker that does not answer is no error, and
//! is only named if the start-up times out.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ringsmith_compiler::{Error, ErrorKind};

use super::challenge::introduce;
use super::connection::{Connection, Received, TICK, wait_for_news};
use super::dialer::{self, Answer, Backoff};
use super::message::Message;
use super::port::{self, PortListener};
use crate::job::rendezvous::Hosts;
use crate::job::{UniqueId, interfaces};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct DirectoryClient {
    id: UniqueId,
    maker: SocketAddr,
    is_on_this_host: bool,
    backoff: Backoff,
    /// Whether the last attempt reached a directory that knows the id.
    has_answered: bool,
    /// Rank 0's, which keeps its entry there.
    publication: Option<Connection>,
}

/// Where the ranks on its own host reach the directory at `address`, so that users can be checked.
pub(super) fn socket_name(address: SocketAddr) -> String {
    format!("directory-{address}")
}

impl DirectoryClient {
    /// `None` if the id has no address.
    pub(super) fn new(id: UniqueId) -> Option<Self> {
        let maker = id.maker()?;
        Some(Self {
            id,
            maker,
            is_on_this_host: interfaces::is_of_this_host(maker.ip()),
            // By then, ranks that start together on one host have met.
            backoff: Backoff::starting_after(2 * TICK),
            has_answered: true,
            publication: None,
        })
    }

    /// What a time-out should add to the ranks that it names.
    pub(super) fn describe_silence(&self) -> String {
        match self.has_answered {
            true => String::new(),
            false => format!(", and for the process that made the id to answer at {},", self.maker),
        }
    }

    /// Tells the directory of rank 0's port, which it opens once it knows at which address.
    pub(super) fn publish(&mut self, listener: &mut Option<PortListener>) -> Result<(), Error> {
        match self.publication.as_ref().map(Connection::receive) {
            Some(Received::Nothing) => return Ok(()),
            Some(Received::Message(Message::Refusal(error), _)) => return Err(error),
            Some(Received::Message(..) | Received::Closed) => {
                (self.publication, self.has_answered) = (None, false);
            }
            None => {}
        }
        let Some((connection, own)) = self.connect_if_due()? else { return Ok(()) };
        let listener = match listener {
            Some(listener) => listener,
            None => {
                let (socket, _) = port::bind_any(own)?;
                listener.insert(PortListener::new(socket, Hosts::Several, &self.id.name())?)
            }
        };
        let request = Message::Publish(self.id.name(), listener.address()?);
        self.has_answered = self.ask(&connection, &request);
        self.publication = self.has_answered.then_some(connection);
        Ok(())
    }

    /// A connection to rank 0, once that is known to be on another host.
    pub(super) fn dial_rank_0(&mut self) -> Result<Option<Connection>, Error> {
        let connection = self.connect_if_due()?.map(|(connection, _)| connection);
        let entry =
            connection.filter(|it| self.ask(it, &Message::Lookup(self.id.name()))).map(|it| {
                wait_for_news([it.as_fd()], ANSWER_TIMEOUT);
                it.receive()
            });
        let Some(Received::Message(Message::Entry(entry), _)) = entry else { return Ok(None) };
        self.has_answered = true;
        entry.filter(|address| !interfaces::is_of_this_host(address.ip())).map_or(Ok(None), dial)
    }

    /// Whether the directory has taken `request`, and so knows the id.
    fn ask(&self, connection: &Connection, request: &Message) -> bool {
        let asked_at = Instant::now();
        let keep_waiting = || match asked_at.elapsed() < ANSWER_TIMEOUT {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Timeout, "the directory is silent")),
        };
        introduce(connection, (request, &[]), self.id.secret(), keep_waiting).unwrap_or(false)
    }

    /// It also gives this host's address on the network that leads to the maker.
    fn connect_if_due(&mut self) -> Result<Option<(Connection, IpAddr)>, Error> {
        if !self.backoff.is_due() {
            return Ok(None);
        }
        let connected = match self.is_on_this_host {
            // If the maker has ended, another user could have taken its socket's name.
            true => Connection::to_local(&socket_name(self.maker), 0)
                .ok()
                .and_then(Result::ok)
                .map(|connection| (connection, self.maker.ip())),
            false => dial(self.maker)?.and_then(|it| it.local_ip().map(|own| (it, own))),
        };
        self.backoff.note_attempt();
        self.has_answered = false;
        Ok(connected)
    }
}

fn dial(address: SocketAddr) -> Result<Option<Connection>, Error> {
    Ok(match dialer::call(address)? {
        Some(Answer::OtherHost(connection)) => Some(connection),
        Some(Answer::ThisHost(_) | Answer::OtherProgram) | None => None,
    })
}
