//! Finds whether a sound plan reduces every element in one order, and which.
//!
//! Which chunk an element falls in depends on the count and on where it lies in the buffer. So its
//! bits are independent of both only if all chunks are summed by one tree, rounded at the same nodes.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use super::rounding::rounded;
use super::symbols::{Symbols, Value};
use super::values::{self, Outcome};
use crate::Collective;
use crate::finding::Origin;
use crate::ir::{Draft, Rank};

/// The one order in which a plan reduces every element, from [`Plan::reduction_order`](crate::Plan::reduction_order).
///
/// It is displayed as a formula of the ranks, in which `round` marks where an accumulator is rounded
/// to the element type.
///
/// ```
/// use ringsmith::algorithms::{allreduce_allpairs, allreduce_ring, reduce_binomial};
///
/// let order = |plan: &ringsmith::Plan| plan.reduction_order().map(ToString::to_string);
/// assert_eq!(order(allreduce_allpairs::plan(4)?).unwrap(), "round(0 + 1 + 2 + 3)");
/// assert_eq!(order(reduce_binomial::plan(4)?).unwrap(), "round(0 + 2 + round(1 + 3))");
/// assert_eq!(order(allreduce_ring::plan(4)?), None);
/// # Ok::<(), ringsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReductionOrder {
    formula: String,
    is_rank_order: bool,
    roundings: usize,
}

impl ReductionOrder {
    /// Whether it adds rank 1 to rank 0, then rank 2 to that, and so on.
    pub fn is_rank_order(&self) -> bool {
        self.is_rank_order
    }

    /// The most times that any input is rounded on its way, counting the result's own rounding.
    pub fn roundings(&self) -> usize {
        self.roundings
    }
}

impl fmt::Display for ReductionOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.formula)
    }
}

/// Two output chunks, by rank and index, whose elements would get different bits from the same inputs.
#[derive(Debug)]
pub(crate) struct Variance {
    pub(crate) outputs: [(Rank, u32); 2],
    /// The terms of the second's earliest sum that the first does not have, or rounds otherwise.
    pub(crate) sum: Vec<Origin>,
}

/// A sum's shape, whichever chunk of a share it is of. Equal ones have the same number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Tree {
    /// Only a custom collective's shares are told apart.
    Input {
        rank: Rank,
        share: u32,
    },
    Sum {
        parts: [usize; 2],
        is_rounded: bool,
    },
}

struct Forest<'a> {
    plan: &'a Draft,
    symbols: &'a Symbols,
    trees: Vec<Tree>,
    numbers: FxHashMap<Tree, usize>,
    sums: FxHashMap<Value, usize>,
}

/// `plan` must be sound. There is no order to name unless its collective reduces over all ranks.
pub(crate) fn order_of(plan: &Draft) -> Result<Option<ReductionOrder>, Variance> {
    let outcome = values::outcome(plan, |_| ());
    let mut forest = Forest::new(plan, &outcome);
    let is_custom = plan.shape.collective() == Collective::Custom;
    if !is_custom && !plan.shape.collective().reduces() {
        return Ok(None);
    }
    let mut firsts = FxHashMap::default();
    for &(rank, chunk, value) in outcome.results.iter().filter(|it| it.2 != Value::UNWRITTEN) {
        let share = is_custom.then_some((rank, chunk / plan.shape.chunks() as u32));
        let tree = forest.tree_of(value);
        let (first, model) = *firsts.entry(share).or_insert(((rank, chunk), tree));
        if tree != model {
            let sum = outcome.symbols.leaves(forest.first_sum_outside(value, model)).collect();
            return Err(Variance { outputs: [first, (rank, chunk)], sum });
        }
    }
    Ok(firsts.get(&None).map(|&(_, tree)| forest.describe(tree)))
}

impl<'a> Forest<'a> {
    fn new(plan: &'a Draft, outcome: &'a Outcome) -> Self {
        let (trees, numbers, sums) = Default::default();
        let mut forest = Self { plan, symbols: &outcome.symbols, trees, numbers, sums };
        let is_rounded = rounded(outcome, plan.rounding);
        for (sum, parts) in outcome.symbols.all_sums() {
            let [a, b] = parts.map(|part| forest.tree_of(part));
            let tree = Tree::Sum { parts: [a.min(b), a.max(b)], is_rounded: is_rounded(sum) };
            let number = forest.number(tree);
            forest.sums.insert(sum, number);
        }
        forest
    }

