//! What a run says about a plan: where its time goes, and when its steps happen.

use std::collections::HashMap;
use std::fmt;

use ringsmith_compiler::Plan;
use ringsmith_compiler::internal::{BlockId, Rank};

use super::bounds::Bounds;
use super::engine::{Moment, Run, Timing};
use super::work::{Lane, PieceId, Work};
use crate::topology::{Bandwidth, Graph, Link, MAX_GRAPH_RANKS, Topology, Vertex};

/// One simulated call.
pub struct Simulation {
    /// From the start of all ranks to the end of the last.
    pub time_us: f64,
    /// What no plan can beat.
    pub bounds: Bounds,
    work: Work,
    run: Run,
    topology: Topology,
    ranks: usize,
}

/// A step of a block, or a stage of a direct form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The rank that runs it.
    pub rank: Rank,
    /// Set unless it is a stage.
    pub block: Option<BlockId>,
    /// Its position in its block or rank.
    pub step: u32,
}

/// When a step or stage ran, for one tile of the first instance.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// Which it is.
    pub place: Place,
    /// Which tile.
    pub tile: usize,
    /// Start and end, in µs from the start of the call.
    pub times_us: [f64; 2],
}

/// How much a link does in the whole call.
#[derive(Clone, Debug)]
pub struct LinkUse {
    /// In words.
    pub name: String,
    /// What it leaves, and what it enters.
    pub ends: [Vertex; 2],
    /// In GB/s.
    pub bandwidth: f64,
    /// With the protocol's flags.
    pub bytes: f64,
    /// How long it carries them.
    pub busy_us: f64,
}

/// A chain of steps, each of which was the last thing that the next one waited for.
#[derive(Clone, Debug, Default)]
pub struct CriticalPath {
    /// In order.
    pub spans: Vec<Span>,
    /// The fixed costs of the call, its steps and their signals.
    pub overhead_us: f64,
    /// Data, signals and credits on their way.
    pub latency_us: f64,
    /// Loads and stores, at the speed of one block or core.
    pub copying_us: f64,
    /// What slower or busy links, memories and cores add.
    pub contention_us: f64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.block {
            Some(block) => write!(f, "rank {} block {block} step {}", self.rank, self.step),
            None => write!(f, "rank {} stage {}", self.rank, self.step),
        }
    }
}

impl Simulation {
    pub(super) fn new(
        work: Work,
        run: Run,
        time_us: f64,
        plan: &Plan,
        bytes: usize,
        topology: &Topology,
    ) -> Self {
        let bounds = Bounds::of(plan, bytes, topology);
        Self { time_us, bounds, work, run, topology: topology.clone(), ranks: plan.ranks() }
    }

    /// How many tiles the call has.
    pub fn tiles(&self) -> usize {
        self.work.tiles.count()
    }

    /// How many were run. The time of the others is extrapolated, and no path goes through them.
    pub fn tiles_run(&self) -> usize {
        self.run.tiles
    }

    /// How much of each chunk a full tile has.
    pub fn tile_bytes(&self) -> usize {
        self.work.tiles.bytes.min(self.work.tiles.total_bytes())
    }

    /// The link that is busy for longest; or the memory, if the plan crosses no link.
    pub fn busiest_link(&self) -> Option<LinkUse> {
        // Reversed, so that the first of equals wins.
        let busy = self.busy_times().rev().filter(|&(_, busy_us)| busy_us > 0.0);
        let busiest =
            busy.max_by_key(|((link, _), busy_us)| (!link.is_memory(), busy_us.to_bits()));
        busiest.map(|(link, busy_us)| self.use_of(link, busy_us))
    }

    /// Every link that some route between the plan's ranks has, used or not. `None` above 256 ranks.
    pub fn links(&self) -> Option<Vec<LinkUse>> {
        let graph =
            (self.ranks <= MAX_GRAPH_RANKS).then(|| Graph::new(&self.topology, self.ranks))?;
        let busy = HashMap::<_, _>::from_iter(self.busy_times().map(|((link, _), us)| (link, us)));
        let use_of = |link: (Link, _)| self.use_of(link, busy.get(&link.0).copied().unwrap_or(0.0));
        Some(graph.links.into_iter().map(use_of).collect())
    }

    fn busy_times(&self) -> impl DoubleEndedIterator<Item = ((Link, Bandwidth), f64)> {
        let bytes = self.work.tiles.total_bytes() as f64;
        let times = self.work.link_us_per_byte().into_iter().map(move |us| us * bytes);
        self.work.links.iter().copied().zip(times)
    }

