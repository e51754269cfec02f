//! One rank's part of a direct form at one size, with every offset worked out.

use std::ops::Range;

use ringsmith_compiler::internal::{
    Cell, Direct, Encoding, Layout, Memory, Pass, Rank, StageEnd, VECTOR,
};
use ringsmith_compiler::{Lowering, Plan};
use smallvec::SmallVec;

use crate::host::memory::{self, Base, Operand, PACKETS, flag_bytes};
use crate::policy::PacketRoom;
use crate::sync::CACHE_LINE;

/// With several stages, what one leaves is still in the cache when the next takes it.
const TILE_BYTES: usize = 64 << 10;
/// The most cache lines to ask for at once. A core can have about so many misses under way.
const MOST_PREFETCHED: usize = 24;

/// Bytes of one instance of a pass that are contiguous in every operand.
#[derive(Clone)]
pub(super) struct Run {
    /// Positions in the script's operands.
    pub(super) sources: Range<usize>,
    pub(super) destinations: Range<usize>,
    pub(super) bytes: usize,
    /// If so, each tile does a part of it, and otherwise the last does it all.
    pub(super) is_body: bool,
    pub(super) result: Encoding,
    /// A bit for each source that is raw.
    pub(super) raw: u32,
    /// A bit for each destination that is an output to stream, and for each that is a packet.
    pub(super) streamed: u32,
    pub(super) packets: u32,
}

#[derive(Clone)]
pub(super) enum Action {
    AwaitStage {
        stage: u32,
        end: StageEnd,
    },
    /// `slot` is one of the rank's own, and `flag` where that is among all packets.
    AwaitPacket {
        stage: u32,
        slot: u32,
        flag: usize,
    },
    Fold(Run),
    Publish {
        slot: Cell,
        flag: usize,
        bytes: usize,
    },
    EndStage(u32),
    /// Positions in the script's ranks.
    Wake(Range<usize>),
}

#[derive(Default)]
pub(super) struct Script {
    /// What it does for each tile.
    pub(super) actions: Vec<Action>,
    /// How many of the first only send the rank's input as packets.
    pub(super) early: usize,
    pub(super) operands: Vec<Operand>,
    pub(super) ranks: Vec<Rank>,
    /// Positions in those.
    pub(super) exit_signals: Range<usize>,
    pub(super) exit_waits: Range<usize>,
    /// Where the cache lines of the first packets each way are, among all packets.
    pub(super) first_sent: SmallVec<[usize; MOST_PREFETCHED]>,
    pub(super) first_received: SmallVec<[usize; MOST_PREFETCHED]>,
    /// Of one limb.
    packet_bytes: usize,
    pub(super) scratch_bytes: usize,
    pub(super) tile_bytes: usize,
    pub(super) tiles: usize,
    pub(super) most_stages: u64,
}

struct Writer<'a> {
    script: &'a mut Script,
    form: &'a Direct,
    layout: Layout,
    instances: usize,
    room: PacketRoom,
    streams: bool,
}

impl Script {
    /// Replaces what it held. Packets must fit their [`PacketRoom`].
    pub(super) fn write(&mut self, plan: &Plan, form: &Direct, share_bytes: usize, rank: Rank) {
        let (layout, instances) = (Layout::new(plan, share_bytes), plan.instances());
        let is_tiled = form.lowering == Lowering::Direct && form.most_stages() > 1;
        self.actions.clear();
        self.operands.clear();
        self.ranks.clear();
        self.packet_bytes = instances * layout.chunk_bytes;
        self.scratch_bytes = layout.bytes_of(form.scratch_chunks, plan);
        self.tile_bytes = if is_tiled { TILE_BYTES } else { usize::MAX };
        self.tiles = layout.chunk_bytes.div_ceil(self.tile_bytes).max(1);
        self.most_stages = form.most_stages() as u64;
        // A later stage may read what an earlier one wrote.
        let streams = !is_tiled && crate::host::streams(plan, share_bytes);
        let room = PacketRoom::of(plan.ranks());
        Writer { script: self, form, layout, instances, room, streams }.write(rank);
        self.first_sent = self.lines(|action| match *action {
            Action::Publish { flag, .. } => Some(flag),
            _ => None,
        });
        self.first_received = self.lines(|action| match *action {
            Action::AwaitPacket { stage: ..=1, flag, .. } => Some(flag),
            _ => None,
        });
    }

