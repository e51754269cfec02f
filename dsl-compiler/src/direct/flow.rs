//! A plan as a graph of values. Its buffers, scratch, blocks and channels are left behind.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::executable::{Executable, ExecutableBlock, Instruction, Operand};
use crate::ir::direct::Cell;
use crate::ir::postcondition::promised_outputs;
use crate::ir::rounding::{Encoding, Precision};
use crate::ir::shape::Shape;
use crate::ir::{Buffer, Channel, Draft, Rank};

/// A value on one rank. It is numbered after all that it is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct HeldId(u32);

#[derive(Clone, Copy)]
pub(super) enum Origin {
    Input(Cell),
    /// Of two values on the same rank.
    Sum(HeldId, HeldId, Encoding),
    /// The same value, on the rank that it was received from.
    Hop(HeldId),
}

pub(super) struct Held {
    pub(super) rank: Rank,
    pub(super) origin: Origin,
    /// The start of its hops: the input or sum that it is a copy of.
    pub(super) value: HeldId,
    pub(super) place: u32,
    pub(super) encoding: Encoding,
    /// The output chunks that must hold it in the end.
    pub(super) results: Vec<Cell>,
    /// Whether any result depends on it.
    pub(super) is_live: bool,
    /// For a value: how many sums and results take it, on any rank.
    pub(super) uses: u32,
    /// For a value: where a chain of sums leads that are each the only use of the one before.
    pub(super) ends_in: HeldId,
}

pub(super) struct Flow {
    pub(super) shape: Shape,
    pub(super) keeps_places: bool,
    /// The encoding of a sum in the middle of a pass.
    pub(super) unrounded: Encoding,
    held: Vec<Held>,
    /// The pairs of ranks that the plan connects, both ways round.
    links: FxHashSet<(Rank, Rank)>,
}

impl std::ops::Index<HeldId> for Flow {
    type Output = Held;

    fn index(&self, id: HeldId) -> &Held {
        &self.held[id.0 as usize]
    }
}

impl Flow {
    pub(super) fn of(plan: &Draft, executable: &Executable, precision: Precision) -> Self {
        let (shape, unrounded) = (plan.shape, precision.unrounded());
        let flow = Self {
            shape,
            keeps_places: true,
            unrounded,
            held: Vec::new(),
            links: Default::default(),
        };
        let (cells, copies, in_flight) = Default::default();
        let mut run = Run { flow, cells, copies, in_flight };
        run.all_blocks(executable);
        for (rank, chunk) in promised_outputs(shape, &plan.postcondition) {
            let slot = shape.unalias(rank, Buffer::Output.at(chunk));
            let cell = Cell { rank, memory: slot.buffer.into(), index: slot.index };
            // A result that is there from the start needs no pass, unless it may have to be scaled.
            let Some(&id) = run.cells.get(&cell) else { continue };
            let held = &mut run.flow.held[id.0 as usize];
            if matches!(held.origin, Origin::Input(input) if input == cell)
                && !shape.collective().reduces()
            {
                continue;
            }
            held.results.push(cell);
        }
        run.flow.count_uses();
        run.flow
    }

    /// Each after all that it is made from.
    pub(super) fn live(&self) -> impl Iterator<Item = HeldId> + '_ {
        (0..self.held.len() as u32).map(HeldId).filter(|&id| self[id].is_live)
    }

    /// Whether `rank` may touch the memory of `owner`.
    pub(super) fn reaches(&self, rank: Rank, owner: Rank) -> bool {
        rank == owner || self.links.contains(&(rank, owner))
    }

    fn place_of(&self, cell: Cell) -> u32 {
        cell.index % self.shape.chunks() as u32
    }

    fn add(&mut self, rank: Rank, origin: Origin) -> HeldId {
        let id = HeldId(self.held.len() as u32);
        let (value, place, encoding) = match origin {
            Origin::Input(cell) => (id, self.place_of(cell), Encoding::PLAIN),
            Origin::Sum(a, _, encoding) => (id, self[a].place, encoding),
            Origin::Hop(from) => (self[from].value, self[from].place, self[from].encoding),
        };
        self.held.push(Held {
            rank,
            origin,
            value,
            place,
            encoding,
            results: Vec::new(),
            is_live: false,
            uses: 0,
            ends_in: id,
        });
        id
    }

    fn count_uses(&mut self) {
        for id in (0..self.held.len() as u32).rev().map(HeldId) {
            let Held { origin, value, place, ref results, is_live, .. } = self[id];
            let (result_count, is_live) = (results.len() as u32, is_live || !results.is_empty());
            self.keeps_places &= results.iter().all(|&cell| self.place_of(cell) == place);
            self.held[value.0 as usize].uses += result_count;
            // All its uses are later than it, so they have been counted.
            let held = &mut self.held[id.0 as usize];
            held.is_live = is_live;
            if held.uses != 1 {
                held.ends_in = id;
            }
            let ends_in = held.ends_in;
            match origin {
                Origin::Hop(from) if is_live => self.held[from.0 as usize].is_live = true,
                Origin::Sum(a, b, _) if is_live => {
                    self.keeps_places &= self[a].place == self[b].place;
                    for part in [a, b] {
                        self.held[part.0 as usize].is_live = true;
                        let value = self[part].value;
                        let value = &mut self.held[value.0 as usize];
                        (value.uses, value.ends_in) = (value.uses + 1, ends_in);
                    }
                }
                _ => {}
            }
        }
    }
}

