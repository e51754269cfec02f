//! Writes programs that are correct by construction, and as irregular as the language allows.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use ringsmith::Collective;
use ringsmith::internal::{Setup, Shape};

use super::{Operation, Place, RandomProgram, Share, Space};

/// Chunks whose value is still needed.
#[derive(Clone, Copy)]
struct Held {
    place: Place,
    count: usize,
}

/// The hints that a program may use.
#[derive(Clone, Copy, Default)]
struct Style {
    channels: bool,
    blocks: bool,
    partial_instances: bool,
}

struct Writer {
    rng: Rng,
    style: Style,
    /// Whether inputs may be overwritten, because each has one use.
    consumes_inputs: bool,
    program: RandomProgram,
    /// Which scratch chunks are held.
    scratch: HashMap<(usize, Space), Vec<bool>>,
}

pub(super) fn write(seed: u64, most_ranks: usize) -> RandomProgram {
    let mut rng = Rng::with_seed(seed);
    let shape = shape(&mut rng, most_ranks);
    let mut setup =
        Setup { instances: rng.usize(1..=4), ..Setup::new(&format!("random_{seed}"), shape) };
    let mut style = Style::default();
    match rng.u8(..4) {
        0 => {
            style =
                Style { channels: rng.bool(), blocks: rng.bool(), partial_instances: rng.bool() }
        }
        // A block for each peer is always enough.
        1 => setup.max_blocks = Some((shape.ranks() - 1).max(1) * setup.instances + rng.usize(..3)),
        _ => {}
    }
    let is_custom = shape.collective() == Collective::Custom;
    let requirements = if is_custom { requirements(&mut rng, shape) } else { Vec::new() };
    let program = RandomProgram { setup, requirements, operations: Vec::new() };

    // Outputs that must be equal are usually made once, and sometimes each on its own.
    let apart = shape.collective() == Collective::AllReduce && rng.u8(..4) == 0;
    let mut results = BTreeMap::<_, Vec<Share>>::new();
    for (output, inputs) in program.promises() {
        results.entry((inputs, apart && rng.bool())).or_default().push(output);
    }
    let shares_inputs = apart || is_custom;
    let consumes_inputs = shape.in_place() && !shares_inputs;
    let mut writer = Writer { rng, style, consumes_inputs, program, scratch: HashMap::new() };
    let overwrites_inputs =
        shape.in_place() && (shares_inputs || shape.collective() == Collective::AllToAll);
    writer.make(
        results.into_iter().map(|((inputs, _), outputs)| (inputs, outputs)),
        overwrites_inputs,
    );
    writer.program
}

fn shape(rng: &mut Rng, most_ranks: usize) -> Shape {
    // Allreduce has the most ways to go wrong.
    let collective = Collective::ALL.get(rng.usize(..Collective::ALL.len() + 3)).copied();
    let collective = collective.unwrap_or(Collective::AllReduce);
    let (ranks, in_place, inputs) = (rng.usize(1..=most_ranks), rng.bool(), rng.usize(1..=3));
    let shape =
        Shape::new(collective, ranks, rng.usize(1..=4), in_place).and_then(
            |shape| match collective {
                Collective::Custom => {
                    shape.with_shares(inputs, if in_place { inputs } else { rng.usize(1..=3) })
                }
                _ if collective.is_rooted() => shape.with_root(rng.usize(..ranks)),
                _ => Ok(shape),
            },
        );
    shape.expect("these sizes are within every limit")
}

fn requirements(rng: &mut Rng, shape: Shape) -> Vec<(Share, Vec<Share>)> {
    let some_of = |rng: &mut Rng, shares: usize, most: usize| {
        let all = (0..shape.ranks()).flat_map(|rank| (0..shares).map(move |share| (rank, share)));
        let (mut all, wanted) = (Vec::from_iter(all), rng.usize(1..=most));
        rng.shuffle(&mut all);
        all.truncate(wanted);
        all.sort_unstable();
        all
    };
    let outputs = some_of(rng, shape.output_shares(), 8).into_iter();
    outputs.map(|output| (output, some_of(rng, shape.input_shares(), 3))).collect()
}

