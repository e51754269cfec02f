//! Start-up: rank 0 admits the others, then gives them all the job's memory and processes.
//!
//! If some are on other hosts, it has them exchange [`addresses`] instead, and then the ranks of each
//! host shake hands again with the first of them. A member is a process that proves that it knows the job's secret
//! and, on the same host, is of the same user. Ranks that have only an id find a rank 0 on another host
//! in the [`directory`] of the id's maker. Ranks that have a [`store`] learn all that from it, and shake
//! hands only within each host.

mod addresses;
mod challenge;
mod client;
mod connection;
mod dialer;
mod directory;
mod handshake;
mod listener;
mod lookup;
mod message;
mod port;
mod probe;
mod server;
mod store;
#[cfg(test)]
mod tests;

use std::time::Instant;

pub(super) use challenge::Request;
pub(super) use connection::{Connection, Received, watch};
pub(super) use handshake::SharedHost;
use handshake::{Handshake, Outcome};
pub(super) use listener::LocalListener;
pub(super) use message::Message;
use ringsmith_compiler::Error;

use super::Invitation;
use super::origin::NetworkSetup;
use super::rendezvous::Rendezvous;

/// What the ranks know beforehand.
pub(super) enum Start {
    /// Only their invitations.
    Invitation,
    /// That they are on one host, or else where each is.
    Known(Option<NetworkSetup>),
}

/// Returns once the ranks of this host have met. There is a setup if the job needs the network.
pub(super) fn run(
    invitation: &Invitation,
    start: Start,
    backend: &str,
    keep_waiting: &dyn Fn() -> Result<(), Error>,
) -> Result<(SharedHost, Option<NetworkSetup>), Error> {
    let (fabric, mut setup) = match start {
        Start::Invitation => (Some(invitation.fabric()?), None),
        Start::Known(setup) => (None, setup),
    };
    let is_forced = fabric.as_ref().is_some_and(|fabric| fabric.is_forced);
    let transport = if is_forced { " with RINGSMITH_TRANSPORT=fabric" } else { "" };
    let mut handshake = Handshake {
        invitation,
        build: &format!("Ringsmith {} on {backend}{transport}", env!("CARGO_PKG_VERSION")),
        ranks: Vec::from_iter(0..invitation.ranks()),
        rendezvous: invitation.rendezvous.clone(),
        secret: invitation.secret.clone(),
        fabric,
        started: Instant::now(),
        keep_waiting,
    };
    if let Some(store) = &invitation.store
        && let Some(fabric) = handshake.fabric.take()
    {
        let id;
        (id, setup) = store::meet(&handshake, &**store, fabric)?;
        (handshake.rendezvous, handshake.secret) =
            (Rendezvous::Named(id.name()), id.secret().to_vec());
    }
    loop {
        if let Some(setup) = &setup {
            let locations = setup.effective_locations();
            let host = locations[invitation.rank()].host;
            handshake.ranks.retain(|&rank| locations[rank].host == host);
            handshake.rendezvous = Rendezvous::Named(format!("{}-{host}", setup.id.name()));
            (handshake.secret, handshake.fabric) = (setup.id.secret().to_vec(), None);
            handshake.started = Instant::now();
        }
        let is_first = invitation.rank() == handshake.ranks[0];
        match if is_first { handshake.as_server() } else { handshake.as_client() }? {
            Outcome::OneHost(host) => return Ok((host, setup)),
            Outcome::Network(found) => setup = Some(found),
        }
    }
}
