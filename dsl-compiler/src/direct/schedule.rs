//! Puts each move in the earliest stage that it can run in, and each home in memory.

use rustc_hash::FxHashMap;

use super::flow::Flow;
use super::route::{Home, HomeId, Kind, Move, MoveId, Routes};
use super::signals::{self, Scheduled};
use crate::Lowering;
use crate::ir::direct::{Cell, DirectDraft, DirectRank, Memory, Pass, PassSource, Stage};

pub(super) fn finish(flow: &Flow, routes: Routes, lowering: Lowering) -> DirectDraft {
    let mut schedule = Schedule::new(routes);
    schedule.protect_inputs();
    let packets = schedule.routes.homes.iter().filter(|home| home.kind == Kind::Packet);
    let packet_limbs = packets.map(|home| home.encoding.limbs()).fold(1, usize::max);
    let cells = schedule.allocate(flow, packet_limbs);
    let Schedule { routes, levels, after, .. } = schedule;

    let mut order = Vec::from_iter(routes.live_moves());
    order.sort_by_key(|(id, _)| levels[id.0]);
    let mut ranks = vec![DirectRank::default(); flow.shape.ranks()];
    let (mut last_levels, mut scheduled) = (vec![None; ranks.len()], Vec::new());
    let mut positions = vec![0; routes.moves.len()];
    for (id, pass) in order {
        let (rank, stages) = (pass.rank, &mut ranks[pass.rank.index()].stages);
        if last_levels[rank.index()].replace(levels[id.0]) != Some(levels[id.0]) {
            stages.push(Stage::default());
        }
        let stage = stages.len() - 1;
        stages[stage].passes.push(to_pass(flow, &routes, pass, &cells));
        positions[id.0] = scheduled.len();
        scheduled.push(Scheduled {
            rank,
            stage: stage as u32,
            pass: stages[stage].passes.len() - 1,
            after: after[id.0].iter().map(|other| positions[other.0]).collect(),
        });
    }
    match lowering {
        Lowering::Direct => signals::place_signals(&mut ranks, &scheduled),
        Lowering::Packets => signals::place_credits(&mut ranks, &scheduled),
        Lowering::Fifo => {}
    }

    let extent = |memory| {
        let homes = cells.iter().zip(&routes.homes).filter(|(cell, _)| cell.memory == memory);
        homes.map(|(cell, home)| cell.index as usize + home.encoding.limbs()).max().unwrap_or(0)
    };
    DirectDraft {
        shape: flow.shape,
        lowering,
        scratch_chunks: extent(Memory::Scratch),
        packet_slots: extent(Memory::Packets).next_multiple_of(packet_limbs),
        packet_limbs,
        keeps_places: flow.keeps_places,
        ranks,
    }
}

/// `cells` has each home's first limb. The others follow it.
fn to_pass(flow: &Flow, routes: &Routes, pass: &Move, cells: &[Cell]) -> Pass {
    let (value, scales) = (&flow[pass.value], flow.shape.collective().reduces());
    let limbs = |home: &HomeId| {
        let (first, limbs) = (cells[home.0], routes.homes[home.0].encoding.limbs() as u32);
        (first.index..first.index + limbs).map(move |index| Cell { index, ..first })
    };
    let source = |home: &HomeId| {
        let Home { writer, encoding, .. } = routes.homes[home.0];
        limbs(home).map(move |cell| PassSource { cell, raw: scales && writer.is_none(), encoding })
    };
    Pass {
        sources: pass.sources.iter().flat_map(source).collect(),
        destinations: pass.destinations.iter().flat_map(limbs).collect(),
        place: value.place,
        result: value.encoding,
    }
}

/// Moves run in order of level and then number, and so does each before any that is `after` it.
struct Schedule {
    routes: Routes,
    /// By move: how many times its value has crossed from one rank's hands to another's.
    levels: Vec<u32>,
    /// By move.
    after: Vec<Vec<MoveId>>,
    /// By home.
    readers: Vec<Vec<MoveId>>,
    inputs: FxHashMap<Cell, HomeId>,
}

