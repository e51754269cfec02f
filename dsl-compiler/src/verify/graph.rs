//! All ranks' steps as one graph of what waits for what.

use std::collections::BTreeMap;
use std::ops::{Index, Range};

use super::finding::{Direction, Fault, Findings, StepAt};
use crate::ir::{BlockId, Channel, Draft, Rank, Step};

/// A step, numbered by rank, then block, then position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct NodeId(pub(super) u32);

impl NodeId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

pub(super) struct Node<'a> {
    pub(super) step: &'a Step,
    pub(super) rank: Rank,
    /// Which of [`Graph::lanes`] holds it.
    pub(super) lane: u32,
    /// The step whose chunks it receives.
    pub(super) sender: Option<NodeId>,
    /// The step that receives its chunks.
    pub(super) receiver: Option<NodeId>,
}

pub(super) struct Graph<'a> {
    pub(super) draft: &'a Draft,
    pub(super) nodes: Vec<Node<'a>>,
    /// The nodes of every block of every rank.
    pub(super) lanes: Vec<Range<u32>>,
    /// By rank: the lane of its block 0.
    first_lanes: Vec<u32>,
}

#[derive(Default)]
struct Traffic {
    sends: Vec<NodeId>,
    receives: Vec<NodeId>,
}

impl<'a> Index<NodeId> for Graph<'a> {
    type Output = Node<'a>;

    fn index(&self, id: NodeId) -> &Node<'a> {
        &self.nodes[id.index()]
    }
}

impl<'a> Graph<'a> {
    /// The draft must have passed the checks of structure.
    pub(super) fn new(draft: &'a Draft, findings: &mut Findings) -> Self {
        let first_lanes = vec![0; draft.ranks.len()];
        let mut graph = Self { draft, nodes: Vec::new(), lanes: Vec::new(), first_lanes };
        let mut connections = BTreeMap::<(Rank, Rank, Channel), Traffic>::new();
        for (rank, id, block) in draft.blocks() {
            let (lane, first) = (graph.lanes.len() as u32, graph.nodes.len() as u32);
            graph.first_lanes[rank.index()] = lane - id.0;
            graph.lanes.push(first..first + block.steps.len() as u32);
            let node = |step| Node { step, rank, lane, sender: None, receiver: None };
            graph.nodes.extend(block.steps.iter().map(node));

            let steps = || (first..).map(NodeId).zip(&block.steps);
            if let Some(peer) = block.send_to {
                connections.entry((rank, peer, block.channel)).or_default().sends =
                    steps().filter(|(_, step)| step.action.sends()).map(|(id, _)| id).collect();
            }
            if let Some(peer) = block.recv_from {
                connections.entry((peer, rank, block.channel)).or_default().receives =
                    steps().filter(|(_, step)| step.action.receives()).map(|(id, _)| id).collect();
            }
        }
        for ((from, to, channel), Traffic { sends, receives }) in connections {
            graph.pair(&sends, &receives, findings);
            let unmatched = match (sends.get(receives.len()), receives.get(sends.len())) {
                (Some(&send), _) => Some((send, Direction::Send, to)),
                (_, Some(&receive)) => Some((receive, Direction::Receive, from)),
                _ => None,
            };
            if let Some((node, direction, peer)) = unmatched {
                findings.add(Fault::Unmatched { at: graph.locate(node), direction, peer, channel });
            }
        }
        graph
    }

    fn pair(&mut self, sends: &[NodeId], receives: &[NodeId], findings: &mut Findings) {
        for (&send, &receive) in sends.iter().zip(receives) {
            self.nodes[send.index()].receiver = Some(receive);
            self.nodes[receive.index()].sender = Some(send);
            let counts = [self[send].step.count, self[receive].step.count];
            if counts[0] != counts[1] {
                let (send, receive) = (self.locate(send), self.locate(receive));
                findings.add(Fault::CountMismatch { send, receive, counts });
            }
        }
    }

    pub(super) fn locate(&self, id: NodeId) -> StepAt {
        let Node { step, rank, lane, .. } = self[id];
        let block = BlockId(lane - self.first_lanes[rank.index()]);
        StepAt { rank, block, step: id.0 - self.lanes[lane as usize].start, site: step.site }
    }

    /// The steps that `id` names as its dependences.
    pub(super) fn dependences(&self, id: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        let lanes = &self.lanes[self.first_lanes[self[id].rank.index()] as usize..];
        self[id]
            .step
            .after
            .iter()
            .map(|other| NodeId(lanes[other.block.index()].start + other.step))
    }

    /// The step before `id` in its block.
    pub(super) fn previous(&self, id: NodeId) -> Option<NodeId> {
        (id.0 > self.lanes[self[id].lane as usize].start).then(|| NodeId(id.0 - 1))
    }

    /// An order in which all steps can run one at a time, or else a deadlock among the findings.
    pub(super) fn running_order(&self, findings: &mut Findings) -> Vec<NodeId> {
        #[derive(Clone, Copy, PartialEq)]
        enum State {
            Unseen,
            Waiting,
            Done,
        }
        let mut states = vec![State::Unseen; self.nodes.len()];
        let mut order = Vec::with_capacity(self.nodes.len());
        // A depth-first search: each step on the stack waits for the one above it.
        let mut stack = Vec::new();
        for root in (0..self.nodes.len() as u32).map(NodeId) {
            let awaited_by = |id| {
                (
                    id,
                    self.previous(id)
                        .into_iter()
                        .chain(self.dependences(id))
                        .chain(self[id].sender),
                )
            };
            if states[root.index()] == State::Unseen {
                stack.push(awaited_by(root));
            }
            while let Some((id, awaited)) = stack.last_mut() {
                let id = *id;
                states[id.index()] = State::Waiting;
                match awaited.find(|other| states[other.index()] != State::Done) {
                    Some(other) if states[other.index()] == State::Unseen => {
                        stack.push(awaited_by(other));
                    }
                    Some(other) => {
                        let cycle = stack.iter().map(|entry| entry.0).skip_while(|&id| id != other);
                        let waits = cycle.map(|id| self.locate(id)).collect();
                        findings.add(Fault::Deadlock { waits, is_cycle: true });
                        return order;
                    }
                    None if self[id].step.action.receives() && self[id].sender.is_none() => {
                        findings
                            .add(Fault::Deadlock { waits: vec![self.locate(id)], is_cycle: false });
                        return order;
                    }
                    None => {
                        states[id.index()] = State::Done;
                        order.push(id);
                        stack.pop();
                    }
                }
            }
        }
        order
    }
}