    fn use_of(&self, (link, bandwidth): (Link, Bandwidth), busy_us: f64) -> LinkUse {
        let (name, ends) = (self.topology.name_of(link), self.topology.ends_of(link));
        let bytes = (busy_us * bandwidth.bytes_per_us()).round();
        LinkUse { name, ends, bandwidth: bandwidth.bytes_per_us() / 1e3, bytes, busy_us }
    }

    /// Every step or stage of the first tile, by rank and block.
    pub fn first_tile(&self) -> Vec<Span> {
        self.spans(self.moments(0))
    }

    /// The path to the end of the first tile, or of the last that was run.
    pub fn critical_path(&self, first_tile_only: bool) -> CriticalPath {
        let tile = if first_tile_only { 0 } else { self.run.tiles.saturating_sub(1) };
        let mut path = CriticalPath { overhead_us: self.work.call_us, ..CriticalPath::default() };
        let mut moments = Vec::new();
        let mut next = self.moments(tile).max_by_key(|&at| self.end_us(at).to_bits());
        if !first_tile_only {
            // The other instances end after the one that is followed.
            path.contention_us =
                self.run.time_us - self.work.call_us - next.map_or(0.0, |at| self.end_us(at));
        }
        while let Some(at) = next {
            let (piece, cause) = (&self.work.pieces[at.piece.index()], self.cause(at));
            let (cause_end_us, latency_us) =
                cause.map_or((0.0, 0.0), |(at, us)| (self.end_us(at), us));
            let own_us = piece.own_us(self.run.tile_bytes(at.tile));
            path.overhead_us += f64::from(piece.overhead_us);
            path.copying_us += own_us - f64::from(piece.overhead_us);
            path.latency_us += latency_us;
            path.contention_us += (self.end_us(at) - cause_end_us - latency_us - own_us).max(0.0);
            moments.push(at);
            next = cause.map(|(at, _)| at);
        }
        CriticalPath { spans: self.spans(moments.into_iter().rev()), ..path }
    }

    fn moments(&self, tile: usize) -> impl Iterator<Item = Moment> + '_ {
        let all =
            (0..self.work.pieces.len() as u32).map(move |id| Moment { tile, piece: PieceId(id) });
        all.filter(|&at| at.tile < self.run.tiles && self.run.timing(at).is_some())
    }

    fn end_us(&self, at: Moment) -> f64 {
        self.run.timing(at).map_or(0.0, |timing| timing.end_us)
    }

    fn lane(&self, piece: PieceId) -> &Lane {
        &self.work.lanes[self.work.lanes.partition_point(|lane| lane.pieces.end <= piece.0)]
    }

    /// The last thing that a piece waited for, and the latency from there.
    fn cause(&self, Moment { tile, piece }: Moment) -> Option<(Moment, f64)> {
        let lane = self.lane(piece);
        let before = if tile > 0 && piece.0 == lane.repeated.start && !lane.repeated.is_empty() {
            Some(Moment { tile: tile - 1, piece: PieceId(lane.repeated.end - 1) })
        } else {
            (piece.0 > lane.pieces.start).then(|| Moment { tile, piece: PieceId(piece.0 - 1) })
        };
        let awaited = self.work.waits(piece).iter().filter_map(|wait| {
            let tile = tile.checked_sub(wait.lag as usize)?;
            Some((Moment { tile, piece: wait.piece }, f64::from(wait.latency_us)))
        });
        let causes = awaited
            .chain(before.map(|at| (at, 0.0)))
            .filter(|&(at, _)| self.run.timing(at).is_some());
        causes.max_by_key(|&(at, latency_us)| (self.end_us(at) + latency_us).to_bits())
    }

    /// Joins the pieces of one step that follow each other.
    fn spans(&self, moments: impl Iterator<Item = Moment>) -> Vec<Span> {
        let mut spans = Vec::<Span>::new();
        for at in moments {
            let (lane, step) = (self.lane(at.piece), self.work.pieces[at.piece.index()].step);
            let place = Place { rank: lane.rank, block: lane.block, step };
            let Timing { start_us, end_us, .. } = self.run.timing(at).unwrap_or_default();
            let times_us = [start_us, end_us].map(|time| time + self.work.call_us);
            match spans.last_mut().filter(|last| (last.place, last.tile) == (place, at.tile)) {
                Some(last) => last.times_us[1] = times_us[1],
                None => spans.push(Span { place, tile: at.tile, times_us }),
            }
        }
        spans
    }
}
