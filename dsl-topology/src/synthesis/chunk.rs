//! The chunks of a collective, and the tree or path that each is given.

use ringsmith_compiler::Collective;
use ringsmith_compiler::internal::Shape;

/// Where a chunk must go. An allreduce's chunk has two of these, one after the other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Errand {
    /// From this rank to all.
    Spread(usize),
    /// From all to this rank, reduced on the way.
    Collect(usize),
    /// From one rank to another.
    Carry(usize, usize),
}

#[derive(Clone)]
pub(super) struct Trip {
    /// Chunks are numbered share by share.
    pub(super) chunk: usize,
    pub(super) errand: Errand,
    /// Positions in the graph.
    pub(super) connections: Vec<u32>,
}

/// Every chunk's way, and what they add up to.
#[derive(Clone)]
pub(super) struct Routing {
    pub(super) trips: Vec<Trip>,
    /// In a share of the collective.
    pub(super) chunks: usize,
    /// The busiest link's time for each byte of a share.
    pub(super) us_per_byte: f64,
}

/// The trips, without their connections, when each root or pair has `parts` chunks; and the chunks in a share.
pub(super) fn errands(shape: Shape, parts: usize) -> (Vec<Trip>, usize) {
    let (ranks, root) = (shape.ranks(), shape.root().index());
    let trips = |shares: usize, errands_of: &dyn Fn(usize) -> Vec<Errand>| {
        Vec::from_iter((0..shares * parts).flat_map(|chunk| {
            let trip = move |errand| Trip { chunk, errand, connections: Vec::new() };
            errands_of(chunk / parts).into_iter().map(trip)
        }))
    };
    let trips = match shape.collective() {
        Collective::AllGather => trips(ranks, &|owner| vec![Errand::Spread(owner)]),
        Collective::ReduceScatter => trips(ranks, &|owner| vec![Errand::Collect(owner)]),
        Collective::AllToAll => {
            trips(ranks * ranks, &|pair| vec![Errand::Carry(pair / ranks, pair % ranks)])
        }
        Collective::Broadcast => trips(1, &|_| vec![Errand::Spread(root)]),
        Collective::Reduce => trips(1, &|_| vec![Errand::Collect(root)]),
        _allreduce => {
            let both = |owner| vec![Errand::Collect(owner), Errand::Spread(owner)];
            return (trips(ranks, &both), ranks * parts);
        }
    };
    (trips, parts)
}

impl Routing {
    pub(super) fn transfers(&self) -> usize {
        self.trips.iter().map(|trip| trip.connections.len()).sum()
    }

    /// With each chunk cut into so many, which all go its way.
    pub(super) fn repeated(&self, times: usize) -> Self {
        let trips = self.trips.chunk_by(|one, next| one.chunk == next.chunk).flat_map(|trips| {
            let part = move |part| {
                trips.iter().map(move |it| Trip { chunk: it.chunk * times + part, ..it.clone() })
            };
            (0..times).flat_map(part)
        });
        Self { trips: trips.collect(), chunks: self.chunks * times, ..*self }
    }
}

impl Errand {
    pub(super) fn root(self) -> usize {
        let (Self::Spread(root) | Self::Collect(root) | Self::Carry(root, _)) = self;
        root
    }

    pub(super) fn is_inward(self) -> bool {
        matches!(self, Self::Collect(_))
    }
}
