//! Shows that an out-of-place plan also works for ranks whose input and output alias.
//!
//! Such a plan never writes its input, and reads an output chunk only after writing it. So aliasing
//! changes nothing if every read of an input chunk comes before every write of the output chunk that
//! lies on it. A write that copies the chunk onto itself, with no scaling, may also come before a
//! read. Each rank's aliases are judged alone, so the answer holds for any subset of ranks.

use rustc_hash::FxHashMap;

use super::findings::Findings;
use super::graph::Graph;
use super::races::{Access, Ordering};
use crate::ir::shape::Shape;
use crate::ir::{Action, Buffer, Draft, Rank, Slot};

/// The accesses to callers' buffers so far, by the memory that they would reach in place.
///
/// They must be given in an order in which they can run. `T` says when one happens.
pub(super) struct Aliases<T> {
    shape: Shape,
    histories: FxHashMap<(Rank, Slot), History<T>>,
}

/// The plan's own proof orders a chunk's writes, so only the latest counts.
struct History<T> {
    write: Option<T>,
    reads_since: Vec<T>,
    is_overwritten: bool,
}

impl<T> Aliases<T> {
    pub(super) fn new(shape: Shape) -> Self {
        Self { shape: Shape { in_place: true, ..shape }, histories: FxHashMap::default() }
    }

    /// Whether a plain copy from `source` to `destination`, both of `rank`, would change nothing.
    pub(super) fn is_idle_copy(&self, rank: Rank, source: Slot, destination: Slot) -> bool {
        let shape = self.shape;
        !shape.collective().reduces()
            && source.buffer == Buffer::Input
            && shape.unalias(rank, source) == shape.unalias(rank, destination)
    }

    fn history(&mut self, rank: Rank, slot: Slot) -> &mut History<T> {
        let untouched = || History { write: None, reads_since: Vec::new(), is_overwritten: false };
        self.histories.entry((rank, self.shape.unalias(rank, slot))).or_insert_with(untouched)
    }

    /// Whether a read still gets what it would out of place.
    pub(super) fn allows_read(
        &mut self,
        (rank, slot): (Rank, Slot),
        now: T,
        is_over: impl FnMut(&T) -> bool,
    ) -> bool {
        if slot.buffer != Buffer::Input {
            return true;
        }
        let history = self.history(rank, slot);
        history.reads_since.push(now);
        !history.is_overwritten && history.write.iter().all(is_over)
    }

    /// Whether a write comes after the reads that it could spoil.
    pub(super) fn allows_write(
        &mut self,
        (rank, slot): (Rank, Slot),
        is_idle: bool,
        now: T,
        is_over: impl FnMut(&T) -> bool,
    ) -> bool {
        if slot.buffer != Buffer::Output {
            return true;
        }
        let history = self.history(rank, slot);
        history.write = Some(now);
        history.is_overwritten |= !is_idle;
        std::mem::take(&mut history.reads_since).iter().all(is_over)
    }
}

/// For a sound, out-of-place plan that runs through FIFOs. If `fenced` is given, by step, only
/// transfers between those steps order other accesses, as under LL.
pub(crate) fn tolerates_in_place(draft: &Draft, fenced: Option<&[bool]>) -> bool {
    let graph = Graph::new(draft, &mut Findings::default());
    let order = graph.running_order(&mut Findings::default());
    let mut ordering = Ordering::new(&graph, &order).through(fenced);
    let mut aliases = Aliases::new(draft.shape);
    graph.by_rank(&order).into_iter().all(|node| {
        let (step, rank) = (graph[node].step, graph[node].rank);
        ordering.start(node);
        let is_idle =
            matches!(step.action, Action::Copy { src, dst } if aliases.is_idle_copy(rank, src, dst));
        (0..step.count).all(|position| {
            let (now, chunk) = (Access { node, position }, |slot: Slot| (rank, slot.plus(position)));
            let mut is_over = |&earlier: &Access| ordering.precedes(earlier, now);
            step.action.reads().all(|slot| aliases.allows_read(chunk(slot), now, &mut is_over))
                && step
                    .action
                    .writes()
                    .is_none_or(|slot| aliases.allows_write(chunk(slot), is_idle, now, is_over))
        })
    })
}
