//! From chunk operations to thread blocks.
//!
//! Every pass keeps all ranks' work in one list, ordered so that running it from top to bottom
//! means what the program meant, and so that both ends of a connection see its transfers in the
//! same order. Blocks take their steps in list order, so no wait can close a cycle.

mod blocks;
mod channels;
mod dependences;
mod fuse;
mod hazards;
mod hints;
mod instances;
mod lower;
mod merge;
mod neighbours;
mod retime;
mod rounds;
mod scratch;
mod table;

pub(crate) use dependences::Dependences;
pub(crate) use hazards::Hazards;
pub(crate) use hints::{Hints, MAX_BLOCK_HINT, MAX_CHANNEL_HINT};
pub(crate) use instances::split_instances;
pub(crate) use table::ChunkTable;

use crate::ir::postcondition::Postcondition;
use crate::ir::shape::Shape;
use crate::ir::{Action, Channel, Rank, RankPlan, Slot};
use crate::site::{Setting, Site};
use crate::{Error, ErrorKind};
use hints::HintedBlocks;

/// The numbers of channels to try until the blocks fit the budget. Each channel lets more steps
/// fuse, but costs blocks, and so multiprocessors.
const CHANNEL_LIMITS: [u32; 4] = [8, 4, 2, 1];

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
    pub(crate) hints: Hints,
    pub(crate) site: Site,
}

/// What a plan must do, and with how much.
pub(crate) struct Goal<'a> {
    pub(crate) shape: Shape,
    pub(crate) postcondition: &'a Postcondition,
    pub(crate) instances: usize,
    /// On each rank, for all instances together.
    pub(crate) max_blocks: Option<usize>,
    /// Whether each task is a round by itself.
    pub(crate) keeps_order: bool,
}

/// An operation as the rank that it writes to sees it.
#[derive(Clone)]
struct Task {
    rank: Rank,
    action: Action,
    count: u32,
    /// What another rank sends, if the action receives.
    remote: Option<Run>,
    hints: Hints,
    site: Site,
}

/// A step that has no block yet.
#[derive(Clone, Debug)]
struct Node {
    rank: Rank,
    action: Action,
    count: u32,
    hints: Hints,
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

/// One of the channels of one of the instances that `with_instances` makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Track {
    instance: u16,
    channel: Channel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Connection {
    from: Rank,
    to: Rank,
    track: Track,
}

#[derive(Clone, Copy, Debug)]
struct Transfer {
    connection: Connection,
    /// Whether hints have fixed its channel.
    is_pinned: bool,
    /// The transfer whose receive writes exactly what this one sends, so that the two can fuse.
    forwards: Option<TransferId>,
}

struct Schedule {
    nodes: Vec<Node>,
    /// In the order of their sends.
    transfers: Vec<Transfer>,
}

pub(crate) fn compile(goal: &Goal<'_>, operations: &[Operation]) -> Result<Vec<RankPlan>, Error> {
    let Goal { shape, postcondition, instances, max_blocks, keeps_order } = *goal;
    let mut tasks = merge::merge(shape, postcondition, operations);
    let mut timings = rounds::time(shape, &tasks);
    if keeps_order {
        timings.keep_program_order();
    } else if let Some(merged) = neighbours::merge(&tasks, &timings) {
        timings = rounds::time(shape, &merged);
        tasks = merged;
    }
    let hinted = hints::resolve(&mut tasks)?;

    let budget = max_blocks.map_or(usize::MAX, |blocks| blocks / instances.max(1));
    let mut busiest = (0, 0);
    for channels in CHANNEL_LIMITS {
        let mut schedule = lower::lower(&tasks, &timings);
        channels::assign(&mut schedule.transfers, &hinted, channels);
        let connections = schedule.number_connections();
        fuse::fuse_forwarding(&mut schedule, &connections);
        fuse::drop_dead_stores(shape, postcondition, &mut schedule.nodes);
        let order = retime::retime(shape, &schedule, &connections);
        let ranks = blocks::assign(shape, schedule, &order, &hinted, budget);
        let blocks = ranks.iter().map(|rank| rank.blocks.len());
        busiest = blocks.enumerate().rev().max_by_key(|&(_, blocks)| blocks).unwrap_or_default();
        if busiest.1 <= budget {
            return Ok(ranks);
        }
    }
    Err(over_budget(goal, &hinted, busiest))
}

impl Schedule {
    /// By transfer: a small number for its connection, to index tables with.
    fn number_connections(&self) -> Vec<u32> {
        let mut numbers = rustc_hash::FxHashMap::default();
        let number = |transfer: &Transfer| {
            let next = numbers.len() as u32;
            *numbers.entry(transfer.connection).or_insert(next)
        };
        self.transfers.iter().map(number).collect()
    }
}

fn over_budget(goal: &Goal<'_>, hinted: &HintedBlocks, (rank, blocks): (usize, usize)) -> Error {
    let (instances, budget) = (goal.instances, goal.max_blocks.unwrap_or(0));
    let each = match instances {
        1 => String::new(),
        _ => format!(", {blocks} for each of {instances} instances"),
    };
    let message =
        format!("`max_blocks` is {budget}, but rank {rank} needs {}{each}", blocks * instances);
    let hints = if hinted.any_hints { ", and hints keep their channels and blocks" } else { "" };
    Error::new(ErrorKind::Program, message)
        .at(Site::Setting(Setting::MaxBlocks))
        .with_hint(format!("a block sends to one peer and receives from one{hints}"))
}
