//! CPU cores. A rank keeps its core while any of its lanes can go on, and then yields to the next.

use std::collections::VecDeque;

use ringsmith_compiler::internal::Rank;

use super::work::LaneId;

pub(super) struct Cores {
    cores: Vec<Core>,
    /// By rank, its core and its turn there.
    seats: Vec<(u32, usize)>,
}

#[derive(Clone, Default)]
struct Core {
    /// By turn, each rank's lanes that can go on.
    ready: Vec<VecDeque<LaneId>>,
    turn: usize,
    /// Nothing is due that would make it look for a lane.
    is_idle: bool,
}

impl Cores {
    /// `of_ranks` has each rank's core, a number below that of the ranks.
    pub(super) fn new(of_ranks: &[u32]) -> Self {
        let mut cores = vec![Core { is_idle: true, ..Core::default() }; of_ranks.len()];
        let seat = |&core: &u32| {
            let ready = &mut cores[core as usize].ready;
            ready.push(VecDeque::new());
            (core, ready.len() - 1)
        };
        Self { seats: of_ranks.iter().map(seat).collect(), cores }
    }

    /// Notes that a lane can go on. Returns its core, if that must be told to look.
    pub(super) fn offer(&mut self, rank: Rank, lane: LaneId) -> Option<u32> {
        let (id, turn) = self.seats[rank.index()];
        let core = &mut self.cores[id as usize];
        core.ready[turn].push_back(lane);
        std::mem::take(&mut core.is_idle).then_some(id)
    }

    /// The lane that a core runs next, and how many ranks yield before that.
    pub(super) fn take(&mut self, core: u32) -> Option<(LaneId, u32)> {
        let core = &mut self.cores[core as usize];
        let ranks = core.ready.len();
        for yields in 0..ranks {
            let turn = (core.turn + yields) % ranks;
            if let Some(lane) = core.ready[turn].pop_front() {
                core.turn = turn;
                return Some((lane, yields as u32));
            }
        }
        // The rank does not know that it will be the next to have work.
        (core.turn, core.is_idle) = ((core.turn + 1) % ranks, true);
        None
    }
}
