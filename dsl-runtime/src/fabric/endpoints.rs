//! Opens a rank's rails, and joins them to the other ranks' as a [`Network`].

use std::sync::Arc;

use ringsmith_compiler::Error;
use ringsmith_compiler::internal::Rank;

use super::addresses::{self, RailAddresses};
use super::network::Network;
use super::ofi::{Rail, Reach};
use super::peer::Peer;
use super::rail_set::RailSet;
use super::scheduler::RailScheduler;
use super::traffic::{Inbox, Traffic};
use super::{discovery, record};

/// What a user can choose.
#[derive(Clone)]
pub(crate) struct Settings {
    /// Addresses or interfaces. With none, they are discovered.
    pub(crate) rails: Vec<String>,
    pub(crate) scheduler: Arc<dyn RailScheduler>,
    /// Whether even ranks of one host use the network.
    pub(crate) is_forced: bool,
}

/// A rank's rails, before it knows the other ranks'.
pub(crate) struct Endpoints {
    rails: Vec<Rail>,
    settings: Settings,
}

impl Endpoints {
    /// `hosts` says which each rank is on.
    pub(crate) fn open(settings: &Settings, hosts: &[usize]) -> Result<Self, Error> {
        let is_one_host = hosts.iter().all(|&host| host == hosts[0]);
        let shares_a_host = (0..hosts.len()).any(|rank| hosts[..rank].contains(&hosts[rank]));
        let reach =
            if settings.is_forced && shares_a_host { Reach::AnyHost } else { Reach::OtherHosts };
        let devices = discovery::devices(&settings.rails, is_one_host, reach)?;
        let rails = devices.into_iter().map(|device| Rail::open(device, hosts.len()));
        Ok(Self { rails: rails.collect::<Result<_, _>>()?, settings: settings.clone() })
    }

    pub(crate) fn addresses(&self) -> RailAddresses {
        RailAddresses::new(&self.rails, !self.settings.rails.is_empty())
    }

    /// Keeps the rails that pair up with all ranks' addresses. `hosts` is by rank too.
    /// Frames that do not start with `token` will be dropped.
    pub(crate) fn connect(
        self,
        (rank, token): (Rank, u64),
        by_rank: &[RailAddresses],
        hosts: &[usize],
        is_remote: impl Fn(Rank) -> bool,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Network, Error> {
        let pairs = addresses::pair(by_rank, hosts)?;
        let mut own = Vec::from_iter(self.rails.into_iter().map(Some));
        let rails = pairs.iter().map(|pair| own.get_mut(pair[rank.index()])?.take());
        let rails = rails.collect::<Option<Vec<_>>>();
        let mut rails = rails.ok_or_else(|| Error::invalid("rank 0 has passed on wrong rails"))?;
        let mut peer = |other: Rank| {
            let add = |(rail, pair): (&mut Rail, &Vec<usize>)| {
                rail.add_peer(other, by_rank[other.index()].address(pair[other.index()]))
            };
            let destinations = rails.iter_mut().zip(&pairs).map(add).collect::<Result<_, _>>();
            destinations.map(|destinations| Peer::new(other, destinations))
        };
        let peers = (0..by_rank.len() as u32).map(Rank);
        let peers = peers.map(|other| is_remote(other).then(|| peer(other)).transpose());
        let peers = peers.collect::<Result<_, _>>()?;
        let names = Vec::from_iter(rails.iter().map(Rail::name)).join(", ");
        tracing::info!(
            rank = rank.0,
            provider = rails[0].device.provider,
            rails = names,
            "opened rails"
        );
        let (scheduler, frame_head) =
            (self.settings.scheduler, record::frame_head(token, rank.0.into()));
        let rail_set = RailSet { rails, scheduler, frame_head, scratch: Vec::new() };
        Ok(Network::new(Traffic::new(rail_set, token, peers, inbox)))
    }
}
