//! Finds which of a sound plan's sums are rounded, and so how every value is held.
//!
//! A sum is rounded if it is a result or, under [`Rounding::Links`], if it crosses a link. So is
//! every copy of it, and every sum of the same shape that another rank makes for itself. Ranks that
//! reduce in one order therefore get the same bits, wherever their parts have been.

use rustc_hash::{FxHashMap, FxHashSet};

use super::symbols::Value;
use super::values::{self, Fold, Outcome};
use crate::ir::Draft;
use crate::ir::rounding::{Encoding, Precision, Rounding};

/// Says whether a sum is rounded.
pub(super) fn rounded(outcome: &Outcome, rounding: Rounding) -> impl Fn(Value) -> bool + use<> {
    let same_bits = outcome.symbols.same_bits();
    let results = outcome.results.iter().map(|&(.., value)| value);
    let sent = outcome.sent.iter().copied().filter(|_| rounding == Rounding::Links);
    let sums = results.chain(sent).filter(|&value| outcome.symbols.parts(value).is_some());
    let rounded = FxHashSet::from_iter(sums.map(&same_bits));
    move |sum| rounding == Rounding::Operations || rounded.contains(&same_bits(sum))
}

/// Says how a value of a plan on so many `ranks` is held.
pub(super) fn encoder(
    outcome: &Outcome,
    ranks: usize,
    precision: Precision,
) -> impl Fn(Value) -> Encoding {
    let is_rounded = rounded(outcome, precision.rounding());
    move |value| match outcome.symbols.contributions(value) as usize {
        1 => Encoding::PLAIN,
        _ if precision == Precision::Element || !is_rounded(value) => precision.unrounded(),
        // Dividing by a power of two is exact, and this one keeps the sum within its terms' range.
        terms if terms < ranks => Encoding::Element { divisor: terms.next_power_of_two() as u16 },
        _ => Encoding::Element { divisor: ranks as u16 },
    }
}

/// How a step holds the values of one of its chunks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FoldEncoding {
    /// What it receives, and then what it reads.
    pub(crate) terms: Vec<Encoding>,
    /// What each ⊕ gives.
    pub(crate) sums: Vec<Encoding>,
}

/// Those of every chunk of every step.
pub(crate) struct Encodings {
    kinds: Vec<FoldEncoding>,
    /// By step and chunk: a position among the kinds.
    steps: Vec<Vec<u32>>,
}

impl Encodings {
    /// `plan` must be sound.
    pub(crate) fn of(plan: &Draft, precision: Precision) -> Self {
        let outcome = values::outcome(plan, |_| ());
        let encode = encoder(&outcome, plan.shape.ranks(), precision);
        let (mut kinds, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut steps = vec![Vec::new(); plan.all_steps().count()];
        // A second run numbers its values as the first did.
        values::outcome(plan, |Fold { node, terms, sums, .. }| {
            let [terms, sums] = [terms, sums].map(|all| all.iter().copied().map(&encode).collect());
            let number = numbers.entry(FoldEncoding { terms, sums }).or_insert_with_key(|kind| {
                kinds.push(kind.clone());
                kinds.len() as u32 - 1
            });
            steps[node.index()].push(*number);
        });
        Self { kinds, steps }
    }

    /// Some `chunks` of a step, as the lengths of runs that are alike.
    pub(crate) fn runs(
        &self,
        step: usize,
        chunks: std::ops::Range<u32>,
    ) -> impl Iterator<Item = (u32, &FoldEncoding)> {
        let numbers = &self.steps[step][chunks.start as usize..chunks.end as usize];
        numbers.chunk_by(u32::eq).map(|run| (run.len() as u32, &self.kinds[run[0] as usize]))
    }
}
