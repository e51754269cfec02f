//! Replaces steps by several each, in the same block.

use crate::ir::{Action, Block, BlockId, Buffer, Draft, Rank, RankPlan, Slot, Step, StepRef};

/// What stands in for one step.
pub(crate) struct Parts<'a> {
    pub(crate) rank: Rank,
    pub(crate) original: StepRef,
    step: &'a Step,
    steps: &'a mut Vec<Step>,
    scratch: &'a mut u32,
}

impl Parts<'_> {
    /// Adds a step on as many chunks as the original.
    pub(crate) fn add(&mut self, action: Action) {
        self.steps.push(Step { action, after: Vec::new(), ..*self.step });
    }

    /// Adds the original, cut before each of these positions, which ascend from above 0.
    pub(crate) fn add_cut(&mut self, cuts: impl Iterator<Item = u32>) {
        let mut start = 0;
        for end in cuts.chain([self.step.count]) {
            let action = self.step.action.map_slots(|slot| slot.plus(start));
            self.steps.push(Step { action, count: end - start, after: Vec::new(), ..*self.step });
            start = end;
        }
    }

    /// A run as long as the original's, which no other step uses.
    pub(crate) fn fresh_scratch(&mut self) -> Slot {
        *self.scratch += self.step.count;
        Buffer::Scratch.at(*self.scratch - self.step.count)
    }
}

/// `replace` sees the steps by rank, block and position, and keeps one for which it adds no parts.
/// The first part takes over a step's dependences, and the last those on it.
pub(crate) fn expand(draft: &Draft, mut replace: impl FnMut(&Step, &mut Parts<'_>)) -> Draft {
    let expand_rank = |(rank, plan): (Rank, &RankPlan)| {
        let mut scratch = plan.scratch;
        let mut last_parts = vec![Vec::new(); plan.blocks.len()];
        let mut blocks = Vec::with_capacity(plan.blocks.len());
        for (id, block) in (0..).map(BlockId).zip(&plan.blocks) {
            let mut steps = Vec::with_capacity(block.steps.len());
            for (position, step) in (0..).zip(&block.steps) {
                let (first, original) = (steps.len(), StepRef { block: id, step: position });
                let (steps, scratch) = (&mut steps, &mut scratch);
                replace(step, &mut Parts { rank, original, step, steps, scratch });
                match steps.get_mut(first) {
                    Some(part) => part.after.clone_from(&step.after),
                    None => steps.push(step.clone()),
                }
                last_parts[id.index()].push(steps.len() as u32 - 1);
            }
            blocks.push(Block { steps, ..*block });
        }
        for other in blocks.iter_mut().flat_map(|b| &mut b.steps).flat_map(|step| &mut step.after) {
            other.step = last_parts[other.block.index()][other.step as usize];
        }
        RankPlan { scratch, blocks }
    };
    draft.with_ranks(draft.shape.all_ranks().zip(&draft.ranks).map(expand_rank).collect())
}

/// Both ends of a transfer have the same count, so they are cut alike.
pub(crate) fn cut_long_steps(draft: &Draft, longest: u32) -> Draft {
    expand(draft, |step, parts| parts.add_cut((longest..step.count).step_by(longest as usize)))
}
