//! Gives a plan's unrounded sums somewhere to be.
//!
//! They do not fit the chunks that the plan names, so each such chunk gets a *shadow* in scratch. A
//! shadow is touched only when its chunk would have been, so the plan's proof of order covers it.

use std::collections::BTreeMap;

use ringsmith_kernels::abi::MAX_READS;

use super::{Executable, ExecutableBlock, Instruction, Operand};
use crate::ir::Buffer;
use crate::ir::rounding::{Encoding, Precision};
use crate::verify::{Encodings, FoldEncoding};

/// Puts the encodings into one block's instructions.
pub(super) struct Widener<'a> {
    encodings: &'a Encodings,
    /// How many scratch chunks the block's rank has.
    scratch: &'a mut u32,
    /// The block's own scratch chunk, for a sum in the middle of a step.
    spill: Option<u32>,
}

impl<'a> Widener<'a> {
    pub(super) fn new(encodings: &'a Encodings, scratch: &'a mut u32) -> Self {
        Self { encodings, scratch, spill: None }
    }

    /// `whole` does the chunks of the plan's `step`th step from `first` on.
    pub(super) fn add(
        &mut self,
        whole: &Instruction,
        (step, first): (usize, u32),
        instructions: &mut Vec<Instruction>,
    ) {
        let (start, mut done) = (instructions.len(), 0);
        for (count, fold) in self.encodings.runs(step, first..first + whole.count) {
            let cuts = cuts(fold, whole.receives);
            if cuts.is_empty() {
                instructions.push(part(whole, done, count, fold));
            }
            for chunk in (done..done + count).filter(|_| !cuts.is_empty()) {
                self.add_in_pieces(part(whole, chunk, 1, fold), fold, &cuts, instructions);
            }
            done += count;
        }
        instructions[start].after.clone_from(&whole.after);
    }

    /// Only a local reduce has enough reads to be cut.
    fn add_in_pieces(
        &mut self,
        whole: Instruction,
        fold: &FoldEncoding,
        cuts: &[usize],
        instructions: &mut Vec<Instruction>,
    ) {
        let index = *self.spill.get_or_insert_with(|| {
            *self.scratch += 1;
            *self.scratch - 1
        });
        let (mut so_far, mut first) = (None, 0);
        let reads = |so_far: Option<Operand>, rest: &[Operand]| [so_far.as_slice(), rest].concat();
        for &cut in cuts {
            let result = fold.sums[cut - 2];
            let writes =
                Some(Operand { buffer: Buffer::Scratch, index, raw: false, encoding: result });
            let reads = reads(so_far, &whole.reads[first..cut]);
            instructions.push(Instruction { reads, writes, result, ..whole.clone() });
            (so_far, first) = (writes, cut);
        }
        instructions.push(Instruction { reads: reads(so_far, &whole.reads[first..]), ..whole });
    }
}

/// After how many terms the sum so far must be stored: to be rounded, or because a kernel can read no more.
fn cuts(FoldEncoding { terms, sums }: &FoldEncoding, receives: bool) -> Vec<usize> {
    let (mut cuts, mut limbs) = (Vec::new(), 0);
    for (taken, term) in terms.iter().enumerate().filter(|_| !receives) {
        if let Some(so_far) = taken.checked_sub(2).map(|sum| sums[sum])
            && (!so_far.is_wide() || limbs + term.limbs() > MAX_READS)
        {
            cuts.push(taken);
            limbs = so_far.limbs();
        }
        limbs += term.limbs();
    }
    cuts
}

/// `count` chunks of `whole`, after those that are `skipped`.
fn part(whole: &Instruction, skipped: u32, count: u32, fold: &FoldEncoding) -> Instruction {
    let operand =
        |(it, &encoding): (&Operand, _)| Operand { index: it.index + skipped, encoding, ..*it };
    let (received, read) = fold.terms.split_at(whole.receives.into());
    let result = *fold.sums.last().unwrap_or(&fold.terms[0]);
    Instruction {
        after: Vec::new(),
        reads: whole.reads.iter().zip(read).map(operand).collect(),
        writes: whole.writes.as_ref().map(|written| operand((written, &result))),
        count,
        received: received.first().copied().unwrap_or(Encoding::PLAIN),
        result,
        ..*whole
    }
}

/// Moves every wide operand to its shadow. Neighbouring chunks get neighbouring shadows.
pub(super) fn place_limbs(executable: &mut Executable, precision: Precision) {
    let first = executable.scratch_chunks as u32;
    for blocks in &mut executable.ranks {
        let mut shadows = BTreeMap::new();
        for (operand, count) in wide_operands(blocks) {
            shadows.extend((0..count).map(|chunk| ((operand.buffer, operand.index + chunk), 0)));
        }
        (first..).zip(shadows.values_mut()).for_each(|(index, shadow)| *shadow = index);
        for (operand, _) in wide_operands(blocks) {
            let index = shadows[&(operand.buffer, operand.index)];
            *operand = Operand { buffer: Buffer::Scratch, index, ..*operand };
        }
        executable.limb_stride = executable.limb_stride.max(shadows.len());
    }
    executable.scratch_chunks += executable.limb_stride * precision.limbs();
    let sends = executable.ranks.iter().flatten().flat_map(|block| &block.instructions);
    executable.limbs_sent =
        sends.filter(|it| it.sends).fold(1, |most, it| it.result.limbs().max(most));
}

/// Each with the length of its run.
fn wide_operands(blocks: &mut [ExecutableBlock]) -> impl Iterator<Item = (&mut Operand, u32)> {
    let instructions = blocks.iter_mut().flat_map(|block| &mut block.instructions);
    instructions.flat_map(|Instruction { reads, writes, count, .. }| {
        let operands = reads.iter_mut().chain(writes);
        operands.filter(|operand| operand.encoding.is_wide()).map(|operand| (operand, *count))
    })
}
