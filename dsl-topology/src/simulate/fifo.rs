//! A plan's thread blocks as lanes. A piece waits for its data, and for room in its FIFO.

use std::ops::Range;

use ringsmith_compiler::internal::{
    BlockId, Channel, ExecutableBlock, Instruction, Layout, Rank, Tuning,
};
use ringsmith_compiler::{Error, Plan, Protocol};
use rustc_hash::FxHashMap;

use super::costs::{Costs, Traffic};
use super::work::{Effort, Lane, PieceId, Tiles, Work};
use crate::topology::Route;

/// In one tile. Each takes about 80 bytes.
const MAX_CHUNKS_MOVED: usize = 1 << 24;
/// Half of every word of LL is its flag.
pub(super) const LL_INFLATION: f64 = 2.0;

/// Sender, receiver and channel.
type Connection = (Rank, Rank, Channel);

/// Where every piece will be, since pieces wait for ones that are yet to be made.
#[derive(Default)]
struct Numbering {
    /// The pieces that send each chunk of a tile, and those that receive each.
    movers: [Vec<PieceId>; 2],
    /// Each connection's parts of those.
    connections: FxHashMap<Connection, [Range<u32>; 2]>,
    /// Of all instructions.
    last_pieces: Vec<PieceId>,
    /// By rank and block, where its instructions start among them.
    first_instructions: Vec<Vec<usize>>,
}

struct Lowerer<'a> {
    costs: &'a Costs<'a>,
    numbering: &'a Numbering,
    work: Work,
    is_ll: bool,
    /// How many chunks a connection holds.
    capacity: usize,
    piece_chunks: u32,
}

/// A block's end of a connection.
struct End<'a> {
    /// The other end's pieces, by position.
    peers: &'a [PieceId],
    route: Route,
    position: usize,
}

pub(super) fn lower(plan: &Plan, layout: Layout, costs: &Costs<'_>) -> Result<Work, Error> {
    let (executable, on_host) = (plan.executable(), costs.topology.is_host());
    let blocks = || executable.ranks.iter().flatten();
    let moved: usize =
        blocks().flat_map(|block| &block.instructions).map(|it| it.count as usize).sum();
    if moved > MAX_CHUNKS_MOVED {
        return Err(Error::invalid(format!(
            "steps that move {moved} chunks are too many to simulate; the limit is {MAX_CHUNKS_MOVED}"
        )));
    }
    let usual = if on_host {
        Tuning::host_communicator(executable.blocks_per_rank())
    } else {
        Tuning::CUDA
    };
    let pipeline = costs.topology.device.tuning.unwrap_or(usual).pipeline(plan);
    let tiles = Tiles::new(layout.chunk_bytes, pipeline.tile_bytes);
    let (work, piece_chunks) = if on_host {
        (Work::new(tiles.repeated(costs.instances), 1, costs), 1)
    } else {
        let most_sent = blocks().map(ExecutableBlock::chunks_sent).max().unwrap_or(0) as usize;
        (
            Work::new(tiles, costs.instances, costs),
            pipeline.piece_chunks(tiles.bytes, most_sent) as u32,
        )
    };
    let mut lowerer = Lowerer {
        costs,
        numbering: &Numbering::new(&executable.ranks, piece_chunks),
        work,
        is_ll: !on_host && plan.protocol() != Protocol::Simple,
        capacity: pipeline.capacity(tiles.bytes),
        piece_chunks,
    };
    for (rank, blocks) in (0..).map(Rank).zip(&executable.ranks) {
        (0..)
            .map(BlockId)
            .zip(blocks)
            .try_for_each(|(id, block)| lowerer.block(rank, id, block))?;
    }
    Ok(lowerer.work)
}

/// The number of chunks in each piece of an instruction.
fn pieces(instruction: &Instruction, most: u32) -> impl Iterator<Item = usize> {
    let count = instruction.count;
    (0..count).step_by(most as usize).map(move |done| most.min(count - done) as usize)
}

/// How many chunks it sends and receives for each of its own.
fn limbs_moved(instruction: &Instruction) -> [usize; 2] {
    [instruction.chunks_sent(), instruction.chunks_received()]
        .map(|all| (all / instruction.count) as usize)
}

fn connections(rank: Rank, block: &ExecutableBlock) -> [Option<Connection>; 2] {
    [
        block.send_to.map(|peer| (rank, peer, block.channel)),
        block.recv_from.map(|peer| (peer, rank, block.channel)),
    ]
}

impl Numbering {
    fn new(ranks: &[Vec<ExecutableBlock>], piece_chunks: u32) -> Self {
        let mut numbering = Self::default();
        numbering.connections.reserve(ranks.iter().map(Vec::len).sum());
        for (rank, blocks) in (0..).map(Rank).zip(ranks) {
            let firsts =
                blocks.iter().map(|block| numbering.add(rank, block, piece_chunks)).collect();
            numbering.first_instructions.push(firsts);
        }
        numbering
    }

