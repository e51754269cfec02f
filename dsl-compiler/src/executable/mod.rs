//! A verified plan as both backends run it: aliases resolved, and the proof folded into the steps.

mod wide;

use crate::ir::rounding::{Encoding, Precision};
use crate::ir::shape::Shape;
use crate::ir::{Block, Buffer, Channel, Draft, Rank, Slot, StepRef};
use crate::verify::{Encodings, Proof, Stretch};
use wide::Widener;

/// The first chunk of a run that an instruction reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// In place, only the larger of input and output is ever named.
    pub buffer: Buffer,
    /// The chunk's index in that buffer.
    pub index: u32,
    /// It is the rank's untouched input, so a pre-multiplied sum scales it as it is read.
    pub raw: bool,
    /// A wide run is in scratch, with its limbs [`Executable::limb_stride`] chunks apart.
    pub encoding: Encoding,
}

/// A step, or as much of one as is alike for scaling and rounding.
///
/// For each of `count` chunks: reduce, left to right, what it receives and what it reads; then
/// write the result, send it, or both. Nothing is rounded before the end, unless the plan has no
/// wide accumulator.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// The position in its block of the step it comes from.
    pub step: u32,
    /// Instructions, named by position, that must finish first.
    pub after: Vec<StepRef>,
    /// Whether it takes chunks from the block's incoming connection.
    pub receives: bool,
    /// What it reads, in the order it reduces them.
    pub reads: Vec<Operand>,
    /// Where it stores the result.
    pub writes: Option<Operand>,
    /// Whether it puts the result on the block's outgoing connection.
    pub sends: bool,
    /// The number of chunks.
    pub count: u32,
    /// That of what it receives. The limbs of a wide chunk travel one after another.
    pub received: Encoding,
    /// That of what it writes and sends.
    pub result: Encoding,
    /// Its transfers order other accesses, so under LL it needs fences.
    pub fenced: bool,
    /// Another block waits for it.
    pub awaited: bool,
}

/// A thread block.
#[derive(Clone, Debug)]
pub struct ExecutableBlock {
    /// The peer of its outgoing connection.
    pub send_to: Option<Rank>,
    /// The peer of its incoming connection.
    pub recv_from: Option<Rank>,
    /// The channel of both connections.
    pub channel: Channel,
    /// What it does for each tile.
    pub instructions: Vec<Instruction>,
}

impl Instruction {
    /// The encodings of what it receives and reads.
    pub fn terms(&self) -> impl Iterator<Item = Encoding> + '_ {
        let read = self.reads.iter().map(|operand| operand.encoding);
        self.receives.then_some(self.received).into_iter().chain(read)
    }

    /// How many chunks it sends, counting limbs.
    pub fn chunks_sent(&self) -> u32 {
        u32::from(self.sends) * self.count * self.result.limbs() as u32
    }

    /// How many chunks it receives, counting limbs.
    pub fn chunks_received(&self) -> u32 {
        u32::from(self.receives) * self.count * self.received.limbs() as u32
    }
}

impl ExecutableBlock {
    /// How many chunks it sends for each tile.
    pub fn chunks_sent(&self) -> u32 {
        self.instructions.iter().map(Instruction::chunks_sent).sum()
    }

    /// How many chunks it receives for each tile.
    pub(crate) fn chunks_received(&self) -> u32 {
        self.instructions.iter().map(Instruction::chunks_received).sum()
    }
}

/// One instance of a plan.
#[derive(Debug)]
pub struct Executable {
    /// Collective, ranks, chunks and placement.
    pub shape: Shape,
    /// The most scratch chunks that any rank uses.
    pub scratch_chunks: usize,
    /// How far apart the limbs of a wide operand are, in chunks.
    pub limb_stride: usize,
    /// The most limbs of anything that is sent.
    pub limbs_sent: usize,
    /// Each rank's blocks.
    pub ranks: Vec<Vec<ExecutableBlock>>,
}

