//! Random collectives that are correct by construction, random edits of them, and a plain
//! interpreter that says whether an edited one still is.

mod interpreter;
mod writer;

use fastrand::Rng;
use ringsmith::internal::{Buffer, Recorder, Setup, Site};
use ringsmith::{Chunk, Collective, Error, Operator, Plan, Protocol};

pub use interpreter::Verdict;

/// Compiles the program that `seed` stands for, on at most four ranks.
pub fn plan(seed: u64, protocol: Protocol) -> Result<Plan, Error> {
    RandomProgram::new(seed, 4).compile()?.with_protocol(protocol)
}

/// An operator that `plan` can run with; where it may, often one that scales.
pub fn operator(plan: &Plan, seed: u64) -> Operator {
    let operators = match plan.collective() {
        Collective::Custom => [Operator::Sum, Operator::Max, Operator::Prod],
        _ => [Operator::Sum, Operator::Avg, Operator::PreMulSum],
    };
    operators[seed as usize % 3]
}

/// A program as data.
#[derive(Clone, Debug)]
pub struct RandomProgram {
    setup: Setup,
    /// For a custom collective: an output share and its input shares, each as (rank, position).
    requirements: Vec<(Share, Vec<Share>)>,
    operations: Vec<Operation>,
}

type Share = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Space {
    Input,
    Output,
    Scratch,
    NamedScratch,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    rank: usize,
    space: Space,
    start: usize,
}

#[derive(Clone, Copy, Debug)]
struct Operation {
    src: Place,
    dst: Place,
    count: usize,
    reduces: bool,
    channel: Option<usize>,
    /// Whether its source and its destination name a block.
    blocks: [bool; 2],
    instances: usize,
}

impl RandomProgram {
    /// Any collective, with mixed counts, free indices, detours through other ranks, reused scratch
    /// and one to four instances. Some have hints, instances for a part, or a block budget.
    pub fn new(seed: u64, most_ranks: usize) -> Self {
        writer::write(seed, most_ranks)
    }

    /// Changes one thing about one operation, which usually makes the program wrong.
    pub fn edit(&mut self, rng: &mut Rng) {
        let Some(at) = rng.choice(0..self.operations.len()) else { return };
        let other = rng.usize(..self.operations.len());
        let operation = &mut self.operations[at];
        let nudge = |value: usize, rng: &mut Rng| {
            if value > 0 && rng.bool() { value - 1 } else { value + 1 }
        };
        let place = if rng.bool() { &mut operation.src } else { &mut operation.dst };
        match rng.u8(..9) {
            0 => place.rank = nudge(place.rank, rng),
            1 => place.start = nudge(place.start, rng),
            2 => place.space = [Space::Input, Space::Output, Space::Scratch][rng.usize(..3)],
            3 => operation.count = nudge(operation.count, rng),
            4 => operation.reduces ^= true,
            5 => std::mem::swap(&mut operation.src, &mut operation.dst),
            6 => drop(self.operations.remove(at)),
            7 => self.operations.insert(other, self.operations[at]),
            _ => self.operations.swap(at, other),
        }
    }

    /// What running it one operation at a time shows.
    pub fn interpret(&self) -> Verdict {
        interpreter::run(self)
    }

    /// The block budget that it asks for.
    pub fn max_blocks(&self) -> Option<usize> {
        self.setup.max_blocks
    }

    /// Records, compiles and verifies it.
    pub fn compile(&self) -> Result<Plan, Error> {
        let mut recorder = Recorder::new(self.setup.clone());
        let chunks = self.setup.shape.chunks();
        for (output, inputs) in &self.requirements {
            let mut share = |space, &(rank, index): &Share| {
                handle(&mut recorder, Place { rank, space, start: index * chunks }, chunks)
            };
            let inputs = inputs.iter().map(|input| share(Space::Input, input));
            let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
            let output = share(Space::Output, output)?;
            recorder.require(output, &inputs, Site::Unknown)?;
        }
        self.operations.iter().try_for_each(|operation| operation.record(&mut recorder))?;
        recorder.compile()
    }

    /// Every output share that must hold something, and its input shares.
    fn promises(&self) -> Vec<(Share, Vec<Share>)> {
        use Collective::*;
        let shape = self.setup.shape;
        let (ranks, root) = (0..shape.ranks(), shape.root().index());
        let of_all = |share| Vec::from_iter(ranks.clone().map(|rank| (rank, share)));
        let pairs = ranks.clone().flat_map(|rank| ranks.clone().map(move |peer| (rank, peer)));
        match shape.collective() {
            AllReduce => ranks.clone().map(|rank| ((rank, 0), of_all(0))).collect(),
            ReduceScatter => ranks.clone().map(|rank| ((rank, 0), of_all(rank))).collect(),
            Reduce => vec![((root, 0), of_all(0))],
            AllGather => pairs.map(|(rank, peer)| ((rank, peer), vec![(peer, 0)])).collect(),
            AllToAll => pairs.map(|(rank, peer)| ((rank, peer), vec![(peer, rank)])).collect(),
            Gather => ranks.map(|peer| ((root, peer), vec![(peer, 0)])).collect(),
            Broadcast => ranks.map(|rank| ((rank, 0), vec![(root, 0)])).collect(),
            Scatter => ranks.map(|rank| ((rank, 0), vec![(root, rank)])).collect(),
            _ => self.requirements.clone(),
        }
    }
}

impl Operation {
    fn record(&self, recorder: &mut Recorder) -> Result<(), Error> {
        let site = Site::Unknown;
        let mut side = |place: Place, peer: Place, names_block: bool| {
            let mut chunk = handle(recorder, place, self.count)?;
            if let Some(channel) = self.channel {
                chunk = chunk.try_on_channel(channel, site)?;
            }
            // A block for each peer and channel is a hint that can always be obeyed.
            let block = 4 * peer.rank + self.channel.map_or(0, |channel| channel + 1);
            if names_block { chunk.try_in_block(block, site) } else { Ok(chunk) }
        };
        let src = side(self.src, self.dst, self.blocks[0])?;
        let dst = side(self.dst, self.src, self.blocks[1])?;
        let outer = recorder.enter_instances(self.instances, site)?;
        if self.reduces { recorder.reduce(dst, src, site) } else { recorder.copy(src, dst, site) }?;
        recorder.leave(outer);
        Ok(())
    }
}

fn handle(recorder: &mut Recorder, place: Place, count: usize) -> Result<Chunk, Error> {
    let (Place { rank, space, start }, site) = (place, Site::Unknown);
    let end = Some(start + count);
    match space {
        Space::Input => recorder.chunk(Buffer::Input, rank, start, end, site),
        Space::Output => recorder.chunk(Buffer::Output, rank, start, end, site),
        Space::Scratch => recorder.chunk(Buffer::Scratch, rank, start, end, site),
        Space::NamedScratch => recorder.named_scratch("other", rank, start, end, site),
    }
}
