//! The verifier. It judges a finished plan and shares no logic with the passes.
//!
//! 1. [`structure`] checks each step alone: ids, peers, bounds, and writes to the input.
//! 2. [`graph`] pairs the `k`th send on a connection with its `k`th receive, and [`order`] finds an
//!    order in which all steps can run when FIFOs never fill. If there is none, the plan deadlocks.
//! 3. [`races`] shows that conflicting accesses are ordered by program order, dependences and
//!    transfers. Back-pressure never counts. Every schedule then computes what that one order does.
//! 4. [`values`] runs the plan in that order on symbols. A chunk holds a multiset of input chunks:
//!    a copy duplicates it and a reduction adds two, so a contribution counted twice shows.
//!    The shapes of the reductions also tell whether all ranks round alike.
//! 5. [`fifo`] finds how many chunks a connection must hold for the plan to finish.
//!
//! Instances and tiles repeat the plan on disjoint elements, so one proof covers them all.
//! A plan's [`direct`] forms are judged against it when they are first asked for, and
//! [`in_place`] says whether an out-of-place plan can run on buffers that alias.
//! [`rounding`] says how each value is held, and [`invariance`] whether all are reduced alike.
//! Not proved: that a backend does what a step says.

mod direct;
mod fifo;
mod findings;
mod graph;
mod in_place;
mod invariance;
mod order;
mod races;
mod rounding;
mod structure;
mod symbols;
mod values;

pub use direct::Direct;
pub(crate) use direct::verify_direct;
pub(crate) use in_place::tolerates_in_place;
pub use invariance::ReductionOrder;
pub(crate) use invariance::{Variance, order_of};
pub(crate) use rounding::{Encodings, FoldEncoding};
pub(crate) use values::{Disagreement, Stretch};

use std::sync::OnceLock;

use crate::Error;
use crate::ir::Draft;
use findings::Findings;
use graph::Graph;

/// What the verifier learned about a sound plan. Steps are numbered by rank, block and position.
#[derive(Debug)]
pub(crate) struct Proof {
    /// Worked out when first asked for: no verdict depends on it.
    fifo_chunks: OnceLock<usize>,
    /// By step: whether a transfer it takes part in orders accesses other than its own.
    pub(crate) orders_others: Vec<bool>,
    /// Every step's chunks, in order of step and chunk.
    pub(crate) stretches: Vec<Stretch>,
    /// `None` if outputs that must be equal are so bit for bit.
    pub(crate) disagreement: Option<Disagreement>,
}

impl Proof {
    /// `draft` must be the plan that was proved.
    pub(crate) fn fifo_chunks(&self, draft: &Draft) -> usize {
        *self.fifo_chunks.get_or_init(|| fifo_pieces(draft)(1))
    }
}

pub(crate) fn verify(draft: &Draft) -> Result<Proof, Error> {
    structure::check_limits(draft)?;
    let mut findings = Findings::default();
    structure::check(draft, &mut findings);
    findings.stop_if_any()?;

    let graph = Graph::new(draft, &mut findings);
    let order = graph.running_order(&mut findings);
    findings.stop_if_any()?;

    let orders_others = races::check(&graph, &order, &mut findings);
    let (stretches, disagreement) = values::check(&graph, &order, &mut findings);
    findings.stop_if_any()?;

    Ok(Proof { fifo_chunks: OnceLock::new(), orders_others, stretches, disagreement })
}

/// For a sound plan: how many pieces a connection must hold, by the most chunks in one piece.
pub(crate) fn fifo_pieces(draft: &Draft) -> impl Fn(u32) -> usize + '_ {
    let graph = Graph::new(draft, &mut Findings::default());
    move |piece_chunks| {
        fifo::pieces_needed(&graph, piece_chunks, 1..=u32::MAX).unwrap_or(usize::MAX)
    }
}

/// For a sound plan: whether connections that hold `pieces` are enough, by the most chunks in one.
pub(crate) fn fifo_suffices(draft: &Draft, pieces: usize) -> impl Fn(u32) -> bool + '_ {
    let (graph, pieces) = (Graph::new(draft, &mut Findings::default()), pieces as u32);
    move |piece_chunks| fifo::pieces_needed(&graph, piece_chunks, pieces..=pieces).is_some()
}
