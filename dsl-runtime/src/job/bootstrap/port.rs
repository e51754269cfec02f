//! The TCP port at which rank 0, or an id's maker, tells the ranks its host and its socket's name.
//!
//! Ranks of that host go on to the socket. Others stay on the connection, if the job may have any. The
//! greeting has no secret and no read waits, so a stray connection can neither get in nor stall it.

use std::io::{BufRead, BufReader, ErrorKind as IoKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use ringsmith_compiler::{Error, ErrorKind};

use super::connection::Connection;
use crate::job::machine::host_id;
use crate::job::rendezvous::{Hosts, Port};
use crate::trying::Trying;

/// Every release must keep this, and the two words that follow it.
const GREETING: &str = "ringsmith";
const DIAL_TIMEOUT: Duration = Duration::from_millis(500);
/// For each look at the port, so that a flood leaves time for the members.
const MOST_ANSWERS: usize = 64;

pub(super) struct PortListener {
    pub(super) listener: TcpListener,
    greeting: String,
    hosts: Hosts,
}

impl PortListener {
    pub(super) fn open(
        &Port { ref host, port, hosts }: &Port,
        socket_name: &str,
    ) -> Result<Self, Error> {
        let mut addresses = resolve(host, port)?;
        // Debian gives a host's own name a loopback address, which no other host can reach.
        if is_name_for_other_hosts(host, hosts) && addresses.iter().all(|at| at.ip().is_loopback())
        {
            addresses = vec![(Ipv4Addr::UNSPECIFIED, port).into()];
        }
        let listener = TcpListener::bind(&addresses[..]).map_err(|error| {
            let advice = match error.kind() {
                IoKind::AddrInUse => ": set RINGSMITH_PORT to a free one",
                _ => ": MASTER_ADDR must be an address of rank 0's host",
            };
            Error::new(
                ErrorKind::System,
                format!("cannot listen on port {port} of {host} ({error}){advice}"),
            )
        })?;
        Self::new(listener, hosts, socket_name)
    }

    pub(super) fn new(
        listener: TcpListener,
        hosts: Hosts,
        socket_name: &str,
    ) -> Result<Self, Error> {
        listener.set_nonblocking(true).trying("listen")?;
        Ok(Self { listener, greeting: format!("{GREETING} {} {socket_name}\n", host_id()), hosts })
    }

    pub(super) fn address(&self) -> Result<SocketAddr, Error> {
        self.listener.local_addr().trying("read a socket's address")
    }

    /// Returns the new connections that may be from ranks on other hosts.
    pub(super) fn answer(&self) -> Vec<Connection> {
        let mut staying = Vec::new();
        for mut stream in self.listener.incoming().take(MOST_ANSWERS).map_while(Result::ok) {
            // A new connection has room for this much, and one that has gone does not matter.
            let _ = stream.write_all(self.greeting.as_bytes());
            // A rank of this host goes to the socket, where its user is known. A process that picks
            // another of the host's addresses to come from is taken for another host's.
            let ends = stream.peer_addr().ok().zip(stream.local_addr().ok());
            if self.hosts != Hosts::One
                && ends.is_some_and(|(far, near)| far.ip() != near.ip() && !far.ip().is_loopback())
            {
                staying.extend(Connection::over_tcp(stream).ok());
            }
        }
        staying
    }
}

/// Listens on a port that the kernel picks.
pub(super) fn bind_any(ip: IpAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = TcpListener::bind((ip, 0)).and_then(|it| it.local_addr().map(|at| (it, at)));
    bound.trying(&format!("listen on a port of {ip}"))
}

fn is_name_for_other_hosts(host: &str, hosts: Hosts) -> bool {
    let is_name = host.trim_matches(['[', ']']).parse::<IpAddr>().is_err();
    is_name
        && match hosts {
            Hosts::One => false,
            Hosts::Several => true,
            // Also `localhost.localdomain` and `ip6-localhost`.
            Hosts::Unknown => !host.to_ascii_lowercase().contains("localhost"),
        }
}

pub(super) fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, Error> {
    let addresses = (host.trim_matches(['[', ']']), port).to_socket_addrs();
    addresses
        .map(Vec::from_iter)
        .map_err(|error| Error::invalid(format!("MASTER_ADDR is {host:?}: {error}")))
}

/// How to go on with rank 0.
pub(super) enum Answer {
    /// At the socket of this name.
    ThisHost(String),
    OtherHost(Connection),
}

/// `None` if rank 0 does not answer yet.
pub(super) fn dial(addresses: &[SocketAddr], hosts: Hosts) -> Result<Option<Answer>, Error> {
    let listen = |address| {
        let stream = TcpStream::connect_timeout(address, DIAL_TIMEOUT).ok()?;
        // On loopback, a connection to a closed port can meet itself.
        (stream.local_addr().ok()? != *address).then_some(())?;
        stream.set_read_timeout(Some(DIAL_TIMEOUT)).ok()?;
        let mut answer = Vec::new();
        // Nothing follows the greeting until this rank has spoken.
        let mut greeting = BufReader::new((&stream).take(256));
        greeting.read_until(b'\n', &mut answer).ok().filter(|&bytes| bytes > 0)?;
        Some((address, stream, String::from_utf8_lossy(&answer).into_owned()))
    };
    let Some((address, stream, answer)) = addresses.iter().find_map(listen) else {
        return Ok(None);
    };
    match answer.trim_end().split(' ').collect::<Vec<_>>()[..] {
        [GREETING, host, name] if host == host_id() => Ok(Some(Answer::ThisHost(name.to_owned()))),
        [GREETING, _, _] if hosts == Hosts::One => Err(Error::invalid(format!(
            "LOCAL_WORLD_SIZE puts all ranks on this host, but rank 0 at {address} is on another"
        ))),
        [GREETING, _, _] => {
            Connection::over_tcp(stream).map(|connection| Some(Answer::OtherHost(connection)))
        }
        _ => {
            let message =
                format!("another program listens at {address}: set RINGSMITH_PORT to a free port");
            Err(Error::new(ErrorKind::System, message))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_other_hosts_may_use_opens_the_port_to_them() {
        for (host, hosts, expected) in [
            ("node-a", Hosts::Unknown, true),
            ("node-a", Hosts::Several, true),
            ("node-a", Hosts::One, false),
            ("localhost", Hosts::Unknown, false),
            ("LocalHost.localdomain", Hosts::Unknown, false),
            ("localhost", Hosts::Several, true),
            ("127.0.1.1", Hosts::Unknown, false),
            ("[::1]", Hosts::Several, false),
        ] {
            assert_eq!(is_name_for_other_hosts(host, hosts), expected, "{host} {hosts:?}");
        }
    }
}
