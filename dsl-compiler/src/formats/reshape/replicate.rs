//! Writes a plan's instances out as blocks of their own, for targets that have no such notion.
//!
//! Instance `i` owns the `i`th part of every share and of scratch, exactly as in our runtime, so
//! a run stays contiguous unless it crosses from one share into the next.

use std::collections::{BTreeMap, BTreeSet};

use super::expand;
use super::flow::Flow;
use crate::Error;
use crate::ir::{Block, BlockId, Buffer, Channel, Draft, RankPlan, Slot, Step, StepRef};

pub(crate) fn replicate(draft: &Draft) -> Result<Draft, Error> {
    if draft.instances == 1 {
        return Ok(draft.clone());
    }
    let shape = draft.shape.with_chunks(draft.shape.chunks() * draft.instances)?;
    let (chunks, instances) = (draft.shape.chunks() as u32, draft.instances as u32);
    let channels = draft.blocks().map(|(.., block)| block.channel.0 + 1).max().unwrap_or(1);

    let replicate_rank = |plan: &RankPlan| {
        let copies = (0..instances).flat_map(|instance| {
            let place = move |slot: Slot| match slot.buffer {
                Buffer::Scratch => slot.plus(instance * plan.scratch),
                _ => {
                    let (share, chunk) = (slot.index / chunks, slot.index % chunks);
                    slot.buffer.at((share * instances + instance) * chunks + chunk)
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
        RankPlan { scratch: plan.scratch * instances, blocks: copies.collect() }
    };
    let ranks = cut_between_shares(draft).ranks.iter().map(replicate_rank).collect();
    Ok(Draft { shape, instances: 1, ..draft.with_ranks(ranks) })
}

/// Cuts each run where it enters another share, and the rest of its chain alike.
fn cut_between_shares(draft: &Draft) -> Draft {
    let chunks = draft.shape.chunks() as u32;
    let crossings = |step: &Step| -> BTreeSet<u32> {
        let shared = step.action.slots().filter(|slot| slot.buffer != Buffer::Scratch);
        let within_run = |slot: Slot| chunks - slot.index % chunks..step.count;
        shared.flat_map(|slot| within_run(slot).step_by(chunks as usize)).collect()
    };
    let flow = Flow::new(draft);
    let mut chain_cuts = BTreeMap::<_, BTreeSet<u32>>::new();
    for node in &flow.nodes {
        if let Some(chain) = node.chain {
            chain_cuts.entry(chain).or_default().extend(crossings(node.step));
        }
    }
    expand(draft, |step, parts| match flow.node(parts.rank, parts.original).chain {
        Some(chain) => parts.add_cut(chain_cuts[&chain].iter().copied()),
        None => parts.add_cut(crossings(step).into_iter()),
    })
}
