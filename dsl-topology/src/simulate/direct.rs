//! A direct form as one lane for each rank, with a piece for each pass and each handshake.

use ringsmith_compiler::internal::{
    Cell, DirectDraft, DirectRank, Handshake, Layout, Memory, Pass, Rank, Tuning, VECTOR,
};
use ringsmith_compiler::{Error, ErrorKind, Lowering};
use ringsmith_kernels::direct_abi::MAX_THREADS;
use rustc_hash::{FxHashMap, FxHashSet};

use super::costs::{Costs, Traffic};
use super::fifo::LL_INFLATION;
use super::work::{Effort, Lane, PieceId, Tiles, Work};
use crate::topology::Route;

/// A call takes more blocks until each thread has one vector.
const BLOCK_BYTES: usize = MAX_THREADS as usize * VECTOR;

/// Where a rank's pieces will be.
struct Numbering {
    entry: PieceId,
    stage_ends: Vec<PieceId>,
    exit: PieceId,
}

struct Lowerer<'a> {
    costs: &'a Costs<'a>,
    work: Work,
    /// By rank.
    numbering: Vec<Numbering>,
    /// The last piece that writes each cell, and its rank.
    writers: FxHashMap<Cell, (PieceId, Rank)>,
    /// The cells that one rank writes and another reads.
    handed_over: FxHashSet<Cell>,
    packet_inflation: f64,
}

pub(super) fn lower(form: &DirectDraft, layout: Layout, costs: &Costs<'_>) -> Result<Work, Error> {
    let (bytes, topology) = (layout.chunk_bytes * costs.instances, costs.topology);
    let tile_bytes = |usual: Tuning| {
        let Tuning { fifo_bytes, fifo_tiles } = topology.device.tuning.unwrap_or(usual);
        fifo_bytes / fifo_tiles
    };
    let (work, packet_inflation) = if topology.is_host() {
        // A packet has one flag, however long it is.
        let is_tiled =
            form.lowering == Lowering::Direct && form.ranks.iter().any(|it| it.stages.len() > 1);
        let tiles = Tiles::new(bytes, if is_tiled { tile_bytes(Tuning::HOST) } else { bytes });
        (Work::new(tiles, 1, costs), 1.0)
    } else {
        let sharing = if topology.is_one_gpu(costs.ranks) { costs.ranks } else { 1 };
        let blocks = bytes.div_ceil(BLOCK_BYTES).min(topology.device.blocks / sharing).max(1);
        let tiles = Tiles::new(bytes.div_ceil(blocks), tile_bytes(Tuning::CUDA));
        (Work::new(tiles, blocks, costs), LL_INFLATION)
    };
    let (numbering, writers, handed_over) = Default::default();
    let mut lowerer = Lowerer { costs, work, numbering, writers, handed_over, packet_inflation };
    lowerer.survey(form);
    (0..)
        .map(Rank)
        .zip(&form.ranks)
        .try_for_each(|(rank, part)| lowerer.rank(rank, part, form.lowering))?;
    Ok(lowerer.work)
}