impl Executable {
    pub(crate) fn new(draft: &Draft, proof: &Proof, precision: Precision) -> Self {
        let shape = draft.shape;
        let mut this =
            Self { shape, scratch_chunks: 0, limb_stride: 0, limbs_sent: 1, ranks: Vec::new() };
        if shape.ranks() == 1 && shape.in_place() && shape.collective().reduces() {
            return Self { ranks: vec![vec![lone_rank_in_place(shape)]], ..this };
        }
        let encodings = (precision != Precision::Element).then(|| Encodings::of(draft, precision));
        let mut steps = proof.stretches.chunk_by(|a, b| a.node == b.node);
        for (rank, plan) in shape.all_ranks().zip(&draft.ranks) {
            let mut scratch = plan.scratch;
            let mut blocks = Vec::from_iter(plan.blocks.iter().map(|block| {
                let widener = encodings.as_ref().map(|it| Widener::new(it, &mut scratch));
                lower_block(shape, rank, block, &mut steps, proof, widener)
            }));
            link_dependences(&mut blocks);
            this.scratch_chunks = this.scratch_chunks.max(scratch as usize);
            this.ranks.push(blocks);
        }
        if encodings.is_some() {
            wide::place_limbs(&mut this, precision);
        }
        this
    }

    /// The number of blocks of the busiest rank, and at least 1.
    pub fn blocks_per_rank(&self) -> usize {
        self.ranks.iter().map(Vec::len).max().unwrap_or(0).max(1)
    }
}

fn operand(shape: Shape, rank: Rank, slot: Slot, raw: bool) -> Operand {
    let Slot { buffer, index } = shape.unalias(rank, slot);
    Operand { buffer, index, raw, encoding: Encoding::PLAIN }
}

fn lower_block<'a>(
    shape: Shape,
    rank: Rank,
    block: &Block,
    steps: &mut impl Iterator<Item = &'a [Stretch]>,
    proof: &Proof,
    mut widener: Option<Widener<'_>>,
) -> ExecutableBlock {
    let mut instructions = Vec::with_capacity(block.steps.len());
    for ((position, step), stretches) in (0..).zip(&block.steps).zip(steps) {
        let mut done = 0;
        for stretch in stretches {
            let read = |(k, slot): (usize, Slot)| {
                operand(shape, rank, slot.plus(done), stretch.raw_reads >> k & 1 == 1)
            };
            let instruction = Instruction {
                step: position,
                after: if done == 0 { step.after.clone() } else { Vec::new() },
                receives: step.action.receives(),
                reads: step.action.reads().enumerate().map(read).collect(),
                writes: step
                    .action
                    .writes()
                    .map(|slot| operand(shape, rank, slot.plus(done), false)),
                sends: step.action.sends(),
                count: stretch.count,
                received: Encoding::PLAIN,
                result: Encoding::PLAIN,
                fenced: proof.orders_others[stretch.node],
                awaited: false,
            };
            match &mut widener {
                Some(widener) => widener.add(&instruction, (stretch.node, done), &mut instructions),
                None => instructions.push(instruction),
            }
            done += stretch.count;
        }
    }
    let [send_to, recv_from] = block.used_peers();
    ExecutableBlock { send_to, recv_from, channel: block.channel, instructions }
}

/// Points each dependence at the last instruction of its step, and marks that one as awaited.
fn link_dependences(blocks: &mut [ExecutableBlock]) {
    for block in 0..blocks.len() {
        for at in 0..blocks[block].instructions.len() {
            let mut after = std::mem::take(&mut blocks[block].instructions[at].after);
            for other in &mut after {
                let instructions = &mut blocks[other.block.index()].instructions;
                let last = instructions.partition_point(|i| i.step <= other.step) - 1;
                instructions[last].awaited = true;
                other.step = last as u32;
            }
            blocks[block].instructions[at].after = after;
        }
    }
}

/// A lone rank that reduces in place already holds its result, whatever the plan does. A
/// pre-multiplied sum must still scale it, so it is copied onto itself.
fn lone_rank_in_place(shape: Shape) -> ExecutableBlock {
    let whole = |raw| operand(shape, Rank(0), Buffer::Input.at(0), raw);
    let copy = Instruction {
        step: 0,
        after: Vec::new(),
        receives: false,
        reads: vec![whole(true)],
        writes: Some(whole(false)),
        sends: false,
        count: shape.chunks() as u32,
        received: Encoding::PLAIN,
        result: Encoding::PLAIN,
        fenced: false,
        awaited: false,
    };
    ExecutableBlock {
        send_to: None,
        recv_from: None,
        channel: Channel(0),
        instructions: vec![copy],
    }
}