impl Writer {
    /// Computes each result from its input shares, and delivers it to its output shares.
    fn make(
        &mut self,
        results: impl Iterator<Item = (Vec<Share>, Vec<Share>)>,
        overwrites_inputs: bool,
    ) {
        let chunks = self.program.setup.shape.chunks();
        let mut postponed = Vec::new();
        for (inputs, outputs) in results {
            let mut start = 0;
            while start < chunks {
                let count = self.rng.usize(1..=chunks - start);
                let runs = |shares: &[Share], space| {
                    let place = |&(rank, share): &Share| Place {
                        rank,
                        space,
                        start: share * chunks + start,
                    };
                    Vec::from_iter(shares.iter().map(|share| Held { place: place(share), count }))
                };
                let (parts, receivers) =
                    (runs(&inputs, Space::Input), runs(&outputs, Space::Output));
                let mut value = self.sum(parts);
                if (overwrites_inputs && value.place.space == Space::Input) || self.rng.u8(..4) == 0
                {
                    value = self.relocate(value, None);
                }
                if overwrites_inputs || self.rng.bool() {
                    postponed.push((value, receivers));
                } else {
                    self.deliver(value, receivers);
                }
                start += count;
            }
        }
        self.rng.shuffle(&mut postponed);
        postponed.into_iter().for_each(|(value, receivers)| self.deliver(value, receivers));
    }

    fn sum(&mut self, mut parts: Vec<Held>) -> Held {
        let mut total = parts.swap_remove(self.rng.usize(..parts.len()));
        while !parts.is_empty() {
            let mut part = parts.swap_remove(self.rng.usize(..parts.len()));
            if self.rng.bool() {
                part = self.relocate(part, Some(total.place.rank));
            }
            if (total.place.space == Space::Input && !self.consumes_inputs) || self.rng.u8(..4) == 0
            {
                let stays = self.rng.bool().then_some(total.place.rank);
                total = self.relocate(total, stays);
            }
            self.operate(part, total, true);
            self.release(part);
            if self.rng.bool() {
                parts.push(total);
                total = parts.swap_remove(self.rng.usize(..parts.len()));
            }
        }
        total
    }

    /// Spreads `value` along a random tree.
    fn deliver(&mut self, value: Held, mut receivers: Vec<Held>) {
        self.rng.shuffle(&mut receivers);
        let mut holders = vec![value];
        for receiver in receivers {
            let holder = holders[self.rng.usize(..holders.len())];
            self.operate(holder, receiver, false);
            holders.push(receiver);
        }
        self.release(value);
    }

    /// Moves `value` to free scratch, on `rank` or on any.
    fn relocate(&mut self, value: Held, rank: Option<usize>) -> Held {
        let rank = rank.unwrap_or_else(|| self.rng.usize(..self.program.setup.shape.ranks()));
        let space = if self.rng.u8(..4) == 0 { Space::NamedScratch } else { Space::Scratch };
        let held = self.scratch.entry((rank, space)).or_default();
        let is_free = |start: &usize| !held.iter().skip(*start).take(value.count).any(|&held| held);
        let start = (self.rng.usize(..3)..).find(is_free).unwrap_or(held.len());
        held.resize(held.len().max(start + value.count), false);
        held[start..start + value.count].fill(true);
        let moved = Held { place: Place { rank, space, start }, ..value };
        self.operate(value, moved, false);
        self.release(value);
        moved
    }

    fn release(&mut self, Held { place, count }: Held) {
        if let Some(held) = self.scratch.get_mut(&(place.rank, place.space)) {
            held[place.start..place.start + count].fill(false);
        }
    }

    /// As one operation, or in two pieces.
    fn operate(&mut self, src: Held, dst: Held, reduces: bool) {
        let cut = if self.rng.u8(..3) == 0 { self.rng.usize(..src.count) } else { 0 };
        for (offset, count) in
            [(0, cut), (cut, src.count - cut)].into_iter().filter(|piece| piece.1 > 0)
        {
            let [src, dst] =
                [src, dst].map(|held| Place { start: held.place.start + offset, ..held.place });
            let (Style { channels, blocks, partial_instances }, rng) = (self.style, &mut self.rng);
            self.program.operations.push(Operation {
                src,
                dst,
                count,
                reduces,
                channel: (channels && rng.bool()).then(|| rng.usize(..3)),
                blocks: [(); 2].map(|()| blocks && rng.bool()),
                instances: if partial_instances && rng.u8(..3) == 0 { rng.usize(2..=3) } else { 1 },
            });
        }
    }
}
