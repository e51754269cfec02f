//! Runs a direct form on symbols. If no two conflicting accesses are unordered in this run, every
//! run gives the same values.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Fault, require};
use crate::Lowering;
use crate::finding::FindingKind::{Deadlock, Race, Result as Wrong, Structure, Uninit};
use crate::finding::Origin;
use crate::ir::direct::{Cell, DirectDraft, Memory, Pass, PassSource};
use crate::ir::rounding::Encoding;
use crate::ir::{Buffer, Rank};
use crate::verify::symbols::{Symbols, Value};

/// A rank, and how many signals' worth of its call it had done: 1 at entry, and then one for each stage.
pub(super) type Time = (Rank, u32);
/// By rank: the latest time that is known to be over.
type Clock = Vec<u32>;

#[derive(Clone)]
struct Contents {
    value: Value,
    /// Which of its limbs this is, or 0.
    limb: usize,
    place: u32,
    /// The ranks that the value has been through. Only followed for packets.
    hands: Rc<BTreeSet<Rank>>,
}

#[derive(Default)]
struct History {
    written: Option<(Contents, Time)>,
    reads_since: Vec<Time>,
}

struct Runner {
    clock: Clock,
    /// The clock that it had at each of its times so far, which a signal carries.
    past: Vec<Clock>,
    /// How many passes of its current stage it has done.
    passes_done: usize,
    /// The last time at which each rank touched its memory.
    visits: Clock,
    /// Whose hands the values that it has read have been through, however small the call.
    heard: BTreeSet<Rank>,
}

struct Run<'a> {
    form: &'a DirectDraft,
    symbols: &'a mut Symbols,
    cells: FxHashMap<Cell, History>,
    runners: Vec<Runner>,
    claims: Vec<Claim>,
    watch: &'a mut dyn FnMut(&Pass, Time, &[u32]),
}

/// How a rank takes a value to be held; `None` in the middle of a pass.
pub(super) type Claim = (Rank, Value, Option<Encoding>);

pub(super) struct Ending {
    /// What every cell that is written holds.
    pub(super) held: FxHashMap<Cell, Value>,
    pub(super) claims: Vec<Claim>,
}

/// `watch` sees each pass with its rank's clock.
pub(super) fn run(
    form: &DirectDraft,
    symbols: &mut Symbols,
    watch: &mut dyn FnMut(&Pass, Time, &[u32]),
) -> Result<Ending, Fault> {
    let runners = form.shape.all_ranks().map(|rank| Runner::entered(form, rank)).collect();
    let mut run =
        Run { form, symbols, cells: FxHashMap::default(), runners, claims: Vec::new(), watch };
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for rank in form.shape.all_ranks() {
            while run.try_next_pass(rank)? {
                has_moved = true;
            }
        }
    }
    for (rank, part) in form.shape.all_ranks().zip(&form.ranks) {
        let stage = run.runners[rank.index()].past.len() - 1;
        require(
            stage == part.stages.len(),
            Deadlock,
            format_args!("rank {rank} is stuck in stage {stage}"),
        )?;
    }
    form.shape.all_ranks().try_for_each(|rank| match form.lowering {
        Lowering::Direct => run.check_exit(rank),
        Lowering::Packets => run.check_credits(rank),
        Lowering::Fifo => Err(Fault(Structure, "FIFOs have no direct form".into())),
    })?;
    let written = |(cell, history): (Cell, History)| Some((cell, history.written?.0.value));
    Ok(Ending { held: run.cells.into_iter().filter_map(written).collect(), claims: run.claims })
}

/// What `cell` holds at its rank's entry.
pub(super) fn initial(form: &DirectDraft, symbols: &Symbols, cell: Cell) -> Value {
    let (shape, rank) = (form.shape, cell.rank);
    let first = shape.unalias(rank, Buffer::Input.at(0));
    let is_input = |&chunk: &u32| {
        cell.memory == first.buffer.into()
            && shape.has_input(rank)
            && (chunk as usize) < shape.input_chunks()
    };
    let chunk = cell.index.checked_sub(first.index).filter(is_input);
    chunk.map_or(Value::UNWRITTEN, |chunk| symbols.input(Origin { rank, chunk }))
}

