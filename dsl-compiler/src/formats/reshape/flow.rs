//! How data moves between the steps of a sound plan.

use std::collections::HashMap;

use crate::ir::{BlockId, Draft, Rank, Step, StepRef};

/// Transfers that fused steps link: a send, every step that forwards it, and the last receive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Chain {
    /// Where it starts.
    pub(super) rank: Rank,
    block: BlockId,
    /// How many chains start earlier in that block.
    pub(super) turn: u32,
}

pub(super) struct Node<'a> {
    pub(super) rank: Rank,
    pub(super) at: StepRef,
    pub(super) step: &'a Step,
    /// `None` for local work.
    pub(super) chain: Option<Chain>,
    sender: Option<usize>,
}

pub(super) struct Flow<'a> {
    /// By rank, block and position.
    pub(super) nodes: Vec<Node<'a>>,
    /// By rank and block: where its nodes start.
    starts: Vec<Vec<usize>>,
}

impl<'a> Flow<'a> {
    pub(super) fn new(draft: &'a Draft) -> Self {
        let mut flow = Self { nodes: Vec::new(), starts: vec![Vec::new(); draft.ranks.len()] };
        let mut ends = HashMap::<_, [Vec<usize>; 2]>::new();
        for (rank, id, block) in draft.blocks() {
            let start = flow.nodes.len();
            flow.starts[rank.index()].push(start);
            flow.nodes.extend((0..).zip(&block.steps).map(|(position, step)| {
                let at = StepRef { block: id, step: position };
                Node { rank, at, step, chain: None, sender: None }
            }));
            let those = |keep: fn(&Step) -> bool| {
                (start..).zip(&block.steps).filter(move |(_, step)| keep(step)).map(|(at, _)| at)
            };
            let [sends, _] = ends.entry((Some(rank), block.send_to, block.channel)).or_default();
            sends.extend(those(|step| step.action.sends()));
            let [_, receives] =
                ends.entry((block.recv_from, Some(rank), block.channel)).or_default();
            receives.extend(those(|step| step.action.receives()));
        }

        let mut receivers = vec![None; flow.nodes.len()];
        for (send, receive) in ends.into_values().flat_map(|[a, b]| a.into_iter().zip(b)) {
            receivers[send] = Some(receive);
            flow.nodes[receive].sender = Some(send);
        }
        let mut previous: Option<Chain> = None;
        for first in 0..flow.nodes.len() {
            let Node { rank, at: StepRef { block, .. }, sender, .. } = flow.nodes[first];
            if receivers[first].is_none() || sender.is_some() {
                continue;
            }
            let in_block = previous.filter(|chain| (chain.rank, chain.block) == (rank, block));
            let chain = Chain { rank, block, turn: in_block.map_or(0, |chain| chain.turn + 1) };
            for at in std::iter::successors(Some(first), |&at| receivers[at]) {
                flow.nodes[at].chain = Some(chain);
            }
            previous = Some(chain);
        }
        flow
    }

    pub(super) fn node(&self, rank: Rank, at: StepRef) -> &Node<'a> {
        &self.nodes[self.start(rank, at.block) + at.step as usize]
    }

    fn start(&self, rank: Rank, block: BlockId) -> usize {
        self.starts[rank.index()][block.index()]
    }

    /// By rank: its steps, as they come in one run of the whole plan.
    pub(super) fn running_orders(&self) -> Vec<Vec<&Node<'a>>> {
        let mut orders = vec![Vec::new(); self.starts.len()];
        let mut done = vec![false; self.nodes.len()];
        let mut wanted: Vec<_> = (0..self.nodes.len()).rev().collect();
        while let Some(&at) = wanted.last() {
            let node = &self.nodes[at];
            let awaited = node.step.after.iter();
            let awaited =
                awaited.map(|other| self.start(node.rank, other.block) + other.step as usize);
            let previous = (node.at.step > 0).then(|| at - 1);
            let depth = wanted.len();
            wanted.extend(awaited.chain(previous).chain(node.sender).filter(|&other| !done[other]));
            if wanted.len() == depth {
                wanted.pop();
                if !std::mem::replace(&mut done[at], true) {
                    orders[node.rank.index()].push(node);
                }
            }
        }
        orders
    }
}
