//! What the engine runs: lanes of pieces that wait for each other, and load links.

use std::borrow::Borrow;
use std::ops::Range;

use ringsmith_compiler::internal::{BlockId, Rank};
use rustc_hash::FxHashMap;

use super::costs::{Costs, Traffic};
use crate::topology::{Bandwidth, Link, Route};

/// A piece, among those of all lanes in one tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PieceId(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneId(pub(super) u32);

#[derive(Clone, Copy, Debug)]
pub(super) struct LinkId(u32);

pub(super) struct Work {
    /// By rank. Their pieces follow each other.
    pub(super) lanes: Vec<Lane>,
    pub(super) pieces: Vec<Piece>,
    waits: Vec<Wait>,
    loads: Vec<Load>,
    pub(super) links: Vec<(Link, Bandwidth)>,
    link_ids: FxHashMap<Link, LinkId>,
    pub(super) tiles: Tiles,
    /// How many copies of every lane run side by side. They are alike, so only the first and the
    /// last are followed, and the others are more load on the links.
    pub(super) copies: f64,
    pub(super) call_us: f64,
    /// By rank, its core; or nothing if every lane runs by itself.
    pub(super) cores: Vec<u32>,
    pub(super) yield_us: f64,
}

/// How a chunk is cut up.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub(super) full: usize,
    pub(super) bytes: usize,
    /// Of a shorter tile after the full ones, unless 0.
    pub(super) rest_bytes: usize,
}

/// A thread block, or a whole rank of a direct form.
pub(super) struct Lane {
    pub(super) rank: Rank,
    pub(super) block: Option<BlockId>,
    pub(super) pieces: Range<u32>,
    /// The pieces before these belong to the first tile alone, and those after to the last.
    pub(super) repeated: Range<u32>,
}

/// What a lane does without a break, once its waits are over.
pub(super) struct Piece {
    /// Its step in its block, or its stage.
    pub(super) step: u32,
    pub(super) overhead_us: f32,
    /// For each byte of a tile, if no link holds it up.
    pub(super) us_per_byte: f32,
    loads: Range<u32>,
    /// Its waits start where those of the piece before it end.
    waits_end: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub(super) piece: PieceId,
    /// How many tiles back that piece is.
    pub(super) lag: u32,
    pub(super) latency_us: f32,
}

/// What a piece puts on a link.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) link: LinkId,
    tiles: f32,
}

/// The cost of a kind of piece, which all pieces of that kind share.
#[derive(Clone)]
pub(super) struct Effort {
    us_per_byte: f32,
    loads: Range<u32>,
}

impl PieceId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

impl LinkId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

impl Tiles {
    pub(super) fn new(chunk_bytes: usize, most_bytes: usize) -> Self {
        let bytes = chunk_bytes.min(most_bytes).max(1);
        Self { full: chunk_bytes / bytes, bytes, rest_bytes: chunk_bytes % bytes }
    }

    /// The tiles of several chunks, one after another. Short tiles are evened out.
    pub(super) fn repeated(self, times: usize) -> Self {
        let (count, total) = (self.count(), self.total_bytes());
        if times == 1 || count == 0 {
            return self;
        }
        Self { full: count * times, bytes: total.div_ceil(count), rest_bytes: 0 }
    }

    pub(super) fn count(self) -> usize {
        self.full + usize::from(self.rest_bytes > 0)
    }

    pub(super) fn total_bytes(self) -> usize {
        self.full * self.bytes + self.rest_bytes
    }
}

impl Work {
    pub(super) fn new(tiles: Tiles, copies: usize, costs: &Costs<'_>) -> Self {
        let device = &costs.topology.device;
        Self {
            lanes: Vec::new(),
            pieces: Vec::new(),
            waits: Vec::new(),
            loads: Vec::new(),
            links: Vec::new(),
            link_ids: FxHashMap::default(),
            tiles,
            copies: copies as f64,
            call_us: device.call_us,
            cores: costs.cores(),
            yield_us: device.cpu.as_ref().map_or(0.0, |cpu| cpu.yield_us),
        }
    }

    pub(super) fn next_piece(&self) -> PieceId {
        PieceId(self.pieces.len() as u32)
    }

