//! From chunk operations to thread blocks.
//!
//! Every pass keeps all ranks' work in one list, ordered so that running it from top to bottom
//! means what the program meant, and so that both ends of a connection see its transfers in the
//! same order. Blocks take their steps in list order, so no wait can close a cycle.

mod blocks;
mod channels;
mod fuse;
mod hazards;
mod lower;
mod merge;
mod replicate;
mod retime;

pub(crate) use replicate::replicate;

use crate::error::Site;
use crate::ir::{Action, Channel, Rank, RankPlan, Slot};
use crate::shape::Shape;

/// Where a run of chunks starts. In-place aliases are already resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub(crate) rank: Rank,
    pub(crate) slot: Slot,
}

/// `dst ← src`, or `dst ← dst ⊕ src`, as the user wrote it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) src: Run,
    pub(crate) dst: Run,
    pub(crate) count: u32,
    pub(crate) reduces: bool,
    pub(crate) site: Site,
}

/// A step that has no block yet.
#[derive(Clone, Debug)]
struct Node {
    rank: Rank,
    action: Action,
    count: u32,
    site: Site,
    receives: Option<TransferId>,
    sends: Option<TransferId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct TransferId(u32);

impl TransferId {
    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Connection {
    from: Rank,
    to: Rank,
    channel: Channel,
}

#[derive(Clone, Copy, Debug)]
struct Transfer {
    connection: Connection,
    /// The transfer whose receive writes exactly what this one sends, so that the two can fuse.
    forwards: Option<TransferId>,
}

struct Schedule {
    nodes: Vec<Node>,
    /// In the order of their sends.
    transfers: Vec<Transfer>,
}

pub(crate) fn compile(shape: Shape, operations: Vec<Operation>) -> Vec<RankPlan> {
    let mut schedule = lower::lower(shape, merge::merge(shape, operations));
    channels::assign(&mut schedule.transfers);
    fuse::fuse_forwarding(&mut schedule);
    fuse::drop_dead_stores(shape, &mut schedule.nodes);
    retime::retime(shape, &mut schedule);
    blocks::assign(shape, schedule)
}
