//! Decides which rank computes each value, from where, and where it stores it.
//!
//! A sum stays on the rank that the plan gave it to, but takes in any unrounded sum that only it uses
//! and whose sources it can reach. A value is stored only where it is a result, or where some rank could not
//! otherwise reach it. No rank touches one that the plan does not connect it to.

use rustc_hash::FxHashMap;

use super::flow::{Flow, Held, HeldId, Origin};
use crate::Lowering;
use crate::ir::Rank;
use crate::ir::direct::{Cell, MAX_PASS_DESTINATIONS, MAX_PASS_SOURCES};
use crate::ir::rounding::Encoding;

/// What a rank may store in the buffers of another. The rest is read by the rank that needs it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Pushes {
    Nothing,
    Sums,
    /// Also a copy, if it has had less to do so far than the rank that needs it.
    WhileLighter,
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MoveId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct HomeId(pub(super) usize);

/// A pass on homes. It is numbered after the moves that write its sources.
pub(super) struct Move {
    pub(super) rank: Rank,
    pub(super) value: HeldId,
    pub(super) sources: Vec<HomeId>,
    /// Empty if a later move has taken this one in.
    pub(super) destinations: Vec<HomeId>,
}

/// Where a value is stored, once and for all.
#[derive(Clone, Copy)]
pub(super) struct Home {
    pub(super) rank: Rank,
    pub(super) kind: Kind,
    pub(super) encoding: Encoding,
    /// `None` for an input.
    pub(super) writer: Option<MoveId>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Input(Cell),
    Result(Cell),
    Temporary,
    Packet,
}

#[derive(Default)]
pub(super) struct Routes {
    pub(super) moves: Vec<Move>,
    pub(super) homes: Vec<Home>,
    /// By rank: the chunks that it reads and writes.
    loads: Vec<usize>,
}

impl Routes {
    pub(super) fn of(flow: &Flow, lowering: Lowering, pushes: Pushes) -> Self {
        let (homes, movers) = Default::default();
        let routes = Self { loads: vec![0; flow.shape.ranks()], ..Self::default() };
        let mut router = Router { flow, lowering, pushes, routes, homes, movers };
        flow.live().for_each(|id| router.route(id));
        router.routes
    }

    pub(super) fn live_moves(&self) -> impl Iterator<Item = (MoveId, &Move)> {
        (0..).map(MoveId).zip(&self.moves).filter(|(_, pass)| !pass.destinations.is_empty())
    }

    /// The most chunks that any rank reads and writes.
    pub(super) fn heaviest_load(&self) -> usize {
        self.loads.iter().copied().max().unwrap_or(0)
    }

    pub(super) fn add_move(&mut self, rank: Rank, value: HeldId, sources: Vec<HomeId>) -> MoveId {
        let limbs = sources.iter().map(|home| self.homes[home.0].encoding.limbs());
        self.loads[rank.index()] += limbs.sum::<usize>();
        self.moves.push(Move { rank, value, sources, destinations: Vec::new() });
        MoveId(self.moves.len() - 1)
    }

    pub(super) fn add_home(&mut self, new: Home) -> HomeId {
        let (home, Home { encoding, writer, .. }) = (HomeId(self.homes.len()), new);
        self.homes.push(new);
        if let Some(writer) = writer.map(|writer| &mut self.moves[writer.0]) {
            writer.destinations.push(home);
            self.loads[writer.rank.index()] += encoding.limbs();
        }
        home
    }
}

struct Router<'a> {
    flow: &'a Flow,
    lowering: Lowering,
    pushes: Pushes,
    routes: Routes,
    /// The first home of each value on each rank.
    homes: FxHashMap<(HeldId, Rank), HomeId>,
    /// The latest move of each value by each rank.
    movers: FxHashMap<(HeldId, Rank), MoveId>,
}