    /// What `tile` does of `run`, which may be nothing.
    #[inline(always)]
    pub(super) fn aim(&self, run: &Run, tile: usize, streams_packets: bool) -> memory::Pass<'_> {
        let skipped = match run.is_body {
            true => run.bytes.min(tile * self.tile_bytes),
            false if tile + 1 == self.tiles => 0,
            false => run.bytes,
        };
        memory::Pass {
            sources: &self.operands[run.sources.clone()],
            destinations: &self.operands[run.destinations.clone()],
            skipped,
            bytes: (run.bytes - skipped).min(self.tile_bytes),
            raw: run.raw,
            streamed: run.streamed | if streams_packets { run.packets } else { 0 },
            result: run.result,
        }
    }

    fn lines(&self, packet: fn(&Action) -> Option<usize>) -> SmallVec<[usize; MOST_PREFETCHED]> {
        let bytes = flag_bytes(self.packet_bytes) + self.packet_bytes;
        let packets = self.actions.iter().filter_map(packet);
        packets
            .flat_map(|start| (start..start + bytes).step_by(CACHE_LINE))
            .take(MOST_PREFETCHED)
            .collect()
    }

    /// Makes room for any script that `other` has room for.
    pub(super) fn reserve_like(&mut self, other: [usize; 3]) {
        self.actions.reserve_exact(other[0].saturating_sub(self.actions.len()));
        self.operands.reserve_exact(other[1].saturating_sub(self.operands.len()));
        self.ranks.reserve_exact(other[2].saturating_sub(self.ranks.len()));
    }

    pub(super) fn lengths(&self) -> [usize; 3] {
        [self.actions.len(), self.operands.len(), self.ranks.len()]
    }

    fn list(&mut self, ranks: impl IntoIterator<Item = Rank>) -> Range<usize> {
        let first = self.ranks.len();
        self.ranks.extend(ranks);
        first..self.ranks.len()
    }

    fn wake(&mut self, ranks: impl IntoIterator<Item = Rank>) {
        let ranks = Some(self.list(ranks)).filter(|ranks| !ranks.is_empty());
        self.actions.extend(ranks.map(Action::Wake));
    }
}

fn is_packet(cell: Cell) -> bool {
    cell.memory == Memory::Packets
}

/// The limbs of a packet share one of the room's slots. Returns that, and which limb `cell` is.
fn slot_of(cell: Cell, packet_limbs: usize) -> (Cell, usize) {
    let index = cell.index as usize;
    (Cell { index: (index / packet_limbs) as u32, ..cell }, index % packet_limbs)
}

fn bits(values: impl Iterator<Item = bool>) -> u32 {
    (0..).zip(values).map(|(at, value)| u32::from(value) << at).sum()
}

fn receivers(pass: &Pass) -> impl Iterator<Item = Rank> {
    pass.destinations.iter().filter(|&&cell| is_packet(cell)).map(|cell| cell.rank)
}

