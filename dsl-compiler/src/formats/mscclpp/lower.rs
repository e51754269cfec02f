//! Turns a rank's steps into the executor's operations.

use std::collections::{BTreeMap, HashMap};

use super::connections::{Connection, Endpoints, Route};
use super::stream::{Semaphores, Stream};
use super::wire::{
    self, ChannelRefs, ChannelType, Gpu, Move, Op, Operand, RemoteBuffer, RemoteBufferRefs,
    Semaphore, SemaphoreId, Threadblock, Via,
};
use super::{MAX_BLOCKS, too_many_blocks};
use crate::Error;
use crate::ir::{Block, BlockId, Buffer, Draft, Rank, Step, StepRef};

const MAX_SOURCES_IN_OP: usize = 10;

/// A block's end of a connection.
#[derive(Clone, Copy)]
struct End {
    via: Via,
    /// Where the next transfer lands in the receiver's scratch.
    inbox: u32,
}

impl End {
    fn advance(&mut self, count: u32) -> u32 {
        self.inbox += count;
        self.inbox - count
    }
}

/// The semaphores on either side of a step, one for each dependence.
#[derive(Default)]
struct Edges {
    acquires: Vec<SemaphoreId>,
    releases: Vec<SemaphoreId>,
}

struct Lowering<'a> {
    rank: Rank,
    routes: &'a BTreeMap<Connection, Route>,
    edges: HashMap<StepRef, Edges>,
    semaphores: Semaphores,
    scratch: u32,
    remote_buffers: Vec<RemoteBuffer>,
    threadblocks: Vec<Threadblock>,
}

pub(super) fn lower(
    draft: &Draft,
    rank: Rank,
    routes: &BTreeMap<Connection, Route>,
    endpoints: Endpoints,
) -> Result<Gpu, Error> {
    let blocks = &draft.ranks[rank.index()].blocks;
    let mut semaphores = Semaphores::default();
    let mut lowering = Lowering {
        rank,
        routes,
        edges: edges(blocks, &mut semaphores),
        semaphores,
        scratch: endpoints.scratch,
        remote_buffers: Vec::new(),
        threadblocks: Vec::new(),
    };
    for (id, block) in (0..).map(BlockId).zip(blocks) {
        lowering.block(id, block)?;
    }
    let Lowering { semaphores, scratch, remote_buffers, mut threadblocks, .. } = lowering;
    // A kernel cannot be launched with no blocks.
    if threadblocks.is_empty() {
        threadblocks.push(Threadblock::default());
    }
    Ok(Gpu {
        id: rank.0,
        input_chunks: draft.shape.input_chunks(),
        output_chunks: draft.shape.output_chunks(),
        scratch_chunks: scratch,
        channels: endpoints.peers.into_iter().filter(|of| !of.connected_to.is_empty()).collect(),
        remote_buffers,
        semaphores: vec![Semaphore { init_value: 0 }; semaphores.count],
        threadblocks,
    })
}

fn edges(blocks: &[Block], semaphores: &mut Semaphores) -> HashMap<StepRef, Edges> {
    let mut edges = HashMap::<_, Edges>::new();
    for (id, block) in (0..).map(BlockId).zip(blocks) {
        for (position, step) in (0..).zip(&block.steps) {
            for &earlier in step.after.iter().filter(|earlier| earlier.block != id) {
                let (semaphore, later) =
                    (semaphores.fresh(), StepRef { block: id, step: position });
                edges.entry(earlier).or_default().releases.push(semaphore);
                edges.entry(later).or_default().acquires.push(semaphore);
            }
        }
    }
    edges
}

