//! Shows that conflicting accesses are ordered in every schedule.
//!
//! Program order and dependences order whole steps. A transfer does not: its chunks travel one by
//! one, so the receiver may finish chunk 0 before the sender reads chunk 1. Two steps joined by
//! transfers alone are therefore ordered only at the same position in their runs.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use super::findings::Findings;
use super::graph::{Graph, NodeId};
use crate::finding::Fault;
use crate::ir::Slot;

#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) node: NodeId,
    /// Which chunk of the step's run.
    pub(super) position: u32,
}

/// A chunk's latest write and the reads since, as a list through [`Link`]s.
#[derive(Clone, Copy, Default)]
struct History {
    write: Option<Access>,
    latest_read: Option<u32>,
}

struct Link {
    read: Access,
    earlier: Option<u32>,
}

/// Returns, by step, whether one of its transfers is needed to order some other access.
pub(super) fn check(graph: &Graph<'_>, order: &[NodeId], findings: &mut Findings) -> Vec<bool> {
    let shape = graph.draft.shape;
    let (mut histories, mut links) = (Vec::new(), Vec::<Link>::new());
    let mut ordering = Ordering::new(graph, order);

    // Only steps of one rank can conflict, and one rank at a time stays in the cache.
    let mut current_rank = None;
    for node in graph.by_rank(order) {
        let (step, rank) = (graph[node].step, graph[node].rank);
        if current_rank.replace(rank) != Some(rank) {
            let cells = shape.cell_count(graph.draft.ranks[rank.index()].scratch);
            histories.clear();
            histories.resize(cells, History::default());
            links.clear();
            ordering.finished.clear();
        }
        ordering.start(node);
        let mut reported = BTreeSet::new();
        let mut check = |earlier: Access, later: Access, slot: Slot| {
            if !ordering.precedes(earlier, later) && reported.insert(earlier.node) {
                let [first, second] =
                    [earlier.node.min(node), earlier.node.max(node)].map(|id| graph.locate(id));
                findings.add(Fault::Race { first, second, slot });
            }
        };
        for position in 0..step.count {
            let this = Access { node, position };
            for slot in step.action.reads().map(|slot| slot.plus(position)) {
                let history = &mut histories[shape.cell(rank, slot)];
                history.write.into_iter().for_each(|write| check(write, this, slot));
                links.push(Link { read: this, earlier: history.latest_read });
                history.latest_read = Some(links.len() as u32 - 1);
            }
            let Some(slot) = step.action.writes().map(|slot| slot.plus(position)) else { continue };
            let history = &mut histories[shape.cell(rank, slot)];
            // Any read since was checked against that write, and ordering is transitive.
            if history.latest_read.is_none() {
                history.write.into_iter().for_each(|write| check(write, this, slot));
            }
            while let Some(link) = history.latest_read {
                let link = &links[link as usize];
                check(link.read, this, slot);
                history.latest_read = link.earlier;
            }
            history.write = Some(this);
        }
        // Each further race would cost a full search and add nothing to the report.
        if findings.is_full() {
            break;
        }
    }
    ordering.orders_others
}

/// Answers "does this access always come before that one?" for each rank's steps in running order.
pub(super) struct Ordering<'a> {
    graph: &'a Graph<'a>,
    /// By node: its place in the running order.
    places: Vec<u32>,
    /// By (lane, other lane): the other's latest step known to be over by the lane's current step.
    finished: FxHashMap<(u32, u32), NodeId>,
    /// By node: the nearest step before it in its block that has dependences.
    previous_waits: Vec<Option<NodeId>>,
    /// Searches made for the current step, by earlier step and whether the positions were the same.
    searched: FxHashMap<(NodeId, bool), bool>,
    orders_others: Vec<bool>,
    /// If given, by node: a transfer counts only if both its ends are among these.
    fenced: Option<&'a [bool]>,
}

/// A step reached by a backward search, and whether it is wholly over before the search's start.
type Visit = (NodeId, bool);

