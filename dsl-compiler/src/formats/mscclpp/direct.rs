//! The export in which ranks read and write each other's buffers: a verified direct form, with an
//! operation for each pass.
//!
//! A lane does all of its rank's stages on one slice of one instance's chunks, with channels of its
//! own, in as many blocks as that takes.

use std::collections::{BTreeMap, BTreeSet};

use super::fit::fit;
use super::gpu::{self, GpuBuilder, MULTIPROCESSORS};
use super::stream::Stream;
use super::wire::{ChannelType, Gpu, Move, Op, Operand, Peers, RemoteBuffer, Slice, Via};
use crate::formats::reshape::send_between_nodes;
use crate::ir::direct::{Cell, DirectDraft, DirectRank, Handshake, Memory, Pass};
use crate::ir::{Buffer, Draft, Rank};
use crate::{Error, ErrorKind, Lowering, Plan};

const MAX_CHANNELS_IN_OP: usize = 8;

pub(super) fn lower(plan: &Plan) -> Result<Vec<Gpu>, Error> {
    check_nodes(plan.draft())?;
    let form = plan.verify_direct(fit(plan.direct(Lowering::Direct)?))?;
    let in_slices = |slices| -> Result<Vec<_>, Error> {
        form.shape
            .all_ranks()
            .map(|rank| lower_rank(&form, rank, plan.instances(), slices))
            .collect()
    };
    // A slice for each of the plan's blocks keeps its parallelism, as far as a GPU has room.
    let (whole, wanted) = (in_slices(1)?, plan.blocks_per_rank() / plan.instances());
    match wanted.min(MULTIPROCESSORS / gpu::most_blocks(&whole)) {
        0 | 1 => Ok(whole),
        slices => in_slices(slices),
    }
}

/// A direct form joins only ranks that the plan connects.
fn check_nodes(draft: &Draft) -> Result<(), Error> {
    let Some((from, to)) = send_between_nodes(draft) else { return Ok(()) };
    let message =
        format!("rank {from} sends to rank {to} on another node, whose memory MSCCL++ cannot map");
    Err(Error::new(ErrorKind::Unsupported, message).with_hint("use the `fifo` lowering"))
}

fn lower_rank(
    form: &DirectDraft,
    rank: Rank,
    instances: usize,
    slices: usize,
) -> Result<Gpu, Error> {
    let (part, mut gpu) = (&form.ranks[rank.index()], GpuBuilder::new(rank));
    let (peers, lanes) = (signalling_peers(part), instances * slices);
    for lane in 0..lanes {
        let mut writer = Writer {
            form,
            rank,
            peers: &peers,
            first_channel: lane * peers.len(),
            instance: Slice { index: lane / slices, of: instances },
            slice: Slice { index: lane % slices, of: slices },
            gpu: &mut gpu,
            stream: Stream::default(),
        };
        writer.handshake(&part.entry);
        for stage in &part.stages {
            writer.wait(&Vec::from_iter(stage.waits.iter().map(|end| end.rank)));
            writer.passes(&stage.passes);
            writer.signal(&stage.signals);
        }
        writer.handshake(&part.exit);
        let stream = writer.stream;
        gpu.add(stream)?;
    }
    // The loader pairs the `k`th channel from A to B with the `k`th from B to A: lane `k`'s.
    let connected_to = peers.repeat(lanes).iter().map(|peer| peer.0).collect();
    let channels = [Peers { channel_type: ChannelType::Memory, connected_to }];
    let shape = form.shape.with_chunks(form.shape.chunks() * instances)?;
    Ok(gpu.finish(shape, (form.scratch_chunks * instances) as u32, channels))
}

/// Sorted.
fn signalling_peers(part: &DirectRank) -> Vec<Rank> {
    let mut peers = BTreeSet::new();
    for Handshake { signals, waits } in [&part.entry, &part.exit] {
        peers.extend(signals.iter().chain(waits));
    }
    for stage in &part.stages {
        peers.extend(stage.waits.iter().map(|end| &end.rank).chain(&stage.signals));
    }
    peers.into_iter().collect()
}

