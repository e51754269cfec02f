//! Runs a direct form on symbols. If no two conflicting accesses are unordered in this run, every
//! run gives the same values.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Fault, require};
use crate::Lowering;
use crate::finding::FindingKind::{Deadlock, Race, Result as Wrong, Structure, Uninit};
use crate::finding::Origin;
use crate::ir::direct::{Cell, DirectDraft, Memory, Pass};
use crate::ir::{Buffer, Rank};
use crate::verify::symbols::{Symbols, Value};

/// A rank, and how many signals' worth of its call it had done: 1 at entry, and then one for each stage.
pub(super) type Time = (Rank, u32);
/// By rank: the latest time that is known to be over.
type Clock = Vec<u32>;

#[derive(Clone)]
struct Contents {
    value: Value,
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
    watch: &'a mut dyn FnMut(&Pass, Time, &[u32]),
}

/// What every cell that is written holds in the end. `watch` sees each pass with its rank's clock.
pub(super) fn run(
    form: &DirectDraft,
    symbols: &mut Symbols,
    watch: &mut dyn FnMut(&Pass, Time, &[u32]),
) -> Result<FxHashMap<Cell, Value>, Fault> {
    let runners = form.shape.all_ranks().map(|rank| Runner::entered(form, rank)).collect();
    let mut run = Run { form, symbols, cells: FxHashMap::default(), runners, watch };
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
    Ok(run.cells.into_iter().filter_map(written).collect())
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
        let (shape, scales) = (self.form.shape, self.form.shape.collective().reduces());
        let (mut sum, mut hands) = (None, BTreeSet::from([rank]));
        for source in &pass.sources {
            let cell = source.cell;
            let written = self.touch(cell, now, false)?.written.clone();
            let value = match &written {
                Some((contents, _)) => contents.value,
                None => initial(self.form, self.symbols, cell),
            };
            require(value != Value::UNWRITTEN, Uninit, format_args!("rank {rank} reads {cell}"))?;
            let is_in_place = |(contents, _): &(Contents, _)| contents.place == pass.place;
            require(
                source.raw == (scales && written.is_none())
                    && (written.iter().all(is_in_place) || !self.form.keeps_places),
                Wrong,
                format_args!("rank {rank} would scale or cut {cell} wrongly"),
            )?;
            if self.form.lowering == Lowering::Packets {
                hands.extend(written.iter().flat_map(|(contents, _)| &*contents.hands));
            }
            sum = Some(sum.map_or(value, |left| self.symbols.add(left, value)));
        }
        let value = sum.unwrap_or(Value::SPOILED);
        let is_finished = self.symbols.contributions(value) as usize == shape.ranks();
        require(
            pass.completes == (scales && pass.sources.len() > 1 && is_finished),
            Wrong,
            format_args!("rank {rank} would divide an average in the wrong pass"),
        )?;
        if pass.place == 0 {
            self.runners[rank.index()].heard.extend(&hands);
        }
        let contents = Contents { value, place: pass.place, hands: Rc::new(hands) };
        for &cell in &pass.destinations {
            *self.touch(cell, now, true)? =
                History { written: Some((contents.clone(), now)), reads_since: Vec::new() };
        }
        Ok(())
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
