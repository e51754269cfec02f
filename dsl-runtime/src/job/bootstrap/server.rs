//! A handshake from the side of its first rank.

use std::sync::Arc;

use ringsmith_compiler::internal::Rank;
use ringsmith_compiler::{Error, ErrorKind};
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::addresses;
use super::connection::{self, Connection};
use super::handshake::{Handshake, Outcome, SharedHost, died_at_start_up};
use super::listener::{Client, Listener};
use super::message::Message;
use crate::job::Process;
use crate::job::board::Board;
use crate::shared::Segment;
use crate::sync::Bell;
use crate::trying::Trying;

impl Handshake<'_> {
    pub(super) fn as_server(&self) -> Result<Outcome, Error> {
        let (own, segment) = (Process::own()?, Segment::new()?);
        let board = Board::map(&segment, self.invitation.ranks())?;
        if self.ranks.len() == 1 {
            return Ok(Outcome::OneHost(SharedHost { segment, board, processes: vec![own] }));
        }
        let mut clients = self.gather()?;
        let refuse = |clients: &[Client], error: &Error| {
            clients.iter().for_each(|client| {
                _ = client.connection.send(&Message::Refusal(error.clone()), &[])
            })
        };
        if let Some(fabric) = &self.fabric
            && (fabric.is_forced || clients.iter().any(|client| client.process.is_none()))
        {
            let setup = addresses::exchange_as_server(self, &own, &clients, fabric);
            return setup.map(Outcome::Network).inspect_err(|error| refuse(&clients, error));
        }
        let others = clients.iter_mut().filter_map(|client| client.process.take());
        let processes = Vec::from_iter([own].into_iter().chain(others));
        let table = ProcessTable::new(&processes);
        // One at a time, since a user may have only so many descriptors under way.
        if let Err(error) =
            clients.iter().try_for_each(|client| self.send_descriptors(client, &segment, &table))
        {
            // Those before have the board by now, and the others still listen.
            board.report(Rank(self.ranks[0] as u32), &error);
            Bell::ring_all(&*board.bells);
            refuse(&clients, &error);
            return Err(error);
        }
        Ok(Outcome::OneHost(SharedHost { segment, board, processes }))
    }

    /// It closes the listeners as it returns, so that nobody comes to them for the next communicator.
    fn gather(&self) -> Result<Vec<Client>, Error> {
        let mut listener = Listener::open(self)?;
        let error = loop {
            if let Err(error) = listener.admit().and_then(|()| listener.check_nobody_left()) {
                break error;
            }
            if listener.missing().next().is_none() {
                return Ok(listener.into_clients());
            }
            if let Err(error) = self.check_timeout(|| listener.describe_silence()) {
                let missing =
                    listener.missing().next().filter(|_| error.kind() == ErrorKind::Timeout);
                break missing.into_iter().fold(error, Error::blaming);
            }
        };
        listener.refuse_all(&error);
        Err(error)
    }

    fn send_descriptors(
        &self,
        client: &Client,
        segment: &Segment,
        table: &ProcessTable,
    ) -> Result<(), Error> {
        match table.send(&client.connection, segment) {
            Err(Errno::PIPE | Errno::CONNRESET) => return Err(died_at_start_up(client.rank)),
            sent => sent.trying("pass on the job's descriptors")?,
        }
        match self.receive(client.rank, &client.connection)? {
            Message::Ready => Ok(()),
            Message::Refusal(error) => Err(error),
            _ => Err(died_at_start_up(client.rank)),
        }
    }
}

/// A host's processes, each once.
struct ProcessTable {
    distinct: Vec<Arc<Process>>,
    /// For each of the host's ranks, the place of its process.
    places: Vec<u16>,
}

impl ProcessTable {
    fn new(by_rank: &[Arc<Process>]) -> Self {
        let (mut distinct, mut known) = (Vec::new(), FxHashMap::default());
        let place = |process: &Arc<Process>| {
            *known.entry(process.id).or_insert_with(|| {
                distinct.push(process.clone());
                distinct.len() as u16 - 1
            })
        };
        Self { places: by_rank.iter().map(place).collect(), distinct }
    }

    fn send(&self, connection: &Connection, segment: &Segment) -> Result<(), Errno> {
        for some in self.distinct.chunks(connection::MAX_DESCRIPTORS) {
            let (ids, descriptors): (_, Vec<_>) =
                some.iter().map(|process| (process.id, process.descriptor())).unzip();
            connection.send(&Message::Processes(ids), &descriptors)?;
        }
        connection.send(&Message::Memory(self.places.clone()), &[segment.descriptor()])
    }
}
