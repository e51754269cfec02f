//! The TCP port at which rank 0, or an id's maker, tells the ranks its host and its socket's name.
//!
//! Ranks of that host go on to the socket. Others stay on the connection, if the job may have any. The
//! greeting has no secret and no read waits, so a stray connection can neither get in nor stall it.

use std::io::{self, ErrorKind as IoKind, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use ringsmith_compiler::{Error, ErrorKind};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::connection::Connection;
use crate::job::MAX_RANKS;
use crate::job::machine::host_id;
use crate::job::rendezvous::{Hosts, Port};
use crate::trying::Trying;

/// Every release must keep this, and the two words that follow it.
pub(super) const GREETING: &str = "ringsmith";
/// For each look at the port, so that a flood leaves time for the members.
const MOST_ANSWERS: usize = 64;

pub(super) struct PortListener {
    pub(super) listener: TcpListener,
    greeting: String,
    hosts: Hosts,
}

impl PortListener {
    pub(super) fn open(port: &Port) -> Result<Self, Error> {
        let what = format!("listen on port {} of {}", port.port, port.host);
        let listener = match listen(port) {
            Err(error) if error.kind() == IoKind::AddrInUse => {
                let message = format!("cannot {what} ({error}): set RINGSMITH_PORT to a free one");
                return Err(Error::new(ErrorKind::System, message));
            }
            other => other.trying(&what)?,
        };
        Self::new(listener, port.hosts, &port.socket_name())
    }

    pub(super) fn new(
        listener: TcpListener,
        hosts: Hosts,
        socket_name: &str,
    ) -> Result<Self, Error> {
        listener.set_nonblocking(true).trying("listen")?;
        Ok(Self { listener, greeting: format!("{GREETING} {} {socket_name}\n", host_id()?), hosts })
    }

    pub(super) fn address(&self) -> Result<SocketAddr, Error> {
        self.listener.local_addr().trying("read a socket's address")
    }

    /// Returns the new connections that may be from ranks on other hosts.
    pub(super) fn answer(&self) -> Result<Vec<Connection>, Error> {
        let mut staying = Vec::new();
        for stream in self.listener.incoming().take(MOST_ANSWERS) {
            let mut stream = match stream {
                Err(error) if staying.is_empty() && error.raw_os_error() == Some(libc::EMFILE) => {
                    return Err(error).trying("admit a rank");
                }
                Err(_) => break,
                Ok(stream) => stream,
            };
            // A new connection has room for this much, and one that has gone does not matter.
            let _ = stream.write_all(self.greeting.as_bytes());
            // A rank of this host goes to the socket, where its user is known. A process that picks
            // another of the host's addresses to come from is taken for another host's.
            let ends = stream.peer_addr().ok().zip(stream.local_addr().ok());
            if self.hosts != Hosts::One
                && ends.is_some_and(|(far, near)| {
                    far.ip() != near.ip() && !far.ip().to_canonical().is_loopback()
                })
            {
                staying.extend(Connection::over_tcp(stream).ok());
            }
        }
        Ok(staying)
    }
}

/// At the one address of its name if that is this host's, and otherwise at all of this host's. The name
/// may be a service's, may not resolve yet, or may have addresses that only some ranks can reach.
fn listen(port: &Port) -> io::Result<TcpListener> {
    let addresses = resolve(port).unwrap_or_default();
    let is_loopback = !addresses.is_empty() && addresses.iter().all(|at| at.ip().is_loopback());
    // Debian gives a host's own name a loopback address, which no other host can reach.
    if port.hosts == Hosts::One || is_loopback && !is_name_for_other_hosts(&port.host, port.hosts) {
        return TcpListener::bind(&addresses[..]);
    }
    match addresses[..] {
        [only] if !is_loopback => TcpListener::bind(only).or_else(|error| match error.kind() {
            IoKind::AddrInUse => Err(error),
            _ => bind_everywhere(port.port),
        }),
        _ => bind_everywhere(port.port),
    }
}

/// On all of this host's addresses, of both families.
pub(super) fn bind_everywhere(port: u16) -> io::Result<TcpListener> {
    let Ok(socket) =
        net::socket_with(AddressFamily::INET6, SocketType::STREAM, SocketFlags::CLOEXEC, None)
    else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port));
    };
    sockopt::set_ipv6_v6only(&socket, false)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    net::listen(&socket, MAX_RANKS as i32)?;
    Ok(socket.into())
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

pub(super) fn resolve(Port { host, port, .. }: &Port) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = Vec::from_iter((host.trim_matches(['[', ']']), *port).to_socket_addrs()?);
    addresses.dedup();
    Ok(addresses)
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
