//! Gives every step a thread block, and the dependences that order it against other blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::hazards::Hazards;
use super::{Node, Schedule, Transfer};
use crate::ir::{Block, BlockId, Buffer, Channel, Rank, RankPlan, Step, StepRef};
use crate::shape::Shape;

/// One rank's end of a connection.
type End = (Channel, Rank);

pub(super) fn assign(shape: Shape, schedule: Schedule) -> Vec<RankPlan> {
    let mut by_rank = vec![Vec::new(); shape.ranks()];
    for node in schedule.nodes {
        by_rank[node.rank.index()].push(node);
    }
    let mut hazards = Hazards::new(shape);
    by_rank.into_iter().map(|nodes| assign_rank(nodes, &schedule.transfers, &mut hazards)).collect()
}

fn assign_rank(nodes: Vec<Node>, transfers: &[Transfer], hazards: &mut Hazards) -> RankPlan {
    let scratch = nodes.iter().map(scratch_used).max().unwrap_or(0);
    let ends: Vec<_> = nodes.iter().map(|node| ends_of(node, transfers)).collect();
    let Blocks { mut blocks, receiving, sending } = Blocks::for_ends(&ends);

    let mut placed: Vec<StepRef> = Vec::with_capacity(nodes.len());
    let mut awaited = HashMap::<(BlockId, BlockId), u32>::new();
    let mut spare = (0..blocks.len() as u32).map(BlockId).cycle();
    let mut conflicts = Vec::new();
    for (position, (node, ends)) in nodes.into_iter().zip(ends).enumerate() {
        conflicts.clear();
        hazards.record(position, node.rank, &node.action, node.count, |at| conflicts.push(at));
        conflicts.sort_unstable_by(|a, b| b.cmp(a));
        let block = match (ends, conflicts.first()) {
            ((Some(end), _), _) => receiving[&end],
            ((_, Some(end)), _) => sending[&end],
            // Joining the last thing it waits for saves local work one dependence.
            (_, Some(&latest)) => placed[latest].block,
            (_, None) => spare.next().unwrap_or(BlockId(0)),
        };
        let mut after = Vec::new();
        for other in conflicts.iter().map(|&at| placed[at]).filter(|other| other.block != block) {
            let steps_known_done = awaited.entry((block, other.block)).or_insert(0);
            if other.step >= *steps_known_done {
                *steps_known_done = other.step + 1;
                after.push(other);
            }
        }
        after.reverse();
        let steps = &mut blocks[block.index()].steps;
        placed.push(StepRef { block, step: steps.len() as u32 });
        steps.push(Step { action: node.action, count: node.count, after, site: node.site });
    }
    RankPlan { scratch, blocks }
}

fn scratch_used(node: &Node) -> u32 {
    let runs = node.action.slots().filter(|slot| slot.buffer == Buffer::Scratch);
    runs.map(|slot| slot.index + node.count).max().unwrap_or(0)
}

/// Where `node` receives, and where it sends.
fn ends_of(node: &Node, transfers: &[Transfer]) -> (Option<End>, Option<End>) {
    let incoming = node.receives.map(|id| transfers[id.index()].connection);
    let outgoing = node.sends.map(|id| transfers[id.index()].connection);
    (incoming.map(|c| (c.channel, c.from)), outgoing.map(|c| (c.channel, c.to)))
}

#[derive(Default)]
struct Blocks {
    blocks: Vec<Block>,
    receiving: BTreeMap<End, BlockId>,
    sending: BTreeMap<End, BlockId>,
}

impl Blocks {
    /// Ends that a fused step ties share a block, and then the two directions to one peer do.
    fn for_ends(ends: &[(Option<End>, Option<End>)]) -> Self {
        let mut this = Self::default();
        for &(incoming, outgoing) in ends {
            if let (Some((channel, from)), Some((_, to))) = (incoming, outgoing)
                && !this.receiving.contains_key(&(channel, from))
            {
                this.add(channel, Some(from), Some(to));
            }
        }
        let untied = |end: Option<End>, tied: &BTreeMap<End, BlockId>| {
            end.filter(|end| !tied.contains_key(end))
        };
        let incoming: BTreeSet<_> =
            ends.iter().filter_map(|e| untied(e.0, &this.receiving)).collect();
        let outgoing: BTreeSet<_> =
            ends.iter().filter_map(|e| untied(e.1, &this.sending)).collect();
        for end @ &(channel, peer) in incoming.union(&outgoing) {
            let (receives, sends) = (incoming.contains(end), outgoing.contains(end));
            this.add(channel, receives.then_some(peer), sends.then_some(peer));
        }
        if this.blocks.is_empty() && !ends.is_empty() {
            this.add(Channel(0), None, None);
        }
        this
    }

    fn add(&mut self, channel: Channel, recv_from: Option<Rank>, send_to: Option<Rank>) {
        let id = BlockId(self.blocks.len() as u32);
        self.receiving.extend(recv_from.map(|peer| ((channel, peer), id)));
        self.sending.extend(send_to.map(|peer| ((channel, peer), id)));
        self.blocks.push(Block { send_to, recv_from, channel, steps: Vec::new() });
    }
}
