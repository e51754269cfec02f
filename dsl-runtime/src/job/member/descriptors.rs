//! Passes file descriptors between the processes of a host.
//!
//! A rank that has one listens on a socket, whose name and secret it tells the job. The others fetch
//! from one rank at a time, while they serve their own. So no more descriptors are under way than there
//! are ranks, and a full queue only makes a rank try again.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::Member;
use crate::job::bootstrap::{Connection, LocalListener, Message, Received, Request, watch};
use crate::job::{Need, Posture, UniqueId, Wait, list_ranks};
use crate::limits::out_of_descriptors;

/// What a rank without a descriptor tells the others.
const NO_OFFER: [u8; 32] = [0; _];

/// Hands a rank's descriptor to those who know its id.
struct Server<'a> {
    id: UniqueId,
    descriptor: BorrowedFd<'a>,
    listener: LocalListener,
    unserved: BTreeSet<usize>,
}

/// Collects the other processes' descriptors.
struct Client {
    rank: Rank,
    /// The last is next.
    offers: Vec<(usize, UniqueId)>,
    connection: Option<Connection>,
    /// By rank.
    fetched: Vec<Option<OwnedFd>>,
}

impl Member {
    /// Gives, by rank, a copy of what each rank in another process of this host has passed. All ranks
    /// call this together, as they do [`exchange`](Self::exchange). An error has ended the job.
    pub(crate) fn exchange_descriptors(
        &mut self,
        own: Option<BorrowedFd<'_>>,
    ) -> Result<Vec<Option<OwnedFd>>, Error> {
        let job = self.job.clone();
        let is_peer = |&rank: &Rank| !job.is_remote(rank) && !job.is_in_this_process(rank);
        let peers = Vec::from_iter(self.all_ranks().filter(is_peer).map(Rank::index));
        self.pass_descriptors(own, &peers)
            .map_err(|error| job.check().err().unwrap_or_else(|| job.fail(error)))
    }

    pub(super) fn pass_descriptors(
        &mut self,
        own: Option<BorrowedFd<'_>>,
        peers: &[usize],
    ) -> Result<Vec<Option<OwnedFd>>, Error> {
        let server = own.filter(|_| !peers.is_empty()).map(|own| Server::open(own, peers));
        let mut server = server.transpose()?;
        let ids = self.exchange_value(server.as_ref().map_or(NO_OFFER, |it| it.id.to_bytes()))?;
        let offers = peers.iter().filter(|&&peer| ids[peer] != NO_OFFER);
        let mut offers =
            Vec::from_iter(offers.map(|&peer| (peer, UniqueId::from_bytes(ids[peer]))));
        // Each starts with another, so that they do not all queue for one.
        let lower = offers.partition_point(|&(peer, _)| peer < self.rank().index());
        offers.rotate_left(lower);
        let fetched = self.all_ranks().map(|_| None).collect();
        let mut client = Client { rank: self.rank(), offers, connection: None, fetched };

        let started = Instant::now();
        loop {
            server.iter_mut().try_for_each(Server::serve)?;
            client.fetch()?;
            let unserved = server.iter().flat_map(|server| server.unserved.iter().copied());
            let awaited = BTreeSet::from_iter(client.offers.iter().map(|it| it.0).chain(unserved));
            if awaited.is_empty() {
                self.end_wait();
                return Ok(client.fetched);
            }
            self.check_worth_waiting(|rank| awaited.contains(&rank.index()))?;
            let sockets = server.iter().flat_map(|server| server.listener.sockets());
            watch(sockets.chain(client.connection.iter().map(AsFd::as_fd)));
            self.look_for_departures(started.elapsed());
            let wait = |_: &Self| Wait {
                need: Need::Progress,
                posture: Posture::Waiting,
                awaited: awaited.iter().map(|&rank| Rank(rank as u32)).collect(),
            };
            self.keep_waiting(started.elapsed(), wait, |this| {
                let awaited = list_ranks(awaited.iter().copied());
                format!("rank {} waited for {awaited} to pass descriptors", this.rank())
            })?;
        }
    }
}

impl<'a> Server<'a> {
    fn open(descriptor: BorrowedFd<'a>, peers: &[usize]) -> Result<Self, Error> {
        let id = UniqueId::unaddressed()?;
        let (listener, unserved) =
            (LocalListener::bind(&id.name())?, peers.iter().copied().collect());
        Ok(Self { id, descriptor, listener, unserved })
    }

    fn serve(&mut self) -> Result<(), Error> {
        self.listener.accept()?;
        for Request { connection, message, .. } in self.listener.requests() {
            // If the user has too many descriptors under way, the send fails and the rank asks again.
            if let Message::Fetch { rank, secret } = message
                && secret == self.id.secret()
                && connection.send(&Message::Descriptor, &[self.descriptor]).is_ok()
            {
                self.unserved.remove(&(rank as usize));
            }
        }
        Ok(())
    }
}

impl Client {
    /// Goes as far as it can without waiting. Whether a peer has died is the job's to say.
    fn fetch(&mut self) -> Result<(), Error> {
        while let Some(&(peer, id)) = self.offers.last() {
            if self.connection.is_none() {
                let request = Message::Fetch { rank: self.rank.0, secret: id.secret().to_vec() };
                let connection = Connection::to_local(&id.name(), peer)?.ok();
                self.connection = connection.filter(|it| it.send(&request, &[]).is_ok());
            }
            match self.connection.as_ref().map(Connection::receive) {
                None | Some(Received::Nothing) => break,
                Some(Received::Message(Message::Descriptor, mut descriptors)) => {
                    let lost = || out_of_descriptors("take another rank's descriptor");
                    self.fetched[peer] = Some(descriptors.pop().ok_or_else(lost)?);
                    self.offers.pop();
                    self.connection = None;
                }
                Some(Received::Message(..) | Received::Closed) => {
                    self.connection = None;
                    break;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_descriptor_goes_only_to_one_who_knows_the_secret() {
        let file = std::io::pipe().unwrap().0;
        let mut server = Server::open(file.as_fd(), &[1]).unwrap();
        let id = server.id;
        let _silent = Connection::to_local(&id.name(), 0).unwrap().unwrap();
        for (secret, is_served) in [(&[0; 16][..], false), (&[], false), (id.secret(), true)] {
            let connection = Connection::to_local(&id.name(), 0).unwrap().unwrap();
            connection.send(&Message::Fetch { rank: 1, secret: secret.to_vec() }, &[]).unwrap();
            server.serve().unwrap();
            assert_eq!(matches!(connection.receive(), Received::Message(..)), is_served);
            assert_eq!(server.unserved.is_empty(), is_served);
        }
    }
}
