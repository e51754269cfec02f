//! What the ranks of a new job know of each other before their host's handshake.

use super::UniqueId;
use super::lineage::Lineage;
use super::rank_map::{Location, locate};
use crate::fabric::{Endpoints, RailAddresses, Settings};

/// Where a job comes from.
pub(crate) enum Origin {
    /// Its ranks know only their invitations.
    Invitation,
    /// Its ranks are of one communicator, and on one host unless they have a network.
    Split(Lineage, Option<Box<NetworkSetup>>),
}

/// What a rank knows of a job that needs the network.
pub(crate) struct NetworkSetup {
    pub(super) id: UniqueId,
    /// By rank, and true even if the network is forced.
    pub(super) locations: Vec<Location>,
    /// By rank.
    pub(super) addresses: Vec<RailAddresses>,
    pub(super) endpoints: Box<Endpoints>,
    pub(super) fabric: Settings,
}

impl NetworkSetup {
    /// By rank, where only ranks that will share memory count as being on one host.
    pub(super) fn effective_locations(&self) -> Vec<Location> {
        match self.fabric.is_forced {
            true => locate((0..self.locations.len()).map(|rank| (rank, ()))),
            false => self.locations.clone(),
        }
    }
}

/// By rank, as the fabric takes them.
pub(super) fn hosts_of(locations: &[Location]) -> Vec<usize> {
    locations.iter().map(|location| location.host.into()).collect()
}