impl Lowering<'_> {
    fn block(&mut self, id: BlockId, block: &Block) -> Result<(), Error> {
        let ([send_to, recv_from], channel) = (block.used_peers(), block.channel);
        let (mut channels, mut remote_buffer_refs) = (Vec::new(), Vec::new());
        let mut incoming = recv_from.map(|from| {
            let route = self.routes[&Connection { from, to: self.rank, channel }];
            let via = list_channel(&mut channels, route.channel_type, route.receiver_channel);
            End { via, inbox: route.inbox }
        });
        let mut outgoing = send_to.map(|to| {
            let route = self.routes[&Connection { from: self.rank, to, channel }];
            remote_buffer_refs.push(self.scratch_of(to, route.channel_type));
            let via = list_channel(&mut channels, route.channel_type, route.sender_channel);
            End { via, inbox: route.inbox }
        });

        // The handshake: a receiver that has begun this call has read all of the last one's data.
        let mut stream = Stream::default();
        let mut handshake = outgoing.map(|end| Op::Wait(end.via));
        let mut greeting = incoming.map(|end| Op::Signal(end.via));
        for (position, step) in (0..).zip(&block.steps) {
            let edges =
                self.edges.remove(&StepRef { block: id, step: position }).unwrap_or_default();
            stream.site = step.site;
            if let Some(signal) = greeting.take() {
                stream.announce(signal);
            }
            if let Some(wait) = handshake.take_if(|_| step.action.sends()) {
                stream.wait(wait);
            }
            stream.acquire(&edges.acquires);
            let from = incoming.as_mut().filter(|_| step.action.receives());
            let to = outgoing.as_mut().filter(|_| step.action.sends());
            self.step(step, from, to, &mut stream);
            stream.release(&edges.releases);
        }

        for piece in stream.into_pieces(&mut self.semaphores) {
            if self.threadblocks.len() == MAX_BLOCKS {
                return Err(too_many_blocks(self.rank, piece.site));
            }
            self.threadblocks.push(Threadblock {
                id: self.threadblocks.len(),
                channels: channels.clone(),
                remote_buffer_refs: remote_buffer_refs.clone(),
                ops: piece.ops,
            });
        }
        Ok(())
    }

    fn step(
        &mut self,
        step: &Step,
        from: Option<&mut End>,
        to: Option<&mut End>,
        out: &mut Stream,
    ) {
        let local = |slot| Operand::local(slot, step.count);
        let received = from.map(|end| {
            out.wait(Op::Wait(end.via));
            local(Buffer::Scratch.at(end.advance(step.count)))
        });
        let mut sources: Vec<_> =
            received.into_iter().chain(step.action.reads().map(local)).collect();
        // Not summed in the destination, which may be one of the later sources.
        while sources.len() > MAX_SOURCES_IN_OP {
            let partial = self.spare(step.count);
            let first = sources.splice(..MAX_SOURCES_IN_OP, [partial]).collect();
            out.work(store(first, partial));
        }
        let stored = step.action.writes().map(local);
        let Some(end) = to else {
            return stored.into_iter().for_each(|dst| out.work(store(sources.clone(), dst)));
        };

        let remote =
            Operand::Remote { buffer_id: 0, index: end.advance(step.count), size: step.count };
        let transfer = |src_buff, dst_buff| Move { src_buff, dst_buff, via: Some(end.via) };
        match end.via.channel_type {
            ChannelType::Memory => {
                // A sum must be stored somewhere here too, and nothing else needs the inbox.
                out.work(match stored.or(received) {
                    Some(dst) => Op::ReduceSend(transfer(sources, vec![dst, remote])),
                    None => Op::Put(transfer(sources, vec![remote])),
                });
                out.announce(Op::Signal(end.via));
            }
            // A port reads input and output from the start of their allocations, so data leaves from
            // scratch. Without the flush, the next call could overwrite it there too soon.
            ChannelType::Port => {
                let staged = received.unwrap_or_else(|| self.spare(step.count));
                if received.is_none() || sources.len() > 1 {
                    out.work(store(sources, staged));
                }
                stored.into_iter().for_each(|dst| out.work(store(vec![staged], dst)));
                out.announce(Op::PutSignalFlush(transfer(vec![staged], vec![remote])));
            }
        }
    }

    /// Scratch that nothing else uses.
    fn spare(&mut self, count: u32) -> Operand {
        self.scratch += count;
        Operand::local(Buffer::Scratch.at(self.scratch - count), count)
    }

    fn scratch_of(&mut self, peer: Rank, channel_type: ChannelType) -> RemoteBufferRefs {
        let listed = self.remote_buffers.iter().position(|buffer| buffer.rank == peer.0);
        let id = listed.unwrap_or_else(|| {
            self.remote_buffers.push(RemoteBuffer {
                rank: peer.0,
                buffer: wire::letter(Buffer::Scratch),
                access_channel_types: [channel_type],
            });
            self.remote_buffers.len() - 1
        });
        RemoteBufferRefs { access_channel_type: channel_type, remote_buffer_ids: [id] }
    }
}

/// Sets `dst` to the sum of the sources.
fn store(src_buff: Vec<Operand>, dst: Operand) -> Op {
    let op = if src_buff.len() == 1 { Op::Copy } else { Op::Reduce };
    op(Move { src_buff, dst_buff: vec![dst], via: None })
}

/// Adds one of the rank's channels to a block's.
fn list_channel(lists: &mut Vec<ChannelRefs>, channel_type: ChannelType, id: usize) -> Via {
    let position = match lists.iter_mut().find(|list| list.channel_type == channel_type) {
        Some(list) => {
            list.channel_ids.push(id);
            list.channel_ids.len() - 1
        }
        None => {
            lists.push(ChannelRefs { channel_type, channel_ids: vec![id] });
            0
        }
    };
    Via { channel_type, channel_ids: [position] }
}
