//! Writes a schedule as a program, with one block for each end of each connection.
//!
//! Fused steps and shared blocks would tie links to each other, and lose up to half of the schedule's speed.

use std::collections::BTreeMap;

use ringsmith_compiler::internal::Shape;
use ringsmith_compiler::{Chunk, Collective, Program};
use rustc_hash::FxHashMap;

use super::schedule::Transfer;
use crate::topology::Graph;

/// So many can be named.
const CHANNELS: usize = 256;

/// How transfers are shared among channels. Blocks on different channels can be at different tiles.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Channels {
    /// The schedule is cut into so many spans of time, which then form a pipeline.
    Stages(usize),
    /// Each chunk's tree is a pipeline by itself.
    ByChunk,
    /// All trees form one pipeline, with a stage for each transfer on the longest way.
    ByDepth,
}

/// Whether it sends, its peer and its channel.
type BlockKey = (bool, usize, usize);

pub(super) struct Writer<'a> {
    graph: &'a Graph,
    transfers: &'a [Transfer],
    channels: Channels,
    /// By rank, the blocks' numbers.
    blocks: Vec<BTreeMap<BlockKey, usize>>,
}

/// Where the chunks of a collective start and end.
struct Buffers<'a> {
    p: &'a Program,
    collective: Collective,
    /// Of an allreduce: every rank gathers all inputs, and then reduces them itself.
    gathers_inputs: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn new(graph: &'a Graph, transfers: &'a [Transfer], channels: Channels) -> Self {
        let mut writer =
            Self { graph, transfers, channels, blocks: vec![BTreeMap::new(); graph.ranks] };
        for transfer in transfers {
            writer
                .ends(transfer)
                .into_iter()
                .for_each(|(rank, key)| _ = writer.blocks[rank].insert(key, 0));
        }
        // Local copies go to the first blocks, and those that receive have nothing else to do at the start.
        for blocks in &mut writer.blocks {
            blocks.values_mut().enumerate().for_each(|(at, number)| *number = at);
        }
        writer
    }

    pub(super) fn blocks_per_rank(&self) -> usize {
        self.blocks.iter().map(BTreeMap::len).fold(1, usize::max)
    }

    /// The sender's and the receiver's.
    fn ends(&self, transfer: &Transfer) -> [(usize, BlockKey); 2] {
        let channel = match self.channels {
            Channels::Stages(stages) => ((transfer.start * stages as f64) as usize).min(stages - 1),
            Channels::ByDepth => transfer.depth,
            Channels::ByChunk => transfer.chunk,
        } % CHANNELS;
        let connection = &self.graph.connections[transfer.connection];
        let (from, to) = (connection.from, connection.to);
        [(from, (true, to, channel)), (to, (false, from, channel))]
    }

    pub(super) fn write(&self, p: &Program, shape: Shape, gathers_inputs: bool) {
        let buffers = Buffers { p, collective: shape.collective(), gathers_inputs };
        let mut held = buffers.start();
        for transfer in self.transfers {
            let ([(from, sender), (to, receiver)], chunk) = (self.ends(transfer), transfer.chunk);
            let sent =
                held.get(&(from, chunk)).copied().unwrap_or_else(|| buffers.input(from, chunk));
            let sent = sent.in_block(self.blocks[from][&sender]).on_channel(sender.2);
            let receiving =
                |place: Chunk| place.in_block(self.blocks[to][&receiver]).on_channel(receiver.2);
            let result = if transfer.reduces {
                let own = || buffers.input(to, chunk).copy_to(buffers.home(to, chunk));
                receiving(held.get(&(to, chunk)).copied().unwrap_or_else(own)).reduce(sent)
            } else {
                sent.copy_to(receiving(buffers.home(to, chunk)))
            };
            held.insert((to, chunk), result);
        }
        if gathers_inputs {
            for rank in 0..p.ranks() {
                let mut sum = p.scratch(rank, 0).copy_to(p.output(rank, 0));
                (1..p.ranks()).for_each(|owner| sum = sum.reduce(p.scratch(rank, owner)));
            }
        }
    }
}

impl Buffers<'_> {
    /// Makes the copies that need no other rank, and returns those that are sent on, by rank and chunk.
    fn start(&self) -> FxHashMap<(usize, usize), Chunk> {
        let (p, parts, mut held) = (self.p, self.p.chunks(), FxHashMap::default());
        for (rank, part) in (0..p.ranks()).flat_map(|rank| (0..parts).map(move |part| (rank, part)))
        {
            let own = match self.collective {
                Collective::AllReduce if self.gathers_inputs => rank,
                Collective::AllGather | Collective::ReduceScatter => rank * parts + part,
                Collective::AllToAll => (rank * p.ranks() + rank) * parts + part,
                Collective::Broadcast | Collective::Reduce if rank != p.root() => continue,
                _ => part,
            };
            held.insert((rank, own), self.input(rank, own).copy_to(self.home(rank, own)));
            // A chunk may arrive before the one whose place it takes has left.
            if self.collective == Collective::AllToAll && p.in_place() {
                for peer in (0..p.ranks()).filter(|&peer| peer != rank) {
                    let chunk = (rank * p.ranks() + peer) * parts + part;
                    held.insert(
                        (rank, chunk),
                        self.input(rank, chunk).copy_to(p.new_scratch(rank, 1)),
                    );
                }
            }
        }
        held
    }

    fn input(&self, rank: usize, chunk: usize) -> Chunk {
        let length = match self.collective {
            Collective::ReduceScatter | Collective::AllToAll => self.p.ranks() * self.p.chunks(),
            _ => self.p.chunks(),
        };
        self.p.input(rank, chunk % length)
    }

    /// Its place in the rank's output, or else new scratch.
    fn home(&self, rank: usize, chunk: usize) -> Chunk {
        let (p, parts) = (self.p, self.p.chunks());
        let (share, part) = (chunk / parts, chunk % parts);
        let place = match self.collective {
            _ if self.gathers_inputs => return p.scratch(rank, chunk),
            Collective::ReduceScatter => (share == rank).then_some(part),
            Collective::AllToAll => {
                (share % p.ranks() == rank).then_some(share / p.ranks() * parts + part)
            }
            Collective::Reduce => (rank == p.root()).then_some(chunk),
            _ => Some(chunk),
        };
        place.map_or_else(|| p.new_scratch(rank, 1), |at| p.output(rank, at))
    }
}
