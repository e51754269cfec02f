//! A handshake from the side of any rank but its first.

use std::os::fd::AsFd;
use std::time::Instant;

use ringsmith_compiler::Error;
use rustix::io::Errno;

use super::addresses;
use super::connection::{Connection, Received, TICK, watch};
use super::handshake::{Handshake, LINGER, Outcome, SharedHost, died_at_start_up};
use super::lookup::DirectoryClient;
use super::message::Message;
use super::port::{self, Answer};
use crate::job::Process;
use crate::job::board::Board;
use crate::job::machine::host_id;
use crate::job::process::out_of_descriptors;
use crate::job::rendezvous::{Port, Rendezvous};
use crate::shared::Segment;

impl Handshake<'_> {
    pub(super) fn as_client(&self) -> Result<Outcome, Error> {
        let (first, own, connection) = (self.ranks[0], Process::own()?, self.connect()?);
        let (rank, ranks) = (self.invitation.rank() as u32, self.invitation.ranks() as u32);
        let (build, host, secret) = (self.build.to_owned(), host_id(), self.secret.clone());
        let hello = Message::Hello { rank, ranks, process: own.id, build, host, secret };
        connection.send(&hello, &[own.descriptor()]).map_err(|_| died_at_start_up(first))?;

        let (mut distinct, reached_at) = (Vec::new(), Instant::now());
        loop {
            match connection.receive() {
                Received::Message(Message::Refusal(error), _) => return Err(error),
                Received::Message(Message::Locations(id, locations), _)
                    if let Some(fabric) = &self.fabric =>
                {
                    return addresses::exchange_as_client(self, &connection, fabric, id, locations)
                        .map(Outcome::Network);
                }
                Received::Message(Message::Processes(ids), descriptors)
                    if ids.len() == descriptors.len() =>
                {
                    let watch = |(id, descriptor)| Process::watch(id, descriptor);
                    distinct.extend(ids.into_iter().zip(descriptors).map(watch));
                }
                Received::Message(Message::Memory(places), mut descriptors)
                    if !descriptors.is_empty() =>
                {
                    let process = |place: u16| distinct.get(usize::from(place)).cloned();
                    let processes: Option<Vec<_>> = places.into_iter().map(process).collect();
                    let processes = processes.filter(|all| all.len() == self.ranks.len());
                    let processes = processes.ok_or_else(|| died_at_start_up(first))?;
                    let segment = Segment::from_descriptor(descriptors.remove(0));
                    let board = Board::map(&segment, ranks as usize)?;
                    // If the first has gone, the board or its process will say so.
                    let _ = connection.send(&Message::Ready, &[]);
                    return Ok(Outcome::OneHost(SharedHost { segment, board, processes }));
                }
                // The kernel drops the descriptors that there is no room for.
                Received::Message(..) => {
                    let what = format!("give rank {rank} the job's descriptors");
                    let error = out_of_descriptors(&what).blaming(rank as usize);
                    let _ = connection.send(&Message::Refusal(error.clone()), &[]);
                    return Err(error);
                }
                Received::Closed => return Err(died_at_start_up(first)),
                Received::Nothing => watch([connection.as_fd()]),
            }
            // The first knows who is missing, so its time-out should come first.
            if reached_at.elapsed().saturating_sub(LINGER) > self.invitation.timeout {
                self.check_timeout(|| "the other ranks".to_owned())?;
            }
            (self.keep_waiting)()?;
        }
    }

    fn connect(&self) -> Result<Connection, Error> {
        let first = format!("rank {}", self.ranks[0]);
        let name = match &self.rendezvous {
            Rendezvous::Named(name) => name.clone(),
            Rendezvous::Id(id) => match DirectoryClient::new(*id) {
                Some(directory) => return self.connect_by_directory(&id.name(), directory),
                None => id.name(),
            },
            Rendezvous::Port(Port { host, port, hosts }) => {
                let addresses = port::resolve(host, *port)?;
                let awaited = format!("{first} on port {port} of {host}");
                match self.retry(&awaited, || port::dial(&addresses, *hosts))? {
                    Answer::ThisHost(name) => name,
                    Answer::OtherHost(connection) => return Ok(connection),
                }
            }
        };
        let was_there = matches!(self.rendezvous, Rendezvous::Port(..));
        self.retry(&first, || match Connection::to_local(&name, self.ranks[0])? {
            Err(Errno::CONNREFUSED) if was_there => Err(died_at_start_up(self.ranks[0])),
            connection => Ok(connection.ok()),
        })
    }

    /// Rank 0 may turn up on this host, at the socket of this name, or on another.
    fn connect_by_directory(
        &self,
        name: &str,
        mut directory: DirectoryClient,
    ) -> Result<Connection, Error> {
        loop {
            let local = Connection::to_local(name, 0)?.ok();
            if let Some(connection) = local.or_else(|| directory.dial_rank_0()) {
                return Ok(connection);
            }
            self.check_timeout(|| format!("rank 0{}", directory.describe_silence()))?;
            std::thread::sleep(TICK);
        }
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
            self.check_timeout(|| awaited.to_owned())?;
            std::thread::sleep(TICK);
        }
    }
}
