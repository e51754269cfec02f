//! Splits a direct form's passes until each is one of the executor's operations.
//!
//! Such a pass starts from a chunk of its own rank's, and its other sources are either all its own
//! or all peers'. It has at most one destination of its own, which comes first; a sum must have one.
//!
//! The executor's `get` would lift the first rule, but it swaps its two offsets, and one of those
//! includes where the caller's buffer lies in its allocation. So the chunk's owner puts it instead.

use crate::ir::Rank;
use crate::ir::direct::{Cell, DirectDraft, Memory, Pass, PassSource};
use crate::ir::rounding::Encoding;

/// After the first. Twice this many fill a block's list of remote buffers.
const MAX_FURTHER_OPERANDS: usize = 8;

/// The result is yet to be verified.
pub(super) fn fit(form: &DirectDraft) -> DirectDraft {
    let mut scratch = vec![form.scratch_chunks as u32; form.ranks.len()];
    form.rewritten(|rank, pass| {
        let scratch = &mut scratch[rank.index()];
        let mut splitter = Splitter { rank, rest: pass.clone(), scratch, pieces: Vec::new() };
        splitter.gather();
        splitter.scatter();
        splitter.pieces
    })
}

struct Splitter<'a> {
    rank: Rank,
    /// What the pieces so far leave to do.
    rest: Pass,
    /// How many chunks of the rank's scratch are taken.
    scratch: &'a mut u32,
    pieces: Vec<(Rank, Pass)>,
}

impl Splitter<'_> {
    /// Works from the left until one operation can read the sources that remain.
    fn gather(&mut self) {
        let rank = self.rank;
        let is_own = move |source: &PassSource| source.cell.rank == rank;
        // a + b and b + a are the same bits.
        if let [first, second, ..] = &mut self.rest.sources[..]
            && !is_own(first)
            && is_own(second)
        {
            std::mem::swap(first, second);
        }
        while let [first, further @ ..] = &self.rest.sources[..] {
            let alike = further.iter().take_while(|source| is_own(source) == is_own(&further[0]));
            let readable = if is_own(first) { alike.take(MAX_FURTHER_OPERANDS).count() } else { 0 };
            if is_own(first) && readable == further.len() {
                return;
            }
            let (reader, sources) =
                (first.cell.rank, self.rest.sources.drain(..=readable).collect());
            let partial = self.lodging();
            let piece = Pass { sources, destinations: vec![partial], ..self.rest };
            self.pieces.push((reader, piece));
            if self.rest.sources.is_empty() {
                self.rest.destinations.retain(|&cell| cell != partial);
            }
            self.rest
                .sources
                .insert(0, PassSource { cell: partial, raw: false, encoding: Encoding::PLAIN });
        }
    }

    /// Makes the value once, and copies it to the destinations that one operation cannot hold.
    fn scatter(&mut self) {
        let (mut own, mut remote): (Vec<Cell>, Vec<_>) =
            self.rest.destinations.iter().partition(|cell| cell.rank == self.rank);
        while !own.is_empty() || !remote.is_empty() {
            let kept = own.pop().or_else(|| (self.rest.sources.len() > 1).then(|| self.spare()));
            let sent = remote.drain(..remote.len().min(MAX_FURTHER_OPERANDS));
            let destinations = kept.into_iter().chain(sent).collect();
            self.pieces.push((self.rank, Pass { destinations, ..self.rest.clone() }));
            if let Some(cell) = kept {
                self.rest.sources =
                    vec![PassSource { cell, raw: false, encoding: Encoding::PLAIN }];
            }
        }
    }

    /// Where a value can wait: in a destination, unless that is still to be read.
    fn lodging(&mut self) -> Cell {
        let Pass { sources, destinations, .. } = &self.rest;
        let is_free = |cell: &Cell| sources.iter().all(|source| source.cell != *cell);
        let free = destinations.iter().copied().filter(|cell| cell.rank == self.rank).find(is_free);
        free.unwrap_or_else(|| self.spare())
    }

    fn spare(&mut self) -> Cell {
        *self.scratch += 1;
        Cell { rank: self.rank, memory: Memory::Scratch, index: *self.scratch - 1 }
    }
}