impl Writer<'_> {
    fn write(mut self, rank: Rank) {
        let part = &self.form.ranks[rank.index()];
        let early = self.early_passes(part.stages.first().map_or(&[], |stage| &stage.passes));
        early.iter().for_each(|pass| self.pass(pass, is_packet));
        self.script.early = self.script.actions.len();
        self.script.wake(early.iter().flat_map(receivers));

        for (stage, this) in (0..).zip(&part.stages) {
            self.script
                .actions
                .extend(this.waits.iter().map(|&end| Action::AwaitStage { stage, end }));
            for (number, pass) in this.passes.iter().enumerate() {
                if stage == 0 && number < early.len() {
                    self.pass(pass, |cell| !is_packet(cell));
                    continue;
                }
                for source in pass.sources.iter().filter(|source| is_packet(source.cell)) {
                    let (cell, 0) = slot_of(source.cell, self.form.packet_limbs) else { continue };
                    let flag = self.room.offset(cell);
                    self.script.actions.push(Action::AwaitPacket { stage, slot: cell.index, flag });
                }
                self.pass(pass, |_| true);
                self.script.wake(receivers(pass));
            }
            if !this.signals.is_empty() {
                self.script.actions.push(Action::EndStage(stage));
                self.script.wake(this.signals.iter().copied());
            }
        }
        self.script.exit_signals = self.script.list(part.exit.signals.iter().copied());
        self.script.exit_waits = self.script.list(part.exit.waits.iter().copied());
    }

    /// The first passes, as long as they read only the input and so can send before anything is written.
    fn early_passes<'p>(&self, passes: &'p [Pass]) -> &'p [Pass] {
        let (in_place, mut has_written) = (self.form.shape.in_place(), false);
        let reads_only_input = |pass: &&Pass| {
            let is_input = |cell: Cell| match cell.memory {
                Memory::Input | Memory::Output if in_place => !has_written,
                memory => memory == Memory::Input,
            };
            let is_early = pass.sources.iter().all(|source| is_input(source.cell));
            has_written |= !pass.destinations.iter().all(|&cell| is_packet(cell));
            is_early && self.form.lowering == Lowering::Packets
        };
        &passes[..passes.iter().take_while(reads_only_input).count()]
    }

    /// Adds `pass` for the destinations that are `due`.
    fn pass(&mut self, pass: &Pass, is_due: fn(Cell) -> bool) {
        let due = || pass.destinations.iter().copied().filter(|&cell| is_due(cell));
        if due().next().is_none() {
            return;
        }
        let (Layout { share_bytes, body_bytes, .. }, chunks) =
            (self.layout, self.form.shape.chunks());
        let all_chunks = self.instances * chunks;
        // A lone chunk's remainder follows its body everywhere.
        let joined_bytes = if all_chunks == 1 { share_bytes } else { body_bytes };
        for instance in 0..self.instances {
            self.run(pass, due(), instance, joined_bytes, None);
            let start =
                all_chunks * joined_bytes + (instance * chunks + pass.place as usize) * VECTOR;
            self.run(
                pass,
                due(),
                instance,
                share_bytes.saturating_sub(start).min(VECTOR),
                Some(start),
            );
        }
        let bytes = self.script.packet_bytes * pass.result.limbs();
        for cell in due().filter(|&cell| is_packet(cell)) {
            let (slot, 0) = slot_of(cell, self.form.packet_limbs) else { continue };
            self.script.actions.push(Action::Publish { slot, flag: self.room.offset(slot), bytes });
        }
    }

    /// `remainder` is where in a share this one is, unless it is the body.
    fn run(
        &mut self,
        pass: &Pass,
        destinations: impl Iterator<Item = Cell> + Clone,
        instance: usize,
        bytes: usize,
        remainder: Option<usize>,
    ) {
        if bytes == 0 {
            return;
        }
        let Self { layout, instances, room, streams, .. } = *self;
        let (chunks, packet_limbs) = (self.form.shape.chunks(), self.form.packet_limbs);
        let in_chunks = instance * layout.chunk_bytes + remainder.map_or(0, |_| layout.body_bytes);
        let operand = |cell: Cell, encoding: Encoding| {
            let index = cell.index as usize;
            let body = (instance * chunks + index % chunks) * layout.body_bytes;
            let in_buffer = index / chunks * layout.share_bytes + remainder.unwrap_or(body);
            let (base, offset) = match cell.memory {
                Memory::Input => (Base::input(cell.rank), in_buffer),
                Memory::Output => (Base::output(cell.rank), in_buffer),
                Memory::Scratch => {
                    (Base::scratch(cell.rank), index * instances * layout.chunk_bytes + in_chunks)
                }
                Memory::Packets => {
                    let ((slot, limb), limb_bytes) =
                        (slot_of(cell, packet_limbs), instances * layout.chunk_bytes);
                    let data = room.offset(slot) + flag_bytes(encoding.limbs() * limb_bytes);
                    (PACKETS, data + limb * limb_bytes + in_chunks)
                }
            };
            Operand { base, offset, encoding }
        };
        let operands = &mut self.script.operands;
        let first = operands.len();
        operands.extend(pass.sources.iter().map(|source| operand(source.cell, source.encoding)));
        let middle = operands.len();
        operands.extend(destinations.clone().map(|cell| operand(cell, pass.result)));
        let those_in = |memory| bits(destinations.clone().map(|cell| cell.memory == memory));
        self.script.actions.push(Action::Fold(Run {
            raw: bits(pass.sources.iter().map(|source| source.raw)),
            streamed: if streams { those_in(Memory::Output) } else { 0 },
            packets: those_in(Memory::Packets),
            sources: first..middle,
            destinations: middle..operands.len(),
            bytes,
            is_body: remainder.is_none(),
            result: pass.result,
        }));
    }
}