    /// Returns where the block's instructions start.
    fn add(&mut self, rank: Rank, block: &ExecutableBlock, piece_chunks: u32) -> usize {
        let (first, starts) = (self.last_pieces.len(), self.movers.each_ref().map(Vec::len));
        let mut next = self.last_pieces.last().map_or(0, |last| last.0 + 1);
        for instruction in &block.instructions {
            for chunks in pieces(instruction, piece_chunks) {
                for (movers, limbs) in self.movers.iter_mut().zip(limbs_moved(instruction)) {
                    movers.extend(std::iter::repeat_n(PieceId(next), limbs * chunks));
                }
                next += 1;
            }
            self.last_pieces.push(PieceId(next - 1));
        }
        for (end, connection) in connections(rank, block).into_iter().enumerate() {
            if let Some(key) = connection {
                self.connections.entry(key).or_default()[end] =
                    starts[end] as u32..self.movers[end].len() as u32;
            }
        }
        first
    }
}

impl<'a> Lowerer<'a> {
    fn end(&self, connection: Option<Connection>, peer_end: usize) -> Result<End<'a>, Error> {
        let Some(key @ (from, to, _)) = connection else {
            return Ok(End { peers: &[], route: Route::default(), position: 0 });
        };
        let Range { start, end } = self.numbering.connections[&key][peer_end];
        let peers = &self.numbering.movers[peer_end][start as usize..end as usize];
        Ok(End { peers, route: self.costs.topology.route(from, to)?, position: 0 })
    }

    fn block(&mut self, rank: Rank, id: BlockId, block: &ExecutableBlock) -> Result<(), Error> {
        let [outgoing, incoming] = connections(rank, block);
        let (mut outgoing, mut incoming) = (self.end(outgoing, 1)?, self.end(incoming, 0)?);
        let first = self.work.next_piece().0;
        // Most pieces are like the one before.
        let mut latest: Option<(_, Effort)> = None;
        for instruction in &block.instructions {
            let Instruction { step, receives, sends, ref after, .. } = *instruction;
            for other in after {
                let first = self.numbering.first_instructions[rank.index()][other.block.index()];
                self.work.wait(self.numbering.last_pieces[first + other.step as usize], 0, 0.0);
            }
            let operands = instruction.reads.iter().chain(&instruction.writes);
            let private: usize = operands.map(|operand| operand.encoding.limbs()).sum();
            let [sent, received] = limbs_moved(instruction);
            for chunks in pieces(instruction, self.piece_chunks) {
                if receives {
                    incoming.position += chunks * received;
                    self.work.wait(
                        incoming.peers[incoming.position - 1],
                        0,
                        incoming.route.latency_us,
                    );
                }
                if sends {
                    outgoing.position += chunks * sent;
                    self.wait_for_room(&outgoing);
                }
                let kind = (chunks, private, received, sent);
                latest.take_if(|(known, _)| *known != kind);
                let (_, effort) =
                    latest.get_or_insert_with(|| (kind, self.effort(rank, kind, &outgoing.route)));
                self.work.push(step, self.overhead_us(instruction), effort);
            }
        }
        let pieces = first..self.work.next_piece().0;
        self.work.lanes.push(Lane { rank, block: Some(id), repeated: pieces.clone(), pieces });
        Ok(())
    }

    /// The last chunk so far takes the place of one that the receiver must have finished with.
    fn wait_for_room(&mut self, outgoing: &End<'_>) {
        let replaced = outgoing.position as isize - 1 - self.capacity as isize;
        let per_tile = outgoing.peers.len() as isize;
        let (lag, position) = (-replaced.div_euclid(per_tile), replaced.rem_euclid(per_tile));
        self.work.wait(outgoing.peers[position as usize], lag as usize, outgoing.route.latency_us);
    }

    fn effort(
        &mut self,
        rank: Rank,
        (chunks, private, received, sent): (usize, usize, usize, usize),
        route: &Route,
    ) -> Effort {
        let carried = chunks as f64 * if self.is_ll { LL_INFLATION } else { 1.0 };
        let crossing = carried * (received + sent) as f64;
        let traffic = Traffic { private: (chunks * private) as f64, crossing };
        self.work.effort(
            self.costs,
            rank,
            traffic,
            (sent > 0).then_some((route, carried * sent as f64)),
        )
    }

    fn overhead_us(&self, instruction: &Instruction) -> f64 {
        let device = &self.costs.topology.device;
        let transfers = instruction.sends || instruction.receives;
        let signals = instruction.awaited || transfers && (!self.is_ll || instruction.fenced);
        device.step_us + if signals { device.signal_us } else { 0.0 }
    }
}
