//! Cuts chunks where groups of blocks do, so that every move does whole pieces.
//!
//! Only the order of the cuts matters to a proof. It is the same at every size if all groups are of
//! one size and share single chunks. Otherwise each order that some size gives is proved by itself.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::limits::{Budget, MAX_ACCESSES, MAX_ALL_ACCESSES, MAX_CHUNKS, at_most};
use super::program::Layout;
use super::report::{Move, Report};
use crate::Error;

/// Where slice `nth` of `of` starts, in a run of `count` chunks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Cut {
    count: u32,
    nth: u32,
    of: u32,
}

pub(super) struct Cutting {
    /// In each chunk.
    pub(super) pieces: u32,
    /// The pieces before this one hold data at every size.
    pub(super) sure_pieces: u32,
    /// Set if it is for some sizes only, to the least of them in a chunk.
    pub(super) chunk_bytes: Option<u64>,
    /// Counted from the start of the run.
    firsts: FxHashMap<Cut, u32>,
}

/// At least one.
pub(super) fn cuttings(
    layout: &Layout,
    report: &Report,
    budget: &mut Budget,
) -> Result<Vec<Cutting>, Error> {
    let moves = || report.operations.iter().flat_map(|op| &op.moves);
    let cuts = Vec::from_iter(BTreeSet::from_iter(moves().filter_map(Cut::ends).flatten()));
    let [least, most] = layout.chunk_bytes.map(|bytes| (bytes / layout.alignment).max(1));
    let chunks: usize = report.cells.iter().map(|[.., packets]| packets.end).sum();
    let (mut all, mut total) = (Vec::new(), 0);
    let mut admit = |cutting: Cutting| {
        let accesses = moves().map(|it| (it.from.len() + it.to.len()) * cutting.span(it).len());
        let (accesses, cells) = (accesses.sum(), chunks * cutting.pieces as usize);
        total += accesses + cells + report.operations.len();
        all.push(cutting);
        at_most("reads and writes of chunks", accesses, MAX_ACCESSES)?;
        at_most("chunks", cells, MAX_CHUNKS)?;
        at_most("reads and writes of chunks at all its sizes", total, MAX_ALL_ACCESSES)
    };

    let widest = cuts.iter().map(|cut| cut.of).max().unwrap_or(1);
    if cuts.iter().all(|cut| (cut.count, cut.of) == (1, widest)) {
        at_most("chunks", chunks.max(1) * widest as usize, MAX_CHUNKS)?;
        let firsts = cuts.iter().map(|&cut| (cut, cut.nth)).collect();
        let sure_pieces = least.min(widest.into()) as u32;
        admit(Cutting { pieces: widest, sure_pieces, chunk_bytes: None, firsts })?;
        return Ok(all);
    }

    // A cut is less than `of / 4` words past its exact fraction. So once chunks are this long, cuts
    // at different fractions keep their order, and that of the others goes by the remainders.
    let settled = least.max(u64::from(widest).saturating_pow(3) / 4 + 1);
    let period = cuts.iter().fold(1, |period, cut| least_common_multiple(period, cut.of.into()));
    let last = most.min(settled.saturating_add(period)).max(least);
    budget.spend(((last - least + 1) as usize).saturating_mul(8 * cuts.len()))?;
    let mut seen = HashSet::new();
    for words in least..=last {
        let offsets = Vec::from_iter(cuts.iter().map(|cut| cut.offset(words)));
        let mut within = Vec::from_iter(offsets.iter().map(|offset| offset % words).chain([0]));
        within.sort_unstable();
        within.dedup();
        let pieces = within.len() as u32;
        at_most("chunks", chunks * within.len(), MAX_CHUNKS)?;
        let first = |offset: &u64| {
            (offset / words) as u32 * pieces
                + within.partition_point(|&it| it < offset % words) as u32
        };
        let firsts = Vec::from_iter(offsets.iter().map(first));
        if seen.insert((pieces, firsts.clone())) {
            let firsts = cuts.iter().copied().zip(firsts).collect();
            let chunk_bytes = Some(words * layout.alignment);
            admit(Cutting { pieces, sure_pieces: pieces, chunk_bytes, firsts })?;
        }
    }
    Ok(all)
}

impl Cut {
    fn ends(it: &Move) -> Option<[Self; 2]> {
        let (nth, of) = it.slice?;
        Some([nth, nth + 1].map(|nth| Self { count: it.count, nth, of }))
    }

    /// In words, as the loader has it: the first slices each take one of those left over.
    fn offset(self, chunk_words: u64) -> u64 {
        let (words, nth, of) =
            (chunk_words * u64::from(self.count), u64::from(self.nth), u64::from(self.of));
        nth * (words / of) + nth.min(words % of)
    }
}

impl Cutting {
    /// The pieces that a move does, counted from the start of its runs.
    pub(super) fn span(&self, it: &Move) -> Range<u32> {
        match Cut::ends(it) {
            Some([start, end]) => self.firsts[&start]..self.firsts[&end],
            None => 0..it.count * self.pieces,
        }
    }

    /// For each of those, its chunk's position in the runs and its own in that chunk.
    pub(super) fn of(&self, it: &Move) -> impl DoubleEndedIterator<Item = (u32, u32)> + use<> {
        let pieces = self.pieces;
        self.span(it).map(move |nth| (nth / pieces, nth % pieces))
    }
}

fn least_common_multiple(a: u64, b: u64) -> u64 {
    let (mut divisor, mut rest) = (a, b);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).saturating_mul(b)
}
