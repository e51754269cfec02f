//! An interpreter of MSCCL XML that shares nothing with the importer or the verifier.
//!
//! A chunk is one random number, and reducing is adding. Blocks take turns at random, a piece at
//! a time, and some are held back until nothing else can move, which is what exposes a race.

use std::collections::{HashMap, VecDeque};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;

use crate::xml::Element;

#[derive(Clone, Copy)]
pub(crate) struct Machine {
    /// Whether to join `re`s and recount steps as loaders do, or to take the file at its word.
    pub(crate) as_loader: bool,
    pub(crate) fifo_pieces: usize,
    pub(crate) piece_chunks: usize,
    /// Of a run of joined `re`s. Its destination comes last, and those past this many are left out.
    pub(crate) reduce_operands: usize,
    /// Whether the message has more tiles than a dependence's flag can count.
    pub(crate) flags_overflow: bool,
    pub(crate) in_place: bool,
    pub(crate) root: usize,
}

struct Step<'a> {
    /// For joined `re`s, the last.
    element: &'a Element,
    sources: Vec<i64>,
    waits: Vec<(i64, i64)>,
    number: i64,
}

struct Block<'a> {
    rank: i64,
    element: &'a Element,
    steps: Vec<Step<'a>>,
}

struct State {
    /// By rank. Where input and output start is up to the placement, and scratch comes last.
    memory: Vec<Vec<u64>>,
    /// By (from, to, channel).
    fifos: HashMap<[i64; 3], VecDeque<Vec<u64>>>,
    /// By (rank, block).
    flags: HashMap<(i64, i64), i64>,
    /// By block: its step, and the chunks of it that are done.
    places: Vec<(usize, usize)>,
}

struct Run<'a> {
    machine: Machine,
    algo: &'a Element,
    blocks: Vec<Block<'a>>,
    /// In one share, in an input, and in an output.
    chunks: [usize; 3],
}

impl Machine {
    pub(crate) fn as_written(algo: &Element, fifo_chunks: usize) -> Self {
        let (in_place, root) =
            (algo.number("inplace") == 1, algo.text("root").parse().unwrap_or(0));
        Self {
            as_loader: false,
            fifo_pieces: fifo_chunks,
            piece_chunks: 1,
            reduce_operands: usize::MAX,
            flags_overflow: false,
            in_place,
            root,
        }
    }

    /// A loader with its default buffers, on a message of this size.
    pub(crate) fn loader(algo: &Element, is_rccl: bool, bytes: u64) -> Self {
        let (fifo_pieces, tile_bytes) = match (algo.text("proto"), is_rccl) {
            ("Simple", _) => (2, 2 << 20),
            ("LL", _) => (8, if is_rccl { 16 << 10 } else { 32 << 10 }),
            _ => (8, if is_rccl { 50_176 } else { 576_000 }),
        };
        let chunk_bytes = bytes.div_ceil(algo.number("nchunksperloop") as u64);
        let is_simple = algo.text("proto") == "Simple";
        let is_one_slot = is_simple && ["broadcast", "reduce"].contains(&algo.text("coll"));
        let piece_bytes = if is_one_slot { 512 << 10 } else { tile_bytes };
        Self {
            as_loader: true,
            fifo_pieces,
            piece_chunks: (piece_bytes / chunk_bytes).clamp(1, 71) as usize,
            reduce_operands: if is_simple && !is_rccl { 16 } else { usize::MAX },
            flags_overflow: chunk_bytes.div_ceil(tile_bytes) > 65_536,
            ..Self::as_written(algo, 0)
        }
    }

    pub(crate) fn check(self, algo: &Element, schedules: u64) -> Result<()> {
        let (ranks, in_loop) = (algo.children.len(), algo.number("nchunksperloop") as usize);
        let chunks = match algo.text("coll") {
            "allgather" => [in_loop / ranks, in_loop / ranks, in_loop],
            "reducescatter" | "reduce_scatter" => [in_loop / ranks, in_loop, in_loop / ranks],
            "alltoall" => [in_loop / ranks, in_loop, in_loop],
            "gather" => [in_loop, in_loop, in_loop * ranks],
            "scatter" => [in_loop, in_loop * ranks, in_loop],
            _ => [in_loop; 3],
        };
        let blocks = algo.children.iter().flat_map(|gpu| {
            let rank = gpu.number("id");
            gpu.children.iter().map(move |element| Block {
                rank,
                element,
                steps: self.steps(element),
            })
        });
        let run = Run { machine: self, algo, blocks: blocks.collect(), chunks };
        (0..schedules)
            .try_for_each(|seed| run.once(seed).with_context(|| format!("schedule {seed}")))
    }

