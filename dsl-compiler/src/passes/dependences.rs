//! The order among one rank's steps, kept without dependences that others imply.
//!
//! Only program order and dependences count. An order that goes through another rank would need
//! fences under LL, which MSCCL's kernels lack.

use rustc_hash::FxHashMap;

use crate::ir::{BlockId, StepRef};

/// How many dependences a search goes back through. Giving up only keeps a dependence that could go.
const MAX_VISITS: usize = 256;

/// Steps are named by their position among all the rank's steps.
pub(crate) struct Dependences {
    places: Vec<StepRef>,
    /// By step: the latest step of its block, itself included, that waits for any.
    latest_wait: Vec<Option<u32>>,
    waits: Vec<Wait>,
    /// By block: its number of steps and its latest wait.
    ends: Vec<(u32, Option<u32>)>,
    /// By (block, other block): the other's latest step that the block has waited for.
    awaited: FxHashMap<(BlockId, BlockId), usize>,
    searches: u32,
    /// By block: a search, and the latest step that it found to be over.
    reached: Vec<(u32, usize)>,
}

struct Wait {
    step: usize,
    awaits: Vec<usize>,
    /// The wait before it in its block.
    previous: Option<u32>,
    visited_by: u32,
}

impl Dependences {
    pub(crate) fn new(blocks: usize) -> Self {
        Self {
            places: Vec::new(),
            latest_wait: Vec::new(),
            waits: Vec::new(),
            ends: vec![(0, None); blocks],
            awaited: FxHashMap::default(),
            searches: 0,
            reached: vec![(0, 0); blocks],
        }
    }

    pub(super) fn place(&self, step: usize) -> StepRef {
        self.places[step]
    }

    /// Appends a step that must follow `conflicts` to `block`, and returns what it has to wait for.
    pub(crate) fn add(&mut self, block: BlockId, conflicts: &mut Vec<usize>) -> Vec<StepRef> {
        let (length, previous) = self.ends[block.index()];
        conflicts.retain(|&other| self.places[other].block != block);
        let mut latest_wait = previous;
        if !conflicts.is_empty() {
            conflicts.sort_unstable_by(|a, b| b.cmp(a));
            conflicts.retain(|&other| {
                let known = self.awaited.entry((block, self.places[other].block)).or_insert(0);
                std::mem::replace(known, (other + 1).max(*known)) <= other
            });
            let starts = conflicts.iter().map(|&other| self.latest_wait[other]).chain([previous]);
            self.search(
                starts.flatten().collect(),
                conflicts.last().copied().unwrap_or(usize::MAX),
            );
            conflicts.retain(|&other| !self.was_reached(other));
            conflicts.reverse();
        }
        if !conflicts.is_empty() {
            latest_wait = Some(self.waits.len() as u32);
            let (step, awaits) = (self.places.len(), conflicts.clone());
            self.waits.push(Wait { step, awaits, previous, visited_by: 0 });
        }
        self.ends[block.index()] = (length + 1, latest_wait);
        self.places.push(StepRef { block, step: length });
        self.latest_wait.push(latest_wait);
        conflicts.iter().map(|&other| self.places[other]).collect()
    }

    /// Tells which steps from `oldest` on are over whenever `step` starts.
    pub(super) fn over_before(&mut self, step: usize, oldest: usize) -> impl Fn(usize) -> bool {
        self.search(Vec::from_iter(self.latest_wait[step]), oldest);
        let this = &*self;
        move |other| {
            other < step
                && (this.places[other].block == this.places[step].block || this.was_reached(other))
        }
    }

    /// Follows waits backwards, as far as the step `oldest`.
    fn search(&mut self, mut pending: Vec<u32>, oldest: usize) {
        self.searches += 1;
        let mut visits_left = MAX_VISITS + pending.len();
        while let Some(wait) = pending.pop().filter(|_| visits_left > 0) {
            let wait = &mut self.waits[wait as usize];
            if wait.step <= oldest
                || std::mem::replace(&mut wait.visited_by, self.searches) == self.searches
            {
                continue;
            }
            pending.extend(wait.previous);
            for &other in wait.awaits.iter().rev().take(visits_left) {
                let reached = &mut self.reached[self.places[other].block.index()];
                *reached = (self.searches, other).max(*reached);
                pending.extend(self.latest_wait[other]);
            }
            visits_left = visits_left.saturating_sub(wait.awaits.len());
        }
    }

    fn was_reached(&self, step: usize) -> bool {
        self.reached[self.places[step].block.index()] >= (self.searches, step)
    }
}
