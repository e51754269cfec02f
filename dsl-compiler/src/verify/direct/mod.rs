//! Judges a direct form against the plan that it came from. It shares no logic with the derivation.
//!
//! 1. [`structure`] checks each pass alone, and that signals and waits meet one to one.
//! 2. [`run`] runs the form on symbols, with a vector clock for each rank. It finds deadlocks, races
//!    and any touch of a rank's memory outside that rank's own call, which is what lets calls of any
//!    two forms follow each other. Packets need credits instead.
//! 3. Every promised output must then be what the plan leaves there, reduced in the same order
//!    and rounded in the same places.
//!
//! One tile is proved. Others repeat the stages on disjoint elements, between the same handshakes.

mod run;
mod structure;

use std::fmt;

use super::in_place::Aliases;
use super::rounding::encoder;
use super::symbols::{Symbols, Value};
use super::values;
use crate::finding::FindingKind;
use crate::ir::direct::{Cell, DirectDraft, Memory};
use crate::ir::rounding::Precision;
use crate::ir::{Buffer, Draft};
use crate::{Error, ErrorKind};

/// A direct form that is proved to do what its plan does. Only the verifier makes one.
#[derive(Debug)]
pub struct Direct {
    form: DirectDraft,
    most_stages: usize,
}

impl Direct {
    /// Whether no rank writes the memory of another.
    pub(crate) fn only_reads_peers(&self) -> bool {
        self.shape.all_ranks().zip(&self.ranks).all(|(rank, part)| {
            part.passes().flat_map(|pass| &pass.destinations).all(|cell| cell.rank == rank)
        })
    }

    /// Whether this out-of-place form keeps the rule of [`in_place`](super::in_place). A thread has
    /// the same items in all its rank's passes, so those are in order.
    pub(crate) fn tolerates_in_place(&self) -> bool {
        let chunk = |Cell { rank, memory, index }| match memory {
            Memory::Input => Some((rank, Buffer::Input.at(index))),
            Memory::Output => Some((rank, Buffer::Output.at(index))),
            Memory::Scratch | Memory::Packets => None,
        };
        let (mut aliases, mut is_tolerant) = (Aliases::new(self.shape), true);
        let outcome = run::run(self, &mut Symbols::new(self.shape), &mut |pass, now, clock| {
            let is_over = |&(rank, time): &run::Time| clock[rank.index()] >= time;
            for read in pass.sources.iter().filter_map(|source| chunk(source.cell)) {
                is_tolerant &= aliases.allows_read(read, now, is_over);
            }
            let copied = chunk(pass.sources[0].cell).filter(|_| pass.sources.len() == 1);
            for written @ (owner, slot) in pass.destinations.iter().copied().filter_map(chunk) {
                let is_idle = copied.is_some_and(|(rank, source)| {
                    rank == owner && aliases.is_idle_copy(rank, source, slot)
                });
                is_tolerant &= aliases.allows_write(written, is_idle, now, is_over);
            }
        });
        outcome.is_ok() && is_tolerant
    }

    /// The number of stages of the rank that has most.
    pub fn most_stages(&self) -> usize {
        self.most_stages
    }
}

impl std::ops::Deref for Direct {
    type Target = DirectDraft;

    fn deref(&self) -> &DirectDraft {
        &self.form
    }
}

#[derive(Debug)]
struct Fault(FindingKind, String);

fn require(holds: bool, kind: FindingKind, otherwise: fmt::Arguments<'_>) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault(kind, otherwise.to_string())) }
}

/// `plan` must have been verified. A fault is then the derivation's, and never its author's.
pub(crate) fn verify_direct(
    plan: &Draft,
    precision: Precision,
    form: DirectDraft,
) -> Result<Direct, Error> {
    let most_stages = form.ranks.iter().map(|rank| rank.stages.len()).max().unwrap_or(0);
    check(plan, precision, &form).map(|()| Direct { form, most_stages }).map_err(
        |Fault(kind, message)| {
            let message =
                format!("the direct form of `{}` is faulty ({kind}): {message}", plan.name);
            Error::new(ErrorKind::Internal, message)
        },
    )
}

fn check(plan: &Draft, precision: Precision, form: &DirectDraft) -> Result<(), Fault> {
    let (shape, mut outcome) = (plan.shape, values::outcome(plan, |_| ()));
    let outputs = Vec::from_iter(outcome.results.iter().map(|&(rank, chunk, value)| {
        let slot = shape.unalias(rank, Buffer::Output.at(chunk));
        (Cell { rank, memory: slot.buffer.into(), index: slot.index }, value)
    }));
    structure::check(plan, form, &outputs.iter().map(|&(cell, _)| cell).collect())?;

    let run::Ending { held, claims } = run::run(form, &mut outcome.symbols, &mut |_, _, _| ())?;
    let (symbols, encode) = (&outcome.symbols, encoder(&outcome, shape.ranks(), precision));
    for (rank, value, claimed) in claims {
        require(
            encode(value) == claimed.unwrap_or(precision.unrounded()),
            FindingKind::Result,
            format_args!("rank {rank} would round or divide a sum where the plan does not"),
        )?;
    }
    let same_bits = symbols.same_bits();
    let canonical = |value| if value == Value::UNWRITTEN { value } else { same_bits(value) };
    for (cell, wanted) in outputs {
        let written = held.get(&cell).copied();
        let value = written.unwrap_or_else(|| run::initial(form, symbols, cell));
        require(
            canonical(value) == canonical(wanted),
            FindingKind::Result,
            format_args!(
                "{cell} is not what the plan leaves there, or is reduced in another order"
            ),
        )?;
        require(
            written.is_some() || !shape.collective().reduces(),
            FindingKind::Result,
            format_args!("{cell} would miss a pre-multiplication"),
        )?;
    }
    Ok(())
}
