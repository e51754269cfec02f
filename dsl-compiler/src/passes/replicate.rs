//! Writes a plan's instances out as blocks of their own, for targets that have no such notion.
//!
//! Instance `i` owns the `i`th part of every share and of scratch, exactly as in our runtime, so
//! a run stays contiguous unless it crosses from one share into the next.

use crate::Error;
use crate::ir::{Block, BlockId, Buffer, Channel, Draft, RankPlan, Slot, Step, StepRef};

pub(crate) fn replicate(draft: &Draft) -> Result<Draft, Error> {
    let Draft { shape, instances, .. } = *draft;
    let chunks = shape.chunks() as u32;
    let crosses_shares = |step: &Step| {
        let mut shared = step.action.slots().filter(|slot| slot.buffer != Buffer::Scratch);
        shared.any(|slot| slot.index % chunks + step.count > chunks)
    };
    // Both ends of a transfer must be cut alike; cutting every step to single chunks ensures it.
    let cut =
        instances > 1 && draft.blocks().any(|(.., block)| block.steps.iter().any(crosses_shares));
    let channels = draft.blocks().map(|(.., block)| block.channel.0 + 1).max().unwrap_or(1);

    let replicate_rank = |plan: &RankPlan| {
        let plan = if cut { &single_chunk_steps(plan) } else { plan };
        let copies = (0..instances as u32).flat_map(|instance| {
            let place = move |slot: Slot| match slot.buffer {
                Buffer::Scratch => slot.plus(instance * plan.scratch),
                _ => {
                    let (share, chunk) = (slot.index / chunks, slot.index % chunks);
                    slot.buffer.at((share * instances as u32 + instance) * chunks + chunk)
                }
            };
            let first_block = instance * plan.blocks.len() as u32;
            let own = move |other: &StepRef| StepRef {
                block: BlockId(first_block + other.block.0),
                ..*other
            };
            let copy = move |step: &Step| Step {
                action: step.action.map_slots(place),
                after: step.after.iter().map(own).collect(),
                ..*step
            };
            plan.blocks.iter().map(move |block| Block {
                channel: Channel(instance * channels + block.channel.0),
                steps: block.steps.iter().map(copy).collect(),
                ..*block
            })
        });
        RankPlan { scratch: plan.scratch * instances as u32, blocks: copies.collect() }
    };
    let all_chunks = shape.chunks() * instances;
    Ok(Draft {
        name: draft.name.clone(),
        shape: shape.with_chunks(all_chunks)?,
        protocol: draft.protocol,
        instances: 1,
        postcondition: draft.postcondition.clone(),
        metadata: draft.metadata.clone(),
        ranks: draft.ranks.iter().map(replicate_rank).collect(),
    })
}

fn single_chunk_steps(plan: &RankPlan) -> RankPlan {
    let step_ends = |block: &Block| -> Vec<u32> {
        let running_total = |total: &mut u32, step: &Step| {
            *total += step.count;
            Some(*total)
        };
        block.steps.iter().scan(0, running_total).collect()
    };
    let ends: Vec<_> = plan.blocks.iter().map(step_ends).collect();
    let last_part = |other: &StepRef| StepRef {
        step: ends[other.block.index()][other.step as usize] - 1,
        ..*other
    };
    let part = |step: &Step, chunk: u32| Step {
        action: step.action.map_slots(|slot| slot.plus(chunk)),
        count: 1,
        after: if chunk == 0 { step.after.iter().map(last_part).collect() } else { Vec::new() },
        site: step.site,
    };
    let cut_block = |block: &Block| {
        let parts = block.steps.iter().flat_map(|step| (0..step.count).map(|at| part(step, at)));
        Block { steps: parts.collect(), ..*block }
    };
    RankPlan { scratch: plan.scratch, blocks: plan.blocks.iter().map(cut_block).collect() }
}
