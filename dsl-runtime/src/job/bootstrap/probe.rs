//! Finds the addresses of each host that another host cannot reach, so that none becomes a rail.
//!
//! The first rank of each host listens, and that of the next host tries to connect to each of its
//! addresses. Rank 0 passes the lists between them.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use ringsmith_compiler::Error;
use rustix::event::{PollFd, PollFlags};

use super::connection::Connection;
use super::handshake::{Handshake, died_at_start_up};
use super::listener::Client;
use super::message::Message;
use super::port::bind_everywhere;
use crate::fabric::{Settings, start_connecting};
use crate::job::interfaces;
use crate::job::rank_map::Location;

const MOST_ADDRESSES: usize = 64;
/// A lost packet is sent again after a second.
const LONGEST_WAIT: Duration = Duration::from_millis(1300);

/// The first rank of each host, unless there is only one.
pub(super) fn leaders(locations: &[Location]) -> Vec<usize> {
    let leaders = (0..locations.len()).filter(|&rank| usize::from(locations[rank].host) == rank);
    Some(Vec::from_iter(leaders)).filter(|all| all.len() > 1).unwrap_or_default()
}

/// Rails that the user has named are not tried. Neither are any if it cannot listen.
pub(super) fn listen(fabric: &Settings) -> (Option<TcpListener>, Vec<SocketAddr>) {
    let listener = fabric.rails.is_empty().then(|| bind_everywhere(0).ok()).flatten();
    let port = listener.as_ref().and_then(|it| it.local_addr().ok()).map(|at| at.port());
    let ips = interfaces::routable_addresses(None, |_| true)
        .unwrap_or_default()
        .into_iter()
        .take(MOST_ADDRESSES);
    (listener, ips.filter_map(|ip| Some(SocketAddr::new(ip, port?))).collect())
}

/// Those of `targets` that do not answer.
pub(super) fn unreached(mut targets: Vec<SocketAddr>) -> Vec<SocketAddr> {
    targets.truncate(MOST_ADDRESSES);
    // One that this host has too would lead here.
    let foreign = targets.iter().filter(|target| !interfaces::is_of_this_host(target.ip()));
    let mut pending =
        Vec::from_iter(foreign.filter_map(|&it| Some((it, start_connecting(it).ok()?))));
    let deadline = Instant::now() + LONGEST_WAIT;
    while let Some(left) =
        deadline.checked_duration_since(Instant::now()).filter(|_| !pending.is_empty())
    {
        let mut watched =
            Vec::from_iter(pending.iter().map(|(_, it)| PollFd::new(it, PollFlags::OUT)));
        let _ = rustix::event::poll(&mut watched, left.try_into().ok().as_ref());
        let mut events = Vec::from_iter(watched.iter().map(PollFd::revents)).into_iter();
        pending.retain(|(address, _)| {
            let events = events.next().unwrap_or(PollFlags::empty());
            targets.retain(|target| events != PollFlags::OUT || target != address);
            events.is_empty()
        });
    }
    targets
}

pub(super) fn ips(addresses: &[SocketAddr]) -> Vec<IpAddr> {
    addresses.iter().map(SocketAddr::ip).collect()
}

impl Handshake<'_> {
    fn receive_sockets(
        &self,
        rank: usize,
        connection: &Connection,
    ) -> Result<Vec<SocketAddr>, Error> {
        match self.receive(rank, connection)? {
            Message::Sockets(sockets) => Ok(sockets),
            Message::Refusal(error) => Err(error),
            _ => Err(died_at_start_up(rank)),
        }
    }

    /// Returns this host's addresses that were not reached. `clients` are all the other ranks, in order.
    pub(super) fn probe_as_server(
        &self,
        clients: &[Client],
        locations: &[Location],
        fabric: &Settings,
    ) -> Result<Vec<IpAddr>, Error> {
        let leaders = leaders(locations);
        let Some((_, others)) = leaders.split_first() else { return Ok(Vec::new()) };
        let send = |rank: usize, sockets: &[SocketAddr]| {
            let sent = clients[rank - 1].connection.send(&Message::Sockets(sockets.to_vec()), &[]);
            sent.map_err(|_| died_at_start_up(rank))
        };
        let gather = || -> Result<Vec<_>, Error> {
            others
                .iter()
                .map(|&rank| self.receive_sockets(rank, &clients[rank - 1].connection))
                .collect()
        };
        // Each leader tries those of the one before it, and this one the last's.
        let (_listener, own) = listen(fabric);
        let mut offered = [vec![own], gather()?].concat();
        others.iter().zip(&offered).try_for_each(|(&rank, sockets)| send(rank, sockets))?;
        let last = unreached(offered.pop().unwrap_or_default());
        let by_host = [gather()?, vec![last]].concat();
        for (rank, location) in locations.iter().enumerate().skip(1) {
            send(rank, &by_host[leaders.partition_point(|&first| first < location.host.into())])?;
        }
        Ok(ips(&by_host[0]))
    }

    /// The same for any other rank.
    pub(super) fn probe_as_client(
        &self,
        connection: &Connection,
        locations: &[Location],
        fabric: &Settings,
    ) -> Result<Vec<IpAddr>, Error> {
        let leaders = leaders(locations);
        if leaders.is_empty() {
            return Ok(Vec::new());
        }
        let (_listener, own);
        if leaders.contains(&self.invitation.rank()) {
            (_listener, own) = listen(fabric);
            // If rank 0 has gone, the next read says so.
            let _ = connection.send(&Message::Sockets(own), &[]);
            let targets = self.receive_sockets(0, connection)?;
            let _ = connection.send(&Message::Sockets(unreached(targets)), &[]);
        }
        self.receive_sockets(0, connection).map(|sockets| ips(&sockets))
    }
}
