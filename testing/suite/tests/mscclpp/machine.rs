//! Runs a loaded plan thread by thread, for several calls, under one seeded schedule.
//!
//! Only a `nop` holds a block's threads together. A rank begins its next call as soon as its own
//! threads have ended the last, and scratch and counters carry over, but a call's input and output
//! are gone once it ends. Memory is sequentially consistent, and a word stands for 16 bytes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::load::{Buffer, Counter, Loaded, Op, Range, Sum};

/// A rank's arguments to one call.
#[derive(Clone)]
pub(crate) struct Buffers {
    pub(crate) memory: Vec<u64>,
    /// Where in `memory` it begins, if the rank has one.
    pub(crate) input: Option<usize>,
    pub(crate) output: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) chunk_words: usize,
    pub(crate) add: fn(u64, u64) -> u64,
    pub(crate) ranks: Vec<Buffers>,
}

struct Thread {
    rank: usize,
    block: usize,
    index: usize,
    /// The threads of its block.
    team: std::ops::Range<usize>,
    op: usize,
    slowness: u64,
}

#[derive(Default)]
struct Count {
    value: usize,
    waiters: Vec<usize>,
}

struct Rank {
    call: usize,
    threads: std::ops::Range<usize>,
    running: usize,
    scratch: Vec<u64>,
}

struct Machine<'a> {
    plan: &'a Loaded,
    calls: &'a mut [Call],
    rng: Rng,
    now: u64,
    due: BinaryHeap<Reverse<(u64, usize)>>,
    threads: Vec<Thread>,
    ranks: Vec<Rank>,
    counts: HashMap<Counter, Count>,
    /// By a block's first thread: how many are at its barrier.
    arrived: HashMap<usize, usize>,
}

pub(crate) fn run(plan: &Loaded, calls: &mut [Call], seed: u64) -> Result<()> {
    let mut machine = Machine::new(plan, calls, seed);
    (0..machine.threads.len()).for_each(|thread| machine.wake(thread));
    while let Some(Reverse((now, thread))) = machine.due.pop() {
        machine.now = now;
        machine.step(thread)?;
    }
    let stuck = machine.ranks.iter().position(|rank| rank.call < machine.calls.len());
    ensure!(stuck.is_none(), "rank {} hangs", stuck.unwrap_or(0));
    for (counter, count) in &machine.counts {
        ensure!(count.value == initial(plan, *counter), "{counter:?} is left unbalanced");
    }
    Ok(())
}

fn initial(plan: &Loaded, counter: Counter) -> usize {
    match counter {
        Counter::Channel { .. } => 0,
        Counter::Semaphore { rank, id } => plan.gpus[rank].semaphores[id],
    }
}

/// Mostly 1, and now and then enough to let everything else run as far as it can.
fn slowness(rng: &mut Rng) -> u64 {
    [1, 1, 1, 1, 8, 500][rng.usize(..6)]
}

impl<'a> Machine<'a> {
    fn new(plan: &'a Loaded, calls: &'a mut [Call], seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let largest_chunk = calls.iter().map(|call| call.chunk_words).max().unwrap_or(0);
        let (mut threads, mut ranks) = (Vec::new(), Vec::new());
        for (rank, gpu) in plan.gpus.iter().enumerate() {
            let (first, rank_slowness) = (threads.len(), slowness(&mut rng));
            for (block, ops) in gpu.blocks.iter().enumerate() {
                let width = |op: &Op| match op {
                    Op::Raise(counters) | Op::Take(counters) => counters.len(),
                    _ => 0,
                };
                let size = ops.iter().map(width).fold(2, usize::max);
                let team = threads.len()..threads.len() + size;
                threads.extend((0..size).map(|index| {
                    let slowness = rank_slowness * slowness(&mut rng);
                    Thread { rank, block, index, team: team.clone(), op: 0, slowness }
                }));
            }
            let scratch = (0..gpu.scratch_chunks * largest_chunk).map(|_| rng.u64(..)).collect();
            let running = threads.len() - first;
            ranks.push(Rank { call: 0, threads: first..threads.len(), running, scratch });
        }
        let (due, counts, arrived) = Default::default();
        Self { plan, calls, rng, now: 0, due, threads, ranks, counts, arrived }
    }