impl Lowerer<'_> {
    fn survey(&mut self, form: &DirectDraft) {
        let mut next = 0;
        let mut take = |pieces: u32| {
            next += pieces;
            PieceId(next - pieces)
        };
        for (rank, part) in (0..).map(Rank).zip(&form.ranks) {
            let (entry, mut stage_ends) = (take(2), Vec::new());
            for stage in &part.stages {
                let mut last = entry;
                for pass in &stage.passes {
                    last = take(1);
                    self.writers.extend(pass.destinations.iter().map(|&cell| (cell, (last, rank))));
                }
                stage_ends.push(last);
            }
            self.numbering.push(Numbering { entry, stage_ends, exit: take(2) });
        }
        for (rank, part) in (0..).map(Rank).zip(&form.ranks) {
            let read = part.passes().flat_map(|pass| &pass.sources).map(|source| source.cell);
            let is_anothers = |cell: &Cell| self.writers.get(cell).is_some_and(|it| it.1 != rank);
            self.handed_over.extend(read.filter(is_anothers));
        }
    }

    fn route(&self, from: Rank, to: Rank) -> Result<Route, Error> {
        let topology = self.costs.topology;
        if topology.node_of(from) == topology.node_of(to) {
            return topology.route(from, to);
        }
        let message = format!(
            "ranks {from} and {to} are on different nodes, and only the `fifo` lowering crosses a network"
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// A flag is small enough to go back along a one-way link, as credits do.
    fn wait_for_signal(&mut self, piece: PieceId, from: Rank, to: Rank) -> Result<(), Error> {
        let route = self.route(from, to).or_else(|_| self.route(to, from))?;
        self.work.wait(piece, 0, route.latency_us);
        Ok(())
    }

    fn signal_us(&self, signals: &[Rank]) -> f64 {
        if signals.is_empty() { 0.0 } else { self.costs.topology.device.signal_us }
    }

    fn rank(&mut self, rank: Rank, part: &DirectRank, lowering: Lowering) -> Result<(), Error> {
        let first = self.work.next_piece().0;
        // With packets, the entry's signals were given a call ago. One grid starts and ends as one.
        let shakes =
            lowering == Lowering::Direct && !self.costs.topology.is_one_gpu(self.costs.ranks);
        let none = Handshake::default();
        let [entry, exit] = if shakes { [&part.entry, &part.exit] } else { [&none; 2] };
        self.handshake(rank, entry, 0, |numbering| numbering.entry)?;
        let start = self.work.next_piece().0;
        for (position, stage) in (0..).zip(&part.stages) {
            for end in &stage.waits {
                let piece = self.numbering[end.rank.index()].stage_ends[end.stage as usize];
                self.wait_for_signal(piece, end.rank, rank)?;
            }
            for (nth, pass) in (1..).zip(&stage.passes) {
                let signals = if nth == stage.passes.len() { &stage.signals[..] } else { &[] };
                self.pass(rank, position, pass, self.signal_us(signals))?;
            }
        }
        let repeated = start..self.work.next_piece().0;
        let last_stage = part.stages.len().saturating_sub(1) as u32;
        self.handshake(rank, exit, last_stage, |numbering| numbering.exit)?;
        let pieces = first..self.work.next_piece().0;
        self.work.lanes.push(Lane { rank, block: None, pieces, repeated });
        Ok(())
    }

    /// Two pieces: one signals, and the next waits for the peers' pieces that `signaller` picks.
    fn handshake(
        &mut self,
        rank: Rank,
        handshake: &Handshake,
        stage: u32,
        signaller: fn(&Numbering) -> PieceId,
    ) -> Result<(), Error> {
        self.work.push(stage, self.signal_us(&handshake.signals), &Effort::NONE);
        for &peer in &handshake.waits {
            self.wait_for_signal(signaller(&self.numbering[peer.index()]), peer, rank)?;
        }
        self.work.push(stage, 0.0, &Effort::NONE);
        Ok(())
    }

    fn pass(&mut self, rank: Rank, stage: u32, pass: &Pass, signal_us: f64) -> Result<(), Error> {
        let (mut traffic, mut routes, mut round_trip_us) =
            (Traffic::default(), Vec::new(), 0.0_f64);
        for (nth, cell) in pass.cells().enumerate() {
            let (is_source, is_packet) = (nth < pass.sources.len(), cell.memory == Memory::Packets);
            let tiles = if is_packet { self.packet_inflation } else { 1.0 };
            let is_crossing = self.handed_over.contains(&cell);
            *(if is_crossing { &mut traffic.crossing } else { &mut traffic.private }) += tiles;
            if cell.rank != rank && is_source {
                let route = self.route(cell.rank, rank)?;
                round_trip_us = round_trip_us.max(2.0 * route.latency_us);
                routes.push((route, tiles));
            } else if cell.rank != rank {
                routes.push((self.route(rank, cell.rank)?, tiles));
            } else if is_packet && is_source && is_crossing {
                let (piece, writer) = self.writers[&cell];
                self.wait_for_signal(piece, writer, rank)?;
            }
        }
        // A core prefetches, and `crossing` has what that leaves of the latency.
        let stall_us = if self.costs.topology.is_host() { 0.0 } else { round_trip_us };
        let effort = self.work.effort(self.costs, rank, traffic, routes);
        self.work.push(stage, self.costs.topology.device.step_us + stall_us + signal_us, &effort);
        Ok(())
    }
}
