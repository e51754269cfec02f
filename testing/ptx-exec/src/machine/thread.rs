//! A thread, and all that its instructions can touch during a turn.

use super::broadcast::Broadcasts;
use super::count::Traffic;
use super::launch::Launch;
use super::spin::Spin;
use super::world::World;
use crate::memory::{Contents, Storage};
use crate::order::{Actor, BlockOrder, Knowledge, ThreadOrder};
use crate::ptx::{Kernel, Program};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Runnable,
    Parked,
    AtBarrier,
    Exited,
}

pub(super) struct Thread {
    /// The next instruction.
    pub pc: usize,
    /// The line of the instruction that ended its last turn.
    pub line: u32,
    pub returns: Vec<usize>,
    pub order: ThreadOrder,
    pub spin: Spin,
    pub local: Option<Contents>,
    pub state: State,
}

impl Thread {
    pub(super) fn new(actor: Actor, kernel: &Kernel) -> Self {
        Self {
            pc: kernel.start as usize,
            line: 0,
            returns: Vec::new(),
            order: ThreadOrder::new(actor),
            spin: Spin::default(),
            local: None,
            state: State::Runnable,
        }
    }
}

/// What the threads of a block have in common.
pub(super) struct Commons {
    pub order: BlockOrder,
    pub shared: Storage,
    pub broadcasts: Broadcasts,
    /// What the block's `fence.sc` instructions have ordered.
    pub fences: Knowledge,
    pub wrote_since_barrier: bool,
    pub traffic: Traffic,
}

impl Commons {
    pub(super) fn new(order: BlockOrder, program: &Program) -> Self {
        Self {
            order,
            shared: Storage::new(program.shared.extent()),
            broadcasts: Broadcasts::default(),
            fences: Knowledge::default(),
            wrote_since_barrier: false,
            traffic: Traffic::default(),
        }
    }
}

pub(super) struct Turn<'a> {
    pub world: &'a mut World,
    pub launch: &'a Launch,
    pub commons: &'a mut Commons,
    pub thread: &'a mut Thread,
    /// How many more branches the thread may take.
    pub fuel: u32,
    pub preempt: bool,
}