    fn number(&mut self, tree: Tree) -> usize {
        *self.numbers.entry(tree).or_insert_with(|| {
            self.trees.push(tree);
            self.trees.len() - 1
        })
    }

    fn tree_of(&mut self, value: Value) -> usize {
        self.sums.get(&value).copied().unwrap_or_else(|| {
            let (Origin { rank, chunk }, shape) = (self.symbols.origin(value), self.plan.shape);
            let is_custom = shape.collective() == Collective::Custom;
            self.number(Tree::Input {
                rank,
                share: if is_custom { chunk / shape.chunks() as u32 } else { 0 },
            })
        })
    }

    fn first_sum_outside(&self, mut value: Value, model: usize) -> Value {
        let mut within = FxHashSet::from_iter([model]);
        // Parts are numbered before their sum.
        for (number, tree) in self.trees.iter().enumerate().rev() {
            if let (Tree::Sum { parts, .. }, true) = (tree, within.contains(&number)) {
                within.extend(parts);
            }
        }
        let is_outside = |part: &Value| self.sums.get(part).is_some_and(|it| !within.contains(it));
        while let Some(part) = self.symbols.parts(value).into_iter().flatten().find(is_outside) {
            value = part;
        }
        value
    }

    fn describe(&self, root: usize) -> ReductionOrder {
        let mut summaries = Vec::<Summary>::new();
        for tree in &self.trees[..=root] {
            summaries.push(match *tree {
                Tree::Input { rank, .. } => Summary::of_rank(rank),
                Tree::Sum { parts, is_rounded } => {
                    let [left, right] = in_reading_order(parts, &summaries);
                    summaries[left].plus(summaries[right], is_rounded)
                }
            });
        }
        let Summary { is_rank_order, roundings, .. } = summaries[root];
        ReductionOrder { formula: self.formula(root, &summaries), is_rank_order, roundings }
    }

    /// A chain is as deep as there are ranks, so this keeps its own stack.
    fn formula(&self, root: usize, summaries: &[Summary]) -> String {
        enum Next {
            Text(&'static str),
            Tree { number: usize, is_on_right: bool },
        }
        let mut formula = String::new();
        let mut pending = vec![Next::Tree { number: root, is_on_right: false }];
        while let Some(next) = pending.pop() {
            match next {
                Next::Text(text) => formula += text,
                Next::Tree { number, is_on_right } => match self.trees[number] {
                    Tree::Input { rank, .. } => formula += &rank.to_string(),
                    Tree::Sum { parts, is_rounded } => {
                        let [left, right] = in_reading_order(parts, summaries);
                        if is_rounded || is_on_right {
                            formula += if is_rounded { "round(" } else { "(" };
                            pending.push(Next::Text(")"));
                        }
                        pending.extend([
                            Next::Tree { number: right, is_on_right: true },
                            Next::Text(" + "),
                            Next::Tree { number: left, is_on_right: false },
                        ]);
                    }
                },
            }
        }
        formula
    }
}

#[derive(Clone, Copy)]
struct Summary {
    lowest: Rank,
    terms: u32,
    /// Whether it is ranks 0, 1, 2 and so on, in that order.
    is_rank_order: bool,
    roundings: usize,
}

impl Summary {
    fn of_rank(rank: Rank) -> Self {
        Self { lowest: rank, terms: 1, is_rank_order: rank == Rank(0), roundings: 0 }
    }

    fn plus(self, right: Self, is_rounded: bool) -> Self {
        Self {
            lowest: self.lowest,
            terms: self.terms.saturating_add(right.terms),
            is_rank_order: self.is_rank_order && (right.terms, right.lowest.0) == (1, self.terms),
            roundings: self.roundings.max(right.roundings) + usize::from(is_rounded),
        }
    }
}

fn in_reading_order(mut parts: [usize; 2], summaries: &[Summary]) -> [usize; 2] {
    parts.sort_by_key(|&part| summaries[part].lowest);
    parts
}