impl Schedule {
    fn new(routes: Routes) -> Self {
        let mut readers = vec![Vec::new(); routes.homes.len()];
        for (id, pass) in routes.live_moves() {
            pass.sources.iter().for_each(|home| readers[home.0].push(id));
        }
        let inputs =
            (0..).map(HomeId).zip(&routes.homes).filter_map(|(id, home)| match home.kind {
                Kind::Input(cell) => Some((cell, id)),
                _ => None,
            });
        let (inputs, moves) = (inputs.collect(), routes.moves.len());
        let mut schedule = Self { routes, levels: Vec::new(), after: Vec::new(), readers, inputs };
        for id in 0..moves {
            let Routes { moves, homes, .. } = &schedule.routes;
            let writers = moves[id].sources.iter().filter_map(|home| homes[home.0].writer);
            schedule.level_next_move(writers.collect());
        }
        schedule
    }

    fn level_next_move(&mut self, after: Vec<MoveId>) {
        let next = MoveId(self.levels.len());
        let earliest = after.iter().map(|&other| self.first_level_after(other, next)).max();
        self.levels.push(earliest.unwrap_or(0));
        self.after.push(after);
    }

    fn first_level_after(&self, earlier: MoveId, later: MoveId) -> u32 {
        let is_elsewhere = self.routes.moves[earlier.0].rank != self.routes.moves[later.0].rank;
        self.levels[earlier.0] + u32::from(is_elsewhere || earlier > later)
    }

    /// In place, a result overwrites an input. If it would come before that has been read, it waits
    /// in a temporary.
    fn protect_inputs(&mut self) {
        for home in (0..self.routes.homes.len()).map(HomeId) {
            let result = self.routes.homes[home.0];
            let (Kind::Result(cell), Some(writer)) = (result.kind, result.writer) else { continue };
            let Some(input) = self.inputs.get(&cell) else { continue };
            let mut readers = self.readers[input.0].clone();
            readers.retain(|&reader| reader != writer);
            if readers.iter().all(|&at| self.first_level_after(at, writer) <= self.levels[writer.0])
            {
                self.after[writer.0].extend(readers);
                continue;
            }
            self.routes.homes[home.0].kind = Kind::Temporary;
            let value = self.routes.moves[writer.0].value;
            let copy = self.routes.add_move(cell.rank, value, vec![home]);
            self.routes.add_home(Home { writer: Some(copy), ..result });
            self.readers[home.0].push(copy);
            self.readers.push(Vec::new());
            readers.push(writer);
            self.level_next_move(readers);
        }
    }

    /// The cell of each home.
    ///
    /// A rounded partial sum is kept where its rank will have the finished one, if nothing there is still
    /// needed. That takes no signal, since the finished sum is made from it.
    fn allocate(&self, flow: &Flow, packet_limbs: usize) -> Vec<Cell> {
        let Routes { moves, homes, .. } = &self.routes;
        let results: FxHashMap<_, _> = homes
            .iter()
            .filter_map(|home| match home.kind {
                Kind::Result(cell) => Some(((moves[home.writer?.0].value, home.rank), cell)),
                _ => None,
            })
            .collect();
        let (mut occupants, mut counts) = (self.inputs.clone(), FxHashMap::default());
        let mut lodging = |id: HomeId| {
            let (rank, writer) = (homes[id.0].rank, homes[id.0].writer?);
            let value = moves[writer.0].value;
            let finished = Some(flow[value].ends_in).filter(|&finished| finished != value)?;
            let cell =
                *results.get(&(finished, rank)).filter(|_| !homes[id.0].encoding.is_wide())?;
            let readers = occupants.get(&cell).map_or(&[][..], |home| &self.readers[home.0]);
            readers.iter().all(|&reader| reader == writer).then(|| {
                occupants.insert(cell, id);
                cell
            })
        };
        let mut fresh = |&Home { rank, encoding, .. }, memory| {
            let limbs = if memory == Memory::Packets { packet_limbs } else { encoding.limbs() };
            let count = counts.entry((rank, memory)).or_insert(0);
            let index = std::mem::replace(count, *count + limbs as u32);
            Cell { rank, memory, index }
        };
        let cells = (0..).map(HomeId).zip(homes).map(|(id, home)| match home.kind {
            Kind::Input(cell) | Kind::Result(cell) => cell,
            Kind::Temporary => lodging(id).unwrap_or_else(|| fresh(home, Memory::Scratch)),
            Kind::Packet => fresh(home, Memory::Packets),
        });
        cells.collect()
    }
}