    fn steps(self, block: &Element) -> Vec<Step<'_>> {
        let (mut steps, mut waits, mut counted) = (Vec::<Step<'_>>::new(), Vec::new(), -1);
        let mut reduces = 0;
        for element in &block.children {
            let (kind, awaited) = (element.text("type"), element.number("depid"));
            waits.extend((awaited >= 0).then(|| (awaited, element.number("deps"))));
            counted += i64::from(kind != "nop" || awaited >= 0);
            let number = if self.as_loader { counted } else { element.number("s") };
            let agrees = |last: &Step<'_>| {
                let same = |name: &&str| last.element.text(name) == element.text(name);
                ["type", "dstbuf", "dstoff", "srcbuf"].iter().all(same)
                    && last.element.number("hasdep") == 0
                    && reduces != 16
            };
            let source = element.number("srcoff");
            match steps.last_mut() {
                _ if kind == "nop" => {}
                Some(last) if self.as_loader && kind == "re" && awaited < 0 && agrees(last) => {
                    (last.element, last.number) = (element, number);
                    last.sources.push(source);
                }
                _ => {
                    let waits = std::mem::take(&mut waits);
                    steps.push(Step { element, sources: vec![source], waits, number });
                }
            }
            reduces += usize::from(kind == "re");
        }
        steps
    }
}

