//! The TCP port at which rank 0 of a torchrun job tells the others its socket's name.
//!
//! It reads nothing and tells no secret, so a stray connection can neither stall it nor get in.

use std::io::{ErrorKind as IoKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use ringsmith_compiler::{Error, ErrorKind};

use super::invitation::several_hosts;
use crate::shared::Trying;

const GREETING: &str = "ringsmith";
const PATIENCE: Duration = Duration::from_millis(500);
/// For each look at the port, so that a flood leaves time for the members.
const MOST_ANSWERS: usize = 64;

pub(super) struct Door {
    pub(super) listener: TcpListener,
    greeting: String,
}

impl Door {
    pub(super) fn open(host: &str, port: u16, socket_name: &str) -> Result<Self, Error> {
        let listener = TcpListener::bind(&resolve(host, port)?[..]).map_err(|error| {
            let advice = match error.kind() {
                IoKind::AddrInUse => ": set RINGSMITH_PORT to a free one",
                _ => ": MASTER_ADDR must be an address of rank 0's host",
            };
            Error::new(
                ErrorKind::System,
                format!("cannot listen on port {port} of {host} ({error}){advice}"),
            )
        })?;
        listener.set_nonblocking(true).trying("listen")?;
        Ok(Self { listener, greeting: format!("{GREETING} {} {socket_name}", host_id()) })
    }

    pub(super) fn answer(&self) {
        for mut visitor in self.listener.incoming().take(MOST_ANSWERS).map_while(Result::ok) {
            // A new connection has room for this much, and one that has gone does not matter.
            let _ = visitor.write_all(self.greeting.as_bytes());
        }
    }
}

pub(super) fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, Error> {
    let addresses = (host.trim_matches(['[', ']']), port).to_socket_addrs();
    addresses
        .map(Vec::from_iter)
        .map_err(|error| Error::invalid(format!("MASTER_ADDR is {host:?}: {error}")))
}

/// The name of rank 0's socket, or `None` if it does not answer yet.
pub(super) fn knock(addresses: &[SocketAddr]) -> Result<Option<String>, Error> {
    let listen = |address| {
        let stream = TcpStream::connect_timeout(address, PATIENCE).ok()?;
        // On loopback, a connection to a closed port can meet itself.
        (stream.local_addr().ok()? != *address).then_some(())?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        let mut answer = Vec::new();
        stream.take(256).read_to_end(&mut answer).ok().filter(|&bytes| bytes > 0)?;
        Some((address, String::from_utf8_lossy(&answer).into_owned()))
    };
    let Some((address, answer)) = addresses.iter().find_map(listen) else { return Ok(None) };
    match answer.split(' ').collect::<Vec<_>>()[..] {
        [GREETING, host, name] if host == host_id() => Ok(Some(name.to_owned())),
        [GREETING, _, _] => Err(several_hosts()),
        _ => {
            let message =
                format!("another program listens at {address}: set RINGSMITH_PORT to a free port");
            Err(Error::new(ErrorKind::System, message))
        }
    }
}

/// The same for processes that can reach each other's sockets.
fn host_id() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = std::fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    format!("{}/{}", boot.trim(), network.display())
}
