//! A handshake from the side of any rank but its first.

use std::os::fd::AsFd;
use std::time::Instant;

use ringsmith_compiler::Error;

use super::addresses;
use super::challenge::introduce;
use super::connection::{Connection, Received, TICK, watch};
use super::dialer::Dialer;
use super::handshake::{Handshake, LINGER, Outcome, SharedHost, died_at_start_up};
use super::lookup::DirectoryClient;
use super::message::Message;
use crate::job::Process;
use crate::job::board::Board;
use crate::job::machine::host_id;
use crate::job::rendezvous::Rendezvous;
use crate::limits::out_of_descriptors;
use crate::shared::Segment;

impl Handshake<'_> {
    pub(super) fn as_client(&self) -> Result<Outcome, Error> {
        let (first, own, connection) = (self.ranks[0], Process::own()?, self.connect()?);
        let (rank, ranks) = (self.invitation.rank() as u32, self.invitation.ranks() as u32);
        let (build, host) = (self.build.to_owned(), host_id()?);
        let hello = Message::Hello { rank, ranks, process: own.id, build, host };
        let keep_waiting = || self.check_timeout(|| format!("rank {first}"));
        if !introduce(&connection, (&hello, &[own.descriptor()]), &self.secret, keep_waiting)? {
            return Err(died_at_start_up(first));
        }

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

    /// The first rank may turn up on this host, at the socket of its name, or on another.
    fn connect(&self) -> Result<Connection, Error> {
        let first = self.ranks[0];
        let (name, mut directory, mut dialer) = match &self.rendezvous {
            Rendezvous::Named(name) => (name.clone(), None, None),
            Rendezvous::Id(id) => (id.name(), DirectoryClient::new(*id), None),
            Rendezvous::Port(port) => (port.socket_name(), None, Some(Dialer::new(port))),
        };
        loop {
            let mut found = Connection::to_local(&name, first)?.ok();
            if let Some(directory) = directory.as_mut().filter(|_| found.is_none()) {
                found = directory.dial_rank_0()?;
            }
            if let Some(dialer) = dialer.as_mut().filter(|_| found.is_none()) {
                found = dialer.dial()?;
            }
            if let Some(connection) = found {
                return Ok(connection);
            }
            self.check_timeout(|| {
                let silence = directory.as_ref().map(DirectoryClient::describe_silence);
                let silence = silence.or(dialer.as_ref().map(Dialer::describe_silence));
                format!("rank {first}{}", silence.unwrap_or_default())
            })?;
            std::thread::sleep(TICK);
        }
    }
}