impl Router<'_> {
    fn route(&mut self, id: HeldId) {
        let held = &self.flow[id];
        match held.origin {
            Origin::Input(cell) => _ = self.add_home(id, Kind::Input(cell), None),
            Origin::Sum(a, b, _) => {
                // a ⊕ b and b ⊕ a are the same bits, so either can be the one that is taken in.
                let (mut sources, last) = match (self.take_in(a, b), b) {
                    (Some(sources), _) => (sources, b),
                    (None, _) => match self.take_in(b, a) {
                        Some(sources) => (sources, a),
                        None => (vec![self.source_for(a)], b),
                    },
                };
                sources.push(self.source_for(last));
                self.add_move(id, sources);
            }
            Origin::Hop(_) => {}
        }
        held.results.iter().for_each(|&cell| _ = self.store(id, Kind::Result(cell)));
    }

    /// The sources of `part`, if it is a sum that the rank which holds it can as well do itself, in
    /// the pass that adds `other`.
    fn take_in(&mut self, part: HeldId, other: HeldId) -> Option<Vec<HomeId>> {
        let (flow, rank) = (self.flow, self.flow[part].rank);
        let (value, maker) = (flow[part].value, flow[flow[part].value].rank);
        let is_unrounded =
            matches!(flow[value].origin, Origin::Sum(.., it) if it == flow.unrounded);
        if !is_unrounded || flow[value].uses > 1 {
            return None;
        }
        let Routes { moves, homes, loads } = &mut self.routes;
        let sources = &mut moves[self.movers.get(&(value, maker))?.0].sources;
        let owners = || sources.iter().map(|home| homes[home.0].rank);
        // Several chunks of the maker's own would cross where their sum did.
        let can_move = self.lowering == Lowering::Direct
            && owners().all(|owner| flow.reaches(rank, owner))
            && owners().filter(|&owner| owner == maker).count() <= 1;
        let limbs: usize = sources.iter().map(|home| homes[home.0].encoding.limbs()).sum();
        let fits = limbs + flow[other].encoding.limbs() <= MAX_PASS_SOURCES;
        (fits && (maker == rank || can_move)).then(|| {
            loads[maker.index()] -= limbs;
            std::mem::take(sources)
        })
    }

    /// A home from which the rank that holds `id` can read it.
    fn source_for(&mut self, id: HeldId) -> HomeId {
        let (flow, held) = (self.flow, &self.flow[id]);
        let nearest = match held.origin {
            _ if self.lowering == Lowering::Packets || self.home_of(id).is_some() => id,
            Origin::Hop(_) if flow.reaches(held.rank, flow[held.value].rank) => held.value,
            Origin::Hop(sender) => sender,
            _ => id,
        };
        self.home_of(nearest).unwrap_or_else(|| match (self.lowering, flow[nearest].origin) {
            (Lowering::Packets, Origin::Hop(sender)) => {
                let writer = self.own_move(sender, false);
                self.add_home(id, Kind::Packet, Some(writer))
            }
            _ => self.store(nearest, Kind::Temporary),
        })
    }

    /// Gives `id` a new home on its rank.
    fn store(&mut self, id: HeldId, kind: Kind) -> HomeId {
        let writer = self.pushing_move(id).unwrap_or_else(|| self.own_move(id, true));
        self.add_home(id, kind, Some(writer))
    }

    /// A move of another rank that can store `id` as well, at no further read.
    fn pushing_move(&mut self, id: HeldId) -> Option<MoveId> {
        let (flow, held) = (self.flow, &self.flow[id]);
        let Origin::Hop(sender) = held.origin else { return None };
        let is_sum = matches!(flow[held.value].origin, Origin::Sum(..));
        if self.pushes < if is_sum { Pushes::Sums } else { Pushes::WhileLighter } {
            return None;
        }
        let load = |id: HeldId| self.routes.loads[flow[id].rank.index()];
        if !is_sum && self.pushes == Pushes::WhileLighter {
            let can_push = |&pusher: &HeldId| flow.reaches(flow[pusher].rank, held.rank);
            let lightest =
                [id, sender, held.value].into_iter().filter(can_push).min_by_key(|&it| load(it));
            return lightest.filter(|&it| it != id).map(|pusher| self.own_move(pusher, false));
        }
        if !is_sum && flow.reaches(flow[held.value].rank, held.rank) {
            return Some(self.own_move(held.value, false));
        }
        [held.value, sender].into_iter().find_map(|pusher| {
            self.move_with_room(pusher, false)
                .filter(|_| flow.reaches(flow[pusher].rank, held.rank))
        })
    }

    /// A move by the rank that holds `id`, with room for a destination there or on another rank.
    fn own_move(&mut self, id: HeldId, is_for_itself: bool) -> MoveId {
        self.move_with_room(id, is_for_itself).unwrap_or_else(|| {
            let source = self.source_for(id);
            self.add_move(id, vec![source])
        })
    }

    fn move_with_room(&self, id: HeldId, is_for_itself: bool) -> Option<MoveId> {
        let latest = *self.movers.get(&self.key(id))?;
        // The last place is kept for a home from which further moves can read.
        let kept = usize::from(!is_for_itself && self.home_of(id).is_none());
        let most = MAX_PASS_DESTINATIONS / self.flow[id].encoding.limbs();
        (self.routes.moves[latest.0].destinations.len() + kept < most).then_some(latest)
    }

    fn add_move(&mut self, id: HeldId, sources: Vec<HomeId>) -> MoveId {
        let (value, rank) = self.key(id);
        let added = self.routes.add_move(rank, value, sources);
        self.movers.insert((value, rank), added);
        added
    }

    fn add_home(&mut self, id: HeldId, kind: Kind, writer: Option<MoveId>) -> HomeId {
        let Held { rank, encoding, .. } = self.flow[id];
        let home = self.routes.add_home(Home { rank, kind, encoding, writer });
        self.homes.entry(self.key(id)).or_insert(home);
        home
    }

    fn home_of(&self, id: HeldId) -> Option<HomeId> {
        self.homes.get(&self.key(id)).copied()
    }

    fn key(&self, id: HeldId) -> (HeldId, Rank) {
        (self.flow[id].value, self.flow[id].rank)
    }
}
