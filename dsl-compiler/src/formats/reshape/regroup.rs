//! Spreads each block's steps over several blocks.
//!
//! Steps keep the order that they have in one run of the plan, and get new dependences on whatever
//! they conflict with, so no wait can close a cycle.

use std::collections::{HashMap, HashSet};

use super::flow::{Flow, Node};
use crate::ir::{Block, BlockId, Channel, Draft, RankPlan, Step};
use crate::passes::{Dependences, Hazards};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Grouping {
    /// Every channel becomes this many, which take chains of transfers in turn.
    pub(crate) lanes: u32,
    /// A block without fused steps leaves its receives to another, so that no send holds them up.
    pub(crate) receives_apart: bool,
    /// Local work gets blocks of its own, each with at most this many dependences and sources.
    pub(crate) local_apart: Option<usize>,
}

/// Which of the blocks that replace one takes a step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Main { lane: u32 },
    Receives { lane: u32 },
    Local { turn: usize },
}

pub(crate) fn regroup(draft: &Draft, grouping: Grouping) -> Draft {
    let flow = Flow::new(draft);
    let mut hazards = Hazards::new(draft.shape);
    let regroup_rank = |(plan, order): (&RankPlan, Vec<&Node<'_>>)| {
        let mut groups = Groups::new(plan, grouping);
        let mut all_conflicts = Vec::with_capacity(order.len());
        for (position, node) in order.iter().enumerate() {
            let (Step { action, count, .. }, mut conflicts) = (node.step, Vec::new());
            hazards.record(position, node.rank, action, *count, |other| conflicts.push(other));
            groups.place(node, &conflicts);
            all_conflicts.push(conflicts);
        }
        let Groups { mut blocks, placed, .. } = groups;
        let mut dependences = Dependences::new(blocks.len());
        for ((node, (block, _)), mut conflicts) in order.iter().zip(placed).zip(all_conflicts) {
            let (action, after) =
                (node.step.action.clone(), dependences.add(block, &mut conflicts));
            blocks[block.index()].steps.push(Step { action, after, ..*node.step });
        }
        for block in &mut blocks {
            [block.send_to, block.recv_from] = block.used_peers();
        }
        RankPlan { scratch: plan.scratch, blocks }
    };
    draft.with_ranks(draft.ranks.iter().zip(flow.running_orders()).map(regroup_rank).collect())
}

/// The new blocks of one rank.
struct Groups<'a> {
    old: &'a [Block],
    grouping: Grouping,
    /// By old block: whether some step both receives and sends.
    is_tied: Vec<bool>,
    /// By old block: its latest block of local work, and how full that is.
    local_work: Vec<(usize, usize)>,
    ids: HashMap<(BlockId, Role), BlockId>,
    /// Still without steps.
    blocks: Vec<Block>,
    /// By step so far: its block and lane.
    placed: Vec<(BlockId, u32)>,
}

impl<'a> Groups<'a> {
    fn new(plan: &'a RankPlan, grouping: Grouping) -> Self {
        let forwards = |step: &Step| step.action.receives() && step.action.sends();
        Self {
            old: &plan.blocks,
            grouping,
            is_tied: plan.blocks.iter().map(|block| block.steps.iter().any(forwards)).collect(),
            local_work: vec![(0, 0); plan.blocks.len()],
            ids: HashMap::new(),
            blocks: Vec::new(),
            placed: Vec::new(),
        }
    }

    fn place(&mut self, node: &Node<'_>, conflicts: &[usize]) {
        let Grouping { lanes, receives_apart, local_apart } = self.grouping;
        let (old, action) = (node.at.block.index(), &node.step.action);
        let lane = match node.chain {
            // Round a ring, each block may start only one chain.
            Some(chain) => (chain.rank.0 + chain.turn) % lanes,
            None => conflicts.iter().max().map_or(0, |&latest| self.placed[latest].1),
        };
        let role = match local_apart {
            Some(room) if node.chain.is_none() => {
                let awaited =
                    HashSet::<_>::from_iter(conflicts.iter().map(|&at| self.placed[at].0));
                let size = awaited.len() + action.reads().count();
                let (turn, used) = &mut self.local_work[old];
                if *used + size > room {
                    (*turn, *used) = (*turn + 1, 0);
                }
                *used += size;
                Role::Local { turn: *turn }
            }
            _ if receives_apart && action.receives() && !self.is_tied[old] => {
                Role::Receives { lane }
            }
            _ => Role::Main { lane },
        };
        let block = *self.ids.entry((node.at.block, role)).or_insert_with(|| {
            let channel = Channel(self.old[old].channel.0 * lanes + lane);
            self.blocks.push(Block { channel, steps: Vec::new(), ..self.old[old] });
            BlockId(self.blocks.len() as u32 - 1)
        });
        self.placed.push((block, lane));
    }
}

/// Gives the lowest ids to the blocks that others wait for.
pub(crate) fn awaited_blocks_first(plan: &mut RankPlan) {
    let mut is_awaited = vec![false; plan.blocks.len()];
    for other in plan.blocks.iter().flat_map(|block| &block.steps).flat_map(|step| &step.after) {
        is_awaited[other.block.index()] = true;
    }
    let mut blocks: Vec<_> = plan.blocks.drain(..).enumerate().collect();
    blocks.sort_by_key(|&(old, _)| !is_awaited[old]);
    let ids: HashMap<_, _> = blocks.iter().map(|&(old, _)| old).zip((0..).map(BlockId)).collect();
    plan.blocks.extend(blocks.into_iter().map(|(_, block)| block));
    for other in plan.blocks.iter_mut().flat_map(|b| &mut b.steps).flat_map(|s| &mut s.after) {
        other.block = ids[&other.block.index()];
    }
}
