//! A rank's side of the [directory](super::directory): rank 0 publishes its port, and others look it up.
//!
//! The ranks of one host find each other without it. So a maker that does not answer is no error, and
//! is only named if the start-up times out.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ringsmith_compiler::Error;

use super::connection::{Connection, Received, TICK, wait_for_news};
use super::message::Message;
use super::port::{self, Answer, PortListener};
use crate::job::rendezvous::Hosts;
use crate::job::{UniqueId, interfaces};

/// Thousands of ranks may be asking, so each pauses for an eighth of its wait so far, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct DirectoryClient {
    id: UniqueId,
    maker: SocketAddr,
    is_on_this_host: bool,
    started: Instant,
    next_attempt: Instant,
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
        let (maker, started) = (id.maker()?, Instant::now());
        Some(Self {
            id,
            maker,
            is_on_this_host: interfaces::is_of_this_host(maker.ip()),
            started,
            // By then, ranks that start together on one host have met.
            next_attempt: started + 2 * TICK,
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
        let Some((connection, own)) = self.connect_if_due() else { return Ok(()) };
        let listener = match listener {
            Some(listener) => listener,
            None => {
                let (socket, _) = port::bind_any(own)?;
                listener.insert(PortListener::new(socket, Hosts::Several, &self.id.name())?)
            }
        };
        let request = Message::Publish(self.id, listener.address()?);
        self.has_answered = connection.send(&request, &[]).is_ok();
        self.publication = Some(connection);
        Ok(())
    }

    /// A connection to rank 0, once that is known to be on another host.
    pub(super) fn dial_rank_0(&mut self) -> Option<Connection> {
        let (connection, _) = self.connect_if_due()?;
        connection.send(&Message::Lookup(self.id), &[]).ok()?;
        wait_for_news([connection.as_fd()], ANSWER_TIMEOUT);
        let Received::Message(Message::Entry(entry), _) = connection.receive() else { return None };
        self.has_answered = true;
        let address = entry.filter(|address| !interfaces::is_of_this_host(address.ip()))?;
        match port::dial(&[address], Hosts::Several).ok()?? {
            Answer::OtherHost(connection) => Some(connection),
            Answer::ThisHost(_) => None,
        }
    }

    /// It also gives this host's address on the network that leads to the maker.
    fn connect_if_due(&mut self) -> Option<(Connection, IpAddr)> {
        if Instant::now() < self.next_attempt {
            return None;
        }
        let connected = self.connect();
        self.next_attempt = Instant::now() + (self.started.elapsed() / 8).min(LONGEST_PAUSE);
        self.has_answered = false;
        connected
    }

    fn connect(&self) -> Option<(Connection, IpAddr)> {
        // If the maker has ended, another user could have taken its port, and must not get the secret.
        if self.is_on_this_host {
            let connection = Connection::to_local(&socket_name(self.maker), 0).ok()?.ok()?;
            return Some((connection, self.maker.ip()));
        }
        match port::dial(&[self.maker], Hosts::Several).ok()?? {
            Answer::OtherHost(connection) => connection.local_ip().map(|own| (connection, own)),
            Answer::ThisHost(_) => None,
        }
    }
}