struct Writer<'a> {
    form: &'a DirectDraft,
    rank: Rank,
    peers: &'a [Rank],
    first_channel: usize,
    instance: Slice,
    slice: Slice,
    gpu: &'a mut GpuBuilder,
    stream: Stream,
}

impl Writer<'_> {
    fn handshake(&mut self, handshake: &Handshake) {
        self.signal(&handshake.signals);
        self.wait(&handshake.waits);
    }

    fn signal(&mut self, peers: &[Rank]) {
        for some in peers.chunks(MAX_CHANNELS_IN_OP) {
            self.stream.announce(Op::Signal(self.via(some)));
        }
    }

    fn wait(&mut self, peers: &[Rank]) {
        for some in peers.chunks(MAX_CHANNELS_IN_OP) {
            self.stream.wait(Op::Wait(self.via(some)));
        }
    }

    fn via(&self, peers: &[Rank]) -> Via {
        let channel =
            |peer: &Rank| self.first_channel + self.peers.partition_point(|other| other < peer);
        Via { channel_type: ChannelType::Memory, channel_ids: peers.iter().map(channel).collect() }
    }

    fn passes(&mut self, passes: &[Pass]) {
        // The cells touched since the last barrier, and whether each was written.
        let mut touched = BTreeMap::new();
        for pass in passes {
            let writes = |cell| pass.destinations.contains(&cell);
            let conflicts =
                |cell| touched.get(&cell).is_some_and(|&written| written || writes(cell));
            let op = self.operation(pass);
            if touched.is_empty() || pass.cells().any(conflicts) {
                touched.clear();
                self.stream.work(op);
            } else {
                self.stream.more_work(op);
            }
            touched.extend(pass.cells().map(|cell| (cell, writes(cell))));
        }
    }

    fn operation(&mut self, pass: &Pass) -> Op {
        let is_remote = |cell: &Cell| cell.rank != self.rank;
        let reads_peers = pass.sources.iter().any(|source| is_remote(&source.cell));
        let writes_peers = pass.destinations.iter().any(is_remote);
        let mut sources = Vec::from_iter(pass.sources.iter().map(|source| source.cell));
        let op = match (reads_peers, writes_peers) {
            (true, true) => Op::ReadReduceSend,
            (true, false) => Op::ReadReduce,
            (false, true) if is_remote(&pass.destinations[0]) => {
                // A put has a source for each destination.
                sources = sources.repeat(pass.destinations.len());
                Op::Put
            }
            (false, true) => Op::ReduceSend,
            (false, false) if sources.len() == 1 => Op::Copy,
            (false, false) => Op::Reduce,
        };
        op(Move {
            src_buff: sources.into_iter().map(|cell| self.operand(cell)).collect(),
            dst_buff: pass.destinations.iter().map(|&cell| self.operand(cell)).collect(),
            via: (reads_peers || writes_peers).then(|| self.via(&[])),
            tbg_info: Some(self.slice).filter(|slice| slice.of > 1),
        })
    }

    fn operand(&mut self, Cell { rank, memory, index }: Cell) -> Operand {
        let buffer = match memory {
            Memory::Input => Buffer::Input,
            Memory::Output => Buffer::Output,
            Memory::Scratch => Buffer::Scratch,
            Memory::Packets => unreachable!("a verified form on buffers has no packets"),
        };
        // Each instance has one run of every share. That decides in which order an element is summed.
        let run = match buffer {
            Buffer::Scratch => self.form.scratch_chunks,
            _ => self.form.shape.chunks(),
        } as u32;
        let (instance, instances) = (self.instance.index as u32, self.instance.of as u32);
        let index = (index / run * instances + instance) * run + index % run;
        if rank == self.rank {
            return Operand::local(buffer.at(index), 1);
        }
        let buffer_id =
            self.gpu.remote_buffer(RemoteBuffer::new(rank, buffer, ChannelType::Memory));
        Operand::Remote { buffer_id, index, size: 1 }
    }
}