impl<'a> Ordering<'a> {
    pub(super) fn new(graph: &'a Graph<'a>, order: &[NodeId]) -> Self {
        let mut places = vec![0; order.len()];
        for (place, node) in (0..).zip(order) {
            places[node.index()] = place;
        }
        let mut previous_waits: Vec<Option<NodeId>> = Vec::with_capacity(order.len());
        for node in (0..order.len() as u32).map(NodeId) {
            previous_waits.push(graph.previous(node).and_then(|previous| {
                if graph[previous].waits {
                    Some(previous)
                } else {
                    previous_waits[previous.index()]
                }
            }));
        }
        let (finished, searched) = (FxHashMap::default(), FxHashMap::default());
        Self {
            graph,
            places,
            finished,
            previous_waits,
            searched,
            orders_others: vec![false; order.len()],
            fenced: None,
        }
    }

    pub(super) fn through(self, fenced: Option<&'a [bool]>) -> Self {
        Self { fenced, ..self }
    }

    pub(super) fn start(&mut self, node: NodeId) {
        if !self.searched.is_empty() {
            self.searched = FxHashMap::default();
        }
        for other in self.graph.dependences(node) {
            self.note_finished(other, node);
        }
    }

    fn note_finished(&mut self, earlier: NodeId, later: NodeId) {
        let lanes = (self.graph[later].lane, self.graph[earlier].lane);
        let known = self.finished.entry(lanes).or_insert(earlier);
        *known = earlier.max(*known);
    }

    pub(super) fn precedes(&mut self, earlier: Access, later: Access) -> bool {
        let same_position = earlier.position == later.position;
        let (earlier, later) = (earlier.node, later.node);
        if earlier == later {
            return same_position;
        }
        let lanes = (self.graph[later].lane, self.graph[earlier].lane);
        if lanes.0 == lanes.1 || self.finished.get(&lanes).is_some_and(|&known| known >= earlier) {
            return true;
        }
        let known = self.searched.get(&(earlier, same_position)).copied();
        let found = known.unwrap_or_else(|| {
            [false, true]
                .into_iter()
                .any(|across_ranks| self.search(earlier, later, across_ranks, same_position))
        });
        self.searched.insert((earlier, same_position), found);
        found
    }

    /// Looks for a path back from `later` to `earlier`, and marks the transfers it relies on.
    fn search(
        &mut self,
        earlier: NodeId,
        later: NodeId,
        across_ranks: bool,
        same_position: bool,
    ) -> bool {
        let graph = self.graph;
        let start = (later, false);
        let mut reached_from = FxHashMap::<Visit, (Visit, bool)>::default();
        let mut queue = VecDeque::from([start]);
        while let Some(visit @ (node, is_over)) = queue.pop_front() {
            let in_lane = graph[node].lane == graph[earlier].lane;
            let wholly = in_lane && (node > earlier || (node == earlier && is_over));
            if wholly || (node == earlier && same_position) {
                let mut at = visit;
                while let Some(&(next, by_transfer)) = reached_from.get(&at) {
                    self.orders_others[at.0.index()] |= by_transfer;
                    self.orders_others[next.0.index()] |= by_transfer;
                    at = next;
                }
                if wholly {
                    self.note_finished(earlier, later);
                }
                return true;
            }
            // Within a rank, only dependences lead out of a block.
            let previous =
                if across_ranks { graph.previous(node) } else { self.previous_waits[node.index()] };
            let local = previous.into_iter().chain(graph.dependences(node));
            let counts = |end: NodeId| self.fenced.is_none_or(|fenced| fenced[end.index()]);
            let remote =
                graph[node].sender.filter(|&it| across_ranks && counts(it) && counts(node));
            let edges = local.map(|other| ((other, true), false));
            for (next, by_transfer) in edges.chain(remote.map(|other| ((other, is_over), true))) {
                let can_lead_there = self.places[next.0.index()] >= self.places[earlier.index()];
                if can_lead_there && !reached_from.contains_key(&next) {
                    reached_from.insert(next, (visit, by_transfer));
                    queue.push_back(next);
                }
            }
        }
        false
    }
}