    /// For pieces that make `traffic` at `rank`, and put so many tiles on each of `routes`.
    pub(super) fn effort(
        &mut self,
        costs: &Costs<'_>,
        rank: Rank,
        traffic: Traffic,
        routes: impl IntoIterator<Item = (impl Borrow<Route>, f64)>,
    ) -> Effort {
        let first = self.loads.len();
        let memory = (costs.topology.memory_of(rank), costs.topology.device.memory);
        self.add_load(first, memory, costs.memory_accesses(traffic));
        for (route, tiles) in routes {
            route.borrow().links.iter().for_each(|&link| self.add_load(first, link, tiles));
        }
        let loads = first as u32..self.loads.len() as u32;
        Effort { us_per_byte: costs.us_per_byte(traffic) as f32, loads }
    }

    /// The loads from `first` on are those of the same piece.
    fn add_load(&mut self, first: usize, (link, bandwidth): (Link, Bandwidth), tiles: f64) {
        if bandwidth.us_per_byte * tiles == 0.0 {
            return;
        }
        let link = *self.link_ids.entry(link).or_insert_with(|| {
            self.links.push((link, bandwidth));
            LinkId(self.links.len() as u32 - 1)
        });
        match self.loads[first..].iter_mut().find(|load| load.link.0 == link.0) {
            Some(load) => load.tiles += tiles as f32,
            None => self.loads.push(Load { link, tiles: tiles as f32 }),
        }
    }

    /// Makes the next piece wait for `piece`, of `lag` tiles before.
    pub(super) fn wait(&mut self, piece: PieceId, lag: usize, latency_us: f64) {
        if lag < self.tiles.count() {
            self.waits.push(Wait { piece, lag: lag as u32, latency_us: latency_us as f32 });
        }
    }

    pub(super) fn push(&mut self, step: u32, overhead_us: f64, effort: &Effort) {
        let Effort { us_per_byte, loads } = effort.clone();
        let (overhead_us, waits_end) = (overhead_us as f32, self.waits.len() as u32);
        self.pieces.push(Piece { step, overhead_us, us_per_byte, loads, waits_end });
    }

    pub(super) fn waits(&self, piece: PieceId) -> &[Wait] {
        let start = piece.index().checked_sub(1).map_or(0, |before| self.pieces[before].waits_end);
        &self.waits[start as usize..self.pieces[piece.index()].waits_end as usize]
    }

    pub(super) fn loads(&self, piece: &Piece) -> &[Load] {
        &self.loads[piece.loads.start as usize..piece.loads.end as usize]
    }

    /// How long `load` occupies its link for each byte of a tile.
    pub(super) fn us_per_byte(&self, load: &Load) -> f64 {
        f64::from(load.tiles) * self.links[load.link.index()].1.us_per_byte
    }

    /// By link: how long all copies occupy it for each byte of a tile.
    pub(super) fn link_us_per_byte(&self) -> Vec<f64> {
        let mut busy = vec![0.0; self.links.len()];
        for load in self.pieces.iter().flat_map(|piece| self.loads(piece)) {
            busy[load.link.index()] += self.us_per_byte(load) * self.copies;
        }
        busy
    }

    /// How long a full tile keeps the busiest link, lane or core.
    pub(super) fn least_tile_us(&self) -> f64 {
        let bytes = self.tiles.bytes as f64;
        let mut workers = vec![0.0; self.lanes.len().max(self.cores.len())];
        for (id, lane) in self.lanes.iter().enumerate() {
            let worker = self.cores.get(lane.rank.index()).map_or(id, |&core| core as usize);
            let pieces = &self.pieces[lane.repeated.start as usize..lane.repeated.end as usize];
            workers[worker] += pieces.iter().map(|piece| piece.own_us(bytes)).sum::<f64>();
        }
        let links = self.link_us_per_byte().into_iter().map(|us| us * bytes);
        links.chain(workers).fold(0.0, f64::max)
    }
}

impl Piece {
    /// Its time, if no link holds it up.
    pub(super) fn own_us(&self, bytes: f64) -> f64 {
        f64::from(self.overhead_us) + f64::from(self.us_per_byte) * bytes
    }
}

impl Effort {
    /// Of a piece that only waits or signals.
    pub(super) const NONE: Self = Self { us_per_byte: 0.0, loads: 0..0 };
}