impl Run<'_> {
    fn once(&self, seed: u64) -> Result<()> {
        let mut rng = Rng::with_seed(seed);
        let [_, input, output] = self.chunks;
        let mut junk = |gpu: &Element| {
            Vec::from_iter(
                (0..input + output + gpu.number("s_chunks") as usize).map(|_| rng.u64(..)),
            )
        };
        let mut state = State {
            memory: self.algo.children.iter().map(&mut junk).collect(),
            fifos: HashMap::new(),
            flags: HashMap::new(),
            places: vec![(0, 0); self.blocks.len()],
        };
        let before = state.memory.clone();

        let share_held = rng.f32();
        let (mut held, mut free): (Vec<_>, Vec<_>) =
            (0..self.blocks.len()).partition(|_| rng.f32() < share_held);
        let mut refused = Vec::new();
        loop {
            if free.is_empty() {
                // One turn for one held block, and then the others may be able to move again.
                rng.shuffle(&mut held);
                let mut turns = held.iter().map(|&block| self.turn(block, &mut state));
                if turns.find(|moved| !matches!(moved, Ok(false))).transpose()?.is_none() {
                    break;
                }
                free.append(&mut refused);
                continue;
            }
            let mut any_moved = false;
            rng.shuffle(&mut free);
            for &block in &free {
                for _ in 0..rng.usize(1..4) {
                    any_moved |= self.turn(block, &mut state)?;
                }
            }
            if !any_moved {
                refused.append(&mut free);
            }
        }
        let mut places = state.places.iter().zip(&self.blocks);
        ensure!(places.all(|(place, block)| place.0 == block.steps.len()), "it hangs");
        ensure!(state.fifos.values().all(VecDeque::is_empty), "a FIFO is not empty");
        self.compare(&before, &state.memory)
    }

    /// Moves one piece, if the block can.
    fn turn(&self, index: usize, state: &mut State) -> Result<bool> {
        let (Block { rank, element: block, steps }, (at, done)) =
            (&self.blocks[index], state.places[index]);
        let Some(Step { element, sources, waits, number }) = steps.get(at) else {
            return Ok(false);
        };
        let is_pending = |&(block, step): &(i64, i64)| {
            self.machine.flags_overflow || state.flags.get(&(*rank, block)) < Some(&step)
        };
        if waits.iter().any(is_pending) {
            return Ok(false);
        }
        let (kind, count) = (element.text("type"), element.number("cnt") as usize);
        let (receives, sends) = (kind.starts_with('r') && kind != "re", kind.ends_with('s'));
        let channel = block.number("chan");
        let outgoing = [*rank, block.number("send"), channel];
        if sends && state.fifos.entry(outgoing).or_default().len() == self.machine.fifo_pieces {
            return Ok(false);
        }
        let length = self.machine.piece_chunks.min(count - done);
        let mut piece = vec![0; length];
        if receives {
            let incoming = state.fifos.entry([block.number("recv"), *rank, channel]).or_default();
            let Some(received) = incoming.pop_front() else { return Ok(false) };
            ensure!(received.len() == length, "the ends of a connection disagree");
            piece = received;
        }
        let memory = &mut state.memory[*rank as usize];
        let (srcbuf, dstbuf, dstoff) =
            (element.text("srcbuf"), element.text("dstbuf"), element.number("dstoff"));
        for (chunk, value) in (done as i64..).zip(&mut piece) {
            let sources = sources.iter().filter(|_| !["r", "rcs"].contains(&kind));
            let reads = sources
                .map(|&offset| (srcbuf, offset))
                .chain((kind == "re").then_some((dstbuf, dstoff)));
            for (buffer, offset) in reads.take(self.machine.reduce_operands) {
                *value = value
                    .wrapping_add(memory[self.address(*rank as usize, buffer, offset + chunk)?]);
            }
        }
        for (chunk, &value) in (done as i64..).zip(&piece).filter(|_| !["s", "rrs"].contains(&kind))
        {
            memory[self.address(*rank as usize, dstbuf, dstoff + chunk)?] = value;
        }
        if sends {
            state.fifos.entry(outgoing).or_default().push_back(piece);
        }
        state.places[index] =
            if done + length == count { (at + 1, 0) } else { (at, done + length) };
        if done + length == count && element.number("hasdep") == 1 {
            state.flags.insert((*rank, block.number("id")), *number);
        }
        Ok(true)
    }

    fn address(&self, rank: usize, buffer: &str, offset: i64) -> Result<usize> {
        let [share, input, output] = self.chunks;
        // In place, the smaller buffer is the rank's own share of the larger.
        let inside = |own: usize, other: usize| if own < other { rank * share } else { 0 };
        let (start, length) = match (buffer, self.machine.in_place) {
            ("i", false) => (0, input),
            ("o", false) => (input, output),
            ("i", true) => (inside(input, output), input),
            ("o", true) => (inside(output, input), output),
            _ => (input + output, self.algo.children[rank].number("s_chunks") as usize),
        };
        ensure!((0..length as i64).contains(&offset), "rank {rank} strays to {buffer}[{offset}]");
        Ok(start + offset as usize)
    }

    fn compare(&self, before: &[Vec<u64>], after: &[Vec<u64>]) -> Result<()> {
        let ([share, input, output], root) = (self.chunks, self.machine.root);
        let given = |rank: usize, chunk: usize| {
            before[rank][self.address(rank, "i", chunk as i64).unwrap()]
        };
        let sum =
            |chunk| (0..before.len()).map(|rank| given(rank, chunk)).fold(0, u64::wrapping_add);
        for rank in 0..before.len() {
            let is_kept = self.machine.in_place || before[rank][..input] == after[rank][..input];
            ensure!(is_kept, "rank {rank}'s input has changed");
            for chunk in 0..output {
                let (other, own) = (chunk / share, rank * share + chunk % share);
                let expected = match self.algo.text("coll") {
                    "reduce" | "gather" if rank != root => continue,
                    "allreduce" | "reduce" => sum(chunk),
                    "reducescatter" | "reduce_scatter" => sum(own),
                    "allgather" | "gather" => given(other, chunk % share),
                    "alltoall" => given(other, own),
                    "broadcast" => given(root, chunk),
                    "scatter" => given(root, own),
                    "custom" => continue,
                    other => bail!("no collective is called {other}"),
                };
                let found = after[rank][self.address(rank, "o", chunk as i64)?];
                ensure!(found == expected, "rank {rank}'s output chunk {chunk} is wrong");
            }
        }
        Ok(())
    }
}
