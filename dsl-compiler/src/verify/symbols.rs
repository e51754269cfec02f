//! What a chunk holds, as a symbol: an input chunk, or the reduction of two symbols.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::finding::Origin;
use crate::ir::Rank;
use crate::ir::postcondition::{Required, Share};
use crate::ir::shape::Shape;

/// An input chunk or, numbered after all of those, a sum of two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Value(u32);

impl Value {
    pub(super) const UNWRITTEN: Self = Self(u32::MAX);
    /// Made from an unwritten chunk. That has been reported, so its effects are not.
    pub(super) const SPOILED: Self = Self(u32::MAX - 1);
}

struct Sum {
    parts: [Value; 2],
    contributions: u32,
    /// Once it has been looked at: the input chunk, if any, of which it is all ranks' sum.
    full_sum_of: Option<Option<u32>>,
}

pub(super) struct Symbols {
    shape: Shape,
    inputs: u32,
    sums: Vec<Sum>,
}

impl Symbols {
    pub(super) fn new(shape: Shape) -> Self {
        Self { shape, inputs: (shape.ranks() * shape.input_chunks()) as u32, sums: Vec::new() }
    }

    pub(super) fn input(&self, origin: Origin) -> Value {
        Value(origin.rank.0 * self.shape.input_chunks() as u32 + origin.chunk)
    }

    pub(super) fn origin(&self, input: Value) -> Origin {
        let chunks = self.shape.input_chunks() as u32;
        Origin { rank: Rank(input.0 / chunks), chunk: input.0 % chunks }
    }

    /// The chunk of `share` that has the same place in it as `output_chunk` has in its own.
    pub(super) fn source(&self, share: Share, output_chunk: u32) -> Origin {
        let chunks = self.shape.chunks() as u32;
        Origin { rank: share.rank, chunk: share.index * chunks + output_chunk % chunks }
    }

    fn sum(&self, value: Value) -> Option<&Sum> {
        self.sums.get(value.0.checked_sub(self.inputs)? as usize)
    }

    /// The two sides of `value`, if it is a sum.
    pub(super) fn parts(&self, value: Value) -> Option<[Value; 2]> {
        self.sum(value).map(|sum| sum.parts)
    }

    /// Each after its parts.
    pub(super) fn all_sums(&self) -> impl Iterator<Item = (Value, [Value; 2])> + '_ {
        (self.inputs..).map(Value).zip(self.sums.iter().map(|sum| sum.parts))
    }

    pub(super) fn contributions(&self, value: Value) -> u32 {
        self.sum(value).map_or(1, |sum| sum.contributions)
    }

    pub(super) fn add(&mut self, a: Value, b: Value) -> Value {
        if a == Value::SPOILED || b == Value::SPOILED {
            return Value::SPOILED;
        }
        let contributions = self.contributions(a).saturating_add(self.contributions(b));
        self.sums.push(Sum { parts: [a, b], contributions, full_sum_of: None });
        Value(self.inputs + self.sums.len() as u32 - 1)
    }

    /// Whether `value` is what `output_chunk` must hold.
    pub(super) fn meets(
        &mut self,
        value: Value,
        required: Required<'_>,
        output_chunk: u32,
    ) -> bool {
        match required {
            Required::Copy(share) => value == self.input(self.source(share, output_chunk)),
            Required::SumOfAll(index) => {
                let chunk = self.source(Share { rank: Rank(0), index }, output_chunk).chunk;
                self.is_full_sum(value, chunk)
            }
            Required::SumOf(shares) if self.contributions(value) as usize == shares.len() => {
                let mut held: Vec<_> = self.leaves(value).collect();
                held.sort_unstable();
                held.into_iter().eq(shares.iter().map(|&share| self.source(share, output_chunk)))
            }
            Required::SumOf(_) => false,
        }
    }

    fn is_full_sum(&mut self, value: Value, chunk: u32) -> bool {
        let ranks = self.shape.ranks();
        match self.sum(value) {
            Some(Sum { full_sum_of: Some(known), .. }) => return *known == Some(chunk),
            Some(sum) if sum.contributions as usize == ranks => {}
            _ => return false,
        }
        // With as many contributions as ranks, it is enough that no rank appears twice.
        let (mut seen, mut first_chunk) = (vec![false; ranks], None);
        let is_full = self.leaves(value).all(|origin| {
            origin.chunk == *first_chunk.get_or_insert(origin.chunk)
                && !std::mem::replace(&mut seen[origin.rank.index()], true)
        });
        let full_sum_of = first_chunk.filter(|_| is_full);
        self.sums[(value.0 - self.inputs) as usize].full_sum_of = Some(full_sum_of);
        full_sum_of == Some(chunk)
    }

    /// Each contribution to `value`, as often as it is counted.
    pub(super) fn leaves(&self, value: Value) -> impl Iterator<Item = Origin> + '_ {
        let mut pending = vec![value];
        std::iter::from_fn(move || {
            let mut part = pending.pop()?;
            while let Some(&Sum { parts: [left, right], .. }) = self.sum(part) {
                pending.push(right);
                part = left;
            }
            Some(self.origin(part))
        })
    }

    /// How often each input chunk is in `value`. Sums are opened newest first, so once each.
    pub(super) fn multiset(&self, value: Value) -> BTreeMap<Origin, u64> {
        let mut parts = BTreeMap::from([(value, 1_u64)]);
        while let Some((&newest, &times)) = parts.last_key_value()
            && let Some(sum) = self.sum(newest)
        {
            parts.remove(&newest);
            for part in sum.parts {
                let total = parts.entry(part).or_insert(0);
                *total = total.saturating_add(times);
            }
        }
        parts.into_iter().map(|(input, times)| (self.origin(input), times)).collect()
    }

    /// Maps each sum to the first that rounds as it does: `a ⊕ b` and `b ⊕ a` are the same bits,
    /// but `(a ⊕ b) ⊕ c` and `a ⊕ (b ⊕ c)` are not.
    pub(super) fn same_bits(&self) -> impl Fn(Value) -> Value + use<> {
        let inputs = self.inputs;
        let look_up = move |firsts: &[Value], value: Value| {
            value.0.checked_sub(inputs).map_or(value, |sum| firsts[sum as usize])
        };
        let mut first_by_parts = FxHashMap::default();
        let mut firsts = Vec::with_capacity(self.sums.len());
        for (value, sum) in (inputs..).map(Value).zip(&self.sums) {
            let [a, b] = sum.parts.map(|part| look_up(&firsts, part));
            firsts.push(*first_by_parts.entry((a.min(b), a.max(b))).or_insert(value));
        }
        move |value| look_up(&firsts, value)
    }
}