    fn wake(&mut self, thread: usize) {
        let delay = self.threads[thread].slowness * slowness(&mut self.rng) * self.rng.u64(1..16);
        self.due.push(Reverse((self.now + delay, thread)));
    }

    fn advance(&mut self, thread: usize) {
        self.threads[thread].op += 1;
        self.wake(thread);
    }

    fn step(&mut self, thread: usize) -> Result<()> {
        let Thread { rank, block, index, ref team, op, .. } = self.threads[thread];
        let team = team.clone();
        match self.plan.gpus[rank].blocks[block].get(op) {
            None => {
                self.end(rank);
                return Ok(());
            }
            Some(Op::Barrier) => {
                let arrived = self.arrived.entry(team.start).or_default();
                *arrived = (*arrived + 1) % team.len();
                if *arrived == 0 {
                    team.for_each(|member| self.advance(member));
                }
                return Ok(());
            }
            Some(Op::Raise(counters)) => {
                counters.get(index).into_iter().for_each(|&counter| self.raise(counter));
            }
            Some(Op::Take(counters)) => {
                if let Some(&counter) = counters.get(index) {
                    let count = self.count(counter);
                    if count.value == 0 {
                        count.waiters.push(thread);
                        return Ok(());
                    }
                    count.value -= 1;
                }
            }
            // Which thread gets a word differs from one operation to the next.
            Some(Op::Sums(sums)) => {
                for sum in sums {
                    self.sum(rank, sum, (index + op) % team.len(), team.len())?;
                }
            }
            Some(Op::Proxy { copy, signal }) => {
                if index == 0 {
                    self.sum(rank, copy, 0, 1)?;
                    self.raise(*signal);
                }
            }
        }
        self.advance(thread);
        Ok(())
    }

    fn end(&mut self, rank: usize) {
        let state = &mut self.ranks[rank];
        state.running -= 1;
        if state.running > 0 {
            return;
        }
        (state.call, state.running) = (state.call + 1, state.threads.len());
        if state.call < self.calls.len() {
            for thread in state.threads.clone() {
                self.threads[thread].op = 0;
                self.wake(thread);
            }
        }
    }

    fn count(&mut self, counter: Counter) -> &mut Count {
        let value = initial(self.plan, counter);
        self.counts.entry(counter).or_insert(Count { value, waiters: Vec::new() })
    }

    fn raise(&mut self, counter: Counter) {
        let count = self.count(counter);
        count.value += 1;
        std::mem::take(&mut count.waiters).into_iter().for_each(|thread| self.wake(thread));
    }

    fn sum(&mut self, rank: usize, sum: &Sum, first: usize, stride: usize) -> Result<()> {
        let Call { chunk_words, add, .. } = self.calls[self.ranks[rank].call];
        let words = sum.from[0].size * chunk_words;
        // The first slices are a word longer.
        let start = |slice: usize| slice * (words / sum.slices) + slice.min(words % sum.slices);
        for word in (start(sum.slice) + first..start(sum.slice + 1)).step_by(stride) {
            let mut total = *self.word(rank, sum.from[0], word)?;
            for &range in &sum.from[1..] {
                total = add(total, *self.word(rank, range, word)?);
            }
            for &range in &sum.to {
                *self.word(rank, range, word)? = total;
            }
        }
        Ok(())
    }

    fn word(&mut self, visitor: usize, range: Range, word: usize) -> Result<&mut u64> {
        let call = self.ranks[visitor].call;
        let Call { chunk_words, ranks, .. } = &mut self.calls[call];
        let (at, owner) = (range.index * *chunk_words + word, &mut self.ranks[range.rank]);
        let start = match range.buffer {
            Buffer::Input => |buffers: &Buffers| buffers.input,
            Buffer::Output => |buffers: &Buffers| buffers.output,
            Buffer::Scratch => return Ok(&mut owner.scratch[at]),
        };
        ensure!(owner.call == call, "rank {visitor} touches {range:?} outside its owner's call");
        let owners = start(&ranks[range.rank])
            .with_context(|| format!("{range:?} is in a buffer that the rank lacks"))?;
        // The executor adds the visitor's own offset to the start of the owner's allocation.
        let start = start(&ranks[visitor]).unwrap_or(owners);
        ensure!(start == owners, "rank {visitor} has another offset for {range:?}");
        Ok(&mut ranks[range.rank].memory[start + at])
    }
}