/// The plan has no races, so any order of its steps that can run gives the same graph.
struct Run {
    flow: Flow,
    cells: FxHashMap<Cell, HeldId>,
    /// By value and rank. A rank that receives a value again goes on using its first copy.
    copies: FxHashMap<(HeldId, Rank), HeldId>,
    in_flight: FxHashMap<(Rank, Rank, Channel), VecDeque<HeldId>>,
}

impl Run {
    fn all_blocks(&mut self, executable: &Executable) {
        let ranks = || executable.shape.all_ranks().zip(&executable.ranks);
        let mut done = Vec::from_iter(ranks().map(|(_, blocks)| vec![0; blocks.len()]));
        let mut unfinished = Vec::from_iter(ranks().flat_map(|(rank, blocks)| {
            blocks.iter().enumerate().map(move |(id, block)| (rank, id, block))
        }));
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            unfinished.retain(|&(rank, id, block)| {
                let done = &mut done[rank.index()];
                while let Some(next) = block.instructions.get(done[id] as usize) {
                    let waits =
                        next.after.iter().any(|other| done[other.block.index()] <= other.step);
                    if waits || self.try_instruction(rank, block, next).is_none() {
                        return true;
                    }
                    (done[id], has_moved) = (done[id] + 1, true);
                }
                false
            });
        }
    }

    /// `None` if what it receives has yet to be sent.
    fn try_instruction(
        &mut self,
        rank: Rank,
        block: &ExecutableBlock,
        instruction: &Instruction,
    ) -> Option<()> {
        let (count, mut received) = (instruction.count as usize, Vec::new());
        if instruction.receives {
            let queue = self.in_flight.get_mut(&(block.recv_from?, rank, block.channel))?;
            received.extend((queue.len() >= count).then(|| queue.drain(..count))?);
        }
        for chunk in 0..instruction.count {
            let cell = |operand: &Operand| Cell {
                rank,
                memory: operand.buffer.into(),
                index: operand.index + chunk,
            };
            let mut so_far = received.get(chunk as usize).map(|&sent| self.arrive(sent, rank));
            for (done, operand) in (1..).zip(&instruction.reads) {
                let (flow, cell) = (&mut self.flow, cell(operand));
                let read =
                    *self.cells.entry(cell).or_insert_with(|| flow.add(rank, Origin::Input(cell)));
                let is_last = done == instruction.reads.len();
                let encoding = if is_last { instruction.result } else { flow.unrounded };
                so_far = Some(
                    so_far.map_or(read, |left| flow.add(rank, Origin::Sum(left, read, encoding))),
                );
            }
            self.cells.extend(instruction.writes.as_ref().map(cell).zip(so_far));
            if let Some(peer) = block.send_to.filter(|_| instruction.sends) {
                self.in_flight.entry((rank, peer, block.channel)).or_default().extend(so_far);
            }
        }
        Some(())
    }

    fn arrive(&mut self, sent: HeldId, rank: Rank) -> HeldId {
        let flow = &mut self.flow;
        let Held { rank: sender, value, .. } = flow[sent];
        flow.links.extend([(sender, rank), (rank, sender)]);
        if flow[value].rank == rank {
            return value;
        }
        *self.copies.entry((value, rank)).or_insert_with(|| flow.add(rank, Origin::Hop(sent)))
    }
}
