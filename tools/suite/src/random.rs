//! Random collectives that are correct by construction, and as irregular as the language allows.

use fastrand::Rng;
use ringsmith::internal::{Buffer, Recorder, Setup, Shape, Site};
use ringsmith::{Chunk, Collective, Error, Plan, Protocol};

/// Compiles the program that `seed` stands for. It has mixed counts, free indices, detours through
/// other ranks, reused scratch, and up to three instances.
pub fn plan(seed: u64, protocol: Protocol) -> Result<Plan, Error> {
    let mut rng = Rng::with_seed(seed);
    let collective = Collective::ALL[rng.usize(..4)];
    let shape = Shape::new(collective, rng.usize(1..=4), rng.usize(1..=3), rng.bool())?;
    let setup = Setup {
        instances: rng.usize(1..=3),
        protocol,
        ..Setup::new(&format!("random_{seed}"), shape)
    };
    let scratch = vec![Vec::new(); shape.ranks()];
    let mut writer = Writer { rng, shape, recorder: Recorder::new(setup), scratch };
    match collective {
        Collective::AllReduce | Collective::ReduceScatter => writer.reductions()?,
        _ => writer.moves()?,
    }
    writer.recorder.compile()
}

/// Chunks whose value is still needed.
#[derive(Clone, Copy)]
struct Held {
    rank: usize,
    buffer: Buffer,
    start: usize,
    count: usize,
}

struct Writer {
    rng: Rng,
    shape: Shape,
    recorder: Recorder,
    /// By rank: which scratch chunks are held.
    scratch: Vec<Vec<bool>>,
}

impl Writer {
    /// Cuts a share into runs, as (start, count).
    fn runs(&mut self) -> Vec<(usize, usize)> {
        let (mut runs, mut start) = (Vec::new(), 0);
        while start < self.shape.chunks() {
            let count = self.rng.usize(1..=self.shape.chunks() - start);
            runs.push((start, count));
            start += count;
        }
        runs
    }

    fn reductions(&mut self) -> Result<(), Error> {
        let (ranks, chunks) = (self.shape.ranks(), self.shape.chunks());
        for share in 0..self.shape.input_shares() {
            let mut sums = Vec::new();
            for (start, count) in self.runs() {
                let part = |rank| Held {
                    rank,
                    buffer: Buffer::Input,
                    start: share * chunks + start,
                    count,
                };
                sums.push((start, self.sum((0..ranks).map(part).collect())?));
            }
            let everyone = self.shape.collective() == Collective::AllReduce;
            for (start, sum) in sums {
                self.deliver(
                    sum,
                    if everyone { (0..ranks).collect() } else { vec![share] },
                    start,
                )?;
            }
        }
        Ok(())
    }

    fn sum(&mut self, mut parts: Vec<Held>) -> Result<Held, Error> {
        let mut total = parts.swap_remove(self.rng.usize(..parts.len()));
        while !parts.is_empty() {
            let mut part = parts.swap_remove(self.rng.usize(..parts.len()));
            if self.rng.bool() {
                part = self.relocate(part, Some(total.rank))?;
            }
            if (total.buffer == Buffer::Input && !self.shape.in_place()) || self.rng.u8(..4) == 0 {
                let stays = self.rng.bool().then_some(total.rank);
                total = self.relocate(total, stays)?;
            }
            let (dst, src) = (self.handle(total)?, self.handle(part)?);
            self.recorder.reduce(dst, src, Site::Unknown)?;
            self.release(part);
            if self.rng.bool() {
                parts.push(total);
                total = parts.swap_remove(self.rng.usize(..parts.len()));
            }
        }
        Ok(total)
    }

    fn moves(&mut self) -> Result<(), Error> {
        let (ranks, chunks) = (self.shape.ranks(), self.shape.chunks());
        let gathers = self.shape.collective() == Collective::AllGather;
        let mut deliveries = Vec::new();
        for rank in 0..ranks {
            for share in 0..self.shape.input_shares() {
                for (start, count) in self.runs() {
                    let mut run =
                        Held { rank, buffer: Buffer::Input, start: share * chunks + start, count };
                    // In place, an all-to-all's deliveries overwrite inputs.
                    if (!gathers && self.shape.in_place()) || self.rng.u8(..4) == 0 {
                        run = self.relocate(run, None)?;
                    }
                    let receivers = if gathers { (0..ranks).collect() } else { vec![share] };
                    deliveries.push((run, receivers, rank * chunks + start));
                }
            }
        }
        self.rng.shuffle(&mut deliveries);
        deliveries
            .into_iter()
            .try_for_each(|(run, receivers, start)| self.deliver(run, receivers, start))
    }

    /// Spreads `value` along a random tree to the receivers' outputs at `start`.
    fn deliver(
        &mut self,
        value: Held,
        mut receivers: Vec<usize>,
        start: usize,
    ) -> Result<(), Error> {
        self.rng.shuffle(&mut receivers);
        let mut holders = vec![value];
        for rank in receivers {
            let (from, to) = (
                holders[self.rng.usize(..holders.len())],
                Held { rank, buffer: Buffer::Output, start, ..value },
            );
            if from.count > 1 && self.rng.bool() {
                for at in 0..from.count {
                    let one = |run: Held| Held { start: run.start + at, count: 1, ..run };
                    self.copy(one(from), one(to))?;
                }
            } else {
                self.copy(from, to)?;
            }
            holders.push(to);
        }
        self.release(value);
        Ok(())
    }

    /// Moves `value` to free scratch, on `rank` or on any.
    fn relocate(&mut self, value: Held, rank: Option<usize>) -> Result<Held, Error> {
        let rank = rank.unwrap_or_else(|| self.rng.usize(..self.shape.ranks()));
        let held = &mut self.scratch[rank];
        let is_free = |start: &usize| !held.iter().skip(*start).take(value.count).any(|&held| held);
        let start = (self.rng.usize(..2)..).find(is_free).unwrap_or(held.len());
        held.resize(held.len().max(start + value.count), false);
        held[start..start + value.count].fill(true);
        let moved = Held { rank, buffer: Buffer::Scratch, start, ..value };
        self.copy(value, moved)?;
        self.release(value);
        Ok(moved)
    }

    fn release(&mut self, value: Held) {
        if value.buffer == Buffer::Scratch {
            self.scratch[value.rank][value.start..value.start + value.count].fill(false);
        }
    }

    fn copy(&mut self, from: Held, to: Held) -> Result<(), Error> {
        let (src, dst) = (self.handle(from)?, self.handle(to)?);
        self.recorder.copy(src, dst, Site::Unknown).map(drop)
    }

    fn handle(&mut self, Held { rank, buffer, start, count }: Held) -> Result<Chunk, Error> {
        self.recorder.chunk(buffer, rank, start, Some(start + count), Site::Unknown)
    }
}
