//! One kind of node: the links that its settings give it, less those that are slow or gone.

use super::device::{Bandwidth, Speed};
use super::link::End;
use super::wiring::{Faults, Wiring};

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) ranks: usize,
    pub(super) fabric: Fabric,
    /// Groups of this many ranks, each with one link to the rest of the node.
    pub(super) uplinks: Option<(usize, Speed)>,
    /// How many links it has to the network, unless its wiring has NICs.
    pub(super) rails: Option<(usize, Speed)>,
    pub(super) faults: Faults,
}

/// What joins the ranks of a node.
#[derive(Clone, Debug)]
pub(super) enum Fabric {
    /// Each rank has one link in each direction, which all its transfers share.
    Switch(Speed),
    /// Each pair has a link of its own in each direction.
    Mesh(Speed),
    /// Only the links that a file lists.
    Listed(Wiring),
    /// The ranks are on one GPU or one host, and share its memory.
    SharedMemory { latency_us: f64 },
}

impl Node {
    pub(super) fn wiring(&self) -> Option<&Wiring> {
        if let Fabric::Listed(wiring) = &self.fabric { Some(wiring) } else { None }
    }

    /// Neighbours share a rail, if there are fewer rails than ranks.
    pub(super) fn rail_of(&self, place: u32) -> Option<u32> {
        self.rails.map(|(rails, _)| (place as usize * rails / self.ranks) as u32)
    }

    pub(super) fn group_of(&self, place: u32) -> Option<u32> {
        self.uplinks.map(|(size, _)| place / size as u32)
    }

    /// Those of its rails or NICs.
    pub(super) fn network_speeds(&self) -> impl Iterator<Item = Speed> {
        let nics = self.wiring().into_iter().flat_map(Wiring::nics);
        self.rails.map(|(_, speed)| speed).into_iter().chain(nics.map(|(_, speed)| speed))
    }

    /// `None` if there is no such link, or it is gone.
    pub(super) fn bandwidth(&self, from: End, to: End) -> Option<Bandwidth> {
        let sound = || Some(self.speed_when_sound(from, to)?.bandwidth);
        self.faults.get(&(from, to)).copied().unwrap_or_else(sound)
    }

    /// The latency of a switch, an uplink, a rail or a NIC is for the way in and the way out together.
    pub(super) fn speed_when_sound(&self, from: End, to: End) -> Option<Speed> {
        let is_rank = |place: u32| (place as usize) < self.ranks;
        match (from.min(to), from.max(to), &self.fabric) {
            (End::Group(group), End::Root, _) => self
                .uplinks
                .filter(|&(size, _)| (group as usize) < self.ranks / size)
                .map(|it| it.1),
            (End::Rail(rail), End::Network, _) => {
                self.rails.filter(|&(rails, _)| (rail as usize) < rails).map(|it| it.1)
            }
            (End::Place(place), End::Switch, &Fabric::Switch(speed)) => {
                is_rank(place).then_some(speed)
            }
            (End::Place(low), End::Place(high), &Fabric::Mesh(speed)) => {
                (low < high && is_rank(high)).then_some(speed)
            }
            (nic, End::Network, Fabric::Listed(wiring)) => wiring.nic(nic),
            (.., Fabric::Listed(wiring)) => wiring.link(from, to),
            _ => None,
        }
    }

    /// What a file means by `name`.
    pub(super) fn end_named(&self, name: &str) -> Option<End> {
        End::built_in(name).or_else(|| self.wiring()?.end_named(name))
    }
}
