//! Reaches a [port](super::port), whose name may not resolve yet and may have addresses that lead nowhere.

use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use ringsmith_compiler::{Error, ErrorKind};

use super::connection::Connection;
use super::port::{GREETING, resolve};
use crate::job::interfaces;
use crate::job::machine::host_id;
use crate::job::rendezvous::{Hosts, Port};
use crate::trying::Trying;

const DIAL_TIMEOUT: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Thousands of ranks may be asking, so each pauses for an eighth of its wait so far, up to a second.
pub(super) struct Backoff {
    started: Instant,
    next_attempt: Instant,
}

impl Backoff {
    pub(super) fn starting_after(delay: Duration) -> Self {
        let started = Instant::now();
        Self { started, next_attempt: started + delay }
    }

    pub(super) fn is_due(&self) -> bool {
        Instant::now() >= self.next_attempt
    }

    pub(super) fn note_attempt(&mut self) {
        self.next_attempt = Instant::now() + (self.started.elapsed() / 8).min(LONGEST_PAUSE);
    }
}

/// Who has answered at a port.
pub(super) enum Answer {
    /// A listener that has a socket of this name.
    ThisHost(String),
    OtherHost(Connection),
    OtherProgram,
}

/// `None` if nobody answers yet.
pub(super) fn call(address: SocketAddr) -> Result<Option<Answer>, Error> {
    let stream = match TcpStream::connect_timeout(&address, DIAL_TIMEOUT) {
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
            return Err(error).trying("reach rank 0");
        }
        Err(_) => return Ok(None),
        Ok(stream) => stream,
    };
    let listen = || {
        // On loopback, a connection to a closed port can meet itself.
        (stream.local_addr().ok()? != address).then_some(())?;
        stream.set_read_timeout(Some(DIAL_TIMEOUT)).ok()?;
        let mut answer = Vec::new();
        // Nothing follows the greeting until this rank has spoken.
        let mut greeting = BufReader::new((&stream).take(256));
        greeting.read_until(b'\n', &mut answer).ok().filter(|&bytes| bytes > 0)?;
        Some(String::from_utf8_lossy(&answer).into_owned())
    };
    let Some(answer) = listen() else { return Ok(None) };
    Ok(Some(match answer.trim_end().split(' ').collect::<Vec<_>>()[..] {
        [GREETING, host, name] if host == host_id()? => Answer::ThisHost(name.to_owned()),
        [GREETING, _, _] => Answer::OtherHost(Connection::over_tcp(stream)?),
        _ => Answer::OtherProgram,
    }))
}

/// Looks for rank 0 at its port.
pub(super) struct Dialer<'a> {
    port: &'a Port,
    backoff: Backoff,
    /// What was in the way at the last attempt, besides silence.
    obstacle: Option<String>,
}

impl<'a> Dialer<'a> {
    pub(super) fn new(port: &'a Port) -> Self {
        // On one host the port only shows mistakes, and may well be another program's.
        let delay = if port.hosts == Hosts::One { LONGEST_PAUSE } else { Duration::ZERO };
        Self { port, backoff: Backoff::starting_after(delay), obstacle: None }
    }

    /// What a time-out should add to the rank that it names.
    pub(super) fn describe_silence(&self) -> String {
        let obstacle = self.obstacle.as_ref().map_or(String::new(), |it| format!(" ({it})"));
        format!(" on port {} of {}{obstacle}", self.port.port, self.port.host)
    }

    /// `None` if rank 0 does not answer yet.
    pub(super) fn dial(&mut self) -> Result<Option<Connection>, Error> {
        if !self.backoff.is_due() {
            return Ok(None);
        }
        let earlier = self.obstacle.take();
        let addresses = resolve(self.port).unwrap_or_else(|error| {
            self.obstacle = Some(format!("the name does not resolve: {error}"));
            Vec::new()
        });
        let found = addresses.into_iter().find_map(|it| self.try_address(it).transpose());
        if let Some(obstacle) = self.obstacle.as_ref().filter(|&it| Some(it) != earlier.as_ref()) {
            tracing::warn!(host = self.port.host, obstacle, "still looking for rank 0");
        }
        self.backoff.note_attempt();
        found.transpose()
    }

    fn try_address(&mut self, address: SocketAddr) -> Result<Option<Connection>, Error> {
        let hosts = self.port.hosts;
        self.obstacle = Some(match call(address)? {
            None => return Ok(None),
            // Its `MASTER_ADDR` is spelt in another way.
            Some(Answer::ThisHost(name)) if self.port.is_of_same_job(&name) => {
                return Connection::to_local(&name, 0).map(Result::ok);
            }
            Some(Answer::ThisHost(_)) => format!("another job listens at {address}"),
            Some(Answer::OtherHost(_)) if hosts == Hosts::One => {
                return Err(Error::invalid(format!(
                    "LOCAL_WORLD_SIZE puts all ranks on this host, but rank 0 at {address} is on another"
                )));
            }
            Some(Answer::OtherHost(connection)) => return Ok(Some(connection)),
            Some(Answer::OtherProgram) => {
                let message = format!(
                    "another program listens at {address}: set RINGSMITH_PORT to a free port"
                );
                let is_here =
                    address.ip().is_loopback() || interfaces::is_of_this_host(address.ip());
                // A rank 0 on this host is found without the port.
                if hosts == Hosts::Several || hosts == Hosts::Unknown && !is_here {
                    return Err(Error::new(ErrorKind::System, message));
                }
                message
            }
        });
        Ok(None)
    }
}