fn join(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(own, &other)| *own = other.max(*own));
}

impl Runner {
    /// An entry signal comes before the entry's waits, so it carries nothing else.
    fn entered(form: &DirectDraft, rank: Rank) -> Self {
        let mut clock = vec![0; form.ranks.len()];
        let visits = clock.clone();
        clock[rank.index()] = 1;
        let past = vec![clock.clone()];
        form.ranks[rank.index()].entry.waits.iter().for_each(|peer| clock[peer.index()] = 1);
        Self { clock, past, passes_done: 0, visits, heard: BTreeSet::new() }
    }
}

impl Run<'_> {
    fn try_next_pass(&mut self, rank: Rank) -> Result<bool, Fault> {
        let Runner { ref past, passes_done, .. } = self.runners[rank.index()];
        let Some(stage) = self.form.ranks[rank.index()].stages.get(past.len() - 1) else {
            return Ok(false);
        };
        let (now, pass) = (past.len() as u32 + 1, &stage.passes[passes_done]);
        if passes_done == 0 {
            let mut clock = self.runners[rank.index()].clock.clone();
            for end in &stage.waits {
                let signal = self.runners[end.rank.index()].past.get(end.stage as usize + 1);
                let Some(carried) = signal else { return Ok(false) };
                join(&mut clock, carried);
            }
            clock[rank.index()] = now;
            self.runners[rank.index()].clock = clock;
        }
        let is_unsent =
            |cell: Cell| cell.memory == Memory::Packets && !self.cells.contains_key(&cell);
        if pass.sources.iter().any(|source| is_unsent(source.cell)) {
            return Ok(false);
        }
        self.apply(pass, (rank, now))?;
        let runner = &mut self.runners[rank.index()];
        (self.watch)(pass, (rank, now), &runner.clock);
        runner.passes_done = (passes_done + 1) % stage.passes.len();
        if runner.passes_done == 0 {
            runner.past.push(runner.clock.clone());
        }
        Ok(true)
    }

    fn apply(&mut self, pass: &Pass, now @ (rank, _): Time) -> Result<(), Fault> {
        let (mut sum, mut hands) = (None, BTreeSet::from([rank]));
        let mut sources = &pass.sources[..];
        while let Some(&PassSource { encoding, .. }) = sources.first() {
            let (limbs, rest) = sources.split_at(encoding.limbs().clamp(1, sources.len()));
            let mut read = |(limb, source)| self.read(pass, source, limb, now, &mut hands);
            let values: Vec<_> =
                limbs.iter().enumerate().map(&mut read).collect::<Result<_, _>>()?;
            require(
                values == vec![values[0]; encoding.limbs()]
                    && limbs.iter().all(|limb| limb.encoding == encoding),
                Wrong,
                format_args!("rank {rank} does not read all the limbs of {}", limbs[0].cell),
            )?;
            self.claims.push((rank, values[0], Some(encoding)));
            let total = sum.map_or(values[0], |left| self.symbols.add(left, values[0]));
            if sum.is_some() && !rest.is_empty() {
                self.claims.push((rank, total, None));
            }
            (sum, sources) = (Some(total), rest);
        }
        let value = sum.unwrap_or(Value::SPOILED);
        self.claims.push((rank, value, Some(pass.result)));
        if pass.place == 0 {
            self.runners[rank.index()].heard.extend(&hands);
        }
        let hands = Rc::new(hands);
        for (&cell, limb) in pass.destinations.iter().zip((0..pass.result.limbs()).cycle()) {
            let contents = Contents { value, limb, place: pass.place, hands: hands.clone() };
            *self.touch(cell, now, true)? =
                History { written: Some((contents, now)), reads_since: Vec::new() };
        }
        Ok(())
    }

    /// The value of which `source` is the `limb`th limb. Adds those that it has been through to `hands`.
    fn read(
        &mut self,
        pass: &Pass,
        &PassSource { cell, raw, .. }: &PassSource,
        limb: usize,
        now @ (rank, _): Time,
        hands: &mut BTreeSet<Rank>,
    ) -> Result<Value, Fault> {
        let written = self.touch(cell, now, false)?.written.clone().map(|(contents, _)| contents);
        let value =
            written.as_ref().map_or_else(|| initial(self.form, self.symbols, cell), |it| it.value);
        require(value != Value::UNWRITTEN, Uninit, format_args!("rank {rank} reads {cell}"))?;
        require(
            raw == (self.form.shape.collective().reduces() && written.is_none())
                && written.as_ref().map_or(0, |it| it.limb) == limb
                && (written.iter().all(|it| it.place == pass.place) || !self.form.keeps_places),
            Wrong,
            format_args!("rank {rank} would scale or cut {cell} wrongly"),
        )?;
        if self.form.lowering == Lowering::Packets {
            hands.extend(written.iter().flat_map(|contents| &*contents.hands));
        }
        Ok(value)
    }

    /// Checks that this access follows its owner's entry, and every access that it conflicts with.
    fn touch(&mut self, cell: Cell, now: Time, writes: bool) -> Result<&mut History, Fault> {
        let (rank, history) = (now.0, self.cells.entry(cell).or_default());
        if cell.memory == Memory::Packets {
            let is_first = !writes || history.written.is_none();
            require(is_first, Race, format_args!("{cell} is written twice"))?;
            history.reads_since.push(now);
            return Ok(history);
        }
        let clock = &self.runners[rank.index()].clock;
        let reads = history.reads_since.iter().filter(|_| writes);
        let mut earlier = reads.chain(history.written.as_ref().map(|(_, time)| time));
        if let Some((other, _)) = earlier.find(|(other, time)| clock[other.index()] < *time) {
            return Err(Fault(Race, format!("ranks {other} and {rank} race on {cell}")));
        }
        require(
            clock[cell.rank.index()] >= 1,
            Race,
            format_args!("rank {rank} may touch {cell} while its owner is in the last call"),
        )?;
        history.reads_since.push(now);
        self.runners[cell.rank.index()].visits[rank.index()] = now.1;
        Ok(history)
    }

    fn check_exit(&self, rank: Rank) -> Result<(), Fault> {
        let Runner { clock, visits, .. } = &self.runners[rank.index()];
        let mut clock = clock.clone();
        for peer in &self.form.ranks[rank.index()].exit.waits {
            join(&mut clock, &self.runners[peer.index()].clock);
        }
        let Some(late) = (0..clock.len()).find(|&peer| clock[peer] < visits[peer]) else {
            return Ok(());
        };
        Err(Fault(Race, format!("rank {late} may touch rank {rank}'s memory after its call")))
    }

    /// The call after next uses the same slots. By then the sender must know that their owner has
    /// entered the next, and so is done with this one.
    fn check_credits(&self, rank: Rank) -> Result<(), Fault> {
        let (part, heard) = (&self.form.ranks[rank.index()], &self.runners[rank.index()].heard);
        let written = part.passes().flat_map(|pass| &pass.destinations);
        written.filter(|cell| cell.rank != rank).try_for_each(|cell| {
            // Otherwise its owner could be calls ahead when it arrives.
            let is_read = self.cells.get(cell).is_some_and(|it| !it.reads_since.is_empty());
            require(is_read, Race, format_args!("nothing waits for {cell}"))?;
            require(
                heard.contains(&cell.rank) || part.entry.waits.contains(&cell.rank),
                Race,
                format_args!("a later call of rank {rank} may overwrite {cell} before it is read"),
            )
        })
    }
}
